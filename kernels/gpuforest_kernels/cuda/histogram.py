"""A block's histograms of a group of columns, in shared memory: adding rows, running sums, and scoring the cuts.

A cell is an int64: the weights of two classes, or one output's `row_statistic`. Rows are added to its halves, since
only 32-bit atomics are native there. Each column has a plane of cells for each such pair or output, after a plane of
row counts and weights if those are needed. If one column's planes do not fit, they go through in tiles, with the scores
kept between.

`memory` points to the dynamic shared memory, as int32 and as int64. A `tile` is its first and end plane, the slots of a
plane, and this thread's first cell. `node` is its size, its weight, its scale, and an array and place for its bounds.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import MAX_SLOTS, CodedMatrix, GrowthParams
from ..objectives.base import ZERO, channel_score, is_classifier, row_statistic
from ..objectives.merit import Cut, cut_merit, keep_direction
from ..objectives.regression import weight_bits, within_accuracy
from ..rules.primitives import choose, float32_from_bits, float_bits
from ..rules.slots import slot_of
from .batch import PLAIN, Batch, code_at, count_outputs, is_binary, target_of, weight_in
from .compiler import device
from .ranges import MOST_COLUMNS, output_range
from .threads import WARP, add_to, block_max, block_running_sum, block_size, quotient, thread_number

# Columns are set a few cells apart, so that a warp's threads read from different banks. This is room for all the gaps.
PADDING = 2 * WARP


@device
def count_planes(growth: GrowthParams) -> int:
    if PLAIN:
        return 1
    return (growth.n_channels + 1) >> 1 if is_classifier(growth.objective) else growth.n_channels


@device
def count_extra_planes(growth: GrowthParams) -> int:
    """A cell of two classes, or of a regression, tells its own weight."""
    if PLAIN:
        return 0
    return choose(growth.min_leaf_rows > 1 or (is_classifier(growth.objective) and not is_binary(growth)), 1, 0)


def room_for(growth: GrowthParams, n_slots: int, most_bytes: int) -> tuple[int, int]:
    """How many cells the planes of a launch get, and the bytes that they take with their gaps and any kept scores."""
    per_column = (count_planes(growth) + count_extra_planes(growth)) * n_slots
    n_cells = min(min(growth.max_features, MOST_COLUMNS) * per_column, max(most_bytes // 8, 2 * n_slots))
    return n_cells, 8 * (n_cells + PADDING + (MAX_SLOTS if n_cells < per_column else 0))


@device
def columns_at_once(growth: GrowthParams, n_cells: int, n_slots: int, n_columns: int) -> int:
    """How many of `n_columns` the next group takes, so that the groups are about equal."""
    most = min(max(quotient(n_cells, (count_planes(growth) + count_extra_planes(growth)) * n_slots), 1), MOST_COLUMNS)
    if n_columns <= most:
        return n_columns
    n_groups = quotient(n_columns + most - 1, most)
    return quotient(n_columns + n_groups - 1, n_groups)


@device
def open_tile(growth: GrowthParams, memory: Any, room: Any, first_plane: int, n_columns: int, pick: int) -> Any:
    """Clear the tile that starts at this plane. `room` is the cells and the slots. Also returns the cells in use."""
    (n_cells, n_slots), n_extra, end = room, count_extra_planes(growth), count_planes(growth)
    if end > 1:
        end = min(end, first_plane + quotient(n_cells, n_slots) - n_extra)
    stride = (n_extra + end - first_plane) * n_slots + quotient(WARP, n_columns)
    # The cell before a column's first stays zero, so that differences of running sums need no special case.
    n_used = 1 + n_columns * stride
    cell, n_left = memory[1] + thread_number(), n_used - thread_number()
    cuda.syncthreads()
    while n_left > 0:
        cell[0] = 0
        cell, n_left = cell + block_size(), n_left - block_size()
    cuda.syncthreads()
    return (choose(count_planes(growth) > 1, first_plane, 0), end, n_slots, 1 + pick * stride), n_used


@device
def _add_row(growth: GrowthParams, batch: Batch, word: Any, tile: Any, at: int, entry: int, fixed: Any) -> None:
    (first_plane, end_plane, n_slots, _), weight = tile, weight_in(entry)
    if count_extra_planes(growth) > 0:
        if growth.min_leaf_rows > 1:
            add_to(word, np.int32(1))
        if is_classifier(growth.objective):
            add_to(word + 1, weight)
        word = word + 2 * n_slots
    if is_binary(growth):
        add_to(word + np.int64(target_of(growth, batch, 0, at, entry)), weight)
        return
    if is_classifier(growth.objective):
        for output in range(count_outputs(growth)):
            label = np.int64(target_of(growth, batch, output, at, entry))
            if (first_plane <= label >> 1) & (label >> 1 < end_plane):
                add_to(word + (((label >> 1) - first_plane) * 2 * n_slots + (label & 1)), weight)
        return
    lowest, scale, n_weight_bits, bounds, first_bound = fixed
    for output in range(first_plane, end_plane):
        origin = lowest if output == first_plane else output_range(bounds, first_bound, output)[0]
        target = np.float64(target_of(growth, batch, output, at, entry))
        packed, low = (
            row_statistic(growth.objective, target, weight, origin, scale, n_weight_bits),
            word + (output - first_plane) * 2 * n_slots,
        )
        before = np.int64(add_to(low, np.int32(packed))) & 0xFFFFFFFF
        add_to(low + 1, np.int32((packed + before) >> 32))


@device
def _add_rows(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    words: Any,
    tile: Any,
    fixed: Any,
    source: Any,
    layout: Any,
    is_usual: bool,
) -> None:
    column, lookup, span, (_, phase, step), stage = source
    at, words, base, shift = span[0] + phase, words + 2 * tile[3], np.int64(layout[0]), np.int64(layout[1]) & 31
    entries, staged = span[2] + phase, stage[0] + phase * stage[1]
    while at < span[1]:
        entry = entries[0]
        code = np.int64(staged[0]) if is_usual or stage[1] > 0 else code_at(coded, batch, column, lookup, entry)
        slot = slot_of(np.int64(code), base, shift, -1 if is_usual else layout[2], layout[3])
        _add_row(growth, batch, words + 2 * slot, tile, at, entry, fixed)
        at, entries, staged = at + step, entries + step, staged + step * stage[1]


@device
def add_rows(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, words: Any, tile: Any, node: Any, source: Any, layout: Any
) -> None:
    """Add this thread's rows. `source` is its column and lookup, its span, its role, and its stage."""
    size, weight, scale, bounds, first_bound = node
    lowest = 0.0 if is_classifier(growth.objective) else output_range(bounds, first_bound, tile[0])[0]
    fixed = lowest, scale, weight_bits(size, weight), bounds, first_bound
    # Staged codes with none missing get a copy of the loop with no tests in it.
    if source[4][1] > 0 and layout[2] < 0:
        _add_rows(coded, growth, batch, words, tile, fixed, source, layout, True)
    else:
        _add_rows(coded, growth, batch, words, tile, fixed, source, layout, False)


