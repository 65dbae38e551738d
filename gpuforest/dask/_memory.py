"""Whether the coded matrix fits on a worker, and if it does not, how many rows a tree can take."""

from typing import NamedTuple

from distributed import get_worker
from distributed.system import MEMORY_LIMIT

from gpuforest_kernels.arrays import MAX_CODES

from .._execution import free_gpu_bytes
from ._tasks import Tasks, worker_execution, worker_threads

# Dask starts to spill at 60% of a worker's limit, and the partitions need room too.
HOST_SHARE = 0.5
GPU_SHARE = 0.7
# Growing a tree takes up to about this many bytes a row, and this many more for each output: see `cpu.workspace` and
# `cuda.growth.bytes_per_tree`.
GROWING_BYTES, OUTPUT_BYTES = 200, 40
GROWING_BYTES_ON_GPU = 280
# A finished tree takes up to about this many bytes for each row that it drew.
TREE_BYTES = 32
# Fewer rows than this would make a forest that is of no use.
FEWEST_ROWS = 100


class Capacity(NamedTuple):
    """What one worker offers."""

    host_bytes: int
    gpu_bytes: int | None  # if it will grow trees on a GPU
    n_tasks: int  # that it runs at once
    n_threads: int  # that it grows trees on


def _worker_capacity(device: str, n_jobs: int | None, work: float) -> Capacity:
    worker, n_threads = get_worker(), worker_threads(n_jobs)
    gpu = worker_execution(device, work / n_threads).gpu
    gpu_bytes = None if gpu is None else int(GPU_SHARE * free_gpu_bytes(gpu))
    host_bytes = int(HOST_SHARE * (worker.memory_manager.memory_limit or MEMORY_LIMIT))
    return Capacity(host_bytes, gpu_bytes, worker.state.nthreads, n_threads)


def find_capacities(
    tasks: Tasks, device: str, n_jobs: int | None, work: float, host_bytes: int | None
) -> list[Capacity]:
    """`work` is that of the whole fit. A worker that cannot use the device says so here."""
    workers = tasks.workers()
    capacities = tasks.gather(
        [tasks.submit(_worker_capacity, device, n_jobs, work / len(workers), near=at) for at in workers]
    )
    return [capacity if host_bytes is None else capacity._replace(host_bytes=host_bytes) for capacity in capacities]


def _rows_in(capacity: Capacity, n_rows: int, n_features: int, n_outputs: int, sampled: bool) -> int:
    bins, outputs = 8 * n_features * (min(n_rows, 2 * MAX_CODES) if sampled else n_rows), OUTPUT_BYTES * n_outputs
    # A worker holds the codes as they arrived, joined, and on the CPU once more row by row.
    codes = (2 + (n_rows > MAX_CODES)) * n_features
    if capacity.gpu_bytes is None:
        on_host = 3 * codes + (1 if sampled else capacity.n_threads) * (GROWING_BYTES + outputs)
    else:
        on_host = 2 * codes + TREE_BYTES + outputs
    at_once = capacity.n_tasks if sampled else 1
    # The bins may take what they need beyond half the memory: no sample makes them smaller.
    most = max(capacity.host_bytes - bins, capacity.host_bytes // 2 if sampled else 0) // (at_once * on_host)
    if capacity.gpu_bytes is not None:
        most = min(most, (capacity.gpu_bytes // at_once - bins) // (codes + GROWING_BYTES_ON_GPU + outputs))
    return max(most, 0)


def most_draws(capacities: list[Capacity], n_rows: int, n_features: int, n_outputs: int) -> int | None:
    """None if every worker can hold all the rows."""
    if all(_rows_in(capacity, n_rows, n_features, n_outputs, False) >= n_rows for capacity in capacities):
        return None
    most = min(_rows_in(capacity, n_rows, n_features, n_outputs, True) for capacity in capacities)
    if most < FEWEST_ROWS:
        raise MemoryError(
            f"A worker has room to grow a tree on only {most} of the {n_rows:,} rows. Give the workers more memory or "
            "fewer threads, or raise worker_memory."
        )
    return most


def most_trees(capacities: list[Capacity], n_draws: int) -> int:
    """How many finished trees one task may hold."""
    return max(min(capacity.host_bytes for capacity in capacities) // (4 * TREE_BYTES * n_draws), 1)
