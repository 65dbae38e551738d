"""A batch of trees that grow together, its queues of nodes, and the steps that every size of node shares."""

from typing import Any, NamedTuple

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
from ..rules.codes import feature_of, stored_code, stored_low_bits
from ..rules.draws import LEFT, RIGHT, draw
from ..rules.primitives import choose, float64_from_bits
from ..rules.splits import describe_split, split_test, unseen_side
from .compiler import device
from .threads import atomically


class Batch(NamedTuple):
    regression: bool
    row_capacity: int  # a tree
    node_capacity: int  # a tree
    buffer_length: int  # trees * row_capacity
    # A node owns a range of positions in buffer `depth & 1`, and its children the same range in the other buffer.
    rows: Array  # int32 (2, trees, row_capacity)
    weights: Array  # int32, likewise
    targets: Array  # int64 (outputs, 2, trees, row_capacity): classes, or values as integers that sort the same way
    shares: Array  # int32 (outputs, trees, row_capacity): what `small.share_targets` notes for a level
    records: Array  # int32 (trees, node_capacity, FIELDS); children are numbered within the tree
    n_nodes: Array  # int32 (trees,)
    order: Array  # int32 (trees, walk_length)
    ranks: Array  # uint16 (trees, n_ranks)
    fine_thresholds: Array  # float64, with room for every split
    n_fine: Array  # int32 (1,)


# The size classes: a warp finishes the whole subtree, a warp splits it, a block splits it, many blocks split it.
SMALL, WARP_SIZED, BLOCK_SIZED, LARGE = range(4)
N_CLASSES = 4
CHUNKS = 4  # the counter after those of the classes

TREE, NODE, NODE_KEY, FIRST_CHUNK = range(4)
ENTRY_FIELDS = 4


class Queues(NamedTuple):
    """The nodes of one level that may split."""

    depth: int
    capacity: int
    warp_rows: int  # the most rows of a WARP_SIZED node
    block_rows: int  # and of a BLOCK_SIZED one
    chunk_rows: int  # the rows of a LARGE node that one block takes
    entries: Array  # int64 (N_CLASSES, capacity, ENTRY_FIELDS)
    counts: Array  # int32 (N_CLASSES + 1,)


@device
def value_of(target: int) -> float:
    """The regression target behind a sortable integer."""
    return float64_from_bits(sortable(target))


@device
def sortable(bits: int) -> int:
    """A float64's bits as an integer that sorts as it does, and back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@device
def target_at(batch: Batch, output: int, at: int) -> int:
    return batch.targets[output * 2 * batch.buffer_length + at]


@device
def code_of(coded: CodedMatrix, batch: Batch, tree: int, feature: int, row: int) -> int:
    """The row's code, or for a categorical feature the rank of its level in this tree."""
    if feature >= coded.n_features:
        return stored_low_bits(coded, feature - coded.n_features, row)
    code = stored_code(coded, feature, row)
    if coded.n_ranks > 0 and coded.level_start[feature] >= 0:
        return np.int64(batch.ranks[tree * coded.n_ranks + coded.level_start[feature] + code])
    return code


@device
def record_of(batch: Batch, tree: int, node: int) -> int:
    return (tree * batch.node_capacity + node) * FIELDS


@device
def position(batch: Batch, tree: int, depth: int, start: int) -> int:
    return (depth & 1) * batch.buffer_length + tree * batch.row_capacity + start


@device
def queued_node(batch: Batch, queues: Queues, size_class: int, index: int) -> tuple[int, int, int, int, int, int]:
    """A waiting node's tree, number, key, first position, size and weight."""
    entry = (size_class * queues.capacity + index) * ENTRY_FIELDS
    tree, node = queues.entries[entry + TREE], queues.entries[entry + NODE]
    record = record_of(batch, tree, node)
    at = position(batch, tree, queues.depth, np.int64(batch.records[record + START]))
    size, weight = np.int64(batch.records[record + SIZE]), np.int64(batch.records[record + WEIGHT])
    return tree, node, queues.entries[entry + NODE_KEY], at, size, weight


