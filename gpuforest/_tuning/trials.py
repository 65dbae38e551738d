"""The fits by which a sweep measures one setting: one out of bag, or one for each split."""

import copy
import numbers
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import has_fit_parameter

from .._estimators.forest import Forest
from .._fit.oob_scoring import OobPredictor
from .._inputs import to_host
from .._inputs.targets import number_labels
from ..metrics._vectors import is_gpu_array

# The score of one fit, its nodes and the seconds that it took.
Measured = tuple[float, float, float]
Trial = Callable[[Any], Measured]


def plan_trials(
    models: list[Any], X: Any, y: Any, cv: Any, groups: Any, scoring: Any, params: dict[str, Any]
) -> tuple[list[Trial], str]:
    """The fits that make one repeat of a setting, and how they are scored, in words."""
    from sklearn.metrics import get_scorer

    scorer, classifies = get_scorer(scoring), is_classifier(models[0])
    y = _for_scorers(y, classifies)
    if not (isinstance(cv, str) and cv == "oob"):
        splits = _splits(cv, X, y, groups, classifies)
        if scorer is not None and is_gpu_array(X):
            scorer = partial(_score_on_host, scorer)
        trials: list[Trial] = [partial(_on_split, X, y, params, scorer, split) for split in splits]
        return trials, f"on {len(splits)} split{'s' * (len(splits) != 1)}"
    for forest in map(last_step, models):
        if not hasattr(forest, "oob_score"):
            raise ValueError(f"{type(forest).__name__} has no out-of-bag score. Pass a cv, such as cv=5.")
        if not getattr(forest, "bootstrap", True):
            raise ValueError("With bootstrap=False no row is out of bag. Set bootstrap=True, or pass a cv such as 5.")
        if groups is not None and not has_fit_parameter(forest, "groups"):
            raise ValueError("These out-of-bag scores leave out rows, not groups. Pass a cv, such as cv=5.")
        forest.set_params(oob_score=forest.oob_score or True)
    for model in models:
        _refuse_steps_that_read_y(model, X)
    return [partial(_out_of_bag, X, y, groups, params, scorer)], "out of bag"


def _refuse_steps_that_read_y(model: Any, X: Any) -> None:
    """They would see the targets of out-of-bag rows.

    scikit-learn's tags miss some, such as `SelectKBest`, and others use `y` only if they get it. All fail on a `y` that
    cannot be read.
    """
    if steps := _earlier_steps(model):
        try:
            clone(make_pipeline(*steps)).fit(X, object())
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                "The pipeline's earlier steps failed in a trial fit that hid y from them. A step that reads y would "
                f"leak it into the out-of-bag score, so pass a cv, such as cv=5. The failure was: {error}"
            ) from error


def _earlier_steps(model: Any) -> list[Any]:
    return [step for _, step in model.steps[:-1]] + _earlier_steps(model[-1]) if isinstance(model, Pipeline) else []


def _for_scorers(y: Any, classifies: bool) -> Any:
    """scikit-learn's scorers read neither an array on a GPU, nor labels that are numbers held as objects."""
    if is_gpu_array(y):
        return to_host(y)
    if classifies and y is not None and (column := to_host(y)).dtype == object and column.ndim == 1:
        labels, positions = number_labels(column)
        return y if labels.dtype == object else labels[positions]
    return y


def _score_on_host(scorer: Any, model: Any, X: Any, y: Any) -> float:
    """Rows on a GPU would get their predictions there, where a scorer cannot read them."""
    return scorer(model, to_host(X), y)


def _splits(cv: Any, X: Any, y: Any, groups: Any, classifies: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv

    y, groups = (None if column is None else to_host(column) for column in (y, groups))
    stratified = classifies and y is not None and y.shape[1:] in ((), (1,))
    if stratified and y.dtype == object and not isinstance(y.flat[0], str):
        # scikit-learn does not take labels such as the bins of `pandas.cut` for classes.
        y = number_labels(y.ravel())[1]
    splitter = copy.deepcopy(check_cv(cv, y, classifier=stratified))
    if groups is not None and (cv is None or isinstance(cv, numbers.Integral)):
        splitter = (StratifiedGroupKFold if isinstance(splitter, StratifiedKFold) else GroupKFold)(splitter.n_splits)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = 0
    splits = list(splitter.split(X, y, groups))
    if not splits:
        raise ValueError("cv gave no splits. If it is a generator, it may have been used up.")
    return splits


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def _for_last_step(model: Any, name: str) -> str:
    """The name under which a pipeline's `fit` takes an argument of its last step."""
    return f"{model.steps[-1][0]}__{_for_last_step(model[-1], name)}" if isinstance(model, Pipeline) else name


def _nodes(model: Any) -> float:
    return getattr(last_step(model), "n_nodes_", np.nan)


def _on_split(X: Any, y: Any, params: dict[str, Any], scorer: Any, split: Any, model: Any) -> Measured:
    from sklearn.model_selection import cross_validate

    # One split at a time, so that only one forest is in memory.
    found = cross_validate(
        model, X, y, cv=[split], scoring=scorer, params=params, return_estimator=True, error_score="raise"
    )
    return found["test_score"][0], _nodes(found["estimator"][0]), found["fit_time"][0]


def _out_of_bag(X: Any, y: Any, groups: Any, params: dict[str, Any], scorer: Any, model: Any) -> Measured:
    if groups is not None:
        params = {**params, _for_last_step(model, "groups"): groups}
    began = time.perf_counter()
    forest = last_step(model.fit(X, y, **params))
    seconds = time.perf_counter() - began
    return forest.oob_score_ if scorer is None else _score_votes(forest, y, scorer), _nodes(model), seconds


def _score_votes(forest: Any, y: Any, scorer: Any) -> float:
    """On the rows that `oob_score_` counts: those that some tree left out, and whose weight is not zero."""
    if is_classifier(forest):
        votes = OobPredictor(forest.classes_, forest.oob_decision_function_)
    else:
        votes = OobPredictor(None, forest.oob_prediction_)
    counted = ~np.isnan(votes.means.reshape(len(votes.means), -1)[:, 0])
    if isinstance(forest, Forest) and (weighed := forest._fitted.bootstraps[0].bagging.keep) is not None:
        counted &= weighed
    rows = np.flatnonzero(counted)
    return scorer(votes, rows, to_host(y)[rows]) if len(rows) else np.nan
