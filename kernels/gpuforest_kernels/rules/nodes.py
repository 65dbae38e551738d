"""How a split and a leaf are written down. `tables.Trees` describes the layout."""

import math

import numpy as np

from ..tables import (
    CHILD,
    FIELDS,
    FINE,
    FLAG_BITS,
    KEY,
    MISSING_LEFT,
    SAW_MISSING,
    TEST,
    WEIGHT,
    Array,
    Coded,
    Growth,
)
from . import rule
from .codes import highest_value, lowest_value
from .primitives import Number, bit_length, choose, float32_from_bits, float_bits, product
from .routing import key_of, key_of_float32
from .scores import power_of_two
from .slots import random_threshold

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# More than any code: the lowest code on the right when only missing rows go there.
NO_CODE = 65535
# No threshold takes this key: it would send zero right, though zero is not above the value it stands for.
MINUS_ZERO_KEY = 0x7FFFFFFF


@rule
def midway(below: float, above: float) -> float:
    """The threshold across a gap: at least `below` and less than `above`."""
    if above == np.inf:
        return max(below, LARGEST_FLOAT32)
    middle = product(below, 0.5) + product(above, 0.5)
    return middle if below <= middle < above else below


@rule
def value_of_key(key: int) -> float:
    return np.float64(float32_from_bits(key - 0x80000000 if key >= 0x80000000 else 0x7FFFFFFF - key + -0x80000000))


@rule
def threshold_key(threshold: float, below: float, above: float) -> int:
    """The key of a float32 that can stand for `threshold` in the gap `below..above`, or -1 if none can."""
    key = key_of(threshold)
    key += choose(key == MINUS_ZERO_KEY, 1, 0)
    rounded = value_of_key(key)
    if rounded == threshold or (rounded < above and (rounded - threshold) * 16.0 <= above - below):
        return key
    if np.float64(np.float32(below)) == below and np.float64(np.float32(above)) == above:
        # The data is no finer than float32 here, so rounding down stays in the gap and loses nothing.
        return key - choose(key - 1 == MINUS_ZERO_KEY, 2, 1)
    return -1


@rule
def describe_split(
    coded: Coded, growth: Growth, node_key: int, feature: int, low: int, high: int, last_left: int, first_right: int
) -> tuple[int, int]:
    """The sketch's KEY, and FINE or 0, for a split between two codes of a node whose codes span `low..high`."""
    if coded.level_start[feature] >= 0:
        return 0, 0
    if first_right == NO_CODE:
        return key_of_float32(np.float32(np.inf)), 0
    below, above = highest_value(coded, feature, last_left), lowest_value(coded, feature, first_right)
    threshold = midway(below, above)
    if growth.random_cuts:
        drawn = random_threshold(coded, node_key, feature, low, high)
        if below <= drawn < above:
            threshold = drawn
    key = threshold_key(threshold, below, above)
    if key < 0:
        return last_left << 16 | first_right, FINE
    return key, 0


@rule
def split_test(feature: int, any_missing: bool, missing_left: bool, fine: int) -> int:
    return feature << FLAG_BITS | choose(any_missing, SAW_MISSING, 0) | choose(missing_left, MISSING_LEFT, 0) | fine


@rule
def left_is_heavier(sketch: Array, root: int, record: int) -> bool:
    """For the split at `sketch[record:]`, in the tree that starts at `sketch[root:]`."""
    left = root + np.int64(sketch[record + CHILD]) * FIELDS
    return sketch[left + WEIGHT] >= sketch[left + FIELDS + WEIGHT]


@rule
def split_word(coded: Coded, n_features: int, sketch: Array, root: int, record: int, distance: int) -> int:
    """The finished node, as a signed number, for a split whose left child is `distance` nodes further on."""
    test = np.int64(sketch[record + TEST])
    feature = test >> FLAG_BITS
    learned = (test & SAW_MISSING != 0) & (coded.level_start[feature] < 0)
    left = choose(learned, test & MISSING_LEFT != 0, left_is_heavier(sketch, root, record))
    n_bits = bit_length(2 * n_features)
    low_half = (distance << 1 | choose(left, 1, 0)) << n_bits | (1 + feature + choose(test & FINE != 0, n_features, 0))
    return np.int64(sketch[record + KEY]) << 32 | low_half


@rule
def distance_fits(n_features: int, distance: int) -> bool:
    return distance >> (31 - bit_length(2 * n_features)) == 0


@rule
def right_going_mask(lighter_levels: int, heavier_left: bool) -> int:
    """Levels that the node never saw follow the heavier child."""
    return lighter_levels if heavier_left else lighter_levels ^ 0xFFFFFFFF


@rule
def leaf_scales(spread: float, weight: int) -> tuple[float, float]:
    """A power of two that brings `target - lowest` under 1, and one that keeps its weighted sum under 2**62."""
    return power_of_two(1022 - (float_bits(spread) >> 52)), power_of_two(62 - bit_length(weight))


@rule
def leaf_moments(target: Number, weight: int, lowest: float, unit: float, fine: float) -> tuple[int, int]:
    """A row's part in the fixed-point sums of a leaf's targets and of their squares."""
    share = (target - lowest) * unit
    return np.int64(share * fine) * weight, np.int64(share * share * fine) * weight


@rule
def leaf_mean(total: int, squares: int, weight: int, lowest: float, unit: float, fine: float) -> tuple[float, float]:
    """The mean and the standard deviation of one output."""
    mean = np.float64(total) / np.float64(weight) / fine
    variance = np.float64(squares) / np.float64(weight) / fine - product(mean, mean)
    return lowest + mean / unit, math.sqrt(max(variance, 0.0)) / unit
