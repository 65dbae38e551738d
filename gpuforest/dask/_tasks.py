"""Handing tasks to `distributed`. Each is a pure function of its inputs, so a lost result can be computed again."""

from collections.abc import Callable
from operator import getitem
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import dask
import numpy as np
from dask.sizeof import sizeof
from distributed import Client, Future, get_client, get_worker, wait

from gpuforest_kernels.tables import Model

from .._devices import count_threads

Bundle = TypeVar("Bundle", bound=NamedTuple)

# Results that are folded together are taken this many at a time.
FAN_IN = 16


@sizeof.register(Model)
def _model_bytes(model: Model) -> int:
    """The scheduler places tasks, and workers spill results, by their sizes."""
    return sum(map(sizeof, (*model.trees, *model.leaf_rows, *model.leaf_weights, model.leaf_spread)))


def received(bundle: Bundle) -> Bundle:
    """Arrays can arrive read-only or unaligned, and each such mixture would have kernels compiled for it."""
    return bundle._make(np.require(x, None, ["C", "A", "W"]) if isinstance(x, np.ndarray) else x for x in bundle)


def worker_threads(n_jobs: int | None) -> int:
    return get_worker().state.nthreads if n_jobs is None else count_threads(n_jobs)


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

    def compute(self, parts: list[Any]) -> list[Future]:
        futures = self.client.compute(parts)
        self._futures.update(futures)
        return futures

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Future]:
        futures = self.client.map(function, *map(list, arguments), pure=False)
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
            self.client.wait_for_workers(1)
        return threads

    def n_threads(self) -> int:
        return sum(self.workers().values())

    def wait(self, futures: list[Future], until: str = "ALL_COMPLETED") -> set[Future]:
        """Those that have ended."""
        with self.client.as_current():
            return wait(futures, return_when=until).done

    def close(self) -> None:
        """Stop and free everything now. After an error, the traceback would keep the futures alive."""
        for future in list(self._futures):
            future.release()
