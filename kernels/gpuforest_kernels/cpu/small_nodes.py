"""The search in a node of a few rows of a dense matrix. It finds what `dense_search` does, with less fixed cost.

One feature of such a node would leave most lanes idle, so four features go through them together: lane `4 * i + k`
holds the cut after row i in feature k.
"""

from typing import Any

import numpy as np

from ..arrays import SMALL_NODE, CodedMatrix, GrowthParams
from ..jit.dealing import count_bits, lane_bits
from ..jit.lanes import QUAD, WIDTH, lane_numbers, load, load_quad, offset, store, unrolled_no_further
from ..objectives.base import ONE, ZERO, forbids_cuts
from ..objectives.merit import NO_CUT, beats, cut_merit, keep_direction, least_score, worth_splitting
from ..rules import inlined
from ..rules.codes import NO_COLUMN, low_column
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, start_feature_walk
from ..rules.primitives import choose, to_float32, to_int64
from .addends import pack_rows, score_lanes, sum_left
from .by_row import ByRow, has_differences, note_differences
from .dense_search import gather_codes
from .quads import (
    DIRECTIONS,
    HIGHS,
    LOWS,
    MISSING_CODES,
    RANDOM_CUTS,
    draw_cuts,
    gather_quad,
    note_direction,
    put_missing_first,
    rank_levels,
)
from .rare_values import has_unusual, note_unusual
from .search import ALIKE, SPLIT, UNDECIDED, UNSPLIT, Choice, code_range, no_choice, no_cuts, winning_cut
from .workspace import Workspace

# A walk's place, its step, and the number of places that it has visited.
Walk = tuple[int, int, int]


@inlined
def is_small(coded: CodedMatrix, growth: GrowthParams, size: int) -> bool:
    """Whether a node can be split here: it has few rows, and nothing but the sums of one output decides its cut."""
    is_plain = growth.n_outputs == 1 and growth.accuracy == 0.0
    return size <= SMALL_NODE and is_plain and (coded.n_ranks == 0 or size <= growth.undiscounted_rows)


@inlined
def any_cut_will_do(growth: GrowthParams) -> bool:
    is_free = not forbids_cuts(growth.objective) and not growth.is_constrained
    return growth.min_gain == 0.0 and growth.min_leaf_weight == 1 and is_free


@inlined
def list_features(
    work: Workspace, coded: CodedMatrix, by_row: ByRow, growth: GrowthParams, node: Any, walk: Walk, n_found: int
) -> tuple[int, Walk]:
    """List features that may vary, enough if all of them do. Returns how many, and the walk after them."""
    (start, size, listed), (place, step, n_drawn), count = node, walk, 0
    while True:
        n_ahead = features_ahead(coded, growth, n_drawn, n_found + count, features_wanted(growth, size))
        if n_ahead <= 0:
            break
        n_drawn += n_ahead
        # A constant feature is written over, since a branch here would be a coin toss.
        while n_ahead > 0 and by_row.is_short:
            feature, place = next_feature(coded, work.order, 0, place, step)
            listed[count], n_ahead = feature, unrolled_no_further(n_ahead - 1)
            count += has_differences(by_row, work.differences, feature)
        while n_ahead > 0:
            feature, place = next_feature(coded, work.order, 0, place, step)
            listed[count], n_ahead = feature, unrolled_no_further(n_ahead - 1)
            count += (start >= work.constant_until[feature]) & has_unusual(work.unusual, feature)
    store(listed, count, 0)
    return count, (place, step, n_drawn)


@inlined
def cut_merits(work: Workspace, growth: GrowthParams, node: Any, least: float, cuts: Any) -> Any:
    (size, weight, n_present), direction = node, ZERO
    score, left_weight, left = score_lanes(work, growth, node, cuts)
    if growth.is_constrained:
        # The last channel is the output, or the second class.
        directions, direction = to_float32(load_quad(work.quads, DIRECTIONS)), ONE
        score = keep_direction(score, directions, left, work.totals[n_present - 1], left_weight, weight)
    left_rows = left_weight
    if growth.min_leaf_rows > 1:
        left_rows = sum_left(work, work.addends, size, cuts)[0]
    return cut_merit(growth, score, left_weight, weight, left_rows, size, (ONE, least, direction))


@inlined
def score_quad(
    work: Workspace, growth: GrowthParams, node: Any, least: float, picks: Any, n_sides: int, best: Any
) -> Any:
    """Score the features in `quads`. `best` and the candidates are as in `search`, but a cut is named by its code.

    `picks` has each lane's place in `work.listed`, or -1.
    """
    (merits, candidates, limits), size, side = best, node[0], 0
    while side < n_sides:
        if side:
            put_missing_first(work, size)
        candidate, entry = picks * 2 + side, 0
        while entry < choose(growth.random_cuts, 1, QUAD * size):
            cuts = load_quad(work.quads, RANDOM_CUTS) if growth.random_cuts else load(work.quads, entry)
            merit = choose((picks | cuts) >= 0, cut_merits(work, growth, node, least, cuts), NO_CUT)
            better = beats((merit, candidate, cuts), (merits, candidates, limits))
            merits, limits = choose(better, merit, merits), choose(better, cuts, limits)
            candidates, entry = choose(better, candidate, candidates), unrolled_no_further(entry + WIDTH)
        side = unrolled_no_further(side + 1)
    return merits, candidates, limits


