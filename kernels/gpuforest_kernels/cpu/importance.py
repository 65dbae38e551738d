"""Permutation importance on the CPU. Threads take whole trees, so their number changes no tree's sums."""

import threading
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from ..arrays import Array, Model, Sampling, Trees
from ..jit.bundles import pointers
from ..jit.compiling import by_types, kernel
from ..jit.lanes import offset, prefetch
from ..jit.threads import share_tasks, spans
from ..rules import inlined
from ..rules.importance import Rises, Rows, answer, cycle_key, donor_of, plan_rows, rise_in_error, row_on, sort_key_of
from ..rules.node_word import key_in
from .bagging import bags
from .handles import handle_of, trees_at
from .importance_walk import LOW, PLACE_BITS, PLACE_MASK, Walkers, find_turns, follow_turns, make_walkers
from .keys import BLOCK_KEYS, TILE, fill_tile
from .predict import STREAMED_ROW_KEYS, dense_rows
from .sparse_coding import has_stored_form
from .stored_keys import StoredKeys, stored_keys
from .walk import fetch_trees

# A task takes trees until they have this many (row, tree) pairs, in the bag or not.
TASK_PAIRS = 1 << 16
# Up to this many keys, a sparse matrix is filled in, since a stored key takes a search to find.
MOST_FILLED_KEYS = 1 << 23


class Sums(NamedTuple):
    """What one thread adds to."""

    by_feature: Array  # float64 (1 + features,), for the tree at hand: zeros between trees
    last_tree: Array  # int64 (1 + features,): the last tree in which each feature turned a row
    by_class: Array  # as in `Rises`
    by_row: Array  # as in `Rises`, and shared by all threads
    local: bool


