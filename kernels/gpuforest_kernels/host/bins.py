"""The bookkeeping of a coded matrix, which is the same on both devices."""

import itertools
import math
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..arrays import Array, CodedMatrix

NO_LOW_BITS = np.zeros((0, 0), np.uint8)


class Bins(NamedTuple):
    """What the codes of a table stand for, as in `CodedMatrix`, with an entry a feature.

    The first three are on the host.
    """

    n_codes: np.ndarray
    missing_code: np.ndarray
    low_bits: np.ndarray
    values: Array  # float32 or float64

    def value_counts(self) -> np.ndarray:
        return self.missing_code.astype(np.int64) << self.low_bits

    def value_starts(self) -> np.ndarray:
        return np.cumsum(self.value_counts()) - self.value_counts()

    def select(self, first: int, end: int) -> "Bins":
        """The bins of these features. Their values run on to the table's end."""
        counts = (each[first:end] for each in self[:3])
        return Bins._make([*counts, self.values[int(self.value_starts()[first]) :]])

    def low_planes(self) -> np.ndarray:
        """int32 (features + 1,): where each feature's planes start in `CodedMatrix.low`."""
        return np.append(0, np.cumsum((self.low_bits + 7) // 8)).astype(np.int32)


def bins_of(coded: CodedMatrix, to_host: Callable[[Array], np.ndarray]) -> Bins:
    counts = (to_host(array)[: coded.n_features] for array in (coded.n_codes, coded.missing_code, coded.low_bits))
    return Bins._make([*counts, to_host(coded.values32 if coded.in_float32 else coded.values64)])


def column_stride(n_rows: int) -> int:
    """An odd number of cache lines, so that one row's codes in different columns fall in different cache sets."""
    return 32 * (-(-n_rows // 32) | 1)


def _walk_features(n_codes: np.ndarray) -> np.ndarray:
    varying = np.flatnonzero(n_codes > 1)
    length = next(n for n in itertools.count(max(len(varying), 2)) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    return np.append(varying, [len(n_codes)] * (length - len(varying))).astype(np.int32)


def assemble(xp: ModuleType, wide: Array, low: Array, bins: Bins, categorical: np.ndarray) -> CodedMatrix:
    """Bundle the codes with their bins, as arrays of the module `xp`."""
    n_ranks, wide = np.where(categorical, bins.n_codes, 0).astype(np.int64), xp.asarray(wide)
    low_codes, order = (1 << bins.low_bits)[: None if bins.low_bits.any() else 0], _walk_features(bins.n_codes)
    values, in_float32 = xp.asarray(bins.values), bins.values.dtype == np.float32
    level_start = np.where(categorical, np.cumsum(n_ranks) - n_ranks, -1)
    return CodedMatrix(
        wide=wide.reshape(-1),
        narrow=wide.reshape(-1).view(np.uint8),
        stride=wide.shape[1],
        low=xp.asarray(low).reshape(-1),
        low_plane=xp.asarray(bins.low_planes()),
        n_rows=low.shape[1],
        n_features=len(categorical),
        n_codes=xp.asarray(np.append(bins.n_codes, low_codes)),
        missing_code=xp.asarray(np.append(bins.missing_code, low_codes)),
        low_bits=xp.asarray(np.append(bins.low_bits, np.zeros_like(low_codes))),
        values32=values if in_float32 else xp.empty(0, np.float32),
        values64=xp.empty(0, np.float64) if in_float32 else values,
        in_float32=bool(in_float32),
        value_start=xp.asarray(bins.value_starts()),
        level_start=xp.asarray(np.append(level_start, np.full(len(low_codes), -1))),
        n_ranks=int(n_ranks.sum()),
        walk_features=xp.asarray(order),
        walk_length=len(order),
    )
