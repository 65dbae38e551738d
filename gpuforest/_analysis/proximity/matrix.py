"""The lazy matrix of some rows' proximities to others."""

import math
from collections.abc import Callable
from functools import wraps
from numbers import Integral
from typing import Any, cast

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.rules.proximity import NOBODY

from ..._inputs import to_host
from .context import ALTERNATIVES
from .pairs import Pairing

# A result that passes through other memory on its way does so in chunks of about this many entries.
CHUNK_ENTRIES = 1 << 23
# The size of a sparse matrix is first judged from this many rows, and refused if it is clearly too large.
SAMPLED_ROWS = 256
SAMPLE_MARGIN = 2
# Rows that are more than this part of the columns meet too many of them to gain from leaving out the others.
FEW_ROWS_PART = 32


def on_its_device[Method: Callable[..., Any]](method: Method) -> Method:
    @wraps(method)
    def entered(self: "ProximityMatrix", *arguments: Any, **keywords: Any) -> Any:
        with self._context.execution.entered():
            return method(self, *arguments, **keywords)

    return cast(Method, entered)


def check_count(name: str, value: Any, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1 or (most and int(value) > most):
        wanted = "of at least 1" if most is None else f"from 1 to the number of rows, {most:,}"
        raise ValueError(f"{name} must be an integer {wanted}. Got {value!r}.")
    return int(value)


class ProximityMatrix:
    """The proximities of some rows to others, worked out as they are asked for. `Proximity.against` gives one.

    Index it as a NumPy array: `[rows]` is a dense block, and `[i, j]` one pair. `@` multiplies it by an array of shape
    (n_columns,) or (n_columns, k).

    Attributes
    ----------
    shape : tuple of int
    kind : str
    """

    ndim = 2
    dtype = np.dtype(np.float64)
    # NumPy must not build the matrix for `array @ proximity` or `array + proximity`.
    __array_ufunc__ = None

    def __init__(self, pairing: Pairing, held_on: int | None) -> None:
        self._pairing, self._context = pairing, pairing.context._replace(held_on=held_on)
        self.kind, self.shape = pairing.kind, (pairing.queries.n_rows, pairing.columns.n_rows)

    def __repr__(self) -> str:
        (rows, columns), device = self.shape, self._context.execution.name
        return f"<{type(self).__name__} of the kind {self.kind!r}, {rows:,} x {columns:,}, on {device}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        raise TypeError("A proximity matrix is not built unasked. Call toarray() or tocsr().")

    def __reduce__(self) -> Any:
        raise TypeError("A proximity matrix cannot be pickled. Save the forest and make it again, or call tocsr().")

    @on_its_device
    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if not 1 <= len(keys) <= 2:
            raise IndexError(f"A proximity matrix has two axes, and {len(keys)} were indexed.")
        rows = _positions(keys[0], self.shape[0])
        if len(keys) == 1:
            block = self._dense(rows.ravel()).reshape(*rows.shape, self.shape[1])
        else:
            columns = _positions(keys[1], self.shape[1])
            block = self._entries(rows, columns, crossed=any(isinstance(each, slice) for each in keys))
        return self._context.deliver(block) if block.ndim else float(block)

    def toarray(self) -> Array:
        """The dense matrix.

        Returns
        -------
        float64 array of shape `shape`

        Raises
        ------
        MemoryError
            At once, if it cannot fit.
        """
        return self[:]

    @on_its_device
    def tocsr(self) -> Any:
        """The proximities above zero.

        Returns
        -------
        scipy.sparse.csr_matrix of shape `shape`
            On the host, with sorted indices.

        Raises
        ------
        MemoryError
            If it cannot fit: at once, unless it comes close to fitting.
        """
        from scipy.sparse import csr_matrix

        context, xp, pairing = self._context, self._context.xp, self._pairing
        queries, pairs = pairing.queries.group_of, pairing.pairs
        starts = self._sparse_starts()
        indices = np.empty(starts[-1], np.int32 if starts[-1] < 2**31 else np.int64)
        values = np.empty(starts[-1])

        def work(part: slice) -> None:
            first, end = starts[part.start], starts[part.stop]
            own_starts = starts[part.start : part.stop + 1] - first
            found = xp.empty(end - first, np.int32), xp.empty(end - first)
            context.kernels.fill_sparse(pairs, queries[part], xp.asarray(own_starts), *found)
            block = csr_matrix((*map(context.to_host, found[::-1]), own_starts), (len(own_starts) - 1, self.shape[1]))
            block.sort_indices()
            indices[first:end], values[first:end] = block.indices, block.data

        longest = CHUNK_ENTRIES // max(int(np.diff(starts).max()), 1)
        context.each_span("Listing proximities", len(queries), pairs.most_visits, work, longest)
        return csr_matrix((values, indices, starts.astype(indices.dtype)), self.shape)

    @on_its_device
    def __matmul__(self, vectors: Any) -> Array:
        context, xp, pairing, n_columns = self._context, self._context.xp, self._pairing, self.shape[1]
        if context.execution.gpu is None or not isinstance(vectors, xp.ndarray):
            vectors = to_host(vectors)
        if vectors.ndim not in (1, 2) or len(vectors) != n_columns:
            raise ValueError(f"@ needs the shape ({n_columns},) or ({n_columns}, k). Got {vectors.shape}.")
        if vectors.dtype.kind not in "biuf":
            raise TypeError(f"@ needs real numbers, not {vectors.dtype}. For labels, use votes or one-hot columns.")
        columns = xp.asarray(vectors, np.float64, "C").reshape(n_columns, vectors.size // n_columns)
        by_group = pairing.product(context.kernels.sum_lists(pairing.columns.rows, columns))
        return context.deliver(by_group[pairing.queries.group_of].reshape(self.shape[0], *vectors.shape[1:]))

    @on_its_device
    def neighbors(self, k: int) -> tuple[Array, Array]:
        """Each row's `k` closest columns, closest first. Of equally close ones, the lower comes first.

        Parameters
        ----------
        k : int

        Returns
        -------
        indices : int64 array of shape (n_rows, k)
            -1 where a row has no more columns with a proximity above zero.
        proximities : float64 array of shape (n_rows, k)
            0 in those places.
        """
        indices, proximities = self._nearest(check_count("k", k))
        return self._context.deliver(indices), self._context.deliver(proximities)

    @on_its_device
    def votes(self, labels: Any, rows: Any = None) -> Array:
        """For each row, the label whose columns have the highest summed proximity to it, and the lowest of equals.

        Parameters
        ----------
        labels : array-like of int, of shape (n_columns,)
            From 0, or -1 for a column that abstains.
        rows : indices, mask or slice, optional
            The rows to vote on. By default all.

        Returns
        -------
        int64 array of shape (n_rows,)
            -1 for a row that meets no column with a label.
        """
        context, xp, pairing, labels = self._context, self._context.xp, self._pairing, to_host(labels)
        if labels.shape != self.shape[1:] or labels.dtype.kind not in "biu" or labels.min() < NOBODY:
            raise ValueError(f"labels must be {self.shape[1]:,} integers, from 0 up, or -1 to abstain.")
        chosen = _positions(slice(None) if rows is None else rows, self.shape[0])
        # Numbering the labels that occur keeps the sums few, however large the labels are.
        known, numbers = np.unique(np.append(labels.astype(np.int64), NOBODY), return_inverse=True)
        groups, places = np.unique(context.to_host(pairing.queries.group_of)[chosen], return_inverse=True)
        winners = pairing.votes(xp.asarray(groups), xp.asarray(numbers[:-1] - 1, np.int32), len(known))
        return context.deliver(known[context.to_host(winners) + 1][places].reshape(chosen.shape))

    @on_its_device
    def _narrowed(self) -> tuple["ProximityMatrix", np.ndarray] | None:
        """For the kind "gap": the columns that any row meets, as a matrix and as numbers, if they are few."""
        if len(self) * FEW_ROWS_PART > self.shape[1] or (narrowed := self._pairing.narrowed()) is None:
            return None
        return ProximityMatrix(narrowed[0], self._context.held_on), self._context.to_host(narrowed[1])

    def _nearest(self, k: int) -> tuple[Array, Array]:
        # Two arrays of 8 bytes an entry, which are copied once.
        self._context.require_memory(
            32 * self.shape[0] * k, f"The neighbours of {self.shape[0]:,} rows", "Ask for fewer."
        )
        indices, proximities = self._pairing.nearest(k)
        return indices[self._pairing.queries.group_of], proximities[self._pairing.queries.group_of]

    def _dense(self, rows: np.ndarray, title: str | None = "Filling the matrix") -> Array:
        """On the host, unless the job runs on a GPU and the input is on one."""
        context, xp, pairing, shape = self._context, self._context.xp, self._pairing, (len(rows), self.shape[1])
        what = f"A dense matrix of {shape[0]:,} x {shape[1]:,} proximities"
        context.require_memory(8 * shape[0] * shape[1], what, f"{ALTERNATIVES} tocsr() is smaller if leaves are small.")
        queries, pairs = pairing.queries.group_of[xp.asarray(rows)], pairing.pairs
        in_place = context.execution.gpu is None or context.held_on is not None
        result = (xp if in_place else np).zeros(shape)

        def work(part: slice) -> None:
            block = result[part] if in_place else xp.zeros(result[part].shape)
            context.kernels.fill_dense(pairs, queries[part], block)
            if not in_place:
                block.get(out=result[part])

        context.each_span(title, len(rows), pairs.most_visits + shape[1], work, 4 * CHUNK_ENTRIES // shape[1])
        return result

    def _entries(self, rows: np.ndarray, columns: np.ndarray, crossed: bool) -> np.ndarray:
        """Each of `rows` with each of `columns` if `crossed`, and otherwise pair by pair, as NumPy broadcasts them."""
        context, pairing, n_trees = self._context, self._pairing, self._pairing.queries.leaf_ids.n_trees
        if crossed:
            rows = rows.reshape(rows.shape + (1,) * columns.ndim)
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        context.require_memory(8 * np.prod(shape, dtype=float), f"A block of the shape {shape}", ALTERNATIVES, True)
        result = np.empty(math.prod(shape))
        is_block = rows.shape[1:] == (1,) and columns.shape[:-1] in [(), (1,)]
        if is_block and columns.size * n_trees > self.shape[1]:
            # Whole rows cost less than comparing so many columns' leaves.
            block = result.reshape(rows.size, columns.size)
            for first, end in spans(rows.size, CHUNK_ENTRIES // self.shape[1]):
                block[first:end] = context.to_host(self._dense(rows.ravel()[first:end], None)[:, columns.ravel()])
            return result.reshape(shape)

        pairs, indexes = pairing.pairs, ((pairing.queries, rows), (pairing.columns, columns))

        def work(part: slice) -> None:
            queries, others = (
                index.group_of[context.xp.asarray(np.broadcast_to(picks, shape).flat[part])] for index, picks in indexes
            )
            found = context.xp.empty(len(queries))
            context.kernels.fill_entries(pairs, pairing.columns.leaf_ids, queries, others, found)
            result[part] = context.to_host(found)

        context.each_span("Comparing rows", len(result), n_trees, work, CHUNK_ENTRIES // 8)
        return result.reshape(shape)

    def _sparse_starts(self) -> np.ndarray:
        """int64 (rows + 1,), once it is known that the entries fit."""
        context, index, (n_rows, n_columns) = self._context, self._pairing.queries, self.shape

        def count(title: str | None, groups: Array) -> np.ndarray:
            counts = context.xp.empty(len(groups), np.int64)
            self._pairing.each_span(title, groups, context.kernels.count_entries, counts)
            return context.to_host(counts)

        def require_memory(n_entries: float, how_many: str) -> None:
            what = f"A sparse matrix of {n_rows:,} x {n_columns:,} with {how_many}{n_entries:,.0f} proximities"
            context.require_memory((12 if n_entries < 2**31 else 16) * n_entries, what, ALTERNATIVES, on_host=True)

        if n_rows > SAMPLED_ROWS:
            sample = context.xp.asarray(np.random.default_rng(0).integers(n_rows, size=SAMPLED_ROWS))
            counts = count(None, index.group_of[sample])
            doubt = SAMPLE_MARGIN * counts.std() / SAMPLED_ROWS**0.5
            require_memory(n_rows * (counts.mean() - doubt), "about ")
        starts = np.append(0, np.cumsum(count("Counting proximities", index.groups)[context.to_host(index.group_of)]))
        require_memory(int(starts[-1]), "")
        return starts


def _positions(key: Any, length: int) -> np.ndarray:
    """What an index picks along one axis, from 0."""
    if isinstance(key, slice):
        return np.arange(*key.indices(length))
    picks = to_host(key)
    if picks.dtype == bool and picks.shape == (length,):
        return np.flatnonzero(picks)
    if picks.size and picks.dtype.kind not in "iu":
        raise IndexError(f"Index proximities by integers, a slice, or a mask of length {length:,}.")
    if picks.size and not -length <= int(picks.min()) <= int(picks.max()) < length:
        raise IndexError(f"An index is out of bounds for an axis of length {length:,}.")
    return np.asarray(picks.astype(np.int64) % length)
