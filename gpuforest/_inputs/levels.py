"""The levels of a categorical column, and which of them a value stands for."""

import heapq
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from .columns import Column, Kind, as_objects, level_keys
from .matrix import FLOAT32, FLOAT64, MAX_LEVELS, UNSEEN
from .spellings import (
    INTEGER,
    NUMBER,
    matching,
    shown,
    spell,
    spelt_booleans,
    spelt_dates,
    spelt_numbers,
    spelt_times_of_day,
    stripped,
    typed_cells,
)

# What stands for the shared level among a column's levels.
POOLED = "(all others)"
AMBIGUOUS = -2
BIN = re.compile(rf"([(\[])({NUMBER.pattern}), ?({NUMBER.pattern})([)\]])", re.ASCII)

# New levels are a surprise in at least this many rows and this share of a batch, at this many times the expected odds,
# and if so many would come by chance less often than this.
FEWEST_NEW_ROWS, LEAST_NEW_SHARE, ODDS_RATIO, CHANCE = 20, 0.1, 4, 1e-6


class Levels:
    """Level number i stands for `keys[i]`, as `level_keys` gives them. If `pooled`, one more stands for all others.

    `new_share` is the share of a batch's rows that training gave reason to expect outside the keys.
    """

    def __init__(self, keys: list[Any], kind: Kind, pooled: bool = False, new_share: float = 1.0) -> None:
        self.keys, self.kind, self.pooled, self.new_share = keys, kind, pooled, new_share
        self.exact = dict(zip(keys, itertools.count()))
        self.other = len(keys) if pooled else UNSEEN
        # For each other way to write the keys, their numbers. Made when a value first needs one.
        self._tables: dict[Any, dict[Any, int]] = {}

    def __len__(self) -> int:
        return len(self.keys) + self.pooled

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Levels) and self._fields() == other._fields()

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, self._fields()

    def _fields(self) -> tuple[Any, ...]:
        return self.keys, self.kind, self.pooled, self.new_share

    def find(self, values: np.ndarray, zoned: bool) -> np.ndarray:
        """Each value's level number: UNSEEN if it matches no key, AMBIGUOUS if several, and NaN for a blank.

        Levels of text take values of any type. Others take values of their own kind.
        """
        if self.kind == Kind.TEXT and values.dtype != object:
            return self._find_spelt(values, zoned)
        numbers = _look_up(self.exact, values.tolist() if self.kind == Kind.TEXT else level_keys(values))
        missed = np.flatnonzero(numbers == UNSEEN)
        if len(missed) and self.kind == Kind.TEXT:
            numbers[missed] = [self.find_respelt(text) if type(text) is str else UNSEEN for text in values[missed]]
            for places, typed in typed_cells(values[missed]):
                numbers[missed[places]] = self._find_spelt(typed, zoned)
        elif len(missed) and values.dtype.kind == "f":
            numbers[missed] = self._find_rounded(values[missed])
        return numbers

    def find_respelt(self, text: str) -> float:
        """The one level that differs from a text only in case, outer spaces or Unicode form."""
        if "folded" not in self._tables:
            self._tables["folded"] = _table(map(_folded, self.keys), itertools.count(), UNSEEN)
        folded = _folded(text)
        return self._tables["folded"].get(folded, UNSEEN if folded else np.nan)

    def _find_spelt(self, values: np.ndarray, zoned: bool) -> np.ndarray:
        """The levels of text from which a reader would have made these numbers, booleans, dates or times."""
        if (form := (values.dtype, zoned)) not in self._tables:
            self._tables[form] = _table_of_spelt(stripped(self.keys), *form)
        return _look_up(self._tables[form], level_keys(values))

    def _find_rounded(self, values: np.ndarray) -> np.ndarray:
        """The levels that these floats equal once both are float32, if one of the two has been through that type."""
        if "float32" not in self._tables:
            self._tables["float32"] = _table(_as_float32(np.array(self.keys, FLOAT64)).tolist(), itertools.count())
        narrow = _as_float32(values)
        numbers = _look_up(self._tables["float32"], narrow.tolist())
        if values.dtype != FLOAT32:
            # A wider type holds whole numbers, such as neighbouring ids, as they are meant.
            was_narrow = (narrow == values) | (_look_up(self.exact, narrow.tolist()) != UNSEEN)
            numbers[~was_narrow | (narrow == np.rint(narrow))] = UNSEEN
        return numbers

    def are_a_surprise(self, n_new: int, n_rows: int) -> bool:
        """Whether a batch has far more rows with new levels than training gave reason to expect."""
        expected, share = self.new_share, n_new / max(n_rows, 1)
        if n_new < FEWEST_NEW_ROWS or share < LEAST_NEW_SHARE:
            return False
        if share * (1 - expected) <= ODDS_RATIO * expected * (1 - share):
            return False
        # Chernoff's bound on the tail of the binomial distribution.
        surprise = n_new * math.log(share / expected)
        if n_new < n_rows:
            surprise += (n_rows - n_new) * math.log((1 - share) / (1 - expected))
        return surprise > -math.log(CHANCE)


