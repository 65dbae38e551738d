"""Handing tasks to `distributed`. Each is a pure function of its inputs, so a lost result can be computed again."""

from collections.abc import Callable
from contextlib import suppress
from operator import getitem
from typing import Any, NamedTuple
from weakref import WeakSet

import dask
import numpy as np
from dask.core import flatten
from dask.sizeof import sizeof
from distributed import Client, Future, get_client, get_worker, wait

from gpuforest_kernels.arrays import Model

from .._execution import Execution, RunOptions, count_threads

# Results that are folded together are taken this many at a time.
FAN_IN = 16
# A resource that no worker has, and the most tasks that wait for it.
NEVER = {"gpuforest-trees-to-come": 1}
MOST_STAND_INS = 1000


@sizeof.register(Model)
def _model_bytes(model: Model) -> int:
    """The scheduler places tasks, and workers spill results, by their sizes."""
    return sum(map(sizeof, (*model.trees, *model.leaf_rows, *model.leaf_weights, model.leaf_spread)))


def received[Bundle: NamedTuple](bundle: Bundle) -> Bundle:
    """Arrays can arrive read-only or unaligned, and each such mixture would have kernels compiled for it."""
    return bundle._make(np.require(x, None, ["C", "A", "W"]) if isinstance(x, np.ndarray) else x for x in bundle)


def worker_threads(n_jobs: int | None) -> int:
    return get_worker().state.nthreads if n_jobs is None else count_threads(n_jobs)


def worker_execution(device: str, work_per_thread: float, held_on: int | None = None, n_threads: int = 1) -> Execution:
    """For a task of a fit. All choose their device by the size of the whole fit."""
    return RunOptions(device, n_threads).choose(work_per_thread * n_threads, held_on, fitting=True)


def find_client(client: Any) -> Client | None:
    """The given client, or else the current one, if there is one."""
    if client is not None:
        if not isinstance(client, Client):
            raise TypeError(f"client must be a distributed.Client. Got {type(client).__name__}.")
        return client
    try:
        return get_client()
    except ValueError:
        return None


def _held(value: Any) -> Any:
    return value


class Tasks:
    """The tasks of one call."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._futures: WeakSet[Future] = WeakSet()
        self._calls: list[Future] = []
        self._stand_ins: list[Future] = []

    def submit(self, function: Callable[..., Any], *arguments: Any, near: str | None = None) -> Future:
        """`near` is the worker to prefer. Any other will do if that one is lost."""
        placing: dict[str, Any] = {} if near is None else {"workers": [near], "allow_other_workers": True}
        # Data goes in the graph on purpose. Scattered, it would be lost with the worker that held it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            future = self.client.submit(function, *arguments, pure=False, **placing)
        self._futures.add(future)
        return future

    def put(self, value: Any) -> Future:
        """Send a value once, for many tasks."""
        return self.submit(_held, value)

    def compute(self, graph: dict[Any, Any], keys: list[Any]) -> list[Any]:
        """A future in the place of each key, in lists as deep as theirs."""
        futures = self.client.get(graph, keys, sync=False)
        self._futures.update(flatten(futures))
        return futures

    def map(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Future]:
        futures = self.client.map(function, *map(list, arguments), pure=False, **options)
        self._futures.update(futures)
        return futures

    def split(self, future: Future, keys: Any) -> list[Future]:
        """`result[key]` for each key, so that a task which needs one part does not fetch them all."""
        return self.map(getitem, [future] * len(keys), keys)

    def fold(self, function: Callable[..., Any], futures: list[Future], *arguments: Any) -> Future:
        """`function` makes one result of a list of them, and so of a list of its own results."""
        while len(futures) > 1:
            groups = (futures[first : first + FAN_IN] for first in range(0, len(futures), FAN_IN))
            futures = [self.submit(function, group, *arguments) for group in groups]
        return futures[0]

    def gather(self, futures: Any) -> Any:
        return self.client.gather(futures)

    def workers(self) -> dict[str, int]:
        """The threads of each worker, once there is one."""
        while not (threads := self.client.nthreads()):
            # An adaptive cluster starts a worker only for a task, and keeps it only while it holds a result.
            self._calls.append(self.put(None))
            self.wait(self._calls[-1:])
        return threads

    def n_threads(self) -> int:
        return sum(self.workers().values())

    def announce(self, function: Callable[..., Any], count: int) -> None:
        """Tell the scheduler that this many tasks of `function` are still to come, so that an adaptive cluster grows.

        It counts only tasks that it has, at the time that their like have taken. So it gets some that cannot run.
        """
        del self._stand_ins[count:]
        if (n_new := min(count, MOST_STAND_INS) - len(self._stand_ins)) > 0:
            self._stand_ins += self.map(function, range(n_new), resources=NEVER)

    def last_event(self) -> float:
        """The time of the scheduler's latest note on the workers and clients that came and went."""
        return max((time for time, _ in self.client.get_events("all")), default=0.0)

    def lost_worker_since(self, began: float) -> bool:
        """Also true if the scheduler's notes no longer reach back that far."""
        events = self.client.get_events("all")
        left = (event for time, event in events if time > began and event.get("action") == "remove-worker")
        return not events or events[0][0] > began or any(x["lost-computed-tasks"] or not x["expected"] for x in left)

    def wait(self, futures: list[Future], until: str = "ALL_COMPLETED", seconds: float | None = None) -> list[Future]:
        """Those that have ended."""
        with self.client.as_current(), suppress(TimeoutError):
            wait(futures, seconds, until)
        return [future for future in futures if future.done()]

    def close(self) -> None:
        """Stop and free everything now. After an error, the traceback would keep the futures alive."""
        for future in list(self._futures):
            future.release()
