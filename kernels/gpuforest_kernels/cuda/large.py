"""Splitting nodes whose rows are shared out over many blocks, a chunk each. Each step is one launch for them all."""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import MAX_SLOTS, Array, CodedMatrix, GrowthParams
from ..objectives.merit import NO_CUT, least_score, level_discount, worth_splitting
from ..rules.codes import NO_COLUMN, low_column
from ..rules.feature_walk import search_goes_on, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import last_left_code
from ..rules.splits import NO_CODE
from . import histogram as steps
from .batch import (
    ENTRY_FIELDS,
    FIRST_CHUNK,
    LARGE,
    Batch,
    Queues,
    code_of,
    enqueue_children,
    mark_pure,
    queued_node,
    record_split,
)
from .compiler import device
from .runtime import kernel
from .threads import HUGE, WARP, atomically, block_number, grid_thread, thread_number

THREADS = 256
WARPS = THREADS // WARP
TILE = 8192
FEATURE, LOW, HIGH, ANY_MISSING = range(4)
PICK_FIELDS = 4
CUT_FIELDS = 6


class LargeNodes(NamedTuple):
    count: int
    n_tile_words: int
    owners: Array  # int32 (chunks,)
    bounds: Array  # int64 (nodes, outputs, 2): the lowest and highest target
    n_picks: Array  # int32 (nodes,): the features to try; set to 0 once it is clear that the node stays a leaf
    picks: Array  # int32 (nodes, max_features, PICK_FIELDS)
    sums: Array  # int64 (nodes, max_features, 2 + channels, MAX_SLOTS): weights, row counts, then the channels
    cuts: Array  # int64 (nodes, CUT_FIELDS), as `record_split` takes them
    tallies: Array  # int32 (nodes, TALLIES)


def bytes_per_node(growth: GrowthParams) -> int:
    return 8 * growth.max_features * (2 + growth.n_channels) * MAX_SLOTS


@device
def first_chunk(level: Queues, index: int) -> int:
    return level.entries[(LARGE * level.capacity + index) * ENTRY_FIELDS + FIRST_CHUNK]


@device
def chunk_rows(batch: Batch, level: Queues, index: int, chunk: int) -> tuple[int, int, int]:
    """The tree, and the first and end position."""
    tree, _, _, at, size, _ = queued_node(batch, level, LARGE, index)
    first = at + (chunk - first_chunk(level, index)) * level.chunk_rows
    return tree, first, min(first + level.chunk_rows, at + size)


@device
def pick_layout(coded: CodedMatrix, growth: GrowthParams, nodes: LargeNodes, key: int, size: int, pick: int) -> Any:
    entry = pick * PICK_FIELDS
    high_and_missing = 2 * np.int64(nodes.picks[entry + HIGH]) + np.int64(nodes.picks[entry + ANY_MISSING])
    feature, low = np.int64(nodes.picks[entry + FEATURE]), np.int64(nodes.picks[entry + LOW])
    return steps.layout_of(coded, growth, key, size, feature, low, high_and_missing)


@device
def cut_of(nodes: LargeNodes, index: int) -> tuple[int, int, int, int, int, int]:
    cuts, first = nodes.cuts, index * CUT_FIELDS
    return cuts[first], cuts[first + 1], cuts[first + 2], cuts[first + 3], cuts[first + 4], cuts[first + 5]


