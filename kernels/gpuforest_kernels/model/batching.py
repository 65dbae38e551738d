"""A batch of grown trees in parts, for the host's threads to prune or clip. A GPU may give a whole forest at once."""

from itertools import pairwise

import numpy as np

from ..arrays import GrownTrees
from .slicing import BATCH_NODES, starts_of


def in_parts(grown: GrownTrees, n_outputs: int) -> list[GrownTrees]:
    """Views of about BATCH_NODES nodes each, or of one tree that has more. They share the fine thresholds."""
    node_start, list_start, parts = starts_of(grown.n_nodes), starts_of(grown.n_listed), []
    firsts = np.flatnonzero(np.diff(node_start[:-1] // BATCH_NODES, prepend=-1)).tolist()
    for first, end in pairwise([*firsts, len(grown.n_nodes)]):
        nodes = node_start[[first, end]]
        leaves = (nodes + np.array([first, end])) // 2
        part = grown._replace(
            nodes=grown.nodes[slice(*nodes)],
            n_nodes=grown.n_nodes[first:end],
            lists=grown.lists[list_start[first] : list_start[end]],
            n_listed=grown.n_listed[first:end],
            leaf_values=grown.leaf_values[slice(*leaves * n_outputs)],
            leaf_spread=grown.leaf_spread[slice(*leaves)],
            leaf_rows=grown.leaf_rows[slice(*leaves)],
            leaf_weights=grown.leaf_weights[slice(*leaves)],
            node_values=grown.node_values[slice(*nodes * n_outputs)],
            node_losses=grown.node_losses[slice(*nodes)],
        )
        parts.append(part)
    return parts
