"""Failed and interrupted fits, threads and forks."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest_kernels.model.builder import ModelBuilder
from tests.support.problems import make, table


def growing_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gpuforest")]


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_fit_that_fails_at_the_very_end_changes_nothing(device, warm_start):
    X, y = table()
    forest = make(RandomForestClassifier, device, warm_start=warm_start).fit(X, y)
    expected = forest.predict_proba(X)
    before = dict(vars(forest.set_params(n_estimators=6, oob_score=lambda *_: 1 / 0)))
    with pytest.raises(ZeroDivisionError):
        forest.fit(X, y) if warm_start else forest.fit(X[:, :2], y.astype(str))
    assert vars(forest).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(forest).items())
    assert_array_equal(forest.predict_proba(X), expected)


def test_ctrl_c_stops_the_threads_and_keeps_the_old_forest(monkeypatch):
    X, y = table(RandomForestRegressor, 5000)
    forest = make(RandomForestRegressor, n_jobs=2).fit(X, y)
    expected, busy = forest.predict(X), []

    def interrupt(*_):
        busy.extend(growing_threads())
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ModelBuilder, "add", interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as held_traceback:
            forest.set_params(n_estimators=20_000).fit(X, -y)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert held_traceback and busy and not growing_threads()
    assert_array_equal(forest.predict(X), expected)


def test_predictions_during_refits_see_one_whole_forest():
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor)
    expected = {forest.fit(X, scale * y).predict(X).tobytes() for scale in (1, 1000)}
    done = threading.Event()

    def predict():
        seen = {forest.predict(X).tobytes()}
        while not done.is_set():
            seen.add(forest.predict(X).tobytes())
        return seen

    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(predict)
        try:
            for scale in (1, 1000) * 10:
                forest.fit(X, scale * y)
        finally:
            done.set()
    assert seen.result() <= expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_fits_and_predicts():
    X, y = table(n_rows=2000)
    forest = make(RandomForestClassifier, "auto", 40, n_jobs=2).fit(X, y)
    expected = forest.predict_proba(X)

    def child():
        assert_array_equal(forest.predict_proba(X), expected)
        assert_array_equal(forest.fit(X, y).predict_proba(X), expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_cuda_device_out_of_memory_keeps_the_old_forest(machine):
    X, y = table()
    forest = make(RandomForestClassifier, "cuda").fit(X, y)
    expected, capacity = forest.predict_proba(X), machine.capacity
    machine.capacity = machine.live_bytes + 50_000
    with pytest.raises(MemoryError, match="bytes"):
        forest.fit(*table(n_rows=20_000))
    machine.capacity = capacity
    assert_array_equal(forest.predict_proba(X), expected)


def test_decision_path_keeps_to_one_model_if_the_forest_is_refitted_meanwhile():
    X, y = table()
    forest = make(RandomForestClassifier).fit(X, y)
    expected, starts = forest.decision_path(X)

    class Refitting:
        def __array__(self, dtype=None, copy=None):
            forest.set_params(random_state=99).fit(X, y)
            return X

    found, found_starts = forest.decision_path(Refitting())
    assert np.array_equal(found_starts, starts) and (found != expected).nnz == 0
