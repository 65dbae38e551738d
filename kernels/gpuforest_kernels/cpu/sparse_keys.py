"""Turning the rows of a sparse matrix into keys, at the cost of their stored entries.

A thread keeps one tile that holds the keys of zeros. It writes a block's entries into it, and later takes them out.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, Model
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset
from ..rules.codes import count_below
from ..rules.primitives import choose
from ..rules.routing import fine_key, key_of
from .handles import handle_of, trees_at
from .keys import GENERAL, PLAIN, Block, pitch_of


class SparseRows(NamedTuple):
    """A CSR matrix in the types that the kernel is compiled for."""

    starts: Array  # int64 (rows + 1,)
    features: Array  # int32
    values: Array  # float64


@kernel
def _write_entries(handle: np.ndarray, rows: SparseRows, first: int, end: int, erase: bool, tile: np.ndarray) -> bool:
    """Write the keys of these rows' entries, or of zeros, to `tile` (inputs, pitch). Returns whether any is missing."""
    trees, pitch, any_missing = trees_at(pointers(handle)), tile.shape[1], False
    n_fine = trees.n_inputs - 1 - trees.n_features
    for row in range(first, end):
        keys = offset(pointers(tile), row - first)
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            feature, value = np.int64(rows.features[entry]), choose(erase, 0.0, rows.values[entry])
            keys[(1 + feature) * pitch] = key_of(value)
            any_missing |= value != value
            fine = count_below(trees.fine_features, 0, n_fine, feature)
            if fine < n_fine and trees.fine_features[fine] == feature:
                keys[(1 + trees.n_features + fine) * pitch] = fine_key(trees, fine, value)
    return any_missing


_NO_VALUES = np.empty((0, 0))


class SparseBlocks:
    """Blocks of up to `longest` rows, a tile at most, of a CSR matrix with no duplicates and no categories."""

    def __init__(self, model: Model, matrix: Any, longest: int) -> None:
        trees, self._handle, self._own = model.trees, handle_of(model), threading.local()
        self._is_wide = trees.is_wide
        self._pitch, self._input_mask = pitch_of(longest), (1 << trees.input_bits) - 1
        arrays = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, np.float64)
        self._rows = SparseRows(*(np.require(array, dtype, "CAW") for array, dtype in arrays))
        self._zeros, every = np.zeros((trees.n_inputs, 1), np.uint32), np.arange(trees.n_features, dtype=np.int32)
        full_row = SparseRows(np.array([0, len(every)], np.int64), every, np.zeros(len(every)))
        _write_entries(self._handle, full_row, 0, 1, False, self._zeros)

    def __call__(self, span: tuple[int, int]) -> Block:
        """It is valid until this thread asks for the next."""
        own = self._own
        if hasattr(own, "written"):
            _write_entries(self._handle, self._rows, *own.written, True, own.tile)
        else:
            own.tile = self._zeros.repeat(self._pitch, axis=1)
        own.written = span
        any_missing = _write_entries(self._handle, self._rows, *span, False, own.tile)
        way = GENERAL if any_missing or self._is_wide else PLAIN
        return Block(way, _NO_VALUES, own.tile.ravel(), span[1] - span[0], self._pitch, 0, self._input_mask)
