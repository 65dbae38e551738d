"""The regressors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from .._parameters import REGRESSOR_RULES
from .._predict.predicting import VALUES, mean_votes
from .base import oob_of
from .docstrings import documented
from .forest import Forest

ATTRIBUTES = """\
oob_prediction_ : array of shape (n_samples,) or (n_samples, n_outputs)
    With `oob_score`: the mean of the trees that left each row out, or NaN if none did."""


class ForestRegressor(RegressorMixin, Forest):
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

        Notes
        -----
        `out` can be a NumPy or CuPy array, or anything with a `shape`, a `dtype` and slice assignment. It is checked
        before anything is written, and is returned. It may have any float type.

        Rows are predicted in chunks of at most 2,097,152 rows and 128 MiB of votes. If a later chunk is refused, the
        earlier rows of `out` are already written.
        """
        return mean_votes(self._fitted, X, self._options(), False, VALUES, out)

    @property
    def oob_prediction_(self) -> np.ndarray:
        """With `oob_score`: the mean of the trees that left each row out, or NaN if none did."""
        means = oob_of(self._fitted, "oob_prediction_").means
        return means[:, 0] if means.shape[1] == 1 else means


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
        oob_score: bool | str | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        regression_accuracy: float = 0.0,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.device = device
        self.categorical_features = categorical_features
        self.max_surrogates = max_surrogates
        self.oob_error_goal = oob_error_goal
        self.regression_accuracy = regression_accuracy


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
        oob_score: bool | str | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        regression_accuracy: float = 0.0,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.device = device
        self.categorical_features = categorical_features
        self.max_surrogates = max_surrogates
        self.oob_error_goal = oob_error_goal
        self.regression_accuracy = regression_accuracy
