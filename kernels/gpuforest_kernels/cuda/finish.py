"""From a batch's node records to finished trees: breadth-first order, packed splits and summed-up leaves."""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import (
    CHILD,
    FIELDS,
    FLAG_BITS,
    KEY,
    MASK_LEVELS,
    MAX_CODES,
    PURE,
    SIZE,
    START,
    TEST,
    UNSEEN_LEFT,
    WEIGHT,
    Array,
    CodedMatrix,
    GrownTrees,
    GrowthParams,
)
from ..objectives.base import is_classifier
from ..objectives.regression import fixed_mean, fixed_part, leaf_loss, leaf_scales, leaf_term, spread_of
from ..rules.codes import stored_code
from ..rules.node_word import leaf_word
from ..rules.primitives import bit_length, choose
from ..rules.splits import finished_split, is_listed_by_rank, places_absent_levels, right_going_mask
from .batch import (
    NO_CLASS,
    Batch,
    count_outputs,
    from_sortable,
    is_binary,
    position,
    row_in,
    target_at,
    target_of,
    to_sortable,
    weight_in,
)
from .compiler import device
from .runtime import kernel
from .threads import (
    HUGE,
    WARP,
    ballot,
    count_bits,
    from_lane,
    grid_thread,
    lane_number,
    lanes_before,
    warp_max,
    warp_sum,
)

# Passes over the nodes: bring all rows to the first buffer, measure the lists, write everything.
COLLECT, MEASURE, WRITE = range(3)


class Ordered(NamedTuple):
    """The batch's nodes in their final order: tree after tree, and breadth first within each."""

    count: int
    node_start: Array  # int64 (trees + 1,)
    nodes: Array  # int64: the record for each place
    n_splits: Array  # int32: the splits up to and including each place, through all trees
    list_ends: Array  # int64 (1 + nodes,): 0, then each node's list length, and later their running sums


@device
def list_classes(growth: GrowthParams, batch: Batch, at: int, size: int, lists: Array, entry: int) -> int:
    """The warp lists a leaf's classes and weights at `entry`, unless that is -1. Returns the list's length."""
    length = 2
    for output in range(count_outputs(growth)):
        label = np.int32(-1)
        while label != NO_CLASS:
            total, following = 0, np.int32(NO_CLASS)
            for place in range(at + lane_number(), at + size, WARP):
                other = np.int32(target_at(growth, batch, output, place))
                total += choose(other == label, np.int64(weight_in(batch.rows[place])), 0)
                following = min(following, choose(other > label, other, np.int32(NO_CLASS)))
            total = np.int64(warp_sum(np.int32(total)))
            if total > 0 and entry >= 0 and lane_number() == 0:
                lists[entry + length] = label
                lists[entry + length + 1] = total
            length += choose(total > 0, 2, 0)
            label = np.int32(-warp_max(np.int32(-following)))
    return length


@device
def second_class_weight(growth: GrowthParams, batch: Batch, at: int, size: int) -> int:
    """The warp adds up all that a leaf of two classes needs beside its own weight."""
    total, place = np.int32(0), at + lane_number()
    while place < at + size:
        entry = batch.rows[place]
        total, place = np.int32(total + weight_in(entry) * target_of(growth, batch, 0, place, entry)), place + WARP
    return warp_sum(total)


@device
def list_two_classes(weight: int, second: int, lists: Array, entry: int) -> int:
    """As `list_classes`, by one thread."""
    length = choose((second > 0) & (second < weight), 6, 4)
    if entry >= 0:
        lists[entry], lists[entry + 1] = length // 2 - 1, weight
        lists[entry + length - 2], lists[entry + length - 1] = 1, second
        if second < weight:
            lists[entry + 2], lists[entry + 3] = 0, weight - second
    return length


@device
def average_values(
    growth: GrowthParams, batch: Batch, at: int, size: int, weight: int, out: GrownTrees, leaf: int
) -> None:
    """The warp writes a regression leaf's means and spread."""
    variance = 0.0
    for output in range(count_outputs(growth)):
        least, most = HUGE, -HUGE
        for place in range(at + lane_number(), at + size, WARP):
            target = to_sortable(target_at(growth, batch, output, place))
            least, most = min(least, target), max(most, target)
        lowest = from_sortable(-warp_max(-least))
        unit, fine = leaf_scales(from_sortable(warp_max(most)) - lowest, weight)
        total = terms = 0
        for place in range(at + lane_number(), at + size, WARP):
            share = (np.float64(target_at(growth, batch, output, place)) - lowest) * unit
            total += fixed_part(share, np.int64(weight_in(batch.rows[place])), fine)
        centre = fixed_mean(warp_sum(total), weight, fine)
        for place in range(at + lane_number(), at + size, WARP):
            share = (np.float64(target_at(growth, batch, output, place)) - lowest) * unit
            terms += fixed_part(
                leaf_term(growth.objective, share, centre, lowest * unit), np.int64(weight_in(batch.rows[place])), fine
            )
        mean = lowest + centre / unit
        variance += leaf_loss(growth.objective, fixed_mean(warp_sum(terms), weight, fine), centre, unit)
        if lane_number() == 0:
            out.leaf_values[leaf * growth.n_outputs + output] = mean
    if lane_number() == 0:
        out.leaf_spread[leaf] = spread_of(growth.objective, variance / growth.n_outputs)


