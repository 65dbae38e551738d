"""Sending a node's rows to its children."""

from typing import Any

import numpy as np

from ..arrays import GrowthParams
from ..jit.dealing import HAND, count_bits, deal, lane_bits
from ..jit.lanes import (
    WIDTH,
    as_lanes,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    load_pair,
    offset,
    unrolled_no_further,
    viewed_as,
)
from ..rules import inlined
from ..rules.primitives import choose, to_int64
from ..rules.slots import goes_left
from ..rules.splits import NO_CODE
from .sums import node_targets
from .workspace import Workspace


@inlined
def went_left(work: Workspace, position: int) -> int:
    """1 or 0, for a row of the node that was parted last."""
    return to_int64(work.sides[position >> 3]) >> (position & 7) & 1


@inlined
def note_sides(work: Workspace, at: int, size: int, codes: Any, cut: tuple[int, int, bool]) -> tuple[int, int, int]:
    """Fill `work.sides`. Returns the left weight, the last code on the left, and the first on the right or NO_CODE."""
    (limit, missing_code, missing_left), sides = cut, viewed_as(work.sides, np.uint16)
    weights, highest, lowest = as_lanes(0, np.int32), as_lanes(0, np.uint16), as_lanes(NO_CODE, np.uint16)
    i = 0
    while i < size:
        loaded = load(codes, i)
        below, above = choose(loaded <= limit, loaded, 0), choose(loaded <= limit, NO_CODE, loaded)
        highest, lowest = choose(below > highest, below, highest), choose(above < lowest, above, lowest)
        on_left = goes_left(as_lanes(loaded, np.int32), limit, missing_code, missing_left) & (lane_numbers() < size - i)
        weights += choose(on_left, load(work.weights, at + i), 0)
        sides[i >> 4], i = lane_bits(on_left), unrolled_no_further(i + WIDTH)
    return lane_sum(weights), lane_max(highest), choose(lane_min(lowest) == missing_code, NO_CODE, lane_min(lowest))


@inlined
def move_rows(work: Workspace, targets: Any, at: int, to: int, size: int) -> int:
    """Move the rows, their weights, and one output's `targets`. Returns how many went left."""
    rows, weights, left, right = work.rows, work.weights, to, to + size
    if size < HAND:
        bits, i = to_int64(work.sides[0]), at
        while left < right:
            place = choose(bits & 1 != 0, left, right - 1)
            rows[place], weights[place], targets[place] = rows[i], weights[i], targets[i]
            left, right, bits, i = left + (bits & 1), right - 1 + (bits & 1), bits >> 1, unrolled_no_further(i + 1)
        return left - to
    # The first hand takes the odd rows. Its spare entries land between the sides, where later hands cover them.
    i, count = 0, (size - 1) % HAND + 1
    while i < size:
        bits = to_int64(load_pair(work.sides, i >> 3)) >> (i & 7) & ((1 << count) - 1)
        deal(offset(rows, at + i), bits, rows, left, right)
        deal(offset(weights, at + i), bits, weights, left, right)
        deal(offset(targets, at + i), bits, targets, left, right)
        left, right = left + count_bits(bits), right - count + count_bits(bits)
        i, count = unrolled_no_further(i + count), HAND
    return left - to


@inlined
def part_rows(
    work: Workspace, growth: GrowthParams, at: int, to: int, size: int, codes: Any, cut: tuple[int, int, bool]
) -> tuple[int, int, int, int]:
    """Copy the node's rows to position `to`, the left ones first and then the others in reverse.

    Returns the left side's size, and what `note_sides` does.
    """
    left_weight, last_left, first_right = note_sides(work, at, size, codes, cut)
    n_left = 0
    for output in range(growth.n_outputs):
        n_left = move_rows(work, node_targets(work, output, 0), at, to, size)
    return n_left, left_weight, last_left, first_right
