"""What objectives for numbers share: targets in fixed point, and leaves that keep a value and a spread.

A leaf's targets are first mapped to shares, `(target - lowest) * unit`, which lie from 0 to 1.
"""

import numpy as np

from ..arrays import SMALL_NODE, GrowthParams
from ..rules import rule
from ..rules.primitives import Number, bit_length, float64_from_bits, float_bits, to_float64, to_int64
from .base import Objective, Statistics, compiled_method


@rule
def power_of_two(exponent: int) -> float:
    return float64_from_bits((min(exponent, 1000) + 1023) << 52)


class Regression(Objective):
    statistics = Statistics.TARGET_SUMS

    def is_classifier(self) -> bool:
        return False

    def node_scale(self, widest: float, weight: int) -> float:
        """The power of two that keeps a node's weighted sum of `target - lowest` under 2**31.

        Each node takes its own, so one huge target blurs the others only until a split has set it apart.
        """
        return power_of_two(31 - bit_length(weight) - ((float_bits(widest) >> 52) - 1022)) if widest > 0.0 else 0.0

    def row_statistic(self, target: Number, weight: Number, lowest: float, scale: float, n_weight_bits: int) -> Number:
        """A row's part in a channel in the top 32 bits and its weight in the low ones, so that one add sums both."""
        fixed = to_int64((target - lowest) * (scale * np.float64(1 << (32 - n_weight_bits))) * to_float64(weight))
        return (fixed << n_weight_bits) | to_int64(weight)

    def leaf_term(self, share: float, centre: float, origin: float) -> float:
        """A row's part, from 0 to 1, in the loss of a leaf whose value has the share `centre`.

        `origin` is `lowest * unit`.
        """
        raise NotImplementedError

    def leaf_loss(self, mean_term: float, centre: float, unit: float) -> float:
        """One output's mean loss, from the mean of those parts."""
        raise NotImplementedError

    def spread_of(self, loss: float) -> float:
        """A mean loss in the unit of the targets, which a float32 can hold."""
        return loss

    def loss_of(self, spread: float) -> float:
        return spread

    def mean_gain(self, left: float, right: float, left_weight: int, right_weight: int) -> float:
        """One output's gain from a split into children with these means, exactly 0 if they are equal."""
        raise NotImplementedError


leaf_term = compiled_method(Regression.leaf_term)
leaf_loss = compiled_method(Regression.leaf_loss)
spread_of = compiled_method(Regression.spread_of)
loss_of = compiled_method(Regression.loss_of)
mean_gain = compiled_method(Regression.mean_gain)


@rule
def weight_bits(size: int, weight: int) -> int:
    """How many low bits of a `row_statistic` hold weight.

    In a big node the rest keep fractions, lest rounding pile up.
    """
    return 32 if size <= SMALL_NODE else bit_length(weight)


@rule
def within_accuracy(growth: GrowthParams, spread: float, total: int, weight: int, scale: float) -> bool:
    """Whether one output's targets, which span `spread`, all lie close enough to their mean."""
    mean = np.float64(total) / np.float64(weight) / scale
    return mean <= growth.accuracy and spread - mean <= growth.accuracy


@rule
def leaf_scales(spread: float, weight: int) -> tuple[float, float]:
    """The `unit` of a leaf's shares, and a power of two that keeps their weighted sum under 2**62."""
    return power_of_two(1022 - (float_bits(spread) >> 52)), power_of_two(62 - bit_length(weight))


@rule
def fixed_part(share: float, weight: int, fine: float) -> int:
    return np.int64(share * fine) * weight


@rule
def fixed_mean(total: int, weight: int, fine: float) -> float:
    return np.float64(total) / np.float64(weight) / fine
