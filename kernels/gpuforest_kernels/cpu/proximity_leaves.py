"""The work on proximities that is linear in the rows: each leaf's members, its overlaps, and products through sums."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import WIDTH, as_lanes, load, offset, prefetch, store
from ..jit.threads import share_tasks, spans
from ..rules.proximity import NO_LEAF, LeafIds, Lists

# Fewer (group, tree) pairs than this are done before a thread could start.
FEWEST_THREAD_PAIRS = 200_000
# Leaf sums are held for as many trees as take this much, and at least for one tree a thread.
SUM_BYTES = 1 << 24
# From this many vectors on, a pass in lanes beats a pass for each.
FEWEST_LANES = 4
# Lanes of sums are fetched this many groups before they are needed.
AHEAD = 16


def _threads_for(n_pairs: int, n_threads: int) -> int:
    return max(min(n_threads, n_pairs // FEWEST_THREAD_PAIRS), 1)


@kernel
def _count_members(leaf_ids: LeafIds, groups: np.ndarray, columns: np.ndarray, sizes: np.ndarray, tree: int) -> None:
    leaves, first, end = pointers(leaf_ids.leaves[tree]), leaf_ids.leaf_start[tree], leaf_ids.leaf_start[tree + 1]
    # Side by side, a leaf's size and its last column take one cache line.
    state = np.full((end - first, 2), -1, np.int32)
    for entry in range(len(groups)):
        leaf = np.uint32(leaves[groups[entry]])
        state[leaf, 0] += state[leaf, 1] != columns[entry]
        state[leaf, 1] = columns[entry]
    for leaf in range(NO_LEAF + 1, end - first):
        sizes[first + leaf] = state[leaf, 0] + 1


@kernel
def _list_members(leaf_ids: LeafIds, groups: np.ndarray, columns: np.ndarray, bundle: Lists, tree: int) -> None:
    leaves, first, end = pointers(leaf_ids.leaves[tree]), leaf_ids.leaf_start[tree], leaf_ids.leaf_start[tree + 1]
    lists, weights = pointers(bundle), offset(pointers(leaf_ids.weights), tree * leaf_ids.n_groups)
    ends = bundle.start[first:end].copy()
    for entry in range(len(groups)):
        leaf, column = np.uint32(leaves[groups[entry]]), columns[entry]
        if leaf == NO_LEAF:
            continue
        place = ends[leaf]
        if lists.weighted:
            place -= place > lists.start[first + leaf] and lists.members[place - 1] == column
            lists.weights[place] += weights[groups[entry]] if leaf_ids.weighted else 1
        lists.members[place], ends[leaf] = column, place + 1


def leaf_lists(leaf_ids: LeafIds, groups: np.ndarray, columns: np.ndarray, weighted: bool, n_threads: int) -> Lists:
    """List `columns[i]` in the leaves of `groups[i]`. Both are int32, and `columns` ascends.

    If `weighted`, columns may repeat. Each is then listed once in a leaf, with the summed weight of its groups there.
    """
    trees, n_threads = range(leaf_ids.n_trees), _threads_for(leaf_ids.n_trees * len(groups), n_threads)
    start = np.zeros(leaf_ids.leaf_start[-1] + 1, np.int64)
    share_tasks(partial(_count_members, leaf_ids, groups, columns, start[1:]), trees, n_threads)
    np.cumsum(start, out=start)
    lists = Lists(start, np.empty(start[-1], np.int32), np.zeros(start[-1] * weighted, np.int32), weighted)
    share_tasks(partial(_list_members, leaf_ids, groups, columns, lists), trees, n_threads)
    return lists


@kernel
def _add_overlaps(
    tree_leaves: np.ndarray, order: np.ndarray, starts: np.ndarray, sizes: np.ndarray, scratch: tuple, sums: np.ndarray
) -> None:
    leaves, counts, n_rows, out = pointers(scratch[0]), pointers(scratch[1]), pointers(sizes), pointers(sums)
    for tree in range(len(tree_leaves)):
        own = pointers(tree_leaves[tree])
        for place in range(len(order)):
            leaves[place] = own[pointers(order)[place]]
        for cell in range(len(starts) - 1):
            first, end = starts[cell], starts[cell + 1]
            for place in range(first, end):
                counts[leaves[place]] += n_rows[place]
            for place in range(first, end):
                out[place] += counts[leaves[place]]
            for place in range(first, end):
                counts[leaves[place]] = 0


def leaf_overlaps(
    leaf_ids: LeafIds, first_tree: int, order: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """int64 (groups,): how many rows of a group's cell share its leaf, summed over the trees from `first_tree` on.

    A cell is the groups `order[starts[i] : starts[i + 1]]`. `sizes` counts each group's rows, and like the result it
    follows `order`.
    """
    sums = np.zeros(len(order), np.int64)
    scratch = np.empty(len(order), np.uint32), np.zeros(np.diff(leaf_ids.leaf_start).max(), np.int32)
    _add_overlaps(leaf_ids.leaves[first_tree:], order, starts, sizes, scratch, sums)
    return sums


@kernel
def sum_lists(lists: Lists, vectors: np.ndarray) -> np.ndarray:
    """float64 (lists, k): the sum of the members' rows of `vectors`, in their order. The lists have no weights."""
    sums = np.zeros((len(lists.start) - 1, vectors.shape[1]))
    for number in range(len(sums)):
        for place in range(lists.start[number], lists.start[number + 1]):
            for part in range(vectors.shape[1]):
                sums[number, part] += vectors[lists.members[place], part]
    return sums


