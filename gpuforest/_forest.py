"""What classifiers and regressors share."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.exceptions import NotFittedError

from . import _model_file
from ._analysis.impurity_importance import feature_importances
from ._analysis.oob_importance import Importance, oob_importance
from ._devices import count_threads
from ._fit.fitting import fit_forest
from ._fit.history import drawn_rows
from ._fit.out_of_bag import OUT_OF_BAG
from ._inputs import to_host
from ._judge.description import Description, describe
from ._judge.evaluation import evaluate, oob_report
from ._lazy import LazyList, cheap_names
from ._parameters import Rule
from ._predict.predicting import leaf_ids
from ._targets import rows_right
from ._tree import Tree, decision_path

# What only some fits set, so that an earlier fit's must not linger.
OPTIONAL_ATTRIBUTES = ("feature_names_in_", *OUT_OF_BAG)


class Forest(MultiOutputMixin, BaseEstimator):
    # What is worked out from the model on demand lives in a slot, apart from the attributes that are saved.
    __slots__ = ("_derived",)
    _derived: tuple[Any, dict[str | int, Any]]

    _classifies: ClassVar[bool]
    _random_cuts: ClassVar[bool]
    _rules: ClassVar[dict[str, Rule]]

    n_estimators: int
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: str | float | None
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    bootstrap: bool
    oob_score: bool | Callable[..., float]
    n_jobs: int | None
    random_state: Any
    verbose: int
    warm_start: bool
    ccp_alpha: float
    max_samples: float | None
    device: str
    categorical_features: Any
    max_surrogates: int
    oob_error_goal: float | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            On the host or on a GPU. It is never modified.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels or numbers, with none missing.
        sample_weight : array-like of shape (n_samples,), optional
            Biases the bootstrap, or without one weighs the rows. Rows of zero weight are dropped.

        Returns
        -------
        self
        """
        fitted = fit_forest(self, X, y, sample_weight)
        others = {name: value for name, value in vars(self).items() if name not in OPTIONAL_ATTRIBUTES}
        # One assignment, which neither Ctrl-C nor another thread can find half done.
        self.__dict__ = others | fitted  # type: ignore[misc]
        self._derived = None, {}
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
        return leaf_ids(self._state(), X)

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
        return decision_path(self._state(), X)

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
        from sklearn.metrics import accuracy_score, r2_score

        truth, guess = to_host(y), to_host(self.predict(X))
        weights = None if sample_weight is None else to_host(sample_weight)
        if not self._classifies:
            return float(r2_score(truth, guess, sample_weight=weights))
        # scikit-learn's accuracy refuses many labels that `fit` takes, and several outputs of more than two classes.
        right = rows_right(truth, guess)
        return float(accuracy_score(right, np.ones_like(right), sample_weight=weights))

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Predict these rows, and report how well that went.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        metrics.ClassificationReport or metrics.RegressionReport, or a list with one for each output
        """
        return evaluate(self, X, y, sample_weight)

    def describe(self) -> Description:
        """A short summary of the fitted forest.

        Returns
        -------
        Description
            It prints as text, and shows as HTML in a notebook.
        """
        return describe(self)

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
        """
        return oob_importance(self._state(), X, y, local)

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
        from ._analysis.proximity import between

        return between(self, A, B)

    def save(self, path: str | os.PathLike) -> None:
        """Write the forest to one file, which `gpuforest.load` opens on any machine.

        Parameters
        ----------
        path : str or path-like
        """
        self._state()
        _model_file.save(self, path)

    @property
    def estimators_(self) -> Sequence[Tree]:
        """A list of the trees, which are read-only."""
        # The list must keep these trees through a later fit, so it asks a twin that shares what is known of them.
        twin = object.__new__(type(self))
        twin.__dict__ = state = self._state()  # type: ignore[misc]
        twin._derived = state["_model"], self._known(state)
        return LazyList(twin._tree, len(twin))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the decrease in impurity."""
        return self._derive(
            "importances",
            lambda state: feature_importances(state["_model"], state["_entropy"], count_threads(state["n_jobs"])),
        ).copy()

    @property
    def oob_report_(self) -> Any:
        """With `oob_score`: the report that `evaluate` gives, for the out-of-bag predictions."""
        return oob_report(self._state())

    @property
    def estimators_samples_(self) -> Sequence[np.ndarray]:
        """A list of the rows that each tree drew, ascending, with repeats. They are drawn again as they are read."""
        state = self._state()
        return LazyList(partial(drawn_rows, state), state["_model"].trees.n_trees)

    __dir__ = cheap_names

    def __len__(self) -> int:
        return self._state()["_model"].trees.n_trees

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        return self._tree(chosen) if isinstance(chosen, int) else [self._tree(number) for number in chosen]

    def __iter__(self) -> Iterator[Tree]:
        return map(self._tree, range(len(self)))

    def __bool__(self) -> bool:
        """True even before a fit, when `len` has no answer."""
        return True

    def __getstate__(self) -> Any:
        return _model_file.get_state(self)

    def __setstate__(self, state: Any) -> None:
        _model_file.set_state(self, state)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _state(self) -> dict[str, Any]:
        state = self.__dict__
        if "_model" not in state:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")
        return state

    def _tree(self, number: int) -> Tree:
        return self._derive(number, lambda _: Tree(self, number))

    def _derive(self, name: str | int, compute: Callable[[dict[str, Any]], Any]) -> Any:
        known = self._known(state := self._state())
        if name not in known:
            known[name] = compute(state)
        return known[name]

    def _known(self, state: dict[str, Any]) -> dict[str | int, Any]:
        known: dict[str | int, Any]
        model, known = getattr(self, "_derived", (None, {}))
        if model is not state["_model"]:
            known = {}
            self._derived = state["_model"], known
        return known
