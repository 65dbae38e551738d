"""Partial dependence against scikit-learn's brute force, and against predicting every combination."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.inspection import partial_dependence

from gpuforest import RandomForestClassifier, RandomForestQuantileRegressor, RandomForestRegressor
from gpuforest._analysis.explain import grid_predictions
from gpuforest_kernels.cpu import dependence as cpu_dependence
from tests.analysis.test_explain import awkward, customers, side_by_side
from tests.support.problems import ESTIMATORS, make, table


def assert_is_brute_force(forest, X, features, **options):
    result = forest.partial_dependence(X, features, individual=True, **options)
    for places in itertools.product(*(range(len(grid)) for grid in result.grid)):
        changed = X.copy()
        for feature, grid, place in zip(features, result.grid, places, strict=True):
            changed[feature if isinstance(X, pd.DataFrame) else (slice(None), feature)] = grid[place]
        expected = side_by_side(forest, changed).T[-len(result.average) :]
        assert_allclose(result.individual[(..., *places)], expected, rtol=1e-14)
    assert_allclose(result.average, result.individual.mean(axis=1), rtol=1e-12)
    assert_allclose(forest.partial_dependence(X, features, **options).average, result.average, rtol=1e-12)
    return result


@pytest.mark.parametrize(
    ("kind", "n_classes"), [(RandomForestRegressor, 0), *itertools.product([RandomForestClassifier], [2, 3])]
)
@pytest.mark.parametrize(("features", "grid"), [([0], None), ([2], None), ([1, 0], 4)])
def test_it_equals_scikit_learns_brute_force(kind, n_classes, features, grid):
    X, y = table(kind)
    X[:, 2] = X[:, 2].round()
    forest = make(kind).fit(X, np.minimum(y, 1) if n_classes == 2 else y)
    expected = partial_dependence(forest, X, features, method="brute", kind="both", grid_resolution=grid or 100)
    found = forest.partial_dependence(X, features if grid else features[0], grid, individual=True)
    assert_allclose(found.grid, expected["grid_values"], rtol=1e-14)
    assert_allclose(found.average, expected["average"], rtol=1e-12, strict=True)
    assert_allclose(found.individual, expected["individual"], rtol=1e-12, strict=True)


@settings(max_examples=16)
@given(st.sampled_from(ESTIMATORS), st.permutations(range(4)), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_it_equals_predicting_each_combination(kind, order, n_varied, n_outputs, has_surrogates):
    X, y = awkward(kind, 0, n_outputs)
    forest = make(kind, categorical_features=[2, 3], max_surrogates=2 * has_surrogates).fit(X, y)
    assert_is_brute_force(forest, X, order[:n_varied], grid=3)


@pytest.mark.parametrize("max_surrogates", [0, 2])
def test_a_grid_may_have_gaps_repeats_and_any_order(max_surrogates):
    X, y = table()
    forest = make(RandomForestClassifier, max_depth=3, voting="hard", max_surrogates=max_surrogates).fit(X, y)
    result = assert_is_brute_force(forest, X, [0], grid=[1, np.nan, -1, 1])
    assert_array_equal(result.grid, [[1, np.nan, -1, 1]])
    assert_array_equal(forest.partial_dependence(X, 0, result.grid).grid, result.grid)


@pytest.mark.parametrize(("n_outputs", "max_surrogates"), [(1, 0), (2, 0), (1, 2)])
def test_a_calibrated_forest_gives_calibrated_probabilities(n_outputs, max_surrogates, monkeypatch):
    X, y = awkward(RandomForestClassifier, 0, n_outputs)
    forest = make(RandomForestClassifier, n_estimators=30, calibrate=True, max_surrogates=max_surrogates).fit(X, y)
    monkeypatch.setattr(grid_predictions, "BLOCK_CELLS", 1000)
    assert_is_brute_force(forest, X, [0, 1], grid=3)
    alone = forest.partial_dependence(X, 0, 3).average
    assert_array_equal(forest.set_params(n_jobs=3).partial_dependence(X, 0, 3).average, alone)


@pytest.mark.parametrize(
    ("quantiles", "n_outputs", "names"),
    [
        (0.5, 1, [0]),
        ("mean", 1, [0]),
        ([0.1, 0.9], 1, [0.1, 0.9]),
        ([0.1, 0.9], 2, [(0, 0.1), (0, 0.9), (1, 0.1), (1, 0.9)]),
    ],
)
def test_a_quantile_forest_gives_its_default_quantiles(quantiles, n_outputs, names):
    X, y = awkward(RandomForestRegressor, 0, n_outputs)
    forest = make(RandomForestQuantileRegressor, default_quantiles=quantiles).fit(X, y)
    assert assert_is_brute_force(forest, X, [0], grid=3).output_names.tolist() == names


def test_levels_and_dates_are_the_users_own():
    frame, y = customers()
    forest = make(RandomForestClassifier).fit(frame, y)
    result = assert_is_brute_force(forest, frame, ["<b>plan", "since"], grid=(None, 3))
    assert result.grid[0].tolist() == ["basic", "plus"] and result.is_categorical == [True, False]
    assert frame["since"].min() < result.grid[1][0] < result.grid[1][2] < frame["since"].max()
    assert result.output_names.tolist() == ["stays"] and "basic" in repr(result) and "&lt;b&gt;" in result._repr_html_()
    days = ["2020-06-01", "2021-06-01"]
    assert_array_equal(
        *(forest.partial_dependence(frame, "since", each).average for each in (days, pd.to_datetime(days)))
    )
    by_time = forest.partial_dependence(frame, frame.columns[2:])
    assert "20 of 100 values" in repr(by_time) and (by_time.grid[0] == by_time.grid[0].astype("M8[s]")).all()


def test_a_grid_of_times_keeps_its_zone():
    frame = pd.DataFrame({"at": pd.date_range("2020-01-01", periods=9, freq="h", tz="Asia/Tokyo")})
    forest = make(RandomForestRegressor).fit(frame, np.arange(9))
    for grid in (frame["at"], pd.DatetimeIndex(frame["at"]), list(frame["at"])):
        assert_allclose(forest.partial_dependence(frame, "at", grid).average[0], forest.predict(frame))


def test_a_gpu_agrees(cuda, monkeypatch):
    X, y = awkward(RandomForestClassifier, 0)
    forest = make(RandomForestClassifier, n_estimators=2, categorical_features=[2, 3]).fit(X, y)
    expected = forest.partial_dependence(X[-6:], (0, 2), 4, individual=True)
    forest.set_params(device="cuda")
    assert_array_equal(forest.partial_dependence(X[-6:], (0, 2), 4, individual=True).individual, expected.individual)
    monkeypatch.setattr(grid_predictions, "BLOCK_CELLS", 12)
    assert_allclose(forest.partial_dependence(cuda.asarray(X[-6:]), (0, 2), 4).average, expected.average, rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(RandomForestClassifier, {"calibrate": True}), (RandomForestQuantileRegressor, {"default_quantiles": [0.2, 0.5]})],
)
def test_a_gpu_agrees_on_calibrations_and_quantiles(cuda, kind, options):
    X, y = table()
    forest = make(kind, n_estimators=12, max_depth=3, **options).fit(X, y)
    expected = forest.partial_dependence(X[:2], 0, 3, True).individual
    assert_array_equal(forest.set_params(device="cuda").partial_dependence(X[:2], 0, 3, True).individual, expected)


def test_blocks_threads_and_sparse_rows_change_nothing(monkeypatch):
    X = scipy.sparse.random(400, 6, density=0.04, random_state=0, format="csr")
    forest = make(RandomForestRegressor, n_estimators=9).fit(X, X @ np.arange(6))
    expected = forest.partial_dependence(X.toarray(), 5, 5, individual=True)
    assert expected.grid[0][-1] == X[:, 5].max()
    monkeypatch.setattr(cpu_dependence, "BLOCK_ROWS", 50)
    alone = forest.partial_dependence(X, 5, 5).average
    assert_allclose(alone, expected.average, rtol=1e-12)
    assert_array_equal(forest.set_params(n_jobs=3).partial_dependence(X, 5, 5).average, alone)
    assert_array_equal(forest.partial_dependence(X, 5, 5, individual=True).individual, expected.individual)


@pytest.mark.parametrize(
    ("features", "grid", "message"),
    [
        ("height", None, "column named 'height'"),
        (3, None, "index from 0 to 2"),
        ((0, "age"), None, "pair of different ones"),
        ((0, 1, 2), None, "one feature or a pair"),
        (0, 1, "at least 2 points"),
        (0, [], "list of values"),
        (0, ["old"], "'age'.*'old'"),
        (1, ["basic", "gold"], "'gold', which is not a level"),
        ((0, 1), [1, 2, 3], "a grid for each"),
    ],
)
def test_bad_requests_are_refused(features, grid, message):
    frame, y = customers(40)
    with pytest.raises(ValueError, match=message):
        make(RandomForestClassifier, n_estimators=1).fit(frame, y).partial_dependence(frame, features, grid)
