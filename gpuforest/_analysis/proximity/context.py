"""Where proximities are worked out, within what memory, and how that shows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.backend import Proximities
from gpuforest_kernels.jit.threads import in_threads, spans

from ..._execution import Execution, RunOptions, deliver, free_gpu_bytes
from ..._inputs import Matrix
from ..._memory import LEAST_CHECKED_BYTES, require_memory
from ..._model import FittedForest

# Unless the forest is verbose, a progress bar appears only once a job has run this long.
QUIET_SECONDS = 10.0
# Fewer visits to leaf-mates than this are done before a thread could start.
FEWEST_THREAD_VISITS = 1 << 20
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
        """Refuse a result that cannot fit where it will be held."""
        if n_bytes >= LEAST_CHECKED_BYTES and self.held_on is not None and not on_host:
            require_memory(n_bytes, what, advice, free_gpu_bytes(self.held_on))
            if self.held_on == self.execution.gpu:
                return
        require_memory(n_bytes, what, advice)
