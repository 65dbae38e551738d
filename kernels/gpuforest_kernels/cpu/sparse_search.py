"""The search for a node's best split among the stored entries of a sparse matrix. It finds what `dense_search` does.

Only a feature's stored entries are added to its histogram. What the node's totals have beyond them goes to zero's slot.
A row's position is its number within the node.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import SMALL_NODE, Array, CodedMatrix, GrowthParams
from ..jit.lanes import WIDTH, as_lanes, lane_numbers, lane_sum, load, offset, prefetch, store
from ..objectives.base import ONE, if_sorted
from ..objectives.merit import column_direction, worth_splitting
from ..rules import inlined
from ..rules.codes import NO_COLUMN, count_below, feature_of, low_column
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, place_after, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import slot_of
from ..rules.splits import NO_CODE
from .search import code_range, cumulate_slots, lay_out_slots, no_cuts, score_cuts, set_range, slots_in, winning_cut
from .sparse_coding import Entries
from .sums import by_task, node_targets
from .workspace import FEATURE, HIGH, LOW, PICK_FIELDS, SHARED, Workspace

# In units of one entry of a column passed over: what it costs to start on a column, and to chain one entry of a row.
COLUMN_COST = 16
CHAIN_COST = 4
# A column is asked for this many draws before it is read, and the place where it starts twice as many.
LOOK_AHEAD = 4
POSITIONS_GIVEN, LINKS_MADE = range(2)
PREVIOUS, POSITION, CODE = range(3)
LINK_FIELDS = 3


class SparseSource(NamedTuple):
    """The matrix and one thread's scratch. Stamps rise from node to node, so that nothing needs clearing."""

    entries: Entries
    counters: Array  # int64 (2,): the next stamps
    position_stamps: Array  # int64 (rows,): the node's first stamp plus the position, for a row in the node
    link_stamps: Array  # int64 (features + 1,): the node's first stamp plus the last link, for a feature that it has
    links: Array  # int32 (entries, LINK_FIELDS): the node's entries, chained by feature
    positions: Array  # int32 (rows,): of one feature's entries, whose codes are in the workspace
    cells: Array  # int32 (rows,): their histogram cells
    packed_totals: Array  # int64 (outputs,): the sum of the node's packed regression targets


def new_sparse_source(entries: Entries, growth: GrowthParams) -> SparseSource:
    capacity = len(entries.row_start) + 2 * WIDTH
    return SparseSource(
        entries=entries,
        counters=np.ones(2, np.int64),
        position_stamps=np.zeros(capacity, np.int64),
        link_stamps=np.zeros(growth.n_features + 1, np.int64),
        links=np.empty(len(entries.row_codes) * LINK_FIELDS, np.int32),
        positions=np.zeros(capacity, np.int32),
        cells=np.zeros(capacity, np.int32),
        packed_totals=np.zeros(growth.n_outputs, np.int64),
    )


@inlined
def number_rows(source: SparseSource, rows: Any, size: int) -> int:
    """Returns the node's first position stamp."""
    first = source.counters[POSITIONS_GIVEN]
    for position in range(size):
        source.position_stamps[rows[position]] = first + position
    source.counters[POSITIONS_GIVEN] = first + size
    return first


@inlined
def read_column(source: SparseSource, feature: int, first_position: int, codes: Any) -> int:
    """Fill `positions` and `codes` with the node's entries of a feature, and return their number."""
    entries, count = source.entries, 0
    for entry in range(entries.column_start[feature], entries.column_start[feature + 1]):
        position = source.position_stamps[entries.column_rows[entry]] - first_position
        source.positions[count], codes[count] = position, entries.column_codes[entry]
        count += position >= 0
    return count


@inlined
def fetch_ahead(
    work: Workspace, coded: CodedMatrix, source: SparseSource, walk: tuple[int, int, int]
) -> tuple[int, int, int]:
    """Start loading what later draws will read. `walk` is a nearer place, a further one and the step, and moves on."""
    entries, step = source.entries, walk[2]
    soon, near = next_feature(coded, work.order, 0, walk[0], step)
    later, far = next_feature(coded, work.order, 0, walk[1], step)
    prefetch(source.link_stamps, later, later + 1)
    prefetch(work.constant_until, later, later + 1)
    prefetch(entries.column_start, later, later + 1)
    first = np.int64(entries.column_start[soon])
    prefetch(entries.column_rows, first, first + 1)
    prefetch(entries.column_codes, first, first + 1)
    return near, far, step


