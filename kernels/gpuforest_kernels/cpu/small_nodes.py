"""Splitting a node of a few rows of a dense matrix. It finds what `dense_search` does, with less fixed cost.

One feature of such a node would leave most lanes idle, so four features go through them together: lane `4 * i + k`
holds the cut after row i in feature k. `work.quads` has the codes in that order, padded to whole vectors with the
first row's.

What a row adds to the left of a cut is packed into 32-bit addends: first its weight, and then a field for each channel
that the node has. With a node weight under 64, the fields have six bits, and one add sums the weight and four classes.
"""

from typing import Any

import numpy as np

from ..arrays import NARROW_CODES, SMALL_NODE, CodedMatrix, GrowthParams
from ..jit.lanes import (
    QUAD,
    WIDTH,
    as_lanes,
    lane_min,
    lane_numbers,
    load,
    load_pair,
    load_quad,
    offset,
    store,
    unrolled_no_further,
)
from ..objectives.base import ONE, ZERO, channel_score, forbids_cuts, node_scale, row_statistic
from ..objectives.merit import NO_CUT, beats, column_direction, cut_merit, keep_direction, least_score, worth_splitting
from ..rules import inlined
from ..rules.codes import NO_COLUMN, has_own_values, low_column
from ..rules.feature_walk import features_ahead, features_wanted, next_feature, start_feature_walk
from ..rules.primitives import bit_length, choose, to_float32, to_int64
from ..rules.slots import goes_left, random_code
from ..rules.splits import NO_CODE, split_test
from .by_row import ByRow
from .rare_values import has_unusual, note_unusual
from .search import ALIKE, NO_SPLIT, SPLIT, UNDECIDED, UNSPLIT, Split, no_cuts, random_cut_among, winning_cut
from .sums import by_task
from .workspace import FEATURE, PICK_FIELDS, Workspace

# After the codes in `work.quads`: each feature's missing code, its random cut, and its monotonic direction.
MISSING_CODES, RANDOM_CUTS, DIRECTIONS = (QUAD * (SMALL_NODE + row) for row in range(3))
# `work.addends` starts with a 1 for each row, which counts them.
ADDENDS = SMALL_NODE


@inlined
def is_small(coded: CodedMatrix, growth: GrowthParams, size: int) -> bool:
    """Whether a node can be split here: it has few rows, and nothing but the sums of one output decides its cut."""
    is_plain = growth.n_outputs == 1 and growth.accuracy == 0.0
    return size <= SMALL_NODE and is_plain and (coded.n_ranks == 0 or size <= growth.undiscounted_rows)


@inlined
def any_cut_will_do(growth: GrowthParams) -> bool:
    is_free = not forbids_cuts(growth.objective) and not growth.is_constrained
    return growth.min_gain == 0.0 and growth.min_leaf_weight == 1 and is_free


def _pack_classes(work: Workspace, growth: GrowthParams, at: int, size: int, weight: int) -> tuple[int, int, float]:
    labels, weights, n_bits = offset(work.targets, at), offset(work.weights, at), bit_length(weight)
    for channel in range(0, growth.n_channels, WIDTH):
        store(work.totals, channel, 0)
    n_present = i = 0
    while i < size:
        work.present[n_present] = labels[i]
        n_present += work.totals[labels[i]] == 0
        work.totals[labels[i]] += weights[i]
        i = unrolled_no_further(i + 1)
    if n_present == 1:
        return n_present, n_bits, 0.0
    # Scores are added in the order of the classes.
    for index in range(1, n_present):
        carried, place = work.present[index], 0
        while place < index:
            work.present[place], carried = min(work.present[place], carried), max(work.present[place], carried)
            place = unrolled_no_further(place + 1)
        work.present[index] = carried
    addends, shift = offset(work.addends, ADDENDS), n_bits
    for i in range(0, size, WIDTH):
        store(addends, i, choose(lane_numbers() < size - i, load(weights, i), 0))
    for index in range(n_present):
        if shift + n_bits > 32:
            addends, shift = offset(addends, SMALL_NODE), 0
        for i in range(0, size, WIDTH):
            is_own = (load(labels, i) == work.present[index]) & (lane_numbers() < size - i)
            earlier = choose(shift > 0, load(addends, i), as_lanes(0, np.int32))
            store(addends, i, choose(is_own, earlier + (load(weights, i) << shift), earlier))
        shift += n_bits
    return n_present, n_bits, 1.0


