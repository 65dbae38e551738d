"""The arithmetic of exact SHAP values.

Let each feature be known with probability t. A split then sends a share of the row each way: the whole row where its
feature is known, and the training shares where it is not. A feature's Shapley value is the integral, over t from 0 to
1, of the slope of the expected prediction in that feature's own t. Each split adds to that slope

    reach * lean * (right mean - left mean) * share / (share * (1 - t) + t)^2

- `reach` is how much of the row arrives at the split. It is a product down the path.
- The means are the children's expected predictions. They are averaged up from the leaves.
- `share` is the part of the training weight that the earlier splits on this feature let through.
- `lean` is 1 if the row goes right and 0 if left, minus the training share that goes right. It is 0 for a row that one
  of those earlier splits sent elsewhere, since the feature must then be unknown.

The slope is a polynomial in t, so a few Gauss-Legendre points integrate it. Rows are a `Number`: lanes on the CPU.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, Trees
from . import rule
from .node_word import input_in
from .primitives import Number, choose, product, to_float64
from .routing import goes_right

ZERO, ONE = np.float32(0), np.float32(1)
# Added to every reach, which would otherwise sink into denormal numbers. Some processors are very slow on those.
LEAST_REACH = np.float32(2.0**-56)
# Adding and subtracting this rounds to a multiple of 2**-46. Sums of such numbers are exact, so order cannot matter.
ROUNDER = 96.0


class ShapTrees(NamedTuple):
    """Trees with one number in each leaf, as their splits in depth-first order.

    A forest's tree gives one for each class or output that it votes for. A subtree with no vote for it becomes a leaf.

    A branch is `2 * split + side`, with side 1 on the right. A slot is `2 * depth + side` for the branch that leads to
    a node. Roots have depth 1, and hang on the right of a made-up split that every row passes.
    """

    start: Array  # int64 (trees + 1,)
    source: Array  # int64 (trees,): the forest's tree
    column: Array  # int64 (trees,): its place among the classes or outputs that are computed
    first_point: Array  # int64 (trees,): in `points`
    n_points: Array  # int64 (trees,)
    points: Array  # float32: values of t
    point_weights: Array  # float32
    words: Array  # int64 (splits,)
    features: Array  # int32 (splits,)
    slots: Array  # int32 (splits + 1,), ending with a root's
    earlier: Array  # int32 (splits,): the slot below the last split on the same feature, or else the root's
    shares: Array  # float32 (splits,)
    right_shares: Array  # float32 (splits,): strictly between 0 and 1
    children: Array  # int32 (branches,): a split, or 0 for a leaf
    values: Array  # float32 (branches,): a leaf's, centred and scaled so that no SHAP value exceeds 1
    n_trees: int
    n_columns: int
    depth: int  # of the deepest split
    most_points: int


ROOT_SLOT = 3


@rule
def sign_of(slot: int) -> float:
    """What turns a lean to the right into a lean toward this slot."""
    return choose(slot & 1 == 1, ONE, -ONE)


@rule
def branch_share(right_share: float, slot: int) -> float:
    return choose(slot & 1 == 1, right_share, ONE - right_share)


@rule
def passes(lean: Number, slot: int) -> Number:
    """Whether a row with this lean at a split takes the slot's branch, and all earlier ones on that feature."""
    return product(lean, sign_of(slot)) > ZERO


@rule
def lean_of(passed_earlier: Number, right: Number, right_share: float) -> Number:
    return choose(passed_earlier, choose(right, ONE - right_share, -right_share), ZERO)


@rule
def point_terms(share: Number, point: Number, weight: Number) -> tuple[Number, Number]:
    """The chance that a split's feature is known if the row got this far, and the weight of the split's slope."""
    inverse = ONE / (product(share, ONE - point) + point)
    return product(point, inverse), product(product(share, weight), product(inverse, inverse))


@rule
def child_reach(reach: Number, share: float, lean: Number, known: float) -> Number:
    """`share` and `lean` are toward the child."""
    return product(reach, product(lean, known) + share) + LEAST_REACH


