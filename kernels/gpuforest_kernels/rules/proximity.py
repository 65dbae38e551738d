"""The arrays and the arithmetic of proximities.

Rows that share every leaf form a group, and kernels work on groups. A query group *meets* the column groups in its
leaves. Their scores are integers, and both devices list them in one order, so even float sums over them agree.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from . import rule
from .primitives import product

# Each tree numbers its leaves from 1. A group that takes no part in a tree is in this one, which has no members.
NO_LEAF = 0
# Fixed-point scores lose this many bits, after which different scores give different float64 proximities.
SPARE_BITS = 10
NOBODY = -1

_PAIRS, _NIBBLES = np.uint64(0x5555555555555555), np.uint64(0x3333333333333333)
_BYTES, _ONES = np.uint64(0x0F0F0F0F0F0F0F0F), np.uint64(0x0101010101010101)


class LeafIds(NamedTuple):
    """Where groups are in the trees."""

    leaves: Array  # int32 (trees, groups)
    weights: Array  # int32 (trees, groups), if weighted
    weighted: bool
    leaf_start: Array  # int64 (trees + 1,): added to a tree's leaf, it gives a number through all trees
    n_trees: int
    n_groups: int


class Lists(NamedTuple):
    """The groups in each leaf of the forest, or the rows in each group."""

    start: Array  # int64 (lists + 1,)
    members: Array  # int32, ascending within a list
    weights: Array  # int32, one a member, if weighted
    weighted: bool


class Pairs(NamedTuple):
    """Query groups against column groups."""

    queries: LeafIds
    mates: Lists  # the columns in each leaf
    rows: Lists  # the rows of each column
    n_columns: int
    grouped: bool  # whether any column has several rows
    most_met: int  # no query meets more columns
    most_visits: int  # a bound on the steps that a query takes
    divisors: Array  # float64 (queries,): a strength over this is a proximity
    shares: Array  # int64 (leaves,), if in_shares: what a unit of weight scores there, in fixed point
    in_shares: bool
    # A leaf of at least `huge_size` columns is not walked. Each column has a bit for it, and common bits are counted.
    huge_size: int
    huge_leaves: Array  # int64, ascending
    huge_bits: Array  # int64 (words, columns)
    # For the kind "oob", each group has `n_words` words with a bit for each tree that left it out. Otherwise none.
    query_trees: Array  # int64 (queries, n_words)
    column_trees: Array  # int64 (columns, n_words)
    n_words: int


class Matches(NamedTuple):
    """The scratch of those who take one query at a time: a CPU thread, or each warp of a launch."""

    scores: Array  # integers (workers, columns), all 0 between queries
    columns: Array  # int32 (workers, most_met + 1)
    strengths: Array  # float64 (workers, most_met + 1)
    n_workers: int


@rule
def count_ones(word: int) -> int:
    """LLVM knows this for a population count, and uses the processor's."""
    bits = np.uint64(word)
    bits = bits - ((bits >> np.uint64(1)) & _PAIRS)
    bits = (bits & _NIBBLES) + ((bits >> np.uint64(2)) & _NIBBLES)
    return np.int64((((bits + (bits >> np.uint64(4))) & _BYTES) * _ONES) >> np.uint64(56))


@rule
def leaf_of(leaf_ids: LeafIds, tree: int, group: int) -> int:
    return leaf_ids.leaf_start[tree] + np.int64(leaf_ids.leaves[tree * leaf_ids.n_groups + group])


@rule
def share_of(pairs: Pairs, leaf: int) -> int:
    return pairs.shares[leaf] if pairs.in_shares else 1


@rule
def score_of(mates: Lists, place: int, share: int) -> int:
    return share * np.int64(mates.weights[place]) if mates.weighted else 1


@rule
def next_huge_word(pairs: Pairs, query: int, tree: int, bit: int) -> tuple[int, int, int]:
    """The query's bits in the next word that has any, going on from `tree` and `bit`, and where to go on from then.

    Returns `mask, tree, bit`. The word is `bit >> 6`, and the mask is 0 if there is none left.
    """
    mask = 0
    while tree < pairs.queries.n_trees:
        leaf = leaf_of(pairs.queries, tree, query)
        if pairs.mates.start[leaf + 1] - pairs.mates.start[leaf] >= pairs.huge_size:
            found = bit
            while pairs.huge_leaves[found] < leaf:
                found += 1
            if mask != 0 and found >> 6 != bit >> 6:
                break
            mask, bit = mask | (1 << (found & 63)), found
        tree += 1
    return mask, tree, bit


