"""The scikit-learn contract, and the forms that y may take."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from gpuforest import RandomForestClassifier, RandomForestRegressor, load
from gpuforest_kernels.host import timing
from tests.support.problems import ESTIMATORS, FORESTS, make, outputs, same_trees, table


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_check_estimator(kind):
    results = check_estimator(kind(10, n_jobs=1), on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    if kind().bootstrap:
        failed = {name: error for name, error in failed.items() if "sample_weight_equivalence" not in name}
    assert len(results) > 50
    assert failed == {}


def test_pipeline_and_grid_search():
    X, y = table(n_rows=300)
    steps = make_pipeline(SelectFromModel(make(RandomForestClassifier, n_estimators=20)), make(RandomForestClassifier))
    search = GridSearchCV(steps, {"randomforestclassifier__max_depth": [1, 5]}, cv=3).fit(X, y)
    assert search.best_params_ == {"randomforestclassifier__max_depth": 5}
    assert search.best_estimator_[0].get_support()[0]


def test_calibration():
    calibrated = CalibratedClassifierCV(make(RandomForestClassifier, n_estimators=20), cv=3).fit(*table(n_rows=300))
    assert calibrated.score(*table(seed=1)) > 0.7


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_copies_and_files_keep_everything(kind, tmp_path):
    X, y = table(kind)
    weights = np.linspace(0, 1, len(y))
    forest = make(kind, n_estimators=40, bootstrap=True, oob_score=True, warm_start=True).fit(X, y, weights)
    importances = forest.feature_importances_
    forest.save(tmp_path / "model")
    assert not hasattr(clone(forest), "estimators_")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(forest)), copy.deepcopy(forest)):
        assert type(twin) is kind
        assert (twin.get_params(), twin.oob_score_) == (forest.get_params(), forest.oob_score_)
        assert_array_equal(outputs(twin, X), outputs(forest, X))
        assert_array_equal(twin.estimators_samples_, forest.estimators_samples_)
        assert_array_equal(twin.feature_importances_, importances)
        twin.set_params(n_estimators=42).fit(X, y, weights)
        assert same_trees(twin, clone(twin).fit(X, y, weights))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_unfitted_forest_says_so(kind, tmp_path):
    forest, X = kind(), np.eye(3)
    assert forest
    calls = [forest.predict, forest.apply, forest.decision_path, lambda _: len(forest), lambda _: forest[0]]
    for call in [*calls, lambda _: forest.save(tmp_path / "model"), lambda _: forest.feature_importances_]:
        with pytest.raises(NotFittedError):
            call(X)
    assert not hasattr(forest, "estimators_samples_")


def test_a_forest_is_a_sequence_of_trees(device):
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor, device).fit(X, y)
    assert list(forest) == forest.estimators_ == [*forest[:3], forest[-1]]
    assert type(forest.n_nodes_) is int
    assert forest.n_nodes_ == sum(tree.tree_.node_count for tree in forest)
    assert_allclose(np.mean([tree.predict(X) for tree in forest], axis=0), forest.predict(X))
    paths, starts = forest.decision_path(X)
    assert paths.shape == (len(X), forest.n_nodes_)
    assert paths.toarray()[np.arange(len(X))[:, None], forest.apply(X) + starts[:-1]].all()
    with pytest.raises(IndexError):
        forest[4]


def test_predict_log_proba():
    X, y = table()
    forest = make(RandomForestClassifier).fit(X, y)
    assert_allclose(np.exp(forest.predict_log_proba(X)), forest.predict_proba(X))


@pytest.mark.parametrize("kind", FORESTS)
def test_sparse_and_dense_input_give_one_forest(device, kind):
    X, y = table(kind)
    X[np.abs(X) < 0.7] = 0
    forest = make(kind, device).fit(sparse.csr_array(X), y)
    assert same_trees(forest, make(kind).fit(X, y))
    assert_array_equal(outputs(forest, sparse.csc_matrix(X)), outputs(forest, X))


def test_several_class_outputs(device):
    X, y = table()
    Y = pd.DataFrame({"size": np.array(["small", "medium", "large"])[y], "count": np.where(X[:, 2] > 0, 7, -1)})
    forest = make(RandomForestClassifier, device, bootstrap=False).fit(X, Y)
    assert (forest.n_outputs_, forest.n_classes_) == (2, [3, 2])
    assert forest.predict(X).tolist() == Y.to_numpy().tolist()
    assert forest.score(X, Y) == 1
    for labels, shares, name in zip(forest.classes_, forest.predict_proba(X), Y, strict=True):
        assert_array_equal(shares, Y[name].to_numpy()[:, None] == labels)


def test_several_regression_outputs(device):
    X, y = table(RandomForestRegressor)
    Y = np.column_stack([y, 1000 + X[:, 2]])
    assert_allclose(make(RandomForestRegressor, device, 2, bootstrap=False).fit(X, Y).predict(X), Y)


@pytest.mark.parametrize(
    "y",
    [
        [3, 1, 2, 1],
        [-5, 2**62, 0, 0],
        np.array([2**64 - 1, 0, 0, 1], np.uint64),
        np.array([200, 3, 3, 255], np.uint8),
        [2.0, -1.0, 2.0, 0.0],
        [True, False, False, True],
        np.array([2, 1, 1, 2], object),
        np.array([b"b", b"a", b"a", b"c"]),
        np.array(["b", "a", "a", "c"], np.dtypes.StringDType()),
        pd.Series(["b", "a", "a", "c"], dtype="category"),
        pd.Series([4, 2, 2, 9], dtype="Int64"),
        pl.Series(["b", "a", "a", "c"]),
    ],
    ids=lambda y: str(list(y)),
)
def test_labels_come_back_as_they_went_in(y):
    forest = make(RandomForestClassifier, bootstrap=False).fit(np.eye(4), y)
    assert forest.classes_.tolist() == sorted(set(y))
    assert forest.predict(np.eye(4)).tolist() == list(y)


@pytest.mark.parametrize("kind", FORESTS)
@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, np.nan], "NaN"),
        ([0, 1, np.inf], "infinity"),
        ([0, 1, None], "missing"),
        (["a", "b", np.nan], "missing"),
        (pd.Series([0, 1, pd.NA], dtype=object), "missing"),
        (pl.Series([0, 1, None]), "missing"),
        (np.ma.masked_equal([0, 1, 2], 2), "missing"),
        (["a", "b", 1], "one kind|needs numbers"),
        ([0, 1], "inconsistent numbers of samples"),
        ([], "0 sample"),
        (np.zeros((3, 2, 2)), "1d array"),
        ([1j, 2j, 3j], "Complex"),
        (sparse.csr_array(np.eye(3)), "[Ss]parse"),
        (None, "requires y"),
    ],
)
def test_bad_targets_are_refused(kind, y, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(np.eye(3), y)


def test_a_classifier_refuses_continuous_targets():
    with pytest.raises(ValueError, match="continuous"):
        RandomForestClassifier().fit(np.eye(2), [0.5, 1.0])


@pytest.mark.parametrize(
    ("shape", "y", "what"),
    [
        ((2**30, 1), np.broadcast_to(0, 2**30), "rows"),
        ((2, 2**20 + 1), [0, 1], "features"),
        ((2**16, 1), np.arange(2**16), "classes"),
        ((2, 1), np.broadcast_to(0, (2, 2**16)), "outputs"),
    ],
)
def test_limits_are_refused_before_any_work(shape, y, what):
    with pytest.raises(ValueError, match=rf"\d {what}\b.*(limit|at most)"):
        RandomForestClassifier().fit(np.broadcast_to(0.0, shape), y)


def test_stages_are_timed():
    X, y = table(n_rows=500)
    with timing.record() as seconds:
        make(RandomForestClassifier, n_estimators=50, oob_score=True).fit(X, y).predict(X)
    assert seconds.keys() == {"input", "encode", "grow", "assemble", "oob", "predict"}


@pytest.mark.parametrize(
    "form",
    [
        lambda y: pd.Series(y, dtype=object),
        lambda y: pd.Series(y > 0, dtype=object),
        lambda y: pd.Series(pd.cut(y, 3)),
        lambda y: y.astype("S"),
        lambda y: y.astype("T"),
        lambda y: y.astype(str),
        lambda y: y.astype("M8[D]").tolist(),
    ],
)
def test_score_takes_every_kind_of_label_that_fit_does(form):
    y = np.arange(12) % 3
    forest = RandomForestClassifier(1, bootstrap=False).fit(y[:, None], form(y))
    X = np.where(np.arange(12) == 0, 1, y)[:, None]
    assert forest.score(X, form(y)) == 11 / 12
    assert forest.score(X, form(y), [11] + [1] * 11) == 0.5


@pytest.mark.parametrize(
    ("y", "message"),
    [(["0", "1"], "one kind"), ([0, np.nan], "missing"), ([0, 0.5], "continuous"), ([0, 1, 1], "inconsistent")],
)
def test_score_refuses_labels_that_it_cannot_compare(y, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(1).fit([[0], [1]], [0, 1]).score([[0], [1]], y)


def test_a_fit_keeps_a_subclass_s_attributes_and_drops_its_own_stale_ones():
    class Centred(RandomForestRegressor):
        def fit(self, X, y):
            self.mean_ = np.mean(y)
            return super().fit(X, y - self.mean_)

    y = np.arange(10.0)
    forest = Centred(40, oob_score=True, random_state=0).fit(pd.DataFrame({"a": y}), y)
    forest.set_params(oob_score=False).fit(y[:, None], y)
    assert forest.mean_ == 4.5
    assert not {"feature_names_in_", "oob_score_", "oob_prediction_", "oob_error_curve_"} & set(dir(forest))


def test_a_warm_start_learns_from_a_column_that_was_empty():
    X, y = table()
    frame = pd.DataFrame({"noise": X[:, 4], "late": None})
    forest = make(RandomForestClassifier, n_estimators=1, warm_start=True).fit(frame, y)
    forest.set_params(n_estimators=9).fit(frame.assign(late=y), y)
    assert forest.score(frame.assign(noise=0.0, late=y), y) == 1


def test_huge_labels_stay_apart_beside_an_output_of_floats():
    y = pd.DataFrame({"id": 2**60 + np.arange(4), "flag": [0.0, 1.0] * 2})
    assert make(RandomForestClassifier).fit(np.eye(4), y).classes_[0].tolist() == y["id"].tolist()
