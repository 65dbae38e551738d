"""The classifiers."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from .._evaluation.reports import classification_reports, probabilities
from .._model import ClassLabels, FittedForest
from .._parameters import CLASSIFIER_RULES, is_hard
from .._predict.predicting import LABELS, LOG_SHARES, SHARES, Output, mean_votes
from .base import BaseClassifier
from .docstrings import documented
from .forest import Forest

ATTRIBUTES = """\
classes_ : array of shape (n_classes,), or a list of them
    The sorted labels of each output.
n_classes_ : int or list of int
oob_decision_function_ : array of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)
    With `oob_score`: class shares from the trees that left each row out, or NaN if none did."""


class ForestClassifier(BaseClassifier, Forest):
    _rules = CLASSIFIER_RULES

    score = Forest.score

    def predict(self, X: Any, *, out: Any = None) -> Any:
        """The class with the highest `predict_proba`, the first of equals.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        out : array, optional
            Where to write the result, such as a memory map. It must have the result's shape.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_outputs)
            A CuPy array if `X` is on a GPU and the labels are numbers or booleans.

        Notes
        -----
        `out` can be a NumPy or CuPy array, or anything with a `shape`, a `dtype` and slice assignment. It is checked
        before anything is written, and is returned. Its type must hold every label exactly.

        Rows are predicted in chunks of at most 2,097,152 rows and 128 MiB of votes. If a later chunk is refused, the
        earlier rows of `out` are already written.
        """
        return mean_votes(self._fitted, X, self._options(), self._is_hard(), LABELS, out)

    def predict_proba(self, X: Any, *, out: Any = None) -> Any:
        """Each class's share of the votes, or with `calibrate` its probability, in the order of `classes_`.

        `out` is as in `predict`, but of any float type. For several outputs it is a list with an array for each.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        out : array, optional
            Where to write the result, such as a memory map. It must have the result's shape.

        Returns
        -------
        float64 array of shape (n_samples, n_classes), or a list with one for each output
            On the GPU if `X` is.
        """
        return mean_votes(self._fitted, X, self._options(), self._is_hard(), SHARES, out)

    def predict_log_proba(self, X: Any, *, out: Any = None) -> Any:
        """The natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        out : array, optional
            Where to write the result, such as a memory map. It must have the result's shape.

        Returns
        -------
        float64 array of shape (n_samples, n_classes), or a list with one for each output
        """
        return mean_votes(self._fitted, X, self._options(), self._is_hard(), LOG_SHARES, out)

    def predict_set(self, X: Any, coverage: float = 0.9) -> Any:
        """For each row, the likeliest classes. The forest must have been fitted with `calibrate`.

        A set holds the likeliest class, and every other whose probability reaches the threshold that gave this coverage
        out of bag. On few training rows, a high coverage can only be that of the worst error that was seen.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        coverage : float, default=0.9
            The share of rows whose set should hold their true class, as measured out of bag. No set is empty, so
            the coverage is never below the accuracy.

        Returns
        -------
        bool array of shape (n_samples, n_classes), or a list with one for each output
            On the GPU if `X` is.
        """
        sets = Output(partial(ClassLabels.label_sets, coverage=coverage))
        return mean_votes(self._fitted, X, self._options(), self._is_hard(), sets)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _report(self, fitted: FittedForest, X: Any, y: Any, sample_weight: Any) -> Any:
        shares = probabilities(fitted, X, self._options(), self._is_hard())
        return classification_reports(fitted.targets, y, shares, sample_weight)

    def _is_hard(self) -> bool:
        hard, calibrations = is_hard(self.voting), cast(ClassLabels, self._fitted.targets).calibrations
        if calibrations and calibrations[0]["hard"] != hard:
            raise ValueError(
                f"This forest was calibrated with voting={'soft' if hard else 'hard'!r}, so its probabilities would be "
                f"wrong with voting={self.voting!r}. Set voting back, or fit it again."
            )
        return hard


@documented(ATTRIBUTES)
class RandomForestClassifier(ForestClassifier):
    """Breiman's random forest for classification, on the CPU or a GPU."""

    _random_cuts = False

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | str | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: str | dict | list[dict] | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | str | dict | None = None,
        monotonic_cst: Any = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        voting: str = "soft",
        calibrate: bool = False,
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
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.device = device
        self.categorical_features = categorical_features
        self.max_surrogates = max_surrogates
        self.oob_error_goal = oob_error_goal
        self.voting = voting
        self.calibrate = calibrate


@documented(ATTRIBUTES)
class ExtraTreesClassifier(ForestClassifier):
    """Extremely randomised trees for classification: a node tries one random cut for each feature."""

    _random_cuts = True

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: str | float | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | str | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: str | dict | list[dict] | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | str | dict | None = None,
        monotonic_cst: Any = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        voting: str = "soft",
        calibrate: bool = False,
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
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.device = device
        self.categorical_features = categorical_features
        self.max_surrogates = max_surrogates
        self.oob_error_goal = oob_error_goal
        self.voting = voting
        self.calibrate = calibrate
