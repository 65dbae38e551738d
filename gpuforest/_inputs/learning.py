"""Finding the schema of a training table."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np

from .arrays import device_of
from .columns import Column, Kind, ZoneError, find_origin
from .containers import column_at, open_table
from .doubtful_text import doubt_of_distinct, vet_plain_text
from .levels import Levels, count_levels, examples, learn_levels
from .matrix import Matrix
from .names import Labels, chosen_features, column_label
from .schema import Schema
from .schema_state import Fields
from .spellings import NUMBER, as_spelt, strays
from .warm_start import check_same_columns, check_same_levels, lasting_schema


class ColumnInfo(NamedTuple):
    """What the schema keeps of one column."""

    kind: Kind
    origin: float = 0.0
    levels: Levels | None = None
    zoned: bool = False
    warning: str | None = None  # for the user, who may be on another machine


def learn(
    X: Any, categorical_features: Any = "from_dtype", keep: np.ndarray | None = None, earlier: Schema | None = None
) -> tuple[Schema, Matrix]:
    """Find the schema of a table, and convert the table.

    Parameters
    ----------
    X : table
        An array, a sparse matrix, a list of rows or a data frame.
    categorical_features : "from_dtype", None, or names, indices or a mask
        The columns whose values have no order.
    keep : ndarray of bool, optional
        The rows to use. The others leave no trace in the schema or the matrix.
    earlier : Schema, optional
        In a warm start, what the earlier trees read by. Only its empty columns are learned.
    """
    table = open_table(X)
    n_features = table.shape[1]
    check_same_columns(earlier, n_features, table.names, table.labels)
    chosen = chosen_features(categorical_features, table.names, n_features)
    cells, levelled = table.cells(keep), known_categorical(chosen, earlier)
    infos: dict[int, ColumnInfo] = {}

    def study(feature: int, column: Column) -> Column:
        infos[feature], column = study_column(column, feature, chosen, table.names, earlier)
        return column

    with device_of(cells):
        if isinstance(cells, list):
            for feature, column in enumerate(cells):
                if isinstance(column, Column) or feature in levelled:
                    cells[feature] = study(feature, column_at(cells, feature))
        else:
            for feature in sorted(levelled):
                study(feature, cells.distinct(feature)[0])
            for feature in set(cells.huge_features()) - levelled:
                study(feature, cells.column(feature))
    schema = schema_of(infos, n_features, table.names, table.labels, earlier)
    return schema, schema.convert(cells)


def known_categorical(chosen: set[int] | None, earlier: Schema | None) -> set[int]:
    """The features that are categorical whatever their type."""
    return set(chosen or ()).union(() if earlier is None else earlier.fields.levels)


def study_column(
    column: Column, feature: int, chosen: set[int] | None, names: list[str] | None, earlier: Schema | None
) -> tuple[ColumnInfo, Column]:
    """Also returns the column, in the form that is quickest to convert."""
    if earlier is not None and earlier.kind(feature) != "nothing":
        check_same_levels(earlier, feature, column, chosen)
        return ColumnInfo(Kind.NOTHING), column
    kind, label = column.kind(), column_label(names, feature)
    is_declared = column.categorical if chosen is None else feature in chosen
    if kind == Kind.TEXT and not is_declared:
        try:
            column = as_spelt(column)
        except ZoneError as error:
            raise ValueError(f"Cannot read {label}: {error}") from None
        kind = column.kind()
    if kind == Kind.NOTHING:
        return ColumnInfo(kind), column
    if not is_declared and kind != Kind.TEXT:
        return ColumnInfo(kind, find_origin(column), zoned=column.zoned), column
    column = column.factorised()
    if not (rows := count_levels(column)):
        return ColumnInfo(Kind.NOTHING), column
    if not is_declared and chosen is not None:
        example = examples(itertools.islice(itertools.chain(strays(NUMBER, rows), rows), 1))
        raise ValueError(
            f"X has text in {label}, which categorical_features leaves out, such as {example}. List it there, use "
            'categorical_features="from_dtype", or convert it to numbers.'
        )
    warning = None if is_declared else vet_plain_text(rows, label)
    if kind == Kind.TEXT:
        warning = warning or doubt_of_distinct(rows, label)
    return ColumnInfo(kind, 0.0, learn_levels(rows, kind), column.zoned, warning), column


def schema_of(
    infos: dict[int, ColumnInfo],
    n_features: int,
    names: list[str] | None,
    labels: Labels | None,
    earlier: Schema | None,
) -> Schema:
    """The schema that new trees read rows by. A feature with no entry holds plain numbers."""
    kinds, origins, levels, zoned = np.zeros(n_features, np.uint8), np.zeros(n_features), {}, {}
    for feature, info in infos.items():
        kinds[feature], origins[feature] = info.kind, info.origin
        if info.levels is not None:
            levels[feature] = info.levels
        if info.kind == Kind.DATES:
            zoned[feature] = info.zoned
        if info.warning:
            warnings.warn(info.warning, stacklevel=2)
    return lasting_schema(earlier, Schema(Fields(names, kinds, origins, levels, labels, zoned)))
