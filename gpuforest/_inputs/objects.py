"""Columns from one-dimensional NumPy arrays of any type, Python objects included."""

import datetime
import decimal
import numbers
import reprlib
from typing import Any

import numpy as np

from .columns import EXACT_INTEGERS, Column, Kind, codes_around, with_gaps

# By name, since pandas need not be installed.
NULL_TYPES = {"NoneType", "NAType", "NaTType"}
# In this order, since NumPy's durations count as integers.
KIND_OF_TYPE: list[tuple[Any, Kind]] = [
    ((str, bytes), Kind.TEXT),
    ((datetime.date, np.datetime64), Kind.DATES),
    ((datetime.timedelta, datetime.time, np.timedelta64), Kind.DURATIONS),
    ((numbers.Real, decimal.Decimal, np.bool_), Kind.NUMBERS),
]


def as_objects(items: Any) -> np.ndarray:
    """A vector of objects, even of those that NumPy would unpack."""
    return np.fromiter(items, object, len(items))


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
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return column_of_distinct(as_objects(places)).indexed(codes, True)


def column_of_distinct(cells: np.ndarray) -> Column:
    """The column of a vector of objects, with no search for repeats."""
    types = set(map(type, cells))
    if types == {str}:
        return Column(cells)
    null_types = {cell_type for cell_type in types if _kind_of(cell_type) == Kind.NOTHING}
    missing = np.fromiter(map(null_types.__contains__, map(type, cells)), bool, len(cells))
    others = cells[~missing]
    missing[~missing] = others != others
    present = cells[~missing]
    return Column(_convert(present), codes_around(missing) if missing.any() else None)


def _convert(cells: np.ndarray) -> np.ndarray:
    types = set(map(type, cells))
    kinds = sorted(set(map(_kind_of, types)))
    if len(kinds) > 1:
        names = " and ".join(kind.name.lower() for kind in kinds)
        examples = (next(cell for cell in cells if _kind_of(type(cell)) == kind) for kind in kinds)
        raise TypeError(
            f"it mixes {names}, such as {' and '.join(map(reprlib.repr, examples))}. Convert it to one type."
        )
    if kinds == [Kind.TEXT]:
        return as_objects([_text(cell) for cell in cells])
    if kinds in ([Kind.DATES], [Kind.DURATIONS]):
        return np.array([_time(cell) for cell in cells])
    floats = cells.astype(np.float64)
    may_be_rounded = types != {float} and EXACT_INTEGERS <= np.abs(floats).max(initial=0) <= 2.0**64
    if may_be_rounded and (floats == np.rint(floats)).all():
        integers = list(map(int, cells))
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
                return np.array(integers, dtype)
    return floats


def _text(cell: str | bytes) -> str:
    # `str()` of a string enumeration's member gives its name, not its value.
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str.__str__(cell)


def _time(cell: Any) -> np.datetime64 | np.timedelta64:
    if hasattr(cell, "to_numpy"):  # pandas, whose nanoseconds the standard library would drop
        return cell.to_numpy()
    if isinstance(cell, datetime.datetime):
        return np.datetime64(cell.replace(tzinfo=None)) - np.timedelta64(cell.utcoffset() or datetime.timedelta())
    if isinstance(cell, datetime.time):
        return np.timedelta64(((cell.hour * 60 + cell.minute) * 60 + cell.second) * 10**6 + cell.microsecond, "us")
    return np.datetime64(cell) if isinstance(cell, datetime.date | np.datetime64) else np.timedelta64(cell)
