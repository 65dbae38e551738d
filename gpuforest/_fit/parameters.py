"""An estimator's parameters, as a fit takes them."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from gpuforest_kernels.arrays import GrowthParams, Sampling
from gpuforest_kernels.host import plan
from gpuforest_kernels.objectives import Objective

from .._execution import RunOptions
from .._parameters import CRITERIA, TREE_PARAMETERS, count_features, count_rows, depth_limit


@dataclass(frozen=True)
class FitParameters:
    """They have been checked. One that an estimator lacks has the value at which it does nothing."""

    options: RunOptions
    random_cuts: bool
    n_estimators: int
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    max_features: str | float | None
    bootstrap: bool
    oob_score: bool | str | Callable[..., float]
    random_state: Any
    min_weight_fraction_leaf: float = 0.0
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    class_weight: Any = None
    ccp_alpha: float = 0.0
    max_samples: Any = None
    monotonic_cst: Any = None
    categorical_features: Any = None
    max_surrogates: int = 0
    oob_error_goal: float | None = None
    voting: str = "soft"
    calibrate: bool = False
    regression_accuracy: float = 0.0

    @classmethod
    def of(cls, values: dict[str, Any], random_cuts: bool) -> Self:
        """From those of an estimator's parameters that have a field here."""
        own = {each.name: values[each.name] for each in fields(cls) if each.name in values}
        return cls(RunOptions(values["device"], values["n_jobs"], values["verbose"]), random_cuts, **own)

    @property
    def objective(self) -> Objective:
        return CRITERIA[self.criterion]

    @property
    def hard(self) -> bool:
        return self.voting == "hard"

    @property
    def wants_out_of_bag(self) -> bool:
        return bool(self.oob_score or self.calibrate) or self.oob_error_goal is not None

    def of_a_tree(self, directions: np.ndarray | None) -> dict[str, Any]:
        """As `FittedForest.tree_parameters` keeps them."""
        return {name: getattr(self, name) for name in TREE_PARAMETERS} | {"monotonic_cst": directions}

    def plan_growth(
        self,
        sampling: Sampling,
        seed: int,
        n_features: int,
        classes_per_output: np.ndarray,
        target_exponent: int,
        counted_rows: int,
        directions: np.ndarray | None = None,
    ) -> GrowthParams:
        """`counted_rows` is what a fractional min_samples_split or min_samples_leaf is a fraction of."""
        return plan.plan_growth(
            sampling,
            seed=seed,
            n_features=n_features,
            n_outputs=len(classes_per_output),
            n_classes=int(classes_per_output.sum()),
            target_exponent=target_exponent,
            objective=self.objective,
            random_cuts=self.random_cuts,
            max_features=count_features(self.max_features, n_features),
            max_depth=depth_limit(self.max_depth, self.max_leaf_nodes),
            max_leaf_nodes=self.max_leaf_nodes,
            min_samples_split=max(count_rows(self.min_samples_split, counted_rows), 2),
            min_samples_leaf=count_rows(self.min_samples_leaf, counted_rows),
            min_weight_fraction_leaf=float(self.min_weight_fraction_leaf),
            min_impurity_decrease=self.min_impurity_decrease,
            regression_accuracy=self.regression_accuracy,
            directions=directions,
        )
