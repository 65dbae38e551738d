"""MLflow's automatic logging, which by itself knows only scikit-learn's own estimators."""

from typing import Any
from unittest import mock

from sklearn import utils

from .._estimators.forest import Forest


def autolog(**options: Any) -> None:
    """Call `mlflow.sklearn.autolog`, and let it log the fits of gpuforest's classifiers and regressors too.

    Parameters
    ----------
    **options
        As `mlflow.sklearn.autolog` takes them.
    """
    import mlflow.sklearn

    ours = [(kind.__name__, kind) for kind in _descendants(Forest) if kind.__module__ == "gpuforest"]
    # MLflow has no way to register an estimator. It asks scikit-learn for the list, once.
    with mock.patch.object(utils, "all_estimators", return_value=utils.all_estimators() + ours):
        mlflow.sklearn.autolog(**options)


def _descendants(kind: type) -> set[type]:
    return {kind}.union(*map(_descendants, kind.__subclasses__()))
