"""Writing values into the gaps of a table, and giving it back as the kind of table that it was."""

from typing import Any

import numpy as np

from .columns import Column, exceeds_float64, is_wide_integer
from .containers import Table, to_host
from .grids import GpuGrid, Grid, device_of
from .matrix import FLOAT64
from .schema import Schema


def fill_gaps(schema: Schema, table: Table, gaps: np.ndarray, filled: np.ndarray) -> Any:
    """A host copy of the table that has, where `gaps` is true, the values that the matrix `filled` stands for."""
    cells, columns = table.cells(None), {}
    for feature in np.flatnonzero(gaps.any(axis=0)).tolist():
        with device_of(cells):
            column = cells[feature] if isinstance(cells, list) else cells.column(feature)
        values = schema.values_of(feature, filled[gaps[:, feature], feature])
        columns[feature] = _fill(column, gaps[:, feature], values, schema.n_levels[feature] > 0)
    if isinstance(table.source, Grid | GpuGrid):
        data = to_host(table.source.data)
        result = data.astype(np.result_type(data.dtype, *{values.dtype for values in columns.values()}))
    elif isinstance(table.source, np.ndarray):
        result = np.array(table.source, None if table.source.dtype.kind in "mM" else object)
    else:
        from .filled_frames import with_columns

        return with_columns(table.source, columns)
    for feature, values in columns.items():
        # Through a list, a date stays a date in an array of objects.
        inserted = values[gaps[:, feature]]
        result[gaps[:, feature], feature] = list(inserted) if inserted.dtype.kind in "mM" else inserted
    return result


def _fill(column: Column, gaps: np.ndarray, values: np.ndarray, are_levels: bool) -> np.ndarray:
    """The column's own type is kept unless it could not hold the values, and a float could hold the column."""
    present = column.values[~gaps] if column.codes is None else column.values[column.codes[~gaps]]
    dtype = present.dtype if len(present) or present.dtype.kind == values.dtype.kind else values.dtype
    if dtype.kind in "biu" and not (is_wide_integer(dtype) and len(present) and exceeds_float64(present)):
        dtype = dtype if (are_levels or dtype.kind == "b") and (values.astype(dtype) == values).all() else FLOAT64
    result = np.empty(len(gaps), dtype)
    result[gaps] = values
    if len(present):
        result[~gaps] = present
    return result
