"""Splitting nodes whose rows are shared out over many blocks, a chunk each. Each step is one launch for them all."""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import MAX_SLOTS, Array, CodedMatrix, GrowthParams
from ..objectives.base import is_classifier
from ..objectives.merit import NO_CUT, beats, least_score, worth_splitting
from ..rules.codes import NO_COLUMN, low_column
from ..rules.feature_walk import features_ahead, next_feature, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import last_left_code, slots_for
from .batch import (
    CUT_FIELDS,
    LARGE,
    Batch,
    Level,
    code_at,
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
    count_extra_planes,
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
from .threads import (
    HUGE,
    SCRATCH,
    WARP,
    as_cells,
    as_words,
    atomically,
    block_number,
    quotient,
    raise_to,
    thread_number,
)

THREADS = 256
PICKING_THREADS = SCORING_THREADS = 64
HISTOGRAM_BYTES = 40 * 1024


class LargeNodes(NamedTuple):
    n_cells: int
    group: int  # the columns whose histograms a block holds at once
    bounds: Array  # int64 (nodes, outputs, 2), as `target_bounds` gives them
    n_columns: Array  # int32 (nodes,): how many each tries
    columns: Array  # int32 (nodes, max_features)
    ranges: Array  # int32 (nodes, max_features, RANGE_FIELDS)
    sums: Array  # int64 (nodes, max_features, planes, slots)
    winners: Array  # int32 (nodes,): the place of the cut's column among the node's
    n_staged: int  # max_features, or 0 if the codes are gathered again for each pass
    staged: Array  # uint16 (chunks, chunk_rows, n_staged)


def bytes_per_node(growth: GrowthParams) -> int:
    return 8 * growth.max_features * (count_extra_planes(growth) + count_planes(growth)) * slots_for(growth, MAX_SLOTS)


def count_staged(growth: GrowthParams) -> int:
    return growth.max_features if growth.max_features <= MOST_COLUMNS else 0


@device
def stage_of(level: Level, nodes: LargeNodes, chunk: int, place: int) -> Any:
    """For the node's column at this place."""
    return nodes.staged + (chunk * level.chunk_rows * nodes.n_staged + place), nodes.n_staged


@device
def chunk_of(batch: Batch, level: Level, chunk: int) -> tuple[int, Any, Any]:
    """The place of the chunk's node in the queue, that node as `queued_node` gives it, and the chunk's span."""
    index = np.int64(level.chunks[2 * chunk])
    node = queued_node(batch, level, LARGE, index)
    first = node[2] + level.chunks[2 * chunk + 1] * level.chunk_rows
    return index, node, (first, min(first + level.chunk_rows, node[2] + node[3]), batch.rows + first)


@device
def chunk_and_columns(growth: GrowthParams, level: Level, nodes: LargeNodes, group: int) -> tuple[int, int, int]:
    """This block's chunk, and the first and the number of its columns. A chunk's blocks run together, sharing rows."""
    n_groups = quotient(growth.max_features + group - 1, group)
    chunk = quotient(block_number(), n_groups)
    index, first = np.int64(level.chunks[2 * chunk]), (block_number() - chunk * n_groups) * group
    return chunk, index * growth.max_features + first, min(nodes.n_columns[index] - first, group)


@kernel(THREADS)
def bound_large_targets(growth: GrowthParams, batch: Batch, level: Level, nodes: LargeNodes) -> None:
    """A block owns a chunk; a thread every 256th row."""
    by_warp = cuda.shared.array(SCRATCH, np.int64)
    index, _, span = chunk_of(batch, level, block_number())
    for output in range(count_outputs(growth)):
        least, most = target_bounds(by_warp, growth, batch, output, span[0], span[1])
        if thread_number() == 0:
            raise_to(atomically(nodes.bounds), 2 * (index * growth.n_outputs + output), least)
            raise_to(atomically(nodes.bounds), 2 * (index * growth.n_outputs + output) + 1, most)


@device
def column_varies(coded: CodedMatrix, batch: Batch, tree: int, column: int, at: int, size: int) -> bool:
    """The stretches double, so that a column that varies costs one load and a constant one few barriers."""
    lookup = lookup_of(coded, tree, column)
    first_code, done, stretch, varies = code_at(coded, batch, column, lookup, batch.rows[at]), 0, WARP, False
    while done < size and not varies:
        differences = 0
        for row in range(done + thread_number(), min(done + stretch, size), PICKING_THREADS):
            differences |= code_at(coded, batch, column, lookup, batch.rows[at + row]) ^ first_code
        varies = cuda.syncthreads_or(np.int32(differences)) != 0
        done, stretch = done + stretch, 2 * stretch
    return varies


@kernel(PICKING_THREADS)
def pick_large_columns(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, nodes: LargeNodes) -> None:
    """A block owns a node, and reads each feature until it sees two codes."""
    index = block_number()
    number, tree, at, size, _ = queued_node(batch, level, LARGE, index)
    pure = not has_varied_targets(growth, batch, at, size)
    (place, step), n_drawn, n_found = start_feature_walk(coded, level.keys[number]), 0, 0
    while not pure and features_ahead(coded, growth, n_drawn, n_found, growth.max_features) > 0:
        column, place = next_feature(coded, batch.order, tree * coded.walk_length, place, step)
        column, n_drawn = choose(column < coded.n_features, column, NO_COLUMN), n_drawn + 1
        while column != NO_COLUMN and not column_varies(coded, batch, tree, column, at, size):
            column = low_column(coded, column)
        if column != NO_COLUMN:
            nodes.columns[index * growth.max_features + n_found] = column
            n_found += 1
    if thread_number() == 0:
        nodes.n_columns[index] = n_found
        if pure:
            mark_pure(batch, level, number)


@kernel(THREADS, resident_blocks=4)
def measure_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, nodes: LargeNodes) -> None:
    """A block owns up to 32 columns of a chunk."""
    ranges = cuda.shared.array(RANGE_WORDS, np.int32)
    chunk, first, n_columns = chunk_and_columns(growth, level, nodes, MOST_COLUMNS)
    if n_columns <= 0:
        return
    (_, node, span), role = chunk_of(batch, level, chunk), role_among(n_columns)
    if thread_number() < RANGE_WORDS:
        ranges[thread_number()] = 0
    cuda.syncthreads()
    if role[1] < role[2]:
        column = np.int64(nodes.columns[first + role[0]])
        measure_codes(
            coded,
            batch,
            column,
            lookup_of(coded, node[1], column),
            span,
            role,
            ranges,
            stage_of(level, nodes, chunk, role[0]),
        )
    cuda.syncthreads()
    if thread_number() < n_columns * RANGE_FIELDS:
        raise_to(atomically(nodes.ranges), first * RANGE_FIELDS + thread_number(), ranges[thread_number()])