@device
def list_levels(
    coded: CodedMatrix, batch: Batch, marks: Any, tree: int, record: int, lists: Array, entry: int
) -> tuple[int, int]:
    """The warp finds the levels that part from unseen ones. Returns the mask and 0, or 0 and the list's length."""
    feature, left = (
        np.int64(batch.records[record + TEST]) >> FLAG_BITS,
        np.int64(batch.records[record + CHILD]) * FIELDS,
    )
    unseen_left = batch.records[record + TEST] & UNSEEN_LEFT != 0
    listed = left + choose(unseen_left, FIELDS, 0)
    n_words = (np.int64(coded.missing_code[feature]) >> 5) + 1
    cuda.syncwarp()
    for index in range(lane_number(), n_words, WARP):
        marks[index] = 0
    cuda.syncwarp()
    at = np.int64(batch.records[listed + START])
    for place in range(at + lane_number(), at + np.int64(batch.records[listed + SIZE]), WARP):
        level = stored_code(coded, feature, row_in(batch.rows[place]))
        cuda.atomic.or_(marks, level >> 5, np.int32(1 << (level & 31)))
    if places_absent_levels(np.int64(coded.missing_code[feature]), np.int64(batch.records[record + SIZE])):
        for level in range(lane_number(), np.int64(coded.missing_code[feature]), WARP):
            rank = np.int64(batch.ranks[tree * coded.n_ranks + coded.level_start[feature] + level])
            if is_listed_by_rank(rank, np.int64(batch.records[record + KEY]), unseen_left):
                cuda.atomic.or_(marks, level >> 5, np.int32(1 << (level & 31)))
    cuda.syncwarp()
    if coded.missing_code[feature] <= MASK_LEVELS:
        return right_going_mask(np.int64(marks[0]), unseen_left), 0
    length = 1
    for index in range(n_words):
        marked = np.int64(marks[index]) & 0xFFFFFFFF
        if entry >= 0 and marked >> lane_number() & 1 != 0:
            lists[entry + length + lanes_before(marked)] = index * WARP + lane_number()
        length += count_bits(marked)
    if entry >= 0 and lane_number() == 0:
        lists[entry] = length - 1
    return 0, length


@kernel(WARP, resident_blocks=16)
def finish_nodes(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, ordered: Ordered, out: GrownTrees, step: int
) -> None:
    """A block of one warp owns 32 places, and a lane one. The whole warp reads a node's rows when needed."""
    marks = cuda.shared.array(0, np.int32)
    exists, number = grid_thread() < ordered.count, min(grid_thread(), ordered.count - 1)
    tree, record = np.int64(batch.trees[ordered.nodes[number]]), ordered.nodes[number] * FIELDS
    is_leaf, test = batch.records[record + CHILD] == 0, np.int64(batch.records[record + TEST])
    first = ordered.node_start[tree]
    # A tree of n nodes has (n - 1) / 2 splits.
    place, n_splits = number - first, ordered.n_splits[number] - choose(is_leaf, 0, 1) - ((first - tree) >> 1)
    leaf = number - ordered.n_splits[number]
    if step == COLLECT:
        reads_rows = is_leaf and test & 1 != 0
    elif not is_leaf:
        reads_rows = coded.level_start[test >> FLAG_BITS] >= 0
    else:
        reads_rows = test & PURE == 0 or (growth.n_outputs > 1 and is_classifier(growth.objective))

    key = 0
    has_two_classes = is_binary(growth) and is_leaf and reads_rows
    waiting = ballot(exists and reads_rows and not (has_two_classes and step == WRITE))
    while waiting != 0:
        owner = bit_length(waiting) - 1
        waiting ^= 1 << owner
        other, its_number, its_tree = from_lane(record, owner), from_lane(number, owner), from_lane(tree, owner)
        size, weight = np.int64(batch.records[other + SIZE]), np.int64(batch.records[other + WEIGHT])
        at = position(batch, np.int64(batch.records[other + TEST]), np.int64(batch.records[other + START]))
        entry = ordered.list_ends[its_number] if step == WRITE else -1
        mask = length = 0
        if step == COLLECT:
            for source in range(at + lane_number(), at + size, WARP):
                batch.rows[source - batch.buffer_length] = batch.rows[source]
        elif batch.records[other + CHILD] != 0:
            mask, length = list_levels(coded, batch, marks, its_tree, other, out.lists, entry)
        elif is_binary(growth):
            # A leaf has no other use for its KEY.
            batch.records[other + KEY] = second = second_class_weight(growth, batch, at, size)
            length = list_two_classes(weight, np.int64(second), out.lists, -1)
        elif is_classifier(growth.objective):
            length = list_classes(growth, batch, at, size, out.lists, entry)
            if step == WRITE and lane_number() == 0:
                out.lists[entry], out.lists[entry + 1] = length // 2 - 1, weight
        elif step == WRITE:
            average_values(growth, batch, at, size, weight, out, from_lane(leaf, owner))
        if lane_number() == owner:
            if step == MEASURE:
                ordered.list_ends[number + 1] = length
            elif step == WRITE:
                key = entry - ordered.list_ends[first] if length > 0 else mask
    if step != WRITE or not exists:
        return

    if has_two_classes:
        weight, entry = np.int64(batch.records[record + WEIGHT]), ordered.list_ends[number]
        list_two_classes(weight, np.int64(batch.records[record + KEY]), out.lists, entry)
        key = entry - ordered.list_ends[first]
    if is_leaf:
        at = position(batch, test, np.int64(batch.records[record + START]))
        if not is_classifier(growth.objective):
            key = place - n_splits
            for output in range(choose(reads_rows, 0, growth.n_outputs)):
                out.leaf_values[leaf * growth.n_outputs + output] = target_at(growth, batch, output, at)
                out.leaf_spread[leaf] = 0.0
        else:
            key = growth.n_channels + key if reads_rows else np.int64(target_at(growth, batch, 0, at))
        out.nodes[number] = leaf_word(key)
        out.leaf_rows[leaf], out.leaf_weights[leaf] = batch.records[record + SIZE], batch.records[record + WEIGHT]
        return
    if reads_rows:
        batch.records[record + KEY] = key
    distance = 2 * n_splits + 1 - place
    out.nodes[number] = finished_split(coded, growth, batch.records, 0, record, distance)