@kernel(THREADS)
def open_large(growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes) -> None:
    """A block owns a node; a thread every 256th of its chunks and outputs."""
    index = block_number()
    size = queued_node(batch, level, LARGE, index)[4]
    for chunk in range(thread_number(), (size + level.chunk_rows - 1) // level.chunk_rows, THREADS):
        nodes.owners[first_chunk(level, index) + chunk] = index
    for output in range(thread_number(), growth.n_outputs, THREADS):
        nodes.bounds[2 * (index * growth.n_outputs + output)] = HUGE
        nodes.bounds[2 * (index * growth.n_outputs + output) + 1] = -HUGE


@kernel(THREADS)
def bound_large_targets(growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes) -> None:
    """A block owns a chunk; a thread every 256th row."""
    index = np.int64(nodes.owners[block_number()])
    by_warp = cuda.shared.array(WARPS, np.int64)
    _, first, end = chunk_rows(batch, level, index, block_number())
    for output in range(growth.n_outputs):
        least, most = steps.target_bounds(by_warp, batch, output, first, end)
        if thread_number() == 0:
            cuda.atomic.min(atomically(nodes.bounds), 2 * (index * growth.n_outputs + output), least)
            cuda.atomic.max(atomically(nodes.bounds), 2 * (index * growth.n_outputs + output) + 1, most)


@kernel(THREADS)
def pick_large_features(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes
) -> None:
    """A block owns a node, and reads each feature until it sees two codes; a thread owns every 256th row."""
    index = block_number()
    tree, node, key, at, size, weight = queued_node(batch, level, LARGE, index)
    pure = steps.node_scale(batch, growth, nodes.bounds, 2 * index * growth.n_outputs, weight) == 0.0
    place, step = start_feature_walk(coded, key)
    n_drawn, n_found, refined = 0, 0, NO_COLUMN
    while refined != NO_COLUMN or (not pure and search_goes_on(coded, growth, n_drawn, n_found, growth.max_features)):
        feature, refined = refined, NO_COLUMN
        if feature == NO_COLUMN:
            feature = np.int64(batch.order[tree * coded.walk_length + place])
            place += step - choose(place + step >= coded.walk_length, coded.walk_length, 0)
            n_drawn += 1
            if feature == coded.n_features:
                continue
        first_code = code_of(coded, batch, tree, feature, np.int64(batch.rows[at]))
        # The stretches double, so that a feature that varies costs one load and a constant one few barriers.
        done, stretch, varies = 0, THREADS, False
        while done < size and not varies:
            differences = 0
            for row in range(done + thread_number(), min(done + stretch, size), THREADS):
                differences |= code_of(coded, batch, tree, feature, np.int64(batch.rows[at + row])) ^ first_code
            varies = cuda.syncthreads_or(np.int32(differences)) != 0
            done, stretch = done + stretch, 2 * stretch
        if varies:
            if thread_number() == 0:
                entry = (index * growth.max_features + n_found) * PICK_FIELDS
                nodes.picks[entry + FEATURE] = feature
                nodes.picks[entry + LOW] = NO_CODE
            n_found += 1
        else:
            refined = low_column(coded, feature)
    if thread_number() == 0:
        nodes.n_picks[index] = n_found
        if pure:
            mark_pure(batch, tree, node, level.depth)


@device
def chunk_and_pick(growth: GrowthParams, nodes: LargeNodes) -> tuple[int, int, int]:
    """This block's chunk, its node, and its pick among all nodes' or -1. A chunk's picks run together, sharing rows."""
    chunk = np.int64(np.uint32(block_number()) // np.uint32(growth.max_features))
    index, pick = np.int64(nodes.owners[chunk]), block_number() - chunk * growth.max_features
    return chunk, index, choose(pick < nodes.n_picks[index], index * growth.max_features + pick, -1)


@kernel(THREADS)
def bound_large_codes(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes) -> None:
    """A block owns one feature of a chunk; a thread every 256th row."""
    chunk, index, pick = chunk_and_pick(growth, nodes)
    if pick < 0:
        return
    tree, first, end = chunk_rows(batch, level, index, chunk)
    by_warp = cuda.shared.array(WARPS, np.int64)
    entry, unused = pick * PICK_FIELDS, cuda.shared.array(1, np.uint16)
    low, high_and_missing = steps.code_bounds(
        by_warp, coded, batch, tree, np.int64(nodes.picks[entry + FEATURE]), first, end, unused, 0
    )
    if thread_number() == 0:
        cuda.atomic.min(atomically(nodes.picks), entry + LOW, np.int32(low))
        cuda.atomic.max(atomically(nodes.picks), entry + HIGH, np.int32(high_and_missing >> 1))
        cuda.atomic.max(atomically(nodes.picks), entry + ANY_MISSING, np.int32(high_and_missing & 1))


@device
def exchange_tile(
    growth: GrowthParams,
    batch: Batch,
    nodes: LargeNodes,
    shared: Any,
    pick: int,
    channels: Any,
    n_slots: int,
    outward: bool,
) -> None:
    """Add the tile to the node's sums in global memory, or load it from them. A thread owns a slot."""
    slot = thread_number()
    if slot < n_slots:
        for plane in range(choose(channels[0] == 0, -2, 0), channels[1] - channels[0]):
            index = (pick * (2 + growth.n_channels) + 2 + channels[0] + plane) * MAX_SLOTS + slot
            paired = batch.regression and plane >= 0
            cell = steps.TILE + plane * choose(plane < 0, MAX_SLOTS, choose(paired, 2 * n_slots, n_slots)) + slot
            if outward:
                amount = steps.packed_sum(shared, cell, n_slots) if paired else steps.word(shared, cell)
                if amount != 0:
                    cuda.atomic.add(atomically(nodes.sums), index, amount)
            else:
                shared[cell] = nodes.sums[index]
                if paired:
                    shared[cell + n_slots] = nodes.sums[index] >> 32
    cuda.syncthreads()


@kernel(THREADS, resident_blocks=4)
def sum_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes) -> None:
    """A block owns one feature of a chunk; a thread every 256th row, and then a slot."""
    shared, unused = cuda.shared.array(0, np.int32), cuda.shared.array(1, np.uint16)
    chunk, index, pick = chunk_and_pick(growth, nodes)
    if pick < 0:
        return
    _, _, key, _, size, weight = queued_node(batch, level, LARGE, index)
    rows, first_bound = chunk_rows(batch, level, index, chunk), 2 * index * growth.n_outputs
    fixed = steps.fixed_point(
        first_bound, steps.node_scale(batch, growth, nodes.bounds, first_bound, weight), size, weight
    )
    layout = pick_layout(coded, growth, nodes, key, size, pick)
    n_slots, end_channel = steps.slot_count(layout), 0
    while end_channel < growth.n_channels:
        channels = end_channel, steps.tile_end(batch, growth, end_channel, n_slots, nodes.n_tile_words)
        steps.clear_tile(batch, shared, channels, n_slots)
        steps.add_rows(coded, growth, batch, shared, unused, 0, rows, layout, channels, nodes.bounds, fixed)
        exchange_tile(growth, batch, nodes, shared, pick, channels, n_slots, True)
        end_channel = channels[1]


@kernel(THREADS)
def score_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes) -> None:
    """A block owns a node, and scores its features in turn; a thread owns a slot."""
    shared = cuda.shared.array(0, np.int32)
    index = block_number()
    _, _, key, _, size, weight = queued_node(batch, level, LARGE, index)
    first_bound, first_pick = 2 * index * growth.n_outputs, index * growth.max_features
    fixed = steps.fixed_point(
        first_bound, steps.node_scale(batch, growth, nodes.bounds, first_bound, weight), size, weight
    )
    by_warp = cuda.shared.array(WARPS, np.int64)
    best_merit, settled, least = NO_CUT, True, least_score(growth, weight, fixed[1])
    for pick in range(first_pick, first_pick + np.int64(nodes.n_picks[index])):
        layout = pick_layout(coded, growth, nodes, key, size, pick)
        n_slots, end_channel = steps.slot_count(layout), 0
        while end_channel < growth.n_channels:
            channels = end_channel, steps.tile_end(batch, growth, end_channel, n_slots, nodes.n_tile_words)
            steps.clear_tile(batch, shared, channels, n_slots)
            exchange_tile(growth, batch, nodes, shared, pick, channels, n_slots, False)
            steps.cumulate_tile(growth, batch, shared, channels, n_slots, fixed[2])
            steps.score_tile(growth, batch, shared, layout, channels, weight)
            settled = settled and steps.tile_settled(growth, shared, channels, n_slots, nodes.bounds, fixed, weight)
            end_channel = channels[1]
        terms = level_discount(coded, growth, layout[0], level.depth, size), least
        merit, side, slot = steps.best_cut(by_warp, growth, shared, layout, weight, size, terms)
        if merit > best_merit and thread_number() == 0:
            high, first = np.int64(nodes.picks[pick * PICK_FIELDS + HIGH]), index * CUT_FIELDS
            nodes.cuts[first] = layout[0]
            nodes.cuts[first + 1] = nodes.picks[pick * PICK_FIELDS + LOW]
            nodes.cuts[first + 2] = high
            nodes.cuts[first + 3] = last_left_code(layout[1], layout[2], high, slot)
            nodes.cuts[first + 4] = layout[3]
            nodes.cuts[first + 5] = side
        best_merit = max(best_merit, merit)
    if thread_number() == 0 and (settled or not worth_splitting(best_merit, least)):
        nodes.n_picks[index] = 0


