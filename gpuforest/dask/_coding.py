"""Finding one schema and one set of bins for all the partitions, and coding each partition where it lies."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from gpuforest_kernels.arrays import MAX_CODES, NARROW_CODES
from gpuforest_kernels.host.bins import Bins, bins_of, column_stride
from gpuforest_kernels.jit.threads import spans

from .._inputs import Schema, to_host
from .._inputs.learning import known_categorical, schema_of
from .._inputs.partitioned import (
    Distinct,
    ReadOptions,
    as_matrix,
    distinct_values,
    features_of_objects,
    merge_distinct,
    study_distinct,
)
from .._inputs.warm_start import check_same_columns
from ._partitions import Header, Partition
from ._tasks import Tasks, received, worker_execution

# One task merges the distinct values of as many columns as have this many cells.
MERGED_CELLS = 1 << 23


class Block(NamedTuple):
    """Coded rows as they travel: each column in as few bytes as its codes need."""

    narrow: np.ndarray  # uint8 (features with at most NARROW_CODES codes, rows)
    wide: np.ndarray  # uint16 (the other features, rows)
    low: np.ndarray  # as `CodedMatrix.low`
    targets: np.ndarray  # (outputs, rows)

    def take(self, rows: np.ndarray) -> "Block":
        return Block(*(array.take(rows, axis=1) for array in self))


class Rows(NamedTuple):
    """Coded rows as trees are grown on them."""

    codes: np.ndarray  # as `CodedMatrix.wide`
    low: np.ndarray
    targets: np.ndarray


def join_blocks(blocks: list[Block], bins: Bins) -> Rows:
    targets, is_wide = np.concatenate([block.targets for block in blocks], axis=1), bins.n_codes > NARROW_CODES
    codes, first = np.zeros((len(is_wide), column_stride(targets.shape[1])), np.uint16), 0
    for block in blocks:
        end = first + block.targets.shape[1]
        codes[is_wide, first:end], codes.view(np.uint8)[~is_wide, first:end] = block.wide, block.narrow
        first = end
    return Rows(codes, np.concatenate([block.low for block in blocks], axis=1), targets)


class Columns:
    """The distinct values of every column, held on the cluster a few columns together."""

    def __init__(
        self, tasks: Tasks, partitions: list[Partition], header: Header, options: ReadOptions, earlier: Schema | None
    ) -> None:
        """`earlier` is the schema of a warm start."""
        check_same_columns(earlier, *header)
        by_type = tasks.gather([tasks.submit(features_of_objects, partition.unchecked) for partition in partitions])
        options = options._replace(counted=frozenset(known_categorical(options.chosen, earlier).union(*by_type)))
        self._tasks, self._kept, self._header, self._options, self._earlier = (
            tasks,
            partitions,
            header,
            options,
            earlier,
        )
        n_threads, longest = tasks.n_threads(), MERGED_CELLS // partitions[-1].end
        if options.subsampled:
            longest = max(longest, MERGED_CELLS // (16 * MAX_CODES))
        self._spans = [range(*span) for span in spans(header.n_features, min(longest, header.n_features // n_threads))]
        cuts = [slice(span.start, span.stop) for span in self._spans]
        by_partition = [
            tasks.split(tasks.submit(_distinct_values, partition, options), cuts) for partition in partitions
        ]
        self._merged = [
            tasks.fold(merge_distinct, list(parts), span, options)
            for span, parts in zip(self._spans, zip(*by_partition, strict=True), strict=True)
        ]

    def _each_span(self, function: Any, *arguments: Any) -> list[Future]:
        return [self._tasks.submit(function, *pair, *arguments) for pair in zip(self._merged, self._spans, strict=True)]

    def schema(self) -> Schema:
        by_span = self._tasks.gather(self._each_span(study_distinct, self._options, self._tasks.put(self._earlier)))
        infos = {feature: each for some in by_span for feature, each in some.items()}
        return schema_of(infos, *self._header, self._earlier)

    def code(self, schema: Future, targets: list[Future], device: str, work: float) -> tuple[Future, list[Future]]:
        """The bins, and a block for each partition."""
        tasks, subsampled = self._tasks, self._options.subsampled
        bins = tasks.submit(_join_bins, self._each_span(_find_bins, schema, device, work))
        results = [
            tasks.submit(_code_partition, partition, own, schema, bins, subsampled, device, work)
            for partition, own in zip(self._kept, targets, strict=True)
        ]
        blocks, tops = zip(*(tasks.split(result, range(2)) for result in results), strict=True)
        return tasks.submit(_with_tops, bins, tasks.fold(_highest, list(tops))) if subsampled else bins, list(blocks)


def _distinct_values(partition: Partition, options: ReadOptions) -> list[Distinct]:
    return distinct_values(partition.table(), partition.keep, options)


def _find_bins(merged: list[Distinct], features: range, schema: Schema, device: str, work: float) -> Bins:
    execution, parts = worker_execution(device, work), []
    with execution.entered():
        for feature, distinct in zip(features, merged, strict=True):
            matrix = as_matrix(distinct, feature, schema)
            coded = execution.back_end.encode(matrix.values, matrix.dtype, np.zeros(1, int), 1)
            parts.append(bins_of(coded, execution.back_end.to_host))
    return _join_bins(parts)


def _join_bins(parts: list[Bins]) -> Bins:
    return Bins(*map(np.concatenate, zip(*parts, strict=True)))


def _code_partition(
    partition: Partition,
    targets: np.ndarray,
    schema: Schema,
    bins: Bins,
    subsampled: bool,
    device: str,
    work: float,
) -> tuple[Block, np.ndarray]:
    """Also gives, if the bins come from samples, each code's highest value in each column whose values share codes."""
    matrix, bins = schema.read(partition.table(), partition.keep), received(bins)
    execution, n_rows = worker_execution(device, work, matrix.gpu), matrix.values.shape[0]
    with execution.entered():
        codes, low = execution.back_end.recode(execution.take(matrix).values, matrix.dtype, bins)
    shared = np.flatnonzero(subsampled & (bins.low_bits > 0)).tolist()
    tops = np.full((len(shared), MAX_CODES + 1), -np.inf, matrix.dtype)
    for feature, top in zip(shared, tops, strict=True):
        values = to_host(matrix.values[:, feature : feature + 1])[:, 0].astype(matrix.dtype)
        with np.errstate(invalid="ignore"):
            np.maximum.at(top, codes[feature, :n_rows], values)
    if subsampled:
        low[:] = 0  # A sample has no ranks for the values within a code.
    is_wide = bins.n_codes > NARROW_CODES
    return Block(codes.view(np.uint8)[~is_wide, :n_rows], codes[is_wide, :n_rows], low, targets), tops[:, :MAX_CODES]


def _highest(tops: list[np.ndarray]) -> np.ndarray:
    return reduce(np.maximum, tops)


def _with_tops(bins: Bins, tops: np.ndarray) -> Bins:
    """A value that a sample missed may be a common one, and thresholds must send it where its code went."""
    values = bins.values.copy()
    for feature, top in zip(np.flatnonzero(bins.low_bits), tops, strict=True):
        start, n_codes = bins.value_starts()[feature], bins.missing_code[feature]
        values[start + 1 : start + 2 * n_codes : 2] = top[:n_codes] + 0.0
    return bins._replace(values=values)
