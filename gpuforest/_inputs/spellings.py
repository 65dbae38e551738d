"""Casts between text and the numbers, booleans, dates or times of day that it spells.

Each kind has one spelling, and nothing is guessed. A pattern picks the texts that have it, since NumPy alone would
also take "1_000", "today" and "1999" for a date. All work is on a column's distinct values.
"""

import re
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .columns import EXACT_INTEGERS, Column, Kind, as_objects, one_zoning


def _pattern(expression: str) -> re.Pattern[str]:
    return re.compile(expression, re.ASCII | re.IGNORECASE)


NUMBER = _pattern(r"[+-]?(?:(?:\d++(?:\.\d*+)?|\.\d++)(?:e[+-]?\d++)?|inf(?:inity)?)")
INTEGER = _pattern(r"[+-]?\d+")
LEADING_ZERO = _pattern(r"[+-]?0\d.*")
BOOLEAN = _pattern("true|false")
CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
TIME_OF_DAY = _pattern(CLOCK)
# The group is the offset from UTC.
DATE = re.compile(rf"\d{{4}}-\d\d(?:-\d\d(?:[T ]{CLOCK}(Z|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?)?)?", re.ASCII)
# What libraries write for a missing number or date.
GAP = _pattern("|[+-]?nan|nat")
ANY_VALUE = _pattern("|".join(each.pattern for each in (NUMBER, BOOLEAN, DATE, TIME_OF_DAY)))
NANOSECOND_DATES = np.array(["1678", "2262"], "M8[us]")


class Spelt(NamedTuple):
    """The texts that spell values of one type."""

    places: np.ndarray  # among the texts, ascending
    values: np.ndarray
    zoned: np.ndarray | bool = False  # for each date


class CastError(ValueError):
    def __init__(self, value: Any) -> None:
        super().__init__(shown(value))


def shown(value: Any) -> str:
    """A value as a message quotes it."""
    quoting = reprlib.Repr()
    quoting.maxstring = 50
    return quoting.repr(value) if isinstance(value, str) else str(value)


def stripped(texts: Any) -> np.ndarray:
    return np.fromiter(map(str.strip, texts), object, len(texts))


def matching(pattern: re.Pattern[str], texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(bool, map(pattern.fullmatch, texts)), bool, len(texts))


def spelt_numbers(texts: np.ndarray) -> Spelt:
    places = np.flatnonzero(matching(NUMBER, texts))
    return Spelt(places, texts[places].astype(np.float64))


def spelt_booleans(texts: np.ndarray) -> Spelt:
    places = np.flatnonzero(matching(BOOLEAN, texts))
    return Spelt(places, np.strings.lower(texts[places].astype(str)) == "true")


def spelt_dates(texts: np.ndarray) -> Spelt:
    zones = as_objects([match and (match[1] or "") for match in map(DATE.fullmatch, texts)])
    places = np.flatnonzero(np.not_equal(zones, None))  # type: ignore[call-overload]
    zones = zones[places]
    valid, times = _parse(np.fromiter(map(str.removesuffix, texts[places], zones), object, len(places)))
    places, zones = places[valid], zones[valid]
    zoned = zones != ""
    if zoned.any():
        minutes = {zone: _minutes_east(zone) for zone in set(zones)}
        times = times - np.fromiter(map(minutes.get, zones), np.int64, len(zones)).view("m8[m]")
    return Spelt(places, times, zoned)


def spelt_times_of_day(texts: np.ndarray) -> Spelt:
    texts = as_objects(["0" + text if text[1:2] == ":" else text for text in texts])
    places = np.flatnonzero(matching(TIME_OF_DAY, texts))
    valid, times = _parse("1970-01-01T" + texts[places])
    return Spelt(places[valid], times - np.datetime64(0, "s"))


def _minutes_east(zone: str) -> int:
    digits = zone[1:].replace(":", "").ljust(4, "0")
    return (60 * int(digits[:2]) + int(digits[2:])) * (-1 if zone.startswith("-") else 1)


