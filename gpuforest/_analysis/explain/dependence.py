"""Partial dependence: the mean prediction when one or two features are set to each value of a grid."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ..._display import Displayed, Table, format_number, shorten_all
from ..._execution import RunOptions
from ..._inputs import Matrix, Schema, as_objects, to_host
from ..._inputs.containers import column_at, open_table
from ..._inputs.matrix import FLOAT64, UNSEEN
from ..._inputs.names import column_label
from ..._memory import require_memory
from ..._model import FittedForest
from .explanation import SHOWN_OUTPUTS, format_cell
from .grid_predictions import Predictor, by_votes, predict_grid, walk_grid
from .reading import feature_needing_surrogates, features_with_surrogates, require_flag

# As in scikit-learn.
GRID_POINTS, GRID_QUANTILES = 100, (0.05, 0.95)
SHOWN_POINTS, SHOWN_SECOND_POINTS = 20, 6


@dataclass(frozen=True, eq=False, repr=False)
class PartialDependence(Displayed):
    """The prediction as one or two features run through a grid. The shapes are those of scikit-learn.

    Attributes
    ----------
    grid : list of arrays
        The values of each feature: numbers, times or levels. Times that had a zone are in UTC.
    average : array of shape (n_outputs, len(grid[0])) or (n_outputs, len(grid[0]), len(grid[1]))
        The mean prediction of the rows.
    individual : array of shape (n_outputs, n_samples, len(grid[0])[, len(grid[1])]), or None
        Each row's own predictions, if they were asked for.
    feature_names : list of str
    is_categorical : list of bool
    output_names : array of shape (n_outputs,)
        The class labels, as `(output, label)` if there are several targets, or the numbers of a regressor's targets.
        Of two classes, only the second is given. With several `default_quantiles`, those take the place of labels.
    """

    grid: list[np.ndarray]
    average: np.ndarray
    individual: np.ndarray | None
    feature_names: list[str]
    is_categorical: list[bool]
    output_names: np.ndarray

    def _tables(self) -> list[Table]:
        places = [
            _evenly(len(grid), most) for grid, most in zip(self.grid, (SHOWN_POINTS, SHOWN_SECOND_POINTS), strict=False)
        ]
        labels = [shorten_all(map(format_cell, grid[shown])) for grid, shown in zip(self.grid, places, strict=True)]
        outputs, corner = shorten_all(self.output_names[:SHOWN_OUTPUTS]), " \\ ".join(shorten_all(self.feature_names))
        cells = self.average[np.ix_(np.arange(len(outputs)), *places)]
        note = f"{cells.size:,} of {self.average.size:,} values are shown." if cells.size < self.average.size else ""

        def table(header: list[str], numbers: np.ndarray, title: str) -> Table:
            rows = ([label, *map(format_number, row)] for label, row in zip(labels[0], numbers, strict=True))
            return Table([corner, *header], rows, title, note)

        if len(self.grid) == 1:
            return [table([f"output {name}" for name in outputs], cells.T, "Mean prediction")]
        return [
            table(labels[1], each, f"Mean prediction of output {name}")
            for name, each in zip(outputs, cells, strict=True)
        ]


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def partial_dependence(
    fitted: FittedForest,
    X: Any,
    features: Any,
    grid: Any,
    individual: bool,
    hard: bool,
    predictor: Predictor | None,
    options: RunOptions,
) -> PartialDependence:
    """Without a `predictor`, the prediction comes from the trees' mean vote."""
    individual, schema, trees = require_flag(individual, "individual"), fitted.schema, fitted.trees
    chosen, matrix = _find_features(schema, features), schema.read(X)
    requests = _each_grid(grid, len(chosen))
    grids = [_make_grid(schema, matrix, feature, request) for feature, request in zip(chosen, requests, strict=True)]
    numbers, n_rows = [each for _, each in grids], matrix.values.shape[0]
    names = fitted.targets.names() if predictor is None else predictor.output_names
    shape = n_rows if individual else 1, len(names), *map(len, numbers)
    require_memory(16 * np.prod(shape, dtype=float), "This partial dependence", "Use fewer rows or a smaller grid.")

    # A surrogate makes one split depend on the row and the grid together.
    can_walk = (
        predictor is None
        and feature_needing_surrogates(fitted, matrix) is None
        and not any(
            feature in features_with_surrogates(fitted) and np.isnan(values).any()
            for feature, values in zip(chosen, numbers, strict=True)
        )
    )
    # A GPU predicts every combination, so it gains only where the CPU would have to as well.
    execution = options.choose(0 if can_walk else n_rows * trees.n_trees * math.prod(shape[2:]), matrix.gpu)
    totals = np.zeros(shape)
    with execution.entered(), execution.progress(n_rows, "row", "Varying") as advance:
        job = execution, execution.take(matrix), chosen, numbers, individual
        if can_walk and execution.gpu is None:
            blocks = walk_grid(fitted, hard, *job)
        else:
            blocks = predict_grid(predictor or by_votes(fitted, hard), *job)
        for first, end, block in blocks:
            totals[slice(first, end) if individual else slice(1)] += block.reshape(-1, *shape[1:])
            advance(end - first)
    totals /= 1 if individual else n_rows
    outputs = slice(1 if trees.n_classes == 2 and trees.n_outputs == 1 else 0, None)
    average = np.ldexp(totals.mean(axis=0), fitted.targets.exponent)
    np.ldexp(totals, fitted.targets.exponent, out=totals)
    return PartialDependence(
        grid=[own for own, _ in grids],
        average=average[outputs],
        individual=totals.swapaxes(0, 1)[outputs] if individual else None,
        feature_names=schema.feature_names()[chosen].tolist(),
        is_categorical=(schema.n_levels[chosen] > 0).tolist(),
        output_names=names[outputs],
    )


