"""Absolute error on a GPU. Each level's rows are sorted by node and target, and a block then splits a node of any size.

`objectives/absolute_error.py` tells how a cut is scored.
"""

from typing import Any, NamedTuple

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import FIELDS, MAX_SLOTS, SIZE, SMALL_NODE, START, WEIGHT, Array, CodedMatrix, GrownTrees, GrowthParams
from ..model.summary import with_node_values_in_leaves
from ..objectives.absolute_error import (
    SortedRows,
    before_a_median,
    gap_rise,
    is_near_median,
    measure_sorted,
    rise_score,
)
from ..objectives.base import ZERO, node_scale
from ..objectives.merit import NO_CUT, cut_merit, least_score, worth_splitting
from ..rules.codes import NO_COLUMN, count_below, low_column
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import last_left_code, slot_of
from ..rules.splits import NO_CODE
from .batch import (
    CUT_FIELDS,
    N_CLASSES,
    NODES,
    Batch,
    Level,
    code_at,
    lookup_of,
    position,
    queued_node,
    row_in,
    terms_of,
    write_cut,
)
from .compiler import device
from .finish import finish_trees
from .parting import part_rows
from .queues import level_below
from .ranges import layout_of
from .runtime import kernel
from .threads import SCRATCH, WARP, atomically, block_max, block_number, block_size, grid_thread, thread_number

THREADS = MAX_SLOTS
# What a level's sorting and its results take for each row and output.
BYTES_PER_ROW = 80


class SortedLevel(NamedTuple):
    n_rows: int  # in all the level's nodes
    ends: Array  # int64 (nodes,): where each node's rows end
    # int64 (outputs, n_rows): `node << 32 | the row's rank by target`, with nodes numbered through all outputs. Once
    # those are sorted, the rows themselves.
    rows: Array
    sorted: SortedRows  # each (outputs, n_rows)
    scales: Array  # float64 (nodes,): 0 for a node that is close enough to stop
    values: Array  # float64 (nodes, outputs)
    losses: Array  # float64 (nodes,)


class TargetOrder(NamedTuple):
    n_rows: int
    targets: Array  # float64 (outputs, n_rows)
    by_target: Array  # int64 (outputs, n_rows): the rows in the order of their targets
    ranks: Array  # int64 (outputs, n_rows): each row's place in that
    bags: Array  # int32 (trees, n_rows)


@kernel(THREADS)
def write_target_keys(
    growth: GrowthParams, batch: Batch, level: Level, order: TargetOrder, own: SortedLevel, n_nodes: int
) -> None:
    """A thread owns one of the level's rows."""
    place = grid_thread()
    if place < own.n_rows:
        node = count_below(own.ends, 0, n_nodes, place + 1)
        at = position(batch, level.depth, np.int64(batch.records[(level.first + node) * FIELDS + START]))
        row = row_in(batch.rows[at + own.ends[node] - 1 - place])
        for output in range(growth.n_outputs):
            rank = order.ranks[output * order.n_rows + row]
            own.rows[output * own.n_rows + place] = (output * n_nodes + node) << 32 | rank


@kernel(THREADS)
def gather_sorted(
    growth: GrowthParams, batch: Batch, level: Level, order: TargetOrder, own: SortedLevel, n_nodes: int
) -> None:
    """A thread owns one of the level's places in the order."""
    for output in range(growth.n_outputs if grid_thread() < own.n_rows else 0):
        place = output * own.n_rows + grid_thread()
        tree = np.int64(batch.trees[level.first + (own.rows[place] >> 32) - output * n_nodes])
        row = order.by_target[output * order.n_rows + (own.rows[place] & 0xFFFFFFFF)]
        own.rows[place], own.sorted.weights[place] = row, order.bags[tree * order.n_rows + row]
        own.sorted.targets[place] = order.targets[output * order.n_rows + row]


@kernel(WARP)
def measure_medians(growth: GrowthParams, batch: Batch, level: Level, own: SortedLevel, n_nodes: int) -> None:
    """A thread owns a node."""
    node = grid_thread()
    if node >= n_nodes:
        return
    record, widest, loss, settled = (level.first + node) * FIELDS, 0.0, 0.0, True
    size, weight = np.int64(batch.records[record + SIZE]), np.int64(batch.records[record + WEIGHT])
    for output in range(growth.n_outputs):
        end = output * own.n_rows + own.ends[node]
        widest = max(widest, own.sorted.targets[end - 1] - own.sorted.targets[end - size])
    scale = node_scale(growth.objective, widest, weight)
    for output in range(growth.n_outputs):
        first = output * own.n_rows + own.ends[node] - size
        median, its_loss = measure_sorted(own.sorted, first, size, weight, scale)
        own.values[node * growth.n_outputs + output], loss = median, loss + its_loss
        settled = settled and is_near_median(growth, own.sorted, first, size, median)
    own.losses[node], own.scales[node] = loss, choose(settled, 0.0, scale)


