"""The search for surrogate splits, as steps that a loop or a grid of threads can take.

A tree's in-bag rows are given seats, leaf after leaf from left to right, so each node owns a range of seats. For one
feature, a row is an item, `key << 32 | seat`. Items are sorted once a tree. Each split scans its range of them and
deals them to its children in the same order, so no node sorts.
"""

from typing import NamedTuple

import numpy as np

from ..tables import MISSING_KEY, Array, Coded, Trees
from . import rule
from .codes import highest_value, stored_code
from .draws import draw, tree_key
from .nodes import MINUS_ZERO_KEY, midway, value_of_key
from .primitives import choose
from .routing import distance_in, fine_key, goes_right, input_in, key_in, key_of, level_key

# A split's record. Its children own the seats FIRST..MIDDLE and MIDDLE..END; TREE counts within the batch.
FIRST, MIDDLE, END, TREE, DEPTH, FEATURE, SPLIT_FIELDS = range(7)
NO_SEAT = 2**31 - 1
# What the tree's key is drawn on for, apart from the purposes in `draws`.
SURROGATE_TIES = 64


class Search(NamedTuple):
    """The search in a batch of trees, for a block of features: its columns."""

    seed: int
    first_number: int  # of the batch's first tree in the forest
    first_tree: int  # and in `trees`
    n_rows: int
    n_seats: int  # Every tree has an equal share. Those it has no in-bag row for are padding, of weight 0.
    n_splits: int
    n_kept: int  # surrogates a split
    n_columns: int
    listing: bool  # whether this is the second pass, which writes out the levels of the kept surrogates
    splits: Array  # int32 (splits, SPLIT_FIELDS)
    leaf_seats: Array  # int32 (trees, rows): ascending with each row's leaf, or NO_SEAT if it is out of bag
    rows: Array  # int32 (seats,)
    weights: Array  # int32 (seats,)
    features: Array  # int32 (columns,)
    items: Array  # int64 (2, columns, seats): for splits at even and at odd depths
    offers: Array  # int64 (columns, splits, 2): the merit, or 0, and the word of the column's best surrogate
    merits: Array  # int64 (splits, kept): agreement in the high half, and in the low a draw that settles ties
    words: Array  # int64 (splits, kept). Until the second pass, a categorical one's key is the length of its list.
    lists: Array  # int32
    list_start: Array  # int64 (trees,)


@rule
def splits_before(trees: Trees, tree: int) -> int:
    return (trees.node_start[tree] - tree) >> 1


@rule
def training_key(coded: Coded, trees: Trees, feature: int, index: int, row: int) -> int:
    """A training row's key for input `index`, which is made from `feature`. Values that share a code share a key."""
    code = stored_code(coded, feature, row)
    if code == coded.missing_code[feature]:
        return MISSING_KEY
    value = highest_value(coded, feature, code)
    if index > trees.n_features:
        return fine_key(trees, index - 1 - trees.n_features, value)
    n_levels = np.int64(trees.n_levels[index])
    return level_key(value, n_levels) if n_levels > 0 else key_of(value)


@rule
def find_leaf(coded: Coded, trees: Trees, search: Search, member: int, row: int) -> None:
    """Send an in-bag row down one tree of the batch, the way it went in training."""
    if search.leaf_seats[member * search.n_rows + row] == NO_SEAT:
        return
    tree, earlier = search.first_tree + member, splits_before(trees, search.first_tree)
    node, seat = np.int64(trees.node_start[tree]), np.int64(0)
    word = np.int64(trees.nodes[node])
    while word & 0xFFFFFFFF != 0:
        node += distance_in(trees, word)
        record = (((node - tree - 1) >> 1) - earlier) * SPLIT_FIELDS
        key = training_key(coded, trees, np.int64(search.splits[record + FEATURE]), input_in(trees, word), row)
        right = goes_right(trees, tree, word, key)
        seat = choose(right, np.int64(search.splits[record + MIDDLE]), seat)
        node += choose(right, 1, 0)
        word = np.int64(trees.nodes[node])
    search.leaf_seats[member * search.n_rows + row] = seat


@rule
def make_item(coded: Coded, trees: Trees, search: Search, column: int, seat: int) -> None:
    """Padding gets all bits set, and so sorts last."""
    feature, item = np.int64(search.features[column]), np.int64(-1)
    if search.weights[seat] > 0:
        item = training_key(coded, trees, feature, 1 + feature, np.int64(search.rows[seat])) << 32 | seat
    search.items[column * search.n_seats + seat] = item


