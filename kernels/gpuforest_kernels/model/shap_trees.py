"""A forest laid out for `rules/shap.py`, a part at a time."""

from functools import cache
from itertools import count, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Model, Trees
from ..jit.compiling import kernel
from ..jit.lanes import WIDTH
from ..rules.node_word import input_in, is_leaf, left_child
from ..rules.shap import ROOT_SLOT, ShapTrees
from .slicing import select, starts_of
from .votes import leaf_votes

# Nodes and class entries in a part. This bounds the memory, and the time for which a kernel is deaf to Ctrl-C.
PART_SIZE = 1 << 22
# A few float32 roundings.
QUADRATURE_ERROR = 5e-7
BELOW_ONE = 1 - 2.0**-24


class Columns(NamedTuple):
    """The classes or outputs whose SHAP values are computed. Of two classes, the first gets minus the second's."""

    computed: np.ndarray  # int64, ascending
    mirrored: np.ndarray  # int64: those first classes
    units: np.ndarray  # float64 (computed,): what a sum of 1 stands for


class Part(NamedTuple):
    shap: ShapTrees
    mean_votes: np.ndarray  # float64 (classes or outputs,): over each tree's training weight, summed over the trees


def columns_of(trees: Trees) -> Columns:
    if trees.n_classes:
        mirrored = trees.class_start[:-1][np.diff(trees.class_start) == 2].astype(np.int64)
        computed = np.setdiff1d(np.arange(trees.n_classes), mirrored)
        return Columns(computed, mirrored, np.ones(len(computed)))
    ranges = np.ptp(trees.leaf_values.reshape(-1, trees.n_outputs), axis=0)
    return Columns(np.arange(trees.n_outputs), np.zeros(0, np.int64), np.where(ranges > 0, ranges, 1.0))


