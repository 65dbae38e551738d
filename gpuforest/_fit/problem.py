"""What y and the weights decide about a fit."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Sampling
from gpuforest_kernels.host import plan

from .._targets import Targets
from .history import check_same_targets, record_round
from .weights import plan_bagging


class Problem(NamedTuple):
    keep: np.ndarray | None  # which rows weigh more than zero, or None if all do
    targets: np.ndarray  # of the kept rows, as back ends take them
    classes_per_output: np.ndarray  # all zeros for regression
    sampling: Sampling
    attributes: dict[str, Any]  # the fitted attributes that follow from all this
    counted_rows: int  # what a fractional min_samples_split or min_samples_leaf is a fraction of


def pose_problem(
    settings: dict[str, Any],
    earlier: dict[str, Any] | None,
    targets: Targets,
    sample_weight: Any,
    most_draws: int | None = None,
) -> Problem:
    """`earlier` has the attributes of a warm start. With `most_draws`, every tree draws its rows, and no more."""
    asked = targets, sample_weight, settings.get("class_weight"), settings["bootstrap"], settings["max_samples"]
    bagging = plan_bagging(*asked)
    kept = targets.values if bagging.keep is None else np.ascontiguousarray(targets.values[:, bagging.keep])
    counted_rows = kept.shape[1]
    if most_draws is not None:
        n_asked, bagging = bagging.n_draws or counted_rows, plan_bagging(*asked, most_draws)
        counted_rows = min(max(counted_rows * bagging.n_draws // n_asked, 1), counted_rows)
    if earlier is not None:
        check_same_targets(earlier, targets)
    attributes = {"_target_exponent": 0, **record_round(earlier, targets, bagging)}
    if targets.classes:
        attributes["classes_"] = targets.classes[0] if len(targets.classes) == 1 else targets.classes
    else:
        kept = _scale_targets(kept, earlier, attributes)
    classes_per_output = np.array([*map(len, targets.classes)] or [0] * len(kept))
    sampling, _ = bagging.sampling(kept.shape[1])
    return Problem(bagging.keep, kept, classes_per_output, sampling, attributes, counted_rows)


def _scale_targets(values: np.ndarray, earlier: dict[str, Any] | None, attributes: dict[str, Any]) -> np.ndarray:
    """Regression targets in the model's unit. Notes that unit and their range, both covering earlier fits too."""
    lowest, highest = values.min(axis=1), values.max(axis=1)
    scaled, exponent = plan.scale_targets(values)
    if earlier is not None:
        lowest, highest = np.minimum(lowest, earlier["_lowest_target"]), np.maximum(highest, earlier["_highest_target"])
        if earlier["_target_exponent"] > exponent:
            scaled, exponent = (
                np.ldexp(scaled, exponent - earlier["_target_exponent"]) + 0.0,
                earlier["_target_exponent"],
            )
    attributes.update(_target_exponent=exponent, _lowest_target=lowest, _highest_target=highest)
    return scaled


def check_row_count(n_rows: int, n_targets: int) -> None:
    if n_rows != n_targets:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows:,} rows and y {n_targets:,}.")