@rule
def field_of(search: Search, split: int, field: int) -> int:
    return np.int64(search.splits[split * SPLIT_FIELDS + field])


@rule
def lean_of(coded: Coded, search: Search, feature: int, any_missing: bool, middle: int, item: int) -> int:
    """The row's weight if it went left, minus that if it went right, and 0 if it lacks the split's `feature`."""
    seat = item & 0xFFFFFFFF
    weight = np.int64(search.weights[seat])
    if any_missing and stored_code(coded, feature, np.int64(search.rows[seat])) == coded.missing_code[feature]:
        return np.int64(0)
    return choose(seat < middle, weight, -weight)


@rule
def sum_run(coded: Coded, search: Search, split: int, source: int, place: int, last_key: int) -> tuple[int, int, int]:
    """The summed lean and weight of the split's items from `place` while keys are up to `last_key`; and their end."""
    feature, middle, end = (
        field_of(search, split, FEATURE),
        field_of(search, split, MIDDLE),
        field_of(search, split, END),
    )
    any_missing = coded.n_codes[feature] > coded.missing_code[feature]
    lean, weight = np.int64(0), np.int64(0)
    while place < end and key_in(search.items[source + place]) <= last_key:
        share = lean_of(coded, search, feature, any_missing, middle, search.items[source + place])
        lean, weight, place = lean + share, weight + max(share, -share), place + 1
    return lean, weight, place


@rule
def beats_heavier_child(
    coded: Coded, search: Search, split: int, source: int, place: int, lean: int, weight: int, agreement: int
) -> bool:
    """`lean` and `weight` are sums over the items before `place`. The rest lack the column, and count against it."""
    more_lean, more_weight, _ = sum_run(coded, search, split, source, place, MISSING_KEY)
    return 2 * agreement > weight + more_weight + max(lean + more_lean, -lean - more_lean)


@rule
def best_threshold(coded: Coded, search: Search, split: int, source: int) -> tuple[int, int, int]:
    """The agreement, or 0, the key and the flag of the lowest cut that agrees best, unreversed if that does as well.

    With `lean` summed below a cut, the cut agrees on `right weight + lean`, and its reverse on `left weight - lean`.
    So it is enough to track the highest and the lowest lean.
    """
    feature, middle, end = (
        field_of(search, split, FEATURE),
        field_of(search, split, MIDDLE),
        field_of(search, split, END),
    )
    any_missing = coded.n_codes[feature] > coded.missing_code[feature]
    place, zero = field_of(search, split, FIRST), np.int64(0)
    lean, weight, previous = zero, zero, zero
    highest, highest_gap, lowest, lowest_gap = zero, zero, zero, zero
    while place < end and key_in(search.items[source + place]) != MISSING_KEY:
        item = search.items[source + place]
        share, key = lean_of(coded, search, feature, any_missing, middle, item), key_in(item)
        if share != 0:
            at_cut, gap = choose(key != previous, lean, zero), previous << 32 | key
            highest_gap, highest = choose(at_cut > highest, gap, highest_gap), max(highest, at_cut)
            lowest_gap, lowest = choose(at_cut < lowest, gap, lowest_gap), min(lowest, at_cut)
            lean, weight, previous = lean + share, weight + max(share, -share), key
        place += 1
    forward, reverse = ((weight - lean) >> 1) + highest, ((weight + lean) >> 1) - lowest
    if not beats_heavier_child(coded, search, split, source, place, lean, weight, max(forward, reverse)):
        return zero, zero, zero
    gap = choose(reverse > forward, lowest_gap, highest_gap)
    below, above = key_in(gap), gap & 0xFFFFFFFF
    key = min(key_of(midway(value_of_key(below), value_of_key(above))), above - 1)
    key = max(key - choose(key == MINUS_ZERO_KEY, 1, 0), below)
    return max(forward, reverse), key, choose(reverse > forward, zero + 1, zero)


