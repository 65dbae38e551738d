"""What a block does for a medium node or a chunk of a large one: bounds, a shared-memory histogram, scores, parting.

The block's dynamic shared memory is int32 words: two planes of scores (missing rows right, then left), a plane of
weights, a plane of row counts, and then as many channels as fit in a tile. A regression channel takes two planes, the
low and high halves of its packed sums, because only 32-bit atomics are native there.

A `layout` is a feature, its base and shift, its missing code or -1, and its missing slot.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import MAX_SLOTS, Array, CodedMatrix, GrowthParams
from ..objectives.base import channel_score
from ..objectives.base import node_scale as objective_scale
from ..objectives.merit import NO_CUT, Terms, cut_merit
from ..objectives.regression import row_statistic, weight_bits, within_accuracy
from ..rules.primitives import choose, float32_from_bits, float_bits
from ..rules.slots import goes_left, slot_layout, slot_of
from ..rules.splits import NO_CODE
from .batch import Batch, code_of, move_row, other_buffer, target_at, value_of
from .compiler import device
from .threads import (
    HUGE,
    WARP,
    ballot,
    block_max,
    block_size,
    claim_places,
    from_lane,
    lane_number,
    thread_number,
    warp_max,
    warp_running_sum,
    warp_sum,
)

SCORES, WEIGHTS, ROWS, TILE = 0, 2 * MAX_SLOTS, 3 * MAX_SLOTS, 4 * MAX_SLOTS
LOW_HALF = 0xFFFFFFFF


def tile_words(growth: GrowthParams, regression: bool, most: int) -> int:
    return min(growth.n_channels * (2 if regression else 1) * MAX_SLOTS, most)


@device
def word(shared: Any, index: int) -> int:
    return np.int64(shared[np.uint32(index)])


@device
def target_bounds(by_warp: Any, batch: Batch, output: int, first: int, end: int) -> tuple[int, int]:
    least, most = HUGE, -HUGE
    at = first + thread_number()
    while at < end:
        target = target_at(batch, output, at)
        least, most = min(least, target), max(most, target)
        at += block_size()
    return -block_max(by_warp, -least), block_max(by_warp, most)


@device
def node_scale(batch: Batch, growth: GrowthParams, bounds: Array, first_bound: int, weight: int) -> float:
    """The node's fixed-point scale from each output's lowest and highest target, or 0 if the node is pure."""
    pure, widest = True, 0.0
    for index in range(first_bound, first_bound + 2 * growth.n_outputs, 2):
        pure = pure and bounds[index] == bounds[index + 1]
        if batch.regression:
            widest = max(widest, value_of(bounds[index + 1]) - value_of(bounds[index]))
    if pure:
        return 0.0
    return objective_scale(growth.objective, widest, weight) if batch.regression else 1.0


@device
def code_bounds(
    by_warp: Any,
    coded: CodedMatrix,
    batch: Batch,
    tree: int,
    feature: int,
    first: int,
    end: int,
    staged: Any,
    stage_at: int,
) -> tuple[int, int]:
    """The lowest code, and twice the highest present one plus 1 if any is missing. Stages codes if `stage_at` > 0."""
    least, most, missing = NO_CODE, 0, False
    missing_code = np.int64(coded.missing_code[feature])
    at = first + thread_number()
    while at < end:
        code = code_of(coded, batch, tree, feature, np.int64(batch.rows[at]))
        if stage_at > 0:
            staged[np.uint32(stage_at + at - first)] = code
        least, most = min(least, code), max(most, choose(code == missing_code, 0, code))
        missing = missing or code == missing_code
        at += block_size()
    any_missing = cuda.syncthreads_or(np.int32(missing)) != 0
    return -block_max(by_warp, np.int32(-least)), 2 * block_max(by_warp, np.int32(most)) + choose(any_missing, 1, 0)


@device
def varies(coded: CodedMatrix, feature: int, low: int, high_and_missing: int) -> bool:
    return low < high_and_missing >> 1 or (high_and_missing & 1 != 0 and low < coded.missing_code[feature])


@device
def layout_of(
    coded: CodedMatrix, growth: GrowthParams, key: int, size: int, feature: int, low: int, high_and_missing: int
) -> Any:
    high, any_missing = high_and_missing >> 1, high_and_missing & 1 != 0
    base, shift = slot_layout(coded, growth, key, size, feature, low, high, any_missing)
    missing_code = choose(any_missing, np.int64(coded.missing_code[feature]), -1)
    return feature, base, shift, missing_code, ((high - base) >> shift) + 1


@device
def slot_count(layout: Any) -> int:
    """Rounded up to whole warps."""
    return (layout[4] + choose(layout[3] < 0, 0, 1) + WARP - 1) & -WARP


@device
def tile_end(batch: Batch, growth: GrowthParams, first_channel: int, n_slots: int, n_tile_words: int) -> int:
    fitting = np.int64(np.uint32(n_tile_words) // np.uint32(n_slots * choose(batch.regression, 2, 1)))
    return min(first_channel + fitting, growth.n_channels)


@device
def clear_tile(batch: Batch, shared: Any, channels: Any, n_slots: int) -> None:
    """The first tile also starts the weights and row counts."""
    cuda.syncthreads()
    index = thread_number()
    while channels[0] == 0 and index < n_slots:
        shared[np.uint32(WEIGHTS + index)] = 0
        shared[np.uint32(ROWS + index)] = 0
        index += block_size()
    index = thread_number()
    while index < (channels[1] - channels[0]) * n_slots * choose(batch.regression, 2, 1):
        shared[np.uint32(TILE + index)] = 0
        index += block_size()
    cuda.syncthreads()


@device
def add_rows(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    shared: Any,
    staged: Any,
    stage_at: int,
    rows: Any,
    layout: Any,
    channels: Any,
    bounds: Array,
    fixed: Any,
) -> None:
    """Add `rows` (tree, first and end position) to the tile. `fixed` is the first bound, the scale and weight bits."""
    tree, first, end = rows
    feature, base, shift, missing_code, missing_slot = layout
    first_bound, scale, n_weight_bits = fixed
    n_slots = slot_count(layout)
    at = first + thread_number()
    while at < end:
        if stage_at > 0:
            code = np.int64(staged[np.uint32(stage_at + at - first)])
        else:
            code = code_of(coded, batch, tree, feature, np.int64(batch.rows[at]))
        slot, weight = slot_of(code, base, shift, missing_code, missing_slot), batch.weights[at]
        if channels[0] == 0 and growth.min_leaf_rows > 1:
            cuda.atomic.add(shared, np.int32(ROWS + slot), np.int32(1))
        if batch.regression:
            for output in range(channels[0], channels[1]):
                lowest = value_of(bounds[first_bound + 2 * output])
                packed = row_statistic(
                    growth.objective, value_of(target_at(batch, output, at)), weight, lowest, scale, n_weight_bits
                )
                cell = TILE + 2 * (output - channels[0]) * n_slots + slot
                before = np.int64(cuda.atomic.add(shared, np.int32(cell), np.int32(packed))) & LOW_HALF
                cuda.atomic.add(shared, np.int32(cell + n_slots), np.int32((packed + before) >> 32))
        else:
            if channels[0] == 0:
                cuda.atomic.add(shared, np.int32(WEIGHTS + slot), weight)
            for output in range(growth.n_outputs):
                channel = target_at(batch, output, at)
                if channels[0] <= channel < channels[1]:
                    cuda.atomic.add(shared, np.int32(TILE + (channel - channels[0]) * n_slots + slot), weight)
        at += block_size()
    cuda.syncthreads()


@device
def packed_sum(shared: Any, cell: int, n_slots: int) -> int:
    return word(shared, cell + n_slots) << 32 | word(shared, cell) & LOW_HALF


@device
def cumulate_plane(shared: Any, plane: int, n_slots: int) -> None:
    """One warp turns a plane into running sums."""
    carry = np.int32(0)
    for cell in range(plane + lane_number(), plane + n_slots, WARP):
        sums = shared[np.uint32(cell)]
        if ballot(sums != 0) != 0:
            sums = np.int32(warp_running_sum(sums))
        sums = np.int32(sums + carry)
        shared[np.uint32(cell)] = sums
        carry = from_lane(sums, WARP - 1)


@device
def cumulate_tile(
    growth: GrowthParams, batch: Batch, shared: Any, channels: Any, n_slots: int, n_weight_bits: int
) -> None:
    """Running sums, a plane a warp. A regression channel's end up in its first plane."""
    index = (thread_number() >> 5) - 2
    while index < channels[1] - channels[0]:
        if index < 0:
            if channels[0] == 0 and choose(index == -1, growth.min_leaf_rows > 1, not batch.regression):
                cumulate_plane(shared, choose(index == -1, ROWS, WEIGHTS), n_slots)
        elif batch.regression:
            carry = 0
            for slot in range(lane_number(), n_slots, WARP):
                cell = TILE + 2 * index * n_slots + slot
                sums = carry + warp_running_sum(packed_sum(shared, cell, n_slots))
                shared[np.uint32(cell)] = sums >> 32
                if channels[0] + index == 0:
                    shared[np.uint32(WEIGHTS + slot)] = sums & ((1 << n_weight_bits) - 1)
                carry = from_lane(sums, WARP - 1)
        else:
            cumulate_plane(shared, TILE + index * n_slots, n_slots)
        index += block_size() >> 5
    cuda.syncthreads()


