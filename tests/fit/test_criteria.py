"""The Poisson and absolute-error criteria, as users meet them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import kl_div
from sklearn import ensemble, metrics

import gpuforest
from gpuforest import ExtraTreesRegressor, RandomForestRegressor, export
from tests.export.test_export import CONSUMERS
from tests.support.problems import make, same_trees

CRITERIA = ["poisson", "absolute_error"]


def counts(n_rows, n_outputs=1, rate=2.0, seed=0):
    """The last of four columns has six levels."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(n_rows, 3)), random.integers(0, 6, n_rows)]).astype(np.float32)
    means = rate * np.exp(0.7 * X[:, :n_outputs] + 0.4 * np.sin(3 * X[:, 2:3]) + 0.5 * (X[:, 3:] % 2))
    return X, random.poisson(means).squeeze().astype(float)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("limits", [{}, {"max_leaf_nodes": 9}, {"ccp_alpha": 0.02}], ids=str)
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_every_node_has_the_value_and_impurity_of_its_rows(criterion, limits, n_outputs):
    X, y = counts(200, n_outputs)
    forest = make(RandomForestRegressor, n_estimators=2, criterion=criterion, categorical_features=[3], **limits)
    for tree, rows in zip(forest.fit(X, y), forest.estimators_samples_, strict=True):
        assert tree.get_n_leaves() > 2
        for node, members in enumerate(tree.decision_path(X[rows]).T.toarray().astype(bool)):
            own = y[rows][members]
            value = own.mean(axis=0) if criterion == "poisson" else np.median(own, axis=0)
            loss = kl_div(own, value) if criterion == "poisson" else np.abs(own - value)
            assert_allclose(tree.tree_.value[node, :, 0], value, rtol=1e-12)
            assert_allclose(tree.tree_.impurity[node], loss.mean(), rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(8))
def test_a_split_gains_what_the_best_of_scikit_learn_does(criterion, seed):
    X, y = counts(30, 1 + seed % 2, seed=seed)
    weights = np.random.default_rng(seed).integers(1, 5, 30)
    settings = {"n_estimators": 1, "criterion": criterion, "max_depth": 1, "bootstrap": False}
    ours, theirs = (
        kind(**settings).fit(X, y, weights)[0].tree_ for kind in (RandomForestRegressor, ensemble.RandomForestRegressor)
    )
    assert_allclose(ours.value[0], theirs.value[0])
    losses = [tree.impurity * tree.weighted_n_node_samples for tree in (ours, theirs)]
    assert_allclose(*([loss[0], loss[1:].sum()] for loss in losses), rtol=1e-5)


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_the_error_is_that_of_scikit_learn(kind, criterion):
    (X, y), (new, truth) = counts(1000), counts(3000, seed=1)
    error = metrics.mean_poisson_deviance if criterion == "poisson" else metrics.mean_absolute_error
    ours, theirs = (
        error(truth, each(15, criterion=criterion, min_samples_leaf=5, random_state=0).fit(X, y).predict(new))
        for each in (kind, getattr(ensemble, kind.__name__))
    )
    assert ours < 1.03 * theirs


def test_poisson_never_predicts_zero():
    X, y = counts(500, rate=0.05)
    assert make(RandomForestRegressor).fit(X, y).predict(X).min() == 0
    assert make(RandomForestRegressor, criterion="poisson").fit(X, y).predict(X).min() > 0


@pytest.mark.parametrize(("y", "message"), [([1, -2, 3], "no negative value, and it has -2"), ([0, 0, 0], "all of it")])
def test_poisson_refuses_targets_that_have_no_deviance(y, message):
    with pytest.raises(ValueError, match=message):
        make(RandomForestRegressor, criterion="poisson").fit([[1], [2], [3]], y)


def test_the_size_of_outliers_does_not_move_medians():
    X, y = counts(2000, rate=20)
    forest = make(RandomForestRegressor, criterion="absolute_error", min_samples_leaf=40)
    mild, wild = (forest.fit(X, np.where(np.arange(2000) % 50, y, huge)).predict(X) for huge in (1e3, 1e15))
    assert_array_equal(mild, wild)
    assert metrics.r2_score(y, wild) > 0.7


def test_tied_targets_do_not_make_deep_trees():
    X, y = counts(3000, rate=0.1)
    assert max(tree.get_depth() for tree in make(RandomForestRegressor, criterion="absolute_error").fit(X, y)) < 45


@pytest.mark.parametrize("criterion", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("options", [{}, {"monotonic_cst": [1, 0, -1, 0]}, {"min_samples_leaf": 3}], ids=str)
def test_a_sparse_matrix_gives_the_dense_forest(criterion, options):
    X, y = counts(600)
    X[np.random.default_rng(0).random(X.shape) < 0.92] = 0
    X[::50, 0] = np.nan
    tables = sparse.csr_array(X), X
    assert same_trees(*(make(RandomForestRegressor, criterion=criterion, **options).fit(each, y) for each in tables))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_devices_agree(criterion, cuda):
    X, y = counts(150)
    settings = {"criterion": criterion, "n_estimators": 2, "categorical_features": [3], "max_leaf_nodes": 30}
    on_cpu, on_gpu = (make(RandomForestRegressor, device, **settings).fit(X, y) for device in ("cpu", "cuda"))
    assert same_trees(on_cpu, on_gpu)
    assert_array_equal(on_cpu.feature_importances_, on_gpu.feature_importances_)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_files_pickles_and_exports(criterion, tmp_path):
    X, y = counts(150)
    forest = make(RandomForestRegressor, criterion=criterion, categorical_features=[3], max_depth=5).fit(X, y)
    forest.save(tmp_path / "forest")
    for copy in (gpuforest.load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        assert_array_equal(copy.predict(X), forest.predict(X))
        assert_array_equal(copy[3].tree_.value, forest[3].tree_.value)
        assert_array_equal(copy[3].tree_.impurity, forest[3].tree_.impurity)
    for run, *_ in CONSUMERS.values():
        assert_allclose(run(forest, X)[:, 0], forest.predict(X), atol=1e-5)
    exported = export.to_sklearn(forest)[0].tree_
    assert_allclose(exported.value[0], forest[0].tree_.value[0])
    assert_allclose(exported.impurity[0], forest[0].tree_.impurity[0], rtol=1e-5)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_warm_start_on_larger_targets_keeps_the_earlier_trees(criterion):
    X, y = counts(100)
    forest = make(RandomForestRegressor, criterion=criterion, warm_start=True, max_depth=3).fit(X, y)
    before, after = forest[0].tree_, forest.set_params(n_estimators=5).fit(X, 1000 * y)[0].tree_
    assert_array_equal(after.value, before.value)
    assert_array_equal(after.impurity, before.impurity)
    with pytest.raises(ValueError, match=f"criterion is '{criterion}' for some trees"):
        forest.set_params(n_estimators=6, criterion="squared_error").fit(X, y)
