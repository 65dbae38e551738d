"""Sending blocks of rows down trees on the CPU.

One row's path is a chain of loads that each wait for the last. So a few hundred (row, tree) pairs take one step each
in turn, which keeps many loads in flight and leaves no branch to mispredict.
"""

from typing import Any, NamedTuple

import numpy as np

from ..rules import inlined
from ..rules.primitives import choose
from ..rules.routing import distance_in, fine_key, key_in, key_of, level_key, next_node
from ..tables import MISSING_KEY, Array, Trees
from .lanes import offset, pointers
from .runtime import kernel, read_only

PAIRS = 256
# Steps between two looks for pairs that have reached a leaf.
STEPS = 4


class Keys(NamedTuple):
    """A block of rows, ready to walk.

    If any value is missing, each row has a second copy of its inputs, 2**input_bits further on, in which missing is
    the lowest key, not the highest. A node's flag then picks the copy as part of the input's number. Categorical
    splits and surrogates are beyond that trick: they take the general step, on one copy.
    """

    keys: Array  # uint32 (rows, stride)
    n_rows: int
    stride: int
    input_mask: int
    general: bool


@kernel
def _make_keys(trees: Trees, block: np.ndarray, out: np.ndarray, twice: bool) -> bool:
    """Fill `out`. Returns False if a missing value needs surrogates, or, leaving `out` unfinished, a second copy."""
    model = pointers(trees)
    plain = True
    for row in range(len(block)):
        values, keys = offset(pointers(block), row * trees.n_features), offset(pointers(out), row * out.shape[1])
        keys[0] = 0
        any_missing = False
        for feature in range(trees.n_features):
            keys[1 + feature] = key_of(values[feature])
            any_missing |= values[feature] != values[feature]
        for index in range(trees.n_inputs - trees.n_features - 1):
            keys[1 + trees.n_features + index] = fine_key(model, index, values[model.fine_features[index]])
        if trees.categorical:
            for feature in range(trees.n_features):
                if model.n_levels[1 + feature] > 0:
                    keys[1 + feature] = level_key(values[feature], np.int64(model.n_levels[1 + feature]))
        elif twice:
            for index in range(trees.n_inputs):
                keys[(1 << trees.input_bits) + index] = choose(keys[index] == MISSING_KEY, 0, keys[index])
        elif any_missing:
            if trees.max_surrogates == 0:
                return False
            plain = False
    return plain


def make_keys(trees: Trees, block: np.ndarray, dtype: np.dtype) -> Keys:
    block = read_only(np.require(block, dtype, "CAE"))
    keys = np.empty((len(block), trees.n_inputs), np.uint32)
    plain = _make_keys(trees, block, keys, False)
    if plain or trees.max_surrogates:
        return Keys(keys, len(block), trees.n_inputs, (1 << trees.input_bits) - 1, trees.categorical or not plain)
    stride = (1 << trees.input_bits) + trees.n_inputs
    keys = np.empty((len(block), stride), np.uint32)
    _make_keys(trees, block, keys, True)
    return Keys(keys, len(block), stride, (2 << trees.input_bits) - 1, False)


def new_pairs() -> np.ndarray:
    """Scratch for `descend`: each pair's node, its row's place in the keys, its tree, its number and its leaf."""
    return np.empty(5 * PAIRS, np.int64)


@inlined
def set_pair(pairs: Any, number: int, trees: Trees, tree: int, block: Keys, row: int) -> None:
    pairs[number], pairs[PAIRS + number] = trees.node_start[tree], row * block.stride
    pairs[2 * PAIRS + number], pairs[3 * PAIRS + number] = tree, number


@inlined
def descend(trees: Trees, block: Keys, pairs: Any, count: int) -> Any:
    """Walk the first `count` pairs. Returns the leaf of each, as an index of `trees.nodes`."""
    nodes, rows, tree_of = pairs, offset(pairs, PAIRS), offset(pairs, 2 * PAIRS)
    numbers, leaves = offset(pairs, 3 * PAIRS), offset(pairs, 4 * PAIRS)
    while count > 0:
        for _ in range(STEPS):
            if block.general:
                for i in range(count):
                    word = np.int64(trees.nodes[nodes[i]])
                    nodes[i] = next_node(trees, tree_of[numbers[i]], nodes[i], word, block.keys, rows[i], 1)
            else:
                for i in range(count):
                    word = np.int64(trees.nodes[nodes[i]])
                    key = np.int64(block.keys[rows[i] + (word & block.input_mask)])
                    nodes[i] += distance_in(trees, word) + (key > key_in(word))
        n_left = 0
        for i in range(count):
            node, row, number = nodes[i], rows[i], numbers[i]
            leaves[number] = node
            nodes[n_left], rows[n_left], numbers[n_left] = node, row, number
            n_left += np.uint32(trees.nodes[node]) != 0
        count = n_left
    return leaves
