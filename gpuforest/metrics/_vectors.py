"""Reading true values, predictions and weights, and leaving on a GPU those that are there."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Array

from .._inputs import to_host
from .._inputs.containers import _as_array
from .._inputs.row_data import read_sample_weight


def is_gpu_array(data: Any) -> bool:
    """Whether it is an array of a library for GPUs. PyTorch's may still be on the host."""
    return hasattr(type(data), "__cuda_array_interface__") and hasattr(data, "__dlpack_device__")


def as_array(data: Any) -> Array:
    """A CuPy array for an array on a GPU, and otherwise a NumPy array."""
    return _as_array(data) if is_gpu_array(data) else to_host(data)


@contextmanager
def beside(*arrays: Array | None) -> Iterator[ModuleType]:
    """CuPy, on the GPU of the first of `arrays` that has one, or else NumPy."""
    on_gpu = next(filter(is_gpu_array, arrays), None)
    if on_gpu is None:
        yield np
    else:
        import cupy

        for other in arrays:
            # CuPy copies from another GPU without waiting for its kernels.
            if other is not None and is_gpu_array(other) and other.device != on_gpu.device:
                other.device.synchronize()
        with on_gpu.device:
            yield cupy


@contextmanager
def reading(name: str) -> Iterator[None]:
    """The checks that reports share with `fit` call every vector y."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {name}: {error}") from None


def as_vector(data: Any) -> Array:
    array = as_array(data)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"it must be a vector, for one output, but its shape is {array.shape}.")
    if len(array) == 0:
        raise ValueError("it is empty.")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return array if array.ndim == 1 else array[:, 0]


def check_lengths(truth: Array, guess: Array) -> None:
    if len(truth) != len(guess):
        raise ValueError(f"Found inconsistent numbers of samples: y_true has {len(truth):,} and y_pred {len(guess):,}.")


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = as_array(sample_weight)
    if not is_gpu_array(weights) or weights.shape != (n_rows,):
        return read_sample_weight(weights, n_rows)
    with beside(weights) as xp:
        # The extremes show every fault that the whole would.
        read_sample_weight(xp.stack([weights.min(), weights.max()]), 2)
        return weights.astype(np.float64, copy=False)
