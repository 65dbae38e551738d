"""Codes of a column's values, and thresholds between them."""

import numpy as np

MAX_CODES, TAIL = 65535, 4096
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Column:
    """Code c stands for the values `lowest[c]..highest[c]`, and the code `missing` for NaN."""

    def __init__(self, values):
        values = values.astype(np.float64)
        distinct = np.unique(values[~np.isnan(values)])
        count = len(distinct)
        firsts = np.arange(count)
        if count > MAX_CODES:
            shared = MAX_CODES - 2 * TAIL
            middle = TAIL + np.arange(shared) * (count - 2 * TAIL) // shared
            firsts = np.concatenate([firsts[:TAIL], middle, firsts[-TAIL:]])
        self.lowest, self.highest = distinct[firsts], distinct[np.append(firsts, count)[1:] - 1]
        self.missing = len(firsts)
        self.codes = np.where(np.isnan(values), self.missing, np.searchsorted(self.lowest, values, side="right") - 1)


def threshold(below, above, drawn=None):
    """The threshold across a gap: `drawn` if it is inside, else the middle; as a float32 where that does no harm."""
    middle = max(below, LARGEST_FLOAT32) if above == np.inf else below / 2 + above / 2
    if not below <= middle < above:
        middle = below
    wanted = drawn if drawn is not None and below <= drawn < above else middle
    up = np.float32(wanted)
    if float(up) < wanted:
        up = np.nextafter(up, np.float32(np.inf))
    if float(up) == wanted or (float(up) < above and (float(up) - wanted) * 16 <= above - below):
        return float(up)
    if float(np.float32(below)) == below and float(np.float32(above)) == above:
        return float(np.nextafter(up, np.float32(-np.inf)))
    return middle
