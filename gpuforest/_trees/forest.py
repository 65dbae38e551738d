"""A whole forest as plain arrays: the description that every export starts from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuforest_kernels.model.slicing import starts_of, unpack
from gpuforest_kernels.model.summary import summarise
from gpuforest_kernels.model.votes import leaf_votes
from gpuforest_kernels.objectives import Objective
from gpuforest_kernels.rules.node_word import input_in

from .._model import FittedForest
from .node_values import NodeValues
from .splits import TREE_LEAF, TREE_UNDEFINED, level_counts, level_sets, read_tests, spread


@dataclass(frozen=True, eq=False, repr=False)
class ForestArrays:
    """The nodes of all trees, one tree after another. Fields with no comment are those of `TreeArrays`.

    Surrogates are left out. What leaves predict is kept sparse, so the size does not grow as nodes x classes.
    """

    n_features: int
    n_classes: np.ndarray
    objective: Objective
    values_add_up: bool  # whether a split's value is the mean of its leaves', as it is not for medians or clipped ones
    classes: list[np.ndarray]  # each output's labels; empty for regression
    node_start: np.ndarray  # (trees + 1,)
    children_left: np.ndarray  # counted within the tree. The right child is the next node
    feature: np.ndarray
    threshold: np.ndarray  # counted from the column's origin
    is_fine: np.ndarray  # the training values on the two sides were too close for a float32 threshold
    missing_go_to_left: np.ndarray
    is_categorical: np.ndarray
    unseen_go_to_left: np.ndarray
    level_start: np.ndarray
    listed_levels: np.ndarray
    n_node_samples: np.ndarray
    weighted_n_node_samples: np.ndarray
    impurity: np.ndarray
    # A prediction is the mean over trees of the votes `vote_start[leaf]` to `vote_start[leaf + 1] - 1`. Each has a
    # value and a column: an output in regression, or else a class, numbered through all outputs.
    vote_start: np.ndarray
    vote_columns: np.ndarray
    vote_values: np.ndarray
    tree_values: Callable[[int], np.ndarray]  # a tree's `TreeArrays.value`, which is dense

    @property
    def n_trees(self) -> int:
        return len(self.node_start) - 1

    @property
    def n_columns(self) -> int:
        return int(self.n_classes.sum())

    def nodes(self, tree: int) -> slice:
        return slice(self.node_start[tree], self.node_start[tree + 1])

    def levels(self, tree: int) -> tuple[np.ndarray, np.ndarray]:
        """A tree's listed levels, and the node within it that lists each."""
        bounds = self.level_start[self.node_start[tree] : self.node_start[tree + 1] + 1]
        return self.listed_levels[bounds[0] : bounds[-1]], np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))

    def votes(self, tree: int, nodes: np.ndarray) -> np.ndarray:
        """The votes of some of a tree's nodes, of shape (nodes, columns). Splits have none."""
        nodes = nodes + self.node_start[tree]
        owners, places = spread(self.vote_start[nodes + 1] - self.vote_start[nodes])
        entries = self.vote_start[nodes][owners] + places
        votes = np.zeros((len(nodes), self.n_columns))
        votes[owners, self.vote_columns[entries]] = self.vote_values[entries]
        return votes

    def padded_votes(self, tree: int, nodes: np.ndarray) -> np.ndarray:
        """`votes` in the shape (nodes, outputs, most classes)."""
        votes = np.zeros((len(nodes), len(self.n_classes), self.n_classes.max()))
        votes[:, np.arange(votes.shape[2]) < self.n_classes[:, None]] = self.votes(tree, nodes)
        return votes


def describe_forest(fitted: FittedForest, hard: bool) -> ForestArrays:
    trees, n_nodes = fitted.trees, np.diff(fitted.trees.node_start)
    summary = summarise(unpack(fitted.model), fitted.task)
    feature, threshold, flags, keys = read_tests(trees, trees.nodes)
    is_split = feature != TREE_UNDEFINED
    # A tree of n nodes has (n - 1) / 2 splits.
    earlier_splits = np.repeat(starts_of(n_nodes // 2)[:-1], n_nodes)
    vote_start, columns, values = leaf_votes(trees, hard)
    return ForestArrays(
        n_features=trees.n_features,
        n_classes=np.maximum(np.diff(trees.class_start), 1).astype(np.intp),
        objective=fitted.objective,
        values_add_up=not len(fitted.model.node_values),
        classes=fitted.targets.classes,
        node_start=trees.node_start,
        children_left=np.where(is_split, 2 * (np.cumsum(is_split) - earlier_splits) - 1, TREE_LEAF),
        feature=feature,
        threshold=threshold,
        is_fine=input_in(trees, trees.nodes) > trees.n_features,
        n_node_samples=summary.rows,
        weighted_n_node_samples=summary.weights * np.repeat(fitted.weight_units(), n_nodes),
        impurity=fitted.loss_in_user_units(summary.losses / summary.weights / trees.n_outputs),
        vote_start=vote_start,
        vote_columns=columns,
        vote_values=np.ldexp(values, fitted.targets.exponent),
        tree_values=lambda tree: NodeValues.of(fitted.select(tree, tree + 1)).dense(),
        **level_sets(trees, level_counts(trees, feature), flags, keys),
    )
