"""Running a fitted forest on new rows."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import Array
from gpuforest_kernels.cpu.predict import is_quick
from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.model.paths import paths

from .._execution import Execution, RunOptions, deliver
from .._inputs import InputTable, arrays_on
from .._model import ClassLabels, FittedForest, TargetRange
from .outputs import allocate_out, check_labels_fit, check_out, is_on_host, write_rows

# Rows are converted and predicted in chunks, so that only the result grows with the input.
CHUNK_ROWS = 1 << 21
CHUNK_VOTES = 1 << 24


class Output(NamedTuple):
    """What a prediction makes of the trees' mean votes."""

    # It gets the forest's `targets`, float64 (rows, classes or outputs) in the model's unit, and NumPy or CuPy to fit.
    finish: Callable[[Any, Array, ModuleType], Any]
    # It runs where the votes are, so that only its result is copied. If devices would round it differently, it must
    # run where the result goes.
    at_destination: bool = False


def _log_shares(targets: ClassLabels, means: Array, xp: ModuleType) -> Any:
    with np.errstate(divide="ignore"):
        return targets.by_output(xp.log(targets.probabilities(means, xp)))


LABELS = Output(ClassLabels.predictions)
SHARES = Output(ClassLabels.shares)
LOG_SHARES = Output(_log_shares, at_destination=True)
VALUES = Output(TargetRange.predictions)


def mean_votes(
    fitted: FittedForest,
    X: Any,
    options: RunOptions,
    hard: bool,
    output: Output,
    out: Any = None,
    on_host: bool = False,
) -> Any:
    """The `output` for each row of X, held where X is unless `out` or `on_host` says otherwise."""
    model, schema = fitted.model, fitted.schema
    trees, matrix = model.trees, schema.read_plain(X)
    table: Any = None if matrix else schema.open(X)
    n_rows = len(X) if table is None else table.shape[0]
    is_small = out is None and is_quick(trees, n_rows) and options.device in ("auto", "cpu")
    if is_small and n_rows * trees.n_classes <= CHUNK_VOTES and (matrix := matrix or schema.read_small(table)):
        # Choosing a device and counting cores would take longer than the trees do.
        means = cpu.votes(model, matrix.values, matrix.dtype, hard, 1)
        means /= float(trees.n_trees)
        return output.finish(fitted.targets, means, np)
    table, width = table or schema.open(X), trees.n_classes or trees.n_outputs
    execution = choose_execution(fitted, table, options)
    destination = None if on_host or is_on_host(out) else table.gpu
    if out is not None:
        if output is LABELS:
            check_labels_fit(out, fitted.targets.classes)
        check_out(out, n_rows, sample_row(fitted, output), output is LABELS)
    chunks = spans(n_rows, min(CHUNK_ROWS, CHUNK_VOTES // width))
    with execution.progress(n_rows, "row", "Predicting") as advance:
        for first, end in chunks:
            part = _predict_chunk(fitted, table.rows(first, end), execution, hard, output, destination)
            if out is None and len(chunks) == 1:
                out = part
            else:
                out = allocate_out(n_rows, part) if out is None else out
                write_rows(out, first, part)
            advance(end - first)
    return out


def _predict_chunk(
    fitted: FittedForest, table: InputTable, execution: Execution, hard: bool, output: Output, destination: int | None
) -> Any:
    matrix = fitted.schema.convert(table.cells(None))
    with stage("predict"), execution.entered():
        values, dtype, _ = execution.take(matrix)
        means = execution.back_end.votes(fitted.model, values, dtype, hard, execution.n_threads)
        means /= float(fitted.n_trees)
        if output.at_destination:
            means = execution.deliver(means, destination)
            with arrays_on(destination) as xp:
                return output.finish(fitted.targets, means, xp)
        result = output.finish(fitted.targets, means, execution.xp)
        if isinstance(result, list):
            return [execution.deliver(part, destination) for part in result]
        return execution.deliver(result, destination)


def sample_row(fitted: FittedForest, output: Output) -> Any:
    """One row of the output on the host, for its shape and type."""
    return output.finish(fitted.targets, np.ones((1, fitted.trees.n_classes or fitted.trees.n_outputs)), np)


def choose_execution(fitted: FittedForest, table: InputTable, options: RunOptions) -> Execution:
    """For sending each row of the table down each tree."""
    return options.choose(0 if table.is_very_sparse else table.shape[0] * fitted.n_trees, table.gpu)


def leaf_ids(fitted: FittedForest, X: Any, options: RunOptions, on_host: bool = False) -> Array:
    """int32 (rows, trees)"""
    table = fitted.schema.open(X)
    execution, matrix = choose_execution(fitted, table, options), fitted.schema.convert(table.cells(None))
    with stage("predict"), execution.entered():
        values, dtype, _ = execution.take(matrix)
        ids = execution.back_end.leaves(fitted.model, values, dtype, execution.n_threads)
        return deliver(ids, None if on_host else matrix.gpu)


def decision_path(fitted: FittedForest, X: Any, options: RunOptions) -> tuple[csr_matrix, np.ndarray]:
    """The nodes that each row passes, and the column at which each tree's nodes start."""
    trees, leaves = fitted.trees, leaf_ids(fitted, X, options, on_host=True)
    passed, starts = paths(fitted.model, leaves)
    indicator = csr_matrix((np.ones(len(passed), np.intp), passed, starts), shape=(len(leaves), len(trees.nodes)))
    return indicator, trees.node_start.copy()
