"""The CUDA back end gives the CPU's codes, trees and predictions, bit for bit."""

import numpy as np
import pytest
from gpuforest_kernels import cpu
from gpuforest_kernels.tables import OutOfBag
from hypothesis import given, settings

from tests import ptx
from tests.reference.problems import Problem, fit, problems


@pytest.fixture
def gpu(cuda):
    from gpuforest_kernels import cuda as back_end

    return back_end


@pytest.fixture
def small_classes(gpu, monkeypatch):
    """Size classes so low that a few hundred rows reach them all."""
    growing = __import__("importlib").import_module("gpuforest_kernels.cuda.grow")
    for name, value in {
        "WARP_ROWS": 64,
        "BLOCK_ROWS": 128,
        "CHUNK_ROWS": 100,
        "HISTOGRAM_BYTES_PER_ROW": 2**17,
    }.items():
        monkeypatch.setattr(growing, name, value)


def assert_same_model(ours, theirs):
    for name, a, b in zip(ours.trees._fields, ours.trees, theirs.trees, strict=True):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes(), name
    np.testing.assert_array_equal(ours.leaf_rows.unpack(), theirs.leaf_rows.unpack())
    np.testing.assert_array_equal(ours.leaf_weights.unpack(), theirs.leaf_weights.unpack())
    assert ours.leaf_spread.tobytes() == theirs.leaf_spread.tobytes()


def out_of_bag(back_end, problem, fitted, hard):
    xp, trees, X = back_end.xp, fitted.model.trees, problem.X
    running = OutOfBag(
        xp.zeros((len(X), trees.n_classes or trees.n_outputs)), xp.zeros(len(X), np.int32), xp.zeros(len(X))
    )
    curve = back_end.vote_out_of_bag(
        fitted.model, X, X.dtype, hard, fitted.targets, fitted.sampling, problem.seed, range(trees.n_trees), running, 1
    )
    return back_end.to_host(running.totals), back_end.to_host(running.n_votes), curve


def assert_same_forest(problem, gpu):
    on_cpu, on_gpu = fit(problem, cpu), fit(problem, gpu)
    np.testing.assert_array_equal(gpu.to_host(on_gpu.coded.values), on_cpu.coded.values)
    assert_same_model(on_gpu.model, on_cpu.model)
    X, hard = problem.X_test, problem.seed % 2 == 0
    np.testing.assert_array_equal(gpu.leaves(on_gpu.model, X, X.dtype, 1), cpu.leaves(on_cpu.model, X, X.dtype, 1))
    assert (
        gpu.votes(on_gpu.model, X, X.dtype, hard, 1).tobytes() == cpu.votes(on_cpu.model, X, X.dtype, hard, 1).tobytes()
    )
    ours, theirs = out_of_bag(gpu, problem, on_gpu, hard), out_of_bag(cpu, problem, on_cpu, hard)
    assert ours[0].tobytes() == theirs[0].tobytes()
    np.testing.assert_array_equal(ours[1], theirs[1])
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-12)


@settings(max_examples=200)
@given(problem=problems())
def test_random_problems(gpu, problem):
    assert_same_forest(problem, gpu)


@settings(max_examples=100)
@given(problem=problems(sizes=(129, 300, 700)))
def test_random_problems_in_every_size_class(gpu, small_classes, problem):
    assert_same_forest(problem, gpu)


@pytest.mark.parametrize("order", ptx.ORDERS)
@pytest.mark.parametrize("n_classes", [0, 3])
def test_thread_order_changes_nothing(gpu, machine, order, n_classes):
    machine.order = order
    columns = ("normal", "few values", "400 levels", "sparse")
    problem = Problem(16_000, columns, missing_share=0.1, n_classes=n_classes, n_trees=1, min_samples_leaf=2)
    assert_same_forest(problem, gpu)
    assert {"sum_large", "split_medium", "finish_small"} <= set(machine.kernels)


@pytest.mark.parametrize(("n_classes", "n_outputs"), [(450, 1), (0, 20)])
def test_more_channels_than_shared_memory_holds(gpu, small_classes, n_classes, n_outputs):
    problem = Problem(
        900, ("normal", "normal"), missing_share=0.1, n_classes=n_classes, n_outputs=n_outputs, max_depth=4
    )
    assert_same_forest(problem, gpu)


def test_more_distinct_values_than_codes(gpu):
    assert_same_forest(Problem(140_000, ("normal",), missing_share=0.01, n_trees=1, max_depth=2, max_features=1), gpu)


def test_more_inputs_than_shared_memory_holds(gpu):
    assert_same_forest(Problem(100, ("normal", "finer than float32") * 60, n_trees=20, max_depth=3), gpu)
