"""Proximities on the CPU. `cuda.proximity` offers the same functions.

Those that take `pairs` and `queries` write a result for each query, on the calling thread.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset, prefetch
from ..rules import inlined
from ..rules import proximity as rules
from ..rules.proximity import NOBODY, LeafIds, Matches, Pairs
from .proximity_leaves import leaf_lists, leaf_overlaps, leaf_product, sum_lists

__all__ = [
    "SPAN_VISITS",
    "count_entries",
    "fill_dense",
    "fill_entries",
    "fill_sparse",
    "leaf_lists",
    "leaf_overlaps",
    "leaf_product",
    "multiply",
    "nearest",
    "sum_lists",
    "sum_squares",
    "tally",
]

# A call should visit at most so many leaf-mates, which leaves Python a turn to see Ctrl-C several times a second.
SPAN_VISITS = 1 << 27
# The processor's own prefetcher takes over in a longer list.
FETCHED_MEMBERS = 64


@inlined
def walk_leaves(pairs: Pairs, query: int, matches: Matches) -> tuple[int, bool]:
    """Score the columns in the query's ordinary leaves. Returns how many are listed, and whether a leaf was huge."""
    mates, scores, count, any_huge = pairs.mates, matches.scores, 0, False
    for tree in range(pairs.queries.n_trees):
        leaf = rules.leaf_of(pairs.queries, tree, query)
        prefetch(mates.start, leaf, leaf + 1)
    for tree in range(pairs.queries.n_trees):
        leaf = rules.leaf_of(pairs.queries, tree, query)
        prefetch(mates.members, mates.start[leaf], min(mates.start[leaf + 1], mates.start[leaf] + FETCHED_MEMBERS))
    for tree in range(pairs.queries.n_trees):
        leaf = rules.leaf_of(pairs.queries, tree, query)
        first, end = mates.start[leaf], mates.start[leaf + 1]
        if end - first >= pairs.huge_size:
            any_huge = True
            continue
        share = rules.share_of(pairs, leaf)
        for place in range(first, end):
            column = mates.members[place]
            score = np.int64(scores[column])
            matches.columns[count] = column
            count += score == 0
            scores[column] = score + rules.score_of(mates, place, share)
    return count, any_huge


@inlined
def meet(pairs: Pairs, query: int, matches: Matches) -> int:
    """List the columns that the query meets, with their strengths, and return how many."""
    count, any_huge = walk_leaves(pairs, query, matches)
    if any_huge:
        mask, tree, bit = rules.next_huge_word(pairs, query, 0, 0)
        while mask != 0:
            bits = offset(pairs.huge_bits, (bit >> 6) * pairs.n_columns)
            for column in range(pairs.n_columns):
                matches.scores[column] += rules.count_ones(bits[column] & mask)
            mask, tree, bit = rules.next_huge_word(pairs, query, tree, bit)
        count = 0
        for column in range(pairs.n_columns):
            matches.columns[count] = column
            count += matches.scores[column] != 0
    for place in range(count):
        column = np.int64(matches.columns[place])
        matches.strengths[place] = rules.strength_of(pairs, query, column, np.int64(matches.scores[column]))
        matches.scores[column] = 0
    return count


