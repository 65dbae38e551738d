"""Running a fitted forest on new rows.

These functions take the estimator's attributes as one dict. A fit replaces that dict whole, so a prediction in
another thread sees either the old forest or the new one.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.cpu.predict import is_quick
from gpuforest_kernels.tables import Array
from gpuforest_kernels.timing import stage

from ._devices import choose_place, count_threads
from ._inputs import Matrix, to_host
from ._parameters import CLASSIFIER_RULES, check_parameter

# The last step of a prediction. It gets the attributes, the result so far, and NumPy or CuPy as fits that result.
Finish = Callable[[dict[str, Any], Array, ModuleType], Any]


def mean_votes(state: dict[str, Any], X: Any, hard: bool, finish: Finish | None = None, on_host: bool = False) -> Any:
    """float64 (rows, classes or outputs), in the model's unit, or what `finish` makes of that."""
    model, matrix = state["_model"], state["_schema"].read(X)
    n_trees = model.trees.n_trees
    if is_quick(model.trees, matrix.values.shape[0]) and matrix.gpu is None and state["device"] in ("auto", "cpu"):
        # Choosing a place and counting cores would take longer than the trees do.
        means = cpu.votes(model, matrix.values, matrix.dtype, hard, 1)
        means /= float(n_trees)
        return means if finish is None else finish(state, means, np)

    def average(state: dict[str, Any], totals: Array, xp: ModuleType) -> Any:
        totals /= float(n_trees)
        return totals if finish is None else finish(state, totals, xp)

    return _run(state, matrix, "votes", (hard,), average, on_host)


def leaf_ids(state: dict[str, Any], X: Any, on_host: bool = False) -> Array:
    """int32 (rows, trees)"""
    return _run(state, state["_schema"].read(X), "leaves", (), lambda _, ids, __: ids, on_host)


def _run(state: dict[str, Any], matrix: Matrix, function: str, options: tuple, finish: Finish, on_host: bool) -> Any:
    """Call a back end's `function`, and finish where the input is held."""
    for name in ("device", "n_jobs"):  # they may have been set since the fit
        check_parameter(CLASSIFIER_RULES, name, state[name])
    model, n_threads = state["_model"], count_threads(state["n_jobs"])
    work = matrix.values.shape[0] * model.trees.n_trees
    place = choose_place(state["device"], matrix.gpu, work / n_threads, fitting=False)
    with stage("predict"):
        with place.entered():
            values = place.take(matrix.values, matrix.gpu)
            result = getattr(place.back_end, function)(model, values, matrix.dtype, *options, n_threads)
        if on_host or matrix.gpu is None:
            return finish(state, to_host(result), np)
        import cupy

        with cupy.cuda.Device(matrix.gpu):
            return finish(state, cupy.asarray(result), cupy)


def in_user_units(state: dict[str, Any], means: Array, xp: ModuleType) -> Array:
    """Regression means, held within the range of y, which the rounding of sums could otherwise leave."""
    values = xp.ldexp(means, state["_target_exponent"])
    xp.maximum(values, xp.asarray(state["_lowest_target"]), out=values)
    return xp.minimum(values, xp.asarray(state["_highest_target"]), out=values)
