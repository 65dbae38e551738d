"""The sparse columns of a pandas frame, which are never made dense together."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .arrays import HostArray, LazySlices, SparseSlices
from .columns import Column
from .matrix import FLOAT32, FLOAT64, Matrix, is_exact

# With a larger share of its cells stored, a matrix is smaller as a dense one.
MOST_STORED = 0.25


class SparseColumn(NamedTuple):
    """Numbers that float64 holds. A row that is not listed has zero."""

    values: np.ndarray
    rows: np.ndarray  # ascending
    n_rows: int

    def take(self, rows: np.ndarray) -> "SparseColumn":
        """`rows` must be ascending."""
        places = np.searchsorted(rows, self.rows)
        kept = rows.take(places, mode="clip") == self.rows
        return SparseColumn(self.values[kept], places[kept], len(rows))

    def dense(self) -> Column:
        values = np.zeros(self.n_rows, self.values.dtype)
        values[self.rows] = self.values
        return Column(values)


def are_mostly_zeros(columns: list[Column | SparseColumn]) -> bool:
    stored = sum(len(each.rows) / each.n_rows if isinstance(each, SparseColumn) else 1 for each in columns)
    return stored <= MOST_STORED * len(columns)


def sparse_matrix(columns: Iterable[SparseColumn | np.ndarray], n_rows: int, has_levels: bool) -> Matrix:
    """The matrix of some columns, each sparse or with a number for every row."""
    from scipy.sparse import csc_array

    entries = [
        each[:2] if isinstance(each, SparseColumn) else (each[each != 0], np.flatnonzero(each)) for each in columns
    ]
    values, rows = zip(*entries, strict=True)
    data, starts = np.concatenate(values, dtype=FLOAT64), np.cumsum([0, *map(len, rows)])
    with np.errstate(over="ignore"):
        narrow = data.astype(FLOAT32)
    dtype = FLOAT32 if is_exact(narrow, data) else FLOAT64
    stored = csc_array((data.astype(dtype, copy=False), np.concatenate(rows), starts), (n_rows, len(rows)))
    nothing_recoded = np.empty(0, np.intp), np.empty((0, n_rows), np.uint16)
    slices = LazySlices(HostArray(SparseSlices(stored)), stored.shape, dtype, None, *nothing_recoded, has_levels)
    return Matrix(slices, dtype, None)
