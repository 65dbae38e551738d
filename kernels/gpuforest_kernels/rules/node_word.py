"""The 64 bits of a node. No other module knows where its fields lie.

    key (32) | distance to the left child (31 - input_bits) | flag (1) | input (input_bits)

With 28 features, `input_bits` is 6. If node 5 sends feature 2 left at values up to 1.5, missing ones too, and its
children are nodes 9 and 10, its word is `0xBFC00000 << 32 | 4 << 7 | 1 << 6 | 3`: the key of 1.5, the distance 9 - 5,
the flag, and input 1 + 2. A leaf has only a key, so a walk that takes one more step stays on it.

`arrays.Trees` tells what keys, flags and inputs mean. Words are signed integers here. All but the last function also
take lanes of them, or NumPy arrays.
"""

import numpy as np

from ..arrays import Trees, WordLayout
from . import rule
from .primitives import Number

LOW_HALF = 0xFFFFFFFF


@rule
def is_leaf(word: Number) -> Number:
    return word & LOW_HALF == 0


@rule
def key_in(word: Number) -> Number:
    return (word >> 32) & LOW_HALF


@rule
def input_in(trees: WordLayout, word: Number) -> Number:
    return word & ((1 << trees.input_bits) - 1)


@rule
def flag_in(trees: WordLayout, word: Number) -> Number:
    return (word >> trees.input_bits) & 1


@rule
def distance_in(trees: WordLayout, word: Number) -> Number:
    return (word & LOW_HALF) >> (trees.input_bits + 1)


@rule
def is_far(trees: WordLayout, word: Number) -> Number:
    """Whether a node is a split whose word has no room for its distance."""
    return (distance_in(trees, word) == 0) & (input_in(trees, word) != 0)


@rule
def leaf_word(key: Number) -> Number:
    return key << 32


@rule
def split_word(trees: WordLayout, key: Number, distance: Number, flag: Number, index: Number) -> Number:
    """A distance that does not fit is written as 0. A surrogate has none."""
    stored = distance * (distance >> (31 - trees.input_bits) == 0)
    return key << 32 | (stored << 1 | flag) << trees.input_bits | index


@rule
def left_child(trees: Trees, node: int, word: int) -> int:
    """Nodes are numbered through all trees. A leaf is its own child."""
    return node + (np.int64(trees.distances[node]) if trees.is_wide else distance_in(trees, word))
