"""SHAP values against Shapley's definition, on every kind of table."""

import itertools
import math
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import shap
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from gpuforest import (
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestQuantileRegressor,
    RandomForestRegressor,
    export,
)
from gpuforest_kernels.cpu import shap as cpu_shap
from gpuforest_kernels.model import shap_trees
from tests.support.problems import CLASSIFIERS, ESTIMATORS, make, outputs, table


def side_by_side(forest, X):
    found = outputs(forest, X)
    return np.hstack(found) if isinstance(found, list) else found.reshape(len(found), -1)


def worth_by_paths(forest, row, known):
    """The prediction if splits on unknown features are followed both ways, read from the public arrays."""

    def below(tree, node):
        left, right, feature = tree.children_left[node], tree.children_right[node], tree.feature[node]
        if left < 0:
            return tree.value[node].ravel()
        if not known[feature]:
            weights = tree.weighted_n_node_samples
            return (weights[left] * below(tree, left) + weights[right] * below(tree, right)) / weights[node]
        if np.isnan(row[feature]):
            return below(tree, left if tree.missing_go_to_left[node] else right)
        if tree.is_categorical[node]:
            return below(tree, left if row[feature] in tree.left_levels(node) else right)
        return below(tree, left if row[feature] <= tree.threshold[node] else right)

    return np.mean([below(tree.tree_, 0) for tree in forest], axis=0)


def shapley(worth, n):
    """The base value, the values and the interaction values of a game, by their definitions."""
    worths = {known: worth(np.array(known)) for known in itertools.product([False, True], repeat=n)}
    base = worths[(False,) * n]
    values, pairs = np.zeros((n, len(base))), np.zeros((n, n, len(base)))
    for known, amount in worths.items():
        for i in range(n):
            values[i] += (2 * known[i] - 1) * amount / (n * math.comb(n - 1, sum(known) - known[i]))
        for i, j in itertools.permutations(range(n), 2):
            weight = 2 * (n - 1) * math.comb(n - 2, sum(known) - known[i] - known[j])
            pairs[i, j] += (1 if known[i] == known[j] else -1) * amount / weight
    pairs[range(n), range(n)] = values - pairs.sum(axis=1)
    return base, values, pairs


def awkward(kind, seed, n_outputs=1, n_classes=3, n_rows=90):
    """Two numbers, one too fine for float32, and levels that do and do not fit a mask. All have gaps."""
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(n_rows, 2)), random.integers(0, 4, n_rows), np.arange(n_rows) % 35])
    y = (X @ [1, 1, 0.5, 0] + X[:, 3] % 3)[:, None] + random.normal(size=(n_rows, n_outputs))
    X[:, 1] = 1 + X[:, 1] * 1e-10
    X[35:][random.random(X[35:].shape) < 0.15] = np.nan
    y = np.argsort(np.argsort(y, axis=0), axis=0) * n_classes // n_rows if kind in CLASSIFIERS else 1e6 + y
    return X, y[:, 0] if n_outputs == 1 else y


def assert_equal_to_game(result, row, worth, scale):
    base, values, pairs = shapley(worth, result.values.shape[1])
    assert_allclose(result.base_values[row], base.squeeze(), rtol=1e-12)
    assert_allclose(result.values[row], values.squeeze(), rtol=0, atol=1e-6 * scale)
    assert_allclose(result.interaction_values[row], pairs.squeeze(), rtol=0, atol=1e-6 * scale)


