"""Random numbers without state: each is a hash of the seed, the tree, the node's path and its purpose."""

import numpy as np

from ..arrays import Sampling
from . import rule
from .codes import count_below

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
MIX_2 = np.uint64(0x94D049BB133111EB)

ROOT, BOOTSTRAP, SHUFFLE, LEVEL_ORDER = range(4)  # what a tree's key is drawn on for
# What a node's key is drawn on for. Column c's random cut takes FIRST_CUT + c.
UNSEEN_SIDE, LEFT, RIGHT, FEATURE_ORDER, FIRST_CUT = range(-1, 4)


@rule
def draw(key: int, index: int) -> np.int64:
    """Number `index` of the SplitMix64 stream that starts at `key`, cut to 63 bits. It can serve as a key in turn."""
    state = np.uint64(key) + np.uint64(index + 1) * GOLDEN
    state = (state ^ (state >> np.uint64(30))) * MIX_1
    state = (state ^ (state >> np.uint64(27))) * MIX_2
    return np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(1))


@rule
def in_range(number: int, limit: int) -> int:
    """Scale a draw to `range(limit)`, for a limit under 2**31: the top bits of their 94-bit product."""
    return ((number >> 32) * limit + (((number & 0xFFFFFFFF) * limit) >> 32)) >> 31


@rule
def tree_key(seed: int, tree: int, purpose: int) -> int:
    return draw(draw(seed, tree), purpose)


@rule
def drawn_row(sampling: Sampling, key: int, index: int) -> int:
    """The row that one draw of a bootstrap picks."""
    number = draw(key, index)
    if not sampling.weighted:
        return in_range(number, sampling.n_rows)
    position = number >> 1
    if sampling.n_strata > 0:
        stratum = count_below(sampling.stratum_draws, 0, sampling.n_strata, index + 1)
        first = sampling.stratum_bounds[stratum]
        length = sampling.stratum_bounds[stratum + 1] - first
        position = first + min(np.int64(np.float64(position) * 2.0**-62 * np.float64(length)), length - 1)
    row = np.int64(sampling.guide[position >> sampling.guide_shift])
    while sampling.bounds[row] <= position:
        row += 1
    return np.int64(sampling.members[row]) if sampling.n_strata > 0 else row


@rule
def undrawn_weight(sampling: Sampling, key: int, row: int) -> int:
    """A row's weight before any draw, which is all of it when there is no bootstrap."""
    if sampling.n_draws > 0 or (sampling.thinned and sampling.bounds[row] <= draw(key, row) >> 1):
        return 0
    return np.int64(sampling.weights[row]) if sampling.weighted else 1
