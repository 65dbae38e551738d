"""Votes, leaves and out-of-bag votes on a GPU.

Rows walk many trees at once. Their leaves are then added up in tree order, so the sums are the CPU's to the last bit.
"""

from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, Model, OutOfBag, Trees
from ..jit.threads import spans
from ..rules.node_word import distance_in, input_in, is_leaf, key_in
from ..rules.primitives import choose
from ..rules.routing import add_vote, fine_key, key_of, level_key, next_node, vote_loss, word_sends_right
from .compiler import device
from .runtime import bundle_to_device, free_bytes, kernel
from .threads import (
    atomically,
    ballot,
    block_number,
    count_bits,
    grid_thread,
    lane_number,
    quotient,
    thread_number,
    unsigned,
    warp_sum,
)
from .transfer import row_blocks, to_host

THREADS = 128
TREES_PER_BLOCK = 16
# A block keeps its rows' keys in shared memory if they take no more than this.
MOST_STAGED_BYTES = 40 * 1024
# One word of padding an input keeps the transposing copy free of bank conflicts.
STAGED_STRIDE = THREADS + 1
MOST_SCRATCH_BYTES = 1 << 30
IN_BAG = -1
# True in the walk of trees that have only thresholds, no surrogates, and words that hold every distance.
PLAIN = False


@kernel(256)
def make_keys(trees: Trees, rows: Array, n_keys: int, keys: Array) -> None:
    """A thread owns one input of one row."""
    index = grid_thread()
    if index >= n_keys:
        return
    row = quotient(index, trees.n_inputs)
    number, first, key = index - row * trees.n_inputs, row * trees.n_features, 0
    if number > trees.n_features:
        fine = number - 1 - trees.n_features
        key = fine_key(trees, fine, rows[first + np.int64(trees.fine_features[fine])])
    elif number > 0:
        value, n_levels = rows[first + number - 1], np.int64(trees.n_levels[number])
        key = level_key(value, n_levels) if n_levels > 0 else key_of(value)
    keys[index] = key


@device
def leaf_of(trees: Trees, tree: int, keys: Any, first: int, stride: int) -> int:
    root = node = trees.node_start[tree]
    word = np.int64(trees.nodes[node])
    while not is_leaf(word):
        if PLAIN:
            key = np.int64(keys[unsigned(np.uint32(first + input_in(trees, word) * stride))])
            node += distance_in(trees, word) + choose(word_sends_right(trees, word, key, 0), 1, 0)
        else:
            node = next_node(trees, tree, node, word, keys, first, stride)
        word = np.int64(trees.nodes[node])
    return node - root


