"""`monotonic_cst`: no prediction moves the wrong way along a constrained column."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor, export
from gpuforest_kernels.model import batching
from tests.export.test_export import CONSUMERS, predictions
from tests.reference.parity import assert_same_model
from tests.support.problems import CLASSIFIERS, ESTIMATORS, FORESTS, make, outputs, same_trees

DIRECTIONS = [1, -1, 0, 0]
OPTIONS = {
    "max_leaf_nodes": st.sampled_from([None, None, 12]),
    "ccp_alpha": st.sampled_from([0.0, 0.0, 0.003]),
    "min_samples_leaf": st.sampled_from([1, 1, 4]),
    "max_features": st.sampled_from([1, None]),
    "categorical_features": st.sampled_from([None, [3]]),
    "bootstrap": st.booleans(),
}


def wavy(kind, n_rows=300, seed=0, missing=0.0):
    """The first column mostly raises the target and the second lowers it. The last has forty levels."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(n_rows, 3)), random.permutation(n_rows) % 40])
    y = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] + X[:, 2] ** 2 + X[:, 3] % 2 + random.normal(size=n_rows)
    X[:, :3][random.random((n_rows, 3)) < missing] = np.nan
    return X, (y > 1.5 if kind in CLASSIFIERS else np.maximum(y + 2, 0))


def rises(forest, X, feature):
    """How predictions change, for a few rows, as one column steps through all its values."""
    values = np.unique(np.append(X[:, feature], [-np.inf, np.inf]))
    values = values[~np.isnan(values)]
    rows = np.repeat(X[:20], len(values), axis=0)
    rows[:, feature] = np.tile(values, 20)
    return np.diff(predictions(forest, rows)[:, -1].reshape(20, -1))


@settings(max_examples=120)
@given(st.sampled_from(ESTIMATORS), st.integers(0, 10**6), st.fixed_dictionaries(OPTIONS))
def test_predictions_never_move_the_wrong_way(kind, seed, options):
    random = np.random.default_rng(seed)
    if kind in CLASSIFIERS:
        options = options | {"criterion": random.choice(["gini", "entropy"]), "voting": random.choice(["soft", "hard"])}
    else:
        options = options | {"criterion": random.choice(["squared_error", "poisson", "absolute_error"])}
    forest = make(kind, n_estimators=1, monotonic_cst=DIRECTIONS, warm_start=True, **options)
    for n_trees in (1, 2):
        X, y = wavy(kind, seed=seed + n_trees, missing=random.choice([0, 0.2]))
        # Values that only float64 tells apart take another kind of split.
        X[:, 1] += random.choice([0, 1e9])
        weights = random.lognormal(size=len(X)) if random.random() < 0.3 else None
        forest.set_params(n_estimators=n_trees).fit(X, y if kind in CLASSIFIERS else y * n_trees**4, weights)
        assert rises(forest, X, 0).min() >= 0 >= rises(forest, X, 1).max()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_constraints_act_and_score_as_in_scikit_learn(kind):
    (X, y), new = wavy(kind, 1500), wavy(kind, 3000, seed=1)
    free, ours = (make(kind, n_estimators=25, monotonic_cst=each).fit(X, y) for each in (None, DIRECTIONS))
    assert rises(free, X, 0).min() < 0 == rises(ours, X, 0).min() < rises(ours, X, 0).max()
    theirs = getattr(ensemble, kind.__name__)(25, monotonic_cst=DIRECTIONS, random_state=0).fit(X, y)
    assert ours.score(*new) > theirs.score(*new) - 0.02


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_clipping_keeps_the_mean_of_the_training_rows(kind):
    (X, y), weights = wavy(kind, missing=0.1), np.arange(300) % 3 + 1
    forest = make(kind, monotonic_cst=DIRECTIONS, bootstrap=False).fit(X, y, weights)
    fitted = predictions(forest, X)[:, -1]
    assert np.abs(fitted - y).mean() > 0.1
    assert np.average(fitted - y, weights=weights) == pytest.approx(0, abs=1e-7)


def test_an_outlier_does_not_move_a_bound_between_medians():
    X, y = [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2]] * 3, np.array([0, 0, 0, 10, 10, 10] * 3, float)
    X, y = [*X, [0, 3]], np.append(y, 1e6)
    options = {"criterion": "absolute_error", "monotonic_cst": [1, 0], "bootstrap": False, "max_features": 1}
    forest = make(RandomForestRegressor, n_estimators=20, **options).fit(X, y)
    assert 10 in [tree.predict([[0, 3]])[0] for tree in forest]
    assert_array_equal(forest.predict(X[:6]), y[:6])


@pytest.mark.parametrize("gap_value", [-5, 0.5, 5])
def test_missing_values_are_free_of_the_order(gap_value):
    X, y = np.tile([[0], [1], [np.nan]], (20, 1)), np.tile([0, 1, gap_value], 20)
    assert_array_equal(make(RandomForestRegressor, monotonic_cst=[1], bootstrap=False).fit(X, y).predict(X), y)


@pytest.mark.parametrize("kind", FORESTS)
def test_nodes_keep_the_impurity_of_their_rows_and_leaves_show_what_they_predict(kind):
    X, y = wavy(kind)
    tree = make(kind, monotonic_cst=DIRECTIONS, bootstrap=False, categorical_features=[3]).fit(X, y)[0]
    variances = [y[members].var() for members in tree.decision_path(X).T.toarray().astype(bool)]
    assert_allclose(tree.tree_.impurity, np.multiply(variances, 1 + (kind in CLASSIFIERS)), rtol=1e-5, atol=1e-12)
    assert_allclose(tree.tree_.value[tree.apply(X), 0].squeeze(), outputs(tree, X), atol=1e-15)
    assert tree.feature_importances_.min() > 0 and "feature_0" in tree.to_text(max_depth=3)


