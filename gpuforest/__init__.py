"""Breiman's random forest as CUDA kernels, with a fast CPU path that grows the same trees."""

from ._forest import RandomForestClassifier, RandomForestRegressor

__all__ = ["RandomForestClassifier", "RandomForestRegressor"]
