"""Finding the schema of a training table."""

from typing import Any, NamedTuple

import numpy as np

from .columns import Column, Kind, find_origin, level_keys
from .containers import open_table
from .grids import device_of
from .matrix import MAX_LEVELS, Matrix
from .names import chosen_features, column_label
from .schema import Schema


class Finding(NamedTuple):
    """What the schema keeps of one column."""

    kind: Kind
    origin: float = 0.0
    levels: list[Any] | None = None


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
    findings: dict[int, Finding] = {}

    def study(feature: int, column: Column) -> Column:
        findings[feature], column = study_column(column, feature, chosen, table.names)
        return column

    with device_of(cells):
        if isinstance(cells, list):
            cells = [study(feature, column) for feature, column in enumerate(cells)]
        else:
            for feature in sorted(chosen or ()):
                study(feature, cells.distinct(feature)[0])
            for feature in set(cells.huge_features()).difference(chosen or ()):
                study(feature, cells.column(feature))
    schema = schema_of(findings, n_features, table.names, table.labels)
    return schema, schema.convert(cells)


def has_levels(column: Column, feature: int, chosen: set[int] | None) -> bool:
    return column.categorical if chosen is None else feature in chosen


def study_column(
    column: Column, feature: int, chosen: set[int] | None, names: list[str] | None
) -> tuple[Finding, Column]:
    """Also returns the column, in the form that is quickest to convert."""
    kind = column.kind()
    if kind == Kind.NOTHING:
        return Finding(kind), column
    if has_levels(column, feature, chosen):
        column = column.factorised()
        return Finding(kind, levels=_sorted_levels(column, column_label(names, feature))), column
    if kind == Kind.TEXT:
        raise ValueError(
            f"X has text in {column_label(names, feature)}, which categorical_features leaves out. List "
            'it there, use categorical_features="from_dtype", or convert it to numbers.'
        )
    return Finding(kind, find_origin(column)), column


def schema_of(
    findings: dict[int, Finding], n_features: int, names: list[str] | None, labels: list[int] | None
) -> Schema:
    """A feature with no finding holds plain numbers."""
    kinds, origins, levels = np.zeros(n_features, np.uint8), np.zeros(n_features), {}
    for feature, finding in findings.items():
        kinds[feature], origins[feature] = finding.kind, finding.origin
        if finding.levels is not None:
            levels[feature] = finding.levels
    return Schema(names, kinds, origins, levels, labels)


def check_level_count(n_levels: int, label: str, counted: str = "") -> None:
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"X has {counted}{n_levels:,} levels in {label}, and at most {MAX_LEVELS:,} are supported. Drop the column "
            "if it is an identifier, merge its rare levels, or convert it to numbers."
        )


def _sorted_levels(column: Column, label: str) -> list[Any]:
    values = column.used_values()
    # Only text can repeat once factorised.
    check_level_count(len(set(values) if values.dtype == object else values), label)
    keys = set(level_keys(values))
    if values.dtype.kind in "bf":  # so that True, 1 and 1.0 give the same schema
        keys = {int(key) if key % 1 == 0 else key for key in keys}
    return sorted(keys)
