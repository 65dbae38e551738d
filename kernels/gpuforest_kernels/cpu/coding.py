"""Coding the training matrix on the CPU."""

from typing import Any

import numpy as np

from ..arrays import NARROW_CODES, CodedMatrix
from ..host.bins import Bins, assemble, column_stride
from ..jit.bundles import pointers
from ..jit.compiling import kernel, read_only
from ..jit.lanes import WIDTH, load, load_at, offset, store, viewed_as
from ..jit.threads import in_threads, spans
from ..rules import inlined
from ..rules.codes import count_low_bits
from ..rules.primitives import choose
from ..rules.routing import ZERO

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
def _narrow_down(tile: Any, count: int, table: Any, span: int, found: Any) -> None:
    """Move each of `found` on to the last of the next `span` entries of `table` that is at most its value."""
    while span > 1:
        half = span >> 1
        for i in range(0, count, WIDTH):
            is_within = load_at(offset(table, half), offset(found, i)) <= load(tile, i)
            store(found, i, load(found, i) + choose(is_within, np.int32(half), np.int32(0)))
        span -= half


@kernel
def _list_values(ordered: np.ndarray, n_levels: np.ndarray, counts: np.ndarray, values: np.ndarray) -> int:
    """Fill in the `Bins` of sorted columns: `counts` with the first three fields. Returns the number of values."""
    n_columns, n_rows = ordered.shape
    n_values = 0
    for column in range(n_columns):
        own, table, n_present = offset(pointers(ordered), column * n_rows), offset(pointers(values), n_values), n_rows
        while n_present > 0 and own[n_present - 1] != own[n_present - 1]:
            n_present -= 1
        n_distinct, table[0] = min(n_present, 1), own[0] + ZERO
        for first in range(1, n_present, WIDTH):
            end = min(first + WIDTH, n_present)
            for row in range(first, choose(own[end - 1] == own[first - 1], first, end)):
                table[n_distinct] = own[row] + ZERO
                n_distinct += own[row] != own[row - 1]
        for level in range(n_levels[column]):
            table[level], n_distinct = level, level + 1
        n_low_bits = count_low_bits(n_distinct)
        missing_code = (n_distinct + (1 << n_low_bits) - 1) >> n_low_bits
        for rank in range(n_distinct, missing_code << n_low_bits):
            table[rank] = table[n_distinct - 1]
        counts[0, column], counts[1, column] = missing_code + (n_present < n_rows), missing_code
        counts[2, column] = n_low_bits
        n_values += missing_code << n_low_bits
    return n_values


