"""Classifying grey images by pixel tests on sampled patches."""

from ._classifier import ImageForestClassifier

__all__ = ["ImageForestClassifier"]
