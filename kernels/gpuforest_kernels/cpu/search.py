"""The steps of a search for a node's best cut that dense and sparse matrices share."""

from typing import Any

import numpy as np

from ..arrays import CodedMatrix, GrowthParams
from ..jit.lanes import (
    WIDTH,
    as_lanes,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    last_lane,
    load,
    offset,
    store,
    unrolled_no_further,
    viewed_as,
)
from ..objectives.base import ZERO, by_order, channel_score
from ..objectives.merit import NO_CUT, Terms, beats, cut_merit, keep_direction
from ..rules import inlined
from ..rules.codes import has_own_values, lowest_value
from ..rules.primitives import choose
from ..rules.slots import layout_at, random_threshold, slot_layout
from ..rules.splits import NO_CODE
from .medians import order_slots, scan_scores
from .sums import cumulate, drain
from .workspace import (
    BASE,
    CUT,
    FEATURE,
    HIGH,
    LEFT_STRIDE,
    LOW,
    MISSING_CODE,
    PICK_FIELDS,
    SHIFT,
    SPAN,
    THRESHOLD,
    Workspace,
)

NO_CANDIDATE = 2**31 - 1
NOT_DRAWN = -1
# What becomes of a node. It is ALIKE if all its targets are equal.
SPLIT, UNSPLIT, ALIKE, UNDECIDED = range(4)
# A column; its last code on the left, its missing code or -1, and whether missing rows go left; the split's entry for
# `work.draws`; and the node's codes.
Choice = tuple[int, tuple[int, int, bool], int, Any]


@inlined
def no_choice(work: Workspace) -> Choice:
    return np.int64(0), (np.int64(0), np.int64(0), np.bool_(False)), np.int64(0), work.codes


@inlined
def code_range(codes: Any, size: int) -> tuple[int, int]:
    least = most = load(codes, 0)
    for i in range(WIDTH, size, WIDTH):
        loaded = load(codes, i)
        least = choose(loaded < least, loaded, least)
        most = choose(loaded > most, loaded, most)
    return lane_min(least), lane_max(most)


@inlined
def highest_present(codes: Any, size: int, missing_code: int) -> int:
    most = as_lanes(0, np.uint16)
    for i in range(0, size, WIDTH):
        loaded = load(codes, i)
        most = choose((loaded > most) & (loaded != missing_code), loaded, most)
    return lane_max(most)


@inlined
def set_range(coded: CodedMatrix, entry: Any, codes: Any, n_codes: int) -> None:
    """Take the missing code out of the range of a pick. `codes` has every code of the node at least once."""
    entry[MISSING_CODE], entry[CUT] = -1, NOT_DRAWN
    if entry[HIGH] == coded.missing_code[entry[FEATURE]]:
        entry[MISSING_CODE], entry[HIGH] = entry[HIGH], highest_present(codes, n_codes, entry[HIGH])


@inlined
def draw_random_cuts(work: Workspace, coded: CodedMatrix, key: int, first: int, end: int) -> None:
    """Give these picks the CUT that `slot_layout` would find. Their searches go in step, so that the misses overlap."""
    longest = 1
    for pick in range(first, end):
        entry = offset(work.picks, pick * PICK_FIELDS)
        feature, low, high, entry[SPAN] = entry[FEATURE], entry[LOW], entry[HIGH], 0
        if low < high and has_own_values(coded, feature):
            viewed_as(entry, np.float64)[THRESHOLD] = random_threshold(coded, key, feature, low, high)
            entry[CUT], entry[SPAN], longest = low, high - low, max(longest, high - low)
    while longest > 1:
        for pick in range(first, end):
            entry = offset(work.picks, pick * PICK_FIELDS)
            half, threshold = entry[SPAN] >> 1, viewed_as(entry, np.float64)[THRESHOLD]
            if half > 0:
                entry[CUT] += choose(lowest_value(coded, entry[FEATURE], entry[CUT] + half) <= threshold, half, 0)
                entry[SPAN] -= half
        longest -= longest >> 1


@inlined
def lay_out_slots(
    coded: CodedMatrix, growth: GrowthParams, key: int, size: int, entry: Any
) -> tuple[int, int, int, int]:
    """Finish a pick. Returns its layout: the base, the shift, the missing code or -1, and the missing slot."""
    high, missing_code = entry[HIGH], entry[MISSING_CODE]
    if growth.random_cuts and entry[CUT] != NOT_DRAWN:
        base, shift = layout_at(entry[CUT])
    else:
        base, shift = slot_layout(coded, growth, key, size, entry[FEATURE], entry[LOW], high, missing_code >= 0)
    entry[BASE], entry[SHIFT] = base, shift
    return base, shift, missing_code, ((high - base) >> shift) + 1


@inlined
def slots_in(layout: tuple[int, int, int, int]) -> int:
    """In whole vectors."""
    _, _, missing_code, missing_slot = layout
    return (missing_slot + choose(missing_code < 0, 0, 1) + WIDTH - 1) & -WIDTH


