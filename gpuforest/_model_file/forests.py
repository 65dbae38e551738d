"""Saving, loading and pickling forests."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuforest_kernels import arrays as kernel_arrays
from gpuforest_kernels.model.check import checked_model, model_arrays, require

from .._inputs import Schema
from .._parameters import check_present
from .fitted import STORED, check_fitted, implied_attributes, with_later_attributes
from .storage import FORMAT, check_format, damaged, read_arrays, write_arrays
from .values import Arrays, decode_value, encode_value, under_prefix, with_prefix

ESTIMATORS = ("RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor")
IMAGE_ESTIMATOR = "ImageForestClassifier"


def _estimator_class(name: str) -> Any:
    # The estimators import this module.
    import gpuforest

    require(name in ESTIMATORS, "it names an unknown estimator")
    return getattr(gpuforest, name)


def _take_apart(attributes: dict[str, Any]) -> tuple[Any, Arrays]:
    """The trees and columns, as files and pickles both hold them."""
    columns, column_arrays = attributes["_schema"].to_state()
    arrays = with_prefix(model_arrays(attributes["_model"]), "trees") | with_prefix(column_arrays, "columns")
    blanks = _blanks(arrays)
    return columns, {name: array for name, array in arrays.items() if name not in blanks or array.any()}


def _blanks(arrays: Arrays) -> Arrays:
    """Arrays that are left out when all zero. For a wide numeric table they would outweigh the trees."""
    n_features = arrays["columns/kinds"].size
    return {"trees/n_levels": np.zeros(1 + n_features, np.int32), "columns/origins": np.zeros(n_features)}


def _put_together(columns: Any, arrays: Arrays) -> dict[str, Any]:
    arrays = _blanks(arrays) | arrays
    model = checked_model(under_prefix(arrays, "trees"))
    schema = Schema.from_state(columns, under_prefix(arrays, "columns"))
    require(np.array_equal(schema.n_levels, model.trees.n_levels[1:]), "its columns do not match its trees")
    return {"_model": model, "_schema": schema}


@contextmanager
def _reading(source: object) -> Iterator[None]:
    """Data of the wrong form can trip any of these. To the user they all mean the same."""
    try:
        yield
    except ValueError as error:
        raise damaged(source, error) from error
    except (TypeError, LookupError, OverflowError, RecursionError) as error:
        raise damaged(source, f"its description is malformed ({error!r})") from error


def save(forest: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted forest as the gpuforest estimator that it is, or that it derives from."""
    check_is_fitted(forest)
    attributes = vars(forest)
    name = next(name for name in ESTIMATORS if isinstance(forest, _estimator_class(name)))
    estimator = _estimator_class(name)
    parameters = {key: attributes[key] for key in estimator._get_param_names() if not callable(attributes[key])}
    fitted = {key: attributes[key] for key in STORED if key in attributes}
    # Whatever was set since the fit, an old file must not give way to one that `load` would refuse.
    check_present(estimator._rules, parameters)
    try:
        check_fitted(fitted, attributes["_model"].trees, estimator._classifies)
    except ValueError as error:
        raise ValueError(f"This forest was changed after its fit, and cannot be saved: {error}.") from None
    columns, arrays = _take_apart(attributes)
    write_estimator(path, name, parameters, fitted, arrays, columns=columns)


def write_estimator(
    path: str | os.PathLike[str], name: str, parameters: dict, fitted: dict, arrays: Arrays, **more: Any
) -> None:
    description = {
        "estimator": name,
        "parameters": {key: encode_value(value, key, arrays) for key, value in parameters.items()},
        "fitted": {key: encode_value(value, key, arrays) for key, value in fitted.items()},
        **more,
    }
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    write_arrays(arrays, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a forest that its `save` method wrote. This runs no code from the file, and needs no GPU.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    forest : fitted estimator

    Raises
    ------
    ValueError
        If the file is damaged, truncated, or of a newer format.
    """
    arrays = read_arrays(path)
    with _reading(path):
        description = json.loads(arrays["description"].tobytes())
        parameters, fitted = (
            {key: decode_value(data, key, arrays) for key, data in dict(description[part]).items()}
            for part in ("parameters", "fitted")
        )
        if description["estimator"] == IMAGE_ESTIMATOR:
            from ..image import ImageForestClassifier, _files

            return _files.restore(ImageForestClassifier(**parameters), fitted, arrays)
        estimator = _estimator_class(description["estimator"])
        check_present(estimator._rules, parameters)
        forest = estimator(**parameters)
        parts = _put_together(description["columns"], arrays)
        trees = parts["_model"].trees
        fitted = with_later_attributes(fitted)
        check_fitted(fitted, trees, estimator._classifies)
    vars(forest).update(fitted | parts | implied_attributes(trees, parts["_schema"]))
    return forest


def get_state(forest: Any) -> dict[str, Any]:
    """What pickle keeps: the trees and columns as a file holds them, and every other attribute as it is."""
    attributes = dict(vars(forest))
    state = {"format": FORMAT, "attributes": attributes}
    if "_model" in attributes:
        state["columns"], state["arrays"] = _take_apart(attributes)
        del attributes["_model"], attributes["_schema"]
    return state


def set_state(forest: Any, state: dict[str, Any]) -> None:
    """The reverse of `get_state`."""
    check_format("The pickled forest", state.get("format"))
    with _reading("The pickled forest"):
        fitted = _put_together(state["columns"], state["arrays"]) if "arrays" in state else {}
    # An older pickle lacks the parameters that came later. A subclass has them too, whatever its own signature.
    bases = [kind for kind in map(_estimator_class, ESTIMATORS) if isinstance(forest, kind)]
    defaults = vars(bases[0]()) if bases else {}
    vars(forest).update(defaults | with_later_attributes(state["attributes"]) | fitted)


# Trees that were pickled in format 1 name this module.
sys.modules["gpuforest_kernels.tables"] = kernel_arrays
