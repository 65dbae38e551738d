"""`oob_score` as the name of a scorer, a scorer, or a metric."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if

from .._model import ClassLabels, TargetRange
from .._model.out_of_bag import stack_outputs
from .vote_blocks import Votes, dense_copy

# What scikit-learn calls the second argument of a metric that takes probabilities.
PROBABILITY_ARGUMENTS = {"y_score", "y_proba", "y_prob"}
# Up to scikit-learn 1.8 these call it y_pred.
LOG_LOSSES = {"log_loss", "d2_log_loss_score"}
MOST_TRIED_CLASSES = 20


class OobPredictor(BaseEstimator):
    """Stands in for a forest before a scorer: given row numbers, it answers with their out-of-bag predictions.

    `classes` is a classifier's `classes_` or None, and `means` its `oob_decision_function_` or `oob_prediction_`.
    """

    def __init__(self, classes: Any, means: np.ndarray) -> None:
        self.classes, self.means = classes, means

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.classes is None:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    @property
    def classes_(self) -> Any:
        return self.classes

    def predict(self, rows: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return self.means[rows]
        winners = self.means[rows].argmax(axis=1)
        if winners.ndim == 1:
            return self.classes[winners]
        return np.stack([labels[column] for labels, column in zip(self.classes, winners.T, strict=True)], axis=1)

    @available_if(lambda self: self.classes is not None)
    def predict_proba(self, rows: np.ndarray) -> Any:
        shares = self.means[rows]
        if shares.ndim == 2:
            return shares
        return [shares[:, : len(labels), output] for output, labels in enumerate(self.classes)]


def score_out_of_bag(
    asked: Any, targets: ClassLabels | TargetRange, truth: np.ndarray, guess: np.ndarray, shares: Votes
) -> float:
    """`truth` and `guess` are (rows, outputs): numbers, or places among each output's classes."""
    from sklearn.metrics import get_scorer, make_scorer

    classes, is_scorer = targets.classes, isinstance(asked, type(get_scorer("r2")))
    if not (is_scorer or isinstance(asked, str) or (classes and _takes_probabilities(asked))):
        return asked(_flat_if_single(truth), _flat_if_single(guess))
    if is_scorer or isinstance(asked, str):
        scorer = get_scorer(asked)
    else:
        scorer = make_scorer(asked, response_method="predict_proba")
    rows = np.arange(len(truth))
    if isinstance(targets, TargetRange):
        return float(scorer(OobPredictor(None, _flat_if_single(guess)), rows, _flat_if_single(truth)))
    # A scorer may name its positive label, and "f1" means the label 1. Otherwise numbers are what all metrics can read.
    if not (is_scorer or (isinstance(asked, str) and all(labels.dtype.kind in "iuf" for labels in classes))):
        classes = [np.arange(len(labels)) for labels in classes]
    labels = np.stack([labels[column] for labels, column in zip(classes, truth.T, strict=True)], axis=1)
    predictor = OobPredictor(classes[0] if len(classes) == 1 else classes, stack_outputs(dense_copy(shares), targets))
    return float(scorer(predictor, rows, _flat_if_single(labels)))


def try_scorer(asked: Any, targets: ClassLabels | TargetRange) -> None:
    """Score a few perfect predictions, so that a metric which does not suit y is refused before any tree is grown.

    A user's own function is not tried, since it may expect the real rows.
    """
    if not (isinstance(asked, str) or (inspect.isfunction(asked) and asked.__module__.startswith("sklearn.metrics"))):
        return
    truth: np.ndarray
    if isinstance(targets, TargetRange):
        truth = shares = np.outer([1.5, 2.25, 3.5], np.ones(len(targets.lowest)))
    elif (n_rows := max(map(len, targets.classes))) <= MOST_TRIED_CLASSES:
        truth = np.arange(n_rows)[:, None] % list(map(len, targets.classes))
        shares = np.hstack([np.eye(len(labels))[own] for labels, own in zip(targets.classes, truth.T, strict=True)])
    else:
        return
    try:
        score_out_of_bag(asked, targets, truth, truth, shares)
    except (ValueError, AttributeError) as error:
        name = getattr(asked, "__name__", repr(asked))
        raise ValueError(f"oob_score={name} does not suit this y: {error}") from error


def _takes_probabilities(metric: Callable[..., float]) -> bool:
    if getattr(getattr(metric, "func", metric), "__name__", None) in LOG_LOSSES:
        return True
    try:
        return bool(PROBABILITY_ARGUMENTS.intersection(list(inspect.signature(metric).parameters)[1:2]))
    except ValueError:  # Some compiled functions have no signature.
        return False


def _flat_if_single(columns: np.ndarray) -> np.ndarray:
    return columns[:, 0] if columns.shape[1] == 1 else columns
