"""The order in which each tree sees the levels of categorical columns."""

import numpy as np

from ..tables import Coded, Growth, Sampling


def level_ranks(coded: Coded, targets: np.ndarray, sampling: Sampling, growth: Growth, numbers: range) -> np.ndarray:
    ranks = [np.arange(n_codes) for n_codes in coded.n_codes[coded.level_start >= 0]]
    return np.tile(np.concatenate([[], *ranks]).astype(np.uint16), len(numbers))
