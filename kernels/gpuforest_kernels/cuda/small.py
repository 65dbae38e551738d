"""Finishing the subtree under a node of at most 32 rows in one warp.

Lane i owns position i. The warp takes a whole level of the subtree at once: each lane works for the node that holds its
position, so lanes stay busy however tiny the nodes get. A lane scores the cut just above its own code, by comparing
that code with those of the other lanes of its node, `first..end`.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import CodedMatrix, GrowthParams
from ..objectives.base import channel_score
from ..objectives.base import node_scale as objective_scale
from ..objectives.merit import NO_CUT, ONE, cut_merit, least_score, may_split, worth_splitting
from ..objectives.regression import row_statistic, within_accuracy
from ..rules.codes import NO_COLUMN, low_column
from ..rules.draws import LEFT, RIGHT, draw
from ..rules.feature_walk import features_wanted, search_goes_on, start_feature_walk
from ..rules.primitives import bit_length, choose
from ..rules.slots import goes_left, last_left_code, slot_layout
from ..rules.splits import NO_CODE
from .batch import (
    SMALL,
    Batch,
    Queues,
    code_of,
    mark_pure,
    move_row,
    other_buffer,
    queued_node,
    record_split,
    target_at,
    value_of,
)
from .compiler import device
from .runtime import kernel
from .threads import (
    ALL_LANES,
    HUGE,
    WARP,
    ballot,
    block_number,
    count_bits,
    from_lane,
    lane_number,
    lanes_before,
    warp_max,
)


@device
def target_bounds(batch: Batch, output: int, at: int, first: int, end: int) -> tuple[int, int]:
    least, most = HUGE, -HUGE
    for lane in range(first, end):
        target = target_at(batch, output, at + lane)
        least, most = min(least, target), max(most, target)
    return least, most


@device
def share_targets(
    growth: GrowthParams, batch: Batch, at: int, share_at: int, first: int, end: int, weight: int
) -> float:
    """Write this lane's entries of `shares`. Returns the node's fixed-point scale, or 0 if it is pure.

    In regression a lane's entry is its fixed-point target. For classes, each has the mask of its lanes at the place
    where it would start if the node were sorted by class.
    """
    lane, pure, widest = lane_number(), True, 0.0
    least = most = 0
    for output in range(growth.n_outputs):
        least, most = target_bounds(batch, output, at, first, end)
        pure = pure and least == most
        if batch.regression:
            widest = max(widest, value_of(most) - value_of(least))
    if pure:
        return 0.0
    scale = objective_scale(growth.objective, widest, weight) if batch.regression else 1.0
    for output in range(growth.n_outputs):
        share, place = target_at(batch, output, at + lane), lane
        if batch.regression:
            if growth.n_outputs > 1:
                least = target_bounds(batch, output, at, first, end)[0]
            share = (
                row_statistic(growth.objective, value_of(share), batch.weights[at + lane], value_of(least), scale, 32)
                >> 32
            )
        else:
            label, share, place = share, 0, first
            for other in range(first, end):
                share |= choose(target_at(batch, output, at + other) == label, 1 << other, 0)
                place += choose(target_at(batch, output, at + other) < label, 1, 0)
        batch.shares[output * batch.buffer_length + share_at + place] = share
    return scale


@device
def settled(
    growth: GrowthParams, batch: Batch, at: int, share_at: int, first: int, end: int, weight: int, scale: float
) -> bool:
    for output in range(growth.n_outputs):
        least, most = target_bounds(batch, output, at, first, end)
        total = 0
        for lane in range(first, end):
            total += batch.shares[output * batch.buffer_length + share_at + lane]
        if not within_accuracy(growth, value_of(most) - value_of(least), total, weight, scale):
            return False
    return True


@device
def lanes_within(codes: Any, first: int, end: int, limit: int) -> int:
    """The node's lanes whose code is at most `limit`."""
    lanes, lane = np.int32(0), np.int32(end)
    while lane > first:
        lane = np.int32(lane - 1)
        lanes = np.int32(2 * lanes + choose(codes[np.uint32(lane)] <= np.int32(limit), 1, 0))
    return (np.int64(lanes) & ALL_LANES) << first