@rule
def best_levels(coded: Coded, search: Search, split: int, source: int) -> tuple[int, int, int]:
    """As `best_threshold`, when each level goes to its majority's side. The key is the length of their list."""
    place, end, zero = field_of(search, split, FIRST), field_of(search, split, END), np.int64(0)
    lean, weight, agreement, length = zero, zero, zero, zero + 1
    while place < end and key_in(search.items[source + place]) != MISSING_KEY:
        level = key_in(search.items[source + place])
        level_lean, level_weight, place = sum_run(coded, search, split, source, place, level)
        lean, weight, length = lean + level_lean, weight + level_weight, length + min(level_weight, 1)
        agreement += (level_weight + max(level_lean, -level_lean)) >> 1
    if not beats_heavier_child(coded, search, split, source, place, lean, weight, agreement):
        return zero, zero, zero
    return agreement, length, zero


@rule
def list_levels(coded: Coded, search: Search, split: int, source: int, head: int) -> None:
    """Write the list at `lists[head:]`. A level that is evenly divided follows the heavier child."""
    place, end = field_of(search, split, FIRST), field_of(search, split, END)
    lean, _, _ = sum_run(coded, search, split, source, place, MISSING_KEY)
    count = np.int64(0)
    while place < end and key_in(search.items[source + place]) != MISSING_KEY:
        level = key_in(search.items[source + place])
        level_lean, level_weight, place = sum_run(coded, search, split, source, place, level)
        if level_weight > 0:
            count += 1
            search.lists[head + count] = 2 * level + choose(choose(level_lean == 0, lean, level_lean) < 0, 1, 0)
    search.lists[head] = count


@rule
def make_offer(coded: Coded, trees: Trees, search: Search, column: int, split: int, source: int) -> None:
    feature = np.int64(search.features[column])
    if trees.n_levels[1 + feature] > 0:
        agreement, key, flag = best_levels(coded, search, split, source)
    else:
        agreement, key, flag = best_threshold(coded, search, split, source)
    if agreement > 0:
        member = field_of(search, split, TREE)
        number = split + splits_before(trees, search.first_tree) - splits_before(trees, search.first_tree + member)
        tie = draw(draw(tree_key(search.seed, search.first_number + member, SURROGATE_TIES), number), feature)
        offer = 2 * (column * search.n_splits + split)
        search.offers[offer] = agreement << 32 | (tie & 0xFFFFFFFF)
        search.offers[offer + 1] = key << 32 | flag << trees.input_bits | (1 + feature)


@rule
def visit_split(coded: Coded, trees: Trees, search: Search, column: int, split: int) -> None:
    """Make the column's offer, or list its levels; then deal its items to the children. The parent must be done."""
    first, middle, end = field_of(search, split, FIRST), field_of(search, split, MIDDLE), field_of(search, split, END)
    odd, feature = field_of(search, split, DEPTH) & 1, np.int64(search.features[column])
    source = (odd * search.n_columns + column) * search.n_seats
    target = ((1 - odd) * search.n_columns + column) * search.n_seats
    item = search.items[source + first]
    if key_in(item) == key_in(search.items[source + end - 1]):
        # The column is constant from here down. The children will see that from their first and last items alone.
        search.items[target + first] = item
        search.items[target + middle - 1] = item
        search.items[target + middle] = item
        search.items[target + end - 1] = item
        return
    if search.listing:
        for place in range(split * search.n_kept, (split + 1) * search.n_kept):
            if input_in(trees, search.words[place]) == 1 + feature:
                head = search.list_start[field_of(search, split, TREE)] + key_in(search.words[place])
                list_levels(coded, search, split, source, head)
    elif feature != field_of(search, split, FEATURE):
        make_offer(coded, trees, search, column, split, source)
    left, right = target + first, target + middle
    for place in range(source + first, source + end):
        item = search.items[place]
        went_left = item & 0xFFFFFFFF < middle
        search.items[choose(went_left, left, right)] = item
        left, right = left + choose(went_left, 1, 0), right + choose(went_left, 0, 1)


@rule
def keep_best(search: Search, split: int) -> None:
    """Merge the columns' offers into the split's surrogates. Of equal merits, the earlier feature stays ahead."""
    best = split * search.n_kept
    for column in range(search.n_columns):
        offer, place = 2 * (column * search.n_splits + split), best + search.n_kept - 1
        merit = search.offers[offer]
        if merit > search.merits[place]:
            while place > best and merit > search.merits[place - 1]:
                search.merits[place], search.words[place] = search.merits[place - 1], search.words[place - 1]
                place -= 1
            search.merits[place], search.words[place] = merit, search.offers[offer + 1]