@device
def left_sum(shared: Any, plane: int, slot: int, total: int, layout: Any, side: int) -> int:
    """A plane's sum left of a cut. On side 1 the missing rows, all that the last present slot leaves out, join it."""
    left = word(shared, plane + slot)
    return left if side == 0 else left + total - word(shared, plane + layout[4] - 1)


@device
def score_tile(growth: GrowthParams, batch: Batch, shared: Any, layout: Any, channels: Any, weight: int) -> None:
    """Add the tile's channels to the scores. A thread owns a slot, and goes through the channels in order."""
    n_slots = slot_count(layout)
    plane_words = n_slots * choose(batch.regression, 2, 1)
    for side in range(choose(layout[3] < 0, 1, 2)):
        slot = thread_number()
        while slot < layout[4]:
            left_weight = left_sum(shared, WEIGHTS, slot, weight, layout, side)
            score = float32_from_bits(word(shared, SCORES + side * MAX_SLOTS + slot) if channels[0] > 0 else 0)
            for index in range(channels[1] - channels[0]):
                total = word(shared, TILE + index * plane_words + n_slots - 1)
                if total > 0:
                    left = left_sum(shared, TILE + index * plane_words, slot, total, layout, side)
                    score += channel_score(growth.objective, left, total, left_weight, weight, np.float32(0))
            shared[np.uint32(SCORES + side * MAX_SLOTS + slot)] = float_bits(score)
            slot += block_size()


