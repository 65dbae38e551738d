"""Sending a tile of rows down trees on the CPU.

One row's path is a chain of loads that each wait for the last. So a few hundred (row, tree) pairs take a few steps each
in turn, which keeps many loads in flight and leaves no branch to mispredict.
"""

from typing import Any

import numpy as np

from ..arrays import MISSING_KEY, Trees
from ..jit.dealing import HAND, chosen_bits, deal
from ..jit.lanes import WIDTH, any_lane, as_halves, as_lanes, lane_numbers, load, offset, prefetch, store
from ..rules import inlined
from ..rules.node_word import distance_in, flag_in, input_in, is_far, is_leaf, key_in, left_child
from ..rules.primitives import choose
from ..rules.routing import key_of, next_node, word_sends_right
from .keys import DIRECT, LISTED, MARK_SHIFT, MASKED, PLAIN, TILE, Block
from .moves import gather

# A walk's scratch is int64 (11, ROOM). A pair's tag is its number, and in the low half its row within the tile.
ROOM = TILE + WIDTH
NODES, TAGS, TREES, LEAVES, TOPS, WORDS, CELLS, FOUND, WAITING, FIRSTS, LENGTHS = (part * ROOM for part in range(11))
SCRATCH = 11 * ROOM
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
def general_moves(trees: Trees, low_halves: Any, thresholds: Any, keys: Any) -> tuple[Any, Any]:
    """How far on each of sixteen pairs moves, as in `next_node`, and which need more than their word."""
    marks, missing = keys >> MARK_SHIFT, keys == MISSING_KEY
    above = as_lanes(choose(missing, flag_in(trees, low_halves) - 1, keys) > thresholds, np.uint32)
    right = choose(marks == MASKED, (thresholds >> (keys & 31)) & 1, above)
    waits = (marks == LISTED) | (missing & (trees.max_surrogates > 0))
    if trees.is_wide:
        waits = waits | is_far(trees, low_halves)
    return choose(waits, 0, distance_in(trees, low_halves) + right), waits


@inlined
def start_pairs(trees: Trees, block: Block, first_row: int, n_rows: int, tree: int, pairs: Any, first: int) -> bool:
    """Set up a tile's pairs with one tree, numbered from `first`. Returns whether all are at their leaves already."""
    root, n_nodes = trees.node_start[tree], trees.node_start[tree + 1] - trees.node_start[tree]
    if block.way == DIRECT or n_rows < WIDTH:
        for row in range(n_rows):
            pairs[NODES + first + row], pairs[TAGS + first + row] = root, (first + row) << 32 | row
            pairs[TREES + first + row] = tree
        return False
    tops = as_halves(offset(pairs, TOPS))
    for row in range(0, n_rows, WIDTH):
        store(tops, row, 0)
    for node in range(min(n_nodes, TOP_NODES)):
        word = np.int64(trees.nodes[root + node])
        keys = offset(tile_keys(block, first_row), (word & block.input_mask) * block.pitch)
        low_halves, thresholds = as_lanes(word, np.uint32), as_lanes(key_in(word), np.uint32)
        for row in range(0, choose(is_leaf(word), 0, n_rows), WIDTH):
            if block.way == PLAIN:
                moves = as_lanes(load(keys, row) > thresholds, np.uint32) + distance_in(trees, word)
            else:
                moves = general_moves(trees, low_halves, thresholds, load(keys, row))[0]
            at = load(tops, row)
            store(tops, row, at + choose(at == node, moves, 0))
    for row in range(0, n_rows, WIDTH):
        nodes, rows = as_lanes(load(tops, row), np.int64) + root, as_lanes(lane_numbers(), np.int64) + row
        store(pairs, NODES + first + row, nodes)
        store(pairs, LEAVES + first + row, nodes)
        store(pairs, TAGS + first + row, (rows + first) << 32 | rows)
        store(pairs, TREES + first + row, tree)
    return n_nodes <= TOP_NODES and block.way == PLAIN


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
def narrow_lists(trees: Trees, pairs: Any, long_ones: Any, count: int) -> None:
    """Halve these pairs' lists of levels in turn, until the part of each that may hold its level fits the lanes."""
    while count > 0:
        n_left = 0
        for index in range(count):
            i = np.int64(long_ones[index])
            first, length = pairs[FIRSTS + i], pairs[LENGTHS + i]
            half, level = length >> 1, as_halves(offset(pairs, FOUND))[i] - (LISTED << MARK_SHIFT)
            pairs[FIRSTS + i] = first + choose(trees.lists[first + half] <= level, half, 0)
            pairs[LENGTHS + i], long_ones[n_left] = length - half, i
            n_left += length - half > WIDTH
        count = n_left


