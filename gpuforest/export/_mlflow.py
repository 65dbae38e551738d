"""MLflow's automatic logging, which by itself knows only scikit-learn's own estimators."""

from typing import Any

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
    listed, everything = utils.all_estimators, utils.all_estimators() + ours
    utils.all_estimators = lambda: everything
    try:
        mlflow.sklearn.autolog(**options)
    finally:
        utils.all_estimators = listed


def _descendants(kind: type) -> set[type]:
    return {kind}.union(*map(_descendants, kind.__subclasses__()))
