"""A bit for each cell that differs from its column's usual code, for tables of one-hot or mostly empty columns.

Most such columns are constant in a deep node. One pass over its rows' bits shows that for all of them, where gathering
their codes would take a pass each. The bits also hold the whole of a 0/1 column, so 32 of those are gathered at once.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import NARROW_CODES, Array, CodedMatrix
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import QUAD, WIDTH, as_lanes, load, offset, store, unrolled_no_further
from ..jit.threads import share_tasks, spans
from ..rules import inlined
from ..rules.primitives import to_int64
from .moves import gather_four_words, place_rows
from .workspace import NODE_WORDS, Workspace

SAMPLE_ROWS = 63
# A column is rare if at most this share of its cells are unusual. The bits pay if enough of the columns are.
RARE_SHARE, FEWEST_RARE, RARE_COLUMN_SHARE = 0.05, 8, 1 / 3
# A larger node has few constant columns.
MOST_ROWS = 2048
TASK_CELLS = 1 << 20
TILE = 256
NO_USUAL_CODE = -1


class RareValues(NamedTuple):
    bits: Array  # int32 (rows, row_words), padded for lanes: feature f is bit `f % 32` of word `f // 32`
    row_words: int  # 0 if the table has no bits
    usual: Array  # int32 (features,)


NO_RARE_VALUES = RareValues(np.zeros(0, np.int32), 0, np.zeros(0, np.int32))


@kernel
def _mark_unusual(matrix: CodedMatrix, out: RareValues, first_row: int, end_row: int) -> None:
    coded, bits, words = pointers(matrix), pointers(out.bits), np.empty(TILE, np.int32)
    for first in range(first_row, end_row, TILE):
        count = min(TILE, end_row - first)
        for word in range(out.row_words):
            for row in range(count):
                words[row] = 0
            for feature in range(32 * word, min(32 * word + 32, coded.n_features)):
                codes, own = offset(coded.narrow, 2 * feature * coded.stride + first), out.usual[feature]
                for row in range(count):
                    words[row] |= np.int32(codes[row] != own) << (feature & 31)
            for row in range(count):
                bits[(first + row) * out.row_words + word] = words[row]


def find_rare_values(coded: CodedMatrix, n_rows: int, n_columns_read: int, n_threads: int) -> RareValues:
    """`n_columns_read` is as for `copy_by_row`. Only columns of narrow codes have a usual one."""
    n_features, is_narrow = coded.n_features, coded.n_codes[: coded.n_features] <= NARROW_CODES
    fewest = max(FEWEST_RARE, RARE_COLUMN_SHARE * n_features)
    # Lanes count the words in 32 bits.
    if is_narrow.sum() < fewest or n_columns_read < n_features or n_rows * (n_features + 32) >= 32 << 31:
        return NO_RARE_VALUES
    rows = np.linspace(0, n_rows - 1, SAMPLE_ROWS).astype(np.intp)
    sample = np.sort(coded.narrow.reshape(n_features, -1)[:, rows], axis=1)
    usual = np.where(is_narrow, sample[:, SAMPLE_ROWS // 2].astype(np.int32), NO_USUAL_CODE)
    if ((sample != usual[:, None]).mean(axis=1) <= RARE_SHARE).sum() < fewest:
        return NO_RARE_VALUES
    row_words = -(-n_features // 32)
    rare = RareValues(np.empty(n_rows * row_words + WIDTH, np.int32), row_words, usual)
    parts = spans(n_rows, max(TASK_CELLS // n_features, TILE))
    share_tasks(lambda span: _mark_unusual(coded, rare, *span), parts, n_threads)
    return rare


@inlined
def note_unusual(rare: RareValues, rows: Any, size: int, node_bits: Any) -> None:
    """Clear the bits of the features in which all the node's rows have the usual code, and set the others."""
    word = 0
    while word < rare.row_words:
        found, i = as_lanes(0 if size <= MOST_ROWS else -1, np.int32), 0
        while i < size <= MOST_ROWS:
            found = found | load(rare.bits, to_int64(rows[i]) * rare.row_words + word)
            i = unrolled_no_further(i + 1)
        store(node_bits, word, found)
        word = unrolled_no_further(word + WIDTH)


@inlined
def has_unusual(node_bits: Any, feature: int) -> bool:
    return (node_bits[feature >> 5] >> (feature & 31)) & 1 != 0


@inlined
def is_in_bits(coded: CodedMatrix, rare: RareValues, feature: int, size: int) -> bool:
    has_room = rare.row_words > 0 and (rare.row_words + QUAD) * (size + WIDTH) <= NODE_WORDS
    return has_room and coded.n_codes[feature] == 2 and coded.level_start[feature] < 0


@inlined
def codes_from_bits(work: Workspace, rare: RareValues, feature: int, node: Any, codes: Any) -> None:
    """As `gather_codes`, for a column of two codes. The node's words are gathered once, four at a time."""
    (key, rows, size), word = node, feature >> 5
    stride, first = (size + WIDTH - 1) & -WIDTH, word & -QUAD
    if work.word_keys[first] != key:
        # The first column's room holds the places.
        place_rows(rows, size, rare.row_words, work.words)
        gather_four_words(offset(rare.bits, first), work.words, size, offset(work.words, (1 + first) * stride), stride)
    work.word_keys[first], words, i = key, offset(work.words, (1 + word) * stride), 0
    while i < size:
        store(codes, i, ((load(words, i) >> (feature & 31)) + rare.usual[feature]) & 1)
        i = unrolled_no_further(i + WIDTH)
    store(codes, size, codes[0])
