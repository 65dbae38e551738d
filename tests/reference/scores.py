"""The float32 score of a cut. Ties decide splits, so it must round just as the product's does."""

import math

import numpy as np

f32 = np.float32


def _log2(value):
    mantissa, exponent = np.frexp(value)
    small = mantissa < f32(math.sqrt(0.5))
    mantissa, exponent = np.where(small, 2 * mantissa, mantissa), exponent - small
    z = (mantissa - 1) / (mantissa + 1)
    series = f32(0)
    for power in (7, 5, 3, 1):
        series = f32(2 / (power * math.log(2))) + z * z * series
    return exponent.astype(f32) + z * series


def cut_scores(entropy, left, totals, left_weight, weight):
    """One score a cut, from the integer sums `left` (cuts, channels) and `totals` (channels,)."""
    weight_left, weight_right = left_weight.astype(f32), (weight - left_weight).astype(f32)
    score = np.zeros(len(left), f32)
    for channel, total in enumerate(totals):
        on_left, on_right = left[:, channel].astype(f32), (total - left[:, channel]).astype(f32)
        if entropy:
            rarity = f32(weight) / f32(total)
            left_bits, right_bits = _log2(on_left * rarity / weight_left), _log2(on_right * rarity / weight_right)
            score += on_left * left_bits + on_right * right_bits
        else:
            score += np.square(on_left * weight_right - on_right * weight_left)
    return np.maximum(score if entropy else score / (weight_left * weight_right), 0)


class ClassSums:
    """A channel for each class that the node has."""

    scale = 1.0

    def __init__(self, labels, weights):
        self._shares = (labels[:, :, None] == np.unique(labels)).sum(1) * weights[:, None]

    def over(self, members):
        """The channels' sums for each row of the boolean matrix `members`."""
        return members @ self._shares


class ValueSums:
    """A channel for each output, in a fixed point fitted to the node."""

    def __init__(self, values, weights, small):
        weight_bits = int(weights.sum()).bit_length()
        above_lowest = values - values.min(0)
        self.scale = 2.0 ** min(31 - weight_bits - math.frexp(above_lowest.max())[1], 1000)
        self._fraction_bits = 0 if small else 32 - weight_bits
        self._shares = (above_lowest * (self.scale * 2**self._fraction_bits) * weights[:, None]).astype(np.int64)

    def over(self, members):
        return members @ self._shares >> self._fraction_bits
