"""Exact SHAP values of a forest. `rules/shap.py` has the method."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuforest_kernels.jit.lanes import WIDTH
from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.model.shap_trees import Columns, Part, columns_of, lay_out, part_spans

from ..._execution import Execution, RunOptions, deliver
from ..._inputs import Matrix, Schema, as_objects
from ..._inputs.containers import Cells, column_at
from ..._inputs.names import column_label
from ..._memory import require_memory
from ..._model import FittedForest
from ..._model.quantile_forest import QuantileForest
from .explanation import Explanation
from .reading import BLOCK_CELLS, feature_needing_surrogates, host_blocks, is_calibrated, require_flag

# In the time that a row takes down one tree, it passes this many nodes here. A walk with a background row costs more.
NODES_PER_PREDICTION = 20
PREDICTIONS_PER_WALK = 100
# Each thread has its own sums, so rows with millions of values get fewer threads.
MOST_SCRATCH_CELLS = 1 << 28
# About 300 MB.
MOST_KEPT_PARTS = 4


def explain(
    fitted: FittedForest, X: Any, background: Any, interactions: bool, hard: bool, options: RunOptions
) -> Explanation:
    interactions, schema, trees = require_flag(interactions, "interactions"), fitted.schema, fitted.trees
    table, width = schema.open(X), trees.n_classes or trees.n_outputs
    n_rows, n_features = table.shape
    # For each row, its values and then the interactions of each feature.
    shape = n_rows, 1 + interactions * n_features, n_features, width
    advice = "Explain fewer rows at a time" + (", or use a forest of fewer features." if interactions else ".")
    # The CPU's scratch has a whole vector of rows, however few there are.
    n_cells = (n_rows + WIDTH) * np.prod(shape[1:], dtype=float) + n_rows * n_features
    require_memory(8 * n_cells, "This explanation", advice)
    cells = table.cells(None)
    matrix = schema.convert(cells)
    _refuse_surrogates(fitted, matrix, "X")
    others = None if background is None else _read_background(fitted, background)

    work = trees.nodes.size / NODES_PER_PREDICTION
    work = work if others is None else PREDICTIONS_PER_WALK * len(others) * trees.n_trees
    execution = options.choose(n_rows * work, matrix.gpu)
    columns, sums = fitted.cached("shap columns", lambda: columns_of(trees)), np.zeros(shape)
    with execution.entered():
        base = _add_up(fitted, hard, columns, execution.take(matrix), others, execution, sums)
        if others is not None:
            votes = execution.back_end.votes(fitted.model, others, others.dtype, hard, execution.n_threads)
            base = deliver(votes, None).mean(axis=0)
    for first, end in spans(n_rows, BLOCK_CELLS // sums[0].size):
        _finish(sums[first:end], columns, fitted.targets.exponent)
    base = np.tile(np.ldexp(base / trees.n_trees, fitted.targets.exponent), (n_rows, 1))
    if not trees.n_classes and width == 1:
        sums, base = sums[..., 0], base[:, 0]
    return Explanation(
        values=np.ascontiguousarray(sums[:, 0]),
        base_values=base,
        data=_own_values(schema, cells, matrix),
        feature_names=schema.feature_names(),
        output_names=fitted.targets.names(),
        interaction_values=sums[:, 1:] if interactions else None,
        quantity=_quantity(fitted),
    )


def _quantity(fitted: FittedForest) -> str:
    """Only a sum over the trees has exact SHAP values, and neither a calibration nor a quantile is one."""
    if is_calibrated(fitted.targets):
        return "uncalibrated prediction"
    return "predicted mean" if isinstance(fitted, QuantileForest) else "prediction"


def _read_background(fitted: FittedForest, background: Any) -> np.ndarray:
    try:
        matrix = fitted.schema.read(background)
    except ValueError as error:
        raise ValueError(f"background must be a table like X. {error}") from error
    _refuse_surrogates(fitted, matrix, "background")
    require_memory(12 * np.prod(matrix.values.shape, dtype=float), "The background", "A hundred rows usually suffice.")
    return np.concatenate(list(host_blocks(matrix)), dtype=matrix.dtype).copy(order="C")


def _refuse_surrogates(fitted: FittedForest, matrix: Matrix, name: str) -> None:
    if (feature := feature_needing_surrogates(fitted, matrix)) is not None:
        raise ValueError(
            f"{name} has missing values in {column_label(fitted.schema.names, feature)}, where the forest follows "
            "surrogate splits. Such a split reads several features, so it has no exact SHAP values. Use complete rows, "
            "or fit with max_surrogates=0, which also takes missing values."
        )


def _parts(fitted: FittedForest, hard: bool, columns: Columns) -> Iterable[tuple[int, Part]]:
    """Each with its number of trees. A forest of a few parts keeps them, since they take longer than one row does."""
    bounds = part_spans(fitted.trees)
    parts = ((end - first, lay_out(fitted.model, first, end, hard, columns)) for first, end in bounds)
    return fitted.cached(("shap", hard), lambda: list(parts)) if len(bounds) <= MOST_KEPT_PARTS else parts


def _add_up(
    fitted: FittedForest,
    hard: bool,
    columns: Columns,
    matrix: Matrix,
    others: np.ndarray | None,
    execution: Execution,
    sums: np.ndarray,
) -> np.ndarray:
    """Fill `sums`, and return the sum of the trees' mean votes in training."""
    mean_votes, done, shown = np.zeros(sums.shape[-1]), 0.0, 0
    n_threads = min(execution.n_threads, max(MOST_SCRATCH_CELLS // (WIDTH * sums[0].size), 1))
    settings = matrix.values, matrix.dtype, others, sums.shape[1] > 1, n_threads
    with execution.progress(len(sums), "row", "Explaining") as advance:
        for n_trees, (shap, part_votes) in _parts(fitted, hard, columns):
            mean_votes += part_votes
            pieces = execution.back_end.shap_sums(fitted.model, shap, *settings) if shap.n_trees else ()
            for first, end, share, piece in pieces:
                by_column = piece.reshape(end - first, shap.n_columns, *sums.shape[1:3])
                sums[first:end, :, :, columns.computed] += np.moveaxis(by_column, 1, -1)
                done += (end - first) * share * n_trees / fitted.n_trees
                advance(int(done) - shown)
                shown = int(done)
        advance(len(sums) - shown)
    return mean_votes


def _finish(sums: np.ndarray, columns: Columns, exponent: int) -> None:
    """Turn the kernels' sums into values and interaction values in the user's units, in place."""
    if sums.shape[1] > 1:
        pairs, diagonal = sums[:, 1:], np.arange(sums.shape[2])
        pairs[...] = (pairs + pairs.swapaxes(1, 2)) / 2
        pairs[:, diagonal, diagonal] = sums[:, 0] - pairs.sum(axis=2)
    sums[..., columns.computed] = np.ldexp(sums[..., columns.computed] * columns.units, exponent)
    sums[..., columns.mirrored] -= sums[..., columns.mirrored + 1]


def _own_values(schema: Schema, cells: Cells, matrix: Matrix) -> np.ndarray:
    if schema.holds_plain_numbers():
        return np.concatenate(list(host_blocks(matrix)), dtype=np.float64)
    data = np.empty(matrix.values.shape, object)
    for feature in range(schema.n_features):
        column = column_at(cells, feature)
        # NumPy would turn nanoseconds into integers.
        values = as_objects(column.values) if column.values.dtype.kind in "mM" else column.values.astype(object)
        data[:, feature] = values if column.codes is None else np.append(values, np.nan)[column.codes]
    return data