@device
def weight_of(planes: Any, n_planes: int, lanes: int) -> int:
    """The lanes' summed weight. Plane p has a bit for each lane whose weight has bit p, and a bootstrap needs few."""
    weight = np.int32(0)
    for plane in range(n_planes):
        weight = np.int32(weight + (count_bits(planes[np.uint32(plane)] & lanes) << plane))
    return np.int64(weight)


@device
def merit_of(
    growth: GrowthParams,
    batch: Batch,
    planes: Any,
    n_planes: int,
    share_at: int,
    first: int,
    end: int,
    weight: int,
    left_lanes: int,
) -> int:
    score, left_weight = np.float32(0), weight_of(planes, n_planes, left_lanes)
    for output in range(growth.n_outputs):
        shares = output * batch.buffer_length + share_at
        if batch.regression:
            left = total = 0
            for lane in range(first, end):
                share = np.int64(batch.shares[shares + lane])
                left, total = left + choose(left_lanes >> lane & 1 != 0, share, 0), total + share
            score += channel_score(growth.objective, left, total, left_weight, weight, np.float32(0))
            continue
        place = first
        while place < end:
            class_lanes = np.int64(batch.shares[shares + place])
            left, total = (
                weight_of(planes, n_planes, class_lanes & left_lanes),
                weight_of(planes, n_planes, class_lanes),
            )
            score += channel_score(growth.objective, left, total, left_weight, weight, np.float32(0))
            place += count_bits(class_lanes)
    return np.int64(cut_merit(growth, score, left_weight, weight, count_bits(left_lanes), end - first, (ONE, ONE)))


@device
def gap_at(codes: Any, first: int, end: int, limit: int, missing_code: int) -> tuple[int, int]:
    """The highest present code on the left of a cut, and the lowest on the right."""
    last_left, first_right = 0, NO_CODE
    for lane in range(first, end):
        code = np.int64(codes[np.uint32(lane)])
        last_left = max(last_left, choose(code <= limit, code, 0))
        first_right = min(first_right, choose(code > limit and code != missing_code, code, NO_CODE))
    return last_left, first_right


@device
def code_range(codes: Any, first: int, end: int, missing_code: int) -> tuple[int, int]:
    low, high = NO_CODE, 0
    for lane in range(first, end):
        code = np.int64(codes[np.uint32(lane)])
        low, high = min(low, code), max(high, choose(code == missing_code, 0, code))
    return low, high


@device
def search(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    codes: Any,
    planes: Any,
    n_planes: int,
    tree: int,
    key: int,
    at: int,
    share_at: int,
    first: int,
    end: int,
    weight: int,
    active: bool,
) -> tuple[int, int, int]:
    """The best of this lane's own cuts: its rank (merit, then earliness, then side), its feature and its last code."""
    lane, members = lane_number(), (1 << end) - (1 << first)
    best_rank, best_feature, best_limit = NO_CUT << 32, 0, 0
    row = np.int64(batch.rows[at + lane]) if active else 0
    place, step = start_feature_walk(coded, key)
    n_drawn, n_found, refined = 0, 0, NO_COLUMN
    while True:
        feature, refined = refined, NO_COLUMN
        while (
            active
            and feature < 0
            and search_goes_on(coded, growth, n_drawn, n_found, features_wanted(growth, end - first))
        ):
            drawn = np.int64(batch.order[tree * coded.walk_length + place])
            place += step - choose(place + step >= coded.walk_length, coded.walk_length, 0)
            n_drawn += 1
            feature = choose(drawn < coded.n_features, drawn, -1)
        if ballot(feature >= 0) == 0:
            return best_rank, best_feature, best_limit
        code, missing_code = 0, -1
        if feature >= 0:
            code, missing_code = code_of(coded, batch, tree, feature, row), np.int64(coded.missing_code[feature])
        cuda.syncwarp()
        codes[np.uint32(lane)] = code
        cuda.syncwarp()
        varies = ballot(code != codes[np.uint32(first)]) & members != 0
        missing_lanes = ballot(code == missing_code) & members
        if feature >= 0 and not varies:
            refined = low_column(coded, feature)
        if feature >= 0 and varies:
            n_found += 1
            limit = code
            if growth.random_cuts:
                low, high = code_range(codes, first, end, missing_code)
                base, shift = slot_layout(coded, growth, key, end - first, feature, low, high, missing_lanes != 0)
                limit = last_left_code(base, shift, high, (code - base) >> shift)
            left_lanes = lanes_within(codes, first, end, limit)
            for side in range(choose(code == missing_code, 0, choose(missing_lanes != 0, 2, 1))):
                merit = merit_of(
                    growth, batch, planes, n_planes, share_at, first, end, weight, left_lanes | side * missing_lanes
                )
                rank = merit << 32 | (0xFFFFFFFF - 2 * n_found - side)
                if rank > best_rank:
                    best_rank, best_feature, best_limit = rank, feature, limit


