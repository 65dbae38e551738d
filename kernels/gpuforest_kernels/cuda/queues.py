"""From one level to the next: recording the splits that were found, and queueing their children by size."""

from typing import Any

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import (
    CHILD,
    FIELDS,
    FINE,
    KEY,
    ODD_DEPTH,
    PURE,
    SIZE,
    SMALL_NODE,
    START,
    TEST,
    WEIGHT,
    Array,
    CodedMatrix,
    GrowthParams,
)
from ..objectives.merit import may_split
from ..rules.codes import feature_of, stored_code
from ..rules.draws import LEFT, RIGHT, ROOT, draw, tree_key
from ..rules.feature_walk import shuffle_features
from ..rules.primitives import choose
from ..rules.splits import NO_CODE, describe_split, split_test, unseen_side
from .batch import (
    CHUNKS,
    COLUMN,
    CUT_FIELDS,
    FIRST_RIGHT,
    HIGH,
    LARGE,
    LAST_LEFT,
    LEFT_WEIGHT,
    LOW,
    MISSING_CODE,
    N_CLASSES,
    N_COUNTS,
    N_LEFT,
    NODES,
    SIDE,
    Batch,
    Level,
    mark_pure,
    position,
    row_in,
    targets_differ,
)
from .compiler import device
from .runtime import kernel
from .threads import atomically, grid_thread, thread_number

THREADS = 256
NOT_QUEUED = -1


def new_level(depth: int, first: int, capacity: int, class_rows: Array, chunk_rows: int, most_chunks: int) -> Level:
    return Level(
        *(depth, first, capacity, class_rows, chunk_rows),
        keys=cupy.empty(capacity, np.int64),
        queue=cupy.empty(N_CLASSES * capacity, np.int32),
        counts=cupy.zeros(N_COUNTS, np.int32),
        chunks=cupy.empty(2 * most_chunks, np.int32),
        cuts=cupy.zeros(capacity * CUT_FIELDS, np.int32),
        is_split=cupy.zeros(capacity, np.int32),
    )


@device
def start_node(growth: GrowthParams, batch: Batch, level: Level, claims: Any, node: int, facts: Any) -> int:
    """Record a new node as a leaf, which it stays unless it is split later. `facts` is its tree, key, start, size and
    weight. Returns its class and its place among the block's nodes of that class, in one number, or NOT_QUEUED.
    """
    (tree, key, start, size, weight), record = facts, (level.first + node) * FIELDS
    batch.records[record + START], batch.records[record + SIZE], batch.records[record + WEIGHT] = start, size, weight
    batch.records[record + CHILD] = 0
    batch.records[record + TEST] = (level.depth & ODD_DEPTH) | choose(size == 1, PURE, 0)
    batch.trees[level.first + node], level.keys[node] = tree, key
    if not may_split(growth, level.depth, size, weight):
        return NOT_QUEUED
    if size <= SMALL_NODE:
        # Found here, a pure node does not leave a thread idle while its warp splits the others.
        at, row = position(batch, level.depth, start), 1
        while row < size and not targets_differ(growth, batch, at, at + row):
            row += 1
        if row == size:
            mark_pure(batch, level, node)
            return NOT_QUEUED
    size_class = 0
    for other in range(LARGE):
        size_class += choose(size > level.class_rows[other], 1, 0)
    return np.int64(cuda.atomic.add(claims, np.int32(size_class), np.int32(1))) * N_CLASSES + size_class


@device
def clear_claims(claims: Any) -> None:
    if thread_number() < N_CLASSES:
        claims[thread_number()] = 0
    cuda.syncthreads()


@device
def settle_claims(level: Level, claims: Any) -> None:
    """Turn the block's count of each class into its first place in that queue, for one atomic a class."""
    cuda.syncthreads()
    if thread_number() < N_CLASSES and claims[thread_number()] > 0:
        claims[thread_number()] = cuda.atomic.add(atomically(level.counts), thread_number(), claims[thread_number()])
    cuda.syncthreads()


@device
def enqueue(batch: Batch, level: Level, claims: Any, node: int, claim: int) -> None:
    if claim == NOT_QUEUED:
        return
    size_class = claim & (N_CLASSES - 1)
    index = claims[size_class] + claim // N_CLASSES
    level.queue[size_class * level.capacity + index] = node
    if size_class == LARGE:
        n_chunks = (batch.records[(level.first + node) * FIELDS + SIZE] - 1) // level.chunk_rows + 1
        first = np.int64(cuda.atomic.add(atomically(level.counts), CHUNKS, np.int32(n_chunks)))
        for chunk in range(n_chunks):
            level.chunks[2 * (first + chunk)], level.chunks[2 * (first + chunk) + 1] = index, chunk


