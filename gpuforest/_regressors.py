"""The regressors."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from sklearn.base import RegressorMixin

from gpuforest_kernels.arrays import Array

from ._docstrings import documented
from ._forest import Forest
from ._parameters import REGRESSOR_RULES, keep_arguments
from ._predict.predicting import in_user_units, mean_votes

ATTRIBUTES = """\
oob_prediction_ : array of shape (n_samples,) or (n_samples, n_outputs)
    With `oob_score`: the mean of the trees that left each row out, or NaN if none did."""


class ForestRegressor(RegressorMixin, Forest):
    _classifies = False
    _rules = REGRESSOR_RULES

    score = Forest.score

    def predict(self, X: Any, *, out: Any = None) -> Any:
        """The mean of the trees' predictions. It lies within the range of the training targets.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        out : array, optional
            Where to write the result, such as a memory map. It must have the result's shape.

        Returns
        -------
        float64 array of shape (n_samples,) or (n_samples, n_outputs)
            On the GPU if `X` is.
        """
        return mean_votes(self._state(), X, False, _predictions, False, out)


def _predictions(state: dict[str, Any], means: Array, xp: ModuleType) -> Array:
    values = in_user_units(state, means, xp)
    return values[:, 0] if state["n_outputs_"] == 1 else values


@documented(ATTRIBUTES)
class RandomForestRegressor(ForestRegressor):
    """Breiman's random forest for regression, on the CPU or a GPU."""

    _random_cuts = False

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        regression_accuracy: float = 0.0,
    ) -> None:
        keep_arguments(self, locals())


@documented(ATTRIBUTES)
class ExtraTreesRegressor(ForestRegressor):
    """Extremely randomised trees for regression: a node tries one random cut for each feature."""

    _random_cuts = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        regression_accuracy: float = 0.0,
    ) -> None:
        keep_arguments(self, locals())
