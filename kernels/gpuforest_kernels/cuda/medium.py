"""Splitting nodes that one block can take whole."""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, CodedMatrix, GrowthParams
from ..objectives.base import is_classifier
from ..objectives.merit import NO_CUT, beats, least_score, worth_splitting
from ..rules.codes import NO_COLUMN, low_column
from ..rules.feature_walk import features_ahead, next_feature, place_after, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import last_left_code, slots_for
from .batch import (
    CUT_FIELDS,
    Batch,
    Level,
    count_outputs,
    lookup_of,
    mark_pure,
    queued_node,
    terms_of,
    write_cut,
)
from .compiler import device
from .histogram import (
    add_rows,
    block_best,
    columns_at_once,
    count_planes,
    cumulate,
    is_settled,
    open_tile,
    room_for,
    score_tile,
)
from .parting import part_rows
from .ranges import (
    MOST_COLUMNS,
    RANGE_FIELDS,
    RANGE_WORDS,
    has_varied_targets,
    layout_of,
    measure_codes,
    range_at,
    role_among,
    scale_within,
    target_bounds,
)
from .runtime import kernel
from .threads import SCRATCH, as_cells, as_codes, as_words, block_number, block_size, thread_number

THREADS = 128


class BlockShape(NamedTuple):
    """The block that takes a node of up to `rows` rows, and the most shared memory for its histograms and its codes."""

    rows: int
    threads: int
    histogram_bytes: int
    stage_bytes: int


@device
def keep_entries(batch: Batch, at: int, size: int, shared: Array, room: int) -> Array:
    """The node's entries, copied to shared memory if they fit. They can be read after the next barrier."""
    row = thread_number()
    while row < choose(size <= room, size, 0):
        shared[row] = batch.rows[at + row]
        row += block_size()
    return shared if size <= room else batch.rows + at


@device
def measure_group(
    coded: CodedMatrix, batch: Batch, tree: int, column: int, span: Any, role: Any, ranges: Any, stage: Any
) -> tuple[int, Any]:
    """This thread's column, or that of its low bits if the rows agree in it, and its range. A hole is NO_COLUMN."""
    measuring, codes = column != NO_COLUMN, (0, 0, 0)
    while cuda.syncthreads_or(np.int32(measuring)) != 0:
        if measuring and role[1] == 0:
            for field in range(RANGE_FIELDS):
                ranges[np.uint32(role[0] * RANGE_FIELDS + field)] = 0
        cuda.syncthreads()
        if measuring:
            measure_codes(coded, batch, column, lookup_of(coded, tree, column), span, role, ranges, stage)
        cuda.syncthreads()
        if measuring:
            codes = range_at(ranges, role[0] * RANGE_FIELDS)
            measuring = codes[0] == codes[2] and low_column(coded, column) != NO_COLUMN
            column = choose(measuring, low_column(coded, column), column)
    return column, codes


