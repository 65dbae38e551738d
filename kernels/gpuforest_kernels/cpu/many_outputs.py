"""The sums left of each cut for a forest of many outputs, with the channels across the lanes.

Elsewhere each channel takes its own pass over the node. Here a row has a line of all that it adds to `work.left`, and
goes into the histogram with a few vector adds. The sums are then turned, so that the cuts are across the lanes.
"""

from typing import Any

import numpy as np

from ..arrays import SMALL_NODE, GrowthParams
from ..jit.lanes import QUAD, WIDTH, as_lanes, lane_numbers, load, offset, store, unrolled_no_further
from ..rules import inlined
from ..rules.primitives import choose
from ..rules.slots import slot_of
from .moves import gather_four_words
from .search import rank_slots, slots_in
from .sums import by_task, node_targets
from .workspace import LEFT_STRIDE, Workspace


def _fill_class_lines(work: Workspace, growth: GrowthParams, at: int, size: int) -> None:
    for i in range(0, size * work.line_length, WIDTH):
        store(work.lines, i, 0)
    for i in range(size):
        line, weight = offset(work.lines, i * work.line_length), work.weights[at + i]
        for output in range(growth.n_outputs):
            line[node_targets(work, output, at)[i]] = weight
        line[growth.n_channels], line[growth.n_channels + 1] = weight, 1


def _fill_value_lines(work: Workspace, growth: GrowthParams, at: int, size: int) -> None:
    for i in range(size):
        line = offset(work.lines, i * work.line_length)
        for output in range(growth.n_outputs):
            line[output] = work.packed[output * work.capacity + i]
        line[growth.n_channels], line[growth.n_channels + 1] = np.int64(work.weights[at + i]) << 32, 1 << 32


fill_lines = by_task(_fill_class_lines, _fill_value_lines)
unpacked = by_task(lambda work, growth, sums: sums, lambda work, growth, sums: sums >> 32)


@inlined
def sum_lines(work: Workspace, growth: GrowthParams, size: int, codes: Any, layout: tuple[int, int, int, int]) -> int:
    """Fill `left` from the node's lines. Returns the number of entries filled."""
    (base, shift, missing_code, missing_slot), length, cells = layout, work.line_length, work.line_cells
    for i in range(0, size, WIDTH):
        store(cells, i, slot_of(as_lanes(load(codes, i), np.int32), base, shift, missing_code, missing_slot))
    if size <= SMALL_NODE:
        n_cells = size
        rank_slots(work, cells, size)
    else:
        n_cells = missing_slot + choose(missing_code < 0, 0, 1)
        for slot in range(0, slots_in(layout), WIDTH):
            store(work.cuts, slot, lane_numbers() + slot)
    for i in range(size):
        line, sums, part = offset(work.lines, i * length), offset(work.histogram, cells[i] * length), 0
        while part < length:
            store(sums, part, load(sums, part) + load(line, part))
            part = unrolled_no_further(part + WIDTH)
    for part in range(0, length, WIDTH):
        total, place = load(work.histogram, part) * 0, part
        while place < n_cells * length:
            total += load(work.histogram, place)
            store(work.histogram, place, 0)
            store(work.line_sums, place, unpacked(work, growth, total))
            place = unrolled_no_further(place + length)
    for i in range(0, n_cells, WIDTH):
        store(work.slots, i, choose(lane_numbers() + i < n_cells, lane_numbers() + i, n_cells - 1) * length)
    for channel in range(0, growth.n_channels + 2, QUAD):
        left = offset(work.left, channel * LEFT_STRIDE)
        gather_four_words(offset(work.line_sums, channel), work.slots, n_cells, left, np.int64(LEFT_STRIDE))
    return (n_cells + WIDTH - 1) & -WIDTH
