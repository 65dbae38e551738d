"""From an objective's score to the choice of a cut: which nodes may split, which cuts are allowed, and which wins."""

import numpy as np

from ..arrays import CodedMatrix, GrowthParams
from ..rules import rule
from ..rules.codes import feature_of
from ..rules.primitives import (
    Number,
    bit_length,
    choose,
    float_bits,
    to_float32,
)
from .base import FORBIDDEN, ONE, ZERO, cut_score, forbids_cuts, score_of_gain
from .squared_error import contrast

NO_CUT = -1
# A column's `level_discount`, its node's `least_score`, and its `column_direction`.
Terms = tuple[float, float, float]
# A merit, a candidate and a slot. A node's k-th varying feature is candidate 2k, or 2k + 1 with missing rows left.
Cut = tuple[Number, Number, Number]


@rule
def may_split(growth: GrowthParams, depth: int, size: int, weight: int) -> bool:
    return depth < growth.max_depth and size >= growth.min_split_rows and weight >= 2 * growth.min_leaf_weight


@rule
def least_score(growth: GrowthParams, weight: int, scale: float) -> float:
    """The score at which a node's cut gains `min_impurity_decrease`, less a margin for float32 rounding."""
    if growth.min_gain == 0.0:
        return ZERO
    return np.float32(score_of_gain(growth.objective, growth.min_gain * (1.0 - 2.0**-20), weight, scale))


@rule
def level_discount(coded: CodedMatrix, growth: GrowthParams, column: int, size: int) -> float:
    """What a column's scores are multiplied by: for a categorical one, one over the bits that name a level.

    Levels can mimic any column that they are correlated with, and would displace it. A row with a new level would then
    have nothing to fall back on. With the discount such columns split first, and the levels take what remains. It fades
    out halfway down the tree, so that the levels get their turn, and so that it does not favour noise in small nodes.
    """
    if coded.level_start[column] < 0:
        return ONE
    n_bits = max(bit_length(np.int64(coded.missing_code[column]) - 1), 1)
    discount = to_float32(growth.n_features) / to_float32(growth.n_features + (n_bits - 1) * growth.discount_features)
    return min(max(discount, to_float32(growth.undiscounted_rows) / to_float32(size)), ONE)


@rule
def column_direction(coded: CodedMatrix, growth: GrowthParams, column: int, low: int, high: int) -> float:
    """1 if the value must not fall across a cut, -1 if it must not rise, or 0.

    If the node's present codes, `low..high`, are all one, a cut only sets the missing rows apart.
    """
    if not growth.is_constrained or low == high:
        return ZERO
    return np.float32(growth.directions[feature_of(coded, column)])


@rule
def keep_direction(
    score: Number, direction: float, left: Number, total: int, left_weight: Number, weight: int
) -> Number:
    """The score, or FORBIDDEN if the mean of this channel, the output or the second class, moves the wrong way."""
    return choose(contrast(left, total, left_weight, weight) * direction > ZERO, FORBIDDEN, score)


@rule
def cut_merit(
    growth: GrowthParams, score: Number, left_weight: Number, weight: int, left_rows: Number, size: int, terms: Terms
) -> Number:
    """The finished score as an integer that sorts the same way, or NO_CUT if it is forbidden or a side is too small."""
    right_weight, (discount, least, direction) = weight - left_weight, terms
    allowed = (left_weight >= growth.min_leaf_weight) & (right_weight >= growth.min_leaf_weight)
    if forbids_cuts(growth.objective) or direction != ZERO:
        allowed = allowed & (score > FORBIDDEN)
    score = cut_score(growth.objective, score, left_weight, right_weight)
    if discount < ONE:
        # A cut that gains enough stays above those that do not.
        enough = choose(score < least, score, least)
        score = choose(score * discount > enough, score * discount, enough)
    if growth.min_leaf_rows > 1:
        allowed = allowed & (left_rows >= growth.min_leaf_rows) & (size - left_rows >= growth.min_leaf_rows)
    return choose(allowed, float_bits(choose(score > ZERO, score, ZERO)), NO_CUT)


@rule
def beats(cut: Cut, other: Cut) -> Number:
    """Of equal merits the feature drawn first wins, then missing rows on the right, then the lowest slot."""
    earlier = (cut[1] < other[1]) | ((cut[1] == other[1]) & (cut[2] < other[2]))
    return (cut[0] > other[0]) | ((cut[0] == other[0]) & earlier)


@rule
def worth_splitting(merit: int, least: float) -> bool:
    """A cut that gains nothing is still taken by default: XOR needs one."""
    return merit >= float_bits(least)
