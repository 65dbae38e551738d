"""Splits on sets of levels as thresholds with copies of their subtrees, for readers that need a true tree.

A set of level numbers is some runs of consecutive ones. So its split becomes a few thresholds that find the run, and
each run gets its own copy of the subtree on its side. A copy leaves out the splits that its run already decides:

    level in {1, 3}: A, else B      becomes      ..0: B    1: A    2: B    3: A    4..: B
"""

import numbers
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_scalar

from .._trees.forest import ForestArrays
from .._trees.splits import TREE_LEAF, TREE_UNDEFINED
from ._cuts import MISSING_PLACE, N_PLACES, find_cuts, threshold_before


class ThresholdTree(NamedTuple):
    """Nodes are breadth first, so the k-th split has the children 2k + 1 and 2k + 2."""

    source: np.ndarray  # the node of the forest's tree that each comes from
    feature: np.ndarray
    threshold: np.ndarray
    missing_go_to_left: np.ndarray

    @property
    def is_split(self) -> np.ndarray:
        return self.feature != TREE_UNDEFINED

    @property
    def children(self) -> tuple[np.ndarray, np.ndarray]:
        left = np.where(self.is_split, 2 * np.cumsum(self.is_split) - 1, TREE_LEAF)
        return left, left + self.is_split

    def depth(self) -> int:
        return len(self._depth_starts()) - 2

    def _depth_starts(self) -> list[int]:
        """The first node at each depth, and then the number of nodes."""
        n_splits, bounds = np.cumsum(self.is_split), [0, 1]
        while bounds[-1] < len(n_splits):
            bounds.append(1 + 2 * int(n_splits[bounds[-1] - 1]))
        return bounds

    def shared_out(self, amounts: np.ndarray) -> np.ndarray:
        """Given an amount for each source node: each leaf's is divided evenly among its copies, and summed upwards."""
        return self.summed_up(amounts[self.source] / np.bincount(self.source)[self.source])

    def summed_up(self, amounts: np.ndarray) -> np.ndarray:
        """Overwrite each split's amount with the sum over its leaves."""
        is_split, bounds = self.is_split, self._depth_starts()
        for (first, _), (below, end) in reversed(list(pairwise(pairwise(bounds)))):
            amounts[first:below][is_split[first:below]] = amounts[below:end:2] + amounts[below + 1 : end : 2]
        return amounts


def threshold_trees(arrays: ForestArrays, max_added_nodes: int) -> list[ThresholdTree] | None:
    """Every tree, rewritten if it has categorical splits. None if that would add too many nodes."""
    check_scalar(max_added_nodes, "max_added_nodes", numbers.Integral, min_val=0)
    trees, room = [], int(max_added_nodes)
    for tree in range(arrays.n_trees):
        nodes = arrays.nodes(tree)
        source = np.arange(nodes.stop - nodes.start)
        if not arrays.is_categorical[nodes].any():
            tests = arrays.feature[nodes], arrays.threshold[nodes], arrays.missing_go_to_left[nodes]
            trees.append(ThresholdTree(source, *tests))
            continue
        depths, room = [], room + len(source)
        for depth in _rewritten_depths(arrays, tree):
            depths.append(depth)
            room -= len(depth.source)
            if room < 0:
                return None
        trees.append(ThresholdTree(*map(np.concatenate, zip(*depths, strict=True))))
    return trees


def _rewritten_depths(arrays: ForestArrays, tree: int) -> Iterator[ThresholdTree]:
    """The new nodes at each depth in turn."""
    nodes, cuts = arrays.nodes(tree), find_cuts(arrays, tree)
    left, feature, is_categorical = arrays.children_left[nodes], arrays.feature[nodes], arrays.is_categorical[nodes]
    first_cut = np.searchsorted(cuts, np.arange(len(left)) * N_PLACES)
    unseen_right = 1 - arrays.unseen_go_to_left[nodes]
    used = np.unique(feature[is_categorical])
    column = np.searchsorted(used, feature)
    # For each new node and categorical column, the first and last place that can reach it.
    source, reach = np.zeros(1, np.intp), np.tile(np.array([0, MISSING_PLACE], np.int32), (1, len(used), 1))
    while len(source):
        place, pending = np.zeros(len(source), np.intp), np.flatnonzero(is_categorical[source])
        while len(pending):
            at = source[pending]
            first, end = np.searchsorted(cuts, at * N_PLACES + reach[pending, column[at]].T, side="right")
            is_open = first < end
            place[pending[is_open]] = cuts[(first + end)[is_open] // 2] % N_PLACES
            # With no cut in reach, all rows go one way. Each cut before them has changed the side.
            pending, at = pending[~is_open], at[~is_open]
            source[pending] = left[at] + (unseen_right[at] + first[~is_open] - first_cut[at]) % 2
            pending = pending[is_categorical[source[pending]]]
        is_cut = place > 0
        threshold = np.where(is_cut, threshold_before(place), arrays.threshold[nodes][source])
        yield ThresholdTree(source, feature[source], threshold, arrays.missing_go_to_left[nodes][source] & ~is_cut)

        splits = np.flatnonzero(left[source] >= 0)
        at, place, cut = source[splits], place[splits], np.flatnonzero(is_cut[splits])
        # Both halves of a cut stay at their source node, until no cut of it is in their reach.
        source = np.where(place[:, None] > 0, at[:, None], left[at, None] + [0, 1]).ravel()
        reach = reach[np.repeat(splits, 2)]
        reach[2 * cut, column[at[cut]], 1], reach[2 * cut + 1, column[at[cut]], 0] = place[cut] - 1, place[cut]
