"""A few trees of a model at a time, as views of its arrays."""

from dataclasses import replace
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import ESCAPE, Counts, GrownTrees, Model, Trees

# The statistics of this many nodes stay in cache, and Python's share of the work on them is small.
BATCH_NODES = 1 << 16

_packed_starts: WeakKeyDictionary[Model, np.ndarray] = WeakKeyDictionary()


def starts_of(counts: ArrayLike) -> np.ndarray:
    """int64 (counts + 1,): where each of some lists starts when they are laid end to end, and where the last ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64, copy=False)


def leaf_starts(trees: Trees) -> np.ndarray:
    """int64 (trees + 1,): each tree's first leaf. A tree of n nodes has (n + 1) / 2."""
    return (trees.node_start + np.arange(trees.n_trees + 1)) // 2


def _find_packed_starts(model: Model) -> np.ndarray:
    """int64 (3, trees + 1): where each tree starts in the large rows, the large weights and the spreads."""
    if (starts := _packed_starts.get(model)) is None:
        rows, weights, first_leaves = model.leaf_rows.small, model.leaf_weights.small, leaf_starts(model.trees)[:-1]
        starts = np.zeros((3, model.trees.n_trees + 1), np.int64)
        packed = model.leaf_rows.large, model.leaf_weights.large, model.leaf_spread
        for row, (small, least) in enumerate([(rows, ESCAPE), (weights, ESCAPE), (rows, 2)]):
            if len(packed[row]):
                starts[row, 1:] = np.cumsum(np.add.reduceat(small >= least, first_leaves, dtype=np.int32))
        _packed_starts[model] = starts
    return starts


def select(model: Model, first: int, end: int) -> Model:
    """The trees `first` to `end - 1`, as a model of their own."""
    trees = model.trees
    node_start, list_start = trees.node_start[first : end + 1], trees.list_start[first : end + 1]
    first_leaf, end_leaf = (node_start[0] + first) // 2, (node_start[-1] + end) // 2
    first_split, end_split = node_start[0] - first_leaf, node_start[-1] - end_leaf
    entry_start = trees.surrogate_list_start[first : end + 1]
    large_rows, large_weights, spreads = (slice(row[first], row[end]) for row in _find_packed_starts(model))
    chosen = trees._replace(
        nodes=trees.nodes[node_start[0] : node_start[-1]],
        node_start=node_start - node_start[0],
        lists=trees.lists[list_start[0] : list_start[-1]],
        list_start=list_start - list_start[0],
        leaf_values=trees.leaf_values[first_leaf * trees.n_outputs : end_leaf * trees.n_outputs],
        surrogates=trees.surrogates[first_split * trees.max_surrogates : end_split * trees.max_surrogates],
        surrogate_lists=trees.surrogate_lists[entry_start[0] : entry_start[-1]],
        surrogate_list_start=entry_start - entry_start[0],
        distances=trees.distances[node_start[0] : node_start[-1]],
        n_trees=int(end - first),
    )
    return Model(
        chosen,
        Counts(model.leaf_rows.small[first_leaf:end_leaf], model.leaf_rows.large[large_rows]),
        Counts(model.leaf_weights.small[first_leaf:end_leaf], model.leaf_weights.large[large_weights]),
        model.leaf_spread[spreads],
        model.node_values[node_start[0] * trees.n_outputs : node_start[-1] * trees.n_outputs],
        model.node_losses[node_start[0] : node_start[-1]],
    )


def rescaled(model: Model, shift: int, degree: int) -> Model:
    """The model for targets that are 2**shift times as large. `degree` is its objective's."""
    if shift == 0:
        return model
    return replace(
        model,
        trees=model.trees._replace(leaf_values=np.ldexp(model.trees.leaf_values, shift)),
        leaf_spread=np.ldexp(model.leaf_spread, shift),
        node_values=np.ldexp(model.node_values, shift),
        node_losses=np.ldexp(model.node_losses, degree * shift),
    )


def batches(trees: Trees) -> list[tuple[int, int]]:
    """Spans of trees with about BATCH_NODES nodes each, or of one tree that has more."""
    firsts = np.flatnonzero(np.diff(trees.node_start[:-1] // BATCH_NODES, prepend=-1))
    return list(pairwise([*firsts.tolist(), trees.n_trees]))


def unpack(model: Model) -> GrownTrees:
    """The model with a plain entry for every leaf. Its fine splits keep the model's inputs and keys."""
    trees, rows = model.trees, model.leaf_rows.unpack()
    spread = np.zeros(0 if trees.n_classes else len(rows), np.float32)
    if len(model.leaf_spread):
        spread[rows > 1] = model.leaf_spread
    return GrownTrees(
        nodes=trees.nodes,
        n_nodes=np.diff(trees.node_start),
        lists=trees.lists,
        n_listed=np.diff(trees.list_start),
        leaf_values=trees.leaf_values,
        leaf_spread=spread,
        leaf_rows=rows,
        leaf_weights=model.leaf_weights.unpack(),
        fine_thresholds=trees.fine_thresholds,
        node_values=model.node_values,
        node_losses=model.node_losses,
        input_bits=trees.input_bits,
    )
