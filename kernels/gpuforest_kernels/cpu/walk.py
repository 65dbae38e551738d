"""Sending a tile of rows down trees on the CPU.

One row's path is a chain of loads that each wait for the last. So a few hundred (row, tree) pairs take a few steps each
in turn, which keeps many loads in flight and leaves no branch to mispredict.
"""

from typing import Any

import numpy as np

from ..arrays import MISSING_KEY, Trees
from ..jit.compiling import by_types
from ..jit.dealing import HAND, chosen_bits, deal
from ..jit.lanes import WIDTH, any_lane, as_halves, as_lanes, lane_numbers, load, offset, prefetch, store
from ..jit.touching import touch
from ..rules import inlined
from ..rules.node_word import distance_in, flag_in, input_in, is_far, is_leaf, key_in, left_child
from ..rules.primitives import choose, to_int64
from ..rules.routing import key_of, next_node, word_sends_right
from .keys import DIRECT, LISTED, MARK_SHIFT, MASKED, PLAIN, TILE, Block
from .moves import gather
from .plain import PlainTrees

# A walk's scratch is int64 (11, ROOM). A pair's tag is its number, and in the low half where its row's keys start.
ROOM = TILE + WIDTH
NODES, TAGS, TREES, LEAVES, TOPS, WORDS, CELLS, FOUND, WAITING, FIRSTS, LENGTHS = (part * ROOM for part in range(11))
SCRATCH = 11 * ROOM
# Steps between two looks for pairs that have reached a leaf.
STEPS, PLAIN_STEPS = 3, 4
# In the first five levels it is cheaper to put every row through every split, sixteen at a time.
TOP_NODES = 31
# A tree is worth fetching whole for a block that has a row for every so many of its nodes.
NODES_PER_ROW = 32


def by_plainness(for_plain: Any, for_any: Any) -> Any:
    """A block of plain trees is never GENERAL, so their kernels leave that code out."""
    return by_types(lambda trees, *_: for_plain if trees.instance_class is PlainTrees else for_any)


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
def plain_moves(trees: Trees, block: Block, low_halves: Any, thresholds: Any, keys: Any) -> Any:
    return as_lanes(keys > thresholds, np.uint32) + distance_in(trees, low_halves)


def _any_moves(trees: Trees, block: Block, low_halves: Any, thresholds: Any, keys: Any) -> Any:
    if block.way == PLAIN:
        return plain_moves(trees, block, low_halves, thresholds, keys)
    return general_moves(trees, low_halves, thresholds, keys)[0]


top_moves = by_plainness(plain_moves, _any_moves)


@inlined
def start_pairs(trees: Trees, block: Block, first_row: int, n_rows: int, tree: int, pairs: Any, first: int) -> bool:
    """Set up a tile's pairs with one tree, numbered from `first`. Returns whether all are at their leaves already."""
    root, n_nodes = trees.node_start[tree], trees.node_start[tree + 1] - trees.node_start[tree]
    if block.way == DIRECT or block.row_step > 1 or n_rows < WIDTH:
        for row in range(n_rows):
            pairs[NODES + first + row], pairs[TAGS + first + row] = root, (first + row) << 32 | row * block.row_step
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
            moves = top_moves(trees, block, low_halves, thresholds, load(keys, row))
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
def plain_step(trees: Trees, block: Block, node: int, row_keys: Any) -> int:
    """`next_node` for keys that need no care for missing values or levels."""
    halves = offset(as_halves(trees.nodes), 2 * node)
    low_half = to_int64(halves[0])
    key = row_keys[(low_half & block.input_mask) * block.pitch]
    return node + distance_in(trees, low_half) + to_int64(key > halves[1])


@inlined
def four_plain_steps(trees: Trees, block: Block, nodes: Any, rows: Any) -> Any:
    return (
        plain_step(trees, block, nodes[0], rows[0]),
        plain_step(trees, block, nodes[1], rows[1]),
        plain_step(trees, block, nodes[2], rows[2]),
        plain_step(trees, block, nodes[3], rows[3]),
    )


@inlined
def four_pairs(keys: Any, pairs: Any, i: int) -> tuple[Any, Any]:
    """Their nodes, and the first keys of their rows."""
    nodes, rows = offset(pairs, NODES + i), as_halves(offset(pairs, TAGS + i))
    row_keys = offset(keys, rows[0]), offset(keys, rows[2]), offset(keys, rows[4]), offset(keys, rows[6])
    return (nodes[0], nodes[1], nodes[2], nodes[3]), row_keys


@inlined
def keep_unless_done(trees: Trees, pairs: Any, i: int, node: int, n_kept: int) -> int:
    """Note that pair `i` is at `node`, and list it after the `n_kept` that go on. Returns their new number."""
    tag = pairs[TAGS + i]
    pairs[LEAVES + (tag >> 32)], pairs[NODES + n_kept], pairs[TAGS + n_kept] = node, node, tag
    return n_kept + (not is_leaf(to_int64(trees.nodes[node])))


@inlined
def plain_round(trees: Trees, block: Block, keys: Any, pairs: Any, count: int) -> int:
    """Take PLAIN_STEPS with eight pairs at a time, in registers. Returns how many go on."""
    # The padding stands on the forest's last node, which is a leaf.
    store(pairs, NODES + count, trees.node_start[trees.n_trees] - 1)
    store(pairs, TAGS + count, TILE << 32)
    n_kept = 0
    for i in range(0, count, 8):
        (some, some_rows), (others, other_rows) = four_pairs(keys, pairs, i), four_pairs(keys, pairs, i + 4)
        for _ in range(PLAIN_STEPS):
            some = four_plain_steps(trees, block, some, some_rows)
            others = four_plain_steps(trees, block, others, other_rows)
        for j, node in enumerate(some + others):
            n_kept = keep_unless_done(trees, pairs, i + j, node, n_kept)
    return n_kept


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


def _any_steps(trees: Trees, block: Block, first_row: int, pairs: Any, count: int) -> None:
    if block.way == DIRECT:
        direct_step(trees, block, first_row, pairs, count)
        return
    store(pairs, NODES + count, pairs[NODES])
    store(pairs, TAGS + count, pairs[TAGS])
    for _ in range(STEPS):
        fetch_step(trees, block, tile_keys(block, first_row), pairs, count)
        general_step(trees, block, tile_keys(block, first_row), pairs, count)


# Moves the pairs on in a block that is not PLAIN.
careful_steps = by_plainness(direct_step, _any_steps)


@inlined
def descend(trees: Trees, block: Block, first_row: int, pairs: Any, count: int) -> None:
    """Walk the first `count` pairs, and set LEAVES for each to its leaf's index in `trees.nodes`."""
    keys = tile_keys(block, first_row)
    while count > 0 and block.way == PLAIN:
        count = plain_round(trees, block, keys, pairs, count)
    while count > 0:
        careful_steps(trees, block, first_row, pairs, count)
        n_kept = 0
        for i in range(count):
            n_kept = keep_unless_done(trees, pairs, i, pairs[NODES + i], n_kept)
        count = n_kept


@inlined
def fetch_trees(trees: Trees, first_tree: int, end_tree: int, n_rows: int) -> None:
    """Stream the trees into the cache, if so many rows would touch most of their lines one miss at a time."""
    first, end = trees.node_start[first_tree], trees.node_start[end_tree]
    if end - first < NODES_PER_ROW * n_rows:
        touch(trees.nodes, first, end)
        if trees.n_classes == 0 and trees.n_outputs == 1:
            touch(trees.leaf_values, (first + first_tree) >> 1, (end + end_tree) >> 1)
