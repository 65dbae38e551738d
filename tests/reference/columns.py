"""Codes of a column's values, and thresholds between them."""

import numpy as np

MAX_CODES = 65535
LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Column:
    """Code c stands for the values `lowest[c]..highest[c]`, and the code `missing` for NaN."""

    def __init__(self, values):
        values = values.astype(np.float64)
        distinct = np.unique(values[~np.isnan(values)])
        self.width = next(2**bits for bits in range(32) if len(distinct) <= MAX_CODES * 2**bits)
        self.values = np.append(distinct, distinct[-1:].repeat(-len(distinct) % self.width))
        self.lowest, self.highest = self.values[:: self.width], self.values[self.width - 1 :: self.width]
        self.ranks = np.where(np.isnan(values), len(self.values), np.searchsorted(self.values, values, "right") - 1)
        self.missing, self.codes = len(self.lowest), self.ranks // self.width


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
