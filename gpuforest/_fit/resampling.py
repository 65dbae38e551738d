"""The rows that a forest without labels is fitted on."""

from collections.abc import Iterator
from types import ModuleType

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.cpu.sparse_coding import has_stored_form
from gpuforest_kernels.jit.threads import spans

from .._inputs import Matrix, arrays_on
from .._parameters import check_limit

# Columns are resampled in blocks of about this many cells, to bound the memory of the drawn row numbers.
BLOCK_CELLS = 1 << 20


def with_resampled_copy(matrix: Matrix, seed: int) -> tuple[Array, np.ndarray]:
    """The rows, and below them a copy with each column resampled on its own; and which rows are real."""
    n_rows, n_features = matrix.values.shape
    check_limit("rows", 2 * n_rows)
    with arrays_on(matrix.gpu) as xp:
        blocks = _resampled_blocks(xp, matrix, seed)
        if has_stored_form(matrix.values):
            from scipy import sparse

            both = sparse.hstack([sparse.csr_array(np.hstack(pair)).T for _, pair in blocks], format="csc")
        else:
            both = xp.empty((2 * n_rows, n_features), matrix.dtype)
            for features, (columns, drawn) in blocks:
                both[:n_rows, features], both[n_rows:, features] = columns.T, drawn.T
    return both, np.arange(2 * n_rows) < n_rows


def _resampled_blocks(xp: ModuleType, matrix: Matrix, seed: int) -> Iterator[tuple[slice, tuple[Array, Array]]]:
    """Some features, and their columns as they are and resampled, each of shape (features, rows)."""
    (n_rows, n_features), random = matrix.values.shape, np.random.default_rng(seed)
    for first, end in spans(n_features, BLOCK_CELLS // n_rows):
        columns = xp.ascontiguousarray(matrix.values[:, first:end].T)
        drawn = xp.take_along_axis(columns, xp.asarray(random.integers(n_rows, size=columns.shape)), 1)
        yield slice(first, end), (columns, drawn)
