"""Visiting a split with all the columns of a block, which share the work of weighing its rows."""

from typing import Any

import numpy as np

from ..arrays import MISSING_KEY, CodedMatrix, Trees
from ..jit.dealing import HAND, count_bits, deal, lane_bits
from ..jit.lanes import (
    WIDTH,
    as_lanes,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    last_lane,
    load,
    load_at,
    offset,
    running_sum,
    store,
    unrolled_no_further,
    viewed_as,
)
from ..rules import inlined
from ..rules.codes import stored_code
from ..rules.node_word import LOW_HALF, key_in
from ..rules.primitives import bit_length, choose, to_int64
from ..rules.surrogates import (
    SurrogateSearch,
    better_direction,
    buffers_of,
    is_categorical,
    magnitude,
    pass_on_constant,
    positions_of,
    propose,
    split_feature,
    visit_split,
)


@inlined
def weigh_rows(coded: CodedMatrix, search: SurrogateSearch, split: int, shares: Any) -> tuple[int, int]:
    """Write `balance_of` for each of the split's positions. Returns the summed balance and weight."""
    (first, middle, end), feature = positions_of(search, split), split_feature(coded, search, split)[0]
    balance = weight = 0
    for position in range(first, end):
        shares[position] = stored_code(coded, feature, to_int64(search.rows[position])) != coded.missing_code[feature]
    for position in range(first, end):
        own = shares[position] * search.weights[position]
        shares[position] = share = choose(position < middle, own, -own)
        balance, weight = balance + share, weight + own
    return balance, weight


@inlined
def scan_in_lanes(items: Any, count: int, shares: Any, cells: Any) -> tuple[int, int, int]:
    """As `scan_numbers`. Returns the agreement, 1 if its cut is reversed, and the balance below that cut.

    `cells` has the items' positions, and gets the balance after each that ends a run of equal keys, or else 0. That
    includes the cut after all the rows that count, but it never beats sending every row to the heavier side.
    """
    balances = weights = highest = lowest = as_lanes(0, np.int32)
    i = 0
    while i < count:
        keys = as_lanes(key_in(load(items, i)), np.uint32)
        own = choose((lane_numbers() < count - i) & (keys != MISSING_KEY), load_at(shares, offset(cells, i)), 0)
        balances, weights = last_lane(balances) + running_sum(own), weights + choose(own < 0, 0 - own, own)
        at_cuts = choose(keys != as_lanes(key_in(load(items, i + 1)), np.uint32), balances, 0)
        store(cells, i, at_cuts)
        highest, lowest = choose(at_cuts > highest, at_cuts, highest), choose(at_cuts < lowest, at_cuts, lowest)
        i = unrolled_no_further(i + WIDTH)
    most, least = lane_max(highest), lane_min(lowest)
    agreement, flag = better_direction(lane_max(last_lane(balances)), lane_sum(weights), most, least)
    return agreement, flag, choose(flag == 1, least, most)


@inlined
def gap_at(items: Any, shares: Any, cells: Any, balance: int) -> int:
    """The keys around the first cut that has this balance below it, among the rows that count."""
    place = 0
    while lane_bits(load(cells, place) == balance) == 0:
        place += WIDTH
    bits = lane_bits(load(cells, place) == balance)
    above = place + bit_length(bits & -bits)
    below = key_in(items[above - 1])
    while shares[items[above] & LOW_HALF] == 0:
        above += 1
    return below << 32 | key_in(items[above])


@inlined
def note_positions(items: Any, positions: tuple[int, int, int], cells: Any, sides: Any) -> None:
    """Copy the items' positions to `cells`, and set a bit of `sides` for each that went left."""
    (first, middle, end), i = positions, 0
    while i < end - first:
        own = choose(lane_numbers() < end - first - i, as_lanes(load(items, i), np.int32), first)
        store(cells, i, own)
        viewed_as(sides, np.uint16)[i >> 4], i = lane_bits(own < middle), unrolled_no_further(i + WIDTH)


@inlined
def copy_side(items: Any, count: int, sides: Any, flip: int, target: Any) -> None:
    """Copy the items whose bits are set, or with a `flip` of 255 the others. It writes up to a hand more."""
    n_copied = i = 0
    while i < count:
        bits = to_int64(sides[i >> 3]) ^ flip
        deal(offset(items, i), bits, target, n_copied, n_copied + HAND)
        n_copied, i = n_copied + count_bits(bits), unrolled_no_further(i + HAND)


@inlined
def visit_columns(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, split: int, scratch: Any) -> None:
    """`visit_split` for each column. `scratch` is two int32 and a bit for each position, padded for lanes."""
    shares, cells, sides = scratch
    balance, weight = weigh_rows(coded, search, split, shares)
    # What a surrogate must agree on to be kept, given those from earlier blocks.
    least = max((weight + magnitude(balance)) // 2 + 1, search.merits[(split + 1) * search.n_kept - 1] >> 32)
    first, middle, end = positions = positions_of(search, split)
    for column in range(search.n_columns):
        if is_categorical(trees, search, column):
            visit_split(coded, trees, search, column, split)
        elif not pass_on_constant(search, column, split):
            source, target = buffers_of(search, column, split)
            items, children = offset(search.items, source + first), offset(search.items, target)
            note_positions(items, positions, cells, sides)
            agreement, flag, below = scan_in_lanes(items, end - first, shares, cells)
            if agreement >= least and search.features[column] != split_feature(coded, search, split)[0]:
                propose(
                    trees,
                    search,
                    column,
                    split,
                    (agreement, gap_at(items, shares, cells, below), flag, balance, weight),
                )
            # The copies run on into the items of another node, which may yet be needed.
            neighbours = load(children, end)
            copy_side(items, end - first, sides, np.int64(0), offset(children, first))
            copy_side(items, end - first, sides, np.int64(255), offset(children, middle))
            store(children, end, neighbours)
