"""A forest as the trees that shap.TreeExplainer takes."""

import dataclasses
import json
from functools import partial
from typing import Any

import numpy as np

from gpuforest_kernels.jit.threads import spans

from .._storage.migration import former_name
from .._storage.pickles import Stored
from .._trees.forest import ForestArrays
from ._copying import ThresholdTree, threshold_trees
from ._maps import ATTRIBUTE, KEY
from ._source import import_extra, read_forest

# SHAP sends x left if bit x - 1 of a mask is set, and passes the mask through float32, which has 24 bits. So with
# masks an unseen level is 1, and the others start at 2.
FIRST_MASKED_LEVEL, MOST_MASKED_LEVELS = 2, 23
# With this many features on a path, SHAP's values miss the prediction by about 1e-6 of its range. With 60, by 1e-2.
MOST_PATH_FEATURES = 48
PATH_CELLS = 1 << 20

__getattr__ = partial(former_name, __name__)


class ShapTree(Stored, dict[str, np.ndarray]):
    """One of the trees that `to_shap` gives: a dict of arrays, which hands out copies.

    An explainer with background data overwrites the node weights that it reads, which would spoil the next one.
    """

    def __getitem__(self, name: str) -> np.ndarray:
        return super().__getitem__(name).copy()


class MaskedTrees(Stored, list[Any]):
    """What `to_shap` gives with level masks: a list of SHAP's own trees, which also holds the maps."""


def to_shap(forest: Any, *, level_masks: bool = True, max_added_nodes: int = 10_000_000) -> Any:
    """The forest as a model for ``shap.TreeExplainer``, which the extra `shap` installs.

    For the SHAP values themselves, the forest's `explain` is much faster, and takes forests that this refuses.

    Parameters
    ----------
    forest : fitted classifier or regressor
    level_masks : bool
        Keep splits on columns of up to 23 levels as bit masks, instead of rewriting them as thresholds.
    max_added_nodes : int
        The most nodes that rewriting categorical splits as thresholds may add.

    Returns
    -------
    dict, or a list if it has masks
        It reads float64. Its SHAP values and expected value add up to `predict_proba`, with the classes of all outputs
        side by side, or to a regressor's `predict`.

    Raises
    ------
    ValueError
        If the format cannot express the forest, or its trees are so deep that SHAP's values would not add up.

    Notes
    -----
    Always make the input with `to_matrix` from this export, since masks number the levels from 2.

    Categorical splits without a mask are rewritten with copies of their subtrees, as in `to_sklearn`. A leaf's weight
    is divided evenly among its copies, so values without background data still add up, but are shared out differently
    from the forest's. With background data they are the forest's.

    With background data, SHAP 0.51 rounds thresholds and leaves to float32, and numbers nodes in 16 bits. Give it none
    if an exported tree has over 32,767 nodes. The export is refused if a path passes more than 48 features, or more
    than 32 that repeat.
    """
    arrays, maps, _ = read_forest(forest, "SHAP", np.float64)
    n_levels = np.array([len(column["levels"] or ()) for column in maps["columns"]])
    is_masked = arrays.is_categorical & (n_levels[np.maximum(arrays.feature, 0)] <= MOST_MASKED_LEVELS)
    if is_masked.any() and level_masks:
        return _with_masks(arrays, is_masked, maps, max_added_nodes)
    remedy = " Try level_masks=True." if is_masked.any() else ""
    trees = _rewritten(arrays, max_added_nodes, remedy)
    return {
        "trees": [_tree(arrays, index, tree) for index, tree in enumerate(trees)],
        "input_dtype": np.float64,
        "internal_dtype": np.float64,
        "tree_output": "probability" if arrays.classes else "raw_value",
        "objective": None if arrays.classes else "squared_error",
        KEY: json.dumps(maps),
    }


def _rewritten(arrays: ForestArrays, max_added_nodes: int, remedy: str = "") -> list[ThresholdTree]:
    if (trees := threshold_trees(arrays, max_added_nodes)) is None:
        raise ValueError(
            f"SHAP cannot express these splits on sets of levels, and rewriting them as thresholds would add over "
            f"{max_added_nodes:,} nodes. Use forest.explain(X), which reads them as they are.{remedy}"
        )
    if any(map(_is_too_deep, trees)):
        raise ValueError(
            "SHAP's own algorithm loses its digits on paths through as many features as this forest has, so its values "
            "would not add up to the prediction. Use forest.explain(X), which is exact at any depth."
        )
    return trees


def _is_too_deep(tree: ThresholdTree) -> bool:
    """SHAP's rounding error about doubles with each feature on a path, and grows more slowly as they repeat."""
    if (depth := tree.depth()) <= MOST_PATH_FEATURES:
        return False
    splits, leaves = np.flatnonzero(tree.is_split), np.flatnonzero(~tree.is_split)
    # The deepest leaves come first, since they most often settle it.
    for first, end in reversed(spans(len(leaves), PATH_CELLS // depth)):
        nodes, features = leaves[first:end], np.full((end - first, depth + 1), -1)
        for step in range(depth):
            parents = splits[np.maximum(nodes - 1, 0) // 2]
            features[:, step], nodes = np.where(nodes > 0, tree.feature[parents], -1), parents
        n_distinct = np.count_nonzero(np.diff(np.sort(features)), axis=1)
        n_repeats = np.count_nonzero(features >= 0, axis=1) - n_distinct
        if (n_distinct + np.minimum(n_repeats, n_distinct) / 2 > MOST_PATH_FEATURES).any():
            return True
    return False


def _tree(arrays: ForestArrays, index: int, tree: ThresholdTree) -> ShapTree:
    left, right = tree.children
    return ShapTree(
        children_left=left.astype(np.int32),
        children_right=right.astype(np.int32),
        children_default=np.where(tree.missing_go_to_left, left, right).astype(np.int32),
        features=tree.feature.astype(np.int32),
        thresholds=tree.threshold,
        # SHAP adds the trees up, and works out the values of splits from those of leaves.
        values=arrays.votes(index, tree.source) / arrays.n_trees,
        node_sample_weight=tree.shared_out(arrays.weighted_n_node_samples[arrays.nodes(index)]),
    )


def _with_masks(arrays: ForestArrays, is_masked: np.ndarray, maps: dict[str, Any], max_added_nodes: int) -> MaskedTrees:
    single_tree = import_extra("shap").explainers._tree.SingleTree
    owners = np.repeat(np.arange(len(is_masked)), np.diff(arrays.level_start))
    bits = 2.0 ** (np.where(is_masked[owners], arrays.listed_levels, 0) + FIRST_MASKED_LEVEL - 1)
    listed = np.bincount(owners, bits, len(is_masked))
    masks = np.where(arrays.unseen_go_to_left, 2 ** (MOST_MASKED_LEVELS + 1) - 1 - listed, listed)
    # To the rewriting, a mask is a threshold like any other.
    arrays = dataclasses.replace(
        arrays,
        is_categorical=arrays.is_categorical & ~is_masked,
        threshold=np.where(is_masked, masks, arrays.threshold),
    )
    result = MaskedTrees()
    for index, tree in enumerate(_rewritten(arrays, max_added_nodes)):
        sources = arrays.node_start[index] + tree.source
        result.append(single_tree(_tree(arrays, index, tree)))
        result[-1].thresholds[arrays.is_categorical[sources]] += FIRST_MASKED_LEVEL
        result[-1].threshold_types[:] = is_masked[sources]
    setattr(result, ATTRIBUTE, json.dumps(maps | {"first_level": FIRST_MASKED_LEVEL}))
    return result