@device
def exchange_tile(
    growth: GrowthParams, memory: Any, tile: Any, role: Any, sums: Array, pick: int, outward: bool
) -> None:
    """Add the tile to the node's sums in global memory, or load it from them."""
    (first_plane, end_plane, n_slots, first_cell), n_extra = tile, count_extra_planes(growth)
    first, n_extra_cells = pick * (n_extra + count_planes(growth)) * n_slots, n_extra * n_slots
    # Every tile has the extra planes, and only the first adds them.
    start = choose(outward and first_plane > 0, n_extra_cells, 0)
    for cell in range(start + role[1], n_extra_cells + (end_plane - first_plane) * n_slots, role[2]):
        place = first + cell + choose(cell < n_extra_cells, 0, first_plane * n_slots)
        if not outward:
            memory[1][first_cell + cell] = sums[place]
        elif memory[1][first_cell + cell] != 0:
            cuda.atomic.add(atomically(sums), place, memory[1][first_cell + cell])


@device
def large_node(growth: GrowthParams, nodes: LargeNodes, index: int, size: int, weight: int) -> Any:
    first_bound = 2 * index * growth.n_outputs
    return size, weight, scale_within(growth, nodes.bounds, first_bound, weight), nodes.bounds, first_bound


@kernel(THREADS, resident_blocks=4)
def sum_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, nodes: LargeNodes) -> None:
    """A block owns a group of columns of a chunk."""
    shared = cuda.shared.array(0, np.int64)
    memory = as_words(shared), as_cells(shared)
    chunk, first, n_columns = chunk_and_columns(growth, level, nodes, nodes.group)
    if n_columns <= 0:
        return
    (index, (number, tree, _, size, weight), span), role = chunk_of(batch, level, chunk), role_among(n_columns)
    node, pick, first_plane = large_node(growth, nodes, index, size, weight), first + role[0], 0
    column = np.int64(nodes.columns[pick])
    layout = layout_of(coded, growth, level.keys[number], size, column, range_at(nodes.ranges, pick * RANGE_FIELDS))
    while first_plane < count_planes(growth):
        tile, _ = open_tile(
            growth, memory, (nodes.n_cells, slots_for(growth, MAX_SLOTS)), first_plane, n_columns, role[0]
        )
        if role[1] < role[2]:
            source = (
                column,
                lookup_of(coded, tree, column),
                span,
                role,
                stage_of(level, nodes, chunk, pick - index * growth.max_features),
            )
            add_rows(coded, growth, batch, memory[0], tile, node, source, layout)
        cuda.syncthreads()
        if role[1] < role[2]:
            exchange_tile(growth, memory, tile, role, nodes.sums, pick, True)
        first_plane = tile[1]


