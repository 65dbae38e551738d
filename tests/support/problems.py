"""Small tables and comparisons that the tests of the estimators share."""

import numpy as np

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor

CLASSIFIERS = [RandomForestClassifier, ExtraTreesClassifier]
REGRESSORS = [RandomForestRegressor, ExtraTreesRegressor]
ESTIMATORS = CLASSIFIERS + REGRESSORS
FORESTS = [RandomForestClassifier, RandomForestRegressor]


def table(kind=RandomForestClassifier, n_rows=120, n_features=5, seed=0):
    """Noisy rows with three classes or a number, whichever the estimator `kind` takes."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features))
    y = 2 * X[:, 0] + X[:, 1] + 0.5 * random.normal(size=n_rows)
    return X, (np.digitize(y, [-1, 1]) if kind in CLASSIFIERS else y)


def make(kind, device="cpu", n_estimators=4, **parameters):
    return kind(n_estimators, **{"random_state": 0, "n_jobs": 1, "device": device, **parameters})


def outputs(forest, X):
    """The finest thing that a forest predicts."""
    return forest.predict_proba(X) if hasattr(forest, "predict_proba") else forest.predict(X)


def same_trees(one, other):
    return all(map(np.array_equal, one._fitted.trees, other._fitted.trees))


def sized(device, on_cpu, on_cuda):
    """The simulated GPU is slow, so it gets less work."""
    return on_cpu if device == "cpu" else on_cuda
