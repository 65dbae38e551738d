"""A short cut for the few rows of a request to a served model.

ReadOptions a `Column` has a fixed cost of tens of microseconds, and a cell as a Python object costs far less. Only the
commonest cells are read here. Any other, and so every error, is left to its column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .columns import EXACT_INTEGERS, Kind
from .containers import InputTable
from .levels import FEWEST_NEW_ROWS, Levels
from .matrix import UNSEEN
from .objects import NULL_TYPES

MOST_CELLS = 512


def as_lists(table: InputTable) -> list[Sequence[Any]] | None:
    """The cells of a small frame or array of objects, column by column. None for any other table.

    A column may come with no cells, and is then left to be read in full.
    """
    source = table.source
    if table.shape[0] * table.shape[1] > MOST_CELLS:
        return None
    if isinstance(source, np.ndarray):
        return source.T.tolist() if source.dtype == object else None
    if not hasattr(source, "implementation"):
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
