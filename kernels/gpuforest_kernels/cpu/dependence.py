"""Partial dependence on the CPU, with one walk of each tree for all rows and the whole grid.

The rows and the values of each varied feature are three lists. A split divides the one list that its feature belongs
to, and both children get the other two whole. A leaf's vote then counts for every combination that reached it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..arrays import MASK_LEVELS, Array, Model, Trees
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset
from ..jit.threads import in_threads, spans
from ..rules import inlined
from ..rules.node_word import input_in, is_leaf, key_in, left_child
from ..rules.primitives import choose
from ..rules.routing import add_vote, fine_key, goes_right, key_of, level_key, word_sends_right
from .handles import handle_of, trees_at
from .key_table import keys_of
from .predict import dense_rows

# More rows share each visit to a node. These sizes do not depend on the threads, so neither does any sum.
BLOCK_ROWS = 1 << 14
BLOCK_KEYS = 1 << 22
BLOCK_CURVE_POINTS = 1 << 18
TREES_PER_TASK = 4
# A waiting node is its number, and then the first and the end of each list.
FIELDS = 7


class Lists(NamedTuple):
    keys: Array  # uint32
    key_start: Array  # int64 (inputs,): where an input's keys start, one for each item of its list
    list_of: Array  # int64 (inputs,): 0 for the rows, or 1 or 2 for a varied feature
    sizes: Array  # int64 (3,)


@kernel
def _grid_keys(handle: np.ndarray, index: int, values: np.ndarray) -> np.ndarray:
    trees, keys = trees_at(pointers(handle)), np.empty(len(values), np.uint32)
    for place, value in enumerate(values):
        if index > trees.n_features:
            keys[place] = fine_key(trees, index - 1 - trees.n_features, value)
        else:
            n_levels = np.int64(trees.n_levels[index])
            keys[place] = level_key(value, n_levels) if n_levels else key_of(value)
    return keys


@inlined
def partition(trees: Trees, tree: int, word: int, n_levels: int, keys: Any, items: Any, first: int, end: int) -> int:
    """Put the items that go left first, and return where they end."""
    middle = first
    for place in range(first, end):
        item = np.int64(items[place])
        if n_levels > MASK_LEVELS:
            right = goes_right(trees, tree, word, np.int64(keys[item]))
        else:
            right = word_sends_right(trees, word, np.int64(keys[item]), n_levels)
        items[place], items[middle] = items[middle], item
        middle += 1 - right
    return middle


@inlined
def add_to_grid(amount: float, items: Any, at: Any, n_second: int, out: Any) -> None:
    if n_second == 1:
        for first in range(at[3], at[4]):
            out[items[first]] += amount
        return
    for first in range(at[3], at[4]):
        for second in range(at[5], at[6]):
            out[items[first] * n_second + items[second]] += amount


@kernel
def _add_votes(handle: np.ndarray, given: Lists, first_tree: int, end_tree: int, hard: bool, totals: np.ndarray) -> int:
    """`totals` is (rows or 1, classes or outputs, grid points). With one row, it gets the sum over the rows."""
    trees, lists, out = trees_at(pointers(handle)), pointers(given), pointers(totals)
    n_rows, n_first, n_second = lists.sizes[0], lists.sizes[1], lists.sizes[2]
    width, n_points, most_splits = totals.shape[1], totals.shape[2], 0
    for tree in range(first_tree, end_tree):
        most_splits = max(most_splits, (trees.node_start[tree + 1] - trees.node_start[tree]) // 2)
    order = np.concatenate((np.arange(n_rows), np.arange(n_first), np.arange(n_second))).astype(np.int32)
    stack, leaf_vote = np.empty((most_splits + 2) * FIELDS, np.int64), np.zeros(width)
    items, vote = pointers(order), pointers(leaf_vote)
    for tree in range(first_tree, end_tree):
        at, n_waiting = pointers(stack), 0
        at[0], at[1], at[2], at[3], at[4] = trees.node_start[tree], 0, n_rows, n_rows, n_rows + n_first
        at[5], at[6] = n_rows + n_first, len(order)
        while n_waiting >= 0:
            at = offset(pointers(stack), n_waiting * FIELDS)
            word = np.int64(trees.nodes[at[0]])
            if is_leaf(word):
                key = key_in(word)
                add_vote(trees, tree, key, hard, vote, 0)
                # Most leaves hold one class, and looking through all the others would take longer than the walk.
                is_pure = key < trees.n_classes
                for column in range(choose(is_pure, key, 0), choose(is_pure, key + 1, width)):
                    if vote[column] != 0 and len(totals) == 1:
                        add_to_grid(vote[column] * (at[2] - at[1]), items, at, n_second, offset(out, column * n_points))
                    elif vote[column] != 0:
                        for row in range(at[1], at[2]):
                            curve = offset(out, (items[row] * width + column) * n_points)
                            add_to_grid(vote[column], items, at, n_second, curve)
                    vote[column] = 0
                n_waiting -= 1
                continue
            index, left = input_in(trees, word), left_child(trees, at[0], word)
            keys, bounds = offset(lists.keys, lists.key_start[index]), 1 + 2 * lists.list_of[index]
            first, end = at[bounds], at[bounds + 1]
            n_levels = np.int64(trees.n_levels[choose(index > trees.n_features, 0, index)])
            if n_levels == 0:  # The constant gives thresholds a loop of their own.
                middle = partition(trees, tree, word, 0, keys, items, first, end)
            else:
                middle = partition(trees, tree, word, n_levels, keys, items, first, end)
            # The right child takes this node's place, unless it is empty. The left goes on top if both have items.
            for field in range(1, FIELDS):
                at[FIELDS + field] = at[field]
            at[FIELDS], at[FIELDS + bounds + 1] = left, middle
            at[0], at[bounds] = left + (middle < end), choose(middle < end, middle, first)
            n_waiting += (first < middle) & (middle < end)
    # Numba frees an array after its last use, and does not count uses of a pointer into it.
    return len(order) + len(stack) + len(leaf_vote)


def _lists_of(model: Model, rows: np.ndarray, features: list[int], grids: list[np.ndarray]) -> Lists:
    trees = model.trees
    keys, key_start = [keys_of(model, rows, len(rows)).ravel()], np.arange(trees.n_inputs) * len(rows)
    list_of, feature_of = np.zeros(trees.n_inputs, np.int64), np.r_[-1 : trees.n_features, trees.fine_features]
    for number, (feature, grid) in enumerate(zip(features, grids, strict=True), start=1):
        for index in np.flatnonzero(feature_of == feature):
            key_start[index], list_of[index] = sum(map(len, keys)), number
            keys.append(_grid_keys(handle_of(model), index, grid))
    return Lists(np.concatenate(keys), key_start, list_of, np.array([len(rows), *map(len, grids), 1][:3]))


def grid_votes(
    model: Model,
    matrix: Any,
    dtype: np.dtype,
    features: list[int],
    grids: list[np.ndarray],
    hard: bool,
    by_row: bool,
    n_threads: int,
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield `first, end, votes` for blocks of rows, with one or two features set to each combination of their grids.

    `votes` is float64 (rows, classes or outputs, combinations), summed over trees, and over rows unless `by_row`.
    """
    trees, handle = model.trees, handle_of(model)
    shape = trees.n_classes or trees.n_outputs, int(np.prod([len(grid) for grid in grids]))
    longest = min(BLOCK_ROWS, BLOCK_KEYS // trees.n_inputs)

    def walk(lists: Lists, span: tuple[int, int]) -> np.ndarray:
        totals = np.zeros((lists.sizes[0] if by_row else 1, *shape))
        _add_votes(handle, lists, *span, hard, totals)
        return totals

    def curves(span: tuple[int, int]) -> tuple[int, int, np.ndarray]:
        return *span, walk(_lists_of(model, dense_rows(matrix, dtype, span), features, grids), (0, trees.n_trees))

    def sums(span: tuple[int, int]) -> tuple[int, int, np.ndarray]:
        lists, total = _lists_of(model, dense_rows(matrix, dtype, span), features, grids), np.zeros((1, *shape))
        for part in in_threads(lambda some: walk(lists, some), spans(trees.n_trees, TREES_PER_TASK), n_threads):
            total += part
        return *span, total

    if not by_row:
        return map(sums, spans(matrix.shape[0], longest))
    longest = min(longest, BLOCK_CURVE_POINTS // shape[1], -(-matrix.shape[0] // n_threads))
    return in_threads(curves, spans(matrix.shape[0], longest, n_threads), n_threads)
