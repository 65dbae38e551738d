"""Sending a tile of rows down trees on the CPU.

One row's path is a chain of loads that each wait for the last. So a few hundred (row, tree) pairs take a few steps each
in turn, which keeps many loads in flight and leaves no branch to mispredict.
"""

from typing import Any

import numpy as np

from ..arrays import MASK_LEVELS, MISSING_KEY, Trees
from ..jit.lanes import WIDTH, as_halves, as_lanes, load, offset, prefetch, store
from ..rules import inlined
from ..rules.node_word import distance_in, input_in, is_far, is_leaf, key_in, left_child
from ..rules.primitives import choose, to_int64
from ..rules.routing import key_of, next_node, word_sends_right
from .keys import DIRECT, PLAIN, TILE, Block
from .moves import gather

# A walk's scratch is int64 (8, ROOM). A pair's tag is its number, and in the low half its row within the tile.
ROOM = TILE + WIDTH
NODES, TAGS, TREES, LEAVES, TOPS, WORDS, CELLS, FOUND = (part * ROOM for part in range(8))
SCRATCH = 8 * ROOM
# Steps between two looks for pairs that have reached a leaf.
STEPS = 3
# In the first five levels it is cheaper to put every row through every split, sixteen at a time.
TOP_NODES = 31
# A tree is worth fetching whole for a block that has a row for every so many of its nodes.
NODES_PER_ROW = 32


