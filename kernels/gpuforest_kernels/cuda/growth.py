"""Growing trees on a GPU: a batch at a time, level by level. The host reads five counters a level and nothing else."""

from collections.abc import Iterator

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import FIELDS, Array, CodedMatrix, GrownTrees, GrowthParams, Sampling
from ..rules.draws import ROOT, tree_key
from ..rules.feature_walk import shuffle_features
from ..rules.primitives import float_bits
from . import large, medium
from .bagging import bags
from .batch import (
    BLOCK_SIZED,
    CHUNKS,
    ENTRY_FIELDS,
    LARGE,
    N_CLASSES,
    SMALL,
    WARP_SIZED,
    Batch,
    Queues,
    enqueue,
    sortable,
    start_node,
)
from .finish import finish_trees
from .levels import level_ranks
from .runtime import bundle_to_device, free_bytes, kernel
from .small import finish_small
from .threads import atomically, block_number, claim_places, grid_thread, lane_number, thread_number, warp_sum

THREADS = 256
# The largest nodes that a warp and a block split, and a block's part of a larger one. They change no result.
WARP_ROWS = 512
BLOCK_ROWS = 8192
CHUNK_ROWS = 4096
# A large node's histograms may take this much for each of its rows. Smaller nodes go to one block, which keeps none.
HISTOGRAM_BYTES_PER_ROW = 32
# A batch is kept to about a second of work, so that the progress bar moves.
MOST_BATCH_ROWS = 1 << 28
MEMORY_SHARE = 0.8


@kernel(THREADS)
def fill_roots(
    growth: GrowthParams, batch: Batch, bag: Array, targets: Array, n_rows: int, blocks_per_tree: int, tallies: Array
) -> None:
    """A block owns 256 rows of one tree, and a thread one. `tallies` is (trees, 2): each root's size and weight."""
    tree = block_number() // blocks_per_tree
    row = (block_number() - tree * blocks_per_tree) * THREADS + thread_number()
    weight = bag[tree * n_rows + row] if row < n_rows else np.int32(0)
    at = tree * batch.row_capacity + claim_places(atomically(tallies), 2 * tree, weight > 0)
    warp_weight = warp_sum(weight)
    if lane_number() == 0:
        cuda.atomic.add(atomically(tallies), 2 * tree + 1, np.int32(warp_weight))
    if weight > 0:
        batch.rows[at], batch.weights[at] = row, weight
        for output in range(growth.n_outputs):
            target = targets[output * n_rows + row]
            stored = sortable(float_bits(np.float64(target))) if batch.regression else np.int64(target)
            batch.targets[output * 2 * batch.buffer_length + at] = stored


@kernel(32)
def queue_roots(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Queues, tallies: Array, first_tree: int
) -> None:
    """A thread owns a tree, whose features it shuffles."""
    tree = grid_thread()
    if tree < level.capacity:
        shuffle_features(coded, growth.seed, first_tree + tree, batch.order, tree * coded.walk_length)
        batch.n_nodes[tree] = 1
        start_node(batch, tree, 0, 0, np.int64(tallies[2 * tree]), np.int64(tallies[2 * tree + 1]), 0)
        enqueue(batch, growth, level, tree, 0, tree_key(growth.seed, first_tree + tree, ROOT))


