"""Sending a tile of rows down a group of trees on the CPU.

One row's path is a chain of loads that each wait for the last. So hundreds of (row, tree) pairs take their steps in
turn, sixteen at a time, which keeps many loads in flight and leaves no branch to mispredict. Pairs that have reached a
leaf are dealt out of the list.
"""

from typing import Any

import numpy as np

from ..arrays import MISSING_KEY, Trees
from ..jit.compiling import by_types
from ..jit.dealing import HAND, deal, lane_bits, list_set_bits, note_choices
from ..jit.lanes import (
    WIDTH,
    as_lanes,
    lane_max,
    lane_numbers,
    load,
    load_at,
    offset,
    store,
    unrolled_no_further,
    viewed_as,
)
from ..jit.touching import touch
from ..rules import inlined
from ..rules.node_word import LOW_HALF, distance_in, flag_in, is_far, is_leaf, key_in
from ..rules.primitives import choose, to_int64
from ..rules.routing import key_of, next_node
from .keys import DIRECT, LISTED, MARK_SHIFT, MASKED, PLAIN, TILE, Block
from .plain import PlainTrees

PAIRS, MOST_MEMBERS = 768, 256
# Pairs whose steps are taken together, few enough that what they load stays in the first-level cache.
CHUNK = 256
# A walk's scratch is uint32, in these parts. Nodes count from the root of the group's first tree. NODES and TAGS
# have the pairs that go on at the front, and those that have arrived at the back.
ROOM = PAIRS + WIDTH
NODES, TAGS, LEAVES = 0, 2 * ROOM, 4 * ROOM
# These have an entry for each pair of a chunk: its node's halves, where its key lies and that key, a bit for whether it
# waits, and what `note_choices` writes.
PART = CHUNK + WIDTH
LOW_HALVES, THRESHOLDS, CELLS, FOUND, FLAGS, CHOICES = (5 * ROOM + part * PART for part in range(6))
# The pairs that wait, and what `follow_lists` keeps for each.
WAITING, MEMBERS, LEVELS, HEADS, LENGTHS, PROBES, MOVES, SCRATCH = (CHOICES + part * PART for part in range(1, 9))
# Steps between two looks for pairs that have arrived.
STEPS = 3
# In the first levels it is cheaper to put every row through every split.
TOP_NODES, GENERAL_TOP_NODES = 31, 7
# A tree is worth fetching whole for a block that has a row for every so many of its nodes.
NODES_PER_ROW = 32
# The most nodes and entries of lists in a group that is fetched, so that it stays in the cache.
FETCHED_ENTRIES = 1 << 15

# The first row of a tile, and the first tree of a group.
Origin = tuple[int, int]


def by_plainness(for_plain: Any, for_any: Any) -> Any:
    """A block of plain trees is never GENERAL, so their kernels leave that code out."""
    return by_types(lambda trees, *_: for_plain if trees.instance_class is PlainTrees else for_any)


