"""Proximities on a GPU, with the functions of `cpu.proximity`.

In every kernel that takes scratch, a warp owns one query at a time.
"""

from typing import Any

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array
from ..rules import proximity as rules
from ..rules.primitives import bit_length, product
from ..rules.proximity import NOBODY, LeafIds, Matches, Pairs
from .compiler import device
from .proximity_leaves import leaf_lists, leaf_overlaps, leaf_product, sum_lists
from .proximity_walk import list_start, make_scratch, meet, turns, warp_number
from .runtime import kernel
from .threads import WARP, atomically, ballot, from_lane, grid_thread, lane_number, warp_max, warp_running_sum, warp_sum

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

THREADS = 128
SPAN_VISITS = 1 << 34


@device
def write_rows(pairs: Pairs, column: int, value: float, line: int, out: Array, first: int, step: int) -> None:
    """Write `value` for every `step`-th row of the column, from its `first`."""
    place, end = rules.rows_of(pairs, column)
    place += first
    while place < end:
        out[line + np.int64(pairs.rows.members[place])] = value
        place += step


@kernel(THREADS)
def dense_proximities(matches: Matches, pairs: Pairs, queries: Array, n_queries: int, n_rows: int, out: Array) -> None:
    """A lane owns a column, but the warp shares one of many rows."""
    for turn in range(turns(n_queries, matches)):
        index = warp_number() + turn * matches.n_workers
        query = np.int64(queries[index])
        end = meet(pairs, query, matches)
        for step in range(list_start(pairs), end, WARP):
            column, value, size = 0, 0.0, 0
            if step + lane_number() < end:
                column = np.int64(matches.columns[step + lane_number()])
                value, size = (
                    matches.strengths[step + lane_number()] / pairs.divisors[query],
                    rules.size_of(pairs, column),
                )
            if size > 0 and size < WARP:
                write_rows(pairs, column, value, index * n_rows, out, 0, 1)
            large = ballot(size >= WARP)
            while large != 0:
                lane = bit_length(large) - 1
                large ^= 1 << lane
                write_rows(
                    pairs, from_lane(column, lane), from_lane(value, lane), index * n_rows, out, lane_number(), WARP
                )


@kernel(THREADS)
def single_proximities(
    pairs: Pairs, leaf_ids: LeafIds, queries: Array, n_queries: int, columns: Array, out: Array
) -> None:
    """A thread owns one pair."""
    index = grid_thread()
    if index < n_queries:
        out[index] = rules.proximity_of(pairs, leaf_ids, np.int64(queries[index]), np.int64(columns[index]))


@kernel(THREADS)
def count_proximities(matches: Matches, pairs: Pairs, queries: Array, n_queries: int, out: Array) -> None:
    """A lane owns every 32nd column."""
    for turn in range(turns(n_queries, matches)):
        index, total = warp_number() + turn * matches.n_workers, 0
        for place in range(list_start(pairs) + lane_number(), meet(pairs, np.int64(queries[index]), matches), WARP):
            total += rules.size_of(pairs, np.int64(matches.columns[place]))
        total = warp_sum(total)
        if lane_number() == 0:
            out[index] = total


@kernel(THREADS)
def sparse_proximities(
    matches: Matches, pairs: Pairs, queries: Array, n_queries: int, starts: Array, rows: Array, values: Array
) -> None:
    """A lane owns every 32nd column."""
    for turn in range(turns(n_queries, matches)):
        index = warp_number() + turn * matches.n_workers
        query, written = np.int64(queries[index]), starts[index]
        end = meet(pairs, query, matches)
        for step in range(list_start(pairs), end, WARP):
            first, last, value = 0, 0, 0.0
            if step + lane_number() < end:
                first, last = rules.rows_of(pairs, np.int64(matches.columns[step + lane_number()]))
                value = matches.strengths[step + lane_number()] / pairs.divisors[query]
            own_end = written + warp_running_sum(last - first)
            for member in range(first, last):
                rows[own_end - last + member] = pairs.rows.members[member]
                values[own_end - last + member] = value
            written = from_lane(own_end, WARP - 1)


@kernel(THREADS)
def nearest_rows(
    matches: Matches, pairs: Pairs, queries: Array, n_queries: int, k: int, rows: Array, values: Array
) -> None:
    """Lanes sift 32 columns at a time, and the first lane offers those that pass to the heap."""
    for turn in range(turns(n_queries, matches)):
        index = warp_number() + turn * matches.n_workers
        query, least = np.int64(queries[index]), 0.0
        end = meet(pairs, query, matches)
        for step in range(list_start(pairs), end, WARP):
            passed = ballot(step + lane_number() < end and matches.strengths[step + lane_number()] >= least)
            while lane_number() == 0 and passed != 0:
                place = step + bit_length(passed & -passed) - 1
                passed &= passed - 1
                rules.offer(
                    pairs, np.int64(matches.columns[place]), matches.strengths[place], values, rows, index * k, k
                )
                least = values[index * k]
            least = from_lane(least, 0)
        if lane_number() == 0:
            rules.sort_heap(values, rows, index * k, k, pairs.divisors[query])


@device
def add_in_order(total: float, term: float) -> float:
    """Add the lanes' terms one after the other, as the CPU does."""
    for lane in range(WARP):
        total += from_lane(term, lane)
    return total


