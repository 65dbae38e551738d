"""Large copies between the host and the GPU, a block at a time through a few buffers of pinned memory.

One thread copies to or from pinned memory far slower than the bus carries it on, so several share that part. It runs
some blocks ahead of the bus, or behind it.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import cupy
import numpy as np

from ..arrays import Array
from ..jit.threads import spans

BLOCK_BYTES = 1 << 23
N_BUFFERS = 4
MOST_COPY_THREADS = 8
BYTES_PER_THREAD = 1 << 21


@cache
def _copiers(n_threads: int) -> ThreadPoolExecutor:
    """They are kept, because starting them takes as long as a prediction. A forked child cannot use CUDA anyway."""
    return ThreadPoolExecutor(n_threads, "copying for gpuforest")


def _start_copy(to: np.ndarray, source: np.ndarray, n_threads: int) -> list[Future[None]]:
    pool, parts = _copiers(min(n_threads, MOST_COPY_THREADS)), spans(len(to), BYTES_PER_THREAD // to[0].nbytes)
    return [pool.submit(np.copyto, to[first:end], source[first:end]) for first, end in parts]


def _finish_copy(parts: list[Future[None]]) -> None:
    for part in parts:
        part.result()


def _pinned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = int(np.prod(shape))
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size * dtype.itemsize), dtype, size).reshape(shape)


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
    staging = [_pinned(shape, dtype) for _ in blocks[:N_BUFFERS]]
    buffers = [cupy.empty(shape, dtype) for _ in staging]
    compute, copying = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)
    released = [compute.record()] * len(buffers)
    filling: list[list[Future[None]]] = []

    def fill_next() -> None:
        first, end = blocks[len(filling)]
        filling.append(_start_copy(staging[len(filling) % N_BUFFERS][: end - first], matrix[first:end], n_threads))

    try:
        for _ in staging:
            fill_next()
        for index, (first, end) in enumerate(blocks):
            turn = index % N_BUFFERS
            _finish_copy(filling[index])
            copying.wait_event(released[turn])
            buffers[turn][: end - first].set(staging[turn][: end - first], stream=copying)
            compute.wait_event(sent := copying.record())
            yield first, end, buffers[turn][: end - first]
            released[turn] = compute.record()
            if len(filling) < len(blocks):
                sent.synchronize()
                fill_next()
    finally:
        # The pinned memory goes back to its pool, which knows nothing of copies in flight.
        copying.synchronize()


def to_host(array: Array) -> np.ndarray:
    """A CuPy array as a NumPy one. Any other is returned as it is."""
    if not isinstance(array, cupy.ndarray) or array.nbytes <= BLOCK_BYTES or not array.flags.c_contiguous:
        return cupy.asnumpy(array)
    result = np.empty(array.shape, array.dtype)
    to, source, length = result.reshape(-1), array.reshape(-1), BLOCK_BYTES // array.itemsize
    staging = [_pinned((length,), array.dtype) for _ in range(N_BUFFERS)]
    emptying: list[list[Future[None]]] = [[] for _ in staging]
    for index, (first, end) in enumerate(spans(array.size, length)):
        turn = index % N_BUFFERS
        _finish_copy(emptying[turn])
        block = source[first:end].get(out=staging[turn][: end - first])
        emptying[turn] = _start_copy(to[first:end], block, MOST_COPY_THREADS)
    for parts in emptying:
        _finish_copy(parts)
    return result