@inlined
def chain_rows(source: SparseSource, rows: Any, size: int) -> int:
    """Returns the node's first link stamp."""
    entries, first, count = source.entries, source.counters[LINKS_MADE], 0
    for position in range(size):
        for entry in range(entries.row_start[rows[position]], entries.row_start[rows[position] + 1]):
            feature, link = entries.row_features[entry], offset(source.links, count * LINK_FIELDS)
            link[PREVIOUS] = max(source.link_stamps[feature] - first, -1)
            link[POSITION], link[CODE] = position, entries.row_codes[entry]
            source.link_stamps[feature] = first + count
            count += 1
    source.counters[LINKS_MADE] = first + count
    return first


@inlined
def read_chain(source: SparseSource, feature: int, first_link: int, codes: Any) -> int:
    """As `read_column`."""
    number, count = source.link_stamps[feature] - first_link, 0
    while number >= 0:
        link = offset(source.links, number * LINK_FIELDS)
        number, source.positions[count], codes[count] = np.int64(link[PREVIOUS]), link[POSITION], link[CODE]
        count += 1
    return count


@inlined
def read_low_bits(source: SparseSource, feature: int, rows: Any, size: int, codes: Any) -> None:
    """As `read_column`, for the low bits of a long feature. Every row of the node gets an entry."""
    entries = source.entries
    first, end = entries.column_start[feature], entries.column_start[feature + 1]
    for position in range(size):
        entry = first + count_below(entries.column_rows, first, end, rows[position])
        is_stored = entry < end and entries.column_rows[entry] == rows[position]
        source.positions[position] = position
        codes[position] = entries.column_low_bits[entry] if is_stored else entries.zero_low_bits[feature]


def _no_totals(work: Workspace, source: SparseSource, growth: GrowthParams, size: int) -> None:
    pass


def _total_packed(work: Workspace, source: SparseSource, growth: GrowthParams, size: int) -> None:
    for output in range(growth.n_outputs):
        total = 0
        for position in range(size):
            total += work.packed[output * work.capacity + position]
        source.packed_totals[output] = total


total_targets = by_task(_no_totals, _total_packed)


def _add_classes(
    work: Workspace,
    source: SparseSource,
    growth: GrowthParams,
    at: int,
    n_present: int,
    count: int,
    zero: int,
    stride: int,
) -> None:
    for output in range(growth.n_outputs):
        labels = node_targets(work, output, at)
        for i in range(count):
            position = source.positions[i]
            histogram, weight = offset(work.histogram, labels[position] * stride), work.weights[at + position]
            histogram[source.cells[i]] += weight
            histogram[zero] -= weight
    for index in range(n_present):
        work.histogram[work.present[index] * stride + zero] += work.totals[work.present[index]]


def _add_values(
    work: Workspace,
    source: SparseSource,
    growth: GrowthParams,
    at: int,
    n_present: int,
    count: int,
    zero: int,
    stride: int,
) -> None:
    for output in range(growth.n_outputs):
        histogram, rest = offset(work.histogram, output * stride), source.packed_totals[output]
        for i in range(count):
            packed = work.packed[output * work.capacity + source.positions[i]]
            histogram[source.cells[i]] += packed
            rest -= packed
        histogram[zero] += rest


# Adds `count` entries to their cells, and the rest of the node to the cell `zero`.
add_entries = by_task(_add_classes, _add_values)


@inlined
def rank_slots(work: Workspace, cells: Any, count: int) -> None:
    """Put at most SMALL_NODE slots side by side, in their order. Equal ones leave a hole, which loses every tie."""
    first = choose(lane_numbers() < count, load(cells, 0), NO_CODE)
    second = choose(lane_numbers() + WIDTH < count, load(cells, WIDTH), NO_CODE)
    store(work.cuts, 0, NO_CODE)
    store(work.cuts, WIDTH, NO_CODE)
    for i in range(count):
        rank = lane_sum(as_lanes(first < cells[i], np.int32) + as_lanes(second < cells[i], np.int32))
        work.cuts[rank], cells[i] = cells[i], rank


@inlined
def sum_entries(
    work: Workspace,
    source: SparseSource,
    growth: GrowthParams,
    at: int,
    size: int,
    n_present: int,
    count: int,
    layout: Any,
) -> int:
    """Fill `left` from a feature's `count` entries. Returns the number of its entries filled."""
    base, shift, missing_code, missing_slot = layout
    n_codes, n_slots = min(count + 1, size), slots_in(layout)
    for i in range(0, n_codes, WIDTH):
        codes = as_lanes(load(work.codes, i), np.int32)
        store(source.cells, i, slot_of(codes, base, shift, missing_code, missing_slot))
    if n_codes <= SMALL_NODE and n_slots > WIDTH:
        rank_slots(work, source.cells, n_codes)
        n_slots = (n_codes + WIDTH - 1) & -WIDTH
    else:
        for slot in range(0, n_slots, WIDTH):
            store(work.cuts, slot, lane_numbers() + slot)
    # If every row has an entry, nothing is left for this cell.
    zero = np.int64(source.cells[n_codes - 1])
    add_entries(work, source, growth, at, n_present, count, zero, n_slots)
    if growth.min_leaf_rows > 1:
        for i in range(count):
            work.row_histogram[source.cells[i]] += 1
        work.row_histogram[zero] += size - count
    cumulate_slots(work, growth, n_present, n_slots, n_slots, size)
    return n_slots


