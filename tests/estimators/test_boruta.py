"""BorutaSelector finds what was planted, and nothing in noise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier as TheirForest
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from gpuforest import BorutaSelector, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest._estimators import boruta
from tests.analysis.test_explain import customers
from tests.support.problems import make, table


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesRegressor])
def test_it_keeps_the_planted_features(kind):
    X, y = table(kind, 200, 8)
    selector = BorutaSelector(make(kind, n_estimators=30)).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 1]
    assert_array_equal(selector.transform(X), X[:, :2])
    assert selector.p_values_[0] == 1 / 21 and len(selector.shadow_importances_) == 20
    assert selector.set_params(alpha=np.sort(selector.p_values_)[2]).get_support().sum() > 2


@pytest.mark.parametrize("n_trees", [10, 300])
def test_noise_is_dropped_however_many_trees_grow(n_trees):
    random, forest = np.random.default_rng(0), make(RandomForestClassifier, n_estimators=n_trees)
    tables = [(random.normal(size=(40, 15)), random.integers(0, 2, 40)) for _ in range(3)]
    assert sum(BorutaSelector(forest).fit(X, y).get_support().sum() for X, y in tables) <= 1


def test_a_wide_table_gets_enough_trees():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(80, 500)), np.arange(80) % 2
    X[:, :3] += 2 * y[:, None]
    selector = BorutaSelector(make(RandomForestClassifier, n_estimators=1), n_rounds=4, alpha=0.2).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("max_features", "tried"), [(1.0, 1000), (None, 1000), (1100, 1100), (1, 1)])
def test_a_forest_that_would_try_every_column_of_a_wide_table_tries_fewer(max_features, tried, monkeypatch):
    random, seen, fit = np.random.default_rng(0), [], RandomForestRegressor.fit
    monkeypatch.setattr(boruta, "ROOT_TRIALS", 0)
    monkeypatch.setattr(RandomForestRegressor, "fit", lambda self, *data: seen.append(self) or fit(self, *data))
    forest = make(RandomForestRegressor, max_features=max_features, max_depth=1)
    BorutaSelector(forest, n_rounds=1, alpha=0.5).fit(random.normal(size=(20, 600)), random.normal(size=20))
    assert [each.max_features for each in seen] == [tried]


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_a_frame_stays_a_frame(container):
    frame, y = customers()
    frame, forest = container(frame), make(RandomForestClassifier, n_estimators=20)
    pipeline = pickle.loads(pickle.dumps(make_pipeline(BorutaSelector(forest), forest).fit(frame, y)))
    assert pipeline[0].get_feature_names_out().tolist() == ["age", "<b>plan"]
    assert pipeline[0].transform(frame[list(frame.columns)[::-1]]).equals(frame[["age", "<b>plan"]])
    assert pipeline.score(frame, y) > 0.95


def test_seeds_act_and_containers_and_devices_do_not(device):
    X, y = table(n_rows=40, n_features=2)
    X[abs(X) < 1] = 0

    def importances(X, device="cpu", **options):
        forest = make(RandomForestClassifier, device, max_features=None, max_depth=2)
        return BorutaSelector(forest, n_rounds=1, alpha=0.5, **options).fit(X, y).importances_.tolist()

    assert importances(X) == importances(scipy.sparse.csc_array(X), device) != importances(X, random_state=1)


def test_weights_reach_the_forest():
    X = np.random.default_rng(0).normal(size=(200, 2))
    is_early, selector = np.arange(200) < 100, BorutaSelector(make(RandomForestRegressor, n_estimators=10))
    selector.fit(X, np.where(is_early, X[:, 0], X[:, 1]), sample_weight=is_early)
    assert selector.get_support().tolist() == [True, False]


def test_noise_that_is_the_same_throughout_a_group_is_dropped():
    selector, n_kept = BorutaSelector(make(RandomForestRegressor, n_estimators=20, max_features=3)), 0
    for random in map(np.random.default_rng, range(4)):
        groups = random.integers(0, 30, 300)
        X, y = random.normal(size=(30, 10))[groups], random.normal(size=30)[groups]
        n_kept += selector.fit(X, y, groups=groups).get_support().sum()
    assert n_kept <= 1
    selector.set_params(forest__max_features=10).fit(X, y + 5 * X[:, 0], groups=groups)
    assert selector.get_support(indices=True).tolist() == [0]


def test_calibration_plays_no_part():
    plain, calibrated = (
        BorutaSelector(make(RandomForestClassifier, calibrate=each), n_rounds=1, alpha=0.5) for each in (False, True)
    )
    assert_array_equal(calibrated.fit(*table()).importances_, plain.fit(*table()).importances_)


def test_a_constrained_forest_is_taken():
    X, y = table(RandomForestRegressor)
    selector = BorutaSelector(make(RandomForestRegressor, monotonic_cst=[-1, 0, 0, 0, 0]), n_rounds=3, alpha=0.25)
    assert selector.fit(X, y).get_support()[0]


def test_bad_parameters_are_refused():
    with pytest.raises(TypeError, match="gpuforest classifier or regressor"):
        BorutaSelector(TheirForest()).fit(*table())
    with pytest.raises(ValueError, match="Raise n_rounds"):
        BorutaSelector(RandomForestClassifier(), alpha=0.01).fit(*table())


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(BorutaSelector(make(RandomForestClassifier, max_features=None), n_rounds=1, alpha=0.5))
