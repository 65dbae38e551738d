"""Telling one container from another."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .arrays import GpuArray, HostArray, SparseSlices, check_indices, device_of
from .columns import EXACT_INTEGERS, Column
from .matrix import check_shape
from .names import SHOWN_NAMES, Labels, column_label, names_and_labels
from .objects import column_of, refuse_complex
from .sparse_columns import SparseColumn

DLPACK_GPUS = (2, 13)  # device memory and managed memory

Cells = HostArray | GpuArray | list[Column | SparseColumn]


class InputTable(NamedTuple):
    """A container whose shape has been checked, and whose cells have not been read yet."""

    source: Any  # a narwhals frame or a NumPy array, or else a HostArray or GpuArray
    shape: tuple[int, int]
    names: list[str] | None = None
    labels: Labels | None = None  # of a frame whose columns have no names

    def cells(self, keep: np.ndarray | None) -> Cells:
        """The rows for which `keep` is true."""
        if keep is not None and len(keep) != self.shape[0]:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: [{self.shape[0]}, {len(keep)}]"
            )
        cells = self._all_cells()
        if keep is None or keep.all():
            return cells
        rows = np.flatnonzero(keep)
        check_shape((len(rows), self.shape[1]))
        with device_of(cells):
            return [column.take(rows) for column in cells] if isinstance(cells, list) else cells.take(rows)

    def rows(self, first: int, end: int) -> "InputTable":
        if (first, end) == (0, self.shape[0]):
            return self
        with device_of(self.source):
            source = (
                self.source.rows(first, end)
                if isinstance(self.source, HostArray | GpuArray)
                else self.source[first:end]
            )
        return self._replace(source=source, shape=(end - first, self.shape[1]))

    def reordered(self, order: list[int]) -> "InputTable":
        """A frame with its columns in this order."""
        from . import frames

        return open_table(frames.reordered(self.source, order))

    @property
    def gpu(self) -> int | None:
        return self.source.data.device.id if isinstance(self.source, GpuArray) else None

    @property
    def is_very_sparse(self) -> bool:
        """Whether it is so sparse that the CPU works on its entries alone, where a GPU would need every cell."""
        if isinstance(self.source, HostArray):
            return isinstance(self.source.data, SparseSlices) and self.source.data.is_very_sparse
        if isinstance(self.source, GpuArray | np.ndarray):
            return False
        from . import frames

        return frames.is_very_sparse(self.source)

    def features_of_objects(self) -> set[int]:
        """The features whose type leaves open that they are text or categorical, without reading a cell."""
        if isinstance(self.source, HostArray | GpuArray):
            return set()
        if isinstance(self.source, np.ndarray):
            return set(range(self.shape[1]))
        from . import frames

        return frames.features_of_objects(self.source)

    def _all_cells(self) -> Cells:
        if isinstance(self.source, HostArray | GpuArray):
            return self.source
        if isinstance(self.source, np.ndarray):
            return list(map(self.column, range(self.shape[1])))
        from . import frames

        if (array := frames.as_one_array(self.source)) is not None:
            return HostArray(array)
        numbered = enumerate(self.source.iter_columns())
        return [
            frames.sparse_column(series.to_native()) or self.column(feature, series) for feature, series in numbered
        ]

    def column(self, feature: int, series: Any = None) -> Column:
        """Read a column of a frame, whose `series` may be at hand, or of an array of objects."""
        try:
            if isinstance(self.source, np.ndarray):
                return column_of(self.source[:, feature])
            from . import frames

            return frames.column_of_series(self.source[:, feature] if series is None else series)
        except (TypeError, ValueError, OverflowError) as error:
            error_type = TypeError if isinstance(error, TypeError) else ValueError
            raise error_type(f"Cannot read {column_label(self.names, feature)}: {error}") from error


def column_at(cells: Cells, feature: int) -> Column:
    """A feature's column, dense and on the host."""
    if isinstance(cells, list):
        column = cells[feature]
        return column.dense() if isinstance(column, SparseColumn) else column
    with device_of(cells):
        return cells.column(feature)


def open_table(X: Any) -> InputTable:
    if _is_sparse(X):
        refuse_complex(X.dtype)
        check_shape(X.shape)
        check_indices(X)
        return InputTable(HostArray(SparseSlices(X)), X.shape)
    if _may_be_frame(X):
        from . import frames

        frame = frames.open_frame(X)
        if frame is not None:
            check_shape(frame.shape)
            return InputTable(frame, frame.shape, *names_and_labels(frame.columns))
    array = _table_of_lists(X) if isinstance(X, list | tuple) else _as_array(X)
    refuse_complex(array.dtype)
    _refuse_records(array)
    check_shape(array.shape)
    if not isinstance(array, np.ndarray):
        return InputTable(GpuArray(array), array.shape)
    if array.dtype.kind not in "biuf":
        return InputTable(array, array.shape)
    mask = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
    return InputTable(HostArray(np.asarray(array), mask), array.shape)


