"""Half the Poisson deviance: a leaf predicts its mean, and its loss is the mean of `y * ln(y / mean)`.

Around a mean m, a weight w whose own mean is `m * (1 + rise)` adds `w * m * excess(rise)`. No such part is negative, so
nothing cancels when they are added.
"""

import math

import numpy as np

from ..rules import inlined, rule
from ..rules.logarithm import log2
from ..rules.primitives import Number, choose, product, to_float32
from .base import FORBIDDEN, ONE, ZERO
from .regression import Regression
from .squared_error import contrast

LN_2 = np.float32(math.log(2))
# Below this, `excess` is the sum of (-rise)^k / (k (k - 1)) from k = 2, since its closed form would cancel.
SERIES_LIMIT = np.float32(1 / 8)
TERM_2, TERM_3, TERM_4, TERM_5, TERM_6 = (np.float32((-1) ** k / (k * (k - 1))) for k in range(2, 7))
# An output's origin is beyond this only if it is constant. The cap keeps its sum finite.
HIGHEST_ORIGIN = np.float32(2.0**90)
# A row's deviance is at most the logarithm of its leaf's weight, in the unit of the shares.
LARGEST_TERM = 32.0


@rule
def excess(rise: Number) -> Number:
    """`(1 + rise) * ln(1 + rise) - rise`, in float32."""
    ratio = choose(rise + ONE > ZERO, rise + ONE, ZERO)
    closed = product(product(ratio, LN_2), log2(ratio)) - rise
    series = TERM_2 + product(rise, TERM_3 + product(rise, TERM_4 + product(rise, TERM_5 + product(rise, TERM_6))))
    square = product(rise, rise)
    return choose(square < SERIES_LIMIT * SERIES_LIMIT, product(square, series), closed)


@inlined
def precise_excess(rise: float) -> float:
    if abs(rise) < 1e-4:
        return rise * rise * (1 / 2 - rise * (1 / 6 - rise / 12))
    return (1 + rise) * math.log1p(rise) - rise if rise > -1 else 1.0


class Poisson(Regression):
    name = "poisson"
    degree = 1

    def check_targets(self, targets: np.ndarray) -> None:
        if targets.min() < 0:
            raise ValueError(f"criterion='poisson' needs a y with no negative value, and it has {targets.min():g}.")
        if targets.max() == 0:
            raise ValueError("criterion='poisson' needs a y whose sum is positive, and all of it is zero.")

    def forbids_cuts(self) -> bool:
        return True

    def channel_score(self, left: Number, total: int, left_weight: Number, weight: int, origin: float) -> Number:
        """A side whose targets are all zero is forbidden, unless the node's are too: it would predict zero."""
        on_left, on_right = to_float32(left_weight), to_float32(weight - left_weight)
        whole = max(to_float32(total) + product(min(origin, HIGHEST_ORIGIN), to_float32(weight)), ONE)
        shift = product(contrast(left, total, left_weight, weight), ONE / whole)
        parts = product(on_left, excess(shift / on_left)) + product(on_right, excess(shift / (ZERO - on_right)))
        has_zero_side = ((left == 0) | (left == total)) & ((origin == ZERO) & (total > 0))
        return choose(has_zero_side, FORBIDDEN, product(parts, whole / to_float32(weight)))

    def score_of_gain(self, gain: float, weight: int, scale: float) -> float:
        return gain * scale

    def leaf_term(self, share: float, centre: float, origin: float) -> float:
        mean = centre + origin
        return np.float64(excess(np.float32((share - centre) / mean))) * (mean / LARGEST_TERM) if mean > 0.0 else 0.0

    def leaf_loss(self, mean_term: float, centre: float, unit: float) -> float:
        return mean_term * LARGEST_TERM / unit

    def mean_gain(self, left: float, right: float, left_weight: int, right_weight: int) -> float:
        if left == right:
            return 0.0
        step = (right - left) / (left_weight + right_weight)
        mean = left + step * right_weight
        on_left, on_right = precise_excess(-step * right_weight / mean), precise_excess(step * left_weight / mean)
        return mean * (left_weight * on_left + right_weight * on_right)
