"""SHAP values on a GPU. A thread takes one row through some of the trees, and a warp's rows visit the same splits.

Credits are rounded so that their sums are exact. Atomic adds therefore give the CPU's result to the last bit.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, Model, Trees
from ..rules.node_word import input_in
from ..rules.primitives import choose, product
from ..rules.routing import goes_right
from ..rules.shap import (
    NO_FORKS,
    ONE,
    ZERO,
    ShapTrees,
    branch_share,
    cell_of,
    child_reach,
    failed_factor,
    fork_feature,
    lean_of,
    mixed_credit,
    next_mixed_leaf,
    passed_factor,
    passes,
    point_terms,
    rounded,
    sign_of,
    split_mean,
    split_slope,
)
from .compiler import device
from .predict import make_keys, resident_trees
from .runtime import bundle_to_device, free_bytes, kernel
from .threads import WARP, atomically, grid_thread
from .transfer import row_blocks

THREADS = 128
# Enough to fill the largest GPUs.
MOST_THREADS = 1 << 18
MOST_SCRATCH_BYTES = 1 << 30
# Visits of a row to a split in one launch, which Ctrl-C has to wait for.
LAUNCH_VISITS = 1 << 33


class Team(NamedTuple):
    """Thread i has row `i % width`, and every `n_groups`-th tree from `i // width` on."""

    keys: Array  # uint32 (rows, inputs)
    sums: Array  # float64 (cells, rows)
    n_rows: int
    width: int  # the rows, padded to whole warps
    n_groups: int
    n_threads: int
    interactions: bool


class Paths(NamedTuple):
    """Each thread's state on the way down to one split. The thread is the last index."""

    splits: Array  # int32 (depths, threads)
    leans: Array  # float32 (depths, threads)
    slots: Array  # float32 (slots, points, threads): a split's reach until its subtree is done, and then its mean
    covered: Array  # int32 (depths, threads): the last split that had a deeper one on this depth's feature above it


@device
def mine(team: Team, index: int) -> int:
    return index * team.n_threads + grid_thread()


@device
def credit(trees: Trees, team: Team, row: int, column: int, partner: int, feature: int, amount: float) -> None:
    if amount != 0.0:
        cell = cell_of(trees.n_features, team.interactions, column, partner, feature)
        cuda.atomic.add(atomically(team.sums), cell * team.n_rows + row, amount)


@device
def terms_at(shap: ShapTrees, tree: int, share: float, point: int) -> tuple[float, float]:
    at = shap.first_point[tree] + point
    return point_terms(share, shap.points[at], shap.point_weights[at])


@device
def open_split(trees: Trees, shap: ShapTrees, team: Team, paths: Paths, tree: int, row: int, split: int) -> None:
    """Find the row's lean and reach."""
    slot, earlier, word = np.int64(shap.slots[split]), np.int64(shap.earlier[split]), shap.words[split]
    depth, n_points, lean = slot >> 1, shap.n_points[tree], ZERO
    if passes(paths.leans[mine(team, (earlier >> 1) - 1)], earlier):
        key = np.int64(team.keys[row * trees.n_inputs + input_in(trees, word)])
        lean = lean_of(True, goes_right(trees, shap.source[tree], word, key), shap.right_shares[split])
    paths.splits[mine(team, depth)], paths.leans[mine(team, depth)] = split, lean
    if depth == 1:
        for point in range(n_points):
            paths.slots[mine(team, slot * n_points + point)] = ONE
        return
    parent = np.int64(paths.splits[mine(team, depth - 1)])
    above, share = np.int64(shap.slots[parent]), branch_share(shap.right_shares[parent], slot)
    toward, parent_share = product(paths.leans[mine(team, depth - 1)], sign_of(slot)), shap.shares[parent]
    for point in range(n_points):
        reach, known = paths.slots[mine(team, above * n_points + point)], terms_at(shap, tree, parent_share, point)[0]
        paths.slots[mine(team, slot * n_points + point)] = child_reach(reach, share, toward, known)


