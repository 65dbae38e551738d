"""Learning a table that is held in pieces of rows.

A column's entry in the schema and its codes depend only on its distinct values. So each piece reports those, and their
union stands for the column.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.rules.codes import TAIL
from gpuforest_kernels.rules.draws import MIX_1, MIX_2
from gpuforest_kernels.tables import MAX_CODES

from .columns import KIND_OF_DTYPE, Column, Kind
from .containers import Table, open_table, to_host
from .grids import GpuGrid, Grid, SparseSlices, device_of
from .learning import Finding, check_level_count, has_levels, study_column
from .matrix import FLOAT64, Matrix, float_type
from .names import column_label
from .objects import as_objects
from .schema import Schema

# A sketch of a column keeps this many of its distinct values, and both its tails. That is more than there are codes.
SKETCH_VALUES = MAX_CODES + 1


class Reading(NamedTuple):
    """How to read the columns."""

    names: list[str] | None
    chosen: set[int] | None  # as `chosen_features` gives them
    sketched: bool  # whether a sample of a long column's distinct values will do


class Distinct(NamedTuple):
    """One column of some rows."""

    values: np.ndarray  # each present value once, ascending unless they are text
    any_missing: bool
    categorical: bool  # by its type
    in_grid: bool  # in a grid, a column holds numbers even if all are missing

    def column(self) -> Column:
        return Column(self.values, np.arange(-self.any_missing, len(self.values)), self.categorical)


def cut_rows(table: Table, first: int, end: int) -> Any:
    """Some rows of a table in a container that can be pickled."""
    with device_of(table.source):
        source = table.rows(first, end).source
    if isinstance(source, GpuGrid):
        return to_host(source.data)
    if not isinstance(source, Grid):
        return source if isinstance(source, np.ndarray) else source.to_native()
    if isinstance(source.data, SparseSlices):
        return source.data.form("csr")
    return source.data if source.mask is None else np.ma.MaskedArray(source.data, source.mask)


def distinct_values(piece: Any, keep: np.ndarray | None, reading: Reading) -> list[Distinct]:
    table = open_table(piece)
    cells, found = table.cells(keep), []
    for feature in range(table.shape[1]):
        with device_of(cells):
            column = cells[feature] if isinstance(cells, list) else cells.column(feature)
        if column.codes is None:
            missing = column.values != column.values
            values = column.values[~missing] if missing.any() else column.values
        else:
            missing, values = column.codes < 0, column.used_values()
        everything = Distinct(values, bool(missing.any()), column.categorical, not isinstance(cells, list))
        found.append(_without_repeats(everything, feature, reading))
    return found


def merge_distinct(by_piece: list[list[Distinct]], features: range, reading: Reading) -> list[Distinct]:
    """Each piece has an entry for each of the features."""
    merged = []
    for feature, parts in zip(features, zip(*by_piece, strict=True), strict=True):
        # A piece in which a column is empty may give it any type.
        vectors = [part.values for part in parts if len(part.values)] or [parts[0].values]
        if len(kinds := {KIND_OF_DTYPE[vector.dtype.kind] for vector in vectors}) > 1:
            raise TypeError(
                f"Cannot read {column_label(reading.names, feature)}: its partitions mix "
                f"{' and '.join(kind.name.lower() for kind in sorted(kinds))}. Convert it to one type."
            )
        any_missing, categorical = any(part.any_missing for part in parts), any(part.categorical for part in parts)
        union = Distinct(np.concatenate(vectors), any_missing, categorical, all(part.in_grid for part in parts))
        merged.append(_without_repeats(union, feature, reading))
    return merged


def _without_repeats(distinct: Distinct, feature: int, reading: Reading) -> Distinct:
    if distinct.values.dtype == object:
        values = as_objects(dict.fromkeys(distinct.values))
    else:
        values = np.sort(distinct.values)
        values = np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
    column = Column(values, categorical=distinct.categorical)
    if has_levels(column, feature, reading.chosen):
        check_level_count(len(values), column_label(reading.names, feature), "at least ")
    elif values.dtype == object:
        values = values[:1]  # enough to refuse the column
    elif reading.sketched and len(values) > SKETCH_VALUES:
        values = _sketch(values)
    return distinct._replace(values=values)


def _sketch(ascending: np.ndarray) -> np.ndarray:
    """The tails, and the values with the lowest hashes. A sketch of sketches is then the sketch of the whole."""
    kind = ascending.dtype.kind
    hashes = (ascending.astype(FLOAT64) + 0.0 if kind == "f" else ascending.astype(np.int64)).view(np.uint64)
    for shift, factor in ((30, MIX_1), (27, MIX_2)):
        hashes = (hashes ^ hashes >> np.uint64(shift)) * factor
    kept = hashes <= np.partition(hashes, SKETCH_VALUES - 1)[SKETCH_VALUES - 1]
    kept[: TAIL + 1] = kept[-TAIL - 1 :] = True
    return ascending[kept]


def study_distinct(merged: list[Distinct], features: range, reading: Reading) -> dict[int, Finding]:
    findings = {}
    for feature, distinct in zip(features, merged, strict=True):
        finding = study_column(distinct.column(), feature, reading.chosen, reading.names)[0]
        if not (finding.kind == Kind.NOTHING and distinct.in_grid and feature not in (reading.chosen or ())):
            findings[feature] = finding
    return findings


def as_matrix(distinct: Distinct, feature: int, schema: Schema) -> Matrix:
    """A matrix of one column, which has the same codes as the whole of that feature."""
    numbers = schema._numbers(feature, distinct.column())
    dtype = float_type(numbers.dtype)
    return Matrix(numbers.astype(dtype, copy=False)[:, None], dtype, None)
