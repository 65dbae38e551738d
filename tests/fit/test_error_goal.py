"""`oob_error_goal`, against the error curve of a forest that grew on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import ExtraTreesClassifier, RandomForestClassifier, RandomForestRegressor, load
from tests.support.problems import FORESTS, make, outputs, same_trees, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def first_tree_below(full, n_rows, goal):
    left_out = [~np.isin(np.arange(n_rows), rows) for rows in full.estimators_samples_]
    met = (full.oob_error_curve_ < goal) & (np.logical_or.accumulate(left_out).mean(axis=1) >= 0.99)
    return met.argmax() + 1 if met.any() else len(full)


@pytest.mark.parametrize("kind", FORESTS)
def test_growth_ends_at_the_first_tree_below_the_goal(device, kind):
    X, y = table(kind, 80)
    full = make(kind, "cpu", 30, oob_score=True).fit(X, y)
    goal = full.oob_error_curve_[10:18].min()  # an error that only equals the goal is not below it
    expected = first_tree_below(full, len(X), goal)
    assert 18 < expected < 30
    forest = make(kind, device, 30, oob_error_goal=goal).fit(X, y)
    assert same_trees(forest, make(kind, "cpu", expected).fit(X, y))
    assert_allclose(forest.oob_error_curve_, full.oob_error_curve_[:expected])


@settings(max_examples=25)
@given(st.sampled_from(FORESTS), st.integers(0, 99), st.floats(0, 1), st.booleans())
def test_any_goal(kind, seed, quantile, awkward):
    X, y = table(kind, seed=seed)
    options = {"max_surrogates": 2, "min_samples_leaf": 2} if awkward else {}
    if awkward:  # thresholds that float32 cannot hold, gaps, and two outputs
        X, y = np.where(X > 1.5, np.nan, 1 + X * 1e-10), np.column_stack([y, y > 0])
    full = make(kind, "cpu", 60, oob_score=True, **options).fit(X, y)
    goal = np.quantile(full.oob_error_curve_[8:], quantile) * 1.0001
    forest = make(kind, "cpu", 60, oob_error_goal=goal, **options).fit(X, y)
    assert same_trees(forest, make(kind, "cpu", first_tree_below(full, len(X), goal), **options).fit(X, y))


def test_a_loose_goal_waits_for_votes_and_an_impossible_one_for_the_cap():
    X, y = table(n_rows=2000)
    assert 9 <= len(make(RandomForestClassifier, "cpu", 50, oob_error_goal=1.0).fit(X, y)) <= 12
    assert len(make(RandomForestClassifier, "cpu", 50, oob_error_goal=0).fit(X, y)) == 50


def test_a_warm_start_goes_on_only_if_the_goal_is_not_met(tmp_path):
    X, y = table(RandomForestRegressor)
    goal = make(RandomForestRegressor, "cpu", 60, oob_score=True).fit(X, y).oob_error_curve_[25:].min() * 1.001
    whole = make(RandomForestRegressor, "cpu", 60, oob_error_goal=goal).fit(X, y)
    forest = make(RandomForestRegressor, "cpu", 12, oob_error_goal=goal, warm_start=True).fit(X, y)
    assert len(forest) == 12 < len(whole)
    for _ in range(2):
        assert same_trees(forest.set_params(n_estimators=60).fit(X, y), whole)
    forest.save(tmp_path / "model")
    assert_array_equal(outputs(load(tmp_path / "model"), X), outputs(whole, X))


def test_a_warm_start_notices_other_rows():
    X, y = table()
    forest = make(RandomForestClassifier, oob_score=True, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="rows that the forest was fitted on"):
        forest.set_params(n_estimators=8).fit(X[::-1], y)


@pytest.mark.parametrize(
    ("kind", "goal", "message"),
    [(ExtraTreesClassifier, 0.1, "bootstrap=True"), (RandomForestClassifier, -1, "oob_error_goal")],
)
def test_refusals(kind, goal, message):
    with pytest.raises(ValueError, match=message):
        make(kind, oob_error_goal=goal).fit(*table())


@pytest.mark.filterwarnings("error")
def test_the_few_rows_that_a_goal_may_leave_without_a_vote_give_no_warning():
    forest = make(RandomForestClassifier, n_estimators=50, oob_error_goal=0.9).fit(*table(n_rows=3000))
    assert np.isnan(forest.oob_decision_function_).any()
