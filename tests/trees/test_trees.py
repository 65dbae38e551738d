"""Single trees, their arrays and text, decision paths and feature importances."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble

from gpuforest import RandomForestClassifier, RandomForestRegressor, load
from gpuforest._analysis.impurity_importance import feature_importances
from gpuforest_kernels.model import slicing as parts
from tests.support.tree_tables import KINDS, assert_statistics_match_rows, fit_kind, gains, mixed_table, new_rows, walk

ONE_TREE = {"n_estimators": 1, "bootstrap": False, "max_features": None, "random_state": 0, "n_jobs": 1}


@pytest.mark.parametrize("kind", KINDS)
def test_arrays_route_rows_as_the_forest_does(kind):
    forest, rows = fit_kind(kind)[0], new_rows()
    indicator, starts = forest.decision_path(rows)
    assert indicator.format == "csr" and indicator.has_canonical_format
    assert indicator.shape == (len(rows), forest.n_nodes_) and (indicator.data == 1).all()
    for index, tree in enumerate(forest):
        paths = [walk(tree.tree_, row) for row in rows.to_numpy()]
        assert_array_equal(forest.apply(rows)[:, index], [path[-1] for path in paths])
        assert_array_equal(tree.apply(rows), [path[-1] for path in paths])
        assert indicator[:, starts[index] : starts[index + 1]].tolil().rows.tolist() == paths
        assert tree.decision_path(rows).tolil().rows.tolist() == paths


def test_the_mixed_table_reaches_every_kind_of_split():
    forest = fit_kind("regression")[0]
    assert {feature for tree in forest for feature in tree.tree_.feature} >= {0, 2, 3, 4}
    assert 2 in forest._fitted.trees.fine_features
    assert any(tree.tree_.surrogate_reversed.any() and len(tree.tree_.surrogate_levels) for tree in forest)


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).normal(size=40),
        np.random.default_rng(0).normal(size=40).astype(np.float32),
        1 + np.arange(40) * 2.0**-52,
        1 + np.arange(40) * 2.0**-23,
        np.arange(-20, 20) * 2.0**-149,
        np.array([-np.inf, -1e308, -1e39, -1, -5e-324, 0, 5e-324, 1e39, 1e308, np.inf]),
    ],
)
def test_thresholds_are_exact_to_the_last_bit(values):
    tree = RandomForestRegressor(**ONE_TREE).fit(values[:, None], np.arange(len(values)))[0]
    assert tree.get_n_leaves() == len(values)
    cuts = tree.tree_.threshold[tree.tree_.feature == 0]
    probes = np.concatenate([values, cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])[:, None]
    assert_array_equal(tree.apply(probes), [walk(tree.tree_, row)[-1] for row in probes])


def test_thresholds_of_huge_integers_are_in_the_users_units():
    X = 2**60 + 256 * np.arange(20)[:, None]
    tree = RandomForestRegressor(**ONE_TREE).fit(X, np.arange(20))[0]
    assert tree.get_n_leaves() == 20
    assert_array_equal(tree.apply(X), [walk(tree.tree_, row)[-1] for row in X])


@pytest.mark.parametrize("kind", KINDS)
def test_nodes_hold_the_statistics_of_their_rows(kind):
    assert_statistics_match_rows(*fit_kind(kind, max_surrogates=0))


@pytest.mark.parametrize("kind", ["gini", "regression"])
def test_heavy_and_large_leaves_keep_their_counts(kind):
    weights = 0.25 * np.random.default_rng(0).integers(1, 400, 1500)
    settings = {"bootstrap": False, "max_depth": 3, "max_features": 2, "max_surrogates": 0}
    forest, X, y = fit_kind(kind, 1500, weights, **settings)
    assert len(forest._fitted.model.leaf_rows.large) > 1
    assert_statistics_match_rows(forest, X, y, weights)


def test_an_offset_in_y_does_not_cancel_the_impurity():
    X, signal = mixed_table()
    plain, shifted = (RandomForestRegressor(3, random_state=0, max_depth=5) for _ in range(2))
    y = np.round(signal * 64) / 64
    assert_statistics_match_rows(shifted.fit(X, y + 1e9), X, y + 1e9)
    assert_allclose(shifted.feature_importances_, plain.fit(X, y).feature_importances_, atol=1e-6)


def test_arrays_follow_scikit_learns_conventions():
    X, y = np.array([[0.0], [1], [2], [3], [np.nan]]), [5, 5, 7, 7, 5]
    ours = RandomForestClassifier(**ONE_TREE).fit(X, y)[0]
    theirs = ensemble.RandomForestClassifier(**ONE_TREE).fit(X, y)[0]
    names = """node_count n_leaves max_depth n_features n_outputs n_classes max_n_classes children_left children_right
        feature threshold n_node_samples weighted_n_node_samples impurity value"""
    for name in names.split():
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), strict=True, err_msg=name)
    assert ours.tree_.missing_go_to_left[0] == theirs.tree_.missing_go_to_left[0] == 1
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())


def test_the_forest_is_the_mean_of_its_trees(device):
    rows = new_rows(20)
    classifier, regressor = (fit_kind(kind, 100)[0].set_params(device=device) for kind in ("entropy", "regression"))
    assert_allclose(np.mean([tree.predict_proba(rows) for tree in classifier], axis=0), classifier.predict_proba(rows))
    assert_allclose(np.mean([tree.predict(rows) for tree in regressor], axis=0), regressor.predict(rows))
    tree = classifier[-1]
    assert_array_equal(tree.predict_proba(rows), tree.tree_.value[tree.apply(rows), 0])
    assert_array_equal(tree.predict(rows), tree.classes_[tree.predict_proba(rows).argmax(axis=1)])
    assert not hasattr(regressor[0], "predict_proba")


def test_decision_path_takes_rows_on_the_gpu(cuda):
    X = np.random.default_rng(0).normal(size=(30, 3))
    forest = RandomForestRegressor(2, random_state=0).fit(X, X[:, 0])
    assert (forest[1].decision_path(cuda.asarray(X)) != forest[1].decision_path(X)).nnz == 0


def test_a_tree_is_read_only_and_outlives_a_refit():
    forest, X, y = fit_kind("regression")
    tree = forest[1]
    before, copy = tree.predict(X), pickle.loads(pickle.dumps(tree))
    forest.fit(X, -y)
    assert_array_equal(tree.predict(X), before)
    assert_array_equal(copy.predict(X), before)
    for array in (tree.tree_.threshold, tree.tree_.value):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(AttributeError):
        tree.tree_.threshold = None
    with pytest.raises(ValueError, match="does not split on a categorical"):
        tree.tree_.left_levels(-1)


def test_a_lone_leaf_is_a_tree():
    forest = RandomForestClassifier(2, max_surrogates=1).fit(np.ones((4, 2)), ["a"] * 4)
    tree = forest[0]
    assert (tree.get_depth(), tree.get_n_leaves(), tree.tree_.value.tolist()) == (0, 1, [[[1.0]]])
    assert forest.feature_importances_.tolist() == tree.feature_importances_.tolist() == [0, 0]
    assert forest.decision_path(np.zeros((1, 2)))[0].toarray().tolist() == [[1, 1]]


@pytest.mark.parametrize("kind", KINDS)
def test_importances_are_shares_of_the_decrease_in_impurity(kind, monkeypatch):
    monkeypatch.setattr(parts, "BATCH_NODES", 150)
    forest = fit_kind(kind, n_estimators=7)[0]
    by_tree = [np.bincount(tree.tree_.feature + 2, gains(tree.tree_), 8)[2:] for tree in forest]
    by_tree = [decrease / decrease.sum() for decrease in by_tree]
    assert_allclose([tree.feature_importances_ for tree in forest], by_tree, atol=1e-12)
    assert_allclose(forest.feature_importances_, np.mean(by_tree, axis=0), atol=1e-12)
    assert_array_equal(feature_importances(forest._fitted, 2), forest.feature_importances_)


def test_importances_equal_scikit_learns_for_the_same_tree():
    random = np.random.default_rng(0)
    X = random.integers(20, size=(400, 4)).astype(float)
    y = X @ [3, 2, 1, 0] + random.normal(size=400)
    ours, theirs = (
        kind(**ONE_TREE, min_samples_leaf=10).fit(X, y).feature_importances_
        for kind in (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    assert_allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_split_that_gains_nothing_has_no_importance(criterion):
    X = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 7, axis=0)
    forest = RandomForestClassifier(**ONE_TREE, criterion=criterion).fit(X, X[:, 0] ^ X[:, 1])
    assert forest.feature_importances_[forest[0].tree_.feature[0]] == 0


def test_many_classes_need_no_array_of_nodes_by_classes():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1800, 3)), np.arange(1800) % 450
    forest = RandomForestClassifier(4, random_state=0, n_jobs=1).fit(X, y)
    assert forest[0].tree_.value.shape[1:] == (1, 450)
    tracemalloc.start()
    importances, depths = forest.feature_importances_, [tree.tree_.max_depth for tree in forest]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 450 * forest.n_nodes_
    assert importances.sum() == pytest.approx(1) and depths == [tree.get_depth() for tree in forest]


def test_text_shows_tests_levels_and_outcomes():
    frame = pd.DataFrame({"age": [1, 2, 3, 4, 8, 8, 9, 9, 9], "pet": [*"abab", *"aabbb"]})
    tree = RandomForestClassifier(**ONE_TREE).fit(frame, [*"xxxx", *"yyzzz"])[0]
    assert tree.to_text().splitlines()[:3] == [
        "|--- age <= 6",
        "|   |--- class: x (100%) [4 rows]",
        "|--- age >  6 or missing",
    ]
    assert tree.to_text(["A", "P"], max_depth=1).splitlines()[2:] == [
        "|--- A >  6 or missing",
        "|   |--- class: z (60%) [5 rows, splits further]",
    ]
    tree = RandomForestRegressor(**ONE_TREE).fit(frame[["pet"]], (frame.pet == "a") / 3)[0]
    assert set(tree.to_text(digits=2).replace("\n|   |---", ":").splitlines()) == {
        "|--- pet in {a}: value: 0.33 [4 rows]",
        "|--- pet not in {a} or missing: value: 0 [5 rows]",
    }
    with pytest.raises(ValueError, match="2 names"):
        tree.to_text(["a", "b"])


@pytest.mark.parametrize(
    ("column", "first_line"),
    [
        (pd.to_datetime(["2020-01-01", "2020-01-02"]), "x <= 2020-01-01 12:00:00 or missing"),
        (pd.to_timedelta(["1min", "2min"]), "x <= 90 s or missing"),
        ([1_700_000_000, 1_700_000_001], "x <= 1700000000.5 or missing"),
        ([0, np.nan], "x is present"),
    ],
)
def test_text_gives_thresholds_in_the_users_terms(column, first_line):
    tree = RandomForestRegressor(**ONE_TREE).fit(pd.DataFrame({"x": column}), [0, 1])[0]
    assert tree.to_text().splitlines()[0] == f"|--- {first_line}"


def test_a_tree_keeps_none_of_the_forests_out_of_bag_results():
    x = np.arange(60)
    forest = RandomForestClassifier(30, oob_score=True, random_state=0).fit(x[:, None], x % 3)
    tree = pickle.loads(pickle.dumps(forest[0]))
    assert tree._fitted.oob is None and not tree._fitted.bootstraps
    assert_array_equal(tree.predict(x[:, None]), forest[0].predict(x[:, None]))


def test_a_forest_and_a_tree_that_were_pickled_in_format_1_open():
    folder = Path(__file__).parents[1] / "models"
    forest, tree = pickle.loads((folder / "regressor-1.pickle").read_bytes())
    saved = load(folder / "regressor-1.forest")
    assert all(map(np.array_equal, forest._fitted.trees, saved._fitted.trees))
    assert_array_equal(tree.tree_.value, saved[0].tree_.value)
    assert b"TreeArrays" not in pickle.dumps(tree)
