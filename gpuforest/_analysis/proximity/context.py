"""Where proximities are worked out, within what memory, and how that shows."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.backend import Proximities
from gpuforest_kernels.jit.threads import in_threads, spans

from ..._execution import Execution, RunOptions, deliver, free_gpu_bytes
from ..._inputs import Matrix
from ..._model import FittedForest

# Unless the forest is verbose, a progress bar appears only once a job has run this long.
QUIET_SECONDS = 10.0
# Fewer visits to leaf-mates than this are done before a thread could start.
FEWEST_THREAD_VISITS = 1 << 20
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
ALTERNATIVES = "Use neighbors(k), a block of rows as in proximity[:1000], or a product as in proximity @ vectors."


class Context(NamedTuple):
    execution: Execution
    held_on: int | None  # the GPU that holds the input, and so gets the results

    @classmethod
    def plan(cls, fitted: FittedForest, options: RunOptions, *matrices: Matrix) -> "Context":
        work = sum(matrix.values.shape[0] for matrix in matrices) * fitted.n_trees
        held_on = next((matrix.gpu for matrix in matrices if matrix.gpu is not None), None)
        return cls(options.choose(work, held_on), held_on)

    @property
    def xp(self) -> Any:
        return self.execution.xp

    @property
    def kernels(self) -> Proximities:
        return self.execution.back_end.proximity

    def to_host(self, array: Array) -> np.ndarray:
        return self.execution.back_end.to_host(array)

    def deliver(self, array: Array) -> Array:
        """A result, held where the input is."""
        return deliver(array, self.held_on)

    def progress(self, title: str, total: int | None, unit: str) -> Any:
        from tqdm.auto import tqdm

        delay = 0 if self.execution.verbose else QUIET_SECONDS
        return tqdm(total=total, unit=unit, desc=f"{title} on {self.execution.name}", delay=delay, mininterval=1)

    def each_span(
        self, title: str | None, total: int, visits: int, work: Callable[[slice], Any], longest: int | None = None
    ) -> None:
        """Call `work` on slices of `total` queries, of which each makes at most `visits`. A title shows progress."""
        n_threads = self.execution.n_callers if total * visits >= FEWEST_THREAD_VISITS else 1
        longest = min(self.kernels.SPAN_VISITS // visits, -(-total // n_threads), total if longest is None else longest)
        parts = [slice(*span) for span in spans(total, longest, n_threads)]
        if title is None or (len(parts) <= n_threads and not self.execution.verbose):
            list(in_threads(work, parts, n_threads))
            return
        with self.progress(title, total, "row") as bar:
            for _, part in zip(in_threads(work, parts, n_threads), parts, strict=True):
                bar.update(part.stop - part.start)

    def require_memory(self, n_bytes: float, what: str, advice: str, on_host: bool = False) -> None:
        """Refuse a result that cannot fit. Linux would grant the memory, and kill the process as it was filled."""
        if n_bytes < 1 << 20:
            return
        free = free_host_bytes()
        if self.held_on is not None and not on_host:
            on_gpu = free_gpu_bytes(self.held_on)
            free = on_gpu if self.held_on == self.execution.gpu else min(free, on_gpu)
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