def test_columns_by_name():
    X, y = wavy(RandomForestRegressor)
    frame = pd.DataFrame(X, columns=[*"abcd"])
    by_place = make(RandomForestRegressor, monotonic_cst=DIRECTIONS).fit(frame, y)
    for named in ({"b": -1, "a": 1}, pd.Series(DIRECTIONS, [*"abcd"]), pd.Series(DIRECTIONS)):
        assert same_trees(by_place, make(RandomForestRegressor, monotonic_cst=named).fit(frame, y))
    assert same_trees(*(make(RandomForestRegressor, monotonic_cst=each).fit(X, y) for each in (None, [0] * 4)))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"monotonic_cst": {"pet": 1}}, [0, 1, 1], "'pet', which is categorical"),
        ({"monotonic_cst": {"Age": 1}}, [0, 1, 1], "'Age', which X lacks"),
        ({"monotonic_cst": pd.Series({"pet": 0, "age": 1})}, [0, 1, 1], "not X's columns in order"),
        ({"monotonic_cst": [1]}, [0, 1, 1], "X has 2 features"),
        ({"monotonic_cst": [0.5, 0]}, [0, 1, 1], "only -1, 0 and 1. Got 0.5"),
        ({"max_surrogates": 1}, [0, 1, 1], "needs max_surrogates=0"),
        ({}, [0, 1, 2], "two classes, and y has 3"),
        ({}, [[0, 1], [1, 0], [1, 1]], "one output, and y has 2"),
    ],
)
def test_what_cannot_be_constrained_is_refused(options, y, message):
    frame = pd.DataFrame({"age": [1, 2, 3], "pet": [*"aba"]})
    with pytest.raises(ValueError, match=message):
        make(RandomForestClassifier, **{"monotonic_cst": [1, 0], **options}).fit(frame, y)


def test_a_quantile_forest_is_refused():
    with pytest.raises(ValueError, match="'monotonic_cst' parameter must be None"):
        make(gpuforest.RandomForestQuantileRegressor, monotonic_cst=DIRECTIONS).fit(*wavy(RandomForestRegressor))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (RandomForestClassifier, {"monotonic_cst": DIRECTIONS}),
        (RandomForestRegressor, {"monotonic_cst": DIRECTIONS, "max_leaf_nodes": 40}),
        (RandomForestRegressor, {"criterion": "absolute_error", "ccp_alpha": 0.002}),
    ],
)
def test_trees_are_clipped_and_pruned_alike_in_any_parts(kind, options, monkeypatch):
    X, y = wavy(kind)
    X[:, 1] += 1e9
    y = y if "monotonic_cst" in options else np.column_stack([y, X[:, 2]])
    whole = make(kind, n_estimators=7, categorical_features=[3], **options).fit(X, y)
    monkeypatch.setattr(batching, "BATCH_NODES", 250)
    assert_same_model(whole._fitted.model, clone(whole).set_params(n_jobs=2).fit(X, y)._fitted.model)


@pytest.mark.parametrize(("before", "after"), [(None, DIRECTIONS), (DIRECTIONS, None), (DIRECTIONS, [1, 1, 0, 0])])
def test_a_warm_start_cannot_change_the_constraints(before, after):
    X, y = wavy(RandomForestRegressor)
    forest = pickle.loads(pickle.dumps(make(RandomForestRegressor, monotonic_cst=before, warm_start=True).fit(X, y)))
    with pytest.raises(ValueError, match="other monotonic constraints"):
        forest.set_params(n_estimators=5, monotonic_cst=after).fit(X, y)


@pytest.mark.parametrize("kind", FORESTS)
def test_devices_agree(kind, cuda):
    X, y = wavy(kind, 150, missing=0.1)
    on_cpu, on_gpu = (make(kind, device, 2, monotonic_cst=DIRECTIONS).fit(X, y) for device in ("cpu", "cuda"))
    assert same_trees(on_cpu, on_gpu)
    assert_array_equal(outputs(on_cpu, X), outputs(on_gpu, X))


@pytest.mark.parametrize("kind", FORESTS)
def test_files_exports_and_out_of_bag_results(kind, tmp_path):
    X, y = wavy(kind, 150)
    frame = pd.DataFrame(X.astype(np.float32), columns=[*"abcd"])
    settings = {"monotonic_cst": {"a": 1, "b": -1}, "categorical_features": ["d"], "oob_score": True, "max_depth": 6}
    forest = make(kind, n_estimators=20, **settings).fit(frame, y)
    forest.save(tmp_path / "forest")
    loaded = gpuforest.load(tmp_path / "forest")
    assert_array_equal(outputs(loaded, frame), outputs(forest, frame))
    assert_array_equal(loaded.feature_importances_, forest.feature_importances_)
    assert loaded.monotonic_cst == forest.monotonic_cst and loaded.oob_importance(frame, y).mean[:3].min() > 0
    for run, *_ in CONSUMERS.values():
        assert_allclose(run(forest, frame), predictions(forest, frame), atol=1e-5)
    explained = forest.explain(frame[:5])
    assert_allclose(explained.values.sum(axis=1) + explained.base_values, outputs(forest, frame[:5]))
    assert export.to_sklearn(forest).monotonic_cst.tolist() == DIRECTIONS