@kernel
def _sum_leaves(
    leaf_ids: LeafIds, totals: np.ndarray, vectors: np.ndarray, first_leaf: int, all_sums: np.ndarray, tree: int
) -> None:
    """`vectors` and `all_sums` have 1 or WIDTH columns. The second starts at `first_leaf`."""
    first, end, n_groups = leaf_ids.leaf_start[tree], leaf_ids.leaf_start[tree + 1], leaf_ids.n_groups
    table = all_sums[first - first_leaf : end - first_leaf]
    table[:] = 0.0
    sums, values = pointers(table), pointers(vectors)
    leaves, weights = pointers(leaf_ids.leaves[tree]), offset(pointers(leaf_ids.weights), tree * n_groups)
    if vectors.shape[1] == 1:
        for group in range(n_groups):
            sums[leaves[group]] += values[group] * weights[group] if leaf_ids.weighted else values[group]
    else:
        for group in range(n_groups):
            soon, place = WIDTH * leaves[min(group + AHEAD, n_groups - 1)], WIDTH * leaves[group]
            prefetch(sums, soon, soon + WIDTH)
            lanes = load(values, WIDTH * group)
            store(sums, place, load(sums, place) + (lanes * weights[group] if leaf_ids.weighted else lanes))
    table[NO_LEAF] = 0.0
    if len(totals):
        for leaf in range(end - first):
            for part in range(table.shape[1]):
                table[leaf, part] /= totals[first + leaf]


@kernel
def _add_sums(
    leaf_ids: LeafIds, trees: tuple[int, int], all_sums: np.ndarray, result: np.ndarray, span: tuple[int, int]
) -> None:
    out, (first, end) = pointers(result), span
    for tree in range(trees[0], trees[1]):
        sums = pointers(all_sums[leaf_ids.leaf_start[tree] - leaf_ids.leaf_start[trees[0]] :])
        leaves, weights = pointers(leaf_ids.leaves[tree]), offset(pointers(leaf_ids.weights), tree * leaf_ids.n_groups)
        if result.shape[1] == 1:
            for group in range(first, end):
                out[group] += sums[leaves[group]] * weights[group] if leaf_ids.weighted else sums[leaves[group]]
        else:
            for group in range(first, end):
                soon = WIDTH * leaves[min(group + AHEAD, end - 1)]
                prefetch(sums, soon, soon + WIDTH)
                lanes = load(sums, WIDTH * leaves[group])
                weight = as_lanes(weights[group] if leaf_ids.weighted else 1, np.float64)
                store(out, WIDTH * group, load(out, WIDTH * group) + lanes * weight)


def _aligned_zeros(n_rows: int, width: int) -> np.ndarray:
    """Rows of lanes that start on a cache line take two lines, not three."""
    memory = np.zeros(n_rows * width + 8)
    return memory[-memory.ctypes.data % 64 // 8 :][: n_rows * width].reshape(n_rows, width)


def leaf_product(
    source: LeafIds, _: Callable[[], Lists], target: LeafIds, totals: np.ndarray, vectors: np.ndarray, n_threads: int
) -> np.ndarray:
    """float64 (target's groups, k): sum the source's `vectors` in each leaf, and add up each target's leaves.

    Sums are divided by the leaves' int32 `totals`, unless that is empty. They are taken in the order of the groups
    and then of the trees. Only a GPU needs the second argument, which gives the source's `leaf_lists`.
    """
    n_threads = _threads_for(source.n_trees * (source.n_groups + target.n_groups), n_threads)
    width, most_leaves = WIDTH if vectors.shape[1] >= FEWEST_LANES else 1, int(np.diff(source.leaf_start).max())
    batch = min(max(SUM_BYTES // (8 * width * most_leaves * n_threads), 1) * n_threads, source.n_trees)
    sums, result = _aligned_zeros(batch * most_leaves, width), np.empty((target.n_groups, vectors.shape[1]))
    parts = spans(target.n_groups, -(-target.n_groups // n_threads))
    for first in range(0, vectors.shape[1], width):
        n_used = min(width, vectors.shape[1] - first)
        tile, out = _aligned_zeros(source.n_groups, width), _aligned_zeros(target.n_groups, width)
        tile[:, :n_used] = vectors[:, first : first + width]
        for tree in range(0, source.n_trees, batch):
            trees = tree, min(tree + batch, source.n_trees)
            sum_leaves = partial(_sum_leaves, source, totals, tile, source.leaf_start[tree], sums)
            share_tasks(sum_leaves, range(*trees), n_threads)
            share_tasks(partial(_add_sums, target, trees, sums, out), parts, n_threads)
        result[:, first : first + width] = out[:, :n_used]
    return result
