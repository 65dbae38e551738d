"""A second copy of the codes, row by row, for the deep nodes of big tables.

Column by column, every code that a deep node reads is on a cache line of its own. Row by row, a subtree's rows are
fetched once, and then serve all its nodes and features from the cache.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import NARROW_CODES, Array, CodedMatrix
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import load_pair, offset
from ..jit.threads import in_threads, spans
from .rare_values import RareValues, find_rare_values

LINE = 64
# The second-level cache of a current core, roughly. Tables below a few times this gain nothing.
CACHE_BYTES = 1 << 20
SMALLEST_TABLE = 2 * CACHE_BYTES
TILE = 64


class ByRow(NamedTuple):
    codes: Array  # uint8 (rows, row_bytes)
    places: Array  # int64 (features,): where each feature's one or two bytes start in a row
    row_bytes: int
    most_rows: int  # nodes up to this size read the copy; 0 if there is none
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
            for row in range(first, min(first + TILE, end_row)):
                if coded.n_codes[feature] > NARROW_CODES:
                    code = load_pair(column, 2 * row)
                    target[row * by_row.row_bytes], target[row * by_row.row_bytes + 1] = code, code >> 8
                else:
                    target[row * by_row.row_bytes] = column[row]


def copy_by_row(coded: CodedMatrix, n_rows: int, n_columns_read: int, n_threads: int) -> ByRow:
    """`n_columns_read` is trees times features a node, which tells whether the copy would pay for itself."""
    rare = find_rare_values(coded, n_rows, n_columns_read, n_threads)
    widths = 1 + (coded.n_codes[: coded.n_features] > NARROW_CODES)
    places, row_bytes = np.cumsum(widths) - widths, int(widths.sum())
    # Rows that are dense in their columns are better read there.
    most_rows = min(CACHE_BYTES // max(row_bytes, LINE), n_rows // 16)
    if n_rows * row_bytes < SMALLEST_TABLE or most_rows < LINE or n_columns_read < len(widths):
        return ByRow(np.zeros(0, np.uint8), places, 0, 0, rare)
    by_row = ByRow(np.empty(n_rows * row_bytes + 1, np.uint8), places, row_bytes, most_rows, rare)
    list(
        in_threads(lambda span: _copy_rows(coded, by_row, *span), spans(n_rows, SMALLEST_TABLE // row_bytes), n_threads)
    )
    return by_row
