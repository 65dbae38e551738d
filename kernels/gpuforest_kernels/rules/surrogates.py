"""The search for surrogate splits, as steps that a loop or a grid of threads can take.

A tree's in-bag rows are given positions, leaf after leaf from left to right, so each node owns a range of positions.
For one feature, a row is an item, `key << 32 | position`. Items are sorted once a tree. Each split scans its range of
them and deals them to its children in the same order, so no node sorts.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import MISSING_KEY, Array, CodedMatrix, Trees
from . import rule
from .codes import stored_code, stored_value
from .draws import draw, tree_key
from .node_word import input_in, is_leaf, key_in, left_child, split_word
from .primitives import choose
from .routing import fine_key, goes_right, key_of, level_key
from .splits import MINUS_ZERO_KEY, midway, value_of_key

# A split's record. Its children own the positions FIRST..MIDDLE and MIDDLE..END; TREE counts within the batch.
FIRST, MIDDLE, END, TREE, DEPTH, FEATURE, SPLIT_FIELDS = range(7)
NO_POSITION = 2**31 - 1
# What the tree's key is drawn on for, apart from the purposes in `draws`.
SURROGATE_TIES = 64
NO_LIST = -1
# The CPU's lanes run this far past a buffer's last item, and must not reach the other buffer.
SPARE_ITEMS = 32

# What a scan of a split's items finds: the agreement, the keys around the cut or the length of the list of levels, 1 if
# the cut is reversed, and the summed balance and weight of all the items.
Finding = tuple[int, int, int, int, int]


class SurrogateSearch(NamedTuple):
    """The search in a batch of trees, for a block of features: its columns."""

    seed: int
    first_number: int  # of the batch's first tree in the forest
    first_tree: int  # and in `trees`
    n_rows: int
    n_positions: int  # Every tree has an equal share. Those it has no in-bag row for are padding, of weight 0.
    n_splits: int
    n_kept: int  # surrogates a split
    n_columns: int
    listing: bool  # whether this is the second pass, which writes out the levels of the kept surrogates
    splits: Array  # int32 (splits, SPLIT_FIELDS)
    leaf_positions: Array  # int32 (trees, rows): ascending with each row's leaf, or NO_POSITION if it is out of bag
    rows: Array  # int32 (positions,)
    weights: Array  # int32 (positions,)
    features: Array  # int32 (columns,)
    items: Array  # int64 (2, columns, positions): for splits at even and at odd depths, each with SPARE_ITEMS
    proposals: Array  # int64 (columns, splits, 2): the merit, or 0, and the word of the column's best surrogate
    merits: Array  # int64 (splits, kept): agreement (32) | a draw for ties (31) | right is the heavier side (1)
    words: Array  # int64 (splits, kept). Until the second pass, a categorical one's key is the length of its list.
    lists: Array  # int32
    list_start: Array  # int64 (trees,)


@rule
def splits_before(trees: Trees, tree: int) -> int:
    return (trees.node_start[tree] - tree) >> 1


@rule
def value_key(trees: Trees, index: int, value: float) -> int:
    if index > trees.n_features:
        return fine_key(trees, index - 1 - trees.n_features, value)
    n_levels = np.int64(trees.n_levels[index])
    return level_key(value, n_levels) if n_levels > 0 else key_of(value)


@rule
def training_key(coded: CodedMatrix, trees: Trees, feature: int, index: int, row: int) -> int:
    """A training row's key for input `index`, which is made from `feature`."""
    code = stored_code(coded, feature, row)
    if code == coded.missing_code[feature]:
        return MISSING_KEY
    return value_key(trees, index, stored_value(coded, feature, code, row))


@rule
def find_leaf(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, member: int, row: int) -> None:
    """Send an in-bag row down one tree of the batch, the way it went in training."""
    if search.leaf_positions[member * search.n_rows + row] == NO_POSITION:
        return
    tree, earlier = search.first_tree + member, splits_before(trees, search.first_tree)
    node, position = np.int64(trees.node_start[tree]), np.int64(0)
    word = np.int64(trees.nodes[node])
    while not is_leaf(word):
        node = left_child(trees, node, word)
        record = (((node - tree - 1) >> 1) - earlier) * SPLIT_FIELDS
        key = training_key(coded, trees, np.int64(search.splits[record + FEATURE]), input_in(trees, word), row)
        right = goes_right(trees, tree, word, key)
        position = choose(right, np.int64(search.splits[record + MIDDLE]), position)
        node += choose(right, 1, 0)
        word = np.int64(trees.nodes[node])
    search.leaf_positions[member * search.n_rows + row] = position


@rule
def make_item(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, column: int, position: int) -> None:
    """Padding gets all bits set, and so sorts last."""
    feature, item = np.int64(search.features[column]), np.int64(-1)
    if search.weights[position] > 0:
        item = training_key(coded, trees, feature, 1 + feature, np.int64(search.rows[position])) << 32 | position
    search.items[column * search.n_positions + position] = item


