"""Lazy predictions, a partition at a time."""

from functools import partial
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed, is_dask_collection
from distributed import Client

from .._classifiers import ForestClassifier, _labels, _shares
from .._devices import count_threads
from .._fit.history import ROUND_ATTRIBUTES
from .._fit.out_of_bag import OUT_OF_BAG
from .._forest import Forest
from .._inputs import to_host
from .._inputs.matrix import check_shape
from .._regressors import _predictions
from ._graphs import in_whole_rows
from ._partitions import cut_table
from ._tasks import Tasks, find_client


def predict(forest: Forest, X: Any, client: Client | None = None) -> Any:
    """`forest.predict`, as a lazy collection. A later fit of the forest does not change it.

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
    state = forest._state()
    trees, finish = state["_model"].trees, _labels if forest._classifies else _predictions
    sample = finish(state, np.ones((1, trees.n_classes or trees.n_outputs)), np)
    return _Predictor(forest, X, client).lazy("predict", None, sample, None)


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
    if not forest._classifies:
        raise TypeError(f"predict_proba needs a classifier. Got a {type(forest).__name__}.")
    state = forest._state()
    sample, predictor = _shares(state, np.ones((1, state["_model"].trees.n_classes)), np), _Predictor(forest, X, client)
    if state["n_outputs_"] == 1:
        return predictor.lazy("predict_proba", None, sample, state["classes_"])
    pairs = enumerate(zip(sample, state["classes_"], strict=True))
    return [predictor.lazy("predict_proba", output, *pair) for output, pair in pairs]


def check_is_forest(forest: Any) -> None:
    if not isinstance(forest, Forest):
        raise TypeError(f"Expected one of gpuforest's four forests. Got {type(forest).__name__}.")


def for_workers(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes that a prediction needs. A worker runs a task on each of its threads, so a task takes one."""
    needed = {name: state[name] for name in state.keys() - {*OUT_OF_BAG, *ROUND_ATTRIBUTES, "oob_score"}}
    return needed | {"verbose": 0, "n_jobs": state["n_jobs"] or 1}


def _predict_piece(piece: Any, forest: Forest, method: str, output: int | None, empty: Any) -> Any:
    """`empty` is a result with no rows."""
    if piece.shape[0] == 0:
        return empty
    result = getattr(forest, method)(piece)
    return _like(empty, to_host(result if output is None else result[output]), piece)


def _like(empty: Any, values: np.ndarray, piece: Any) -> Any:
    if isinstance(empty, pd.Series):
        return pd.Series(values, piece.index, empty.dtype)
    if isinstance(empty, pd.DataFrame):
        return pd.DataFrame(values, piece.index, empty.columns).astype(empty.dtypes)
    return values


def _in_graph(value: Any) -> Any:
    return delayed(value, traverse=False)


class _Predictor:
    """A forest and a table. On a cluster the forest is sent once, and each worker fetches it once."""

    def __init__(self, forest: Forest, X: Any, client: Client | None) -> None:
        state, tasks = forest._state(), None if (client := find_client(client)) is None else Tasks(client)
        put = _in_graph if tasks is None else tasks.put
        schema = state["_schema"]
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
            X = [(put(piece), n) for piece, n in cut_table(X, n_threads or count_threads(None))]
        light = object.__new__(type(forest))
        light.__dict__.update(for_workers(state))
        self._X, self._forest = X, delayed(put(light))

    def lazy(self, method: str, output: int | None, sample: np.ndarray, columns: Any) -> Any:
        """`sample` is one row of the result."""
        X, arguments, empty = self._X, (self._forest, method, output), sample[:0]
        if isinstance(X, dd.DataFrame):
            meta = (pd.Series(sample) if sample.ndim == 1 else pd.DataFrame(sample, columns=columns)).iloc[:0]
            meta = meta.set_axis(X._meta.index)
            return X.map_partitions(partial(_predict_piece, empty=meta), *arguments, meta=meta)
        if isinstance(X, da.Array):
            axes: dict[str, Any] = {"drop_axis": 1} if sample.ndim == 1 else {}
            chunks = (X.chunks[0], *sample.shape[1:])
            return X.map_blocks(partial(_predict_piece, empty=empty), *arguments, chunks=chunks, meta=empty, **axes)
        run = delayed(_predict_piece)
        return da.concatenate(
            [da.from_delayed(run(piece, *arguments, empty), (n, *sample.shape[1:]), meta=empty) for piece, n in X],
        )
