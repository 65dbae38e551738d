"""Permutation importance: who takes whose values, where that sends a row, and how much worse its leaf is.

A tree puts its out-of-bag rows in a random cycle, and each takes the shuffled feature from the next one, its donor. The
row keeps to its own path until a split sends the donor's value the other way: a turn. Only the way down from the first
turn of each feature has to be walked.

Here a feature is numbered as its input is, from 1.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import MISSING_KEY, Array, Trees
from . import rule
from .draws import draw, tree_key
from .node_word import input_in, left_child
from .primitives import choose, product
from .routing import NO_SIDE, goes_right, heaviest_class, surrogate_side

CYCLE = 16  # what a tree's key is drawn on for, well clear of the purposes of growth
# A sort key's other 30 bits hold its row, and its tree's number within a batch.
DRAW_BITS = 33
UNSHUFFLED = 0


class Rows(NamedTuple):
    """The training rows, ready to walk."""

    keys: Array  # uint32 (rows, inputs), or on the CPU the `StoredKeys` of a sparse matrix
    targets: Array  # float64 (rows, outputs): classes, or values in the model's unit
    features: Array  # int64 (inputs,): the feature that each input is made from
    n_rows: int
    row_bits: int


class Rises(NamedTuple):
    """Rises in error, summed over rows and outputs. Those of a classifier are whole numbers, so their sums are exact.

    In `by_class` and `by_row`, column 0 counts the (row, tree) pairs that were summed.
    """

    n_left_out: np.ndarray  # int64 (trees,)
    # An entry for each tree, in order, and each feature whose sum in that tree is not 0.
    trees: np.ndarray  # int64
    features: np.ndarray  # int64
    sums: np.ndarray  # float64
    by_class: np.ndarray  # float64 (classes, 1 + features)
    by_row: np.ndarray  # float64 (rows, 1 + features), with no rows unless they were asked for


def plan_rows(trees: Trees, keys: Array, targets: np.ndarray) -> Rows:
    features = np.concatenate([np.arange(1 + trees.n_features), 1 + trees.fine_features], dtype=np.int64)
    n_rows = targets.shape[1]
    return Rows(keys, np.array(targets.T, np.float64, order="C"), features, n_rows, (n_rows - 1).bit_length())


@rule
def cycle_key(seed: int, tree: int) -> int:
    return tree_key(seed, tree, CYCLE)


@rule
def sort_key_of(rows: Rows, key: int, index: int, row: int) -> int:
    """Sorted sort keys list a batch's trees by their `index`, and each tree's rows in the order of its cycle."""
    return (index << DRAW_BITS | draw(key, row) >> (63 - DRAW_BITS)) << rows.row_bits | row


@rule
def row_on(rows: Rows, sort_key: int) -> int:
    return sort_key & ((1 << rows.row_bits) - 1)


@rule
def donor_of(rows: Rows, sort_keys: Array, place: int, first: int, end: int) -> int:
    """The row that follows `place` in the cycle `sort_keys[first:end]`."""
    return row_on(rows, sort_keys[choose(place + 1 < end, place + 1, first)])


@rule
def key_for(trees: Trees, rows: Rows, word: int, row: int, donor: int, feature: int) -> int:
    """The key that a split or surrogate sees, when `row` has `donor`'s value of `feature`."""
    index = input_in(trees, word)
    return np.int64(rows.keys[choose(rows.features[index] == feature, donor, row) * trees.n_inputs + index])


@rule
def first_surrogate(trees: Trees, tree: int, node: int, word: int) -> int:
    return ((left_child(trees, node, word) - tree - 1) >> 1) * trees.max_surrogates


@rule
def shuffled_step(trees: Trees, rows: Rows, tree: int, node: int, word: int, row: int, donor: int, feature: int) -> int:
    """`routing.next_node`, when `row` has `donor`'s value of `feature`."""
    key, left = key_for(trees, rows, word, row, donor, feature), left_child(trees, node, word)
    if trees.max_surrogates > 0 and key == MISSING_KEY:
        best = first_surrogate(trees, tree, node, word)
        for place in range(best, best + trees.max_surrogates):
            surrogate = np.int64(trees.surrogates[place])
            side = surrogate_side(trees, tree, surrogate, key_for(trees, rows, surrogate, row, donor, feature))
            if side != NO_SIDE:
                return left + side
    return left + choose(goes_right(trees, tree, word, key), 1, 0)


@rule
def count_deciders(trees: Trees, rows: Rows, word: int, row: int) -> int:
    """How many features could turn a row at a node: its own, and its surrogates' if the row lacks that."""
    lacks = trees.max_surrogates > 0 and key_for(trees, rows, word, row, row, UNSHUFFLED) == MISSING_KEY
    return 1 + choose(lacks, trees.max_surrogates, 0)


@rule
def decider(trees: Trees, rows: Rows, tree: int, node: int, word: int, number: int) -> int:
    """One of those features. An unused place for a surrogate gives UNSHUFFLED, which turns no row."""
    if number > 0:
        return rows.features[
            input_in(trees, np.int64(trees.surrogates[first_surrogate(trees, tree, node, word) + number - 1]))
        ]
    return rows.features[input_in(trees, word)]


@rule
def answer(trees: Trees, tree: int, leaf_key: int, output: int, n_read: int) -> tuple[float, int]:
    """A leaf's value for one output, or its heaviest class, the lowest of equals.

    Callers go through the outputs in order. `n_read` starts at 0, and comes back as the place reached in its list.
    """
    if leaf_key < trees.n_classes:
        return np.float64(leaf_key), n_read
    if trees.n_classes == 0:
        return trees.leaf_values[(((trees.node_start[tree] + tree) >> 1) + leaf_key) * trees.n_outputs + output], n_read
    first = trees.list_start[tree] + leaf_key - trees.n_classes + 2
    label, entry = heaviest_class(trees, first + n_read, first + 2 * np.int64(trees.lists[first - 2]), output)
    return np.float64(label), entry - first


@rule
def rise_in_error(trees: Trees, before: float, after: float, target: float) -> float:
    if trees.n_classes > 0:
        return np.float64(choose(before == target, 1, 0) - choose(after == target, 1, 0))
    # The difference of the two squared errors, in a form that keeps its precision when both are large.
    return product(after - before, (after - target) + (before - target))
