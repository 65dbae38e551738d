"""The way from rows to codes, and from codes to values."""

import numpy as np

from ..arrays import MAX_CODES, NARROW_CODES, Array, CodedMatrix
from . import rule
from .primitives import bit_length, choose

NO_COLUMN = -1


@rule
def count_low_bits(n_distinct: int) -> int:
    """How many bits a feature's ranks must lose to fit the codes."""
    return bit_length(max(n_distinct - 1, 0) // MAX_CODES)


@rule
def low_column(coded: CodedMatrix, column: int) -> int:
    """The column that tells apart rows which share a code in this one, or NO_COLUMN."""
    return choose(coded.low_bits[column] > 0, coded.n_features + column, NO_COLUMN)


@rule
def feature_of(coded: CodedMatrix, column: int) -> int:
    return column - choose(column >= coded.n_features, coded.n_features, 0)


@rule
def has_own_values(coded: CodedMatrix, column: int) -> bool:
    """Whether a code of this column alone stands for a number: not so for levels, or for low bits."""
    return (column < coded.n_features) & (coded.level_start[column] < 0)


@rule
def value_of_rank(coded: CodedMatrix, feature: int, rank: int) -> float:
    place = coded.value_start[feature] + rank
    return np.float64(coded.values32[place]) if coded.in_float32 else coded.values64[place]


@rule
def lowest_value(coded: CodedMatrix, feature: int, code: int) -> float:
    return value_of_rank(coded, feature, code << np.int64(coded.low_bits[feature]))


@rule
def highest_value(coded: CodedMatrix, feature: int, code: int) -> float:
    return value_of_rank(coded, feature, ((code + 1) << np.int64(coded.low_bits[feature])) - 1)


@rule
def last_code_within(coded: CodedMatrix, feature: int, value: float, low: int, high: int) -> int:
    """The last code in `low..high` whose lowest value is at most `value`, or `low`."""
    while low < high:
        middle = (low + high + 1) >> 1
        within = lowest_value(coded, feature, middle) <= value
        low, high = choose(within, middle, low), choose(within, high, middle - 1)
    return low


@rule
def stored_code(coded: CodedMatrix, feature: int, row: int) -> int:
    if coded.n_codes[feature] > NARROW_CODES:
        return np.int64(coded.wide[feature * coded.stride + row])
    return np.int64(coded.narrow[2 * feature * coded.stride + row])


@rule
def stored_low_bits(coded: CodedMatrix, feature: int, row: int) -> int:
    place = np.int64(coded.low_plane[feature]) * coded.n_rows + row
    if coded.low_bits[feature] > 8:
        return np.int64(coded.low[place]) | np.int64(coded.low[place + coded.n_rows]) << 8
    return np.int64(coded.low[place])


@rule
def stored_value(coded: CodedMatrix, feature: int, code: int, row: int) -> float:
    """The value of a row whose `code` is not the missing one."""
    rank = code << np.int64(coded.low_bits[feature])
    if coded.low_bits[feature] > 0:
        rank += stored_low_bits(coded, feature, row)
    return value_of_rank(coded, feature, rank)


@rule
def count_below(ascending: Array, first: int, end: int, value: float) -> int:
    """How many of `ascending[first:end]` are below `value`."""
    low = first
    while low < end:
        middle = (low + end) >> 1
        below = ascending[middle] < value
        low, end = choose(below, middle + 1, low), choose(below, end, middle)
    return low - first