def _pack_values(work: Workspace, growth: GrowthParams, at: int, size: int, weight: int) -> tuple[int, int, float]:
    values, weights, addends = offset(work.targets, at), offset(work.weights, at), offset(work.addends, ADDENDS)
    lowest = highest = values[0]
    i = 1
    while i < size:
        lowest, highest = choose(values[i] < lowest, values[i], lowest), choose(values[i] > highest, values[i], highest)
        i = unrolled_no_further(i + 1)
    scale, total = node_scale(growth.objective, highest - lowest, weight), 0
    for i in range(0, 2 * SMALL_NODE, WIDTH):
        store(addends, i, 0)
    i = 0
    while i < size:
        part = row_statistic(growth.objective, values[i], weights[i], lowest, scale, np.int64(32)) >> 32
        addends[i], addends[SMALL_NODE + i], total = weights[i], part, total + part
        i = unrolled_no_further(i + 1)
    work.present[0], work.totals[0], work.origins[0] = 0, total, lowest * scale
    return 1, 31, scale


# Fills the addends, `present` and `totals`. Returns how many channels are present, the bits of a field, and the scale
# of the targets, which is 0 if they are all equal.
pack_rows = by_task(_pack_classes, _pack_values)


@inlined
def place_rows(work: Workspace, by_row: ByRow, at: int, size: int) -> None:
    """Note where each row lies in a column of narrow codes and in one of wide codes, padded with the first."""
    narrow_step, wide_step = choose(by_row.most_rows > 0, by_row.row_bytes, 1), max(by_row.row_bytes, 2)
    first = 0
    while first < size:
        for i in range(first, first + QUAD):
            row = to_int64(work.rows[at + choose(i < size, i, 0)])
            work.places[i], work.places[SMALL_NODE + i] = row * narrow_step, row * wide_step
        first = unrolled_no_further(first + QUAD)


@inlined
def gather_lane(
    work: Workspace, coded: CodedMatrix, by_row: ByRow, ranks: Any, feature: int, size: int, codes: Any
) -> bool:
    """Copy the node's codes of a feature to every fourth entry of `codes`. Returns whether they differ."""
    wide = coded.n_codes[feature] > NARROW_CODES
    places, mask = offset(work.places, choose(wide, SMALL_NODE, 0)), choose(wide, 0xFFFF, 0xFF)
    source = offset(coded.narrow, 2 * feature * coded.stride)
    if by_row.most_rows > 0:
        source = offset(by_row.codes, by_row.places[feature])
    first_code, differences, first = load_pair(source, places[0]) & mask, 0, 0
    while first < size:
        for i in range(QUAD):
            code = load_pair(source, places[first + i]) & mask
            codes[QUAD * (first + i)], differences = code, differences | code ^ first_code
        first = unrolled_no_further(first + QUAD)
    if coded.n_ranks > 0 and coded.level_start[feature] >= 0:
        while first > 0:
            first = unrolled_no_further(first - QUAD)
            for i in range(QUAD):
                codes[QUAD * (first + i)] = ranks[coded.level_start[feature] + codes[QUAD * (first + i)]]
    return differences != 0


@inlined
def lane_range(codes: Any, size: int) -> tuple[int, int]:
    low = high = to_int64(codes[0])
    i = 1
    while i < size:
        low, high = min(low, to_int64(codes[QUAD * i])), max(high, to_int64(codes[QUAD * i]))
        i = unrolled_no_further(i + 1)
    return low, high


@inlined
def draw_cut(work: Workspace, coded: CodedMatrix, key: int, feature: int, size: int, lane: int) -> bool:
    """Note an extra tree's cut of the feature in this lane, unless a row lacks it."""
    codes = offset(work.quads, lane)
    low, high = lane_range(codes, size)
    if high == coded.missing_code[feature]:
        return False
    if has_own_values(coded, feature):
        work.quads[RANDOM_CUTS + lane] = random_cut_among(coded, key, feature, codes, np.int64(QUAD), size, low, high)
    else:
        work.quads[RANDOM_CUTS + lane] = random_code(key, feature, low, high)
    return True


@inlined
def note_direction(
    work: Workspace, coded: CodedMatrix, growth: GrowthParams, feature: int, size: int, lane: int
) -> None:
    codes = offset(work.quads, lane)
    low, high, i = to_int64(coded.missing_code[feature]), to_int64(0), 0
    while i < choose(growth.directions[feature] != 0, size, 0):
        code = to_int64(codes[QUAD * i])
        low, high = min(low, code), max(high, choose(code == coded.missing_code[feature], 0, code))
        i = unrolled_no_further(i + 1)
    work.quads[DIRECTIONS + lane] = column_direction(coded, growth, feature, low, high)


