"""A forest's reports: on rows that the user brings, and on its out-of-bag predictions."""

from itertools import pairwise
from typing import Any

import numpy as np

from .._display import ByOutput
from .._inputs import to_host
from .._inputs.targets import rows_right
from .._model import FittedForest
from ..metrics import ClassificationReport, RegressionReport
from ..metrics._counting import Cells, count_labels
from ..metrics._vectors import as_array, read_weights


def score(fitted: FittedForest, y: Any, guess: Any, sample_weight: Any) -> float:
    """The accuracy or R² of `guess`, which the forest predicted for the rows of `y`."""
    from sklearn.metrics import accuracy_score, r2_score

    truth, guess = to_host(y), to_host(guess)
    weights = None if sample_weight is None else to_host(sample_weight)
    if not fitted.is_classifier:
        return float(r2_score(truth, guess, sample_weight=weights))
    # scikit-learn's accuracy refuses many labels that `fit` takes, and several outputs of more than two classes.
    right = rows_right(truth, guess)
    return float(accuracy_score(right, np.ones_like(right), sample_weight=weights))


def evaluate(fitted: FittedForest, y: Any, guess: Any, sample_weight: Any) -> Any:
    """`guess` is what the forest predicted for the rows of `y`."""
    weights = read_weights(sample_weight, len(guess))
    if fitted.trees.n_outputs == 1:
        columns = [(y, guess)]
    else:
        truth = as_array(y)
        if truth.shape != guess.shape:
            raise ValueError(
                f"Found inconsistent numbers of samples or outputs: y has the shape {truth.shape}, and the predictions "
                f"{guess.shape}."
            )
        columns = list(zip(truth.T, guess.T, strict=True))
    if not fitted.is_classifier:
        return _alone_if_single([RegressionReport.from_values(*pair, weights) for pair in columns])
    # With all the forest's classes, its reports on different rows line up.
    classes = fitted.targets.classes
    counted = (count_labels(*pair, weights, known) for pair, known in zip(columns, classes, strict=True))
    return _alone_if_single([ClassificationReport(*each) for each in counted])


def oob_report(fitted: FittedForest) -> Any:
    if fitted.oob is None:
        raise AttributeError("This forest has no oob_report_. Fit it with oob_score=True and bootstrap=True.")
    if fitted.oob.summary is None:
        raise AttributeError(
            "This forest has no oob_report_, because an older gpuforest fitted it. Fit it again with oob_score=True. "
            "With warm_start=True and the same data, that keeps its trees."
        )
    (n_rows, summary), classes = fitted.oob.summary, fitted.targets.classes
    if not classes:
        return _alone_if_single([RegressionReport(n_rows, *measures) for measures in summary.tolist()])
    starts, cells = fitted.trees.class_start, summary.astype(np.int64)
    bounds, reports = np.asarray(np.searchsorted(cells[:, 0], starts)), []
    for labels, start, (first, end) in zip(classes, starts[:-1], pairwise(bounds), strict=True):
        true, predicted, counts = cells[first:end].T
        reports.append(ClassificationReport(labels, Cells(true - start, predicted - start, counts)))
    return _alone_if_single(reports)


def _alone_if_single(reports: list[Any]) -> Any:
    return reports[0] if len(reports) == 1 else ByOutput(reports)
