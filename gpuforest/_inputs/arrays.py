"""Two-dimensional arrays of numbers: dense, masked, sparse or on a GPU."""

import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import EXACT_INTEGERS, Column, exceeds_float64, is_wide_integer, subtract_origin, with_gaps
from .matrix import FLOAT64, MAX_LEVELS, UNSEEN, Matrix, float_type

ALL = slice(None)
# Level numbers wait in 16 bits, since there are two more such codes than levels.
MISSING_CODE, UNSEEN_CODE = MAX_LEVELS, MAX_LEVELS + 1
# With a larger share of its cells stored, a sparse matrix is faster to work with as a dense one.
MOST_STORED = 0.1


class SparseSlices:
    """A SciPy sparse matrix whose slices are dense. Rows come from a CSR form and columns from a CSC form."""

    def __init__(self, matrix: Any) -> None:
        self.shape, self.dtype = matrix.shape, matrix.dtype
        self._matrix = matrix
        self._forms: dict[str, Any] = {}
        self._lock = threading.Lock()

    @property
    def is_very_sparse(self) -> bool:
        return bool(self._matrix.nnz <= MOST_STORED * self.shape[0] * self.shape[1])

    def form(self, name: str) -> Any:
        """As "csr" or "csc", with no duplicates."""
        with self._lock:
            if name not in self._forms:
                self._forms[name] = _without_duplicates(self._matrix, name)
            return self._forms[name]

    def __getitem__(self, key: tuple[Any, slice]) -> np.ndarray:
        rows, columns = key
        if columns == ALL:
            return self.form("csr")[rows].toarray()
        return self.form("csc")[:, columns].toarray()[rows]


def check_indices(matrix: Any) -> None:
    """SciPy builds these formats from any indices, and both its kernels and ours would write where they point."""
    if matrix.format not in ("csr", "csc", "bsr"):
        return
    size = matrix.shape[matrix.format != "csc"] // (matrix.blocksize[1] if matrix.format == "bsr" else 1)
    starts, indices = matrix.indptr, matrix.indices[: matrix.indptr[-1]]
    if (starts[1:] < starts[:-1]).any():
        raise ValueError("X is not a valid sparse matrix: its indptr must never fall.")
    if len(indices) and (indices.min() < 0 or indices.max() >= size):
        raise ValueError(
            f"X is not a valid sparse matrix: its indices run from {indices.min()} to {indices.max()}, but its shape "
            f"{matrix.shape} allows 0 to {size - 1}."
        )


def _without_duplicates(matrix: Any, form: str) -> Any:
    result = matrix.asformat(form)
    if not result.has_canonical_format:
        result = result.copy()
        result.sum_duplicates()
    if matrix.dtype.kind == "f" and matrix.format in ("coo", "csr", "csc") and result.nnz < matrix.nnz:
        # Sums round as in `toarray` only if they keep the stored order, which SciPy's own sort does not.
        entries = matrix.tocoo()
        order = np.lexsort((entries.col, entries.row))
        ordered = type(entries)((entries.data[order], (entries.row[order], entries.col[order])), matrix.shape)
        return ordered.asformat(form)
    return result