@intrinsic
def add_atomically(_: Any, pointer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.atomic_rmw("fadd", *values, "monotonic")

    return types.none(pointer, types.float64), emit


@kernel
def _fill_keys(handle: np.ndarray, values: np.ndarray, keys: np.ndarray) -> None:
    trees = trees_at(pointers(handle))
    for row in range(len(values)):
        row_keys = offset(pointers(keys), row * trees.n_inputs)
        fill_tile(trees, offset(pointers(values), row * trees.n_features), 1, row_keys, 1, False)


@kernel
def _make_sort_keys(table: Rows, seed: int, first_tree: int, bags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A sort key for each row that each tree left out, and where each tree's sort keys start."""
    sort_keys, starts, count = np.empty(bags.size + 1, np.int64), np.zeros(len(bags) + 1, np.int64), 0
    for index in range(len(bags)):
        key, bag = cycle_key(seed, first_tree + index), pointers(bags[index])
        for row in range(table.n_rows):
            pointers(sort_keys)[count] = sort_key_of(pointers(table), key, index, row)
            count += bag[row] == 0
        starts[index + 1] = count
    return sort_keys[:count], starts


def _fetch_dense_row(trees: Trees, keys: Any, row: int) -> None:
    if trees.n_features <= STREAMED_ROW_KEYS:
        prefetch(keys, row * trees.n_inputs & -16, row * trees.n_inputs + 1 + trees.n_features)


def _fetch_stored_row(trees: Trees, keys: StoredKeys, row: int) -> None:
    prefetch(keys.inputs, keys.starts[row], keys.starts[row + 1])


fetch_row = by_types(lambda _, keys, __: _fetch_dense_row if hasattr(keys, "dtype") else _fetch_stored_row)


@inlined
def start_tile(trees: Trees, rows: Rows, sort_keys: Any, first: int, end: int, start: int, walkers: Walkers) -> int:
    """Pair the rows from `start` in the cycle `sort_keys[first:end]` with their donors. Returns how many fit."""
    count = min(TILE, end - start)
    for place in range(count):
        row = row_on(rows, sort_keys[start + place])
        walkers.tile_pairs[place] = donor_of(rows, sort_keys, start + place, first, end) << 32 | row
        prefetch(rows.targets, row * trees.n_outputs, row * trees.n_outputs + 1)
        fetch_row(trees, rows.keys, row)
    return count


@inlined
def count_rows(trees: Trees, rows: Rows, walkers: Walkers, count: int, sums: Sums) -> None:
    width = 1 + trees.n_features
    for place in range(count):
        row = walkers.tile_pairs[place] & LOW
        for output in range(trees.n_outputs if trees.n_classes > 0 else 0):
            sums.by_class[np.int64(rows.targets[row * trees.n_outputs + output]) * width] += 1.0
        if sums.local:
            add_atomically(offset(sums.by_row, row * width), 1.0)


@inlined
def add_rises(trees: Trees, rows: Rows, tree: int, walkers: Walkers, arrival: int, sums: Sums) -> None:
    """Compare the leaf that a turn led to with the row's own."""
    width, feature, place = 1 + trees.n_features, (arrival & LOW) >> PLACE_BITS, arrival & PLACE_MASK
    row, own_key = walkers.tile_pairs[place] & LOW, key_in(np.int64(trees.nodes[walkers.tile_leaves[place]]))
    total, own_read, other_read = 0.0, 0, 0
    for output in range(trees.n_outputs):
        before, own_read = answer(trees, tree, own_key, output, own_read)
        after, other_read = answer(trees, tree, key_in(arrival), output, other_read)
        target = rows.targets[row * trees.n_outputs + output]
        rise = rise_in_error(trees, before, after, target)
        total += rise
        if trees.n_classes > 0:
            sums.by_class[np.int64(target) * width + feature] += rise
    sums.by_feature[feature] += total
    if sums.local and total != 0:
        add_atomically(offset(sums.by_row, row * width + feature), total)


@kernel
def _shuffle_trees(
    handle: np.ndarray,
    table: Rows,
    first_tree: int,
    sort_keys: np.ndarray,
    starts: np.ndarray,
    scratch: Walkers,
    running: Sums,
    room: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `trees`, `features` and `sums` of `Rises`, zeros included. There are at most `room` of them."""
    trees, rows, walkers, sums = trees_at(pointers(handle)), pointers(table), pointers(scratch), pointers(running)
    numbers, features, totals, n_listed = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), 0
    for index in range(len(starts) - 1):
        tree, first, end, first_listed = first_tree + index, starts[index], starts[index + 1], n_listed
        fetch_trees(trees, tree, tree + 1, end - first)
        for start in range(first, end, TILE):
            count = start_tile(trees, rows, pointers(sort_keys), first, end, start, walkers)
            n_turns = find_turns(trees, rows, tree, walkers, count)
            follow_turns(trees, rows, tree, walkers, n_turns)
            count_rows(trees, rows, walkers, count, sums)
            for i in range(n_turns):
                add_rises(trees, rows, tree, walkers, walkers.turns[i], sums)
                feature = (walkers.turns[i] & LOW) >> PLACE_BITS
                if sums.last_tree[feature] != tree:
                    sums.last_tree[feature], features[n_listed] = tree, feature
                    n_listed += 1
        for i in range(first_listed, n_listed):
            numbers[i], totals[i] = tree, sums.by_feature[features[i]]
            sums.by_feature[features[i]] = 0.0
    return numbers[:n_listed], features[:n_listed], totals[:n_listed]


def _make_keys(model: Model, matrix: Any, dtype: np.dtype, n_threads: int) -> np.ndarray | StoredKeys:
    if has_stored_form(matrix) and matrix.shape[0] * model.trees.n_inputs > MOST_FILLED_KEYS:
        return stored_keys(model, matrix.stored("csr"))
    keys = np.empty((matrix.shape[0], model.trees.n_inputs), np.uint32)

    def fill(span: tuple[int, int]) -> None:
        _fill_keys(handle_of(model), dense_rows(matrix, dtype, span), keys[span[0] : span[1]])

    share_tasks(fill, spans(len(keys), 4 * BLOCK_KEYS // keys.shape[1], n_threads), n_threads)
    return keys


def permutation_rises(
    model: Model,
    matrix: Any,
    dtype: np.dtype,
    targets: np.ndarray,
    sampling: Sampling,
    seed: int,
    local: bool,
    n_threads: int,
) -> Rises:
    """Shuffle each feature among the rows that each tree left out. `targets` is (outputs, rows)."""
    trees, width = model.trees, 1 + model.trees.n_features
    most_features = np.minimum(np.diff(trees.node_start) // 2 * (1 + trees.max_surrogates), trees.n_features)
    rows = plan_rows(trees, _make_keys(model, matrix, dtype, n_threads), targets)
    by_row = np.zeros((rows.n_rows if local else 0, width))
    # Each thread keeps its arrays, so that a task costs nothing for a feature that its trees do not use.
    spaces: dict[int, tuple[Walkers, Sums]] = {}

    def work(span: tuple[int, int]) -> tuple[np.ndarray, ...]:
        if (thread := threading.get_ident()) not in spaces:
            sums = Sums(
                np.zeros(width), np.full(width, -1, np.int64), np.zeros((trees.n_classes, width)), by_row, local
            )
            spaces[thread] = make_walkers(trees, rows, int(most_features.max())), sums
        first, end = span
        sort_keys, starts = _make_sort_keys(rows, seed, first, bags(sampling, seed, range(first, end)))
        sort_keys.sort()
        room = int(most_features[first:end].sum())
        *entries, totals = _shuffle_trees(handle_of(model), rows, first, sort_keys, starts, *spaces[thread], room)
        return np.diff(starts), *(column[totals != 0] for column in (*entries, totals))

    parts = share_tasks(work, spans(trees.n_trees, TASK_PAIRS // rows.n_rows, n_threads), n_threads)
    by_class = sum(sums.by_class for _, sums in spaces.values())
    return Rises._make([*map(np.concatenate, zip(*parts, strict=True)), by_class, by_row])