@kernel
def _write_codes(
    columns: np.ndarray, counts: np.ndarray, values: np.ndarray, wide: np.ndarray, low: np.ndarray, scratch: Any
) -> None:
    """Give each value the last rank whose value is at most that."""
    (n_columns, n_rows), table, plane = columns.shape, pointers(values), pointers(low)
    found, lowest, tile = pointers(scratch[0]), pointers(scratch[1]), pointers(scratch[2])
    for column in range(n_columns):
        n_codes, missing_code, n_low_bits = counts[0, column], counts[1, column], counts[2, column]
        # Side by side, the first values of a long feature's codes fit the cache.
        for code in range(missing_code):
            lowest[code] = table[code << n_low_bits]
        for first in range(0, n_rows, TILE):
            count, codes = min(TILE, n_rows - first), offset(pointers(wide), column * wide.shape[1])
            # Lanes would read past the end of the columns, so they get a copy.
            for i in range(count):
                tile[i] = pointers(columns)[column * n_rows + first + i]
            for i in range(0, count, WIDTH):
                store(found, i, 0)
            _narrow_down(tile, count, lowest, np.int64(missing_code), found)
            for i in range(count):
                code = choose(tile[i] == tile[i], found[i], missing_code)
                if n_codes > NARROW_CODES:
                    codes[first + i] = code
                else:
                    viewed_as(codes, np.uint8)[first + i] = code
            if n_low_bits > 0:
                for i in range(count):
                    found[i] <<= n_low_bits
                _narrow_down(tile, count, table, np.int64(1) << n_low_bits, found)
                for shift in range(0, n_low_bits, 8):
                    for i in range(count):
                        plane[(shift >> 3) * n_rows + first + i] = (found[i] & ((1 << n_low_bits) - 1)) >> shift
        table, plane = offset(table, missing_code << n_low_bits), offset(plane, (n_low_bits + 7) // 8 * n_rows)


def _code_block(columns: np.ndarray, bins: Bins, wide: np.ndarray) -> np.ndarray:
    """Fill `wide`, and return the planes of low bits."""
    low = np.empty((bins.low_planes()[-1], columns.shape[1]), np.uint8)
    scratch = (
        np.empty(TILE, np.int32),
        np.empty(bins.missing_code.max(), bins.values.dtype),
        np.zeros(TILE, columns.dtype),
    )
    _write_codes(read_only(columns), np.array(bins[:3]), bins.values, wide, low, scratch)
    return low


def _as_columns(block: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if block.dtype == dtype and block.flags.aligned and block.strides[0] > block.strides[1] > 0:
        columns = np.empty(block.shape[::-1], dtype)
        _transpose(read_only(block), columns)
        return columns
    return np.ascontiguousarray(block.T, dtype)


def _block_width(n_rows: int, dtype: np.dtype) -> int:
    return max(BLOCK_VALUES // n_rows, min(FEWEST_BYTES // dtype.itemsize, MOST_BLOCK_VALUES // n_rows))


def encode(matrix: Any, dtype: np.dtype, n_levels: np.ndarray, n_threads: int) -> CodedMatrix:
    """Code a matrix whose slices are arrays that cast exactly to the float type `dtype`.

    `n_levels` is 0 for a numeric feature. Each level's code is its number, even if the rows lack some.
    """
    n_rows, n_features = matrix.shape
    wide = np.empty((n_features, column_stride(n_rows)), np.uint16)

    def encode_span(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        columns = _as_columns(matrix[:, span[0] : span[1]], dtype)
        counts = np.empty((3, len(columns)), np.int32)
        levels = n_levels[span[0] : span[1]].astype(np.int64)
        values = np.empty(len(columns) * (n_rows + (1 << count_low_bits(n_rows))) + levels.sum(), dtype)
        values = values[: _list_values(np.sort(columns), levels, counts, values)]
        return counts, values, _code_block(columns, Bins._make([*counts, values]), wide[span[0] : span[1]])

    longest = _block_width(n_rows, dtype)
    if n_rows * n_features > BLOCK_VALUES:
        longest = min(longest, -(-n_features // n_threads))
    blocks = spans(n_features, longest, n_threads)
    counts: list[np.ndarray] = []
    planes: list[np.ndarray] = []
    values, n_values = np.empty(0, dtype), 0
    # Each block's values join the table as they come: in a wide table they are the bulk of a fit's memory.
    for block_counts, part, low in in_threads(encode_span, blocks, n_threads):
        if not counts:
            values = np.empty(min(len(part) * len(blocks) * 9 // 8, MOST_RESERVED_VALUES), dtype)
        if n_values + len(part) > len(values):
            values.resize(n_values + len(part), refcheck=False)
        values[n_values : n_values + len(part)] = part
        counts.append(block_counts)
        planes.append(low)
        n_values += len(part)
    return assemble(
        np, wide, np.concatenate(planes), Bins._make([*np.concatenate(counts, axis=1), values[:n_values]]), n_levels > 0
    )


def recode(matrix: Any, dtype: np.dtype, bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    """`CodedMatrix.wide` and `low`, with two axes and on the host, for some rows of the table that `bins` were found
    for.
    """
    n_rows, n_features = matrix.shape
    wide = np.empty((n_features, column_stride(n_rows)), np.uint16)
    planes = [
        _code_block(_as_columns(matrix[:, first:end], dtype), bins.select(first, end), wide[first:end])
        for first, end in spans(n_features, _block_width(n_rows, dtype))
    ]
    return wide, np.concatenate(planes)
