"""A typical row for each class."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._display import Displayed, Table, format_number
from ..._inputs import Matrix, Schema, as_objects, to_host
from ..._inputs.arrays import GpuArray, device_of

MOST_SHOWN_FEATURES, MOST_SHOWN_CLASSES = 40, 10
TIME_KINDS = ("dates", "durations")


@dataclass(frozen=True, eq=False, repr=False)
class Prototypes(Displayed):
    """What `Proximity.prototypes` gives.

    Attributes
    ----------
    classes : array of shape (n_classes,)
    names : array of str, of shape (n_features,)
    values : array of shape (n_classes, n_features)
        Medians in the features' own units, and for categorical features the commonest level. Missing values are left
        out, and NaN stands where all are missing. It is float64 if all features are numeric, and else holds objects.
    centers : int64 array of shape (n_classes,)
        Each class's densest row.
    members : list of int64 arrays
        The rows that each prototype sums up: its centre, and then its classmates, closest first.
    """

    classes: np.ndarray
    names: np.ndarray
    values: np.ndarray
    centers: np.ndarray
    members: list[np.ndarray]

    def _tables(self) -> list[Table]:
        shown = self.values[:MOST_SHOWN_CLASSES, :MOST_SHOWN_FEATURES]
        rows = [[name, *map(_format, column)] for name, column in zip(self.names, shown.T, strict=False)]
        note = "" if shown.shape == self.values.shape else "There are more classes or features in `values`."
        return [Table(["feature", *map(str, self.classes[: len(shown)])], rows, "Prototypes", note)]


def _format(value: Any) -> str:
    return format_number(value) if isinstance(value, float) else str(value)


def find_prototypes(
    schema: Schema,
    matrix: Matrix,
    classes: np.ndarray,
    labels: np.ndarray,
    densities: np.ndarray,
    row_of: Callable[[int], np.ndarray],
    k: int,
) -> Prototypes:
    """`row_of` gives a row's proximities to all rows."""
    members = []
    for rows in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        center = rows[densities[rows].argmax()]
        proximities = row_of(center)
        others = rows[(proximities[rows] > 0) & (rows != center)]
        members.append(np.append(center, others[np.argsort(-proximities[others], kind="stable")[:k]]))
    values = np.stack([_typical(schema, _take(matrix, rows)) for rows in members])
    names = (
        as_objects([f"feature_{feature}" for feature in range(schema.n_features)])
        if schema.names is None
        else schema.names
    )
    centers = np.array([rows[0] for rows in members])
    return Prototypes(classes, names.copy(), _in_user_terms(schema, values), centers, members)


def _take(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    with device_of(None if matrix.gpu is None else GpuArray(matrix.values)):
        return to_host(matrix.values[rows]).astype(np.float64)


def _typical(schema: Schema, cells: np.ndarray) -> np.ndarray:
    """Each column's median, or the number of its commonest known level, which is the lowest of equals."""
    from scipy.stats import mode

    is_categorical = schema.n_levels > 0
    cells[(cells < 0) & is_categorical] = np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column may be all missing
        typical = np.nanmedian(cells, axis=0)
        if is_categorical.any():
            typical[is_categorical] = mode(cells[:, is_categorical], nan_policy="omit").mode
    return typical


def _in_user_terms(schema: Schema, values: np.ndarray) -> np.ndarray:
    numbers = schema.to_user_units(np.arange(schema.n_features), values)
    special = [each for each in range(schema.n_features) if schema.n_levels[each] or schema.kind(each) in TIME_KINDS]
    result = numbers.astype(object) if special else numbers
    for feature in special:
        known = ~np.isnan(values[:, feature])
        result[known, feature] = as_objects(list(schema.values_of(feature, values[known, feature])))
    return result
