"""A batch of trees that grow together, one level of it, and how a kernel reads its rows."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import FIELDS, ODD_DEPTH, PURE, SIZE, START, TEST, WEIGHT, Array, CodedMatrix, GrowthParams
from ..objectives.base import ONE, ZERO, is_classifier
from ..objectives.merit import Terms, column_direction, level_discount
from ..rules.codes import stored_low_bits
from ..rules.primitives import choose, float64_from_bits, float_bits
from .compiler import device

# True in the kernels of a plain batch, the commonest kind: a default criterion and one output, which is a number or one
# of two classes, with no categories, no constraints and no least number of rows in a leaf. Their inner loops test for
# none of these.
PLAIN = False


class Batch(NamedTuple):
    is_plain: bool
    by_row: Array  # uint16 (rows, row_stride): the codes, so that a row's features share a few sectors
    row_stride: int
    buffer_length: int  # the distinct in-bag rows of all the trees
    # A node owns a range of positions in buffer `depth & 1`, and its children the same range in the other buffer.
    rows: Array  # int64 (2, buffer_length): `weight << 32 | row`, with the class in bit 31 if there are just two
    targets: Array  # int32 or float64 (outputs, 2, buffer_length), unless there are just two classes
    records: Array  # int32 (nodes, FIELDS): level after level, and within one by tree and from left to right
    trees: Array  # int32 (nodes,): each node's tree within the batch
    order: Array  # int32 (trees, walk_length)
    ranks: Array  # uint16 (trees, n_ranks)
    fine_thresholds: Array  # float64, with room for every split
    n_fine: Array  # int32 (1,)


# Nodes are queued by size. A thread splits one of the first classes, a block one of the next, and many blocks a LARGE
# one.
N_THREAD_CLASSES, LARGE = 4, 7
N_CLASSES = LARGE + 1
# The counters after those of the classes.
CHUNKS, NODES = N_CLASSES, N_CLASSES + 1
N_COUNTS = N_CLASSES + 2

# A node's cut: the column, the node's lowest and highest present code, the last code that may go left, the missing code
# or -1, and 1 if missing rows go left.
COLUMN, LOW, HIGH, LIMIT, MISSING_CODE, SIDE = range(6)
# What parting its rows finds. These start at zero, so the last is NO_CODE less the lowest code on the right.
N_LEFT, N_RIGHT, LEFT_WEIGHT, LAST_LEFT, FIRST_RIGHT = range(6, 11)
CUT_FIELDS = 11


class Level(NamedTuple):
    """The nodes at one depth. Here they are numbered from 0, and in the batch from `first`."""

    depth: int
    first: int
    capacity: int
    class_rows: Array  # int32 (LARGE,): the most rows of each other class
    chunk_rows: int  # the rows of a LARGE node that one block takes
    keys: Array  # int64 (capacity,)
    queue: Array  # int32 (N_CLASSES, capacity): the nodes that may split
    counts: Array  # int32 (N_COUNTS,)
    chunks: Array  # int32 (chunks, 2): a LARGE node's place in its queue, and the chunk's number within the node
    cuts: Array  # int32 (capacity, CUT_FIELDS), zeros at first
    is_split: Array  # int32 (capacity,), zeros at first


NO_CLASS = 2**31 - 1
# How a column's codes are read, unless this is the start of its ranks.
AS_STORED, LOW_BITS = -1, -2


def is_plain(coded: CodedMatrix, growth: GrowthParams) -> bool:
    is_usual = (growth.objective.name, growth.n_channels) in (("gini", 2), ("squared_error", 1))
    return (
        is_usual and (growth.n_outputs, growth.min_leaf_rows, coded.n_ranks) == (1, 1, 0) and not growth.is_constrained
    )


@device
def count_outputs(growth: GrowthParams) -> int:
    return 1 if PLAIN else growth.n_outputs


@device
def is_binary(growth: GrowthParams) -> bool:
    return is_classifier(growth.objective) and (PLAIN or (growth.n_channels == 2 and growth.n_outputs == 1))


@device
def sortable(bits: int) -> int:
    """A float64's bits as an integer that sorts as it does, and back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@device
