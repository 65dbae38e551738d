"""On a cluster, no row meets another's target or weight: through shuffles, random steps and lost workers."""

import os
import pickle
import signal
import time
from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask import config, optimize
from distributed import get_task_stream, wait

from gpuforest import dask as cluster
from gpuforest.dask import _cluster, _graphs, _tasks
from gpuforest.dask._row_order import fingerprint
from tests.support.clusters import make, two_worker_processes
from tests.support.problems import same_trees, table

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")]


@pytest.fixture(scope="module", autouse=True)
def client():
    with two_worker_processes() as client:
        yield client


METHODS = ["disk", "tasks", "p2p"]


def labelled_rows():
    """The target is x, but where that is 2. There it is random, and the weight is zero."""
    random = np.random.default_rng(0)
    x, coin = random.integers(3, size=600), random.integers(2, size=600)
    columns = {"key": random.integers(40, size=600), "x": x, "y": np.where(x < 2, x, coin), "weight": 2 - x}
    return dd.from_pandas(pd.DataFrame(columns), 4)


def reordered(rows, step):
    if step == "merge":
        return rows.merge(dd.from_pandas(pd.DataFrame({"key": range(40), "more": 1}), 2), on="key", broadcast=False)
    if step == "random":
        return rows.map_partitions(lambda part: part.sample(frac=1), meta=rows._meta)
    return getattr(rows, step)("key")


def as_arrays(rows):
    return rows[["x"]].to_dask_array(), rows["y"].to_dask_array(), rows["weight"].to_dask_array()


def assert_rows_matched(X, y, weights=None):
    forest = cluster.fit(make(oob_score=True, max_samples=150), X, y, weights)
    pure = pd.DataFrame([[0], [1]], columns=getattr(forest, "feature_names_in_", None))
    assert forest.predict_proba(pure).tolist() == [[1, 0], [0, 1]] and len(forest.oob_decision_function_) == 600
    assert forest.oob_score_ > 0.75 if weights is None else (forest.oob_score_, forest.n_nodes_) == (1, 3 * len(forest))


@pytest.mark.filterwarnings("error:.*rows")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("step", ["shuffle", "merge", "sort_values"])
def test_rows_keep_their_targets_and_weights_through_a_shuffle(step, method):
    with config.set({"dataframe.shuffle.method": method}):
        rows = reordered(labelled_rows(), step)
        assert_rows_matched(*as_arrays(rows))
        assert_rows_matched(rows[["x"]], rows["y"].repartition(npartitions=2), rows["weight"])


def test_a_disk_shuffle_gives_one_forest_however_its_columns_are_taken():
    with config.set({"dataframe.shuffle.method": "disk"}):
        rows = labelled_rows().shuffle("key")
        X, y = rows[["x", "key"]].to_dask_array(lengths=True), (rows["x"] % 3).to_dask_array(lengths=True)
        held = X.persist()  # in an order of its own, under the same keys
        wait(held)
        fused = [dd.from_dask_array(each) for each in optimize(X, y)]
        expected = labelled_rows().shuffle("key", shuffle_method="tasks").compute()
        expected = make().fit(expected[["x", "key"]].to_numpy(), expected["x"] % 3)
        for inputs in ((X, y.rechunk(77)), (rows[["x", "key"]], y), fused):
            assert same_trees(cluster.fit(make(), *inputs), expected)


def test_a_disk_shuffle_whose_tasks_ran_twice_and_out_of_turn_gives_each_row_once():
    rows = pd.DataFrame(np.arange(12).reshape(6, 2), index=[0, 0, 1, 1, 0, 0])
    first, second = _graphs._numbered(rows[:4], 0), _graphs._numbered(rows[4:], 1)
    pd.testing.assert_frame_equal(_graphs._in_order(pd.concat([second, first, second])), rows, check_column_type=False)


def test_a_step_that_the_inputs_share_runs_once():
    rows = reordered(labelled_rows(), "random")
    assert_rows_matched(*as_arrays(rows))
    assert_rows_matched(rows[["x"]], rows["y"].to_dask_array(), rows["weight"])
    mixed = labelled_rows().astype(int).to_dask_array(lengths=True).map_blocks(np.random.permutation)
    assert_rows_matched(mixed[:, 1:2], mixed[:, 2], mixed[:, 3])
    rows = reordered(labelled_rows(), "merge")
    with get_task_stream() as stream:
        assert_rows_matched(rows[["x"]], rows["y"], rows["weight"])
    assert sum("hashjoin" in str(task["key"]) for task in stream.data) == rows.npartitions


def test_columns_that_the_optimiser_would_part_stay_together():
    rows = labelled_rows().clear_divisions()
    rows = rows.assign(same=rows[["x"]].shuffle(on_index=True)["x"])
    assert_rows_matched(rows[["same"]], rows["y"])