@settings(max_examples=16)
@given(st.sampled_from(ESTIMATORS), st.integers(0, 999), st.integers(1, 2), st.integers(2, 4), st.integers(1, 6))
def test_values_and_interactions_are_shapleys(kind, seed, n_outputs, n_classes, leaf_rows):
    X, y = awkward(kind, seed, n_outputs, n_classes)
    forest = make(kind, n_estimators=2, categorical_features=[2, 3], min_samples_leaf=leaf_rows, random_state=seed)
    forest.fit(X, y, sample_weight=1 + np.arange(len(X)) % 3)
    rows, others, scale = X[-2:], X[40:45], 1 if kind in CLASSIFIERS else np.ptp(y)
    by_paths, by_background = (forest.explain(rows, each, interactions=True) for each in (None, others))
    for number, row in enumerate(rows):
        assert_equal_to_game(by_paths, number, lambda known, row=row: worth_by_paths(forest, row, known), scale)

        def mixed(known, row=row):
            return side_by_side(forest, np.where(known, row, others)).mean(axis=0)

        assert_equal_to_game(by_background, number, mixed, scale)
    assert_array_equal(forest.explain(rows).values, by_paths.values)
    assert_array_equal(forest.explain(rows, others).values, by_background.values)


def assert_adds_up(forest, X, result, tolerance=1e-6):
    totals = result.values.sum(axis=1) + result.base_values
    assert_allclose(totals.reshape(len(totals), -1), side_by_side(forest, X), rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesRegressor])
@pytest.mark.parametrize("with_background", [False, True])
def test_a_gpu_gives_the_same_bits(cuda, kind, with_background):
    X, y = awkward(kind, 0, n_outputs=2)
    forest, others = (
        make(kind, n_estimators=2, categorical_features=[2, 3]).fit(X, y),
        X[40:43] if with_background else None,
    )
    expected = forest.explain(X[-35:], others, interactions=True)
    found = forest.set_params(device="cuda").explain(X[-35:], others, interactions=True)
    assert_array_equal(found.interaction_values, expected.interaction_values)
    assert_array_equal(found.base_values, expected.base_values)
    held_there = forest.explain(cuda.asarray(X[-3:]), None if others is None else cuda.asarray(others))
    assert_array_equal(held_there.values, expected.values[-3:])
    assert_array_equal(held_there.data.astype(float), X[-3:])


@pytest.mark.parametrize("with_background", [False, True])
def test_gpu_threads_that_take_several_trees_give_the_same_bits(cuda, monkeypatch, with_background):
    X, y = table(n_rows=70)
    forest, others = make(RandomForestClassifier, max_depth=4).fit(X, y), X[:3] if with_background else None
    expected = forest.explain(X, others)
    monkeypatch.setattr("gpuforest_kernels.cuda.shap.MOST_THREADS", 64)
    assert_array_equal(forest.set_params(device="cuda").explain(X, others).values, expected.values)


def launch_every_kernel():
    X, y = table(n_rows=30)
    forest = make(RandomForestClassifier, n_estimators=1).fit(X, y).set_params(device="cuda")
    forest.explain(X[:2]), forest.explain(X[:2], X[:2])


@pytest.mark.parametrize("with_background", [False, True])
def test_threads_batches_and_parts_change_nothing(monkeypatch, with_background):
    X, y = table(n_rows=300)
    forest, others = make(RandomForestClassifier, n_estimators=6).fit(X, y), X[:4] if with_background else None
    expected = forest.explain(X, others)
    assert_array_equal(forest.explain(X[137:138], others).values, expected.values[137:138])
    monkeypatch.setattr(shap_trees, "PART_SIZE", 200)
    monkeypatch.setattr(cpu_shap, "TASK_SPLITS", 1)
    assert len(shap_trees.part_spans(forest._fitted.trees)) > 1
    found = clone(forest).set_params(n_jobs=3).fit(X, y).explain(X, others)
    assert_array_equal(found.values, expected.values)
    assert_allclose(found.base_values, expected.base_values, rtol=1e-14)


@cache
def chain(depth=300):
    """Each split peels one row off, with a feature of its own."""
    X, y = np.eye(depth + 1, depth), np.random.default_rng(0).normal(size=depth + 1)
    return RandomForestRegressor(1, bootstrap=False, random_state=0, n_jobs=1).fit(X, y), X, y


def test_values_add_up_at_depth_300(device):
    forest, X, y = chain()
    assert forest[0].get_depth() >= 299
    rows = np.vstack([X[-3:], np.ones(300), np.random.default_rng(0).random((4, 300)) < 0.02])
    assert_adds_up(forest, rows, forest.set_params(device=device).explain(rows), 2e-6 * np.ptp(y))
    forest.set_params(device="cpu")


