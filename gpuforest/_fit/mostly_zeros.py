"""Dense arrays that hold so many zeros, as one-hot columns and word counts do, that trees grow faster on the rest."""

from typing import Any

import numpy as np
from scipy import sparse

from gpuforest_kernels.jit.threads import share_tasks, spans

# The two ways of growing take about as long at this share of nonzero cells, for one-hot columns.
MOST_NONZERO = 0.02
FEWEST_CELLS, SAMPLED_CELLS, BLOCK_CELLS = 1 << 20, 1 << 12, 1 << 20


def is_mostly_zeros(values: Any) -> bool:
    """By a sample. Either answer gives the same trees."""
    if not isinstance(values, np.ndarray) or values.size < FEWEST_CELLS:
        return False
    rows, columns = np.random.default_rng(0).integers(values.shape, size=(SAMPLED_CELLS, 2)).T
    return int(np.count_nonzero(values[rows, columns])) <= MOST_NONZERO * SAMPLED_CELLS


def nonzero_entries(values: np.ndarray, dtype: np.dtype, n_threads: int) -> sparse.csc_array:
    """It reads the array once, in the order of its memory."""
    is_by_column = abs(values.strides[0]) < abs(values.strides[1])
    lines = values.T if is_by_column else values

    def find(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block = lines[span[0] : span[1]]
        line, place = np.divmod(np.flatnonzero(block != 0), block.shape[1])
        return block[line, place].astype(dtype), (span[0] + line).astype(np.int32), place.astype(np.int32)

    parts = share_tasks(find, spans(len(lines), BLOCK_CELLS // lines.shape[1]), n_threads)
    data, line, place = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_array((data, (place, line) if is_by_column else (line, place)), values.shape)