@pytest.mark.parametrize("method", METHODS)
def test_persisted_shuffles(method):
    with config.set({"dataframe.shuffle.method": method}):
        rows = labelled_rows().shuffle("key")
        held = rows.persist()
        assert_rows_matched(*as_arrays(held))
        X, y, _ = as_arrays(rows)
        for inputs in ((X.persist(), y.persist()), (held[["x"]], y), (held[["x"]], held["y"].compute())):
            if method == "disk":
                with pytest.raises(ValueError, match="computed separately after a disk shuffle"):
                    cluster.fit(make(), *inputs)
            else:
                assert_rows_matched(*inputs)


def test_arrays_for_which_dask_plans_other_merges_are_refused_and_frames_are_not(tmp_path):
    """Dask reads more files at a time when it needs fewer of their columns, and then merges into fewer partitions."""
    rows = labelled_rows().repartition(npartitions=8)
    more = {f"more{number}": rows["x"] * 1.0 for number in range(12)}
    rows.assign(**more).to_parquet(tmp_path)
    rows = reordered(dd.read_parquet(tmp_path), "merge")
    X, y = rows[["x", *more]], rows["y"]
    with pytest.raises(ValueError, match="did not place their rows alike"):
        cluster.fit(make(), X.to_dask_array(), y.to_dask_array())
    assert cluster.fit(make(max_features=None, oob_score=True), X, y, rows["weight"]).oob_score_ == 1


def test_rows_that_cannot_be_matched_are_refused():
    rows = labelled_rows()
    one, other = rows.shuffle("key"), rows.shuffle("key", npartitions=3)
    for inputs, message in [
        ((one[["x"]], rows["y"]), "Only some"),
        ((one[["x"]], one["y"].compute()), "Only some"),
        ((one[["x"]].compute(), one["y"]), "Only some"),
        ((one[["x"]], one["y"], np.arange(600)), "Only some"),
        ((one[["x"]], other["y"]), "did not place their rows alike"),
        ((one[["x"]].values, other["y"].values), "did not place their rows alike"),
        ((one[["x"]].values.persist(), other["y"].values.persist()), "did not place their rows alike"),
    ]:
        with pytest.raises(ValueError, match=message):
            cluster.fit(make(), *inputs)


def lose_a_worker(client, holding):
    """Kill a worker that has a result whose key contains `holding`, and wait until the scheduler knows."""
    known = client.cluster.scheduler
    victim = next(at for key, holders in client.who_has().items() if holding in str(key) for at in holders)
    os.kill(client.run(os.getpid, workers=[victim])[victim], signal.SIGKILL)
    while victim in known.workers:
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("step", "moment"),
    [("shuffle", "grower"), ("random", "grower"), ("random", "accumulator")],
)
def test_a_partition_that_is_computed_again_is_the_same_or_stops_the_fit(client, monkeypatch, step, moment):
    def after_a_loss(trainer, *arguments, go_on=getattr(_cluster.ClusterTrainer, moment)):  # noqa: B008
        lose_a_worker(client, str(trainer._kept[0].unchecked.key))
        return go_on(trainer, *arguments)

    monkeypatch.setattr(_cluster.ClusterTrainer, moment, after_a_loss)
    with config.set({"dataframe.shuffle.method": "disk"}):
        rows = reordered(labelled_rows(), step)
        with pytest.raises(RuntimeError, match="no longer matches y") if step == "random" else nullcontext():
            assert_rows_matched(rows[["x"]], rows["y"])
    client.wait_for_workers(2)


def test_a_worker_lost_between_x_and_y_parts_no_row_from_its_target(client, monkeypatch):
    rows, runs = reordered(labelled_rows(), "random"), []

    def with_a_loss(tasks, graph, keys, compute=_tasks.Tasks.compute):
        """In the first run X is done before the loss, so y comes from another run of the random step."""
        runs.append(keys)
        if len(runs) > 1:
            return compute(tasks, graph, keys)
        tables = compute(tasks, graph, keys[0][0])
        wait(tables)
        lose_a_worker(client, str(tables[0].key))
        return compute(tasks, graph, keys)

    monkeypatch.setattr(_tasks.Tasks, "compute", with_a_loss)
    assert_rows_matched(rows[["x"]], rows["y"])
    client.wait_for_workers(2)
    # Where workers never stop failing, only inputs that come out the same again can be trusted.
    monkeypatch.setattr(_tasks.Tasks, "lost_worker_since", lambda *_: True)
    assert_rows_matched(*as_arrays(labelled_rows().shuffle("key")))
    with pytest.raises(RuntimeError, match="came out differently each time"):
        cluster.fit(make(), rows[["x"]], rows["y"])


@pytest.mark.parametrize(
    "hold",
    [np.asfortranarray, np.ma.masked_invalid, scipy.sparse.csr_array, pd.DataFrame, lambda X: X.astype(object)],
)
def test_a_fingerprint_follows_the_order_of_rows_and_survives_travel(hold):
    X = table()[0]
    assert fingerprint(hold(X)) == fingerprint(pickle.loads(pickle.dumps(hold(X.copy()))))
    assert fingerprint(hold(X)) != fingerprint(hold(X[[1, 0, *range(2, len(X))]]))
