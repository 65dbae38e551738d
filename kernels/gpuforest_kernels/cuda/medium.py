"""Splitting nodes that one warp or one block can take whole."""

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, CodedMatrix, GrowthParams
from ..objectives.merit import NO_CUT, least_score, level_discount, worth_splitting
from ..rules.codes import NO_COLUMN, low_column
from ..rules.feature_walk import features_wanted, search_goes_on, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import last_left_code
from . import histogram as steps
from .batch import WARP_SIZED, Batch, Queues, enqueue_children, mark_pure, queued_node, record_split
from .runtime import kernel
from .threads import WARP, block_number, thread_number

THREADS = 256
WARPS = THREADS // WARP
# Words of histogram, and codes kept between the passes, for a warp and for a block. A warp's share lets 16 blocks
# live on one multiprocessor.
WARP_TILE, WARP_STAGED = 2048, 512
BLOCK_TILE, BLOCK_STAGED = 6144, 8192


@kernel(THREADS, resident_blocks=2)
def split_medium(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    level: Queues,
    below: Queues,
    size_class: int,
    bounds: Array,
    n_tile_words: int,
    n_staged: int,
) -> None:
    """A block owns a node, and tries its features in turn. A thread owns every so many rows, and then slots."""
    shared, staged = cuda.shared.array(0, np.int32), cuda.shared.array(0, np.uint16)
    tallies, by_warp = cuda.shared.array(steps.TALLIES, np.int32), cuda.shared.array(WARPS, np.int64)
    tree, node, key, at, size, weight = queued_node(batch, level, size_class, block_number())
    rows, first_bound = (tree, at, at + size), block_number() * 2 * growth.n_outputs
    for output in range(growth.n_outputs):
        least, most = steps.target_bounds(by_warp, batch, output, at, at + size)
        if thread_number() == 0:
            bounds[first_bound + 2 * output] = least
            bounds[first_bound + 2 * output + 1] = most
    if thread_number() < steps.TALLIES:
        tallies[thread_number()] = 0
    cuda.syncthreads()
    scale = steps.node_scale(batch, growth, bounds, first_bound, weight)
    if scale == 0.0:
        if thread_number() == 0:
            mark_pure(batch, tree, node, level.depth)
        return
    fixed = steps.fixed_point(first_bound, scale, size, weight)
    stage_at = choose(size <= n_staged, 2 * (steps.TILE + n_tile_words), 0)

    best_merit, cut = NO_CUT, (0, 0, 0, 0, 0, 0)
    place, step = start_feature_walk(coded, key)
    n_drawn, n_found, refined, least_merit = 0, 0, NO_COLUMN, least_score(growth, weight, scale)
    while refined != NO_COLUMN or search_goes_on(coded, growth, n_drawn, n_found, features_wanted(growth, size)):
        feature, refined = refined, NO_COLUMN
        if feature == NO_COLUMN:
            feature = np.int64(batch.order[tree * coded.walk_length + place])
            place += step - choose(place + step >= coded.walk_length, coded.walk_length, 0)
            n_drawn += 1
            if feature == coded.n_features:
                continue
        low, high_and_missing = steps.code_bounds(by_warp, coded, batch, tree, feature, at, at + size, staged, stage_at)
        if not steps.varies(coded, feature, low, high_and_missing):
            refined = low_column(coded, feature)
            continue
        n_found += 1
        layout = steps.layout_of(coded, growth, key, size, feature, low, high_and_missing)
        n_slots, end_channel, settled = steps.slot_count(layout), 0, True
        while end_channel < growth.n_channels:
            channels = end_channel, steps.tile_end(batch, growth, end_channel, n_slots, n_tile_words)
            steps.clear_tile(batch, shared, channels, n_slots)
            steps.add_rows(coded, growth, batch, shared, staged, stage_at, rows, layout, channels, bounds, fixed)
            steps.cumulate_tile(growth, batch, shared, channels, n_slots, fixed[2])
            steps.score_tile(growth, batch, shared, layout, channels, weight)
            settled = settled and steps.tile_settled(growth, shared, channels, n_slots, bounds, fixed, weight)
            end_channel = channels[1]
        if settled:
            return
        terms = level_discount(coded, growth, feature, level.depth, size), least_merit
        merit, side, slot = steps.best_cut(by_warp, growth, shared, layout, weight, size, terms)
        if merit > best_merit:
            high = high_and_missing >> 1
            best_merit, cut = (
                merit,
                (feature, low, high, last_left_code(layout[1], layout[2], high, slot), layout[3], side),
            )
    if not worth_splitting(best_merit, least_merit):
        return

    steps.part_rows(coded, growth, batch, rows, at, size, cut, tallies, 0)
    cuda.syncthreads()
    if thread_number() == 0:
        child = record_split(coded, growth, batch, tree, node, level.depth, key, cut, steps.sides_of(tallies, 0))
        enqueue_children(batch, growth, below, tree, child, key)


def split_nodes(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, below: Queues, size_class: int, count: int
) -> None:
    threads, tile, n_staged = (
        (WARP, WARP_TILE, WARP_STAGED) if size_class == WARP_SIZED else (THREADS, BLOCK_TILE, BLOCK_STAGED)
    )
    n_tile_words = steps.tile_words(growth, batch.regression, tile)
    bounds = cupy.empty(count * 2 * growth.n_outputs, np.int64)
    split_medium(
        *(count, coded, growth, batch, level, below, size_class, bounds, n_tile_words, n_staged),
        threads=threads,
        shared_bytes=4 * (steps.TILE + n_tile_words) + 2 * n_staged,
    )
