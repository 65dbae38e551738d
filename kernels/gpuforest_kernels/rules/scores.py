"""When a node stops, how its targets become integers, and how a cut is scored.

A cut is scored from integer sums over the rows on its left, so the order of adding cannot matter. There is one sum,
a channel, for each class, or for each output in regression. The float32 steps that follow are the same everywhere.
"""

import numpy as np

from ..tables import SMALL_NODE, Coded, Growth
from . import rule
from .primitives import (
    Number,
    bit_length,
    choose,
    float32_from_bits,
    float64_from_bits,
    float_bits,
    product,
    to_float32,
    to_float64,
    to_int64,
)

NO_CUT = -1
# In a node of up to this many rows, a categorical column competes on equal terms.
UNDISCOUNTED_ROWS = 128
# A column's `level_discount` and its node's `least_score`.
Terms = tuple[float, float]
ZERO = np.float32(0)
ONE = np.float32(1)
ROOT_HALF_BITS = 0x3F3504F3
# log2((1 + z) / (1 - z)) is the sum of 2 z^k / (k ln 2) over odd k.
LOG_1, LOG_3, LOG_5, LOG_7 = (np.float32(2 / (k * 0.6931471805599453)) for k in (1, 3, 5, 7))


@rule
def may_split(growth: Growth, depth: int, size: int, weight: int) -> bool:
    return depth < growth.max_depth and size >= growth.min_split_rows and weight >= 2 * growth.min_leaf_weight


@rule
def power_of_two(exponent: int) -> float:
    return float64_from_bits((min(exponent, 1000) + 1023) << 52)


@rule
def target_scale(spread: float, weight: int) -> float:
    """The power of two that keeps a node's weighted sum of `target - lowest` under 2**31.

    Each node takes its own, so one huge target blurs the others only until a split has set it apart.
    """
    return power_of_two(31 - bit_length(weight) - ((float_bits(spread) >> 52) - 1022))


@rule
def weight_bits(size: int, weight: int) -> int:
    """How many low bits of a packed sum hold weight. In a big node the rest keep fractions, lest rounding pile up."""
    return 32 if size <= SMALL_NODE else bit_length(weight)


@rule
def packed_target(target: Number, weight: Number, lowest: float, scale: float, n_weight_bits: int) -> Number:
    """A row's share of a regression channel in the top 32 bits and its weight in the low ones: one add sums both."""
    fixed = to_int64((target - lowest) * (scale * np.float64(1 << (32 - n_weight_bits))) * to_float64(weight))
    return (fixed << n_weight_bits) | to_int64(weight)


@rule
def within_accuracy(growth: Growth, spread: float, total: int, weight: int, scale: float) -> bool:
    """Whether one output's targets, which span `spread`, all lie close enough to their mean."""
    mean = np.float64(total) / np.float64(weight) / scale
    return mean <= growth.accuracy and spread - mean <= growth.accuracy


@rule
def log2(value: Number) -> Number:
    """Good to float32 rounding, and finite at 0."""
    bits = float_bits(value)
    exponent = (bits - ROOT_HALF_BITS) >> 23
    mantissa = float32_from_bits(bits - (exponent << 23))
    z = (mantissa - ONE) / (mantissa + ONE)
    square = z * z
    series = LOG_1 + product(square, LOG_3 + product(square, LOG_5 + product(square, LOG_7)))
    return to_float32(exponent) + product(z, series)


@rule
def channel_score(entropy: bool, left: Number, total: int, left_weight: Number, weight: int) -> Number:
    """One channel's part in the score of a cut. Parts are added in channel order; an absent class is left out."""
    on_left, on_right = to_float32(left), to_float32(total - left)
    weight_left, weight_right = to_float32(left_weight), to_float32(weight - left_weight)
    if entropy:
        rarity = to_float32(weight) / to_float32(total)
        left_bits, right_bits = log2(on_left * rarity / weight_left), log2(on_right * rarity / weight_right)
        return product(on_left, left_bits) + product(on_right, right_bits)
    # Gini is the squared error of class indicators. This form has no large common term to cancel.
    contrast = product(on_left, weight_right) - product(on_right, weight_left)
    return product(contrast, contrast)


@rule
def least_score(growth: Growth, weight: int, scale: float) -> float:
    """The score at which a node's cut gains `min_impurity_decrease`, less a margin for float32 rounding."""
    if growth.min_gain == 0.0:
        return ZERO
    least = growth.min_gain * (1.0 - 2.0**-20)
    return np.float32(least if growth.entropy else least * np.float64(weight) * scale * scale)


@rule
def level_discount(coded: Coded, growth: Growth, column: int, depth: int, size: int) -> float:
    """What a column's scores are multiplied by: for a categorical one, one over the bits that name a level.

    Levels can mimic any column that they are correlated with, and would displace it. A row with a new level would then
    have nothing to fall back on. With the discount such columns split first, and the levels take what remains. It fades
    in small nodes, where it would favour noise, and ends halfway to a depth limit, so that the levels get their turn.
    """
    if coded.level_start[column] < 0 or 2 * (depth + 1) > growth.max_depth:
        return ONE
    n_bits = max(bit_length(np.int64(coded.missing_code[column]) - 1), 1)
    # A node that tries few of the features gives the others their turn anyway.
    discount = to_float32(growth.n_features) / to_float32(growth.n_features + (n_bits - 1) * growth.max_features)
    return min(max(discount, to_float32(UNDISCOUNTED_ROWS) / to_float32(size)), ONE)


@rule
def cut_merit(
    growth: Growth, score: Number, left_weight: Number, weight: int, left_rows: Number, size: int, terms: Terms
) -> Number:
    """The finished score as an integer that sorts the same way, or NO_CUT if a side is too small.

    Of equal merits the feature drawn first wins, then missing rows on the right, then the lowest cut.
    """
    right_weight, (discount, least) = weight - left_weight, terms
    if not growth.entropy:
        score = score / (to_float32(left_weight) * to_float32(right_weight))
    if discount < ONE:
        # A cut that gains enough stays above those that do not.
        enough = choose(score < least, score, least)
        score = choose(score * discount > enough, score * discount, enough)
    allowed = (left_weight >= growth.min_leaf_weight) & (right_weight >= growth.min_leaf_weight)
    if growth.min_leaf_rows > 1:
        allowed = allowed & (left_rows >= growth.min_leaf_rows) & (size - left_rows >= growth.min_leaf_rows)
    return choose(allowed, float_bits(choose(score > ZERO, score, ZERO)), NO_CUT)


@rule
def worth_splitting(merit: int, least: float) -> bool:
    """A cut that gains nothing is still taken by default: XOR needs one."""
    return merit >= float_bits(least)
