"""One tree as plain arrays in the user's units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Trees
from gpuforest_kernels.model.check import checked_model, model_arrays
from gpuforest_kernels.model.paths import depth
from gpuforest_kernels.model.slicing import starts_of, unpack
from gpuforest_kernels.model.summary import Task, summarise
from gpuforest_kernels.objectives import OBJECTIVES

from .._execution import RunOptions
from .._inputs import Schema
from .._model import FittedForest
from .._model.state import from_state, to_state
from .._predict.predicting import leaf_ids
from .._storage.pickles import Stored
from .node_values import NodeValues
from .splits import TREE_LEAF, TREE_UNDEFINED, level_counts, level_sets, read_lists, read_tests


@dataclass(frozen=True, eq=False, repr=False)
class TreeArrays(Stored):
    """A tree's nodes, in breadth-first order, under scikit-learn's names. The arrays are read-only.

    The thresholds give the forest's own routing for every value that float64 holds. The forest also tells apart
    integers beyond 2**53, and times down to nanoseconds, which one float64 threshold may not. A node's statistics count
    the training rows as growth sent them, which is without surrogates.

    Attributes
    ----------
    node_count, n_leaves, max_depth, n_features, n_outputs : int
    n_classes : ndarray of shape (n_outputs,)
        All ones for regression.
    children_left, children_right : ndarray of shape (node_count,)
        -1 at a leaf.
    feature : ndarray of shape (node_count,)
        -2 at a leaf.
    threshold : ndarray of shape (node_count,)
        A row goes left if ``x <= threshold``, compared as float64. Dates and durations count in seconds, dates from
        1970 in UTC. -2 at a leaf, and NaN at a categorical split.
    missing_go_to_left : ndarray of shape (node_count,)
        Where a row goes that lacks the feature, and for which no surrogate decides.
    n_node_samples, weighted_n_node_samples : ndarray of shape (node_count,)
        The distinct in-bag rows that reached the node, and their weight, which includes repeats in the bootstrap.
    impurity : ndarray of shape (node_count,)
        Gini impurity, entropy in bits, variance, mean absolute error or half the mean Poisson deviance, averaged over
        the outputs.
    value : ndarray of shape (node_count, n_outputs, max(n_classes))
        Class shares, or mean or median targets. Monotonic constraints clip them.
    is_categorical, unseen_go_to_left : ndarray of shape (node_count,)
        Whether the node splits on a set of levels, and where a level goes that is not listed for it.
    level_start, listed_levels : ndarray
        ``listed_levels[level_start[node]:level_start[node + 1]]`` are the levels that go the other way, as places in
        ``levels[feature[node]]``. `left_levels` gives the outcome.
    levels : dict
        The levels of each categorical feature that the tree uses.
    surrogate_feature, surrogate_threshold, surrogate_reversed : ndarray of shape (node_count, max_surrogates)
        Surrogate splits, best first, with -2 for none. A reversed one sends ``x <= threshold`` right.
    surrogate_level_start, surrogate_levels, surrogate_levels_go_to_left : ndarray
        The levels that each categorical surrogate decides, indexed by ``node * max_surrogates + rank``.
    """

    node_count: int
    n_leaves: int
    max_depth: int
    n_features: int
    n_outputs: int
    n_classes: np.ndarray
    children_left: np.ndarray
    children_right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_go_to_left: np.ndarray
    n_node_samples: np.ndarray
    weighted_n_node_samples: np.ndarray
    impurity: np.ndarray
    is_categorical: np.ndarray
    unseen_go_to_left: np.ndarray
    level_start: np.ndarray
    listed_levels: np.ndarray
    levels: dict[int, np.ndarray]
    surrogate_feature: np.ndarray
    surrogate_threshold: np.ndarray
    surrogate_reversed: np.ndarray
    surrogate_level_start: np.ndarray
    surrogate_levels: np.ndarray
    surrogate_levels_go_to_left: np.ndarray
    _values: NodeValues
    _fitted: FittedForest | None = None  # a pickle from format 1 or 2 lacks it

    def __post_init__(self) -> None:
        for array in (*vars(self).values(), *self.levels.values()):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def __repr__(self) -> str:
        return f"TreeArrays(node_count={self.node_count}, max_depth={self.max_depth})"

    @cached_property
    def value(self) -> np.ndarray:
        """Made on first use, because with many classes it is far larger than the rest."""
        value = self._values.dense()
        value.flags.writeable = False
        return value

    @property
    def max_n_classes(self) -> int:
        """The length of the last axis of `value`."""
        return int(self.n_classes.max())

    def apply(self, X: Any) -> Any:
        """The node that each row ends in.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        int32 array of shape (n_samples,)
        """
        if self._fitted is None:
            raise ValueError("These arrays were pickled by a version that kept no columns with them. Use their tree.")
        return leaf_ids(self._fitted, X, RunOptions())[:, 0]

    def compute_feature_importances(self, normalize: bool = True) -> np.ndarray:
        """Each feature's decrease in impurity, weighted by the nodes' shares of the tree.

        Parameters
        ----------
        normalize : bool
            Whether to scale them to sum to 1.

        Returns
        -------
        array of shape (n_features,)
        """
        (model, objective, exponent), is_split = self._values, self.feature != TREE_UNDEFINED
        summary = summarise(unpack(model), Task(objective, self.n_outputs, model.trees.n_classes))
        gains = np.bincount(self.feature[is_split], summary.gains[is_split], self.n_features)
        if normalize:
            return gains / (gains.sum() or 1.0)
        return np.ldexp(gains / summary.weights[0] / self.n_outputs, objective.degree * exponent)

    def left_levels(self, node: int) -> np.ndarray:
        """The levels that a categorical split sends left. All others of ``levels[feature[node]]`` go right.

        Parameters
        ----------
        node : int
            A node for which `is_categorical` is true.

        Returns
        -------
        array
        """
        node = range(self.node_count)[node]
        if not self.is_categorical[node]:
            raise ValueError(f"Node {node} does not split on a categorical feature.")
        levels = self.levels[self.feature[node]]
        left = np.full(len(levels), self.unseen_go_to_left[node], bool)
        left[self.listed_levels[self.level_start[node] : self.level_start[node + 1]]] ^= True
        return levels[left]

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        model, objective, exponent = self._values
        values = {"arrays": model_arrays(model), "objective": objective.name, "exponent": exponent}
        return attributes | {"_values": values, "_fitted": self._fitted and to_state(self._fitted)}

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        values = attributes["_values"]
        model, objective = checked_model(values["arrays"]), OBJECTIVES[values["objective"]]
        fitted = attributes.get("_fitted") and from_state(FittedForest, attributes["_fitted"])
        return attributes | {"_values": NodeValues(model, objective, values["exponent"]), "_fitted": fitted}


def describe_tree(fitted: FittedForest, weight_unit: float) -> TreeArrays:
    """Describe a forest's only tree."""
    model, schema, trees, grown = fitted.model, fitted.schema, fitted.trees, unpack(fitted.model)
    summary = summarise(grown, fitted.task)
    feature, threshold, flags, keys = read_tests(trees, trees.nodes)
    is_split = feature != TREE_UNDEFINED
    left = np.where(is_split, 2 * np.cumsum(is_split) - 1, TREE_LEAF)
    surrogates = _surrogates(trees, schema, is_split)
    used = np.unique(np.append(feature, surrogates["surrogate_feature"]))
    return TreeArrays(
        node_count=len(left),
        n_leaves=len(grown.leaf_rows),
        max_depth=depth(model),
        n_features=trees.n_features,
        n_outputs=trees.n_outputs,
        n_classes=np.maximum(np.diff(trees.class_start), 1).astype(np.intp),
        children_left=left,
        children_right=left + is_split,
        feature=feature,
        threshold=in_user_units(schema, feature, threshold),
        n_node_samples=summary.rows.astype(np.intp),
        weighted_n_node_samples=summary.weights * float(weight_unit),
        impurity=fitted.loss_in_user_units(summary.losses / summary.weights / trees.n_outputs),
        _values=NodeValues.of(fitted),
        _fitted=fitted,
        levels={index: schema.levels(index) for index in used[level_counts(trees, used) > 0].tolist()},
        **level_sets(trees, level_counts(trees, feature), flags, keys),
        **surrogates,
    )


