"""Indexed copies. Scalar moves beat the gather instructions of AMD cores, and exist on every processor."""

from typing import Any

from ..jit.lanes import unrolled_no_further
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
