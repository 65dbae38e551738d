"""Refusing a result that cannot fit. Linux would grant the memory, and kill the process as it was filled."""

from pathlib import Path

import numpy as np

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Asking takes longer than a smaller job does.
LEAST_CHECKED_BYTES = 1 << 20


def require_memory(n_bytes: float, what: str, advice: str, free: float | None = None) -> None:
    """`free` is by default the host's."""
    if n_bytes < LEAST_CHECKED_BYTES:
        return
    free = free_host_bytes() if free is None else free
    if n_bytes > free:
        raise MemoryError(f"{what} would take {_size(n_bytes)}, and {_size(free)} of memory is free. {advice}")


def free_host_bytes() -> float:
    """What Linux has available, within the container's limit. Elsewhere it is left to the allocator to refuse."""
    if not (info := Path("/proc/meminfo")).exists():
        return np.inf
    limits = [path.read_text().strip() for path in map(Path, CONTAINER_LIMITS) if path.exists()]
    used = _kilobytes(Path("/proc/self/status"), "VmRSS")
    return min([_kilobytes(info, "MemAvailable"), *(int(limit) - used for limit in limits if limit.isdecimal())])


def _kilobytes(path: Path, field: str) -> int:
    """A field that is given in kB, as bytes."""
    return 1024 * int(path.read_text().partition(f"{field}:")[2].split()[0])


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.1f} MB"
