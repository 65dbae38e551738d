"""Splitting nodes of at most 32 rows, one a thread: it sorts each column's codes, and tries every cut.

A warp's nodes are of about one size, so its lanes stay in step. Each has five short lists in shared memory, interleaved
with those of the other lanes.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import CodedMatrix, GrowthParams
from ..objectives.base import ONE, ZERO, channel_score, is_classifier, node_scale, row_statistic
from ..objectives.merit import NO_CUT, Terms, cut_merit, keep_direction, least_score, worth_splitting
from ..objectives.regression import within_accuracy
from ..rules.codes import NO_COLUMN, low_column
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, start_feature_walk
from ..rules.primitives import choose, float32_from_bits, float_bits
from ..rules.slots import slot_layout, slot_of
from ..rules.splits import NO_CODE
from .batch import (
    CUT_FIELDS,
    FIRST_RIGHT,
    LAST_LEFT,
    LEFT_WEIGHT,
    N_LEFT,
    NO_CLASS,
    Batch,
    Level,
    code_at,
    count_outputs,
    is_binary,
    lookup_of,
    move_row,
    other_buffer,
    queued_node,
    target_of,
    terms_of,
    weight_in,
    write_cut,
)
from .compiler import device
from .runtime import kernel
from .threads import WARP, as_words, grid_thread, thread_number

# By row: the halves of its entry, and its class or scaled target. By place in the order: `code << 5 | row`, and the
# score of its cut.
ROWS, WEIGHTS, TARGETS, ITEMS, SCORES = range(5)
N_LISTS = 5
ROW_BITS = 5


@device
def get(lists: Any, name: int, index: int) -> int:
    return (lists + index * (N_LISTS * WARP))[name * WARP]


@device
def put(lists: Any, name: int, index: int, value: int) -> None:
    (lists + index * (N_LISTS * WARP))[name * WARP] = value


@device
def entry_of(lists: Any, row: int) -> int:
    return np.int64(get(lists, WEIGHTS, row)) << 32 | np.int64(np.uint32(get(lists, ROWS, row)))


@device
def target_range(
    growth: GrowthParams, batch: Batch, lists: Any, output: int, at: int, size: int
) -> tuple[float, float]:
    least = most = target_of(growth, batch, output, at, entry_of(lists, 0))
    for row in range(1, size):
        target = target_of(growth, batch, output, at + row, entry_of(lists, row))
        least, most = min(least, target), max(most, target)
    return np.float64(least), np.float64(most) - np.float64(least)


@device
def list_targets(
    growth: GrowthParams, batch: Batch, lists: Any, output: int, node: Any
) -> tuple[int, int, float, bool]:
    """Fill TARGETS. Returns the first channel's class, its total and its origin, and whether the output is settled."""
    at, size, weight, scale = node
    (lowest, spread), total = target_range(growth, batch, lists, output, at, size), 0
    for row in range(size):
        target, own = target_of(growth, batch, output, at + row, entry_of(lists, row)), get(lists, WEIGHTS, row)
        if is_classifier(growth.objective):
            put(lists, TARGETS, row, np.int32(target))
            total += choose(target == lowest, own, np.int32(0))
        else:
            put(lists, TARGETS, row, row_statistic(growth.objective, np.float64(target), own, lowest, scale, 32) >> 32)
            total += get(lists, TARGETS, row)
    settled = growth.accuracy > 0.0 and within_accuracy(growth, spread, total, weight, scale)
    return np.int32(lowest), np.int32(total), np.float32(lowest * scale), settled


@device
def sort_codes(coded: CodedMatrix, batch: Batch, lists: Any, column: int, lookup: int, size: int) -> bool:
    """Fill ITEMS. Returns whether the codes vary."""
    row = 0
    while row < size:
        put(lists, ITEMS, row, code_at(coded, batch, column, lookup, np.int64(get(lists, ROWS, row))) << ROW_BITS | row)
        row += 1
    row = 1
    while row < size:
        item, hole, place = get(lists, ITEMS, row), lists + row * (N_LISTS * WARP), row
        while place > 0 and get(hole, ITEMS, -1) > item:
            put(hole, ITEMS, 0, get(hole, ITEMS, -1))
            hole, place = hole - N_LISTS * WARP, place - 1
        put(hole, ITEMS, 0, item)
        row += 1
    return get(lists, ITEMS, 0) >> ROW_BITS != get(lists, ITEMS, size - 1) >> ROW_BITS