def test_to_shap_refuses_the_trees_on_which_shap_would_not_add_up():
    forest, X, y = chain()
    with pytest.raises(ValueError, match=r"would not add up.*forest\.explain"):
        export.to_shap(forest)
    # Depth alone does no harm: these paths are as long, but repeat one feature.
    steps = np.arange(100.0)[:, None], (-3.0) ** np.arange(100)
    for depth, (rows, targets) in [(48, (X, y)), (None, steps)]:
        shallow = clone(forest).set_params(max_depth=depth).fit(rows, targets)
        assert shallow[0].get_depth() >= 48 + (depth is None)
        values = shap.TreeExplainer(export.to_shap(shallow)).shap_values(rows[-3:])
        assert_allclose(values, shallow.explain(rows[-3:]).values, atol=1e-5 * np.ptp(targets))


def test_a_long_path_gets_more_points():
    counts = [len(shap_trees.quadrature(n)[0]) for n in (1, 2, 8, 30, 300)]
    assert counts[:3] == [1, 1, 4] and counts[2] < counts[3] < counts[4] < 50


def customers(n=200):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.integers(18, 80, n),
            "<b>plan": random.choice(["basic", "plus", None], n),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, n), "D"),
        }
    )
    return frame, np.where((frame["age"] > 50) ^ (frame["<b>plan"] == "plus"), "stays", "leaves")


def test_a_raw_frame_keeps_its_names_and_values():
    frame, y = customers()
    forest, rows = make(RandomForestClassifier).fit(frame, y), frame[:3].copy()
    rows["<b>plan"] = ["plus", None, "never seen"]
    result = pickle.loads(pickle.dumps(forest.explain(rows[rows.columns[::-1]])))
    assert_adds_up(forest, rows, result)
    assert result.feature_names.tolist() == list(frame) and result.output_names.tolist() == ["leaves", "stays"]
    assert result.data[2].tolist() == [rows["age"][2], "never seen", rows["since"][2]] and np.isnan(result.data[1, 1])
    assert "3 rows" in repr(result) and "stays" in repr(result)
    assert "never seen" in repr(result[2]) and f"{rows['since'][2]:%Y-%m-%d} " in repr(result[2])
    assert f"{forest.predict_proba(rows)[2, 1]:.4f}" in repr(result[2]).splitlines()[-1]
    assert "&lt;b&gt;plan" in result._repr_html_() and len(result[1:]) == 2 and len(list(result)) == 3
    converted = result.to_shap()[2, :, "stays"]
    assert_array_equal(converted.values, result.values[2, :, 1])
    assert converted.base_values == result.base_values[2, 1] and converted.feature_names == list(frame)
    assert result.to_shap().data[1:, 1].tolist() == ["missing", "never seen"] and np.isnan(result.data[1, 1])


def test_sparse_rows_give_what_dense_ones_do():
    X = scipy.sparse.random(150, 40, density=0.05, random_state=0, format="csc")
    forest = make(RandomForestRegressor).fit(X, X @ np.arange(40))
    for background in (None, X[:3]):
        found, expected = forest.explain(X, background), forest.explain(X.toarray(), background)
        assert_array_equal(found.values, expected.values)
        assert_array_equal(found.data, X.toarray())


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_constrained_forests_add_up(kind):
    X, y = table(kind)
    forest = make(kind, monotonic_cst=[1, 1, -1, 0, 0]).fit(X, y > 0)
    assert_adds_up(forest, X, forest.explain(X))


def test_a_calibrated_forest_is_explained_before_its_calibration():
    X, y = table()
    plain, calibrated = (
        make(RandomForestClassifier, n_estimators=30, calibrate=each).fit(X, y) for each in (False, True)
    )
    assert not np.allclose(plain.predict_proba(X), calibrated.predict_proba(X))
    assert_adds_up(plain, X, calibrated.explain(X))
    assert "uncalibrated prediction" in repr(calibrated.explain(X)[0])