@rule
def field_of(search: SurrogateSearch, split: int, field: int) -> int:
    return np.int64(search.splits[split * SPLIT_FIELDS + field])


@rule
def positions_of(search: SurrogateSearch, split: int) -> tuple[int, int, int]:
    return field_of(search, split, FIRST), field_of(search, split, MIDDLE), field_of(search, split, END)


@rule
def split_feature(coded: CodedMatrix, search: SurrogateSearch, split: int) -> tuple[int, bool]:
    """The split's feature, and whether any training row lacks it."""
    feature = field_of(search, split, FEATURE)
    return feature, coded.n_codes[feature] > coded.missing_code[feature]


@rule
def buffers_of(search: SurrogateSearch, column: int, split: int) -> tuple[int, int]:
    """Where the column's items start in the buffer that the split reads, and in the one that its children read."""
    odd, length = field_of(search, split, DEPTH) & 1, search.n_columns * search.n_positions + SPARE_ITEMS
    return odd * length + column * search.n_positions, (1 - odd) * length + column * search.n_positions


@rule
def balance_of(
    coded: CodedMatrix, search: SurrogateSearch, feature: int, any_missing: bool, middle: int, item: int
) -> int:
    """The row's weight if it went left, minus that if it went right, and 0 if it lacks the split's `feature`."""
    position = item & 0xFFFFFFFF
    weight = np.int64(search.weights[position])
    if any_missing and stored_code(coded, feature, np.int64(search.rows[position])) == coded.missing_code[feature]:
        return np.int64(0)
    return choose(position < middle, weight, -weight)


@rule
def magnitude(balance: int) -> int:
    return max(balance, -balance)


@rule
def sum_run(
    coded: CodedMatrix, search: SurrogateSearch, split: int, source: int, place: int, key: int
) -> tuple[int, int, int]:
    """The summed balance and weight of the split's items that have `key`, from `place` on; and where they end."""
    feature, any_missing = split_feature(coded, search, split)
    _, middle, end = positions_of(search, split)
    balance, weight = np.int64(0), np.int64(0)
    while place < end and key_in(search.items[source + place]) == key:
        share = balance_of(coded, search, feature, any_missing, middle, search.items[source + place])
        balance, weight, place = balance + share, weight + magnitude(share), place + 1
    return balance, weight, place


@rule
def better_direction(balance: int, weight: int, highest: int, lowest: int) -> tuple[int, int]:
    """The best agreement of a cut through items with this summed balance and weight, and 1 if it takes reversing.

    A cut agrees on the right's weight plus the balance below the cut, and its reverse on the left's weight minus that
    balance. So a scan need only track the highest and the lowest balance below any cut.
    """
    forward, reverse = ((weight - balance) >> 1) + highest, ((weight + balance) >> 1) - lowest
    return max(forward, reverse), np.int64(choose(reverse > forward, 1, 0))


@rule
def scan_numbers(coded: CodedMatrix, search: SurrogateSearch, split: int, source: int) -> Finding:
    """Of cuts that agree equally well, the lowest is taken."""
    feature, any_missing = split_feature(coded, search, split)
    place, middle, end = positions_of(search, split)
    zero = np.int64(0)
    balance, weight, previous = zero, zero, zero
    highest, highest_gap, lowest, lowest_gap = zero, zero, zero, zero
    while place < end and key_in(search.items[source + place]) != MISSING_KEY:
        item = search.items[source + place]
        share, key = balance_of(coded, search, feature, any_missing, middle, item), key_in(item)
        if share != 0:
            at_cut, gap = choose(key != previous, balance, zero), previous << 32 | key
            highest_gap, highest = choose(at_cut > highest, gap, highest_gap), max(highest, at_cut)
            lowest_gap, lowest = choose(at_cut < lowest, gap, lowest_gap), min(lowest, at_cut)
            balance, weight, previous = balance + share, weight + magnitude(share), key
        place += 1
    agreement, flag = better_direction(balance, weight, highest, lowest)
    more_balance, more_weight, _ = sum_run(coded, search, split, source, place, MISSING_KEY)
    return agreement, choose(flag == 1, lowest_gap, highest_gap), flag, balance + more_balance, weight + more_weight


@rule
def level_entry(search: SurrogateSearch, split: int, level: int, balance: int) -> int:
    """A level goes with its majority, or if it is evenly divided to the heavier side."""
    return 2 * level + choose(
        balance == 0, search.merits[split * search.n_kept] & 1, np.int64(choose(balance < 0, 1, 0))
    )


