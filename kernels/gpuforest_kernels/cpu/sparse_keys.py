"""Turning the rows of a sparse matrix into keys, at the cost of their stored entries.

A thread keeps one tile that holds the keys of zeros. It writes a block's entries into it, and later takes them out.
"""

import threading
from typing import Any

import numpy as np

from ..rules.codes import count_below
from ..rules.routing import fine_key, key_of
from ..tables import Model
from .handles import handle_of, trees_at
from .keys import GENERAL, PLAIN, Block, pitch_of
from .lanes import offset, pointers
from .runtime import kernel


@kernel
def _write_entries(
    handle: np.ndarray, starts: np.ndarray, features: np.ndarray, values: np.ndarray, tile: np.ndarray
) -> None:
    """`tile` is (inputs, pitch)."""
    trees, pitch = trees_at(pointers(handle)), tile.shape[1]
    n_fine = trees.n_inputs - 1 - trees.n_features
    for row in range(len(starts) - 1):
        keys = offset(pointers(tile), row)
        for entry in range(starts[row], starts[row + 1]):
            feature = np.int64(features[entry])
            keys[(1 + feature) * pitch] = key_of(values[entry])
            fine = count_below(trees.fine_features, 0, n_fine, feature)
            if fine < n_fine and trees.fine_features[fine] == feature:
                keys[(1 + trees.n_features + fine) * pitch] = fine_key(trees, fine, values[entry])


class SparseBlocks(threading.local):
    """Blocks of up to `longest` rows, a tile at most, of a CSR matrix with no duplicates and no categories."""

    def __init__(self, model: Model, matrix: Any, longest: int) -> None:
        self._trees, self._handle, self._matrix = model.trees, handle_of(model), matrix
        self._tile, self._pitch, self._written = np.empty((0, 0), np.uint32), pitch_of(longest), (0, 0)

    def __call__(self, span: tuple[int, int]) -> Block:
        """It is valid until this thread asks for the next."""
        trees, (first, end) = self._trees, self._matrix.indptr[list(span)]
        if not len(self._tile):
            zeros, every = np.zeros((trees.n_inputs, 1), np.uint32), np.arange(trees.n_features, dtype=np.int32)
            _write_entries(self._handle, np.array([0, len(every)]), every, np.zeros(len(every)), zeros)
            self._tile = zeros.repeat(self._pitch, axis=1)
        self._write(self._written, 0.0)
        self._write(span, values := self._matrix.data[first:end])
        self._written, way = span, GENERAL if np.isnan(values).any() else PLAIN
        return Block(
            way, np.empty((0, 0)), self._tile.ravel(), span[1] - span[0], self._pitch, 0, (1 << trees.input_bits) - 1
        )

    def _write(self, span: tuple[int, int], values: Any) -> None:
        starts = self._matrix.indptr[span[0] : span[1] + 1].astype(np.int64)
        features = self._matrix.indices[starts[0] : starts[-1]].astype(np.int32)
        _write_entries(
            self._handle, starts - starts[0], features, np.full(len(features), values, np.float64), self._tile
        )
