"""Fitting a forest on a cluster."""

import warnings
from contextlib import closing
from typing import Any

import numpy as np
from dask.utils import parse_bytes
from distributed import Client

from gpuforest_kernels.model.slicing import leaf_starts

from .._estimators.forest import Forest
from .._fit.fitting import fit_forest
from .._fit.trainers import TrainingData
from .._parameters import is_integer
from ._cluster import ClusterTrainer
from ._predicting import check_is_forest
from ._tasks import Tasks, find_client


def fit[Estimator: Forest](
    forest: Estimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    client: Client | None = None,
    *,
    groups: Any = None,
    worker_memory: int | str | None = None,
) -> Estimator:
    """Fit a forest on a cluster. If this fails or is interrupted, the estimator stays as it was.

    If the coded matrix fits on every worker, the result is that of `forest.fit`. If not, each tree draws as many rows
    as do fit from all the partitions, and a warning says how many.

    Parameters
    ----------
    forest : estimator
        Its `device` and `n_jobs` apply to each worker.
    X : Dask array, Dask frame, or a table in memory, of shape (n_samples, n_features)
    y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
        Matched with `X` by position, however it is partitioned. After a shuffle, sort or merge, take both from
        the same frame: inputs whose rows may be in different orders are refused.
    sample_weight : Dask collection or array-like of shape (n_samples,), optional
    groups : Dask collection or array-like of shape (n_samples,), optional
        Labels of rows that belong together. A group may span partitions.
    client : distributed.Client, optional
        By default the current one.
    worker_memory : int or str, optional
        What growing trees may take of each worker's main memory, in bytes or like "4GB". By default half its limit.

    Returns
    -------
    forest
        The same estimator, fitted. It no longer needs the cluster.

    Notes
    -----
    Chunk sizes may be unknown, partitions may be empty, and each may have its own categories. A worker uses its own
    threads, and `n_jobs` overrides that if the coded matrix is shared.

    With `f` features, one output and `t` threads, the matrix is shared if `worker_memory` covers the bins, up to 1 MB a
    feature, and `6 f + 240 t` bytes a row. Otherwise each thread grows a tree at `6 f + 240` bytes a draw. On a GPU,
    70% of its free memory must also cover `2 f + 320` bytes a row. These are estimates from the sizes of the buffers.
    Besides that:

    - The client holds `y`, the weights, the forest and any out-of-bag predictions.
    - The workers together hold `X` and its codes, in memory or spilled to disk.
    - Each worker holds up to 16 bytes a row if there are weights, and the whole forest to vote out of bag.

    While trees grow, the fit keeps tasks on the scheduler that stand for the trees still to come, so an adaptive
    cluster grows by its own `target_duration`. They never run, and the dashboard shows them as "no-worker". A batch of
    trees takes about five seconds, or one tree for each thread if that is longer. A worker that joins gets the next
    batch, and is taken to have as much memory as the first workers.
    """
    check_is_forest(forest)
    memory = parse_bytes(worker_memory) if isinstance(worker_memory, str) else worker_memory
    if memory is not None and not (is_integer(memory) and memory > 0):
        raise ValueError(f'worker_memory must be a positive number of bytes, or like "4GB". Got {worker_memory!r}.')
    if (client := find_client(client)) is None:
        raise ValueError("gpuforest.dask.fit needs a cluster. Start one with distributed.Client(), or pass client=.")
    earlier = forest._earlier()
    with closing(Tasks(client)) as tasks:
        cluster = ClusterTrainer(tasks, forest._fit_parameters(), TrainingData(X, y, sample_weight, groups), memory)
        forest._fitted = fit_forest(cluster, earlier)
    n_before = 0 if earlier is None else earlier.n_trees
    if cluster.forced_draws and len(seen := rows_per_tree(forest)[n_before:]):
        warnings.warn(
            f"The coded matrix does not fit on a worker, so each tree made {cluster.forced_draws:,} draws from all the "
            f"partitions, and saw {seen.min():,} to {seen.max():,} distinct rows. For more, give the workers more "
            f"memory. To silence this, set bootstrap=True and max_samples={cluster.forced_draws}.",
            stacklevel=2,
        )
    return forest


def rows_per_tree(forest: Forest) -> np.ndarray:
    """How many distinct rows each tree was grown on.

    Parameters
    ----------
    forest : fitted estimator
        From a cluster, from one machine or from a file.

    Returns
    -------
    int64 array of shape (n_estimators,)
    """
    check_is_forest(forest)
    model = forest._fitted.model
    return np.add.reduceat(model.leaf_rows.unpack(), leaf_starts(model.trees)[:-1], dtype=np.int64)
