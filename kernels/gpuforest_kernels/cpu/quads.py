"""The codes of four features in a small node, side by side: entry `4 * i + k` of `work.quads` is row i in feature k.

They are padded to whole vectors with the first row's.
"""

from typing import Any

import numpy as np

from ..arrays import SMALL_NODE, CodedMatrix, GrowthParams
from ..jit.lanes import (
    QUAD,
    WIDTH,
    as_lanes,
    lane_numbers,
    lanes_of,
    load,
    load_at,
    load_pair,
    load_quad,
    offset,
    rotated,
    store,
    unrolled_no_further,
)
from ..objectives.merit import column_direction
from ..rules import inlined
from ..rules.codes import has_own_values
from ..rules.primitives import choose, to_int64
from ..rules.slots import random_code, random_threshold
from .by_row import ByRow
from .workspace import Workspace

# After the codes comes a vector for each of these, with feature k in lane k. LOWS and HIGHS are the node's range.
MISSING_CODES, LOWS, HIGHS, RANDOM_CUTS, DIRECTIONS = (QUAD * SMALL_NODE + WIDTH * fact for fact in range(5))
Features = tuple[int, int, int, int]


@inlined
def entries_of(table: Any, features: Features) -> Any:
    return table[features[0]], table[features[1]], table[features[2]], table[features[3]]


@inlined
def row_codes(columns: Any, steps: Any, row: int) -> Any:
    return (
        load_pair(columns[0], row * steps[0]),
        load_pair(columns[1], row * steps[1]),
        load_pair(columns[2], row * steps[2]),
        load_pair(columns[3], row * steps[3]),
    )


@inlined
def over_rows(lanes: Any, highest: bool) -> Any:
    """Each feature's highest or lowest entry, in all its lanes."""
    other = rotated(lanes, 8)
    lanes = choose(highest, choose(other > lanes, other, lanes), choose(other < lanes, other, lanes))
    other = rotated(lanes, QUAD)
    return choose(highest, choose(other > lanes, other, lanes), choose(other < lanes, other, lanes))


@inlined
def gather_quad(work: Workspace, coded: CodedMatrix, by_row: ByRow, features: Features, at: int, size: int) -> Any:
    """Fill in the codes and MISSING_CODES. Returns the lowest and the highest codes."""
    a, b, c, d = entries_of(by_row.places, features)
    columns = offset(by_row.codes, a), offset(by_row.codes, b), offset(by_row.codes, c), offset(by_row.codes, d)
    steps, masks = entries_of(by_row.steps, features), lanes_of(entries_of(by_row.masks, features))
    low = high = padding = as_lanes(lanes_of(row_codes(columns, steps, to_int64(work.rows[at]))), np.int32) & masks
    first = 0
    while first < size:
        # Reading past the node is safe, since every entry of the row buffers names some row.
        rows = offset(work.rows, at + first)
        loaded = lanes_of(
            row_codes(columns, steps, to_int64(rows[0]))
            + row_codes(columns, steps, to_int64(rows[1]))
            + row_codes(columns, steps, to_int64(rows[2]))
            + row_codes(columns, steps, to_int64(rows[3]))
        )
        codes = choose(lane_numbers() < QUAD * (size - first), as_lanes(loaded, np.int32) & masks, padding)
        store(work.quads, QUAD * first, codes)
        low, high = choose(codes < low, codes, low), choose(codes > high, codes, high)
        first = unrolled_no_further(first + QUAD)
    store(work.quads, MISSING_CODES, lanes_of(entries_of(coded.missing_code, features)))
    return over_rows(low, False), over_rows(high, True)


@inlined
def rank_levels(work: Workspace, coded: CodedMatrix, ranks: Any, feature: int, size: int, lane: int) -> None:
    """Replace a categorical feature's codes, and its range, by the tree's ranks."""
    own, codes = offset(ranks, coded.level_start[feature]), offset(work.quads, lane)
    low = high = to_int64(own[codes[0]])
    first = 0
    while first < size:
        for i in range(QUAD * first, QUAD * first + WIDTH, QUAD):
            codes[i] = rank = to_int64(own[codes[i]])
            low, high = min(low, rank), max(high, rank)
        first = unrolled_no_further(first + QUAD)
    codes[LOWS], codes[HIGHS] = low, high


@inlined
def note_direction(
    work: Workspace, coded: CodedMatrix, growth: GrowthParams, feature: int, size: int, lane: int
) -> None:
    codes, high, i = offset(work.quads, lane), to_int64(0), 0
    while i < choose(growth.directions[feature] != 0, size, 0):
        code = to_int64(codes[QUAD * i])
        high, i = max(high, choose(code == codes[MISSING_CODES], 0, code)), unrolled_no_further(i + 1)
    codes[DIRECTIONS] = column_direction(coded, growth, feature, to_int64(codes[LOWS]), high)


@inlined
def drawn_value(work: Workspace, coded: CodedMatrix, key: int, feature: int, lane: int) -> float:
    """An extra tree's threshold. A lane that is spare or constant may hold the missing code, which has no value."""
    last = max(to_int64(coded.missing_code[feature]) - 1, 0)
    low, high = min(to_int64(work.quads[LOWS + lane]), last), min(to_int64(work.quads[HIGHS + lane]), last)
    return random_threshold(coded, key, feature, low, high)


@inlined
def draw_cuts(work: Workspace, coded: CodedMatrix, key: int, features: Features, size: int) -> None:
    """Note an extra tree's RANDOM_CUTS, as codes that part the rows as `slot_layout` would. No row may lack a value."""
    (a, b, c, d), low, high = features, load_quad(work.quads, LOWS), load_quad(work.quads, HIGHS)
    thresholds = lanes_of(
        (
            drawn_value(work, coded, key, a, np.int64(0)),
            drawn_value(work, coded, key, b, np.int64(1)),
            drawn_value(work, coded, key, c, np.int64(2)),
            drawn_value(work, coded, key, d, np.int64(3)),
        )
    )
    starts, low_bits = lanes_of(entries_of(coded.value_start, features)), lanes_of(entries_of(coded.low_bits, features))
    for entry in range(0, QUAD * size, WIDTH):
        codes = load(work.quads, entry)
        store(work.places, entry, starts + as_lanes(choose(codes < high, codes, 0) << low_bits, np.int64))
    cuts, entry = low, 0
    while entry < QUAD * size:
        if coded.in_float32:
            values = as_lanes(load_at(coded.values32, offset(work.places, entry)), np.float64)
        else:
            values = load_at(coded.values64, offset(work.places, entry))
        codes = load(work.quads, entry)
        codes = choose((codes < high) & (values <= thresholds), codes, low)
        cuts, entry = choose(codes > cuts, codes, cuts), unrolled_no_further(entry + WIDTH)
    store(work.quads, RANDOM_CUTS, over_rows(cuts, True))
    for lane in range(choose(coded.n_ranks > 0, QUAD, 0)):
        facts, feature = offset(work.quads, lane), features[lane]
        if not has_own_values(coded, feature):
            facts[RANDOM_CUTS] = random_code(key, feature, to_int64(facts[LOWS]), to_int64(facts[HIGHS]))


@inlined
def put_missing_first(work: Workspace, size: int) -> None:
    """Make the missing codes the lowest."""
    for entry in range(0, QUAD * size, WIDTH):
        codes = load(work.quads, entry)
        store(work.quads, entry, choose(codes == load(work.quads, MISSING_CODES), -1, codes))
