"""How a split is written down: its threshold, the side for missing values, and its set of levels."""

import numpy as np

from ..arrays import (
    CHILD,
    FIELDS,
    FINE,
    FLAG_BITS,
    KEY,
    MISSING_LEFT,
    SAW_MISSING,
    TEST,
    UNSEEN_LEFT,
    WEIGHT,
    Array,
    CodedMatrix,
    GrowthParams,
)
from . import rule
from .codes import feature_of, value_of_rank
from .draws import UNSEEN_SIDE, draw, in_range
from .levels import NO_RANK
from .node_word import split_word
from .primitives import choose, float32_from_bits, product
from .routing import key_of, key_of_float32
from .slots import random_threshold

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# More than any code: the lowest code on the right when only missing rows go there.
NO_CODE = 65535
# See `places_absent_levels`.
ABSENCE_RATIO = 8
# No threshold takes this key: it would send zero right, though zero is not above the value it stands for.
MINUS_ZERO_KEY = 0x7FFFFFFF
# The keys of the two infinities. Those beyond stand for no number.
LOWEST_KEY, HIGHEST_KEY = 0x007FFFFF, 0xFF800000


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
    if (rounded == threshold) | ((rounded < above) & ((rounded - threshold) * 16.0 <= above - below)):
        return key
    if np.float64(np.float32(below)) == below and np.float64(np.float32(above)) == above:
        # The data is no finer than float32 here, so rounding down stays in the gap and loses nothing.
        return key - choose(key - 1 == MINUS_ZERO_KEY, 2, 1)
    return -1


@rule
def describe_split(
    coded: CodedMatrix,
    growth: GrowthParams,
    node_key: int,
    column: int,
    shared: int,
    span: tuple[int, int],
    gap: tuple[int, int],
) -> tuple[int, float]:
    """The record's KEY, or -1 if only a fine threshold will do, and that threshold.

    The node's codes `span` these two, and `gap` is the last on the left and the first on the right. In a column of low
    bits, `shared` is the code that all its rows have in the feature's own column.
    """
    last_left, first_right = gap
    if coded.level_start[column] >= 0:
        return choose(first_right == NO_CODE, NO_CODE, (last_left + first_right) >> 1), 0.0
    if first_right == NO_CODE:
        return key_of_float32(np.float32(np.inf)), 0.0
    feature = feature_of(coded, column)
    n_low_bits = np.int64(coded.low_bits[feature])
    if column == feature:
        last_left, first_right = ((last_left + 1) << n_low_bits) - 1, first_right << n_low_bits
    else:
        last_left, first_right = (shared << n_low_bits) + last_left, (shared << n_low_bits) + first_right
    below, above = value_of_rank(coded, feature, last_left), value_of_rank(coded, feature, first_right)
    middle = threshold = midway(below, above)
    if growth.random_cuts and column == feature:
        drawn = random_threshold(coded, node_key, feature, span[0], span[1])
        if below <= drawn < above:
            threshold = drawn
    return threshold_key(threshold, below, above), middle


@rule
def split_test(column: int, any_missing: bool, missing_left: bool) -> int:
    return column << FLAG_BITS | choose(any_missing, SAW_MISSING, 0) | choose(missing_left, MISSING_LEFT, 0)


@rule
def unseen_side(node_key: int, left_weight: int, weight: int) -> int:
    """UNSEEN_LEFT or 0: the side of a random unit of the node's weight. Over a forest, unseen levels take both."""
    return choose(in_range(draw(node_key, UNSEEN_SIDE), weight) < left_weight, UNSEEN_LEFT, 0)


@rule
def places_absent_levels(n_levels: int, size: int) -> bool:
    """Whether levels that a node lacks go by their rank. Otherwise they go where unseen ones do.

    With many rows a level, one that is absent does not belong in this part of the table, and its rank would mislead.
    With few rows, listing all the levels would make the model too large.
    """
    return size <= ABSENCE_RATIO * n_levels and n_levels <= ABSENCE_RATIO * size


@rule
def is_listed_by_rank(rank: int, last_left: int, unseen_left: bool) -> bool:
    return rank != NO_RANK and (rank > last_left) == unseen_left


@rule
def left_is_heavier(records: Array, root: int, record: int) -> bool:
    """For the split at `records[record:]`, in the tree that starts at `records[root:]`."""
    left = root + np.int64(records[record + CHILD]) * FIELDS
    return records[left + WEIGHT] >= records[left + FIELDS + WEIGHT]


@rule
def finished_split(
    coded: CodedMatrix, growth: GrowthParams, records: Array, root: int, record: int, distance: int
) -> int:
    """The finished node, as a signed number, for a split whose left child is `distance` nodes further on."""
    test = np.int64(records[record + TEST])
    feature = feature_of(coded, test >> FLAG_BITS)
    left = choose(test & SAW_MISSING != 0, test & MISSING_LEFT != 0, left_is_heavier(records, root, record))
    left = choose(coded.level_start[feature] < 0, left, test & UNSEEN_LEFT != 0)
    index = 1 + feature + choose(test & FINE != 0, coded.n_features, 0)
    return split_word(growth, np.int64(records[record + KEY]), distance, choose(left, 1, 0), index)


@rule
def right_going_mask(listed_levels: int, unseen_left: bool) -> int:
    return listed_levels if unseen_left else listed_levels ^ 0xFFFFFFFF
