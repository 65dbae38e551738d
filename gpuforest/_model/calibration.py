"""The map from one output's shares of the votes to probabilities.

A class's probability is proportional to its own factor, times (share + offset) ** power for each of three offsets. The
powers are the same for all classes. The map is read from a table and normalised in integers, so that devices, whose
logarithms and orders of adding differ, give the same bits.
"""

from types import ModuleType
from typing import TypedDict

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import spans

# These keep every product of the table and a factor far from underflow.
HIGHEST_POWER, LOWEST_OFFSET, LOWEST_LOG_FACTOR = 16.0, 1e-6, -100.0
# The table's knots are the squares of evenly spaced numbers, since the map bends most near zero.
KNOTS = 4096
# A row's likeliest class has this many units, and every class has at least one.
UNITS = 2.0**40
# Rows are mapped in blocks that stay in the CPU's cache, or that bound a GPU's scratch.
BLOCK_CELLS, GPU_BLOCK_CELLS = 1 << 15, 1 << 24


class Calibration(TypedDict):
    offsets: np.ndarray  # float64 (3,)
    powers: np.ndarray  # float64 (3,)
    log_factors: np.ndarray  # float64 (classes,), of which the highest is 0
    set_errors: np.ndarray  # a `coverage_table` of what `set_errors` gives the true classes
    hard: bool  # whether the shares were of hard votes


class PowerMap:
    """A calibration, ready to be applied."""

    def __init__(self, calibration: Calibration) -> None:
        knots = np.square(np.arange(KNOTS + 2) / KNOTS)
        logarithms = (np.log(knots[:, None] + calibration["offsets"]) * calibration["powers"]).sum(axis=1)
        self._table, self._factors = np.exp(logarithms - logarithms[-1]), np.exp(calibration["log_factors"])
        self._slopes = np.diff(self._table)

    def apply(self, shares: Array, xp: ModuleType) -> None:
        """Turn float64 (rows, classes) into probabilities, in place. No share may be NaN."""
        table, slopes, factors = map(xp.asarray, (self._table, self._slopes, self._factors))
        for first, end in spans(len(shares), (BLOCK_CELLS if xp is np else GPU_BLOCK_CELLS) // len(factors)):
            # Classes come first, because NumPy is slow to reduce a short last axis.
            places = xp.sqrt(xp.ascontiguousarray(shares[first:end].T)) * KNOTS
            knots = places.astype(np.int64)
            odds = (table.take(knots) + (places - knots) * slopes.take(knots)) * factors[:, None]
            units = xp.ceil(odds / odds.max(axis=0) * UNITS).astype(np.int64)
            shares[first:end] = (units / units.sum(axis=0)).T


def set_errors(probabilities: Array, xp: ModuleType) -> Array:
    """A set of labels holds the classes whose errors are small enough. That of a row's likeliest class is 0."""
    return xp.where(probabilities == probabilities.max(axis=1, keepdims=True), 0.0, 1 - probabilities)
