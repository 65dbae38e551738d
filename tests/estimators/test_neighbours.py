"""The tools that people use around a scikit-learn forest."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import calibration, compose, ensemble, feature_selection, multiclass, multioutput, semi_supervised
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV

from gpuforest import RandomForestClassifier, RandomForestRegressor, export
from tests.support.problems import make, table

CLASSIFIER, REGRESSOR = (make(kind, n_estimators=2) for kind in (RandomForestClassifier, RandomForestRegressor))
TAKE_TEXT = [
    calibration.CalibratedClassifierCV(CLASSIFIER, cv=2),
    compose.TransformedTargetRegressor(REGRESSOR),
    ensemble.AdaBoostClassifier(CLASSIFIER, n_estimators=2),
    ensemble.BaggingClassifier(CLASSIFIER, 2),
    ensemble.StackingClassifier([("forest", CLASSIFIER)], cv=2),
    ensemble.VotingClassifier([("forest", CLASSIFIER)]),
    feature_selection.RFE(CLASSIFIER),
    feature_selection.RFECV(CLASSIFIER, cv=2),
    feature_selection.SelectFromModel(CLASSIFIER),
    GridSearchCV(CLASSIFIER, {"max_depth": [2]}, cv=2),
    multiclass.OneVsRestClassifier(CLASSIFIER),
    multioutput.MultiOutputRegressor(REGRESSOR),
    TunedThresholdClassifierCV(CLASSIFIER, cv=2),
]
REFUSE_TEXT = [
    feature_selection.SequentialFeatureSelector(CLASSIFIER),
    multiclass.OneVsOneClassifier(CLASSIFIER),
    multioutput.ClassifierChain(CLASSIFIER),
    multioutput.RegressorChain(REGRESSOR),
    semi_supervised.SelfTrainingClassifier(CLASSIFIER),
]
LOGGED_FIT = """
import mlflow
from sklearn.model_selection import GridSearchCV

from gpuforest import RandomForestRegressor, export

export.autolog(log_models=False)
X, y = [[1], [2], [3], [4]], [1, 2, 3, 4]
RandomForestRegressor(7, device="cpu").fit(X, y)
logged = mlflow.last_active_run().data
assert logged.params["n_estimators"] == "7" and logged.metrics["training_score"] > 0
GridSearchCV(RandomForestRegressor(2, device="cpu"), {"max_depth": [1, 2]}, cv=2).fit(X, y)
assert "best_max_depth" in mlflow.last_active_run().data.params
"""


def pets(n_rows=200):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"age": random.normal(size=n_rows), "pet": random.choice(["cat", "dog", "eel"], n_rows)})
    return X, X.age + (X.pet == "dog") + 0.3 * random.normal(size=n_rows)


@pytest.mark.parametrize("outer", TAKE_TEXT + REFUSE_TEXT, ids=lambda outer: type(outer).__name__)
def test_which_meta_estimators_take_text(outer):
    X, y = pets(60)
    y = np.column_stack([y > 0, y > 1]) * 1 if "multioutput" in outer.__module__ else (y > 0) * 1
    if outer in REFUSE_TEXT:
        with pytest.raises(ValueError, match="could not convert string"):
            clone(outer).fit(X, y)
    else:
        fitted = clone(outer).fit(X, y)
        assert len((getattr(fitted, "predict", None) or fitted.transform)(X)) == 60


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_mapie_takes_text_and_dates():
    from mapie.classification import SplitConformalClassifier
    from mapie.regression import SplitConformalRegressor

    X, y = pets(900)
    X["seen"] = pd.date_range("2020", periods=300).append([pd.date_range("2020", periods=300)] * 2)
    regressor = SplitConformalRegressor(make(RandomForestRegressor).fit(X[:300], y[:300]))
    low, high = regressor.conformalize(X[300:600], y[300:600]).predict_interval(X[600:])[1][..., 0].T
    assert np.mean((low <= y[600:]) & (y[600:] <= high)) == pytest.approx(0.9, abs=0.06)
    labels = (y > 0).to_numpy(int)
    classifier = SplitConformalClassifier(make(RandomForestClassifier, n_estimators=30).fit(X[:300], labels[:300]))
    sets = classifier.conformalize(X[300:600], labels[300:600]).predict_set(X[600:])[1]
    assert sets[np.arange(300), labels[600:]].mean() == pytest.approx(0.9, abs=0.06)


def test_mlflow_logs_a_fit(tmp_path):
    """In a process of its own, because MLflow patches scikit-learn."""
    settings = {"MLFLOW_TRACKING_URI": tmp_path.as_uri() + "/runs", "MLFLOW_ALLOW_FILE_STORE": "true"}
    environment = os.environ | settings | {"MLFLOW_DISABLE_TELEMETRY": "true"}
    subprocess.run([sys.executable, "-c", LOGGED_FIT], env=environment, check=True)


def test_an_importance_makes_a_frame():
    X, y = pets()
    importance = make(RandomForestRegressor).fit(X, y).oob_importance(X, y)
    frame = pd.DataFrame(importance)
    assert list(frame.columns) == ["feature", "mean", "std_error", "relative"] and list(frame["feature"]) == [*X]
    assert_array_equal(frame["std_error"], importance.std_error)


@pytest.mark.parametrize(
    "seed", [7, 2**40, np.random.default_rng(0), np.random.RandomState(0)], ids=["7", "big", "new", "old"]
)
def test_scikit_learn_can_fit_an_export_again(seed):
    X, y = table()
    forest = make(RandomForestClassifier, random_state=seed, max_samples="balanced").fit(X.astype(np.float32), y)
    exported = export.to_sklearn(forest)
    assert clone(exported).fit(X, y).score(X, y) > 0.8
    assert (exported.random_state is seed) == (seed == 7 or isinstance(seed, np.random.RandomState))
