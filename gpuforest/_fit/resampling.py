"""The rows that a forest without labels is fitted on."""

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import spans

from .._inputs import Matrix, arrays_on
from .._parameters import check_limit

# Columns are resampled in blocks of about this many cells, to bound the memory of the drawn row numbers.
BLOCK_CELLS = 1 << 20


def with_resampled_copy(matrix: Matrix, seed: int) -> tuple[Array, np.ndarray]:
    """The rows, and below them a copy with each column resampled on its own; and which rows are real."""
    (n_rows, n_features), random = matrix.values.shape, np.random.default_rng(seed)
    check_limit("rows", 2 * n_rows)
    with arrays_on(matrix.gpu) as xp:
        both = xp.empty((2 * n_rows, n_features), matrix.dtype)
        for first, end in spans(n_features, BLOCK_CELLS // n_rows):
            columns = xp.ascontiguousarray(matrix.values[:, first:end].T)
            drawn = xp.take_along_axis(columns, xp.asarray(random.integers(n_rows, size=columns.shape)), 1)
            both[:n_rows, first:end], both[n_rows:, first:end] = columns.T, drawn.T
    return both, np.arange(2 * n_rows) < n_rows
