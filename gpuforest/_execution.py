"""Where a job runs: on which device, and on how many threads.

A caller's `RunOptions` say what the user asked for. Given the size of a job, they choose its `Execution`.
"""

import os
import threading
import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, cast

import joblib
import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import Array
from gpuforest_kernels.backend import Backend, GpuBackend

from ._inputs import Matrix, arrays_on, to_host
from ._parameters import CLASSIFIER_RULES, check_parameter
from ._progress import Advance, progress_bar

INSTALL = (
    'In a clone of gpuforest, run `pip install ".[cuda13]"`, or `pip install ".[cuda12]"` if nvidia-smi shows CUDA 12.'
)

# A job's work is rows x trees, and in a fit also x the features that a node tries. These are the seconds that a unit of
# it takes on one CPU thread, as the benchmarks measure them, and estimates for a GPU.
CPU_UNIT_SECONDS, GPU_UNIT_SECONDS = 25e-9, 0.3e-9
# What a GPU adds to each fit, to each other job, and once to each process.
GPU_FIT_SECONDS, GPU_CALL_SECONDS, GPU_START_SECONDS = 0.03, 0.005, 3.0

# What a started GPU would have saved on the jobs that "auto" has left to the CPU.
_seconds_forgone = 0.0
# The process in which a GPU was first used. A child that is forked after that cannot use CUDA.
_gpu_process: int | None = None


class Execution(NamedTuple):
    """The device and the threads of one job. Call its back end inside `entered`."""

    back_end: Backend
    gpu: int | None
    n_threads: int
    verbose: bool
    reason: str  # for this device

    @property
    def name(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    @property
    def xp(self) -> ModuleType:
        return self.back_end.xp

    @property
    def n_callers(self) -> int:
        """How many threads may call the back end side by side. A GPU is driven from one."""
        return self.n_threads if self.gpu is None else 1

    def entered(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.gpu is None else cast(GpuBackend, self.back_end).use_device(self.gpu)

    def take(self, matrix: Matrix) -> Matrix:
        """A matrix that this device can read. Back ends fetch host matrices themselves, a part at a time."""
        if matrix.gpu is None or matrix.gpu == self.gpu:
            return matrix
        return Matrix(deliver(matrix.values, self.gpu), matrix.dtype, self.gpu)

    def deliver(self, array: Array, gpu: int | None) -> Array:
        """As `deliver`, for a result of this device."""
        return self.back_end.to_host(array) if gpu is None else deliver(array, gpu)

    def progress(self, total: int, unit: str, description: str) -> AbstractContextManager[Advance]:
        return progress_bar(self.verbose, total, unit, description)


@dataclass(slots=True)
class RunOptions:
    """An estimator's `device`, `n_jobs` and `verbose`, as they were when a call began. No result depends on them."""

    device: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0

    def count_threads(self) -> int:
        check_parameter(CLASSIFIER_RULES, "n_jobs", self.n_jobs)
        return count_threads(self.n_jobs)

    def choose(self, work: float, held_on: int | None = None, *, fitting: bool = False) -> Execution:
        """`held_on` is the GPU that holds the input, if one does. Only a fit fails if its GPU cannot be used."""
        check_parameter(CLASSIFIER_RULES, "device", self.device)
        n_threads = self.count_threads()
        back_end, gpu, reason = _choose_device(self.device, held_on, work, n_threads, fitting)
        return Execution(back_end, gpu, n_threads, bool(self.verbose), reason)


def deliver(array: Array, gpu: int | None) -> Array:
    """An array on the host, or on this GPU. Text, times and objects stay on the host."""
    # CuPy would copy from another GPU without waiting for the kernels that still write the array there.
    if not isinstance(array, np.ndarray) and array.device.id != gpu:
        array = to_host(array)
    if gpu is None or array.dtype.kind not in "biuf":
        return array
    with arrays_on(gpu) as xp:
        return xp.asarray(array)


def free_gpu_bytes(gpu: int) -> int:
    back_end = _open_gpu(gpu)[0]
    with back_end.use_device(gpu):
        return back_end.free_bytes()


class NoGpuError(RuntimeError):
    """A GPU was asked for and cannot be used."""


def _open_gpu(number: int | None) -> tuple[GpuBackend, int]:
    """The CUDA back end and a usable device, by default CuPy's current one."""
    global _gpu_process
    if _gpu_process not in (None, os.getpid()):
        raise NoGpuError("this process was forked after CUDA started. Start workers with 'spawn', or with joblib.")
    try:
        from gpuforest_kernels import cuda
    except ImportError as error:
        raise NoGpuError(f"the GPU libraries did not load ({error}). {INSTALL}") from error
    if problem := cuda.problem(number or 0):
        raise NoGpuError(f"{problem.rstrip('.')}. gpuforest needs an NVIDIA GPU, its driver and an extra. {INSTALL}")
    _gpu_process = os.getpid()
    return cuda, cuda.xp.cuda.Device().id if number is None else number


def _gains_from_gpu(work: float, n_threads: int, fitting: bool) -> bool:
    """CUDA is started once the jobs so far would have paid for that, which at worst doubles the time lost."""
    global _seconds_forgone
    saved = work * (CPU_UNIT_SECONDS / n_threads - GPU_UNIT_SECONDS) - (
        GPU_FIT_SECONDS if fitting else GPU_CALL_SECONDS
    )
    if saved <= 0:
        return False
    _seconds_forgone += saved
    return _gpu_process is not None or _seconds_forgone >= GPU_START_SECONDS


def _choose_device(
    device: str, held_on: int | None, work: float, n_threads: int, fitting: bool
) -> tuple[Backend, int | None, str]:
    if device == "cpu":
        return cpu, None, "it was asked for"
    if device != "auto":
        reason = "it was asked for"
    elif held_on is not None:
        reason = "the input is there"
    elif _gains_from_gpu(work, n_threads, fitting):
        reason = "the job is big enough to gain"
    else:
        return cpu, None, "the job is too small to gain from a GPU"
    number = device.partition(":")[2]
    try:
        return *_open_gpu(int(number) if number else held_on), reason
    except NoGpuError as error:
        if device != "auto":
            if fitting:
                raise RuntimeError(f"Cannot use device={device!r}: {error} Or pass device='cpu'.") from error.__cause__
            warnings.warn(
                f"Predicting on the CPU, with the same results. Cannot use device={device!r}: {error} "
                "Call set_params(device='auto') to silence this.",
                stacklevel=2,
            )
        return cpu, None, f"no GPU is usable: {error}"


# Counting reads the container's quota from files, which takes longer than a small fit.
_usable_cores = cache(joblib.cpu_count)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)


def count_threads(n_jobs: int | None) -> int:
    if n_jobs is None:
        pool, n_jobs = joblib.parallel.get_active_backend()
        # joblib and Dask tell each worker process its share of the cores through this variable.
        share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        has_share = share.isdecimal() and int(share) > 0
        if pool.nesting_level and not (has_share and threading.current_thread() is threading.main_thread()):
            return 1
        if pool.nesting_level or n_jobs is None:
            return min(int(share), _usable_cores()) if has_share else _usable_cores()
    return int(n_jobs) if n_jobs > 0 else max(_usable_cores() + 1 + int(n_jobs), 1)
