"""The confusion matrix, and the ratios that follow from it."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._display import Displayed, Table
from .._inputs import to_host
from .._inputs.targets import merge_labels
from .._storage.pickles import Stored
from ._counting import Cells, count_labels, read_labels
from ._layout import classification_tables
from ._probabilities import RankingMeasures, compare_probabilities, read_probabilities
from ._ranking import Ranking, checked_beta, f_weights
from ._vectors import reading

BETAS = (1, 2, 0.5)
# The matrix of this many classes takes 800 MB.
MOST_MATRIX_CLASSES = 10_000


class ClassificationReport(RankingMeasures, Displayed):
    """How well labels were predicted. Make one with `from_labels`, `from_probabilities` or `from_confusion`.

    A ratio with nothing under it is NaN, and prints as a dash. All arrays are on the host, and read-only.

    Attributes
    ----------
    labels : array of shape (n_classes,)
    confusion : array of shape (n_classes, n_classes)
        True classes in rows, and predicted ones in columns. Integers, or sums of weights.
    accuracy : float
        The recognition rate: the share of all rows that were predicted right.
    precision, recall, f1 : arrays of shape (n_classes,)
    support : array of shape (n_classes,)
        The number, or the weight, of each class's true rows.
    total : int or float
        The number, or the weight, of all rows.
    macro, weighted : Averages
        Means over the classes: plain, and weighted by `support`.
    betas : tuple of float
        The F-scores that are printed.

    Notes
    -----
    The numbers are scikit-learn's with `zero_division=np.nan`. Labels are whatever `fit` takes, and 1, 1.0 and True are
    one label. A report that was made from probabilities also has `auc`, `average_precision`, `log_loss`, `brier` and
    `best_threshold`, whose means leave out a class that has no rows. For the charts, it keeps up to a few hundred
    points of each class's curve.

    If the printed matrix would be over 100 characters wide, its columns may be headed by numbers. Over 150 characters
    or 40 classes, the ten commonest mistakes are printed in its place. Only the 40 largest classes are printed, but the
    averages cover all. Over 10,000 classes `confusion` raises a `ValueError`, while everything else works.
    """

    def __init__(
        self, labels: np.ndarray, cells: Cells, betas: Iterable[float] = BETAS, ranking: Ranking | None = None
    ) -> None:
        """Classes that `cells` numbers beyond `labels` count in the ratios, and are not listed."""
        n_classes, right = len(labels), cells.true == cells.predicted
        with np.errstate(over="ignore"):
            # An F-score adds two sums of this size.
            if not np.isfinite(2.0 * cells.counts.sum()):
                raise ValueError("The weights add up to more than a float can hold. Divide them by the largest.")

        def by_class(classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
            sums = np.zeros(n_classes + 1, counts.dtype)
            np.add.at(sums, np.minimum(classes, n_classes), counts)
            return _read_only(sums[:-1])

        self.labels, self.betas = _read_only(labels.copy()), tuple(map(checked_beta, betas))
        self._ranking = ranking
        self.total = cells.counts.sum().item()
        self.accuracy = cells.counts[right].sum().item() / self.total if self.total else math.nan
        self.support = by_class(cells.true, cells.counts)
        self._predicted = by_class(cells.predicted, cells.counts)
        self._right = by_class(cells.true[right], cells.counts[right])
        self.precision, self.recall, self.f1 = (_read_only(self.f_beta(beta)) for beta in (0, math.inf, 1))
        listed = np.maximum(cells.true, cells.predicted) < n_classes
        self._cells, self._lists_all = Cells(*(part[listed] for part in cells)), bool(listed.all())

    @classmethod
    def from_labels(
        cls, y_true: Any, y_pred: Any, sample_weight: Any = None, *, labels: Any = None, betas: Iterable[float] = BETAS
    ) -> Self:
        """Compare predicted labels with the true ones. Arrays that are on a GPU are counted there.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_samples,)
            Labels that can be compared with each other, with none missing. Rows are matched by position.
        sample_weight : array-like of shape (n_samples,), optional
        labels : array-like, optional
            The classes to list, in this order. By default all that occur in either vector, sorted. Rows of other
            classes still count in `accuracy`, `precision` and `recall`.
        betas : sequence of float, default=(1, 2, 0.5)
            The F-scores to print.

        Returns
        -------
        ClassificationReport
        """
        found, cells = count_labels(y_true, y_pred, sample_weight)
        if labels is None:
            return cls(found, cells, betas)
        chosen = _distinct_labels(labels)
        with reading("labels together with y_true and y_pred"):
            merged, (found_places, chosen_places) = merge_labels(found, chosen)
        numbers = len(chosen) + np.arange(len(merged))
        numbers[chosen_places] = np.arange(len(chosen))
        numbers = numbers[found_places]
        return cls(chosen, Cells(numbers[cells.true], numbers[cells.predicted], cells.counts), betas)

    @classmethod
    def from_probabilities(
        cls, y_true: Any, y_proba: Any, sample_weight: Any = None, *, labels: Any = None, betas: Iterable[float] = BETAS
    ) -> Self:
        """Compare probabilities with the true labels. A row's predicted label is its likeliest.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
        y_proba : array-like of shape (n_samples, n_classes), or (n_samples,) for the second of two classes
        sample_weight : array-like of shape (n_samples,), optional
        labels : array-like of shape (n_classes,), optional
            The class of each column, such as a model's `classes_`. By default those in `y_true`, sorted.
        betas : sequence of float, default=(1, 2, 0.5)
            The F-scores to print.

        Returns
        -------
        ClassificationReport
            It lists the classes in sorted order.
        """
        columns = read_labels(y_true, "y_true")[0] if labels is None else _distinct_labels(labels)
        found, cells, ranking = compare_probabilities(
            y_true, read_probabilities(y_proba, len(columns)), columns, sample_weight
        )
        return cls(found, cells, betas, ranking)

    @classmethod
    def from_confusion(cls, matrix: Any, labels: Any = None, *, betas: Iterable[float] = BETAS) -> Self:
        """The report of a confusion matrix.

        Parameters
        ----------
        matrix : array-like of shape (n_classes, n_classes)
            Counts or weights, with true classes in rows. Transpose one that has predicted classes there.
        labels : array-like of shape (n_classes,), optional
            In the order of the rows. By default the index of a pandas frame, or else 0, 1, 2...
        betas : sequence of float, default=(1, 2, 0.5)
            The F-scores to print.

        Returns
        -------
        ClassificationReport
        """
        counts = _read_matrix(matrix)
        if labels is None and hasattr(matrix, "index") and hasattr(matrix, "columns"):
            labels = list(matrix.index)
            if labels != list(matrix.columns):
                raise ValueError(
                    "The frame's rows and columns must have the same labels in the same order. Reindex it, or pass "
                    "`labels` to take both by position."
                )
        labels = np.arange(len(counts)) if labels is None else _distinct_labels(labels)
        if len(labels) != len(counts):
            raise ValueError(f"There are {len(labels):,} labels for a matrix of {len(counts):,} classes.")
        true, predicted = counts.nonzero()
        return cls(labels, Cells(true, predicted, counts[true, predicted]), betas)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The matrix, which is built on first use."""
        if (n_classes := len(self.labels)) > MOST_MATRIX_CLASSES:
            raise ValueError(
                f"A confusion matrix of {n_classes:,} classes would take {8e-9 * n_classes**2:,.1f} GB, and the limit "
                f"is {MOST_MATRIX_CLASSES:,} classes. Use sparse_confusion(), or choose classes with `labels`."
            )
        return _read_only(self.sparse_confusion().toarray())

    def sparse_confusion(self) -> Any:
        """The confusion matrix, for any number of classes.

        Returns
        -------
        scipy.sparse.csr_array of shape (n_classes, n_classes)
        """
        from scipy.sparse import csr_array

        return csr_array((self._cells.counts, self._cells[:2]), shape=(len(self.labels),) * 2)

    def f_beta(self, beta: float) -> np.ndarray:
        """Each class's F-score, in which recall counts `beta` times as much as precision.

        Parameters
        ----------
        beta : float
            0 gives the precision, and infinity the recall.

        Returns
        -------
        array of shape (n_classes,)
        """
        of_true, of_predicted = f_weights(beta)
        with np.errstate(invalid="ignore"):
            return (of_true + of_predicted) * self._right / (of_true * self.support + of_predicted * self._predicted)

    @property
    def macro(self) -> "Averages":
        """Plain means over the classes."""
        return Averages(self, np.ones(len(self.labels)))

    @property
    def weighted(self) -> "Averages":
        """Means over the classes, weighted by `support`."""
        return Averages(self, self.support)

    def to_dict(self) -> dict[str, np.ndarray]:
        """The table of classes, as columns that `pandas.DataFrame` accepts.

        Returns
        -------
        dict
            With `label`, `precision`, `recall`, a key such as `F1` for each of `betas`, and `support`.
        """
        return {"label": self.labels, **_scores(self, self.betas), "support": self.support}

    def _tables(self) -> list[Table]:
        averages = {"macro average": self.macro, "weighted average": self.weighted}
        by_average = {name: _scores(average, self.betas) for name, average in averages.items()}
        return classification_tables(self, _scores(self, self.betas), by_average, self._ranking_rows())

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes | {"_cells": tuple(self._cells)}

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes | {"_cells": Cells(*attributes["_cells"])}