@inlined
def move_waiting(trees: Trees, block: Block, keys: Any, pairs: Any, count: int) -> None:
    """Take a step for the first `count` pairs in WAITING."""
    waiting, found = as_halves(offset(pairs, WAITING)), as_halves(offset(pairs, FOUND))
    long_ones, unmarked = (
        as_halves(offset(pairs, CELLS)),
        offset(keys, trees.categorical * trees.n_inputs * block.pitch),
    )
    # Lanes must not read past the last list.
    n_listed, n_long, last_start = 0, 0, choose(trees.is_wide, 0, trees.list_start[trees.n_trees] - WIDTH)
    for index in range(count):
        i = np.int64(waiting[index])
        word, tree = pairs[WORDS + i], pairs[TREES + (pairs[TAGS + i] >> 32)]
        first = trees.list_start[tree] + key_in(word) + 1
        if found[i] >> MARK_SHIFT == LISTED and first + trees.lists[first - 1] < last_start:
            length = trees.lists[first - 1]
            pairs[FIRSTS + i], pairs[LENGTHS + i], waiting[n_listed], long_ones[n_long] = first, length, i, i
            n_listed, n_long = n_listed + 1, n_long + (length > WIDTH)
        else:
            row = pairs[TAGS + i] & 0xFFFFFFFF
            pairs[NODES + i] = next_node(trees, tree, pairs[NODES + i], word, unmarked, row, block.pitch)
    narrow_lists(trees, pairs, long_ones, n_long)
    for index in range(n_listed):
        i = np.int64(waiting[index])
        levels, word = load(trees.lists, pairs[FIRSTS + i]), pairs[WORDS + i]
        is_listed = any_lane((levels == found[i] - (LISTED << MARK_SHIFT)) & (lane_numbers() < pairs[LENGTHS + i]))
        pairs[NODES + i] += distance_in(trees, word) + (is_listed == flag_in(trees, word))


@inlined
def general_step(trees: Trees, block: Block, keys: Any, pairs: Any, count: int) -> None:
    """`next_node` in lanes, and then one by one for the pairs that need more than their word."""
    flags, numbers, n_waiting = as_halves(offset(pairs, CELLS)), as_halves(offset(pairs, FIRSTS)), 0
    for i in range(0, count, WIDTH):
        word, found = load(pairs, WORDS + i), load(as_halves(offset(pairs, FOUND)), i)
        moves, waits = general_moves(trees, as_lanes(word, np.uint32), as_lanes(key_in(word), np.uint32), found)
        store(pairs, NODES + i, load(pairs, NODES + i) + as_lanes(moves, np.int64))
        store(flags, i, waits & (lane_numbers() < count - i))
        store(numbers, i, lane_numbers() + i)
    for i in range(0, count, HAND):
        bits, n_chosen = chosen_bits(offset(flags, i))
        deal(offset(numbers, i), bits, as_halves(offset(pairs, WAITING)), n_waiting, 2 * ROOM)
        n_waiting += n_chosen
    move_waiting(trees, block, keys, pairs, n_waiting)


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
