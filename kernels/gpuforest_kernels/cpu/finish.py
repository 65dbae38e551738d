"""From node records to a finished tree: breadth-first order, packed splits and summed-up leaves."""

from typing import Any

import numpy as np

from ..arrays import (
    CHILD,
    FIELDS,
    FINE,
    FLAG_BITS,
    KEY,
    MASK_LEVELS,
    ODD_DEPTH,
    PURE,
    SIZE,
    START,
    TEST,
    UNSEEN_LEFT,
    WEIGHT,
    CodedMatrix,
    GrownTrees,
    GrowthParams,
)
from ..jit.lanes import offset, prefetch
from ..objectives.regression import fixed_mean, fixed_part, leaf_loss, leaf_scales, leaf_term, spread_of
from ..rules import inlined
from ..rules.codes import stored_code
from ..rules.node_word import leaf_word
from ..rules.primitives import bit_length, choose
from ..rules.splits import describe_split, finished_split, is_listed_by_rank, places_absent_levels, right_going_mask
from .sums import by_task, node_targets, sum_node
from .workspace import Workspace

# A record is asked for this many places before its turn in the queue.
LOOK_AHEAD = 16


def _finish_class_leaf(
    work: Workspace, growth: GrowthParams, out: GrownTrees, leaf: int, at: int, record: Any, n_listed: int
) -> tuple[int, int]:
    if record[TEST] & PURE and growth.n_outputs == 1:
        return np.int64(work.targets[at]), n_listed
    n_present = sum_node(work, growth, at, np.int64(record[SIZE]), np.int64(record[WEIGHT]))[0]
    entry = offset(out.lists, n_listed)
    entry[0], entry[1] = n_present, record[WEIGHT]
    for index in range(n_present):
        entry[2 + 2 * index], entry[3 + 2 * index] = work.present[index], work.totals[work.present[index]]
    return growth.n_channels + n_listed, n_listed + 2 + 2 * n_present


def _finish_value_leaf(
    work: Workspace, growth: GrowthParams, out: GrownTrees, leaf: int, at: int, record: Any, n_listed: int
) -> tuple[int, int]:
    size, weight = np.int64(record[SIZE]), np.int64(record[WEIGHT])
    loss = 0.0
    for output in range(growth.n_outputs):
        values = node_targets(work, output, at)
        mean = lowest = highest = values[0]
        if not record[TEST] & PURE:
            for i in range(size):
                lowest, highest = min(lowest, values[i]), max(highest, values[i])
            unit, fine = leaf_scales(highest - lowest, weight)
            total = terms = 0
            for i in range(size):
                total += fixed_part((values[i] - lowest) * unit, np.int64(work.weights[at + i]), fine)
            centre = fixed_mean(total, weight, fine)
            for i in range(size):
                term = leaf_term(growth.objective, (values[i] - lowest) * unit, centre, lowest * unit)
                terms += fixed_part(term, np.int64(work.weights[at + i]), fine)
            mean = lowest + centre / unit
            loss += leaf_loss(growth.objective, fixed_mean(terms, weight, fine), centre, unit)
        out.leaf_values[leaf * growth.n_outputs + output] = mean
    out.leaf_spread[leaf] = spread_of(growth.objective, loss / growth.n_outputs)
    return leaf, n_listed


# Returns the leaf's key, and the length of the tree's lists after it.
finish_leaf = by_task(_finish_class_leaf, _finish_value_leaf)


@inlined
def finish_level_set(work: Workspace, coded: CodedMatrix, ranks: Any, out: GrownTrees, node: int, n_listed: int) -> int:
    """Set a categorical split's key from the levels that part from unseen ones. Returns the new length of the lists."""
    record = offset(work.records, node * FIELDS)
    feature, unseen_left = np.int64(record[TEST] >> FLAG_BITS), record[TEST] & UNSEEN_LEFT != 0
    listed = offset(work.records, (record[CHILD] + choose(unseen_left, 1, 0)) * FIELDS)
    for position in range(listed[START], listed[START] + listed[SIZE]):
        level = stored_code(coded, feature, np.int64(work.rows[position]))
        work.level_marks[level >> 6] |= 1 << (level & 63)
    if places_absent_levels(np.int64(coded.missing_code[feature]), np.int64(record[SIZE])):
        for level in range(coded.missing_code[feature]):
            rank = np.int64(ranks[coded.level_start[feature] + level])
            work.level_marks[level >> 6] |= np.int64(is_listed_by_rank(rank, record[KEY], unseen_left)) << (level & 63)
    if coded.missing_code[feature] <= MASK_LEVELS:
        record[KEY] = right_going_mask(work.level_marks[0], unseen_left)
        work.level_marks[0] = 0
        return n_listed
    record[KEY] = n_listed
    end = n_listed + 1
    for word in range((coded.missing_code[feature] >> 6) + 1):
        marks = work.level_marks[word]
        work.level_marks[word] = 0
        while marks:
            out.lists[end] = 64 * word + bit_length(marks & -marks) - 1
            marks &= marks - 1
            end += 1
    out.lists[n_listed] = end - n_listed - 1
    return end


