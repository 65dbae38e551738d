"""The part of a classification report that comes from probabilities."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuforest_kernels.arrays import Array

from .._display import format_number
from .._inputs import to_host
from .._inputs.targets import merge_labels
from ._counting import Cells, count_pairs, read_labels
from ._ranking import Ranking, best_threshold, curve_of, leading_classes, measure_ranking
from ._vectors import as_array, beside, check_lengths, read_weights, reading

# How far from 1 a row's probabilities may add up. It lets through those that were rounded for printing.
SUM_TOLERANCE = 0.02


def read_probabilities(y_proba: Any, n_classes: int) -> Array:
    """float64 (rows, classes), held where they were."""
    with reading("y_proba"), beside(shares := as_array(y_proba)) as xp:
        if shares.dtype.kind not in "biuf" or not shares.size:
            raise ValueError("it must hold numbers.")
        shares = shares.astype(np.float64, copy=False)
        if shares.ndim == 1 and n_classes == 2:
            shares = xp.stack([1 - shares, shares], axis=1)
        if shares.shape[1:] != (n_classes,):
            raise ValueError(f"its shape is {shares.shape}, for {n_classes:,} classes. Name its columns in `labels`.")
        if not bool(((shares >= 0) & (shares <= 1)).all() & (xp.abs(shares.sum(axis=1) - 1) <= SUM_TOLERANCE).all()):
            raise ValueError("it must hold probabilities from 0 to 1, which add up to 1 in each row.")
    return shares


def compare_probabilities(
    y_true: Any, shares: Any, columns: np.ndarray, sample_weight: Any
) -> tuple[np.ndarray, Cells, Ranking]:
    """The labels of `y_true` and of the `columns` of `shares` in order, and results that number them so."""
    true_labels, true = read_labels(y_true, "y_true")
    with beside(shares):
        predicted = leading_classes(shares)
    check_lengths(true, predicted)
    weights = read_weights(sample_weight, len(true))
    if issparse(shares):
        true, weights = to_host(true), None if weights is None else to_host(weights)
    with reading("y_true and y_pred together"):
        labels, (true_places, places) = merge_labels(true_labels, columns)
    with beside(shares, true, weights) as xp:
        weights = None if weights is None else xp.asarray(weights)
        true, predicted = xp.asarray(true_places)[xp.asarray(true)], xp.asarray(places)[xp.asarray(predicted)]
        cells, shares = (
            count_pairs(true, predicted, len(labels), weights, xp),
            shares if xp is np else xp.asarray(shares),
        )
        return labels, cells, measure_ranking(shares, places, len(labels), true, weights, xp)


class RankingMeasures:
    """A report that was not made from probabilities lacks these attributes."""

    labels: np.ndarray
    _ranking: Ranking | None = None

    @property
    def auc(self) -> float:
        """The area under the ROC curve: of the second of two classes, or else the mean of each against the rest."""
        return self._mean(self._ranked()["auc"])

    @property
    def average_precision(self) -> float:
        """The mean precision over the recalls: of the second of two classes, or else the mean of the classes'."""
        return self._mean(self._ranked()["average_precision"])

    @property
    def log_loss(self) -> float:
        """The mean of minus the natural logarithm of the true class's probability."""
        return self._ranked()["log_loss"]

    @property
    def brier(self) -> float:
        """The mean squared error of the probabilities: of the second of two classes, or else summed over all."""
        return self._ranked()["brier"]

    def best_threshold(self, beta: float = 1, *, label: Any = None) -> Any:
        """The probability from which to predict a class, for the highest F-score.

        Parameters
        ----------
        beta : float, default=1
            How many times as much recall counts as precision.
        label : label, optional
            The class. By default the second of two.

        Returns
        -------
        float
            NaN if the class has no rows. For more than two classes and no `label`, an array with each one's.
        """
        found = [best_threshold(curve_of(self._ranked(), place), beta) for place in self._positive_classes(label)]
        return found[0] if len(found) == 1 else np.array(found)

    def _ranked(self) -> Ranking:
        if self._ranking is None:
            raise AttributeError(
                "This report was not made from probabilities. Use ClassificationReport.from_probabilities, a forest's "
                "evaluate, or the oob_report_ of a new fit."
            )
        return self._ranking

    def _positive_classes(self, label: Any) -> np.ndarray:
        """The places of the classes that a measure or a chart is about."""
        if label is None:
            return np.arange(len(self.labels))[len(self.labels) == 2 :]
        if not (places := [place for place, own in enumerate(self.labels) if own == label]):
            raise ValueError(f"The report has no class {label!r}.")
        return np.array(places)

    def _mean(self, by_class: np.ndarray) -> float:
        """Classes for which the measure is not defined are left out."""
        chosen = by_class[self._positive_classes(None)]
        return np.nan if np.isnan(chosen).all() else float(np.nanmean(chosen))

    def _ranking_rows(self) -> list[list[str]]:
        if self._ranking is None:
            return []
        names = "AUC", "average precision", "log loss", "Brier score"
        values = self.auc, self.average_precision, self.log_loss, self.brier
        rows = [[name, format_number(value)] for name, value in zip(names, values, strict=True)]
        return (
            [*rows, ["threshold of best F1", format_number(self.best_threshold())]] if len(self.labels) == 2 else rows
        )
