"""Breiman's random forest as CUDA kernels, with a fast CPU path that grows the same trees."""

from ._classifiers import ExtraTreesClassifier, RandomForestClassifier
from ._model_file import load
from ._regressors import ExtraTreesRegressor, RandomForestRegressor

__all__ = ["ExtraTreesClassifier", "ExtraTreesRegressor", "RandomForestClassifier", "RandomForestRegressor", "load"]