def to_sortable(value: Any) -> int:
    return sortable(float_bits(np.float64(value)))


@device
def from_sortable(number: int) -> float:
    return float64_from_bits(sortable(number))


@device
def row_in(entry: int) -> int:
    return entry & 0x7FFFFFFF


@device
def weight_in(entry: int) -> int:
    return np.int32(entry >> 32)


@device
def target_of(growth: GrowthParams, batch: Batch, output: int, at: int, entry: int) -> Any:
    """The target at a position, whose `entry` of `rows` is at hand."""
    if is_binary(growth):
        return np.int32((entry >> 31) & 1)
    return batch.targets[output * 2 * batch.buffer_length + at]


@device
def target_at(growth: GrowthParams, batch: Batch, output: int, at: int) -> Any:
    return target_of(growth, batch, output, at, batch.rows[at] if is_binary(growth) else 0)


@device
def targets_differ(growth: GrowthParams, batch: Batch, at: int, other: int) -> bool:
    differ = False
    for output in range(count_outputs(growth)):
        differ = differ or target_at(growth, batch, output, at) != target_at(growth, batch, output, other)
    return differ


@device
def lookup_of(coded: CodedMatrix, tree: int, column: int) -> int:
    if column >= coded.n_features:
        return LOW_BITS
    return choose(PLAIN or coded.level_start[column] < 0, AS_STORED, tree * coded.n_ranks + coded.level_start[column])


@device
def code_at(coded: CodedMatrix, batch: Batch, column: int, lookup: int, entry: int) -> int:
    """The row's code, or in a categorical column the rank of its level in this tree."""
    if lookup == LOW_BITS:
        return np.int32(stored_low_bits(coded, column - coded.n_features, row_in(entry)))
    code = np.int32(batch.by_row[row_in(entry) * batch.row_stride + column])
    return code if PLAIN or lookup == AS_STORED else np.int32(batch.ranks[lookup + code])


@device
def terms_of(coded: CodedMatrix, growth: GrowthParams, column: int, codes: Any, size: int, least: float) -> Terms:
    """`codes` starts with the node's lowest and highest present one."""
    if PLAIN:
        return ONE, least, ZERO
    return (
        level_discount(coded, growth, column, size),
        least,
        column_direction(coded, growth, column, codes[0], codes[1]),
    )


@device
def position(batch: Batch, depth: int, start: int) -> int:
    return (depth & 1) * batch.buffer_length + start


@device
def other_buffer(batch: Batch, at: int) -> int:
    return at + choose(at < batch.buffer_length, batch.buffer_length, -batch.buffer_length)


@device
def queued_node(batch: Batch, level: Level, size_class: int, index: int) -> tuple[int, int, int, int, int]:
    """A waiting node's number in the level, and its tree, first position, size and weight."""
    node = np.int64(level.queue[size_class * level.capacity + index])
    record = (level.first + node) * FIELDS
    at = position(batch, level.depth, np.int64(batch.records[record + START]))
    size, weight = np.int64(batch.records[record + SIZE]), np.int64(batch.records[record + WEIGHT])
    return node, np.int64(batch.trees[level.first + node]), at, size, weight


@device
def mark_pure(batch: Batch, level: Level, node: int) -> None:
    batch.records[(level.first + node) * FIELDS + TEST] = (level.depth & ODD_DEPTH) | PURE


@device
def write_cut(cuts: Any, first: int, cut: Any) -> None:
    cuts[first + COLUMN], cuts[first + LOW], cuts[first + HIGH] = cut[0], cut[1], cut[2]
    cuts[first + LIMIT], cuts[first + MISSING_CODE], cuts[first + SIDE] = cut[3], cut[4], cut[5]


@device
def move_row(batch: Batch, growth: GrowthParams, at: int, entry: int, to: int) -> None:
    batch.rows[to] = entry
    for output in range(choose(is_binary(growth), 0, count_outputs(growth))):
        batch.targets[output * 2 * batch.buffer_length + to] = batch.targets[output * 2 * batch.buffer_length + at]
