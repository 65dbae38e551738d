"""What a forest remembers of its training table's columns, and how it reads other tables by that."""

import itertools
import operator
from typing import Any

import numpy as np

from .columns import Column, Kind, as_numbers, level_keys
from .containers import Cells, Table, open_records, open_table
from .few_rows import as_lists, plain_numbers
from .grids import device_of
from .matrix import FLOAT32, FLOAT64, MAX_FEATURES, MAX_LEVELS, MAX_ROWS, UNSEEN, Matrix, float_type
from .names import check_label_order, column_label, match_names
from .objects import as_objects

PLAIN_TYPES = {np.dtype(code): float_type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}
TIME_CODES = {Kind.DATES: "M8", Kind.DURATIONS: "m8"}
TIME_UNITS = {"D": 86400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# JSON has no infinities.
INFINITIES = {"inf": np.inf, "-inf": -np.inf}


class Schema:
    """The names, kinds, levels and origins of a table's columns.

    Attributes
    ----------
    n_features : int
    names : ndarray of str objects, or None
    n_levels : ndarray of int32
        For each feature, 0 unless it is categorical.
    """

    def __init__(
        self,
        names: list[str] | None,
        kinds: np.ndarray,
        origins: np.ndarray,
        levels: dict[int, list[Any]],
        labels: list[int] | None,
    ) -> None:
        self.n_features = len(kinds)
        self.names = None if names is None else as_objects(names)
        self.n_levels = np.zeros(len(kinds), np.int32)
        self.n_levels[list(levels)] = [len(keys) for keys in levels.values()]
        self._names, self._kinds, self._origins, self._labels = names, kinds, origins, labels
        self._level_numbers = {feature: dict(zip(keys, itertools.count())) for feature, keys in levels.items()}
        self._has_origins = bool(origins.any())
        # The features that an array of numbers cannot supply as they stand.
        self._recoded = np.flatnonzero((self.n_levels > 0) | ~np.isin(kinds, (Kind.NUMBERS, Kind.NOTHING))).tolist()
        self._is_plain = names is None and not self._recoded and not self._has_origins

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Schema)
            and (self._names, self._labels, self._level_numbers) == (other._names, other._labels, other._level_numbers)
            and np.array_equal(self._kinds, other._kinds)
            and np.array_equal(self._origins, other._origins)
        )

    def completed_by(self, other: "Schema") -> "Schema":
        """This schema, but with the other's kind and origin for each numeric column that was empty."""
        empty = self._kinds == Kind.NOTHING
        kinds, origins = np.where(empty, other._kinds, self._kinds), np.where(empty, other._origins, self._origins)
        levels = {feature: list(numbers) for feature, numbers in self._level_numbers.items()}
        return Schema(self._names, kinds, origins, levels, self._labels)

    def read(self, X: Any, keep: np.ndarray | None = None) -> Matrix:
        """Convert a table, or its rows for which `keep` is true."""
        return self.convert(self.open(X).cells(keep))

    def read_plain(self, X: Any) -> Matrix | None:
        """An array that needs no converting, at the least cost. None for anything else."""
        if self._is_plain and type(X) is np.ndarray:
            shape, dtype = X.shape, PLAIN_TYPES.get(X.dtype)
            if dtype is not None and len(shape) == 2 and shape[1] == self.n_features and 0 < shape[0] <= MAX_ROWS:
                return Matrix(X, dtype, None)
        return None

    def read_small(self, table: Table) -> Matrix | None:
        """An opened table of a few rows, at the least cost. None for anything else."""
        if (columns := as_lists(table)) is None:
            return None
        matrix = []
        for feature, (cells, kind, origin) in enumerate(zip(columns, self._kinds.tolist(), self._origins, strict=True)):
            is_plain = kind == Kind.TEXT or (kind == Kind.NUMBERS and not origin)
            numbers = plain_numbers(cells, kind == Kind.TEXT, self._level_numbers.get(feature)) if is_plain else None
            matrix.append(numbers or self._numbers(feature, table.column(feature)))
        return Matrix(np.array(matrix, FLOAT64).T, FLOAT64, None)

    def open(self, X: Any) -> Table:
        """A table with its columns checked and put in order, and its cells not yet read."""
        table = (open_records(X, self._names) if self._names else None) or open_table(X)
        check_label_order(self._labels, table.labels)
        order = match_names(self._names, table.names)
        if order is not None:
            table = table._replace(source=table.source[:, order], names=self._names)
        if table.shape[1] != self.n_features:
            raise ValueError(
                f"X has {table.shape[1]} features, but gpuforest is expecting {self.n_features} features as input."
            )
        return table

    def convert(self, cells: Cells) -> Matrix:
        """Convert cells whose columns are in the schema's order."""
        if not isinstance(cells, list):
            with device_of(cells):
                return cells.matrix(self._origins if self._has_origins else None, self._recoded, self._numbers)
        n_rows = len(cells[0].values if cells[0].codes is None else cells[0].codes)
        columns = np.empty((len(cells), n_rows), FLOAT32)
        for feature, column in enumerate(cells):
            numbers = self._numbers(feature, column)
            with np.errstate(over="ignore"):
                columns[feature] = numbers
            if columns.dtype != FLOAT64 and not _is_exact(columns[feature], numbers):
                narrow, columns = columns, np.empty(columns.shape, FLOAT64)
                columns[:feature], columns[feature] = narrow[:feature], numbers
                del narrow
        return Matrix(columns.T, columns.dtype, None)

    def _numbers(self, feature: int, column: Column) -> np.ndarray:
        kind, fitted = column.kind(), Kind(self._kinds[feature])
        # No tree splits on a column that was empty in training, so it may hold anything.
        if Kind.NOTHING in (kind, fitted):
            return column.spread(np.full(len(column.values), np.nan, FLOAT32))
        if kind != fitted:
            raise ValueError(
                f"X has {kind.name.lower()} in {column_label(self._names, feature)}, which held "
                f"{fitted.name.lower()} when the forest was fitted."
            )
        if feature not in self._level_numbers:
            return as_numbers(column, self._origins[feature])
        column = column.factorised()
        numbers = map(self._level_numbers[feature].get, level_keys(column.values), itertools.repeat(UNSEEN))
        return column.spread(np.fromiter(numbers, FLOAT32, len(column.values)))

    def kind(self, feature: int) -> str:
        """What a feature held in training: "numbers", "text", "dates", "durations" or "nothing"."""
        return Kind(self._kinds[feature]).name.lower()

    def levels(self, feature: int) -> np.ndarray:
        """A feature's levels in the order of their numbers, which is ascending. Empty unless it is categorical."""
        keys, code = list(self._level_numbers.get(feature, ())), TIME_CODES.get(Kind(self._kinds[feature]))
        if code is None:
            return as_objects(keys)
        unit, size = _coarsest_unit(keys)
        return np.array([key // size for key in keys], np.int64).view(f"{code}[{unit}]")

    def to_user_units(self, feature: Any, thresholds: Any) -> Any:
        """Thresholds of one feature, or of one feature each, as float64. Times are seconds, dates from 1970 in UTC."""
        return np.asarray(thresholds, FLOAT64) + self._origins[feature]

    def values_of(self, feature: int, numbers: np.ndarray) -> np.ndarray:
        """What a feature's entries in a matrix stand for: levels, numbers, or times to the microsecond."""
        kind = Kind(self._kinds[feature])
        if self.n_levels[feature]:
            levels = self.levels(feature)
            return (np.array(levels.tolist()) if kind == Kind.NUMBERS else levels)[numbers.astype(np.intp)]
        if kind not in TIME_CODES:
            return self.to_user_units(feature, numbers)
        ticks = np.rint(numbers * 10**6).astype(np.int64) + int(self._origins[feature]) * 10**6
        return ticks.view(f"{TIME_CODES[kind]}[us]")

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The schema as plain JSON data and arrays."""
        levels = [
            [feature, [str(key) if key in (np.inf, -np.inf) else key for key in keys]]
            for feature, keys in sorted(self._level_numbers.items())
        ]
        names = None if self._names is None else list(self._names)
        labels = {} if self._labels is None else {"labels": list(self._labels)}
        return {"names": names, "levels": levels, **labels}, {"kinds": self._kinds, "origins": self._origins}

    @classmethod
    def from_state(cls, header: Any, arrays: dict[str, np.ndarray]) -> "Schema":
        """The reverse of `to_state`. Raises ValueError for a state that it cannot have given."""
        _require(isinstance(header, dict) and header.keys() - {"labels"} == {"names", "levels"}, "fields")
        _require({"kinds", "origins"} <= arrays.keys(), "arrays")
        names, kinds, origins = header["names"], np.array(arrays["kinds"]), np.array(arrays["origins"])
        _require(kinds.dtype == np.uint8 and kinds.ndim == 1 and 0 < len(kinds) <= MAX_FEATURES, "kinds")
        _require(kinds.max() <= max(Kind), "kinds")
        _require(origins.dtype == FLOAT64 and origins.shape == kinds.shape, "origins")
        _require((np.abs(origins) <= 2.0**64).all(), "origins")
        _require(names is None or (_is_list_of(names, {str}) and len(names) == len(set(names)) == len(kinds)), "names")
        labels = header.get("labels")
        _require(
            labels is None or (_is_list_of(labels, {int}) and len(labels) == len(set(labels)) == len(kinds)), "labels"
        )
        _require(_is_list_of(header["levels"], {list}), "levels")
        levels: dict[int, list[Any]] = {}
        for entry in header["levels"]:
            _require(len(entry) == 2 and type(entry[0]) is int and 0 <= entry[0] < len(kinds), "levels")
            _require(entry[0] not in levels and origins[entry[0]] == 0, "levels")
            levels[entry[0]] = _checked_levels(entry[1], Kind(kinds[entry[0]]))
        _require(levels.keys() >= set(np.flatnonzero(kinds == Kind.TEXT).tolist()), "levels")
        return cls(names, kinds, origins, levels, labels)


def _coarsest_unit(nanoseconds: list[int]) -> tuple[str, int]:
    """The name and size of the exact unit that reaches furthest, and prints best."""
    return next((unit, size) for unit, size in TIME_UNITS.items() if not any(time % size for time in nanoseconds))


def _is_exact(narrow: np.ndarray, numbers: np.ndarray) -> bool:
    if float_type(numbers.dtype) == FLOAT32:
        return True
    if numbers.dtype.kind in "iu" and max(narrow.max(), -narrow.min()) < 2**24:
        return True
    return not ((narrow < numbers) | (narrow > numbers)).any()


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"The description of the columns is damaged: its {part} are not valid.")


def _is_list_of(items: Any, types: set[type]) -> bool:
    return isinstance(items, list) and set(map(type, items)) <= types


def _checked_levels(keys: Any, kind: Kind) -> list[Any]:
    if kind == Kind.NUMBERS and isinstance(keys, list):
        keys = [INFINITIES.get(key, key) if isinstance(key, str) else key for key in keys]
    types: dict[Kind, set[type]] = {Kind.NUMBERS: {int, float}, Kind.TEXT: {str}, Kind.NOTHING: set()}
    _require(_is_list_of(keys, types.get(kind, {int})) and 0 < len(keys) <= MAX_LEVELS, "levels")
    _require(all(map(operator.eq, keys, keys)) and all(map(operator.lt, keys, keys[1:])), "levels")
    _require(kind not in TIME_CODES or max(-keys[0], keys[-1]) < 2**63 * _coarsest_unit(keys)[1], "levels")
    return keys
