"""Reading what comes with the rows besides y: their weights and their groups."""

from typing import Any

import numpy as np

from .containers import to_host


def checked_weights(weights: Any, name: str) -> np.ndarray:
    if np.iscomplexobj(weights):
        raise ValueError(f"{name} must hold real numbers.")
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN, infinity or another missing value.")
    if (values < 0).any():
        raise ValueError(f"Negative values in data passed to `{name}`: weights must be at least 0.")
    return values


def read_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray:
    weights = checked_weights(to_host(sample_weight), "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but y has {n_rows} rows.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be a non-zero number.")
    return weights


def read_groups(groups: Any, n_rows: int, unit: str = "rows") -> np.ndarray:
    """Each row's group, numbered from 0 in the order of the labels. Without `groups`, each row is its own."""
    if groups is None:
        return np.arange(n_rows)
    labels = to_host(groups)
    if labels.shape not in [(n_rows,), (n_rows, 1)]:
        raise ValueError(f"groups must hold one label for each of the {n_rows:,} {unit}. Its shape is {labels.shape}.")
    try:
        if (labels != labels).any():
            raise TypeError("one is NaN")
        return np.unique(labels.ravel(), return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"groups must hold labels of one kind, with none missing ({error}).") from None
