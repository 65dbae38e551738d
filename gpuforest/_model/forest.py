"""A fitted forest."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gpuforest_kernels.arrays import Model, Trees
from gpuforest_kernels.model.slicing import select
from gpuforest_kernels.model.summary import Task
from gpuforest_kernels.objectives import Objective

from .._inputs import Schema
from .bootstraps import Bootstrap
from .out_of_bag import OobResults
from .targets import ClassLabels, TargetRange


@dataclass(frozen=True, eq=False, repr=False)
class FittedForest:
    """All that a fit learned. It never changes, so whoever holds one has a whole forest, whatever is fitted later.

    It has none of the estimator's current parameters. A subclass's own fields go into files and pickles if they are
    plain values or arrays.
    """

    model: Model  # the trees
    schema: Schema  # the columns
    targets: ClassLabels | TargetRange
    objective: Objective
    # They cover the trees in order. There are none if the rows are not on record, as in a tree that was pickled alone.
    bootstraps: tuple[Bootstrap, ...]
    device: str  # where it was fitted
    oob: OobResults | None = None
    # Each tree's TREE_PARAMETERS, with `monotonic_cst` as int8 by feature or None. Formats 1 and 2 have none on record.
    tree_parameters: tuple[dict[str, Any], ...] = field(default=(), kw_only=True)
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def trees(self) -> Trees:
        return self.model.trees

    @property
    def n_trees(self) -> int:
        return self.model.trees.n_trees

    @property
    def is_classifier(self) -> bool:
        return isinstance(self.targets, ClassLabels)

    @property
    def directions(self) -> np.ndarray | None:
        """The monotonic constraints, which all the trees share."""
        return self.tree_parameters[0]["monotonic_cst"] if self.tree_parameters else None

    @property
    def task(self) -> Task:
        """As `summarise` takes it."""
        return Task(self.objective, self.trees.n_outputs, self.trees.n_classes)

    def loss_in_user_units(self, losses: np.ndarray) -> np.ndarray:
        """Losses of the objective, such as impurities."""
        with np.errstate(over="ignore"):
            return np.ldexp(losses, self.objective.degree * self.targets.exponent)

    def select(self, first: int, end: int) -> Self:
        """The forest of these trees alone, which has no out-of-bag results, and so no calibration."""
        bootstraps, place = [], 0
        for bootstrap in self.bootstraps:
            if numbers := bootstrap.trees[max(first - place, 0) : max(end - place, 0)]:
                bootstraps.append(replace(bootstrap, trees=numbers))
            place += len(bootstrap.trees)
        model, parameters = select(self.model, first, end), self.tree_parameters[first:end]
        targets = ClassLabels(self.targets.classes) if self.is_classifier else self.targets
        return replace(
            self, model=model, targets=targets, bootstraps=tuple(bootstraps), tree_parameters=parameters, oob=None
        )

    def without_rows(self) -> Self:
        """All that a prediction needs, and nothing that is kept by row."""
        return replace(self, bootstraps=(), oob=None)

    def drawn_rows(self, tree: int) -> np.ndarray:
        """The rows in the bag of the tree at this place, ascending, each as often as it was drawn."""
        for bootstrap in self.bootstraps:
            if tree < len(bootstrap.trees):
                return bootstrap.drawn_rows(bootstrap.trees[tree])
            tree -= len(bootstrap.trees)
        raise IndexError("The forest has no record of that tree's rows.")

    def weight_units(self) -> np.ndarray:
        """float64 (trees,): the user's weight that one unit of each tree's integer weights stands for."""
        return np.concatenate([np.full(len(each.trees), each.weight_unit()) for each in self.bootstraps])

    def cached[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """What follows from the forest, worked out once. No copy, file or pickle takes it along."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]
