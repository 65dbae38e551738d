"""The maps of levels and labels that travel with an export, and the matrix that they define."""

import json
from typing import Any

import numpy as np

from .._estimators.forest import Forest
from .._inputs import Schema, to_host
from .._inputs.columns import Kind
from .._inputs.matrix import FLOAT64

# Where each format keeps the maps: a key of its metadata, or else an attribute.
KEY, ATTRIBUTE = "gpuforest", "gpuforest_maps_"


def write_maps(schema: Schema, classes: list[np.ndarray], dtype: np.dtype) -> dict[str, Any]:
    header, arrays = schema.to_state()
    names, levels = header["names"] or header.get("labels") or [None] * schema.n_features, dict(header["levels"])
    columns = [
        {"name": name, "kind": schema.kind(feature), "levels": levels.get(feature), "origin": origin}
        for feature, (name, origin) in enumerate(zip(names, arrays["origins"].tolist(), strict=True))
    ]
    for feature, zoned in header.get("zoned", ()):
        columns[feature]["zoned"] = zoned
    for feature in header.get("pooled", ()):
        columns[feature]["pooled"] = True
    plain_classes = [list(map(_plain, labels)) for labels in classes]
    return {"dtype": dtype.name, "first_level": 0, "columns": columns, "classes": plain_classes}


def _plain(label: Any) -> str | float:
    if isinstance(label, bytes):
        return label.decode("latin-1")
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, int | np.integer) and not isinstance(label, np.timedelta64):
        return int(label)
    return float(label) if isinstance(label, float | np.floating) else str(label)


def read_maps(model: Any) -> dict[str, Any]:
    """The maps that an export carries, as plain JSON data.

    Parameters
    ----------
    model : export
        What a `to_` function gave, also after saving and loading, or an onnxruntime session made from it.

    Returns
    -------
    dict
        ``"dtype"`` is the type of the model's input. ``"columns"`` has each column's ``"name"``, ``"kind"``,
        ``"levels"`` and ``"origin"``. Levels are numbered from ``"first_level"``, and a new one gets the number before
        that, or the one after the last in a column that is ``"pooled"``. ``"zoned"`` tells whether a column of dates
        had a time zone. ``"classes"`` has each output's labels, and is empty for regression.

    Notes
    -----
    The maps are a JSON string under the key "gpuforest" of ONNX's metadata, Treelite's attributes or SHAP's dict, and
    otherwise in the attribute `gpuforest_maps_`. Dates count from 1970 in UTC. Levels that are times are in
    nanoseconds, and labels that JSON lacks, such as dates, become text.
    """
    if hasattr(model, "metadata_props"):
        found = {entry.key: entry.value for entry in model.metadata_props}.get(KEY)
    elif hasattr(model, "get_modelmeta"):
        found = model.get_modelmeta().custom_metadata_map.get(KEY)
    elif hasattr(model, "get_tree_accessor"):
        found = json.loads(model.get_header_accessor().get_field("attributes")).get(KEY)
    else:
        found = model.get(KEY) if isinstance(model, dict) else getattr(model, ATTRIBUTE, None)
    if found is None:
        raise TypeError(f"This {type(model).__name__} has no gpuforest maps. Pass a model from gpuforest.export.")
    return json.loads(found)


def to_matrix(model: Any, X: Any) -> np.ndarray:
    """Turn a table into the matrix that an exported model reads.

    Numbers stay as they are. A level becomes its number, as `read_maps` describes. A date or duration becomes seconds
    from the column's origin. Missing values become NaN.

    Values are cast and matched as in the forest's `predict`.

    Parameters
    ----------
    model : export or fitted forest
        Anything that `read_maps` takes. The forest itself gives float64, with levels numbered from 0.
    X : array, sparse matrix or data frame of shape (n_samples, n_features)
        Any table that the forest's `predict` takes.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        Of the model's input type, with the columns in their training order.
    """
    if isinstance(model, Forest):
        schema, dtype, first_level = model._fitted.schema, FLOAT64, 0
    else:
        maps = read_maps(model)
        schema, dtype, first_level = _schema(maps["columns"]), np.dtype(maps["dtype"]), maps["first_level"]
    matrix = schema.read(X)
    # The forest compares with float32 thresholds by rounding up, which never takes a value across one.
    result = rounded(np.asarray(to_host(matrix.values[:]), matrix.dtype), dtype, np.inf)
    result[:, schema.n_levels > 0] += first_level
    return result


def rounded(values: np.ndarray, dtype: np.dtype, towards: float) -> np.ndarray:
    """A copy in `dtype`, rounded towards plus or minus infinity."""
    with np.errstate(over="ignore"):
        result = np.array(values, dtype, order="C")
        wrong_way = result < values if towards > 0 else result > values
        return np.nextafter(result, dtype.type(towards), out=result, where=wrong_way)


def _schema(columns: list[dict[str, Any]]) -> Schema:
    names = [column["name"] for column in columns]
    header = {
        "names": names if isinstance(names[0], str) else None,
        "labels": names if isinstance(names[0], int) else None,
        "levels": [[feature, column["levels"]] for feature, column in enumerate(columns) if column["levels"]],
        "pooled": [feature for feature, column in enumerate(columns) if column.get("pooled")],
        "zoned": [[feature, column["zoned"]] for feature, column in enumerate(columns) if "zoned" in column],
    }
    kinds = np.array([Kind[column["kind"].upper()] for column in columns], np.uint8)
    origins = np.array([column["origin"] for column in columns], FLOAT64)
    return Schema.from_state(header, {"kinds": kinds, "origins": origins})
