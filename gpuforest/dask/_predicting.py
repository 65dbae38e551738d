"""Lazy predictions, a partition at a time."""

from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed, is_dask_collection
from distributed import Client

from .._estimators.classifiers import ForestClassifier
from .._estimators.forest import Forest
from .._estimators.quantile_regressors import ForestQuantileRegressor
from .._execution import RunOptions, count_threads
from .._inputs.matrix import check_shape
from .._model import FittedForest
from .._model.state import from_state, to_state
from .._predict.predicting import LABELS, SHARES, VALUES, Output, mean_votes, sample_row
from ._graphs import in_whole_rows
from ._partitions import cut_table
from ._tasks import Tasks, find_client


def predict(forest: Forest, X: Any, client: Client | None = None) -> Any:
    """`forest.predict`, as a lazy collection. A later fit of the forest does not change it.

    If you pass a client that is not the current one, compute the result with its `compute`.

    Parameters
    ----------
    forest : fitted estimator
    X : Dask array, Dask frame, or a table in memory, of shape (n_samples, n_features)
    client : distributed.Client, optional
        By default the current one. With none, any of Dask's local schedulers can compute the result.

    Returns
    -------
    Dask array of shape (n_samples,) or (n_samples, n_outputs)
        For a Dask frame, a series or frame with its index and partitions.
    """
    check_is_forest(forest)
    sent = WorkerForest(forest._fitted, forest._options(), forest._is_hard())
    output = LABELS if sent.fitted.is_classifier else VALUES
    return _Predictor(sent, X, client).lazy(output, None, sample_row(sent.fitted, output), None)


def predict_proba(forest: ForestClassifier, X: Any, client: Client | None = None) -> Any:
    """`forest.predict_proba`, as a lazy collection. A later fit of the forest does not change it.

    Parameters
    ----------
    forest : fitted classifier
    X : Dask array, Dask frame, or a table in memory, of shape (n_samples, n_features)
    client : distributed.Client, optional
        By default the current one. With none, any of Dask's local schedulers can compute the result.

    Returns
    -------
    Dask array of shape (n_samples, n_classes), or a list with one for each output
        For a Dask frame, a frame with its index and partitions, whose columns are `classes_`.
    """
    check_is_forest(forest)
    if not isinstance(forest, ForestClassifier):
        raise TypeError(f"predict_proba needs a classifier. Got a {type(forest).__name__}.")
    sent = WorkerForest(forest._fitted, forest._options(), forest._is_hard())
    sample, classes, predictor = (
        sample_row(sent.fitted, SHARES),
        sent.fitted.targets.classes,
        _Predictor(sent, X, client),
    )
    if len(classes) == 1:
        return predictor.lazy(SHARES, None, sample, classes[0])
    return [predictor.lazy(SHARES, place, *pair) for place, pair in enumerate(zip(sample, classes, strict=True))]


def check_is_forest(forest: Any) -> None:
    if not isinstance(forest, Forest):
        raise TypeError(f"Expected one of gpuforest's four forests. Got {type(forest).__name__}.")
    if isinstance(forest, ForestQuantileRegressor):
        raise TypeError(
            "gpuforest.dask does not take quantile forests. Fit one on a single machine, and give its predict to "
            "map_partitions or map_blocks."
        )


class WorkerForest:
    """All that a task needs to predict. A worker runs a task on each of its threads, so a task takes one."""

    def __init__(self, fitted: FittedForest, options: RunOptions, hard: bool) -> None:
        self.fitted, self.hard = fitted.without_rows(), hard
        self.options = RunOptions(options.device, options.n_jobs or 1)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"fitted": to_state(self.fitted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays can arrive read-only or unaligned, which `from_state` mends."""
        vars(self).update(state, fitted=from_state(FittedForest, state["fitted"]))


def _predict_partition(partition: Any, forest: WorkerForest, output: Output, place: int | None, empty: Any) -> Any:
    """`place` picks one of several outputs' shares. `empty` is a result with no rows."""
    if partition.shape[0] == 0:
        return empty
    result = mean_votes(forest.fitted, partition, forest.options, forest.hard, output, on_host=True)
    return _like(empty, result if place is None else result[place], partition)


def _like(empty: Any, values: np.ndarray, partition: Any) -> Any:
    if isinstance(empty, pd.Series):
        return pd.Series(values, partition.index, empty.dtype)
    if isinstance(empty, pd.DataFrame):
        return pd.DataFrame(values, partition.index, empty.columns).astype(empty.dtypes)
    return values


def _in_graph(value: Any) -> Any:
    return delayed(value, traverse=False)


class _Predictor:
    """A forest and a table. On a cluster the forest is sent once, and each worker fetches it once."""

    def __init__(self, forest: WorkerForest, X: Any, client: Client | None) -> None:
        tasks = None if (client := find_client(client)) is None else Tasks(client)
        put = _in_graph if tasks is None else tasks.put
        schema = forest.fitted.schema
        # Columns that do not match are refused now, not when the result is computed.
        if isinstance(X, dd.DataFrame):
            schema.open(X._meta_nonempty)
        elif isinstance(X, da.Array):
            X = in_whole_rows(X)
            check_shape((1, *X.shape[1:]) if X.ndim > 1 else X.shape)
            schema.open(np.zeros((1, X.shape[1])))
        elif is_dask_collection(X):
            raise TypeError(f"Expected a Dask array or frame, or a table in memory. Got {type(X).__name__}.")
        else:
            schema.open(X)
            # This does not wait for workers, of which an adaptive cluster has none until there are tasks.
            n_threads = sum(client.nthreads().values()) if client else 0
            X = [(put(partition), n) for partition, n in cut_table(X, n_threads or count_threads(None))]
        self._X, self._forest = X, delayed(put(forest))

    def lazy(self, output: Output, place: int | None, sample: np.ndarray, columns: Any) -> Any:
        """`sample` is one row of the result."""
        X, empty, task = self._X, sample[:0], partial(_predict_partition, output=output, place=place)
        if isinstance(X, dd.DataFrame):
            meta = (pd.Series(sample) if sample.ndim == 1 else pd.DataFrame(sample, columns=columns)).iloc[:0]
            meta = meta.set_axis(X._meta.index)
            return X.map_partitions(partial(task, empty=meta), self._forest, meta=meta)
        if isinstance(X, da.Array):
            axes: dict[str, Any] = {"drop_axis": 1} if sample.ndim == 1 else {}
            chunks = (X.chunks[0], *sample.shape[1:])
            return X.map_blocks(partial(task, empty=empty), self._forest, chunks=chunks, meta=empty, **axes)
        run = delayed(partial(task, empty=empty))
        return da.concatenate(
            [da.from_delayed(run(partition, self._forest), (n, *sample.shape[1:]), meta=empty) for partition, n in X],
        )
