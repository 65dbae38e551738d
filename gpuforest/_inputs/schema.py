"""What a forest remembers of its training table's columns, and how it reads other tables by that."""

import warnings
from typing import Any

import numpy as np

from .arrays import device_of
from .columns import TIME_CODES, Column, Kind, ZoneError, as_numbers, as_objects, coarsest_unit
from .containers import Cells, InputTable, column_at, open_records, open_table
from .few_rows import RowReader, as_lists, plain_levels, plain_numbers
from .levels import AMBIGUOUS, POOLED, examples
from .matrix import FLOAT32, FLOAT64, MAX_ROWS, UNSEEN, Matrix, float_type, is_exact
from .names import column_label, match_columns
from .schema_state import Fields, read_state, write_state
from .sparse_columns import SparseColumn, are_mostly_zeros, sparse_matrix
from .spellings import CastError, cast, shown

PLAIN_TYPES = {np.dtype(code): float_type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}


class Schema:
    """The names, kinds, levels and origins of a table's columns.

    Attributes
    ----------
    n_features : int
    names : ndarray of str objects, or None
    n_levels : ndarray of int32
        For each feature, 0 unless it is categorical.
    """

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self._names, self._kinds, self._origins, self._levels, self._labels, self._zoned = fields
        self.n_features = len(fields.kinds)
        self.names = None if fields.names is None else as_objects(fields.names)
        self.n_levels = np.zeros(self.n_features, np.int32)
        self.n_levels[list(fields.levels)] = list(map(len, fields.levels.values()))
        self._has_origins = bool(fields.origins.any())
        # The features that an array of numbers cannot supply as they stand.
        is_recoded = (self.n_levels > 0) | ((fields.kinds != Kind.NUMBERS) & (fields.kinds != Kind.NOTHING))
        self._recoded = np.flatnonzero(is_recoded).tolist()
        self._is_plain = fields.names is None and not self._recoded and not self._has_origins
        self._row_reader = RowReader(fields) if RowReader.suits(fields) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and all(
            np.array_equal(own, np.asarray(theirs)) if isinstance(own, np.ndarray) else own == theirs
            for own, theirs in zip(self.fields, other.fields, strict=True)
        )

    def read(self, X: Any, keep: np.ndarray | None = None) -> Matrix:
        """Convert a table, or its rows for which `keep` is true."""
        return self.convert(self.open(X).cells(keep))

    def read_plain(self, X: Any) -> Matrix | None:
        """An array that needs no converting, or one row of common cells, at the least cost. None for anything else."""
        if self._is_plain and type(X) is np.ndarray:
            shape, dtype = X.shape, PLAIN_TYPES.get(X.dtype)
            if dtype is not None and len(shape) == 2 and shape[1] == self.n_features and 0 < shape[0] <= MAX_ROWS:
                return Matrix(X, dtype, None)
        elif self._row_reader is not None and (row := self._row_reader.read(X)) is not None:
            return Matrix(row, FLOAT64, None)
        return None

    def read_small(self, table: InputTable) -> Matrix | None:
        """An opened table of a few rows, at the least cost. None for anything else."""
        if (columns := as_lists(table)) is None:
            return None
        matrix = []
        for feature, (cells, kind, origin) in enumerate(zip(columns, self._kinds.tolist(), self._origins, strict=True)):
            if (levels := self._levels.get(feature)) is not None:
                numbers = plain_levels(cells, levels)
            else:
                numbers = plain_numbers(cells) if kind == Kind.NUMBERS and not origin else None
            matrix.append(numbers or self.numbers(feature, table.column(feature)))
        return Matrix(np.array(matrix, FLOAT64).T, FLOAT64, None)

    def open(self, X: Any) -> InputTable:
        """A table with its columns checked and put in order, and its cells not yet read."""
        # To see whether a model is fitted, tools such as MAPIE predict a row of zeros. No time is written so.
        if type(X) is np.ndarray and X.shape == (1, self.n_features) and X.dtype == FLOAT64 and not X.any():
            X = np.where(np.isin(self._kinds, (Kind.DATES, Kind.DURATIONS)), np.nan, X)
        table = (open_records(X, self._names) if self._names else None) or open_table(X)
        if (order := match_columns(self._names, self._labels, table.names, table.labels)) is not None:
            table = table.reordered(order)
        if table.shape[1] != self.n_features:
            raise ValueError(
                f"X has {table.shape[1]} features, but gpuforest is expecting {self.n_features} features as input."
            )
        return table

    def convert(self, cells: Cells) -> Matrix:
        """Convert cells whose columns are in the schema's order."""
        if not isinstance(cells, list):
            with device_of(cells):
                return cells.matrix(self._origins if self._has_origins else None, self._recoded, self.numbers)
        n_rows = cells[0].n_rows
        if are_mostly_zeros(cells):
            is_plain = (self._kinds == Kind.NUMBERS) & (self.n_levels == 0) & (self._origins == 0)
            converted = (
                own if plain and isinstance(own, SparseColumn) else self.numbers(feature, column_at(cells, feature))
                for feature, (own, plain) in enumerate(zip(cells, is_plain, strict=True))
            )
            return sparse_matrix(converted, n_rows, bool(self._levels))
        columns = np.empty((len(cells), n_rows), FLOAT32)
        for feature in range(len(cells)):
            numbers = self.numbers(feature, column_at(cells, feature))
            with np.errstate(over="ignore"):
                columns[feature] = numbers
            if columns.dtype != FLOAT64 and not is_exact(columns[feature], numbers):
                narrow, columns = columns, np.empty(columns.shape, FLOAT64)
                columns[:feature], columns[feature] = narrow[:feature], numbers
                del narrow
        return Matrix(columns.T, columns.dtype, None)

    def numbers(self, feature: int, column: Column) -> np.ndarray:
        """A feature's entry in the matrix for each row of a column, whatever type the column's reader gave it."""
        if (fitted := self._as_fitted(feature, column)) is None:
            return np.full(column.n_rows, np.nan, FLOAT32)
        if (levels := self._levels.get(feature)) is None:
            return as_numbers(fitted, self._origins[feature])
        fitted, numbers = self._find_levels(feature, fitted)
        if (is_new := numbers == UNSEEN).any():
            self._warn_of_new_levels(feature, fitted, numbers)
            numbers[is_new] = levels.other
        return fitted.spread(numbers)

    def new_levels(self, feature: int, column: Column) -> np.ndarray:
        """The values of a column for which a categorical feature has no level."""
        if self._levels[feature].pooled or (fitted := self._as_fitted(feature, column)) is None:
            return np.empty(0)
        fitted, numbers = self._find_levels(feature, fitted)
        return fitted.values[(numbers == UNSEEN) & fitted.is_used()]

    def _as_fitted(self, feature: int, column: Column) -> Column | None:
        """The column as values of the feature's kind, or of any kind for levels of text. None if it tells nothing."""
        kind, fitted = column.kind(), Kind(self._kinds[feature])
        # No tree splits on a column that was empty in training, so it may hold anything.
        if Kind.NOTHING in (kind, fitted):
            return None
        if fitted not in (kind, Kind.TEXT):
            try:
                if kind != Kind.TEXT:
                    raise CastError(column.used_values()[0])
                column = cast(column, fitted)
            except CastError as error:
                raise ValueError(
                    f"X has {kind.name.lower()} in {self._label(feature)}, which held {fitted.name.lower()} when the "
                    f"forest was fitted, and {error} cannot be read as such. If the column holds codes, list it in "
                    "categorical_features for the fit."
                ) from None
            except ZoneError as error:
                raise ValueError(f"Cannot read {self._label(feature)}: {error}") from None
            if not len(column.values):
                return None
        if self._zoned.get(feature, column.zoned) != column.zoned:
            now, then = ("with", "none") if column.zoned else ("without", "one")
            raise ValueError(
                f"X has times {now} a time zone in {self._label(feature)}, which had {then} when the forest was "
                f"fitted, so they could be hours off. {'Remove' if column.zoned else 'Add'} the zone."
            )
        return column

    def _find_levels(self, feature: int, column: Column) -> tuple[Column, np.ndarray]:
        """The column factorised, and the level number of each of its values."""
        column = column.factorised()
        numbers = self._levels[feature].find(column.values, column.zoned)
        if (is_unclear := numbers == AMBIGUOUS).any() and len(unclear := column.values[is_unclear & column.is_used()]):
            raise ValueError(
                f"X has {shown(unclear[0])} in {self._label(feature)}, which could stand for more than one of its "
                f"levels. Read the column as {'text' if self.kind(feature) == 'text' else 'the type that it had'}."
            )
        return column, numbers

    def _warn_of_new_levels(self, feature: int, column: Column, numbers: np.ndarray) -> None:
        levels, counts = self._levels[feature], column.value_counts()
        new = np.flatnonzero((numbers == UNSEEN) & (counts > 0))
        n_new, n_rows = int(counts[new].sum()), int(counts[~np.isnan(numbers)].sum())
        if levels.are_a_surprise(n_new, n_rows):
            commonest = column.values[new[np.argsort(-counts[new], kind="stable")]]
            warnings.warn(
                f"{n_new / n_rows:.0%} of the values in {self._label(feature)} are levels that the forest does not "
                f"know, such as {examples(commonest)}. Training gave reason to expect {levels.new_share:.0%}, and had "
                f"levels such as {examples(self.levels(feature))}. Check that they are written as they were then.",
                stacklevel=2,
            )

    def _label(self, feature: int) -> str:
        return column_label(self._names, feature)

    def feature_names(self) -> np.ndarray:
        """The names to show in a result: the columns' own, or "feature_0" and so on."""
        return as_objects(self._names or [f"feature_{number}" for number in range(self.n_features)])

    def holds_plain_numbers(self) -> bool:
        """Whether a matrix has the user's own values."""
        return not self._recoded and not self._has_origins

    def kind(self, feature: int) -> str:
        """What a feature held in training: "numbers", "text", "dates", "durations" or "nothing"."""
        return Kind(self._kinds[feature]).name.lower()

    def levels(self, feature: int) -> np.ndarray:
        """A feature's levels in the order of their numbers, which is ascending. Empty unless it is categorical.

        If the feature had too many, the last is POOLED.
        """
        if feature not in self._levels:
            return as_objects([])
        keys = self._keys(feature)
        return as_objects([*keys, POOLED]) if self._levels[feature].pooled else keys

    def _keys(self, feature: int) -> np.ndarray:
        keys, code = self._levels[feature].keys, TIME_CODES.get(Kind(self._kinds[feature]))
        if code is None:
            return as_objects(keys)
        unit, size = coarsest_unit(keys)
        return np.array([key // size for key in keys], np.int64).view(f"{code}[{unit}]")

    def to_user_units(self, feature: Any, thresholds: Any) -> Any:
        """Thresholds of one feature, or of one feature each, as float64. Times are seconds, dates from 1970 in UTC."""
        return np.asarray(thresholds, FLOAT64) + self._origins[feature]

    def values_of(self, feature: int, numbers: np.ndarray) -> np.ndarray:
        """What a feature's entries in a matrix stand for: levels, numbers, or times to the microsecond."""
        kind = Kind(self._kinds[feature])
        if self.n_levels[feature]:
            keys, places = self._keys(feature), numbers.astype(np.intp)
            if (places == len(keys)).any():
                return self.levels(feature)[places]
            return (np.array(keys.tolist()) if kind == Kind.NUMBERS else keys)[places]
        if kind not in TIME_CODES:
            return self.to_user_units(feature, numbers)
        ticks = np.rint(numbers * 10**6).astype(np.int64) + int(self._origins[feature]) * 10**6
        return ticks.view(f"{TIME_CODES[kind]}[us]")

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The schema as plain JSON data and arrays."""
        return write_state(self.fields)

    @classmethod
    def from_state(cls, header: Any, arrays: dict[str, np.ndarray]) -> "Schema":
        """The reverse of `to_state`. Raises ValueError for a state that it cannot have given."""
        return cls(read_state(header, arrays))

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema.from_state, self.to_state()
