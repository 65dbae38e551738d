"""A forest as the dict of trees that shap.TreeExplainer takes."""

import json
from typing import Any

import numpy as np

from ._maps import KEY
from ._source import read_forest
from ._thresholds import MAX_ADDED_NODES, threshold_trees


class CopiedOnRead(dict[str, np.ndarray]):
    """An explainer with background data overwrites the node weights that it reads, which would spoil the next one."""

    def __getitem__(self, name: str) -> np.ndarray:
        return super().__getitem__(name).copy()


def to_shap(forest: Any, *, max_added_nodes: int = MAX_ADDED_NODES) -> dict[str, Any]:
    """The forest as a model for ``shap.TreeExplainer``, which the extra `shap` installs.

    Parameters
    ----------
    forest : fitted classifier or regressor
    max_added_nodes : int
        The most nodes that rewriting categorical splits as thresholds may add.

    Returns
    -------
    dict
        It reads float64. Its SHAP values and expected value add up to `predict_proba`, with the classes of all outputs
        side by side, or to a regressor's `predict`.

    Raises
    ------
    ValueError
        If the format cannot express the forest.
    """
    arrays, maps, _ = read_forest(forest, "SHAP", np.float64)
    trees = []
    for index, tree in enumerate(threshold_trees(arrays, "SHAP", max_added_nodes)):
        left, right = tree.children()
        trees.append(
            CopiedOnRead(
                children_left=left.astype(np.int32),
                children_right=right.astype(np.int32),
                children_default=np.where(tree.missing_go_to_left, left, right).astype(np.int32),
                features=tree.feature.astype(np.int32),
                thresholds=tree.threshold,
                # SHAP adds the trees up, and works out the values of splits from those of leaves.
                values=arrays.votes(index, tree.source) / arrays.n_trees,
                node_sample_weight=tree.shared_out(arrays.weighted_n_node_samples[arrays.nodes(index)]),
            )
        )
    return {
        "trees": trees,
        "input_dtype": np.float64,
        "internal_dtype": np.float64,
        "tree_output": "probability" if arrays.classes else "raw_value",
        "objective": None if arrays.classes else "squared_error",
        KEY: json.dumps(maps),
    }
