"""X as pieces of rows on the cluster, and y and the weights as arrays on the client."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask import is_dask_collection
from dask.base import collections_to_expr
from dask.dataframe.dask_expr import new_collection
from dask.utils import key_split

from gpuforest_kernels.cpu.runtime import spans

from .._inputs import to_host
from .._inputs.containers import open_table
from .._inputs.matrix import check_shape
from .._inputs.pieces import cut_rows
from ._tasks import Tasks

# A table in memory is cut into pieces of at most this many cells, and into one for each thread at least.
PIECE_CELLS = 1 << 23
# The tasks whose rows arrive in an order that varies from one run to the next.
SHUFFLES = ("shuffle-transfer", "hash-join-transfer")


class Header(NamedTuple):
    n_features: int
    names: list[str] | None
    labels: list[int] | list[str] | None


class Piece(NamedTuple):
    """A partition of X that has rows of non-zero weight. Its futures reach a task as their results."""

    table: Any
    keep: Any  # which rows those are, unless all rows of X are
    first: int  # its place among those rows
    end: int


def in_whole_rows(X: da.Array) -> da.Array:
    """The array with a single chunk along each axis but the first."""
    if np.isnan(X.shape[1:]).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def _shuffles(collection: Any) -> frozenset[Any]:
    return frozenset(key for key in collection.__dask_graph__() if key_split(key) in SHUFFLES)


def _parts(inputs: list[Any]) -> list[list[Any]]:
    """The delayed partitions of each input, or none for one in memory."""
    lazy = {place: data for place, data in enumerate(inputs) if is_dask_collection(data)}
    for data in lazy.values():
        if not isinstance(data, da.Array | dd.DataFrame | dd.Series):
            raise TypeError(f"Expected a Dask array, frame or series, or data in memory. Got {type(data).__name__}.")
    if frames := {place: data for place, data in lazy.items() if not isinstance(data, da.Array)}:
        # Optimised one by one, X and y would each get their own run of a merge or a sort, and so their own row order.
        together = collections_to_expr(list(frames.values())).optimize()
        lazy.update(zip(frames, map(new_collection, together), strict=True))
    if len(set(map(_shuffles, lazy.values())) - {frozenset()}) > 1:
        warnings.warn(
            "X, y and the weights come from separate runs of a shuffle, sort or merge, so their rows may not match. "
            "Pass them as Dask frames and series, or persist() the frame before you make arrays of it.",
            stacklevel=7,
        )
    parts: list[list[Any]] = [[] for _ in inputs]
    for place, data in lazy.items():
        is_frame = place in frames
        parts[place] = (
            data.to_delayed(optimize_graph=False) if is_frame else list(in_whole_rows(data).to_delayed().flat)
        )
    return parts


def cut_table(X: Any, n_threads: int) -> Iterator[tuple[Any, int]]:
    """The pieces of a table in memory, and their rows."""
    table = open_table(X)
    n_rows, n_features = table.shape
    for first, end in spans(n_rows, min(PIECE_CELLS // n_features, -(-n_rows // n_threads))):
        yield cut_rows(table, first, end), end - first


def _survey(piece: Any) -> tuple[int, Header | None]:
    if len(piece.shape) == 2 and piece.shape[0] == 0:
        return 0, None
    table = open_table(piece)
    return table.shape[0], Header(table.shape[1], table.names, table.labels)


def _join_vectors(parts: list[np.ndarray]) -> np.ndarray:
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    # NumPy would turn numbers into text beside strings.
    kinds = {part.dtype.kind for part in parts}
    return np.concatenate(parts, dtype=object if len(kinds) > 1 and not kinds <= set("biuf") else None)


class Partitions:
    """It computes the inputs once, and holds on to those partitions of X that have rows."""

    def __init__(self, tasks: Tasks, X: Any, y: Any, sample_weight: Any) -> None:
        self._tasks = tasks
        parts = _parts([X, y, sample_weight])
        # In one graph, so that what they have in common is computed once.
        futures = iter(tasks.compute([part for some in parts for part in some]))
        tables, *vectors = ([next(futures) for _ in some] for some in parts)
        tables = tables or [tasks.put(table) for table, _ in cut_table(X, tasks.n_threads())]
        surveys = tasks.gather([tasks.submit(_survey, table) for table in tables])
        self.tables = [table for table, (n_rows, _) in zip(tables, surveys, strict=True) if n_rows]
        self._bounds = np.cumsum([0, *(n_rows for n_rows, _ in surveys if n_rows)]).tolist()
        self.n_rows, headers = self._bounds[-1], [header for _, header in surveys if header]
        check_shape((self.n_rows, headers[0].n_features if headers else X.shape[1]))
        self.header: Header = headers[0]
        if any(header != self.header for header in headers):
            raise ValueError("The partitions of X do not all have the same columns in the same order.")
        self.y, self.sample_weight = (
            _join_vectors(tasks.gather([tasks.submit(to_host, part) for part in some])) if some else data
            for data, some in zip((y, sample_weight), vectors, strict=True)
        )

    def pieces(self, keep: np.ndarray | None) -> list[Piece]:
        pieces: list[Piece] = []
        for table, first, end in zip(self.tables, self._bounds, self._bounds[1:], strict=False):
            if keep is None:
                pieces.append(Piece(table, None, first, end))
            elif n_kept := int(keep[first:end].sum()):
                start = pieces[-1].end if pieces else 0
                pieces.append(Piece(table, self._tasks.put(keep[first:end]), start, start + n_kept))
        return pieces
