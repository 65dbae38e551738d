"""How far an interval or a set of labels must reach to cover a share of the rows, as the out-of-bag errors tell."""

import math
from numbers import Real
from typing import Any

import numpy as np

# A table has an entry for each multiple of one over this.
STEPS = 1000


def coverage_table(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """float64 (STEPS,): the error that a new row stays within, at each coverage up to 1.

    As in conformal prediction, the new row counts as one more, so few rows give a cautious table.
    """
    levels = np.minimum(np.arange(1, STEPS + 1) / STEPS * (1 + 1 / in_effective_rows(weights).sum()), 1)
    return np.quantile(errors, levels, method="inverted_cdf", weights=weights / weights.max())


def error_at(table: np.ndarray, coverage: Any) -> float:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must be a number between 0 and 1, such as 0.9. Got {coverage!r}.")
    return float(table[max(math.ceil(round(float(coverage) * STEPS, 3)), 1) - 1])


def in_effective_rows(weights: np.ndarray) -> np.ndarray:
    """Scaled to add up to the number of equal rows that would tell as much."""
    shares = weights / weights.max()
    return shares * (shares.sum() / np.square(shares).sum())