def part_spans(trees: Trees) -> list[tuple[int, int]]:
    # A split is laid out once for each class below it, and their mean number grows about as the logarithm of all.
    sizes = (trees.node_start + trees.list_start) * (max(trees.n_classes - 1, 1).bit_length() * trees.n_outputs)
    firsts = np.flatnonzero(np.diff(sizes[:-1] // PART_SIZE, prepend=-1))
    return list(pairwise([*firsts.tolist(), trees.n_trees]))


@cache
def quadrature(n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """The fewest points in [0, 1], with their weights, for paths with so many distinct features.

    Half as many points as features are exact. Far fewer, about twice the square root, reach float32's own precision on
    the steepest slope that a leaf can have, which is that of t^n.
    """
    for n_points in count(int(n_features**0.5)):
        points, weights = np.polynomial.legendre.leggauss(n_points)
        points, weights = (points + 1) / 2, weights / 2
        if abs(weights @ (n_features * points ** (n_features - 1)) - 1) < QUADRATURE_ERROR:
            break
    return points, weights


@kernel
def _weigh_nodes(trees: Trees, leaf_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each node's training weight, and its parent or -1."""
    weights, parents = np.empty(len(trees.nodes)), np.full(len(trees.nodes), -1, np.int64)
    leaf = len(leaf_weights)
    for node in range(len(trees.nodes) - 1, -1, -1):
        word: Any = np.int64(trees.nodes[node])
        if is_leaf(word):
            leaf -= 1
            weights[node] = leaf_weights[leaf]
        else:
            left = left_child(trees, node, word)
            weights[node], parents[left], parents[left + 1] = weights[left] + weights[left + 1], node, node
    return weights, parents


@kernel
def _mark_ancestors(parents: np.ndarray, leaves: np.ndarray, marks: np.ndarray, mark: int) -> int:
    """Returns how many there are."""
    n_marked = 0
    for leaf in leaves:
        marks[leaf], node = mark, parents[leaf]
        while node >= 0 and marks[node] != mark:
            marks[node], node, n_marked = mark, parents[node], n_marked + 1
    return n_marked


@kernel
def _count_splits(parents: np.ndarray, leaves: np.ndarray, leaf_start: np.ndarray) -> np.ndarray:
    marks, counts = np.full(len(parents), -1, np.int64), np.empty(len(leaf_start) - 1, np.int64)
    for tree in range(len(counts)):
        counts[tree] = _mark_ancestors(parents, leaves[leaf_start[tree] : leaf_start[tree + 1]], marks, tree)
    return counts


@kernel
def _write_splits(
    trees: Trees,
    weights: np.ndarray,
    parents: np.ndarray,
    leaves: np.ndarray,
    leaf_start: np.ndarray,
    values: np.ndarray,
    no_vote: np.ndarray,
    out: ShapTrees,
) -> np.ndarray:
    """Returns the most distinct features on a path of each tree. `no_vote` is each tree's value for other leaves."""
    marks, value_at = np.full(len(parents), -1, np.int64), np.empty(len(parents), np.float32)
    most_features, room = np.zeros(out.n_trees, np.int64), 2
    # `np.diff` would take three seconds to compile.
    for tree in range(out.n_trees):
        room = max(room, out.start[tree + 1] - out.start[tree] + 2)
    # By depth: the path's split, the distinct features so far, and the share of the branch that leads there.
    path, n_distinct, shares = np.zeros(room, np.int64), np.zeros(room, np.int64), np.ones(room)
    last_depth = np.zeros(trees.n_features, np.int64)
    waiting_nodes, waiting_slots = np.empty(room, np.int64), np.empty(room, np.int64)
    for tree in range(out.n_trees):
        _mark_ancestors(parents, leaves[leaf_start[tree] : leaf_start[tree + 1]], marks, tree)
        for index in range(leaf_start[tree], leaf_start[tree + 1]):
            value_at[leaves[index]] = values[index]
        waiting_nodes[0], waiting_slots[0], n_waiting = trees.node_start[out.source[tree]], ROOT_SLOT, 1
        for split in range(out.start[tree], out.start[tree + 1]):
            n_waiting -= 1
            node, slot = waiting_nodes[n_waiting], waiting_slots[n_waiting]
            word: Any = np.int64(trees.nodes[node])
            depth = slot >> 1
            feature, left = input_in(trees, word) - 1, left_child(trees, node, word)
            if feature >= trees.n_features:
                feature = trees.fine_features[feature - trees.n_features]
            if depth > 1:
                parent = path[depth - 1]
                out.children[2 * parent + (slot & 1)] = split
                shares[depth] = shares[out.earlier[parent] >> 1] * weights[node] / weights[parents[node]]
            path[depth], out.slots[split], above = split, slot, last_depth[feature]
            out.earlier[split] = out.slots[path[above + 1]] if above else ROOT_SLOT
            last_depth[feature], n_distinct[depth] = depth, n_distinct[depth - 1] + (above == 0)
            most_features[tree] = max(most_features[tree], n_distinct[depth])
            out.words[split], out.features[split], out.shares[split] = word, feature, shares[above + 1]
            out.right_shares[split] = min(weights[left + 1] / weights[node], BELOW_ONE)
            for side in range(1, -1, -1):
                if marks[left + side] != tree:
                    out.values[2 * split + side] = no_vote[tree]
                elif is_leaf(np.int64(trees.nodes[left + side])):
                    out.values[2 * split + side] = value_at[left + side]
                else:
                    waiting_nodes[n_waiting], waiting_slots[n_waiting] = left + side, 2 * (depth + 1) + side
                    n_waiting += 1
            for done in range(depth, (waiting_slots[n_waiting - 1] >> 1 if n_waiting else 1) - 1, -1):
                last_depth[out.features[path[done]]] = (out.earlier[path[done]] >> 1) - 1
    return most_features


def lay_out(model: Model, first: int, end: int, hard: bool, columns: Columns) -> Part:
    """The forest's trees `first` to `end - 1`."""
    chosen = select(model, first, end)
    trees = chosen.trees
    weights, parents = _weigh_nodes(trees, chosen.leaf_weights.unpack())
    vote_start, voted, votes = leaf_votes(trees, hard)
    leaves = np.repeat(np.arange(len(trees.nodes)), np.diff(vote_start))
    sources = np.repeat(np.arange(trees.n_trees), np.diff(vote_start[trees.node_start]))
    weighted = votes * (weights[leaves] / weights[trees.node_start[:-1]][sources])
    mean_votes = np.bincount(voted, weighted, trees.n_classes or trees.n_outputs)

    order = np.flatnonzero(~np.isin(voted, columns.mirrored) & (parents[leaves] >= 0))
    if len(columns.computed) > 1:
        order = order[np.argsort(voted[order], kind="stable")]
    leaves, sources, voted = leaves[order], sources[order], voted[order]
    firsts = np.flatnonzero(np.diff(voted * trees.n_trees + sources, prepend=-1))
    leaf_start, places = np.append(firsts, len(leaves)), np.searchsorted(columns.computed, voted[firsts])
    start = starts_of(_count_splits(parents, leaves, leaf_start))
    n_splits, no_points = int(start[-1]), np.zeros(WIDTH, np.float32)
    shap = ShapTrees(
        start=start,
        source=sources[firsts],
        column=places,
        first_point=np.zeros(len(firsts), np.int64),
        n_points=np.zeros(len(firsts), np.int64),
        points=no_points,
        point_weights=no_points,
        words=np.empty(n_splits, np.int64),
        features=np.empty(n_splits, np.int32),
        slots=np.full(n_splits + 1, ROOT_SLOT, np.int32),
        earlier=np.empty(n_splits, np.int32),
        shares=np.empty(n_splits, np.float32),
        right_shares=np.empty(n_splits, np.float32),
        children=np.zeros(2 * n_splits, np.int32),
        values=np.zeros(2 * n_splits, np.float32),
        n_trees=len(firsts),
        n_columns=len(columns.computed),
        depth=0,
        most_points=0,
    )
    if n_splits == 0:
        return Part(shap, mean_votes)

    # A constant changes no SHAP value, and without it float32 spends its digits on the differences.
    centres, units = np.add.reduceat(weighted[order], firsts), columns.units[places] * model.trees.n_trees
    values = (votes[order] - np.repeat(centres, np.diff(leaf_start))) / np.repeat(units, np.diff(leaf_start))
    most_features = _write_splits(trees, weights, parents, leaves, leaf_start, values, -centres / units, shap)
    return Part(_with_points(shap, most_features)._replace(source=shap.source + first), mean_votes)


def _with_points(shap: ShapTrees, most_features: np.ndarray) -> ShapTrees:
    distinct, kinds = np.unique(most_features, return_inverse=True)
    points, weights = zip(*map(quadrature, distinct.tolist()), strict=True)
    sizes, padding = np.array([len(each) for each in points], np.int64), np.full(WIDTH, 0.5)
    return shap._replace(
        first_point=starts_of(sizes)[kinds],
        n_points=sizes[kinds],
        points=np.concatenate([*points, padding], dtype=np.float32),
        point_weights=np.concatenate([*weights, padding], dtype=np.float32),
        depth=int(shap.slots.max()) >> 1,
        most_points=int(sizes.max()),
    )
