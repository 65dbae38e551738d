"""Which fitted attributes a model file holds, and whether they agree with its trees."""

from typing import Any

import numpy as np

from gpuforest_kernels.arrays import MAX_WEIGHT, Trees
from gpuforest_kernels.model.check import is_vector, require

from .._fit.history import EXTRAS, FIRST_TREE, N_DRAWS, N_ROWS, ROUND_ATTRIBUTES, TARGET_CHECKSUM
from .._fit.out_of_bag import FOR_REPORT, OUT_OF_BAG
from .._inputs import Schema
from ..metrics._regression import N_MEASURES, R2

# A file sets no attribute but these, so it cannot shadow a method.
ALWAYS = ("_seed", "_entropy", "_target_exponent", *ROUND_ATTRIBUTES, "device_")
CLASSIFIER = ("classes_",)
REGRESSOR = ("_lowest_target", "_highest_target")
STORED = ALWAYS + CLASSIFIER + REGRESSOR + OUT_OF_BAG

# The exponents of the smallest and the largest float64.
LOWEST_EXPONENT, HIGHEST_EXPONENT = -1073, 1024


def implied_attributes(trees: Trees, schema: Schema) -> dict[str, Any]:
    """The attributes that follow from the trees and columns, for a fit and for a file, which leaves them out."""
    implied: dict[str, Any] = {
        "n_features_in_": trees.n_features,
        "n_outputs_": trees.n_outputs,
        "n_nodes_": len(trees.nodes),
    }
    if schema.names is not None:
        implied["feature_names_in_"] = schema.names.copy()
    if trees.n_classes:
        implied["n_classes_"] = trees.n_classes if trees.n_outputs == 1 else np.diff(trees.class_start).tolist()
    return implied


def check_fitted(fitted: dict[str, Any], trees: Trees, classifies: bool) -> None:
    """Raise a ValueError unless a fit that grew `trees` could have left these attributes."""
    require(classifies == (trees.n_classes > 0), "its trees are for another kind of estimator")
    expected = {*ALWAYS, *(CLASSIFIER if classifies else REGRESSOR)}
    require(fitted.keys() - OUT_OF_BAG == expected, "its fitted attributes are not the expected ones")
    seed, exponent = fitted["_seed"], fitted["_target_exponent"]
    require(type(seed) is int and 0 <= seed < 2**63, "its seed is out of range")
    require(type(fitted["_entropy"]) is bool and type(fitted["device_"]) is str, "its criterion or device is not valid")
    require(
        type(exponent) is int and (exponent == 0 if classifies else LOWEST_EXPONENT <= exponent <= HIGHEST_EXPONENT),
        "its scale of targets is out of range",
    )
    if classifies:
        _check_labels(fitted["classes_"], trees)
    else:
        _check_range(fitted["_lowest_target"], fitted["_highest_target"], trees)
    _check_rounds(fitted["_rounds"], fitted["_round_weights"], fitted["_round_chances"], trees)
    for extras, weights, sizes in zip(
        fitted["_round_extras"], fitted["_round_weights"], fitted["_rounds"], strict=True
    ):
        _check_extras(extras, int(np.count_nonzero(weights)), sizes[N_DRAWS])
    _check_out_of_bag(fitted, trees)


def _check_labels(classes: Any, trees: Trees) -> None:
    by_output = [classes] if trees.n_outputs == 1 else classes
    require(isinstance(by_output, list), "its labels do not match its outputs")
    shapes = [labels.shape if isinstance(labels, np.ndarray) else None for labels in by_output]
    require(shapes == [(count,) for count in np.diff(trees.class_start)], "its labels do not match its trees")


def _check_range(lowest: Any, highest: Any, trees: Trees) -> None:
    for bound in (lowest, highest):
        require(is_vector(bound, np.float64) and len(bound) == trees.n_outputs, "its targets do not match its outputs")
    require(np.isfinite([lowest, highest]).all() and (lowest <= highest).all(), "its range of targets is not valid")