@rule
def scan_levels(coded: CodedMatrix, search: SurrogateSearch, split: int, source: int, head: int) -> Finding:
    """Also writes the list at `lists[head:]`, unless `head` is NO_LIST."""
    place, _, end = positions_of(search, split)
    zero = np.int64(0)
    balance, weight, margins, count = zero, zero, zero, zero
    while place < end and key_in(search.items[source + place]) != MISSING_KEY:
        level = key_in(search.items[source + place])
        level_balance, level_weight, place = sum_run(coded, search, split, source, place, level)
        if level_weight > 0:
            balance, weight, margins = (
                balance + level_balance,
                weight + level_weight,
                margins + magnitude(level_balance),
            )
            count += 1
            if head != NO_LIST:
                search.lists[head], search.lists[head + count] = count, level_entry(search, split, level, level_balance)
    more_balance, more_weight, _ = sum_run(coded, search, split, source, place, MISSING_KEY)
    return (weight + margins) >> 1, 1 + count, zero, balance + more_balance, weight + more_weight


@rule
def is_categorical(trees: Trees, search: SurrogateSearch, column: int) -> bool:
    return trees.n_levels[1 + np.int64(search.features[column])] > 0


@rule
def propose(trees: Trees, search: SurrogateSearch, column: int, split: int, finding: Finding) -> None:
    """Propose what a scan found, if it beats sending every row to the heavier side."""
    agreement, key, flag, balance, weight = finding
    if 2 * agreement <= weight + magnitude(balance):
        return
    if not is_categorical(trees, search, column):
        below, above = key_in(key), key & 0xFFFFFFFF
        key = min(key_of(midway(value_of_key(below), value_of_key(above))), above - 1)
        key = max(key - choose(key == MINUS_ZERO_KEY, 1, 0), below)
    feature, member = np.int64(search.features[column]), field_of(search, split, TREE)
    number = split + splits_before(trees, search.first_tree) - splits_before(trees, search.first_tree + member)
    tie = draw(draw(tree_key(search.seed, search.first_number + member, SURROGATE_TIES), number), feature)
    proposal = 2 * (column * search.n_splits + split)
    search.proposals[proposal] = agreement << 32 | (tie & 0xFFFFFFFE) | choose(balance < 0, 1, 0)
    search.proposals[proposal + 1] = split_word(trees, key, 0, flag, 1 + feature)


@rule
def scan_wanted(trees: Trees, search: SurrogateSearch, column: int, split: int) -> tuple[bool, int]:
    """Whether this pass scans the column at the split, and where its list goes."""
    feature = np.int64(search.features[column])
    if not search.listing:
        return feature != field_of(search, split, FEATURE), np.int64(NO_LIST)
    head = np.int64(NO_LIST)
    for place in range(split * search.n_kept, (split + 1) * search.n_kept):
        if input_in(trees, search.words[place]) == 1 + feature:
            head = search.list_start[field_of(search, split, TREE)] + key_in(search.words[place])
    return head != NO_LIST, head


@rule
def pass_on_constant(search: SurrogateSearch, column: int, split: int) -> bool:
    """Whether the column is constant in the node. Its children then get only the items that tell them so too."""
    first, middle, end = positions_of(search, split)
    source, target = buffers_of(search, column, split)
    item = search.items[source + first]
    if key_in(item) != key_in(search.items[source + end - 1]):
        return False
    search.items[target + first], search.items[target + middle - 1] = item, item
    search.items[target + middle], search.items[target + end - 1] = item, item
    return True


@rule
def visit_split(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, column: int, split: int) -> None:
    """Make the column's proposal, or list its levels; then deal its items to the children. The parent must be done."""
    if pass_on_constant(search, column, split):
        return
    source, target = buffers_of(search, column, split)
    wanted, head = scan_wanted(trees, search, column, split)
    if wanted:
        if is_categorical(trees, search, column):
            finding = scan_levels(coded, search, split, source, head)
        else:
            finding = scan_numbers(coded, search, split, source)
        if not search.listing:
            propose(trees, search, column, split, finding)
    first, middle, end = positions_of(search, split)
    left, right = target + first, target + middle
    for place in range(source + first, source + end):
        item = search.items[place]
        went_left = item & 0xFFFFFFFF < middle
        search.items[choose(went_left, left, right)] = item
        left, right = left + choose(went_left, 1, 0), right + choose(went_left, 0, 1)


@rule
def keep_best(search: SurrogateSearch, split: int) -> None:
    """Merge the columns' proposals into the split's surrogates. Of equal merits, the earlier feature stays ahead."""
    best = split * search.n_kept
    for column in range(search.n_columns):
        proposal, place = 2 * (column * search.n_splits + split), best + search.n_kept - 1
        merit = search.proposals[proposal]
        if merit > search.merits[place]:
            while place > best and merit > search.merits[place - 1]:
                search.merits[place], search.words[place] = search.merits[place - 1], search.words[place - 1]
                place -= 1
            search.merits[place], search.words[place] = merit, search.proposals[proposal + 1]
