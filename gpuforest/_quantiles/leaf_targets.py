"""Finding the targets in each leaf, by sending the training rows down the trees that drew them."""

from types import ModuleType

import numpy as np

from gpuforest_kernels.arrays import Array, Trees
from gpuforest_kernels.jit.threads import in_threads, spans
from gpuforest_kernels.model.slicing import select
from gpuforest_kernels.rules.node_word import is_leaf
from gpuforest_kernels.rules.quantiles import TREE_MASS, LeafIndex

from .._execution import Execution, free_gpu_bytes
from .._fit.training_rows import as_grown
from .._inputs import Matrix
from .._model import FittedForest
from .._model.quantile_forest import LeafTargets

# A thread, or a GPU, takes as many trees at a time as have this many (row, tree) pairs.
SPAN_PAIRS, GPU_SPAN_PAIRS = 1 << 19, 1 << 25
RANK_BITS = 31


def held_on_device(execution: Execution, matrix: Matrix) -> Matrix:
    """A back end leaves its results where its input is, so rows go to a GPU beforehand if they fit there with ease."""
    values, dtype, gpu = matrix = execution.take(matrix)
    n_bytes = values.shape[0] * values.shape[1] * dtype.itemsize
    if gpu == execution.gpu or execution.gpu is None or n_bytes > free_gpu_bytes(execution.gpu) // 4:
        return matrix
    # `asarray` would pin as much host memory again, for good.
    rows = execution.xp.empty(values.shape, dtype)
    rows.set(np.ascontiguousarray(values[: values.shape[0]], dtype))
    return Matrix(rows, dtype, execution.gpu)


def find_leaf_targets(fitted: FittedForest, execution: Execution, matrix: Matrix, y: np.ndarray) -> list[LeafTargets]:
    """For a forest of one bootstrap. `matrix` and `y`, which is (outputs, rows), have its kept rows."""
    (bootstrap,), back_end, xp = fitted.bootstraps, execution.back_end, execution.xp
    sampling, (rows, dtype, _) = bootstrap.sampling(), held_on_device(execution, matrix)
    values, ranks = zip(*(np.unique(column + 0.0, return_inverse=True) for column in y), strict=True)
    ranks = tuple(map(xp.asarray, ranks))

    def of_trees(span: tuple[int, int]) -> list[list[np.ndarray]]:
        part = as_grown(select(fitted.model, *span))
        nodes = xp.asarray(back_end.leaves(part, rows, dtype, 1)).T + xp.asarray(part.trees.node_start[:-1, None])
        bags = back_end.bags(sampling, bootstrap.seed, bootstrap.trees[slice(*span)]).ravel()
        drawn = xp.flatnonzero(bags > 0)
        keys, weights = nodes << RANK_BITS, bags[drawn]
        by_output = (_by_leaf(xp, (keys | own).ravel()[drawn], weights) for own in ranks)
        return [[_narrowed(back_end.to_host(array)) for array in arrays] for arrays in by_output]

    most_trees = (SPAN_PAIRS if execution.gpu is None else GPU_SPAN_PAIRS) // sampling.n_rows
    parts = in_threads(of_trees, spans(fitted.n_trees, most_trees, execution.n_callers), execution.n_callers)
    by_output = (map(np.concatenate, zip(*own, strict=True)) for own in zip(*parts, strict=True))
    return [
        LeafTargets(values=distinct, sizes=sizes, ranks=places, weights=weights)
        for distinct, (sizes, places, weights) in zip(values, by_output, strict=True)
    ]


def _by_leaf(xp: ModuleType, keys: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The sizes, ranks and weights of `LeafTargets`, from each in-bag row's node and rank in one key."""
    order = xp.argsort(keys)
    keys = keys[order]
    ends = _run_ends(xp, keys)
    keys, weights = keys[ends], xp.diff(xp.cumsum(weights[order], dtype=np.int64)[ends], prepend=0)
    nodes = keys >> RANK_BITS
    ends = _run_ends(xp, nodes)
    sizes, is_listed = xp.diff(ends, prepend=-1), xp.ones(len(keys), bool)
    is_listed[ends[sizes == 1]] = False
    return sizes.astype(np.int32), (keys & (1 << RANK_BITS) - 1).astype(np.int32), weights[is_listed].astype(np.int32)


def _run_ends(xp: ModuleType, ascending: Array) -> Array:
    """The last place of each distinct value."""
    return xp.flatnonzero(xp.concatenate([ascending[1:] != ascending[:-1], xp.ones(1, bool)]))


def _narrowed(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def joined(earlier: LeafTargets, new: LeafTargets) -> LeafTargets:
    """The targets of two runs of trees, which may have been grown on other rows."""
    values = np.union1d(earlier["values"], new["values"])
    ranks = [_narrowed(values.searchsorted(each["values"]))[each["ranks"]] for each in (earlier, new)]
    sizes, weights = np.append(earlier["sizes"], new["sizes"]), np.append(earlier["weights"], new["weights"])
    return LeafTargets(values=values, sizes=sizes, ranks=np.concatenate(ranks), weights=weights)


def leaf_index(trees: Trees, targets: LeafTargets) -> LeafIndex:
    """The targets as kernels read them, on the host."""
    sizes, ranks = targets["sizes"].astype(np.int64), targets["ranks"].astype(np.int32)
    is_listed, entries = sizes > 1, np.zeros(len(trees.nodes), np.int32)
    by_leaf, lengths = ranks[sizes.cumsum() - 1], sizes[is_listed]
    by_leaf[is_listed] = -1 - np.arange(len(lengths))
    entries[np.flatnonzero(is_leaf(trees.nodes))] = by_leaf
    starts, running = np.append(0, lengths.cumsum()), np.append(0, targets["weights"].cumsum(dtype=np.int64))
    before, totals = running[starts[:-1]].repeat(lengths), np.diff(running[starts]).repeat(lengths)
    masses = (-((before - running[1:]) * TREE_MASS // totals)).astype(np.int32)  # rounded up, so that the first counts
    listed = ranks[is_listed.repeat(sizes)]
    return LeafIndex(trees.node_start, entries, starts, listed, masses, trees.n_trees, len(targets["values"]))
