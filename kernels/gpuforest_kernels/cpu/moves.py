"""Indexed copies. Scalar moves beat the gather instructions of AMD cores, and exist on every processor."""

from typing import Any

from ..jit.lanes import WIDTH, load, load_quads_at, offset, store, unrolled_no_further
from ..rules import inlined

GROUP = 8


@inlined
def gather(source: Any, indices: Any, out: Any, count: int) -> None:
    """In whole groups, so `indices` must be valid, and `out` writable, a little past `count`."""
    i = 0
    while i < count:
        for j in range(GROUP):
            out[i + j] = source[indices[i + j]]
        i = unrolled_no_further(i + GROUP)


@inlined
def place_rows(rows: Any, count: int, row_words: int, places: Any) -> None:
    """Note where these rows start in a matrix. It works in whole vectors."""
    i = 0
    while i < count:
        store(places, i, load(rows, i) * row_words)
        i = unrolled_no_further(i + WIDTH)


@inlined
def gather_four_words(source: Any, places: Any, count: int, columns: Any, stride: int) -> None:
    """Copy the four words at each of these places to four `columns`."""
    i = 0
    while i < count:
        a, b, c, d = load_quads_at(source, offset(places, i))
        store(columns, i, a)
        store(columns, stride + i, b)
        store(columns, 2 * stride + i, c)
        store(columns, 3 * stride + i, d)
        i = unrolled_no_further(i + WIDTH)
