"""The search for surrogates on the CPU: a thread takes a tree, and a few features at a time."""

from typing import Any

import numpy as np

from ..arrays import MAX_CODES, MISSING_KEY, CodedMatrix, Model, Sampling, Trees
from ..host.surrogates import Steps, search_surrogates, sort_items
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import WIDTH, offset
from ..rules import inlined
from ..rules.codes import stored_code, value_of_rank
from ..rules.node_word import input_in, is_leaf
from ..rules.primitives import choose, to_int64
from ..rules.routing import goes_right
from ..rules.surrogates import (
    DEPTH,
    FEATURE,
    FIRST,
    NO_POSITION,
    SurrogateSearch,
    field_of,
    keep_best,
    positions_of,
    training_key,
    value_key,
)
from .bagging import bags
from .surrogate_scan import visit_columns

# Enough to hide the cost of a call, and little enough to stay in the cache.
BATCH_CELLS = 1 << 18
# From this many rows, a search for the threshold's code costs less than looking up each row's value.
FEWEST_BY_CODE = 16


@inlined
def flag_right_rows(
    coded: CodedMatrix, trees: Trees, tree: int, word: int, feature: int, rows: Any, count: int, sides: Any
) -> None:
    """Set `sides` to 1 for each of these rows that the split sends right, and to 0 for the others."""
    index, missing_code = input_in(trees, word), to_int64(coded.missing_code[feature])
    if count < FEWEST_BY_CODE or coded.low_bits[feature] > 0 or coded.level_start[feature] >= 0:
        for i in range(count):
            sides[i] = goes_right(trees, tree, word, training_key(coded, trees, feature, index, to_int64(rows[i])))
        return
    first_right, end = 0, missing_code
    while first_right < end:
        code = (first_right + end) >> 1
        is_right = goes_right(trees, tree, word, value_key(trees, index, value_of_rank(coded, feature, code)))
        first_right, end = choose(is_right, first_right, code + 1), choose(is_right, code, end)
    missing_right = goes_right(trees, tree, word, MISSING_KEY)
    for i in range(count):
        code = stored_code(coded, feature, to_int64(rows[i]))
        sides[i] = choose(code == missing_code, missing_right, code >= first_right)


@kernel
def _find_leaves(matrix: CodedMatrix, model: Trees, batch: SurrogateSearch, buffers: np.ndarray) -> None:
    """`find_leaf` for all rows, a split at a time. One row's steps would each wait for the last."""
    coded, trees, search, split = pointers(matrix), pointers(model), pointers(batch), 0
    sides = pointers(buffers[2])
    for member in range(len(batch.leaf_positions) // search.n_rows):
        tree, positions, count = search.first_tree + member, offset(search.leaf_positions, member * search.n_rows), 0
        for row in range(search.n_rows):
            buffers[0, count] = row
            count += positions[row] != NO_POSITION
        root = field_of(search, min(split, search.n_splits - 1), FIRST)
        for node in range(trees.node_start[tree], trees.node_start[tree + 1]):
            word = np.int64(trees.nodes[node])
            if is_leaf(word):
                continue
            (first, middle, end), odd = positions_of(search, split), field_of(search, split, DEPTH) & 1
            source = offset(pointers(buffers), odd * buffers.shape[1] - root)
            target = offset(pointers(buffers), (1 - odd) * buffers.shape[1] - root)
            feature, n_left = field_of(search, split, FEATURE), 0
            # In one loop, each row's loads would wait until the place of the last one's store is known.
            flag_right_rows(coded, trees, tree, word, feature, offset(source, first), end - first, sides)
            for place in range(first, end):
                row, right = source[place], sides[place - first] != 0
                target[choose(right, middle + place - first - n_left, first + n_left)] = row
                positions[row], n_left = choose(right, middle, first), n_left + 1 - right
            split += 1


@kernel
def _count_out_items(
    matrix: CodedMatrix, model: Trees, batch: SurrogateSearch, tree_positions: int, scratch: np.ndarray
) -> None:
    """`make_item` for every position, with each tree's items of a column in the order of their codes."""
    coded, trees, search, starts = pointers(matrix), pointers(model), pointers(batch), pointers(scratch)
    codes = offset(starts, MAX_CODES + 2)
    for column in range(search.n_columns):
        feature = np.int64(search.features[column])
        items, n_codes = offset(search.items, column * search.n_positions), coded.n_codes[feature]
        for first in range(0, search.n_positions, tree_positions):
            end = first + tree_positions
            while search.weights[end - 1] == 0:
                end -= 1
                items[end] = -1
            for position in range(first, end):
                codes[position] = stored_code(coded, feature, np.int64(search.rows[position]))
            for code in range(n_codes + 1):
                starts[code] = 0
            for position in range(first, end):
                starts[codes[position] + 1] += 1
            total = first
            for code in range(n_codes):
                total += starts[code]
                starts[code] = total
            for position in range(first, end):
                items[starts[codes[position]]] = position
                starts[codes[position]] += 1
            # In this order the values are read from one end of their table to the other.
            for place in range(first, end):
                items[place] |= (
                    training_key(coded, trees, feature, 1 + feature, np.int64(search.rows[items[place]])) << 32
                )


@kernel
def _visit_splits(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, scratch: Any) -> None:
    buffers = pointers(scratch[0]), pointers(scratch[1]), pointers(scratch[2])
    for split in range(search.n_splits):
        visit_columns(pointers(coded), pointers(trees), pointers(search), split, buffers)


@kernel
def _keep_best(search: SurrogateSearch) -> None:
    for split in range(search.n_splits):
        keep_best(pointers(search), split)


def add_surrogates(
    model: Model,
    coded: CodedMatrix,
    sampling: Sampling,
    seed: int,
    numbers: range,
    max_surrogates: int,
    n_threads: int,
) -> Model:
    """The model, whose trees were grown on `coded` and have these numbers in the forest, with surrogates."""
    trees = model.trees

    def find_leaves(search: SurrogateSearch) -> None:
        _find_leaves(coded, trees, search, np.empty((3, search.n_rows + 1), np.int32))

    def make_items(search: SurrogateSearch, tree_positions: int) -> None:
        _count_out_items(coded, trees, search, tree_positions, np.empty(MAX_CODES + 2 + search.n_positions, np.int32))
        # The codes of a long feature leave out the low bits.
        if coded.low_bits[search.features].any():
            sort_items(search, tree_positions)

    def visit_splits(search: SurrogateSearch) -> None:
        room = search.n_positions + WIDTH
        _visit_splits(coded, trees, search, (*np.empty((2, room), np.int32), np.empty(room // 8, np.uint8)))

    steps = Steps(np, np.asarray, bags, find_leaves, make_items, visit_splits, _keep_best)
    return search_surrogates(steps, model, sampling, seed, numbers, max_surrogates, BATCH_CELLS, n_threads)
