"""What objectives for classes share. A leaf keeps the weight of each of its classes."""

from ..rules.primitives import Number, to_int64
from .base import Objective, Statistics, compiled_method


class Classification(Objective):
    statistics = Statistics.CLASS_WEIGHTS
    degree = 0

    def is_classifier(self) -> bool:
        return True

    def node_scale(self, widest: float, weight: int) -> float:
        return 1.0 if widest > 0.0 else 0.0

    def row_statistic(self, target: Number, weight: Number, lowest: float, scale: float, n_weight_bits: int) -> Number:
        return to_int64(weight)

    def class_loss(self, count: int, weight: int) -> float:
        """The part of a node's loss that is due to a class of weight `count`."""
        raise NotImplementedError

    def class_gain(self, left: int, right: int, left_weight: int, right_weight: int) -> float:
        """One class's part in a split's gain, exactly 0 if the class has the same share on both sides."""
        raise NotImplementedError

    def split_gain(self, parts: float, left_weight: int, right_weight: int) -> float:
        """The gain from its added parts."""
        raise NotImplementedError


class_loss = compiled_method(Classification.class_loss)
class_gain = compiled_method(Classification.class_gain)
split_gain = compiled_method(Classification.split_gain)
