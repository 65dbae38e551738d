"""Entropy, in bits."""

import numpy as np

from ..rules.logarithm import log2
from ..rules.primitives import Number, product, to_float32
from .classification import Classification


class Entropy(Classification):
    name = "entropy"

    def channel_score(self, left: Number, total: int, left_weight: Number, weight: int, origin: float) -> Number:
        on_left, on_right, rarity = to_float32(left), to_float32(total - left), to_float32(weight) / to_float32(total)
        left_bits = log2(on_left * rarity / to_float32(left_weight))
        right_bits = log2(on_right * rarity / to_float32(weight - left_weight))
        return product(on_left, left_bits) + product(on_right, right_bits)

    def class_loss(self, count: int, weight: int) -> float:
        return count * np.log2(weight / count)

    def class_gain(self, left: int, right: int, left_weight: int, right_weight: int) -> float:
        weight, total, gain = left_weight + right_weight, left + right, 0.0
        if left > 0:
            gain += left * np.log2((left * weight) / (total * left_weight))
        if right > 0:
            gain += right * np.log2((right * weight) / (total * right_weight))
        return gain

    def split_gain(self, parts: float, left_weight: int, right_weight: int) -> float:
        return max(parts, 0.0)
