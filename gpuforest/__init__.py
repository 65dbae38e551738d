"""Breiman's random forest as CUDA kernels, with a fast CPU path that grows the same trees."""

import importlib
from types import ModuleType

from ._analysis.explain import Explanation, PartialDependence
from ._analysis.oob_importance import Importance
from ._analysis.proximity import Prototypes, ProximityMatrix
from ._estimators.boruta import BorutaSelector
from ._estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
from ._estimators.imputer import ProximityImputer
from ._estimators.proximity import Proximity
from ._estimators.quantile_regressors import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor
from ._estimators.regressors import ExtraTreesRegressor, RandomForestRegressor
from ._estimators.tree import Tree
from ._estimators.unsupervised import UnsupervisedForest
from ._evaluation.description import Description
from ._loading import load
from ._storage.pickles import publish
from ._trees.arrays import TreeArrays
from ._tuning.sweep import Sweep, sweep

__version__ = "0.3.0"

__all__ = [
    "BorutaSelector",
    "Description",
    "Explanation",
    "ExtraTreesClassifier",
    "ExtraTreesQuantileRegressor",
    "ExtraTreesRegressor",
    "Importance",
    "PartialDependence",
    "Prototypes",
    "Proximity",
    "ProximityImputer",
    "ProximityMatrix",
    "RandomForestClassifier",
    "RandomForestQuantileRegressor",
    "RandomForestRegressor",
    "Sweep",
    "Tree",
    "TreeArrays",
    "UnsupervisedForest",
    "load",
    "sweep",
]
publish(globals())


def __getattr__(name: str) -> ModuleType:
    """Submodules load on first use, since most need an extra."""
    if name not in ("dask", "export", "image", "metrics", "plot"):
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
