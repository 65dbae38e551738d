"""The search for a node's best split among the columns of a dense matrix."""

from typing import Any

import numpy as np

from ..arrays import NARROW_CODES, SMALL_NODE, CodedMatrix, GrowthParams
from ..jit.lanes import WIDTH, as_lanes, lane_numbers, load, load_pair, offset, store, unrolled_no_further
from ..objectives.base import ONE
from ..objectives.merit import column_direction, level_discount, worth_splitting
from ..rules import inlined
from ..rules.codes import NO_COLUMN, low_column, stored_low_bits
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, start_feature_walk
from ..rules.primitives import choose
from ..rules.slots import last_left_code, slot_of
from .by_row import ByRow, codes_from_words, gather_words, reads_words
from .many_outputs import fill_lines, sum_lines
from .moves import GROUP, gather
from .one_cut import has_one_cut, sum_one_cut
from .rare_values import codes_from_bits, has_unusual, is_in_bits, note_unusual
from .search import (
    code_range,
    cumulate_slots,
    draw_random_cuts,
    lay_out_slots,
    no_cuts,
    score_cuts,
    set_range,
    slots_in,
    winning_cut,
)
from .sums import add_rows, compare_rows
from .workspace import (
    CODES,
    COPIES,
    FEATURE,
    HIGH,
    LEFT_STRIDE,
    LOW,
    PICK_FIELDS,
    ROUND_CODES,
    ROUND_CODES_BY_ROW,
    SHARED,
    TILE,
    WORD_TILE,
    Workspace,
)

# Rows whose lines of `ByRow.codes` stay in the first-level cache while each feature of a round is gathered.
ROW_TILE = 64
# With fewer rows than this for each cell of a histogram, adding up its copies would cost more than they save.
ROWS_PER_COPIED_CELL = 2


@inlined
def gather_low_bits(coded: CodedMatrix, feature: int, rows: Any, size: int, codes: Any) -> None:
    for i in range(size):
        codes[i] = stored_low_bits(coded, feature, np.int64(rows[i]))
    store(codes, size, codes[0])


@inlined
def gather_codes(coded: CodedMatrix, by_row: ByRow, ranks: Any, feature: int, rows: Any, size: int, codes: Any) -> None:
    """Copy the node's codes of one feature to `codes`, padded with the first.

    Reading past the node is safe, since every entry of the row buffers names some row.
    """
    wide = coded.n_codes[feature] > NARROW_CODES
    if feature >= coded.n_features:
        gather_low_bits(coded, feature - coded.n_features, rows, size, codes)
    elif size <= by_row.most_rows:
        source, step, mask = offset(by_row.codes, by_row.places[feature]), by_row.steps[feature], by_row.masks[feature]
        i = 0
        while i < size:
            for j in range(GROUP):
                codes[i + j] = load_pair(source, rows[i + j] * step) & mask
            i = unrolled_no_further(i + GROUP)
    elif wide:
        gather(offset(coded.wide, feature * coded.stride), rows, codes, size)
    else:
        gather(offset(coded.narrow, 2 * feature * coded.stride), rows, codes, size)
    finish_codes(coded, ranks, feature, size, codes)


@inlined
def finish_codes(coded: CodedMatrix, ranks: Any, feature: int, size: int, codes: Any) -> None:
    """Turn levels into the tree's ranks, and pad the codes."""
    if coded.n_ranks > 0 and coded.level_start[feature] >= 0:
        for i in range(size):
            codes[i] = ranks[coded.level_start[feature] + codes[i]]
    store(codes, size, codes[0])


