"""Predictions for rows in which one or two features are set to each combination of their grids.

Both ways yield `first, end, block` for spans of rows. A block is float64 (rows, outputs, combinations) in the model's
unit, on the host. Unless `by_row`, it has one row, which is their sum.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.cpu.dependence import grid_votes
from gpuforest_kernels.jit.threads import spans

from ..._execution import Execution, deliver
from ..._inputs import Matrix
from ..._inputs.matrix import FLOAT64
from ..._model import ClassLabels, FittedForest
from .reading import BLOCK_CELLS, is_calibrated

type Blocks = Iterator[tuple[int, int, np.ndarray]]


class Predictor(NamedTuple):
    output_names: np.ndarray
    # It gives float64 (rows, outputs) in the model's unit, on the device.
    predict: Callable[[Execution, Matrix], Array]
    scratch_cells: int = 0  # for each row


def by_votes(fitted: FittedForest, hard: bool) -> Predictor:
    def predict(execution: Execution, matrix: Matrix) -> Array:
        means = execution.back_end.votes(fitted.model, matrix.values, matrix.dtype, hard, execution.n_threads)
        means /= float(fitted.n_trees)
        return fitted.targets.probabilities(means, execution.xp) if isinstance(fitted.targets, ClassLabels) else means

    return Predictor(fitted.targets.names(), predict)


def predict_grid(
    predictor: Predictor,
    execution: Execution,
    matrix: Matrix,
    features: list[int],
    grids: list[np.ndarray],
    by_row: bool,
) -> Blocks:
    """Predict every combination. A row's copies are adjacent, so on a GPU a warp shares its walk."""
    xp, (n_rows, n_features) = execution.xp, matrix.values.shape
    points = [xp.asarray(axis.ravel()) for axis in np.meshgrid(*grids, indexing="ij")]
    n_points, width = len(points[0]), len(predictor.output_names)
    most_copies = 4 * BLOCK_CELLS // (n_features + width + predictor.scratch_cells)
    for first, end in spans(n_rows, most_copies // n_points):
        rows, block = xp.asarray(matrix.values[first:end], FLOAT64), xp.empty((end - first, n_points, width), FLOAT64)
        for start, stop in spans(n_points, most_copies):
            copies = xp.repeat(rows, stop - start, axis=0)
            for feature, values in zip(features, points, strict=True):
                copies.reshape(end - first, stop - start, n_features)[:, :, feature] = values[start:stop]
            found = predictor.predict(execution, Matrix(copies, FLOAT64, execution.gpu))
            block[:, start:stop] = found.reshape(end - first, stop - start, width)
        yield first, end, deliver(block if by_row else block.sum(axis=0, keepdims=True), None).swapaxes(1, 2)


def walk_grid(
    fitted: FittedForest,
    hard: bool,
    execution: Execution,
    matrix: Matrix,
    features: list[int],
    grids: list[np.ndarray],
    by_row: bool,
) -> Blocks:
    """Walk each tree once for the whole grid, on the CPU."""

    def means(values: Array, by_row: bool) -> Blocks:
        blocks = grid_votes(fitted.model, values, matrix.dtype, features, grids, hard, by_row, execution.n_threads)
        return ((first, end, votes / fitted.n_trees) for first, end, votes in blocks)

    if not is_calibrated(fitted.targets):
        yield from means(matrix.values, by_row)
        return
    # Calibration is not linear, so it must come before any sum over the rows.
    (n_rows, n_features), width = matrix.values.shape, fitted.trees.n_classes
    for first, end in spans(n_rows, BLOCK_CELLS // (n_features + width * math.prod(map(len, grids)))):
        shares = np.concatenate([block.swapaxes(1, 2) for *_, block in means(matrix.values[first:end], True)])
        block = fitted.targets.probabilities(shares.reshape(-1, width), np).reshape(shares.shape).swapaxes(1, 2)
        yield first, end, block if by_row else block.sum(axis=0, keepdims=True)