@device
def code_range(coded: CodedMatrix, batch: Batch, by_warp: Any, column: int, tree: int, span: Any) -> Any:
    """The lowest code, the highest present one, and the highest."""
    lookup, least, most_present, most = lookup_of(coded, tree, column), np.int32(NO_CODE), np.int32(0), np.int32(0)
    for at in range(span[0] + thread_number(), span[1], block_size()):
        code = np.int32(code_at(coded, batch, column, lookup, batch.rows[at]))
        least, most = min(least, code), max(most, code)
        most_present = max(most_present, choose(code == coded.missing_code[column], np.int32(0), code))
    return (
        NO_CODE - np.int64(block_max(by_warp, np.int32(NO_CODE - least))),
        np.int64(block_max(by_warp, most_present)),
        np.int64(block_max(by_warp, most)),
    )


@device
def slot_at(coded: CodedMatrix, batch: Batch, own: SortedLevel, source: Any, place: int) -> int:
    """`source` is a column, its lookup, its layout, and the slot that missing rows take."""
    column, lookup, layout, missing_slot = source
    code = np.int64(code_at(coded, batch, column, lookup, own.rows[place]))
    return np.int32(slot_of(code, np.int64(layout[0]), np.int64(layout[1]), layout[2], missing_slot))


@device
def load_tile(coded: CodedMatrix, batch: Batch, own: SortedLevel, source: Any, tile: Any, first: int, end: int) -> int:
    """Each thread brings in one row's slot, weight, balance and gap. Returns how many rows there are."""
    place, thread = first + thread_number(), thread_number()
    cuda.syncthreads()
    if place < end:
        tile[0][thread], tile[1][thread] = slot_at(coded, batch, own, source, place), own.sorted.weights[place]
        tile[2][thread], tile[3][thread] = own.sorted.balances[place], own.sorted.gaps[place]
    cuda.syncthreads()
    return min(end - first, block_size())


@device
def count_left(coded: CodedMatrix, batch: Batch, own: SortedLevel, source: Any, tile: Any, rows: Any, cut: int) -> Any:
    """The weight and the number of the rows that are left of this thread's cut."""
    weight, count = np.int32(0), np.int32(0)
    for first in range(rows[0], rows[1], block_size()):
        for row in range(load_tile(coded, batch, own, source, tile, first, rows[1])):
            if tile[0][row] <= cut:
                weight, count = np.int32(weight + tile[1][row]), np.int32(count + 1)
    return weight, count


@device
def scan_rise(
    coded: CodedMatrix, batch: Batch, own: SortedLevel, source: Any, tile: Any, rows: Any, cut: int, left_weight: int
) -> float:
    """The sum of `gap_rise` for this thread's cut."""
    first, balance, rise, is_open = rows[0], np.int32(-left_weight), ZERO, True
    while first < rows[1] and is_open:
        count = load_tile(coded, batch, own, source, tile, first, rows[1])
        for row in range(count):
            if tile[0][row] <= cut:
                balance = np.int32(balance + 2 * tile[1][row])
            rise += gap_rise(balance, tile[2][row], tile[3][row])
        first, is_open = first + count, cuda.syncthreads_or(np.int32(before_a_median(balance, tile[2][count - 1]))) != 0
    return rise


