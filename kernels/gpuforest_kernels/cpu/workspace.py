"""The scratch memory of one thread that grows trees."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import FIELDS, MAX_CODES, MAX_SLOTS, SMALL_NODE, Array, CodedMatrix, GrowthParams
from ..jit.lanes import QUAD, WIDTH
from ..objectives.absolute_error import SortedRows

# Rows that add to one slot in a row would each wait for the last, so big nodes deal rows out over copies.
COPIES = 4
# Rows whose histogram cells are worked out together, few enough to stay in the first-level cache.
TILE = 1024
# The padding keeps different channels in different cache sets.
LEFT_STRIDE = MAX_SLOTS + WIDTH
STACK_FIELDS = 3
# The room for a node's words of `rare_values`, which the second-level cache can hold.
NODE_WORDS = 1 << 17
# Up to this length, one pass over a small node's rows costs less than finding its constant features one by one.
SHORT_ROW_BYTES = 128
# Such rows are gathered this many at a time, which the first-level cache can hold.
WORD_TILE = 256
# A round of features ends once it has gathered this many codes, which the first-level cache can hold. A node that
# reads the codes row by row takes more, since each round loads its rows again.
ROUND_CODES, ROUND_CODES_BY_ROW = 1 << 13, 1 << 16
# `many_outputs` pays from this many, with up to so many classes each. It takes the nodes whose lines fit in this room.
FEWEST_OUTPUTS, MOST_OUTPUT_CLASSES, LINES_ROOM = 8, 4, 1 << 19
# What a node notes of each feature that it tries. CODES is where they start in the buffer, and SHARED is as in
# `describe_split`.
FEATURE, CODES, LOW, HIGH, BASE, SHIFT, MISSING_CODE, SHARED = range(8)
# A sparse search notes the feature's draw instead.
DRAW = CODES
# An extra tree's search for the CUT below its THRESHOLD, a float64, has this SPAN of codes left.
CUT, SPAN, THRESHOLD, PICK_FIELDS = range(8, 12)


class Medians(NamedTuple):
    """What absolute error adds. For other objectives these are empty."""

    by_target: Array  # int32 (outputs, rows): all the rows in the order of their targets, shared by all threads
    orders: Array  # int32 (outputs, 2, capacity): in each node's range, its rows' positions in that order
    moves: Array  # int32 (capacity,): by position, the position in the child
    start: Array  # int64 (1,): the first position of the node that the next two are for
    sorted: SortedRows  # each (outputs, capacity)
    slots: Array  # int32 (outputs, capacity): the slots of those rows
    values: Array  # float64 (nodes, outputs), by record
    losses: Array  # float64 (nodes,)


def new_medians(by_target: np.ndarray) -> Medians:
    n_outputs, n_rows = by_target.shape
    capacity = n_rows + 2 * WIDTH
    return Medians(
        by_target=by_target.ravel(),
        orders=np.empty(n_outputs * 2 * capacity, np.int32),
        moves=np.empty(capacity, np.int32),
        start=np.zeros(1, np.int64),
        sorted=SortedRows(*(np.empty(n_outputs * capacity, kind) for kind in ("f8", "i4", "i4", "f4"))),
        slots=np.zeros(n_outputs * capacity, np.int32),
        values=np.empty(2 * n_rows * n_outputs),
        losses=np.empty(2 * n_rows),
    )


class Workspace(NamedTuple):
    capacity: int  # rows, plus padding
    # A node owns a range of positions in buffer `depth & 1`, and its children the same range in the other buffer.
    rows: Array  # uint32 (2, capacity)
    weights: Array  # int32 (2, capacity)
    targets: Array  # int32 or float64 (outputs, 2, capacity)
    packed: Array  # int64 (outputs, capacity): the node's regression targets in fixed point
    bounds: Array  # float64 (outputs, 2): its lowest regression target, and how far above that the highest is
    origins: Array  # float32 (channels,): each output's lowest target, scaled
    codes: Array  # uint16: the node's codes of the features in this round
    row_words: Array  # int32 (words of a short row, WORD_TILE): a tile of its rows, from `ByRow.codes`
    picks: Array  # int64 (max_features, PICK_FIELDS)
    slots: Array  # int32 (TILE,)
    histogram: Array  # int32 or int64 (channels, copies, slots), all zero between uses
    row_histogram: Array  # int32 (copies, slots), likewise
    # After the channels that score a cut come two more: the weight and the number of rows.
    left: Array  # int32 (channels + 2, LEFT_STRIDE): sums left of each cut
    totals: Array  # int32 (channels + 2,): sums over the node
    present: Array  # int32 (channels + 2,): the channels that the node has, ascending
    cuts: Array  # int32 (LEFT_STRIDE,): the slot that each entry of `left` stands for
    sides: Array  # uint8: a bit for each row of the node that was parted last, set if it went left
    # These five are for `many_outputs`.
    line_length: int  # channels + 2, in whole vectors
    most_lines: int  # 0 if no node uses them
    lines: Array  # as the histogram (most_lines, line_length)
    line_cells: Array  # int32 (most_lines,), padded
    line_sums: Array  # int32 (LEFT_STRIDE, line_length)
    # These five are for `small_nodes`.
    quads: Array  # int32: see `quads`
    addends: Array  # int32 (3 + SMALL_NODE, SMALL_NODE): see `addends`. `sum_left` reads one row past those in use
    places: Array  # int64 (SMALL_NODE, QUAD): where the values of the codes in `quads` lie
    differences: Array  # uint8: the bits in which the node's rows of `ByRow.codes` differ
    listed: Array  # int32 (walk_length,), padded: the features that the node tries
    order: Array  # int32 (walk_length,)
    # int32 (features + 1,): nodes that start before this position lie under one where the feature was constant
    constant_until: Array
    unusual: Array  # int32: the node's bits of `rare_values`, all set if the table has none
    words: Array  # int32 (words of a row, rows): its rows' own bits, as far as they have been gathered
    word_keys: Array  # int64: for each word, the key of the node that gathered it last
    stack: Array  # int64 (rows, STACK_FIELDS): node, depth and key of the nodes that wait
    records: Array  # int32 (nodes, FIELDS)
    queue: Array  # int32 (nodes,): the splits in the order made, and later all nodes breadth first
    draws: Array  # int64 (splits, 2): each split's key, and `shared << 32 | low << 16 | high`
    level_marks: Array  # int64: a bit for each level, all zero between uses
    medians: Medians
    cancelled: Array  # uint8 (1,), shared by all threads


def new_workspace(
    coded: CodedMatrix, growth: GrowthParams, targets: np.ndarray, by_target: np.ndarray, cancelled: np.ndarray
) -> Workspace:
    n_outputs, n_rows = targets.shape
    regression = not growth.objective.is_classifier()
    capacity = n_rows + 2 * WIDTH
    n_sums, sum_type = growth.n_channels + 2, np.int64 if regression else np.int32
    has_lines = n_outputs >= FEWEST_OUTPUTS and growth.n_channels <= MOST_OUTPUT_CLASSES * n_outputs
    line_length = has_lines * -(-n_sums // WIDTH) * WIDTH
    most_lines = min(LINES_ROOM // line_length, n_rows) if has_lines else 0

    def aligned(count: int, dtype: Any) -> np.ndarray:
        """Zeros that start on a cache line, so that a vector never straddles two."""
        spare = np.zeros(count + 64, dtype)
        first = -spare.ctypes.data % 64 // spare.itemsize
        return spare[first : first + count]

    return Workspace(
        capacity=capacity,
        rows=np.zeros(2 * capacity, np.uint32),
        weights=np.zeros(2 * capacity, np.int32),
        targets=np.zeros(n_outputs * 2 * capacity, targets.dtype),
        packed=aligned(n_outputs * capacity if regression else 0, np.int64),
        bounds=np.zeros(2 * n_outputs),
        origins=np.zeros(growth.n_channels, np.float32),
        codes=aligned(ROUND_CODES_BY_ROW + capacity + WIDTH, np.uint16),
        row_words=aligned(SHORT_ROW_BYTES // 4 * WORD_TILE, np.int32),
        picks=np.zeros((growth.max_features + 1) * PICK_FIELDS, np.int64),
        slots=aligned(TILE, np.int32),
        histogram=aligned(max(growth.n_channels * COPIES, line_length) * LEFT_STRIDE, sum_type),
        row_histogram=aligned(COPIES * LEFT_STRIDE, np.int32),
        left=aligned((n_sums + QUAD) * LEFT_STRIDE, np.int32),
        totals=np.zeros(n_sums + WIDTH, np.int32),
        present=np.zeros(n_sums + 1, np.int32),
        cuts=aligned(LEFT_STRIDE, np.int32),
        sides=aligned(capacity // 8, np.uint8),
        line_length=line_length,
        most_lines=most_lines,
        lines=aligned(most_lines * line_length, sum_type),
        line_cells=np.empty(most_lines + SMALL_NODE, np.int32),
        line_sums=np.empty(LEFT_STRIDE * line_length, np.int32),
        quads=aligned(SMALL_NODE * QUAD + 5 * WIDTH, np.int32),
        addends=aligned((3 + SMALL_NODE) * SMALL_NODE, np.int32),
        places=aligned(SMALL_NODE * QUAD, np.int64),
        differences=aligned(SHORT_ROW_BYTES + 2 * WIDTH, np.uint8),
        listed=np.empty(coded.walk_length + WIDTH, np.int32),
        order=np.zeros(coded.walk_length, np.int32),
        constant_until=np.zeros(coded.n_features + 1, np.int32),
        unusual=np.full(coded.n_features // 32 + WIDTH + 1, -1, np.int32),
        words=np.empty(NODE_WORDS, np.int32),
        word_keys=np.full(coded.n_features // 32 + 1, -1, np.int64),
        stack=np.empty((n_rows + 1) * STACK_FIELDS, np.int64),
        records=np.empty(2 * n_rows * FIELDS, np.int32),
        queue=np.empty(2 * n_rows + 2, np.int32),
        draws=np.empty(2 * n_rows, np.int64),
        level_marks=np.zeros(MAX_CODES // 64 + 1, np.int64),
        medians=new_medians(by_target),
        cancelled=cancelled,
    )
