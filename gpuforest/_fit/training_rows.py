"""Taking a fit's rows back from the user, for results that need to know which trees drew which row.

A forest keeps no copy of X. Its leaves keep their weights, though, and the bags can be drawn again, so X is checked by
sending it down the trees: any other rows, or the same in another order, fill the leaves differently.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Array, Model, Sampling
from gpuforest_kernels.backend import Backend
from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.model.slicing import select
from gpuforest_kernels.rules.node_word import is_leaf

from .._execution import Execution
from .._inputs import Matrix
from .._inputs.targets import read_targets
from .._model import Bootstrap, FittedForest
from .._model.bootstraps import target_checksum

# The check takes enough trees to draw each row this often on average, and more while they stay within these pairs.
CHECKED_DRAWS = 16
CHECKED_PAIRS = 1 << 22


class TrainingRows(NamedTuple):
    matrix: Matrix  # the rows of non-zero weight, which are the ones that `sampling` counts
    bootstrap: Bootstrap
    sampling: Sampling


def read_training_rows(fitted: FittedForest, X: Any, purpose: str) -> TrainingRows:
    """X as the fit saw it. Call `check_rows` next, where the work will run. `purpose` names the caller in errors."""
    if len(fitted.bootstraps) != 1 or (bootstrap := fitted.bootstraps[0]).trees.start:
        raise ValueError(f"{purpose} needs a forest whose trees all drew from the same rows, and this one's did not.")
    if not bootstrap.bagging.n_draws:
        raise ValueError(f"{purpose} needs a forest fitted with bootstrap=True: without it no row is out of bag.")
    matrix, keep = fitted.schema.read(X), bootstrap.bagging.keep
    if (n_rows := matrix.values.shape[0]) != bootstrap.n_rows:
        raise ValueError(f"{purpose} needs the {bootstrap.n_rows:,} training rows, in order. X has {n_rows:,}.")
    return TrainingRows(matrix if keep is None else fitted.schema.read(X, keep), bootstrap, bootstrap.sampling())


def read_training_targets(fitted: FittedForest, bootstrap: Bootstrap, y: Any, purpose: str) -> np.ndarray:
    """The kept rows' targets as back ends take them: (outputs, rows), classes or values in the model's unit."""
    values, keep = read_targets(y, fitted.is_classifier).values, bootstrap.bagging.keep
    if (values.shape[1], target_checksum(values)) != (bootstrap.n_rows, bootstrap.target_checksum):
        raise ValueError(f"{purpose} needs the y that the forest was fitted on, in the same order.")
    values = np.ascontiguousarray(values if keep is None else values[:, keep])
    return values if fitted.is_classifier else np.ldexp(values, -fitted.targets.exponent) + 0.0


def as_grown(model: Model) -> Model:
    """The model without its surrogates, which sends each training row where growth did."""
    if not model.trees.max_surrogates:
        return model
    return replace(model, trees=model.trees._replace(max_surrogates=0))


def check_rows(model: Model, seed: int, sampling: Sampling, execution: Execution, matrix: Matrix, purpose: str) -> None:
    """Raise unless the rows of `matrix` fill the leaves as the training rows did."""
    back_end, (values, dtype, _) = execution.back_end, execution.take(matrix)
    check_leaves(
        model, seed, sampling, back_end, lambda part: back_end.leaves(part, values, dtype, execution.n_threads), purpose
    )


def check_leaves(
    model: Model, seed: int, sampling: Sampling, back_end: Backend, leaves: Callable[[Model], Array], purpose: str
) -> None:
    """`check_rows`, for rows that are held elsewhere. `leaves` gives the nodes that they reach in some of the trees."""
    n_rows = sampling.n_rows
    xp, affordable = back_end.xp, CHECKED_PAIRS // n_rows
    n_trees = min(max(-(-CHECKED_DRAWS * n_rows // sampling.n_draws), affordable), model.trees.n_trees)
    for first, end in spans(n_trees, max(affordable, CHECKED_DRAWS // 2)):
        part = as_grown(select(model, first, end))
        nodes = xp.asarray(leaves(part)).T
        nodes = nodes + xp.asarray(part.trees.node_start[:-1, None])
        bags = back_end.bags(sampling, seed, range(first, end))
        weights = back_end.to_host(xp.bincount(nodes.ravel(), bags.ravel(), len(part.trees.nodes)))
        if not np.array_equal(weights[is_leaf(part.trees.nodes)], part.leaf_weights.unpack()):
            raise ValueError(
                f"{purpose} needs the rows that the forest was fitted on, in the same order. These are not: they do "
                "not fill the leaves as those did."
            )