@inlined
def set_thresholds(
    work: Workspace, coded: CodedMatrix, growth: GrowthParams, n_splits: int, fine: Any, n_fine: int
) -> int:
    """Turn each split's gap into a threshold. Done in one loop, the misses in the value tables overlap.

    Fine thresholds are added to the `n_fine` in `fine`, and their new number is returned.
    """
    for split in range(n_splits):
        record = offset(work.records, work.queue[split] * FIELDS)
        column, gap = np.int64(record[TEST] >> FLAG_BITS), np.int64(record[KEY])
        noted = growth.random_cuts or column >= coded.n_features
        node_key, codes = (work.draws[2 * split], work.draws[2 * split + 1]) if noted else (0, 0)
        span, sides = (codes >> 16 & 0xFFFF, codes & 0xFFFF), (gap >> 16 & 0xFFFF, gap & 0xFFFF)
        key, threshold = describe_split(coded, growth, node_key, column, codes >> 32, span, sides)
        if key < 0:
            key, fine[n_fine] = n_fine, threshold
            record[TEST] |= FINE
            n_fine += 1
        record[KEY] = key
    return n_fine


@inlined
def record_in_queue(work: Workspace, place: int, end: int) -> Any:
    """Records lie in the order of growth, so one that comes soon is asked for now."""
    soon = np.int64(work.queue[min(place + LOOK_AHEAD, end - 1)]) * FIELDS
    prefetch(work.records, soon + CHILD, soon + CHILD + 1)
    return offset(work.records, work.queue[place] * FIELDS)


@inlined
def finish_tree(
    work: Workspace,
    coded: CodedMatrix,
    growth: GrowthParams,
    ranks: Any,
    out: GrownTrees,
    n_nodes: int,
    list_limit: int,
) -> int:
    """Write the tree at the start of `out`. Returns the length of its lists, or -1 if that could pass `list_limit`."""
    work.queue[0] = 0
    end = 1
    for place in range(n_nodes):
        record = record_in_queue(work, place, end)
        work.queue[end], work.queue[end + 1] = record[CHILD], record[CHILD] + 1
        end += choose(record[CHILD] != 0, 2, 0)
        if coded.n_ranks > 0 and record[CHILD] == 0 and record[TEST] & ODD_DEPTH:
            # Level sets read any node's rows from the first buffer.
            for position in range(record[START], record[START] + record[SIZE]):
                work.rows[position] = work.rows[work.capacity + position]
    n_listed = n_leaves = 0
    for place in range(n_nodes):
        node, record = np.int64(work.queue[place]), record_in_queue(work, place, n_nodes)
        if n_listed > list_limit:
            return -1
        if record[CHILD] == 0:
            at = record[START] + (record[TEST] & ODD_DEPTH) * work.capacity
            key, n_listed = finish_leaf(work, growth, out, n_leaves, at, record, n_listed)
            out.nodes[place] = leaf_word(key)
            out.leaf_rows[n_leaves], out.leaf_weights[n_leaves] = record[SIZE], record[WEIGHT]
            n_leaves += 1
            continue
        if coded.n_ranks > 0 and coded.level_start[record[TEST] >> FLAG_BITS] >= 0:
            n_listed = finish_level_set(work, coded, ranks, out, node, n_listed)
        distance = 2 * (place - n_leaves) + 1 - place
        out.nodes[place] = finished_split(coded, growth, work.records, 0, node * FIELDS, distance)
    return n_listed
