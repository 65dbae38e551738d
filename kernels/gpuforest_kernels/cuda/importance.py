"""Permutation importance on a GPU."""

from typing import Any

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, Model, Sampling, Trees
from ..jit.threads import spans
from ..rules.importance import (
    DRAW_BITS,
    UNSHUFFLED,
    Rises,
    Rows,
    answer,
    count_deciders,
    cycle_key,
    decider,
    donor_of,
    plan_rows,
    rise_in_error,
    row_on,
    shuffled_step,
    sort_key_of,
)
from ..rules.node_word import is_leaf, key_in
from .bagging import bags
from .compiler import device
from .predict import _scratch_bytes, leaf_of, make_keys, resident_trees
from .runtime import bundle_to_device, kernel
from .threads import atomically, block_number, grid_thread
from .transfer import row_blocks

THREADS = 128
# For each (row, tree) pair of a batch: its draws, its sort key, and what sorting that takes.
PAIR_BYTES = 32
# Blocks spread their additions to a small `by_class` over copies, since atomics on one address wait for each other.
CLASS_CELLS = 1 << 16
MOST_COPIES = 64
MASK_BITS = 64


@kernel(256)
def make_sort_keys(rows: Rows, seed: int, first_tree: int, count: int, pairs: Array) -> None:
    """A thread owns one of `pairs`, which it turns from a position in the batch's bags into a sort key."""
    place = grid_thread()
    if place < count:
        index = pairs[place] // rows.n_rows
        pairs[place] = sort_key_of(rows, cycle_key(seed, first_tree + index), index, pairs[place] - index * rows.n_rows)


@device
def leads_to(trees: Trees, rows: Rows, tree: int, goal: int, row: int, donor: int, feature: int) -> bool:
    """Whether the row passes the node `goal` with this feature shuffled. Node numbers rise along a path."""
    node = trees.node_start[tree]
    while node < goal and not is_leaf(np.int64(trees.nodes[node])):
        node = shuffled_step(trees, rows, tree, node, np.int64(trees.nodes[node]), row, donor, feature)
    return node == goal


@device
def add_rises(
    trees: Trees, rows: Rows, tree: int, row: int, own_key: int, other_key: int, by_class: Array, column: int
) -> float:
    """Compare two leaves for a row. Returns the sum over its outputs."""
    total, own_read, other_read = 0.0, 0, 0
    for output in range(trees.n_outputs):
        before, own_read = answer(trees, tree, own_key, output, own_read)
        after, other_read = answer(trees, tree, other_key, output, other_read)
        target = rows.targets[row * trees.n_outputs + output]
        rise = rise_in_error(trees, before, after, target)
        total += rise
        if trees.n_classes > 0 and rise != 0:
            cuda.atomic.add(atomically(by_class), np.int64(target) * (1 + trees.n_features) + column, rise)
    return total


