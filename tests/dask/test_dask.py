"""Fits and predictions on a cluster of two worker processes, held against those of one machine."""

import itertools
import os
import pickle
import signal
import time
from contextlib import contextmanager
from contextvars import ContextVar

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from dask import config, delayed
from distributed import get_task_stream, get_worker, wait
from scipy.sparse import issparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor
from gpuforest import dask as cluster
from gpuforest._model.state import to_state
from gpuforest.dask import _growing, _memory, _tasks
from tests.support.clusters import cluster_in_this_process, make, two_worker_processes
from tests.support.fixtures import REAL_GPU
from tests.support.problems import ESTIMATORS, FORESTS, outputs, same_trees, table

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")]

# With this, a tree of `table()` can draw about a third of 3,000 rows.
LITTLE_MEMORY = 700_000
SAMPLED = "does not fit on a worker"


@pytest.fixture(scope="module", autouse=True)
def client():
    with two_worker_processes() as client:
        yield client


def in_parts(frame, *cuts):
    """A Dask frame or series cut at these rows. Equal cuts make an empty partition."""
    bounds = zip((0, *cuts), (*cuts, len(frame)), strict=True)
    return dd.from_delayed([delayed(frame.iloc[a:b]) for a, b in bounds], meta=frame.iloc[:0], verify_meta=False)


