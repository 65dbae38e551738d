"""What each row of a small node adds to the left of a cut, packed into 32-bit addends.

For classes, an addend holds the row's weight and then a field for each class that the node has. With a node weight
under 64, the fields have six bits, and one add sums the weight and four classes. Fields that do not fit go on in
further addends. In regression, the weight and the target take an addend each.
"""

from typing import Any

import numpy as np

from ..arrays import SMALL_NODE, GrowthParams
from ..jit.lanes import (
    QUAD,
    WIDTH,
    as_lanes,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    load_quad,
    offset,
    store,
    unrolled_no_further,
)
from ..objectives.base import channel_score, node_scale, row_statistic
from ..rules import inlined
from ..rules.primitives import bit_length, choose
from .sums import by_task
from .workspace import Workspace

# `work.addends` starts with a 1 for each row, which counts them.
ADDENDS = SMALL_NODE
NO_LABEL = 2**31 - 1


def _pack_classes(work: Workspace, growth: GrowthParams, at: int, size: int, weight: int) -> tuple[int, float]:
    # The node's two vectors of rows. Padding has the first row's label, and no weight.
    is_early, is_late, first = lane_numbers() < size, lane_numbers() < size - WIDTH, work.targets[at]
    early, late = (
        choose(is_early, load(work.targets, at), first),
        choose(is_late, load(work.targets, at + WIDTH), first),
    )
    label, last_label = lane_min(choose(early < late, early, late)), lane_max(choose(early > late, early, late))
    if label == last_label:
        return 1, 0.0
    early_weights = choose(is_early, load(work.weights, at), 0)
    late_weights = choose(is_late, load(work.weights, at + WIDTH), 0)
    early_fields, late_fields, n_bits = early_weights, late_weights, bit_length(weight)
    addends, shift, n_present = offset(work.addends, ADDENDS), n_bits, 0
    while label <= last_label:
        if shift + n_bits > 32:
            store(addends, 0, early_fields)
            store(addends, WIDTH, late_fields)
            early_fields = late_fields = as_lanes(0, np.int32)
            addends, shift = offset(addends, SMALL_NODE), 0
        own_early, own_late = choose(early == label, early_weights, 0), choose(late == label, late_weights, 0)
        early_fields, late_fields = early_fields + (own_early << shift), late_fields + (own_late << shift)
        work.totals[n_present] = lane_sum(own_early + own_late)
        early, late = choose(early == label, NO_LABEL, early), choose(late == label, NO_LABEL, late)
        label, n_present, shift = lane_min(choose(early < late, early, late)), n_present + 1, shift + n_bits
    store(addends, 0, early_fields)
    store(addends, WIDTH, late_fields)
    return n_present, 1.0


def _pack_values(work: Workspace, growth: GrowthParams, at: int, size: int, weight: int) -> tuple[int, float]:
    values, weights, addends = offset(work.targets, at), offset(work.weights, at), offset(work.addends, ADDENDS)
    lowest = highest = values[0]
    i = 1
    while i < size:
        lowest, highest = choose(values[i] < lowest, values[i], lowest), choose(values[i] > highest, values[i], highest)
        i = unrolled_no_further(i + 1)
    scale, total = node_scale(growth.objective, highest - lowest, weight), 0
    for i in range(0, 2 * SMALL_NODE, WIDTH):
        store(addends, i, 0)
    i = 0
    while i < size:
        part = row_statistic(growth.objective, values[i], weights[i], lowest, scale, np.int64(32)) >> 32
        addends[i], addends[SMALL_NODE + i], total = weights[i], part, total + part
        i = unrolled_no_further(i + 1)
    work.totals[0], work.origins[0] = total, lowest * scale
    return 1, scale


# Fills the addends, and `totals` with an entry for each channel that the node has. Returns their number, and the scale
# of the targets, which is 0 if they are all equal.
pack_rows = by_task(_pack_classes, _pack_values)


@inlined
def sum_left(work: Workspace, addends: Any, size: int, cuts: Any) -> tuple[Any, Any]:
    """The sums of these addends, and of the next ones, over the rows whose codes in `quads` are at most the `cuts`."""
    sums = next_sums = as_lanes(0, np.int32)
    first = 0
    while first < size:
        own, codes = offset(addends, first), offset(work.quads, QUAD * first)
        for i in range(QUAD):
            is_right = load_quad(codes, QUAD * i) > cuts
            sums += choose(is_right, np.int32(0), own[i])
            next_sums += choose(is_right, np.int32(0), own[SMALL_NODE + i])
        first = unrolled_no_further(first + QUAD)
    return sums, next_sums


def _score_classes(work: Workspace, growth: GrowthParams, node: Any, cuts: Any) -> tuple[Any, Any, Any]:
    size, weight, n_present = node
    addends, n_bits = offset(work.addends, ADDENDS), bit_length(weight)
    fields, mask = sum_left(work, addends, size, cuts)[0], (1 << n_bits) - 1
    left_weight, left, score, shift, index = fields & mask, fields, as_lanes(0, np.float32), n_bits, 0
    while index < n_present:
        if shift + n_bits > 32:
            addends, shift = offset(addends, SMALL_NODE), 0
            fields = sum_left(work, addends, size, cuts)[0]
        left = (fields >> shift) & mask
        score += channel_score(growth.objective, left, work.totals[index], left_weight, weight, work.origins[0])
        index, shift = unrolled_no_further(index + 1), shift + n_bits
    return score, left_weight, left


def _score_values(work: Workspace, growth: GrowthParams, node: Any, cuts: Any) -> tuple[Any, Any, Any]:
    size, weight, _ = node
    left_weight, left = sum_left(work, offset(work.addends, ADDENDS), size, cuts)
    score = channel_score(growth.objective, left, work.totals[0], left_weight, weight, work.origins[0])
    return score, left_weight, left


# For sixteen cuts of a node (size, weight, n_present): the score's added parts, the left weight, and the left sum of
# the last channel.
score_lanes = by_task(_score_classes, _score_values)
