"""One tree with the methods of an estimator."""

import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.utils import check_scalar
from sklearn.utils.metaestimators import available_if

from gpuforest_kernels.model.paths import depth, paths
from gpuforest_kernels.model.slicing import select

from .._analysis.impurity_importance import feature_importances
from .._fit.history import weight_unit
from .._fit.out_of_bag import OUT_OF_BAG
from .._predict.predicting import leaf_ids
from .arrays import TreeArrays, describe_tree, node_outcomes
from .text import tree_text

# No tree needs these, and a pickled one should not carry them.
OF_THE_FOREST = (*OUT_OF_BAG, "_round_weights", "_round_chances", "_round_extras")


def decision_path(state: dict[str, Any], X: Any) -> tuple[csr_matrix, np.ndarray]:
    """The nodes that each row passes, and the column at which each tree's nodes start."""
    trees, leaves = state["_model"].trees, leaf_ids(state, X, on_host=True)
    passed, starts = paths(state["_model"], leaves)
    indicator = csr_matrix((np.ones(len(passed), np.intp), passed, starts), shape=(len(leaves), len(trees.nodes)))
    return indicator, trees.node_start.copy()


class Tree:
    """One read-only tree of a forest. It stays as it is when the forest is fitted again.

    It takes the same tables as its forest, and predicts the same labels.

    Parameters
    ----------
    forest : fitted estimator
    index : int
    """

    def __init__(self, forest: Any, index: int) -> None:
        state = vars(forest)  # read once, since another thread may refit the forest
        index = range(state["_model"].trees.n_trees)[index]
        # A forest of this tree alone reads tables, picks a device and finds labels just as the whole one does.
        self._forest = object.__new__(type(forest))
        attributes = vars(self._forest)
        attributes.update(state, _model=select(state["_model"], index, index + 1), voting="soft")
        self._weight_unit = weight_unit(state, index)
        for name in OF_THE_FOREST:
            attributes.pop(name, None)

    def __repr__(self) -> str:
        return f"Tree(depth={self.get_depth()}, n_leaves={self.get_n_leaves()})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tree_"}

    @cached_property
    def tree_(self) -> TreeArrays:
        """The nodes as arrays, under scikit-learn's names and in the units of X and y."""
        forest = self._forest
        return describe_tree(forest._model, forest._schema, forest._entropy, forest._target_exponent, self._weight_unit)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of the tree's decrease in impurity."""
        return feature_importances(self._forest._model, self._forest._entropy)

    @property
    def classes_(self) -> Any:
        """The forest's class labels."""
        return self._forest.classes_

    @property
    def n_classes_(self) -> Any:
        """The forest's number of classes."""
        return self._forest.n_classes_

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return self._forest._model.trees.n_features

    @property
    def n_outputs_(self) -> int:
        """The number of outputs."""
        return self._forest._model.trees.n_outputs

    def predict(self, X: Any) -> Any:
        """The tree's label or value for each row.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._forest.predict(X)

    @available_if(lambda self: self._forest._classifies)
    def predict_proba(self, X: Any) -> Any:
        """The class shares in each row's leaf.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes), or a list with one for each output
        """
        return self._forest.predict_proba(X)

    def apply(self, X: Any) -> Any:
        """The node that each row ends in.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        int32 array of shape (n_samples,)
        """
        return self._forest.apply(X)[:, 0]

    def decision_path(self, X: Any) -> csr_matrix:
        """Mark with a 1 each node that a row passes.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        scipy.sparse.csr_matrix of shape (n_samples, n_nodes)
        """
        return self._forest.decision_path(X)[0]

    def get_depth(self) -> int:
        """The number of splits on the longest path."""
        return depth(self._forest._model)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return len(self._forest._model.leaf_rows.small)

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
        schema = self._forest._schema
        check_scalar(digits, "digits", numbers.Integral, min_val=1, max_val=17)
        if max_depth is not None:
            check_scalar(max_depth, "max_depth", numbers.Integral, min_val=0)
        names = schema.names if feature_names is None else list(feature_names)
        if names is None:
            names = [f"feature_{feature}" for feature in range(schema.n_features)]
        if len(names) != schema.n_features:
            raise ValueError(f"feature_names has {len(names)} names, but the tree has {schema.n_features} features.")
        classes = getattr(self, "classes_", [])
        shown = self.tree_.max_depth if max_depth is None else max_depth
        classes = classes if isinstance(classes, list) else [classes]
        return tree_text(self.tree_, schema, names, classes, self._outcomes, shown, digits)

    def _outcomes(self, nodes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        return node_outcomes(self._forest._model, self._forest._target_exponent, nodes)
