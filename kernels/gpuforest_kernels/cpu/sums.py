"""The sums that score a node's cuts, for classes and for regression targets.

Each step has one function for either kind of statistics, picked when the kernel is compiled. `at` is the
node's first position, counted through both row buffers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import SMALL_NODE, GrowthParams
from ..jit.lanes import (
    WIDTH,
    as_lanes,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    last_lane,
    load,
    offset,
    running_sum,
    store,
    unrolled_no_further,
)
from ..objectives.base import Statistics, by_statistics, node_scale, row_statistic
from ..objectives.regression import weight_bits, within_accuracy
from ..rules import inlined
from ..rules.primitives import choose
from .workspace import LEFT_STRIDE, Workspace


def by_task(for_classes: Callable[..., Any], for_values: Callable[..., Any]) -> Callable[..., Any]:
    return by_statistics({Statistics.CLASS_WEIGHTS: for_classes, Statistics.TARGET_SUMS: for_values})


@inlined
def node_targets(work: Workspace, output: int, at: int) -> Any:
    return offset(work.targets, output * 2 * work.capacity + at)


def _sum_node_classes(
    work: Workspace, growth: GrowthParams, at: int, size: int, weight: int
) -> tuple[int, bool, bool, float]:
    weights = offset(work.weights, at)
    for channel in range(growth.n_channels):
        work.totals[channel] = 0
    for output in range(growth.n_outputs):
        labels = node_targets(work, output, at)
        if size > SMALL_NODE and growth.n_channels <= WIDTH // 2:
            for channel in range(growth.n_channels):
                sums = as_lanes(0, np.int32)
                for i in range(0, size, WIDTH):
                    sums += choose((load(labels, i) == channel) & (lane_numbers() < size - i), load(weights, i), 0)
                work.totals[channel] += lane_sum(sums)
        else:
            for i in range(size):
                work.totals[labels[i]] += weights[i]
    n_present = 0
    for channel in range(growth.n_channels):
        work.present[n_present] = channel
        n_present += work.totals[channel] > 0
    pure = n_present == growth.n_outputs
    return n_present, pure, pure, 1.0


def _sum_node_values(
    work: Workspace, growth: GrowthParams, at: int, size: int, weight: int
) -> tuple[int, bool, bool, float]:
    widest = 0.0
    for output in range(growth.n_outputs):
        values = node_targets(work, output, at)
        least = most = as_lanes(values[0], np.float64)
        for i in range(0, size, WIDTH):
            loaded = choose(lane_numbers() < size - i, load(values, i), values[0])
            least = choose(loaded < least, loaded, least)
            most = choose(loaded > most, loaded, most)
        lowest = lane_min(least)
        spread = lane_max(most) - lowest
        work.bounds[2 * output], work.bounds[2 * output + 1] = lowest, spread
        widest = max(widest, spread)
    scale, n_weight_bits = node_scale(growth.objective, widest, weight), weight_bits(size, weight)
    if scale == 0.0:
        return growth.n_outputs, True, True, scale
    settled = growth.accuracy > 0.0
    for output in range(growth.n_outputs):
        values, lowest = node_targets(work, output, at), work.bounds[2 * output]
        sums = as_lanes(0, np.int64)
        for i in range(0, size, WIDTH):
            packed = row_statistic(
                growth.objective, load(values, i), load(work.weights, at + i), lowest, scale, n_weight_bits
            )
            packed = choose(lane_numbers() < size - i, packed, 0)
            store(work.packed, output * work.capacity + i, packed)
            sums += packed
        total = lane_sum(sums) >> 32
        work.present[output], work.totals[output], work.origins[output] = output, total, lowest * scale
        settled = settled and within_accuracy(growth, work.bounds[2 * output + 1], total, weight, scale)
    return growth.n_outputs, False, settled, scale


# Fills `present` and `totals`. Returns how many channels are present, whether all targets are equal, whether they are
# close enough to stop, and the scale of their fixed point.
sum_node = by_task(_sum_node_classes, _sum_node_values)


def _add_classes(work: Workspace, growth: GrowthParams, at: int, first: int, count: int, stride: int) -> None:
    weights, cells = offset(work.weights, at + first), work.slots
    for output in range(growth.n_outputs):
        labels = node_targets(work, output, at + first)
        for i in range(0, count, WIDTH):
            channels = load(labels, i)
            if output > 0:
                channels = channels - load(labels, i - 2 * work.capacity)
            store(cells, i, load(cells, i) + channels * stride)
        for i in range(count):
            work.histogram[cells[i]] += weights[i]


def _add_values(work: Workspace, growth: GrowthParams, at: int, first: int, count: int, stride: int) -> None:
    for output in range(growth.n_outputs):
        histogram, packed = offset(work.histogram, output * stride), offset(work.packed, output * work.capacity + first)
        for i in range(count):
            histogram[work.slots[i]] += packed[i]


# Adds `count` of the node's rows, from its row `first`, to the histogram cells that `slots` names.
add_rows = by_task(_add_classes, _add_values)


@inlined
def drain(histogram: Any, slot: int, n_slots: int, stride: int) -> Any:
    """Running sums of sixteen slots over all their copies, which are left zero."""
    sums = load(histogram, slot)
    store(histogram, slot, 0)
    copy = slot + n_slots
    while copy < stride:
        sums += load(histogram, copy)
        store(histogram, copy, 0)
        copy += n_slots
    return running_sum(sums)


def _cumulate_classes(work: Workspace, growth: GrowthParams, n_present: int, n_slots: int, stride: int, _: int) -> None:
    left_weight = offset(work.left, growth.n_channels * LEFT_STRIDE)
    # The first output's classes add up to the node's weight.
    uncounted = np.int64(work.totals[growth.n_channels])
    for index in range(n_present):
        channel = work.present[index]
        histogram, left = offset(work.histogram, channel * stride), offset(work.left, channel * LEFT_STRIDE)
        sums = as_lanes(0, np.int32)
        for slot in range(0, n_slots, WIDTH):
            sums = last_lane(sums) + drain(histogram, slot, n_slots, stride)
            store(left, slot, sums)
            if uncounted > 0:
                store(left_weight, slot, sums + choose(index > 0, load(left_weight, slot), as_lanes(0, np.int32)))
        uncounted -= work.totals[channel]


def _cumulate_values(
    work: Workspace, growth: GrowthParams, n_present: int, n_slots: int, stride: int, size: int
) -> None:
    weight_mask = (1 << weight_bits(size, np.int64(work.totals[growth.n_channels]))) - 1
    for output in range(n_present):
        sums = as_lanes(0, np.int64)
        for slot in range(0, n_slots, WIDTH):
            sums = last_lane(sums) + drain(offset(work.histogram, output * stride), slot, n_slots, stride)
            store(work.left, output * LEFT_STRIDE + slot, sums >> 32)
            store(work.left, growth.n_channels * LEFT_STRIDE + slot, sums & weight_mask)


# Moves the histogram into `left`, as running sums.
cumulate = by_task(_cumulate_classes, _cumulate_values)


def _compare_classes(work: Workspace, growth: GrowthParams, at: int, size: int, n_present: int, lane: int) -> None:
    cuts, left, weights = load(work.cuts, lane), offset(work.left, lane), offset(work.weights, at)
    for index in range(n_present):
        store(left, work.present[index] * LEFT_STRIDE, 0)
    for output in range(growth.n_outputs):
        labels = node_targets(work, output, at)
        left_weight = as_lanes(0, np.int32)
        i = 0
        while i < size:
            added = choose(cuts >= work.cuts[i], weights[i], np.int32(0))
            left_weight += added
            store(left, labels[i] * LEFT_STRIDE, load(left, labels[i] * LEFT_STRIDE) + added)
            i = unrolled_no_further(i + 1)
        store(left, growth.n_channels * LEFT_STRIDE, left_weight)


def _compare_values(work: Workspace, growth: GrowthParams, at: int, size: int, n_present: int, lane: int) -> None:
    cuts, weights = load(work.cuts, lane), offset(work.weights, at)
    for output in range(n_present):
        packed = offset(work.packed, output * work.capacity)
        sums = left_weight = as_lanes(0, np.int32)
        i = 0
        while i < size:
            on_left = cuts >= work.cuts[i]
            sums = choose(on_left, sums + (packed[i] >> 32), sums)
            left_weight = choose(on_left, left_weight + weights[i], left_weight)
            i = unrolled_no_further(i + 1)
        store(work.left, output * LEFT_STRIDE + lane, sums)
        store(work.left, growth.n_channels * LEFT_STRIDE + lane, left_weight)


# For a small node, fills sixteen entries of `left` by comparing those rows' codes, in `cuts`, with every row's.
compare_rows = by_task(_compare_classes, _compare_values)
