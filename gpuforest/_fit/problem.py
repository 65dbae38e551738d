"""What y and the weights decide about a fit."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import GrowthParams, Sampling
from gpuforest_kernels.host import plan

from .._execution import Execution
from .._inputs.row_data import read_groups, read_sample_weight
from .._inputs.targets import Targets
from .._inputs.warm_start import refuse_warm_start
from .._model import Bagging, ClassLabels, FittedForest, TargetRange
from .._model.bootstraps import target_checksum
from .bagging import by_group, plan_bagging
from .parameters import FitParameters


class Problem(NamedTuple):
    targets: np.ndarray  # of the kept rows, as back ends take them
    target_info: ClassLabels | TargetRange
    bagging: Bagging
    sampling: Sampling
    n_rows: int  # those of zero weight included
    target_checksum: int
    counted_rows: int  # what a fractional min_samples_split or min_samples_leaf is a fraction of
    sample_weight: np.ndarray | None  # of the kept rows

    @property
    def keep(self) -> np.ndarray | None:
        """Which rows weigh more than zero, or None if all do."""
        return self.bagging.keep

    @property
    def classes_per_output(self) -> np.ndarray:
        """All zeros for regression."""
        return np.array([*map(len, self.target_info.classes)] or [0] * len(self.targets))


class GrowthInputs(NamedTuple):
    """What a back end needs, besides X, to grow trees and to vote with them out of bag."""

    execution: Execution
    targets: np.ndarray
    sampling: Sampling
    growth: GrowthParams


def pose_problem(
    parameters: FitParameters,
    earlier: FittedForest | None,
    targets: Targets,
    sample_weight: Any,
    groups: Any,
    most_draws: int | None = None,
) -> Problem:
    """`earlier` is the forest of a warm start. With `most_draws`, every tree draws its rows, and no more."""
    bagging = _plan_bags(parameters, targets, sample_weight, groups)
    kept = targets.values if bagging.keep is None else np.ascontiguousarray(targets.values[:, bagging.keep])
    counted_rows = kept.shape[1]
    if most_draws is not None:
        n_asked = bagging.n_draws or counted_rows
        bagging = _plan_bags(parameters, targets, sample_weight, groups, most_draws)
        counted_rows = min(max(counted_rows * bagging.n_draws // n_asked, 1), counted_rows)
    if earlier is not None:
        _check_same_targets(earlier, targets)
    info: ClassLabels | TargetRange
    if targets.classes:
        info = ClassLabels(targets.classes)
    else:
        parameters.objective.check_targets(kept)
        kept, info = _scale_targets(kept, earlier)
    sampling, _ = bagging.sampling(kept.shape[1])
    n_rows = targets.values.shape[1]
    weights = None if sample_weight is None else read_sample_weight(sample_weight, n_rows)
    weights = weights if weights is None or bagging.keep is None else weights[bagging.keep]
    return Problem(kept, info, bagging, sampling, n_rows, target_checksum(targets.values), counted_rows, weights)


def _plan_bags(
    parameters: FitParameters, targets: Targets, sample_weight: Any, groups: Any, most_draws: int | None = None
) -> Bagging:
    bagging = plan_bagging(
        targets, sample_weight, parameters.class_weight, parameters.bootstrap, parameters.max_samples, most_draws
    )
    if groups is None:
        return bagging
    if not parameters.bootstrap:
        raise ValueError("groups needs bootstrap=True: without a bootstrap every tree takes every group.")
    bagging = by_group(bagging, read_groups(groups, targets.values.shape[1]))
    if not np.any(bagging.groups):
        raise ValueError("groups must put the rows in at least two groups, so that a tree can leave one out.")
    return bagging


def _check_same_targets(earlier: FittedForest, targets: Targets) -> None:
    """Refuse a warm start whose new trees would number classes differently from the old ones."""
    if len(targets.values) != (n_outputs := earlier.trees.n_outputs):
        refuse_warm_start(f"y has {len(targets.values)} outputs and the forest has {n_outputs}")
    for labels, known in zip(targets.classes, earlier.targets.classes, strict=True):
        if labels.tolist() != known.tolist():
            refuse_warm_start(f"y has the classes {labels} and the forest has {known}")


def _scale_targets(values: np.ndarray, earlier: FittedForest | None) -> tuple[np.ndarray, TargetRange]:
    """Regression targets in the model's unit. That unit and their range cover the earlier fits too."""
    lowest, highest = values.min(axis=1), values.max(axis=1)
    scaled, exponent = plan.scale_targets(values)
    if earlier is not None and isinstance(known := earlier.targets, TargetRange):
        lowest, highest = np.minimum(lowest, known.lowest), np.maximum(highest, known.highest)
        if known.exponent > exponent:
            scaled, exponent = np.ldexp(scaled, exponent - known.exponent) + 0.0, known.exponent
    return scaled, TargetRange(exponent, lowest, highest)


def check_row_count(n_rows: int, n_targets: int) -> None:
    if n_rows != n_targets:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows:,} rows and y {n_targets:,}.")