@inlined
def rank_slots(work: Workspace, cells: Any, count: int) -> None:
    """Put at most SMALL_NODE slots side by side, in their order. Equal ones leave a hole, which loses every tie."""
    first = choose(lane_numbers() < count, load(cells, 0), NO_CODE)
    second = choose(lane_numbers() + WIDTH < count, load(cells, WIDTH), NO_CODE)
    store(work.cuts, 0, NO_CODE)
    store(work.cuts, WIDTH, NO_CODE)
    for i in range(count):
        rank = lane_sum(as_lanes(first < cells[i], np.int32) + as_lanes(second < cells[i], np.int32))
        work.cuts[rank], cells[i] = cells[i], rank


@inlined
def cumulate_slots(work: Workspace, growth: GrowthParams, n_present: int, n_slots: int, stride: int, size: int) -> None:
    """Move the histograms into `left`."""
    cumulate(work, growth, n_present, n_slots, stride, size)
    if growth.min_leaf_rows > 1:
        left_rows = as_lanes(0, np.int32)
        for slot in range(0, n_slots, WIDTH):
            left_rows = last_lane(left_rows) + drain(work.row_histogram, slot, n_slots, stride)
            store(work.left, (growth.n_channels + 1) * LEFT_STRIDE + slot, left_rows)


@inlined
def move_missing_left(work: Workspace, growth: GrowthParams, n_present: int, n_cuts: int, missing_slot: int) -> None:
    """Add the missing rows, which are all that the last cut among present rows leaves out, to every entry of `left`."""
    last = 0
    while work.cuts[last] != missing_slot - 1:
        last += 1
    work.present[n_present], work.present[n_present + 1] = growth.n_channels, growth.n_channels + 1
    for index in range(n_present + 2):
        left = offset(work.left, work.present[index] * LEFT_STRIDE)
        missing = work.totals[work.present[index]] - left[last]
        for entry in range(0, n_cuts, WIDTH):
            store(left, entry, load(left, entry) + missing)


def _sum_scores(
    work: Workspace, growth: GrowthParams, n_present: int, entry: int, left_weight: Any, direction: float
) -> Any:
    score, index, weight = as_lanes(0, np.float32), 0, work.totals[growth.n_channels]
    while index < n_present:
        channel = work.present[index]
        left = load(work.left, channel * LEFT_STRIDE + entry)
        score += channel_score(growth.objective, left, work.totals[channel], left_weight, weight, work.origins[channel])
        index = unrolled_no_further(index + 1)
    if growth.is_constrained and direction != ZERO:
        channel = growth.n_channels - 1
        left = load(work.left, channel * LEFT_STRIDE + entry)
        score = keep_direction(score, direction, left, work.totals[channel], left_weight, weight)
    return score


# The scores of sixteen entries of `left`.
cut_scores = by_order(_sum_scores, scan_scores)


@inlined
def keep_better_cuts(
    work: Workspace, growth: GrowthParams, n_present: int, n_cuts: int, candidate: int, terms: Terms, best: Any
) -> Any:
    """Score the cuts in `left`. `best` is each lane's highest merit so far, with its candidate and its slot."""
    merits, candidates, slots = best
    weight, size = work.totals[growth.n_channels], work.totals[growth.n_channels + 1]
    for entry in range(0, n_cuts, WIDTH):
        left_weight = load(work.left, growth.n_channels * LEFT_STRIDE + entry)
        score = cut_scores(work, growth, n_present, entry, left_weight, terms[2])
        left_rows = load(work.left, (growth.n_channels + 1) * LEFT_STRIDE + entry)
        merit, cuts = cut_merit(growth, score, left_weight, weight, left_rows, size, terms), load(work.cuts, entry)
        better = beats((merit, candidate, cuts), (merits, candidates, slots))
        merits, slots = choose(better, merit, merits), choose(better, cuts, slots)
        candidates = choose(better, candidate, candidates)
    return merits, candidates, slots


@inlined
def no_cuts() -> Any:
    return as_lanes(NO_CUT, np.int32), as_lanes(0, np.int32), as_lanes(0, np.int32)


@inlined
def score_cuts(
    work: Workspace, growth: GrowthParams, n_present: int, n_cuts: int, pick: int, column: Any, terms: Terms, best: Any
) -> Any:
    """Score the cuts in `left` as the candidates 2 * pick (missing rows right) and 2 * pick + 1 (left).

    `column` is the feature's layout, and the node's codes of it if the objective sorts its targets.
    """
    layout, codes = column
    _, _, missing_code, missing_slot = layout
    for side in range(2 if missing_code >= 0 else 1):
        if side:
            move_missing_left(work, growth, n_present, n_cuts, missing_slot)
        order_slots(work, growth, codes, layout, side == 1)
        best = keep_better_cuts(work, growth, n_present, n_cuts, 2 * pick + side, terms, best)
    return best


@inlined
def winning_cut(best: Any) -> tuple[int, int, int]:
    merits, candidates, slots = best
    merit = lane_max(merits)
    candidate = lane_min(choose(merits == merit, candidates, NO_CANDIDATE))
    return merit, candidate, lane_min(choose((merits == merit) & (candidates == candidate), slots, NO_CODE))