def in_user_units(schema: Schema, feature: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """Adding a column's origin must round down, or the value on the right of the split could pass the test."""
    origin = schema.to_user_units(np.maximum(feature, 0), 0.0)
    shifted = threshold + origin
    rounded_up = shifted - origin > threshold
    shifted[rounded_up] = np.nextafter(shifted[rounded_up], -np.inf)
    return np.where(feature == TREE_UNDEFINED, threshold, shifted)


def _surrogates(trees: Trees, schema: Schema, is_split: np.ndarray) -> dict[str, Any]:
    words = np.zeros((len(is_split), trees.max_surrogates), np.uint64)
    words[is_split] = trees.surrogates.reshape(np.count_nonzero(is_split), trees.max_surrogates)
    feature, threshold, flags, keys = read_tests(trees, words)
    listed = np.flatnonzero(level_counts(trees, feature))
    entries, owners = read_lists(trees.surrogate_lists, keys.ravel()[listed])
    return {
        "surrogate_feature": feature,
        "surrogate_threshold": in_user_units(schema, feature, threshold),
        "surrogate_reversed": flags,
        "surrogate_level_start": starts_of(np.bincount(listed[owners], minlength=words.size)),
        "surrogate_levels": entries >> 1,
        "surrogate_levels_go_to_left": entries & 1 == 0,
    }