@device
def close_split(trees: Trees, shap: ShapTrees, team: Team, paths: Paths, tree: int, row: int, depth: int) -> None:
    """Credit a split's feature, and replace its reach by its mean. For interactions, slot 0 gets its slopes."""
    split, lean = np.int64(paths.splits[mine(team, depth)]), paths.leans[mine(team, depth)]
    n_points, slot, total = shap.n_points[tree], np.int64(shap.slots[split]), ZERO
    left_splits, right_splits = shap.children[2 * split] != 0, shap.children[2 * split + 1] != 0
    left, right = shap.values[2 * split], shap.values[2 * split + 1]
    share, right_share = shap.shares[split], shap.right_shares[split]
    for point in range(n_points):
        if left_splits:
            left = paths.slots[mine(team, (2 * depth + 2) * n_points + point)]
        if right_splits:
            right = paths.slots[mine(team, (2 * depth + 3) * n_points + point)]
        known, weight = terms_at(shap, tree, share, point)
        slope = split_slope(paths.slots[mine(team, slot * n_points + point)], left, right, weight)
        paths.slots[mine(team, slot * n_points + point)] = split_mean(left, right, right_share, lean, known)
        total += slope
        if team.interactions:
            paths.slots[mine(team, point)] = slope
    credit(trees, team, row, shap.column[tree], -1, np.int64(shap.features[split]), rounded(product(total, lean)))


@device
def add_interactions(trees: Trees, shap: ShapTrees, team: Team, paths: Paths, tree: int, row: int, depth: int) -> None:
    """Credit a closed split's feature together with each other feature above it."""
    split, lean = np.int64(paths.splits[mine(team, depth)]), paths.leans[mine(team, depth)]
    paths.covered[mine(team, (np.int64(shap.earlier[split]) >> 1) - 1)] = split
    for step in range(1, choose(lean == ZERO, 0, depth)):
        level = depth - step
        above = np.int64(paths.splits[mine(team, level)])
        paths.covered[mine(team, (np.int64(shap.earlier[above]) >> 1) - 1)] = split
        if paths.covered[mine(team, level)] != split:
            slot = np.int64(shap.slots[np.int64(paths.splits[mine(team, level + 1)])])
            share = product(shap.shares[above], branch_share(shap.right_shares[above], slot))
            passed, total = passes(paths.leans[mine(team, level)], slot), ZERO
            for point in range(shap.n_points[tree]):
                at = shap.points[shap.first_point[tree] + point]
                factor = choose(passed, passed_factor(share, at), failed_factor(at))
                total += product(paths.slots[mine(team, point)], factor)
            partner, feature = np.int64(shap.features[above]), np.int64(shap.features[split])
            credit(trees, team, row, shap.column[tree], partner, feature, rounded(product(total, lean)))


@kernel(THREADS, 4)
def add_path_credits(trees: Trees, shap: ShapTrees, team: Team, paths: Paths) -> None:
    group = grid_thread() // team.width
    row = grid_thread() - group * team.width
    if group >= team.n_groups or row >= team.n_rows:
        return
    paths.leans[mine(team, 0)] = ONE
    for tree in range(group, shap.n_trees, team.n_groups):
        for split in range(shap.start[tree], shap.start[tree + 1]):
            open_split(trees, shap, team, paths, tree, row, split)
            depth = np.int64(shap.slots[split]) >> 1
            while depth >= np.int64(shap.slots[split + 1]) >> 1:
                close_split(trees, shap, team, paths, tree, row, depth)
                if team.interactions:
                    add_interactions(trees, shap, team, paths, tree, row, depth)
                depth -= 1


@device
def credit_forks(
    trees: Trees, shap: ShapTrees, team: Team, tree: int, row: int, value: float, forks: Array, n_forks: int
) -> None:
    n_background, column = 0, shap.column[tree]
    for place in range(n_forks):
        n_background += forks[mine(team, place)] & 1
    if_row = mixed_credit(value, n_forks, n_background, 1, 0)
    if_other = mixed_credit(value, n_forks, n_background, 1, 1)
    for place in range(n_forks):
        fork = forks[mine(team, place)]
        credit(trees, team, row, column, -1, fork_feature(shap, fork), choose(fork & 1 == 1, if_other, if_row))
        for earlier in range(choose(team.interactions, place, 0)):
            partner = forks[mine(team, earlier)]
            amount = mixed_credit(value, n_forks, n_background, 2, (fork & 1) + (partner & 1))
            credit(trees, team, row, column, fork_feature(shap, partner), fork_feature(shap, fork), amount)


