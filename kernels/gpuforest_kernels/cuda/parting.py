"""A block moves some of a node's rows to the other buffer, once its cut is known."""

from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import CodedMatrix, GrowthParams
from ..rules.primitives import choose
from ..rules.slots import goes_left
from ..rules.splits import NO_CODE
from .batch import (
    COLUMN,
    FIRST_RIGHT,
    LAST_LEFT,
    LEFT_WEIGHT,
    LIMIT,
    MISSING_CODE,
    N_LEFT,
    N_RIGHT,
    SIDE,
    Batch,
    code_at,
    lookup_of,
    move_row,
    other_buffer,
    weight_in,
)
from .compiler import device
from .threads import (
    MOST_WARPS,
    WARP,
    ballot,
    block_max,
    block_running_sum,
    block_size,
    count_bits,
    lane_number,
    quotient,
    raise_to,
    sum_of_earlier_warps,
    thread_number,
    unsigned,
    warp_sum,
)


@device
def _first_places(by_warp: Any, cuts: Any, first: int, n_left: int, count: int, n_earlier: int) -> tuple[int, int]:
    """How many rows precede this warp's on each side. It has `n_left` of the block's `count`, after `n_earlier`."""
    before = sum_of_earlier_warps(by_warp, n_left)
    cuda.syncthreads()
    if thread_number() == block_size() - 1:
        by_warp[MOST_WARPS] = cuda.atomic.add(cuts, unsigned(first + N_LEFT), np.int32(before + n_left))
        by_warp[MOST_WARPS + 1] = cuda.atomic.add(cuts, unsigned(first + N_RIGHT), np.int32(count - before - n_left))
    cuda.syncthreads()
    return by_warp[MOST_WARPS] + before, by_warp[MOST_WARPS + 1] + n_earlier - before


@device
def part_rows(
    coded: CodedMatrix,
    growth: GrowthParams,
    batch: Batch,
    by_warp: Any,
    node: Any,
    span: Any,
    cuts: Any,
    first: int,
    stage: Any,
) -> None:
    """Left rows fill the node's range from its start, and right ones from its end, each in the order of `span`.

    `node` is its tree, first position and size, and `cuts[first:]` its cut. `stage` is that of the cut's column.
    """
    (tree, node_at, size), (start, end, _) = node, span
    column, limit, missing_code = np.int64(cuts[first + COLUMN]), cuts[first + LIMIT], cuts[first + MISSING_CODE]
    missing_left, lookup, to = cuts[first + SIDE] != 0, lookup_of(coded, tree, column), other_buffer(batch, node_at)
    left_weight, last_left, first_right = np.int32(0), np.int32(0), np.int32(NO_CODE)
    earlier = (1 << lane_number()) - 1
    while start < end:
        # Each warp takes a run of rows, and each lane keeps a bit for the side of each of its own.
        count = min(end - start, WARP * block_size())
        run = quotient(count + block_size() - 1, block_size()) * WARP
        n_earlier = min((thread_number() >> 5) * run, count)
        own, stop = start + n_earlier + lane_number(), start + min(n_earlier + run, count)
        at, sides, bit = own, np.uint32(0), np.uint32(1)
        staged = stage[0] + (own - span[0]) * stage[1]
        while at < stop:
            code = np.int32(staged[0]) if stage[1] > 0 else code_at(coded, batch, column, lookup, batch.rows[at])
            sides = np.uint32(sides | choose(goes_left(code, limit, missing_code, missing_left), bit, np.uint32(0)))
            if code <= limit:
                last_left = max(last_left, code)
            elif code != missing_code:
                first_right = min(first_right, code)
            at, staged, bit = at + WARP, staged + WARP * stage[1], np.uint32(bit << 1)
        n_left = warp_sum(np.int32(count_bits(sides)))
        left, right = _first_places(by_warp, cuts, first, n_left, count, n_earlier)
        at, entries, left, right = own, span[2] + (own - span[0]), to + left, to + size - 1 - right - lane_number()
        for _ in range(quotient(stop - own + lane_number() + WARP - 1, WARP)):
            on_left = sides & 1 != 0
            lefts = ballot(on_left)
            if at < stop:
                left_weight = np.int32(left_weight + weight_in(entries[0]) * (sides & 1))
                move_row(batch, growth, at, entries[0], choose(on_left, left, right) + count_bits(lefts & earlier))
            at, entries, sides = at + WARP, entries + WARP, np.uint32(sides >> 1)
            left, right = left + count_bits(lefts), right + count_bits(lefts) - WARP
        start += count
    found = (
        block_running_sum(by_warp, left_weight),
        block_max(by_warp, last_left),
        block_max(by_warp, np.int32(NO_CODE - first_right)),
    )
    if thread_number() == block_size() - 1:
        cuda.atomic.add(cuts, first + LEFT_WEIGHT, np.int32(found[0]))
        raise_to(cuts, first + LAST_LEFT, np.int32(found[1]))
        raise_to(cuts, first + FIRST_RIGHT, np.int32(found[2]))
