"""The regressors that predict quantiles and intervals."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from .._analysis.explain import Predictor
from .._evaluation.reports import regression_reports, score
from .._execution import Execution
from .._fit.trainers import TrainingData
from .._inputs import Matrix, as_objects, to_host
from .._inputs.targets import as_numbers
from .._model import FittedForest
from .._model.quantile_forest import QuantileForest, check_quantile_forest
from .._parameters import QUANTILE_RULES, are_levels, is_mean
from .._predict.predicting import VALUES, mean_votes
from .._quantiles.fitting import with_quantiles
from .._quantiles.intervals import interval_question
from .._quantiles.predicting import INTERPOLATIONS, Question, find_quantiles, predict_quantiles
from .docstrings import documented
from .regressors import ATTRIBUTES, ForestRegressor


def _read_levels(quantiles: Any) -> np.ndarray:
    if not are_levels(quantiles):
        raise ValueError(f'Quantiles must be "mean", or one or more numbers from 0 to 1. Got {quantiles!r}.')
    return np.array(quantiles, np.float64, ndmin=1)


class ForestQuantileRegressor(ForestRegressor):
    _rules = QUANTILE_RULES
    _fitted_type = QuantileForest
    _fitted: QuantileForest

    default_quantiles: Any

    def predict(
        self,
        X: Any,
        quantiles: Any = None,
        interpolation: str = "linear",
        *,
        oob_score: bool = False,
        out: Any = None,
    ) -> Any:
        """Quantiles of the training targets that share a leaf with each row.

        These are Meinshausen's weights: every tree has an equal say, and divides it among all the rows of its bag that
        share the leaf. The quantile "mean" is what the plain regressor predicts. `evaluate` judges the median, while
        the `oob_` attributes, importances and explanations are those of the mean.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        quantiles : float, sequence of floats or "mean", optional
            From 0 to 1. By default `default_quantiles`.
        interpolation : "linear", "lower", "higher", "midpoint" or "nearest", default="linear"
            What a quantile between two targets is, as in `numpy.quantile`.
        oob_score : bool, default=False
            Use only the trees that left each row out. `X` must be the training rows, in order. A row that every
            tree drew is NaN.
        out : array, optional
            Where to write the result, such as a memory map. It must have the result's shape.

        Returns
        -------
        float64 array of shape (n_samples, n_outputs, n_quantiles)
            One output has no axis, and neither has one quantile. On the GPU if `X` is.
        """
        quantiles = self.default_quantiles if quantiles is None else quantiles
        if not (isinstance(interpolation, str) and interpolation in INTERPOLATIONS):
            raise ValueError(f"interpolation must be one of {', '.join(INTERPOLATIONS)}. Got {interpolation!r}.")
        if not is_mean(quantiles):
            question = Question(_read_levels(quantiles), interpolation=interpolation)
            return predict_quantiles(self._fitted, X, self._options(), question, oob_score, out)
        if oob_score:
            raise ValueError("The out-of-bag means are in oob_prediction_, after a fit with oob_score=True.")
        return mean_votes(self._fitted, X, self._options(), False, VALUES, out)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """For each row, a range that its target lies in with about this chance.

        The row's quantiles are widened or narrowed by as much as covered the out-of-bag rows. So the coverage is
        measured, not guaranteed, and it holds only for rows like the training rows.

        It needs `bootstrap=True`, which is not the default of extra trees.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        coverage : float, default=0.9

        Returns
        -------
        float64 array of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and upper ends, within the range of the training targets. On the GPU if `X` is.
        """
        fitted = self._fitted
        return predict_quantiles(fitted, X, self._options(), interval_question(fitted, coverage))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, quantiles: float | str = 0.5) -> float:
        """The R² of one quantile.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
        quantiles : float or "mean", default=0.5

        Returns
        -------
        float
        """
        return score(self._fitted, y, self.predict(X, quantiles), sample_weight)

    def _predictor(self) -> Predictor | None:
        if is_mean(self.default_quantiles):
            return None
        fitted, levels = self._fitted, _read_levels(self.default_quantiles)
        names = fitted.targets.names()
        if len(levels) > 1:
            names = levels if len(names) == 1 else as_objects(list(product(names.tolist(), levels.tolist())))

        def predict(execution: Execution, matrix: Matrix) -> Any:
            quantiles = find_quantiles(fitted, execution, matrix, Question(levels), None)
            return quantiles.transpose(0, 2, 1).reshape(len(quantiles), len(names))

        return Predictor(names, predict, fitted.n_trees + 8 * len(names))

    def _completed(self, fitted: FittedForest, earlier: Any, data: TrainingData) -> FittedForest:
        y = to_host(data.y)
        return with_quantiles(fitted, earlier, data, as_numbers(y.reshape(len(y), -1).T), self._options())

    def _report(self, fitted: FittedForest, X: Any, y: Any, sample_weight: Any) -> Any:
        return regression_reports(y, self.predict(X, 0.5), sample_weight)

    def _check_loaded(self, fitted: Any) -> None:
        super()._check_loaded(fitted)
        check_quantile_forest(fitted)


@documented(ATTRIBUTES)
class RandomForestQuantileRegressor(ForestQuantileRegressor):
    """Meinshausen's quantile regression forest, on the CPU or a GPU. It keeps the training targets."""

    _random_cuts = False

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        default_quantiles: Any = 0.5,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_samples_leaf: None = None,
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
        monotonic_cst: None = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        regression_accuracy: float = 0.0,
    ) -> None:
        self.n_estimators = n_estimators
        self.default_quantiles = default_quantiles
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_samples_leaf = max_samples_leaf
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
class ExtraTreesQuantileRegressor(ForestQuantileRegressor):
    """A quantile regression forest of extremely randomised trees. It keeps the training targets."""

    _random_cuts = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        default_quantiles: Any = 0.5,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        max_samples_leaf: None = None,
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
        monotonic_cst: None = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        regression_accuracy: float = 0.0,
    ) -> None:
        self.n_estimators = n_estimators
        self.default_quantiles = default_quantiles
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_samples_leaf = max_samples_leaf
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
