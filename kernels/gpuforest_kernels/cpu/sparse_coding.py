"""Coding only the stored entries of a sparse matrix. They get the codes that the dense matrix would."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import NARROW_CODES, Array, CodedMatrix
from ..host.bins import NO_LOW_BITS, Bins, assemble, bins_of
from ..jit.lanes import WIDTH
from .coding import encode


class Entries(NamedTuple):
    """The stored entries, once by column and once by row."""

    column_start: Array  # int64 (features + 1,)
    column_rows: Array  # int32
    column_codes: Array  # uint16
    row_start: Array  # int64 (rows + 1,)
    row_features: Array  # int32, padded for lanes
    row_codes: Array  # uint16
    zero_codes: Array  # uint16 (features,): the code of the entries that are not stored
    column_low_bits: Array  # uint16, and like the next only read for long features
    zero_low_bits: Array  # uint16 (features,)
    per_row: int  # the mean number of entries, rounded up


class SparseCodedMatrix(NamedTuple):
    bins: CodedMatrix  # with no rows
    entries: Entries


def has_stored_form(matrix: Any) -> bool:
    """Whether a matrix offers `stored("csr")` and `stored("csc")`, SciPy matrices, in place of its dense slices."""
    return getattr(matrix, "has_stored_form", False)


def encode_sparse(matrix: Any, dtype: np.dtype, n_threads: int) -> SparseCodedMatrix:
    """Code a SciPy CSC matrix that has no duplicate entries, and no categorical columns."""
    (n_rows, n_features), starts = matrix.shape, matrix.indptr.astype(np.int64)
    counts = np.diff(starts)
    # The first of each pair is for the codes, and the second for the low bits.
    codes, zero_codes = np.zeros((2, starts[-1]), np.uint16), np.zeros((2, n_features), np.uint16)
    counted, value_start = np.zeros((3, n_features), np.int32), np.zeros(n_features, np.int64)
    # A column with no entries has one code, for the first of the values.
    counted[:2], values = 1, [np.zeros(1, dtype)]
    filled = np.flatnonzero(counts)
    # Columns of a like length are padded with zeros into a small dense matrix, which has the same distinct values.
    heights = np.minimum(np.left_shift(1, np.frexp(counts[filled])[1], dtype=np.int64), n_rows)
    for height in np.unique(heights):
        features = filled[heights == height]
        is_stored = np.arange(height) < counts[features, None]
        places = (starts[features, None] + np.arange(height))[is_stored]
        columns = np.zeros(is_stored.shape, dtype)
        columns[is_stored] = matrix.data[places]
        part = encode(columns.T, dtype, np.zeros(len(features), int), n_threads)
        wide, narrow = part.wide.reshape(-1, part.stride), part.narrow.reshape(-1, 2 * part.stride)
        bins = bins_of(part, np.asarray)
        padded = np.where(bins.n_codes[:, None] > NARROW_CODES, wide[:, :height], narrow[:, :height])
        codes[0][places], zero_codes[0][features] = padded[is_stored], padded[:, -1]
        for column in np.flatnonzero(bins.low_bits):
            feature = features[column]
            planes = part.low.reshape(-1, height)[slice(*part.low_plane[column : column + 2])]
            low_bits = 256 ** np.arange(len(planes)) @ planes
            codes[1, starts[feature] : starts[feature + 1]] = low_bits[: counts[feature]]
            zero_codes[1, feature] = low_bits[-1]
        counted[:, features], value_start[features] = bins[:3], part.value_start + sum(map(len, values))
        values.append(bins.values)
    no_rows = np.empty((n_features, 0), np.uint16)
    coded = assemble(
        np, no_rows, NO_LOW_BITS, Bins._make([*counted, np.concatenate(values)]), np.zeros(n_features, bool)
    )
    by_row = type(matrix)((codes[0], matrix.indices, matrix.indptr), matrix.shape).tocsr()
    entries = Entries(
        *(starts, matrix.indices.astype(np.int32), codes[0]),
        *(by_row.indptr.astype(np.int64), np.pad(by_row.indices.astype(np.int32, copy=False), (0, WIDTH)), by_row.data),
        *(zero_codes[0], codes[1], zero_codes[1], -(-int(starts[-1]) // n_rows)),
    )
    return SparseCodedMatrix(coded._replace(value_start=value_start), entries)
