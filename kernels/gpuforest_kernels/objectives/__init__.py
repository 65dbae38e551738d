"""What a tree optimises. A new criterion is a new file here, and a line in OBJECTIVES."""

from .base import Objective
from .entropy import Entropy
from .gini import Gini
from .squared_error import SquaredError

OBJECTIVES: dict[str, Objective] = {objective.name: objective for objective in (Gini(), Entropy(), SquaredError())}

__all__ = ["OBJECTIVES", "Objective"]
