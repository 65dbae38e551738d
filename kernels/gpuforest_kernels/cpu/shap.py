"""SHAP values on the CPU. A tile of rows goes through every split together, sixteen rows to a vector."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..arrays import MASK_LEVELS, Array, Model, Trees
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import WIDTH, as_lanes, load, offset, store, unrolled_no_further
from ..jit.threads import in_threads, spans
from ..rules import inlined
from ..rules.node_word import input_in
from ..rules.primitives import choose, product
from ..rules.routing import goes_right, word_sends_right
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
from .handles import handle_of, trees_at
from .key_table import keys_of
from .predict import dense_rows

# Enough rows to hide the work that is done once a split, and few enough for the deepest slots to stay in the cache.
TILE_ROWS = 128
MOST_TILE_SUMS = 1 << 22
# The size of a task, which Ctrl-C has to wait for: its splits, or its (row, background row, tree) triples.
TASK_SPLITS = 1 << 17
TASK_WALKS = 1 << 16
# With fewer splits for each of its sums, a task would spend its time on clearing and adding those.
SPLITS_PER_SUM = 16


class Path(NamedTuple):
    """A tile's state on the way down to one split. Rows are padded to whole vectors."""

    splits: Array  # int64 (depths,)
    leans: Array  # float32 (depths, rows)
    known: Array  # float32 (depths, padded points)
    weights: Array  # float32 (depths, padded points)
    # float32 (slots, rows / WIDTH, points, WIDTH): a split's reach until its subtree is done, and then its mean
    slots: Array
    covered: Array  # int64 (depths,): the last split that had a deeper one on this depth's feature above it
    n_rows: int
    padded_points: int


@inlined
def slot_at(path: Path, slot: int, n_points: int) -> Any:
    return offset(path.slots, slot * n_points * path.n_rows)


@inlined
def find_leans(trees: Trees, shap: ShapTrees, tree: int, split: int, keys: Any, path: Path) -> None:
    word, earlier, share = shap.words[split], np.int64(shap.earlier[split]), shap.right_shares[split]
    index = input_in(trees, word)
    n_levels = np.int64(trees.n_levels[choose(index > trees.n_features, 0, index)])
    keys, above = offset(keys, index * path.n_rows), offset(path.leans, ((earlier >> 1) - 1) * path.n_rows)
    leans = offset(path.leans, (shap.slots[split] >> 1) * path.n_rows)
    if n_levels == 0:
        for row in range(0, path.n_rows, WIDTH):
            right = word_sends_right(trees, word, load(keys, unrolled_no_further(row)), 0)
            store(leans, row, lean_of(passes(load(above, row), earlier), right, share))
    elif n_levels <= MASK_LEVELS:
        for row in range(0, path.n_rows, WIDTH):
            right = word_sends_right(trees, word, load(keys, unrolled_no_further(row)), n_levels)
            store(leans, row, lean_of(passes(load(above, row), earlier), right, share))
    else:
        for row in range(path.n_rows):
            leans[row] = ZERO
            if passes(above[row], earlier):
                leans[row] = lean_of(True, goes_right(trees, shap.source[tree], word, np.int64(keys[row])), share)


@inlined
def find_reach(shap: ShapTrees, slot: int, n_points: int, path: Path) -> None:
    depth, reach = (slot >> 1) - 1, slot_at(path, slot, n_points)
    if depth == 0:
        for at in range(0, n_points * path.n_rows, WIDTH):
            store(reach, at, ONE)
        return
    parent, known = path.splits[depth], offset(path.known, depth * path.padded_points)
    above, share = slot_at(path, shap.slots[parent], n_points), branch_share(shap.right_shares[parent], slot)
    for row in range(0, path.n_rows, WIDTH):
        lean = product(load(path.leans, depth * path.n_rows + row), sign_of(slot))
        for point in range(n_points):
            at = row * n_points + unrolled_no_further(point) * WIDTH
            store(reach, at, child_reach(load(above, at), share, lean, known[point]))


@inlined
def child_mean(is_split: bool, means: Any, at: int, value: float) -> Any:
    return load(means, at) if is_split else as_lanes(value, np.float32)


@inlined
def close_split(
    shap: ShapTrees, depth: int, n_points: int, path: Path, left_splits: bool, right_splits: bool, sums: Any
) -> None:
    """Credit a split's feature, and replace its reach by its mean."""
    split = path.splits[depth]
    own, share = slot_at(path, shap.slots[split], n_points), shap.right_shares[split]
    lefts, rights = slot_at(path, 2 * depth + 2, n_points), slot_at(path, 2 * depth + 3, n_points)
    known, weights = offset(path.known, depth * path.padded_points), offset(path.weights, depth * path.padded_points)
    left_value, right_value = shap.values[2 * split], shap.values[2 * split + 1]
    for row in range(0, path.n_rows, WIDTH):
        lean, slope = load(path.leans, depth * path.n_rows + row), as_lanes(ZERO, np.float32)
        for point in range(n_points):
            at = row * n_points + unrolled_no_further(point) * WIDTH
            left = child_mean(left_splits, lefts, at, left_value)
            right = child_mean(right_splits, rights, at, right_value)
            slope += split_slope(load(own, at), left, right, weights[point])
            store(own, at, split_mean(left, right, share, lean, known[point]))
        store(sums, row, load(sums, row) + rounded(product(slope, lean)))