def _check_rounds(rounds: Any, all_weights: Any, all_chances: Any, trees: Trees) -> None:
    """These steer the kernel that draws a tree's rows again."""
    fault = "its record of the bootstraps is not valid"
    require(isinstance(rounds, np.ndarray) and rounds.dtype == np.int64 and isinstance(all_weights, list), fault)
    require(all_weights and rounds.shape == (len(all_weights), TARGET_CHECKSUM + 1), fault)
    firsts, sizes = rounds[:, FIRST_TREE], rounds[:, [N_ROWS, N_DRAWS]]
    require(firsts[0] == 0 and (firsts[:-1] < firsts[1:]).all() and firsts[-1] < trees.n_trees, fault)
    require((sizes >= [1, 0]).all() and sizes.max() <= MAX_WEIGHT, fault)
    require(isinstance(all_chances, list) and len(all_chances) == len(all_weights), fault)
    for index, (n_rows, weights, chances) in enumerate(zip(rounds[:, N_ROWS], all_weights, all_chances, strict=True)):
        require(is_vector(chances, np.float64) and len(chances) in (0, n_rows), fault)
        require(((chances >= 0) & (chances <= 1)).all() and not (len(chances) and rounds[index, N_DRAWS]), fault)
        require(is_vector(weights, np.float64) and len(weights) in (0, n_rows), fault)
        require(len(weights) == 0 or (weights.min() >= 0 and 0 < weights.max() < np.inf), fault)


def _check_extras(extras: Any, n_rows: int, n_draws: int) -> None:
    fault = "its record of the bootstraps is not valid"
    require(isinstance(extras, dict) and extras.keys() <= set(EXTRAS) and (n_draws or not extras), fault)
    multipliers, classes, class_draws = map(extras.get, EXTRAS)
    if multipliers is not None:
        require(is_vector(multipliers, np.float64) and len(multipliers) == n_rows > 0, fault)
        require(multipliers.min() > 0 and multipliers.max() < np.inf, fault)
    if classes is not None:
        require(is_vector(classes, np.int32) and len(classes) == n_rows > 0, fault)
        require(classes.min() == 0 and classes.max() < n_rows and np.bincount(classes).all(), fault)
    if class_draws is not None:
        require(classes is not None and is_vector(class_draws, np.int64), fault)
        require(len(class_draws) == classes.max() + 1 and class_draws.min() > 0, fault)
        require(class_draws.max() <= n_draws == class_draws.sum(), fault)


def with_later_attributes(fitted: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 had no bootstraps with multipliers or classes."""
    return {"_round_extras": [{}] * len(fitted["_rounds"])} | fitted if "_rounds" in fitted else fitted


def _check_out_of_bag(fitted: dict[str, Any], trees: Trees) -> None:
    if not (present := fitted.keys() & OUT_OF_BAG):
        return
    name, shape = "oob_prediction_", [fitted["_rounds"][0, N_ROWS]]
    if trees.n_classes:
        name, shape = "oob_decision_function_", [*shape, np.diff(trees.class_start).max()]
    if trees.n_outputs > 1:
        shape.append(trees.n_outputs)
    fault = "its out-of-bag results do not match its trees"
    # A forest that was first saved in format 1 has nothing for the report.
    is_sparse = trees.n_classes and "_oob_shares" in present
    results = {"oob_score_", "oob_error_curve_", "_oob_shares" if is_sparse else name}
    require(present in (results, results.union(FOR_REPORT)), fault)
    require(_are_floats(fitted["oob_error_curve_"], [trees.n_trees]), fault)
    if is_sparse:
        require(_are_sparse_shares(fitted["_oob_shares"], shape[0], trees.n_classes), fault)
    else:
        require(_are_floats(fitted[name], shape), fault)
    if present != results:
        n_rows, summary = (fitted[key] for key in FOR_REPORT)
        require(type(n_rows) is int and 0 <= n_rows <= shape[0] and isinstance(summary, np.ndarray), fault)
        require((_are_cells if trees.n_classes else _are_measures)(summary, n_rows, trees), fault)


def _are_floats(array: Any, shape: list[int]) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.float64 and array.shape == tuple(shape)


def _are_sparse_shares(parts: Any, n_rows: int, n_classes: int) -> bool:
    """SciPy checks no index as it expands them."""
    if not (type(parts) is tuple and len(parts) == 3 and all(map(is_vector, parts, (np.float64, np.int32, np.int64)))):
        return False
    shares, classes, starts = parts
    return bool(
        len(starts) == n_rows + 1
        and starts[0] == 0
        and starts[-1] == len(shares) == len(classes)
        and (starts[:-1] <= starts[1:]).all()
        and ((classes >= 0) & (classes < n_classes)).all()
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
