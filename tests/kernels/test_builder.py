"""Joining batches of trees into a model."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuforest import RandomForestRegressor
from gpuforest_kernels.cpu import growth
from gpuforest_kernels.model import builder
from tests.support.problems import same_trees


def test_copying_on_threads_gives_the_same_model(monkeypatch):
    X = np.random.default_rng(0).random((300, 4))
    # Only float64 tells these apart, and a tree that misses the first row is one leaf, so the arrays must grow.
    X[:, 0], y = 1.7e9 + np.arange(300), np.arange(300) == 0
    options = {"n_estimators": 40, "random_state": 0, "device": "cpu"}
    expected = RandomForestRegressor(n_jobs=1, **options).fit(X, y)
    copied, copy = [], np.copyto
    monkeypatch.setattr(np, "copyto", lambda *arguments: (copied.append(True), copy(*arguments))[1])
    monkeypatch.setattr(builder, "THREAD_COPY_BYTES", 1)
    monkeypatch.setattr(growth, "TASK_CELLS", 1)
    monkeypatch.setattr(growth, "TASK_ROWS", 1)
    forest = RandomForestRegressor(n_jobs=2, **options).fit(X, y)
    assert len(copied) > 40
    assert same_trees(forest, expected)
    assert_array_equal(forest.predict(X), expected.predict(X))
