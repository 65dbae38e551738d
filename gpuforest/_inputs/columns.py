"""One column in a form that no longer depends on its library, and the numbers that stand for its values."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from .matrix import FLOAT64, float_type

# float64 holds every integer up to this size.
EXACT_INTEGERS = 2**53
# Without these bits, any 64-bit integer is a float64.
LOW_BITS = 2**11 - 1
TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15, "as": 10**18}
TIME_UNITS = {"D": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Kind(IntEnum):
    """What a column holds, however it is stored. Model files keep these numbers."""

    NUMBERS = 0
    TEXT = 1
    DATES = 2
    DURATIONS = 3
    NOTHING = 4  # every value is missing


KIND_OF_DTYPE = {**dict.fromkeys("biuf", Kind.NUMBERS), "O": Kind.TEXT, "M": Kind.DATES, "m": Kind.DURATIONS}
TIME_CODES = {Kind.DATES: "M8", Kind.DURATIONS: "m8"}


class Column(NamedTuple):
    """The values that are present, and which of them each row has."""

    # Numbers, datetime64, timedelta64 or `str` objects. They may repeat. NaN occurs only if there are no `codes`.
    # Among `str` objects there may be NumPy numbers and dates, where a reader left a column half converted.
    values: np.ndarray
    codes: np.ndarray | None = None  # each row's place in `values`, or -1 if missing. None: a value a row
    categorical: bool = False  # declared so by its type, unlike plain text
    zoned: bool = False  # whether its dates had a time zone. They are in UTC if so
    repeats: np.ndarray | None = None  # how many rows of the table each row stands for, if not one

    @property
    def n_rows(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def kind(self) -> Kind:
        values = self.values
        if self.codes is not None:
            empty = self.codes[0] < 0 and self.codes.max() < 0
        else:
            empty = values[0] != values[0] and np.isnan(values).all()
        return Kind.NOTHING if empty else KIND_OF_DTYPE[values.dtype.kind]

    def take(self, rows: np.ndarray) -> "Column":
        if self.codes is None:
            return self._replace(values=self.values[rows])
        return self._replace(codes=self.codes[rows])

    def indexed(self, codes: np.ndarray, categorical: bool) -> "Column":
        """The column whose rows are this one's rows `codes`, with -1 for missing."""
        source = self
        if self.codes is None and self.values.dtype.kind == "f":
            source = with_gaps(self.values, np.isnan(self.values))
        if source.codes is not None:
            codes = np.append(source.codes, -1).take(codes)
        return Column(source.values, codes, categorical, self.zoned)

    def factorised(self) -> "Column":
        """The same column with `codes`, and few repeats among its values."""
        if self.values.dtype == object:
            return self
        distinct, places = np.unique(self.values, return_inverse=True)
        column = Column(distinct).indexed(places, False)
        column = column if self.codes is None else column.indexed(self.codes, False)
        return self._replace(values=column.values, codes=column.codes)

    def any_missing(self) -> bool:
        return bool((self.values != self.values).any() if self.codes is None else self.codes.min() < 0)

    def is_used(self) -> np.ndarray:
        """For each value, whether some row has it."""
        if self.codes is None:
            return self.values == self.values
        used = np.zeros(len(self.values) + 1, bool)
        used[self.codes] = True
        return used[:-1]

    def used_values(self) -> np.ndarray:
        return self.values[self.is_used()]

    def value_counts(self) -> np.ndarray:
        """For each value, the rows that have it. The column must have `codes`."""
        assert self.codes is not None
        places = np.add(self.codes, 1, dtype=np.intp)
        return np.bincount(places, self.repeats, len(self.values) + 1)[1:].astype(np.int64)

    def spread(self, entries: np.ndarray) -> np.ndarray:
        """Given a number for each value, one for each row, with NaN for missing."""
        if self.codes is None:
            return entries
        return np.concatenate([entries, [np.nan]], dtype=float_type(entries.dtype)).take(self.codes)


