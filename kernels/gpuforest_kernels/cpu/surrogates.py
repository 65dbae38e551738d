"""The search for surrogates on the CPU: a thread takes a tree, and a few features at a time."""

from functools import partial

import numpy as np

from ..arrays import MAX_CODES, CodedMatrix, Model, Sampling, Trees
from ..host.surrogates import Steps, search_surrogates, sort_items
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset
from ..rules.codes import stored_code
from ..rules.node_word import input_in, is_leaf
from ..rules.primitives import choose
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
    visit_split,
)
from .bagging import bags

# Enough to hide the cost of a call, and little enough to stay in the second-level cache.
BATCH_CELLS = 1 << 16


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
            for place in range(first, end):
                key = training_key(coded, trees, feature, input_in(trees, word), np.int64(source[place]))
                sides[place - first] = goes_right(trees, tree, word, key)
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
    for column in range(search.n_columns):
        feature = np.int64(search.features[column])
        items, n_codes = offset(search.items, column * search.n_positions), coded.n_codes[feature]
        for first in range(0, search.n_positions, tree_positions):
            end = first + tree_positions
            while search.weights[end - 1] == 0:
                end -= 1
                items[end] = -1
            for code in range(n_codes + 1):
                starts[code] = 0
            for position in range(first, end):
                starts[stored_code(coded, feature, np.int64(search.rows[position])) + 1] += 1
            total = first
            for code in range(n_codes):
                total += starts[code]
                starts[code] = total
            for position in range(first, end):
                row = np.int64(search.rows[position])
                code = stored_code(coded, feature, row)
                items[starts[code]] = training_key(coded, trees, feature, 1 + feature, row) << 32 | position
                starts[code] += 1


@kernel
def _visit_splits(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    for column in range(search.n_columns):
        for split in range(search.n_splits):
            visit_split(pointers(coded), pointers(trees), pointers(search), column, split)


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
        _count_out_items(coded, trees, search, tree_positions, np.empty(MAX_CODES + 2, np.int32))
        # The codes of a long feature leave out the low bits.
        if coded.low_bits[search.features].any():
            sort_items(search, tree_positions)

    steps = Steps(np, np.asarray, bags, find_leaves, make_items, partial(_visit_splits, coded, trees), _keep_best)
    return search_surrogates(steps, model, sampling, seed, numbers, max_surrogates, BATCH_CELLS, n_threads)