@kernel(WARP, resident_blocks=16)
def finish_small(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues) -> None:
    """A block of one warp owns a subtree; a lane owns a position."""
    codes, ranks = cuda.shared.array(WARP, np.int32), cuda.shared.array(WARP, np.int64)
    planes = cuda.shared.array(WARP, np.int32)
    tree, node, key, at, end, weight = queued_node(batch, level, SMALL, block_number())
    lane, first, depth = lane_number(), 0, level.depth
    share_at = min(at, other_buffer(batch, at))
    active = lane < end
    while ballot(active) != 0:
        scale = share_targets(growth, batch, at, share_at, first, end, weight) if active else 1.0
        if scale == 0.0:
            active = False
            if lane == first:
                mark_pure(batch, tree, node, depth)
        own_weight = batch.weights[at + lane] if active else np.int32(0)
        n_planes = bit_length(warp_max(own_weight))
        for plane in range(n_planes):
            mask = ballot(own_weight >> plane & 1 != 0)
            if lane == 0:
                planes[plane] = mask
        cuda.syncwarp()
        if active and growth.accuracy > 0.0:
            active = not settled(growth, batch, at, share_at, first, end, weight, scale)
        rank, feature, limit = search(
            coded, growth, batch, codes, planes, n_planes, tree, key, at, share_at, first, end, weight, active
        )

        cuda.syncwarp()
        ranks[lane], codes[lane] = rank, limit
        cuda.syncwarp()
        winner = lane
        for other in range(first, choose(active, end, first)):
            if ranks[other] > rank or (ranks[other] == rank and codes[other] < limit):
                winner, rank, limit = other, ranks[other], np.int64(codes[other])
        feature = from_lane(feature, winner)
        active = active and worth_splitting(rank >> 32, least_score(growth, weight, scale))

        code, missing_code = 0, -1
        if active:
            code = code_of(coded, batch, tree, feature, np.int64(batch.rows[at + lane]))
            missing_code = np.int64(coded.missing_code[feature])
        cuda.syncwarp()
        codes[lane] = code
        cuda.syncwarp()
        members = (1 << end) - (1 << first)
        any_missing = ballot(code == missing_code) & members != 0
        side, child = ~rank & 1, 0
        left_lanes = ballot(goes_left(code, limit, missing_code, side != 0)) & members
        n_left, left_weight = count_bits(left_lanes), weight_of(planes, n_planes, left_lanes)
        if active:
            place = choose(
                left_lanes >> lane & 1 != 0, lanes_before(left_lanes), n_left + lanes_before(members ^ left_lanes)
            )
            move_row(batch, growth, at + lane, other_buffer(batch, at) + first + place)
            if lane == first:
                low, high = code_range(codes, first, choose(growth.random_cuts, end, first), missing_code)
                last_left, first_right = gap_at(codes, first, end, limit, missing_code)
                cut = feature, low, high, limit, choose(any_missing, missing_code, -1), side
                child = record_split(
                    coded, growth, batch, tree, node, depth, key, cut, (n_left, left_weight, last_left, first_right)
                )
        child = from_lane(child, first)
        at, depth = other_buffer(batch, at), depth + 1
        if active:
            if lane < first + n_left:
                node, key, end, weight = child, draw(key, LEFT), first + n_left, left_weight
            else:
                node, key, first, weight = child + 1, draw(key, RIGHT), first + n_left, weight - left_weight
            active = may_split(growth, depth, end - first, weight)
        cuda.syncwarp()
