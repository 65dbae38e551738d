"""A forest as a fitted scikit-learn forest."""

import copy
import json
import warnings
from typing import Any

import numpy as np
from scipy.special import entr, kl_div

from gpuforest_kernels.objectives import Objective

from .._parameters import is_integer
from .._trees.forest import ForestArrays
from .._trees.splits import TREE_UNDEFINED
from ._copying import ThresholdTree, threshold_trees
from ._maps import ATTRIBUTE
from ._sharing import SharingTree, sharing_tree
from ._source import read_forest

# These describe a run of `fit`, whose results the export does not have.
NOT_COPIED = ("n_estimators", "oob_score", "warm_start", "categorical_features")


def to_sklearn(forest: Any, *, max_added_nodes: int = 1_000_000) -> Any:
    """The forest as scikit-learn's estimator of the same name, which can be unpickled without gpuforest.

    Parameters
    ----------
    forest : fitted classifier or regressor
    max_added_nodes : int
        Categorical splits become thresholds, with copies of their subtrees. If the copies would add more nodes than
        this, the thresholds share the subtrees instead, and a warning says which tools cannot read such trees. 0
        shares them with no warning.

    Returns
    -------
    fitted scikit-learn forest
        Like all of them, it reads float32 and refuses infinities.

    Raises
    ------
    ValueError
        If the format cannot express the forest.

    Notes
    -----
    The result has the forest's parameters and labels, but no out-of-bag results or `estimators_samples_`. It stores
    every class at every node. If every column held plain numbers, it has `feature_names_in_` and takes the frame
    itself.

    A categorical split becomes thresholds on the level's number, which find the run of consecutive levels that a row is
    in. Each run gets a copy of the subtree on its side. Predictions stay the same, but `apply` and
    `feature_importances_` describe the copies. Copies multiply along a path, so deep trees on many categorical columns
    grow large.

    Trees that share their subtrees instead grow by at most a node for each run. Their `apply` and
    `feature_importances_` are the forest's, and `decision_path` has the forest's nodes first. Tools that walk every
    path may never finish on them: `export_text`, `plot_tree`, SHAP, and `partial_dependence` unless it has
    `method="brute"`. Use the forest's own `explain` and `partial_dependence`, or a tree's `to_text`.
    """
    from sklearn import ensemble

    arrays, maps, _ = read_forest(forest, "scikit-learn", np.float32)
    family = "ExtraTrees" if forest._random_cuts else "RandomForest"
    result = getattr(ensemble, family + ("Classifier" if arrays.classes else "Regressor"))(arrays.n_trees)
    result.set_params(**{name: getattr(forest, name) for name in result.get_params() if name not in NOT_COPIED})
    result.set_params(**_translated(forest))
    result.estimator_, result.estimators_ = result.estimator, []
    numbered = [np.arange(len(labels), dtype=np.float64) for labels in arrays.classes]
    copied = threshold_trees(arrays, max_added_nodes)
    if copied is None and max_added_nodes:
        warnings.warn(
            f"Copying subtrees for the categorical splits would add over {max_added_nodes:,} nodes, so these trees "
            "share them. The model predicts as the forest does, but tools that walk every path, such as export_text "
            "and SHAP, may never finish on it. To silence this, set max_added_nodes=0.",
            stacklevel=2,
        )
    for index in range(arrays.n_trees):
        estimator = type(result.estimator)(**{name: getattr(result, name) for name in result.estimator_params})
        estimator.tree_ = _with_copies(arrays, index, copied[index]) if copied else _with_sharing(arrays, index)
        _set_shapes(estimator, arrays, numbered)
        result.estimators_.append(estimator)
    # scikit-learn predicts the labels of all outputs in the type of the first.
    same_kind = len({labels.dtype.kind for labels in arrays.classes}) == 1
    label_type = np.result_type(*arrays.classes) if same_kind else object
    _set_shapes(result, arrays, [labels.astype(label_type) for labels in arrays.classes])
    # With names it asks for a frame, which it can read only if no column needs `to_matrix`.
    columns = maps["columns"]
    if hasattr(forest, "feature_names_in_") and all(c["kind"] == "numbers" and not c["levels"] for c in columns):
        result.feature_names_in_ = forest.feature_names_in_.copy()
    setattr(result, ATTRIBUTE, json.dumps(maps))
    return result