@inlined
def add_interactions(trees: Trees, shap: ShapTrees, tree: int, depth: int, path: Path, sums: Any) -> None:
    """Credit a split's feature together with each other feature above it. Slots 0 and 1 are free for scratch."""
    split, n_points, points = path.splits[depth], shap.n_points[tree], offset(shap.points, shap.first_point[tree])
    own, weights = slot_at(path, shap.slots[split], n_points), offset(path.weights, depth * path.padded_points)
    lefts, rights = slot_at(path, 2 * depth + 2, n_points), slot_at(path, 2 * depth + 3, n_points)
    slopes, if_failed, factors = path.slots, slot_at(path, 1, n_points), path.known
    for row in range(0, path.n_rows, WIDTH):
        total = as_lanes(ZERO, np.float32)
        for point in range(n_points):
            at = row * n_points + unrolled_no_further(point) * WIDTH
            left = child_mean(shap.children[2 * split] != 0, lefts, at, shap.values[2 * split])
            right = child_mean(shap.children[2 * split + 1] != 0, rights, at, shap.values[2 * split + 1])
            slope = split_slope(load(own, at), left, right, weights[point])
            store(slopes, at, slope)
            total += product(slope, failed_factor(points[point]))
        store(if_failed, row, total)
    path.covered[(shap.earlier[split] >> 1) - 1] = split
    for level in range(depth - 1, 0, -1):
        above, slot = path.splits[level], np.int64(shap.slots[path.splits[level + 1]])
        path.covered[(shap.earlier[above] >> 1) - 1] = split
        if path.covered[level] == split:
            continue
        share = product(shap.shares[above], branch_share(shap.right_shares[above], slot))
        for point in range(0, n_points, WIDTH):
            store(factors, point, passed_factor(share, load(points, point)))
        cell = cell_of(trees.n_features, True, shap.column[tree], shap.features[above], shap.features[split])
        for row in range(0, path.n_rows, WIDTH):
            total, place = as_lanes(ZERO, np.float32), cell * path.n_rows + row
            for point in range(n_points):
                total += product(load(slopes, row * n_points + unrolled_no_further(point) * WIDTH), factors[point])
            total = choose(passes(load(path.leans, level * path.n_rows + row), slot), total, load(if_failed, row))
            store(sums, place, load(sums, place) + rounded(product(total, load(path.leans, depth * path.n_rows + row))))


@kernel
def _add_path_credits(
    handle: np.ndarray, layout: ShapTrees, row_keys: np.ndarray, state: Path, interactions: bool, out: np.ndarray
) -> None:
    trees, shap, path, sums = trees_at(pointers(handle)), pointers(layout), pointers(state), pointers(out)
    for tree in range(shap.n_trees):
        n_points, first_point = shap.n_points[tree], shap.first_point[tree]
        for split in range(shap.start[tree], shap.start[tree + 1]):
            slot = np.int64(shap.slots[split])
            path.splits[slot >> 1] = split
            for point in range(0, n_points, WIDTH):
                at = first_point + point
                known, weight = point_terms(shap.shares[split], load(shap.points, at), load(shap.point_weights, at))
                store(path.known, (slot >> 1) * path.padded_points + point, known)
                store(path.weights, (slot >> 1) * path.padded_points + point, weight)
            find_leans(trees, shap, tree, split, pointers(row_keys), path)
            find_reach(shap, slot, n_points, path)
            for depth in range(slot >> 1, (shap.slots[split + 1] >> 1) - 1, -1):
                done = path.splits[depth]
                if interactions:
                    add_interactions(trees, shap, tree, depth, path, sums)
                cell = cell_of(trees.n_features, interactions, shap.column[tree], -1, shap.features[done])
                own = offset(sums, cell * path.n_rows)
                # Constants give each case its own loop, in which a leaf costs no load.
                if shap.children[2 * done] and shap.children[2 * done + 1]:
                    close_split(shap, depth, n_points, path, True, True, own)
                elif shap.children[2 * done]:
                    close_split(shap, depth, n_points, path, True, False, own)
                elif shap.children[2 * done + 1]:
                    close_split(shap, depth, n_points, path, False, True, own)
                else:
                    close_split(shap, depth, n_points, path, False, False, own)


@inlined
def credit_forks(
    trees: Trees, shap: ShapTrees, tree: int, value: float, forks: Any, n_forks: int, interactions: bool, sums: Any
) -> None:
    n_background, column = 0, shap.column[tree]
    for place in range(n_forks):
        n_background += forks[place] & 1
    if_row, if_other = (
        mixed_credit(value, n_forks, n_background, 1, 0),
        mixed_credit(value, n_forks, n_background, 1, 1),
    )
    for place in range(n_forks):
        feature = fork_feature(shap, forks[place])
        sums[cell_of(trees.n_features, interactions, column, -1, feature)] += choose(
            forks[place] & 1 == 1, if_other, if_row
        )
        for partner in range(choose(interactions, place, 0)):
            cell = cell_of(trees.n_features, True, column, fork_feature(shap, forks[partner]), feature)
            sums[cell] += mixed_credit(value, n_forks, n_background, 2, (forks[place] & 1) + (forks[partner] & 1))


