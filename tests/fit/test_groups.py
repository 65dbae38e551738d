"""Trees that draw whole groups, and the out-of-bag results that then hold for new ones."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, cross_validate

import gpuforest
from gpuforest import Proximity, RandomForestClassifier, RandomForestQuantileRegressor, RandomForestRegressor, load
from gpuforest_kernels import cpu
from tests.support.clusters import cluster_in_this_process
from tests.support.problems import make, outputs, same_trees, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

X, Y = table()
GROUPS = np.random.default_rng(0).geometric(0.1, len(X))
WEIGHTS = np.where(np.arange(len(X)) == 5, 40, np.arange(len(X)) % 3)
SETTINGS = [
    ({}, None),
    ({"max_samples": 0.4, "min_weight_fraction_leaf": 0.1}, np.arange(len(X)) % 5 > 0),
    ({"class_weight": "balanced_subsample"}, WEIGHTS),
    ({"max_samples": {0: 10}, "max_surrogates": 1}, None),
]


def shops(n_shops, seed=0):
    """The second feature tells only which shop a row is from, and each shop has its own level of y."""
    random = np.random.default_rng(seed)
    shop = np.arange(10 * n_shops) // 10
    X = np.column_stack([random.normal(size=len(shop)), random.normal(size=n_shops)[shop]])
    return X, X[:, 0] + random.normal(size=n_shops)[shop] + 0.1 * random.normal(size=len(shop)), shop


@pytest.mark.parametrize(("settings", "weights"), SETTINGS)
def test_a_row_is_out_of_bag_only_with_its_whole_group(settings, weights):
    forest = make(RandomForestClassifier, n_estimators=60, oob_score=True, **settings).fit(X, Y, weights, GROUPS)
    kept = np.ones(len(X), bool) if weights is None else weights > 0
    counts = np.array([np.bincount(rows, minlength=len(X)) for rows in forest.estimators_samples_])[:, kept]
    assert (pd.DataFrame(counts.T).groupby(GROUPS[kept]).nunique() == 1).all(axis=None)
    votes = np.array([tree.predict_proba(X[kept]) for tree in forest]) * (counts == 0)[:, :, None]
    assert_allclose(forest.oob_decision_function_[kept], votes.sum(axis=0) / (counts == 0).sum(axis=0)[:, None])


@pytest.mark.parametrize(("settings", "weights"), SETTINGS)
def test_devices_files_and_warm_starts_agree(settings, weights, cuda, tmp_path):
    forest = make(RandomForestClassifier, oob_score=True, **settings).fit(X, Y, weights, GROUPS)
    make(RandomForestClassifier, "cpu", 2, oob_score=True, **settings).fit(X, Y, weights, GROUPS).save(tmp_path / "f")
    other = pickle.loads(pickle.dumps(load(tmp_path / "f"))).set_params(warm_start=True, n_estimators=4, device="cuda")
    with pytest.raises(ValueError, match="groups"):
        other.fit(X, Y, weights)
    assert same_trees(other.fit(X, Y, weights, GROUPS), forest)
    assert_array_equal(other.oob_decision_function_, forest.oob_decision_function_)
    assert_allclose(other.oob_importance(X, Y).mean, forest.oob_importance(X, Y).mean)


def test_rows_keep_their_mean_weights():
    groups, weights = np.arange(len(X)) // 2, np.arange(len(X)) % 4 + 1.0
    (bootstrap,) = make(RandomForestClassifier, max_samples=0.5).fit(X, Y, weights, groups)._fitted.bootstraps
    means = cpu.bags(bootstrap.sampling(), 0, range(1000)).mean(axis=0) * bootstrap.weight_unit()
    assert_allclose(means.reshape(-1, 4).mean(axis=0), np.array([1, 2, 3, 4]) / 5, rtol=0.05)
    assert len(make(RandomForestClassifier, max_samples=30).fit(X, Y, groups=groups).estimators_samples_[0]) == 30


def test_groups_of_one_row_change_nothing_and_labels_may_be_text():
    forest = make(RandomForestClassifier)
    assert_array_equal(outputs(forest.fit(X, Y, groups=np.arange(len(X))), X), outputs(forest.fit(X, Y), X))
    named = pd.Series([f"shop {group:03}" for group in GROUPS], dtype="category")
    for held in (named, named.to_frame()):
        assert_array_equal(outputs(forest.fit(X, Y, groups=held), X), outputs(forest.fit(X, Y, groups=GROUPS), X))


def test_scores_importances_and_intervals_hold_for_new_groups():
    (X, y, shop), (new_X, new_y, _) = shops(200), shops(400, seed=1)
    by_row, by_shop = (
        make(RandomForestQuantileRegressor, n_estimators=60, oob_score=True).fit(X, y, groups=groups)
        for groups in (None, shop)
    )
    assert abs(by_shop.oob_score_ - by_shop.score(new_X, new_y, quantiles="mean")) < 0.1
    assert by_row.oob_score_ - by_row.score(new_X, new_y, quantiles="mean") > 0.25
    assert abs(by_shop.oob_importance(X, y).mean[1]) < 0.2 * by_row.oob_importance(X, y).mean[1]
    low, high = np.stack([forest.predict_interval(new_X).T for forest in (by_row, by_shop)], axis=1)
    of_rows, of_shops = ((low <= new_y) & (new_y <= high)).mean(axis=1)
    assert of_rows < 0.8 and 0.86 < of_shops < 0.94


def test_calibration_does_not_trust_what_only_names_a_group():
    (X, y, shop), (new_X, new_y, _) = shops(100), shops(200, seed=1)
    forest = make(RandomForestClassifier, n_estimators=40, calibrate=True)
    by_row, by_shop = (
        forest.fit(X[:, 1:], y > X[:, 0], groups=groups).evaluate(new_X[:, 1:], new_y > new_X[:, 0]).log_loss
        for groups in (None, shop)
    )
    assert by_shop < 0.8 < 1 < by_row


def test_out_of_bag_proximities_never_lean_on_a_rows_own_group():
    X, y, shop = shops(12)
    forest = make(RandomForestRegressor, n_estimators=30).fit(X, y, groups=shop)
    weights = Proximity(forest, X, kind="gap").toarray()
    assert_allclose(weights.sum(axis=1), 1, rtol=1e-6)
    assert not weights[shop[:, None] == shop].any()


def test_metadata_routing_gives_the_forest_groups_only_if_it_asks():
    def draws_groups(forest):
        found = cross_validate(forest, X, Y, cv=GroupKFold(2), params={"groups": GROUPS}, return_estimator=True)
        return found["estimator"][0]._fitted.bootstraps[0].bagging.groups is not None

    with sklearn.config_context(enable_metadata_routing=True):
        assert not draws_groups(make(RandomForestClassifier))
        assert draws_groups(make(RandomForestClassifier).set_fit_request(groups=True))


def test_a_cluster_draws_the_same_groups():
    X, y = table(n_rows=3000)
    groups, lazy = np.arange(3000) % 301, da.from_array(X, (1100, -1))
    forest, alone = (make(RandomForestClassifier, n_estimators=3, calibrate=True) for _ in range(2))
    with cluster_in_this_process(1) as client:
        gpuforest.dask.fit(forest, lazy, y, client=client, groups=da.from_array(groups, 700))
        assert_array_equal(forest.predict_proba(X), alone.fit(X, y, groups=groups).predict_proba(X))
        with pytest.warns(UserWarning, match="does not fit on a worker"):
            gpuforest.dask.fit(forest, lazy, y, client=client, groups=groups, worker_memory=700_000)
    alone.set_params(max_samples=forest._fitted.bootstraps[0].bagging.row_draws()).fit(X, y, groups=groups)
    assert_array_equal(forest.oob_decision_function_, alone.oob_decision_function_)


@pytest.mark.parametrize(
    ("settings", "groups", "message"),
    [
        ({"bootstrap": False}, GROUPS, "bootstrap=True"),
        ({}, GROUPS[1:], "one label for each"),
        ({}, np.ones(len(X)), "at least two groups"),
        ({}, np.where(GROUPS > 3, GROUPS, np.nan), "none missing"),
        ({}, pd.Series(["a", "b", None] * 40, dtype="string"), "none missing"),
    ],
)
def test_bad_groups_are_refused(settings, groups, message):
    with pytest.raises(ValueError, match=message):
        make(RandomForestClassifier, **settings).fit(X, Y, groups=groups)
