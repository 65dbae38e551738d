"""UnsupervisedForest."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuforest import Proximity, UnsupervisedForest, load
from gpuforest._fit.resampling import with_resampled_copy
from gpuforest._inputs import Matrix
from tests.support.problems import make, same_trees


def related(n_rows=100, seed=0):
    """Three columns that follow each other, and one that does not."""
    random = np.random.default_rng(seed)
    a = random.normal(size=n_rows)
    b = np.where(random.random(n_rows) < 0.1, np.nan, a + 0.1 * random.normal(size=n_rows))
    return pd.DataFrame({"a": a, "b": b, "side": np.where(a > 0, "up", "down"), "noise": random.normal(size=n_rows)})


@parametrize_with_checks([UnsupervisedForest(5)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_the_copy_keeps_each_column_and_loses_their_dependence():
    X = np.repeat(np.arange(2000.0)[:, None], 3, axis=1) + np.array([0, 0.25, 0.5])
    both, real = with_resampled_copy(Matrix(X, X.dtype, None), 0)
    assert_array_equal(both[real], X)
    assert all(np.isin(copy, column).all() for copy, column in zip(both[~real].T, X.T, strict=True))
    assert np.abs(np.corrcoef(both[~real].T) - np.eye(3)).max() < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_blobs_are_recovered_without_labels(seed):
    X, blobs = make_blobs(900, 8, centers=4, cluster_std=1.5, random_state=seed)
    forest = UnsupervisedForest(random_state=seed).fit(X)
    assert adjusted_rand_score(blobs, Proximity(forest, X).clusters(4)) > 0.95


def test_the_score_and_importances_show_dependence():
    X = related(1000)
    forest = UnsupervisedForest(30, random_state=0).fit(X)
    assert forest.oob_score_ > 0.85
    assert forest.feature_importances_[:2].min() > 2 * forest.feature_importances_[3]
    assert UnsupervisedForest(30, random_state=0).fit(X[["a", "noise"]]).oob_score_ < 0.55


def test_it_reads_the_users_table_also_once_saved(tmp_path):
    X = related()
    forest = make(UnsupervisedForest).fit(X)
    assert list(forest.feature_names_in_) == list(X)
    assert "up" in "".join(tree.to_text(max_depth=99) for tree in forest.forest_)
    forest.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
        assert_array_equal(copy.proximity(X[X.columns[::-1]]), forest.proximity(X))


def test_both_devices_and_input_on_a_gpu(cuda):
    X = related(40).drop(columns="side").to_numpy()
    expected = make(UnsupervisedForest, n_estimators=2).fit(X).forest_
    for device, values in [("cuda", X), ("auto", cuda.asarray(X))]:
        forest = make(UnsupervisedForest, device, 2).fit(values).forest_
        assert forest.device_ == "cuda:0" and same_trees(forest, expected)


@pytest.mark.parametrize(
    "change",
    [
        {"n_estimators": 5},
        {"max_depth": 2},
        {"min_samples_leaf": 9},
        {"max_features": 4},
        {"max_samples": 0.5},
        {"random_state": 1},
        {"categorical_features": ["side", "noise"]},
        {"max_surrogates": 1},
    ],
    ids=str,
)
def test_each_parameter_acts(change):
    forests = [make(UnsupervisedForest, **options).fit(related()).forest_ for options in ({}, change)]
    assert not same_trees(*forests)


def test_threads_and_progress_reach_the_forest(capsys):
    forest = make(UnsupervisedForest, n_jobs=2, verbose=1).fit(related())
    assert forest.forest_.n_jobs == 2 and forest.set_params(n_jobs=3).forest_.n_jobs == 3
    assert "4/4" in capsys.readouterr().err
