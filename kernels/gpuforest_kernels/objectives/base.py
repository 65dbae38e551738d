"""The contract of an objective, and the functions through which compiled code calls one.

An objective is an empty tuple. All that matters is its type, for which both compilers specialise the kernels.

A cut is scored from integer sums over the rows on its left, so the order of adding cannot matter. There is one sum, a
channel, for each class, or for each output in regression. The float32 steps that follow are the same on every device.
Methods that take `Number`s must also work on the CPU's lanes, so they use the primitives of `rules`.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..jit.compiling import by_types, compile_as
from ..rules import METHODS
from ..rules.primitives import Number

ZERO = np.float32(0)
ONE = np.float32(1)
# The score of a cut that must not be taken.
FORBIDDEN = np.float32(-np.inf)


class Statistics(Enum):
    """What a row adds to the channels. Each back end has one set of loops for each."""

    CLASS_WEIGHTS = auto()  # its weight, to its class's channel
    TARGET_SUMS = auto()  # its `row_statistic`, to each output's channel
    SORTED_TARGETS = auto()  # only its weight, by the loops for TARGET_SUMS. A scan in target order scores the cuts


class _Empty(NamedTuple):
    pass


class Objective(_Empty):
    name: ClassVar[str]
    statistics: ClassVar[Statistics]
    # Multiplying the targets by c multiplies the loss by c to this power.
    degree: ClassVar[int]

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __ne__(self, other: object) -> bool:
        return type(self) is not type(other)

    def __hash__(self) -> int:
        return hash(type(self))

    @property
    def sorts_targets(self) -> bool:
        return self.statistics is Statistics.SORTED_TARGETS

    def is_classifier(self) -> bool:
        raise NotImplementedError

    def check_targets(self, targets: np.ndarray) -> None:
        """Raise a ValueError if the loss is not defined for these."""

    def forbids_cuts(self) -> bool:
        """Whether a score can be FORBIDDEN."""
        return False

    def node_scale(self, widest: float, weight: int) -> float:
        """What a node's targets are multiplied by before they are summed.

        `widest` is the largest range of an output. A pure node gets 0.
        """
        raise NotImplementedError

    def row_statistic(self, target: Number, weight: Number, lowest: float, scale: float, n_weight_bits: int) -> Number:
        """What a row adds to a channel, given the `lowest` target of its node."""
        raise NotImplementedError

    def channel_score(self, left: Number, total: int, left_weight: Number, weight: int, origin: float) -> Number:
        """One channel's part in the score of a cut. Parts are added in channel order; an absent class is left out.

        In regression, `origin` is the scaled target that the sums count from.
        """
        raise NotImplementedError

    def cut_score(self, parts: Number, left_weight: Number, right_weight: Number) -> Number:
        """The score from its added parts."""
        return parts

    def score_of_gain(self, gain: float, weight: int, scale: float) -> float:
        """The score of a cut that lowers the node's loss by `gain`."""
        return gain


def compiled_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """A function, for compiled code too, that calls this method of its first argument."""

    def function(objective: Objective, *arguments: Any) -> Any:
        return getattr(objective, method.__name__)(*arguments)

    compile_as(function, lambda objective, *_: getattr(objective.instance_class, method.__name__))
    METHODS[function] = method.__name__
    return function


def by_statistics(versions: dict[Statistics, Callable[..., Any]]) -> Callable[..., Any]:
    """One CPU function from several with the same parameters. An argument's first field is the objective that picks."""

    def pick(*kinds: Any) -> Callable[..., Any]:
        bundle = next(kind for kind in kinds if getattr(kind, "fields", [""])[0] == "objective")
        return versions.get(bundle[0].instance_class.statistics, versions[Statistics.TARGET_SUMS])

    return by_types(pick)


def by_order(for_sums: Callable[..., Any], for_sorted: Callable[..., Any]) -> Callable[..., Any]:
    return by_statistics(dict.fromkeys(Statistics, for_sums) | {Statistics.SORTED_TARGETS: for_sorted})


def if_sorted(step: Callable[..., Any]) -> Callable[..., Any]:
    """A CPU function that does nothing, and returns False, unless the objective sorts its targets."""
    return by_order(lambda *_: False, step)


is_classifier = compiled_method(Objective.is_classifier)
forbids_cuts = compiled_method(Objective.forbids_cuts)
node_scale = compiled_method(Objective.node_scale)
row_statistic = compiled_method(Objective.row_statistic)
channel_score = compiled_method(Objective.channel_score)
cut_score = compiled_method(Objective.cut_score)
score_of_gain = compiled_method(Objective.score_of_gain)
