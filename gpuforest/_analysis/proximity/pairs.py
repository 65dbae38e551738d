"""The leaf indexes of a matrix's queries and columns, and what kernels make of them. Results are by group."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.rules.proximity import NOBODY, SPARE_BITS, LeafIds, Lists, Pairs

from .context import Context
from .leaf_index import LeafIndex, group
from .overlaps import beats_walking, squared_counts

# A leaf is huge if it holds this part of all columns, and at least so many. Counting bits is then faster than a walk.
HUGE_PART = 16
SMALLEST_HUGE = 256
# Narrowing takes some 50 bytes for each member of a leaf that it keeps, so it keeps at most this part of them.
NARROW_PART = 4


def fixed_unit(most_terms: int) -> int:
    """What stands for 1 in sums of that many fractions. Small numbers divide it, so that equal sums come out equal."""
    room, multiple, factor = (2**62 >> SPARE_BITS) // most_terms, 1, 2
    while math.lcm(multiple, factor) <= room:
        multiple, factor = math.lcm(multiple, factor), factor + 1
    return room // multiple * multiple << SPARE_BITS


@dataclass(eq=False)
class Pairing:
    context: Context
    kind: str
    queries: LeafIndex
    columns: LeafIndex
    totals: Array  # int32 (leaves,): for the kind "gap", each leaf's in-bag weight. Otherwise empty

    @cached_property
    def pairs(self) -> Pairs:
        return self._pairs(self.columns.mates, self.columns.rows)

    def each_span(self, title: str | None, queries: Array, kernel: Any, *outputs: Array, given: tuple = ()) -> None:
        """Call `kernel(pairs, queries, *given, *outputs)` a few queries at a time."""
        _each_span(self.context, title, self.pairs, queries, kernel, outputs, given)

    def nearest(self, k: int) -> tuple[Array, Array]:
        return self._nearest("Finding neighbours", self.pairs, self.queries.groups, k)

    def narrowed(self) -> tuple["Pairing", Array] | None:
        """For the kind "gap": the pairing with only the queries' leaves and the columns in them, and those rows.

        Columns keep their order, so every sum is the same to the bit. It is None if too little would be left out.
        """
        xp, leaf_ids, mates = self.context.xp, self.queries.leaf_ids, self.columns.mates
        firsts = leaf_ids.leaf_start[:-1, None]
        # Each tree keeps its NO_LEAF, which is then where its new numbers start.
        wanted = xp.concatenate([firsts, firsts + leaf_ids.leaves], axis=1)
        kept = xp.unique(wanted)
        ends = xp.cumsum(mates.start[kept + 1] - mates.start[kept])
        if int(ends[-1]) * NARROW_PART > len(mates.members):
            return None
        renumbered, leaf_start = xp.searchsorted(kept, wanted), xp.searchsorted(kept, leaf_ids.leaf_start)
        own = xp.ascontiguousarray(renumbered[:, 1:] - renumbered[:, :1], np.int32)
        queries = replace(self.queries, leaf_ids=leaf_ids._replace(leaves=own, leaf_start=leaf_start))

        entries = xp.arange(int(ends[-1]))
        leaf_of = xp.searchsorted(ends, entries, "right")
        entries += (mates.start[kept + 1] - ends)[leaf_of]
        groups, group_of = xp.unique(mates.members[entries], return_inverse=True)
        tree_of = (xp.searchsorted(leaf_start, xp.arange(len(kept)), "right") - 1)[leaf_of]
        leaves, weights = xp.zeros((2, leaf_ids.n_trees, len(groups)), np.int32)
        leaves[tree_of, group_of], weights[tree_of, group_of] = leaf_of - leaf_start[tree_of], mates.weights[entries]
        rows = group(xp, xp.arange(len(groups)), xp.ones(len(groups) - 1, bool))
        columns = LeafIndex(self.context, LeafIds(leaves, weights, True, leaf_start, *leaves.shape), *rows)
        return Pairing(self.context, self.kind, queries, columns, self.totals[kept]), self.columns.rows.members[groups]

    def product(self, vectors: Array, title: str | None = "Multiplying") -> Array:
        """(query groups, k), from `vectors` that have the sum of each column group's rows."""
        context, queries, columns = self.context, self.queries, self.columns
        if self.kind != "oob":
            return self._through_leaves(columns, queries, vectors) / self._n_trees(queries)
        if queries.left_out is None:
            return self._through_leaves(columns, queries, vectors / self._n_trees(columns))
        # Each pair has a denominator of its own, so leaf sums do not help.
        result = context.xp.zeros((queries.n_groups, vectors.shape[1]))
        self.each_span(title, queries.groups, context.kernels.multiply, result, given=(vectors,))
        return result

    def symmetric_product(self, vectors: Array) -> Array:
        """The product with the mean of a square matrix and its transpose, with ones on the diagonal."""
        result = self.product(vectors, None)
        if self.kind == "gap":
            transposed = self._through_leaves(self.queries, self.columns, vectors / self._n_trees(self.queries))
            return (result + transposed) / 2 + vectors
        return result + vectors * (self.queries.n_trees == 0)[:, None] if self.kind == "oob" else result

    def sums_of_squares(self, labels: Array) -> Array:
        """(rows,): for a square matrix, each row's squared proximities summed over the rows with its label."""
        xp, columns, parents = self.context.xp, self.columns, self.queries.groups
        if int(labels.max()) > 0:
            columns, parents = self.columns.split(labels)
        pairing = (
            self if columns is self.columns else Pairing(self.context, self.kind, self.queries, columns, self.totals)
        )
        ordered = labels[columns.rows.members[columns.rows.start[:-1]]]
        if self.kind == "plain" and beats_walking(columns, pairing.pairs):
            return (squared_counts(columns, ordered) / float(columns.leaf_ids.n_trees**2))[columns.group_of]
        bounds = xp.stack([xp.searchsorted(ordered, ordered, side) for side in ("left", "right")], axis=1)
        sums = xp.empty(len(parents))
        pairing.each_span("Summing proximities", parents, self.context.kernels.sum_squares, bounds, sums)
        return (sums / xp.square(pairing.pairs.divisors[parents]))[columns.group_of]

    def votes(self, queries: Array, labels: Array, n_labels: int) -> Array:
        """int64: the winner for each of `queries`, from an int32 label, or NOBODY, for each row of the columns."""
        context, xp, columns = self.context, self.context.xp, self.columns
        if self.kind == "oob":
            winners = xp.empty(len(queries), np.int64)
            given = labels[columns.rows.members], n_labels, fixed_unit(columns.n_rows)
            self.each_span("Voting", queries, context.kernels.tally, winners, given=given)
            return winners
        # Leaves list their labels, each with its summed weight, and the winner is a query's nearest label.
        voters = xp.flatnonzero(labels != NOBODY)
        keys = xp.sort(labels[voters].astype(np.int64) << 32 | columns.group_of[voters])
        groups, ordered = (keys & 0xFFFFFFFF).astype(np.int32), (keys >> 32).astype(np.int32)
        mates = context.kernels.leaf_lists(columns.leaf_ids, groups, ordered, True, context.execution.n_threads)
        alone = columns.rows._replace(start=xp.arange(n_labels + 1), members=xp.arange(n_labels, dtype=np.int32))
        return self._nearest("Voting", self._pairs(mates, alone), queries, 1)[0][:, 0]

    def _nearest(self, title: str, pairs: Pairs, queries: Array, k: int) -> tuple[Array, Array]:
        found = self.context.xp.full((len(queries), k), NOBODY, np.int64), self.context.xp.zeros((len(queries), k))
        _each_span(self.context, title, pairs, queries, self.context.kernels.nearest, found, ())
        return found

    def _n_trees(self, index: LeafIndex) -> Array:
        """(groups, 1), and 1 for a group that has none: its sums are 0."""
        return self.context.xp.maximum(index.n_trees, 1)[:, None]

    def _through_leaves(self, source: LeafIndex, target: LeafIndex, vectors: Array) -> Array:
        context = self.context
        return context.kernels.leaf_product(
            source.leaf_ids, lambda: source.mates, target.leaf_ids, self.totals, vectors, context.execution.n_threads
        )

    def _pairs(self, mates: Lists, rows: Lists) -> Pairs:
        xp, queries, n_columns = self.context.xp, self.queries, len(rows.start) - 1
        n_trees, sizes = queries.leaf_ids.n_trees, xp.diff(mates.start)
        divisors, shares = self._n_trees(queries)[:, 0].astype(np.float64), xp.empty(0, np.int64)
        query_trees: Array = xp.empty((0, 0), np.int64)
        column_trees: Array = query_trees
        if self.kind == "gap":
            shares = fixed_unit(n_trees) // self.totals.astype(np.int64)
            divisors *= fixed_unit(n_trees) >> SPARE_BITS
        elif self.kind == "oob":
            divisors, column_trees, query_trees = xp.ones(queries.n_groups), self.columns.left_out, queries.left_out
            if query_trees is None:
                query_trees = xp.full((queries.n_groups, column_trees.shape[1]), -1, np.int64)
        huge_size = n_columns + 1 if mates.weighted else max(n_columns // HUGE_PART, SMALLEST_HUGE)
        huge_leaves = xp.ascontiguousarray(xp.flatnonzero(sizes >= huge_size))
        huge_bits = xp.zeros((-(-len(huge_leaves) // 64), n_columns), np.int64)
        firsts, ends = (mates.start[huge_leaves + step].tolist() for step in (0, 1))
        for bit, (first, end) in enumerate(zip(firsts, ends, strict=True)):
            huge_bits[bit // 64][mates.members[first:end]] |= np.int64(1) << bit % 64
        return Pairs(
            queries=queries.leaf_ids,
            mates=mates,
            rows=rows,
            n_columns=n_columns,
            grouped=len(rows.members) > n_columns,
            most_met=min(n_columns, n_trees * int(sizes.max())),
            most_visits=n_trees * min(int(sizes.max()) + 1, huge_size),
            divisors=divisors,
            shares=shares,
            in_shares=self.kind == "gap",
            huge_size=huge_size,
            huge_leaves=huge_leaves,
            huge_bits=huge_bits,
            query_trees=query_trees,
            column_trees=column_trees,
            n_words=column_trees.shape[1],
        )


def _each_span(
    context: Context, title: str | None, pairs: Pairs, queries: Array, kernel: Any, outputs: tuple, given: tuple
) -> None:
    def work(part: slice) -> None:
        kernel(pairs, queries[part], *given, *(output[part] for output in outputs))

    context.each_span(title, len(queries), pairs.most_visits, work)
