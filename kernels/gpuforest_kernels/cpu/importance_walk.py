"""Finding a tile of rows' turns in one tree, and walking on from them.

As in `walk`, a few hundred walkers take a step each in turn, which keeps many loads in flight and leaves no branch to
mispredict. Here a walker has two rows to take keys from, and they lie anywhere in the table.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import MASK_LEVELS, MISSING_KEY, Array, Trees
from ..jit.lanes import WIDTH, load, offset, store
from ..rules import inlined
from ..rules.importance import UNSHUFFLED, Rows, count_deciders, decider, shuffled_step
from ..rules.node_word import distance_in, input_in, is_far, is_leaf
from ..rules.primitives import choose, to_int64
from ..rules.routing import word_sends_right
from .keys import TILE
from .moves import gather

ROOM = TILE + WIDTH
# Steps between two looks for walkers that have reached a leaf.
STEPS = 3
LOW = 0xFFFFFFFF
# A tag is `feature << PLACE_BITS | the row's place in the tile`. A turn is `node within the tree << 32 | tag`.
PLACE_BITS = 8
PLACE_MASK = TILE - 1


class Walkers(NamedTuple):
    """One thread's scratch. Arrays are int64 (ROOM,), with an entry for each walker, unless they say otherwise."""

    nodes: Array
    tags: Array
    pairs: Array  # donor << 32 | row
    words: Array
    inputs: Array
    kinds: Array  # the entry of `input_kinds` for each walker's node
    cells: Array  # (2, ROOM)
    found: Array  # (2, ROOM)
    waiting: Array  # whether the node's word was not enough for a step, and then the list of those walkers
    tile_pairs: Array  # by place in the tile
    tile_leaves: Array  # by place in the tile: where the row ends with nothing shuffled
    turns: Array  # room for all of a tile's turns
    turned: Array  # (1 + features, TILE / 64): a bit for each tag that is among them
    input_kinds: Array  # (inputs,): n_levels << 32 | feature


def make_walkers(trees: Trees, rows: Rows, most_features: int) -> Walkers:
    """Scratch for trees that each use at most `most_features`."""
    # A row has at most one turn for each feature, and one step adds its turns before repeats are dropped.
    most_turns = TILE * (most_features + 1 + trees.max_surrogates) + 1
    kinds = rows.features.copy()
    kinds[: 1 + trees.n_features] |= trees.n_levels.astype(np.int64) << 32
    sizes = *[ROOM] * 6, 2 * ROOM, 2 * ROOM, *[ROOM] * 3, most_turns, (1 + trees.n_features) * TILE // 64
    return Walkers._make([*(np.zeros(size, np.int64) for size in sizes), kinds])


@inlined
def fetch_nodes(trees: Trees, walkers: Walkers, count: int) -> None:
    gather(trees.nodes, walkers.nodes, walkers.words, count)
    for i in range(0, count, WIDTH):
        inputs = input_in(trees, load(walkers.words, i))
        store(walkers.inputs, i, inputs)
        store(walkers.kinds, i, inputs)
    if trees.categorical or trees.n_inputs > 1 + trees.n_features:
        gather(walkers.input_kinds, walkers.inputs, walkers.kinds, count)


@inlined
def children(trees: Trees, walkers: Walkers, i: int, keys: Any) -> Any:
    """Where these keys send sixteen walkers."""
    words = load(walkers.words, i)
    right = word_sends_right(trees, words, keys, load(walkers.kinds, i) >> 32)
    return load(walkers.nodes, i) + distance_in(trees, words) + to_int64(right)


@inlined
def must_wait(trees: Trees, walkers: Walkers, i: int, keys: Any) -> Any:
    """Which of sixteen walkers need a list of levels, a surrogate or a distance that their word lacks."""
    far = is_far(trees, load(walkers.words, i))
    return far | (load(walkers.kinds, i) >> 32 > MASK_LEVELS) | ((keys == MISSING_KEY) & (trees.max_surrogates > 0))


@inlined
def list_waiting(trees: Trees, walkers: Walkers, count: int) -> int:
    n_waiting = 0
    for i in range(count if trees.categorical or trees.is_wide or trees.max_surrogates > 0 else 0):
        waits = walkers.waiting[i]
        walkers.waiting[n_waiting] = i
        n_waiting += waits
    return n_waiting


@inlined
def pad(walkers: Walkers, count: int) -> None:
    """Spare lanes follow the first walker, so that they load nothing out of bounds."""
    store(walkers.nodes, count, walkers.nodes[0])
    store(walkers.pairs, count, walkers.pairs[0])


@inlined
def path_step_in_lanes(trees: Trees, rows: Rows, tree: int, walkers: Walkers, count: int, n_turns: int) -> int:
    """Take a step on each row's own path, and list a turn where the donor's key would go the other way."""
    fetch_nodes(trees, walkers, count)
    for i in range(0, count, WIDTH):
        pairs, inputs = load(walkers.pairs, i), load(walkers.inputs, i)
        store(walkers.cells, i, (pairs & LOW) * (trees.n_inputs & LOW) + inputs)
        store(walkers.cells, ROOM + i, (pairs >> 32 & LOW) * (trees.n_inputs & LOW) + inputs)
    gather(rows.keys, walkers.cells, walkers.found, count)
    gather(rows.keys, offset(walkers.cells, ROOM), offset(walkers.found, ROOM), count)
    for i in range(0, count, WIDTH):
        own_keys, other_keys = load(walkers.found, i), load(walkers.found, ROOM + i)
        own, other = children(trees, walkers, i, own_keys), children(trees, walkers, i, other_keys)
        waits = must_wait(trees, walkers, i, own_keys) | must_wait(trees, walkers, i, other_keys)
        tags = (load(walkers.kinds, i) & LOW) << PLACE_BITS | load(walkers.tags, i)
        store(walkers.nodes, i, choose(waits, load(walkers.nodes, i), own))
        store(walkers.waiting, i, waits)
        store(walkers.cells, i, (other - trees.node_start[tree]) << 32 | tags)
        store(walkers.found, i, choose(waits, own, other) != own)
    for i in range(count):
        walkers.turns[n_turns] = walkers.cells[i]
        n_turns += walkers.found[i]
    return n_turns