@inlined
def sum_left(work: Workspace, addends: Any, size: int, cuts: Any) -> Any:
    sums, first = as_lanes(0, np.int32), 0
    while first < size:
        for i in range(QUAD):
            sums += choose(load_quad(work.quads, QUAD * (first + i)) > cuts, np.int32(0), addends[first + i])
        first = unrolled_no_further(first + QUAD)
    return sums


@inlined
def cut_merits(work: Workspace, growth: GrowthParams, node: Any, cuts: Any) -> Any:
    size, weight, n_present, n_bits, least = node
    addends, mask = offset(work.addends, ADDENDS), (1 << n_bits) - 1
    fields = sum_left(work, addends, size, cuts)
    left_weight, score, shift, index = fields & mask, as_lanes(0, np.float32), n_bits, 0
    while index < n_present:
        if shift + n_bits > 32:
            addends, shift = offset(addends, SMALL_NODE), 0
            fields = sum_left(work, addends, size, cuts)
        channel, left = work.present[index], (fields >> shift) & mask
        score += channel_score(growth.objective, left, work.totals[channel], left_weight, weight, work.origins[channel])
        index, shift = unrolled_no_further(index + 1), shift + n_bits
    if growth.is_constrained:
        # The last channel is the output, or the second class.
        left, total = (fields >> (shift - n_bits)) & mask, work.totals[growth.n_channels - 1]
        score = keep_direction(score, to_float32(load_quad(work.quads, DIRECTIONS)), left, total, left_weight, weight)
    left_rows = left_weight
    if growth.min_leaf_rows > 1:
        left_rows = sum_left(work, work.addends, size, cuts)
    return cut_merit(
        growth, score, left_weight, weight, left_rows, size, (ONE, least, ONE if growth.is_constrained else ZERO)
    )


@inlined
def put_missing_first(work: Workspace, size: int) -> bool:
    """Make the missing codes the lowest. Returns whether there are any."""
    found = as_lanes(0, np.int32)
    for entry in range(0, QUAD * size, WIDTH):
        codes = load(work.quads, entry)
        codes = choose(codes == load_quad(work.quads, MISSING_CODES), -1, codes)
        store(work.quads, entry, codes)
        found = found | codes
    return lane_min(found) < 0


@inlined
def score_quad(
    work: Workspace, growth: GrowthParams, node: Any, first_pick: int, n_picks: int, may_lack: bool, best: Any
) -> Any:
    """Score the features in `quads`. `best` and the candidates are as in `search`, but a cut is named by its code."""
    merits, candidates, limits = best
    size, lanes, side = node[0], lane_numbers() & (QUAD - 1), 0
    while side == 0 or (side == 1 and may_lack and put_missing_first(work, size)):
        candidate, entry = (lanes + first_pick) * 2 + side, 0
        while entry < choose(growth.random_cuts, 1, QUAD * size):
            cuts = load_quad(work.quads, RANDOM_CUTS) if growth.random_cuts else load(work.quads, entry)
            merit = choose((lanes < n_picks) & (cuts >= 0), cut_merits(work, growth, node, cuts), NO_CUT)
            better = beats((merit, candidate, cuts), (merits, candidates, limits))
            merits, limits = choose(better, merit, merits), choose(better, cuts, limits)
            candidates, entry = choose(better, candidate, candidates), unrolled_no_further(entry + WIDTH)
        side += 1
    return merits, candidates, limits


@inlined
def part_few_rows(work: Workspace, coded: CodedMatrix, at: int, to: int, size: int, cut: Any) -> Split:
    """As `search.part_rows`, by the codes in the first lane."""
    feature, limit, missing_left = cut
    missing_code, first_right = to_int64(coded.missing_code[feature]), NO_CODE
    n_left = left_weight = last_left = n_missing = i = 0
    while i < size:
        code, weight = to_int64(work.quads[QUAD * i]), work.weights[at + i]
        on_left = goes_left(code, limit, missing_code, missing_left)
        place = to + n_left + choose(on_left, 0, size - 1 - i)
        work.rows[place], work.weights[place], work.targets[place] = work.rows[at + i], weight, work.targets[at + i]
        last_left = max(last_left, choose(code <= limit, code, 0))
        first_right = min(first_right, choose(code > limit, code, NO_CODE))
        n_left, left_weight = n_left + on_left, left_weight + choose(on_left, to_int64(weight), 0)
        n_missing, i = n_missing + (code == missing_code), unrolled_no_further(i + 1)
    first_right = choose(first_right == missing_code, NO_CODE, first_right)
    return split_test(feature, n_missing > 0, missing_left), n_left, left_weight, last_left << 16 | first_right


