"""Putting filled columns back into a data frame. Imported only once a frame has been passed."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .frames import column_of_series


def with_columns(frame: nw.DataFrame[Any], columns: dict[int, np.ndarray]) -> Any:
    """A native copy of the frame in which these columns have other values, and as far as may be their old types."""
    old: list[Any] = list(frame.iter_columns())
    return frame.clone().with_columns(*(_like(old[place], values) for place, values in columns.items())).to_native()


def _like(old: nw.Series[Any], values: np.ndarray) -> nw.Series[Any]:
    dtype, is_text, is_pandas = old.dtype, values.dtype == object, old.implementation.is_pandas()
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        values = values.astype(f"{values.dtype.kind}8[ms]")
    new = nw.new_series(old.name, values.tolist() if is_text else values, backend=old.implementation)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        new = new.dt.replace_time_zone("UTC").dt.convert_time_zone(dtype.time_zone)
    if is_pandas:
        return nw.from_native(_like_pandas(old, new, values), series_only=True)
    if isinstance(dtype, nw.Enum) and is_text and set(values) <= set(dtype.categories):
        return new.cast(dtype)
    if dtype in (nw.Categorical, nw.Enum) and is_text:
        return new.cast(nw.Categorical)
    return new.dt.date() if dtype == nw.Date else new


def _like_pandas(old: nw.Series[Any], new: nw.Series[Any], values: np.ndarray) -> Any:
    """pandas has several types for each kind of value, which narwhals does not tell apart."""
    import pandas

    native, dtype = new.to_native(), old.to_native().dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        # A new row's own categories may lack a level of the training rows.
        levels = pandas.Index(column_of_series(old).values)
        if levels.is_unique and (codes := levels.get_indexer(values)).min() >= 0:
            return pandas.Series(pandas.Categorical.from_codes(codes, dtype=dtype), name=old.name)
        return native.astype("category")
    if old.dtype == nw.Object and pandas.api.types.infer_dtype(old.to_native()) == "boolean":
        return native.astype(bool) if native.isin([0, 1]).all() else native
    return native.astype(dtype) if new.dtype == old.dtype and native.dtype != dtype else native