@inlined
def tile_keys(block: Block, first_row: int) -> Any:
    return offset(block.keys, first_row // TILE * block.tile_keys)


@inlined
def tag_of(place: Any, member: int, row: Any) -> Any:
    """A pair's place in LEAVES, its tree's number in the group, and its row in the tile."""
    return place << 16 | member << 8 | row


@inlined
def member_in(tag: Any) -> Any:
    return tag >> 8 & (MOST_MEMBERS - 1)


@inlined
def row_in(tag: Any) -> Any:
    return tag & (TILE - 1)


@inlined
def group_end(trees: Trees, first_tree: int, end_tree: int, n_rows: int) -> int:
    """Where the group that starts at `first_tree` ends, for a block of `n_rows`."""
    last_end, end = min(first_tree + min(PAIRS // min(n_rows, TILE), MOST_MEMBERS), end_tree), first_tree + 1
    most_entries = choose(n_rows > TILE, FETCHED_ENTRIES, LOW_HALF)
    start = trees.node_start[first_tree] + trees.list_start[first_tree]
    while end < last_end and trees.node_start[end + 1] + trees.list_start[end + 1] - start <= most_entries:
        end += 1
    return end


@inlined
def is_above(trees: Trees, low_halves: Any, thresholds: Any, keys: Any) -> Any:
    """1 where a numeric split sends the key right, and 0 elsewhere."""
    return as_lanes(choose(keys == MISSING_KEY, flag_in(trees, low_halves) - 1, keys) > thresholds, np.uint32)


@inlined
def general_moves(trees: Trees, low_halves: Any, thresholds: Any, keys: Any) -> Any:
    """How far on each of sixteen pairs moves, as in `next_node`. Those that need more than their word stay."""
    marks, above = keys >> MARK_SHIFT, is_above(trees, low_halves, thresholds, keys)
    right = choose(marks == MASKED, (thresholds >> (keys & 31)) & 1, above)
    moves = choose(marks == LISTED, 0, distance_in(trees, low_halves) + right)
    if trees.max_surrogates > 0 or trees.is_wide:
        moves = choose(needs_tables(trees, low_halves, keys), 0, moves)
    return moves


@inlined
def needs_tables(trees: Trees, low_halves: Any, keys: Any) -> Any:
    """Which pairs must look up a surrogate, or the distance to their children."""
    return ((keys == MISSING_KEY) & (trees.max_surrogates > 0)) | is_far(trees, low_halves)


@inlined
def plain_moves(trees: Trees, block: Block, low_halves: Any, thresholds: Any, keys: Any) -> Any:
    return as_lanes(keys > thresholds, np.uint32) + distance_in(trees, low_halves)


def _any_moves(trees: Trees, block: Block, low_halves: Any, thresholds: Any, keys: Any) -> Any:
    if block.way == PLAIN:
        return plain_moves(trees, block, low_halves, thresholds, keys)
    return general_moves(trees, low_halves, thresholds, keys)


word_moves = by_plainness(plain_moves, _any_moves)


@inlined
def start_pairs(trees: Trees, block: Block, origin: Origin, n_rows: int, member: int, pairs: Any, first: int) -> None:
    """List a tile's pairs with one tree of the group, from the place `first` on."""
    first_row, first_tree = origin
    start, nodes = trees.node_start[first_tree + member], offset(pairs, NODES + first)
    root, n_nodes = start - trees.node_start[first_tree], trees.node_start[first_tree + member + 1] - start
    row = 0
    while row < n_rows:
        store(nodes, row, root)
        store(pairs, TAGS + first + row, tag_of(lane_numbers() + (first + row), member, lane_numbers() + row))
        row = unrolled_no_further(row + WIDTH)
    has_columns = block.way != DIRECT and block.row_step == 1 and n_rows >= WIDTH
    for node in range(choose(has_columns, min(n_nodes, choose(block.way == PLAIN, TOP_NODES, GENERAL_TOP_NODES)), 0)):
        word = np.int64(trees.nodes[start + node])
        index = word & block.input_mask
        keys = offset(tile_keys(block, first_row), index * block.pitch if block.pitch else block.line_starts[index])
        low_halves, thresholds = as_lanes(word, np.uint32), as_lanes(key_in(word), np.uint32)
        for row in range(0, choose(is_leaf(word), 0, n_rows), WIDTH):
            moves, at = word_moves(trees, block, low_halves, thresholds, load(keys, row)), load(nodes, row)
            store(nodes, row, at + choose(at == root + node, moves, 0))


@inlined
def fetch_words(trees: Trees, block: Block, first_tree: int, chunk: Any, pairs: Any, count: int) -> None:
    """Load the pairs' nodes, and work out the CELLS of the keys that they test."""
    nodes, i = offset(trees.nodes, trees.node_start[first_tree]), 0
    input_mask, pitch, row_step = block.input_mask, block.pitch, block.row_step
    if pitch == 0:
        pitch, row_step = 1, 0
    while i < count:
        words, rows = load_at(nodes, offset(chunk, NODES + i)), row_in(load(chunk, TAGS + i))
        store(pairs, LOW_HALVES + i, words)
        store(pairs, THRESHOLDS + i, key_in(words))
        store(pairs, CELLS + i, (as_lanes(words, np.uint32) & input_mask) * pitch + rows * row_step)
        i = unrolled_no_further(i + WIDTH)
    i = 0
    while i < count and block.pitch == 0:
        store(pairs, CELLS + i, load_at(block.line_starts, offset(pairs, CELLS + i)) + row_in(load(chunk, TAGS + i)))
        i = unrolled_no_further(i + WIDTH)


@inlined
def plain_step(trees: Trees, block: Block, origin: Origin, chunk: Any, pairs: Any, count: int) -> None:
    keys, i = tile_keys(block, origin[0]), 0
    while i < count:
        found = load_at(keys, offset(pairs, CELLS + i))
        moves = plain_moves(trees, block, load(pairs, LOW_HALVES + i), load(pairs, THRESHOLDS + i), found)
        store(chunk, NODES + i, load(chunk, NODES + i) + moves)
        i = unrolled_no_further(i + WIDTH)


@inlined
def note_waiting(pairs: Any, first: int, waits: Any) -> None:
    viewed_as(offset(pairs, FLAGS), np.uint16)[first >> 4] = lane_bits(waits)


@inlined
def list_waiting(pairs: Any, count: int) -> int:
    """List in WAITING those of a chunk's pairs that were noted. Returns their number."""
    return list_set_bits(viewed_as(offset(pairs, FLAGS), np.uint8), count, offset(pairs, WAITING))


@inlined
def follow_lists(trees: Trees, first_tree: int, chunk: Any, pairs: Any, count: int) -> None:
    """Move the `count` pairs in WAITING, by searching their splits' lists of levels side by side."""
    waiting, longest, list_start = offset(pairs, WAITING), as_lanes(0, np.uint32), trees.list_start[first_tree]
    lists = offset(trees.lists, list_start)
    store(waiting, count, waiting[0])
    for i in range(0, count, WIDTH):
        store(pairs, MEMBERS + i, member_in(load_at(offset(chunk, TAGS), offset(waiting, i))))
        starts = load_at(offset(trees.list_start, first_tree), offset(pairs, MEMBERS + i)) - list_start
        store(pairs, HEADS + i, load_at(offset(pairs, THRESHOLDS), offset(waiting, i)) + starts)
        store(pairs, LEVELS + i, load_at(offset(pairs, FOUND), offset(waiting, i)) - (LISTED << MARK_SHIFT))
    for i in range(0, count, WIDTH):
        lengths = as_lanes(load_at(lists, offset(pairs, HEADS + i)), np.uint32)
        store(pairs, LENGTHS + i, lengths)
        store(pairs, PROBES + i, load(pairs, HEADS + i) + ((lengths + 1) >> 1))
        longest = choose(lengths > longest, lengths, longest)
    # A list's head holds its length. PROBES ends on the last entry that is not above the level, or on the head.
    n_left = lane_max(longest)
    while n_left > 0:
        for i in range(0, count, WIDTH):
            is_past = load_at(lists, offset(pairs, PROBES + i)) > load(pairs, LEVELS + i)
            lengths = load(pairs, LENGTHS + i)
            back = choose(is_past, (lengths + 1) >> 1, 0)
            store(pairs, LENGTHS + i, lengths >> 1)
            store(pairs, PROBES + i, load(pairs, PROBES + i) - back + (((lengths >> 1) + 1) >> 1))
        n_left >>= 1
    for i in range(0, count, WIDTH):
        low_halves = load_at(offset(pairs, LOW_HALVES), offset(waiting, i))
        is_listed = (load_at(lists, offset(pairs, PROBES + i)) == load(pairs, LEVELS + i)) & (
            load(pairs, PROBES + i) != load(pairs, HEADS + i)
        )
        right = as_lanes(is_listed, np.uint32) ^ flag_in(trees, low_halves) ^ 1
        store(pairs, MOVES + i, choose(is_far(trees, low_halves), 0, distance_in(trees, low_halves) + right))
    for i in range(count):
        chunk[NODES + waiting[i]] += pairs[MOVES + i]


@inlined
def follow_tables(trees: Trees, block: Block, origin: Origin, chunk: Any, pairs: Any, count: int) -> None:
    """Move the `count` pairs in WAITING one by one."""
    first_row, first_tree = origin
    unmarked = offset(tile_keys(block, first_row), trees.categorical * trees.n_inputs * block.pitch)
    for index in range(count):
        i, root = to_int64(pairs[WAITING + index]), trees.node_start[first_tree]
        node, tag = root + to_int64(chunk[NODES + i]), to_int64(chunk[TAGS + i])
        tree, word = first_tree + member_in(tag), np.int64(trees.nodes[node])
        # Sparse rows come here only for a distance, so the node's own key is all that is read.
        first = row_in(tag) if block.pitch else to_int64(pairs[CELLS + i])
        chunk[NODES + i] = next_node(trees, tree, node, word, unmarked, first, block.pitch) - root


def _any_step(trees: Trees, block: Block, origin: Origin, chunk: Any, pairs: Any, count: int) -> None:
    """`next_node` in lanes, and then for the pairs that need more than their word."""
    if block.way == PLAIN:
        plain_step(trees, block, origin, chunk, pairs, count)
        return
    keys = tile_keys(block, origin[0])
    for i in range(0, count, WIDTH):
        found = load_at(keys, offset(pairs, CELLS + i))
        moves = general_moves(trees, load(pairs, LOW_HALVES + i), load(pairs, THRESHOLDS + i), found)
        store(chunk, NODES + i, load(chunk, NODES + i) + moves)
        store(pairs, FOUND + i, found)
        note_waiting(pairs, i, found >> MARK_SHIFT == LISTED)
    if block.has_lists:
        follow_lists(trees, origin[1], chunk, pairs, list_waiting(pairs, count))
    if trees.max_surrogates > 0 or trees.is_wide:
        for i in range(0, count, WIDTH):
            note_waiting(pairs, i, needs_tables(trees, load(pairs, LOW_HALVES + i), load(pairs, FOUND + i)))
        follow_tables(trees, block, origin, chunk, pairs, list_waiting(pairs, count))


keyed_step = by_plainness(plain_step, _any_step)


@inlined
def direct_step(trees: Trees, block: Block, origin: Origin, chunk: Any, pairs: Any, count: int) -> None:
    """`next_node` from the rows' own values, which are far apart: all are asked for before any is used."""
    values, distances = (
        offset(block.values, origin[0] * trees.n_features),
        offset(trees.distances, trees.node_start[origin[1]]),
    )
    raw = viewed_as(offset(pairs, FLAGS), values)  # float64 values run on into CHOICES
    for i in range(0, count, WIDTH):
        # Input 0, which leaves have, is no value.
        store(pairs, CELLS + i, load(pairs, CELLS + i) - as_lanes(load(pairs, LOW_HALVES + i) != 0, np.uint32))
    for i in range(count):
        raw[i] = values[pairs[CELLS + i]]
    for i in range(count):
        pairs[FOUND + i] = key_of(raw[i])
    for i in range(0, count, WIDTH):
        low_halves, keys = load(pairs, LOW_HALVES + i), load(pairs, FOUND + i)
        moves = distance_in(trees, low_halves)
        if trees.is_wide:
            moves = as_lanes(load_at(distances, offset(chunk, NODES + i)), np.uint32)
        moves += is_above(trees, low_halves, load(pairs, THRESHOLDS + i), keys)
        store(chunk, NODES + i, load(chunk, NODES + i) + choose(low_halves == 0, 0, moves))


@inlined
def descend(trees: Trees, block: Block, origin: Origin, pairs: Any, count: int) -> None:
    """Walk the first `count` pairs, and set LEAVES for each."""
    first_arrived, last_leaf = 2 * ROOM, trees.node_start[origin[1] + 1] - 1 - trees.node_start[origin[1]]
    while count > 0:
        # The padding stands on a leaf, so it arrives at once, after all the others, and is then dropped.
        store(pairs, NODES + count, last_leaf)
        store(pairs, TAGS + count, 0)
        n_kept, n_padded = 0, (count + WIDTH - 1) & -WIDTH
        for first in range(0, n_padded, CHUNK):
            chunk, n_pairs, i = offset(pairs, first), min(CHUNK, n_padded - first), 0
            while i < STEPS:
                fetch_words(trees, block, origin[1], chunk, pairs, n_pairs)
                if block.way == DIRECT:
                    direct_step(trees, block, origin, chunk, pairs, n_pairs)
                else:
                    keyed_step(trees, block, origin, chunk, pairs, n_pairs)
                i = unrolled_no_further(i + 1)
            note_choices(offset(pairs, LOW_HALVES), n_pairs, offset(pairs, CHOICES))
            for i in range(0, n_pairs, HAND):
                bits, n_chosen = to_int64(pairs[CHOICES + i]), to_int64(pairs[CHOICES + i + 1])
                deal(offset(chunk, NODES + i), bits, offset(pairs, NODES), n_kept, first_arrived)
                deal(offset(chunk, TAGS + i), bits, offset(pairs, TAGS), n_kept, first_arrived)
                n_kept, first_arrived = n_kept + n_chosen, first_arrived - HAND + n_chosen
        count, first_arrived = n_kept, first_arrived + n_padded - count
    for i in range(first_arrived, 2 * ROOM):
        pairs[LEAVES + (pairs[TAGS + i] >> 16)] = pairs[NODES + i]


@inlined
def leaf_keys(trees: Trees, first_tree: int, pairs: Any, count: int) -> Any:
    """The keys of the first `count` LEAVES."""
    nodes = offset(trees.nodes, trees.node_start[first_tree])
    store(pairs, LEAVES + count, 0)
    for i in range(0, count, WIDTH):
        store(pairs, NODES + i, key_in(load_at(nodes, offset(pairs, LEAVES + i))))
    return offset(pairs, NODES)


@inlined
def fetch_trees(trees: Trees, first_tree: int, end_tree: int, n_rows: int) -> None:
    """Stream the trees into the cache, if so many rows would touch most of their lines one miss at a time."""
    first, end = trees.node_start[first_tree], trees.node_start[end_tree]
    if end - first < NODES_PER_ROW * n_rows * (end_tree - first_tree):
        touch(trees.nodes, first, end)
        if trees.n_classes == 0 and trees.n_outputs == 1:
            touch(trees.leaf_values, (first + first_tree) >> 1, (end + end_tree) >> 1)