@rule
def split_mean(left: Number, right: Number, right_share: float, lean: Number, known: float) -> Number:
    return product(product(lean, known) + right_share, right - left) + left


@rule
def split_slope(reach: Number, left: Number, right: Number, weight: float) -> Number:
    """One point's term, still to be multiplied by the lean."""
    return product(reach, product(right - left, weight))


@rule
def passed_factor(share: Number, point: Number) -> Number:
    """What turns a split's slope into its interaction with a feature above it, whose splits let `share` through."""
    return (ONE - share) / (product(share, ONE - point) + point)


@rule
def failed_factor(point: Number) -> Number:
    """The same, for a row that did not pass all those splits."""
    return ONE / (point - ONE)


@rule
def rounded(credit: Number) -> Number:
    return (to_float64(credit) + ROUNDER) - ROUNDER


@rule
def cell_of(n_features: int, interactions: bool, column: int, partner: int, feature: int) -> int:
    """Sums are (columns, 1 or 1 + features, features, rows). Partner -1 is the feature's own value."""
    return (column * choose(interactions, 1 + n_features, 1) + 1 + partner) * n_features + feature


# With background data, a row and a background row walk a tree together. Where they part on a new feature, the walk
# follows the row and later the background row. Each such fork is kept as `2 * branch + follows the background row`.
NO_FORKS = -1


@rule
def fork_feature(shap: ShapTrees, fork: int) -> int:
    return np.int64(shap.features[np.int64(fork) >> 2])


@rule
def next_mixed_leaf(
    trees: Trees, shap: ShapTrees, tree: int, row: tuple, other: tuple, forks: tuple, n_forks: int
) -> tuple[float, int]:
    """The value of the next leaf that some mix of two rows reaches, and the forks above it.

    The walk starts and ends with NO_FORKS. `row`, `other` and `forks` are each an array, a first index and a stride.
    """
    stack, first, stride = forks
    split, branch = np.int64(shap.start[tree]), 0
    if n_forks != NO_FORKS:
        while n_forks > 0 and stack[first + (n_forks - 1) * stride] & 1 == 1:
            n_forks -= 1
        if n_forks == 0:
            return 0.0, NO_FORKS
        fork = np.int64(stack[first + (n_forks - 1) * stride]) ^ 3
        stack[first + (n_forks - 1) * stride] = fork
        branch = fork >> 1
        split = np.int64(shap.children[branch])
    is_split = n_forks == NO_FORKS or split != 0
    n_forks = max(n_forks, 0)
    while is_split:
        word, source = shap.words[split], shap.source[tree]
        index = input_in(trees, word)
        side = choose(goes_right(trees, source, word, np.int64(row[0][row[1] + index * row[2]])), 1, 0)
        if side != choose(goes_right(trees, source, word, np.int64(other[0][other[1] + index * other[2]])), 1, 0):
            place = 0
            while place < n_forks and fork_feature(shap, stack[first + place * stride]) != shap.features[split]:
                place += 1
            if place == n_forks:
                stack[first + place * stride] = 2 * (2 * split + side)
                n_forks += 1
            side ^= np.int64(stack[first + place * stride]) & 1
        branch = 2 * split + side
        split = np.int64(shap.children[branch])
        is_split = split != 0
    return np.float64(shap.values[branch]), n_forks


@rule
def mixed_credit(value: float, n_forks: int, n_background: int, size: int, size_background: int) -> float:
    """A leaf's Shapley value for one of its forks, or interaction index for two: `size` of them in all.

    Of the leaf's forks `n_background` follow the background row, and of the credited ones `size_background`.
    """
    present, absent = n_forks - n_background - size + size_background, n_background - size_background
    # present! absent! / (present + absent + 1)!
    credit = value / np.float64(max(present + absent + 1, 1))
    for count in range(1, min(present, absent) + 1):
        credit = product(credit, np.float64(count) / np.float64(max(present, absent) + count))
    return rounded(choose(size_background == 1, -credit, credit))
