"""Reading y: class labels become numbers, and regression targets become floats."""

import warnings
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.host.distinct import MOST_DISTINCT, factorise

from .._parameters import check_limit
from .containers import to_host

# Integer labels below this in size are counted, which is much faster than sorting them.
SMALL_LABELS = 1 << 16
MISSING_TARGET = "Input y contains NaN, infinity or another missing value. Drop those rows."


class Targets(NamedTuple):
    values: np.ndarray  # (outputs, rows): float64, or int32 classes numbered through all outputs
    classes: list[np.ndarray]  # the sorted labels of each output; empty for regression


def read_targets(y: Any, classify: bool) -> Targets:
    columns = _as_columns(y)
    if not classify:
        return Targets(as_numbers(columns), [])
    values, classes, n_classes = np.empty(columns.shape, np.int32), [], 0
    for output, column in enumerate(columns):
        labels, positions = number_labels(column)
        np.add(positions, n_classes, out=values[output], casting="unsafe")
        classes.append(labels)
        n_classes += len(labels)
    check_limit("classes", n_classes)
    return Targets(values, classes)


def rows_right(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Which rows have every output's label right. Labels that cannot be compared are an error, not a miss."""
    true_columns, guessed_columns = _as_columns(truth), np.atleast_2d(guess.T)
    if true_columns.shape != guessed_columns.shape:
        raise ValueError(
            f"Found inconsistent numbers of samples or outputs: y has the shape {truth.shape}, and the predictions "
            f"{guess.shape}."
        )
    right = np.ones(len(truth), bool)
    for columns in zip(true_columns, guessed_columns, strict=True):
        (true_labels, true_positions), (guessed_labels, guessed_positions) = map(number_labels, columns)
        true_places, guessed_places = merge_labels(true_labels, guessed_labels)[1]
        right &= true_places[true_positions] == guessed_places[guessed_positions]
    return right


def merge_labels(*vectors: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct labels of several vectors in order, and where each vector's labels are among them."""
    kinds = {vector.dtype.kind for vector in vectors}
    if kinds & set("mM") and len(kinds - {"O"}) > 1:
        raise ValueError("Unknown label type: the labels in y must be scalars of one kind (only some are times).")
    # NumPy would turn numbers into text beside strings, and round large integers beside floats.
    labels, places = number_labels(np.concatenate(vectors, dtype=object if len(kinds) > 1 else None))
    return labels, np.split(places, np.cumsum([len(vector) for vector in vectors[:-1]]))


def _as_columns(y: Any) -> np.ndarray:
    """(outputs, rows)"""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    array = to_host(y)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"y should be a 1d array, or 2d with a column for each output. Its shape is {array.shape}.")
    if len(array) == 0:
        raise ValueError("Found y with 0 sample(s) while a minimum of 1 is required.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    check_limit("rows", len(array))
    if array.ndim == 1:
        return array[None]
    check_limit("outputs", array.shape[1])
    if array.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Use y.ravel() to silence this.",
            DataConversionWarning,
            stacklevel=5,
        )
    return array.T


def as_numbers(columns: Array) -> Array:
    if columns.dtype.kind in "mM":
        raise ValueError(f"A regressor needs numbers in y, not {columns.dtype}. Convert them to a unit such as days.")
    try:
        values = columns.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor needs numbers in y, with none missing: {error}") from None
    if not np.isfinite(values).all():
        raise ValueError(MISSING_TARGET)
    return values


def number_labels(column: Array, xp: ModuleType = np) -> tuple[np.ndarray, Array]:
    """The distinct labels in order, on the host, and each row's position among them, which may be `column` itself."""
    kind = column.dtype.kind
    if kind in "biu" and (lowest := int(column.min())) > -SMALL_LABELS and int(column.max()) < SMALL_LABELS:
        small = column.astype(np.intp, copy=False)
        small = small - lowest if lowest else small
        present = to_host(xp.bincount(small)) > 0
        labels = (present.nonzero()[0] + lowest).astype(column.dtype)
        return labels, small if present.all() else xp.asarray(present.cumsum() - 1)[small]
    if xp is np and kind in "iufmMSU" and len(column) > MOST_DISTINCT and (factorised := factorise(column)):
        labels, places = number_labels(factorised[0])
        return labels, places.take(factorised[1])
    if kind in "OT":
        items = column.tolist()
        ordered = _sorted_labels(items)
        position = {label: number for number, label in enumerate(ordered)}
        positions = np.fromiter(map(position.__getitem__, items), np.int32, len(items))
        if isinstance(ordered[0], (str, bytes)):
            return np.fromiter(ordered, object, len(ordered)), positions
        # Numbers that were held as objects become a plain array, which scikit-learn's metrics need.
        labels = np.array(ordered)
        if labels.ndim != 1:
            raise ValueError("Unknown label type: the labels in y must be scalars, not sequences.")
    else:
        # CuPy's sort cannot be trusted with NaN.
        if kind == "f" and not xp.isfinite(column).all():
            raise ValueError(MISSING_TARGET)
        distinct = xp.unique(column)
        labels, positions = to_host(distinct), xp.searchsorted(distinct, column)
    if labels.dtype.kind in "fmM" and not np.isfinite(labels).all():
        raise ValueError(MISSING_TARGET)
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        raise ValueError(
            "Unknown label type: continuous. A classifier needs discrete labels; did you mean a regressor?"
        )
    return labels, positions


def _sorted_labels(items: list) -> list:
    try:
        distinct = set(items)
        if any(map(_is_missing, distinct)):
            raise ValueError(MISSING_TARGET)
        return sorted(distinct)
    except TypeError as error:
        raise ValueError(f"Unknown label type: the labels in y must be scalars of one kind ({error}).") from None


def _is_missing(label: Any) -> bool:
    """NaN and NaT differ from themselves, and pandas' NA gives no plain answer."""
    same = label == label
    return label is None or not (isinstance(same, (bool, np.bool_)) and same)