@device
def cumulate(cells: Any, by_warp: Any, n_used: int) -> None:
    """One running sum through all the planes. It may wrap around, which its differences do not mind."""
    # With an odd length, the threads' runs start in different banks.
    length = quotient(n_used + block_size() - 1, block_size()) | 1
    own, count = cells + thread_number() * length, min(length, n_used - thread_number() * length)
    cell, total = 0, 0
    cuda.syncthreads()
    while cell < count:
        cell, total = cell + 1, total + own[cell]
    cell, running = 0, block_running_sum(by_warp, total) - total
    while cell < count:
        running += own[cell]
        own[cell] = running
        cell += 1
    cuda.syncthreads()


@device
def _halves(cells: Any, plane: int, slot: int, mask: int) -> tuple[int, int]:
    """The low and the high half of the sum of a plane's slots 0 to `slot`."""
    total = (cells + plane)[slot] - cells[plane - 1]
    return np.int32(total & mask), np.int32(total >> 32)


@device
def _left_sums(cells: Any, plane: int, cut: Any, mask: int) -> tuple[int, int, int, int]:
    """Both halves left of a cut, and their totals.

    On side 1 the missing rows, which are all that the last present slot leaves out, join the left.
    """
    slot, side, last_present, last = cut
    (low, high), (low_total, high_total) = _halves(cells, plane, slot, mask), _halves(cells, plane, last, mask)
    if side:
        present = _halves(cells, plane, last_present, mask)
        low, high = np.int32(low + low_total - present[0]), np.int32(high + high_total - present[1])
    return low, high, low_total, high_total


