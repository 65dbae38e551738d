"""Opening what earlier versions saved or pickled. No other module knows the earlier formats.

It works on plain values and names classes only by their public paths, so that the rest of the code is free to move.
Formats 1 and 2 held an estimator's attributes as they were, and their pickles name private modules.
"""

import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

State = dict[str, Any]

FORESTS = ("RandomForestClassifier", "ExtraTreesClassifier", "RandomForestRegressor", "ExtraTreesRegressor")
IMAGE_FOREST = "ImageForestClassifier"


def upgrade_file(number: int, estimator: Any, parameters: State, state: State) -> State:
    """The state of a file's fitted forest, in the current format."""
    if number >= 3:
        return state
    old = dict(state["fitted"])
    if estimator == IMAGE_FOREST:
        state = _image_state(old, state["arrays"], parameters["criterion"])
    else:
        state = state | {"fitted": _forest_fields(old, state["arrays"])}
    if old:
        raise ValueError("its fitted attributes are not the expected ones")
    return state


def format_of(state: State) -> Any:
    """Before format 3, only the pickles of forests had a number."""
    return state["format"] if {"format", "attributes"} <= state.keys() else 2


def upgrade_pickle(kind: type, state: State) -> State:
    """The attributes of a pickled object, as `Stored._from_plain` takes them."""
    if format_of(state) >= 3:
        return state["attributes"]
    paths = (f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__)
    upgrade = next((_PICKLE_UPGRADES[path] for path in paths if path in _PICKLE_UPGRADES), dict)
    return upgrade(dict(state))


def _forest_fields(old: State, arrays: State) -> State:
    """This and the functions that it calls take the fitted attributes out of `old`."""
    exponent, entropy = old.pop("_target_exponent"), old.pop("_entropy")
    if "classes_" in old:
        classes = old.pop("classes_")
        targets = {"classes": classes if isinstance(classes, list) else [classes]}
        objective = "entropy" if entropy else "gini"
    else:
        targets = {"exponent": exponent, "lowest": old.pop("_lowest_target"), "highest": old.pop("_highest_target")}
        objective = "squared_error"
    return {
        "targets": targets,
        "objective": objective,
        "bootstraps": _bootstraps(old, len(arrays["trees/node_start"]) - 1),
        "device": old.pop("device_"),
        "oob": _oob(old, targets.get("classes", [])),
    }


def _oob(old: State, classes: list[np.ndarray]) -> State | None:
    names = "oob_decision_function_" if classes else "oob_prediction_", "oob_score_", "oob_error_curve_"
    means, score, curve, n_rows, values = (old.pop(name, None) for name in (*names, "_oob_rows", "_oob_summary"))
    if means is None:
        return None
    means = np.asarray(means)
    if len(classes) > 1:  # they were padded to (rows, most classes, outputs)
        means = np.concatenate([means[:, : len(labels), output] for output, labels in enumerate(classes)], axis=1)
    summary = None if values is None else {"n_rows": n_rows, "values": values}
    return {"score": score, "means": means.reshape(len(means), -1), "error_curve": curve, "summary": summary}


def _bootstraps(old: State, n_trees: int) -> list[State]:
    """A row of `_rounds` had a run's first tree, rows, draws and checksum of y. A tree alone kept no weights."""
    seed, rounds = old.pop("_seed"), np.asarray(old.pop("_rounds")).tolist()
    if "_round_weights" not in old:
        return []
    bootstraps, ends = [], [*(first for first, *_ in rounds[1:]), n_trees]
    for (first, n_rows, n_draws, checksum), end, *by_row in zip(
        rounds, ends, old.pop("_round_weights"), old.pop("_round_chances"), strict=True
    ):
        weights, chances = map(np.asarray, by_row)  # each empty, or with a zero for a row that was dropped
        keep = weights != 0
        bagging = {"n_draws": n_draws} | ({} if keep.all() else {"keep": keep})
        bagging |= {name: each[keep] for name, each in (("weights", weights), ("chances", chances)) if len(each)}
        bootstraps.append(
            {"seed": seed, "trees": [first, end], "n_rows": n_rows, "target_checksum": checksum, "bagging": bagging}
        )
    return bootstraps


def _image_state(old: State, arrays: State, criterion: str) -> State:
    n_tests, oob = len(arrays["trees/n_levels"]) - 1, None
    if "oob_score_" in old:
        cells = np.asarray(old.pop("_oob_cells")).T.astype(np.int32, order="C")
        oob = {"score": old.pop("oob_score_"), "means": old.pop("oob_decision_function_"), "error_curve": None}
        oob["summary"] = {"n_rows": int(cells[:, 2].sum()), "values": cells}
    fields = {
        "targets": {"classes": [old.pop("classes_")]},
        "objective": "gini" if criterion == "gini" else "entropy",
        "bootstraps": [],
        "device": old.pop("device_"),
        "oob": oob,
        "pixel_tests": old.pop("_tests"),
        **{name: old.pop(f"_{name}") for name in ("seed", "patch_size", "depth")},
    }
    arrays = arrays | {"columns/kinds": np.zeros(n_tests, np.uint8)}
    return {"columns": {"names": None, "levels": []}, "arrays": arrays, "fitted": fields}


