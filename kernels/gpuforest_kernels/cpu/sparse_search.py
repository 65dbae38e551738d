"""The search for a node's best split among the stored entries of a sparse matrix. It finds what `dense_search` does.

Only a feature's stored entries are added to its histogram. What the node's totals have beyond them goes to zero's slot.
"""

from typing import Any

import numpy as np

from ..arrays import SIZE, SMALL_NODE, CodedMatrix, GrowthParams
from ..jit.lanes import WIDTH, as_lanes, lane_numbers, load, offset, store
from ..objectives.base import ONE, if_sorted
from ..objectives.merit import column_direction, worth_splitting
from ..rules import inlined
from ..rules.codes import NO_COLUMN, feature_of, has_own_values, low_column, lowest_value
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, start_feature_walk
from ..rules.primitives import bit_length, choose
from ..rules.slots import random_threshold, slot_of
from .search import (
    code_range,
    cumulate_slots,
    lay_out_slots,
    no_cuts,
    rank_slots,
    score_cuts,
    set_range,
    slots_in,
    winning_cut,
)
from .sparse_reading import (
    LOOK_AHEAD,
    SparseSource,
    chain_rows,
    chained_feature,
    draws_to_chain,
    fetch_ahead,
    next_chained,
    note_places,
    number_rows,
    read_chain,
    read_column,
    read_low_bits,
)
from .sums import by_task, node_targets
from .workspace import CUT, DRAW, FEATURE, HIGH, LOW, PICK_FIELDS, SHARED, Workspace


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


@inlined
def draw_cut_among(coded: CodedMatrix, key: int, entry: Any, codes: Any, n_codes: int) -> None:
    """Give a pick a CUT that parts these few codes as `slot_layout` would, whose search would miss the cache."""
    feature, low, high = entry[FEATURE], entry[LOW], entry[HIGH]
    if low < high and has_own_values(coded, feature):
        entry[CUT] = low
        if n_codes > 2:
            threshold = random_threshold(coded, key, feature, low, high)
            for i in range(n_codes):
                code = choose(codes[i] < high, np.int64(codes[i]), low)
                entry[CUT] = max(entry[CUT], choose(lowest_value(coded, feature, code) <= threshold, code, low))


def search_entries(
    work: Workspace, coded: CodedMatrix, source: SparseSource, growth: GrowthParams, ranks: Any, node: Any
) -> tuple[int, int, Any]:
    """As `dense_search.search_columns`."""
    key, start, at, size, n_present, least = node
    entries, rows, best = source.entries, offset(work.rows, at), no_cuts()
    if size == work.records[SIZE]:  # the root of a new tree
        note_places(work, coded, source)
    total_targets(work, source, growth, size)
    place, step = walk = start_feature_walk(coded, key)
    leap = LOOK_AHEAD * step % coded.walk_length
    n_drawn, n_found, n_wanted = 0, 0, features_wanted(growth, size)
    first_position, chains_end = number_rows(source, rows, size), 0
    while features_ahead(coded, growth, n_drawn, n_found, n_wanted) > 0:
        if n_drawn >= chains_end:
            end = draws_to_chain(coded, growth, source, size, (n_drawn, n_found, n_wanted))
            if end > 0:
                chain_rows(coded, source, (rows, size), walk, end)
                chains_end, place = end, (walk[0] + end * step) % coded.walk_length
        if n_drawn < chains_end:
            n_drawn = next_chained(source, n_drawn, chains_end)
            if n_drawn == chains_end:
                continue
            feature, count = chained_feature(source, n_drawn), read_chain(source, n_drawn, work.codes)
            n_drawn += 1
        else:
            fetch_ahead(work, coded, entries, place, leap)
            (feature, place), n_drawn = next_feature(coded, work.order, 0, place, step), n_drawn + 1
            if start < work.constant_until[feature]:
                continue
            count = read_column(source, feature, first_position, work.codes)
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
        entry[FEATURE], entry[LOW], entry[HIGH], entry[DRAW] = column, low, high, n_drawn - 1
        set_range(coded, entry, work.codes, n_codes)
        if growth.random_cuts and n_codes <= 2 * SMALL_NODE:
            draw_cut_among(coded, key, entry, work.codes, n_codes)
        layout = lay_out_slots(coded, growth, key, size, entry)
        n_cuts = sum_entries(work, source, growth, at, size, n_present, count, layout)
        spread_codes(work, source, growth, size, count)
        terms = ONE, least, column_direction(coded, growth, column, entry[LOW], entry[HIGH])
        best = score_cuts(work, growth, n_present, n_cuts, n_found, (layout, source.cells), terms, best)
        n_found += 1
    source.draws_per_find[bit_length(size)] = (n_drawn + 1) / (n_found + 1)
    merit, candidate, slot = winning_cut(best)
    if work.cancelled[0] or not worth_splitting(merit, least):
        return -1, 0, work.codes
    entry = offset(work.picks, (candidate >> 1) * PICK_FIELDS)
    feature, draw = entry[FEATURE], entry[DRAW]
    if feature >= coded.n_features:
        feature, count = feature_of(coded, feature), size
        read_low_bits(source, feature, rows, size, source.cells)
    elif draw >= chains_end:
        count = read_column(source, feature, first_position, source.cells)
    else:
        count = read_chain(source, draw, source.cells)
    for position in range(0, size + 1, WIDTH):
        store(work.codes, position, entries.zero_codes[feature])
    for i in range(count):
        work.codes[source.positions[i]] = source.cells[i]
    store(work.codes, size, work.codes[0])
    return np.int64(candidate), np.int64(slot), work.codes
