"""Ordering the levels of categorical columns on a GPU. `rules/levels.py` explains the order."""

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, CodedMatrix, GrowthParams
from ..objectives.base import is_classifier
from ..rules.codes import stored_code
from ..rules.draws import draw
from ..rules.levels import (
    BLUR,
    LAST_POSITION,
    LEVEL_BITS,
    N_SUMS,
    POSITION_BITS,
    PROJECTION,
    SQUARED_TARGET_SUM,
    SQUARED_WEIGHT_SUM,
    TARGET_SUM,
    WEIGHT_SUM,
    column_mean,
    column_trust,
    level_parts,
    level_sort_key,
    order_key,
    projected,
    quantised,
    rank_of,
)
from ..rules.primitives import bit_length, float64_from_bits, float_bits
from .batch import sortable
from .compiler import device
from .runtime import kernel
from .threads import HUGE, WARP, atomically, block_number, grid_thread, lane_number, thread_number, warp_max, warp_sum

THREADS = 256
# Rows that one block takes.
SPAN = 16 * THREADS
# A column with at most this many codes is summed in shared memory, in as many copies as fit, so few threads collide.
SHARED_CELLS = 512
# The compiler reserves shared memory only for a size that is a plain name, not an expression.
SHARED_SUMS = N_SUMS * SHARED_CELLS
FEATURE_SHIFT = LEVEL_BITS + POSITION_BITS


@device
def projection_of(growth: GrowthParams, key: int, targets: Array, n_rows: int, row: int) -> float:
    total = 0.0
    for output in range(growth.n_outputs):
        total += projected(key, is_classifier(growth.objective), output, targets[output * n_rows + row])
    return total


@device
def block_rows(n_rows: int) -> tuple[int, int, int]:
    """The block's tree within the batch, and the first and end of its rows."""
    blocks_per_tree = (n_rows + SPAN - 1) // SPAN
    index = block_number() // blocks_per_tree
    first = (block_number() - index * blocks_per_tree) * SPAN
    return index, first, min(first + SPAN, n_rows)


@kernel(THREADS)
def bound_projections(
    growth: GrowthParams, first_tree: int, bag: Array, targets: Array, n_rows: int, bounds: Array
) -> None:
    """A block owns a span of one tree's rows, and a thread every 256th.

    `bounds` is (trees, 2): the highest projection and the negated lowest, as sortable integers.
    """
    index, first, end = block_rows(n_rows)
    key = order_key(growth.seed, first_tree + index, PROJECTION)
    highest = negated_lowest = -HUGE
    for row in range(first + thread_number(), end, THREADS):
        if bag[index * n_rows + row] > 0:
            value = sortable(float_bits(projection_of(growth, key, targets, n_rows, row)))
            highest, negated_lowest = max(highest, value), max(negated_lowest, -value)
    highest, negated_lowest = warp_max(highest), warp_max(negated_lowest)
    if lane_number() == 0:
        cuda.atomic.max(atomically(bounds), 2 * index, highest)
        cuda.atomic.max(atomically(bounds), 2 * index + 1, negated_lowest)


@device
def add_row(sums: Array, first: int, stride: int, weight: int, quantum: int) -> None:
    if weight > 0:
        cuda.atomic.add(sums, first + WEIGHT_SUM * stride, weight)
        cuda.atomic.add(sums, first + SQUARED_WEIGHT_SUM * stride, weight * weight)
        cuda.atomic.add(sums, first + TARGET_SUM * stride, weight * quantum)
        cuda.atomic.add(sums, first + SQUARED_TARGET_SUM * stride, weight * quantum * quantum)


