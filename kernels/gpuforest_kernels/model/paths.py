"""The way from a node up to its root. The k-th split of a tree is the parent of its nodes 2k + 1 and 2k + 2."""

from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Model
from ..jit.compiling import kernel
from ..rules.node_word import is_leaf

# Kept with each model, so that one row's paths cost their length and not a pass over the forest.
_splits: WeakKeyDictionary[Model, np.ndarray] = WeakKeyDictionary()


@kernel
def _find_splits(nodes: np.ndarray, node_start: np.ndarray) -> np.ndarray:
    """Each split's number among the nodes of its tree."""
    splits, count = np.empty((len(nodes) - len(node_start) + 1) // 2, np.int32), 0
    for tree in range(len(node_start) - 1):
        for node in range(node_start[tree], node_start[tree + 1]):
            if not is_leaf(np.int64(nodes[node])):
                splits[count] = node - node_start[tree]
                count += 1
    return splits


@kernel
def _climb(splits: np.ndarray, node_start: np.ndarray, leaves: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Lower each row's place by one for each node that it passes, and write the node there unless `out` is empty."""
    for tree in range(len(node_start) - 2, -1, -1):
        root, first_split = node_start[tree], (node_start[tree] - tree) // 2
        for row in range(len(leaves)):
            node = leaves[row, tree]
            while node >= 0:
                places[row] -= 1
                if len(out):
                    out[places[row]] = root + node
                node = splits[first_split + (node - 1) // 2] if node else -1


def paths(model: Model, leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From int32 (rows, trees) leaves: the nodes that each row passes, numbered through all trees, and their starts."""
    trees = model.trees
    if (splits := _splits.get(model)) is None:
        splits = _splits[model] = _find_splits(trees.nodes, trees.node_start)
    places = np.zeros(len(leaves) + 1, np.int64)
    _climb(splits, trees.node_start, leaves, places[1:], np.empty(0, np.int32))
    starts = np.cumsum(-places)
    # SciPy keeps 32-bit indices when they suffice, and would copy wider ones.
    passed = np.empty(starts[-1], np.int32 if max(starts[-1], len(trees.nodes)) < 2**31 else np.int64)
    _climb(splits, trees.node_start, leaves, starts[1:].copy(), passed)
    return passed, starts.astype(passed.dtype)


def depth(tree: Model) -> int:
    """The depth of a model's only tree, whose last node is among its deepest."""
    return len(paths(tree, np.array([[len(tree.trees.nodes) - 1]], np.int32))[0]) - 1
