"""Coding the training matrix on a GPU."""

from typing import Any

import cupy
import numpy as np

from ..arrays import NARROW_CODES, Array, CodedMatrix
from ..host.bins import Bins, assemble, column_stride
from ..jit.threads import spans
from ..model.slicing import starts_of
from ..rules.codes import count_low_bits, last_code_within, value_of_rank
from ..rules.primitives import choose, float_bits
from .runtime import free_bytes, kernel
from .threads import block_number, grid_thread, thread_number
from .transfer import row_blocks

THREADS = 256
# Columns are coded in groups. A value takes up to this many bytes meanwhile: its copies, the sort's, a mask and a scan.
BYTES_PER_VALUE = 64
MOST_VALUES = 1 << 28
# A group of a sparse matrix is made dense on the host first.
MOST_LAZY_VALUES = 1 << 24
# From here on, one sort a column beats a segmented sort.
LONG_COLUMN = 1 << 17


@kernel(THREADS)
def write_sortable(columns: Array, count: int, missing: int, out: Array) -> None:
    """A thread owns a value, and writes an integer that sorts as it does, or for NaN the highest one, `missing`.

    CuPy's floats will not do: its sort puts a NaN with the sign bit first, and its comparisons take denormals for zero.
    """
    index = grid_thread()
    if index < count:
        value = columns[index]
        bits = choose(value == 0, 0, np.int64(float_bits(value)))
        out[index] = choose(value != value, missing, choose(bits < 0, bits ^ missing, bits))


@kernel(THREADS)
def write_values(
    distinct: Array, distinct_start: Array, value_start: Array, categorical: Array, blocks_per_column: int, out: Array
) -> None:
    """A block owns 256 ranks of one column, and a thread one. The last value is repeated to fill the column's room."""
    column = block_number() // blocks_per_column
    rank = (block_number() - column * blocks_per_column) * THREADS + thread_number()
    if value_start[column] + rank < value_start[column + 1]:
        if categorical[column]:
            out[value_start[column] + rank] = np.float32(rank)
        else:
            out[value_start[column] + rank] = distinct[
                min(distinct_start[column] + rank, distinct_start[column + 1] - 1)
            ]


@kernel(THREADS)
def write_codes(coded: CodedMatrix, columns: Array, n_rows: int, blocks_per_column: int) -> None:
    """A block owns 256 rows of one column, and a thread one."""
    column = block_number() // blocks_per_column
    row = (block_number() - column * blocks_per_column) * THREADS + thread_number()
    if row < n_rows:
        value, code = np.float64(columns[column * n_rows + row]), np.int64(coded.missing_code[column])
        n_low_bits, low = np.int64(coded.low_bits[column]), 0
        if value == value:
            code = last_code_within(coded, column, value, 0, code - 1)
            for bit in range(n_low_bits):
                further = low + (1 << (n_low_bits - 1 - bit))
                low = choose(value_of_rank(coded, column, (code << n_low_bits) + further) <= value, further, low)
        if coded.n_codes[column] > NARROW_CODES:
            coded.wide[column * coded.stride + row] = code
        else:
            coded.narrow[2 * column * coded.stride + row] = code
        for plane in range((n_low_bits + 7) >> 3):
            coded.low[(coded.low_plane[column] + plane) * n_rows + row] = low >> (8 * plane)


def _as_columns(block: Any, dtype: np.dtype, n_threads: int) -> Array:
    columns = cupy.empty(block.shape[::-1], dtype)
    for first, end, rows in row_blocks(block, dtype, block.shape[0], n_threads):
        columns[:, first:end] = rows.T
    return columns


def _groups(matrix: Any) -> list[tuple[int, int]]:
    most = MOST_VALUES if isinstance(matrix, np.ndarray | cupy.ndarray) else MOST_LAZY_VALUES
    return spans(matrix.shape[1], min(most, free_bytes() // BYTES_PER_VALUE) // matrix.shape[0])


def _code_group(columns: Array, bins: Bins, wide: Array) -> Array:
    """Fill `wide`, and return the planes of low bits."""
    (n_columns, n_rows), blocks = columns.shape, -(-columns.shape[1] // THREADS)
    low = cupy.empty((int(bins.low_planes()[-1]), n_rows), np.uint8)
    write_codes(n_columns * blocks, assemble(cupy, wide, low, bins, np.zeros(n_columns, bool)), columns, n_rows, blocks)
    return low


def _find_bins(columns: Array, n_levels: np.ndarray) -> Bins:
    (n_columns, n_rows), dtype = columns.shape, columns.dtype
    ordered = cupy.empty(columns.shape, np.int32 if dtype == np.float32 else np.int64)
    missing = int(np.iinfo(ordered.dtype).max)
    write_sortable.over(columns.size, columns, columns.size, missing, ordered)
    for part in ordered if n_rows >= LONG_COLUMN else [ordered]:
        part.sort()
    new = ordered != missing
    new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    n_distinct, any_missing = new.sum(axis=1).get(), (ordered[:, -1] == missing).get()
    low_bits = np.array([count_low_bits(count) for count in n_distinct.tolist()], np.int32)
    missing_code = np.maximum(-(-n_distinct >> low_bits), n_levels).astype(np.int32)
    counts = missing_code.astype(np.int64) << low_bits
    values, distinct = cupy.empty(int(counts.sum()), dtype), ordered[new]
    distinct[...] = cupy.where(distinct < 0, distinct ^ missing, distinct)
    blocks, starts = -(-int(counts.max()) // THREADS), (cupy.asarray(starts_of(each)) for each in (n_distinct, counts))
    write_values(
        n_columns * blocks, distinct.view(dtype), *starts, cupy.asarray(n_levels > 0, np.int32), blocks, values
    )
    return Bins(missing_code + any_missing, missing_code, low_bits, values)


def encode(matrix: Any, dtype: np.dtype, n_levels: np.ndarray, n_threads: int) -> CodedMatrix:
    """As `Backend.encode`, but slices may also be device arrays."""
    n_rows, n_features = matrix.shape
    wide, parts, planes = cupy.empty((n_features, column_stride(n_rows)), np.uint16), [], []
    for first, end in _groups(matrix):
        columns = _as_columns(matrix[:, first:end], dtype, n_threads)
        parts.append(_find_bins(columns, n_levels[first:end]))
        planes.append(_code_group(columns, parts[-1], wide[first:end]))
        del columns
    *counts, values = zip(*parts, strict=True)
    bins = Bins._make([*map(np.concatenate, counts), cupy.concatenate(values)])
    return assemble(cupy, wide, cupy.concatenate(planes), bins, n_levels > 0)


def recode(matrix: Any, dtype: np.dtype, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """As `Backend.recode`."""
    n_rows, n_features = matrix.shape
    wide = cupy.empty((n_features, column_stride(n_rows)), np.uint16)
    bins = bins._replace(values=cupy.asarray(bins.values))
    planes = [
        _code_group(_as_columns(matrix[:, first:end], dtype, 1), bins.select(first, end), wide[first:end]).get()
        for first, end in _groups(matrix)
    ]
    return wide.get(), np.concatenate(planes)
