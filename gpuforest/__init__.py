"""Breiman's random forest as CUDA kernels, with a fast CPU path that grows the same trees."""

import importlib
from types import ModuleType

from ._analysis.imputer import ProximityImputer
from ._analysis.proximity import Proximity
from ._analysis.unsupervised import UnsupervisedForest
from ._classifiers import ExtraTreesClassifier, RandomForestClassifier
from ._judge.sweep import sweep
from ._model_file import load
from ._regressors import ExtraTreesRegressor, RandomForestRegressor

__version__ = "0.2.0"

__all__ = [
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "Proximity",
    "ProximityImputer",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "UnsupervisedForest",
    "load",
    "sweep",
]


def __getattr__(name: str) -> ModuleType:
    """Submodules load on first use, since most need an extra."""
    if name not in ("dask", "export", "image", "metrics", "plot"):
        raise AttributeError(f"module 'gpuforest' has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
