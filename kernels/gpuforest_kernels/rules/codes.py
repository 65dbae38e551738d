"""Which values share a code, and the way back from codes to values."""

import numpy as np

from ..tables import MAX_CODES, NARROW_CODES, Array, Coded
from . import rule
from .primitives import choose

# In a column with more distinct values than codes, this many at each end keep a code to themselves.
TAIL = 4096


@rule
def first_rank(code: int, n_distinct: int) -> int:
    """The rank, among a column's distinct values, of the lowest that has `code`."""
    if n_distinct <= MAX_CODES or code <= TAIL:
        return code
    if code >= MAX_CODES - TAIL:
        return n_distinct - (MAX_CODES - code)
    return TAIL + (code - TAIL) * (n_distinct - 2 * TAIL) // (MAX_CODES - 2 * TAIL)


@rule
def entries_per_code(n_present_codes: int) -> int:
    return 2 if n_present_codes == MAX_CODES else 1


@rule
def lowest_value(coded: Coded, feature: int, code: int) -> float:
    return coded.values[coded.value_start[feature] + code * entries_per_code(coded.missing_code[feature])]


@rule
def highest_value(coded: Coded, feature: int, code: int) -> float:
    return coded.values[coded.value_start[feature] + (code + 1) * entries_per_code(coded.missing_code[feature]) - 1]


@rule
def last_code_within(coded: Coded, feature: int, value: float, low: int, high: int) -> int:
    """The last code in `low..high` whose lowest value is at most `value`, or `low`."""
    while low < high:
        middle = (low + high + 1) >> 1
        within = lowest_value(coded, feature, middle) <= value
        low, high = choose(within, middle, low), choose(within, high, middle - 1)
    return low


@rule
def stored_code(coded: Coded, feature: int, row: int) -> int:
    if coded.n_codes[feature] > NARROW_CODES:
        return np.int64(coded.wide[feature * coded.stride + row])
    return np.int64(coded.narrow[2 * feature * coded.stride + row])


@rule
def count_below(ascending: Array, first: int, end: int, value: float) -> int:
    """How many of `ascending[first:end]` are below `value`."""
    low = first
    while low < end:
        middle = (low + end) >> 1
        below = ascending[middle] < value
        low, end = choose(below, middle + 1, low), choose(below, end, middle)
    return low - first
