"""Every parameter acts, and a bad value is refused by name."""

import inspect

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tests.support.problems import ESTIMATORS, FORESTS, make, outputs, same_trees, table


def leaves_of(tree, name):
    return getattr(tree.tree_, name)[tree.tree_.children_left < 0]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_names_and_defaults_are_those_of_scikit_learn(kind):
    ours, theirs = kind().get_params(), getattr(sklearn.ensemble, kind.__name__)().get_params()
    added = {"device": "auto", "categorical_features": "from_dtype", "max_surrogates": 0, "oob_error_goal": None}
    added |= {"voting": "soft", "calibrate": False} if "class_weight" in theirs else {"regression_accuracy": 0.0}
    assert ours == theirs | added
    assert all(f"\n{name} : " in kind.__doc__ for name in inspect.signature(kind).parameters)


def test_n_estimators(device):
    X, y = table()
    three, five = (make(RandomForestClassifier, device, n).fit(X, y) for n in (3, 5))
    assert (len(three), len(five.estimators_)) == (3, 5)
    assert_array_equal(three.apply(X), five.apply(X)[:, :3])


def test_criterion(device):
    X, y = table()
    gini, entropy, log_loss = (
        make(RandomForestClassifier, device, criterion=name).fit(X, y) for name in ("gini", "entropy", "log_loss")
    )
    assert same_trees(entropy, log_loss)
    assert not same_trees(gini, entropy)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_max_depth(device, kind):
    assert {tree.get_depth() for tree in make(kind, device, max_depth=3).fit(*table(kind))} == {3}


@pytest.mark.parametrize(("setting", "rows"), [(20, 20), (0.25, 30)])
def test_min_samples_split(device, setting, rows):
    forest = make(RandomForestRegressor, device, min_samples_split=setting).fit(*table(RandomForestRegressor))
    for tree in forest:
        assert tree.tree_.n_node_samples[tree.tree_.children_left >= 0].min() >= rows
        assert leaves_of(tree, "n_node_samples").max() < rows


@pytest.mark.parametrize(("setting", "rows"), [(5, 5), (0.051, 7)])
def test_min_samples_leaf(device, setting, rows):
    forest = make(RandomForestRegressor, device, min_samples_leaf=setting).fit(*table(RandomForestRegressor))
    assert min(leaves_of(tree, "n_node_samples").min() for tree in forest) == rows


def test_min_weight_fraction_leaf(device):
    X, y = table(RandomForestRegressor)
    weights = np.where(X[:, 0] > 0, 9.0, 1.0)
    forest = make(RandomForestRegressor, device, 2, bootstrap=False, min_weight_fraction_leaf=0.1).fit(X, y, weights)
    for leaves in forest.apply(X).T:
        held = np.bincount(leaves, weights)[np.unique(leaves)] / weights.sum()
        assert len(held) > 3
        assert held.min() >= 0.1


@pytest.mark.parametrize(("setting", "count"), [("sqrt", 5), ("log2", 4), (0.1, 3), (0.001, 1), (None, 30), (99, 30)])
def test_max_features_as_a_count(setting, count):
    X, y = table(n_features=30)
    forest = make(RandomForestClassifier, max_features=setting).fit(X, y)
    assert same_trees(forest, make(RandomForestClassifier, max_features=count).fit(X, y))


def test_max_features(device):
    X, y = table(RandomForestRegressor)

    def root_features(count):
        forest = make(RandomForestRegressor, device, 12, max_depth=1, max_features=count).fit(X, y)
        return {tree.tree_.feature[0] for tree in forest}

    assert root_features(5) == {0}
    assert len(root_features(1)) > 2


@pytest.mark.parametrize("kind", FORESTS)
def test_max_leaf_nodes(device, kind):
    X, y = table(kind)
    assert {tree.get_n_leaves() for tree in make(kind, device, max_leaf_nodes=6).fit(X, y)} == {6}
    assert {tree.get_depth() for tree in make(kind, device, max_leaf_nodes=6, max_depth=2).fit(X, y)} == {2}


@pytest.mark.parametrize(
    "parameters", [{"min_impurity_decrease": 20.0}, {"ccp_alpha": 50.0}, {"max_leaf_nodes": 7}], ids=str
)
def test_stopping_and_pruning_agree_with_scikit_learn(device, parameters):
    X, y = table(RandomForestRegressor)
    X, y = X.astype(np.float32), 30 * y
    ours = make(RandomForestRegressor, device, 1, bootstrap=False, **parameters).fit(X, y)
    theirs = sklearn.ensemble.RandomForestRegressor(1, bootstrap=False, random_state=0, **parameters).fit(X, y)
    assert 3 < ours[0].get_n_leaves() < 30
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


def test_bootstrap(device):
    X, y = table(RandomForestRegressor)
    whole, drawn = (make(RandomForestRegressor, device, 2, bootstrap=flag).fit(X, y) for flag in (False, True))
    assert_allclose(whole.predict(X), y)
    assert not np.allclose(drawn.predict(X), y)
    assert_array_equal(whole.estimators_samples_, [np.arange(len(y))] * 2)


@pytest.mark.parametrize(("setting", "draws"), [(None, 120), (17, 17), (0.5, 60), (2.0, 240), (1e-9, 1)])
def test_max_samples(device, setting, draws):
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor, device, 2, max_samples=setting).fit(X, y)
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        assert len(rows) == tree.tree_.weighted_n_node_samples[0] == draws
        assert_array_equal(np.flatnonzero(np.isclose(tree.predict(X), y, rtol=1e-9)), np.unique(rows))


