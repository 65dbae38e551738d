"""Bringing a matrix to the GPU a block of rows at a time, with each copy hidden behind the kernels of the last."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np

from ..arrays import Array
from ..jit.threads import spans

BLOCK_BYTES = 1 << 23
# One thread copies to pinned memory far slower than the bus carries it on.
MOST_COPY_THREADS = 8
BYTES_PER_THREAD = 1 << 20


def row_blocks(matrix: Any, dtype: np.dtype, most_rows: int, n_threads: int) -> Iterator[tuple[int, int, Array]]:
    """Yield `first, end, rows`, the last a contiguous device array that kernels may use until the next is asked for."""
    n_rows, n_columns = matrix.shape
    row_bytes = n_columns * dtype.itemsize
    if isinstance(matrix, cupy.ndarray):
        for first, end in spans(n_rows, min(most_rows, 16 * BLOCK_BYTES // row_bytes)):
            yield first, end, cupy.ascontiguousarray(matrix[first:end], dtype)
        return
    blocks = spans(n_rows, min(most_rows, BLOCK_BYTES // row_bytes))
    if len(blocks) == 1:
        yield 0, n_rows, cupy.asarray(np.ascontiguousarray(matrix[0:n_rows], dtype))
        return

    shape = (max(end - first for first, end in blocks), n_columns)
    pinned = [cupy.cuda.alloc_pinned_memory(shape[0] * row_bytes) for _ in range(2)]
    staging = [np.frombuffer(memory, dtype, shape[0] * n_columns).reshape(shape) for memory in pinned]
    buffers = [cupy.empty(shape, dtype) for _ in range(2)]
    compute, copying = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    released = [compute.record() for _ in range(2)]
    try:
        with ThreadPoolExecutor(min(n_threads, MOST_COPY_THREADS)) as pool:
            for index, (first, end) in enumerate(blocks):
                turn, source = index % 2, matrix[first:end]
                released[turn].synchronize()
                parts = [slice(*span) for span in spans(end - first, BYTES_PER_THREAD // row_bytes)]
                list(pool.map(np.copyto, [staging[turn][part] for part in parts], [source[part] for part in parts]))
                buffers[turn][: end - first].set(staging[turn][: end - first], stream=copying)
                compute.wait_event(copying.record())
                yield first, end, buffers[turn][: end - first]
                released[turn] = compute.record()
    finally:
        # The pinned memory goes back to its pool, which knows nothing of copies in flight.
        copying.synchronize()