@kernel(32)
def queue_roots(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, ends: Array, weights: Array, first_tree: int
) -> None:
    """A thread owns a tree, whose features it shuffles. Each tree's rows end at its entry of `ends`."""
    claims, tree, claim = cuda.shared.array(N_CLASSES, np.int32), grid_thread(), NOT_QUEUED
    clear_claims(claims)
    if tree < level.capacity:
        shuffle_features(coded, growth.seed, first_tree + tree, batch.order, tree * coded.walk_length)
        key, start = tree_key(growth.seed, first_tree + tree, ROOT), np.int64(ends[tree - 1]) if tree > 0 else 0
        claim = start_node(growth, batch, level, claims, tree, (tree, key, start, ends[tree] - start, weights[tree]))
        level.counts[NODES] = level.capacity
    settle_claims(level, claims)
    enqueue(batch, level, claims, tree, claim)


@device
def record_split(coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, node: int, child: int) -> None:
    record, cut, key = (level.first + node) * FIELDS, node * CUT_FIELDS, level.keys[node]
    column, at = np.int64(level.cuts[cut + COLUMN]), position(batch, level.depth, batch.records[record + START])
    shared = stored_code(coded, feature_of(coded, column), row_in(batch.rows[at]))
    span = np.int64(level.cuts[cut + LOW]), np.int64(level.cuts[cut + HIGH])
    gap = np.int64(level.cuts[cut + LAST_LEFT]), NO_CODE - np.int64(level.cuts[cut + FIRST_RIGHT])
    stored, threshold = describe_split(coded, growth, key, column, shared, span, gap)
    test = split_test(column, level.cuts[cut + MISSING_CODE] >= 0, level.cuts[cut + SIDE] != 0)
    test |= unseen_side(key, np.int64(level.cuts[cut + LEFT_WEIGHT]), np.int64(batch.records[record + WEIGHT]))
    if stored < 0:
        stored, test = np.int64(cuda.atomic.add(atomically(batch.n_fine), 0, np.int32(1))), test | FINE
        batch.fine_thresholds[stored] = threshold
    batch.records[record + KEY], batch.records[record + CHILD], batch.records[record + TEST] = stored, child, test


@kernel(THREADS)
def close_level(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, below: Level, n_splits: Array, count: int
) -> None:
    """A thread owns one of the level's `count` nodes. `n_splits` is the running sum of `level.is_split`."""
    claims, node = cuda.shared.array(N_CLASSES, np.int32), grid_thread()
    clear_claims(claims)
    child, left_claim, right_claim = 0, NOT_QUEUED, NOT_QUEUED
    if node == count - 1:
        below.counts[NODES] = 2 * n_splits[node]
    if node < count and level.is_split[node] != 0:
        child, record, key = 2 * (n_splits[node] - 1), (level.first + node) * FIELDS, level.keys[node]
        record_split(coded, growth, batch, level, node, below.first + child)
        tree, start = np.int64(batch.trees[level.first + node]), np.int64(batch.records[record + START])
        size, weight = (
            np.int64(level.cuts[node * CUT_FIELDS + N_LEFT]),
            np.int64(level.cuts[node * CUT_FIELDS + LEFT_WEIGHT]),
        )
        left_claim = start_node(growth, batch, below, claims, child, (tree, draw(key, LEFT), start, size, weight))
        start, size, weight = start + size, batch.records[record + SIZE] - size, batch.records[record + WEIGHT] - weight
        right_claim = start_node(growth, batch, below, claims, child + 1, (tree, draw(key, RIGHT), start, size, weight))
    settle_claims(below, claims)
    enqueue(batch, below, claims, child, left_claim)
    enqueue(batch, below, claims, child + 1, right_claim)


def level_below(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    level: Level,
    counts: list[int],
    sizes: tuple[Array, int, int],
) -> Level:
    """Once the level's nodes are split. `counts` is its counters, and `sizes` the last arguments of `new_level`."""
    below = new_level(level.depth + 1, level.first + counts[NODES], 2 * sum(counts[:N_CLASSES]), *sizes)
    n_splits = cupy.cumsum(level.is_split, dtype=np.int32)
    close_level.over(counts[NODES], coded, growth, batch, level, below, n_splits, counts[NODES])
    return below