@dataclass(frozen=True)
class HostArray:
    """Numbers on the host, which are never copied whole."""

    data: Any  # a NumPy array or SparseSlices
    mask: np.ndarray | None = None  # True where missing
    kept: np.ndarray | None = None  # the rows in use, if not all

    def take(self, rows: np.ndarray) -> "HostArray":
        return HostArray(self.data, self.mask, rows)

    def rows(self, first: int, end: int) -> "HostArray":
        """A span of the rows, before any are taken."""
        if isinstance(self.data, SparseSlices):
            return HostArray(SparseSlices(self.data.form("csr")[first:end]))
        return HostArray(self.data[first:end], None if self.mask is None else self.mask[first:end])

    def block(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Values and mask, which may be views of the user's."""
        key = (rows if self.kept is None else self.kept[rows], columns)
        return self.data[key], None if self.mask is None else self.mask[key]

    def column(self, feature: int) -> Column:
        values, mask = self.block(ALL, slice(feature, feature + 1))
        return Column(values[:, 0]) if mask is None else with_gaps(values[:, 0], mask[:, 0])

    def distinct(self, feature: int) -> tuple[Column, Any]:
        """A column with a row for each distinct value of a feature, and the place in it of each row's value."""
        column = self.column(feature)
        if column.codes is None:
            values, places, counts = _counted(column.values)
            return Column(values, repeats=counts), places
        column = column.factorised()
        rows = np.append(np.arange(len(column.values)), -1)
        return Column(column.values, rows, repeats=np.append(column.value_counts(), 0)), column.codes

    def huge_features(self) -> list[int]:
        """Features that may hold integers that float64 cannot."""
        if not is_wide_integer(self.data.dtype):
            return []
        if isinstance(self.data, SparseSlices):
            stored = self.data.form("csr")
            return np.unique(stored.indices[_are_huge(stored.data, stored.data)]).tolist()
        if not exceeds_float64(self.data):
            return []
        return np.flatnonzero(_are_huge(self.data.min(axis=0), self.data.max(axis=0))).tolist()

    def matrix(self, origins: np.ndarray | None, recoded: list[int], level_numbers: Any) -> Matrix:
        """Subtract `origins`, and give each feature in `recoded` the `level_numbers(feature, distinct values)`."""
        dtype = float_type(self.data.dtype) if origins is None else FLOAT64
        is_plain = isinstance(self.data, np.ndarray) and self.mask is None and self.kept is None
        if is_plain and origins is None and not recoded:
            return Matrix(self.data, dtype, None)
        shape = (self.data.shape[0] if self.kept is None else len(self.kept), self.data.shape[1])
        codes = np.empty((len(recoded), shape[0]), np.uint16)
        for feature, feature_codes in zip(recoded, codes, strict=True):
            distinct, places = self.distinct(feature)
            numbers = level_numbers(feature, distinct)
            numbers = np.where(numbers == UNSEEN, UNSEEN_CODE, np.nan_to_num(numbers, nan=MISSING_CODE))
            feature_codes[:] = numbers.astype(np.uint16)[places]
        return Matrix(LazySlices(self, shape, dtype, origins, np.array(recoded, np.intp), codes), dtype, None)


def _counted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct values, each row's place among them, and their counts. Level numbers need no sorting for that."""
    values = np.ascontiguousarray(values)
    if values.min() >= 0 and float(values.max()) < len(values) and ((whole := values.astype(np.intp)) == values).all():
        counts = np.bincount(whole)
        present = np.flatnonzero(counts)
        return present.astype(values.dtype), (np.cumsum(counts > 0) - 1).take(whole), counts[present]
    return np.unique(values, return_inverse=True, return_counts=True)


def _are_huge(lowest: Any, highest: Any) -> Any:
    return (lowest.astype(FLOAT64) <= -EXACT_INTEGERS) | (highest.astype(FLOAT64) >= EXACT_INTEGERS)


@dataclass(frozen=True, eq=False)
class LazySlices:
    """An array that is converted a slice at a time, as a back end asks for `[a:b]` or `[:, a:b]`."""

    array: HostArray
    shape: tuple[int, int]
    dtype: np.dtype
    origins: np.ndarray | None
    recoded: np.ndarray  # features, ascending
    codes: np.ndarray  # uint16 (recoded, rows)
    has_levels: bool = False  # whether the array itself holds level numbers

    def __getitem__(self, key: slice | tuple[slice, slice]) -> np.ndarray:
        rows, columns = key if isinstance(key, tuple) else (key, ALL)
        values, mask = self.array.block(rows, columns)
        if self.origins is not None:
            values = subtract_origin(values, self.origins[columns])
        elif mask is not None or len(self.recoded):
            values = values.astype(self.dtype)
        if mask is not None:
            values[mask] = np.nan
        first, end, _ = columns.indices(self.shape[1])
        inside = slice(*np.searchsorted(self.recoded, (first, end)))
        if inside.start < inside.stop:
            codes = self.codes[inside, rows].T
            numbers = codes.astype(np.float32)
            numbers[codes == MISSING_CODE], numbers[codes == UNSEEN_CODE] = np.nan, UNSEEN
            values[:, self.recoded[inside] - first] = numbers
        return values

    @property
    def has_stored_form(self) -> bool:
        """Whether it is sparse enough to gain from `stored`, and needs no conversion."""
        data, is_plain = self.array.data, self.origins is None and not len(self.recoded) and not self.has_levels
        return isinstance(data, SparseSlices) and data.is_very_sparse and is_plain

    def stored(self, form: str) -> Any:
        """As SciPy "csr" or "csc" with no duplicates."""
        data, kept = self.array.data, self.array.kept
        return data.form(form) if kept is None else data.form("csr")[kept].asformat(form)


class GpuArray:
    """Numbers on a GPU, with `HostArray`'s methods. Back ends need an array, so any change is made in a copy there."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def take(self, rows: np.ndarray) -> "GpuArray":
        return GpuArray(self.data[rows])

    def rows(self, first: int, end: int) -> "GpuArray":
        return GpuArray(self.data[first:end])

    def column(self, feature: int) -> Column:
        return Column(self.data[:, feature].get())

    def distinct(self, feature: int) -> tuple[Column, Any]:
        import cupy

        column = self.data[:, feature].copy()
        if column.dtype.kind == "f":
            # CuPy would sort a NaN with the sign bit first, and then drop the value after it.
            column[cupy.isnan(column)] = np.nan
        values, places, counts = cupy.unique(column, return_inverse=True, return_counts=True)
        return Column(values.get(), repeats=counts.get()), places

    def huge_features(self) -> list[int]:
        if not is_wide_integer(self.data.dtype):
            return []
        return np.flatnonzero(_are_huge(self.data.min(axis=0).get(), self.data.max(axis=0).get())).tolist()

    def matrix(self, origins: np.ndarray | None, recoded: list[int], level_numbers: Any) -> Matrix:
        import cupy

        values = self.data
        if origins is not None:
            values = subtract_origin(values, cupy.asarray(origins))
        elif recoded:
            values = values.astype(float_type(values.dtype))
        for feature in recoded:
            distinct, places = self.distinct(feature)
            values[:, feature] = cupy.asarray(level_numbers(feature, distinct))[places]
        return Matrix(values, float_type(values.dtype), values.device.id)


def device_of(cells: object) -> AbstractContextManager[Any]:
    """A context in which the GPU that holds `cells`, if any, is the current one."""
    return cells.data.device if isinstance(cells, GpuArray) else nullcontext()
