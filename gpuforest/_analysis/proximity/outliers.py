"""From sums of squared proximities to outlier scores."""

import numpy as np


def scaled_by_class(sums: np.ndarray, labels: np.ndarray, has_trees: np.ndarray) -> np.ndarray:
    """n over `sums`, centred and scaled within each label. Rows without trees get NaN, and do not count."""
    scores, sums = np.full(len(sums), np.nan), sums[has_trees]
    if not len(sums):
        return scores
    labels = np.unique(labels[has_trees], return_inverse=True)[1]
    # A row that meets none of its class lies further out than any that does, but must not make the scale infinite.
    raw = len(scores) / np.where(sums > 0, sums, sums.min(where=sums > 0, initial=np.inf) / 2)
    centred = raw - _medians(raw, labels)[labels]
    deviations = np.abs(centred)
    spreads = _medians(deviations, labels)
    # If most of a class has one score, as duplicates do, the mean deviation stands in. If that is 0, so are all.
    spreads = np.where(spreads > 0, spreads, np.bincount(labels, deviations) / np.bincount(labels))
    scores[has_trees] = centred / np.where(spreads > 0, spreads, 1)[labels]
    return scores


def _medians(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    ordered, counts = values[np.lexsort((values, labels))], np.bincount(labels)
    firsts = np.cumsum(counts) - counts
    return (ordered[firsts + (counts - 1) // 2] + ordered[firsts + counts // 2]) / 2