@kernel(THREADS)
def part_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, nodes: LargeNodes) -> None:
    """A block owns a chunk; a thread every 256th row."""
    index = np.int64(nodes.owners[block_number()])
    if nodes.n_picks[index] > 0:
        _, _, _, at, size, _ = queued_node(batch, level, LARGE, index)
        rows, cut = chunk_rows(batch, level, index, block_number()), cut_of(nodes, index)
        steps.part_rows(coded, growth, batch, rows, at, size, cut, atomically(nodes.tallies), index * steps.TALLIES)


@kernel(THREADS)
def close_large(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, below: Queues, nodes: LargeNodes
) -> None:
    """A thread owns a node."""
    index = grid_thread()
    if index < nodes.count and nodes.n_picks[index] > 0:
        tree, node, key, _, _, _ = queued_node(batch, level, LARGE, index)
        sides = steps.sides_of(nodes.tallies, index * steps.TALLIES)
        child = record_split(coded, growth, batch, tree, node, level.depth, key, cut_of(nodes, index), sides)
        enqueue_children(batch, growth, below, tree, child, key)


def split_nodes(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, below: Queues, count: int, n_chunks: int
) -> None:
    nodes = LargeNodes(
        count=count,
        n_tile_words=steps.tile_words(growth, batch.regression, TILE),
        owners=cupy.empty(n_chunks, np.int32),
        bounds=cupy.empty(count * 2 * growth.n_outputs, np.int64),
        n_picks=cupy.empty(count, np.int32),
        picks=cupy.zeros(count * growth.max_features * PICK_FIELDS, np.int32),
        sums=cupy.zeros(count * bytes_per_node(growth) // 8, np.int64),
        cuts=cupy.empty(count * CUT_FIELDS, np.int64),
        tallies=cupy.zeros(count * steps.TALLIES, np.int32),
    )
    shared_bytes = 4 * (steps.TILE + nodes.n_tile_words)
    open_large(count, growth, batch, level, nodes)
    bound_large_targets(n_chunks, growth, batch, level, nodes)
    pick_large_features(count, coded, growth, batch, level, nodes)
    bound_large_codes(n_chunks * growth.max_features, coded, growth, batch, level, nodes)
    sum_large(n_chunks * growth.max_features, coded, growth, batch, level, nodes, shared_bytes=shared_bytes)
    score_large(count, coded, growth, batch, level, nodes, shared_bytes=shared_bytes)
    part_large(n_chunks, coded, growth, batch, level, nodes)
    close_large.over(count, coded, growth, batch, level, below, nodes)
