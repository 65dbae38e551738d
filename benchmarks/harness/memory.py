"""Resident memory of this process, on Linux. It sees every allocator, which tracemalloc does not."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path

import numpy as np

# A fixed threshold makes glibc return freed blocks at once. It slows allocation, so timed jobs go without.
PROMPT_FREE_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": "131072"}


def is_measurable() -> bool:
    return Path("/proc/self/clear_refs").exists()


def held_and_scratch_bytes(call: Callable[[], object]) -> tuple[int, int]:
    """What `call` still holds when it returns, and how far its peak rose above that."""
    before = settled_bytes()
    Path("/proc/self/clear_refs").write_text("5")  # Restarts the peak from the present size.
    call()
    peak = status_bytes("VmHWM")
    after = max(settled_bytes(), before)
    return after - before, max(peak - after, 0)


def allowance_bytes(X: np.ndarray, threads: int) -> int:
    """One float32 copy of X, 64 bytes a row per thread, the columns' value tables and 32 MB."""
    table_entries = sum(min(len(np.unique(column)), 65_535) for column in X.T)
    return 4 * X.size + 64 * len(X) * threads + X.itemsize * table_entries + 32_000_000


def settled_bytes() -> int:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return status_bytes("VmRSS")


def status_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])
