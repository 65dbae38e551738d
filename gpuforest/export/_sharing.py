"""Splits on sets of levels as thresholds that share their subtrees, for readers that follow one path at a time.

A split becomes a binary search for the level's run, and all the runs on one side lead to the same child. So the tree
grows only with its cuts, and the forest's nodes keep their numbers. The new nodes come after them:

    the split's other cuts
    two funnels for a split of several cuts: nodes that send all their rows left, to one of its children
    one leaf that no row reaches, on the right of every funnel

scikit-learn's importances subtract a node's impurity once for each link to it. Funnels have none, so they take the
repeated links, and the importances stay those of the forest.
"""

from typing import NamedTuple

import numpy as np

from .._trees.forest import ForestArrays
from .._trees.splits import TREE_LEAF, TREE_UNDEFINED
from ._cuts import N_PLACES, find_cuts, threshold_before


class SharingTree(NamedTuple):
    source: np.ndarray  # the node of the forest's tree that each stands for
    feature: np.ndarray
    threshold: np.ndarray
    missing_go_to_left: np.ndarray
    children: np.ndarray  # (2, nodes)
    first_funnel: int

    def depth(self) -> int:
        """The number of tests on the longest path."""
        depth, nodes = 0, np.zeros(1, np.intp)
        while len(splits := nodes[self.children[0, nodes] != TREE_LEAF]):
            depth, nodes = depth + 1, np.unique(self.children[:, splits])
        return depth


def sharing_tree(arrays: ForestArrays, tree: int) -> SharingTree:
    nodes = arrays.nodes(tree)
    left, (owner, place) = arrays.children_left[nodes], np.divmod(find_cuts(arrays, tree), N_PLACES)
    splits, first, n_cuts = np.unique(owner, return_index=True, return_counts=True)
    # A split's middle cut takes its place.
    is_added = np.ones(len(owner), bool)
    is_added[first + n_cuts // 2] = False
    numbers = np.where(is_added, len(left) + np.cumsum(is_added) - 1, owner)
    first_funnel, sides = len(left) + np.count_nonzero(is_added), left[splits, None] + [0, 1]
    funnelled = sides[n_cuts > 1].ravel()
    sides[n_cuts > 1] = first_funnel + np.arange(len(funnelled)).reshape(-1, 2)

    source = np.concatenate([np.arange(len(left)), owner[is_added], funnelled, [0]])
    feature, threshold = arrays.feature[nodes][source], arrays.threshold[nodes][source]
    missing_left = arrays.missing_go_to_left[nodes][source]
    children = np.stack([left, left + (left != TREE_LEAF)])[:, source]
    threshold[numbers], missing_left[numbers] = threshold_before(place), False
    # Each cut before a run has changed the side.
    run_side = 1 - arrays.unseen_go_to_left[nodes][splits] - first
    split, end = np.arange(len(splits)), first + n_cuts
    while len(split):
        middle = (first + end) // 2
        first, end, split = np.append(first, middle + 1), np.append(middle, end), np.tile(split, 2)
        is_open = first < end
        links = sides[split, (run_side[split] + first) % 2]
        first, end, split = first[is_open], end[is_open], split[is_open]
        links[is_open] = numbers[(first + end) // 2]
        children[:, numbers[middle]] = links.reshape(2, -1)

    funnels = slice(first_funnel, -1)
    feature[funnels] = np.repeat(feature[splits[n_cuts > 1]], 2)
    threshold[funnels], missing_left[funnels] = np.inf, True
    children[0, funnels], children[1, funnels] = funnelled, len(source) - 1
    feature[-1], threshold[-1], children[:, -1] = TREE_UNDEFINED, TREE_UNDEFINED, TREE_LEAF
    return SharingTree(source, feature, threshold, missing_left, children, int(first_funnel))