@kernel(THREADS)
def shuffle_rows(
    trees: Trees,
    rows: Rows,
    first_tree: int,
    sort_keys: Array,
    count: int,
    starts: Array,
    by_tree: Array,
    by_class: Array,
    n_copies: int,
    by_row: Array,
    local: bool,
) -> None:
    """A thread owns one row that one tree left out. It follows the row's path, with a detour from each first turn.

    One loop takes a step of either kind, so a thread on a detour does not hold up those in its warp that have none.
    """
    place, width = grid_thread(), 1 + trees.n_features
    if place >= count:
        return
    index, row = sort_keys[place] >> (DRAW_BITS + rows.row_bits), row_on(rows, sort_keys[place])
    tree, donor = first_tree + index, donor_of(rows, sort_keys, place, starts[index], starts[index + 1])
    copy = block_number() % n_copies * trees.n_classes * width
    for output in range(trees.n_outputs if trees.n_classes > 0 else 0):
        label = np.int64(rows.targets[row * trees.n_outputs + output])
        cuda.atomic.add(atomically(by_class), copy + label * width, 1.0)
    if local:
        cuda.atomic.add(atomically(by_row), row * width, 1.0)

    node = trees.node_start[tree]
    leaf = node + leaf_of(trees, tree, rows.keys, row * trees.n_inputs, 1)
    # `detour` is a node, or 0 between detours. `turned` has a bit for each feature that has had one, modulo MASK_BITS.
    detour, feature, number, turned = 0, UNSHUFFLED, 0, 0
    while node != leaf or detour > 0:
        if detour == 0:
            word = np.int64(trees.nodes[node])
            feature = decider(trees, rows, tree, node, word, number)
            own = shuffled_step(trees, rows, tree, node, word, row, row, UNSHUFFLED)
            other = shuffled_step(trees, rows, tree, node, word, row, donor, feature)
            bit = 1 << (feature & (MASK_BITS - 1))
            if other != own and (
                turned & bit == 0
                or (trees.n_features > MASK_BITS and leads_to(trees, rows, tree, node, row, donor, feature))
            ):
                detour, turned = other, turned | bit
            number += 1
            if number == count_deciders(trees, rows, word, row):
                node, number = own, 0
        if detour > 0:
            word = np.int64(trees.nodes[detour])
            if is_leaf(word):
                own_key = key_in(np.int64(trees.nodes[leaf]))
                total = add_rises(trees, rows, tree, row, own_key, key_in(word), by_class, copy + feature)
                if total != 0:
                    cuda.atomic.add(atomically(by_tree), index * width + feature, total)
                    if local:
                        cuda.atomic.add(atomically(by_row), row * width + feature, total)
                detour = 0
            else:
                detour = shuffled_step(trees, rows, tree, detour, word, row, donor, feature)


def _make_keys(trees: Trees, matrix: Any, dtype: np.dtype, n_threads: int) -> Array:
    keys = cupy.empty((matrix.shape[0], trees.n_inputs), np.uint32)
    for first, end, values in row_blocks(matrix, dtype, len(keys), n_threads):
        n_keys = (end - first) * trees.n_inputs
        make_keys.over(n_keys, trees, values, n_keys, keys[first:end])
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
    """As `Backend.permutation_rises`."""
    trees, width = resident_trees(model), 1 + model.trees.n_features
    rows = bundle_to_device(plan_rows(model.trees, _make_keys(trees, matrix, dtype, n_threads), targets))
    n_copies = min(max(CLASS_CELLS // max(trees.n_classes * width, 1), 1), MOST_COPIES)
    by_class = cupy.zeros((n_copies, trees.n_classes, width), np.float64)
    by_row = cupy.zeros((rows.n_rows if local else 0, width), np.float64)
    # The cap on scratch also keeps a batch's trees and rows within the bits that a sort key has for them.
    tree_bytes, parts = PAIR_BYTES * rows.n_rows + 16 * width, []
    for first, end in spans(trees.n_trees, _scratch_bytes(trees.n_trees * tree_bytes) // tree_bytes):
        sort_keys = cupy.flatnonzero(bags(sampling, seed, range(first, end)) == 0)
        starts = cupy.searchsorted(sort_keys, cupy.arange(end - first + 1, dtype=np.int64) * rows.n_rows)
        make_sort_keys.over(sort_keys.size, rows, seed, first, sort_keys.size, sort_keys)
        sort_keys.sort()
        by_tree = cupy.zeros((end - first) * width, np.float64)
        shuffle_rows.over(
            sort_keys.size,
            trees,
            rows,
            first,
            sort_keys,
            sort_keys.size,
            starts,
            by_tree,
            by_class,
            n_copies,
            by_row,
            local,
        )
        cells = cupy.flatnonzero(by_tree)
        indices, features = np.divmod(cells.get(), width)
        parts.append((np.diff(starts.get()), first + indices, features, by_tree[cells].get()))
    return Rises._make([*map(np.concatenate, zip(*parts, strict=True)), by_class.sum(axis=0).get(), by_row.get()])
