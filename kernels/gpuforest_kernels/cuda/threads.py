"""What threads do together. Every thread of the warp or block must make each call."""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array
from .compiler import device

WARP = 32
ALL_LANES = 0xFFFFFFFF
HUGE = 2**63 - 1


@device
def thread_number() -> int:
    """Within the block."""
    return np.int64(np.uint32(cuda.threadIdx.x))


@device
def block_number() -> int:
    return np.int64(np.uint32(cuda.blockIdx.x))


@device
def block_size() -> int:
    return np.int64(np.uint32(cuda.blockDim.x))


@device
def grid_thread() -> int:
    return block_number() * block_size() + thread_number()


@device
def lane_number() -> int:
    return thread_number() & (WARP - 1)


@device
def atomically(pointer: Array) -> Any:
    """The pointer as an array, which is what `cuda.atomic` takes."""
    return cuda.carray(pointer, 1 << 40)


@device
def ballot(condition: bool) -> int:
    """A bit for each lane where `condition` holds."""
    return np.int64(cuda.ballot_sync(ALL_LANES, condition)) & ALL_LANES


@device
def count_bits(mask: int) -> int:
    return np.int64(cuda.popc(np.uint32(mask)))


@device
def lanes_before(mask: int) -> int:
    """How many lanes below this one are in `mask`."""
    return count_bits(mask & ((1 << lane_number()) - 1))


@device
def from_lane(value: Any, lane: int) -> Any:
    return cuda.shfl_sync(ALL_LANES, value, np.int32(lane))


@device
def plus(a: Any, b: Any) -> Any:
    """A sum that keeps int32 narrow, since a 64-bit value takes two shuffles."""
    if isinstance(a, np.int32):
        return np.int32(a + b)
    return a + b


# The five steps of each reduction are written out. The compiler would keep a loop's steps in local memory.
@device
def warp_sum(value: Any) -> Any:
    value = plus(value, cuda.shfl_xor_sync(ALL_LANES, value, 16))
    value = plus(value, cuda.shfl_xor_sync(ALL_LANES, value, 8))
    value = plus(value, cuda.shfl_xor_sync(ALL_LANES, value, 4))
    value = plus(value, cuda.shfl_xor_sync(ALL_LANES, value, 2))
    return plus(value, cuda.shfl_xor_sync(ALL_LANES, value, 1))


@device
def warp_max(value: Any) -> Any:
    value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 16))
    value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 8))
    value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 4))
    value = max(value, cuda.shfl_xor_sync(ALL_LANES, value, 2))
    return max(value, cuda.shfl_xor_sync(ALL_LANES, value, 1))


@device
def plus_earlier(value: Any, step: int) -> Any:
    added = plus(value, cuda.shfl_up_sync(ALL_LANES, value, step))
    return added if lane_number() >= step else value


@device
def warp_running_sum(value: Any) -> Any:
    return plus_earlier(plus_earlier(plus_earlier(plus_earlier(plus_earlier(value, 1), 2), 4), 8), 16)


@device
def block_max(by_warp: Any, value: Any) -> int:
    """The highest value in a block of at most 256 threads. It is also a barrier.

    `by_warp` is int64 (8,) in shared memory. The compiler cannot declare that outside a kernel.
    """
    highest = np.int64(warp_max(value))
    cuda.syncthreads()
    if block_size() == WARP:
        return highest
    if lane_number() == 0:
        by_warp[thread_number() >> 5] = highest
    cuda.syncthreads()
    for warp in range(block_size() >> 5):
        highest = max(highest, by_warp[warp])
    return highest


@device
def claim_places(counters: Any, index: int, wanted: bool) -> int:
    """A distinct number from the int32 `counters[index]` for each lane that wants one, for one atomic a warp."""
    mask = ballot(wanted)
    first = np.int32(0)
    if lane_number() == 0 and mask != 0:
        first = cuda.atomic.add(counters, index, np.int32(count_bits(mask)))
    return np.int64(from_lane(first, 0)) + lanes_before(mask)
