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


def _excess(rise):
    ratio, series = np.where(rise + 1 > 0, rise + 1, 0), f32(0)
    for power in (6, 5, 4, 3, 2):
        series = f32((-1) ** power / (power * (power - 1))) + rise * series
    return np.where(rise * rise < 1 / 64, rise * rise * series, ratio * f32(math.log(2)) * _log2(ratio) - rise)


def cut_scores(objective, left, totals, left_weight, weight, origins, direction):
    """One score a cut, from the integer sums `left` (cuts, channels) and `totals` (channels,). -inf forbids a cut."""
    weight_left, weight_right = left_weight.astype(f32), (weight - left_weight).astype(f32)
    score = np.zeros(len(left), f32)
    for channel, total in enumerate(totals):
        on_left, on_right = left[:, channel].astype(f32), (total - left[:, channel]).astype(f32)
        contrast = on_left * weight_right - on_right * weight_left
        if objective == "poisson":
            whole = max(f32(total) + min(f32(origins[channel]), f32(2**90)) * f32(weight), f32(1))
            shift = contrast * (1 / whole)
            parts = weight_left * _excess(shift / weight_left) + weight_right * _excess(-shift / weight_right)
            predicts_zero = (np.minimum(on_left, on_right) == 0) & (total > 0 and f32(origins[channel]) == 0)
            score += np.where(predicts_zero, -np.inf, parts * (whole / f32(weight)))
        elif objective == "entropy":
            rarity = f32(weight) / f32(total)
            left_bits, right_bits = _log2(on_left * rarity / weight_left), _log2(on_right * rarity / weight_right)
            score += on_left * left_bits + on_right * right_bits
        else:
            score += np.square(contrast)
    if objective in ("gini", "squared_error"):
        score /= weight_left * weight_right
    return np.where((score == -np.inf) | (contrast * direction > 0), -np.inf, np.maximum(score, 0))


def median(values, weights):
    order = np.argsort(values)
    ranks = [np.searchsorted(2 * np.cumsum(weights[order]), weights.sum(), side) for side in ("left", "right")]
    return values[order[ranks]].mean()


def median_scores(y, weights, on_left, scale, direction):
    """One score for each row of `on_left`: how much less weight crosses the targets' gaps on its way to a median."""
    score = np.zeros(len(on_left), f32)
    for values in y.T:
        order = np.argsort(values)
        lefts, rights = (np.cumsum(side[:, order] * weights[order], axis=1) for side in (on_left, ~on_left))
        left, right, whole = (np.minimum(each, each[:, -1:] - each) for each in (lefts, rights, lefts + rights))
        gaps = (np.diff(values[order], append=values.max()) * scale).astype(f32)
        parts = (whole - left - right).astype(f32) * gaps
        falls = ((parts > 0) & (2 * lefts < lefts[:, -1:])).any(1)
        gains = np.cumsum(parts, axis=1)[:, -1]
        score += np.where((gains > 0) & (np.where(falls, -1, 1) == -direction), -np.inf, gains)
    evenness = (on_left @ weights).astype(f32) * (~on_left @ weights).astype(f32) * f32(2.0**-125)
    return np.where(score == 0, evenness, score)


class ClassSums:
    """A channel for each class that the node has."""

    scale, origins = 1.0, None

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
        self.origins = values.min(0) * self.scale
        self._fraction_bits = 0 if small else 32 - weight_bits
        self._shares = (above_lowest * (self.scale * 2**self._fraction_bits) * weights[:, None]).astype(np.int64)

    def over(self, members):
        return members @ self._shares >> self._fraction_bits
