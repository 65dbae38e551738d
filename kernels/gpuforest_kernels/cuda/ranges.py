"""A block finds the range of some rows' targets, and of their codes in a group of columns at once.

With 5 columns and 32 threads, thread t takes column `t % 5`, and every 6th row from row `t // 5`. Neighbouring threads
so read one row, whose codes lie side by side. Those two numbers and the 6 are a thread's `role`. A `span` is the
first and end position of the rows, and a pointer to their entries.

The codes are kept for the later passes in a `stage`, if there is room: a pointer to the code of the span's
first row in the thread's column, and the stride from row to row. With a stride of 0 there is none.
"""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, CodedMatrix, GrowthParams
from ..objectives.base import is_classifier, node_scale
from ..rules.primitives import choose
from ..rules.slots import slot_layout
from ..rules.splits import NO_CODE
from .batch import (
    AS_STORED,
    Batch,
    code_at,
    count_outputs,
    from_sortable,
    row_in,
    target_at,
    targets_differ,
    to_sortable,
)
from .compiler import device
from .threads import WARP, block_max, block_size, quotient, thread_number, unsigned

MOST_COLUMNS = 32
# A column's range, as numbers that rise from zero: NO_CODE less the lowest code, the highest present one, the highest.
BELOW, HIGHEST_PRESENT, HIGHEST = range(3)
RANGE_FIELDS = 3
RANGE_WORDS = RANGE_FIELDS * MOST_COLUMNS


@device
def role_among(n_columns: int) -> tuple[int, int, int]:
    """This thread's column, its first row and its step. A thread that is left over has a first row of at least that."""
    phase, step = quotient(thread_number(), n_columns), quotient(block_size(), n_columns)
    # A step of whole sectors keeps the warps from sharing any.
    return thread_number() - phase * n_columns, phase, choose(step > WARP, step & -16, step)


@device
def has_varied_targets(growth: GrowthParams, batch: Batch, at: int, size: int) -> bool:
    """The block reads until it sees two that differ."""
    done, varied = 0, False
    while done < size and not varied:
        other = at + min(done + thread_number(), size - 1)
        done, varied = done + block_size(), cuda.syncthreads_or(np.int32(targets_differ(growth, batch, at, other))) != 0
    return varied


@device
def target_bounds(
    by_warp: Any, growth: GrowthParams, batch: Batch, output: int, first: int, end: int
) -> tuple[int, int]:
    """The lowest target negated, and the highest, as sortable integers."""
    least = most = target_at(growth, batch, output, first)
    at = first + thread_number()
    while at < end:
        least, most = min(least, target_at(growth, batch, output, at)), max(most, target_at(growth, batch, output, at))
        at += block_size()
    return block_max(by_warp, -to_sortable(least)), block_max(by_warp, to_sortable(most))


@device
def output_range(bounds: Array, first_bound: int, output: int) -> tuple[float, float]:
    """An output's lowest target, and how far above that the highest is."""
    lowest = from_sortable(-bounds[first_bound + 2 * output])
    return lowest, from_sortable(bounds[first_bound + 2 * output + 1]) - lowest


@device
def scale_within(growth: GrowthParams, bounds: Array, first_bound: int, weight: int) -> float:
    """The scale of a node. Classes have no bounds, and here count as varied."""
    widest = 1.0 if is_classifier(growth.objective) else 0.0
    for output in range(0 if is_classifier(growth.objective) else count_outputs(growth)):
        widest = max(widest, output_range(bounds, first_bound, output)[1])
    return node_scale(growth.objective, widest, weight)


@device
def _widen_range(
    coded: CodedMatrix,
    batch: Batch,
    column: int,
    lookup: int,
    span: Any,
    role: Any,
    ranges: Any,
    stage: Any,
    is_usual: bool,
) -> None:
    (_, phase, step), missing_code = role, coded.missing_code[column]
    least, most_present, most = np.int32(NO_CODE), np.int32(0), np.int32(0)
    entry, staged, n_left = span[2] + phase, stage[0] + phase * stage[1], span[1] - span[0] - phase
    codes = batch.by_row + column
    while n_left > 0:
        if is_usual:
            code = np.int32(codes[row_in(entry[0]) * np.int64(np.uint32(batch.row_stride))])
        else:
            code = code_at(coded, batch, column, lookup, entry[0])
        if is_usual or stage[1] > 0:
            staged[0] = code
        least, most = min(least, code), max(most, code)
        if not is_usual:
            most_present = max(most_present, choose(code == missing_code, np.int32(0), code))
        entry, staged, n_left = entry + step, staged + step * stage[1], n_left - step
    first = role[0] * RANGE_FIELDS
    cuda.atomic.max(ranges, unsigned(first + BELOW), np.int32(NO_CODE - least))
    cuda.atomic.max(ranges, unsigned(first + HIGHEST_PRESENT), choose(is_usual, most, most_present))
    cuda.atomic.max(ranges, unsigned(first + HIGHEST), most)


@device
def measure_codes(
    coded: CodedMatrix, batch: Batch, column: int, lookup: int, span: Any, role: Any, ranges: Any, stage: Any
) -> None:
    """Widen this thread's column's entry of `ranges`, and fill the stage."""
    # The usual case gets a copy of the loop with no tests in it.
    if lookup == AS_STORED and stage[1] > 0 and coded.n_codes[column] == coded.missing_code[column]:
        _widen_range(coded, batch, column, lookup, span, role, ranges, stage, True)
    else:
        _widen_range(coded, batch, column, lookup, span, role, ranges, stage, False)


@device
def range_at(ranges: Any, first: int) -> tuple[int, int, int]:
    """The lowest code, the highest present one, and the highest."""
    return (
        NO_CODE - np.int64(ranges[unsigned(first + BELOW)]),
        np.int64(ranges[unsigned(first + HIGHEST_PRESENT)]),
        np.int64(ranges[unsigned(first + HIGHEST)]),
    )


@device
def layout_of(coded: CodedMatrix, growth: GrowthParams, key: int, size: int, column: int, codes: Any) -> Any:
    """For a column that varies over the range `codes`: its base and shift, its missing code or -1, its missing slot."""
    low, high, highest = codes
    base, shift = slot_layout(coded, growth, key, size, column, low, high, highest != high)
    return (
        np.int32(base),
        np.int32(shift),
        np.int32(choose(highest != high, highest, -1)),
        np.int32(((high - base) >> shift) + 1),
    )