@inlined
def tile_keys(block: Block, first_row: int) -> Any:
    return offset(block.keys, first_row // TILE * block.tile_keys)


@inlined
def start_pairs(trees: Trees, block: Block, first_row: int, n_rows: int, tree: int, pairs: Any, first: int) -> bool:
    """Set up a tile's pairs with one tree, numbered from `first`. Returns whether all are at their leaves already."""
    root, n_nodes = trees.node_start[tree], trees.node_start[tree + 1] - trees.node_start[tree]
    if block.way != PLAIN or n_rows < WIDTH:
        for row in range(n_rows):
            pairs[NODES + first + row], pairs[TAGS + first + row] = root, (first + row) << 32 | row
            pairs[TREES + first + row] = tree
        return False
    tops = as_halves(offset(pairs, TOPS))
    for row in range(0, n_rows, WIDTH):
        store(tops, row, 0)
    for node in range(min(n_nodes, TOP_NODES)):
        word = np.int64(trees.nodes[root + node])
        keys, left = (
            offset(tile_keys(block, first_row), (word & block.input_mask) * block.pitch),
            node + distance_in(trees, word),
        )
        for row in range(0, choose(is_leaf(word), 0, n_rows), WIDTH):
            at = load(tops, row)
            store(tops, row, choose(at == node, as_lanes(load(keys, row) > key_in(word), np.uint32) + left, at))
    for row in range(n_rows):
        pairs[NODES + first + row] = pairs[LEAVES + first + row] = root + tops[row]
        pairs[TAGS + first + row] = (first + row) << 32 | row
    return n_nodes <= TOP_NODES


@inlined
def fetch_step(trees: Trees, block: Block, keys: Any, pairs: Any, count: int) -> None:
    """Load each pair's node into WORDS, and its row's key for that node into FOUND."""
    cells = as_halves(offset(pairs, CELLS))
    gather(trees.nodes, offset(pairs, NODES), offset(pairs, WORDS), count)
    for i in range(0, count, WIDTH):
        inputs = as_lanes(load(pairs, WORDS + i), np.uint32) & block.input_mask
        store(cells, i, inputs * block.pitch + as_lanes(load(pairs, TAGS + i), np.uint32))
    gather(keys, cells, as_halves(offset(pairs, FOUND)), count)


@inlined
def plain_step(trees: Trees, pairs: Any, count: int) -> None:
    """`next_node` in lanes, for keys that need no care for missing values or levels."""
    for i in range(0, count, WIDTH):
        word = load(pairs, WORDS + i)
        right = as_lanes(load(as_halves(offset(pairs, FOUND)), i) > as_lanes(key_in(word), np.uint32), np.uint32)
        distance = distance_in(trees, as_lanes(word, np.uint32)) + right
        store(pairs, NODES + i, load(pairs, NODES + i) + as_lanes(distance, np.int64))


@inlined
def general_step(trees: Trees, block: Block, keys: Any, pairs: Any, count: int) -> None:
    """`next_node` in lanes, and then one by one for the pairs that need more than their word."""
    n_levels, found = as_halves(offset(pairs, CELLS)), as_halves(offset(pairs, FOUND))
    for i in range(0, count, WIDTH):
        inputs = input_in(trees, load(pairs, WORDS + i))
        store(n_levels, i, choose(inputs > trees.n_features, 0, inputs))
    gather(trees.n_levels, n_levels, n_levels, count)
    n_waiting = 0
    for i in range(0, count, WIDTH):
        word, key, levels = load(pairs, WORDS + i), to_int64(load(found, i)), to_int64(load(n_levels, i))
        waits = (levels > MASK_LEVELS) | ((key == MISSING_KEY) & (trees.max_surrogates > 0)) | is_far(trees, word)
        distance = distance_in(trees, word) + to_int64(word_sends_right(trees, word, key, levels))
        store(pairs, NODES + i, load(pairs, NODES + i) + choose(waits, 0, distance))
        store(found, i, waits)
    for i in range(count):
        n_levels[n_waiting] = i
        n_waiting += found[i]
    for index in range(n_waiting):
        i = np.int64(n_levels[index])
        tree, row = pairs[TREES + (pairs[TAGS + i] >> 32)], pairs[TAGS + i] & 0xFFFFFFFF
        pairs[NODES + i] = next_node(trees, tree, pairs[NODES + i], pairs[WORDS + i], keys, row, block.pitch)


@inlined
def direct_step(trees: Trees, block: Block, first_row: int, pairs: Any, count: int) -> None:
    """`next_node` from the rows' own values, which are far apart: all are asked for before any is used."""
    for i in range(count):
        word, row = np.int64(trees.nodes[pairs[NODES + i]]), first_row + (pairs[TAGS + i] & 0xFFFFFFFF)
        cell = row * trees.n_features + max(input_in(trees, word) - 1, 0)
        pairs[WORDS + i], pairs[CELLS + i] = word, cell
        prefetch(block.values, cell, cell + 1)
    for i in range(count):
        word = pairs[WORDS + i]
        key = choose(input_in(trees, word) > 0, key_of(block.values[pairs[CELLS + i]]), 0)
        pairs[NODES + i] = left_child(trees, pairs[NODES + i], word) + word_sends_right(trees, word, key, 0)


@inlined
def descend(trees: Trees, block: Block, first_row: int, pairs: Any, count: int) -> None:
    """Walk the first `count` pairs, and set LEAVES for each to its leaf's index in `trees.nodes`."""
    nodes, tags, keys = offset(pairs, NODES), offset(pairs, TAGS), tile_keys(block, first_row)
    while count > 0:
        if block.way != DIRECT:
            store(nodes, count, nodes[0])
            store(tags, count, tags[0])
            for _ in range(STEPS):
                fetch_step(trees, block, keys, pairs, count)
                if block.way == PLAIN:
                    plain_step(trees, pairs, count)
                else:
                    general_step(trees, block, keys, pairs, count)
        else:
            direct_step(trees, block, first_row, pairs, count)
        n_left = 0
        for i in range(count):
            node, tag = nodes[i], tags[i]
            pairs[LEAVES + (tag >> 32)] = node
            nodes[n_left], tags[n_left] = node, tag
            n_left += not is_leaf(np.int64(trees.nodes[node]))
        count = n_left


@inlined
def fetch_trees(trees: Trees, first_tree: int, end_tree: int, n_rows: int) -> None:
    """Stream the trees into the cache, if so many rows would touch most of their lines one miss at a time."""
    first, end = trees.node_start[first_tree], trees.node_start[end_tree]
    if end - first < NODES_PER_ROW * n_rows:
        prefetch(trees.nodes, first, end)
        if trees.n_classes == 0 and trees.n_outputs == 1:
            prefetch(trees.leaf_values, (first + first_tree) >> 1, (end + end_tree) >> 1)
