"""A forest's reports: on rows that the user brings, and on its out-of-bag predictions."""

from itertools import pairwise
from typing import Any, cast

import numpy as np

from .._display import ByOutput
from .._execution import RunOptions
from .._fit.accumulators import FEW_CLASSES
from .._fit.vote_blocks import join_rows, votes_of_all_trees
from .._inputs import to_host
from .._inputs.targets import rows_right
from .._model import ClassLabels, FittedForest
from .._predict.predicting import Output, mean_votes
from ..metrics import ClassificationReport, RegressionReport
from ..metrics._counting import Cells
from ..metrics._probabilities import compare_probabilities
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


def probabilities(fitted: FittedForest, X: Any, options: RunOptions, hard: bool) -> Any:
    """float64 (rows, classes of all outputs), held where X is. The shares of many classes may be a CSR array."""
    targets = cast(ClassLabels, fitted.targets)
    if fitted.trees.n_classes <= FEW_CLASSES or targets.calibrations:
        return mean_votes(fitted, X, options, hard, Output(ClassLabels.probabilities))
    blocks = votes_of_all_trees(fitted, X, options, hard)
    return join_rows(blocks, np.arange(sum(block.shape[0] for block in blocks)), may_be_sparse=True)


def classification_reports(targets: Any, y: Any, shares: Any, sample_weight: Any) -> Any:
    """With all the forest's classes, so that its reports on different rows line up."""
    truths, reports = _by_output(y, (shares.shape[0], len(targets.classes))), []
    for truth, labels, (start, end) in zip(truths, targets.classes, targets.spans, strict=True):
        own = shares if len(truths) == 1 else shares[:, start:end]
        found, cells, ranking = compare_probabilities(truth, own, labels, sample_weight)
        reports.append(ClassificationReport(found, cells, ranking=ranking))
    return _alone_if_single(reports)


def regression_reports(y: Any, guess: Any, sample_weight: Any) -> Any:
    weights, guesses = read_weights(sample_weight, len(guess)), [guess] if guess.ndim == 1 else guess.T
    pairs = zip(_by_output(y, (len(guess), len(guesses))), guesses, strict=True)
    return _alone_if_single([RegressionReport.from_values(*pair, weights) for pair in pairs])


def _by_output(y: Any, shape: tuple[int, int]) -> list[Any]:
    """`shape` is that of the predictions."""
    if shape[1] == 1:
        return [y]
    if (truth := as_array(y)).shape != shape:
        raise ValueError(
            f"Found inconsistent numbers of samples or outputs: y has the shape {truth.shape}, and the predictions "
            f"{shape}."
        )
    return list(truth.T)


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
    spans, reports = pairwise(np.asarray(np.searchsorted(cells[:, 0], starts))), []
    for output, (labels, start, (first, end)) in enumerate(zip(classes, starts[:-1], spans, strict=True)):
        true, predicted, counts = cells[first:end].T
        ranking = fitted.oob.rankings[output] if fitted.oob.rankings else None
        reports.append(ClassificationReport(labels, Cells(true - start, predicted - start, counts), ranking=ranking))
    return _alone_if_single(reports)


def _alone_if_single(reports: list[Any]) -> Any:
    return reports[0] if len(reports) == 1 else ByOutput(reports)
