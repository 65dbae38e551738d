"""The functions of `cpu.proximity_leaves` on a GPU. Lists come from a sort, and sums follow the CPU's order."""

from collections.abc import Callable

import cupy
import numpy as np

from ..arrays import Array
from ..jit.threads import spans
from ..rules import proximity as rules
from ..rules.primitives import product
from ..rules.proximity import NO_LEAF, LeafIds, Lists
from .runtime import kernel
from .threads import grid_thread

THREADS = 256
# Trees are sorted together up to this many entries, and summed together up to this many sums.
SORTED_ENTRIES = 1 << 24
MOST_SUMS = 1 << 25


def leaf_lists(leaf_ids: LeafIds, groups: Array, columns: Array, weighted: bool, n_threads: int) -> Lists:
    leaf_start = leaf_ids.leaf_start.tolist()
    start, n_listed = cupy.zeros(leaf_start[-1] + 1, np.int64), 0
    members, weights = [cupy.empty(0, np.int32)], [cupy.empty(0, np.int32)]
    for first, end in spans(leaf_ids.n_trees, SORTED_ENTRIES // max(len(groups), 1)):
        leaves = leaf_ids.leaves[first:end].take(groups, axis=1)
        present = leaves != NO_LEAF
        keys = ((leaves + (leaf_ids.leaf_start[first:end, None] - leaf_start[first])) << 31 | columns)[present]
        if weighted and len(keys):
            order = cupy.argsort(keys)
            keys = keys[order]
            ends = cupy.flatnonzero(cupy.concatenate([keys[1:] != keys[:-1], cupy.ones(1, bool)]))
            running = ends + 1
            if leaf_ids.weighted:
                tree_leaves = leaf_ids.weights[first:end].take(groups, axis=1)[present]
                running = cupy.cumsum(tree_leaves[order], dtype=np.int64)[ends]
            weights += [running[:1].astype(np.int32), (running[1:] - running[:-1]).astype(np.int32)]
            keys = keys[ends]
        else:
            keys.sort()
        bounds = cupy.arange(1, leaf_start[end] - leaf_start[first] + 1) << 31
        start[leaf_start[first] + 1 : leaf_start[end] + 1] = n_listed + cupy.searchsorted(keys, bounds)
        members.append((keys & 2**31 - 1).astype(np.int32))
        n_listed += len(keys)
    return Lists(start, cupy.concatenate(members), cupy.concatenate(weights), weighted)


def leaf_overlaps(leaf_ids: LeafIds, first_tree: int, order: Array, starts: Array, sizes: Array) -> Array:
    leaf_start, n_groups = leaf_ids.leaf_start.tolist(), len(order)
    cells = cupy.searchsorted(starts, cupy.arange(n_groups), "right")
    sums = cupy.zeros(n_groups, np.int64)
    most_trees = SORTED_ENTRIES // max(n_groups, int(np.diff(leaf_start).max()))
    for span in spans(leaf_ids.n_trees - first_tree, most_trees):
        first, end = first_tree + span[0], first_tree + span[1]
        leaves = leaf_ids.leaves[first:end].take(order, axis=1) + (
            leaf_ids.leaf_start[first:end, None] - leaf_start[first]
        )
        keys = (leaves << 31 | cells).ravel()
        ranks = cupy.argsort(keys)
        keys = keys[ranks]
        runs = cupy.cumsum(cupy.concatenate([cupy.zeros(1, bool), keys[1:] != keys[:-1]]))
        ends = cupy.flatnonzero(cupy.concatenate([runs[1:] != runs[:-1], cupy.ones(1, bool)]))
        running = cupy.concatenate([cupy.zeros(1, np.int64), cupy.cumsum(sizes[ranks % n_groups])[ends]])
        keys[ranks] = cupy.diff(running)[runs]
        sums += keys.reshape(end - first, n_groups).sum(axis=0)
    return sums


@kernel(THREADS)
def sum_members(lists: Lists, first_list: int, n_sums: int, k: int, vectors: Array, sums: Array) -> None:
    """A thread owns one vector's sum over one list."""
    index = grid_thread()
    if index < n_sums:
        number, total = index // k, 0.0
        for place in range(lists.start[first_list + number], lists.start[first_list + number + 1]):
            value = vectors[np.int64(lists.members[place]) * k + index - number * k]
            total += product(value, np.float64(lists.weights[place])) if lists.weighted else value
        sums[index] = total


@kernel(THREADS)
def add_leaf_sums(leaf_ids: LeafIds, first_tree: int, end_tree: int, k: int, sums: Array, out: Array) -> None:
    """A thread owns one vector's result for one group. `sums` starts at the first tree's leaves."""
    index = grid_thread()
    if index < leaf_ids.n_groups * k:
        group, total = index // k, out[index]
        for tree in range(first_tree, end_tree):
            value = sums[
                (rules.leaf_of(leaf_ids, tree, group) - leaf_ids.leaf_start[first_tree]) * k + index - group * k
            ]
            total += (
                product(value, np.float64(leaf_ids.weights[tree * leaf_ids.n_groups + group]))
                if leaf_ids.weighted
                else value
            )
        out[index] = total


def _sum_span(lists: Lists, first: int, end: int, vectors: Array) -> Array:
    sums = cupy.empty((end - first, vectors.shape[1]))
    sum_members.over(sums.size, lists, first, sums.size, vectors.shape[1], vectors, sums)
    return sums


def sum_lists(lists: Lists, vectors: Array) -> Array:
    return _sum_span(lists, 0, len(lists.start) - 1, vectors)


def leaf_product(
    source: LeafIds, source_lists: Callable[[], Lists], target: LeafIds, totals: Array, vectors: Array, n_threads: int
) -> Array:
    lists, leaf_start, k = source_lists(), source.leaf_start.tolist(), vectors.shape[1]
    out = cupy.zeros((target.n_groups, k))
    for first, end in spans(source.n_trees, MOST_SUMS // max(k * int(np.diff(leaf_start).max()), 1)):
        sums = _sum_span(lists, leaf_start[first], leaf_start[end], vectors)
        if len(totals):
            sums /= totals[leaf_start[first] : leaf_start[end], None]
        add_leaf_sums.over(out.size, target, first, end, k, sums, out)
    return out
