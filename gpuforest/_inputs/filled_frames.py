"""Putting new values into a data frame. Imported only once a frame has been passed.

The values are cast to the column's type and taken together with its own cells, which so stay as they were.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .columns import KIND_OF_DTYPE, Column, level_keys
from .filled_cells import Filling, as_cells
from .frames import column_of_series, decoded
from .levels import Levels


def with_fillings(frame: nw.DataFrame[Any], fillings: dict[int, Filling]) -> Any:
    """A native copy of the frame, filled."""
    native = frame.to_native()
    if frame.implementation.is_polars():
        columns = native.get_columns()
        for place, filling in fillings.items():
            columns[place] = _polars(columns[place].alias(""), filling).alias(columns[place].name)
        return type(native)(columns)
    native = native.copy() if frame.implementation.is_pandas() else native
    for place, filling in fillings.items():
        if frame.implementation.is_pandas():
            native.isetitem(place, _pandas(native.iloc[:, place], filling).set_axis(native.index))
        else:
            column = _arrow(native.column(place), filling)
            native = native.set_column(place, native.field(place).with_type(column.type), column)
    return native


def _order(filling: Filling) -> np.ndarray:
    """Each row's place among the old cells and then the new."""
    rows = filling.rows
    return np.where(rows, len(rows) + np.cumsum(rows) - 1, np.arange(len(rows)))


def _plain(values: np.ndarray) -> Any:
    """Values in a form that every library takes."""
    if values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        return values.astype(f"{values.dtype.kind}8[ms]")
    return values.tolist() if values.dtype == object else values


def _polars(old: Any, filling: Filling) -> Any:
    polars, dtype = nw.dependencies.get_polars(), old.dtype
    new = polars.Series(_plain(filling.values))
    if filling.zoned and new.dtype == polars.Datetime:
        new = new.dt.replace_time_zone("UTC")
    if not filling.keeps_type or dtype == polars.Null:
        return new
    if dtype == polars.Object:
        cells = old.to_numpy().copy()
        cells[filling.rows] = as_cells(filling, cells)
        return polars.Series(cells.tolist(), dtype=dtype)
    if dtype == polars.Time:
        new = new.dt.total_nanoseconds()
    elif dtype == polars.Enum and not set(filling.values) <= set(dtype.categories):
        dtype = polars.Enum([*dtype.categories, *sorted(set(filling.values).difference(dtype.categories))])
    return polars.concat([old.cast(dtype), new.cast(dtype)]).gather(_order(filling))


def _arrow(old: Any, filling: Filling) -> Any:
    import pyarrow

    new, types = pyarrow.array(_plain(filling.values)), pyarrow.types
    if filling.zoned and types.is_timestamp(new.type):
        new = new.cast(pyarrow.timestamp(new.type.unit, "UTC"))
    if not filling.keeps_type or types.is_null(old.type):
        return pyarrow.chunked_array([new])
    plain = decoded(old)
    if types.is_time(plain.type):
        new = new.cast(pyarrow.duration("ns")).cast(pyarrow.int64()).cast(pyarrow.time64("ns"))
    elif types.is_decimal(plain.type):
        new = new.cast(pyarrow.float64()) if types.is_floating(new.type) else new.cast(pyarrow.decimal128(38))
    whole = pyarrow.chunked_array([*plain.chunks, new.cast(plain.type, safe=False)]).take(_order(filling))
    if not types.is_dictionary(old.type):
        return whole.cast(old.type)
    # With the old dictionaries first, the categories keep their order.
    listed = [chunk.dictionary.cast(plain.type) for chunk in old.chunks]
    encoded = pyarrow.concat_arrays([*listed, *whole.chunks]).dictionary_encode()[sum(map(len, listed)) :]
    fits = len(encoded.dictionary) <= np.iinfo(old.type.index_type.to_pandas_dtype()).max + 1
    indices = encoded.indices.cast(old.type.index_type) if fits else encoded.indices
    dictionary = encoded.dictionary.cast(old.type.value_type)
    return pyarrow.chunked_array([pyarrow.DictionaryArray.from_arrays(indices, dictionary, ordered=old.type.ordered)])


def _pandas(old: Any, filling: Filling) -> Any:
    import pandas

    dtype = old.dtype
    if isinstance(dtype, pandas.ArrowDtype):
        return pandas.Series(pandas.arrays.ArrowExtensionArray(_arrow(old.array.__arrow_array__(), filling)))
    if isinstance(dtype, pandas.CategoricalDtype):
        return _categorical(old, filling) if filling.keeps_type else _series(filling, None).astype("category")
    if isinstance(dtype, pandas.IntervalDtype):
        result = _categorical(old.astype("category"), filling)
        return result.astype(dtype if isinstance(result.cat.categories, pandas.IntervalIndex) else object)
    if isinstance(dtype, pandas.SparseDtype):
        dense = _pandas(old.sparse.to_dense(), filling)
        return dense.astype(dtype) if filling.keeps_type else dense
    if dtype == np.dtype(object):
        cells = old.to_numpy(copy=True)
        cells[filling.rows] = as_cells(filling, cells)
        # Booleans are objects only because of their gaps.
        return pandas.Series(
            cells, dtype=bool if filling.values.dtype == filling.column.values.dtype == bool else object
        )
    if not filling.keeps_type:
        return _series(filling, None)
    return pandas.concat([old, _series(filling, dtype)], ignore_index=True).take(_order(filling))


def _series(filling: Filling, dtype: Any) -> Any:
    """The new values in pandas, in this type if there is one."""
    import pandas

    new = pandas.Series(_plain(filling.values))
    if filling.zoned and filling.values.dtype.kind == "M":
        new = new.dt.tz_localize("UTC")
    if isinstance(dtype, pandas.PeriodDtype):
        return new.dt.to_period(dtype.freq)
    return new if dtype is None else new.astype(dtype)


def _categorical(old: Any, filling: Filling) -> Any:
    """A new row's own categories may lack a level of the training rows, which is then added."""
    import pandas

    known: Column = column_of_series(nw.from_native(old, series_only=True))
    keys = known.values.tolist() if known.values.dtype == object else level_keys(known.values)
    if known.values.dtype == object:
        keys = list(map(str, keys))
    found = Levels(keys, KIND_OF_DTYPE[known.values.dtype.kind]).find(filling.values, filling.zoned)
    is_known, categories, codes = found >= 0, old.cat.categories, old.cat.codes.to_numpy(np.int64, copy=True)
    if not is_known.all():
        dtype = None if known.values.dtype == object else categories.dtype
        places, added = _series(filling._replace(values=filling.values[~is_known]), dtype).factorize(sort=True)
        found[~is_known], categories = len(categories) + places, categories.append(added)
    codes[filling.rows] = found
    return pandas.Series(pandas.Categorical.from_codes(codes, categories, old.cat.ordered))