def split_small_node(
    work: Workspace, coded: CodedMatrix, by_row: ByRow, growth: GrowthParams, ranks: Any, node: Any
) -> tuple[int, Split, int]:
    """As `growth.split_any_node`. A node that needs low bits, or a random cut with missing rows, is UNDECIDED."""
    key, start, at, to, size, weight = node
    # Two rows can be parted in only one way, so nothing needs scoring.
    is_pair = size == 2 and any_cut_will_do(growth)
    if is_pair:
        n_present, n_bits, scale = 0, 0, np.float64(work.targets[at] != work.targets[at + 1])
    else:
        n_present, n_bits, scale = pack_rows(work, growth, at, size, weight)
    if scale == 0.0:
        return ALIKE, NO_SPLIT, 0
    if growth.min_leaf_rows > 1:
        for i in range(0, size, WIDTH):
            store(work.addends, i, lane_numbers() < size - i)
    place_rows(work, by_row, at, size)
    note_unusual(by_row.rare, offset(work.rows, at), size, work.unusual)
    least, best, may_lack = least_score(growth, weight, scale), no_cuts(), False
    place, step = start_feature_walk(coded, key)
    n_drawn, n_found, n_scored, n_wanted = 0, 0, 0, features_wanted(growth, size)
    while True:
        n_ahead = min(features_ahead(coded, growth, n_drawn, n_found, n_wanted), n_scored + QUAD - n_found)
        if n_ahead <= 0:
            if is_pair or n_found == n_scored:
                break
            facts = size, weight, n_present, n_bits, least
            best = score_quad(work, growth, facts, n_scored, n_found - n_scored, may_lack, best)
            n_scored, may_lack = n_found, False
        # Features that are known to be constant are passed over first, since a branch on that would be a coin toss.
        n_listed, n_drawn = n_found, n_drawn + max(n_ahead, 0)
        while n_ahead > 0:
            feature, place = next_feature(coded, work.order, 0, place, step)
            work.picks[n_listed * PICK_FIELDS + FEATURE] = feature
            may_vary = (start >= work.constant_until[feature]) & has_unusual(work.unusual, feature)
            n_listed, n_ahead = n_listed + may_vary, unrolled_no_further(n_ahead - 1)
        for pick in range(n_found, n_listed):
            feature, lane = work.picks[pick * PICK_FIELDS + FEATURE], n_found - n_scored
            varies = gather_lane(work, coded, by_row, ranks, feature, size, offset(work.quads, lane))
            if (low_column(coded, feature) != NO_COLUMN) & (not varies):
                return UNDECIDED, NO_SPLIT, 0
            if growth.random_cuts and varies and not is_pair and not draw_cut(work, coded, key, feature, size, lane):
                return UNDECIDED, NO_SPLIT, 0
            if growth.is_constrained:
                note_direction(work, coded, growth, feature, size, lane)
            work.picks[n_found * PICK_FIELDS + FEATURE] = feature
            work.quads[MISSING_CODES + lane] = coded.missing_code[feature]
            work.constant_until[feature] = choose(varies, 0, start + size)
            n_found, may_lack = n_found + varies, may_lack | (coded.n_codes[feature] > coded.missing_code[feature])
    if n_found == 0:
        return UNSPLIT, NO_SPLIT, 0
    candidate, limit = 0, to_int64(min(work.quads[0], work.quads[QUAD]))
    if not is_pair:
        merit, candidate, limit = winning_cut(best)
        if not worth_splitting(merit, least):
            return UNSPLIT, NO_SPLIT, 0
        gather_lane(work, coded, by_row, ranks, work.picks[(candidate >> 1) * PICK_FIELDS + FEATURE], size, work.quads)
    low, high = lane_range(work.quads, size) if growth.random_cuts else (0, 0)
    cut = work.picks[(candidate >> 1) * PICK_FIELDS + FEATURE], limit, candidate & 1 == 1
    return SPLIT, part_few_rows(work, coded, at, to, size, cut), low << 16 | high
