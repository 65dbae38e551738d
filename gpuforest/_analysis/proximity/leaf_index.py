"""Rows indexed by their leaves: the queries or the columns of a matrix. It runs on NumPy or CuPy arrays alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Array, Model, Trees
from gpuforest_kernels.jit.threads import in_threads, spans
from gpuforest_kernels.model.slicing import leaf_starts
from gpuforest_kernels.rules.node_word import is_leaf
from gpuforest_kernels.rules.proximity import NO_LEAF, LeafIds, Lists

from ..._fit.training_rows import TrainingRows, as_grown, check_rows
from ..._inputs import Matrix
from .context import Context

# Arrays with an entry for each row and tree are worked on in chunks of this many, which on the CPU stay in the cache.
CPU_CHUNK, GPU_CHUNK = 1 << 17, 1 << 25
HASH_BITS = 32


@dataclass(eq=False)
class LeafIndex:
    """Rows in groups, and the leaves of those."""

    context: Context
    leaf_ids: LeafIds
    rows: Lists  # of each group
    group_of: Array  # int32 (rows,)
    left_out: Array | None = None  # int64 (groups, words): a bit for each tree that did not draw it. None: all trees

    @property
    def n_rows(self) -> int:
        return len(self.group_of)

    @property
    def n_groups(self) -> int:
        return self.leaf_ids.n_groups

    @cached_property
    def groups(self) -> Array:
        return self.context.xp.arange(self.n_groups, dtype=np.int32)

    @cached_property
    def n_trees(self) -> Array:
        """int64 (groups,): how many trees each takes part in."""
        counts = self.context.xp.full(self.n_groups, self.leaf_ids.n_trees, np.int64)
        if self.left_out is not None:
            for leaves in self.leaf_ids.leaves:
                counts -= leaves == NO_LEAF
        return counts

    @cached_property
    def mates(self) -> Lists:
        """The groups in each leaf."""
        context = self.context
        return context.kernels.leaf_lists(
            self.leaf_ids, self.groups, self.groups, self.leaf_ids.weighted, context.execution.n_threads
        )

    def split(self, labels: Array) -> tuple["LeafIndex", Array]:
        """The same rows in groups of one label each, in the order of the labels, and the group that each came from."""
        xp, leaf_ids = self.context.xp, self.leaf_ids
        keys = labels.astype(np.int64) * self.n_groups + self.group_of
        order = xp.argsort(keys, kind="stable")
        rows, group_of = group(xp, order, keys[order[1:]] != keys[order[:-1]])
        parents = self.group_of[rows.members[rows.start[:-1]]]
        leaf_ids = leaf_ids._replace(
            leaves=leaf_ids.leaves.take(parents, axis=1),
            weights=leaf_ids.weights.take(parents, axis=1) if leaf_ids.weighted else leaf_ids.weights,
            n_groups=len(parents),
        )
        return LeafIndex(
            self.context, leaf_ids, rows, group_of, None if self.left_out is None else self.left_out[parents]
        ), parents


def node_ids(context: Context, model: Model, matrix: Matrix) -> Array:
    """int32 (rows, trees), where the job runs."""
    values = context.execution.take(matrix).values
    return context.xp.asarray(
        context.execution.back_end.leaves(model, values, matrix.dtype, context.execution.n_threads)
    )


def index_rows(context: Context, model: Model, matrix: Matrix, grouped: bool = True) -> LeafIndex:
    """Rows that take part in every tree. If `grouped`, those that share every leaf are one group."""
    xp, ids = context.xp, node_ids(context, model, matrix)
    # Rows that are close in one tree get close numbers, so a query's mates lie in few cache lines.
    keys = xp.asarray(_left_to_right(model.trees))[ids[:, 0]] << HASH_BITS
    differs = xp.ones(len(ids) - 1, bool)
    if grouped:
        factors = xp.asarray(np.random.default_rng(0).integers(2**63, size=ids.shape[1]))

        def add_hashes(part: slice) -> None:
            keys[part] |= (ids[part] * factors).sum(axis=1) >> 64 - HASH_BITS & 2**HASH_BITS - 1

        _each_chunk(context, len(ids), ids.shape[1], add_hashes)
    order = xp.argsort(keys, kind="stable")
    if grouped:
        # Equal hashes only tell which rows to compare. A collision may leave a group in two, which does no harm.
        alike = xp.flatnonzero(keys[order[1:]] == keys[order[:-1]])

        def compare(part: slice) -> None:
            differs[alike[part]] = (ids[order[alike[part]]] != ids[order[alike[part] + 1]]).any(axis=1)

        _each_chunk(context, len(alike), ids.shape[1], compare)
    rows, group_of = group(xp, order, differs)
    leaves = _leaves_by_tree(context, model.trees, ids, rows.members[rows.start[:-1]])
    leaf_start = xp.asarray(leaf_starts(model.trees) + np.arange(len(leaves) + 1))
    return LeafIndex(
        context, LeafIds(leaves, xp.empty((0, 0), np.int32), False, leaf_start, *leaves.shape), rows, group_of
    )


def index_training_rows(
    context: Context, model: Model, training: TrainingRows, matrix: Matrix, kind: str, purpose: str
) -> tuple[LeafIndex, LeafIndex]:
    """The queries and the columns of the kind "oob" or "gap". Bags differ from row to row, so no rows are grouped.

    `matrix` holds all rows of the fit, or the first of them.
    """
    xp, (kept, bootstrap, sampling) = context.xp, training
    seed, keep = bootstrap.seed, bootstrap.bagging.keep
    check_rows(model, seed, sampling, context.execution, kept, purpose)
    index = index_rows(context, model, matrix, grouped=False)
    leaves, order = index.leaf_ids.leaves, index.rows.members
    columns = index.leaf_ids
    if kind == "gap":
        # Growth sent rows with missing values its own way, and the leaves' values are means over those.
        grown = as_grown(model)
        in_bag = (
            leaves.copy()
            if grown is model
            else _leaves_by_tree(context, grown.trees, node_ids(context, grown, matrix), order)
        )
        columns = columns._replace(leaves=in_bag, weights=xp.empty_like(leaves), weighted=True)
    # A row of zero weight is in no bag. It reads another's count, and that is cleared.
    keep = xp.ones(index.n_rows, bool) if keep is None else xp.asarray(keep)
    bag_rows, drawable = (xp.cumsum(keep) - 1)[order], keep[order]
    left_out = xp.zeros((-(-len(leaves) // 64), index.n_rows), np.int64)
    for tree in range(len(leaves)):
        bag = context.execution.back_end.bags(sampling, seed, range(tree, tree + 1))[0][bag_rows] * drawable
        is_out = bag == 0
        leaves[tree] *= is_out
        left_out[tree // 64] |= is_out.astype(np.int64) << tree % 64
        if kind == "gap":
            columns.leaves[tree] *= ~is_out
            columns.weights[tree] = bag
    index.left_out = xp.ascontiguousarray(left_out.T)
    return index, LeafIndex(context, columns, index.rows, index.group_of) if kind == "gap" else index


def _each_chunk(context: Context, total: int, width: int, work: Callable[[slice], None]) -> None:
    chunk = CPU_CHUNK if context.execution.gpu is None else GPU_CHUNK
    list(in_threads(work, [slice(*span) for span in spans(total, chunk // width)], context.execution.n_callers))


def group(xp: Any, order: Array, differs: Array) -> tuple[Lists, Array]:
    """Each group's rows and each row's group, from rows in `order` and whether each `differs` from the next."""
    edge = xp.ones(1, bool)
    bounds = xp.concatenate([edge, differs, edge])
    group_of = xp.empty(len(order), np.int32)
    group_of[order] = xp.cumsum(bounds[:-1]) - 1
    start = xp.ascontiguousarray(xp.flatnonzero(bounds))
    return Lists(start, order.astype(np.int32), xp.empty(0, np.int32), False), group_of


def _leaves_by_tree(context: Context, trees: Trees, ids: Array, rows: Array) -> Array:
    """int32 (trees, rows): leaves numbered from 1, which halves the tables that node numbers would index."""
    xp = context.xp
    leaves = xp.empty((trees.n_trees, len(rows)), np.int32)

    def transpose(part: slice) -> None:
        leaves[:, part] = ids.take(rows[part], axis=0).T

    def renumber(part: slice) -> None:
        for tree in range(part.start, part.stop):
            nodes = xp.asarray(trees.nodes[trees.node_start[tree] : trees.node_start[tree + 1]])
            leaves[tree] = xp.cumsum(is_leaf(nodes), dtype=np.int32).take(leaves[tree])

    _each_chunk(context, len(rows), trees.n_trees, transpose)
    _each_chunk(context, trees.n_trees, len(rows), renumber)
    return leaves


def _left_to_right(trees: Trees) -> np.ndarray:
    """int64 (nodes,): for the first tree, numbers below 2**30 that ascend from left to right, down to a depth of 30."""
    is_split = ~is_leaf(trees.nodes[: trees.node_start[1]])
    places = np.zeros(len(is_split), np.int64)
    first, end, step = 0, 1, 1 << 29
    while first < end:
        parents = places[first:end][is_split[first:end]]
        first, end = end, end + 2 * len(parents)
        places[first:end:2], places[first + 1 : end : 2] = parents, parents + step
        step //= 2
    return places
