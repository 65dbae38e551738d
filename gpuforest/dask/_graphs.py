"""One task graph for X, y and the weights, in which shared steps run once and every shuffle has one order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from typing import Any

import dask.array as da
import numpy as np
from dask import config
from dask._task_spec import convert_legacy_graph
from dask.base import collections_to_expr
from dask.core import flatten, reverse_dict
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._shuffle import DiskShuffle
from dask.dataframe.shuffle import collect
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task
from dask.typing import Key

# Partitions that are already on the cluster are not in it, though its tasks name them.
Graph = dict[Key, Any]

# How the tasks start that give the partitions of a step which moves rows between them.
SHUFFLES = ("diskshuffle-", "taskshuffle-", "simpleshuffle-", "p2pshuffle-", "hashjoinp2p-", "broadcastjoin-")
# And those that make a disk shuffle's store, and write to it.
DISK_STORE, DISK_WRITES = "zpartd-", "shuffle-partition-"
ROW_NUMBER = "__gpuforest_row__"


def name_of(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def in_whole_rows(X: da.Array) -> da.Array:
    """The array with a single chunk along each axis but the first."""
    if np.isnan(X.shape[1:]).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def reachable(keys: Iterable[Key], links: Any) -> set[Key]:
    """The keys, and all that `links(key)` leads to from them."""
    found, waiting = set(), set(keys)
    while waiting:
        found |= waiting
        waiting = {other for key in waiting for other in links(key)} - found
    return found


def shuffles_behind(graph: Graph, keys: list[Key]) -> dict[str, list[Key]]:
    """By name, the partitions of each shuffle that these keys wait for."""
    found: dict[str, list[Any]] = {}
    for key in reachable(keys, lambda key: graph[key].dependencies if key in graph else ()):
        # A persisted frame keeps the name of its last step, but only points to results.
        is_held = key not in graph or (isinstance(graph[key], Alias) and graph[key].target not in graph)
        if not is_held and name_of(key).startswith(SHUFFLES):
            found.setdefault(name_of(key), []).append(key)
    return {name: sorted(partitions) for name, partitions in found.items()}


def one_graph(collections: list[Any]) -> tuple[Graph, list[list[Key]]]:
    """The tasks of all the collections, and the keys of each one's partitions."""
    frames = [each for each in collections if not isinstance(each, da.Array)]
    # Optimised one by one, each input would get its own run of the steps that it shares with the others.
    planned = iter(map(new_collection, collections_to_expr(frames).optimize()) if frames else ())
    graph, keys = _merged([in_whole_rows(x) if isinstance(x, da.Array) else next(planned) for x in collections])
    if len(frames) == len(collections) and len({frozenset(shuffles_behind(graph, own)) for own in keys}) > 1:
        # Even so, the optimiser can part the columns of one frame, and give each its own shuffle or none.
        return _merged([new_collection(frame.expr.lower_completely()) for frame in frames])
    return graph, keys


def _merged(collections: list[Any]) -> tuple[Graph, list[list[Key]]]:
    tasks: Graph = {}
    if arrays := [each for each in collections if isinstance(each, da.Array)]:
        together = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
        # Blockwise steps are still fused. Fusing chains too would hide shuffles, and can go wrong if done twice.
        with config.set({"optimization.fuse.active": False}):
            tasks.update(da.optimize(together, [array.__dask_keys__() for array in arrays]))
    for each in collections:
        if not isinstance(each, da.Array):
            tasks.update(each.__dask_graph__())
    return _unfused(convert_legacy_graph(tasks)), [list(flatten(each.__dask_keys__())) for each in collections]


def _unfused(graph: Graph) -> Graph:
    """The graph with the fused tasks opened that hide a shuffle, or a step that another task also runs.

    `to_dask_array` fuses a frame's last steps into each array's own tasks. A random step would differ in each.
    """
    steps = [list(_steps(key, task)) for key, task in graph.items()]
    runs = Counter(key for own in steps for key, task, _ in own if not isinstance(task, Alias))
    hidden = (*SHUFFLES, DISK_WRITES)
    opened = [
        step
        for own in steps
        if len(own) > 1 and any(runs[key] > 1 or name_of(key).startswith(hidden) for key, *_ in own)
        for step in own
    ]
    # Dask leaves the key of a chain's last step as an alias of the fused task. The step itself must replace that.
    wrappers = {(task.target, key) for key, task, was_fused in opened if was_fused}
    return graph | {key: task for key, task, _ in opened if (key, getattr(task, "target", None)) not in wrappers}


def _steps(key: Key, task: Any) -> Iterator[tuple[Key, Any, bool]]:
    """The task, or if it is fused from tasks whose keys mean the same outside it, those and an alias of the last."""
    if getattr(getattr(task, "func", None), "__name__", "") == "_execute_subgraph":
        inner, last, inputs = task.args[:3]
        if all(isinstance(name, tuple) for name in inner) and set(inputs) == task.dependencies:
            if key != last:
                yield key, Alias(key, last), True
            for step in inner.items():
                yield from _steps(*step)
            return
    yield key, task, False


def with_ordered_shuffles(graph: Graph) -> tuple[Graph, set[Key]]:
    """The graph with disk shuffles that keep the order of their input, as the others do, and the keys this affects.

    Dask's own gives rows in the order in which its tasks happened to write them, and twice if one ran twice.
    """
    ordered = {}
    for key, task in graph.items():
        if getattr(task, "func", None) is DiskShuffle._shuffle_group:
            rows, *others = task.args
            ordered[key] = Task(key, task.func, Task(None, _numbered, rows, key[1]), *others)  # type: ignore[index]
        elif getattr(task, "func", None) is collect:
            ordered[key] = Task(key, _in_order, Task(None, collect, *task.args))
    if not ordered:
        return graph, set()
    stores = [key for key in graph if name_of(key).startswith(DISK_STORE)]
    dependents = reverse_dict({key: task.dependencies for key, task in graph.items()})
    return graph | ordered, reachable(stores, dependents.__getitem__)


def _numbered(rows: Any, partition: int) -> Any:
    return rows.assign(**{ROW_NUMBER: (partition << 32) + np.arange(len(rows))})


def _in_order(rows: Any) -> Any:
    if not len(rows):  # then it is Dask's template, which has no numbers
        return rows
    return rows.take(np.unique(rows[ROW_NUMBER].to_numpy(), return_index=True)[1]).drop(columns=ROW_NUMBER)


def renamed(graph: Graph, keys: Set[Key], token: str) -> tuple[Graph, dict[Any, Any]]:
    """The graph with new names for these keys, so that no result of an earlier run can stand in for them."""
    names = {
        key: (f"own-{name_of(key)}-{token}", *(key[1:] if isinstance(key, tuple) else ()))
        for key in keys & graph.keys()
        if not name_of(key).startswith("shuffle-barrier-")  # the scheduler finds a P2P shuffle by this name
    }
    return {names.get(key, key): task.substitute(names, names.get(key, key)) for key, task in graph.items()}, names