def _pickled_forest(state: State) -> State:
    attributes = dict(state["attributes"])
    if "arrays" in state:
        fields = _forest_fields(attributes, state["arrays"])
        attributes["_fitted"] = {"columns": state["columns"], "arrays": state["arrays"], "fitted": fields}
    return attributes


def _pickled_image_forest(state: State) -> State:
    attributes = dict(state["attributes"])
    if "trees" in state:
        arrays = {f"trees/{name}": array for name, array in state["trees"].items()}
        attributes["_fitted"] = _image_state(attributes, arrays, attributes["criterion"])
    return attributes


def _pickled_tree(old: State) -> State:
    """It held an estimator of its one tree, which has been opened by now, and in format 1 perhaps its `tree_`."""
    attributes = old.pop("_forest").__getstate__()["attributes"]
    options = {name: attributes[name] for name in ("device", "n_jobs", "verbose")}
    return old | {"_fitted": attributes["_fitted"], "_options": options}


def _pickled_tree_arrays(old: State) -> State:
    """Any objective of the task gives the same values, which is all that it is still needed for."""
    arrays, exponent = old.pop("_find_value").args
    objective = "gini" if arrays["class_start"][-1] else "squared_error"
    return old | {"_values": {"arrays": arrays, "objective": objective, "exponent": exponent}}


def _pickled_imputer(old: State) -> State:
    if "_schema" not in old:
        return old
    schema = vars(old["_schema"])  # a `Schema` in name only, which has the attributes that one had then
    levels = [[feature, list(numbers)] for feature, numbers in sorted(schema["_level_numbers"].items())]
    header = {"names": schema["_names"], "levels": levels, "labels": schema["_labels"]}
    arrays = {"kinds": schema["_kinds"], "origins": schema["_origins"]}
    return old | {"_schema": (header, arrays), "_donors": vars(old["_donors"])}


_PICKLE_UPGRADES: dict[str, Callable[[State], State]] = {
    **{f"gpuforest.{name}": _pickled_forest for name in FORESTS},
    f"gpuforest.image.{IMAGE_FOREST}": _pickled_image_forest,
    "gpuforest.Tree": _pickled_tree,
    "gpuforest.TreeArrays": _pickled_tree_arrays,
    "gpuforest.ProximityImputer": _pickled_imputer,
    "gpuforest.Description": lambda old: old | {"_shown": list(map(vars, old["_shown"]))},
}

# Stand-ins for the private classes that old pickles name.
_TREE_ARRAYS = (
    *("nodes", "node_start", "lists", "list_start", "leaf_values", "n_levels", "fine_features", "fine_start"),
    *("fine_thresholds", "class_start", "surrogates", "surrogate_lists", "surrogate_list_start"),
)


class _Attributes:
    """For a plain object."""


class _Fields(tuple):
    """For a named tuple, which pickle makes from its fields."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


def _model_arrays(trees: tuple, rows: tuple, weights: tuple, spread: np.ndarray) -> State:
    arrays = dict(zip(_TREE_ARRAYS, trees, strict=False))
    arrays["max_surrogates"] = np.array([trees[len(_TREE_ARRAYS)]], np.int64)
    names = "leaf_rows", "large_leaf_rows", "leaf_weights", "large_leaf_weights", "leaf_spread"
    return arrays | dict(zip(names, (*rows, *weights, spread), strict=True))


# For each module that old pickles name, what stands for the names that it no longer has: an object, or a public path.
# A name that is still where it was is not listed. The samples in tests/models show if one of those moves.
MOVED: dict[str, dict[str, Any]] = {
    "gpuforest._classifiers": {name: f"gpuforest:{name}" for name in FORESTS[:2]},
    "gpuforest._regressors": {name: f"gpuforest:{name}" for name in FORESTS[2:]},
    "gpuforest._analysis.imputer": {"ProximityImputer": "gpuforest:ProximityImputer", "Donors": _Attributes},
    "gpuforest._analysis.unsupervised": {"UnsupervisedForest": "gpuforest:UnsupervisedForest"},
    "gpuforest._judge": {},
    "gpuforest._judge.description": {"Description": "gpuforest:Description"},
    "gpuforest._judge.sweep": {"Sweep": "gpuforest:Sweep", "sweep": "gpuforest:sweep"},
    "gpuforest._model_file": {},
    "gpuforest._model_file.forests": {"load": "gpuforest:load"},
    "gpuforest._tree": {},
    "gpuforest._tree.tree": {"Tree": "gpuforest:Tree"},
    # The functions were only ever held by a `partial`, for the sake of its arguments.
    "gpuforest._tree.arrays": {"TreeArrays": "gpuforest:TreeArrays", "node_values": tuple, "_node_values": tuple},
    "gpuforest.export._shap": {"CopiedOnRead": "gpuforest.export:ShapTree"},
    "gpuforest_kernels.tables": {"Model": _model_arrays, "Trees": _Fields, "Counts": _Fields},
}
# These modules still exist, and take `former_name` as their `__getattr__`.
LIVE = {"gpuforest.export._shap"}


def former_name(module: str, name: str) -> Any:
    if name not in MOVED[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    found = MOVED[module][name]
    return resolve_name(found) if isinstance(found, str) else found


# Any old pickle names a module of gpuforest first, so this has run by the time that pickle looks for these.
for _module in MOVED.keys() - LIVE:
    sys.modules[_module] = ModuleType(_module)
    vars(sys.modules[_module])["__getattr__"] = partial(former_name, _module)
