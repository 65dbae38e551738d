"""The order statistics of `rules/quantiles.py` on a GPU. A warp bisects a row's ranks, a lane a tree."""

import math

import cupy
import numpy as np

from ..arrays import Array
from ..rules.quantiles import SKIPPED, Brackets, LeafIndex, count_targets, mass_to_reach, mass_up_to, place_of
from .runtime import kernel
from .threads import WARP, grid_thread, lane_number, warp_sum

THREADS = 128
# The entry of a skipped tree. It is above every rank, so it never adds to a mass.
NO_ENTRY = 2**31 - 1


@kernel(THREADS)
def fill_brackets(
    index: LeafIndex,
    leaves: Array,
    n_rows: int,
    levels: Array,
    n_levels: int,
    centred: bool,
    entries: Array,
    out: Brackets,
) -> None:
    """A warp owns a row. It copies its leaves' entries side by side, since each step of a search reads them all."""
    row = grid_thread() >> 5
    if row >= n_rows:
        return
    first, n_voters, n_targets = row * index.n_trees, 0, 0
    for tree in range(lane_number(), index.n_trees, WARP):
        leaf, entry = np.int64(leaves[first + tree]), NO_ENTRY
        if leaf != SKIPPED:
            entry = np.int64(index.entries[index.node_start[tree] + leaf])
            n_voters += 1
            n_targets += count_targets(index, entry)
        entries[first + tree] = entry
    n_voters, n_targets = warp_sum(n_voters), warp_sum(n_targets)
    for number in range(2 * n_levels):
        place = place_of(levels[number >> 1], centred, n_targets)
        wanted, low, high = mass_to_reach(np.int64(place) + (number & 1), n_targets, n_voters), 0, index.n_ranks - 1
        while low < high:
            middle, mass = (low + high) >> 1, 0
            for tree in range(lane_number(), index.n_trees, WARP):
                mass += mass_up_to(index, np.int64(entries[first + tree]), middle)
            if warp_sum(mass) >= wanted:
                high = middle
            else:
                low = middle + 1
        if lane_number() == 0:
            out.ranks[2 * row * n_levels + number] = low
            out.fractions[row * n_levels + (number >> 1)] = place - np.int64(place) if n_targets > 0 else math.nan


def quantile_brackets(index: LeafIndex, leaves: Array, levels: np.ndarray, centred: bool, n_threads: int) -> Brackets:
    """As `Backend.quantile_brackets`."""
    n_rows = len(leaves)
    out = Brackets(cupy.empty((n_rows, len(levels), 2), np.int32), cupy.empty((n_rows, len(levels))))
    fill_brackets.over(
        n_rows * WARP, index, leaves, n_rows, cupy.asarray(levels), len(levels), centred, cupy.empty_like(leaves), out
    )
    return out
