"""What back ends take, and the limits on its size."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import MAX_CODES, MAX_WEIGHT

MAX_ROWS = MAX_WEIGHT
# A model keeps a few bytes for every feature, and a prediction makes a key for each.
MAX_FEATURES = 2**20
# Levels share 16 bits with the marks for missing and unseen.
MAX_LEVELS = MAX_CODES - 1
UNSEEN = -1

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Matrix(NamedTuple):
    """A table as numbers. A categorical column holds level numbers, or UNSEEN. Missing is NaN."""

    values: Any  # a CuPy array, or anything with a `shape` whose `[a:b]` and `[:, a:b]` are NumPy arrays
    dtype: np.dtype  # float32 or float64: slices cast to it exactly
    gpu: int | None  # the device that holds `values`


@contextmanager
def arrays_on(gpu: int | None) -> Iterator[ModuleType]:
    """NumPy, or CuPy with this GPU as its current one."""
    if gpu is None:
        yield np
        return
    import cupy

    with cupy.cuda.Device(gpu):
        yield cupy


def float_type(dtype: np.dtype) -> np.dtype:
    """The narrower float type that holds every value of a real type, or else float64."""
    return FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else FLOAT64


def is_exact(narrow: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether `narrow`, the float32 copy of some numbers, lost nothing."""
    if float_type(numbers.dtype) == FLOAT32:
        return True
    if numbers.dtype.kind in "iu" and max(narrow.max(), -narrow.min()) < 2**24:
        return True
    return not ((narrow < numbers) | (narrow > numbers)).any()


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse what is no table, in the words that scikit-learn uses, and a table that is too large."""
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array, got {'1D' if shape else 'scalar'} array instead (shape={shape}). Reshape your data "
            "either using array.reshape(-1, 1) if your data has a single feature or array.reshape(1, -1) if it "
            "contains a single sample."
        )
    if len(shape) > 2:
        raise ValueError(f"Found array with dim {len(shape)} (shape={shape}), while dim <= 2 is required.")
    for size, limit, noun in zip(shape, (MAX_ROWS, MAX_FEATURES), ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(f"Found array with 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
        if size > limit:
            raise ValueError(f"X has {size:,} {noun}s, and at most {limit:,} are supported.")
