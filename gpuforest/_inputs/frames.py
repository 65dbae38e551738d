"""Columns from pandas, Polars and Arrow. Imported only once one of them has been passed."""

from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .arrays import MOST_STORED
from .columns import EXACT_INTEGERS, Column, as_objects, exceeds_float64, is_wide_integer, with_gaps
from .objects import column_of, column_of_distinct
from .sparse_columns import SparseColumn


def open_frame(X: Any) -> nw.DataFrame[Any] | None:
    """`X` in narwhals, or None if it is not a data frame."""
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(X, pyarrow.RecordBatch):
        X = pyarrow.table(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"Got a lazy {type(X).__name__}. Collect it into a data frame first, or for Dask use gpuforest.dask."
        )
    if not isinstance(frame, nw.DataFrame):
        return None
    library = frame.implementation
    is_known = library.is_pandas() or library.is_polars() or library.is_pyarrow()
    return frame if is_known else nw.from_native(frame.to_arrow())


def reordered(frame: nw.DataFrame[Any], order: list[int]) -> Any:
    """A native frame. Columns are taken by place, since Polars reads some names as patterns."""
    native = frame.to_native()
    if frame.implementation.is_polars():
        return type(native)([native.to_series(place) for place in order])
    return native.iloc[:, order] if frame.implementation.is_pandas() else native.select(order)


def features_of_objects(frame: nw.DataFrame[Any]) -> set[int]:
    dtypes = (series.dtype for series in frame.iter_columns())
    are_plain = (dtype.is_numeric() or dtype.is_temporal() or dtype == nw.Boolean for dtype in dtypes)
    return {feature for feature, is_plain in enumerate(are_plain) if not is_plain}


def _has_sparse_zeros(dtype: Any) -> bool:
    left_out = getattr(dtype, "fill_value", None)
    return isinstance(left_out, Real | np.bool_) and left_out == 0 and dtype.kind in "biuf"


def sparse_column(native: Any) -> SparseColumn | None:
    """None unless a native series is sparse, with zeros left out and numbers that need no origin."""
    if not _has_sparse_zeros(getattr(native, "dtype", None)):
        return None
    values = native.array.sp_values
    if is_wide_integer(values.dtype) and len(values) and exceeds_float64(values):
        return None
    return SparseColumn(values, native.array.sp_index.to_int_index().indices, len(native))


def is_very_sparse(frame: nw.DataFrame[Any]) -> bool:
    native = frame.to_native()
    if not (frame.implementation.is_pandas() and any(map(_has_sparse_zeros, native.dtypes))):
        return False
    stored = [each.array.density if _has_sparse_zeros(each.dtype) else 1 for _, each in native.items()]
    return bool(np.mean(stored) <= MOST_STORED)