@inlined
def note_constants(work: Workspace, coded: CodedMatrix, features: Any, count: int, live_bits: int, end: int) -> bool:
    """Mark a quad's constant features for the subtree. Returns whether one of them may yet vary in its low bits."""
    for lane in range(count):
        is_constant = live_bits >> lane & 1 == 0
        if is_constant & (low_column(coded, features[lane]) != NO_COLUMN):
            return True
        work.constant_until[features[lane]] = choose(is_constant, end, 0)
    return False


@inlined
def finish_lanes(
    work: Workspace, coded: CodedMatrix, growth: GrowthParams, ranks: Any, features: Any, count: int, size: int
) -> None:
    for lane in range(count):
        if coded.n_ranks > 0 and coded.level_start[features[lane]] >= 0:
            rank_levels(work, coded, ranks, features[lane], size, lane)
        if growth.is_constrained:
            note_direction(work, coded, growth, features[lane], size, lane)


def search_small_node(
    work: Workspace, coded: CodedMatrix, by_row: ByRow, growth: GrowthParams, ranks: Any, node: Any
) -> tuple[int, Choice]:
    """As `growth.search_any_node`. A node that needs low bits, or a random cut with missing rows, is UNDECIDED."""
    key, start, at, size, weight = node
    # Two rows can be parted in only one way, so nothing needs scoring.
    is_pair, rows = size == 2 and any_cut_will_do(growth), offset(work.rows, at)
    if is_pair:
        n_present, scale = 0, np.float64(work.targets[at] != work.targets[at + 1])
    else:
        n_present, scale = pack_rows(work, growth, at, size, weight)
    if scale == 0.0:
        return ALIKE, no_choice(work)
    if growth.min_leaf_rows > 1:
        for i in range(0, SMALL_NODE, WIDTH):
            store(work.addends, i, lane_numbers() < size - i)
    if by_row.is_short:
        note_differences(by_row, rows, size, work.differences)
    else:
        note_unusual(by_row.rare, rows, size, work.unusual)
    least, best, lanes = least_score(growth, weight, scale), no_cuts(), lane_numbers() & (QUAD - 1)
    place, step = start_feature_walk(coded, key)
    walk, n_found, n_tried, n_listed, winner = (place, step, np.int64(0)), np.int64(0), 0, 0, 0
    while True:
        if n_tried == n_listed:
            n_new, walk = list_features(
                work, coded, by_row, growth, (start, size, offset(work.listed, n_listed)), walk, n_found
            )
            if n_new == 0:
                break
            n_listed += n_new
        own, count = offset(work.listed, n_tried), min(n_listed - n_tried, QUAD)
        features = to_int64(own[0]), to_int64(own[1]), to_int64(own[2]), to_int64(own[3])
        picks, n_tried, winner = lanes + n_tried, n_tried + count, features[0]
        if is_pair and by_row.is_short:
            n_found += 1
            break
        low, high = gather_quad(work, coded, by_row, features, at, size)
        is_live = (low < high) & (lanes < count)
        n_live = count_bits(lane_bits(is_live)) // QUAD
        if n_live < count and note_constants(work, coded, own, count, lane_bits(is_live), start + size):
            return UNDECIDED, no_choice(work)
        if n_live == 0:
            continue
        n_found += n_live
        if is_pair:
            break
        any_missing = lane_bits(is_live & (high == load(work.quads, MISSING_CODES))) != 0
        if growth.random_cuts and any_missing:
            return UNDECIDED, no_choice(work)
        if growth.random_cuts or growth.is_constrained or coded.n_ranks > 0:
            store(work.quads, LOWS, low)
            store(work.quads, HIGHS, high)
            finish_lanes(work, coded, growth, ranks, own, count, size)
        if growth.random_cuts:
            draw_cuts(work, coded, key, features, size)
        picks = choose(is_live, picks, -1)
        best = score_quad(work, growth, (size, weight, n_present), least, picks, 1 + any_missing, best)
    if n_found == 0:
        return UNSPLIT, no_choice(work)
    candidate = limit = 0
    if not is_pair:
        merit, candidate, limit = winning_cut(best)
        if not worth_splitting(merit, least):
            return UNSPLIT, no_choice(work)
        winner = to_int64(work.listed[candidate >> 1])
    gather_codes(coded, by_row, ranks, winner, rows, size, work.codes)
    lowest, highest = code_range(work.codes, size)
    missing_code = choose(highest == coded.missing_code[winner], highest, -1)
    cut = choose(is_pair, lowest, limit), missing_code, candidate & 1 == 1
    return SPLIT, (winner, cut, lowest << 16 | highest, work.codes)