def customers(n_rows=400):
    """Columns of every kind. Levels come and go along the rows, and some columns start with only gaps."""
    random, early = np.random.default_rng(0), np.arange(n_rows) < 60
    X = pd.DataFrame(
        {
            "spend": np.where(random.random(n_rows) < 0.2, np.nan, random.normal(size=n_rows)),
            "city": np.where(early, None, [f"c{n}" for n in np.arange(n_rows) // 12 + random.integers(5, size=n_rows)]),
            "plan": pd.Categorical(random.choice(["b", "a", "c"], n_rows), ["c", "unused", "b", "a"]),
            "visits": pd.array(np.where(early, None, random.integers(9, size=n_rows)), "Int64"),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(10**15, size=n_rows)),
            "account": 2**60 + random.integers(500, size=n_rows),
            "active": random.random(n_rows) < 0.5,
            "blank": np.nan,
        }
    )
    score = X["spend"].fillna(1) + (X["plan"] == "a") + X["account"] % 512 / 500 + random.normal(size=n_rows) / 2
    return X, pd.Series(np.array(["low", "mid", "top"])[np.digitize(score, [0.5, 1.5])])


def assert_same(spread, local):
    ours, theirs = to_state(spread._fitted), to_state(local._fitted)
    for state, forest in ((ours, spread), (theirs, local)):
        state["fitted"]["tree_parameters"] = forest._fitted.tree_parameters  # a file has them once for each fit
    if local._fitted.oob is not None and not (is_classifier(local) and local.n_outputs_ == 1):
        curves = (state["fitted"]["oob"].pop("error_curve") for state in (ours, theirs))
        np.testing.assert_allclose(*curves, rtol=1e-12)
    np.testing.assert_equal(ours, theirs)
    assert not is_classifier(local) or spread.classes_.dtype == local.classes_.dtype


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_forest_is_that_of_one_machine(kind):
    X, y = table(kind, 500)
    forest = make(kind, **({"oob_score": True} if kind in FORESTS else {}))
    spread = cluster.fit(forest, da.from_array(X, (111, 2)), da.from_array(y, 70))
    assert spread is forest
    assert_same(spread, clone(forest).fit(X, y))


@pytest.mark.parametrize(
    "parameters",
    [
        {"class_weight": "balanced", "max_samples": 0.7, "voting": "hard"},
        {"class_weight": {"low": 0, "top": 3}, "criterion": "entropy"},
        {"class_weight": "balanced", "bootstrap": False, "oob_score": False},
        {"max_surrogates": 2, "min_samples_leaf": 0.01},
        {"ccp_alpha": 0.005, "max_leaf_nodes": 12, "n_jobs": 1},
        {"categorical_features": ["city", "visits", "plan", "blank"], "oob_score": lambda a, b: (a != b).mean()},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_frames_with_weights_and_any_setting(parameters):
    X, y = customers()
    weights = np.random.default_rng(1).integers(4, size=len(X)) / 3
    weights[60:130] = 0
    forest = make(**{"oob_score": True, **parameters})
    cluster.fit(forest, in_parts(X, 0, 60, 130, 130, 251), in_parts(y, 7, 7, 300), da.from_array(weights, 150))
    assert_same(forest, clone(forest).fit(X, y, weights))


@pytest.mark.parametrize("criterion", ["poisson", "absolute_error"])
def test_other_criteria_and_constraints(criterion):
    X, _ = customers()
    y = X["spend"].fillna(1).clip(lower=0) + X["active"]
    forest = make(RandomForestRegressor, criterion=criterion, monotonic_cst={"spend": 1}, oob_score=True)
    assert_same(cluster.fit(forest, in_parts(X, 130), in_parts(y, 300)), clone(forest).fit(X, y))


def test_partitions_may_differ_in_their_categories_and_types(tmp_path):
    X, y = customers()
    X[["spend", "city", "plan", "visits"]].assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    rows = dd.read_csv(tmp_path / "rows.csv", blocksize=1000, dtype={"city": "category", "plan": "category"})
    rows = rows[rows["spend"] != 0]
    whole = pd.read_csv(tmp_path / "rows.csv")
    forest = cluster.fit(make(), rows.drop(columns="y"), rows["y"])
    assert_same(forest, make().fit(whole.drop(columns="y"), whole["y"]))


@pytest.mark.parametrize("job", ["fit", "predict"])
def test_an_adaptive_cluster_starts_from_no_workers(job):
    X, y = table()
    local = make().fit(X, y)
    with cluster_in_this_process(0) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="20ms")
        if job == "fit":
            assert_same(cluster.fit(make(), X, y, client=client), local)
        else:
            assert np.array_equal(client.compute(cluster.predict(local, X, client)).result(30), local.predict(X))


@pytest.mark.parametrize("worker_memory", [None, LITTLE_MEMORY // 2], ids=["shared", "sampled"])
def test_an_adaptive_cluster_grows_while_trees_do(monkeypatch, worker_memory):
    X, y = table(n_rows=3000)
    forest, growers = make(n_estimators=12, max_samples=300), set()

    def grow(*arguments, real=_growing._grow):
        growers.add(get_worker().address)
        return real(*arguments)

    @contextmanager
    def adapt_after_the_first_trees(*_):
        batches = itertools.count()

        def advance(_):
            if next(batches) == 0:
                client.cluster.adapt(minimum=1, maximum=2, interval="20ms", target_duration="10us")
                client.wait_for_workers(2, timeout=30)

        yield advance

    with cluster_in_this_process(1) as client, monkeypatch.context() as patch:
        patch.setattr(_growing, "_grow", grow)
        patch.setattr("gpuforest._fit.fitting.progress_bar", adapt_after_the_first_trees)
        cluster.fit(forest, X, y, client=client, worker_memory=worker_memory)
    assert len(growers) == 2
    assert_same(forest, clone(forest).fit(X, y))


@contextmanager
def no_current_client(monkeypatch):
    with monkeypatch.context() as patch, config.set(scheduler="threads"):
        patch.setattr("distributed.client._global_clients", {})
        patch.setattr("distributed.client._current_client", ContextVar("none", default=None))
        yield


@pytest.mark.parametrize("worker_memory", [None, LITTLE_MEMORY], ids=["shared", "sampled"])
def test_a_client_that_is_not_the_current_one(client, monkeypatch, worker_memory):
    X, y = table(n_rows=3000)
    with no_current_client(monkeypatch):
        forest = cluster.fit(make(n_estimators=2, max_samples=99), X, y, client=client, worker_memory=worker_memory)
        labels = client.compute(cluster.predict(forest, X, client)).result()
    assert np.array_equal(labels, clone(forest).fit(X, y).predict(X))


def test_with_no_client_predictions_run_locally_and_a_fit_is_refused(monkeypatch):
    X, y = customers()
    forest = make().fit(X, y)
    with no_current_client(monkeypatch):
        for rows in (X, in_parts(X, 100)):
            assert np.array_equal(cluster.predict_proba(forest, rows).compute(), forest.predict_proba(X))
        with pytest.raises(ValueError, match="needs a cluster"):
            cluster.fit(forest, X, y)
    with pytest.raises(TypeError, match="client must be"):
        cluster.fit(forest, X, y, client="a name")


def test_arrays_with_unknown_chunk_sizes_and_an_empty_column():
    X, y = table(n_rows=400)
    X[:, 3], X[:, 4] = np.nan, X[:, 4].round()
    wanted = (X[:, 2] > -1) & (np.arange(400) // 100 != 1)
    lazy_X, lazy_y = (da.from_array(each, 100)[da.from_array(wanted, 100)] for each in (X, y))
    lazy_X = lazy_X[:, da.ones(5, dtype=bool)]
    assert np.isnan(lazy_X.shape).all()
    forest = cluster.fit(make(categorical_features=[4]), lazy_X, lazy_y)
    assert_same(forest, clone(forest).fit(X[wanted], y[wanted]))
    assert np.array_equal(cluster.predict(forest, lazy_X).compute(), forest.predict(X[wanted]))


@pytest.mark.parametrize(
    "hold", [np.asarray, np.ndarray.tolist, scipy.sparse.coo_array, np.ma.masked_invalid, pd.DataFrame, pl.DataFrame]
)
def test_tables_in_memory(hold):
    X, y = table()
    X[::7, 0] = np.nan
    forest = cluster.fit(make(), hold(X), y.tolist(), 2.0)
    assert_same(forest, make().fit(hold(X), y, 2.0))
    assert np.array_equal(cluster.predict_proba(forest, hold(X)).compute(), forest.predict_proba(hold(X)))


@pytest.mark.parametrize("kind", FORESTS)
def test_several_outputs(kind):
    X, y = table(kind, 200)
    Y = pd.DataFrame({"first": y, "second": (X[:, 2] > 0).astype(y.dtype)})
    forest = cluster.fit(make(kind, oob_score=True), da.from_array(X, (70, 5)), in_parts(Y, 30))
    local = clone(forest).fit(X, Y)
    assert same_trees(forest, local) and forest.oob_score_ == local.oob_score_
    for lazy in (da.from_array(X, (70, 5)), in_parts(pd.DataFrame(X), 50, 50)):
        assert np.array_equal(cluster.predict(forest, lazy).compute(), local.predict(X))
        if kind is RandomForestClassifier:
            np.testing.assert_equal(list(map(np.asarray, cluster.predict_proba(forest, lazy))), local.predict_proba(X))


def test_out_of_bag_shares_of_many_classes_are_stored_as_on_one_machine():
    X, _ = table(n_rows=300)
    y, weights = X[:, 0].argsort().argsort() // 4, np.arange(300) % 5
    forest = cluster.fit(make(n_estimators=20, oob_error_goal=0.0), da.from_array(X, (101, 5)), y, weights)
    assert issparse(forest._fitted.oob.means)
    assert_same(forest, clone(forest).fit(X, y, weights))


def long_table(n_rows=150_000):
    """Columns with more values than codes. Half of the first is one value, which alone decides the class."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 2))
    X[::2, 0] = 0.123
    return X, X[:, 0] == 0.123


def test_columns_with_more_values_than_codes(monkeypatch):
    monkeypatch.setattr(_tasks, "FAN_IN", 2)
    X, y = long_table()
    y = y ^ (X[:, 1] > 1)
    forest = cluster.fit(make(n_estimators=3, max_samples=3000, oob_score=True), da.from_array(X, (33_333, 2)), y)
    assert_same(forest, clone(forest).fit(X, y))


@pytest.mark.parametrize("kind", FORESTS)
def test_an_error_goal_stops_at_the_same_tree(kind):
    X, y = table(kind, 300)
    goal = make(kind, 60, oob_score=True).fit(X, y).oob_error_curve_[20:].min() * 1.001
    forest = cluster.fit(make(kind, 200, oob_error_goal=goal), da.from_array(X, (101, 5)), y)
    assert 9 < len(forest) <= 60
    assert_same(forest, clone(forest).fit(X, y))


def test_a_warm_start_adds_to_the_trees_of_one_machine():
    X, y = customers()
    forest = make(n_estimators=4, warm_start=True, oob_error_goal=0.0).fit(X, y).set_params(n_estimators=9)
    with pytest.raises(ValueError, match="needs the rows that the forest was fitted on"):
        cluster.fit(forest, in_parts(X[::-1], 100), y)
    with pytest.raises(ValueError, match="'city' has other levels"):
        cluster.fit(forest, in_parts(X.assign(city="one"), 100), y)
    assert_same(cluster.fit(forest, in_parts(X, 100), y), clone(forest).fit(X, y))


def test_a_warm_start_takes_partitions_that_lack_levels():
    X, y = customers()
    spread, local = (make(n_estimators=2, warm_start=True).fit(X, y).set_params(n_estimators=5) for _ in range(2))
    assert_same(cluster.fit(spread, in_parts(X[200:], 100), y[200:]), local.fit(X[200:], y[200:]))


def test_partitions_whose_readers_inferred_different_types():
    parts = [
        pd.DataFrame({"code": [101, 7, 202], "vip": [True, False, True], "amount": [1, 2, 3]}),
        pd.DataFrame({"code": ["007", "A/5", "101"], "vip": [False, None, True], "amount": ["2.5", "", "4"]}),
    ]
    X, y = pd.concat(parts * 5, ignore_index=True), np.arange(30) % 6
    local = make().fit(X, y)
    assert local._fitted.schema.levels(0).tolist() == ["007", "101", "202", "A/5"]
    lazy = dd.from_delayed(list(map(delayed, parts * 5)), meta=parts[0][:0], verify_meta=False)
    assert_same(cluster.fit(make(), lazy, y), local)
    assert cluster.predict(local, lazy).compute().tolist() == y.tolist()
    # Dask itself turns booleans with gaps into text.
    assert_same(cluster.fit(make(), dd.from_pandas(X[["vip"]], 2), y), make().fit(X[["vip"]], y))


def test_levels_past_the_limit_are_pooled_as_on_one_machine():
    X, y = pd.DataFrame({"id": [f"c{row % 69_000}" for row in range(70_000)][::-1]}), np.arange(70_000) % 2
    with pytest.warns(UserWarning, match="'id' is nearly all distinct"):
        spread = cluster.fit(make(n_estimators=1, max_depth=3), in_parts(X, 35_000), y)
    with pytest.warns(UserWarning, match="'id' is nearly all distinct"):
        assert_same(spread, make(n_estimators=1, max_depth=3).fit(X, y))


def test_a_warm_start_keeps_the_origin_of_dates():
    X, y = customers()
    later = X.assign(since=X["since"] + pd.Timedelta(days=3))
    spread, local = (make(n_estimators=2, warm_start=True).fit(X, y).set_params(n_estimators=5) for _ in range(2))
    assert_same(cluster.fit(spread, in_parts(later, 100), y), local.fit(later, y))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_matrix_that_does_not_fit_is_sampled_as_max_samples_would(kind):
    X, y = table(kind, 3000)
    order = np.argsort(y, kind="stable")
    X, y = X[order], y[order]
    forest = make(kind, **({"oob_score": True} if kind in FORESTS else {}))
    with pytest.warns(UserWarning, match=SAMPLED) as caught:
        cluster.fit(forest, da.from_array(X, (701, 5)), y, worker_memory=LITTLE_MEMORY)
    drawn, seen = forest.estimators_samples_, cluster.rows_per_tree(forest)
    assert 500 < len(drawn[0]) < 1500 and seen.tolist() == [len(np.unique(rows)) for rows in drawn]
    assert f"{len(drawn[0]):,} draws" in (message := str(caught.pop(UserWarning).message))
    assert f"{seen.min():,} to {seen.max():,} distinct rows" in message
    assert all(len(np.unique(rows // 701)) == 5 for rows in drawn)
    assert_same(forest, clone(forest).set_params(bootstrap=True, max_samples=len(drawn[0])).fit(X, y))


@pytest.mark.filterwarnings(f"error:.*{SAMPLED}")
def test_a_max_samples_that_fits_is_kept_and_the_matrix_is_never_joined():
    X, y = customers(3000)
    weights = np.random.default_rng(1).integers(4, size=len(X))
    forest = make(max_samples=400, class_weight="balanced", max_surrogates=1, oob_error_goal=0.0)
    with get_task_stream() as stream:
        cluster.fit(forest, in_parts(X, 10, 10, 1000, 2001), y, weights, worker_memory="700kB")
    assert not any("join_blocks" in task["key"] for task in stream.data)
    assert sum("grow_tree-" in task["key"] for task in stream.data) == 9
    assert_same(forest, clone(forest).fit(X, y, weights))


def test_a_sample_keeps_class_weights_and_fractions_of_the_rows_in_proportion():
    X, y = table(n_rows=3000)
    y = X[:, 0] > 0.5
    forest = make(class_weight="balanced", min_samples_leaf=0.1)
    with pytest.warns(UserWarning, match=SAMPLED):
        cluster.fit(forest, X, y, worker_memory=LITTLE_MEMORY)
    drawn = np.concatenate(forest.estimators_samples_)
    assert y[drawn].mean() == pytest.approx(0.5, abs=0.03)
    assert min(tree.tree_.n_node_samples.min() for tree in forest) < 200


def test_sketched_bins_route_rows_as_their_codes_did_and_ignore_the_partitioning():
    X, y = long_table(400_000)
    forest = make(max_samples=20_000, max_features=None, n_estimators=2)
    one, other = (
        cluster.fit(clone(forest), da.from_array(X, (n, 2)), y, worker_memory="30MB") for n in (200_000, 90_000)
    )
    assert same_trees(one, other) and not same_trees(one, clone(forest).fit(X, y))
    assert one.score(X, y) > 0.999
    # This refuses rows that do not fill the leaves as they did in growth.
    assert one.oob_importance(X, y).mean[0] > 0.4


def test_the_workers_limit_decides_by_default(monkeypatch):
    X, y = table(n_rows=3000)
    monkeypatch.setattr(_memory, "GROWING_BYTES", 375_000)
    with pytest.warns(UserWarning, match="each tree made 99[0-9] draws"):
        cluster.fit(make(n_estimators=1), X, y)


def test_a_gpu_limits_the_rows_too():
    roomy = _memory.Capacity(host_bytes=10**12, gpu_bytes=None, n_tasks=1, n_threads=1)
    assert _memory.most_draws([roomy], 10**8, 28, 1) is None
    assert 10**6 < _memory.most_draws([roomy, roomy._replace(gpu_bytes=10**9)], 10**8, 28, 1) < 10**9 / 56


@pytest.mark.parametrize("worker_memory", [None, LITTLE_MEMORY], ids=["shared", "sampled"])
def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch, worker_memory):
    X, y = table(n_rows=3000)
    forest = make(n_estimators=24, max_samples=500, oob_score=True)
    before, grown = set(client.run(os.getpid).values()), []

    @contextmanager
    def kill_after_the_first_trees(*_):
        def advance(n_trees):
            if not grown:
                os.kill(min(before), signal.SIGKILL)
            grown.append(n_trees)

        yield advance

    with monkeypatch.context() as patch:
        patch.setattr("gpuforest._fit.fitting.progress_bar", kill_after_the_first_trees)
        cluster.fit(forest, X if worker_memory else da.from_array(X, (500, 5)), y, worker_memory=worker_memory)
    client.wait_for_workers(2)
    assert grown[0] < sum(grown) == 24 and min(before) not in client.run(os.getpid).values()
    assert_same(forest, clone(forest).fit(X, y))


def test_both_workers_grow_trees_and_nothing_stays_on_the_cluster(client):
    X, y = table()
    persisted, known = da.from_array(X, (50, 5)).persist(), client.cluster.scheduler.tasks
    wait(persisted)
    before = set(known)
    with get_task_stream() as stream:
        cluster.fit(make(oob_score=True), persisted, y, client=client)
    assert len({task["worker"] for task in stream.data if "grow_trees" in task["key"]}) == 2
    with pytest.raises(ValueError, match="categorical_features must be indices") as _traceback_is_held:
        cluster.fit(make(categorical_features=[7]), X, y)
    for _ in range(1000):
        if not (left := set(known) - before):
            break
        time.sleep(0.01)
    assert not left and np.array_equal(persisted.compute(), X)


def test_the_result_is_an_ordinary_forest(tmp_path):
    X, y = customers(3000)
    with pytest.warns(UserWarning, match=SAMPLED):
        forest = cluster.fit(make(ExtraTreesClassifier), in_parts(X, 900), y, worker_memory=LITTLE_MEMORY)
    forest.save(tmp_path / "forest")
    for copy in (gpuforest.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        assert_same(copy, forest)
        assert np.array_equal(cluster.rows_per_tree(copy), cluster.rows_per_tree(forest))


def test_verbose_shows_the_trees_as_they_arrive(capsys):
    cluster.fit(make(verbose=1), *table())
    assert "Growing on the cluster: 100%" in capsys.readouterr().err


def test_predictions_of_a_frame_keep_its_index_and_partitions():
    X, y = customers()
    forest = make().fit(X, y)
    X.index = X.index[::-1] // 2
    lazy = in_parts(X[X.columns[::-1]], 0, 60, 60, 300)
    labels, shares = cluster.predict(forest, lazy), cluster.predict_proba(forest, lazy)
    expected = pd.DataFrame(forest.predict_proba(X), X.index, forest.classes_)
    wanted = forest.predict(X).tolist()
    forest.fit(X[:50], y[:50])
    assert labels.npartitions == shares.npartitions == 5
    pd.testing.assert_frame_equal(shares.compute(), expected, check_column_type=False)
    assert lazy.assign(guess=labels).compute()["guess"].tolist() == wanted


@pytest.mark.parametrize("kind", FORESTS)
def test_predictions_of_an_array_are_lazy(kind):
    X, y = table(kind)
    forest = make(kind).fit(X, y)
    lazy = cluster.predict(forest, da.from_array(X, ((50, 0, 70), 2)))
    assert lazy.chunks == ((50, 0, 70),) and lazy.dtype == y.dtype
    assert np.array_equal(lazy.compute(), forest.predict(X))
    failing = cluster.predict(forest, da.from_delayed(delayed(divmod)(1, 0), (3, 5), float))
    with pytest.raises(ZeroDivisionError):
        failing.compute()


def test_bad_input_to_a_fit_is_refused_and_loses_nothing():
    X, y = table()
    lazy, frame, forest = da.from_array(X, (50, 5)), pd.DataFrame(X).add_prefix("x"), make().fit(X, y)
    expected = outputs(forest, X)

    def joined(*parts):
        return dd.from_delayed(list(map(delayed, parts)), meta=frame[:0], verify_meta=False)

    for arguments, error, message in [
        ((lazy, y[1:]), ValueError, "X has 120 rows and y 119"),
        ((lazy, None), ValueError, "requires y"),
        ((lazy, da.from_array(np.where(y == 2, np.nan, y), 40)), ValueError, "y contains NaN"),
        ((lazy, y, -da.ones(120)), ValueError, "Negative values"),
        ((lazy[:, 0], y), ValueError, "Expected 2D array"),
        ((lazy[:0], y[:0]), ValueError, "0 sample"),
        ((in_parts(frame[:0], 0), y[:0]), ValueError, "0 sample"),
        ((delayed(X), y), TypeError, "Expected a Dask array"),
        ((joined(frame[:60], frame[60:].add_suffix("!")), y), ValueError, "same columns"),
        ((joined(frame[:60], frame[60:].assign(x1=pd.Timedelta(1))), y), TypeError, "'x1': its partitions mix"),
    ]:
        with pytest.raises(error, match=message):
            cluster.fit(forest, *arguments)
    with pytest.raises(ValueError, match="text in column 'x1'"):
        cluster.fit(make(categorical_features=None), in_parts(frame.assign(x1="a"), 60), y)
    with pytest.raises(MemoryError, match="room to grow a tree on only"):
        cluster.fit(forest, lazy, y, worker_memory=1000)
    with pytest.raises(ValueError, match="worker_memory must be"):
        cluster.fit(forest, lazy, y, worker_memory=0)
    with pytest.raises(TypeError, match="four forests"):
        cluster.fit(object(), lazy, y)
    assert np.array_equal(outputs(forest, X), expected)


def test_bad_input_to_a_prediction_is_refused_at_once():
    X, y = customers()
    with pytest.raises(NotFittedError):
        cluster.predict(make(), X)
    with pytest.raises(ValueError, match="yet now missing:\n- city"):
        cluster.predict(make().fit(X, y), in_parts(X.drop(columns="city"), 9))
    regressor = make(RandomForestRegressor).fit(*table())
    with pytest.raises(ValueError, match="X has 4 features"):
        cluster.predict(regressor, da.ones((9, 4)))
    with pytest.raises(ValueError, match="Expected 2D array"):
        cluster.predict(regressor, da.ones(9))
    with pytest.raises(TypeError, match="needs a classifier"):
        cluster.predict_proba(regressor, da.ones((9, 5)))


@pytest.mark.skipif(REAL_GPU, reason="the workers have a GPU")
def test_workers_with_no_gpu_refuse_cuda():
    with pytest.raises(RuntimeError, match="Cannot use device='cuda'"):
        cluster.fit(make(device="cuda"), *table())


def test_workers_with_gpus_grow_the_same_forest(client, cuda):
    if not REAL_GPU:
        client.run(exec, "import tests.ptx.stand_in")
    X, y = customers(300)
    forest = make(n_estimators=3, max_samples=100, max_depth=4, oob_score=True)
    local = clone(forest).fit(X, y)
    for worker_memory in (None, 40_000 + 8 * X.size):
        cluster.fit(forest.set_params(device="cuda"), in_parts(X, 101), y, worker_memory=worker_memory)
        assert forest.device_ == "cuda:0" and same_trees(forest, local)
        np.testing.assert_equal(forest.oob_decision_function_, local.oob_decision_function_)
    assert np.array_equal(cluster.predict(forest, in_parts(X, 101)).compute(), local.predict(X))