def test_a_quantile_forests_mean_is_explained():
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestQuantileRegressor).fit(X, y)
    result = forest.explain(X)
    assert_allclose(result.base_values + result.values.sum(axis=1), forest.predict(X, "mean"), atol=1e-5)
    assert "predicted mean" in repr(result[0])


def test_hard_votes_are_explained_as_such():
    X, y = table()
    forest = make(RandomForestClassifier, max_depth=2).fit(X, y)
    soft, hard = forest.explain(X), forest.set_params(voting="hard").explain(X)
    assert_adds_up(forest, X, hard)
    assert not np.allclose(soft.values, hard.values)


@pytest.mark.parametrize("scale", [0, 1e-300, 1e300])
def test_targets_of_any_size_add_up(scale):
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor).fit(X, y * scale)
    assert_adds_up(forest, X, forest.explain(X), 1e-6 * np.ptp(y) * scale)


def test_rows_that_need_surrogates_are_refused():
    X, y = table(RandomForestRegressor)
    forest, gappy = make(RandomForestRegressor, max_surrogates=2).fit(X, y), X.copy()
    assert_adds_up(forest, X, forest.explain(X), 1e-5)
    gappy[5, 1] = np.nan
    with pytest.raises(ValueError, match=r"X has missing values in column 1.*max_surrogates=0"):
        forest.explain(gappy)
    with pytest.raises(ValueError, match="background has missing values in column 1"):
        forest.explain(X, gappy)


def test_bad_requests_are_refused():
    X, y = table()
    forest = make(RandomForestClassifier).fit(X, y)
    with pytest.raises(ValueError, match=r"background must be a table like X.*2 features"):
        forest.explain(X, X[:, :2])
    with pytest.raises(TypeError, match="interactions must be True or False"):
        forest.explain(X, interactions="no")
    wide = scipy.sparse.eye(20, 500_000, format="csr")
    with pytest.raises(MemoryError, match="fewer rows"):
        make(RandomForestRegressor, n_estimators=1).fit(wide, np.arange(20)).explain(wide, interactions=True)


@pytest.mark.parametrize(("n_trees", "n_layouts"), [(4, 4), (5, 10)])
def test_only_a_forest_of_a_few_parts_keeps_its_layout(n_trees, n_layouts, monkeypatch):
    X, y = table()
    forest, made = make(RandomForestClassifier, n_estimators=n_trees).fit(X, y), []
    monkeypatch.setattr(shap_trees, "PART_SIZE", 1)
    monkeypatch.setattr(
        "gpuforest._analysis.explain.shap.lay_out", lambda *given: made.append(given) or shap_trees.lay_out(*given)
    )
    assert_array_equal(forest.explain(X[:2]).values, forest.explain(X[:2]).values)
    assert len(made) == n_layouts


def test_rows_of_many_values_get_fewer_threads(monkeypatch):
    X, y = table()
    forest, threads = make(RandomForestClassifier, n_jobs=4).fit(X, y), []
    monkeypatch.setattr(cpu_shap, "in_threads", lambda run, tasks, count: threads.append(count) or map(run, tasks))
    monkeypatch.setattr("gpuforest._analysis.explain.shap.MOST_SCRATCH_CELLS", 1000)
    forest.explain(X[:1])
    forest.explain(X[:1], interactions=True)
    assert threads == [4, 1]


def test_progress_shows_and_ctrl_c_stops_the_work(monkeypatch, capsys):
    X, y = table()
    forest, calls = make(RandomForestClassifier).fit(X, y).set_params(verbose=1, n_jobs=2), itertools.count()
    forest.explain(X)
    assert "120/120" in capsys.readouterr().err

    def interrupted(*_):
        next(calls)
        raise KeyboardInterrupt

    monkeypatch.setattr(cpu_shap, "_add_path_credits", interrupted)
    with pytest.raises(KeyboardInterrupt):
        forest.explain(np.tile(X, (500, 1)))
    assert next(calls) <= 128