@device
def row_at(lists: Any, place: int, size: int, n_first: int) -> int:
    """The row at this place, when the last `n_first` of the order, the missing ones, are moved to its front."""
    return get(lists, ITEMS, place - n_first + choose(place < n_first, size, 0)) & (WARP - 1)


@device
def add_scores(growth: GrowthParams, lists: Any, node: Any, n_first: int, channel: Any, direction: float) -> None:
    """Add the parts of one output's channels to SCORES, in the order of their classes."""
    (_, size, weight, _), (label, total, origin, _) = node, channel
    while label != NO_CLASS:
        left, left_weight, next_label, next_total = np.int32(0), np.int32(0), np.int32(NO_CLASS), np.int32(0)
        place = 0
        while place < size:
            row = row_at(lists, place, size, n_first)
            own, target = get(lists, WEIGHTS, row), get(lists, TARGETS, row)
            left_weight = np.int32(left_weight + own)
            if is_classifier(growth.objective):
                left = np.int32(left + choose(target == label, own, np.int32(0)))
                if not is_binary(growth):
                    following = choose((label < target) & (target < next_label), target, next_label)
                    next_total = np.int32(
                        choose(following == next_label, next_total, np.int32(0))
                        + choose(target == following, own, np.int32(0))
                    )
                    next_label = following
            else:
                left = np.int32(left + target)
            part = channel_score(growth.objective, left, total, left_weight, weight, origin)
            if direction != ZERO and (label == 1 or not is_classifier(growth.objective)):
                part = keep_direction(part, direction, left, total, left_weight, weight)
            put(lists, SCORES, place, float_bits(float32_from_bits(get(lists, SCORES, place)) + part))
            place += 1
        if is_binary(growth) and label == 0:
            next_label, next_total = np.int32(1), np.int32(weight - total)
        label, total = next_label, next_total


@device
def best_place(
    growth: GrowthParams, lists: Any, node: Any, n_first: int, n_present: int, layout: Any, terms: Terms
) -> tuple[int, int]:
    """The highest merit in SCORES, and the first place in the order whose cut has it."""
    _, size, weight, _ = node
    best, winner, left_weight = np.int32(NO_CUT), 0, np.int32(0)
    for place in range(n_first + n_present):
        left_weight = np.int32(left_weight + get(lists, WEIGHTS, row_at(lists, place, size, n_first)))
        index = place - n_first
        if index >= 0 and (
            index + 1 == n_present or slot_at(lists, index, layout) != slot_at(lists, index + 1, layout)
        ):
            score = float32_from_bits(get(lists, SCORES, place))
            merit = np.int32(cut_merit(growth, score, left_weight, weight, place + 1, size, terms))
            if merit > best:
                best, winner = merit, index
    return best, winner


@device
def slot_at(lists: Any, index: int, layout: Any) -> int:
    return np.int32(slot_of(get(lists, ITEMS, index) >> ROW_BITS, layout[0], layout[1], -1, 0))


@device
def left_rows(lists: Any, n_left: int, size: int, n_first: int) -> int:
    """A bit for each of the first rows in the order."""
    rows = 0
    for place in range(n_left):
        rows |= 1 << row_at(lists, place, size, n_first)
    return rows


@device
def part_small(growth: GrowthParams, batch: Batch, level: Level, lists: Any, node: Any, cut: Any, sides: Any) -> None:
    """`sides` is a bit for each row that goes left, and the lowest code on the right."""
    number, _, at, size, _ = node
    left, left_weight = other_buffer(batch, at), 0
    right, first = left + size, number * CUT_FIELDS
    for row in range(size):
        entry, on_left = entry_of(lists, row), (sides[0] >> row) & 1
        right -= 1 - on_left
        move_row(batch, growth, at + row, entry, choose(on_left != 0, left, right))
        left, left_weight = left + on_left, left_weight + on_left * weight_in(entry)
    write_cut(level.cuts, first, cut)
    level.cuts[first + N_LEFT], level.cuts[first + LEFT_WEIGHT] = left - other_buffer(batch, at), left_weight
    level.cuts[first + LAST_LEFT], level.cuts[first + FIRST_RIGHT] = cut[3], NO_CODE - sides[1]
    level.is_split[number] = 1