def _translated(forest: Any) -> dict[str, Any]:
    """The parameters that can have values which scikit-learn would refuse, if the export were fitted again."""
    seed, draws = forest.random_state, forest.max_samples
    is_usable = isinstance(seed, np.random.RandomState) or (is_integer(seed) and seed < 2**32)
    return {
        "random_state": seed if is_usable else None,
        "max_samples": None if isinstance(draws, str | dict) else draws,
        "monotonic_cst": copy.copy(forest._fitted.directions),
    }


def _set_shapes(estimator: Any, arrays: ForestArrays, classes: list[np.ndarray]) -> None:
    estimator.n_features_in_, estimator.n_outputs_ = arrays.n_features, len(arrays.n_classes)
    estimator.is_categorical_ = None
    if len(classes) == 1:
        estimator.classes_, estimator.n_classes_ = classes[0], len(classes[0])
    elif classes:
        estimator.classes_, estimator.n_classes_ = classes, arrays.n_classes.tolist()


def _with_copies(arrays: ForestArrays, index: int, tree: ThresholdTree) -> Any:
    own = arrays.nodes(index)
    rows, weights = arrays.n_node_samples[own], arrays.weighted_n_node_samples[own]
    values, impurity = arrays.tree_values(index), arrays.impurity[own]
    if arrays.is_categorical[own].any():
        rows, weights = np.ceil(tree.shared_out(rows)), tree.shared_out(weights)
        values, impurity = values[tree.source], impurity[tree.source]
        if arrays.values_add_up:
            values, impurity = _pooled(tree, weights, values, impurity, arrays.objective)
    return _tree(arrays, index, tree, values, impurity=impurity, n_node_samples=rows, weighted_n_node_samples=weights)


def _with_sharing(arrays: ForestArrays, index: int) -> Any:
    tree, names = sharing_tree(arrays, index), ("impurity", "n_node_samples", "weighted_n_node_samples")
    fields = {name: getattr(arrays, name)[arrays.nodes(index)][tree.source] for name in names}
    fields["impurity"][tree.first_funnel :] = 0
    for field in fields.values():
        field[-1] = 0
    return _tree(arrays, index, tree, arrays.tree_values(index)[tree.source], **fields)


def _tree(
    arrays: ForestArrays, index: int, tree: ThresholdTree | SharingTree, values: np.ndarray, **fields: np.ndarray
) -> Any:
    from sklearn.tree._tree import NODE_DTYPE, Tree

    # With hard voting, a leaf's vote is not its class shares.
    leaves = np.flatnonzero(tree.feature == TREE_UNDEFINED)
    values[leaves] = arrays.padded_votes(index, tree.source[leaves])
    nodes = np.zeros(len(tree.source), NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = tree.children
    nodes["feature"], nodes["threshold"] = tree.feature, tree.threshold
    nodes["missing_go_to_left"] = tree.missing_go_to_left
    for name, field in fields.items():
        nodes[name] = field
    shape = [arrays.n_features, arrays.n_classes, len(arrays.n_classes)]
    if "split_kind" in NODE_DTYPE.names:  # from scikit-learn 1.10: -1 marks a leaf, and a feature with no categories
        nodes["split_kind"][leaves] = -1
        shape.append(np.full(arrays.n_features, -1))
    # Unpickling is scikit-learn's only way to make a tree from arrays.
    result = Tree(*shape)
    result.__setstate__({"max_depth": tree.depth(), "node_count": len(nodes), "nodes": nodes, "values": values})
    return result


def _pooled(
    tree: ThresholdTree, weights: np.ndarray, values: np.ndarray, impurity: np.ndarray, objective: Objective
) -> tuple[np.ndarray, np.ndarray]:
    """The value and impurity of every node, from those of the leaves."""
    shares, n_outputs = (weights / weights[0])[:, None, None], values.shape[1]
    means = tree.summed_up(shares * values) / shares
    if objective.name == "entropy":
        return means, entr(means).sum(axis=(1, 2)) / (np.log(2) * n_outputs)
    # Gini impurity and squared error are both variances. Distances from the root's mean keep the digits.
    parts = kl_div(means, means[0]) if objective.name == "poisson" else np.square(means - means[0])
    distances = parts.sum(axis=(1, 2)) / n_outputs
    return means, np.maximum(tree.summed_up(weights * (impurity + distances)) / weights - distances, 0.0)