class Averages(Stored):
    """Means over a report's classes. As in scikit-learn, a class whose ratio is NaN is left out of that mean.

    Attributes
    ----------
    precision, recall, f1 : float
    """

    def __init__(self, report: ClassificationReport, weights: np.ndarray) -> None:
        self._report, self._weights = report, weights
        self.precision, self.recall, self.f1 = map(self._mean, (report.precision, report.recall, report.f1))

    def __repr__(self) -> str:
        return f"Averages(precision={self.precision:.4f}, recall={self.recall:.4f}, f1={self.f1:.4f})"

    def f_beta(self, beta: float) -> float:
        """The mean of the classes' F-scores.

        Parameters
        ----------
        beta : float

        Returns
        -------
        float
        """
        return self._mean(self._report.f_beta(beta))

    def _mean(self, ratios: np.ndarray) -> float:
        known = ~np.isnan(ratios)
        if not known.any():
            return math.nan
        weights = self._weights[known]
        return float(np.average(ratios[known], weights=weights / weights.max() if weights.any() else None))


def _scores(source: ClassificationReport | Averages, betas: tuple[float, ...]) -> dict[str, Any]:
    f_scores = {f"F{beta:g}": source.f_beta(beta) for beta in betas}
    return {"precision": source.precision, "recall": source.recall, **f_scores}


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _distinct_labels(labels: Any) -> np.ndarray:
    """In the order given."""
    distinct, positions = read_labels(labels, "labels")
    positions = to_host(positions)
    if len(distinct) < len(positions):
        raise ValueError(f"labels has {distinct[np.bincount(positions).argmax()]} more than once.")
    return distinct[positions]


def _read_matrix(matrix: Any) -> np.ndarray:
    with reading("the confusion matrix"):
        counts = to_host(matrix)
        if counts.ndim != 2 or counts.shape[0] != counts.shape[1] or not counts.size:
            raise ValueError(f"it must be square, with at least one class, but its shape is {counts.shape}.")
        if counts.dtype.kind not in "biuf" or not (counts.min() >= 0 and np.isfinite(counts.max())):
            raise ValueError("it must hold finite numbers of at least 0.")
    with np.errstate(over="ignore"):
        whole = counts.dtype.kind != "f" and counts.sum(dtype=np.float64) < 2**62
    return counts.astype(np.int64 if whole else np.float64, copy=False)
