"""Sending blocks of rows down trees on the CPU.

One row's path is a chain of loads that each wait for the last. So a few hundred (row, tree) pairs take a few steps each
in turn, which keeps many loads in flight and leaves no branch to mispredict.
"""

from typing import Any, NamedTuple

import numpy as np

from ..rules import inlined
from ..rules.primitives import choose
from ..rules.routing import fine_key, key_of, level_key, next_node
from ..tables import MISSING_KEY, Array, Trees
from .lanes import as_halves, offset, pointers, prefetch
from .runtime import kernel, read_only

PAIRS = 256
# Steps between two looks for pairs that have reached a leaf.
STEPS = 4
ROOM = PAIRS + 8
# A tree is worth fetching whole for a block that has a row for every so many of its nodes.
NODES_PER_ROW = 32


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
    """Scratch for `descend`: each pair's node, its tag (its number and its row's place in the keys), tree and leaf."""
    return np.empty(4 * ROOM, np.int64)


@inlined
def set_pair(pairs: Any, number: int, trees: Trees, tree: int, block: Keys, row: int) -> None:
    pairs[number], pairs[ROOM + number] = trees.node_start[tree], number << 32 | row * block.stride
    if block.general:
        pairs[2 * ROOM + number] = tree


@inlined
def plain_step(halves: Any, node: int, keys: Any, mask: int, shift: int) -> int:
    """`next_node` in six instructions, for keys that need no care for missing values or levels."""
    low = np.int64(halves[2 * node])
    return node + (low >> shift) + (keys[low & mask] > halves[2 * node + 1])


@inlined
def descend(trees: Trees, block: Keys, pairs: Any, count: int) -> Any:
    """Walk the first `count` pairs. Returns the leaf of each, as an index of `trees.nodes`."""
    nodes, tags, tree_of, leaves = pairs, offset(pairs, ROOM), offset(pairs, 2 * ROOM), offset(pairs, 3 * ROOM)
    halves, mask, shift = as_halves(trees.nodes), block.input_mask, trees.input_bits + 1
    while count > 0:
        if block.general:
            for _ in range(STEPS):
                for i in range(count):
                    word, first = np.int64(trees.nodes[nodes[i]]), tags[i] & 0xFFFFFFFF
                    nodes[i] = next_node(trees, tree_of[tags[i] >> 32], nodes[i], word, block.keys, first, 1)
        else:
            for i in range(count, count + 3):
                nodes[i], tags[i] = nodes[0], tags[0]
            # Four pairs at a time, in registers.
            for i in range(0, count, 4):
                a, b, c, d = nodes[i], nodes[i + 1], nodes[i + 2], nodes[i + 3]
                for _ in range(STEPS):
                    a = plain_step(halves, a, offset(block.keys, tags[i] & 0xFFFFFFFF), mask, shift)
                    b = plain_step(halves, b, offset(block.keys, tags[i + 1] & 0xFFFFFFFF), mask, shift)
                    c = plain_step(halves, c, offset(block.keys, tags[i + 2] & 0xFFFFFFFF), mask, shift)
                    d = plain_step(halves, d, offset(block.keys, tags[i + 3] & 0xFFFFFFFF), mask, shift)
                nodes[i], nodes[i + 1], nodes[i + 2], nodes[i + 3] = a, b, c, d
        n_left = 0
        for i in range(count):
            node, tag = nodes[i], tags[i]
            leaves[tag >> 32] = node
            nodes[n_left], tags[n_left] = node, tag
            n_left += halves[2 * node] != 0
        count = n_left
    return leaves


@inlined
def fetch_trees(trees: Trees, first_tree: int, end_tree: int, n_rows: int) -> None:
    """Stream the trees into the cache, if so many rows would touch most of their lines one miss at a time."""
    first, end = trees.node_start[first_tree], trees.node_start[end_tree]
    if end - first < NODES_PER_ROW * n_rows:
        prefetch(trees.nodes, first, end)
        if trees.n_classes == 0 and trees.n_outputs == 1:
            prefetch(trees.leaf_values, (first + first_tree) >> 1, (end + end_tree) >> 1)
