"""Turning a block of rows into the keys that trees compare, on the CPU."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import MASK_LEVELS, MISSING_KEY, Array, Trees
from ..jit.bundles import pointers
from ..jit.compiling import by_types
from ..jit.lanes import WIDTH, offset
from ..rules import inlined
from ..rules.primitives import bit_length, choose
from ..rules.routing import fine_key, key_of, level_key

TILE = 256
# The ways to take a step: the bare comparison, `rules.routing.next_node`, or straight from the values with no keys.
PLAIN, GENERAL, DIRECT = range(3)
# The top bits of keys that no number has. They mark a level, and tell whether its splits hold masks or lists.
MARK_SHIFT = 20
MASKED, LISTED = 0xFF9, 0xFFA


class Block(NamedTuple):
    """Rows that are ready to walk. Input i of row r has its key at `r // TILE * tile_keys + i * pitch + r % TILE`.

    If any value is missing, a PLAIN block has a second copy of its inputs, 2**input_bits further on, in which missing
    is the lowest key, not the highest. A node's flag then picks the copy, as part of the input's number.

    If any feature is categorical, the levels in a tile are marked. A copy with no marks follows its last input.
    """

    way: int
    values: Array  # (rows, features)
    keys: Array  # uint32
    n_rows: int
    pitch: int
    tile_keys: int
    input_mask: int


@inlined
def fill_tile(trees: Trees, values: Any, n_rows: int, keys: Any, pitch: int, twice: bool) -> None:
    for index in range(trees.n_inputs):
        out = offset(keys, index * pitch)
        if index == 0:
            for row in range(n_rows):
                out[row] = 0
        elif index > trees.n_features:
            fine = index - 1 - trees.n_features
            for row in range(n_rows):
                out[row] = fine_key(trees, fine, values[row * trees.n_features + trees.fine_features[fine]])
        elif trees.categorical and trees.n_levels[index] > 0:
            for row in range(n_rows):
                out[row] = level_key(values[row * trees.n_features + index - 1], np.int64(trees.n_levels[index]))
        else:
            for row in range(n_rows):
                out[row] = key_of(values[row * trees.n_features + index - 1])
        for row in range(n_rows if twice else 0):
            out[(pitch << trees.input_bits) + row] = choose(out[row] == MISSING_KEY, 0, out[row])


@inlined
def mark_levels(trees: Trees, n_rows: int, keys: Any, pitch: int) -> None:
    for index in range(trees.n_inputs):
        n_levels, own = (
            np.int64(trees.n_levels[choose(index > trees.n_features, 0, index)]),
            offset(keys, index * pitch),
        )
        mark = choose(n_levels == 0, 0, choose(n_levels > MASK_LEVELS, LISTED, MASKED)) << MARK_SHIFT
        # Missing is a level like any other, unless surrogates must be asked first.
        missing = choose((n_levels == 0) | (trees.max_surrogates > 0), MISSING_KEY, mark | n_levels)
        for row in range(n_rows):
            own[trees.n_inputs * pitch + row] = own[row]
            own[row] = choose(own[row] == MISSING_KEY, missing, mark | own[row])


@inlined
def reads_in_place(trees: Trees) -> bool:
    """Keys would cost more than the walk itself if a row has more values than its paths have steps."""
    numeric = not trees.categorical and trees.max_surrogates == 0 and trees.n_inputs == 1 + trees.n_features
    return numeric and trees.n_features > trees.n_trees * bit_length(trees.node_start[trees.n_trees] // trees.n_trees)


@inlined
def pitch_of(n_rows: int) -> int:
    """An odd number of cache lines keeps a row's keys in different cache sets."""
    return n_rows if n_rows < WIDTH else ((min(n_rows, TILE) + WIDTH - 1) & -WIDTH) | WIDTH


@inlined
def plan_block(trees: Trees, rows: np.ndarray) -> tuple[int, bool, int, int]:
    """The way to walk, whether there are two copies, the pitch and the keys of a tile."""
    n_rows, values = len(rows), pointers(rows)
    if reads_in_place(trees):
        return DIRECT, False, 0, 0
    any_missing = False
    for index in range(n_rows * trees.n_features):
        any_missing |= values[index] != values[index]
    general = trees.categorical or trees.is_wide or (any_missing and trees.max_surrogates > 0)
    twice = any_missing and not general
    pitch = pitch_of(n_rows)
    n_lines = (trees.n_inputs << trees.categorical) + (twice << trees.input_bits)
    return choose(general, GENERAL, PLAIN), twice, pitch, pitch * n_lines


def _block_of_rows(trees: Trees, rows: np.ndarray) -> Block:
    way, twice, pitch, tile_keys = plan_block(trees, rows)
    keys = np.empty(-(-len(rows) // TILE) * tile_keys, np.uint32)
    for first in range(0, choose(way == DIRECT, 0, len(rows)), TILE):
        values, tile = (
            offset(pointers(rows), first * trees.n_features),
            offset(pointers(keys), first // TILE * tile_keys),
        )
        fill_tile(trees, values, min(TILE, len(rows) - first), tile, pitch, twice)
        if trees.categorical:
            mark_levels(trees, min(TILE, len(rows) - first), tile, pitch)
    return Block(way, rows, keys, len(rows), pitch, tile_keys, (1 << (trees.input_bits + twice)) - 1)


# It takes the rows as an array, or as a block that is ready.
make_block = by_types(lambda _, rows: _block_of_rows if hasattr(rows, "ndim") else lambda trees, rows: rows)