@if_sorted
def spread_codes(work: Workspace, source: SparseSource, growth: GrowthParams, size: int, count: int) -> None:
    """Put the code of each of the node's rows in `cells`. Zero's follows those of the entries."""
    for position in range(0, size, WIDTH):
        store(source.cells, position, work.codes[count])
    for i in range(count):
        source.cells[source.positions[i]] = work.codes[i]


def search_entries(
    work: Workspace, coded: CodedMatrix, source: SparseSource, growth: GrowthParams, ranks: Any, node: Any
) -> tuple[int, int, Any]:
    """As `dense_search.search_columns`.

    A node starts by picking its rows out of each column that it draws. Once that has cost as much as going through its
    rows' entries would, it does that instead, and from then on an absent feature costs one comparison.
    """
    key, start, at, size, n_present, least = node
    entries, rows, best = source.entries, offset(work.rows, at), no_cuts()
    total_targets(work, source, growth, size)
    place, step = start_feature_walk(coded, key)
    n_drawn, n_found, n_wanted = 0, 0, features_wanted(growth, size)
    first_position, first_link, budget = number_rows(source, rows, size), 0, CHAIN_COST * entries.per_row * size
    ahead = place_after(coded, place, step, LOOK_AHEAD), place_after(coded, place, step, 2 * LOOK_AHEAD), step
    while features_ahead(coded, growth, n_drawn, n_found, n_wanted) > 0:
        if first_link == 0:
            ahead = fetch_ahead(work, coded, source, ahead)
        feature, place = next_feature(coded, work.order, 0, place, step)
        n_drawn += 1
        if source.link_stamps[feature] < first_link or start < work.constant_until[feature]:
            continue
        if first_link == 0:
            budget -= COLUMN_COST + entries.column_start[feature + 1] - entries.column_start[feature]
            if budget < 0:
                first_link = chain_rows(source, rows, size)
        if first_link == 0:
            count = read_column(source, feature, first_position, work.codes)
        else:
            count = read_chain(source, feature, first_link, work.codes)
        low = high = 0
        n_codes = min(count + 1, size)
        if count > 0:
            store(work.codes, count, choose(count < size, entries.zero_codes[feature], work.codes[0]))
            low, high = code_range(work.codes, n_codes)
        column = feature
        if low == high and count > 0 and low_column(coded, feature) != NO_COLUMN:
            column, count, n_codes = low_column(coded, feature), size, size
            work.picks[n_found * PICK_FIELDS + SHARED] = low
            read_low_bits(source, feature, rows, size, work.codes)
            store(work.codes, size, work.codes[0])
            low, high = code_range(work.codes, size)
        if low == high:
            work.constant_until[feature] = start + size
            continue
        entry = offset(work.picks, n_found * PICK_FIELDS)
        entry[FEATURE], entry[LOW], entry[HIGH] = column, low, high
        set_range(coded, entry, work.codes, n_codes)
        layout = lay_out_slots(coded, growth, key, size, entry)
        n_cuts = sum_entries(work, source, growth, at, size, n_present, count, layout)
        spread_codes(work, source, growth, size, count)
        terms = ONE, least, column_direction(coded, growth, column, entry[LOW], entry[HIGH])
        best = score_cuts(work, growth, n_present, n_cuts, n_found, (layout, source.cells), terms, best)
        n_found += 1
    merit, candidate, slot = winning_cut(best)
    if work.cancelled[0] or not worth_splitting(merit, least):
        return -1, 0, work.codes
    feature = work.picks[(candidate >> 1) * PICK_FIELDS + FEATURE]
    if feature >= coded.n_features:
        feature, count = feature_of(coded, feature), size
        read_low_bits(source, feature, rows, size, source.cells)
    elif first_link == 0:
        count = read_column(source, feature, first_position, source.cells)
    else:
        count = read_chain(source, feature, first_link, source.cells)
    for position in range(0, size + 1, WIDTH):
        store(work.codes, position, entries.zero_codes[feature])
    for i in range(count):
        work.codes[source.positions[i]] = source.cells[i]
    store(work.codes, size, work.codes[0])
    return np.int64(candidate), np.int64(slot), work.codes