def _look_up(table: dict[Any, int], keys: list[Any]) -> np.ndarray:
    return np.fromiter(map(table.get, keys, itertools.repeat(UNSEEN)), FLOAT32, len(keys))


def _table(keys: Iterable[Any], numbers: Iterable[int], shared: int = AMBIGUOUS) -> dict[Any, int]:
    """A key that several levels have gives `shared`."""
    table: dict[Any, int] = {}
    for key, number in zip(keys, numbers, strict=False):
        table[key] = shared if key in table else number
    return table


def _as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(FLOAT32)


def _folded(text: str) -> str:
    """What is left of a text without its case, outer spaces and Unicode form, or of a bin without its edges' type."""
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()
    if not (edges := BIN.fullmatch(text)):
        return text
    low, high = (float(edge) for edge in edges.group(2, 3))
    return f"{edges[1]}{_shortest(low)}, {_shortest(high)}{edges[4]}"


def _shortest(edge: float) -> float:
    """0.1 for the float32 that is nearest to it."""
    narrow = _as_float32(np.array(edge))
    return (float(str(narrow)) if float(narrow) == edge and edge % 1 else edge) + 0.0


def _table_of_spelt(texts: np.ndarray, dtype: np.dtype, zoned: bool) -> dict[Any, int]:
    read = {"b": spelt_booleans, "M": spelt_dates, "m": spelt_times_of_day}.get(dtype.kind, spelt_numbers)
    places, values, are_zoned = read(texts)
    if dtype.kind == "M":
        places, values = places[are_zoned == zoned], values[are_zoned == zoned]
    if dtype.kind not in "iu":
        return _table(level_keys(_as_float32(values) if dtype == FLOAT32 else values), places.tolist())
    # A reader makes an integer of "7" but not of "7.0", and keeps all its digits.
    whole = matching(INTEGER, texts[places]) & (np.abs(values) <= 2.0**64)
    integers = _table(map(int, texts[places[whole]]), places[whole].tolist())
    return _table(values[~whole].tolist(), places[~whole].tolist()) | integers


def count_levels(column: Column) -> dict[Any, int]:
    """The rows of each level of a factorised training column."""
    counts = column.value_counts()
    values, counts = column.values[counts > 0], counts[counts > 0]
    if values.dtype != object:
        keys = level_keys(values)
        if values.dtype.kind in "bf":  # so that True, 1 and 1.0 give the same schema
            keys = [int(key) if key % 1 == 0 else key for key in keys]
        return _added_up(keys, counts)
    if typed := list(typed_cells(values)):
        # A number among text is the text that spells it, in whatever way the other rows do.
        texts = list({value for value in values if type(value) is str})
        for places, cells in typed:
            found, spelt = Levels(texts, Kind.TEXT).find(cells, column.zoned), spell(cells, column.zoned)
            spelt[found >= 0] = as_objects(texts)[found[found >= 0].astype(np.intp)]
            values[places] = spelt
    rows = _added_up(values.tolist(), counts)
    # Some readers give the empty string for an empty field. Beside nulls, or as a declared category, it is meant.
    meant = [""] if column.categorical or column.any_missing() else []
    for blank in list(itertools.filterfalse(str.strip, rows)):
        if blank not in meant:
            del rows[blank]
    return rows


def _added_up(keys: list[Any], counts: np.ndarray) -> dict[Any, int]:
    rows = dict(zip(keys, counts.tolist(), strict=True))
    if len(rows) < len(keys):
        rows = Counter()
        for key, count in zip(keys, counts.tolist(), strict=True):
            rows[key] += count
    return rows


def learn_levels(rows: dict[Any, int], kind: Kind) -> Levels:
    """The levels that have these rows. Past the limit, all but the commonest share one."""
    counts, keys, pooled = np.fromiter(rows.values(), np.int64, len(rows)), as_objects(rows), len(rows) > MAX_LEVELS
    n_rows, kept = int(counts.sum()), keys.tolist()
    if pooled:
        n_kept = MAX_LEVELS - 1
        least = np.partition(counts, -n_kept)[-n_kept]
        kept = keys[counts > least].tolist()
        kept += heapq.nsmallest(n_kept - len(kept), keys[counts == least].tolist())
        counts = np.partition(counts, -n_kept)[-n_kept:]
    # Good and Turing's estimate: a row with a level of its own would have been new, had it come later.
    n_new = n_rows - int(counts[counts > 1].sum())
    return Levels(sorted(kept), kind, pooled, (n_new + 1) / (n_rows + 1))


def examples(values: Iterable[Any]) -> str:
    return ", ".join(map(shown, itertools.islice(values, 3)))
