"""Turning the rows of a sparse matrix into keys, at the cost of their stored entries.

A tile has a line of keys, one a row, for each input that its rows store. All other inputs share the few lines at its
start, which hold the keys of zeros. That keeps the tile in the cache, however many features there are.
"""

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Model
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import WIDTH, offset, store, unrolled_no_further
from ..rules import inlined
from ..rules.codes import count_below
from ..rules.routing import fine_key, key_of
from .handles import handle_of, trees_at
from .keys import BLOCK_KEYS, FEWEST_BLOCK_ROWS, GENERAL, MOST_BLOCK_KEYS, PLAIN, TILE, Block

# The key of the number 0, as `key_of` gives it.
ZERO_KEY = 1 << 31


class SparseRows(NamedTuple):
    """A CSR matrix in the types that the kernel is compiled for."""

    starts: Array  # int64 (rows + 1,)
    features: Array  # int32
    values: Array  # float64


class Tile(NamedTuple):
    keys: Array  # uint32 (lines, pitch)
    pitch: int  # whole vectors
    n_shared: int  # the lines of zeros
    line_starts: Array  # uint32 (inputs,)
    zero_starts: Array  # uint32 (inputs,): the start of the line of zeros that suits each
    owners: Array  # int32 (lines,): the input of each line that is not shared
    n_lines: Array  # int64 (1,)


@inlined
def own_line(tile: Tile, index: int) -> Any:
    """The keys of an input, which gets a line of its own if it has none."""
    start = np.int64(tile.line_starts[index])
    if start < tile.n_shared * tile.pitch:
        zero, line, row = tile.keys[start], tile.n_lines[0], 0
        tile.owners[line], tile.n_lines[0], start = index, line + 1, line * tile.pitch
        tile.line_starts[index] = start
        while row < tile.pitch:
            store(tile.keys, start + row, zero)
            row = unrolled_no_further(row + WIDTH)
    return offset(tile.keys, start)


@kernel
def _fill_tile(handle: np.ndarray, rows: SparseRows, first: int, end: int, out: Tile) -> bool:
    """Put these rows in the place of the last. Returns whether any value is missing."""
    trees, matrix, tile, any_missing = trees_at(pointers(handle)), pointers(rows), pointers(out), False
    n_fine = trees.n_inputs - 1 - trees.n_features
    for line in range(tile.n_shared, tile.n_lines[0]):
        tile.line_starts[tile.owners[line]] = tile.zero_starts[tile.owners[line]]
    tile.n_lines[0] = tile.n_shared
    for row in range(first, end):
        for entry in range(matrix.starts[row], matrix.starts[row + 1]):
            feature, value = np.int64(matrix.features[entry]), matrix.values[entry]
            own_line(tile, 1 + feature)[row - first] = key_of(value)
            any_missing |= value != value
            fine = count_below(trees.fine_features, 0, n_fine, feature)
            if fine < n_fine and trees.fine_features[fine] == feature:
                own_line(tile, 1 + trees.n_features + fine)[row - first] = fine_key(trees, fine, value)
    return any_missing


_NO_VALUES = np.empty((0, 0))


class SparseBlocks:
    """Blocks of up to `longest` rows of a CSR matrix with no duplicates and no categories, which need no surrogates."""

    def __init__(self, model: Model, matrix: Any) -> None:
        self._trees, self._handle, self._own = model.trees, handle_of(model), threading.local()
        arrays = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, np.float64)
        self._rows = SparseRows(*(np.require(array, dtype, "CAW") for array, dtype in arrays))
        trees, row_lines = model.trees, 2 * max(int(np.diff(matrix.indptr).max()), 1)
        most_rows = max(MOST_BLOCK_KEYS // trees.n_inputs, math.isqrt(MOST_BLOCK_KEYS // row_lines), 1)
        self.longest = min(max(FEWEST_BLOCK_ROWS, BLOCK_KEYS // trees.n_inputs), TILE, most_rows)
        self._pitch = -(-self.longest // WIDTH) * WIDTH
        ranks_of_zero = np.diff(np.append(0, np.cumsum(trees.fine_thresholds < 0))[trees.fine_start])
        self._zero_keys, lines = np.unique(np.append([0, ZERO_KEY], ranks_of_zero), return_inverse=True)
        repeats = np.append([1, trees.n_features], np.ones_like(ranks_of_zero))
        self._zero_starts = (lines * self._pitch).astype(np.uint32).repeat(repeats)
        self._most_lines = len(self._zero_keys) + min(trees.n_inputs, row_lines * self.longest)

    def _new_tile(self) -> Tile:
        keys, n_shared = np.empty((self._most_lines, self._pitch), np.uint32), len(self._zero_keys)
        keys[:n_shared] = self._zero_keys[:, None]
        starts, owners = self._zero_starts, np.empty(self._most_lines, np.int32)
        return Tile(keys.ravel(), self._pitch, n_shared, starts.copy(), starts, owners, np.zeros(1, np.int64))

    def __call__(self, span: tuple[int, int]) -> Block:
        """It is valid until this thread asks for the next."""
        if not hasattr(self._own, "tile"):
            self._own.tile = self._new_tile()
        tile, input_mask = self._own.tile, (1 << self._trees.input_bits) - 1
        way = GENERAL if _fill_tile(self._handle, self._rows, *span, tile) or self._trees.is_wide else PLAIN
        return Block(way, _NO_VALUES, tile.keys, tile.line_starts, span[1] - span[0], 0, 0, input_mask)