class ZoneError(ValueError):
    """A column has times with a zone and times without."""


def one_zoning(are_zoned: np.ndarray, times: Any) -> bool:
    """Whether some times have a zone, given that of each."""
    if are_zoned.any() and not are_zoned.all():
        raise ZoneError(
            f"it mixes times with and without a time zone, such as {times[are_zoned.argmax()]} and "
            f"{times[are_zoned.argmin()]}. Give them all one, or none."
        )
    return bool(are_zoned.any())


def as_objects(items: Any) -> np.ndarray:
    """A vector of objects, even of those that NumPy would unpack."""
    return np.fromiter(items, object, len(items))


def with_gaps(values: np.ndarray, missing: np.ndarray) -> Column:
    """The column of `values`, whatever they hold where they are `missing`."""
    if not missing.any():
        return Column(values)
    return Column(values[~missing], codes_around(missing))


def codes_around(missing: np.ndarray) -> np.ndarray:
    """Number the rows that are not missing."""
    return np.where(missing, -1, np.cumsum(~missing) - 1)


def is_wide_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def exceeds_float64(integers: Any) -> bool:
    return int(integers.max()) > EXACT_INTEGERS or int(integers.min()) < -EXACT_INTEGERS


def split_seconds(times: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Dates or durations as whole seconds, the ticks left over, and the ticks in a second."""
    unit = np.datetime_data(times.dtype)[0]
    unit = unit if unit in TICKS_PER_SECOND else "s"
    per_second = TICKS_PER_SECOND.get(unit, 1)
    seconds, ticks = np.divmod(times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64), per_second)
    return seconds, ticks, per_second


def coarsest_unit(nanoseconds: list[int]) -> tuple[str, int]:
    """The name and size of the exact unit that reaches furthest, and prints best."""
    return next((unit, size) for unit, size in TIME_UNITS.items() if not any(time % size for time in nanoseconds))


def find_origin(column: Column) -> float:
    """What to subtract from a column, so that float64 keeps as many of its values apart as it can.

    The median of the distinct values is not moved by a code for "unknown", however far off or common that is.
    """
    values, is_time = column.values, column.values.dtype.kind in "mM"
    if not (is_time or (is_wide_integer(values.dtype) and exceeds_float64(values))):
        return 0.0
    distinct = np.sort(values if column.codes is None else column.used_values())
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
    middle = distinct[len(distinct) // 2 :][:1]
    median = float(split_seconds(middle)[0][0] if is_time else int(middle[0]) & ~LOW_BITS)
    # The first of equals wins. Times near their origin often fit float32, and integers without one need no work.
    candidates = (median, 0.0) if is_time else (0.0, median)
    return max(candidates, key=lambda origin: np.count_nonzero(np.diff(subtract_origin(distinct, origin))))


def subtract_origin(values: Any, origin: Any) -> Any:
    """`values - origin` in float64, rounded only once, for NumPy or CuPy arrays. Times are in seconds."""
    if values.dtype.kind in "mM":
        seconds, ticks, per_second = split_seconds(values)
        return seconds - origin + ticks / per_second
    if not is_wide_integer(values.dtype):
        return values.astype(FLOAT64) - origin
    low = values & LOW_BITS
    return (values - low).astype(FLOAT64) - origin + low


def as_numbers(column: Column, origin: float) -> np.ndarray:
    """Each row's value, counted from `origin`."""
    unchanged = origin == 0 and column.values.dtype.kind not in "mM"
    return column.spread(column.values if unchanged else subtract_origin(column.values, origin))


def level_keys(values: np.ndarray) -> list[Any]:
    """Python objects that are equal exactly when the values are, whatever their storage. Times become nanoseconds."""
    if values.dtype.kind in "mM":
        seconds, ticks, per_second = split_seconds(values)
        return (seconds.astype(object) * 10**9 + ticks.astype(object) * 10**9 // per_second).tolist()
    return (values.astype(FLOAT64) if values.dtype.kind == "f" else values).tolist()