@kernel(SCORING_THREADS)
def score_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, nodes: LargeNodes) -> None:
    """A block owns a node, and scores its columns a group at a time."""
    shared = cuda.shared.array(0, np.int64)
    memory, index = (as_words(shared), as_cells(shared)), block_number()
    by_warp = cuda.shared.array(SCRATCH, np.int64)
    number, _, _, size, weight = queued_node(batch, level, LARGE, index)
    node, room = large_node(growth, nodes, index, size, weight), (nodes.n_cells, slots_for(growth, MAX_SLOTS))
    best, least, settled = (np.int32(NO_CUT), np.int32(0), np.int32(0)), least_score(growth, weight, node[2]), True
    for first in range(0, np.int64(nodes.n_columns[index]), nodes.group):
        n_columns = min(nodes.n_columns[index] - first, nodes.group)
        role, own, first_plane = role_among(n_columns), best, 0
        pick = index * growth.max_features + first + role[0]
        column, codes = np.int64(nodes.columns[pick]), range_at(nodes.ranges, pick * RANGE_FIELDS)
        layout = layout_of(coded, growth, level.keys[number], size, column, codes)
        while first_plane < count_planes(growth):
            tile, n_used = open_tile(growth, memory, room, first_plane, n_columns, role[0])
            if role[1] < role[2]:
                exchange_tile(growth, memory, tile, role, nodes.sums, pick, False)
            cumulate(memory[1], by_warp, n_used)
            if role[1] < role[2]:
                terms = terms_of(coded, growth, column, codes, size, least)
                scoring = 2 * (first + role[0]), terms, room[0]
                own = score_tile(growth, memory, tile, node, role, layout, scoring, own)
            settled, first_plane = settled and is_settled(growth, memory[1], tile, node), tile[1]
        winner = block_best(by_warp, own)
        if beats(winner, best) and not beats(winner, own):
            limit = last_left_code(layout[0], layout[1], codes[1], own[2])
            write_cut(level.cuts, number * CUT_FIELDS, (column, codes[0], codes[1], limit, layout[2], own[1] & 1))
            nodes.winners[index] = first + role[0]
        best = winner
    if thread_number() == 0 and not settled and worth_splitting(best[0], least):
        level.is_split[number] = 1


@kernel(THREADS, resident_blocks=4)
def part_large(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, nodes: LargeNodes) -> None:
    """A block owns a chunk."""
    by_warp = cuda.shared.array(SCRATCH, np.int64)
    index, (number, tree, at, size, _), span = chunk_of(batch, level, block_number())
    if level.is_split[number] != 0:
        cuts, stage = atomically(level.cuts), stage_of(level, nodes, block_number(), nodes.winners[index])
        part_rows(coded, growth, batch, by_warp, (tree, at, size), span, cuts, number * CUT_FIELDS, stage)


def split_nodes(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, count: int, n_chunks: int
) -> None:
    n_slots = slots_for(growth, MAX_SLOTS)
    n_cells, shared_bytes = room_for(growth, n_slots, HISTOGRAM_BYTES)
    nodes = LargeNodes(
        n_cells=n_cells,
        group=int(columns_at_once(growth, n_cells, n_slots, growth.max_features)),
        bounds=cupy.full(count * 2 * growth.n_outputs, -HUGE, np.int64),
        n_columns=cupy.empty(count, np.int32),
        columns=cupy.empty(count * growth.max_features, np.int32),
        ranges=cupy.zeros(count * growth.max_features * RANGE_FIELDS, np.int32),
        sums=cupy.zeros(count * bytes_per_node(growth) // 8, np.int64),
        winners=cupy.empty(count, np.int32),
        n_staged=count_staged(growth),
        staged=cupy.empty(n_chunks * level.chunk_rows * count_staged(growth), np.uint16),
    )
    job = coded, growth, batch, level
    bound_large_targets(0 if is_classifier(growth.objective) else n_chunks, growth, batch, level, nodes)
    pick_large_columns(count, *job, nodes)
    measure_large(n_chunks * -(-growth.max_features // MOST_COLUMNS), *job, nodes)
    sum_large(n_chunks * -(-growth.max_features // nodes.group), *job, nodes, shared_bytes=shared_bytes)
    score_large(count, *job, nodes, shared_bytes=shared_bytes)
    part_large(n_chunks, *job, nodes)
