"""What the classifiers and regressors on tables share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import MultiOutputMixin, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._analysis.explain import Explanation, PartialDependence, Predictor, explain, partial_dependence
from .._analysis.impurity_importance import feature_importances
from .._analysis.oob_importance import Importance, oob_importance
from .._analysis.proximity import between
from .._evaluation.description import Description, describe
from .._evaluation.reports import regression_reports, score
from .._fit.fitting import fit_forest
from .._fit.parameters import FitParameters
from .._fit.trainers import LocalTrainer, TrainingData
from .._model import FittedForest
from .._model.checks import check_bootstraps
from .._parameters import check_parameters
from .._predict.predicting import decision_path, leaf_ids
from .base import BaseForest, oob_of
from .lazy import LazyList
from .tree import Tree
from .tree_list import TreeList, forest_of


class Forest(MultiOutputMixin, BaseForest):
    _random_cuts: ClassVar[bool]

    # With metadata routing, groups that are meant for a splitter must not need a word about the forest.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    warm_start: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Grow the forest. If this fails or is interrupted, the estimator stays as it was.

        Other threads may go on predicting with the forest while it is fitted again.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            On the host or on a GPU. It is never modified.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or numbers, with none missing.
        sample_weight : array-like of shape (n_samples,), optional
            Biases the bootstrap, or without one weighs the rows. Rows of zero weight are dropped.
        groups : array-like of shape (n_samples,), optional
            Labels of rows that belong together, such as one patient's. A tree draws or leaves out a group whole, so
            out-of-bag results hold for new groups.

        Returns
        -------
        self

        Notes
        -----
        With `groups`, `max_samples` still counts rows, and a tree draws as many groups as hold that many rows on
        average. With weights or draws by class, a group is drawn at the mean rate of its rows, and within it each row
        keeps its mean weight. `groups` needs `bootstrap=True`. With metadata routing, the forest gets `groups` only
        after `set_fit_request(groups=True)`.
        """
        data, earlier = TrainingData(X, y, sample_weight, groups), self._earlier()
        self._fitted = self._completed(fit_forest(LocalTrainer(self._fit_parameters(), data), earlier), earlier, data)
        return self

    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        int32 array of shape (n_samples, n_estimators)
            Node numbers, as in each tree's `tree_` arrays.
        """
        return leaf_ids(self._fitted, X, self._options())

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """The nodes that each row passes through.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        indicator : CSR matrix of shape (n_samples, n_nodes_)
        n_nodes_ptr : array of shape (n_estimators + 1,)
            The column at which each tree's nodes start.
        """
        return decision_path(self._fitted, X, self._options())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        return score(self._fitted, y, self.predict(X), sample_weight)

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Predict these rows, and report how well that went.

        A classifier's report lists all the forest's classes, and any others in `y`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        metrics.ClassificationReport or metrics.RegressionReport, or a list with one for each output
        """
        return self._report(self._fitted, X, y, sample_weight)

    def describe(self) -> Description:
        """A short summary of the fitted forest.

        It has the task, size, depth, main settings, five top features by impurity and the out-of-bag error. The
        settings are the estimator's current ones. Above about four million nodes, it takes depths and importances from
        the first trees, and says so.

        Returns
        -------
        Description
            It prints as text, and shows as HTML in a notebook.
        """
        return describe(self._fitted, type(self).__name__, self._parameters(), self._options())

    def oob_importance(self, X: Any, y: Any, *, local: bool = False) -> Importance:
        """Breiman's permutation importance: how much each tree's out-of-bag error rises when a feature is shuffled.

        Parameters
        ----------
        X, y
            The training rows and targets, in the order of the fit.
        local : bool, default=False
            Also give each row's own importances, in an array as large as `X`.

        Returns
        -------
        Importance
            With `mean`, `std_error`, `relative`, `per_class`, `names` and `local`.

        Raises
        ------
        ValueError
            If `X` and `y` are not the training rows in their order, if no row is out of bag, or if a warm start gave
            the trees different rows, weights or draws.

        Notes
        -----
        It needs no `oob_score`, and works on a loaded forest too. scikit-learn's `permutation_importance` scores the
        whole forest's prediction. This scores single trees, which cannot cover for each other, so the two differ in
        size and can differ in order. In a table of many thousands of columns a tree splits on few of them, so grow
        thousands of trees.

        - Weights set the draws, and so which rows are out of bag. Each such row then counts once, and rows of zero
          weight take no part.
        - With several outputs, the errors are averaged over them.
        - Missing values are shuffled like other values, and a feature is also shuffled where it is a surrogate.
        - `voting` has no effect, since a tree answers with its leaf's heaviest class.

        It holds a copy of `X` on the forest's device, at about 4 bytes a cell, and `local` takes 8 bytes a cell.
        Repeated calls and both devices give a classifier the same result bit for bit, and a regressor the same to
        rounding.
        """
        return oob_importance(self._fitted, X, y, local, self._options())

    def explain(self, X: Any, background: Any = None, interactions: bool = False) -> Explanation:
        """Exact SHAP values: how much each feature moved each row's prediction from the base value.

        They add up to `predict_proba` or to a regressor's `predict`. Only a sum over the trees has exact SHAP values,
        so they explain a calibrated classifier's votes before the calibration, and a quantile forest's mean.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        background : table of shape (n_background, n_features), optional
            An unknown feature takes its value from each of these rows in turn. Without them, it follows both
            branches of a split in the shares that the training rows did.
        interactions : bool, default=False
            Also divide the values among pairs of features.

        Returns
        -------
        Explanation
            With `values`, `base_values`, `data`, `feature_names` and `interaction_values`, on the host.

        Notes
        -----
        The arithmetic is float32, so the values are exact to about 1e-6 of the predictions' range, even in trees that
        are hundreds of levels deep. They are the same to the last bit on both devices, for any number of threads and
        any batch of rows.

        The result is dense, also for sparse input. If it would not fit in memory, there is a `MemoryError` at once. The
        first call lays out the trees for this work, and a forest keeps that layout if it has up to about sixteen
        million nodes, or fewer with many classes.

        A row that would follow a surrogate split has no exact SHAP values. A forest with surrogates therefore refuses
        missing values in the columns that it has them for.
        """
        return explain(self._fitted, X, background, interactions, self._is_hard(), self._options())

    def partial_dependence(
        self, X: Any, features: Any, grid: Any = None, individual: bool = False
    ) -> PartialDependence:
        """The mean prediction of these rows when one or two features are set to each value of a grid.

        The prediction is what `predict_proba` or a regressor's `predict` gives.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        features : name or index, or a pair of them
        grid : int or array-like, or a pair of them, optional
            The values to try, or how many. By default they are 100 evenly spaced values between the 5th and the 95th
            percentile of `X`, or all its values of a feature that has fewer or is categorical.
        individual : bool, default=False
            Also give each row's own predictions.

        Returns
        -------
        PartialDependence
            With `grid`, `average` and `individual`, on the host.

        Notes
        -----
        The result equals scikit-learn's with `method="brute"`. The devices agree on `individual` to the last bit, and
        on `average` to a relative 1e-12. The CPU walks each tree once for the whole grid, while a GPU predicts every
        combination, so `device="auto"` prefers the CPU here. Quantiles, and rows that follow surrogate splits, take a
        prediction for every combination on either device.
        """
        hard, options = self._is_hard(), self._options()
        return partial_dependence(self._fitted, X, features, grid, individual, hard, self._predictor(), options)

    def proximity(self, A: Any, B: Any = None) -> Any:
        """The share of trees in which rows meet in a leaf. For many rows, see `gpuforest.Proximity`.

        Parameters
        ----------
        A : table of shape (n_a, n_features), or one row
        B : table of shape (n_b, n_features), or one row, optional
            By default `A`.

        Returns
        -------
        array of shape (n_a, n_b)
            A single row has no axis, so two single rows give a float.
        """
        return between(self._fitted, A, B, self._options())

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return self._fitted.trees.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The training table's column names, if it had any."""
        if (names := self._fitted.schema.names) is None:
            raise AttributeError("This forest has no feature_names_in_, because X had no column names.")
        return names.copy()

    @property
    def n_outputs_(self) -> int:
        """The number of outputs."""
        return self._fitted.trees.n_outputs

    @property
    def estimators_(self) -> Sequence[Tree]:
        """A list of the trees. Change it, or assign to it, to keep some trees or to add those of another forest.

        The trees must have the same columns, levels, classes and monotonic constraints, and a regressor's the same
        criterion. Their rows may differ. Otherwise there is a `ValueError`, and the forest stays as it was. A change
        leaves `n_estimators` as it is. The trees of a quantile forest cannot be changed.

        Each tree is made when it is first read. For code that needs exactly the type `list`, call `list` on this.
        """
        return TreeList(self)

    @estimators_.setter
    def estimators_(self, trees: Iterable[Tree]) -> None:
        if self._fitted_type is not FittedForest:
            raise TypeError(f"A {type(self).__name__} keeps more than its trees, so its estimators_ cannot be changed.")
        self._fitted = forest_of(trees, vars(self).get("_fitted"), is_classifier(self))

    @property
    def estimator(self) -> Any:
        """The unfitted scikit-learn tree that this forest's trees correspond to. No fit uses it."""
        from sklearn import tree

        family = "ExtraTree" if self._random_cuts else "DecisionTree"
        return getattr(tree, family + ("Classifier" if is_classifier(self) else "Regressor"))()

    @property
    def estimator_(self) -> Any:
        """The same as `estimator`, once the forest is fitted."""
        check_is_fitted(self)
        return self.estimator

    @property
    def is_categorical_(self) -> np.ndarray | None:
        """Whether each feature is categorical, or None if none is."""
        mask = self._fitted.schema.n_levels > 0
        return mask if mask.any() else None

    @property
    def estimators_samples_(self) -> Sequence[np.ndarray]:
        """A list of the rows that each tree drew, ascending, with repeats. They are drawn again as they are read."""
        fitted = self._fitted
        return LazyList(fitted.drawn_rows, fitted.n_trees)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity.

        It is worked out on first use, so `inspect.getmembers` and a notebook's display of the forest leave it out.
        """
        fitted, options = self._fitted, self._options()
        return fitted.cached("importances", lambda: feature_importances(fitted, options.count_threads())).copy()

    @property
    def oob_error_curve_(self) -> Any:
        """With `oob_score`: the error rate or mean squared error after each tree."""
        return oob_of(self._fitted, "oob_error_curve_").error_curve

    def __len__(self) -> int:
        return self._fitted.n_trees

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Tree]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """True even before a fit, when `len` has no answer."""
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _parameters(self) -> dict[str, Any]:
        """Unlike `get_params`, this has those that a subclass leaves out of its signature."""
        return {name: getattr(self, name) for name in self._rules}

    def _fit_parameters(self) -> FitParameters:
        check_parameters(self._rules, values := self._parameters())
        return FitParameters.of(values, self._random_cuts)

    def _earlier(self) -> FittedForest | None:
        """The forest that a warm start adds to."""
        return self._fitted if self.warm_start and self.__sklearn_is_fitted__() else None

    def _completed(self, fitted: FittedForest, earlier: Any, data: TrainingData) -> FittedForest:
        """The forest with whatever else this estimator learns from the data."""
        return fitted

    def _report(self, fitted: FittedForest, X: Any, y: Any, sample_weight: Any) -> Any:
        return regression_reports(y, self.predict(X), sample_weight)

    def _is_hard(self) -> bool:
        """Whether each tree gives one vote."""
        return False

    def _predictor(self) -> Predictor | None:
        """What `predict` gives, if that does not come from the trees' mean vote."""
        return None

    def _check_loaded(self, fitted: FittedForest) -> None:
        super()._check_loaded(fitted)
        check_bootstraps(fitted)
