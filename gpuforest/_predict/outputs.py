"""The arrays that predictions are written into, a chunk at a time. Shares of several outputs are a list of them."""

import sys
from typing import Any

import numpy as np

from .._execution import deliver


def _arrays(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _is_on_gpu(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_on_host(out: Any) -> bool:
    return out is not None and not any(map(_is_on_gpu, _arrays(out)))


def _check_is_array(out: Any) -> None:
    if not (hasattr(out, "shape") and isinstance(getattr(out, "dtype", None), np.dtype)):
        raise TypeError(f"out must be an array, such as a NumPy array or a memory map. Got {type(out).__name__}.")


def check_labels_fit(out: Any, classes: np.ndarray | list[np.ndarray]) -> None:
    """Assignment would wrap a number that is too large, and cut a string short."""
    _check_is_array(out)
    for labels in _arrays(classes):
        try:
            with np.errstate(invalid="ignore", over="ignore"):
                fits = np.array_equal(labels.astype(out.dtype), labels)
        except (TypeError, ValueError):
            fits = False
        if not fits:
            raise ValueError(f"out has the type {out.dtype}, which cannot hold the labels {labels}.")


def check_out(out: Any, n_rows: int, sample: Any, are_labels: bool = False) -> None:
    """Raise unless `out` can take `n_rows` rows like those of `sample`. Labels are for `check_labels_fit`."""
    if len(_arrays(out)) != len(_arrays(sample)):
        raise ValueError(f"out must be {len(_arrays(sample))} array(s), as the result is. Got {len(_arrays(out))}.")
    for array, rows in zip(_arrays(out), _arrays(sample), strict=True):
        _check_is_array(array)
        if tuple(array.shape) != (shape := (n_rows, *rows.shape[1:])):
            raise ValueError(f"out has the shape {array.shape}, and the result {shape}.")
        if rows.dtype.kind == "f" and array.dtype.kind != "f" and not are_labels:
            raise ValueError(f"out has the type {array.dtype}, and the result needs a float type.")
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            raise ValueError("out is read-only. Open a memory map with mode='r+' or 'w+'.")


def allocate_out(n_rows: int, sample: Any) -> Any:
    """Room for `n_rows` rows like those of `sample`, where that is held."""
    if isinstance(sample, list):
        return [allocate_out(n_rows, rows) for rows in sample]
    if not _is_on_gpu(sample):
        return np.empty((n_rows, *sample.shape[1:]), sample.dtype)
    with sample.device:
        return sys.modules["cupy"].empty((n_rows, *sample.shape[1:]), sample.dtype)


def write_rows(out: Any, first: int, part: Any) -> None:
    for array, rows in zip(_arrays(out), _arrays(part), strict=True):
        if _is_on_gpu(array):
            with array.device:
                array[first : first + len(rows)] = deliver(rows, array.device.id)
        else:
            array[first : first + len(rows)] = rows
