"""The sums left of a feature's only cut, as in a 0/1 column or an extra tree. They need a mask, not a histogram."""

from typing import Any

import numpy as np

from ..arrays import GrowthParams
from ..jit.lanes import WIDTH, as_lanes, lane_numbers, lane_sum, load, offset, store, unrolled_no_further
from ..objectives.regression import weight_bits
from ..rules import inlined
from ..rules.primitives import choose
from .sums import by_task
from .workspace import LEFT_STRIDE, Workspace

# Each class takes a pass over the rows. For more than this many, a histogram is cheaper.
MOST_CLASSES = 6


@inlined
def has_one_cut(growth: GrowthParams, n_present: int, layout: tuple[int, int, int, int]) -> bool:
    _, _, missing_code, missing_slot = layout
    return (missing_code < 0) & (missing_slot == 2) & (n_present <= MOST_CLASSES) & (growth.n_outputs == 1)


def _sum_classes(
    work: Workspace, growth: GrowthParams, at: int, size: int, n_present: int, codes: Any, limit: int
) -> int:
    labels, weights, left_weight = offset(work.targets, at), offset(work.weights, at), 0
    for index in range(n_present):
        channel, sums, i = work.present[index], as_lanes(0, np.int32), 0
        while i < size:
            on_left = (as_lanes(load(codes, i), np.int32) <= limit) & (lane_numbers() < size - i)
            sums += choose(on_left & (load(labels, i) == channel), load(weights, i), 0)
            i = unrolled_no_further(i + WIDTH)
        store(work.left, channel * LEFT_STRIDE, lane_sum(sums))
        left_weight += lane_sum(sums)
    return left_weight


def _sum_values(
    work: Workspace, growth: GrowthParams, at: int, size: int, n_present: int, codes: Any, limit: int
) -> int:
    sums = as_lanes(0, np.int64)
    for i in range(0, size, WIDTH):
        sums += choose(load(codes, i) <= limit, load(work.packed, i), 0)
    store(work.left, 0, lane_sum(sums) >> 32)
    return lane_sum(sums) & ((1 << weight_bits(size, np.int64(work.totals[growth.n_channels]))) - 1)


# Fills the channels of `left`, and returns the weight.
sum_channels = by_task(_sum_classes, _sum_values)


@inlined
def sum_one_cut(
    work: Workspace, growth: GrowthParams, at: int, size: int, n_present: int, codes: Any, limit: int
) -> int:
    """Fill `left` with the cut after slot 0, whose last code is `limit`. Returns the number of entries filled."""
    store(work.left, growth.n_channels * LEFT_STRIDE, sum_channels(work, growth, at, size, n_present, codes, limit))
    if growth.min_leaf_rows > 1:
        counts = as_lanes(0, np.int32)
        for i in range(0, size, WIDTH):
            counts += as_lanes((load(codes, i) <= limit) & (lane_numbers() < size - i), np.int32)
        store(work.left, (growth.n_channels + 1) * LEFT_STRIDE, lane_sum(counts))
    store(work.cuts, 0, 0)
    return WIDTH
