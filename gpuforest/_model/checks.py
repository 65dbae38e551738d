"""Whether a fit could have given a forest that came from a file. Kernels trust it, and check no index."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuforest_kernels.arrays import MAX_WEIGHT, Trees
from gpuforest_kernels.model.check import is_vector, require

from .._parameters import LIMITS
from ..metrics._ranking import Ranking
from ..metrics._regression import N_MEASURES, R2
from .bootstraps import Bagging, Bootstrap
from .calibration import HIGHEST_POWER, LOWEST_LOG_FACTOR, LOWEST_OFFSET, Calibration
from .coverage import STEPS
from .forest import FittedForest
from .out_of_bag import OobResults
from .targets import ClassLabels, TargetRange

# The exponents of the smallest and the largest float64.
LOWEST_EXPONENT, HIGHEST_EXPONENT = -1073, 1024
BAD_BOOTSTRAP = "its record of the bootstraps is not valid"
BAD_CALIBRATION = "its calibration is not valid"
BAD_OOB = "its out-of-bag results do not match its trees"


def check_forest(fitted: FittedForest, classifies: bool) -> None:
    """Raise a ValueError that names the first fault. `from_state` has checked the trees and columns."""
    trees, targets = fitted.trees, fitted.targets
    require(classifies == fitted.is_classifier, "its trees are for another kind of estimator")
    require(classifies == fitted.objective.is_classifier(), "its criterion is for another kind of estimator")
    require(len(fitted.model.node_losses) or not fitted.objective.sorts_targets, "its nodes lack their medians")
    require(type(fitted.device) is str, "its device is not valid")
    if isinstance(targets, TargetRange):
        _check_range(targets, trees)
    else:
        require(isinstance(targets.classes, list), "its labels do not match its outputs")
        shapes = [labels.shape if isinstance(labels, np.ndarray) else None for labels in targets.classes]
        require(shapes == [(count,) for count in np.diff(trees.class_start)], "its labels do not match its trees")
        if targets.calibrations is not None:
            _check_calibrations(targets, trees)
    if fitted.oob is not None:
        _check_out_of_bag(fitted.oob, trees)


def check_bootstraps(fitted: FittedForest) -> None:
    """For a forest on a table, which keeps a record of its rows. It steers the kernel that draws them again."""
    for bootstrap in fitted.bootstraps:
        _check_bootstrap(bootstrap)
    require(sum(len(each.trees) for each in fitted.bootstraps) == fitted.n_trees, BAD_BOOTSTRAP)
    if (oob := fitted.oob) is not None:
        require(oob.means.shape[0] == fitted.bootstraps[0].n_rows and oob.error_curve is not None, BAD_OOB)


def check_seed(seed: Any) -> None:
    require(_is_between(seed, 0, 2**63 - 1), "its seed is out of range")


def _is_between(number: Any, lowest: int, highest: int) -> bool:
    return type(number) is int and lowest <= number <= highest


def _check_range(targets: TargetRange, trees: Trees) -> None:
    lowest, highest = targets.lowest, targets.highest
    require(_is_between(targets.exponent, LOWEST_EXPONENT, HIGHEST_EXPONENT), "its scale of targets is out of range")
    for bound in (lowest, highest):
        require(is_vector(bound, np.float64) and len(bound) == trees.n_outputs, "its targets do not match its outputs")
    require(np.isfinite([lowest, highest]).all() and (lowest <= highest).all(), "its range of targets is not valid")


def are_numbers(array: Any, length: int, lowest: float, highest: float) -> bool:
    return (
        is_vector(array, np.float64) and len(array) == length and bool(((lowest <= array) & (array <= highest)).all())
    )


def has_fields(record: Any, kind: type) -> bool:
    """`kind` is a TypedDict."""
    return isinstance(record, dict) and record.keys() == kind.__annotations__.keys()


def _check_calibrations(targets: ClassLabels, trees: Trees) -> None:
    calibrations = targets.calibrations
    require(isinstance(calibrations, list) and len(calibrations) == trees.n_outputs, BAD_CALIBRATION)
    for each, labels in zip(calibrations or [], targets.classes, strict=True):
        is_sound = (
            has_fields(each, Calibration)
            and are_numbers(each["offsets"], 3, LOWEST_OFFSET, 1)
            and are_numbers(each["powers"], 3, 0, HIGHEST_POWER)
            and are_numbers(each["log_factors"], len(labels), LOWEST_LOG_FACTOR, 0)
            and are_numbers(each["set_errors"], STEPS, 0, 1)
            and type(each["hard"]) is bool
        )
        require(is_sound, BAD_CALIBRATION)


def _check_bootstrap(bootstrap: Bootstrap) -> None:
    check_seed(bootstrap.seed)
    require(0 <= bootstrap.trees.start < bootstrap.trees.stop <= LIMITS["trees"], BAD_BOOTSTRAP)
    require(_is_between(bootstrap.n_rows, 1, MAX_WEIGHT) and type(bootstrap.target_checksum) is int, BAD_BOOTSTRAP)
    if (keep := bootstrap.bagging.keep) is not None:
        require(is_vector(keep, np.bool_) and len(keep) == bootstrap.n_rows and keep.any(), BAD_BOOTSTRAP)
        require(keep.view(np.uint8).max() == 1, BAD_BOOTSTRAP)
    require(_is_sound(bootstrap.bagging, bootstrap.n_kept), BAD_BOOTSTRAP)


def _is_sound(bagging: Bagging, n_rows: int) -> bool:
    def by_row(array: np.ndarray, dtype: type) -> bool:
        return is_vector(array, dtype) and len(array) == n_rows

    def numbers_from_zero(array: np.ndarray) -> bool:
        return bool(by_row(array, np.int32) and 0 == array.min() <= array.max() < n_rows and np.bincount(array).all())

    keep, n_draws, weights, chances, multipliers, classes, class_draws, groups = bagging
    if not _is_between(n_draws, 0, MAX_WEIGHT):
        return False
    if groups is not None and not (n_draws and class_draws is None and numbers_from_zero(groups)):
        return False
    if weights is None:
        return (keep is None or groups is not None) and all(
            array is None for array in (chances, multipliers, classes, class_draws)
        )
    if not (by_row(weights, np.float64) and weights.min() >= 0 and 0 < weights.max() < np.inf):
        return False
    if not n_draws:
        are_chances = chances is None or (by_row(chances, np.float64) and 0 <= chances.min() <= chances.max() <= 1)
        return are_chances and multipliers is classes is class_draws is None
    if chances is not None:
        return False
    if multipliers is not None and not (
        by_row(multipliers, np.float64) and 0 < multipliers.min() <= multipliers.max() < np.inf
    ):
        return False
    if classes is None:
        return class_draws is None
    if not numbers_from_zero(classes):
        return False
    return class_draws is None or (
        is_vector(class_draws, np.int64)
        and len(class_draws) == classes.max() + 1
        and 0 < class_draws.min() <= class_draws.max() <= n_draws == class_draws.sum()
    )


def _check_out_of_bag(oob: OobResults, trees: Trees) -> None:
    means, curve = oob.means, oob.error_curve
    require(isinstance(means, np.ndarray | csr_array) and means.dtype == np.float64, BAD_OOB)
    require(means.shape[1:] == (trees.n_classes or trees.n_outputs,), BAD_OOB)
    require(curve is None or (is_vector(curve, np.float64) and len(curve) == trees.n_trees), BAD_OOB)
    if oob.summary is not None:
        n_rows, values = oob.summary
        require(_is_between(n_rows, 0, means.shape[0]) and isinstance(values, np.ndarray), BAD_OOB)
        require((_are_cells if trees.n_classes else _are_measures)(values, n_rows, trees), BAD_OOB)
    if oob.rankings is not None:
        require(isinstance(oob.rankings, list) and len(oob.rankings) == trees.n_outputs, BAD_OOB)
        require(all(map(_is_ranking, oob.rankings, np.diff(trees.class_start))), BAD_OOB)


def _is_ranking(ranking: Ranking, n_classes: int) -> bool:
    if not (has_fields(ranking, Ranking) and type(ranking["log_loss"]) is type(ranking["brier"]) is float):
        return False
    points, starts, by_class = ranking["points"], ranking["starts"], (ranking["auc"], ranking["average_precision"])
    return bool(
        all(is_vector(each, np.float64) and len(each) == n_classes for each in by_class)
        and isinstance(points, np.ndarray)
        and (points.dtype, points.shape[1:]) == (np.float64, (4,))
        and is_vector(starts, np.int64)
        and len(starts) == n_classes + 1
        and (starts[0], starts[-1]) == (0, len(points))
        and (starts[:-1] < starts[1:]).all()
    )


def _are_cells(cells: np.ndarray, n_rows: int, trees: Trees) -> bool:
    if cells.dtype != np.int32 or cells.shape[1:] != (3,):
        return False
    true, predicted, counts = cells.astype(np.int64).T
    outputs, predicted_outputs = np.searchsorted(trees.class_start, [true, predicted], side="right") - 1
    return bool(
        ((outputs == predicted_outputs) & (outputs >= 0) & (outputs < trees.n_outputs) & (counts > 0)).all()
        and (np.diff(true * trees.n_classes + predicted) > 0).all()
        and (np.bincount(outputs, counts, trees.n_outputs) == n_rows).all()
    )


def _are_measures(measures: np.ndarray, n_rows: int, trees: Trees) -> bool:
    if measures.dtype != np.float64 or measures.shape != (trees.n_outputs, N_MEASURES):
        return False
    errors, r2 = measures[:, :R2], measures[:, R2]
    return bool((errors >= 0 if n_rows else np.isnan(errors)).all() and (r2 <= 1 if n_rows > 1 else np.isnan(r2)).all())
