"""X as partitions of rows on the cluster, and y and the weights as arrays on the client."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import dask.dataframe as dd
import numpy as np
from dask import is_dask_collection
from dask.core import flatten
from dask.task_spec import Task, TaskRef
from dask.typing import Key
from distributed import Future

from gpuforest_kernels.jit.threads import spans

from .._inputs import to_host
from .._inputs.containers import open_table
from .._inputs.matrix import check_shape
from .._inputs.partitioned import cut_rows
from ._graphs import Graph, one_graph, renamed, with_ordered_shuffles
from ._row_order import RowOrder, check_unchanged, fingerprint, row_labels
from ._tasks import Tasks

# A table in memory is cut into partitions of at most this many cells, and into one for each thread at least.
PARTITION_CELLS = 1 << 23
# The inputs are computed at most this often, if a worker is lost each time.
MOST_RUNS = 3


class Header(NamedTuple):
    n_features: int
    names: list[str] | None
    labels: list[int] | list[str] | None


class Partition(NamedTuple):
    """A partition of X that has rows of non-zero weight. Its futures reach a task as their results."""

    unchecked: Any  # read it through `table`
    fingerprint: int | None  # as it was when y was computed, or None for a table in memory
    keep: Any  # which rows those are, unless all rows of X are
    first: int  # its place among those rows
    end: int

    def table(self) -> Any:
        """Dask computes a lost partition again, and nothing makes it give the same rows."""
        if self.fingerprint is not None:
            check_unchanged(self.unchecked, self.fingerprint)
        return self.unchecked


class PartitionInfo(NamedTuple):
    n_rows: int
    header: Header | None
    fingerprint: int | None


def cut_table(X: Any, n_threads: int) -> Iterator[tuple[Any, int]]:
    """The partitions of a table in memory, and their rows."""
    table = open_table(X)
    n_rows, n_features = table.shape
    for first, end in spans(n_rows, min(PARTITION_CELLS // n_features, -(-n_rows // n_threads))):
        yield cut_rows(table, first, end), end - first


def _inspect_partition(partition: Any, is_computed: bool) -> PartitionInfo:
    if len(partition.shape) == 2 and partition.shape[0] == 0:
        return PartitionInfo(0, None, None)
    table = open_table(partition)
    header = Header(table.shape[1], table.names, table.labels)
    return PartitionInfo(table.shape[0], header, fingerprint(partition) if is_computed else None)


def _join_vectors(parts: list[np.ndarray]) -> np.ndarray:
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    # NumPy would turn numbers into text beside strings.
    kinds = {part.dtype.kind for part in parts}
    return np.concatenate(parts, dtype=object if len(kinds) > 1 and not kinds <= set("biuf") else None)


class Run(NamedTuple):
    """The lazy inputs, computed once."""

    tables: list[Future]  # of X, unless it is in memory
    infos: list[PartitionInfo]
    vectors: list[list[np.ndarray]]  # the partitions of the others
    labels: list[list[list[int]]]  # as `RowOrder.check` takes them

    def sizes(self) -> list[list[int]]:
        of_tables = [[info.n_rows for info in self.infos]] if self.tables else []
        return of_tables + [[len(np.atleast_1d(part)) for part in parts] for parts in self.vectors]

    def fingerprints(self) -> list[Any]:
        return [self.infos, *(list(map(fingerprint, parts)) for parts in self.vectors)]


def _run(tasks: Tasks, graph: Graph, keys: list[list[Key]], order: RowOrder, has_X: bool, afresh: bool) -> Run:
    token = uuid4().hex
    labelled = {key: ("row_labels-" + token, place) for place, key in enumerate(flatten(order.watched))}
    graph, changed = with_ordered_shuffles(graph)
    graph = graph | {name: Task(name, row_labels, TaskRef(key)) for key, name in labelled.items()}
    graph, names = renamed(graph, changed | set(flatten(keys) if afresh else ()), token)
    keys = [[names.get(key, key) for key in own] for own in keys]
    watched = [[[labelled[key] for key in parts] for parts in own] for own in order.watched]
    parts, labels = tasks.compute(graph, [keys, watched])
    tables = parts.pop(0) if has_X else []
    infos = [tasks.submit(_inspect_partition, table, True) for table in tables]
    return Run(tables, *tasks.gather([infos, [tasks.map(to_host, own) for own in parts], labels]))


def _compute(tasks: Tasks, inputs: list[Any]) -> Run:
    """X and y are matched by position, so the steps that they share must have run just once for both."""
    if not (lazy := list(filter(is_dask_collection, inputs))):
        return Run([], [], [], [])
    for data in lazy:
        if not isinstance(data, da.Array | dd.DataFrame | dd.Series):
            raise TypeError(f"Expected a Dask array, frame or series, or data in memory. Got {type(data).__name__}.")
    any_in_memory = any(not (data is None or is_dask_collection(data) or np.isscalar(data)) for data in inputs)
    graph, keys = one_graph(lazy)
    order, earlier = RowOrder(tasks, lazy, any_in_memory, graph, keys), None
    for _ in range(MOST_RUNS):
        began = tasks.last_event()
        run = _run(tasks, graph, keys, order, is_dask_collection(inputs[0]), afresh=earlier is not None)
        # After a loss, X may come from one run of a random step and y from another. Equal results rule that out.
        if len(lazy) == 1 or not tasks.lost_worker_since(began) or run.fingerprints() == earlier:
            order.check(run.labels, run.sizes())
            return run
        earlier = run.fingerprints()
        tasks.wait(run.tables)  # so that nothing of this run is left for the next to use
        del run
    raise RuntimeError(
        f"A worker was lost each of the {MOST_RUNS} times that X and y were computed, and their rows came out "
        "differently each time, so they may not match. Seed any random step, or write the table to files first."
    )


class Partitions:
    """It computes the inputs, and holds on to those partitions of X that have rows."""

    def __init__(self, tasks: Tasks, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
        self._tasks = tasks
        tables, infos, vectors, _ = _compute(tasks, [X, y, sample_weight, groups])
        if not tables:
            tables = [tasks.put(table) for table, _ in cut_table(X, tasks.n_threads())]
            infos = tasks.gather([tasks.submit(_inspect_partition, table, False) for table in tables])
        self._whole, self.n_rows = list[Partition](), 0
        for table, info in zip(tables, infos, strict=True):
            if info.n_rows:
                self._whole.append(Partition(table, info.fingerprint, None, self.n_rows, self.n_rows + info.n_rows))
                self.n_rows += info.n_rows
        headers = [info.header for info in infos if info.header]
        check_shape((self.n_rows, headers[0].n_features if headers else X.shape[1]))
        self.header: Header = headers[0]
        if any(header != self.header for header in headers):
            raise ValueError("The partitions of X do not all have the same columns in the same order.")
        self.y, self.sample_weight, self.groups = (
            _join_vectors(vectors.pop(0)) if is_dask_collection(data) else data for data in (y, sample_weight, groups)
        )

    def partitions(self, keep: np.ndarray | None) -> list[Partition]:
        if keep is None:
            return self._whole
        partitions: list[Partition] = []
        for partition in self._whole:
            if n_kept := int((own := keep[partition.first : partition.end]).sum()):
                start = partitions[-1].end if partitions else 0
                partitions.append(partition._replace(keep=self._tasks.put(own), first=start, end=start + n_kept))
        return partitions
