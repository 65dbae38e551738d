"""`monotonic_cst`, checked against the training table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._inputs import Schema
from .._inputs.names import column_label


def read_directions(
    monotonic_cst: Any, schema: Schema, classes_per_output: np.ndarray, max_surrogates: int
) -> np.ndarray | None:
    """int8 (features,): each feature's constraint, or None if none has any."""
    if monotonic_cst is None or not (directions := _by_feature(monotonic_cst, schema)).any():
        return None
    if len(classes_per_output) > 1:
        raise ValueError(f"monotonic_cst needs one output, and y has {len(classes_per_output)}.")
    if classes_per_output[0] not in (0, 2):
        raise ValueError(f"monotonic_cst needs a regressor or two classes, and y has {classes_per_output[0]}.")
    if max_surrogates:
        raise ValueError("monotonic_cst needs max_surrogates=0: a surrogate split could move a prediction either way.")
    for feature in np.flatnonzero(directions * schema.n_levels).tolist():
        label = column_label(schema.names, feature)
        raise ValueError(f"monotonic_cst constrains {label}, which is categorical, so its levels have no order.")
    return directions


def _by_feature(given: Any, schema: Schema) -> np.ndarray:
    names = [] if schema.names is None else schema.names.tolist()
    # A pandas Series is read by position, as in scikit-learn and after a model file has dropped its labels.
    if hasattr(given, "to_dict") and (columns := names or schema.fields.labels):
        labels, columns = list(map(str, given.to_dict())), list(map(str, columns))
        if labels != columns and set(labels) & set(columns) and list(given.to_dict()) != list(range(len(labels))):
            raise ValueError("monotonic_cst is a Series whose labels are not X's columns in order. Give its to_dict().")
    if isinstance(given, Mapping):
        if unknown := sorted(given.keys() - set(names), key=str):
            reason = "which X lacks" if names else "but X has no column names. Give a list with one for each column"
            raise ValueError(f"monotonic_cst names the column {unknown[0]!r}, {reason}.")
        given = [given.get(name, 0) for name in names or range(schema.n_features)]
    directions = np.asarray(given, object)
    if directions.shape != (schema.n_features,):
        raise ValueError(f"monotonic_cst has the shape {directions.shape}, and X has {schema.n_features} features.")
    for direction in directions:
        if np.ndim(direction) or direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must hold only -1, 0 and 1. Got {direction!r}.")
    return directions.astype(np.int8)