def with_scratch(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function(matches, pairs, ...)`, to be called without `met`."""
    compiled = kernel(function)

    def call(pairs: Pairs, *arguments: Any) -> None:
        # With a byte each, the scores of a million columns fit the second-level cache.
        narrow = not pairs.mates.weighted and pairs.queries.n_trees < 256
        scores = np.zeros(pairs.n_columns, np.uint8 if narrow else np.int64 if pairs.mates.weighted else np.int32)
        matches = Matches(scores, np.empty(pairs.most_met + 1, np.int32), np.empty(pairs.most_met + 1), 1)
        compiled(matches, pairs, *arguments)

    return call


@with_scratch
def fill_dense(scratch: Matches, bundle: Pairs, queries: np.ndarray, out: np.ndarray) -> None:
    """`out` is float64 (queries, rows), and holds zeros."""
    matches, pairs = pointers(scratch), pointers(bundle)
    for index, query in enumerate(queries):
        line = offset(pointers(out), index * out.shape[1])
        for place in range(meet(pairs, query, matches)):
            first, end = rules.rows_of(pairs, np.int64(matches.columns[place]))
            for member in range(first, end):
                line[pairs.rows.members[member]] = matches.strengths[place] / pairs.divisors[query]


@kernel
def fill_entries(bundle: Pairs, leaf_ids: LeafIds, queries: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """`out` is float64 (queries,): each query's proximity to its own one of `columns`, which have these leaves."""
    pairs, column_leaves = pointers(bundle), pointers(leaf_ids)
    for index, query in enumerate(queries):
        out[index] = rules.proximity_of(pairs, column_leaves, query, columns[index])


@with_scratch
def count_entries(scratch: Matches, bundle: Pairs, queries: np.ndarray, out: np.ndarray) -> None:
    """`out` is int64 (queries,): how many rows each meets."""
    matches, pairs = pointers(scratch), pointers(bundle)
    for index, query in enumerate(queries):
        total = 0
        for place in range(meet(pairs, query, matches)):
            total += rules.size_of(pairs, np.int64(matches.columns[place]))
        out[index] = total


@with_scratch
def fill_sparse(
    scratch: Matches, bundle: Pairs, queries: np.ndarray, starts: np.ndarray, rows: np.ndarray, values: np.ndarray
) -> None:
    """Write each query's int32 `rows` and float64 `values` from its place in `starts`, unsorted."""
    matches, pairs = pointers(scratch), pointers(bundle)
    for index, query in enumerate(queries):
        entry = starts[index]
        for place in range(meet(pairs, query, matches)):
            first, end = rules.rows_of(pairs, np.int64(matches.columns[place]))
            for member in range(first, end):
                rows[entry], values[entry] = (
                    pairs.rows.members[member],
                    matches.strengths[place] / pairs.divisors[query],
                )
                entry += 1


@with_scratch
def nearest(scratch: Matches, bundle: Pairs, queries: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """`rows` is int64 (queries, k) and holds NOBODY; `values` is float64 and holds zeros."""
    matches, pairs, k = pointers(scratch), pointers(bundle), rows.shape[1]
    heap, heap_rows = pointers(values), pointers(rows)
    for index, query in enumerate(queries):
        least = 0.0
        for place in range(meet(pairs, query, matches)):
            if matches.strengths[place] >= least:
                rules.offer(
                    pairs, np.int64(matches.columns[place]), matches.strengths[place], heap, heap_rows, index * k, k
                )
                least = heap[index * k]
        rules.sort_heap(heap, heap_rows, index * k, k, pairs.divisors[query])


@with_scratch
def sum_squares(scratch: Matches, bundle: Pairs, queries: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    """Sum squared strengths over the rows of the columns from `bounds[index, 0]` up to `bounds[index, 1]`."""
    matches, pairs = pointers(scratch), pointers(bundle)
    for index, query in enumerate(queries):
        total, first, end = 0.0, bounds[index, 0], bounds[index, 1]
        for place in range(meet(pairs, query, matches)):
            total += rules.square_within(pairs, np.int64(matches.columns[place]), matches.strengths[place], first, end)
        out[index] = total


@with_scratch
def multiply(scratch: Matches, bundle: Pairs, queries: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """Add the product of the strengths with `vectors`, float64 (columns, k), to `out`."""
    matches, pairs, k = pointers(scratch), pointers(bundle), out.shape[1]
    for index, query in enumerate(queries):
        count, line = meet(pairs, query, matches), offset(pointers(out), index * k)
        if k == 1:
            total = line[0]
            for place in range(count):
                total += matches.strengths[place] * pointers(vectors)[matches.columns[place]]
            line[0] = total
            continue
        for place in range(count):
            vector, strength = offset(pointers(vectors), matches.columns[place] * k), matches.strengths[place]
            for part in range(k):
                line[part] += strength * vector[part]


@with_scratch
def tally(
    scratch: Matches, bundle: Pairs, queries: np.ndarray, labels: np.ndarray, n_labels: int, unit: int, out: np.ndarray
) -> None:
    """For the kind "oob": write to int64 `out` the label with the most proximity. Columns of label NOBODY abstain."""
    matches, pairs, sums = pointers(scratch), pointers(bundle), np.zeros(n_labels, np.int64)
    for index, query in enumerate(queries):
        count, most, winner = meet(pairs, query, matches), 0, NOBODY
        for place in range(count):
            column = np.int64(matches.columns[place])
            label = labels[column]
            if label != NOBODY:
                sums[label] += rules.fixed_vote(pairs, query, column, matches.strengths[place], unit)
                if rules.is_closer(sums[label], label, most, winner):
                    most, winner = sums[label], label
        for place in range(count):
            sums[max(labels[matches.columns[place]], 0)] = 0
        out[index] = winner
