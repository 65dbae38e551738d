"""The new values of one column, and those values as Python objects like the column's own."""

import datetime
import decimal
from typing import Any, NamedTuple

import numpy as np

from .columns import Column, as_objects


class Filling(NamedTuple):
    """New values for some rows of a column."""

    column: Column
    rows: np.ndarray  # a mask: the gaps, and all others too if the column's type cannot hold what fills those
    values: np.ndarray
    zoned: bool
    keeps_type: bool


def as_cells(filling: Filling, cells: np.ndarray) -> np.ndarray:
    """The new values as Python objects, of the type of the first that the column has among its `cells`."""
    values, others = filling.values, cells[~filling.rows]
    like = others[0] if len(others) else None
    if values.dtype.kind in "mM":
        return as_objects([_time_like(like, time, filling.zoned) for time in values])
    if values.dtype != object:
        return as_objects([_number_like(like, number) for number in values.tolist()])
    if like is None or type(like) is str or filling.column.codes is None:
        return values
    # Bins, members of an enumeration, and numbers among text are taken from the rows that have them.
    known = dict(zip(filling.column.values[filling.column.codes[~filling.rows]], others, strict=True))
    return as_objects([known.get(text, text.encode() if isinstance(like, bytes) else text) for text in values])


def _number_like(like: Any, number: float) -> Any:
    if isinstance(like, decimal.Decimal):
        places = like.as_tuple().exponent
        return decimal.Decimal(f"{number:.{max(-places, 0)}f}" if isinstance(places, int) else number)
    return int(number) if type(like) in (int, np.int64) and number % 1 == 0 else number


def _time_like(like: Any, time: np.datetime64 | np.timedelta64, zoned: bool) -> Any:
    if hasattr(like, "start_time"):  # a pandas period
        return type(like)(time, like.freq)
    if isinstance(like, np.generic) or (like is None and not zoned):
        return time
    value = time.astype(f"{time.dtype.kind}8[us]").item()
    if isinstance(like, datetime.time):
        return (datetime.datetime.min + value % datetime.timedelta(1)).time()
    if zoned:
        value = value.replace(tzinfo=datetime.UTC).astimezone(getattr(like, "tzinfo", datetime.UTC))
    if hasattr(like, "to_numpy"):  # pandas' own
        return type(like)(value)
    return value.date() if type(like) is datetime.date else value
