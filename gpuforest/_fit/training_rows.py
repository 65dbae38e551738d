"""Taking a fit's rows back from the user, for results that need to know which trees drew which row.

A forest keeps no copy of X. Its leaves keep their weights, though, and the bags can be drawn again, so X is checked by
sending it down the trees: any other rows, or the same in another order, fill the leaves differently.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Model, Sampling
from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.model.slicing import select
from gpuforest_kernels.rules.node_word import is_leaf

from .._devices import Place
from .._inputs import Matrix
from .._targets import read_targets
from .history import N_DRAWS, N_ROWS, TARGET_CHECKSUM, round_sampling, target_checksum

# The check takes enough trees to draw each row this often on average, and more while they stay within these pairs.
CHECKED_DRAWS = 16
CHECKED_PAIRS = 1 << 22


class TrainingRows(NamedTuple):
    matrix: Matrix  # the rows of non-zero weight, which are the ones that `sampling` counts
    keep: np.ndarray | None  # which rows of X those are, or None if all
    sampling: Sampling


def read_training_rows(state: dict[str, Any], X: Any, purpose: str) -> TrainingRows:
    """X as the fit saw it. Call `check_rows` next, where the work will run. `purpose` names the caller in errors."""
    rounds = state["_rounds"]
    if len(rounds) > 1:
        raise ValueError(f"{purpose} needs a forest whose trees all drew from the same rows, and this one's did not.")
    if not rounds[0, N_DRAWS]:
        raise ValueError(f"{purpose} needs a forest fitted with bootstrap=True: without it no row is out of bag.")
    matrix = state["_schema"].read(X)
    if (n_rows := matrix.values.shape[0]) != rounds[0, N_ROWS]:
        raise ValueError(f"{purpose} needs the {rounds[0, N_ROWS]:,} training rows, in order. X has {n_rows:,}.")
    sampling, keep = round_sampling(state, 0)
    return TrainingRows(matrix if keep is None else state["_schema"].read(X, keep), keep, sampling)


def read_training_targets(state: dict[str, Any], y: Any, keep: np.ndarray | None, purpose: str) -> np.ndarray:
    """The kept rows' targets as back ends take them: (outputs, rows), classes or values in the model's unit."""
    values = read_targets(y, "classes_" in state).values
    if (values.shape[1], target_checksum(values)) != tuple(state["_rounds"][0, [N_ROWS, TARGET_CHECKSUM]]):
        raise ValueError(f"{purpose} needs the y that the forest was fitted on, in the same order.")
    values = np.ascontiguousarray(values if keep is None else values[:, keep])
    return values if "classes_" in state else np.ldexp(values, -state["_target_exponent"]) + 0.0


def as_grown(model: Model) -> Model:
    """The model without its surrogates, which sends each training row where growth did."""
    if not model.trees.max_surrogates:
        return model
    return Model(model.trees._replace(max_surrogates=0), model.leaf_rows, model.leaf_weights, model.leaf_spread)


def check_rows(
    model: Model,
    seed: int,
    sampling: Sampling,
    place: Place,
    values: Any,
    dtype: np.dtype,
    n_threads: int,
    purpose: str,
) -> None:
    """Raise unless `values`, which `place` has taken, fill the leaves as the training rows did."""
    back_end, n_rows = place.back_end, sampling.n_rows
    xp, affordable = back_end.xp, CHECKED_PAIRS // n_rows
    n_trees = min(max(-(-CHECKED_DRAWS * n_rows // sampling.n_draws), affordable), model.trees.n_trees)
    for first, end in spans(n_trees, max(affordable, CHECKED_DRAWS // 2)):
        part = as_grown(select(model, first, end))
        nodes = xp.asarray(back_end.leaves(part, values, dtype, n_threads)).T
        nodes = nodes + xp.asarray(part.trees.node_start[:-1, None])
        bags = back_end.bags(sampling, seed, range(first, end))
        weights = back_end.to_host(xp.bincount(nodes.ravel(), bags.ravel(), len(part.trees.nodes)))
        if not np.array_equal(weights[is_leaf(part.trees.nodes)], part.leaf_weights.unpack()):
            raise ValueError(
                f"{purpose} needs the rows that the forest was fitted on, in the same order. These are not: they do "
                "not fill the leaves as those did."
            )