@device
def _score_side(
    growth: GrowthParams, memory: Any, tile: Any, node: Any, role: Any, layout: Any, scoring: Any, side: int, best: Cut
) -> Cut:
    (first_plane, end_plane, n_slots, first_cell), (size, weight, scale, bounds, first_bound) = tile, node
    (candidate, terms, n_cells), (_, slot, step), objective = scoring, role, growth.objective
    planes = first_cell + count_extra_planes(growth) * n_slots
    mask = -1 if is_classifier(objective) else (1 << weight_bits(size, weight)) - 1
    lowest = 0.0 if is_classifier(objective) else output_range(bounds, first_bound, first_plane)[0]
    best_merit, best_slot = best[0], -1
    while slot < layout[3]:
        cut, kept = (
            (slot, side, layout[3] - 1, n_slots - 1),
            2 * (n_cells + PADDING) + side * MAX_SLOTS + slot,
        )
        left_rows, left_weight, _, _ = _left_sums(memory[1], first_cell, cut, -1)
        score = float32_from_bits(memory[0][kept]) if count_planes(growth) > 1 and first_plane > 0 else np.float32(0)
        for plane in range(end_plane - first_plane):
            low, high, low_total, high_total = _left_sums(memory[1], planes + plane * n_slots, cut, mask)
            if not is_classifier(objective):
                origin = lowest if plane == 0 else output_range(bounds, first_bound, first_plane + plane)[0]
                left_weight = low
                score += channel_score(objective, high, high_total, low, weight, np.float32(origin * scale))
                continue
            if is_binary(growth):
                left_weight = np.int32(low + high)
            if is_binary(growth) or low_total > 0:
                score += channel_score(objective, low, low_total, left_weight, weight, np.float32(0))
            if is_binary(growth) or high_total > 0:
                score += channel_score(objective, high, high_total, left_weight, weight, np.float32(0))
        if terms[2] != ZERO:
            _, left, _, total = _left_sums(memory[1], planes, cut, mask)
            score = keep_direction(score, terms[2], left, total, left_weight, weight)
        if end_plane < count_planes(growth):
            memory[0][kept] = float_bits(score)
        else:
            merit = np.int32(cut_merit(growth, score, left_weight, weight, left_rows, size, terms))
            # A thread meets its cuts in the order in which they win ties.
            best_merit, best_slot = max(merit, best_merit), choose(merit > best_merit, slot, best_slot)
        slot += step
    return best if best_slot < 0 else (best_merit, np.int32(candidate + side), np.int32(best_slot))


@device
def score_tile(
    growth: GrowthParams, memory: Any, tile: Any, node: Any, role: Any, layout: Any, scoring: Any, best: Cut
) -> Cut:
    """The best of `best` and this thread's cuts.

    `scoring` is the column's candidate, its Terms, and the room's cells.
    """
    best = _score_side(growth, memory, tile, node, role, layout, scoring, 0, best)
    return _score_side(growth, memory, tile, node, role, layout, scoring, 1, best) if layout[2] >= 0 else best


@device
def is_settled(growth: GrowthParams, cells: Any, tile: Any, node: Any) -> bool:
    """Whether the tile's outputs are all within the regression accuracy of their means."""
    (first_plane, end_plane, n_slots, first_cell), (_, weight, scale, bounds, first_bound) = tile, node
    settled, output = not is_classifier(growth.objective) and growth.accuracy > 0.0, first_plane
    while settled and output < end_plane:
        total = _halves(
            cells, first_cell + (count_extra_planes(growth) + output - first_plane) * n_slots, n_slots - 1, 0
        )[1]
        settled = within_accuracy(growth, output_range(bounds, first_bound, output)[1], total, weight, scale)
        output += 1
    return settled


@device
def block_best(by_warp: Any, own: Cut) -> Cut:
    """The cut that `beats` those of all the other threads."""
    merit = block_max(by_warp, own[0])
    place = -block_max(by_warp, np.int32(choose(own[0] == merit, -(own[1] * MAX_SLOTS + own[2]), -(2**31 - 1))))
    return merit, np.int32(place >> 8), np.int32(place & (MAX_SLOTS - 1))
