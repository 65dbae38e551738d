"""Whether X, y and the weights have their rows in one order, and whether a partition still has the order it had."""

import re
import zlib
from typing import Any

import numpy as np
import pandas as pd
from dask.dataframe.dispatch import hash_object_dispatch
from dask.typing import Key
from dask.utils import is_dataframe_like, is_index_like, is_series_like
from distributed import futures_of
from scipy.sparse import issparse

from .._inputs import to_host
from ._graphs import DISK_STORE, Graph, name_of, reachable, shuffles_behind
from ._tasks import Tasks

# Tasks by which a shuffle that has run is known, whatever was fused since.
TRACES = re.compile(rf"^{DISK_STORE}|shuffle-transfer|hash-join-transfer|split-(task|simple)shuffle|broadcastjoin")
ONE_FRAME = (
    "Keep them as columns of one Dask frame until its last shuffle, sort or merge is done, and pass those columns as "
    "Dask frames and series."
)


def fingerprint(rows: Any) -> int:
    """A checksum of the values in their order, however they lie in memory."""
    if is_dataframe_like(rows) or is_series_like(rows) or is_index_like(rows):
        try:
            hashes = hash_object_dispatch(rows, index=False)
        except TypeError:  # the reader has a better error for cells such as lists
            hashes = hash_object_dispatch(rows.astype(str), index=False)
        return fingerprint(hashes.to_numpy())
    if issparse(rows):
        stored = rows.tocsr()
        return fingerprint(np.array([*map(fingerprint, (stored.data, stored.indices, stored.indptr))]))
    values = to_host(rows).reshape(-1)
    if values.dtype.kind in "OT":
        return fingerprint(pd.Series(values, dtype=object))
    return zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data)


def check_unchanged(rows: Any, expected: int) -> None:
    if fingerprint(rows) != expected:
        raise RuntimeError(
            "A partition of X was computed again, as after the loss of a worker, and now has other rows or another "
            "order, so it no longer matches y. Fit again. To be safe from this, seed any random step, do not persist "
            "the result of a disk shuffle, or write the table to files and read it from those."
        )


def row_labels(partition: Any) -> int:
    """What shows which rows a shuffle put where, whichever columns it was given."""
    return fingerprint(partition.index)


def _traces(keys_by_input: list[list[Key]], dask_scheduler: Any) -> list[list[str]]:
    """This runs on the scheduler, which alone remembers where persisted partitions came from."""
    tasks = dask_scheduler.tasks

    def parents(key: Key) -> list[Key]:
        return [task.key for task in tasks[key].dependencies] if key in tasks else []

    return [list(filter(TRACES.search, set(map(name_of, reachable(keys, parents))))) for keys in keys_by_input]


class RowOrder:
    """What must hold for the inputs' rows to match. It refuses at once what can be told from the graph.

    Shuffles that all inputs share need no check. Separate runs of one keep the order of their input, so they agree if
    Dask cut the rows alike for each. It may not: how it reads, joins and sorts depends on the columns asked for.
    """

    def __init__(self, tasks: Tasks, lazy: list[Any], any_in_memory: bool, graph: Graph, keys: list[list[Key]]) -> None:
        to_run = [shuffles_behind(graph, own) for own in keys]
        persisted = [{future.key for future in futures_of(each)} for each in lazy]
        have_run: Any = [[] for _ in lazy]
        if any(persisted):
            tasks.wait(futures_of(lazy))  # or their graphs might not have reached the scheduler yet
            have_run = tasks.client.run_on_scheduler(_traces, list(map(list, persisted)))
        if any(name.startswith(DISK_STORE) for names in have_run for name in names) and (
            any_in_memory or any(own != persisted[0] for own in persisted)
        ):
            raise ValueError(
                "X, y and the weights were computed separately after a disk shuffle, whose order of rows varies from "
                f"run to run, so their rows cannot be matched. {ONE_FRAME} You may persist() that frame."
            )
        shuffled = [place for place in range(len(lazy)) if to_run[place] or have_run[place]]
        if any(to_run) and (any_in_memory or len(shuffled) < len(lazy)):
            raise ValueError(
                "Only some of X, y and the weights go through a shuffle, sort or merge, so their rows cannot be "
                f"matched. {ONE_FRAME} To take one of them into memory, persist() that frame first."
            )
        # Of a shuffle that has run, only the sizes of the inputs' partitions still show how it cut the rows.
        self._by_sizes = shuffled if len({frozenset(have_run[place]) for place in shuffled}) > 1 else []
        # For each input, the partitions of each shuffle whose `row_labels` are needed.
        self.watched = [
            [parts for name, parts in own.items() if not (self._by_sizes or all(name in other for other in to_run))]
            for own in to_run
        ]

    def check(self, labels: list[list[list[int]]], sizes: list[list[int]]) -> None:
        """`labels` are those of `watched`, and `sizes` the rows in each input's partitions."""
        for found in (list(map(sorted, labels)), [sizes[place] for place in self._by_sizes]):
            if any(own != found[0] for own in found):
                raise ValueError(
                    "X, y and the weights come from separate shuffles, sorts or merges that did not place their rows "
                    f"alike, so they cannot be matched. {ONE_FRAME} To make arrays of them, persist() that frame first."
                )
