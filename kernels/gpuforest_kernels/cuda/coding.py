"""Coding the training matrix on a GPU."""

from typing import Any

import cupy
import numpy as np

from ..columns import Bins, assemble, column_stride, value_counts, value_starts
from ..cpu.runtime import spans
from ..rules.codes import entries_per_code, first_rank, last_code_within
from ..rules.primitives import choose, float_bits
from ..tables import MAX_CODES, NARROW_CODES, Array, Coded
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
def write_values(coded: Coded, distinct: Array, distinct_start: Array, blocks_per_column: int) -> None:
    """A block owns 256 codes of one column, and a thread one."""
    column = block_number() // blocks_per_column
    code = (block_number() - column * blocks_per_column) * THREADS + thread_number()
    if code < coded.missing_code[column]:
        first, entries = distinct_start[column], entries_per_code(coded.missing_code[column])
        n_distinct, entry = distinct_start[column + 1] - first, coded.value_start[column] + code * entries
        coded.values[entry + entries - 1] = np.float64(distinct[first + first_rank(code + 1, n_distinct) - 1])
        coded.values[entry] = np.float64(distinct[first + first_rank(code, n_distinct)])


@kernel(THREADS)
def write_codes(coded: Coded, columns: Array, n_rows: int, blocks_per_column: int) -> None:
    """A block owns 256 rows of one column, and a thread one."""
    column = block_number() // blocks_per_column
    row = (block_number() - column * blocks_per_column) * THREADS + thread_number()
    if row < n_rows:
        value, code = np.float64(columns[column * n_rows + row]), np.int64(coded.missing_code[column])
        if value == value:
            code = last_code_within(coded, column, value, 0, code - 1)
        if coded.n_codes[column] > NARROW_CODES:
            coded.wide[column * coded.stride + row] = code
        else:
            coded.narrow[2 * column * coded.stride + row] = code


def _as_columns(block: Any, dtype: np.dtype, n_threads: int) -> Array:
    columns = cupy.empty(block.shape[::-1], dtype)
    for first, end, rows in row_blocks(block, dtype, block.shape[0], n_threads):
        columns[:, first:end] = rows.T
    return columns


def _groups(matrix: Any) -> list[tuple[int, int]]:
    most = MOST_VALUES if isinstance(matrix, np.ndarray | cupy.ndarray) else MOST_LAZY_VALUES
    return spans(matrix.shape[1], min(most, free_bytes() // BYTES_PER_VALUE) // matrix.shape[0])


def _encode_group(block: Any, dtype: np.dtype, wide: Array, n_threads: int) -> tuple[np.ndarray, np.ndarray, Array]:
    """Fill `wide`. Returns the columns' numbers of codes and of present codes, and their values."""
    n_rows, n_columns = block.shape
    columns = _as_columns(block, dtype, n_threads)
    ordered = cupy.empty(columns.shape, np.int32 if dtype == np.float32 else np.int64)
    missing = int(np.iinfo(ordered.dtype).max)
    write_sortable.over(columns.size, columns, columns.size, missing, ordered)
    for part in ordered if n_rows >= LONG_COLUMN else [ordered]:
        part.sort()
    new = ordered != missing
    new[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    n_distinct, any_missing = new.sum(axis=1).get(), (ordered[:, -1] == missing).get()
    missing_code = np.minimum(n_distinct, MAX_CODES).astype(np.int32)
    n_codes = missing_code + any_missing
    values = cupy.empty(int(value_counts(missing_code).sum()), np.float64)
    group = assemble(cupy, wide, n_codes, missing_code, values, np.zeros(n_columns, bool))
    distinct_start = cupy.asarray(np.concatenate([[0], np.cumsum(n_distinct)]))
    distinct = ordered[new]
    distinct[...] = cupy.where(distinct < 0, distinct ^ missing, distinct)
    blocks = -(-int(missing_code.max()) // THREADS)
    write_values(n_columns * blocks, group, distinct.view(dtype), distinct_start, blocks)
    blocks = -(-n_rows // THREADS)
    write_codes(n_columns * blocks, group, columns, n_rows, blocks)
    return n_codes, missing_code, values


def encode(matrix: Any, dtype: np.dtype, categorical: np.ndarray, n_threads: int) -> Coded:
    """Code a matrix whose slices are host or device arrays that cast exactly to the float type `dtype`."""
    n_rows, n_features = matrix.shape
    wide = cupy.empty((n_features, column_stride(n_rows)), np.uint16)
    groups = _groups(matrix)
    parts = [_encode_group(matrix[:, first:end], dtype, wide[first:end], n_threads) for first, end in groups]
    n_codes, missing_code, values = zip(*parts, strict=True)
    return assemble(
        cupy, wide, np.concatenate(n_codes), np.concatenate(missing_code), cupy.concatenate(values), categorical
    )


def recode(matrix: Any, dtype: np.dtype, bins: Bins) -> np.ndarray:
    """As `cpu.coding.recode`."""
    n_rows, n_features = matrix.shape
    wide, values = cupy.empty((n_features, column_stride(n_rows)), np.uint16), cupy.asarray(bins.values)
    starts, blocks = value_starts(bins.missing_code), -(-n_rows // THREADS)
    for first, end in _groups(matrix):
        counts = bins.n_codes[first:end], bins.missing_code[first:end]
        group = assemble(cupy, wide[first:end], *counts, values[int(starts[first]) :], np.zeros(end - first, bool))
        write_codes((end - first) * blocks, group, _as_columns(matrix[:, first:end], dtype, 1), n_rows, blocks)
    return wide.get()