def test_random_state(device):
    X, y = table()

    def fit(state):
        return make(RandomForestClassifier, device, 2, random_state=state).fit(X, y)

    for source in (int, np.random.RandomState, np.random.default_rng):
        first = fit(source(1))
        assert same_trees(first, fit(source(1)))
        assert not same_trees(first, fit(source(2)))
    assert not same_trees(fit(None), fit(None))


def test_verbose(device, capsys):
    make(RandomForestClassifier, device).fit(*table())
    assert "4/4" not in capsys.readouterr().err
    make(RandomForestClassifier, device, verbose=1).fit(*table())
    assert "4/4" in capsys.readouterr().err


def test_voting(device):
    X, y = table()
    soft, hard = (make(RandomForestClassifier, device, max_depth=2, voting=how).fit(X, y) for how in ("soft", "hard"))
    shares = np.array([tree.tree_.value[leaves, 0] for tree, leaves in zip(soft, soft.apply(X).T, strict=True)])
    assert_allclose(soft.predict_proba(X), shares.mean(axis=0))
    assert_array_equal(hard.predict_proba(X), np.eye(3)[shares.argmax(axis=2)].mean(axis=0))
    with pytest.raises(ValueError, match="voting"):
        hard.set_params(voting="loud").predict(X)


def test_regression_accuracy(device):
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor, device, 1, bootstrap=False, regression_accuracy=0.8).fit(X, y)
    assert 0.4 < np.abs(forest.predict(X) - y).max() <= 0.8


def test_categorical_features(device):
    X = np.tile(np.arange(8.0), 20)[:, None]
    y = X[:, 0] % 2
    as_levels = make(RandomForestClassifier, device, max_depth=1, categorical_features=[0]).fit(X, y)
    assert as_levels.score(X, y) == 1
    assert make(RandomForestClassifier, device, max_depth=1).fit(X, y).score(X, y) < 0.8


def test_max_surrogates(device):
    x = np.linspace(-1, 1, 100)
    X, y = np.column_stack([x, x + 0.05 * np.random.default_rng(0).normal(size=100)]), x > 0
    gaps = X * [np.nan, 1]
    plain, covered = (
        make(RandomForestClassifier, device, max_features=None, max_surrogates=count).fit(X, y) for count in (0, 1)
    )
    assert plain.score(gaps, y) < 0.8 < 0.9 < covered.score(gaps, y)


def test_extra_trees_cut_at_random(device):
    X = np.linspace(0, 1, 100)[:, None]

    def root_thresholds(kind):
        forest = make(kind, device, 6, bootstrap=False, max_depth=1).fit(X, X[:, 0] > 0.5)
        return {tree.tree_.threshold[0] for tree in forest}

    assert len(root_thresholds(RandomForestRegressor)) == 1
    assert len(root_thresholds(ExtraTreesRegressor)) > 3


@pytest.mark.parametrize("kind", FORESTS)
def test_numpy_scalars_serve_as_parameters(kind):
    X, y = table(kind)
    plain = {"max_depth": 100, "min_samples_leaf": 2, "max_leaf_nodes": 120, "max_samples": 100, "n_jobs": 2}
    forest = make(kind, n_estimators=np.int8(4), **{name: np.int8(value) for name, value in plain.items()}).fit(X, y)
    assert_array_equal(outputs(forest, X), outputs(make(kind, **plain).fit(X, y), X))


BAD_VALUES = {
    "oob_error_goal": [-0.1, "low", np.nan],
    "n_estimators": [0, 2.5, "10", True, None],
    "criterion": ["mse", None],
    "max_depth": [0, -1, 2.0],
    "min_samples_split": [1, 0.0, 1.5],
    "min_samples_leaf": [0, 1.0, float("nan")],
    "min_weight_fraction_leaf": [-0.1, 0.6],
    "max_features": ["auto", 0, 1.5, [1]],
    "max_leaf_nodes": [1, -1],
    "min_impurity_decrease": [-1, float("nan"), float("inf")],
    "bootstrap": ["no", None],
    "oob_score": ["acuracy"],
    "n_jobs": [0, 1.5],
    "random_state": [-1, 2**64, "seed"],
    "verbose": [-1, "yes"],
    "warm_start": ["no"],
    "class_weight": ["auto", 3],
    "ccp_alpha": [-0.1],
    "max_samples": [0, 0.0, float("inf")],
    "monotonic_cst": [[2, 0, 0, 0, 0], np.zeros(4), 1, {0: 1}, "up", [[1, 0]] * 5, [None] * 5],
    "device": ["gpu", "cuda:", "cuda:-1", 0, None],
    "categorical_features": ["all", [99]],
    "max_surrogates": [-1, 0.5],
    "voting": ["majority"],
    "calibrate": ["sigmoid"],
    "regression_accuracy": [-1.0],
}


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_bad_values_are_refused_by_name(kind):
    X, y = table(kind)
    for name in kind().get_params():
        for value in BAD_VALUES[name]:
            with pytest.raises(ValueError, match=name):
                kind(**{name: value}).fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bootstrap": False, "oob_score": True}, "only available if bootstrap=True"),
        ({"bootstrap": False, "max_samples": 0.5}, "max_samples needs bootstrap=True"),
        ({"n_estimators": 2**24}, "trees are over gpuforest's limit"),
        ({"max_samples": 2**30}, "draws a tree are over gpuforest's limit"),
        ({"max_samples": 1e300}, "draws a tree are over gpuforest's limit"),
    ],
)
def test_what_is_not_offered_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(**parameters).fit(*table(RandomForestRegressor))
