"""The bookkeeping of a coded matrix, which is the same on both devices."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from .tables import MAX_CODES, Array, Coded


class Bins(NamedTuple):
    """What the codes of a table stand for: these fields of `Coded`, on the host."""

    n_codes: np.ndarray
    missing_code: np.ndarray
    values: np.ndarray


def column_stride(n_rows: int) -> int:
    """An odd number of cache lines, so that one row's codes in different columns fall in different cache sets."""
    return 32 * (-(-n_rows // 32) | 1)


def value_counts(missing_code: np.ndarray) -> np.ndarray:
    return np.where(missing_code == MAX_CODES, 2 * MAX_CODES, missing_code).astype(np.int64)


def value_starts(missing_code: np.ndarray) -> np.ndarray:
    n_values = value_counts(missing_code)
    return np.cumsum(n_values) - n_values


def assemble(
    xp: ModuleType, wide: Array, n_codes: np.ndarray, missing_code: np.ndarray, values: Array, categorical: np.ndarray
) -> Coded:
    """Bundle the codes and values, which are arrays of the module `xp`, with the counts, which are on the host."""
    n_ranks = np.where(categorical, n_codes, 0).astype(np.int64)
    return Coded(
        wide=wide.reshape(-1),
        narrow=wide.reshape(-1).view(np.uint8),
        stride=wide.shape[1],
        n_codes=xp.asarray(n_codes),
        missing_code=xp.asarray(missing_code),
        values=values,
        value_start=xp.asarray(value_starts(missing_code)),
        level_start=xp.asarray(np.where(categorical, np.cumsum(n_ranks) - n_ranks, -1)),
        n_ranks=int(n_ranks.sum()),
    )
