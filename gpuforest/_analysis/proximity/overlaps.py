"""Sums of squared plain proximities in time linear in the rows, however large the leaves are.

The square of the number of trees in which two rows meet is the number of ordered pairs of trees in both of which they
do. So a row's sum of squares is, over all pairs of trees, the number of rows that share both of its leaves.
"""

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import in_threads
from gpuforest_kernels.rules.proximity import Pairs

from .leaf_index import LeafIndex, group

# One group in one pair of trees takes as long as this many visits to leaf-mates.
PAIR_VISITS = 3
# A query with a huge leaf takes as long as this many visits for each column.
HUGE_VISITS = 2


def beats_walking(index: LeafIndex, pairs: Pairs) -> bool:
    """Whether `squared_counts` is faster than meeting the leaf-mates of each of the index's groups."""
    sizes = index.context.xp.diff(pairs.mates.start).astype(np.float64)
    is_huge, n_trees = sizes >= pairs.huge_size, index.leaf_ids.n_trees
    n_scanning = min(float(sizes[is_huge].sum()), index.n_groups)
    visits = float((sizes[~is_huge] ** 2).sum()) + HUGE_VISITS * n_scanning * index.n_groups
    return visits > PAIR_VISITS * index.n_groups * n_trees * (n_trees + 1) / 2


def squared_counts(index: LeafIndex, labels: Array) -> Array:
    """int64 (groups,): over the rows with the group's label, the squared number of trees in which it meets each."""
    context, xp, leaf_ids = index.context, index.context.xp, index.leaf_ids
    sizes, trees = xp.diff(index.rows.start), range(leaf_ids.n_trees)

    def pair_with_later(tree: int) -> Array:
        """A pair of different trees counts for both of its orders."""
        keys = leaf_ids.leaves[tree].astype(np.int64) << 32 | labels
        order = xp.argsort(keys)
        cells, cell_of = group(xp, order, keys[order[1:]] != keys[order[:-1]])
        ordered = sizes[order]
        running = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(ordered)])
        counts = xp.diff(running[cells.start])[cell_of]
        counts[order] += 2 * context.kernels.leaf_overlaps(leaf_ids, tree + 1, cells.members, cells.start, ordered)
        return counts

    sums, n_threads = xp.zeros(index.n_groups, np.int64), context.execution.n_callers
    with context.progress("Summing proximities", len(trees) * (len(trees) + 1) // 2, " pairs of trees") as bar:
        for tree, counts in zip(trees, in_threads(pair_with_later, trees, n_threads), strict=True):
            sums += counts
            bar.update(len(trees) - tree)
    return sums
