"""Finding the schema of a training table."""

from typing import Any

import numpy as np

from .columns import Column, Kind, find_origin, level_keys
from .containers import open_table
from .grids import device_of
from .matrix import MAX_LEVELS, Matrix
from .names import chosen_features, column_label
from .schema import Schema


def learn(X: Any, categorical_features: Any = "from_dtype", keep: np.ndarray | None = None) -> tuple[Schema, Matrix]:
    """Find the schema of a table, and convert the table.

    Parameters
    ----------
    X : table
        An array, a sparse matrix, a list of rows or a data frame.
    categorical_features : "from_dtype", None, or names, indices or a mask
        The columns whose values have no order.
    keep : ndarray of bool, optional
        The rows to use. The others leave no trace in the schema or the matrix.
    """
    table = open_table(X)
    n_features = table.shape[1]
    chosen = chosen_features(categorical_features, table.names, n_features)
    cells = table.cells(keep)
    kinds, origins = np.zeros(n_features, np.uint8), np.zeros(n_features)
    levels: dict[int, list[Any]] = {}

    def study(feature: int, column: Column) -> Column:
        kinds[feature] = kind = column.kind()
        if kind == Kind.NOTHING:
            return column
        if column.categorical if chosen is None else feature in chosen:
            column = column.factorised()
            levels[feature] = _sorted_levels(column, column_label(table.names, feature))
        elif kind == Kind.TEXT:
            raise ValueError(
                f"X has text in {column_label(table.names, feature)}, which categorical_features leaves out. List "
                'it there, use categorical_features="from_dtype", or convert it to numbers.'
            )
        else:
            origins[feature] = find_origin(column)
        return column

    with device_of(cells):
        if isinstance(cells, list):
            cells = [study(feature, column) for feature, column in enumerate(cells)]
        else:
            for feature in sorted(chosen or ()):
                study(feature, cells.distinct(feature)[0])
            for feature in set(cells.huge_features()).difference(chosen or ()):
                study(feature, cells.column(feature))
    schema = Schema(table.names, kinds, origins, levels, table.labels)
    return schema, schema.convert(cells)


def _sorted_levels(column: Column, label: str) -> list[Any]:
    values = column.used_values()
    n_levels = len(set(values) if values.dtype == object else values)  # only text can repeat once factorised
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"X has {n_levels:,} levels in {label}, and at most {MAX_LEVELS:,} are supported. Drop the column if it "
            "is an identifier, merge its rare levels, or convert it to numbers."
        )
    keys = set(level_keys(values))
    if values.dtype.kind in "bf":  # so that True, 1 and 1.0 give the same schema
        keys = {int(key) if key % 1 == 0 else key for key in keys}
    return sorted(keys)
