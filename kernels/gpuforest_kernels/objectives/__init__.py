"""What a tree optimises. A new criterion is a new file here, and a line in OBJECTIVES."""

from .absolute_error import AbsoluteError
from .base import Objective
from .entropy import Entropy
from .gini import Gini
from .poisson import Poisson
from .squared_error import SquaredError

OBJECTIVES: dict[str, Objective] = {
    objective.name: objective for objective in (Gini(), Entropy(), SquaredError(), Poisson(), AbsoluteError())
}

__all__ = ["OBJECTIVES", "Objective"]
