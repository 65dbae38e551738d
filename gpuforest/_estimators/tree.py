"""One tree with the methods of an estimator."""

import copy
import numbers
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags, check_scalar
from sklearn.utils.metaestimators import available_if

from gpuforest_kernels.model.paths import depth

from .._analysis.impurity_importance import feature_importances
from .._evaluation.reports import score
from .._execution import RunOptions
from .._model import Bootstrap, FittedForest
from .._model.state import from_state, to_state
from .._parameters import TREE_PARAMETERS, count_features
from .._predict.predicting import LABELS, LOG_SHARES, SHARES, VALUES, decision_path, leaf_ids, mean_votes
from .._storage.pickles import Stored
from .._trees.arrays import TreeArrays, describe_tree
from .._trees.node_values import NodeValues
from .._trees.text import tree_text
from .base import one_or_each


def _parameter(name: str) -> Any:
    def read(tree: "Tree") -> Any:
        if name not in (parameters := tree.get_params()):
            raise AttributeError(f"This tree has no {name}: it is from a version that kept no record of that.")
        return parameters[name]

    return property(read, doc=f"The `{name}` that this tree was grown with.")


class Tree(Stored):
    """One read-only tree of a forest, as `forest[i]` gives it. It stays as it is when the forest is fitted again.

    It takes the same tables as its forest, and predicts the same labels.
    """

    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf = map(
        _parameter, TREE_PARAMETERS[:5]
    )
    max_features, max_leaf_nodes, min_impurity_decrease, ccp_alpha, monotonic_cst = map(_parameter, TREE_PARAMETERS[5:])
    random_state = _parameter("random_state")

    # How it drew its rows. A pickle leaves this out if it holds anything by row.
    _bootstrap: Bootstrap | None = None
    _seed: int | None = None

    def __init__(self, fitted: FittedForest, index: int, options: RunOptions) -> None:
        alone = fitted.select(index, index + 1)
        self._fitted, self._options, self._weight_unit = alone.without_rows(), options, alone.weight_units()[0].item()
        (bootstrap,) = alone.bootstraps
        self._bootstrap, self._seed = bootstrap, bootstrap.tree_seed()

    def __repr__(self) -> str:
        return f"Tree(depth={self.get_depth()}, n_leaves={self.get_n_leaves()})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __sklearn_tags__(self) -> Tags:
        """scikit-learn's scorers and displays ask what kind of estimator they are given."""
        common: dict[str, Any] = {"target_tags": TargetTags(True), "input_tags": InputTags(sparse=True, allow_nan=True)}
        if self._fitted.is_classifier:
            return Tags("classifier", classifier_tags=ClassifierTags(), **common)
        return Tags("regressor", regressor_tags=RegressorTags(), **common)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters that the tree was grown with, and its `random_state`.

        Trees from 0.2.0 or earlier have only the latter. It differs from tree to tree, but it is not a seed that
        scikit-learn can use. For a tree's rows, read the forest's `estimators_samples_`.

        Parameters
        ----------
        deep : bool
            Has no effect.

        Returns
        -------
        dict
        """
        recorded = copy.deepcopy(self._fitted.tree_parameters[0]) if self._fitted.tree_parameters else {}
        return recorded | ({} if self._seed is None else {"random_state": self._seed})

    @property
    def max_features_(self) -> int:
        """How many features a node tried."""
        return count_features(self.max_features, self.n_features_in_)

    @cached_property
    def tree_(self) -> TreeArrays:
        """The nodes as arrays, under scikit-learn's names and in the units of X and y."""
        return describe_tree(self._fitted, self._weight_unit)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the tree's decrease in impurity."""
        return feature_importances(self._fitted)

    @property
    def classes_(self) -> Any:
        """The forest's class labels."""
        return one_or_each(self._classes())

    @property
    def n_classes_(self) -> Any:
        """The forest's number of classes."""
        return one_or_each(list(map(len, self._classes())))

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return self._fitted.trees.n_features

    @property
    def n_outputs_(self) -> int:
        """The number of outputs."""
        return self._fitted.trees.n_outputs

    def predict(self, X: Any, check_input: bool = True) -> Any:
        """The tree's label or value for each row.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        check_input : bool
            Has no effect: the input is always checked.

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_outputs)
        """
        return mean_votes(self._fitted, X, self._options, False, LABELS if self._fitted.is_classifier else VALUES)

    @available_if(lambda self: self._fitted.is_classifier)
    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        """The class shares in each row's leaf.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        check_input : bool
            Has no effect: the input is always checked.

        Returns
        -------
        array of shape (n_samples, n_classes), or a list with one for each output
        """
        return mean_votes(self._fitted, X, self._options, False, SHARES)

    @available_if(lambda self: self._fitted.is_classifier)
    def predict_log_proba(self, X: Any) -> Any:
        """The natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes), or a list with one for each output
        """
        return mean_votes(self._fitted, X, self._options, False, LOG_SHARES)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier's tree, or the R² of a regressor's.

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

    def apply(self, X: Any, check_input: bool = True) -> Any:
        """The node that each row ends in.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        check_input : bool
            Has no effect: the input is always checked.

        Returns
        -------
        int32 array of shape (n_samples,)
        """
        return leaf_ids(self._fitted, X, self._options)[:, 0]

    def decision_path(self, X: Any, check_input: bool = True) -> csr_matrix:
        """Mark with a 1 each node that a row passes.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        check_input : bool
            Has no effect: the input is always checked.

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
        """
        return decision_path(self._fitted, X, self._options)[0]

    def get_depth(self) -> int:
        """The number of splits on the longest path."""
        return depth(self._fitted.model)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return len(self._fitted.model.leaf_rows.small)

    def to_text(
        self, feature_names: Sequence[str] | None = None, *, max_depth: int | None = 10, digits: int = 6
    ) -> str:
        """The tree's rules, one test or outcome a line.

        Parameters
        ----------
        feature_names : sequence of str, optional
            By default the training table's names, or else ``feature_0`` and so on.
        max_depth : int or None
            Nodes at this depth are shown as if they were leaves.
        digits : int
            Significant digits of thresholds and values. `tree_` has them exactly.

        Returns
        -------
        str
        """
        schema = self._fitted.schema
        check_scalar(digits, "digits", numbers.Integral, min_val=1, max_val=17)
        if max_depth is not None:
            check_scalar(max_depth, "max_depth", numbers.Integral, min_val=0)
        names = schema.names if feature_names is None else list(feature_names)
        if names is None:
            names = [f"feature_{feature}" for feature in range(schema.n_features)]
        if len(names) != schema.n_features:
            raise ValueError(f"feature_names has {len(names)} names, but the tree has {schema.n_features} features.")
        shown = self.tree_.max_depth if max_depth is None else max_depth
        return tree_text(self.tree_, schema, names, self._fitted.targets.classes, self._outcomes, shown, digits)

    def _with_rows(self) -> FittedForest:
        """As a part of another forest."""
        if self._bootstrap is None:
            raise ValueError(
                "This tree was pickled alone, without the record of its rows that a forest needs. Pickle its forest."
            )
        return replace(self._fitted, bootstraps=(self._bootstrap,))

    def _outcomes(self, nodes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        return NodeValues.of(self._fitted).outcomes(nodes)

    def _classes(self) -> list[np.ndarray]:
        if not self._fitted.is_classifier:
            raise AttributeError("A regressor's tree has no classes.")
        return self._fitted.targets.classes

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        attributes.pop("tree_", None)
        bootstrap = attributes.pop("_bootstrap", None)
        is_plain = bootstrap is not None and not any(isinstance(each, np.ndarray) for each in bootstrap.bagging)
        fitted = self._with_rows() if is_plain else self._fitted
        return attributes | {"_fitted": to_state(fitted), "_options": asdict(self._options)}

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        fitted, options = from_state(FittedForest, attributes["_fitted"]), RunOptions(**attributes["_options"])
        return attributes | {
            "_fitted": fitted.without_rows(),
            "_options": options,
            "_bootstrap": next(iter(fitted.bootstraps), None),
        }
