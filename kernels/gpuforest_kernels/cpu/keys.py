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
# A step that reads its value in place costs as much more as it does to make this many keys.
KEYS_PER_STEP = 4
# The second-level cache holds this many keys. A block takes more to reach the fewest rows, up to the most keys.
BLOCK_KEYS, FEWEST_BLOCK_ROWS, MOST_BLOCK_KEYS = 1 << 17, 64, 1 << 23


class Block(NamedTuple):
    """Rows that are ready to walk. Input i of row r has its key at `r // TILE * tile_keys + i * pitch + r % TILE`.

    Long rows are not turned into columns, which would cost more than lanes gain. `r % TILE` is then multiplied by
    `row_step`, and the pitch is 1.

    If any value is missing, a PLAIN block has a second copy of its inputs, 2**input_bits further on, in which missing
    is the lowest key, not the highest. A node's flag then picks the copy, as part of the input's number.

    A block of sparse rows is one tile with a pitch of 0. `line_starts[i]` then takes the place of `i * pitch`.

    If any feature is categorical, the levels in a tile are marked. A copy with no marks follows its last input.
    """

    way: int
    values: Array  # (rows, features)
    keys: Array  # uint32
    line_starts: Array  # uint32 (inputs,), read only if the pitch is 0
    n_rows: int
    pitch: int
    tile_keys: int
    input_mask: int
    row_step: int = 1
    has_lists: bool = False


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
def fill_rows(trees: Trees, values: Any, n_rows: int, keys: Any) -> None:
    """Row by row, for trees that are `all_numeric`."""
    for row in range(n_rows):
        own, out = offset(values, row * trees.n_features), offset(keys, row * trees.n_inputs)
        out[0] = 0
        for feature in range(trees.n_features):
            out[1 + feature] = key_of(own[feature])


@inlined
def all_numeric(trees: Trees) -> bool:
    return not trees.categorical and trees.max_surrogates == 0 and trees.n_inputs == 1 + trees.n_features


@inlined
def reads_in_place(trees: Trees) -> bool:
    """Keys would cost more than they save if a row has many more values than its paths have steps."""
    n_steps = trees.n_trees * bit_length(trees.node_start[trees.n_trees] // trees.n_trees)
    return all_numeric(trees) and trees.n_features > KEYS_PER_STEP * n_steps


@inlined
def pitch_of(n_rows: int) -> int:
    """An odd number of cache lines keeps a row's keys in different cache sets."""
    return n_rows if n_rows < WIDTH else ((min(n_rows, TILE) + WIDTH - 1) & -WIDTH) | WIDTH


@inlined
def plan_block(trees: Trees, rows: np.ndarray) -> tuple[int, bool, bool]:
    """The way to walk, whether there are two copies, and whether the keys stay in rows."""
    n_rows, values = len(rows), pointers(rows)
    if reads_in_place(trees):
        return DIRECT, False, False
    any_missing = False
    for index in range(n_rows * trees.n_features):
        any_missing |= values[index] != values[index]
    if trees.categorical or trees.is_wide or (any_missing and trees.max_surrogates > 0):
        return GENERAL, False, False
    lanes_pay = n_rows >= WIDTH and trees.n_features <= trees.n_trees
    return PLAIN, any_missing, all_numeric(trees) and not any_missing and not lanes_pay


def _block_of_rows(trees: Trees, rows: np.ndarray) -> Block:
    n_rows, values = len(rows), pointers(rows)
    way, twice, in_rows = plan_block(trees, rows)
    pitch, n_lines = pitch_of(n_rows), (trees.n_inputs << trees.categorical) + (twice << trees.input_bits)
    tile_keys = choose(way == DIRECT, 0, choose(in_rows, min(n_rows, TILE), pitch) * n_lines)
    keys = np.empty(-(-n_rows // TILE) * tile_keys, np.uint32)
    for first in range(0, choose(way == DIRECT, 0, n_rows), TILE):
        own, tile = offset(values, first * trees.n_features), offset(pointers(keys), first // TILE * tile_keys)
        if in_rows:
            fill_rows(trees, own, min(TILE, n_rows - first), tile)
        else:
            fill_tile(trees, own, min(TILE, n_rows - first), tile, pitch, twice)
        if trees.categorical:
            mark_levels(trees, min(TILE, n_rows - first), tile, pitch)
    input_mask, has_lists = (1 << (trees.input_bits + twice)) - 1, False
    for index in range(trees.categorical * (1 + trees.n_features)):
        has_lists |= trees.n_levels[index] > MASK_LEVELS
    row_step = choose(way == DIRECT, trees.n_features, choose(in_rows, trees.n_inputs, 1))
    pitch = choose(row_step > 1, 1, pitch)
    return Block(way, rows, keys, keys, n_rows, pitch, tile_keys, input_mask, row_step, has_lists)


# It takes the rows as an array, or as a block that is ready.
make_block = by_types(lambda _, rows: _block_of_rows if hasattr(rows, "ndim") else lambda trees, rows: rows)
