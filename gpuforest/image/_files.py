"""An image classifier in a model file or a pickle."""

import os
from typing import Any

import numpy as np

from gpuforest_kernels.model.check import checked_model, model_arrays, require
from gpuforest_kernels.rules.pixels import OFFSET_BITS, OFFSET_MASK

from .._model_file.forests import IMAGE_ESTIMATOR, write_estimator
from .._model_file.storage import FORMAT, check_format
from .._model_file.values import Arrays, under_prefix, with_prefix
from ._settings import check_settings

# A file sets no attribute but these, so it cannot shadow a method.
ALWAYS = {"_seed", "_tests", "_patch_size", "_depth", "classes_", "device_"}
OUT_OF_BAG = {"oob_score_", "oob_decision_function_", "_oob_cells"}


def write(parameters: dict[str, Any], state: dict[str, Any], path: str | os.PathLike[str]) -> None:
    fitted = {name: state[name] for name in sorted(state.keys() & (ALWAYS | OUT_OF_BAG))}
    # Whatever was set since the fit, an old file must not give way to one that cannot be loaded.
    check_settings(parameters)
    _check_fitted(fitted, state["_model"].trees)
    write_estimator(path, IMAGE_ESTIMATOR, parameters, fitted, with_prefix(model_arrays(state["_model"]), "trees"))


def restore(forest: Any, fitted: dict[str, Any], arrays: Arrays) -> Any:
    """Check what a file held, and give it to a forest that has the file's parameters."""
    model = checked_model(under_prefix(arrays, "trees"))
    check_settings(vars(forest))
    _check_fitted(fitted, model.trees)
    vars(forest).update(fitted, _model=model)
    return forest


def get_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """What pickle keeps: the trees as a file holds them, and every other attribute as it is."""
    others = {name: value for name, value in attributes.items() if name != "_model"}
    trees = {"trees": model_arrays(attributes["_model"])} if "_model" in attributes else {}
    return {"format": FORMAT, "attributes": others, **trees}


def attributes_in(state: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `get_state`."""
    check_format("The pickled forest", state.get("format"))
    return state["attributes"] | ({"_model": checked_model(state["trees"])} if "trees" in state else {})


def _check_fitted(fitted: dict[str, Any], trees: Any) -> None:
    """Kernels check no index, so every test must stay inside the patch."""
    require(fitted.keys() in (ALWAYS, ALWAYS | OUT_OF_BAG), "its fitted attributes are not the expected ones")
    plain = trees.n_outputs == 1 and trees.n_classes > 0 and not trees.categorical and not trees.max_surrogates
    require(plain, "its trees are for another kind of estimator")
    seed, size, tests, classes = (fitted[name] for name in ("_seed", "_patch_size", "_tests", "classes_"))
    require(type(seed) is int and 0 <= seed < 2**63, "its seed is out of range")
    require(type(size) is int and 1 <= size <= OFFSET_MASK, "its patch size is out of range")
    require(type(fitted["_depth"]) is str and type(fitted["device_"]) is str, "its depth or device is not valid")
    require(
        isinstance(classes, np.ndarray) and classes.shape == (trees.n_classes,), "its labels do not match its trees"
    )
    require(
        isinstance(tests, np.ndarray) and tests.dtype == np.int64 and tests.shape == (trees.n_trees, trees.n_features),
        "its tests do not match its trees",
    )
    offsets = tests[..., None] >> np.arange(4) * OFFSET_BITS & OFFSET_MASK
    require(offsets.max() < size, "a test reads outside the patch")
    if "oob_score_" in fitted:
        _check_out_of_bag(fitted, trees.n_classes)


def _check_out_of_bag(fitted: dict[str, Any], n_classes: int) -> None:
    shares, cells = fitted["oob_decision_function_"], fitted["_oob_cells"]
    require(
        type(fitted["oob_score_"]) is float
        and isinstance(shares, np.ndarray)
        and (shares.dtype, shares.shape[1:]) == (np.float64, (n_classes,))
        and isinstance(cells, np.ndarray)
        and (cells.dtype, cells.shape[:-1]) == (np.int64, (3,))
        and (cells >= 0).all()
        and (cells[:2] < n_classes).all(),
        "its out-of-bag results do not match its trees",
    )
