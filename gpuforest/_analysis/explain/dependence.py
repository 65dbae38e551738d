"""Partial dependence: the mean prediction when one or two features are set to each value of a grid."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.stats.mstats import mquantiles

from gpuforest_kernels.cpu.dependence import grid_votes
from gpuforest_kernels.jit.threads import spans

from ..._display import Displayed, Table, format_number, shorten_all
from ..._execution import Execution, RunOptions, deliver
from ..._inputs import Matrix, Schema, as_objects, to_host
from ..._inputs.containers import column_at, open_table
from ..._inputs.matrix import FLOAT64, UNSEEN
from ..._inputs.names import column_label
from ..._memory import require_memory
from ..._model import FittedForest
from .explanation import SHOWN_OUTPUTS, format_cell
from .reading import BLOCK_CELLS, feature_needing_surrogates, features_with_surrogates, require_flag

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
        Of two classes, only the second is given.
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
    fitted: FittedForest, X: Any, features: Any, grid: Any, individual: bool, hard: bool, options: RunOptions
) -> PartialDependence:
    individual, schema, trees = require_flag(individual, "individual"), fitted.schema, fitted.trees
    chosen, matrix = _find_features(schema, features), schema.read(X)
    requests = _each_grid(grid, len(chosen))
    grids = [_make_grid(schema, matrix, feature, request) for feature, request in zip(chosen, requests, strict=True)]
    numbers, n_rows = [each for _, each in grids], matrix.values.shape[0]
    shape = n_rows if individual else 1, trees.n_classes or trees.n_outputs, *map(len, numbers)
    require_memory(16 * np.prod(shape, dtype=float), "This partial dependence", "Use fewer rows or a smaller grid.")

    # A surrogate makes one split depend on the row and the grid together.
    follows_surrogates = feature_needing_surrogates(fitted, matrix) is not None or any(
        feature in features_with_surrogates(fitted) and np.isnan(values).any()
        for feature, values in zip(chosen, numbers, strict=True)
    )
    # A GPU predicts every combination, so it gains only where the CPU would have to as well.
    execution = options.choose(follows_surrogates * n_rows * trees.n_trees * math.prod(shape[2:]), matrix.gpu)
    totals = np.zeros(shape)
    with execution.entered(), execution.progress(n_rows, "row", "Varying") as advance:
        values, dtype, _ = execution.take(matrix)
        walk = grid_votes if execution.gpu is None and not follows_surrogates else partial(_predict_grid, execution)
        for first, end, votes in walk(
            fitted.model, values, dtype, chosen, numbers, hard, individual, execution.n_threads
        ):
            totals[slice(first, end) if individual else slice(1)] += votes.reshape(-1, *shape[1:])
            advance(end - first)
    totals /= trees.n_trees * (1 if individual else n_rows)
    outputs = slice(1 if trees.n_classes == 2 and trees.n_outputs == 1 else 0, None)
    average = np.ldexp(totals.mean(axis=0), fitted.targets.exponent)
    np.ldexp(totals, fitted.targets.exponent, out=totals)
    return PartialDependence(
        grid=[own for own, _ in grids],
        average=average[outputs],
        individual=totals.swapaxes(0, 1)[outputs] if individual else None,
        feature_names=schema.feature_names()[chosen].tolist(),
        is_categorical=(schema.n_levels[chosen] > 0).tolist(),
        output_names=fitted.targets.names()[outputs],
    )


def _predict_grid(
    execution: Execution,
    model: Any,
    matrix: Any,
    dtype: np.dtype,
    features: list[int],
    grids: list[np.ndarray],
    hard: bool,
    by_row: bool,
    n_threads: int,
) -> Iterator[tuple[int, int, np.ndarray]]:
    """`grid_votes` by predicting every combination. A row's copies are adjacent, so on a GPU a warp shares its walk."""
    xp, (n_rows, n_features) = execution.xp, matrix.shape
    points = [xp.asarray(axis.ravel()) for axis in np.meshgrid(*grids, indexing="ij")]
    n_points, width = len(points[0]), model.trees.n_classes or model.trees.n_outputs
    most_copies = 4 * BLOCK_CELLS // (n_features + width)
    for first, end in spans(n_rows, most_copies // n_points):
        rows, votes = xp.asarray(matrix[first:end], FLOAT64), xp.empty((end - first, n_points, width), FLOAT64)
        for start, stop in spans(n_points, most_copies):
            copies = xp.repeat(rows, stop - start, axis=0)
            for feature, values in zip(features, points, strict=True):
                copies.reshape(end - first, stop - start, n_features)[:, :, feature] = values[start:stop]
            found = execution.back_end.votes(model, copies, FLOAT64, hard, n_threads)
            votes[:, start:stop] = found.reshape(end - first, stop - start, width)
        yield first, end, deliver(votes if by_row else votes.sum(axis=0, keepdims=True), None).swapaxes(1, 2)


def _find_features(schema: Schema, features: Any) -> list[int]:
    given = list(features) if isinstance(features, list | tuple | np.ndarray) else [features]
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
        low, high = mquantiles(column, GRID_QUANTILES)
        numbers = np.linspace(low, high, n_points) if low < high else np.linspace(numbers[0], numbers[-1], n_points)
    return schema.values_of(feature, numbers), numbers