@device
def add_copies(cells: Array, n_codes: int, copy_bits: int, sums: Array, first: int) -> None:
    """Move a column's sums from shared memory, which is left zero, to `sums[first:]`."""
    for entry in range(thread_number(), N_SUMS * n_codes, THREADS):
        first_cell, total = (entry % N_SUMS) * SHARED_CELLS + (entry // N_SUMS << copy_bits), 0
        for cell in range(first_cell, first_cell + (1 << copy_bits)):
            total += cells[cell]
            cells[cell] = 0
        if total != 0:
            cuda.atomic.add(atomically(sums), first + entry, total)


@kernel(THREADS)
def sum_levels(
    coded: CodedMatrix,
    growth: GrowthParams,
    first_tree: int,
    bag: Array,
    targets: Array,
    n_rows: int,
    bounds: Array,
    sums: Array,
) -> None:
    """A block owns a span of one tree's rows, and a thread every 256th. `sums` is (trees, n_ranks, N_SUMS)."""
    quanta, cells = cuda.shared.array(SPAN, np.int32), cuda.shared.array(SHARED_SUMS, np.int64)
    index, first, end = block_rows(n_rows)
    key = order_key(growth.seed, first_tree + index, PROJECTION)
    lowest, highest = (
        float64_from_bits(sortable(-bounds[2 * index + 1])),
        float64_from_bits(sortable(bounds[2 * index])),
    )
    for row in range(first + thread_number(), end, THREADS):
        quantum = 0
        if bag[index * n_rows + row] > 0:
            quantum = quantised(projection_of(growth, key, targets, n_rows, row), lowest, highest)
        quanta[row - first] = quantum
    for cell in range(thread_number(), SHARED_SUMS, THREADS):
        cells[cell] = 0
    for feature in range(growth.n_features):
        if coded.level_start[feature] < 0:
            continue
        n_codes, column = (
            np.int64(coded.n_codes[feature]),
            N_SUMS * (index * coded.n_ranks + coded.level_start[feature]),
        )
        copy_bits = min(bit_length(SHARED_CELLS // n_codes), bit_length(WARP)) - 1
        cuda.syncthreads()
        for row in range(first + thread_number(), end, THREADS):
            code, weight = stored_code(coded, feature, row), np.int64(bag[index * n_rows + row])
            if n_codes > SHARED_CELLS:
                add_row(atomically(sums), column + N_SUMS * code, 1, weight, np.int64(quanta[row - first]))
            else:
                own = code << copy_bits | thread_number() & ((1 << copy_bits) - 1)
                add_row(cells, own, SHARED_CELLS, weight, np.int64(quanta[row - first]))
        cuda.syncthreads()
        if n_codes <= SHARED_CELLS:
            add_copies(cells, n_codes, copy_bits, sums, column)


@kernel(WARP)
def write_sort_keys(
    coded: CodedMatrix, growth: GrowthParams, first_tree: int, features: Array, n_columns: int, sums: Array, keys: Array
) -> None:
    """A warp owns one categorical column of one tree, and a lane every 32nd level."""
    index = block_number() // n_columns
    feature = features[block_number() - index * n_columns]
    first, n_levels = index * coded.n_ranks + coded.level_start[feature], np.int64(coded.missing_code[feature])
    weight = quanta = squared_quanta = between = by_chance = 0
    for at in range(N_SUMS * (first + lane_number()), N_SUMS * (first + n_levels), N_SUMS * WARP):
        weight += sums[at + WEIGHT_SUM]
        quanta += sums[at + TARGET_SUM]
        squared_quanta += sums[at + SQUARED_TARGET_SUM]
    weight = warp_sum(weight)
    mean = column_mean(weight, warp_sum(quanta))
    for at in range(N_SUMS * (first + lane_number()), N_SUMS * (first + n_levels), N_SUMS * WARP):
        parts = level_parts(sums[at + WEIGHT_SUM], sums[at + SQUARED_WEIGHT_SUM], sums[at + TARGET_SUM], mean)
        between, by_chance = between + parts[0], by_chance + parts[1]
    explained, blurred = column_trust(
        n_levels, weight, mean, warp_sum(squared_quanta), warp_sum(between), warp_sum(by_chance)
    )
    key = draw(order_key(growth.seed, first_tree + index, BLUR), feature)
    for level in range(lane_number(), np.int64(coded.n_codes[feature]), WARP):
        at = N_SUMS * (first + level)
        sort_key = LAST_POSITION << LEVEL_BITS | level
        if level < n_levels:
            sort_key = level_sort_key(
                key,
                level,
                sums[at + WEIGHT_SUM],
                sums[at + SQUARED_WEIGHT_SUM],
                sums[at + TARGET_SUM],
                mean,
                explained,
                blurred,
            )
        keys[first + level] = feature << FEATURE_SHIFT | sort_key


@kernel(THREADS)
def write_ranks(coded: CodedMatrix, sorted_keys: Array, count: int, ranks: Array) -> None:
    """A thread owns one sorted key."""
    place = grid_thread()
    if place < count:
        key = sorted_keys[place]
        first = place - place % coded.n_ranks + coded.level_start[key >> FEATURE_SHIFT]
        ranks[first + (key & ((1 << LEVEL_BITS) - 1))] = rank_of(
            key, place - first, np.int64(coded.missing_code[key >> FEATURE_SHIFT])
        )


def level_ranks(coded: CodedMatrix, targets: Array, bags: Array, growth: GrowthParams, numbers: range) -> Array:
    """uint16 (trees, n_ranks), flat: the rank of each level in each of these trees. The missing code keeps its own."""
    ranks = cupy.empty(len(numbers) * coded.n_ranks, np.uint16)
    if coded.n_ranks == 0:
        return ranks
    rows = bags, targets, bags.shape[1]
    blocks = len(numbers) * -(-bags.shape[1] // SPAN)
    bounds, sums = cupy.full(2 * len(numbers), -HUGE, np.int64), cupy.zeros(N_SUMS * len(ranks), np.int64)
    bound_projections(blocks, growth, numbers.start, *rows, bounds)
    sum_levels(blocks, coded, growth, numbers.start, *rows, bounds, sums)
    features, keys = cupy.flatnonzero(coded.level_start >= 0), cupy.empty((len(numbers), coded.n_ranks), np.int64)
    write_sort_keys(len(numbers) * len(features), coded, growth, numbers.start, features, len(features), sums, keys)
    # The sort's scratch takes this memory's place.
    del sums
    keys.sort()
    write_ranks.over(len(ranks), coded, keys, len(ranks), ranks)
    return ranks