@inlined
def gather_round(
    work: Workspace, coded: CodedMatrix, source: ByRow, ranks: Any, node: Any, span: Any, in_words: bool
) -> None:
    """Gather the codes of the picks from `span[0]` up to `span[1]`."""
    (key, rows, size), words = node, work.row_words
    tile = choose(in_words, WORD_TILE, choose(size <= source.most_rows, ROW_TILE, size))
    for first in range(0, size, tile):
        count = min(tile, size - first)
        if in_words:
            gather_words(source, offset(rows, first), count, work.slots, words)
        for pick in range(span[0], span[1]):
            entry = offset(work.picks, pick * PICK_FIELDS)
            feature, codes = entry[FEATURE], offset(work.codes, entry[CODES] + first)
            if in_words:
                codes_from_words(source, words, feature, count, codes)
                finish_codes(coded, ranks, feature, count, codes)
            elif not is_in_bits(coded, source.rare, feature, size):
                gather_codes(coded, source, ranks, feature, offset(rows, first), count, codes)
            elif first == 0:
                codes_from_bits(work, source.rare, feature, (key, rows, size), codes)


@inlined
def sum_by_slot(
    work: Workspace,
    growth: GrowthParams,
    at: int,
    size: int,
    n_present: int,
    codes: Any,
    layout: tuple[int, int, int, int],
) -> int:
    """Fill `left` through a histogram. Returns the number of entries filled."""
    base, shift, missing_code, missing_slot = layout
    n_slots = slots_in(layout)
    copies = COPIES if size >= ROWS_PER_COPIED_CELL * n_present * n_slots else 1
    stride = copies * n_slots
    copy_starts = (lane_numbers() & (copies - 1)) * n_slots
    for first in range(0, size, TILE):
        count = min(TILE, size - first)
        for i in range(0, count, WIDTH):
            slots = slot_of(as_lanes(load(codes, first + i), np.int32), base, shift, missing_code, missing_slot)
            store(work.slots, i, slots + copy_starts)
        if growth.min_leaf_rows > 1:
            for i in range(count):
                work.row_histogram[work.slots[i]] += 1
        add_rows(work, growth, at, first, count, stride)
    cumulate_slots(work, growth, n_present, n_slots, stride, size)
    for slot in range(0, n_slots, WIDTH):
        store(work.cuts, slot, lane_numbers() + slot)
    return n_slots


@inlined
def sum_by_row(
    work: Workspace,
    growth: GrowthParams,
    at: int,
    size: int,
    n_present: int,
    codes: Any,
    layout: tuple[int, int, int, int],
) -> int:
    """Fill `left` for a small node, with a cut after each row's slot. Returns the number of entries filled."""
    base, shift, missing_code, missing_slot = layout
    for lane in range(0, size, WIDTH):
        store(work.cuts, lane, slot_of(as_lanes(load(codes, lane), np.int32), base, shift, missing_code, missing_slot))
    for lane in range(0, size, WIDTH):
        compare_rows(work, growth, at, size, n_present, lane)
        if growth.min_leaf_rows > 1:
            left_rows = as_lanes(0, np.int32)
            for i in range(size):
                left_rows += as_lanes(load(work.cuts, lane) >= work.cuts[i], np.int32)
            store(work.left, (growth.n_channels + 1) * LEFT_STRIDE + lane, left_rows)
    return size


