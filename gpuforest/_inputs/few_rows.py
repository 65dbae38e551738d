"""A short cut for the few rows of a request to a served model.

Reading a `Column` has a fixed cost of tens of microseconds, and a cell as a Python object costs far less. Only the
commonest cells are read here. Any other, and so every error, is left to its column.
"""

import datetime
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .columns import EXACT_INTEGERS, Kind
from .containers import InputTable
from .levels import FEWEST_NEW_ROWS, Levels
from .matrix import UNSEEN
from .objects import NULL_TYPES
from .schema_state import Fields
from .spellings import DATE

MOST_CELLS = 512
# A table with more cells still gains up to this many rows, unless it can be read as one array.
MOST_ROWS = 128
NUMPY_NUMBERS = {np.dtype(code).type for code in "?bBhHiIlLqQfd"}
EPOCH_DAY, DAY_SECONDS = datetime.date(1970, 1, 1).toordinal(), 86400
NO_TIME = datetime.timedelta()
# Unlike NumPy, Python reads the hour 24, and drops nanoseconds.
MISREAD_TIME = re.compile(r"[T ]24|\.\d{7}")


class RowReader:
    """Reads one row, a list of one dict or a pandas frame, without opening it as a table."""

    def __init__(self, fields: Fields) -> None:
        self._names = list(fields.names or ())
        self._known = set(self._names)
        self._levels = [fields.levels.get(feature) for feature in range(len(self._names))]
        self._dates = [(feature, float(fields.origins[feature]), zoned) for feature, zoned in fields.zoned.items()]

    @staticmethod
    def suits(fields: Fields) -> bool:
        """Whether a table has a few named columns: numbers with no origin, text, or dates that are not levels."""
        if fields.names is None or len(fields.names) > MOST_CELLS or fields.zoned.keys() & fields.levels.keys():
            return False
        is_simple = ((fields.kinds == Kind.NUMBERS) | (fields.kinds == Kind.TEXT)) & (fields.origins == 0)
        is_simple[list(fields.zoned)] = True
        return bool(is_simple.all())

    def read(self, X: Any) -> np.ndarray | None:
        """The row's matrix. None if X is anything else, or needs more care."""
        if (cells := self._cells(X)) is None:
            return None
        for feature, origin, zoned in self._dates:
            if (seconds := plain_date(cells[feature], origin, zoned)) is None:
                return None
            cells[feature] = seconds
        numbers = []
        for cell, levels in zip(cells, self._levels, strict=True):
            if type(cell) is float or type(cell) is int:
                # pandas may have made a float of a large integer.
                if abs(cell) >= EXACT_INTEGERS:
                    return None
                if levels is None:
                    numbers.append(cell)
                    continue
            elif type(cell) is str and levels is not None and cell in levels.exact:
                numbers.append(levels.exact[cell])
                continue
            if (found := plain_numbers([cell]) if levels is None else plain_levels([cell], levels)) is None:
                return None
            numbers += found
        return np.array([numbers], np.float64)

    def _cells(self, X: Any) -> list[Any] | None:
        if type(X) is list:
            is_record = len(X) == 1 and type(X[0]) is dict and self._known.issuperset(X[0])
            return list(map(X[0].get, self._names)) if is_record else None
        pandas = sys.modules.get("pandas")
        if pandas is None or type(X) is not pandas.DataFrame or len(X) != 1 or X.columns.tolist() != self._names:
            return None
        try:
            cells = X.iloc[0].tolist()
        except (OverflowError, ValueError, NotImplementedError):
            return None
        return [cell.item() if type(cell) in NUMPY_NUMBERS else cell for cell in cells]


def as_lists(table: InputTable) -> list[Sequence[Any]] | None:
    """The cells of a small frame or array of objects, column by column. None for any other table.

    A column may come with no cells, and is then left to be read in full.
    """
    source, has_many_cells = table.source, table.shape[0] * table.shape[1] > MOST_CELLS
    if has_many_cells and table.shape[0] > MOST_ROWS:
        return None
    if isinstance(source, np.ndarray):
        return source.T.tolist() if source.dtype == object else None
    if not hasattr(source, "implementation"):
        return None
    from .frames import as_one_array, is_very_sparse

    if has_many_cells and (as_one_array(source) is not None or is_very_sparse(source)):
        return None
    library, native = source.implementation, source.to_native()
    # Frames hold times beyond Python's years 1 to 9999. Asked for one as an object, Polars may panic.
    if library.is_polars():
        return [
            () if dtype.is_temporal() or dtype.is_nested() else series.to_list()
            for series, dtype in zip(native.get_columns(), native.dtypes, strict=True)
        ]
    try:
        if library.is_pandas():
            return native.to_numpy(object).T.tolist()
        return [column.to_pylist() for column in native.columns]
    except (OverflowError, ValueError, NotImplementedError):
        return None


def plain_numbers(cells: Sequence[Any]) -> list[float] | None:
    """The matrix entries of a column of numbers with no origin. None if a cell is anything else."""
    numbers = []
    for cell in cells:
        if _is_exact_number(cell):
            numbers.append(cell)
        elif type(cell).__name__ in NULL_TYPES:
            numbers.append(np.nan)
        else:
            return None
    return numbers


def plain_date(cell: Any, origin: float, zoned: bool) -> float | None:
    """The matrix entry of a date, or of ISO text down to microseconds. None if the cell is anything else."""
    if type(cell).__name__ in NULL_TYPES:
        return np.nan
    try:
        if type(cell) is str and DATE.fullmatch(cell) and not MISREAD_TIME.search(cell):
            cell = datetime.datetime.fromisoformat(cell)
        elif type(cell) is datetime.date:
            cell = datetime.datetime.combine(cell, datetime.time())
        if not isinstance(cell, datetime.datetime) or (cell.tzinfo is not None) != zoned:
            return None
        seconds = (cell.toordinal() - EPOCH_DAY) * DAY_SECONDS + (cell.hour * 60 + cell.minute) * 60 + cell.second
        ahead = cell.utcoffset() or NO_TIME
    except (OverflowError, ValueError, NotImplementedError):
        return None
    nanoseconds = cell.microsecond * 1000 + getattr(cell, "nanosecond", 0)
    return None if ahead.microseconds else seconds - ahead.total_seconds() - origin + nanoseconds / 10**9


def plain_levels(cells: Sequence[Any], levels: Levels) -> list[float] | None:
    """The matrix entries of a categorical column. None if a cell needs a cast, or new levels may need a warning."""
    is_text, numbers = levels.kind == Kind.TEXT, []
    for cell in cells:
        cell_type, number = type(cell), np.nan
        if cell_type.__name__ in NULL_TYPES or (cell_type is float and cell != cell):
            pass
        elif not (cell_type is str if is_text else levels.kind == Kind.NUMBERS and _is_exact_number(cell)):
            return None
        elif (number := levels.exact.get(cell, UNSEEN)) == UNSEEN:
            if cell_type is float or len(cells) >= FEWEST_NEW_ROWS:
                return None
            if not is_text or (number := levels.find_respelt(cell)) == UNSEEN:
                number = levels.other
        numbers.append(number)
    return numbers


def _is_exact_number(cell: Any) -> bool:
    return type(cell) is float or (type(cell) in (int, bool) and abs(cell) < EXACT_INTEGERS)
