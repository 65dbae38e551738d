"""Absolute error on the CPU. Each node inherits from its parent the order of its rows by target.

A row's position is its number within its node. `objectives/absolute_error.py` tells how a cut is scored.
"""

from typing import Any

import numpy as np

from ..arrays import CHILD, FIELDS, ODD_DEPTH, SIZE, START, TEST, WEIGHT, GrownTrees, GrowthParams
from ..jit.lanes import WIDTH, as_lanes, lane_max, load, offset, store, unrolled_no_further
from ..objectives.absolute_error import before_a_median, gap_rise, is_near_median, measure_sorted, rise_score
from ..objectives.base import FORBIDDEN, if_sorted
from ..rules import inlined
from ..rules.primitives import choose
from ..rules.slots import slot_of
from ..rules.splits import NO_CODE
from .parting import went_left
from .sums import node_targets
from .workspace import Workspace

# The scan looks at its lanes once for this many rows.
STRETCH = 32


@inlined
def order_of(work: Workspace, output: int, at: int) -> Any:
    return offset(work.medians.orders, output * 2 * work.capacity + at)


@if_sorted
def order_root(work: Workspace, growth: GrowthParams, bag: Any, n_rows: int) -> None:
    positions, size = work.medians.moves, 0
    for row in range(n_rows):
        positions[row] = size
        size += bag[row] > 0
    for output in range(growth.n_outputs):
        order, size = order_of(work, output, 0), 0
        for place in range(n_rows):
            row = work.medians.by_target[output * n_rows + place]
            order[size] = positions[row]
            size += bag[row] > 0


@if_sorted
def order_children(work: Workspace, growth: GrowthParams, at: int, to: int, size: int, n_left: int) -> None:
    """The right child has its rows in reverse."""
    moves, n_lefts = work.medians.moves, 0
    for position in range(size):
        on_left = went_left(work, position)
        moves[position] = choose(on_left != 0, n_lefts, size - n_left - 1 - position + n_lefts) << 1 | on_left
        n_lefts += on_left
    for output in range(growth.n_outputs):
        order, children, n_lefts = order_of(work, output, at), order_of(work, output, to), 0
        for place in range(size):
            move = np.int64(moves[order[place]])
            children[choose(move & 1 != 0, n_lefts, n_left + place - n_lefts)] = move >> 1
            n_lefts += move & 1


@inlined
def _measure_node(work: Workspace, growth: GrowthParams, node: int, at: int, scale: float) -> bool:
    own, record = work.medians, offset(work.records, node * FIELDS)
    size, loss, settled = np.int64(record[SIZE]), 0.0, True
    for output in range(growth.n_outputs):
        order, targets, first = order_of(work, output, at), node_targets(work, output, at), output * work.capacity
        for place in range(size):
            own.sorted.targets[first + place] = targets[order[place]]
            own.sorted.weights[first + place] = work.weights[at + order[place]]
        median, its_loss = measure_sorted(own.sorted, first, size, np.int64(record[WEIGHT]), scale)
        own.values[node * growth.n_outputs + output], loss = median, loss + its_loss
        settled = settled and is_near_median(growth, own.sorted, first, size, median)
    own.losses[node], own.start[0] = loss, at
    return settled


@if_sorted
def measure_node(work: Workspace, growth: GrowthParams, node: int, at: int, scale: float) -> bool:
    """Note the node's medians and loss, and get ready to scan it. Returns whether it is close enough to stop."""
    return _measure_node(work, growth, node, at, scale)


@if_sorted
def order_slots(work: Workspace, growth: GrowthParams, codes: Any, layout: Any, missing_left: bool) -> None:
    """Put the rows' slots of one feature in the order of their targets."""
    (base, shift, missing_code, missing_slot), size = layout, np.int64(work.totals[growth.n_channels + 1])
    for output in range(growth.n_outputs):
        order, slots = order_of(work, output, work.medians.start[0]), offset(work.medians.slots, output * work.capacity)
        for place in range(size):
            slots[place] = codes[order[place]]
        for place in range(0, size, WIDTH):
            store(
                slots,
                place,
                slot_of(load(slots, place), base, shift, missing_code, choose(missing_left, -1, missing_slot)),
            )


@inlined
def _anywhere(holds: Any) -> bool:
    return lane_max(as_lanes(holds, np.int32)) != 0


@inlined
def _scan(work: Workspace, output: int, size: int, cuts: Any, left_weight: Any) -> Any:
    """The sum of `gap_rise`. Only a few rows lie between the medians, and the others need less work or none."""
    rows, first = work.medians.sorted, output * work.capacity
    at, end, slots, balance = first, first + size, work.medians.slots, 0 - left_weight
    while end - at > STRETCH:
        passed = as_lanes(0, np.int32)
        for i in range(STRETCH):
            passed += choose(cuts >= slots[at + i], rows.weights[at + i], np.int32(0))
        after = balance + passed + passed
        if _anywhere((after > 0) | (after < rows.balances[at + STRETCH - 1])):
            break
        at, balance = at + STRETCH, after
    rise = as_lanes(0, np.float32)
    while at < end:
        stop = min(at + STRETCH, end)
        while at < stop:
            balance += choose(cuts >= slots[at], np.int32(2 * rows.weights[at]), np.int32(0))
            rise += gap_rise(balance, rows.balances[at], rows.gaps[at])
            at = unrolled_no_further(at + 1)
        if not _anywhere(before_a_median(balance, rows.balances[at - 1])):
            break
    return rise


def scan_scores(
    work: Workspace, growth: GrowthParams, n_present: int, entry: int, left_weight: Any, direction: float
) -> Any:
    cuts, size = load(work.cuts, entry), np.int64(work.totals[growth.n_channels + 1])
    # A sparse search leaves holes among the cuts.
    score = choose(cuts == NO_CODE, FORBIDDEN, as_lanes(0, np.float32))
    for output in range(n_present):
        score += rise_score(_scan(work, output, size, cuts, left_weight), direction)
    return score


@if_sorted
def write_medians(work: Workspace, growth: GrowthParams, out: GrownTrees, n_nodes: int) -> None:
    """After `finish_tree`, which leaves the nodes in `queue`."""
    for place in range(n_nodes):
        node = np.int64(work.queue[place])
        record = offset(work.records, node * FIELDS)
        if record[CHILD] == 0:
            _measure_node(work, growth, node, record[START] + (record[TEST] & ODD_DEPTH) * work.capacity, 0.0)
        out.node_losses[place] = work.medians.losses[node]
        for output in range(growth.n_outputs):
            out.node_values[place * growth.n_outputs + output] = work.medians.values[node * growth.n_outputs + output]