@device
def start_node(batch: Batch, tree: int, node: int, start: int, size: int, weight: int, depth: int) -> None:
    """Record a new node as a leaf, which it stays unless it is split later."""
    record = record_of(batch, tree, node)
    batch.records[record + START] = start
    batch.records[record + SIZE] = size
    batch.records[record + WEIGHT] = weight
    batch.records[record + CHILD] = 0
    batch.records[record + TEST] = (depth & ODD_DEPTH) | choose(size == 1, PURE, 0)


@device
def mark_pure(batch: Batch, tree: int, node: int, depth: int) -> None:
    batch.records[record_of(batch, tree, node) + TEST] = (depth & ODD_DEPTH) | PURE


@device
def enqueue(batch: Batch, growth: GrowthParams, queues: Queues, tree: int, node: int, key: int) -> None:
    """Queue a started node by its size, unless it must stay a leaf."""
    record = record_of(batch, tree, node)
    size = np.int64(batch.records[record + SIZE])
    if not may_split(growth, queues.depth, size, np.int64(batch.records[record + WEIGHT])):
        return
    size_class = choose(size <= queues.warp_rows, choose(size <= SMALL_NODE, SMALL, WARP_SIZED), BLOCK_SIZED)
    first_chunk = 0
    if size > queues.block_rows:
        size_class = LARGE
        n_chunks = (size + queues.chunk_rows - 1) // queues.chunk_rows
        first_chunk = np.int64(cuda.atomic.add(atomically(queues.counts), CHUNKS, np.int32(n_chunks)))
    index = np.int64(cuda.atomic.add(atomically(queues.counts), size_class, np.int32(1)))
    entry = (size_class * queues.capacity + index) * ENTRY_FIELDS
    queues.entries[entry + TREE] = tree
    queues.entries[entry + NODE] = node
    queues.entries[entry + NODE_KEY] = key
    queues.entries[entry + FIRST_CHUNK] = first_chunk


@device
def record_split(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    tree: int,
    node: int,
    depth: int,
    key: int,
    cut: Any,
    sides: Any,
) -> int:
    """Turn a leaf into a split and start its children. Returns the left one.

    `cut` is the feature, the node's lowest and highest code, the last code that goes left, the missing code or -1, and
    1 if missing goes left. `sides` is the left size and weight, the highest code on the left and the lowest on the
    right.
    """
    feature, low, high, _, missing_code, missing_left = cut
    n_left, left_weight, last_left, first_right = sides
    record = record_of(batch, tree, node)
    start, size = np.int64(batch.records[record + START]), np.int64(batch.records[record + SIZE])
    weight = np.int64(batch.records[record + WEIGHT])
    child = np.int64(cuda.atomic.add(atomically(batch.n_nodes), tree, np.int32(2)))
    shared = stored_code(coded, feature_of(coded, feature), np.int64(batch.rows[position(batch, tree, depth, start)]))
    stored, threshold = describe_split(coded, growth, key, feature, shared, (low, high), (last_left, first_right))
    test = split_test(feature, missing_code >= 0, missing_left != 0) | unseen_side(key, left_weight, weight)
    if stored < 0:
        stored, test = np.int64(cuda.atomic.add(atomically(batch.n_fine), 0, np.int32(1))), test | FINE
        batch.fine_thresholds[stored] = threshold
    batch.records[record + KEY] = stored
    batch.records[record + CHILD] = child
    batch.records[record + TEST] = test
    start_node(batch, tree, child, start, n_left, left_weight, depth + 1)
    start_node(batch, tree, child + 1, start + n_left, size - n_left, weight - left_weight, depth + 1)
    return child


@device
def enqueue_children(batch: Batch, growth: GrowthParams, queues: Queues, tree: int, child: int, key: int) -> None:
    enqueue(batch, growth, queues, tree, child, draw(key, LEFT))
    enqueue(batch, growth, queues, tree, child + 1, draw(key, RIGHT))


@device
def move_row(batch: Batch, growth: GrowthParams, at: int, to: int) -> None:
    batch.rows[to] = batch.rows[at]
    batch.weights[to] = batch.weights[at]
    for output in range(growth.n_outputs):
        batch.targets[output * 2 * batch.buffer_length + to] = target_at(batch, output, at)


@device
def other_buffer(batch: Batch, at: int) -> int:
    return at + choose(at < batch.buffer_length, batch.buffer_length, -batch.buffer_length)
