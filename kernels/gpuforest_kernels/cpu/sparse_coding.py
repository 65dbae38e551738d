"""Coding only the stored entries of a sparse matrix. They get the codes that the dense matrix would."""

from typing import Any, NamedTuple

import numpy as np

from ..columns import assemble
from ..tables import NARROW_CODES, Array, Coded
from .coding import encode


class Entries(NamedTuple):
    """The stored entries, once by column and once by row."""

    column_start: Array  # int64 (features + 1,)
    column_rows: Array  # int32
    column_codes: Array  # uint16
    row_start: Array  # int64 (rows + 1,)
    row_features: Array  # int32
    row_codes: Array  # uint16
    zero_codes: Array  # uint16 (features,): the code of the entries that are not stored
    per_row: int  # the mean number of entries, rounded up


class SparseCoded(NamedTuple):
    bins: Coded  # with no rows
    entries: Entries


def has_stored_form(matrix: Any) -> bool:
    """Whether a matrix offers `stored("csr")` and `stored("csc")`, SciPy matrices, in place of its dense slices."""
    return getattr(matrix, "has_stored_form", False)


def encode_sparse(matrix: Any, dtype: np.dtype, n_threads: int) -> SparseCoded:
    """Code a SciPy CSC matrix that has no duplicate entries, and no categorical columns."""
    (n_rows, n_features), starts = matrix.shape, matrix.indptr.astype(np.int64)
    counts = np.diff(starts)
    codes, zero_codes = np.empty(starts[-1], np.uint16), np.empty(n_features, np.uint16)
    no_rows, numeric = np.empty((n_features, 0), np.uint16), np.zeros(n_features, bool)
    n_codes, missing_code = np.zeros((2, n_features), np.int32)
    bins = assemble(np, no_rows, n_codes, missing_code, np.empty(0), numeric)
    values: list[np.ndarray] = []
    # Columns of a like length are padded with zeros into a small dense matrix, which has the same distinct values.
    heights = np.minimum(np.left_shift(1, np.frexp(counts)[1], dtype=np.int64), n_rows)
    for height in np.unique(heights):
        features = np.flatnonzero(heights == height)
        is_stored = np.arange(height) < counts[features, None]
        places = (starts[features, None] + np.arange(height))[is_stored]
        columns = np.zeros(is_stored.shape, dtype)
        columns[is_stored] = matrix.data[places]
        part = encode(columns.T, dtype, numeric[features], n_threads)
        wide, narrow = (each.reshape(len(features), -1)[:, :height] for each in (part.wide, part.narrow))
        padded = np.where(part.n_codes[:, None] > NARROW_CODES, wide, narrow)
        codes[places], zero_codes[features] = padded[is_stored], padded[:, -1]
        bins.n_codes[features], bins.missing_code[features] = part.n_codes, part.missing_code
        bins.value_start[features] = part.value_start + sum(map(len, values))
        values.append(part.values)
    by_row = type(matrix)((codes, matrix.indices, matrix.indptr), matrix.shape).tocsr()
    entries = Entries(
        *(starts, matrix.indices.astype(np.int32), codes),
        *(by_row.indptr.astype(np.int64), by_row.indices.astype(np.int32, copy=False), by_row.data),
        *(zero_codes, -(-len(codes) // n_rows)),
    )
    return SparseCoded(bins._replace(values=np.concatenate(values)), entries)
