"""Growth takes a level's code for its number. That holds of itself only if the rows have every level."""

from types import ModuleType

import numpy as np

from .tables import NARROW_CODES, Coded


def with_every_level(coded: Coded, n_levels: np.ndarray, back_end: ModuleType) -> Coded:
    """The matrix with a code for each level that its rows lack too, as in a warm start. It reuses `coded`'s arrays."""
    if not coded.n_ranks:
        return coded
    xp, counts = back_end.xp, (coded.n_codes, coded.missing_code, coded.value_start)
    n_codes, missing_code, value_start = (back_end.to_host(each).copy() for each in counts)
    if not len(lacking := np.flatnonzero(n_levels > missing_code)):
        return coded
    by_width = [each.reshape(len(n_levels), -1) for each in (coded.narrow, coded.wide)]
    for feature in lacking.tolist():
        first, n_present, n_all = int(value_start[feature]), int(missing_code[feature]), int(n_levels[feature])
        numbers = np.append(back_end.to_host(coded.values[first : first + n_present]), n_all).astype(np.uint16)
        # A row of codes is padded with whatever was in memory.
        old = xp.minimum(by_width[int(n_codes[feature] > NARROW_CODES)][feature, : coded.stride].astype(int), n_present)
        n_codes[feature], missing_code[feature] = n_codes[feature] + n_all - n_present, n_all
        by_width[int(n_codes[feature] > NARROW_CODES)][feature, : coded.stride] = xp.asarray(numbers)[old]
    # A feature's values are the level numbers, which the longest table lists for all.
    value_start[lacking] = len(coded.values)
    numbers = xp.asarray(np.arange(n_levels[lacking].max(), dtype=np.float64))
    n_ranks = np.where(n_levels > 0, n_codes, 0).astype(np.int64)
    return coded._replace(
        n_codes=xp.asarray(n_codes),
        missing_code=xp.asarray(missing_code),
        values=xp.concatenate([coded.values, numbers]),
        value_start=xp.asarray(value_start),
        level_start=xp.asarray(np.where(n_levels > 0, np.cumsum(n_ranks) - n_ranks, -1)),
        n_ranks=int(n_ranks.sum()),
    )
