"""Quantiles of the training targets that share a leaf with a row (Meinshausen, 2006).

Each tree has the same mass, which it divides among the targets in the row's leaf by their weights in its bag. Targets
are known by their ranks and masses are integers, so the order of adding cannot matter.

If the row's leaves list n targets in all, its distribution is read at n evenly spaced levels, from its lowest target to
its highest. These readings are called order statistics, because that is what they are if all n masses are equal. A
quantile lies between two of them, as in `numpy.quantile`.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from . import rule
from .codes import count_below
from .primitives import product

TREE_MASS = 1 << 30
# In place of a row's leaf: this tree has no say.
SKIPPED = -1


class LeafIndex(NamedTuple):
    """The targets in each leaf, for one output. Most leaves of a full tree have only one, and need no list."""

    node_start: Array  # int64 (trees + 1,)
    entries: Array  # int32 (nodes,): the rank of a leaf's only target, or -1 - the number of its list
    list_start: Array  # int64 (lists + 1,)
    ranks: Array  # int32, ascending within a list
    masses: Array  # int32: the mass of a target and of the earlier ones in its list
    n_trees: int
    n_ranks: int


class Brackets(NamedTuple):
    """The order statistics on both sides of each quantile."""

    ranks: Array  # int32 (rows, quantiles, 2)
    fractions: Array  # float64 (rows, quantiles): how far it is from the lower to the upper. NaN if no tree had a say


@rule
def count_targets(index: LeafIndex, entry: int) -> int:
    return 1 if entry >= 0 else index.list_start[-entry] - index.list_start[-1 - entry]


@rule
def mass_up_to(index: LeafIndex, entry: int, rank: int) -> int:
    """What one leaf gives the targets of at most this rank."""
    if entry >= 0:
        return TREE_MASS if entry <= rank else 0
    first = index.list_start[-1 - entry]
    count = count_below(index.ranks, first, index.list_start[-entry], rank + 1)
    return np.int64(index.masses[first + count - 1]) if count > 0 else 0


@rule
def place_of(level: float, centred: bool, n_targets: int) -> float:
    """A quantile's place among the order statistics, by NumPy's method "linear", or "hazen" if `centred`."""
    last = np.float64(max(n_targets - 1, 0))
    return min(max(product(level, last + 1.0) - 0.5, 0.0), last) if centred else product(level, last)


@rule
def mass_to_reach(number: int, n_targets: int, n_voters: int) -> int:
    """An order statistic, numbered from 0, is the lowest target that has this much mass up to it."""
    last = max(n_targets - 1, 1)
    return max(np.int64(np.float64(min(number, last)) / np.float64(last) * np.float64(n_voters * TREE_MASS)), 1)
