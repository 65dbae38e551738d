"""A fitted forest that also keeps the training targets in each leaf."""

from dataclasses import dataclass, fields, replace
from typing import TypedDict

import numpy as np

from gpuforest_kernels.arrays import MAX_WEIGHT
from gpuforest_kernels.model.check import is_vector, require

from .checks import are_numbers, has_fields
from .coverage import STEPS
from .forest import FittedForest

LARGEST = float(np.finfo(float).max)
UNSIGNED = np.uint8, np.uint16, np.uint32


class LeafTargets(TypedDict):
    """One output's in-bag targets, by leaf. Integers have the narrowest unsigned type that holds them."""

    values: np.ndarray  # float64: the distinct targets, ascending, in the user's units
    sizes: np.ndarray  # (leaves,): how many distinct targets each has
    ranks: np.ndarray  # their places in `values`, leaf by leaf, ascending within a leaf
    weights: np.ndarray  # their weights in the tree's bag, but only for leaves of more than one


class Stretches(TypedDict):
    """How far one output's intervals must reach. `_quantiles/intervals.py` tells what they stretch."""

    margin: float  # in the model's unit
    table: np.ndarray  # a `coverage_table`


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileForest(FittedForest):
    leaf_targets: list[LeafTargets]  # by output
    stretches: list[Stretches] | None  # by output, if the trees have out-of-bag rows

    def with_stretches(self, stretches: list[Stretches] | None) -> "QuantileForest":
        """It keeps the leaves' index, which finding the stretches has built and the first prediction will need."""
        forest = replace(self, stretches=stretches)
        forest._cache.update(self._cache)
        return forest

    def mean_forest(self) -> FittedForest:
        """The same trees without the targets."""
        return FittedForest(**{each.name: getattr(self, each.name) for each in fields(FittedForest) if each.init})

    def select(self, first: int, end: int) -> FittedForest:  # type: ignore[override]
        return self.mean_forest().select(first, end)

    def without_rows(self) -> FittedForest:  # type: ignore[override]
        return self.mean_forest().without_rows()


def check_quantile_forest(fitted: QuantileForest) -> None:
    """For one that came from a file. Kernels trust its ranks and sizes."""
    n_outputs, n_leaves = fitted.trees.n_outputs, len(fitted.model.leaf_rows.small)
    by_output, stretches = fitted.leaf_targets, fitted.stretches
    is_sound = isinstance(by_output, list) and len(by_output) == n_outputs
    require(is_sound and all(_are_targets(each, n_leaves) for each in by_output), "its leaves' targets are not valid")
    if stretches is not None:
        is_sound = isinstance(stretches, list) and len(stretches) == n_outputs
        require(is_sound and all(map(_are_stretches, stretches)), "its intervals are not valid")


def _are_targets(targets: LeafTargets, n_leaves: int) -> bool:
    if not has_fields(targets, LeafTargets):
        return False
    values, sizes, ranks, weights = targets["values"], targets["sizes"], targets["ranks"], targets["weights"]
    if not all(any(is_vector(each, kind) for kind in UNSIGNED) for each in (sizes, ranks, weights)):
        return False
    lengths = sizes[sizes > 1].astype(np.int64)
    return bool(
        are_numbers(values, np.size(values), -LARGEST, LARGEST)
        and (values[:-1] < values[1:]).all()
        and (len(sizes), sizes.sum(), lengths.sum()) == (n_leaves, len(ranks), len(weights))
        and sizes.all()
        and weights.all()
        and ranks.max() < len(values) <= MAX_WEIGHT
        and (np.add.reduceat(weights, lengths.cumsum() - lengths, dtype=np.int64) <= 2 * MAX_WEIGHT).all()
    )


def _are_stretches(stretches: Stretches) -> bool:
    return (
        has_fields(stretches, Stretches)
        and type(stretches["margin"]) is float
        and 0 < stretches["margin"] <= 1
        and are_numbers(stretches["table"], STEPS, 0, LARGEST)
    )
