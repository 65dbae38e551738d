"""Sending a tile of rows down trees on the CPU.

One row's path is a chain of loads that each wait for the last. So a few hundred (row, tree) pairs take a few steps each
in turn, which keeps many loads in flight and leaves no branch to mispredict.
"""

from typing import Any

import numpy as np

from ..rules import inlined
from ..rules.primitives import choose
from ..rules.routing import distance_in, goes_right, input_in, key_of, next_node
from ..tables import Trees
from .keys import DIRECT, GENERAL, PLAIN, TILE, Block
from .lanes import WIDTH, as_halves, as_lanes, load, offset, prefetch, store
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
    tops, words = as_halves(offset(pairs, TOPS)), as_halves(offset(trees.nodes, root))
    for row in range(0, n_rows, WIDTH):
        store(tops, row, 0)
    for node in range(min(n_nodes, TOP_NODES)):
        low, key = np.int64(words[2 * node]), words[2 * node + 1]
        keys, left = (
            offset(tile_keys(block, first_row), (low & block.input_mask) * block.pitch),
            node + distance_in(trees, low),
        )
        for row in range(0, choose(low != 0, n_rows, 0), WIDTH):
            at = load(tops, row)
            store(tops, row, choose(at == node, as_lanes(load(keys, row) > key, np.uint32) + left, at))
    for row in range(n_rows):
        pairs[NODES + first + row] = pairs[LEAVES + first + row] = root + tops[row]
        pairs[TAGS + first + row] = (first + row) << 32 | row
    return n_nodes <= TOP_NODES


@inlined
def plain_steps(trees: Trees, block: Block, keys: Any, pairs: Any, count: int) -> None:
    """`next_node` in lanes, for keys that need no care for missing values or levels."""
    nodes, tags, words = offset(pairs, NODES), offset(pairs, TAGS), offset(pairs, WORDS)
    cells, found = as_halves(offset(pairs, CELLS)), as_halves(offset(pairs, FOUND))
    store(nodes, count, nodes[0])
    store(tags, count, tags[0])
    for _ in range(STEPS):
        gather(trees.nodes, nodes, words, count)
        for i in range(0, count, WIDTH):
            inputs = as_lanes(load(words, i), np.uint32) & block.input_mask
            store(cells, i, inputs * block.pitch + as_lanes(load(tags, i), np.uint32))
        gather(keys, cells, found, count)
        for i in range(0, count, WIDTH):
            word = load(words, i)
            right = as_lanes(load(found, i) > as_lanes(word >> 32, np.uint32), np.uint32)
            store(
                nodes,
                i,
                load(nodes, i) + as_lanes((as_lanes(word, np.uint32) >> (trees.input_bits + 1)) + right, np.int64),
            )


@inlined
def descend(trees: Trees, block: Block, first_row: int, pairs: Any, count: int) -> None:
    """Walk the first `count` pairs, and set LEAVES for each to its leaf's index in `trees.nodes`."""
    nodes, tags, keys = offset(pairs, NODES), offset(pairs, TAGS), tile_keys(block, first_row)
    halves = as_halves(trees.nodes)
    while count > 0:
        if block.way == PLAIN:
            plain_steps(trees, block, keys, pairs, count)
        elif block.way == GENERAL:
            for i in range(count):
                word, tree = np.int64(trees.nodes[nodes[i]]), pairs[TREES + (tags[i] >> 32)]
                nodes[i] = next_node(trees, tree, nodes[i], word, keys, tags[i] & 0xFFFFFFFF, block.pitch)
        elif block.way == DIRECT:
            for i in range(count):
                word, row = np.int64(trees.nodes[nodes[i]]), first_row + (tags[i] & 0xFFFFFFFF)
                index = input_in(trees, word)
                key = choose(index > 0, key_of(block.values[row * trees.n_features + max(index - 1, 0)]), 0)
                nodes[i] += distance_in(trees, word) + goes_right(trees, pairs[TREES + (tags[i] >> 32)], word, key)
        n_left = 0
        for i in range(count):
            node, tag = nodes[i], tags[i]
            pairs[LEAVES + (tag >> 32)] = node
            nodes[n_left], tags[n_left] = node, tag
            n_left += halves[2 * node] != 0
        count = n_left


@inlined
def fetch_trees(trees: Trees, first_tree: int, end_tree: int, n_rows: int) -> None:
    """Stream the trees into the cache, if so many rows would touch most of their lines one miss at a time."""
    first, end = trees.node_start[first_tree], trees.node_start[end_tree]
    if end - first < NODES_PER_ROW * n_rows:
        prefetch(trees.nodes, first, end)
        if trees.n_classes == 0 and trees.n_outputs == 1:
            prefetch(trees.leaf_values, (first + first_tree) >> 1, (end + end_tree) >> 1)