@kernel(THREADS)
def squared_proximities(
    matches: Matches, pairs: Pairs, queries: Array, n_queries: int, bounds: Array, out: Array
) -> None:
    """A lane works out every 32nd term."""
    for turn in range(turns(n_queries, matches)):
        index, total = warp_number() + turn * matches.n_workers, 0.0
        end = meet(pairs, np.int64(queries[index]), matches)
        for step in range(list_start(pairs), end, WARP):
            place, term = step + lane_number(), 0.0
            if place < end:
                term = rules.square_within(
                    pairs,
                    np.int64(matches.columns[place]),
                    matches.strengths[place],
                    bounds[2 * index],
                    bounds[2 * index + 1],
                )
            total = add_in_order(total, term)
        if lane_number() == 0:
            out[index] = total


@kernel(THREADS)
def multiply_pairs(
    matches: Matches, pairs: Pairs, queries: Array, n_queries: int, k: int, vectors: Array, out: Array
) -> None:
    """A lane owns every 32nd vector or, if there is only one, works out every 32nd term."""
    for turn in range(turns(n_queries, matches)):
        index = warp_number() + turn * matches.n_workers
        end = meet(pairs, np.int64(queries[index]), matches)
        if k == 1:
            total = out[index]
            for step in range(list_start(pairs), end, WARP):
                own, term = step + lane_number(), 0.0
                if own < end:
                    term = product(matches.strengths[own], vectors[np.int64(matches.columns[own])])
                total = add_in_order(total, term)
            cuda.syncwarp()
            if lane_number() == 0:
                out[index] = total
            continue
        for part in range(lane_number(), k, WARP):
            total = out[index * k + part]
            for place in range(list_start(pairs), end):
                total += product(matches.strengths[place], vectors[np.int64(matches.columns[place]) * k + part])
            out[index * k + part] = total


@kernel(THREADS)
def tally_pairs(
    matches: Matches,
    pairs: Pairs,
    queries: Array,
    n_queries: int,
    labels: Array,
    n_labels: int,
    unit: int,
    sums: Array,
    out: Array,
) -> None:
    """A lane owns every 32nd column. The warp has `n_labels` of the `sums`, which are 0 between queries."""
    own = warp_number() * n_labels
    for turn in range(turns(n_queries, matches)):
        index, most, winner = warp_number() + turn * matches.n_workers, 0, NOBODY
        query, first = np.int64(queries[index]), list_start(pairs) + lane_number()
        end = meet(pairs, query, matches)
        for place in range(first, end, WARP):
            column = np.int64(matches.columns[place])
            label = np.int64(labels[column])
            if label != NOBODY:
                # Whoever adds last to a label sees its whole sum.
                vote = rules.fixed_vote(pairs, query, column, matches.strengths[place], unit)
                total = cuda.atomic.add(atomically(sums), own + label, vote) + vote
                if rules.is_closer(total, label, most, winner):
                    most, winner = total, label
        highest = warp_max(most)
        winner = -warp_max(-winner if most == highest else -n_labels)
        cuda.syncwarp()
        for place in range(first, end, WARP):
            used = np.int64(labels[np.int64(matches.columns[place])])
            if used != NOBODY:
                cuda.atomic.exch(atomically(sums), own + used, 0)
        if lane_number() == 0:
            out[index] = winner


def _launch(function: Any, pairs: Pairs, queries: Array, *arguments: Any) -> None:
    matches = make_scratch(pairs, len(queries))
    function.over(WARP * matches.n_workers, matches, pairs, queries, len(queries), *arguments)
    _finish()


def _finish() -> None:
    """Launches must not run ahead of the GPU, or progress and Ctrl-C would lag behind."""
    cupy.cuda.get_current_stream().synchronize()


def fill_dense(pairs: Pairs, queries: Array, out: Array) -> None:
    _launch(dense_proximities, pairs, queries, out.shape[1], out)


def fill_entries(pairs: Pairs, leaf_ids: LeafIds, queries: Array, columns: Array, out: Array) -> None:
    single_proximities.over(len(queries), pairs, leaf_ids, queries, len(queries), columns, out)


def count_entries(pairs: Pairs, queries: Array, out: Array) -> None:
    _launch(count_proximities, pairs, queries, out)


def fill_sparse(pairs: Pairs, queries: Array, starts: Array, rows: Array, values: Array) -> None:
    _launch(sparse_proximities, pairs, queries, starts, rows, values)


def nearest(pairs: Pairs, queries: Array, rows: Array, values: Array) -> None:
    _launch(nearest_rows, pairs, queries, rows.shape[1], rows, values)


def sum_squares(pairs: Pairs, queries: Array, bounds: Array, out: Array) -> None:
    _launch(squared_proximities, pairs, queries, bounds, out)


def multiply(pairs: Pairs, queries: Array, vectors: Array, out: Array) -> None:
    _launch(multiply_pairs, pairs, queries, out.shape[1], vectors, out)


def tally(pairs: Pairs, queries: Array, labels: Array, n_labels: int, unit: int, out: Array) -> None:
    matches = make_scratch(pairs, len(queries), 8 * n_labels)
    sums = cupy.zeros(matches.n_workers * n_labels, np.int64)
    tally_pairs.over(WARP * matches.n_workers, matches, pairs, queries, len(queries), labels, n_labels, unit, sums, out)
    _finish()
