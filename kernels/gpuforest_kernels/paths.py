"""The way from a node up to its root. The k-th split of a tree is the parent of its nodes 2k + 1 and 2k + 2."""

import numpy as np

from .cpu.runtime import kernel, read_only
from .summary import is_leaf
from .tables import Trees


@kernel
def _link(nodes: np.ndarray, parents: np.ndarray, depths: np.ndarray) -> None:
    parents[0], depths[0], child = -1, 0, 1
    for node in range(len(nodes)):
        if not is_leaf(nodes[node]):
            parents[child] = parents[child + 1] = node
            depths[child] = depths[child + 1] = depths[node] + 1
            child += 2


def parents_and_depths(trees: Trees, tree: int) -> tuple[np.ndarray, np.ndarray]:
    nodes = trees.nodes[trees.node_start[tree] : trees.node_start[tree + 1]]
    parents, depths = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32)
    _link(nodes, parents, depths)
    return parents, depths


@kernel
def _write_paths(
    parents: np.ndarray, depths: np.ndarray, root: int, leaves: np.ndarray, filled: np.ndarray, out: np.ndarray
) -> None:
    for row, node in enumerate(leaves):
        first = filled[row]
        filled[row] += depths[node] + 1
        for place in range(filled[row] - 1, first - 1, -1):
            out[place] = root + node
            node = parents[node]


def paths(trees: Trees, leaf_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes that each row passes, numbered through all trees and ascending, and where each row's start."""
    by_tree = read_only(np.ascontiguousarray(leaf_ids.T))
    starts = np.zeros(len(leaf_ids) + 1, np.int64)
    for tree, leaves in enumerate(by_tree):
        starts[1:] += parents_and_depths(trees, tree)[1][leaves] + 1
    starts = np.cumsum(starts)
    # SciPy keeps 32-bit indices when they suffice, and would copy wider ones.
    dtype = np.int32 if max(starts[-1], len(trees.nodes)) < 2**31 else np.int64
    passed, filled = np.empty(starts[-1], dtype), starts[:-1].copy()
    for tree, leaves in enumerate(by_tree):
        _write_paths(*parents_and_depths(trees, tree), trees.node_start[tree], leaves, filled, passed)
    return passed, starts.astype(dtype)
