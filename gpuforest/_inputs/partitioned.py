"""Learning a table that is held in partitions of rows.

A column's entry in the schema and its codes depend only on its distinct values. So each partition reports those, and
their union stands for the column.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import MAX_CODES
from gpuforest_kernels.rules.draws import MIX_1, MIX_2

from .arrays import GpuArray, HostArray, SparseSlices, device_of
from .columns import KIND_OF_DTYPE, Column, Kind, as_objects
from .containers import InputTable, column_at, open_table, to_host
from .learning import ColumnInfo, study_column
from .matrix import FLOAT64, Matrix, float_type
from .names import column_label
from .objects import distinct_objects
from .schema import Schema

# A sample of a column keeps this many of its distinct values, and both its tails. That makes two values for each code.
TAIL = 4096
SAMPLED_VALUES = 2 * (MAX_CODES - TAIL)


class ReadOptions(NamedTuple):
    """How to read the columns."""

    names: list[str] | None
    chosen: set[int] | None  # as `chosen_features` gives them
    subsampled: bool  # whether a sample of a long column's distinct values will do
    # The features that may have levels, since they are chosen or because of their type in some partition.
    counted: frozenset[int] = frozenset()


class Distinct(NamedTuple):
    """One column of some rows."""

    values: np.ndarray  # each present value once, ascending unless they are text
    counts: np.ndarray | None  # the rows of each value, if the feature is counted
    any_missing: bool
    categorical: bool  # by its type
    zoned: bool
    in_array: bool  # in an array, a column holds numbers even if all are missing

    def column(self) -> Column:
        repeats = None if self.counts is None else np.append([0] * self.any_missing, self.counts)
        codes = np.arange(-self.any_missing, len(self.values))
        return Column(self.values, codes, self.categorical, self.zoned, repeats)


def cut_rows(table: InputTable, first: int, end: int) -> Any:
    """Some rows of a table in a container that can be pickled."""
    with device_of(table.source):
        source = table.rows(first, end).source
    if isinstance(source, GpuArray):
        return to_host(source.data)
    if not isinstance(source, HostArray):
        return source if isinstance(source, np.ndarray) else source.to_native()
    if isinstance(source.data, SparseSlices):
        return source.data.form("csr")
    return source.data if source.mask is None else np.ma.MaskedArray(source.data, source.mask)


def features_of_objects(partition: Any) -> set[int]:
    return open_table(partition).features_of_objects()


def distinct_values(partition: Any, keep: np.ndarray | None, options: ReadOptions) -> list[Distinct]:
    table = open_table(partition)
    cells, found = table.cells(keep), []
    for feature in range(table.shape[1]):
        column, counts = column_at(cells, feature), None
        if feature in options.counted:
            column = column.factorised()
            counts = column.value_counts()
            counts = counts[counts > 0]
        traits = column.any_missing(), column.categorical, column.zoned, not isinstance(cells, list)
        found.append(_without_repeats(Distinct(column.used_values(), counts, *traits), options))
    return found


def merge_distinct(by_partition: list[list[Distinct]], features: range, options: ReadOptions) -> list[Distinct]:
    """Each partition has an entry for each of the features."""
    merged = []
    for feature, parts in zip(features, zip(*by_partition, strict=True), strict=True):
        # A partition in which a column is empty may give it any type.
        filled = [part for part in parts if len(part.values)] or [parts[0]]
        values, zoned = _join(filled, column_label(options.names, feature))
        counts = np.concatenate([part.counts for part in filled]) if feature in options.counted else None
        any_missing, categorical = any(part.any_missing for part in parts), any(part.categorical for part in parts)
        union = Distinct(values, counts, any_missing, categorical, zoned, all(part.in_array for part in parts))
        merged.append(_without_repeats(union, options))
    return merged


def _join(parts: list[Distinct], label: str) -> tuple[np.ndarray, bool]:
    """The values as one column of all the rows would hold them, and whether its dates have a zone."""
    vectors = [part.values for part in parts]
    kinds = {KIND_OF_DTYPE[vector.dtype.kind] for vector in vectors}
    if len(kinds) > 1 and (Kind.TEXT not in kinds or Kind.DURATIONS in kinds):
        names = " and ".join(kind.name.lower() for kind in sorted(kinds))
        raise TypeError(f"Cannot read {label}: its partitions mix {names}. Convert it to one type.")
    zoned = any(part.zoned for part in parts)
    if zoned and any(_has_dates(part.values) and not part.zoned for part in parts):
        raise ValueError(f"Cannot read {label}: its partitions mix times with and without a time zone.")
    return np.concatenate(list(map(as_objects, vectors)) if len(kinds) > 1 else vectors), zoned


def _has_dates(values: np.ndarray) -> bool:
    return np.datetime64 in map(type, values) if values.dtype == object else values.dtype.kind == "M"


def _without_repeats(distinct: Distinct, options: ReadOptions) -> Distinct:
    if distinct.counts is None:
        values = np.sort(distinct.values)
        values = np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
        return distinct._replace(
            values=_subsample(values) if options.subsampled and len(values) > SAMPLED_VALUES else values
        )
    if distinct.values.dtype == object:
        values, places = distinct_objects(distinct.values)
    else:
        values, places = np.unique(distinct.values, return_inverse=True)
    return distinct._replace(values=values, counts=np.bincount(places, distinct.counts, len(values)).astype(np.int64))


def _subsample(ascending: np.ndarray) -> np.ndarray:
    """The tails, and the values with the lowest hashes. A sample of samples is then the sample of the whole."""
    kind = ascending.dtype.kind
    hashes = (ascending.astype(FLOAT64) + 0.0 if kind == "f" else ascending.astype(np.int64)).view(np.uint64)
    for shift, factor in ((30, MIX_1), (27, MIX_2)):
        hashes = (hashes ^ hashes >> np.uint64(shift)) * factor
    kept = hashes <= np.partition(hashes, SAMPLED_VALUES - 1)[SAMPLED_VALUES - 1]
    kept[:TAIL] = kept[-TAIL:] = True
    return ascending[kept]


def study_distinct(
    merged: list[Distinct], features: range, options: ReadOptions, earlier: Schema | None
) -> dict[int, ColumnInfo]:
    infos = {}
    for feature, distinct in zip(features, merged, strict=True):
        info = study_column(distinct.column(), feature, options.chosen, options.names, earlier)[0]
        if not (info.kind == Kind.NOTHING and distinct.in_array and feature not in (options.chosen or ())):
            infos[feature] = info
    return infos


def as_matrix(distinct: Distinct, feature: int, schema: Schema) -> Matrix:
    """A matrix of one column, which has the same codes as the whole of that feature."""
    numbers = schema.numbers(feature, distinct.column())
    if schema.n_levels[feature]:
        # A level's code is its number, also in a warm start whose rows lack some levels.
        numbers = np.append(numbers[np.isnan(numbers)], np.arange(schema.n_levels[feature], dtype=numbers.dtype))
    dtype = float_type(numbers.dtype)
    return Matrix(numbers.astype(dtype, copy=False)[:, None], dtype, None)
