"""Classifying grey images by pixel tests on sampled patches."""

from .._storage.pickles import publish
from ._classifier import ImageForestClassifier

__all__ = ["ImageForestClassifier"]
publish(globals())
