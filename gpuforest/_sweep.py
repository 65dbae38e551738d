"""Score a grid of settings, out of bag or by cross-validation."""

import copy
import numbers
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_scalar, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from ._display import Displayed, Table, format_number
from ._forest import Forest
from ._history import round_sampling
from ._inputs import to_host

MEASURES = ("score", "variance", "nodes", "seconds")

# The score of one fit, its nodes and the seconds that it took.
Measured = tuple[float, float, float]
Trial = Callable[[Any], Measured]


class Sweep(Displayed, dict[str, Any]):
    """What `sweep` found: a dict of columns with an entry for each setting, which `pandas.DataFrame` accepts.

    There is a column for each parameter of the grid. Then come ``"score"`` and ``"variance"``, the mean and the sample
    variance of the fits' scores, ``"nodes"``, the mean size of a forest, and ``"seconds"``, the median time of a fit.

    Attributes
    ----------
    settings : list of dict
        Each setting, as `set_params` takes it.
    scores : array of shape (n_settings, n_repeats, n_splits)
        The score of every fit. Out of bag there is one split.
    scored_by : str
        The score in words.
    """

    settings: list[dict[str, Any]]
    scores: np.ndarray
    scored_by: str

    @property
    def parameters(self) -> list[str]:
        """The names of the grid's parameters."""
        return [name for name in self if name not in MEASURES]

    @property
    def best_index(self) -> int:
        """The place of the setting with the highest mean score, the first of equals."""
        if np.isnan(self["score"]).all():
            raise ValueError("No setting is best, because every score is NaN.")
        return int(np.nanargmax(self["score"]))

    @property
    def best_params(self) -> dict[str, Any]:
        """The setting with the highest mean score."""
        return dict(self.settings[self.best_index])

    def _tables(self) -> list[Table]:
        best = None if np.isnan(self["score"]).all() else self.best_index
        rows = [
            [
                *(setting_text(self[name][index]) for name in self.parameters),
                format_number(score),
                "-" if np.isnan(variance) else f"{variance:.2e}",
                "-" if np.isnan(nodes) else f"{nodes:,.0f}",
                f"{seconds:.3f}",
                "*" * (index == best),
            ]
            for index, (score, variance, nodes, seconds) in enumerate(zip(*map(self.get, MEASURES), strict=True))
        ]
        n_fits = self.scores[0].size
        title = f"Sweep: {self.scored_by}, {n_fits} fit{'s' * (n_fits != 1)} a setting"
        return [Table([*self.parameters, *MEASURES, "best"], rows, title)]


