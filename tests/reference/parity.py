"""What it means for the CUDA back end to equal the CPU's, and the problems at its edges. It needs no test library."""

from functools import partial

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import OutOfBag
from gpuforest_kernels.host.bins import bins_of

from .problems import Problem, fit

# Half the rows fall in a few codes, so that even large nodes must read the low bits.
SHARED_CODES = Problem(140_000, ("clusters",), missing_share=0.01, n_classes=0, drawn_share=0.02, n_trees=1)
EDGES = {
    "more classes than shared memory holds": Problem(
        900, ("normal",) * 2, missing_share=0.1, n_classes=450, max_depth=4
    ),
    "more outputs than shared memory holds": Problem(900, ("normal",) * 2, n_classes=0, n_outputs=20, max_depth=4),
    "more inputs than shared memory holds": Problem(
        100, ("normal", "finer than float32") * 60, n_trees=20, max_depth=3
    ),
    "more values than codes": Problem(140_000, ("normal",), missing_share=0.01, n_trees=1, max_depth=2, max_features=1),
    "values that share a code": SHARED_CODES,
}


def every_size_class(n_classes):
    columns = ("normal", "few values", "400 levels", "sparse")
    return Problem(16_000, columns, missing_share=0.1, n_classes=n_classes, n_trees=1, min_samples_leaf=2)


def assert_same_model(ours, theirs):
    for name, a, b in zip(ours.trees._fields, ours.trees, theirs.trees, strict=True):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes(), name
    np.testing.assert_array_equal(ours.leaf_rows.unpack(), theirs.leaf_rows.unpack())
    np.testing.assert_array_equal(ours.leaf_weights.unpack(), theirs.leaf_weights.unpack())
    assert ours.leaf_spread.tobytes() == theirs.leaf_spread.tobytes()
    assert ours.node_values.tobytes() == theirs.node_values.tobytes()
    assert ours.node_losses.tobytes() == theirs.node_losses.tobytes()


def out_of_bag(back_end, problem, fitted, hard):
    xp, trees, X = back_end.xp, fitted.model.trees, problem.X
    running = OutOfBag(
        xp.zeros((len(X), trees.n_classes or trees.n_outputs)), xp.zeros(len(X), np.int32), xp.zeros(len(X))
    )
    bags = partial(back_end.bags, fitted.sampling, problem.seed)
    curve = back_end.vote_out_of_bag(
        fitted.model, X, X.dtype, hard, fitted.targets, bags, range(trees.n_trees), running, 1
    )
    return back_end.to_host(running.totals), back_end.to_host(running.n_votes), curve


def assert_same_forest(problem, gpu, max_surrogates=0):
    on_cpu, on_gpu = fit(problem, cpu, max_surrogates), fit(problem, gpu, max_surrogates)
    for ours, theirs in zip(bins_of(on_gpu.coded, gpu.to_host), bins_of(on_cpu.coded, cpu.to_host), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert_same_model(on_gpu.model, on_cpu.model)
    X, hard = problem.X_test, problem.seed % 2 == 0
    np.testing.assert_array_equal(gpu.leaves(on_gpu.model, X, X.dtype, 1), cpu.leaves(on_cpu.model, X, X.dtype, 1))
    assert (
        gpu.votes(on_gpu.model, X, X.dtype, hard, 1).get().tobytes()
        == cpu.votes(on_cpu.model, X, X.dtype, hard, 1).tobytes()
    )
    ours, theirs = out_of_bag(gpu, problem, on_gpu, hard), out_of_bag(cpu, problem, on_cpu, hard)
    assert ours[0].tobytes() == theirs[0].tobytes()
    np.testing.assert_array_equal(ours[1], theirs[1])
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-12)
