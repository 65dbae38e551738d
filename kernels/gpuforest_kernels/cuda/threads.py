"""What threads do together. Every thread of the warp or block must make each call."""

import ctypes
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda, types

from ..arrays import Array
from ..rules.primitives import choose
from .compiler import device

WARP = 32
ALL_LANES = 0xFFFFFFFF
MOST_WARPS = 8
# The int64 entries of `by_warp`, the shared scratch of a block's reductions. The compiler can declare it only in a
# kernel.
SCRATCH = MOST_WARPS + 2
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
def unsigned(index: int) -> int:
    """An index into an array that cannot be negative, so that the compiler adds no test for that."""
    return np.uint64(index)


@device
def quotient(dividend: int, divisor: int) -> int:
    """For small numbers that are not negative. Python's division of 64-bit ones takes several times as long."""
    return np.int64(np.uint32(dividend) // np.uint32(divisor))


@device
def like(example: Any, value: Any) -> Any:
    if isinstance(example, np.int32):
        return np.int32(value)
    return np.int64(value)


# Inner loops step pointers along, since the compiler would work out each address from its index again.
@device
def as_words(shared: Any) -> Array:
    return ctypes.cast(types.ptr(shared), ctypes.POINTER(ctypes.c_int32))


@device
def as_cells(shared: Any) -> Array:
    return ctypes.cast(types.ptr(shared), ctypes.POINTER(ctypes.c_int64))


@device
def as_codes(shared: Any) -> Array:
    return ctypes.cast(types.ptr(shared), ctypes.POINTER(ctypes.c_uint16))


@device
def add_to(pointer: Array, value: Any) -> Any:
    """An atomic addition, which returns the old value."""
    return cuda.atomic.add(cuda.carray(pointer, 1), 0, value)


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
def block_max(by_warp: Any, value: Any) -> Any:
    """The highest integer in a block, whose warps must number a power of two."""
    value = warp_max(value)
    if block_size() == WARP:
        return value
    cuda.syncthreads()
    if lane_number() == 0:
        by_warp[unsigned(thread_number() >> 5)] = value
    cuda.syncthreads()
    return warp_max(like(value, by_warp[unsigned(lane_number() & ((block_size() >> 5) - 1))]))


@device
def sum_of_earlier_warps(by_warp: Any, total: Any) -> Any:
    """`total` is right in each warp's last lane."""
    if block_size() == WARP:
        return like(total, 0)
    cuda.syncthreads()
    if lane_number() == WARP - 1:
        by_warp[unsigned(thread_number() >> 5)] = total
    cuda.syncthreads()
    # After a branch here, NVVM would give each side its own copy of the shuffles.
    earlier = by_warp[unsigned(lane_number() & ((block_size() >> 5) - 1))]
    return warp_sum(like(total, choose(lane_number() < thread_number() >> 5, earlier, 0)))


@device
def block_running_sum(by_warp: Any, value: Any) -> Any:
    """The sum of this thread's integer and those of the earlier ones."""
    total = warp_running_sum(value)
    return plus(total, sum_of_earlier_warps(by_warp, total))


@device
def raise_to(array: Any, index: int, value: Any) -> None:
    """An atomic maximum, which most callers can skip after a look."""
    if array[index] < value:
        cuda.atomic.max(array, index, value)
