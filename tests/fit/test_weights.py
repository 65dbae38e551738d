"""Sample weights and class weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from gpuforest import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor, load
from tests.support.problems import CLASSIFIERS, ESTIMATORS, make, outputs, same_trees, table


def draws_by_class(counts, **parameters):
    """A tree's mean draws from each class, given the classes' rows."""
    y = np.repeat(np.arange(len(counts)), counts)
    forest = make(RandomForestClassifier, n_estimators=300, max_depth=1, **parameters).fit(np.zeros((len(y), 1)), y)
    return np.bincount(y[np.concatenate(forest.estimators_samples_)], minlength=len(counts)) / len(forest)


def test_weights_bias_the_draws(device):
    X, y = table(RandomForestRegressor, 200)
    weights = np.where(np.arange(200) < 100, 3.0, 1.0)
    forest = make(RandomForestRegressor, device, 10).fit(X, y, weights)
    assert np.mean(np.concatenate(forest.estimators_samples_) < 100) == pytest.approx(0.75, abs=0.03)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert tree.tree_.value[0].item() == pytest.approx(y[rows].mean())


def test_weights_without_a_bootstrap_give_weighted_leaves(device):
    X, y, weights = np.zeros((3, 1)), np.array([0.0, 1.0, 5.0]), np.array([0.1, np.pi, 2.0])
    forest = make(RandomForestRegressor, device, 1, bootstrap=False).fit(X, y, weights)
    assert_allclose(forest.predict(X), np.average(y, weights=weights), rtol=1e-7)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_equal_weights_change_nothing(kind):
    X, y = table(kind)
    plain = make(kind).fit(X, y)
    assert same_trees(plain, make(kind).fit(X, y, 0.3))
    assert same_trees(plain, make(kind).fit(X, y, [7] * len(y)))


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_equal_class_weights_change_nothing(kind):
    X, y = table(n_rows=40)
    weighted = make(kind, max_depth=5, class_weight={0: 2, 1: 2, 2: 2}).fit(X, y)
    assert same_trees(weighted, make(kind, max_depth=5).fit(X, y))


def test_balanced_samples_thin_trees_that_have_no_bootstrap(device, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 3))
    y = X[:, 0] + random.normal(size=6000) > 2.9
    plain, balanced = (
        ExtraTreesClassifier(20, max_samples=weight, device=device, random_state=0).fit(X[:3000], y[:3000])
        for weight in (None, "balanced")
    )
    positives = X[3000:][y[3000:]]
    assert balanced.predict(positives).mean() > plain.predict(positives).mean() + 0.4

    balanced.save(tmp_path / "forest")
    for tree, rows in zip(balanced, load(tmp_path / "forest").estimators_samples_, strict=True):
        assert tree.tree_.n_node_samples[0] == len(rows) == len(set(rows))
        assert y[rows].sum() == y[:3000].sum() and len(rows) < 300
    on_cpu = ExtraTreesClassifier(20, max_samples="balanced", device="cpu", random_state=0).fit(X[:3000], y[:3000])
    assert same_trees(balanced, on_cpu)


@pytest.mark.parametrize(
    ("counts", "max_samples", "expected"),
    [
        ([1960, 100], "balanced", [100, 100]),
        ([400, 400, 2], "balanced", [32, 32, 4]),
        ([9990, 10], "balanced", [100, 20]),
        ([10, 10], "balanced", [10, 10]),
        ([1000, 1000], {0: 7, 1: 2000}, [7, 2000]),
        ([1000, 500, 30], {1: 0.5}, [1000, 250, 30]),
    ],
)
def test_every_tree_takes_exactly_its_draws_from_each_class(counts, max_samples, expected, device, tmp_path):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    forest = make(RandomForestClassifier, device, 3, max_samples=max_samples).fit(np.zeros((len(y), 1)), y)
    forest.save(tmp_path / "forest")
    for tree, rows in zip(forest, load(tmp_path / "forest").estimators_samples_, strict=True):
        assert np.bincount(y[rows]).tolist() == expected
        assert_allclose(tree.tree_.value[0, 0] * tree.tree_.weighted_n_node_samples[0], expected)


def test_weights_bias_the_draws_within_a_class():
    y, weights = np.arange(400) % 2, np.where(np.arange(400) < 200, 3.0, 1.0)
    forest = make(RandomForestClassifier, n_estimators=30, max_samples={0: 50, 1: 100}).fit(y[:, None], y, weights)
    assert np.mean(np.concatenate(forest.estimators_samples_) < 200) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("counts", "class_weight", "draws", "shares"),
    [
        ([1000, 1000], {0: 1, 1: 4}, [400, 1600], [0.2, 0.8]),
        ([1900, 100], "balanced", [800, 200], [0.5, 0.5]),
        ([1000, 1000, 1], "balanced", [533, 533, 2], None),
        ([1900, 100], "balanced_subsample", [1900, 100], [0.5, 0.5]),
    ],
)
def test_class_weights_keep_the_draws_of_the_other_classes(counts, class_weight, draws, shares):
    assert_allclose(draws_by_class(counts, class_weight=class_weight), draws, rtol=0.1)
    if shares:
        y = np.repeat([0, 1], counts)
        forest = make(RandomForestClassifier, n_estimators=50, class_weight=class_weight).fit(np.zeros((2000, 1)), y)
        assert_allclose(forest.predict_proba([[0]])[0], shares, atol=0.02)
        assert forest[0].tree_.weighted_n_node_samples[0] == pytest.approx(2000, rel=0.04)


def test_balanced_subsample_balances_each_tree(device):
    X, y = table(n_rows=300)[0], np.repeat([0, 1, 2], [260, 30, 10])
    forest = make(RandomForestClassifier, device, 5, class_weight="balanced_subsample").fit(X, y)
    assert_allclose([tree.tree_.value[0, 0] for tree in forest], 1 / 3, rtol=0.03)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"class_weight": "balanced"},
        {"class_weight": "balanced_subsample"},
        {"max_samples": "balanced"},
        {"max_samples": {0: 30}, "class_weight": {1: 3}},
    ],
)
def test_heavy_rows_are_voted_on_alike_on_both_devices_and_after_loading(settings, cuda, tmp_path):
    (X, y), weights = table(n_rows=200), np.where(np.arange(200) < 10, 200.0, 1.0)
    on_cpu, on_gpu = (
        make(RandomForestClassifier, device, 100, max_depth=2, oob_score=True, **settings).fit(X, y, weights)
        for device in ("cpu", "cuda")
    )
    assert same_trees(on_cpu, on_gpu) and not np.isnan(on_cpu.oob_decision_function_).any()
    assert_array_equal(on_cpu.oob_decision_function_, on_gpu.oob_decision_function_)
    on_cpu.save(tmp_path / "forest")
    assert_array_equal(load(tmp_path / "forest").oob_importance(X, y).mean, on_cpu.oob_importance(X, y).mean)


def test_heavy_rows_count_in_full():
    y, weights = np.arange(2000) < 100, np.where(np.arange(2000) < 100, 57.0, 1.0)
    forest = make(RandomForestRegressor, n_estimators=50).fit(np.zeros((2000, 1)), y, weights)
    assert forest.predict([[0]])[0] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"max_samples": {"a": 2}}, [0, 0, 1, 1], "which y lacks"),
        ({"max_samples": {0: 0}}, [0, 0, 1, 1], "max_samples"),
        ({"max_samples": {0: 2**40}}, [0, 0, 1, 1], "limit"),
        ({"max_samples": {0: 2}, "bootstrap": False}, [0, 0, 1, 1], "bootstrap=True"),
        ({"max_samples": {0: 2}}, np.eye(4, 2), "one output"),
    ],
)
def test_bad_draws_by_class_are_refused(settings, y, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(**settings).fit(np.eye(4), y)


def test_balanced_counts_sample_weights():
    y, X = np.repeat([0, 1], 500), np.zeros((1000, 1))
    forest = make(RandomForestClassifier, n_estimators=50, class_weight="balanced").fit(X, y, 1 + 4 * y)
    assert_allclose(forest.predict_proba(X[:1]), 0.5, atol=0.03)


def test_a_heavier_class_is_predicted_more_often(device):
    (X, y), (new, _) = table(n_rows=300), table(n_rows=300, seed=1)
    shares = [
        np.mean(make(RandomForestClassifier, device, 8, class_weight={1: weight}).fit(X, y).predict(new) == 1)
        for weight in (0.1, 1, 10)
    ]
    assert shares[0] + 0.1 < shares[1] < shares[2] - 0.1


def test_a_class_of_two_rows_does_not_starve_the_trees():
    X, y = load_digits(return_X_y=True)
    train = np.setdiff1d(np.arange(1200), np.flatnonzero(y == 9)[2:])
    test = 1200 + np.flatnonzero(y[1200:] != 9)
    forest = make(RandomForestClassifier, n_estimators=100, class_weight="balanced", oob_score=True)
    assert forest.fit(X[train], y[train]).score(X[test], y[test]) > 0.91
    assert not np.isnan(forest.oob_decision_function_).any()


def test_class_weights_without_a_bootstrap_are_row_weights(device):
    X, y = table()
    by_class = make(RandomForestClassifier, device, bootstrap=False, class_weight={0: 5}).fit(X, y)
    assert same_trees(by_class, make(RandomForestClassifier, bootstrap=False).fit(X, y, np.where(y == 0, 5, 1)))


def test_class_weights_multiply_through_outputs():
    Y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], 400, axis=0)
    forest = make(RandomForestClassifier, n_estimators=100, class_weight=[{1: 2}, {1: 4}]).fit(np.zeros((1600, 1)), Y)
    assert_allclose([shares[0, 1] for shares in forest.predict_proba([[0]])], [2 / 3, 4 / 5], atol=0.01)


def test_a_class_of_zero_weight_keeps_its_column():
    X, y = table()
    forest = make(RandomForestClassifier, class_weight={0: 0}).fit(X, y)
    assert_array_equal(forest.classes_, [0, 1, 2])
    assert_array_equal(outputs(forest, X).any(axis=0), [False, True, True])


def test_the_forest_keeps_its_own_copy_of_the_weights():
    X, y = table()
    weights = np.linspace(1, 2, len(y))
    forest = make(RandomForestClassifier).fit(X, y, weights)
    before = forest.estimators_samples_
    weights[:60] = 100
    assert_array_equal(forest.estimators_samples_, before)


@pytest.mark.parametrize(
    ("sample_weight", "class_weight", "message"),
    [
        ([1, 1, -1, 1], None, "Negative"),
        ([1, np.nan, 1, 1], None, "NaN"),
        ([1, np.inf, 1, 1], None, "infinity"),
        ([1, None, 1, 1], None, "missing"),
        ([1, 1, 1], None, "shape"),
        ([[1, 1]] * 4, None, "shape"),
        ([0, 0, 0, 0], None, "all zero"),
        (list("abcd"), None, "must hold numbers"),
        ([1j, 1, 1, 1], None, "real numbers"),
        (None, {0: -1}, "Negative"),
        (None, {0: 0, 1: 0}, "weight of zero"),
        ([1, 1, 0, 0], {0: 0}, "weight of zero"),
        (None, {"1": 2}, "which y lacks"),
        (None, [{0: 1}, {0: 1}], "one dict for each"),
    ],
)
def test_bad_weights_are_refused(sample_weight, class_weight, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(class_weight=class_weight).fit(np.eye(4), [0, 0, 1, 1], sample_weight)


def test_a_warm_start_with_other_weights_leaves_the_earlier_trees_theirs():
    X, y = table(RandomForestRegressor)
    weights = np.random.default_rng(0).random(len(y))
    forest = make(RandomForestRegressor, n_estimators=1, bootstrap=False, warm_start=True).fit(X, y, weights)
    forest.set_params(n_estimators=2).fit(X, y)
    assert_allclose([tree.tree_.weighted_n_node_samples[0] for tree in forest], [weights.sum(), len(y)], rtol=1e-6)


@pytest.mark.parametrize("n_rows", [40, 1000])
def test_a_small_class_that_is_due_many_draws_keeps_its_votes_and_its_weight(n_rows):
    X, y = table(n_rows=n_rows)[0], np.arange(n_rows) < 16
    forest = make(RandomForestClassifier, n_estimators=100, max_samples={0: 200, 1: 200}, oob_score=True).fit(X, y)
    assert not np.isnan(forest.oob_decision_function_).any()
    assert_allclose(forest[0].tree_.value[0, 0], 0.5, rtol=0.02)
    assert (~y[forest.estimators_samples_[0]]).sum() == min(200, 2 * (n_rows - 16))


@pytest.mark.parametrize("max_samples", [None, "balanced", {0: 100}])
@pytest.mark.parametrize("heavy", [[1e7], [1e300], [1e12, 1e9, 1e6, 1e3]])
def test_a_few_huge_weights_do_not_starve_the_bags(heavy, max_samples):
    X, y = table(n_rows=1000)
    weights = np.append(heavy, np.ones(500 - len(heavy)))
    forest = make(RandomForestClassifier, n_estimators=100, max_samples=max_samples, oob_score=True)
    forest.fit(X[:500], y[:500], weights)
    assert min(len(set(rows)) for rows in forest.estimators_samples_) > 50
    assert not np.isnan(forest.oob_decision_function_).any()
    assert forest.score(X[500:], y[500:]) > 0.75