def _new_trees(growth: GrowthParams, n_trees: int, total: int, fine_thresholds: Array) -> GrownTrees:
    n_leaves = (total + n_trees) // 2
    n_values = 0 if is_classifier(growth.objective) else n_leaves
    return GrownTrees(
        nodes=cupy.empty(total, np.int64),
        n_nodes=0,
        lists=cupy.empty(0, np.int32),
        n_listed=0,
        leaf_values=cupy.empty(n_values * growth.n_outputs, np.float64),
        leaf_spread=cupy.empty(n_values, np.float32),
        input_bits=growth.input_bits,
        leaf_rows=cupy.empty(n_leaves, np.int32),
        leaf_weights=cupy.empty(n_leaves, np.int32),
        fine_thresholds=fine_thresholds,
        node_values=cupy.empty(0, np.float64),
        node_losses=cupy.empty(0, np.float64),
    )


def name_finishing_kernels(coded: CodedMatrix, growth: GrowthParams, batch: Batch) -> None:
    """For `compiling_ahead`, which needs only the types."""
    ordered = Ordered(0, *(cupy.empty(0, dtype) for dtype in (np.int64, np.int64, np.int32, np.int64)))
    finish_nodes(1, coded, growth, batch, ordered, _new_trees(growth, 0, 0, batch.fine_thresholds), WRITE)


def finish_trees(coded: CodedMatrix, growth: GrowthParams, batch: Batch, n_trees: int, total: int) -> GrownTrees:
    """The batch's trees, which have `total` nodes."""
    # Levels are in order, and so are a tree's nodes within each. A stable sort by tree leaves them breadth first.
    nodes = cupy.argsort(batch.trees[:total], kind="stable")
    node_start = cupy.searchsorted(batch.trees[nodes], cupy.arange(n_trees + 1, dtype=np.int32))
    n_splits = cupy.cumsum(batch.records[CHILD::FIELDS][nodes] != 0, dtype=np.int32)
    ordered = Ordered(total, node_start, nodes, n_splits, cupy.zeros(total + 1, np.int64))
    n_nodes = np.diff(node_start.get())
    out = _new_trees(growth, n_trees, total, batch.fine_thresholds[: int(batch.n_fine[0])].copy())

    def run(step: int) -> None:
        mark_bytes = 4 * (min(coded.n_ranks, MAX_CODES) // WARP + 1)
        finish_nodes(-(-total // WARP), coded, growth, batch, ordered, out, step, shared_bytes=mark_bytes)

    if coded.n_ranks:
        run(COLLECT)
    if coded.n_ranks or is_classifier(growth.objective):
        run(MEASURE)
        ordered = ordered._replace(list_ends=cupy.cumsum(ordered.list_ends))
    list_start = ordered.list_ends[ordered.node_start].get()
    out = out._replace(lists=cupy.empty(int(list_start[-1]), np.int32))
    run(WRITE)
    return out._replace(nodes=out.nodes.view(np.uint64), n_nodes=n_nodes, n_listed=np.diff(list_start))
