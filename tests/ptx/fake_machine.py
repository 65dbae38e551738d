"""The state of the pretend GPU: its settings, its memory and its counters."""

import gc
import math
import weakref
from collections import defaultdict

import numpy as np

from .launch import Counts, round_up

POISON = 0xA5
ALIGNMENT = 512  # CuPy's pool rounds sizes and addresses to this


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes (allocated so far: {total:,} bytes).")


class Machine:
    def __init__(self):
        self.live_bytes = 0
        self.reset()

    def reset(self) -> None:
        """Go back to the default settings and zero the counters."""
        self.order = "forward"  # one of ORDERS
        self.seed = 0  # with the number of launches so far, it fixes the shuffled order
        self.capacity = 2**30  # bytes of device memory
        self.n_devices = 1  # 0 acts as a machine with no GPU
        self.capability = "90"
        self.counting = False  # whether `kernels` gets more than launches; it needs a second, slower build
        self.reset_counters()

    def reset_counters(self) -> None:
        self.launches = 0
        self.finished_launches = 0  # those before the host last waited for a stream or the device
        self.syncs = 0  # times that the host would have waited for the device
        self.bytes_to_device = 0
        self.bytes_to_host = 0
        self.pinned_by_uploads = 0  # the largest array that `cupy.asarray` would have staged in pinned memory
        self.peak_bytes = self.live_bytes
        self.kernels: dict[str, Counts] = defaultdict(Counts)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, order: str = "C") -> np.ndarray:
        """Poisoned memory, with a gap after it so that an overrun does not land in the next array."""
        if dtype.char not in "?bhilqBHILQefdFD" or not dtype.isnative:
            raise ValueError(f"Unsupported dtype {dtype}")
        if any(length < 0 for length in shape):
            raise ValueError("Negative dimensions are not allowed")
        n_bytes = round_up(math.prod(shape) * dtype.itemsize, ALIGNMENT)
        if self.live_bytes + n_bytes > self.capacity:
            gc.collect()  # as CuPy does before it gives up
        if n_bytes and self.live_bytes + n_bytes > self.capacity:
            raise OutOfMemoryError(n_bytes, self.live_bytes)
        block = np.full(n_bytes + 2 * ALIGNMENT, POISON, np.uint8)
        self.live_bytes += n_bytes
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        weakref.finalize(block, self._free, n_bytes)
        return np.ndarray(shape, dtype, block, -block.ctypes.data % ALIGNMENT, order=order)

    def _free(self, n_bytes: int) -> None:
        self.live_bytes -= n_bytes


machine = Machine()