@kernel(THREADS, resident_blocks=2)
def split_by_medians(
    coded: CodedMatrix, growth: GrowthParams, batch: Batch, level: Level, own: SortedLevel, size_class: int
) -> None:
    """A block owns a node. A thread owns the cut after one slot, or in a small node after one row's."""
    by_warp = cuda.shared.array(SCRATCH, np.int64)
    slots, weights = cuda.shared.array(THREADS, np.int32), cuda.shared.array(THREADS, np.int32)
    tile = slots, weights, cuda.shared.array(THREADS, np.int32), cuda.shared.array(THREADS, np.float32)
    number, tree, at, size, weight = queued_node(batch, level, size_class, block_number())
    if own.scales[number] == 0.0:
        return
    key, least, end = level.keys[number], least_score(growth, weight, own.scales[number]), own.ends[number]
    (place, step), span = start_feature_walk(coded, key), (at, at + size, batch.rows + at)
    best, n_drawn, n_found = np.int32(NO_CUT), 0, 0
    while features_ahead(coded, growth, n_drawn, n_found, features_wanted(growth, size)) > 0:
        column, place = next_feature(coded, batch.order, tree * coded.walk_length, place, step)
        column, n_drawn, codes = choose(column < coded.n_features, column, NO_COLUMN), n_drawn + 1, (0, 0, 0)
        while column != NO_COLUMN and codes[0] == codes[2]:
            codes = code_range(coded, batch, by_warp, column, tree, span)
            column = choose(codes[0] == codes[2], low_column(coded, column), column)
        if column == NO_COLUMN:
            continue
        n_found, layout = n_found + 1, layout_of(coded, growth, key, size, column, codes)
        terms = terms_of(coded, growth, column, codes, size, least)
        for side in range(choose(layout[2] >= 0, 2, 1)):
            source = column, lookup_of(coded, tree, column), layout, choose(side == 0, np.int64(layout[3]), -1)
            cut = np.int32(thread_number())
            if size <= SMALL_NODE:
                cut = slot_at(coded, batch, own, source, end - 1 - min(thread_number(), size - 1))
            left_weight, left_rows = count_left(coded, batch, own, source, tile, (end - size, end), cut)
            score = ZERO
            for output in range(growth.n_outputs):
                rows = output * own.n_rows + end - size, output * own.n_rows + end
                score += rise_score(scan_rise(coded, batch, own, source, tile, rows, cut, left_weight), terms[2])
            merit = cut_merit(growth, score, left_weight, weight, left_rows, size, terms)
            merit = np.int32(choose(cut >= 0 and cut < layout[3], merit, NO_CUT))
            # The block meets its candidates in the order in which they win ties.
            highest = block_max(by_warp, merit)
            if highest > best:
                slot = -np.int64(block_max(by_warp, np.int32(choose(merit == highest, -cut, -NO_CODE))))
                best, limit = highest, last_left_code(np.int64(layout[0]), np.int64(layout[1]), codes[1], slot)
                if thread_number() == 0:
                    write_cut(level.cuts, number * CUT_FIELDS, (column, codes[0], codes[1], limit, layout[2], side))
    if worth_splitting(best, least):
        cuda.syncthreads()
        cuts, no_stage = atomically(level.cuts), (batch.by_row, 0)
        part_rows(coded, growth, batch, by_warp, (tree, at, size), span, cuts, number * CUT_FIELDS, no_stage)
        level.is_split[number] = 1


def _sort_level(growth: GrowthParams, batch: Batch, level: Level, order: TargetOrder, n_nodes: int) -> SortedLevel:
    ends = cupy.cumsum(batch.records[SIZE::FIELDS][level.first : level.first + n_nodes], dtype=np.int64)
    n_rows = int(ends[-1])
    rows = SortedRows(*(cupy.empty(growth.n_outputs * n_rows, kind) for kind in ("f8", "i4", "i4", "f4")))
    results = (cupy.empty(each * n_nodes, np.float64) for each in (1, growth.n_outputs, 1))
    own = SortedLevel(n_rows, ends, cupy.empty(growth.n_outputs * n_rows, np.int64), rows, *results)
    write_target_keys.over(n_rows, growth, batch, level, order, own, n_nodes)
    own.rows.sort()
    gather_sorted.over(n_rows, growth, batch, level, order, own, n_nodes)
    measure_medians.over(n_nodes, growth, batch, level, own, n_nodes)
    return own


def grow_levels(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    level: Level,
    sizes: tuple[Array, int, int],
    targets: Array,
    bags: Array,
) -> GrownTrees:
    """Grow and finish a batch from its `level` of roots. `sizes` is as `level_below` takes it."""
    by_target, values, losses = cupy.argsort(targets), [], []
    order = TargetOrder(targets.shape[1], targets, by_target, cupy.argsort(by_target), bags)
    threads = [min(1 << (max(rows, WARP) - 1).bit_length(), THREADS) for rows in [*sizes[0].get().tolist(), THREADS]]
    while (counts := level.counts.get().tolist())[NODES]:
        own = _sort_level(growth, batch, level, order, counts[NODES])
        values.append(own.values)
        losses.append(own.losses)
        for size_class in reversed(range(N_CLASSES)):
            split_by_medians(
                counts[size_class], coded, growth, batch, level, own, size_class, threads=threads[size_class]
            )
        del own
        level = level_below(coded, growth, batch, level, counts, sizes)
    grown = finish_trees(coded, growth, batch, len(bags), level.first)
    breadth_first = cupy.argsort(batch.trees[: level.first], kind="stable")
    grown = grown._replace(
        node_values=cupy.concatenate(values).reshape(level.first, -1)[breadth_first].ravel(),
        node_losses=cupy.concatenate(losses)[breadth_first],
    )
    return with_node_values_in_leaves(grown)