@kernel(WARP, resident_blocks=16)
def split_small(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, size_class: int, count: int
) -> None:
    """A thread owns a node."""
    if grid_thread() >= count:
        return
    lists, queued = (
        as_words(cuda.shared.array(0, np.int32)) + thread_number(),
        queued_node(batch, level, size_class, grid_thread()),
    )
    (number, tree, at, size, weight), widest = queued, 0.0
    for row in range(size):
        entry = batch.rows[at + row]
        put(lists, ROWS, row, np.int32(entry))
        put(lists, WEIGHTS, row, weight_in(entry))
    for output in range(count_outputs(growth)):
        widest = max(widest, target_range(growth, batch, lists, output, at, size)[1])
    node, key = (at, size, weight, node_scale(growth.objective, widest, weight)), level.keys[number]
    channel, settled = (np.int32(0), np.int32(0), ONE, True), True
    for output in range(count_outputs(growth)):
        channel = list_targets(growth, batch, lists, output, node)
        settled = settled and channel[3]
    (place, step), n_drawn, n_found = start_feature_walk(coded, key), 0, 0
    best, cut, sides, least = np.int32(NO_CUT), (0, 0, 0, 0, 0, 0), (0, 0), least_score(growth, weight, node[3])
    while not settled and features_ahead(coded, growth, n_drawn, n_found, features_wanted(growth, size)) > 0:
        column, place = next_feature(coded, batch.order, tree * coded.walk_length, place, step)
        column, n_drawn = choose(column < coded.n_features, column, NO_COLUMN), n_drawn + 1
        while column != NO_COLUMN and not sort_codes(coded, batch, lists, column, lookup_of(coded, tree, column), size):
            column = low_column(coded, column)
        if column == NO_COLUMN:
            continue
        n_found, n_present, missing_code = n_found + 1, size, np.int64(coded.missing_code[column])
        while get(lists, ITEMS, n_present - 1) >> ROW_BITS == missing_code:
            n_present -= 1
        low, high = np.int64(get(lists, ITEMS, 0)) >> ROW_BITS, np.int64(get(lists, ITEMS, n_present - 1)) >> ROW_BITS
        layout = slot_layout(coded, growth, key, size, column, low, high, n_present < size)
        terms = terms_of(coded, growth, column, (low, high), size, least)
        for side in range(choose(n_present < size, 2, 1)):
            n_first = side * (size - n_present)
            for index in range(size):
                put(lists, SCORES, index, 0)
            for output in range(count_outputs(growth)):
                if count_outputs(growth) > 1:
                    channel = list_targets(growth, batch, lists, output, node)
                add_scores(growth, lists, node, n_first, channel, terms[2])
            merit, index = best_place(growth, lists, node, n_first, n_present, layout, terms)
            # A thread meets its cuts in the order in which they win ties.
            if merit > best:
                limit = np.int64(get(lists, ITEMS, index)) >> ROW_BITS
                best, cut = merit, (column, low, high, limit, choose(n_present < size, missing_code, -1), side)
                above = np.int64(get(lists, ITEMS, index + 1)) >> ROW_BITS if index + 1 < n_present else NO_CODE
                sides = left_rows(lists, n_first + index + 1, size, n_first), above
    if worth_splitting(best, least):
        part_small(growth, batch, level, lists, queued, cut, sides)


def split_nodes(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, size_class: int, count: int, most_rows: int
) -> None:
    shared_bytes = 4 * N_LISTS * most_rows * WARP
    split_small(-(-count // WARP), coded, growth, batch, level, size_class, count, shared_bytes=shared_bytes)
