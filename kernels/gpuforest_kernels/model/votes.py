"""What each leaf predicts, as a sparse table, so that its size does not grow as leaves x classes."""

import numpy as np

from ..arrays import Trees
from ..jit.compiling import kernel
from ..rules.node_word import is_leaf, key_in
from ..rules.routing import heaviest_class


@kernel
def _list_votes(trees: Trees, hard: bool, ends: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    count = 0
    for tree in range(trees.n_trees):
        for node in range(trees.node_start[tree], trees.node_start[tree + 1]):
            word = np.int64(trees.nodes[node])
            if is_leaf(word) and key_in(word) < trees.n_classes:
                columns[count], values[count] = key_in(word), 1.0
                count += 1
            elif is_leaf(word):
                head = trees.list_start[tree] + key_in(word) - trees.n_classes
                entry, end = head + 2, head + 2 + 2 * trees.lists[head]
                for output in range(trees.n_outputs if hard else trees.lists[head]):
                    columns[count], values[count] = trees.lists[entry], trees.lists[entry + 1] / trees.lists[head + 1]
                    following = entry + 2
                    if hard:
                        (columns[count], following), values[count] = heaviest_class(trees, entry, end, output), 1.0
                    entry, count = following, count + 1
            ends[node] = count


def leaf_votes(trees: Trees, hard: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each node's votes start, and each vote's column and value. A split has none.

    A column is an output in regression, whose values are in the model's unit, or else a class through all outputs.
    """
    starts, n_leaves = np.zeros(len(trees.nodes) + 1, np.int64), (len(trees.nodes) + trees.n_trees) // 2
    if not trees.n_classes:
        starts[1:] = np.cumsum(is_leaf(trees.nodes)) * trees.n_outputs
        return starts, np.tile(np.arange(trees.n_outputs), n_leaves), trees.leaf_values
    columns, values = np.empty(n_leaves + len(trees.lists) // 2, np.int64), np.empty(n_leaves + len(trees.lists) // 2)
    _list_votes(trees, hard, starts[1:], columns, values)
    return starts, columns[: starts[-1]], values[: starts[-1]]