@kernel(THREADS, resident_blocks=8)
def split_medium(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, size_class: int, bounds: Array, room: Any
) -> None:
    """A block owns a node, and tries its features a group at a time.

    `room` is its cells, and the start and size of its stage and of its copy of the entries.
    """
    shared = cuda.shared.array(0, np.int64)
    memory, staged = (as_words(shared), as_cells(shared)), as_codes(shared) + room[1]
    by_warp, ranges = cuda.shared.array(SCRATCH, np.int64), cuda.shared.array(RANGE_WORDS, np.int32)
    cut = cuda.shared.array(CUT_FIELDS, np.int32)
    number, tree, at, size, weight = queued_node(batch, level, size_class, block_number())
    span, first_bound = (
        (at, at + size, keep_entries(batch, at, size, memory[1] + room[3], room[4])),
        block_number() * 2 * growth.n_outputs,
    )
    for output in range(0 if is_classifier(growth.objective) else count_outputs(growth)):
        least, most = target_bounds(by_warp, growth, batch, output, at, at + size)
        if thread_number() == 0:
            bounds[first_bound + 2 * output], bounds[first_bound + 2 * output + 1] = least, most
    if thread_number() < CUT_FIELDS:
        cut[thread_number()] = 0
    cuda.syncthreads()
    scale = scale_within(growth, bounds, first_bound, weight)
    if scale == 0.0 or (is_classifier(growth.objective) and not has_varied_targets(growth, batch, at, size)):
        if thread_number() == 0:
            mark_pure(batch, level, number)
        return
    node, least, key = (
        (size, weight, scale, bounds, first_bound),
        least_score(growth, weight, scale),
        level.keys[number],
    )
    (place, step), n_slots = start_feature_walk(coded, key), slots_for(growth, size)
    best, n_drawn, n_found, winner_stage = (np.int32(NO_CUT), np.int32(0), np.int32(0)), 0, 0, (0, 0)
    while features_ahead(coded, growth, n_drawn, n_found, growth.max_features) > 0:
        n_ahead = features_ahead(coded, growth, n_drawn, n_found, growth.max_features)
        n_columns = columns_at_once(growth, room[0], n_slots, n_ahead)
        role, stride = role_among(n_columns), choose(size * n_columns <= room[2], n_columns, 0)
        column = next_feature(
            coded, batch.order, tree * coded.walk_length, place_after(coded, place, step, role[0]), step
        )[0]
        column = choose(role[1] < role[2] and column < coded.n_features, column, NO_COLUMN)
        stage = staged + role[0], stride
        column, codes = measure_group(coded, batch, tree, column, span, role, ranges, stage)
        varies, own, layout = codes[0] != codes[2], best, (np.int32(0), np.int32(0), np.int32(0), np.int32(0))
        if varies:
            layout = layout_of(coded, growth, key, size, column, codes)
        n_varying, first_plane, settled = cuda.syncthreads_count(np.int32(varies and role[1] == 0)), 0, varies
        while n_varying > 0 and first_plane < count_planes(growth):
            tile, n_used = open_tile(growth, memory, (room[0], n_slots), first_plane, n_columns, role[0])
            if varies:
                source = column, lookup_of(coded, tree, column), span, role, stage
                add_rows(coded, growth, batch, memory[0], tile, node, source, layout)
            cumulate(memory[1], by_warp, n_used)
            if varies:
                terms = terms_of(coded, growth, column, codes, size, least)
                scoring = 2 * (n_drawn + role[0]), terms, room[0]
                own = score_tile(growth, memory, tile, node, role, layout, scoring, own)
                settled = settled and is_settled(growth, memory[1], tile, node)
            first_plane = tile[1]
        if growth.accuracy > 0.0 and cuda.syncthreads_or(np.int32(settled)) != 0:
            return
        winner = block_best(by_warp, own)
        winner_stage = 0, 0
        if beats(winner, best):
            best, winner_stage = winner, ((winner[1] >> 1) - n_drawn, stride)
            if not beats(winner, own):
                limit = last_left_code(layout[0], layout[1], codes[1], own[2])
                write_cut(cut, 0, (column, codes[0], codes[1], limit, layout[2], own[1] & 1))
        place, n_drawn, n_found = place_after(coded, place, step, n_columns), n_drawn + n_columns, n_found + n_varying
    if not worth_splitting(best[0], least):
        return
    cuda.syncthreads()
    part_rows(
        coded, growth, batch, by_warp, (tree, at, size), span, cut, 0, (staged + winner_stage[0], winner_stage[1])
    )
    cuda.syncthreads()
    if thread_number() < CUT_FIELDS:
        level.cuts[number * CUT_FIELDS + thread_number()] = cut[thread_number()]
        level.is_split[number] = 1


def split_nodes(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, size_class: int, count: int, shape: BlockShape
) -> None:
    n_cells, cell_bytes = room_for(growth, slots_for(growth, shape.rows), shape.histogram_bytes)
    n_staged = min(shape.rows * min(growth.max_features, MOST_COLUMNS), shape.stage_bytes // 2)
    bounds, room = (
        cupy.empty(count * 2 * growth.n_outputs, np.int64),
        (n_cells, cell_bytes // 2 + 4 * shape.rows, n_staged, cell_bytes // 8, shape.rows),
    )
    split_medium(
        *(count, coded, growth, batch, level, size_class, bounds, room),
        threads=shape.threads,
        shared_bytes=cell_bytes + 8 * shape.rows + 2 * n_staged,
    )