def search_columns(
    work: Workspace, coded: CodedMatrix, source: ByRow, growth: GrowthParams, ranks: Any, node: Any
) -> tuple[int, int, Any]:
    """The winning candidate, or -1 if none is worth a split; its slot; and the node's codes of its feature.

    Features go in rounds: all of a round's codes are gathered before any is read. A vector load must otherwise wait for
    the scalar stores under it, and with them for the whole of the feature before.
    """
    key, start, at, size, n_present, least = node
    best = no_cuts()
    rows, segment = offset(work.rows, at), (size + 2 * WIDTH - 1) & -WIDTH
    note_unusual(source.rare, rows, size, work.unusual)
    place, step = start_feature_walk(coded, key)
    n_drawn, n_found, n_wanted = 0, 0, features_wanted(growth, size)
    # Picks from `first_kept` on still have their codes, in the first `used` entries of the buffer.
    first_kept = used = 0
    in_words = reads_words(source, work.capacity, size, growth.max_features)
    in_lines = size <= work.most_lines
    if growth.n_outputs > 1 and in_lines:
        fill_lines(work, growth, at, size)
    most_codes = choose(in_words or size <= source.most_rows, ROUND_CODES_BY_ROW, ROUND_CODES)
    while features_ahead(coded, growth, n_drawn, n_found, n_wanted) > 0 and not work.cancelled[0]:
        if used > most_codes:
            first_kept, used = n_found, 0
        n_gathered = n_found
        while used <= most_codes and features_ahead(coded, growth, n_drawn, n_gathered, n_wanted) > 0:
            feature, place = next_feature(coded, work.order, 0, place, step)
            n_drawn += 1
            # Written even for a constant feature, to be written over, since a branch here would be a coin toss.
            entry = offset(work.picks, n_gathered * PICK_FIELDS)
            entry[FEATURE], entry[CODES] = feature, used
            may_vary = (start >= work.constant_until[feature]) & has_unusual(work.unusual, feature)
            n_gathered, used = n_gathered + may_vary, used + choose(may_vary, segment, 0)
        gather_round(work, coded, source, ranks, (key, rows, size), (n_found, n_gathered), in_words)
        first_new = n_found
        for pick in range(first_new, n_gathered):
            feature, first_code = work.picks[pick * PICK_FIELDS + FEATURE], work.picks[pick * PICK_FIELDS + CODES]
            low, high = code_range(offset(work.codes, first_code), size)
            column = feature
            if (low == high) & (low_column(coded, feature) != NO_COLUMN):
                column, codes = low_column(coded, feature), offset(work.codes, first_code)
                work.picks[n_found * PICK_FIELDS + SHARED] = low
                gather_low_bits(coded, feature, rows, size, codes)
                low, high = code_range(codes, size)
            entry = offset(work.picks, n_found * PICK_FIELDS)
            entry[FEATURE], entry[CODES], entry[LOW], entry[HIGH] = column, first_code, low, high
            work.constant_until[feature] = choose(low == high, start + size, 0)
            set_range(coded, entry, offset(work.codes, first_code), size)
            n_found += low != high
        if growth.random_cuts:
            draw_random_cuts(work, coded, key, first_new, n_found)
        for pick in range(first_new, n_found):
            entry = offset(work.picks, pick * PICK_FIELDS)
            codes = offset(work.codes, entry[CODES])
            layout = lay_out_slots(coded, growth, key, size, entry)
            if has_one_cut(growth, n_present, layout):
                limit = last_left_code(layout[0], layout[1], entry[HIGH], np.int64(0))
                n_cuts = sum_one_cut(work, growth, at, size, n_present, codes, limit)
            elif growth.n_outputs > 1 and in_lines:
                n_cuts = sum_lines(work, growth, size, codes, layout)
            elif size <= SMALL_NODE:
                n_cuts = sum_by_row(work, growth, at, size, n_present, codes, layout)
            else:
                n_cuts = sum_by_slot(work, growth, at, size, n_present, codes, layout)
            discount = level_discount(coded, growth, entry[FEATURE], size) if coded.n_ranks > 0 else ONE
            terms = discount, least, column_direction(coded, growth, entry[FEATURE], entry[LOW], entry[HIGH])
            best = score_cuts(work, growth, n_present, n_cuts, pick, (layout, codes), terms, best)
    merit, candidate, slot = winning_cut(best)
    if not worth_splitting(merit, least):
        return -1, 0, work.codes

    entry = offset(work.picks, (candidate >> 1) * PICK_FIELDS)
    codes = offset(work.codes, entry[CODES])
    if candidate >> 1 < first_kept:
        gather_codes(coded, source, ranks, entry[FEATURE], rows, size, codes)
    return np.int64(candidate), np.int64(slot), codes