@kernel
def _add_background_credits(
    handle: np.ndarray,
    layout: ShapTrees,
    row_keys: np.ndarray,
    other_keys: np.ndarray,
    forks: np.ndarray,
    interactions: bool,
    out: np.ndarray,
) -> None:
    """`out` has the rows first."""
    trees, shap, stack = trees_at(pointers(handle)), pointers(layout), pointers(forks)
    n_rows, n_others = row_keys.shape[1], other_keys.shape[1]
    for tree in range(shap.n_trees):
        for row in range(n_rows):
            sums, own = offset(pointers(out), row * out.shape[1]), (pointers(row_keys), row, n_rows)
            for other in range(n_others):
                theirs, n_forks = (pointers(other_keys), other, n_others), NO_FORKS
                while True:
                    value, n_forks = next_mixed_leaf(trees, shap, tree, own, theirs, (stack, 0, 1), n_forks)
                    if n_forks == NO_FORKS:
                        break
                    credit_forks(trees, shap, tree, value / n_others, stack, n_forks, interactions, sums)


def _aligned(size: int) -> np.ndarray:
    """float32 ones that start on a cache line, so that no vector straddles two."""
    room = np.ones(size + WIDTH, np.float32)
    return room[-room.ctypes.data // 4 % WIDTH :][:size]


def _start_path(shap: ShapTrees, n_rows: int) -> Path:
    n_depths, padded_points = shap.depth + 2, -(-shap.most_points // WIDTH) * WIDTH
    return Path(
        splits=np.zeros(n_depths, np.int64),
        leans=_aligned(n_depths * n_rows),
        known=_aligned(n_depths * padded_points),
        weights=_aligned(n_depths * padded_points),
        slots=_aligned(2 * n_depths * shap.most_points * n_rows),
        covered=np.full(n_depths, -1, np.int64),
        n_rows=n_rows,
        padded_points=padded_points,
    )


def _some_trees(shap: ShapTrees, first: int, end: int) -> ShapTrees:
    by_tree = {name: getattr(shap, name)[first:end] for name in ("source", "column", "first_point", "n_points")}
    return shap._replace(start=shap.start[first : end + 1], n_trees=end - first, **by_tree)


def shap_sums(
    model: Model,
    shap: ShapTrees,
    matrix: Any,
    dtype: np.dtype,
    background: np.ndarray | None,
    interactions: bool,
    n_threads: int,
) -> Iterator[tuple[int, int, float, np.ndarray]]:
    """As `Backend.shap_sums`. A task takes some rows through some trees, so even one row keeps several threads busy."""
    handle, n_features, n_rows = handle_of(model), model.trees.n_features, matrix.shape[0]
    n_cells = shap.n_columns * (1 + interactions * n_features) * n_features
    other_keys = None if background is None else keys_of(model, background, len(background))
    if background is None:
        tile_rows = min(max(MOST_TILE_SUMS // n_cells & -WIDTH, WIDTH), TILE_ROWS)
        n_trees = max(TASK_SPLITS, SPLITS_PER_SUM * n_cells) * shap.n_trees // len(shap.words)
    else:
        tile_rows = min(max(MOST_TILE_SUMS // n_cells, 1), WIDTH)
        n_trees = TASK_WALKS // (min(tile_rows, n_rows) * len(background))
    groups = [_some_trees(shap, *span) for span in spans(shap.n_trees, n_trees, n_threads)]

    def run(task: tuple[int, ShapTrees]) -> tuple[int, int, float, np.ndarray]:
        first, group = task
        rows = dense_rows(matrix, dtype, (first, min(first + tile_rows, n_rows)))
        if other_keys is None:
            width = -(-len(rows) // WIDTH) * WIDTH
            sums = np.zeros((n_cells, width))
            _add_path_credits(handle, group, keys_of(model, rows, width), _start_path(shap, width), interactions, sums)
            sums = sums[:, : len(rows)].T
        else:
            keys, forks = keys_of(model, rows, len(rows)), np.empty(shap.depth, np.int64)
            sums = np.zeros((len(rows), n_cells))
            _add_background_credits(handle, group, keys, other_keys, forks, interactions, sums)
        return first, first + len(rows), group.n_trees / shap.n_trees, sums

    # Only a few tasks at a time, so that finished ones cannot pile up.
    tasks = ((first, group) for first in range(0, n_rows, tile_rows) for group in groups)
    while batch := list(islice(tasks, n_threads * min(max(4 * MOST_TILE_SUMS // (n_cells * tile_rows), 1), 64))):
        yield from in_threads(run, batch, n_threads)
