"""X as pieces of rows on the cluster, and y and the weights as arrays on the client."""

from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask import is_dask_collection
from distributed import Future

from gpuforest_kernels.cpu.runtime import spans

from .._inputs import to_host
from .._inputs.containers import open_table
from .._inputs.matrix import check_shape
from .._inputs.pieces import cut_rows
from ._tasks import Tasks

# A table in memory is cut into pieces of at most this many cells, and into one for each thread at least.
PIECE_CELLS = 1 << 23


class Header(NamedTuple):
    n_features: int
    names: list[str] | None
    labels: list[int] | None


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


def _parts(collection: Any) -> list[Any]:
    if isinstance(collection, da.Array):
        return in_whole_rows(collection).to_delayed().ravel().tolist()
    if not isinstance(collection, dd.DataFrame | dd.Series):
        raise TypeError(f"Expected a Dask array, frame or series, or data in memory. Got {type(collection).__name__}.")
    return collection.to_delayed()


def put_table(tasks: Tasks, X: Any) -> list[tuple[Future, int]]:
    """The pieces of a table in memory, and their rows."""
    table = open_table(X)
    n_rows, n_features = table.shape
    longest = min(PIECE_CELLS // n_features, -(-n_rows // sum(tasks.workers().values())))
    return [(tasks.put(cut_rows(table, first, end)), end - first) for first, end in spans(n_rows, longest)]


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
        parts = [_parts(data) if is_dask_collection(data) else [] for data in (X, y, sample_weight)]
        # In one graph, so that what they have in common is computed once.
        futures = iter(tasks.compute([part for some in parts for part in some]))
        tables, *vectors = ([next(futures) for _ in some] for some in parts)
        tables = tables or [table for table, _ in put_table(tasks, X)]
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
