"""A second copy of the codes, row by row, for deep nodes.

Column by column, every code that a deep node reads is on a cache line of its own. Row by row, a subtree's rows are
fetched once, and then serve all its nodes and features from the cache. Short rows also show in one pass
which features are constant in a node, and give several features for the price of one load.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import NARROW_CODES, SMALL_NODE, Array, CodedMatrix
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import (
    QUAD,
    WIDTH,
    as_lanes,
    load,
    load_pair,
    offset,
    store,
    unrolled_no_further,
    viewed_as,
)
from ..jit.threads import share_tasks, spans
from ..rules import inlined
from ..rules.primitives import choose, to_int64
from .moves import gather_four_words, place_rows
from .rare_values import RareValues, find_rare_values
from .workspace import SHORT_ROW_BYTES, WORD_TILE

LINE = 64
# A core's share of the last-level cache, roughly.
CACHE_BYTES = 1 << 22
# A smaller table stays in the cache whichever way it is read.
SMALLEST_TABLE = 1 << 21
TILE = 64
# Gathering so many bytes of a row costs as much as gathering one code from its column: if the rows are in the cache,
# and if not.
CACHED_BYTES_PER_CODE, BYTES_PER_CODE = 16, 4


class ByRow(NamedTuple):
    """Row r's code of feature f is the pair of bytes at `codes[places[f] + r * steps[f]]`, under `masks[f]`."""

    codes: Array  # uint8 (rows, whole words), padded for lanes. If no copy would pay, this is the coded matrix itself
    # These three have an entry for each feature, and one of zeros for a hole in the walk.
    places: Array  # int64
    steps: Array  # int64
    masks: Array  # int32
    is_short: bool  # whether there is a copy, with rows of at most SHORT_ROW_BYTES
    most_rows: int  # nodes up to this size read `codes`
    rare: RareValues


@kernel
def _copy_rows(matrix: CodedMatrix, copy: ByRow, first_row: int, end_row: int) -> None:
    coded, by_row = pointers(matrix), pointers(copy)
    for first in range(first_row, end_row, TILE):
        for feature in range(coded.n_features):
            column, target = (
                offset(coded.narrow, 2 * feature * coded.stride),
                offset(by_row.codes, by_row.places[feature]),
            )
            step = by_row.steps[feature]
            for row in range(first, min(first + TILE, end_row)):
                if coded.n_codes[feature] > NARROW_CODES:
                    code = load_pair(column, 2 * row)
                    target[row * step], target[row * step + 1] = code, code >> 8
                else:
                    target[row * step] = column[row]


def copy_by_row(coded: CodedMatrix, n_rows: int, n_columns_read: int, n_threads: int) -> ByRow:
    """`n_columns_read` is a measure of the fit's work, which tells whether the copy would pay for itself."""
    rare = find_rare_values(coded, n_rows, n_columns_read, n_threads)
    widths = 1 + (coded.n_codes[: coded.n_features] > NARROW_CODES)
    # Wide codes come first, so that none straddles two words.
    places = np.where(widths > 1, 2 * np.cumsum(widths > 1) - 2, 2 * (widths > 1).sum() + np.cumsum(widths == 1) - 1)
    row_bytes, masks = -(-int(widths.sum()) // 8) * 8, np.append((1 << 8 * widths) - 1, 0).astype(np.int32)
    # Rows that are dense in their columns are better read there.
    most_rows = min(CACHE_BYTES // max(row_bytes, LINE), n_rows // 16) * (n_rows * row_bytes >= SMALLEST_TABLE)
    is_short = row_bytes <= SHORT_ROW_BYTES and not coded.low_bits.any()
    if (most_rows < LINE and not is_short) or n_columns_read < len(widths):
        places = np.append(2 * coded.stride * np.arange(len(widths)), 0)
        return ByRow(coded.narrow, places, np.append(widths, 0), masks, False, 0, rare)
    codes, steps = np.empty(n_rows * row_bytes + 2 * WIDTH, np.uint8), np.full(len(masks), row_bytes)
    by_row = ByRow(codes, np.append(places, 0), steps, masks, is_short, max(most_rows, SMALL_NODE), rare)
    parts = spans(n_rows, max(SMALLEST_TABLE // row_bytes, 1))
    share_tasks(lambda span: _copy_rows(coded, by_row, *span), parts, n_threads)
    return by_row


@inlined
def note_differences(by_row: ByRow, rows: Any, size: int, differences: Any) -> None:
    """Set the bits of a row in which any two of these differ."""
    part, row_bytes = 0, by_row.steps[0]
    while part < row_bytes:
        codes, found, i = offset(by_row.codes, part), as_lanes(0, np.uint16), 1
        first = load(viewed_as(offset(codes, to_int64(rows[0]) * row_bytes), np.uint16), 0)
        while i < size:
            found = found | first ^ load(viewed_as(offset(codes, to_int64(rows[i]) * row_bytes), np.uint16), 0)
            i = unrolled_no_further(i + 1)
        store(viewed_as(offset(differences, part), np.uint16), 0, found)
        part = unrolled_no_further(part + 2 * WIDTH)


@inlined
def has_differences(by_row: ByRow, differences: Any, feature: int) -> bool:
    return load_pair(differences, by_row.places[feature]) & by_row.masks[feature] != 0


@inlined
def reads_words(by_row: ByRow, n_rows: int, size: int, max_features: int) -> bool:
    """Whether a node gathers whole rows, sixteen bytes at a time."""
    row_bytes = by_row.steps[0]
    is_cached = size <= by_row.most_rows or n_rows * row_bytes < SMALLEST_TABLE
    pays = row_bytes <= max_features * choose(is_cached, CACHED_BYTES_PER_CODE, BYTES_PER_CODE)
    return by_row.is_short and pays and n_rows * (row_bytes >> 2) < 2**31


@inlined
def gather_words(by_row: ByRow, rows: Any, count: int, places: Any, words: Any) -> None:
    """Copy up to WORD_TILE rows to `words`, an int32 (words of a row, WORD_TILE)."""
    row_words, word = by_row.steps[0] >> 2, 0
    place_rows(rows, count, row_words, places)
    while word < row_words:
        source = offset(viewed_as(by_row.codes, np.int32), word)
        gather_four_words(source, places, count, offset(words, word * WORD_TILE), np.int64(WORD_TILE))
        word = unrolled_no_further(word + QUAD)


@inlined
def codes_from_words(by_row: ByRow, words: Any, feature: int, count: int, codes: Any) -> None:
    place, mask, i = by_row.places[feature], by_row.masks[feature] & 0xFFFF, 0
    while i < count:
        store(codes, i, load(words, (place >> 2) * WORD_TILE + i) >> 8 * (place & 3) & mask)
        i = unrolled_no_further(i + WIDTH)
