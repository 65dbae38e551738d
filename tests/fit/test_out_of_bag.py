"""Out-of-bag results, against sums over the single trees; and warm starts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, issparse
from sklearn.metrics import f1_score, mean_absolute_error, r2_score

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._fit import accumulators, vote_blocks
from tests.support.problems import ESTIMATORS, FORESTS, make, outputs, same_trees, sized, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def running_means(forest, X, hard=False):
    """(trees, rows, classes or outputs): the mean out-of-bag vote after each tree."""
    leaves = forest.apply(X).T
    votes = np.array([tree.tree_.value[ids].reshape(len(X), -1) for tree, ids in zip(forest, leaves, strict=True)])
    if hard:
        votes = np.eye(votes.shape[2])[votes.argmax(axis=2)]
    left_out = np.array([~np.isin(np.arange(len(X)), rows) for rows in forest.estimators_samples_])[:, :, None]
    with np.errstate(invalid="ignore"):
        return np.cumsum(votes * left_out, axis=0) / np.cumsum(left_out, axis=0)


def oob_outputs(forest):
    return forest.oob_decision_function_ if hasattr(forest, "classes_") else forest.oob_prediction_


@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_classifier(device, voting):
    X, y = table()
    forest = make(RandomForestClassifier, device, 6, oob_score=True, min_samples_leaf=3, voting=voting).fit(X, y)
    means = running_means(forest, X, voting == "hard")
    errors = [np.mean((step.argmax(axis=1) != y)[~np.isnan(step[:, 0])]) for step in means]
    assert_allclose(forest.oob_decision_function_, means[-1])
    assert_allclose(forest.oob_error_curve_, errors)
    assert forest.oob_score_ == pytest.approx(1 - errors[-1])


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_regressor(device, n_outputs):
    X, y = table(RandomForestRegressor)
    Y = np.column_stack([100 * y, X[:, 2]])[:, :n_outputs]
    forest = make(RandomForestRegressor, device, 6, oob_score=True).fit(X, Y.squeeze())
    means = running_means(forest, X)
    voted = ~np.isnan(means[-1, :, 0])
    assert_allclose(forest.oob_prediction_, means[-1].squeeze())
    assert_allclose(forest.oob_error_curve_, np.nanmean((means - Y) ** 2, axis=(1, 2)))
    assert forest.oob_score_ == pytest.approx(r2_score(Y[voted], means[-1, voted]))


def test_several_class_outputs(device):
    X, y = table()
    Y = np.column_stack([y, X[:, 2] > 0])
    forest = make(RandomForestClassifier, device, 6, oob_score=True).fit(X, Y)
    shares = forest.oob_decision_function_
    voted = ~np.isnan(shares).all(axis=(1, 2))
    assert shares.shape == (len(X), 3, 2)
    assert_allclose(shares[voted].sum(axis=1), 1)
    right = shares[voted].argmax(axis=1) == Y[voted]
    assert forest.oob_score_ == pytest.approx(right.all(axis=1).mean())
    assert forest.oob_error_curve_[-1] == pytest.approx(1 - right.mean())


@pytest.mark.parametrize(
    ("case", "parameters"),
    [
        ("plain", {}),
        ("zero weights", {"voting": "hard", "min_samples_leaf": 2}),
        ("two outputs", {"oob_error_goal": 0.0}),
        ("sparse X", {}),
        ("dense shares", {"max_depth": 1}),
        ("numbers", {"max_depth": 3}),
    ],
)
def test_voting_by_blocks_and_storing_sparse_change_no_result(device, monkeypatch, case, parameters):
    X, _ = table(n_rows=203)
    y, kind = X[:, 0].argsort().argsort() // 3, RandomForestRegressor if case == "numbers" else RandomForestClassifier
    y = {"two outputs": np.column_stack([y % 2, y]), "numbers": np.eye(68)[y]}.get(case, y)
    X = csr_array(np.pad(X, [(0, 0), (0, 60)])) if case == "sparse X" else X
    weights = np.arange(203) % 5 if case in ("zero weights", "dense shares", "numbers") else None
    n_trees = sized(device, 20, 3) if case == "two outputs" else 3
    with monkeypatch.context() as patch:
        patch.setattr(accumulators, "FEW_CLASSES", 1000)
        patch.setattr(vote_blocks, "SPARSE_BELOW", 10**9)
        whole = make(kind, "cpu", n_trees, oob_score=True, **parameters).fit(X, y, weights)
    for name in ("BLOCK_CELLS", "GPU_BLOCK_CELLS"):
        monkeypatch.setattr(vote_blocks, name, 70 * 70)
    forest = make(kind, device, n_trees, oob_score=True, n_jobs=2, **parameters).fit(X, y, weights)
    assert (issparse(forest._fitted.oob.means)) == (case not in ("dense shares", "numbers"))
    assert_array_equal(oob_outputs(forest), oob_outputs(whole), strict=True)
    assert_array_equal(forest._fitted.oob.summary.values, whole._fitted.oob.summary.values)
    assert_allclose(forest.oob_error_curve_, whole.oob_error_curve_, rtol=1e-12)
    assert forest.oob_score_ == whole.oob_score_


def test_a_callable_scores_the_rows_with_a_vote():
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor, oob_score=mean_absolute_error).fit(X, y)
    assert forest.oob_score_ == pytest.approx(np.nanmean(np.abs(forest.oob_prediction_ - y)))
    forest = make(RandomForestClassifier, n_estimators=40, oob_score=f1_score).fit(X, np.where(y > 0, "yes", "no"))
    assert forest.oob_score_ == f1_score(y > 0, forest.oob_decision_function_.argmax(axis=1))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_score_does_not_depend_on_the_unit_of_y(scale):
    X, y = table(RandomForestRegressor)
    plain, scaled = (make(RandomForestRegressor, n_estimators=30, oob_score=True).fit(X, y * k) for k in (1, scale))
    assert scaled.oob_score_ == pytest.approx(plain.oob_score_, abs=0.01)


@pytest.mark.parametrize("kind", FORESTS)
def test_rows_of_zero_weight_get_every_tree_and_leave_the_score_alone(device, kind):
    X, y = table(kind)
    keep = np.arange(len(y)) % 3 > 0
    forest = make(kind, device, oob_score=True).fit(X, y, keep)
    without = make(kind, oob_score=True).fit(X[keep], y[keep])
    assert_array_equal(oob_outputs(forest)[keep], oob_outputs(without))
    assert_array_equal(oob_outputs(forest)[~keep], outputs(forest, X[~keep]))
    assert forest.oob_score_ == without.oob_score_
    assert_array_equal(forest.estimators_samples_, np.flatnonzero(keep)[np.array(without.estimators_samples_)])


@pytest.mark.parametrize("kind", FORESTS)
def test_no_row_out_of_bag(kind):
    forest = make(kind, oob_score=True).fit([[1.0]], [1])
    assert np.isnan([forest.oob_score_, *forest.oob_error_curve_]).all()


def test_a_refit_drops_the_old_results():
    X, y = table()
    forest = make(RandomForestClassifier, oob_score=True).fit(pd.DataFrame(X, columns=list("abcde")), y)
    forest.set_params(oob_score=False).fit(X, y)
    assert not [name for name in dir(forest) if name.startswith(("oob_", "feature_names")) and name.endswith("_")]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_warm_start_equals_one_fit(device, kind):
    X, y = table(kind)
    X[:, 1] = 1e9 + X[:, 1]  # thresholds that float32 cannot hold, which the model keeps in one table
    half, weights = (50 if device == "cpu" else 3), np.linspace(0, 1, len(y))
    settings = {"bootstrap": True, "oob_score": True}
    whole = make(kind, device, 2 * half, **settings).fit(X, y, weights)
    grown = make(kind, device, half, warm_start=True, **settings).fit(X, y, weights)
    assert len(grown.estimators_) == half
    grown.set_params(n_estimators=2 * half).fit(X, y, weights)
    assert same_trees(grown, whole)
    assert (len(grown.estimators_), grown.n_nodes_, grown.oob_score_) == (2 * half, whole.n_nodes_, whole.oob_score_)
    assert_array_equal(oob_outputs(grown), oob_outputs(whole))
    assert_allclose(grown.oob_error_curve_, whole.oob_error_curve_)
    assert_array_equal(grown.estimators_samples_, whole.estimators_samples_)
    assert_array_equal(grown.feature_importances_, whole.feature_importances_)


@pytest.mark.parametrize("scale", [1000, 0.001])
def test_a_warm_start_on_other_rows(scale):
    (X, y), (new_X, new_y) = table(RandomForestRegressor), table(RandomForestRegressor, 50, seed=1)
    forest = make(RandomForestRegressor, n_estimators=2, warm_start=True).fit(X, y)
    before = forest.predict(X)
    forest.set_params(n_estimators=4).fit(new_X, scale * new_y)
    later = make(RandomForestRegressor).fit(new_X, scale * new_y)
    assert_allclose(forest.predict(X), (2 * before + later[2].predict(X) + later[3].predict(X)) / 4)
    assert [len(rows) for rows in forest.estimators_samples_] == [120, 120, 50, 50]
    with pytest.raises(ValueError, match="oob_score needs the same rows"):
        forest.set_params(n_estimators=5, oob_score=True).fit(new_X, scale * new_y)


def test_a_warm_start_on_later_dates():
    days = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200)})
    y = np.arange(200.0)
    forest = make(RandomForestRegressor, n_estimators=1, bootstrap=False, warm_start=True).fit(days[:100], y[:100])
    forest.set_params(n_estimators=2).fit(days[100:], y[100:])
    assert_allclose(forest.predict(days), (np.minimum(y, 99) + np.maximum(y, 100)) / 2)


def test_a_warm_start_without_new_trees_can_add_the_score():
    X, y = table()
    forest = make(RandomForestClassifier, warm_start=True, random_state=None).fit(X, y)
    before = forest.apply(X)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        forest.set_params(oob_score=True).fit(X, y)
    assert_array_equal(forest.apply(X), before)
    assert_allclose(forest.oob_decision_function_, running_means(forest, X)[-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[["x"]], y), "X has 1 features"),
        (lambda X, y: (X.rename(columns={"x": "z"}), y), "other names"),
        (lambda X, y: (X.assign(town=list("abzabz")), y), "'town' has other levels"),
        (lambda X, y: (X.assign(town=1.0), y), "'town' has other levels"),
        (lambda X, y: (X.assign(x=pd.to_datetime(X.x)), y), "dates in"),
        (lambda X, y: (X, y + 1), "the classes"),
        (lambda X, y: (X, np.column_stack([y, y])), "2 outputs"),
    ],
)
def test_a_warm_start_refuses_another_problem(change, message):
    X, y = pd.DataFrame({"x": range(6), "town": list("abcabc")}), np.arange(6) % 2
    forest = make(RandomForestClassifier, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=message):
        forest.set_params(n_estimators=8).fit(*change(X, y))
    with pytest.raises(ValueError, match="below the 4 fitted trees"):
        forest.set_params(n_estimators=3).fit(X, y)
