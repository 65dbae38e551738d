"""Fits on a local Dask cluster: the speed-up from a second worker, the bytes moved, and the accuracy on samples."""

import argparse
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from sklearn.base import clone
from tornado.iostream import IOStream

from benchmarks.harness.formats import duration, markdown_table, three_digits
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest import dask as cluster
from sample_data import tables

N_PARTITIONS = 8
ACCURACY_TABLES = ("letter", "adult", "covertype", "california", "noisy")
# The rows of the generated table in the comparison of accuracy.
NOISY_ROWS = 100_000
SHARES = (0.5, 0.1)


@contextmanager
def local_cluster(n_workers: int) -> Iterator[Client]:
    """Worker processes of one thread each."""
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=n_workers, threads_per_worker=1, **quiet) as own, Client(own) as client:
        yield client


def count_traffic(dask_worker) -> None:
    """Count what the worker reads from and writes to its connections. Dask's own logs leave out the scheduler's."""
    dask_worker.traffic = totals = [0, 0]

    def counted(method, direction):
        def call(stream, buffer):
            n_bytes = method(stream, buffer)
            totals[direction] += n_bytes or 0
            return n_bytes

        return call

    IOStream.read_from_fd, IOStream.write_to_fd = counted(IOStream.read_from_fd, 0), counted(IOStream.write_to_fd, 1)


def traffic(client: Client) -> np.ndarray:
    """(workers, 2): the bytes received and sent so far."""
    return np.array([totals for _, totals in sorted(client.run(lambda dask_worker: dask_worker.traffic).items())])


def spread_out(client: Client, X: np.ndarray) -> da.Array:
    """The rows as partitions that are dealt out to the workers in turn."""
    workers, parts = sorted(client.nthreads()), np.array_split(X, N_PARTITIONS)
    futures = [client.scatter(part, workers[n % len(workers)], hash=False) for n, part in enumerate(parts)]
    wait(futures)
    return da.concatenate([da.from_delayed(f, part.shape, X.dtype) for f, part in zip(futures, parts, strict=True)])


def memory_for(share: float, X: np.ndarray) -> int:
    """A `worker_memory` that lets a tree draw about this share of the rows."""
    n_rows, n_features = X.shape
    growing, bins = int(share * n_rows * (6 * n_features + 240)), 8 * n_features * min(n_rows, 131_070)
    return growing + min(growing, bins)


def timed(call, *arguments, **options) -> float:
    began = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - began


def scaling(n_rows: int, n_trees: int) -> str:
    table = tables.noisy(n_rows, n_test=1)
    X, y, forest = table.X_train, table.y_train, RandomForestClassifier(n_trees, random_state=0, device="cpu")
    small = clone(forest).set_params(n_estimators=4)
    small.fit(X[:100_000], y[:100_000])  # compiles
    rows = [["one process, no cluster", 1, duration(timed(clone(forest).set_params(n_jobs=1).fit, X, y)), "", "", ""]]
    modes = {"shared matrix": None, "samples of a quarter": memory_for(0.25, X)}
    by_mode: dict[str, list[list]] = {mode: [] for mode in modes}
    first_seconds: dict[str, float] = {}
    for n_workers in (1, 2):
        with local_cluster(n_workers) as client:
            lazy = spread_out(client, X)
            client.run(count_traffic)
            for mode, memory in modes.items():
                cluster.fit(small, lazy, y, worker_memory=memory)  # imports and compiles
                before, seconds = traffic(client), timed(cluster.fit, forest, lazy, y, worker_memory=memory)
                moved = [f"{three_digits(n_bytes / 1e6)} MB" for n_bytes in (traffic(client) - before).mean(axis=0)]
                speed_up = f"{first_seconds.setdefault(mode, seconds) / seconds:.2f}x"
                by_mode[mode].append([mode, n_workers, duration(seconds), speed_up, *moved])
    title = f"{n_rows:,} x {X.shape[1]} ({three_digits(X.nbytes / 1e6)} MB), {n_trees} trees"
    header = [title, "workers", "fit", "speed-up", "received by a worker", "sent by a worker"]
    return markdown_table(header, [list(map(str, row)) for some in (rows, *by_mode.values()) for row in some])


def accuracy(names: Sequence[str], noisy_rows: int, n_trees: int) -> str:
    """The training rows are sorted by their target, so most partitions hold a single class."""
    rows = []
    with local_cluster(2) as client:
        for name in names:
            table = tables.noisy(noisy_rows) if name == "noisy" else tables.load(name)
            order, test = np.argsort(table.y_train, kind="stable"), (table.X_test, table.y_test)
            X, y = table.X_train[order], table.y_train[order]
            kind = RandomForestRegressor if table.is_regression else RandomForestClassifier
            forest, lazy = kind(n_trees, random_state=0, device="cpu"), spread_out(client, X)
            row = [name, "R²" if table.is_regression else "accuracy", f"{len(X):,}"]
            for share in (None, *SHARES):
                if share is None:
                    forest.fit(X, y)
                else:
                    cluster.fit(forest, lazy, y, worker_memory=memory_for(share, X))
                row.append(f"{forest.score(*test):.4f} ({cluster.rows_per_tree(forest).mean():,.0f})")
            rows.append(row)
    return markdown_table(["table", "score", "rows", "one machine", *(f"{share:.0%} drawn" for share in SHARES)], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.cluster", description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--only", choices=["speed", "accuracy"])
    parser.add_argument("--quick", action="store_true", help="5,000 generated rows and 8 trees")
    options = parser.parse_args(argv)
    n_rows, n_trees = (5000, 8) if options.quick else (options.rows, options.trees)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The coded matrix does not fit")
        if options.only != "accuracy":
            print(scaling(n_rows, n_trees), end="\n\n")
        if options.only != "speed":
            print(accuracy(["noisy"] if options.quick else ACCURACY_TABLES, min(n_rows, NOISY_ROWS), n_trees))


if __name__ == "__main__":
    main()
