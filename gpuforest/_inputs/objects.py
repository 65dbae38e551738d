"""Columns from one-dimensional NumPy arrays of any type, Python objects included."""

import datetime
import decimal
import numbers
import reprlib
from typing import Any

import numpy as np

from .columns import EXACT_INTEGERS, Column, Kind, as_objects, codes_around, one_zoning, with_gaps

# By name, since pandas need not be installed.
NULL_TYPES = {"NoneType", "NAType", "NaTType"}
KIND_OF_PANDAS_TYPE = {"Interval": Kind.TEXT, "Period": Kind.DATES}
# In this order, since NumPy's durations count as integers.
KIND_OF_TYPE: list[tuple[Any, Kind]] = [
    ((str, bytes), Kind.TEXT),
    ((datetime.date, np.datetime64), Kind.DATES),
    ((datetime.timedelta, datetime.time, np.timedelta64), Kind.DURATIONS),
    ((numbers.Real, decimal.Decimal, np.bool_), Kind.NUMBERS),
]


def refuse_complex(dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported.")


def column_of(values: np.ndarray) -> Column:
    """The column of a vector, which may be a masked array."""
    refuse_complex(values.dtype)
    if isinstance(values, np.ma.MaskedArray):
        missing = np.ma.getmaskarray(values)
        column = column_of(values.data[~missing])
        return column.indexed(codes_around(missing), column.categorical)
    if values.dtype.kind in "biuf":
        return Column(values)
    if values.dtype.kind in "mM":
        return with_gaps(values, np.isnat(values))
    return _column_of_objects(values.astype(object, copy=False))


def _kind_of(cell_type: type) -> Kind:
    if cell_type.__name__ in NULL_TYPES:
        return Kind.NOTHING
    if cell_type.__name__ in KIND_OF_PANDAS_TYPE and cell_type.__module__.startswith("pandas"):
        return KIND_OF_PANDAS_TYPE[cell_type.__name__]
    for types, kind in KIND_OF_TYPE:
        if issubclass(cell_type, types):
            return kind
    if issubclass(cell_type, numbers.Complex):
        raise ValueError("Complex data not supported.")
    raise TypeError(
        f"found a value of type {cell_type.__name__}, but an argument must be a string, a number, a date or a duration."
    )


def _column_of_objects(cells: np.ndarray) -> Column:
    kinds = {cell_type: _kind_of(cell_type) for cell_type in set(map(type, cells))}
    if kinds.keys() == {float}:
        return Column(cells.astype(np.float64))
    if Kind.TEXT not in kinds.values():
        return column_of_distinct(cells)
    distinct, codes = distinct_objects(cells)
    return column_of_distinct(distinct).indexed(codes, False)


def distinct_objects(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each object once, and the place among those of each cell."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return as_objects(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))


def column_of_distinct(cells: np.ndarray) -> Column:
    """The column of a vector of objects, with no search for repeats."""
    types = set(map(type, cells))
    if types <= {str}:
        return Column(cells)
    null_types = {cell_type for cell_type in types if _kind_of(cell_type) == Kind.NOTHING}
    missing = np.fromiter(map(null_types.__contains__, map(type, cells)), bool, len(cells))
    others = cells[~missing]
    missing[~missing] = others != others
    return _convert(cells[~missing])._replace(codes=codes_around(missing) if missing.any() else None)


def _convert(cells: np.ndarray) -> Column:
    """The column of objects of which none is missing."""
    types = set(map(type, cells))
    kinds = sorted(set(map(_kind_of, types)))
    if len(kinds) > 1 and (Kind.TEXT not in kinds or Kind.DURATIONS in kinds):
        names = " and ".join(kind.name.lower() for kind in kinds)
        examples = (next(cell for cell in cells if _kind_of(type(cell)) == kind) for kind in kinds)
        raise TypeError(
            f"it mixes {names}, such as {' and '.join(map(reprlib.repr, examples))}. Convert it to one type."
        )
    zoned = False
    if Kind.DATES in kinds:
        dates = cells if len(kinds) == 1 else [cell for cell in cells if _kind_of(type(cell)) == Kind.DATES]
        zoned = one_zoning(np.array([getattr(cell, "tzinfo", None) is not None for cell in dates]), dates)
    if len(kinds) > 1:
        values = cells.copy()
        for cell_type in types:
            is_own = np.array([type(cell) is cell_type for cell in cells])
            values[is_own] = as_objects(_convert(cells[is_own]).values)
        return Column(values, zoned=zoned)
    if kinds == [Kind.TEXT]:
        return Column(as_objects([_text(cell) for cell in cells]))
    if kinds in ([Kind.DATES], [Kind.DURATIONS]):
        return Column(np.array([_time(cell) for cell in cells]), zoned=zoned)
    return Column(cells.astype(bool) if types and types <= {bool, np.bool_} else _numbers(cells, types))


def _numbers(cells: np.ndarray, types: set[type]) -> np.ndarray:
    floats = cells.astype(np.float64)
    may_be_rounded = types != {float} and EXACT_INTEGERS <= np.abs(floats).max(initial=0) <= 2.0**64
    if may_be_rounded and (floats == np.rint(floats)).all():
        integers = list(map(int, cells))
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
                return np.array(integers, dtype)
    return floats


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    # `str()` of a string enumeration's member gives its name, not its value.
    return str.__str__(cell) if isinstance(cell, str) else str(cell)


def _time(cell: Any) -> np.datetime64 | np.timedelta64:
    cell = getattr(cell, "start_time", cell)  # of a pandas period
    if hasattr(cell, "to_numpy"):  # pandas, whose nanoseconds the standard library would drop
        return cell.to_numpy()
    if isinstance(cell, datetime.datetime):
        return np.datetime64(cell.replace(tzinfo=None)) - np.timedelta64(cell.utcoffset() or datetime.timedelta())
    if isinstance(cell, datetime.time):
        return np.timedelta64(((cell.hour * 60 + cell.minute) * 60 + cell.second) * 10**6 + cell.microsecond, "us")
    return np.datetime64(cell) if isinstance(cell, datetime.date | np.datetime64) else np.timedelta64(cell)