@kernel(THREADS)
def walk_trees(
    trees: Trees,
    keys: Array,
    n_rows: int,
    staging: bool,
    first_tree: int,
    n_trees: int,
    bag: Array,
    bag_stride: int,
    out: Array,
) -> None:
    """A block owns 128 rows and 16 trees; a thread one row. Blocks that run together share trees, for the cache's sake.

    `out` is (trees, rows). If `bag_stride` is not 0, rows in a tree's bag get IN_BAG.
    """
    staged = cuda.shared.array(0, np.uint32)
    row_blocks = (n_rows + THREADS - 1) // THREADS
    group = quotient(block_number(), row_blocks)
    first_row = (block_number() - group * row_blocks) * THREADS
    if staging:
        for index in range(thread_number(), min(THREADS, n_rows - first_row) * trees.n_inputs, THREADS):
            row = np.int64(np.uint32(index) // np.uint32(trees.n_inputs))
            staged[(index - row * trees.n_inputs) * STAGED_STRIDE + row] = keys[first_row * trees.n_inputs + index]
        cuda.syncthreads()
    row = first_row + thread_number()
    if row >= n_rows:
        return
    for index in range(group * TREES_PER_BLOCK, min((group + 1) * TREES_PER_BLOCK, n_trees)):
        if bag_stride > 0 and bag[index * bag_stride + row] > 0:
            out[index * n_rows + row] = IN_BAG
        elif staging:
            out[index * n_rows + row] = leaf_of(trees, first_tree + index, staged, thread_number(), STAGED_STRIDE)
        else:
            out[index * n_rows + row] = leaf_of(trees, first_tree + index, keys, row * trees.n_inputs, 1)


@device
def vote(trees: Trees, tree: int, leaf: int, hard: bool, totals: Array, row: int) -> int:
    """Returns where the row's totals start."""
    first = row * max(trees.n_classes, trees.n_outputs)
    add_vote(trees, tree, key_in(np.int64(trees.nodes[trees.node_start[tree] + leaf])), hard, totals, first)
    return first


@kernel(THREADS)
def add_votes(trees: Trees, leaf_ids: Array, n_rows: int, hard: bool, totals: Array) -> None:
    """A thread owns a row."""
    row = grid_thread()
    if row < n_rows:
        for tree in range(trees.n_trees):
            vote(trees, tree, np.int64(leaf_ids[tree * n_rows + row]), hard, totals, row)


@kernel(THREADS)
def add_votes_out_of_bag(
    trees: Trees,
    leaf_ids: Array,
    first_row: int,
    n_rows: int,
    first_tree: int,
    n_trees: int,
    hard: bool,
    targets: Array,
    all_rows: int,
    running: OutOfBag,
    curve: Array,
) -> None:
    """A thread owns a row. After each tree its warp adds its losses, and its rows that have a vote, to `curve`."""
    exists, row = grid_thread() < n_rows, first_row + grid_thread()
    n_votes, loss = 0, 0.0
    if exists:
        n_votes, loss = np.int64(running.n_votes[row]), running.losses[row]
    for index in range(n_trees):
        if exists and leaf_ids[index * n_rows + grid_thread()] != IN_BAG:
            first = vote(
                trees, first_tree + index, np.int64(leaf_ids[index * n_rows + grid_thread()]), hard, running.totals, row
            )
            n_votes += 1
            loss = vote_loss(trees, running.totals, first, n_votes, targets, row, all_rows)
        warp_loss, n_voted = warp_sum(loss), count_bits(ballot(n_votes > 0))
        if lane_number() == 0:
            cuda.atomic.add(atomically(curve), 2 * (first_tree + index), warp_loss)
            cuda.atomic.add(atomically(curve), 2 * (first_tree + index) + 1, np.float64(n_voted))
    if exists:
        running.n_votes[row], running.losses[row] = n_votes, loss


def resident_trees(model: Model) -> Trees:
    """The model's trees on the current GPU, copied there on first use."""
    number = cupy.cuda.Device().id
    if number not in model.resident:
        trees = bundle_to_device(model.trees)
        # Other threads may use the copy on other streams.
        cupy.cuda.get_current_stream().synchronize()
        model.resident[number] = trees
    return model.resident[number]


def _scratch_bytes(wanted: int) -> int:
    """Asking the driver takes longer than a small prediction, so a small need is taken on trust."""
    return wanted if wanted < 1 << 20 else min(MOST_SCRATCH_BYTES, free_bytes() // 4)


def leaf_blocks(
    trees: Trees, matrix: Any, dtype: np.dtype, which: range, bag: Array | None, n_threads: int
) -> Iterator[tuple[int, int, Array]]:
    """Yield `first, end, leaves` for blocks of rows. The last is int32 (trees in `which`, rows)."""
    staged_bytes = 4 * trees.n_inputs * STAGED_STRIDE
    staging = staged_bytes <= MOST_STAGED_BYTES
    row_bytes = 4 * len(which) + 24 * trees.n_inputs
    for first, end, rows in row_blocks(
        matrix, dtype, _scratch_bytes(matrix.shape[0] * row_bytes) // row_bytes, n_threads
    ):
        keys, out = (
            cupy.empty((end - first) * trees.n_inputs, np.uint32),
            cupy.empty((len(which), end - first), np.int32),
        )
        make_keys.over(keys.size, trees, rows, keys.size, keys)
        in_bag = (out, 0) if bag is None else (bag.reshape(-1)[first:], bag.shape[1])
        walk_trees(
            -(-(end - first) // THREADS) * -(-len(which) // TREES_PER_BLOCK),
            *(trees, keys, end - first, staging, which.start, len(which), *in_bag, out),
            shared_bytes=staged_bytes if staging else 0,
            plain=not (trees.categorical or trees.max_surrogates or trees.is_wide),
        )
        yield first, end, out


def votes(model: Model, matrix: Any, dtype: np.dtype, hard: bool, n_threads: int) -> Array:
    """float64 (rows, classes or outputs): the sum of the trees' predictions."""
    trees = resident_trees(model)
    totals = cupy.zeros((matrix.shape[0], trees.n_classes or trees.n_outputs), np.float64)
    for first, end, leaf_ids in leaf_blocks(trees, matrix, dtype, range(trees.n_trees), None, n_threads):
        add_votes.over(end - first, trees, leaf_ids, end - first, hard, totals[first:end])
    return totals


def leaves(model: Model, matrix: Any, dtype: np.dtype, n_threads: int) -> Array:
    """int32 (rows, trees): the node that each row ends in, held where the input is."""
    trees = resident_trees(model)
    result = cupy.empty((matrix.shape[0], trees.n_trees), np.int32)
    for first, end, leaf_ids in leaf_blocks(trees, matrix, dtype, range(trees.n_trees), None, n_threads):
        result[first:end] = leaf_ids.T
    return result if isinstance(matrix, cupy.ndarray) else to_host(result)


def vote_out_of_bag(
    model: Model,
    matrix: Any,
    dtype: np.dtype,
    hard: bool,
    targets: np.ndarray,
    bags: Callable[[range], Array],
    numbers: range,
    running: OutOfBag,
    n_threads: int,
) -> np.ndarray:
    """As `Backend.vote_out_of_bag`."""
    trees, targets, n_rows = resident_trees(model), cupy.asarray(targets), matrix.shape[0]
    curve = cupy.zeros((trees.n_trees, 2), np.float64)
    for start, stop in spans(trees.n_trees, _scratch_bytes(4 * n_rows * trees.n_trees) // (4 * n_rows)):
        bag = bags(numbers[start:stop])
        for first, end, leaf_ids in leaf_blocks(trees, matrix, dtype, range(start, stop), bag, n_threads):
            add_votes_out_of_bag.over(
                end - first,
                trees,
                leaf_ids,
                first,
                end - first,
                start,
                stop - start,
                hard,
                targets,
                n_rows,
                running,
                curve,
            )
    return curve.get()
