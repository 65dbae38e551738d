"""An image classifier in a model file."""

import json
import os
from typing import Any

import numpy as np

from gpuforest_kernels.model_check import checked_model, model_arrays, require
from gpuforest_kernels.rules.pixels import OFFSET_BITS, OFFSET_MASK

from .._model_file.storage import damaged, write_arrays
from .._model_file.values import Arrays, decode_value, encode_value, under_prefix, with_prefix
from ._settings import check_settings

ESTIMATOR = "ImageForestClassifier"
# A file sets no attribute but these, so it cannot shadow a method.
ALWAYS = {"_seed", "_tests", "_patch_size", "_depth", "classes_", "device_"}
OUT_OF_BAG = {"oob_score_", "oob_decision_function_"}


def write(parameters: dict[str, Any], state: dict[str, Any], path: str | os.PathLike[str]) -> None:
    fitted = {name: state[name] for name in sorted(state.keys() & (ALWAYS | OUT_OF_BAG))}
    # Whatever was set since the fit, an old file must not give way to one that cannot be loaded.
    check_settings(parameters)
    _check_fitted(fitted, state["_model"].trees)
    arrays = with_prefix(model_arrays(state["_model"]), "trees")
    description = {
        "estimator": ESTIMATOR,
        "parameters": {name: encode_value(value, name, arrays) for name, value in parameters.items()},
        "fitted": {name: encode_value(value, name, arrays) for name, value in fitted.items()},
    }
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    write_arrays(arrays, path)


def restore(kind: Any, arrays: Arrays, source: object) -> Any:
    """The estimator of class `kind` that `write` turned into these arrays."""
    try:
        description = json.loads(arrays["description"].tobytes())
        if description["estimator"] == ESTIMATOR:
            parameters, fitted = (
                {name: decode_value(data, name, arrays) for name, data in dict(description[part]).items()}
                for part in ("parameters", "fitted")
            )
            forest, model = kind(**parameters), checked_model(under_prefix(arrays, "trees"))
            check_settings(vars(forest))
            _check_fitted(fitted, model.trees)
            vars(forest).update(fitted, _model=model)
            return forest
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise damaged(source, error) from error
    raise ValueError(f"{source} does not hold an {ESTIMATOR}. Open it with gpuforest.load.")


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
