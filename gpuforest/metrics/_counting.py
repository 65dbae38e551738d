"""From two vectors of labels to the filled cells of their confusion matrix."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Array

from .._inputs import as_objects, to_host
from .._inputs.targets import MISSING_TARGET, merge_labels, number_labels
from ._vectors import as_vector, beside, check_lengths, read_weights, reading

# A matrix with at most this many cells, or as many as there are rows, is counted whole. Otherwise pairs are sorted.
DENSE_CELLS = 1 << 16


class Cells(NamedTuple):
    """The cells of a confusion matrix that are not zero, each once. There are never more of them than rows."""

    true: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray  # int64, or float64 sums of weights


def count_pairs(true: Array, predicted: Array, n_classes: int, weights: Array | None, xp: ModuleType = np) -> Cells:
    """The cells, in row-major order, of two vectors of classes that are below `n_classes`."""
    pairs = xp.multiply(true, n_classes, dtype=np.int64)
    pairs += predicted
    distinct = None
    if n_classes**2 > max(DENSE_CELLS, len(pairs)):
        distinct, pairs = xp.unique(pairs, return_inverse=True)
    if weights is None and xp is not np and n_classes**2 > DENSE_CELLS:
        # Without weights CuPy counts through CUB, which would give each thread block its own copy of all the bins.
        counts = xp.bincount(pairs, xp.ones(len(pairs))).astype(np.int64)
    else:
        counts = xp.bincount(pairs, weights)
    filled = xp.flatnonzero(counts)
    places = to_host(filled if distinct is None else distinct[filled])
    return Cells(places // n_classes, places % n_classes, to_host(counts[filled]))


def count_labels(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[np.ndarray, Cells]:
    """The labels of both vectors, in order, and the cells, which number them so."""
    (true_labels, true), (predicted_labels, predicted) = read_labels(y_true, "y_true"), read_labels(y_pred, "y_pred")
    check_lengths(true, predicted)
    weights = read_weights(sample_weight, len(true))
    with reading("y_true and y_pred together"):
        labels, (true_places, predicted_places) = merge_labels(true_labels, predicted_labels)
    with beside(true, predicted, weights) as xp:
        weights = None if weights is None else xp.asarray(weights)
        n_classes = max(len(true_labels), len(predicted_labels))
        cells = count_pairs(xp.asarray(true), xp.asarray(predicted), n_classes, weights, xp)
    return labels, Cells(true_places[cells.true], predicted_places[cells.predicted], cells.counts)


def read_labels(y: Any, name: str) -> tuple[np.ndarray, Array]:
    """The distinct labels in order, and each row's position among them, where `y` is held."""
    with reading(name):
        if (factorised := _factorise(y)) is not None:
            values, codes = factorised
            used, positions = number_labels(as_vector(codes))
            if used[0] < 0:
                raise ValueError(MISSING_TARGET)
            labels, places = number_labels(values[used])
            return labels, places[positions]
        # NumPy would copy every string of a list, at the width of the longest.
        is_text = isinstance(y, list | tuple) and y and isinstance(y[0], str)
        vector = as_vector(as_objects(y) if is_text else y)
        with beside(vector) as xp:
            return number_labels(vector, xp)


def _factorise(y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """A series of strings or categories as values and codes, with -1 for missing. No row becomes a Python object."""
    if type(y).__module__.partition(".")[0] not in ("pandas", "polars", "pyarrow"):
        return None
    from .._inputs.frames import column_of_series, nw

    series = nw.from_native(y, series_only=True, pass_through=True)
    if not isinstance(series, nw.Series) or series.dtype not in (nw.String, nw.Categorical, nw.Enum) or not len(series):
        return None
    if series.implementation.is_pandas():
        # Features turn categories such as intervals into text, but labels must stay what they are.
        codes, values = y.factorize()
        return to_host(values.to_series()), codes
    column = column_of_series(series)
    assert column.codes is not None
    return column.values, column.codes