def _find_features(schema: Schema, features: Any) -> list[int]:
    given = list(features) if isinstance(features, list | tuple) or np.ndim(features) == 1 else [features]
    names, chosen = [] if schema.names is None else schema.names.tolist(), []
    for feature in given:
        if isinstance(feature, str):
            if feature not in names:
                raise ValueError(f"The forest was not fitted with a column named {feature!r}.")
            chosen.append(names.index(feature))
        elif isinstance(feature, Integral) and not isinstance(feature, bool) and 0 <= int(feature) < schema.n_features:
            chosen.append(int(feature))
        else:
            raise ValueError(
                f"A feature must be a name or an index from 0 to {schema.n_features - 1}, not {feature!r}."
            )
    if len(chosen) not in (1, 2) or len(set(chosen)) < len(chosen):
        raise ValueError(f"features must be one feature or a pair of different ones, not {features!r}.")
    return chosen


def _each_grid(grid: Any, n_features: int) -> list[Any]:
    if grid is None or isinstance(grid, Integral):
        return [grid] * n_features
    is_nested = isinstance(grid, list | tuple) and len(grid) == n_features
    if n_features == 1:
        # The grid of an earlier result is a list of one array.
        return list(grid) if is_nested and np.ndim(grid[0]) == 1 else [grid]
    if not is_nested:
        raise ValueError("For a pair of features, grid must be a number of points, or a pair with a grid for each.")
    return list(grid)


def _make_grid(schema: Schema, matrix: Matrix, feature: int, request: Any) -> tuple[np.ndarray, np.ndarray]:
    """A feature's grid as the user's values, and as float64 entries of the matrix."""
    label = column_label(schema.names, feature)
    if request is not None and not isinstance(request, Integral):
        if np.ndim(request) != 1 or not len(request):
            raise ValueError(f"The grid of {label} must be a number of points or a list of values, not {request!r}.")
        values = to_host(request)
        # An array of times has lost their zone, and the objects of a series or an index have not.
        cells = as_objects(list(request)) if hasattr(request, "dt") or hasattr(request, "tz") else values
        numbers = schema.numbers(feature, column_at(open_table(cells[:, None]).cells(None), 0)).astype(FLOAT64)
        if schema.n_levels[feature] and (is_new := numbers == UNSEEN).any():
            raise ValueError(f"The grid has {format_cell(values[is_new][0])!r}, which is not a level of {label}.")
        return values.copy(), numbers
    n_points = GRID_POINTS if request is None else int(request)
    if n_points < 2:
        raise ValueError(f"A grid needs at least 2 points, not {request!r}.")
    column = to_host(matrix.values[:, feature : feature + 1])[:, 0].astype(FLOAT64)
    column = column[column >= 0] if schema.n_levels[feature] else column[np.isfinite(column)]
    if not len(numbers := np.unique(column)):
        raise ValueError(f"X has no values in {label} to make a grid from. Pass them as grid.")
    if not schema.n_levels[feature] and len(numbers) >= n_points:
        low, high = np.quantile(column, GRID_QUANTILES)
        numbers = np.linspace(low, high, n_points) if low < high else np.linspace(numbers[0], numbers[-1], n_points)
        if schema.kind(feature) in ("dates", "durations") and numbers[1] - numbers[0] >= 60:
            numbers = numbers.round()  # to seconds, so that the times can be read
    return schema.values_of(feature, numbers), numbers