def take_columns(X: Any, table: InputTable, features: list[int]) -> Any:
    """Some columns of the table that was opened from X, as a frame, a sparse matrix or an array."""
    source = table.source
    if _is_sparse(X):
        return X.tocsr()[:, features]
    if isinstance(source, HostArray) and source.mask is not None:
        return np.ma.MaskedArray(source.data, source.mask)[:, features]
    if isinstance(source, HostArray | GpuArray | np.ndarray):
        with device_of(source):
            return (source if isinstance(source, np.ndarray) else source.data)[:, features]
    from . import frames

    return frames.reordered(source, features)


def open_records(X: Any, names: list[str]) -> InputTable | None:
    """A list of dicts as a table of these columns, in which an absent key is missing. None for anything else."""
    if isinstance(X, Mapping) and all(value is None or np.isscalar(value) for value in X.values()):
        raise TypeError("X is a single dict. To predict one row, put it in a list, as in [X].")
    if not (isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X)):
        return None
    if unknown := set().union(*X).difference(names):
        raise ValueError(f"X has keys that were not columns in the fit: {sorted(map(str, unknown))[:SHOWN_NAMES]}.")
    cells = np.fromiter((row.get(name) for row in X for name in names), object, len(X) * len(names))
    return InputTable(cells.reshape(len(X), -1), (len(X), len(names)), names)


def to_host(data: Any) -> np.ndarray:
    """Targets or weights, in any container, as a NumPy array in which missing is NaN, NaT or None."""
    if type(data) is np.ndarray:
        return data
    if _is_sparse(data):
        raise ValueError("Sparse targets and weights are not supported. Convert them with .toarray().")
    if _may_be_frame(data):
        from . import frames

        if (values := frames.to_numpy(data)) is not None:
            return values
    array = _as_array(data)
    if not isinstance(array, np.ndarray):
        with array.device:
            return array.get()
    if np.ma.is_masked(array):
        gap = {"m": "NaT", "M": "NaT", **dict.fromkeys("biufc", np.nan)}.get(array.dtype.kind)
        filler = np.array(gap, array.dtype if gap == "NaT" else None)
        return np.where(np.ma.getmaskarray(array), filler, np.asarray(array))
    if isinstance(data, list | tuple) and array.dtype.kind == "U":
        # NumPy turns numbers among strings into text, NaN included.
        objects = np.array(data, object)
        return array if (objects == array).all() else objects
    return np.asarray(array)


def _refuse_records(array: Any) -> None:
    """Reshaping, which is the advice for other arrays of too few dimensions, would not help these."""
    holds_objects = array.ndim < 2 and array.dtype == object and array.size
    if array.dtype.names or (holds_objects and isinstance(array.flat[0], Mapping)):
        raise TypeError("X holds dicts or records. Put them in a data frame first, as with pandas.DataFrame(X).")


def _is_sparse(data: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(data)


def _may_be_frame(data: Any) -> bool:
    return not isinstance(data, np.ndarray | list | tuple) and type(data).__module__.split(".")[0] != "cupy"


def _table_of_lists(rows: Any) -> np.ndarray:
    """An array that keeps each cell's value, where NumPy would make text of numbers or round large integers."""
    array = np.asarray(rows)
    if array.ndim != 2 or array.dtype.kind in "biuc":
        return array
    if array.dtype.kind == "f" and not (np.isfinite(array) & (np.abs(array) >= np.float64(EXACT_INTEGERS))).any():
        return array
    return np.array([list(row) for row in rows], object)


def _as_array(data: Any) -> Any:
    """A CuPy array for data on a GPU, and otherwise a NumPy array, which may be masked. Memory is shared."""
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.MaskedArray(np.asarray(data), np.ma.getmask(data))
    if isinstance(data, np.ndarray):
        return np.asarray(data)
    if getattr(data, "requires_grad", False):
        data = data.detach()
    if str(getattr(data, "dtype", "")) == "torch.bfloat16":
        data = data.float()
    # Arrow's arrays have the DLPack methods, but these raise for most types.
    has_dlpack = hasattr(data, "__dlpack_device__") and not hasattr(data, "__arrow_c_array__")
    device_type, device_number = data.__dlpack_device__() if has_dlpack else (None, None)
    if device_type in DLPACK_GPUS:
        cupy = _import_cupy()
        with cupy.cuda.Device(device_number):
            return data if isinstance(data, cupy.ndarray) else cupy.from_dlpack(data)
    if hasattr(data, "__cuda_array_interface__"):
        return _import_cupy().asarray(data)
    return np.from_dlpack(data) if has_dlpack and not hasattr(data, "__array__") else np.asarray(data)


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            'Reading an array that is on a GPU needs CuPy. In a clone of gpuforest, run `pip install ".[cuda13]"` (or '
            "cuda12), or move the array to the host."
        ) from error
    return cupy
