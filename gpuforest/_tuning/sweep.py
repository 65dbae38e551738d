"""Score a grid of settings, out of bag or by cross-validation."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_scalar

from .._display import Displayed, Table, format_number
from .trials import plan_trials

MEASURES = ("score", "variance", "nodes", "seconds")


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

    Notes
    -----
    The grid `{}` measures the estimator as it is. Fits run one at a time, each on the estimator's `device` and
    `n_jobs`. Every setting is tried once before any is repeated, so a bad one fails early, with a note that names it.
    Scores are unweighted, and the time of an out-of-bag fit includes its out-of-bag predictions.

    Out of bag, the variance is only that between seeds. A callable `scorer(model, X, y)` gets the numbers of the scored
    rows as `X`, and a `model` that has only `classes_`, `predict` and `predict_proba`, which take such numbers. A
    pipeline's earlier steps are fitted on all rows, so one that reads `y` would leak it into the score, and is refused.

    With a splitter, the estimator can be any of scikit-learn's, and the variance includes that between splits. As in
    scikit-learn, a number of folds does not shuffle. A splitter that shuffles without a seed gets the seed 0.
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
    trials, method = plan_trials(models, X, y, cv, groups, scoring, dict(params or {}))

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


def _seeded(model: Any, repeat: int) -> Any:
    model = clone(model)
    for name, state in model.get_params().items():
        if name.rpartition("__")[2] == "random_state":
            if isinstance(state, np.random.RandomState | np.random.Generator):
                state = int.from_bytes(state.bytes(3))
            model.set_params(**{name: (0 if state is None else state) + repeat})
    return model
