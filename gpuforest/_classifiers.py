"""The classifiers."""

from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from gpuforest_kernels.arrays import Array

from ._docstrings import documented
from ._fit.out_of_bag import expand_shares
from ._forest import Forest
from ._lazy import unless_stored
from ._parameters import CLASSIFIER_RULES, check_parameter, keep_arguments
from ._predict.outputs import check_labels_fit
from ._predict.predicting import Finish, mean_votes

ATTRIBUTES = """\
classes_ : array of shape (n_classes,), or a list of them
    The sorted labels of each output.
n_classes_ : int or list of int
oob_decision_function_ : array of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)
    With `oob_score`: class shares from the trees that left each row out, or NaN if none did."""


class ForestClassifier(ClassifierMixin, Forest):
    _classifies = True
    _rules = CLASSIFIER_RULES

    score = Forest.score

    def predict(self, X: Any, *, out: Any = None) -> Any:
        """The class with the largest share of the votes, the first of equals.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        out : array, optional
            Where to write the result, such as a memory map. It must have the result's shape.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_outputs)
            A CuPy array if `X` is on a GPU and the labels are numbers or booleans.
        """
        if out is not None:
            check_labels_fit(out, self._state()["classes_"])
        return self._vote(X, _labels, out)

    def predict_proba(self, X: Any, *, out: Any = None) -> Any:
        """Each class's share of the votes, in the order of `classes_`.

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
        return self._vote(X, _shares, out)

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
        with np.errstate(divide="ignore"):
            return self._vote(X, lambda state, means, xp: _shares(state, xp.log(means), xp), out)

    @unless_stored
    def oob_decision_function_(self) -> np.ndarray:
        """With `oob_score`: class shares from the trees that left each row out, or NaN if none did."""
        return self._derive("oob_shares", expand_shares)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _vote(self, X: Any, finish: Finish, out: Any) -> Any:
        state = self._state()
        hard = state["voting"] != "soft"
        if hard:
            check_parameter(CLASSIFIER_RULES, "voting", state["voting"])
        return mean_votes(state, X, hard, finish, False, out, finish is _labels)


def _shares(state: dict[str, Any], means: Array, xp: ModuleType) -> Any:
    if state["n_outputs_"] == 1:
        return means
    return [means[:, start:end].copy() for start, end in pairwise(state["_model"].trees.class_start.tolist())]


def _labels(state: dict[str, Any], means: Array, xp: ModuleType) -> Array:
    if state["n_outputs_"] == 1:
        labels, winners = state["classes_"], means.argmax(axis=1)
    else:
        same_type = len({labels.dtype.kind for labels in state["classes_"]}) == 1
        labels = np.concatenate(state["classes_"], dtype=None if same_type else object)
        spans = pairwise(state["_model"].trees.class_start.tolist())
        winners = xp.stack([start + means[:, start:end].argmax(axis=1) for start, end in spans], axis=1)
    if xp is np or labels.dtype.kind not in "biuf":
        return labels[winners if xp is np else winners.get()]
    return xp.asarray(labels)[winners]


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
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: str | dict | list[dict] | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | str | dict | None = None,
        monotonic_cst: None = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        voting: str = "soft",
    ) -> None:
        keep_arguments(self, locals())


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
        oob_score: bool | Callable[..., float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: str | dict | list[dict] | None = None,
        ccp_alpha: float = 0.0,
        max_samples: float | str | dict | None = None,
        monotonic_cst: None = None,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
        oob_error_goal: float | None = None,
        voting: str = "soft",
    ) -> None:
        keep_arguments(self, locals())
