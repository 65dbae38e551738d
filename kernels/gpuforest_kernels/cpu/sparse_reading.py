"""Finding a node's entries in the features that it draws from a sparse matrix.

A large node picks its rows out of each column. A small one lacks most features, so it goes through its rows instead,
and chains the entries whose features its walk will reach. A row's position is its number within the node.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, CodedMatrix, GrowthParams
from ..jit.dealing import lane_bits, list_set_bits
from ..jit.lanes import WIDTH, as_lanes, lane_numbers, load_at, offset, prefetch, unrolled_no_further, viewed_as
from ..rules import inlined
from ..rules.codes import count_below
from ..rules.feature_walk import next_feature
from ..rules.primitives import bit_length, choose, to_int64
from .sparse_coding import Entries
from .workspace import Workspace

# In units of one entry of a column passed over: what it costs to start on a column, to pass over an entry of a row, and
# to chain it.
COLUMN_COST, ROW_COST, CHAIN_COST = 16, 0.7, 8
# A node chains for this many times the draws that it expects to need.
MARGIN = 1.5
# A column is asked for this many draws before it is read, and the place where it starts twice as many.
LOOK_AHEAD = 4
# A link holds its draw until it is chained, and then the PREVIOUS link instead.
PREVIOUS, POSITION, CODE, LINK_FEATURE, LINK_FIELDS = range(5)
LINK_DRAW = PREVIOUS
WORD = 1 << 32


class SparseSource(NamedTuple):
    """The matrix and one thread's scratch."""

    entries: Entries
    next_stamp: Array  # int64 (1,): stamps rise from node to node, so that they need no clearing
    position_stamps: Array  # int64 (rows,): the node's first stamp plus the position, for a row in the node
    place_of: Array  # int32 (features + 1,): each feature's place in the tree's order, or -1
    chained: Array  # int64: a bit for each draw of the node's walk that has a chain
    last_links: Array  # int32, by draw
    near_bits: Array  # uint8: a bit for each entry of one row, set if the walk may reach it
    near: Array  # int32: the list of those entries
    links: Array  # int32 (entries, LINK_FIELDS)
    draws_per_find: Array  # float64, by the bit length of a node's size: the draws that one varying feature last took
    positions: Array  # int32 (rows,): of one feature's entries, whose codes are in the workspace
    cells: Array  # int32 (rows,): their histogram cells
    packed_totals: Array  # int64 (outputs,): the sum of the node's packed regression targets