def _new_queues(growth: GrowthParams, depth: int, capacity: int) -> Queues:
    return Queues(
        depth=depth,
        capacity=capacity,
        warp_rows=WARP_ROWS,
        block_rows=max(BLOCK_ROWS, large.bytes_per_node(growth) // HISTOGRAM_BYTES_PER_ROW),
        chunk_rows=CHUNK_ROWS,
        entries=cupy.empty(N_CLASSES * capacity * ENTRY_FIELDS, np.int64),
        counts=cupy.zeros(N_CLASSES + 1, np.int32),
    )


def _capacities(sampling: Sampling, growth: GrowthParams) -> tuple[int, int]:
    """The most distinct rows and nodes that a tree can have."""
    n_rows = min(sampling.n_draws or sampling.n_rows, sampling.n_rows)
    return n_rows, 2 * min(max(n_rows // growth.min_leaf_rows, 1), 1 << min(growth.max_depth, 40))


def bytes_per_tree(coded: CodedMatrix, sampling: Sampling, growth: GrowthParams) -> int:
    """An upper estimate: the row buffers, the node records, and the most that growing or finishing adds to them."""
    n_rows, n_nodes = _capacities(sampling, growth)
    held = (
        n_rows * (16 + 20 * growth.n_outputs) + n_nodes * (4 + 4 * FIELDS) + 4 * coded.walk_length + 2 * coded.n_ranks
    )
    growing = 4 * sampling.n_rows + n_rows * (HISTOGRAM_BYTES_PER_ROW + 16) + 48 * coded.n_ranks
    return held + max(growing, n_nodes * (44 + 8 * growth.n_outputs))


def _grow_batch(
    coded: CodedMatrix, targets: Array, sampling: Sampling, growth: GrowthParams, trees: range
) -> GrownTrees:
    row_capacity, node_capacity = _capacities(sampling, growth)
    length, bag = len(trees) * row_capacity, bags(sampling, growth.seed, trees)
    batch = Batch(
        regression=not growth.objective.is_classifier(),
        row_capacity=row_capacity,
        node_capacity=node_capacity,
        buffer_length=length,
        rows=cupy.empty(2 * length, np.int32),
        weights=cupy.empty(2 * length, np.int32),
        targets=cupy.empty(growth.n_outputs * 2 * length, np.int64),
        shares=cupy.empty(growth.n_outputs * length, np.int32),
        records=cupy.empty(len(trees) * node_capacity * FIELDS, np.int32),
        n_nodes=cupy.empty(len(trees), np.int32),
        order=cupy.empty(len(trees) * coded.walk_length, np.int32),
        ranks=level_ranks(coded, targets, bag, growth, trees),
        fine_thresholds=cupy.empty(len(trees) * node_capacity // 2, np.float64),
        n_fine=cupy.zeros(1, np.int32),
    )
    level, tallies = _new_queues(growth, 0, len(trees)), cupy.zeros(2 * len(trees), np.int32)
    blocks_per_tree = -(-sampling.n_rows // THREADS)
    fill_roots(len(trees) * blocks_per_tree, growth, batch, bag, targets, sampling.n_rows, blocks_per_tree, tallies)
    del bag
    queue_roots.over(len(trees), coded, growth, batch, level, tallies, trees.start)
    while any(counts := level.counts.get().tolist()):
        below = _new_queues(growth, level.depth + 1, 2 * (counts[WARP_SIZED] + counts[BLOCK_SIZED] + counts[LARGE]))
        if counts[LARGE]:
            large.split_nodes(coded, growth, batch, level, below, counts[LARGE], counts[CHUNKS])
        for size_class in (BLOCK_SIZED, WARP_SIZED):
            medium.split_nodes(coded, growth, batch, level, below, size_class, counts[size_class])
        finish_small(counts[SMALL], coded, growth, batch, level)
        level = below
    return finish_trees(coded, growth, batch)


def grow(
    coded: CodedMatrix, targets: np.ndarray, sampling: Sampling, growth: GrowthParams, trees: range, n_threads: int
) -> Iterator[GrownTrees]:
    """Grow the trees with these numbers, and yield them in order, a batch at a time."""
    targets, sampling = cupy.asarray(targets), bundle_to_device(sampling)
    needed = bytes_per_tree(coded, sampling, growth)
    most = max(min(int(MEMORY_SHARE * free_bytes()) // needed, MOST_BATCH_ROWS // sampling.n_rows), 1)
    while trees:
        # Equal batches reuse each other's blocks in CuPy's pool.
        count = -(-len(trees) // -(-len(trees) // most))
        try:
            grown = _grow_batch(coded, targets, sampling, growth, trees[:count])
        except MemoryError:
            grown = None
        if grown is not None:
            trees = trees[count:]
            yield grown
        elif count > 1:
            most = count // 2
        else:
            raise MemoryError(
                f"Growing one tree takes up to {needed:,} bytes of GPU memory, and {free_bytes():,} are free. "
                'Lower max_samples or max_depth, free some memory, or use device="cpu".'
            )
