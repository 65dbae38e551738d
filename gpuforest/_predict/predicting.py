"""Running a fitted forest on new rows.

These functions take the estimator's attributes as one dict. A fit replaces that dict whole, so a prediction in
another thread sees either the old forest or the new one.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import Array
from gpuforest_kernels.cpu.predict import is_quick
from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.jit.threads import spans

from .._devices import choose_place, count_threads
from .._inputs import Table, arrays_on, to_host
from .._parameters import CLASSIFIER_RULES, check_parameter
from .._progress import progress_bar
from .outputs import check_room, is_on_host, make_room, write_rows

# The last step of a prediction. It gets the attributes, the result so far, and NumPy or CuPy as fits that result.
Finish = Callable[[dict[str, Any], Array, ModuleType], Any]


# Rows are converted and predicted in chunks, so that only the result grows with the input.
CHUNK_ROWS = 1 << 21
CHUNK_VOTES = 1 << 24


def mean_votes(
    state: dict[str, Any],
    X: Any,
    hard: bool,
    finish: Finish | None = None,
    on_host: bool = False,
    out: Any = None,
    are_labels: bool = False,
) -> Any:
    """float64 (rows, classes or outputs), in the model's unit, or what `finish` makes of that."""
    model, schema = state["_model"], state["_schema"]
    trees, matrix = model.trees, schema.read_plain(X)
    table = None if matrix else schema.open(X)
    n_rows = len(X) if table is None else table.shape[0]
    is_small = out is None and is_quick(trees, n_rows) and state["device"] in ("auto", "cpu")
    if is_small and n_rows * trees.n_classes <= CHUNK_VOTES and (matrix := matrix or schema.read_small(table)):
        # Choosing a place and counting cores would take longer than the trees do.
        means = cpu.votes(model, matrix.values, matrix.dtype, hard, 1)
        means /= float(trees.n_trees)
        return means if finish is None else finish(state, means, np)

    def average(state: dict[str, Any], totals: Array, xp: ModuleType) -> Any:
        totals /= float(trees.n_trees)
        return totals if finish is None else finish(state, totals, xp)

    table, width = table or schema.open(X), trees.n_classes or trees.n_outputs
    run = _runner(state, table, "votes", (hard,), average, on_host or is_on_host(out))
    if out is not None:
        check_room(out, n_rows, average(state, np.ones((1, width)), np), are_labels)
    chunks = spans(n_rows, min(CHUNK_ROWS, CHUNK_VOTES // width))
    with progress_bar(state["verbose"], n_rows, "row", "Predicting") as advance:
        for first, end in chunks:
            part = run(table.rows(first, end))
            if out is None and len(chunks) == 1:
                out = part
            else:
                out = make_room(n_rows, part) if out is None else out
                write_rows(out, first, part)
            advance(end - first)
    return out


def leaf_ids(state: dict[str, Any], X: Any, on_host: bool = False) -> Array:
    """int32 (rows, trees)"""
    table = state["_schema"].open(X)
    return _runner(state, table, "leaves", (), lambda _, ids, __: ids, on_host)(table)


def _runner(
    state: dict[str, Any], whole: Table, function: str, options: tuple, finish: Finish, on_host: bool
) -> Callable[[Table], Any]:
    """What calls a back end's `function` on a part of the table, and finishes where the table is held."""
    for name in ("device", "n_jobs"):  # they may have been set since the fit
        check_parameter(CLASSIFIER_RULES, name, state[name])
    model, n_threads = state["_model"], count_threads(state["n_jobs"])
    work = 0 if whole.is_thin else whole.shape[0] * model.trees.n_trees
    place = choose_place(state["device"], whole.gpu, work / n_threads, fitting=False)

    def run(table: Table) -> Any:
        matrix = state["_schema"].convert(table.cells(None))
        with stage("predict"):
            with place.entered():
                values = place.take(matrix.values, matrix.gpu)
                result = getattr(place.back_end, function)(model, values, matrix.dtype, *options, n_threads)
            with arrays_on(None if on_host else matrix.gpu) as xp:
                return finish(state, to_host(result) if xp is np else xp.asarray(result), xp)

    return run


def in_user_units(state: dict[str, Any], means: Array, xp: ModuleType) -> Array:
    """Regression means, held within the range of y, which the rounding of sums could otherwise leave."""
    values = xp.ldexp(means, state["_target_exponent"])
    xp.maximum(values, xp.asarray(state["_lowest_target"]), out=values)
    return xp.minimum(values, xp.asarray(state["_highest_target"]), out=values)
