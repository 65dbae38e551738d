"""Gini impurity, which is the squared error of class indicators."""

import numpy as np

from ..rules.primitives import Number, to_float32
from .classification import Classification
from .squared_error import squared_contrast


class Gini(Classification):
    name = "gini"

    def channel_score(self, left: Number, total: int, left_weight: Number, weight: int, origin: float) -> Number:
        return squared_contrast(left, total, left_weight, weight)

    def cut_score(self, parts: Number, left_weight: Number, right_weight: Number) -> Number:
        return parts / (to_float32(left_weight) * to_float32(right_weight))

    def score_of_gain(self, gain: float, weight: int, scale: float) -> float:
        return gain * np.float64(weight)

    def class_loss(self, count: int, weight: int) -> float:
        return count * ((weight - count) / weight)

    def class_gain(self, left: int, right: int, left_weight: int, right_weight: int) -> float:
        contrast = np.float64(left * right_weight - right * left_weight)
        return contrast * contrast

    def split_gain(self, parts: float, left_weight: int, right_weight: int) -> float:
        return parts / (np.float64(left_weight * right_weight) * (left_weight + right_weight))
