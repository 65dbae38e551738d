"""How a warp meets a query's columns, in scratch of its own.

It takes the trees in turn and a leaf's members side by side. Those differ, so scores need no atomics, and columns are
listed in the CPU's order.
"""

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..rules import proximity as rules
from ..rules.primitives import bit_length
from ..rules.proximity import Matches, Pairs
from .compiler import device
from .runtime import free_bytes
from .threads import WARP, ballot, count_bits, from_lane, grid_thread, lane_number, lanes_before

# Enough to fill the largest GPUs. Fewer run if their scratch would take more than a quarter of the free memory.
MOST_WARPS = 8192
MOST_SCRATCH_BYTES = 1 << 33


def make_scratch(pairs: Pairs, n_queries: int, more_bytes: int = 0) -> Matches:
    """For as many warps as fit, if each needs `more_bytes` besides."""
    dtype = np.dtype(np.int64 if pairs.mates.weighted else np.int32)
    each = dtype.itemsize * pairs.n_columns + 12 * (pairs.most_met + 1) + more_bytes
    n_warps = min(n_queries, MOST_WARPS)
    if n_warps * each > 1 << 20:
        n_warps = max(min(n_warps, min(free_bytes() // 4, MOST_SCRATCH_BYTES) // each), 1)
    listed = n_warps * (pairs.most_met + 1)
    return Matches(
        cupy.zeros(n_warps * pairs.n_columns, dtype), cupy.empty(listed, np.int32), cupy.empty(listed), n_warps
    )


@device
def warp_number() -> int:
    return grid_thread() >> 5


@device
def turns(n_queries: int, matches: Matches) -> int:
    """How many queries the warp takes: its own number's, and every `matches.n_workers`-th after that."""
    return (
        (n_queries - warp_number() + matches.n_workers - 1) // matches.n_workers
        if warp_number() < matches.n_workers
        else 0
    )


@device
def list_start(pairs: Pairs) -> int:
    """Of the warp's part of `matches.columns` and `matches.strengths`."""
    return warp_number() * (pairs.most_met + 1)


@device
def append(matches: Matches, end: int, column: int, wanted: bool) -> int:
    """List the columns of the lanes that want it, in their order, and return the list's new end."""
    mask = ballot(wanted)
    if wanted:
        matches.columns[end + lanes_before(mask)] = column
    return end + count_bits(mask)


@device
def walk_leaves(pairs: Pairs, query: int, matches: Matches) -> tuple[int, bool]:
    """Score the columns in the query's ordinary leaves. Returns the list's end, and whether a leaf was huge."""
    mates, scores, end, huge = pairs.mates, warp_number() * pairs.n_columns, list_start(pairs), 0
    for first_tree in range(0, pairs.queries.n_trees, WARP):
        # Each lane looks up one tree's leaf, so that those loads overlap.
        own_first, own_size, own_share = 0, 0, 0
        if first_tree + lane_number() < pairs.queries.n_trees:
            leaf = rules.leaf_of(pairs.queries, first_tree + lane_number(), query)
            own_first, own_share = mates.start[leaf], rules.share_of(pairs, leaf)
            own_size = mates.start[leaf + 1] - own_first
        huge |= ballot(own_size >= pairs.huge_size)
        waiting = ballot(own_size > 0 and own_size < pairs.huge_size)
        while waiting != 0:
            lane = bit_length(waiting & -waiting) - 1
            waiting &= waiting - 1
            first, size, share = from_lane(own_first, lane), from_lane(own_size, lane), from_lane(own_share, lane)
            for step in range(0, size, WARP):
                column, is_new = 0, False
                if step + lane_number() < size:
                    place = first + step + lane_number()
                    column = np.int64(mates.members[place])
                    score = np.int64(matches.scores[scores + column])
                    matches.scores[scores + column] = score + rules.score_of(mates, place, share)
                    is_new = score == 0
                end = append(matches, end, column, is_new)
            cuda.syncwarp()
    return end, huge != 0


@device
def meet(pairs: Pairs, query: int, matches: Matches) -> int:
    """List the columns that the query meets, with their strengths, from `list_start` up to the place returned."""
    cuda.syncwarp()
    scores = warp_number() * pairs.n_columns
    end, any_huge = walk_leaves(pairs, query, matches)
    if any_huge:
        mask, tree, bit = rules.next_huge_word(pairs, query, 0, 0)
        while mask != 0:
            for column in range(lane_number(), pairs.n_columns, WARP):
                common = rules.count_ones(pairs.huge_bits[(bit >> 6) * pairs.n_columns + column] & mask)
                matches.scores[scores + column] = np.int64(matches.scores[scores + column]) + common
            mask, tree, bit = rules.next_huge_word(pairs, query, tree, bit)
        end = list_start(pairs)
        for step in range(0, pairs.n_columns, WARP):
            own = step + lane_number()
            end = append(matches, end, own, own < pairs.n_columns and matches.scores[scores + own] != 0)
        cuda.syncwarp()
    for place in range(list_start(pairs) + lane_number(), end, WARP):
        listed = np.int64(matches.columns[place])
        matches.strengths[place] = rules.strength_of(pairs, query, listed, np.int64(matches.scores[scores + listed]))
        matches.scores[scores + listed] = 0
    cuda.syncwarp()
    return end