@device
def tile_settled(
    growth: GrowthParams, shared: Any, channels: Any, n_slots: int, bounds: Array, fixed: Any, weight: int
) -> bool:
    """Whether the tile's outputs are all within the regression accuracy of their means."""
    settled = growth.accuracy > 0.0
    output = channels[0]
    while settled and output < channels[1]:
        spread = value_of(bounds[fixed[0] + 2 * output + 1]) - value_of(bounds[fixed[0] + 2 * output])
        total = word(shared, TILE + 2 * (output - channels[0]) * n_slots + n_slots - 1)
        settled = within_accuracy(growth, spread, total, weight, fixed[1])
        output += 1
    return settled


@device
def best_cut(
    by_warp: Any, growth: GrowthParams, shared: Any, layout: Any, weight: int, size: int, terms: Terms
) -> tuple[int, int, int]:
    """The highest merit among the finished scores, its side and its slot."""
    best = NO_CUT << 32
    for side in range(choose(layout[3] < 0, 1, 2)):
        slot = thread_number()
        while slot < layout[4]:
            score = float32_from_bits(word(shared, SCORES + side * MAX_SLOTS + slot))
            left_weight = left_sum(shared, WEIGHTS, slot, weight, layout, side)
            merit = cut_merit(
                growth, score, left_weight, weight, left_sum(shared, ROWS, slot, size, layout, side), size, terms
            )
            best = max(best, np.int64(merit) << 32 | (2 * MAX_SLOTS - 1 - (side * MAX_SLOTS + slot)))
            slot += block_size()
    best = block_max(by_warp, best)
    place = 2 * MAX_SLOTS - 1 - (best & LOW_HALF)
    return best >> 32, place >> 8, place & (MAX_SLOTS - 1)


# The int32 tallies of a parting, all starting at zero. The last holds NO_CODE less the right side's lowest code.
N_LEFT, N_RIGHT, LEFT_WEIGHT, LAST_LEFT, FIRST_RIGHT = range(5)
TALLIES = 5


@device
def part_rows(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    rows: Any,
    node_at: int,
    size: int,
    cut: Any,
    tallies: Any,
    first_tally: int,
) -> None:
    """Move `rows` to the other buffer. Left ones fill the node's range from its start and right ones from its end."""
    tree, first, end = rows
    feature, _, _, limit, missing_code, missing_left = cut
    to = other_buffer(batch, node_at)
    left_weight, last_left, first_right = 0, 0, NO_CODE
    at = first + thread_number()
    while at - lane_number() < end:
        on_left = False
        if at < end:
            code = code_of(coded, batch, tree, feature, np.int64(batch.rows[at]))
            on_left = goes_left(code, limit, missing_code, missing_left != 0)
            left_weight += choose(on_left, np.int64(batch.weights[at]), 0)
            last_left = max(last_left, choose(code <= limit, code, 0))
            first_right = min(first_right, choose(code > limit and code != missing_code, code, NO_CODE))
        left_place = claim_places(tallies, first_tally + N_LEFT, on_left)
        right_place = claim_places(tallies, first_tally + N_RIGHT, at < end and not on_left)
        if at < end:
            move_row(batch, growth, at, to + choose(on_left, left_place, size - 1 - right_place))
        at += block_size()
    sums = warp_sum(np.int32(left_weight)), warp_max(np.int32(last_left)), warp_max(np.int32(NO_CODE - first_right))
    if lane_number() == 0:
        cuda.atomic.add(tallies, first_tally + LEFT_WEIGHT, np.int32(sums[0]))
        cuda.atomic.max(tallies, first_tally + LAST_LEFT, np.int32(sums[1]))
        cuda.atomic.max(tallies, first_tally + FIRST_RIGHT, np.int32(sums[2]))


@device
def sides_of(tallies: Any, first: int) -> tuple[int, int, int, int]:
    n_left, left_weight = np.int64(tallies[first + N_LEFT]), np.int64(tallies[first + LEFT_WEIGHT])
    return n_left, left_weight, np.int64(tallies[first + LAST_LEFT]), NO_CODE - np.int64(tallies[first + FIRST_RIGHT])


@device
def fixed_point(first_bound: int, scale: float, size: int, weight: int) -> tuple[int, float, int]:
    return first_bound, scale, weight_bits(size, weight)