def as_one_array(frame: nw.DataFrame[Any]) -> np.ndarray | None:
    """A frame whose columns share a plain numeric type, with no work for each column and, in pandas, no copy."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        dtype, *others = set(native.dtypes)
        return native.to_numpy() if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf" else None
    dtype, *others = set(frame.schema.values())
    return frame.to_numpy() if not others and dtype in (nw.Float32, nw.Float64) else None


def column_of_series(series: nw.Series[Any]) -> Column:
    if series.implementation.is_polars():
        series = series.alias("")  # Polars would read a name such as "^a.*$" as a pattern
    native, is_pandas = series.to_native(), series.implementation.is_pandas()
    if is_pandas and isinstance(native.dtype, np.dtype) and native.dtype != object:
        return column_of(native.to_numpy())
    if is_pandas and hasattr(native.dtype, "pyarrow_dtype"):
        return column_of_series(_from_arrow(series.to_arrow()))
    if is_pandas and native.dtype.name.startswith("period"):
        return column_of(native.dt.to_timestamp().to_numpy())
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        factorise = _factorise_polars if series.implementation.is_polars() else _factorise_arrow
        distinct, codes = (_factorise_pandas if is_pandas else factorise)(native)
        return distinct.indexed(codes, dtype != nw.String)
    if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return column_of(series.to_numpy())._replace(zoned=bool(getattr(dtype, "time_zone", None)))
    if dtype in (nw.Decimal, nw.Int128, nw.UInt128):
        # Through text, because each library's direct cast rounds in its own way.
        floats = series.cast(nw.String).cast(nw.Float64).to_numpy()
        if not (np.abs(floats) >= EXACT_INTEGERS).any():
            return Column(floats)
    elif dtype.is_integer() or dtype == nw.Boolean:
        if series.null_count() == 0:
            return Column(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return with_gaps(filled.to_numpy(), series.is_null().to_numpy())
    elif dtype in (nw.Time, nw.Binary) and series.null_count() == len(series):
        # No cell shows the type, which the imputer must keep.
        return Column(np.empty(0, "m8[us]" if dtype == nw.Time else object), np.full(len(series), -1))
    return column_of(native.to_numpy() if is_pandas else as_objects(series.to_list()))


def _from_arrow(array: Any) -> nw.Series[Any]:
    return nw.from_native(nw.dependencies.get_pyarrow().chunked_array(array), series_only=True)


def _factorise_pandas(series: Any) -> tuple[Column, np.ndarray]:
    array = series.array
    codes, distinct = (array.codes, array.categories) if hasattr(array, "categories") else array.factorize()
    if not len(distinct) and series.dtype == object:  # nothing shows that it is text
        return Column(np.empty(0)), codes
    if distinct.dtype.name.startswith("interval"):  # from `pandas.cut`
        distinct = distinct.astype(str)
    if distinct.dtype.name in ("object", "str", "string"):
        return column_of_distinct(distinct.to_numpy(object)), codes
    return column_of_series(nw.from_native(distinct.to_series(), series_only=True)), codes


def _factorise_polars(series: Any) -> tuple[Column, np.ndarray]:
    polars = nw.dependencies.get_polars()
    distinct = series.dtype.categories if series.dtype == polars.Enum else series.unique().drop_nulls().cast(str)
    codes = series.cast(polars.Enum(distinct)).to_physical()
    if codes.has_nulls():
        codes = codes.cast(polars.Int64).fill_null(-1)
    return Column(as_objects(distinct.to_list())), codes.to_numpy()


def decoded(chunks: Any) -> Any:
    """An Arrow column with no dictionary, and no views, whose rows Arrow cannot take."""
    pyarrow = nw.dependencies.get_pyarrow()
    is_dictionary = pyarrow.types.is_dictionary(chunks.type)
    plain = chunks.type.value_type if is_dictionary else chunks.type
    without_views = {pyarrow.string_view(): pyarrow.large_string(), pyarrow.binary_view(): pyarrow.large_binary()}
    plain = without_views.get(plain, plain)
    if not is_dictionary:
        return chunks.cast(plain)
    return pyarrow.chunked_array([chunk.dictionary.cast(plain).take(chunk.indices) for chunk in chunks.chunks], plain)


def _factorise_arrow(chunks: Any) -> tuple[Column, np.ndarray]:
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow.types.is_dictionary(chunks.type) and chunks.num_chunks > 1:
        # Each chunk may have a dictionary of its own.
        chunks = decoded(chunks)
    encoded = chunks.dictionary_encode().chunks
    codes = pyarrow.chunked_array([chunk.indices for chunk in encoded]).cast(pyarrow.int64()).fill_null(-1)
    dictionary = encoded[-1].dictionary
    if dictionary.type in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view()):
        return column_of_distinct(as_objects(dictionary.to_pylist())), codes.to_numpy()
    return column_of_series(_from_arrow(dictionary)), codes.to_numpy()


def to_numpy(data: Any) -> np.ndarray | None:
    """A series or frame as an array in which missing is NaN, NaT or None. None for anything else."""
    if nw.dependencies.is_into_series(data):
        return _series_to_numpy(nw.from_native(data, series_only=True))
    frame = open_frame(data)
    if frame is None:
        return None
    vectors = [_series_to_numpy(series) for series in frame.iter_columns()]
    if not vectors:
        return np.empty(frame.shape)
    # Beside floats, NumPy would round large integers, and so merge labels.
    is_mixed = len({vector.dtype for vector in vectors}) > 1
    is_lossy = is_mixed and any(is_wide_integer(each.dtype) and len(each) and exceeds_float64(each) for each in vectors)
    return np.stack(vectors, axis=1, dtype=object if is_lossy else None)


def _series_to_numpy(series: Any) -> np.ndarray:
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        series = _from_arrow(decoded(series.to_native()))
    if series.implementation.is_polars():
        series = series.alias("")
    # For Polars, narwhals would give fixed-width strings, beside which NumPy turns numbers into text.
    values = (series.to_native() if series.implementation.is_polars() else series).to_numpy()
    return np.where(series.is_null().to_numpy(), np.array(None), values) if values.dtype == object else values
