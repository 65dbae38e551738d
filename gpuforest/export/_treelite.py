"""A forest as a Treelite model."""

import json
from typing import Any

import numpy as np

from .._trees.forest import ForestArrays
from ._maps import KEY, rounded
from ._source import check_sums, import_extra, read_forest

# Treelite's TreeNodeType and Operator.
LEAF, NUMERICAL_TEST, CATEGORICAL_TEST = 0, 1, 2
NO_OPERATOR, LESS_OR_EQUAL = 0, 3


def to_treelite(forest: Any, *, dtype: Any = np.float64) -> Any:
    """The forest as a Treelite model. Needs the extra `treelite`.

    Parameters
    ----------
    forest : fitted classifier or regressor
    dtype : float64 or float32
        The type of the input, thresholds, leaves and predictions.

    Returns
    -------
    treelite.Model
        ``treelite.gtil.predict`` gives an array of shape (rows, outputs, most classes), whose last axis has length 1
        for a regressor.

    Raises
    ------
    ValueError
        If the format cannot express the forest.

    Notes
    -----
    Nodes keep their numbers. A leaf of one class takes no room for the others, but any other leaf stores every class.
    """
    import_extra("treelite")
    arrays, maps, dtype = read_forest(forest, "Treelite", dtype)
    check_sums(arrays, "Treelite", dtype)
    # The builder takes a call for each node. So it makes trees of one leaf, whose arrays are then replaced whole.
    model = _placeholder(arrays, dtype, {KEY: json.dumps(maps)})
    for tree in range(arrays.n_trees):
        accessor = model.get_tree_accessor(tree)
        for name, values in (_tests(arrays, tree, dtype) | _leaves(arrays, tree, dtype)).items():
            accessor.set_field(name, values)
    return model


def _placeholder(arrays: ForestArrays, dtype: np.dtype, attributes: dict[str, str]) -> Any:
    from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

    n_outputs, most_classes, n_trees = len(arrays.n_classes), int(arrays.n_classes.max()), arrays.n_trees
    zeros = [0.0] * (n_outputs * most_classes)
    builder = ModelBuilder(
        threshold_type=dtype.name,
        leaf_output_type=dtype.name,
        metadata=Metadata(
            num_feature=arrays.n_features,
            task_type="kMultiClf" if most_classes > 1 else "kRegressor",
            average_tree_output=True,
            num_target=n_outputs,
            num_class=arrays.n_classes.tolist(),
            leaf_vector_shape=(n_outputs, most_classes),
        ),
        # -1 stands for all outputs, or all classes.
        tree_annotation=TreeAnnotation(n_trees, [-(n_outputs > 1)] * n_trees, [-(most_classes > 1)] * n_trees),
        postprocessor=PostProcessorFunc("identity_multiclass" if most_classes > 1 else "identity"),
        base_scores=zeros,
        attributes=attributes,
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(zeros if len(zeros) > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _tests(arrays: ForestArrays, tree: int, dtype: np.dtype) -> dict[str, np.ndarray]:
    nodes = arrays.nodes(tree)
    left, is_categorical = arrays.children_left[nodes], arrays.is_categorical[nodes]
    is_split, everywhere = left >= 0, np.ones(len(left), np.uint8)
    is_numeric = is_split & ~is_categorical
    bounds = (arrays.level_start[nodes.start : nodes.stop + 1] - arrays.level_start[nodes.start]).astype(np.uint64)
    return {
        "num_nodes": np.array([len(left)], np.int32),
        "has_categorical_split": np.array([is_categorical.any()], np.uint8),
        "node_type": np.select([is_numeric, is_categorical], [NUMERICAL_TEST, CATEGORICAL_TEST], LEAF).astype(np.int8),
        "cleft": left.astype(np.int32),
        "cright": (left + is_split).astype(np.int32),
        "split_index": np.maximum(arrays.feature[nodes], -1).astype(np.int32),
        "default_left": arrays.missing_go_to_left[nodes],
        # Rounding down keeps every value of `dtype` on its side.
        "threshold": rounded(np.where(is_numeric, arrays.threshold[nodes], 0.0), dtype, -np.inf),
        "cmp": np.where(is_numeric, LESS_OR_EQUAL, NO_OPERATOR).astype(np.int8),
        "category_list_right_child": arrays.unseen_go_to_left[nodes],
        "category_list": arrays.levels(tree)[0].astype(np.uint32),
        "category_list_begin": bounds[:-1],
        "category_list_end": bounds[1:],
        "data_count": arrays.n_node_samples[nodes].astype(np.uint64),
        "data_count_present": everywhere,
        "sum_hess": arrays.weighted_n_node_samples[nodes],
        "sum_hess_present": everywhere,
    }


def _leaves(arrays: ForestArrays, tree: int, dtype: np.dtype) -> dict[str, np.ndarray]:
    nodes, width = arrays.nodes(tree), len(arrays.n_classes) * int(arrays.n_classes.max())
    bounds = arrays.vote_start[nodes.start : nodes.stop + 1]
    n_votes = np.diff(bounds)
    values, begin, vectors = np.zeros(len(n_votes), dtype), np.zeros(len(n_votes), np.uint64), np.zeros(0)
    if width == 1:
        values[n_votes > 0] = arrays.vote_values[bounds[0] : bounds[-1]]
    else:
        # A leaf's vector is any span of one array. Leaves of a single class share a run of zeros with a 1 in its
        # middle, so only mixed leaves take room for every class.
        pure, mixed = np.flatnonzero(n_votes == 1), np.flatnonzero(n_votes > 1)
        shared = np.arange(2 * width - 1 if len(pure) else 0) == width - 1
        vectors = np.append(shared, arrays.padded_votes(tree, mixed))
        begin[pure] = width - 1 - arrays.vote_columns[bounds[pure]]
        begin[mixed] = len(shared) + width * np.arange(len(mixed))
    return {
        "leaf_value": values,
        "leaf_vector": vectors.astype(dtype),
        "leaf_vector_begin": begin,
        "leaf_vector_end": begin + (n_votes > 0) * np.uint64(width if width > 1 else 0),
    }