def sweep(
    estimator: Any,
    grid: Mapping[str, Sequence] | Sequence[Mapping[str, Sequence]],
    X: Any,
    y: Any = None,
    *,
    cv: Any = "oob",
    groups: Any = None,
    scoring: str | Callable[..., float] | None = None,
    repeats: int = 3,
    params: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Sweep:
    """Fit every setting of a grid several times, and measure its score, the score's variance, its size and its time.

    Parameters
    ----------
    estimator : a forest, or a pipeline that ends in one
        It is cloned, and stays as it is.
    grid : dict of lists, or a list of such dicts
        The values to try for each parameter, as for `GridSearchCV`.
    X, y
        As the estimator's `fit` takes them.
    cv : "oob", int, splitter or iterable of (train, test) positions, default="oob"
        "oob" fits all rows and scores them out of bag. A number of folds is stratified for a classifier, and keeps
        `groups` whole. Every setting and repeat gets the same splits.
    groups : array-like of shape (n_samples,), optional
        For the splitter; or out of bag for `fit`, if it takes them, as `ImageForestClassifier`'s does.
    scoring : str or callable, optional
        One scikit-learn scorer; higher is better. By default `oob_score_`, or with a splitter the estimator's `score`.
    repeats : int, default=3
        Repeat number r, from 0, adds r to each `random_state` of the estimator. None counts as 0.
    params : dict, optional
        Passed to `fit`. Values with an entry for each row are split with the rows.
    progress : bool, default=True
        Show a progress bar.

    Returns
    -------
    Sweep
        Columns for the parameters, ``"score"``, ``"variance"``, ``"nodes"`` and ``"seconds"``, and `best_params`.
    """
    from sklearn.model_selection import ParameterGrid
    from tqdm.auto import tqdm

    check_scalar(repeats, "repeats", numbers.Integral, min_val=1)
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError(f"scoring must be one scorer, by name or as a callable, not {scoring!r}.")
    settings = list(ParameterGrid(grid))
    if not settings:
        raise ValueError("The grid has no settings.")
    models = [clone(estimator).set_params(**clone(setting, safe=False)) for setting in settings]
    columns = _parameter_columns(settings, models)
    trials, method = _plan(models, X, y, cv, groups, scoring, dict(params or {}))

    measured = np.empty((3, len(settings), repeats, len(trials)))
    # Settings change fastest, so a bad one fails early and a machine that slows down slows them all.
    order = product(range(repeats), enumerate(trials), enumerate(models))
    with tqdm(total=measured[0].size, unit="fit", desc="Sweep", disable=not progress) as bar:
        for repeat, (split, trial), (index, model) in order:
            try:
                measured[:, index, repeat, split] = trial(_seeded(model, repeat))
            except Exception as error:
                error.add_note(f"The sweep was at the setting {settings[index]}.")
                raise
            bar.update()

    scores, nodes, seconds = measured.reshape(3, len(settings), -1)
    result = Sweep(
        columns,
        score=scores.mean(axis=1),
        variance=scores.var(axis=1, ddof=1) if scores.shape[1] > 1 else np.full(len(settings), np.nan),
        nodes=nodes.mean(axis=1),
        # The median, since a process's first fit also loads or compiles the kernels.
        seconds=np.median(seconds, axis=1),
    )
    result.settings, result.scores = settings, measured[0]
    result.scored_by = f"{scoring if isinstance(scoring, str) else 'score'} {method}"
    return result


def setting_text(value: Any) -> str:
    """A parameter's value on one line."""
    if isinstance(value, float | np.floating):
        return str(float(f"{value:.6g}"))
    return " ".join(str(getattr(value, "__name__", value)).split())


def _parameter_columns(settings: list[dict[str, Any]], models: list[Any]) -> dict[str, Any]:
    """A setting that leaves a parameter out shows the estimator's own value."""
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        if name in MEASURES:
            raise ValueError(f"The parameter {name!r} has the name of a measure. Put the estimator in a pipeline.")
        values = [model.get_params().get(name) for model in models]
        # As objects, or pandas would make NaN of None, and 1.0 (all features) of 1 (one feature).
        columns[name] = values if len(set(map(type, values))) == 1 else np.fromiter(values, object)
    return columns


def _plan(
    models: list[Any], X: Any, y: Any, cv: Any, groups: Any, scoring: Any, params: dict[str, Any]
) -> tuple[list[Trial], str]:
    """The fits that make one repeat of a setting, and how they are scored, in words."""
    from sklearn.metrics import get_scorer

    scorer = get_scorer(scoring)
    if not (isinstance(cv, str) and cv == "oob"):
        splits = _splits(cv, X, y, groups, is_classifier(models[0]))
        trials: list[Trial] = [partial(_on_split, X, y, params, scorer, split) for split in splits]
        return trials, f"on {len(splits)} split{'s' * (len(splits) != 1)}"
    if groups is not None:
        if not all(has_fit_parameter(model, "groups") for model in models):
            raise ValueError("These out-of-bag scores leave out rows, not groups. Pass a cv, such as cv=5.")
        params = {**params, "groups": groups}
    for forest in map(last_step, models):
        if not hasattr(forest, "oob_score"):
            raise ValueError(f"{type(forest).__name__} has no out-of-bag score. Pass a cv, such as cv=5.")
        if not getattr(forest, "bootstrap", True):
            raise ValueError("With bootstrap=False no row is out of bag. Set bootstrap=True, or pass a cv such as 5.")
        forest.set_params(oob_score=forest.oob_score or True)
    return [partial(_out_of_bag, X, y, params, scorer)], "out of bag"


def _splits(cv: Any, X: Any, y: Any, groups: Any, classifies: bool) -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv

    y, groups = (None if column is None else to_host(column) for column in (y, groups))
    splitter = copy.deepcopy(check_cv(cv, y, classifier=classifies))
    if groups is not None and (cv is None or isinstance(cv, numbers.Integral)):
        splitter = (StratifiedGroupKFold if isinstance(splitter, StratifiedKFold) else GroupKFold)(splitter.n_splits)
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = 0
    splits = list(splitter.split(X, y, groups))
    if not splits:
        raise ValueError("cv gave no splits. If it is a generator, it may have been used up.")
    return splits


def _seeded(model: Any, repeat: int) -> Any:
    model = clone(model)
    for name, state in model.get_params().items():
        if name.rpartition("__")[2] == "random_state":
            if isinstance(state, np.random.RandomState | np.random.Generator):
                state = int.from_bytes(state.bytes(3))
            model.set_params(**{name: (0 if state is None else state) + repeat})
    return model


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def _nodes(model: Any) -> float:
    return getattr(last_step(model), "n_nodes_", np.nan)


def _on_split(X: Any, y: Any, params: dict[str, Any], scorer: Any, split: Any, model: Any) -> Measured:
    from sklearn.model_selection import cross_validate

    # One split at a time, so that only one forest is in memory.
    found = cross_validate(
        model, X, y, cv=[split], scoring=scorer, params=params, return_estimator=True, error_score="raise"
    )
    return found["test_score"][0], _nodes(found["estimator"][0]), found["fit_time"][0]


def _out_of_bag(X: Any, y: Any, params: dict[str, Any], scorer: Any, model: Any) -> Measured:
    began = time.perf_counter()
    forest = last_step(model.fit(X, y, **params))
    seconds = time.perf_counter() - began
    return forest.oob_score_ if scorer is None else _score_votes(forest, y, scorer), _nodes(model), seconds


def _score_votes(forest: Any, y: Any, scorer: Any) -> float:
    """On the rows that `oob_score_` counts: those that some tree left out, and whose weight is not zero."""
    votes = _OutOfBagVotes(forest)
    counted = ~np.isnan(votes.means.reshape(len(votes.means), -1)[:, 0])
    if isinstance(forest, Forest) and (weighed := round_sampling(forest._state(), 0)[1]) is not None:
        counted &= weighed
    rows = np.flatnonzero(counted)
    return scorer(votes, rows, to_host(y)[rows]) if len(rows) else np.nan


class _OutOfBagVotes(BaseEstimator):
    """Stands in for a forest before a scorer: given row numbers, it answers with their out-of-bag predictions."""

    def __init__(self, forest: Any) -> None:
        self.forest = forest

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.forest)

    @property
    def classes_(self) -> Any:
        return self.forest.classes_

    @property
    def means(self) -> np.ndarray:
        return self.forest.oob_decision_function_ if is_classifier(self) else self.forest.oob_prediction_

    def predict(self, rows: np.ndarray) -> np.ndarray:
        if not is_classifier(self):
            return self.means[rows]
        winners = self.means[rows].argmax(axis=1)
        if winners.ndim == 1:
            return self.classes_[winners]
        return np.stack([labels[column] for labels, column in zip(self.classes_, winners.T, strict=True)], axis=1)

    @available_if(is_classifier)
    def predict_proba(self, rows: np.ndarray) -> Any:
        shares = self.means[rows]
        if shares.ndim == 2:
            return shares
        return [shares[:, : len(labels), output] for output, labels in enumerate(self.classes_)]
