"""Absolute error: a leaf predicts its weighted median, and its loss is the mean distance from that.

Medians do not add, so a cut is scored by a pass over the node's rows in the order of their targets. A set's balance at
a row is its weight up to that row, less its weight after it. The balance passes zero at the median, and the set's loss
is the sum of `gap * (weight - abs(balance)) / 2`, where a row's gap is the distance to the next target.

The node's balance is the sum of its two sides'. So a cut gains only at the rows where their signs differ, which lie
between their medians. No part of the gain is negative, and an outlier has none.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, GrowthParams
from ..rules import rule
from ..rules.primitives import Number, choose, product, to_float32, to_int64
from .base import FORBIDDEN, ZERO, Statistics
from .regression import Regression

# Times two weights, this is still below the score of any gain.
TIE_BREAK = np.float32(2.0**-125)


class SortedRows(NamedTuple):
    """Each output's rows of a node, in the order of their targets."""

    targets: Array  # float64
    weights: Array  # int32
    balances: Array  # int32
    gaps: Array  # float32, times the node's scale


class AbsoluteError(Regression):
    """Its trees keep every node's value and loss, which then replace those that the leaves were finished with."""

    name = "absolute_error"
    statistics = Statistics.SORTED_TARGETS
    degree = 1

    def forbids_cuts(self) -> bool:
        return True

    def row_statistic(self, target: Number, weight: Number, lowest: float, scale: float, n_weight_bits: int) -> Number:
        return to_int64(weight)

    def cut_score(self, parts: Number, left_weight: Number, right_weight: Number) -> Number:
        """If no cut gains, the most even one wins. Tied targets would otherwise be peeled off a slot at a time."""
        return choose(parts > ZERO, parts, product(to_float32(left_weight) * to_float32(right_weight), TIE_BREAK))

    def score_of_gain(self, gain: float, weight: int, scale: float) -> float:
        return gain * scale

    def leaf_term(self, share: float, centre: float, origin: float) -> float:
        return abs(share - centre)

    def leaf_loss(self, mean_term: float, centre: float, unit: float) -> float:
        return mean_term / unit


@rule
def measure_sorted(rows: SortedRows, first: int, size: int, weight: int, scale: float) -> tuple[float, float]:
    """Fill one output's balances and gaps. Returns its median and its loss.

    If the weight is halved between two targets, the median is their mean.
    """
    median, loss, balance = rows.targets[first], 0.0, -weight
    for at in range(first, first + size):
        target, following = rows.targets[at], rows.targets[min(at + 1, first + size - 1)]
        before, balance = balance, balance + 2 * np.int64(rows.weights[at])
        if before < 0 and balance >= 0:
            median = product(target + following, 0.5) if balance == 0 else target
        loss += product(following - target, np.float64((weight - abs(balance)) >> 1))
        rows.balances[at], rows.gaps[at] = balance, (following - target) * scale
    return median, loss


@rule
def is_near_median(growth: GrowthParams, rows: SortedRows, first: int, size: int, median: float) -> bool:
    """Whether one output's targets all lie within the regression accuracy of their median."""
    return max(median - rows.targets[first], rows.targets[first + size - 1] - median) <= growth.accuracy


@rule
def gap_rise(left_balance: Number, balance: int, gap: float) -> Number:
    """A row's part in a cut's gain: positive if the left side has passed its median and the right has not."""
    low, high = min(balance, np.int32(0)), max(balance, np.int32(0))
    at_least_low = choose(left_balance < low, low, left_balance)
    return product(to_float32(left_balance - choose(at_least_low > high, high, at_least_low)), gap)


@rule
def before_a_median(left_balance: Number, balance: int) -> Number:
    """Once this is false, later rows have no part in the cut's gain."""
    return (left_balance < 0) | (left_balance > balance)


@rule
def rise_score(rise: Number, direction: float) -> Number:
    """One output's part in a score, from the sum of its `gap_rise`. A cut against `direction` is forbidden."""
    return choose(product(rise, direction) < ZERO, FORBIDDEN, choose(rise < ZERO, ZERO - rise, rise))