@inlined
def path_step_for_waiting(trees: Trees, rows: Rows, tree: int, walkers: Walkers, count: int, n_turns: int) -> int:
    for index in range(list_waiting(trees, walkers, count)):
        i = walkers.waiting[index]
        node, word, row, donor = walkers.nodes[i], walkers.words[i], walkers.pairs[i] & LOW, walkers.pairs[i] >> 32
        walkers.nodes[i] = own = shuffled_step(trees, rows, tree, node, word, row, row, UNSHUFFLED)
        for number in range(count_deciders(trees, rows, word, row)):
            feature = decider(trees, rows, tree, node, word, number)
            other = shuffled_step(trees, rows, tree, node, word, row, donor, feature)
            walkers.turns[n_turns] = (other - trees.node_start[tree]) << 32 | feature << PLACE_BITS | walkers.tags[i]
            n_turns += own != other
    return n_turns


@inlined
def keep_first_turns(walkers: Walkers, n_kept: int, end: int) -> int:
    """Drop those of `turns[n_kept:end]` whose feature has led the row off its path higher up."""
    for i in range(n_kept, end):
        turn = walkers.turns[i]
        bits = walkers.turned[(turn & LOW) >> 6]
        walkers.turned[(turn & LOW) >> 6] = bits | 1 << (turn & 63)
        walkers.turns[n_kept] = turn
        n_kept += ~bits >> (turn & 63) & 1
    return n_kept


@inlined
def find_turns(trees: Trees, rows: Rows, tree: int, walkers: Walkers, count: int) -> int:
    """Walk the first `count` of `tile_pairs` to their `tile_leaves`. Returns the number of `turns` on the way."""
    n_turns = 0
    for i in range(count):
        walkers.nodes[i], walkers.tags[i], walkers.pairs[i] = trees.node_start[tree], i, walkers.tile_pairs[i]
    while count > 0:
        pad(walkers, count)
        for _ in range(STEPS):
            end = path_step_in_lanes(trees, rows, tree, walkers, count, n_turns)
            end = path_step_for_waiting(trees, rows, tree, walkers, count, end)
            n_turns = keep_first_turns(walkers, n_turns, end)
        n_left = 0
        for i in range(count):
            node, place, pair = walkers.nodes[i], walkers.tags[i], walkers.pairs[i]
            walkers.tile_leaves[place] = node
            walkers.nodes[n_left], walkers.tags[n_left], walkers.pairs[n_left] = node, place, pair
            n_left += not is_leaf(np.int64(trees.nodes[node]))
        count = n_left
    for i in range(n_turns):
        walkers.turned[(walkers.turns[i] & LOW) >> 6] = 0
    return n_turns


@inlined
def detour_step(trees: Trees, rows: Rows, tree: int, walkers: Walkers, count: int) -> None:
    """`shuffled_step` in lanes, and then one by one for the walkers that had to wait."""
    fetch_nodes(trees, walkers, count)
    for i in range(0, count, WIDTH):
        pairs, shuffled = load(walkers.pairs, i), load(walkers.kinds, i) & LOW == load(walkers.tags, i) >> PLACE_BITS
        sources = choose(shuffled, pairs >> 32, pairs) & LOW
        store(walkers.cells, i, sources * (trees.n_inputs & LOW) + load(walkers.inputs, i))
    gather(rows.keys, walkers.cells, walkers.found, count)
    for i in range(0, count, WIDTH):
        keys = load(walkers.found, i)
        waits = must_wait(trees, walkers, i, keys)
        store(walkers.nodes, i, choose(waits, load(walkers.nodes, i), children(trees, walkers, i, keys)))
        store(walkers.waiting, i, waits)
    for index in range(list_waiting(trees, walkers, count)):
        i = walkers.waiting[index]
        node, word, pair, feature = walkers.nodes[i], walkers.words[i], walkers.pairs[i], walkers.tags[i] >> PLACE_BITS
        walkers.nodes[i] = shuffled_step(trees, rows, tree, node, word, pair & LOW, pair >> 32, feature)


@inlined
def follow_turns(trees: Trees, rows: Rows, tree: int, walkers: Walkers, n_turns: int) -> None:
    """Walk on from each of `turns`, and put in their place, in another order, `leaf's key << 32 | tag`."""
    count = n_started = n_arrived = 0
    while n_arrived < n_turns:
        n_new = min(TILE - count, n_turns - n_started)
        for i in range(n_new):
            turn = walkers.turns[n_started + i]
            walkers.nodes[count + i], walkers.tags[count + i] = trees.node_start[tree] + (turn >> 32), turn & LOW
            walkers.pairs[count + i] = walkers.tile_pairs[turn & PLACE_MASK]
        count, n_started = count + n_new, n_started + n_new
        pad(walkers, count)
        for _ in range(STEPS):
            detour_step(trees, rows, tree, walkers, count)
        n_left = 0
        for i in range(count):
            node, tag, pair = walkers.nodes[i], walkers.tags[i], walkers.pairs[i]
            word = np.int64(trees.nodes[node])
            walkers.nodes[n_left], walkers.tags[n_left], walkers.pairs[n_left] = node, tag, pair
            walkers.turns[n_arrived + i - n_left] = word | tag
            n_left += not is_leaf(word)
        count, n_arrived = n_left, n_arrived + count - n_left