@kernel(THREADS, 4)
def add_background_credits(
    trees: Trees, shap: ShapTrees, team: Team, other_keys: Array, n_others: int, forks: Array
) -> None:
    """A group takes pairs of a tree and a background row."""
    group = grid_thread() // team.width
    row = grid_thread() - group * team.width
    if group >= team.n_groups or row >= team.n_rows:
        return
    own, stack = (team.keys, row * trees.n_inputs, 1), (forks, grid_thread(), team.n_threads)
    # One loop over all leaves, so that a thread whose walk ends early starts its next without waiting for the warp.
    pair, n_forks = group, NO_FORKS
    while pair < shap.n_trees * n_others:
        tree = pair // n_others
        theirs = (other_keys, (pair - tree * n_others) * trees.n_inputs, 1)
        value, n_forks = next_mixed_leaf(trees, shap, tree, own, theirs, stack, n_forks)
        if n_forks == NO_FORKS:
            pair += team.n_groups
        else:
            credit_forks(trees, shap, team, tree, row, value / np.float64(n_others), forks, n_forks)


def keys_of(trees: Trees, rows: Array) -> Array:
    """uint32 (rows, inputs)"""
    keys = cupy.empty((len(rows), trees.n_inputs), np.uint32)
    make_keys.over(keys.size, trees, rows, keys.size, keys)
    return keys


def shap_sums(
    model: Model,
    shap: ShapTrees,
    matrix: Any,
    dtype: np.dtype,
    background: np.ndarray | None,
    interactions: bool,
    n_threads: int,
) -> Iterator[tuple[int, int, float, np.ndarray]]:
    """As `Backend.shap_sums`."""
    trees, n_splits, n_depths = resident_trees(model), len(shap.words), shap.depth + 2
    shap, n_cells = bundle_to_device(shap), shap.n_columns * (1 + interactions * trees.n_features) * trees.n_features
    if background is None:
        n_jobs, visits = shap.n_trees, n_splits * (n_depths if interactions else 1)
        thread_bytes = 4 * n_depths * (3 + 2 * shap.most_points)
    else:
        n_jobs, visits = shap.n_trees * len(background), shap.n_trees * len(background) * n_depths**2
        thread_bytes, other_keys = 8 * n_depths, keys_of(trees, cupy.asarray(background))
    room = min(MOST_SCRATCH_BYTES, free_bytes() // 4)
    most_threads = min(MOST_THREADS, room // thread_bytes)
    most_rows = min(most_threads, room // (8 * n_cells + 4 * trees.n_inputs), max(LAUNCH_VISITS // visits, WARP))
    for first, end, rows in row_blocks(matrix, dtype, most_rows, n_threads):
        width = -(-(end - first) // WARP) * WARP
        n_groups = max(min(n_jobs, most_threads // width), 1)
        sums, size = cupy.zeros((n_cells, end - first), np.float64), n_depths * width * n_groups
        team = Team(keys_of(trees, rows), sums, end - first, width, n_groups, width * n_groups, interactions)
        if background is None:
            paths = Paths(
                splits=cupy.empty(size, np.int32),
                leans=cupy.empty(size, np.float32),
                slots=cupy.empty(2 * shap.most_points * size, np.float32),
                covered=cupy.full(size if interactions else 1, -1, np.int32),
            )
            add_path_credits.over(team.n_threads, trees, shap, team, paths)
        else:
            forks = cupy.empty(size, np.int64)
            add_background_credits.over(team.n_threads, trees, shap, team, other_keys, len(background), forks)
        yield first, end, 1.0, sums.get().T
