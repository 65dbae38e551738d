"""Growing trees on a GPU: a batch at a time, level by level. The host reads ten counters a level and nothing else."""

from collections.abc import Iterator

import cupy
import numpy as np

from ..arrays import FIELDS, NARROW_CODES, SMALL_NODE, Array, CodedMatrix, GrownTrees, GrowthParams, Sampling
from . import large, medians, medium, small
from .bagging import bags
from .batch import CHUNKS, LARGE, N_CLASSES, N_COUNTS, N_THREAD_CLASSES, NODES, Batch, Level, is_binary, is_plain
from .finish import finish_trees, name_finishing_kernels
from .levels import level_ranks
from .medium import BlockShape
from .queues import level_below, new_level, queue_roots
from .runtime import bundle_to_device, compiling_ahead, free_bytes, kernel
from .threads import block_number, thread_number

THREADS = 256
# The classes of nodes by size, and a block's part of a larger one. They change no result.
THREAD_ROWS = (4, 8, 16, SMALL_NODE)
BLOCK_SHAPES = (
    BlockShape(128, 32, 8 << 10, 4 << 10),
    BlockShape(512, 32, 10 << 10, 5 << 10),
    BlockShape(1920, 128, 10 << 10, 19 << 10),
)
CHUNK_ROWS = 8192
# A large node's histograms may take this much for each of its rows. Smaller nodes go to one block, which keeps none.
HISTOGRAM_BYTES_PER_ROW = 32
# A batch is kept to about a second of work, so that the progress bar moves.
MOST_BATCH_ROWS = 1 << 28
MEMORY_SHARE = 0.8
# The codes of a row start on a sector, unless several rows fit in one.
SECTOR_CODES = 16

# The devices, objectives and kinds of batch whose kernels this process has seen to.
_compiled: set[tuple[int, type, bool]] = set()