def new_sparse_source(coded: CodedMatrix, entries: Entries, growth: GrowthParams) -> SparseSource:
    capacity = len(entries.row_start) + 2 * WIDTH
    return SparseSource(
        entries=entries,
        next_stamp=np.ones(1, np.int64),
        position_stamps=np.zeros(capacity, np.int64),
        place_of=np.full(coded.n_features + 1, -1, np.int32),
        chained=np.empty(coded.walk_length // 64 + 1, np.int64),
        last_links=np.zeros(coded.walk_length + 1, np.int32),
        near_bits=np.empty(coded.n_features // 8 + WIDTH, np.uint8),
        near=np.empty(coded.n_features + 2 * WIDTH, np.int32),
        draws_per_find=np.ones(64),
        links=np.empty(len(entries.row_codes) * LINK_FIELDS, np.int32),
        positions=np.zeros(capacity, np.int32),
        cells=np.zeros(capacity, np.int32),
        packed_totals=np.zeros(growth.n_outputs, np.int64),
    )


@inlined
def draws_to_chain(coded: CodedMatrix, growth: GrowthParams, source: SparseSource, size: int, progress: Any) -> int:
    """The draw up to which a node should chain its rows now, or 0 if it had better read columns.

    `progress` is how many features it has drawn, found and wanted.
    """
    (n_drawn, n_found, n_wanted), length, entries = progress, coded.walk_length, source.entries
    most_draws = min(growth.max_draws, length)
    if n_drawn >= most_draws:
        return length
    draws_per_find = (n_drawn + source.draws_per_find[bit_length(size)]) / (n_found + 1)
    n_expected = min((n_wanted - n_found) * draws_per_find, most_draws - n_drawn)
    end = min(n_drawn + np.int64(MARGIN * n_expected) + WIDTH, most_draws)
    by_rows = size * entries.per_row * (ROW_COST + CHAIN_COST * end / length)
    return choose(by_rows < n_expected * (COLUMN_COST + entries.column_start[coded.n_features] / length), end, 0)


@inlined
def number_rows(source: SparseSource, rows: Any, size: int) -> int:
    """Returns the node's first position stamp."""
    first = source.next_stamp[0]
    for position in range(size):
        source.position_stamps[rows[position]] = first + position
    source.next_stamp[0] = first + size
    return first


@inlined
def read_column(source: SparseSource, feature: int, first_position: int, codes: Any) -> int:
    """Fill `positions` and `codes` with the node's entries of a feature, and return their number."""
    entries, count = source.entries, 0
    for entry in range(entries.column_start[feature], entries.column_start[feature + 1]):
        position = source.position_stamps[entries.column_rows[entry]] - first_position
        source.positions[count], codes[count] = position, entries.column_codes[entry]
        count += position >= 0
    return count


@inlined
def fetch_ahead(work: Workspace, coded: CodedMatrix, entries: Entries, place: int, leap: int) -> None:
    """Start loading what later draws will read. `leap` is LOOK_AHEAD steps of the walk."""
    place = next_feature(coded, work.order, 0, place, leap)[1]
    soon, place = next_feature(coded, work.order, 0, place, leap)
    later = work.order[place]
    prefetch(work.constant_until, later, later + 1)
    prefetch(entries.column_start, later, later + 1)
    first = np.int64(entries.column_start[soon])
    prefetch(entries.column_rows, first, first + 1)
    prefetch(entries.column_codes, first, first + 1)


@inlined
def note_places(work: Workspace, coded: CodedMatrix, source: SparseSource) -> None:
    for place in range(coded.walk_length):
        source.place_of[work.order[place]] = place


@inlined
def inverse_modulo(number: int, prime: int) -> int:
    remainder, next_remainder, factor, next_factor = prime, number, 0, 1
    while next_remainder > 0:
        quotient = remainder // next_remainder
        remainder, next_remainder = next_remainder, remainder - quotient * next_remainder
        factor, next_factor = next_factor, factor - quotient * next_factor
    return factor % prime


@inlined
def list_near(source: SparseSource, first: int, count: int, factor: int, shift: int, limit: int) -> int:
    """List in `near` those of `count` entries for which `place * factor + shift`, in 32 bits, is at most `limit`."""
    features, i = offset(source.entries.row_features, first), 0
    while i < count:
        shares = as_lanes(load_at(source.place_of, offset(features, i)), np.uint32) * factor + shift
        viewed_as(source.near_bits, np.uint16)[i >> 4] = lane_bits((shares <= limit) & (lane_numbers() < count - i))
        i = unrolled_no_further(i + WIDTH)
    return list_set_bits(source.near_bits, count, source.near)


@inlined
def chain_rows(coded: CodedMatrix, source: SparseSource, node: Any, walk: Any, end: int) -> None:
    """Chain the node's entries by the draw that reaches their feature, for the draws before `end`.

    The walk reaches a place in draw `(place - first_place) / step`, modulo its length. Lanes work that out as a share
    of the length in 32 bits, which is off by less than the length, and so pass over most entries.
    """
    (rows, size), (first_place, step), length, entries = node, walk, coded.walk_length, source.entries
    inverse, count = inverse_modulo(step, length), 0
    factor, limit = inverse * WORD // length, min(end * WORD // length + 2 * length, WORD - 1)
    for position in range(size):
        first, row_end = entries.row_start[rows[position]], entries.row_start[rows[position] + 1]
        soon = entries.row_start[rows[min(position + 2, size - 1)]]
        prefetch(entries.row_features, soon, soon + min(entries.per_row, 4 * WIDTH))
        n_near, i = list_near(source, first, row_end - first, factor, length - first_place * factor, limit), 0
        while i < n_near:
            entry, link = first + source.near[i], offset(source.links, (count + i) * LINK_FIELDS)
            feature = entries.row_features[entry]
            place = to_int64(source.place_of[feature])
            draw = np.int64(np.uint64((place + length - first_place) * inverse) % np.uint64(length))
            link[LINK_DRAW], link[LINK_FEATURE] = choose(place < 0, end, min(draw, end)), feature
            link[POSITION], link[CODE], i = position, entries.row_codes[entry], unrolled_no_further(i + 1)
        count += n_near
    for word in range((end >> 6) + 1):
        source.chained[word] = 0
    for number in range(count):
        link = offset(source.links, number * LINK_FIELDS)
        draw = to_int64(link[LINK_DRAW])
        marks = source.chained[draw >> 6]
        link[PREVIOUS] = choose(marks >> (draw & 63) & 1 != 0, source.last_links[draw], -1)
        source.chained[draw >> 6], source.last_links[draw] = marks | 1 << (draw & 63), number


@inlined
def next_chained(source: SparseSource, draw: int, end: int) -> int:
    """The first draw from this one on that has a chain, or `end`."""
    while draw < end:
        marks = source.chained[draw >> 6] >> (draw & 63)
        if marks != 0:
            return draw + bit_length(marks & -marks) - 1
        draw = (draw | 63) + 1
    return end


@inlined
def chained_feature(source: SparseSource, draw: int) -> int:
    return to_int64(source.links[source.last_links[draw] * LINK_FIELDS + LINK_FEATURE])


@inlined
def read_chain(source: SparseSource, draw: int, codes: Any) -> int:
    """As `read_column`."""
    number, count = np.int64(source.last_links[draw]), 0
    while number >= 0:
        link = offset(source.links, number * LINK_FIELDS)
        number, source.positions[count], codes[count] = np.int64(link[PREVIOUS]), link[POSITION], link[CODE]
        count += 1
    return count


@inlined
def read_low_bits(source: SparseSource, feature: int, rows: Any, size: int, codes: Any) -> None:
    """As `read_column`, for the low bits of a long feature. Every row of the node gets an entry."""
    entries = source.entries
    first, end = entries.column_start[feature], entries.column_start[feature + 1]
    for position in range(size):
        entry = first + count_below(entries.column_rows, first, end, rows[position])
        is_stored = entry < end and entries.column_rows[entry] == rows[position]
        source.positions[position] = position
        codes[position] = entries.column_low_bits[entry] if is_stored else entries.zero_low_bits[feature]
