"""Writing values into the gaps of a table, and giving it back as the kind of table that it was."""

from typing import Any

import numpy as np

from .arrays import GpuArray, HostArray
from .columns import KIND_OF_DTYPE, Column, Kind, ZoneError, as_objects, exceeds_float64, is_wide_integer
from .containers import InputTable, column_at, to_host
from .filled_cells import Filling, as_cells
from .schema import Schema
from .spellings import CastError, cast, spell

DAY, MIDNIGHT = np.timedelta64(1, "D"), np.datetime64(0, "s")


def fill_gaps(schema: Schema, table: InputTable, gaps: np.ndarray, filled: np.ndarray, are_whole: np.ndarray) -> Any:
    """A host copy of the table that has, where `gaps` is true, the values that the matrix `filled` stands for.

    `are_whole` tells for each feature whether it had only whole numbers in training, and so may be rounded.
    """
    cells, fillings, is_array = table.cells(None), {}, isinstance(table.source, HostArray | GpuArray)
    for feature in np.flatnonzero(gaps.any(axis=0)).tolist():
        column, rows = column_at(cells, feature), gaps[:, feature]
        values, zoned = schema.values_of(feature, filled[rows, feature]), schema.fields.zoned.get(feature, column.zoned)
        if column.categorical and not schema.n_levels[feature]:
            values = _nearest(values, column.values)
        may_round = bool(are_whole[feature]) and not (is_array or schema.n_levels[feature])
        fillings[feature] = _filling(column, rows, values, zoned, may_round)
    if is_array:
        data = to_host(table.source.data)
        dtypes = {object if each.values.dtype.kind in "mM" else each.values.dtype for each in fillings.values()}
        result = data.astype(np.result_type(data.dtype, *dtypes))
    elif isinstance(table.source, np.ndarray):
        keeps_type = table.source.dtype.kind in "mM" and all(each.keeps_type for each in fillings.values())
        result = np.array(table.source, None if keeps_type else object)
    else:
        from .filled_frames import with_fillings

        return with_fillings(table.source, fillings)
    for feature, filling in fillings.items():
        holds_objects = result.dtype == object
        result[filling.rows, feature] = as_cells(filling, result[:, feature]) if holds_objects else filling.values
    return result


def _nearest(values: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """A categorical type holds no value between its categories."""
    kind = KIND_OF_DTYPE[values.dtype.kind]
    if not len(categories) or KIND_OF_DTYPE[categories.dtype.kind] != kind:
        return values
    ascending = np.sort(categories)
    above = np.searchsorted(ascending, values)
    low, high = ascending.take(above - 1, mode="clip"), ascending.take(above, mode="clip")
    return np.where(values - low <= high - values, low, high)


def _filling(column: Column, gaps: np.ndarray, values: np.ndarray, zoned: bool, may_round: bool) -> Filling:
    held = _as_held(column, values, zoned, may_round)
    if held is not None:
        return Filling(column, gaps, held, zoned, True)
    if gaps.all():
        return Filling(column, gaps, values, zoned, False)
    if column.values.dtype == object:
        column = cast(column, KIND_OF_DTYPE[values.dtype.kind])
    present = column.values[~gaps] if column.codes is None else column.values[column.codes[~gaps]]
    if values.dtype == object:
        present = spell(present + MIDNIGHT if present.dtype.kind == "m" else present, column.zoned)
        present = _clock(present) if column.values.dtype.kind == "m" else present
    whole = np.empty(len(gaps), np.result_type(present.dtype, values.dtype))
    whole[gaps], whole[~gaps] = values, present
    return Filling(column, np.ones(len(gaps), bool), whole, zoned, False)


def _as_held(column: Column, values: np.ndarray, zoned: bool, may_round: bool) -> np.ndarray | None:
    """The values in the type that the column's reader gave it, or None if that cannot hold them."""
    dtype, kind = column.values.dtype, KIND_OF_DTYPE[values.dtype.kind]
    if dtype.kind == "O":
        return values if kind == Kind.TEXT else _as_text(column, values, zoned, may_round)
    if KIND_OF_DTYPE[dtype.kind] != kind:
        if kind != Kind.TEXT or column.kind() == Kind.NOTHING:
            return None
        try:
            spelt = cast(Column(values), KIND_OF_DTYPE[dtype.kind])
        except (CastError, ZoneError):
            return None
        if spelt.any_missing() or spelt.zoned != column.zoned:
            return None
        values, may_round = spelt.values, False
        if dtype.kind in "mM" and (values.astype(dtype) != values).any():
            return None
    if dtype.kind in "mM":
        return _rounded_times(values, dtype) if kind != Kind.DATES or zoned == column.zoned else None
    # A float could not hold the integers that are there.
    is_huge = is_wide_integer(dtype) and len(column.values) and exceeds_float64(column.values)
    wanted = np.rint(values) if dtype.kind in "iu" and values.dtype.kind == "f" and (may_round or is_huge) else values
    with np.errstate(invalid="ignore", over="ignore"):
        held = wanted.astype(dtype)
    return held if dtype.kind == "f" or is_huge or (held == wanted).all() else None


def _rounded_times(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    unit = np.datetime_data(dtype)[0]
    half = {"D": np.timedelta64(12, "h"), "M": np.timedelta64(15, "D"), "s": np.timedelta64(500, "ms")}.get(unit)
    return (times if half is None else times + half).astype(dtype)


def _as_text(column: Column, values: np.ndarray, zoned: bool, may_round: bool) -> np.ndarray | None:
    """Numbers or times, written as the column writes them."""
    kind = KIND_OF_DTYPE[values.dtype.kind]
    like = cast(column, kind).values
    if kind == Kind.NUMBERS:
        if like.dtype == bool and len(like) and np.isin(values, (0, 1)).all():
            values = values.astype(bool)
        return spell(np.rint(values) if may_round and values.dtype.kind == "f" else values, False)
    values = _rounded_times(values, like.dtype) if len(like) else values
    if kind == Kind.DURATIONS:
        return _clock(spell(values + MIDNIGHT, False, None)) if (values // DAY == 0).all() else None
    texts = spell(values, zoned, None)
    has_space = any(isinstance(text, str) and text[10:11] == " " for text in column.used_values())
    return as_objects([text.replace("T", " ") for text in texts]) if has_space else texts


def _clock(texts: np.ndarray) -> np.ndarray:
    return as_objects([text.partition("T")[2] or "00:00" for text in texts])
