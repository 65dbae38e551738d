"""How a row's values become keys, which way a key goes at a split, and what a leaf adds to a prediction."""

import numpy as np

from ..arrays import MASK_LEVELS, MISSING_KEY, Array, Trees
from . import rule
from .codes import count_below
from .node_word import flag_in, input_in, key_in, left_child
from .primitives import Number, choose, float_bits, product

ZERO = np.float32(0)
NO_SIDE = -1


@rule
def key_of_float32(value: float) -> int:
    """An unsigned 32-bit integer that sorts as the value does, with the two zeros equal."""
    bits = np.int64(float_bits(value + ZERO))
    return (bits ^ ((bits >> 31) | 0x80000000)) & 0xFFFFFFFF


@rule
def key_of(value: float) -> int:
    """The key of the lowest float32 that is not below `value`: exact when compared with any float32 threshold."""
    rounded = np.float32(value)
    key = key_of_float32(rounded) + choose(rounded < value, 1, 0)
    return choose(value == value, key, MISSING_KEY)


@rule
def level_key(value: float, n_levels: int) -> int:
    if value != value:
        return MISSING_KEY
    return np.int64(value) if 0 <= value < n_levels else n_levels + 1


@rule
def fine_key(trees: Trees, index: int, value: float) -> int:
    if value != value:
        return MISSING_KEY
    return count_below(trees.fine_thresholds, trees.fine_start[index], trees.fine_start[index + 1], np.float64(value))


@rule
def word_sends_right(trees: Trees, word: Number, key: Number, n_levels: Number) -> Number:
    """`goes_right` where the word alone decides: for a threshold, or up to MASK_LEVELS levels. It also takes lanes."""
    by_threshold = choose(key == MISSING_KEY, flag_in(trees, word) == 0, key > key_in(word))
    level = choose(key == MISSING_KEY, n_levels, key)
    return choose(n_levels == 0, by_threshold, (key_in(word) >> (level & 31)) & 1 != 0)


@rule
def goes_right(trees: Trees, tree: int, word: int, key: int) -> bool:
    """Whether a row whose key for the node's input is `key` takes the right child."""
    if not trees.categorical:
        return word_sends_right(trees, word, key, 0)
    index = input_in(trees, word)
    n_levels = np.int64(trees.n_levels[choose(index > trees.n_features, 0, index)])
    if n_levels <= MASK_LEVELS:
        return word_sends_right(trees, word, key, n_levels)
    level = choose(key == MISSING_KEY, n_levels, key)
    first = trees.list_start[tree] + key_in(word) + 1
    end = first + np.int64(trees.lists[first - 1])
    place = first + count_below(trees.lists, first, end, level)
    return (place < end and trees.lists[place] == level) == (flag_in(trees, word) != 0)


@rule
def surrogate_side(trees: Trees, tree: int, word: int, key: int) -> int:
    """Where a surrogate sends a row with this key for its input: 0 for left, 1 for right, or NO_SIDE."""
    index = input_in(trees, word)
    if index == 0 or key == MISSING_KEY:
        return NO_SIDE
    if trees.n_levels[index] == 0:
        return choose(key > key_in(word), 1, 0) ^ flag_in(trees, word)
    first = trees.surrogate_list_start[tree] + key_in(word) + 1
    end = first + np.int64(trees.surrogate_lists[first - 1])
    place = first + count_below(trees.surrogate_lists, first, end, 2 * key)
    if place == end:
        return NO_SIDE
    entry = np.int64(trees.surrogate_lists[place])
    return choose(entry >> 1 == key, entry & 1, NO_SIDE)


@rule
def next_node(trees: Trees, tree: int, node: int, word: int, keys: Array, first: int, stride: int) -> int:
    """One step from `node`, whose word is `word`, for the row whose input i has the key `keys[first + i * stride]`.

    Nodes are numbered through all trees, as in `trees.nodes`.
    """
    key = np.int64(keys[first + input_in(trees, word) * stride])
    left = left_child(trees, node, word)
    if trees.max_surrogates > 0 and key == MISSING_KEY:
        # Before a split's left child come a root for each tree so far, and two children for each earlier split.
        best = ((left - tree - 1) >> 1) * trees.max_surrogates
        for place in range(best, best + trees.max_surrogates):
            surrogate = np.int64(trees.surrogates[place])
            side = surrogate_side(trees, tree, surrogate, np.int64(keys[first + input_in(trees, surrogate) * stride]))
            if side != NO_SIDE:
                return left + side
    return left + choose(goes_right(trees, tree, word, key), 1, 0)


@rule
def heaviest_class(trees: Trees, entry: int, end: int, output: int) -> tuple[int, int]:
    """The hard vote of a leaf's list from `entry` on: the output's heaviest class, the lowest of equals.

    Also returns the entry at which the next output starts.
    """
    best = entry
    while entry < end and trees.lists[entry] < trees.class_start[output + 1]:
        best = choose(trees.lists[entry + 1] > trees.lists[best + 1], entry, best)
        entry += 2
    return np.int64(trees.lists[best]), entry


@rule
def add_mixture(trees: Trees, entry: int, hard: bool, totals: Array, first: int) -> None:
    """Add the class shares listed at `entry`, or one vote an output for its heaviest class."""
    end = entry + 2 + 2 * np.int64(trees.lists[entry])
    weight = np.float64(trees.lists[entry + 1])
    entry += 2
    if not hard:
        while entry < end:
            totals[first + np.int64(trees.lists[entry])] += np.float64(trees.lists[entry + 1]) / weight
            entry += 2
        return
    for output in range(trees.n_outputs):
        label, entry = heaviest_class(trees, entry, end, output)
        totals[first + label] += 1.0


@rule
def add_vote(trees: Trees, tree: int, leaf_key: int, hard: bool, totals: Array, first: int) -> None:
    """Add a leaf's prediction to one row's `totals[first:]`. Callers go tree by tree, which fixes the rounding."""
    if leaf_key < trees.n_classes:
        totals[first + leaf_key] += 1.0
    elif trees.n_classes > 0:
        add_mixture(trees, trees.list_start[tree] + leaf_key - trees.n_classes, hard, totals, first)
    else:
        # A tree of n nodes has (n + 1) / 2 leaves.
        leaf = ((trees.node_start[tree] + tree) >> 1) + leaf_key
        totals[first] += trees.leaf_values[leaf * trees.n_outputs]
        for output in range(1, trees.n_outputs):
            totals[first + output] += trees.leaf_values[leaf * trees.n_outputs + output]


@rule
def vote_loss(trees: Trees, totals: Array, first: int, n_votes: int, targets: Array, row: int, n_rows: int) -> float:
    """The share of a row's outputs that its votes get wrong, or their mean squared error."""
    loss = 0.0
    for output in range(trees.n_outputs):
        target = targets[output * n_rows + row]
        if trees.n_classes == 0:
            error = totals[first + output] / n_votes - target
            loss += product(error, error)
        else:
            best = np.int64(trees.class_start[output])
            for label in range(best + 1, np.int64(trees.class_start[output + 1])):
                best = choose(totals[first + label] > totals[first + best], label, best)
            loss += choose(best == target, 0.0, 1.0)
    return loss / trees.n_outputs