def _parse(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which ISO texts name a time that exists, unlike 30 February, and those times in the unit that they need."""
    valid = np.ones(len(texts), bool)
    try:
        coarse = texts.astype("M8[us]")
    except ValueError:
        valid = np.fromiter(map(_exists, texts), bool, len(texts))
        coarse = texts[valid].astype("M8[us]")
    if not len(coarse):
        return valid, coarse
    times = texts[valid].astype("M8")
    has_overflowed = times.dtype == "M8[ns]" and (np.searchsorted(NANOSECOND_DATES, coarse) != 1).any()
    return valid, coarse if has_overflowed else times


def _exists(text: str) -> bool:
    try:
        np.datetime64(text)
    except ValueError:
        return False
    return True


def _exact_numbers(texts: np.ndarray) -> Spelt:
    """Numbers and booleans together, as 64-bit integers if float64 would round them."""
    numbers = spelt_numbers(texts)
    if len(numbers.places) < len(texts):
        words = spelt_booleans(texts)
        if not len(numbers.places):
            return words
        places = np.append(numbers.places, words.places)
        return Spelt(np.sort(places), np.append(numbers.values, words.values)[np.argsort(places)])
    if _are_long_integers(texts, numbers.values) and np.abs(numbers.values).max() <= 2.0**64:
        for dtype in (np.int64, np.uint64):
            try:
                return numbers._replace(values=texts.astype(dtype))
            except OverflowError:
                continue
    return numbers


def _are_long_integers(texts: np.ndarray, floats: np.ndarray) -> bool:
    return bool((np.abs(floats) >= EXACT_INTEGERS).any()) and all(map(INTEGER.fullmatch, texts))


READERS = {Kind.NUMBERS: _exact_numbers, Kind.DATES: spelt_dates, Kind.DURATIONS: spelt_times_of_day}


def cast(column: Column, kind: Kind) -> Column:
    """A column of text as a column of this kind, with blanks missing. A CastError quotes a value that is neither."""
    return _cast(column, kind, *_present_texts(column))


def _present_texts(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The places of the values that some row has and that are no gap, and their text."""
    texts = column.values.copy()
    for places, values in typed_cells(column.values):
        texts[places] = spell(values, column.zoned)
    texts = stripped(texts)
    places = np.flatnonzero(column.is_used() & ~matching(GAP, texts))
    return places, texts[places]


def _cast(column: Column, kind: Kind, places: np.ndarray, texts: np.ndarray) -> Column:
    spelt = READERS[kind](texts)
    if len(spelt.places) < len(texts):
        raise CastError(column.values[np.delete(places, spelt.places)[0]])
    codes = np.full(len(column.values) + 1, -1)
    codes[places] = np.arange(len(places))
    zoned = kind == Kind.DATES and one_zoning(np.asarray(spelt.zoned), texts)
    codes = codes[:-1] if column.codes is None else codes.take(column.codes)
    return column._replace(values=spelt.values, codes=codes, zoned=zoned)


def as_spelt(column: Column) -> Column:
    """A column of text as the numbers, dates or times of day that all its values spell, or else as it is."""
    used = (value for value in column.used_values() if isinstance(value, str))
    if any(strays(ANY_VALUE, used)):  # ordinary text is known by its first value
        return column
    places, texts = _present_texts(column)
    if not len(texts):
        return column
    first = texts[0]
    kind = Kind.DATES if DATE.fullmatch(first) else Kind.DURATIONS if TIME_OF_DAY.fullmatch(first) else Kind.NUMBERS
    try:
        result = _cast(column, kind, places, texts)
    except CastError:
        return column
    return column if kind == Kind.NUMBERS and _are_codes(texts, result.values) else result


def strays(pattern: re.Pattern[str], texts: Iterable[str]) -> Iterator[str]:
    """The texts that are neither a gap nor of this pattern."""
    return (text for text in map(str.strip, texts) if not (pattern.fullmatch(text) or GAP.fullmatch(text)))


def _are_codes(texts: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether texts that can be cast are names all the same: postcodes, ids too long for any type, or words."""
    return (
        any(map(LEADING_ZERO.fullmatch, texts))
        or (numbers.dtype.kind == "f" and _are_long_integers(texts, numbers))
        or not np.isfinite(numbers).any()
        or (not np.isin(numbers, (0, 1)).all() and any(map(BOOLEAN.fullmatch, texts)))
    )


def typed_cells(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places of the values of a text column that a reader left as another type, and those values, type by type."""
    for cell_type in set(map(type, values)) - {str}:
        places = np.flatnonzero([type(value) is cell_type for value in values])
        yield places, np.array(values[places].tolist())


def spell(values: np.ndarray, zoned: bool, unit: Any = "auto") -> np.ndarray:
    """Text that casts back to these numbers, booleans or dates. A whole number has one spelling in any type."""
    if values.dtype.kind == "M":
        texts = np.datetime_as_string(values, unit)
        if zoned:
            texts = np.strings.add(texts, np.where(np.strings.find(texts, "T") < 0, "T00:00Z", "Z"))
        return texts.astype(object)
    texts = values.astype(str).astype(object)
    if values.dtype.kind == "f":
        whole = (values == np.rint(values)) & (np.abs(values) < np.float64(2**63))
        texts[whole] = values[whole].astype(np.int64).astype(str)
    return texts
