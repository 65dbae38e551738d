"""The distinct items of a long vector that has few, in one pass and with no sort."""

import numpy as np

from ..jit.compiling import kernel, read_only

TABLE_BITS = 17
# The hash table is never more than half full.
MOST_DISTINCT = 1 << (TABLE_BITS - 1)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _number_rows(words: np.ndarray, codes: np.ndarray, distinct: np.ndarray) -> int:
    """Number the rows of `words` as they first appear. Gives how many differ, or 0 if `distinct` cannot hold them."""
    table, count = np.full(1 << TABLE_BITS, -1, np.int32), 0
    for row in range(len(words)):
        digest = np.uint64(0)
        for word in range(words.shape[1]):
            digest = (digest + np.uint64(words[row, word])) * GOLDEN_RATIO
        slot = np.int64(digest >> np.uint64(64 - TABLE_BITS))
        while table[slot] >= 0:
            differs = np.uint64(0)
            for word in range(words.shape[1]):
                differs |= np.uint64(words[row, word] ^ words[distinct[table[slot]], word])
            if not differs:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            if count == len(distinct):
                return 0
            table[slot], distinct[count] = count, row
            count += 1
        codes[row] = table[slot]
    return count


def factorise(items: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The fixed-size items whose bytes differ, and each item's place among them. None if there are too many."""
    word = np.uint8 if items.itemsize % 4 else np.uint32
    words = np.ascontiguousarray(items).view(word).reshape(len(items), -1)
    codes, first_rows = np.empty(len(items), np.uint16), np.empty(MOST_DISTINCT, np.int64)
    count = _number_rows(read_only(words), codes, first_rows)
    return (items[first_rows[:count]], codes) if count else None
