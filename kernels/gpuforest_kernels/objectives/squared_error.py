"""Squared error: a leaf predicts its mean, and its loss is its variance."""

import math

import numpy as np

from ..rules import rule
from ..rules.primitives import Number, product, to_float32
from .regression import Regression


@rule
def contrast(left: Number, total: int, left_weight: Number, weight: int) -> Number:
    """How far the left side's mean is above the right side's, times their two weights."""
    on_left, on_right = to_float32(left), to_float32(total - left)
    return product(on_left, to_float32(weight - left_weight)) - product(on_right, to_float32(left_weight))


@rule
def squared_contrast(left: Number, total: int, left_weight: Number, weight: int) -> Number:
    """The fall in squared error, times the three weights. This form has no large common term to cancel."""
    difference = contrast(left, total, left_weight, weight)
    return product(difference, difference)


class SquaredError(Regression):
    name = "squared_error"
    degree = 2

    def channel_score(self, left: Number, total: int, left_weight: Number, weight: int, origin: float) -> Number:
        return squared_contrast(left, total, left_weight, weight)

    def cut_score(self, parts: Number, left_weight: Number, right_weight: Number) -> Number:
        return parts / (to_float32(left_weight) * to_float32(right_weight))

    def score_of_gain(self, gain: float, weight: int, scale: float) -> float:
        return gain * np.float64(weight) * scale * scale

    def leaf_term(self, share: float, centre: float, origin: float) -> float:
        return share * share

    def leaf_loss(self, mean_term: float, centre: float, unit: float) -> float:
        deviation = math.sqrt(max(mean_term - product(centre, centre), 0.0)) / unit
        return product(deviation, deviation)

    def spread_of(self, loss: float) -> float:
        return math.sqrt(loss)

    def loss_of(self, spread: float) -> float:
        return spread * spread

    def mean_gain(self, left: float, right: float, left_weight: int, right_weight: int) -> float:
        return (right - left) * (right - left) * left_weight * (right_weight / (left_weight + right_weight))