@rule
def common_trees(pairs: Pairs, query: int, column: int) -> int:
    """How many trees left both out."""
    count = 0
    for word in range(pairs.n_words):
        count += count_ones(
            pairs.query_trees[query * pairs.n_words + word] & pairs.column_trees[column * pairs.n_words + word]
        )
    return count


@rule
def strength_of(pairs: Pairs, query: int, column: int, score: int) -> float:
    """The proximity, but for the query's divisor."""
    if pairs.n_words > 0:
        return np.float64(score) / np.float64(common_trees(pairs, query, column))
    if pairs.in_shares:
        return np.float64((score + (1 << SPARE_BITS) - 1) >> SPARE_BITS)
    return np.float64(score)


@rule
def proximity_of(pairs: Pairs, columns: LeafIds, query: int, column: int) -> float:
    """One pair's proximity, from comparing their leaves."""
    score = 0
    for tree in range(columns.n_trees):
        leaf, cell = leaf_of(pairs.queries, tree, query), tree * columns.n_groups + column
        if columns.leaves[cell] != NO_LEAF and leaf == leaf_of(columns, tree, column):
            score += share_of(pairs, leaf) * np.int64(columns.weights[cell]) if columns.weighted else 1
    return strength_of(pairs, query, column, score) / pairs.divisors[query] if score > 0 else 0.0


@rule
def rows_of(pairs: Pairs, column: int) -> tuple[int, int]:
    """Where the column's rows start and end in `pairs.rows.members`."""
    if pairs.grouped:
        return pairs.rows.start[column], pairs.rows.start[column + 1]
    return column, column + 1


@rule
def size_of(pairs: Pairs, column: int) -> int:
    first, end = rows_of(pairs, column)
    return end - first


@rule
def square_within(pairs: Pairs, column: int, strength: float, first: int, end: int) -> float:
    """The squared strength for each of the column's rows, or 0 unless it is one of the columns `first` to `end - 1`."""
    n_rows = size_of(pairs, column) * np.int64((first <= column) & (column < end))
    return product(product(strength, strength), np.float64(n_rows))


@rule
def fixed_vote(pairs: Pairs, query: int, column: int, strength: float, unit: int) -> int:
    """An out-of-bag proximity as a multiple of 1 / `unit`, from the two counts that it is the ratio of."""
    n_trees = common_trees(pairs, query, column)
    return (np.int64(strength * np.float64(2 * n_trees)) + 1 >> 1) * (unit // n_trees)


@rule
def is_closer(strength: float, row: int, other_strength: float, other_row: int) -> bool:
    return strength > other_strength or (strength == other_strength and row < other_row)


@rule
def replace_furthest(strengths: Any, rows: Any, first: int, size: int, strength: float, row: int) -> None:
    """Put a row in place of the root of a heap at `first`, which has its furthest row there."""
    place = 0
    while 2 * place + 1 < size:
        child = first + 2 * place + 1
        if 2 * place + 2 < size and is_closer(strengths[child], rows[child], strengths[child + 1], rows[child + 1]):
            child += 1
        if not is_closer(strength, row, strengths[child], rows[child]):
            break
        strengths[first + place] = strengths[child]
        rows[first + place] = rows[child]
        place = child - first
    strengths[first + place] = strength
    rows[first + place] = row


@rule
def offer(pairs: Pairs, column: int, strength: float, strengths: Any, rows: Any, first: int, size: int) -> None:
    """Let a column's rows into the heap. They ascend, so none follows one that fails."""
    start, end = rows_of(pairs, column)
    for place in range(start, end):
        row = np.int64(pairs.rows.members[place])
        if not is_closer(strength, row, strengths[first], rows[first]):
            break
        replace_furthest(strengths, rows, first, size, strength, row)


@rule
def sort_heap(strengths: Any, rows: Any, first: int, size: int, divisor: float) -> None:
    """Leave proximities, closest first."""
    for taken in range(size):
        last = size - 1 - taken
        furthest, furthest_row = strengths[first], rows[first]
        replace_furthest(strengths, rows, first, last, strengths[first + last], rows[first + last])
        strengths[first + last] = furthest / divisor
        rows[first + last] = furthest_row
