"""Coding the training matrix on the CPU."""

from typing import Any

import numpy as np

from ..columns import Bins, assemble, column_stride, value_starts
from ..rules import inlined
from ..rules.codes import entries_per_code, first_rank
from ..rules.primitives import choose
from ..tables import MAX_CODES, NARROW_CODES, Coded
from .lanes import offset, pointers
from .runtime import in_threads, kernel, read_only, spans

# Columns are copied and sorted in blocks of about this many values, and at least half a cache line across, unless
# that makes a block so large that the threads together would hold much of the matrix as floats.
BLOCK_VALUES = 1 << 17
FEWEST_BYTES = 32
MOST_BLOCK_VALUES = 1 << 23
MOST_RESERVED_VALUES = 1 << 27
# Rows that search a table in step, so that their loads overlap.
TILE = 256


@kernel
def _transpose(block: np.ndarray, columns: np.ndarray) -> None:
    n_rows, n_columns = block.shape
    for first in range(0, n_rows, TILE):
        for column in range(n_columns):
            for row in range(np.uint64(first), np.uint64(min(first + TILE, n_rows))):
                columns[np.uint64(column), row] = block[row, np.uint64(column)]


@inlined
def write_codes(
    raw: Any, n_rows: int, lowest: Any, n_codes: int, missing_code: int, wide: Any, narrow: Any, found: Any
) -> None:
    """Give each value the last code whose `lowest` value is at most that."""
    for first in range(0, n_rows, TILE):
        count, tile = min(TILE, n_rows - first), offset(raw, first)
        for i in range(count):
            found[i] = 0
        span = missing_code
        while span > 1:
            half = span >> 1
            for i in range(count):
                found[i] += choose(lowest[found[i] + half] <= tile[i], half, 0)
            span -= half
        for i in range(count):
            code = choose(tile[i] == tile[i], found[i], missing_code)
            if n_codes > NARROW_CODES:
                wide[first + i] = code
            else:
                narrow[first + i] = code


@kernel
def _encode_columns(
    columns: np.ndarray,
    ordered: np.ndarray,
    wide: np.ndarray,
    narrow: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Code `columns`, given each one sorted. Fills `counts` with codes in all and codes of present values.

    Returns the number of `values` written. `ordered` is used up.
    """
    n_columns, n_rows = columns.shape
    n_values = 0
    found, table = pointers(scratch), pointers(values)
    for column in range(n_columns):
        distinct, raw = offset(pointers(ordered), column * n_rows), offset(pointers(columns), column * n_rows)
        n_present = n_rows
        while n_present > 0 and distinct[n_present - 1] != distinct[n_present - 1]:
            n_present -= 1
        n_distinct, previous = min(n_present, 1), distinct[0]
        for row in range(1, n_present):
            value = distinct[row]
            distinct[n_distinct] = value
            n_distinct += value != previous
            previous = value
        missing_code = min(n_distinct, MAX_CODES)
        entries = entries_per_code(missing_code)
        for code in range(missing_code):
            table[n_values + entries - 1] = distinct[first_rank(code + 1, n_distinct) - 1] + 0.0
            distinct[code] = distinct[first_rank(code, n_distinct)]
            table[n_values] = distinct[code] + 0.0
            n_values += entries
        n_codes = missing_code + (n_present < n_rows)
        counts[0, column], counts[1, column] = n_codes, missing_code
        wide_codes = offset(pointers(wide), column * wide.shape[1])
        narrow_codes = offset(pointers(narrow), column * narrow.shape[1])
        write_codes(raw, n_rows, distinct, n_codes, missing_code, wide_codes, narrow_codes, found)
    return n_values


def _as_columns(block: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if block.dtype == dtype and block.flags.aligned and block.strides[0] > block.strides[1] > 0:
        columns = np.empty(block.shape[::-1], dtype)
        _transpose(read_only(block), columns)
        return columns
    return np.ascontiguousarray(block.T, dtype)


def _block_width(n_rows: int, dtype: np.dtype) -> int:
    return max(BLOCK_VALUES // n_rows, min(FEWEST_BYTES // dtype.itemsize, MOST_BLOCK_VALUES // n_rows))


def encode(matrix: Any, dtype: np.dtype, categorical: np.ndarray, n_threads: int) -> Coded:
    """Code a matrix whose slices are arrays that cast exactly to the float type `dtype`."""
    n_rows, n_features = matrix.shape
    wide = np.empty((n_features, column_stride(n_rows)), np.uint16)

    def encode_span(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        columns = _as_columns(matrix[:, span[0] : span[1]], dtype)
        codes = wide[span[0] : span[1]]
        counts = np.empty((2, len(codes)), np.int32)
        values = np.empty(len(codes) * (n_rows if n_rows < MAX_CODES else 2 * MAX_CODES))
        scratch = np.empty(TILE, np.int32)
        n_values = _encode_columns(
            read_only(columns), np.sort(columns), codes, codes.view(np.uint8), counts, values, scratch
        )
        return counts, values[:n_values]

    longest = _block_width(n_rows, dtype)
    if n_rows * n_features > BLOCK_VALUES:
        longest = min(longest, -(-n_features // n_threads))
    blocks = spans(n_features, longest, n_threads)
    counts: list[np.ndarray] = []
    values, n_values = np.empty(0), 0
    # Each block's values join the table as they come: in a wide table they are the bulk of a fit's memory.
    for block_counts, part in in_threads(encode_span, blocks, n_threads):
        if not counts:
            values = np.empty(min(len(part) * len(blocks) * 9 // 8, MOST_RESERVED_VALUES))
        if n_values + len(part) > len(values):
            values.resize(n_values + len(part), refcheck=False)
        values[n_values : n_values + len(part)] = part
        counts.append(block_counts)
        n_values += len(part)
    n_codes, missing_code = np.concatenate(counts, axis=1)
    return assemble(np, wide, n_codes, missing_code, values[:n_values], categorical)


@kernel
def _recode_column(
    column: np.ndarray,
    lowest: np.ndarray,
    n_codes: int,
    missing_code: int,
    wide: np.ndarray,
    narrow: np.ndarray,
    scratch: np.ndarray,
) -> None:
    raw, found = pointers(column), pointers(scratch)
    write_codes(raw, len(column), pointers(lowest), n_codes, missing_code, pointers(wide), pointers(narrow), found)


def recode(matrix: Any, dtype: np.dtype, bins: Bins) -> np.ndarray:
    """uint16 (features, stride), on the host: the codes of some rows of the table that `bins` were found for."""
    n_rows, n_features = matrix.shape
    wide, scratch = np.empty((n_features, column_stride(n_rows)), np.uint16), np.empty(TILE, np.int32)
    starts = value_starts(bins.missing_code)
    for first, end in spans(n_features, _block_width(n_rows, dtype)):
        for feature, column in enumerate(read_only(_as_columns(matrix[:, first:end], dtype)), first):
            n_codes, missing_code, codes = int(bins.n_codes[feature]), int(bins.missing_code[feature]), wide[feature]
            lowest = bins.values[starts[feature] :: entries_per_code(missing_code)][:missing_code].copy()
            _recode_column(column, lowest, n_codes, missing_code, codes, codes.view(np.uint8), scratch)
    return wide