@kernel(THREADS)
def fill_roots(
    growth: GrowthParams, batch: Batch, bag: Array, ends: Array, targets: Array, n_rows: int, blocks_per_tree: int
) -> None:
    """A block owns 256 rows of one tree, and a thread one. `ends` is the running count of in-bag rows."""
    tree = np.int64(np.uint32(block_number()) // np.uint32(blocks_per_tree))
    row = (block_number() - tree * blocks_per_tree) * THREADS + thread_number()
    if row < n_rows and bag[tree * n_rows + row] > 0:
        at = np.int64(ends[tree * n_rows + row]) - 1
        batch.rows[at] = (
            np.int64(bag[tree * n_rows + row]) << 32 | (np.int64(targets[row]) << 31 if is_binary(growth) else 0) | row
        )
        for output in range(0 if is_binary(growth) else growth.n_outputs):
            batch.targets[output * 2 * batch.buffer_length + at] = targets[output * n_rows + row]


def _by_row(coded: CodedMatrix, n_rows: int) -> Array:
    """uint16 (rows, row_stride)"""
    n_features = coded.n_features
    stride = min(1 << (n_features - 1).bit_length(), -(-n_features // SECTOR_CODES) * SECTOR_CODES)
    wide, narrow = (codes.reshape(n_features, -1)[:, :n_rows] for codes in (coded.wide, coded.narrow))
    by_row = cupy.empty((n_rows, stride), np.uint16)
    by_row[:, :n_features] = narrow.T
    cupy.copyto(by_row[:, :n_features], wide.T, where=coded.n_codes[:n_features] > NARROW_CODES)
    return by_row


def _capacities(sampling: Sampling, growth: GrowthParams) -> tuple[int, int]:
    """The most distinct rows and nodes that a tree can have."""
    n_rows = min(sampling.n_draws or sampling.n_rows, sampling.n_rows)
    return n_rows, 2 * min(max(n_rows // growth.min_leaf_rows, 1), 1 << min(growth.max_depth, 40))


def bytes_per_tree(coded: CodedMatrix, sampling: Sampling, growth: GrowthParams) -> int:
    """An upper estimate: the row buffers, the node records, and the most that growing or finishing adds to them."""
    n_rows, n_nodes = _capacities(sampling, growth)
    held = n_rows * 16 * (1 + growth.n_outputs) + n_nodes * (8 + 4 * FIELDS) + 4 * coded.walk_length + 2 * coded.n_ranks
    held += growth.objective.sorts_targets * n_rows * growth.n_outputs * medians.BYTES_PER_ROW
    growing = (
        9 * sampling.n_rows
        + n_rows * (HISTOGRAM_BYTES_PER_ROW + 2 * large.count_staged(growth))
        + 100 * n_nodes // 4
        + 48 * coded.n_ranks
    )
    return held + max(growing, n_nodes * (48 + 8 * growth.n_outputs))


def _split_level(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    level: Level,
    counts: list[int],
    sizes: tuple[Array, int, int],
) -> Level:
    """Split the nodes in the level's queues, and return the level below."""
    job = coded, growth, batch, level
    if counts[LARGE]:
        large.split_nodes(*job, counts[LARGE], counts[CHUNKS])
    for size_class, shape in enumerate(BLOCK_SHAPES, N_THREAD_CLASSES):
        if counts[size_class]:
            medium.split_nodes(*job, size_class, counts[size_class], shape)
    for size_class, most_rows in enumerate(THREAD_ROWS):
        small.split_nodes(*job, size_class, counts[size_class], most_rows)
    return level_below(*job, counts, sizes)


def _grow_batch(
    coded: CodedMatrix,
    by_row: Array,
    targets: Array,
    sampling: Sampling,
    growth: GrowthParams,
    trees: range,
    n_threads: int,
) -> GrownTrees:
    bag, n_rows = bags(sampling, growth.seed, trees), sampling.n_rows
    ends = cupy.cumsum(bag > 0, dtype=np.int32)
    length = int(ends[-1])
    capacity = min(len(trees) * _capacities(sampling, growth)[1], 2 * length)
    batch = Batch(
        is_plain=is_plain(coded, growth),
        by_row=by_row,
        row_stride=by_row.shape[1],
        buffer_length=length,
        rows=cupy.empty(2 * length, np.int64),
        targets=cupy.empty(0 if is_binary(growth) else growth.n_outputs * 2 * length, targets.dtype),
        records=cupy.empty(capacity * FIELDS, np.int32),
        trees=cupy.empty(capacity, np.int32),
        order=cupy.empty(len(trees) * coded.walk_length, np.int32),
        ranks=level_ranks(coded, targets, bag, growth, trees),
        fine_thresholds=cupy.empty(capacity // 2, np.float64),
        n_fine=cupy.zeros(1, np.int32),
    )
    class_rows = [*THREAD_ROWS, *(shape.rows for shape in BLOCK_SHAPES)]
    class_rows[-1] = min(max(class_rows[-1], large.bytes_per_node(growth) // HISTOGRAM_BYTES_PER_ROW), length)
    class_rows[-1] = max(class_rows[-2:])
    sizes = (
        cupy.asarray(np.array(class_rows, np.int32)),
        CHUNK_ROWS,
        length // CHUNK_ROWS + length // class_rows[-1] + 1,
    )
    level, blocks_per_tree = new_level(0, 0, len(trees), *sizes), -(-n_rows // THREADS)
    roots = ends[n_rows - 1 :: n_rows].copy(), bag.sum(axis=1, dtype=np.int64)

    def plant(bag: Array, ends: Array) -> None:
        fill_roots(len(trees) * blocks_per_tree, growth, batch, bag, ends, targets, n_rows, blocks_per_tree)
        queue_roots.over(len(trees), coded, growth, batch, level, *roots, trees.start)

    if growth.objective.sorts_targets:
        plant(bag, ends)
        return medians.grow_levels(coded, growth, batch, level, sizes, targets, bag)
    if (variant := (cupy.cuda.Device().id, type(growth.objective), batch.is_plain)) not in _compiled:
        with compiling_ahead(n_threads):
            _split_level(coded, growth, batch, level, [1] * N_COUNTS, sizes)
            name_finishing_kernels(coded, growth, batch)
            plant(bag, ends)
        _compiled.add(variant)
    plant(bag, ends)
    del bag, ends
    while any((counts := level.counts.get().tolist())[:N_CLASSES]):
        level = _split_level(coded, growth, batch, level, counts, sizes)
    return finish_trees(coded, growth, batch, len(trees), level.first + counts[NODES])


def grow(
    coded: CodedMatrix, targets: np.ndarray, sampling: Sampling, growth: GrowthParams, trees: range, n_threads: int
) -> Iterator[GrownTrees]:
    """Grow the trees with these numbers, and yield them in order, a batch at a time."""
    targets, sampling, growth = cupy.asarray(targets), bundle_to_device(sampling), bundle_to_device(growth)
    by_row = _by_row(coded, sampling.n_rows)
    needed = bytes_per_tree(coded, sampling, growth)
    most = max(min(int(MEMORY_SHARE * free_bytes()) // needed, MOST_BATCH_ROWS // sampling.n_rows), 1)
    while trees:
        # Equal batches reuse each other's blocks in CuPy's pool.
        count = -(-len(trees) // -(-len(trees) // most))
        try:
            grown = _grow_batch(coded, by_row, targets, sampling, growth, trees[:count], n_threads)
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
