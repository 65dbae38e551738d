"""Columns from pandas, Polars and Arrow. Imported only once one of them has been passed."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .columns import EXACT_INTEGERS, Column, exceeds_float64, is_wide_integer, with_gaps
from .objects import as_objects, column_of, column_of_distinct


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


def column_names(frame: nw.DataFrame[Any]) -> list[str] | None:
    """As in scikit-learn, only strings are names."""
    names = frame.columns
    are_strings = {isinstance(name, str) for name in names}
    if len(are_strings) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X has "
            f"{sorted({type(name).__qualname__ for name in names})} as column name types. Convert them all to "
            "strings, for example with X.columns = X.columns.astype(str)."
        )
    return list(map(str, names)) if True in are_strings else None


def integer_labels(frame: nw.DataFrame[Any]) -> list[int] | None:
    """pandas' labels for a table with no header."""
    labels: list[Any] = frame.columns
    return list(map(int, labels)) if all(isinstance(label, int | np.integer) for label in labels) else None


def as_one_array(frame: nw.DataFrame[Any]) -> np.ndarray | None:
    """A frame whose columns share a plain numeric type, with no work for each column and, in pandas, no copy."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        dtype, *others = set(native.dtypes)
        return native.to_numpy() if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf" else None
    dtype, *others = set(frame.schema.values())
    return frame.to_numpy() if not others and dtype in (nw.Float32, nw.Float64) else None


def column_of_series(series: nw.Series[Any]) -> Column:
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
        return distinct.indexed(codes, True)
    if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
        return column_of(series.to_numpy())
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
    return column_of(native.to_numpy() if is_pandas else as_objects(series.to_list()))


def _from_arrow(array: Any) -> nw.Series[Any]:
    return nw.from_native(nw.dependencies.get_pyarrow().chunked_array(array), series_only=True)


def _factorise_pandas(series: Any) -> tuple[Column, np.ndarray]:
    array = series.array
    codes, distinct = (array.codes, array.categories) if hasattr(array, "categories") else array.factorize()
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


def _factorise_arrow(chunks: Any) -> tuple[Column, np.ndarray]:
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow.types.is_dictionary(chunks.type) and chunks.num_chunks > 1:
        # Each chunk may have a dictionary of its own.
        chunks = pyarrow.chunked_array([chunk.dictionary_decode() for chunk in chunks.chunks])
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
        series = _from_arrow(series.to_native().cast(series.to_native().type.value_type))
    # For Polars, narwhals would give fixed-width strings, beside which NumPy turns numbers into text.
    values = (series.to_native() if series.implementation.is_polars() else series).to_numpy()
    return np.where(series.is_null().to_numpy(), np.array(None), values) if values.dtype == object else values
