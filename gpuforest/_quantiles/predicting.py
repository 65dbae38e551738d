"""The quantiles of rows, a chunk of them at a time."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import in_threads, spans
from gpuforest_kernels.rules.quantiles import SKIPPED, LeafIndex

from .._execution import Execution, RunOptions, deliver
from .._fit.training_rows import check_rows, read_training_rows
from .._inputs import Matrix
from .._model import TargetRange
from .._model.quantile_forest import QuantileForest
from .._predict.outputs import allocate_out, check_out, is_on_host, write_rows
from .._predict.predicting import choose_execution
from .leaf_targets import held_on_device, leaf_index

# A chunk has this many cells for each CPU thread, or on a GPU. A row has one for each tree and eight for each result.
CHUNK_CELLS, GPU_CHUNK_CELLS = 1 << 22, 1 << 26
MOST_CHUNK_THREADS = 8

# Each turns the fraction of the way between two order statistics into the one that a method of NumPy's goes.
INTERPOLATIONS: dict[str, Callable[[Array, ModuleType], Array]] = {
    "linear": lambda fraction, xp: fraction,
    "lower": lambda fraction, xp: xp.floor(fraction),
    "higher": lambda fraction, xp: xp.ceil(fraction),
    "midpoint": lambda fraction, xp: xp.ceil(fraction) / 2,
    "nearest": lambda fraction, xp: xp.rint(fraction),
}


class Question(NamedTuple):
    """Which quantiles to find, and what to make of them."""

    levels: np.ndarray  # float64
    centred: bool = False  # as in `rules.quantiles.place_of`
    interpolation: str = "linear"
    # It gets float64 (rows, levels, outputs) in the model's unit, and gives any number of results in place of levels.
    finish: Callable[[Array, ModuleType], Array] = lambda quantiles, xp: quantiles


def predict_quantiles(
    fitted: QuantileForest, X: Any, options: RunOptions, question: Question, out_of_bag: bool = False, out: Any = None
) -> Array:
    """(rows, outputs, results) in the user's units, without either of the last axes if its length is 1."""
    table, targets = fitted.schema.open(X), cast(TargetRange, fitted.targets)
    n_rows, execution, bits = table.shape[0], choose_execution(fitted, table, options), None
    destination = None if is_on_host(out) else table.gpu

    def results(quantiles: Array, xp: ModuleType) -> Array:
        values = targets.in_user_units(question.finish(quantiles, xp), xp).transpose(0, 2, 1)
        return xp.ascontiguousarray(values).reshape(len(values), *(n for n in values.shape[1:] if n > 1))

    sample = results(np.zeros((1, len(question.levels), fitted.trees.n_outputs)), np)
    if out is not None:
        check_out(out, n_rows, sample)
    if out_of_bag:
        matrix, bootstrap, sampling = read_training_rows(fitted, X, "oob_score=True")
        with execution.entered():
            check_rows(fitted.model, bootstrap.seed, sampling, execution, matrix, "oob_score=True")
            bits = bag_bits(fitted, execution)
        del matrix
    with execution.progress(n_rows, "row", "Predicting") as advance:
        for first, end in spans(n_rows, chunk_rows(fitted, execution, question)):
            matrix = fitted.schema.convert(table.rows(first, end).cells(None))
            with execution.entered():
                in_bag = None if bits is None else bits_at(bits, np.arange(first, end), execution.xp)
                quantiles = find_quantiles(fitted, execution, matrix, question, in_bag)
                part = deliver(results(quantiles, execution.xp), destination)
            out = allocate_out(n_rows, part) if out is None else out
            write_rows(out, first, part)
            advance(end - first)
    return out


def chunk_rows(fitted: QuantileForest, execution: Execution, question: Question) -> int:
    cells = GPU_CHUNK_CELLS if execution.gpu is not None else CHUNK_CELLS * min(execution.n_threads, MOST_CHUNK_THREADS)
    return cells // (fitted.n_trees + 8 * len(question.levels) * fitted.trees.n_outputs)


def bag_bits(fitted: QuantileForest, execution: Execution) -> Array:
    """uint8 (trees, rows / 8), on the device: a bit for each row that a tree drew. Rows of zero weight count too."""
    (bootstrap,), back_end = fitted.bootstraps, execution.back_end
    sampling, keep = bootstrap.sampling(), bootstrap.bagging.keep

    def of_tree(tree: int) -> np.ndarray:
        in_bag = np.zeros(bootstrap.n_rows, bool)
        drawn = back_end.to_host(back_end.bags(sampling, bootstrap.seed, range(tree, tree + 1))[0] > 0)
        in_bag[slice(None) if keep is None else keep] = drawn
        return np.packbits(in_bag, bitorder="little")

    return execution.xp.asarray(np.stack(list(in_threads(of_tree, bootstrap.trees, execution.n_callers))))


def bits_at(bits: Array, rows: np.ndarray, xp: ModuleType) -> Array:
    """bool (rows, trees)"""
    return (bits.take(xp.asarray(rows >> 3), axis=1) & xp.asarray((1 << (rows & 7)).astype(np.uint8))).T > 0


def find_quantiles(
    fitted: QuantileForest, execution: Execution, matrix: Matrix, question: Question, skipped: Array | None
) -> Array:
    """float64 (rows, levels, outputs) in the model's unit, on the device. NaN for a row whose trees are all skipped."""
    back_end, xp, n_threads = execution.back_end, execution.xp, execution.n_threads
    rows, dtype, _ = held_on_device(execution, matrix)
    leaves, by_output = xp.asarray(back_end.leaves(fitted.model, rows, dtype, n_threads)), []
    if skipped is not None:
        leaves = xp.ascontiguousarray(xp.where(skipped, np.int32(SKIPPED), leaves))
    for index, values in fitted.cached(("leaf index", execution.gpu), partial(_indexes, fitted, execution)):
        ranks, fractions = back_end.quantile_brackets(index, leaves, question.levels, question.centred, n_threads)
        lower, upper = values.take(ranks[:, :, 0]), values.take(ranks[:, :, 1])
        fractions = INTERPOLATIONS[question.interpolation](fractions, xp)
        by_output.append(xp.where(fractions == 1, upper, xp.minimum(lower + fractions * (upper - lower), upper)))
    return xp.stack(by_output, axis=2)


def _indexes(fitted: QuantileForest, execution: Execution) -> list[tuple[LeafIndex, Array]]:
    """Each output's index and its values in the model's unit, on the device."""
    xp, indexes = execution.xp, []
    for targets in fitted.leaf_targets:
        fields = leaf_index(fitted.trees, targets)
        index = LeafIndex._make(xp.asarray(each) if isinstance(each, np.ndarray) else each for each in fields)
        indexes.append((index, xp.asarray(np.ldexp(targets["values"], -fitted.targets.exponent))))
    execution.back_end.to_host(indexes[-1][1][:1])  # waits for the copies, which other threads may use on other streams
    return indexes
