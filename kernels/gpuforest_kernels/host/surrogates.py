"""The host's part in adding surrogates to finished trees. Either back end supplies the arrays and runs the steps."""

import threading
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Model, Sampling, Trees
from ..jit.compiling import kernel, read_only
from ..jit.threads import in_threads, spans
from ..rules.node_word import input_in, key_in, left_child, split_word
from ..rules.surrogates import (
    DEPTH,
    END,
    FEATURE,
    FIRST,
    MIDDLE,
    NO_POSITION,
    SPARE_ITEMS,
    SPLIT_FIELDS,
    TREE,
    SurrogateSearch,
)


class Steps(NamedTuple):
    """A device's side of the search."""

    xp: ModuleType
    to_host: Callable[[Array], np.ndarray]
    bags: Callable[[Sampling, int, range], Array]
    # Each takes a step of the same name for every pair of indices that it has in a search.
    find_leaves: Callable[[SurrogateSearch], None]
    make_items: Callable[[SurrogateSearch, int], None]  # given the positions of a tree, it also sorts each tree's
    visit_splits: Callable[[SurrogateSearch], None]
    keep_best: Callable[[SurrogateSearch], None]


@kernel
def _lay_out(trees: Trees, first_tree: int, end_tree: int, leaf_rows: np.ndarray) -> tuple[np.ndarray, int]:
    """The records of these trees' splits, and the positions that each tree is given."""
    first_node, end_node = trees.node_start[first_tree], trees.node_start[end_tree]
    nodes, roots = trees.nodes[first_node:end_node], trees.node_start[first_tree:end_tree] - first_node
    sizes, leaf, tree_positions = np.empty(len(nodes), np.int32), (end_node + end_tree) >> 1, 0
    for node in range(len(nodes) - 1, -1, -1):
        left = left_child(trees, first_node + node, np.int64(nodes[node])) - first_node
        leaf -= left == node
        sizes[node] = leaf_rows[leaf] if left == node else sizes[left] + sizes[left + 1]
        tree_positions = max(tree_positions, sizes[node])
    splits = np.empty(((len(nodes) - len(roots)) >> 1, SPLIT_FIELDS), np.int32)
    firsts, depths, split, member = np.empty(len(nodes), np.int32), np.empty(len(nodes), np.int32), 0, -1
    for node in range(len(nodes)):
        if member + 1 < len(roots) and node == roots[member + 1]:
            member += 1
            firsts[node], depths[node] = member * tree_positions, 0
        word = np.int64(nodes[node])
        left, feature = left_child(trees, first_node + node, word) - first_node, input_in(trees, word) - 1
        if left == node:
            continue
        firsts[left], firsts[left + 1] = firsts[node], firsts[node] + sizes[left]
        depths[left] = depths[left + 1] = depths[node] + 1
        splits[split, FIRST], splits[split, MIDDLE] = firsts[node], firsts[left + 1]
        splits[split, END], splits[split, TREE], splits[split, DEPTH] = firsts[node] + sizes[node], member, depths[node]
        fine = feature - trees.n_features
        splits[split, FEATURE] = feature if fine < 0 else trees.fine_features[fine]
        split += 1
    return splits, tree_positions


def _with_positions(steps: Steps, search: SurrogateSearch, bags: Array, tree_positions: int) -> SurrogateSearch:
    """The search with each tree's in-bag rows in their positions."""
    xp = steps.xp
    leaf_positions = xp.where(bags > 0, np.int32(0), np.int32(NO_POSITION))
    steps.find_leaves(search._replace(leaf_positions=leaf_positions.reshape(-1)))
    rows = xp.argsort(leaf_positions, axis=1)[:, :tree_positions]
    return search._replace(rows=rows.astype(np.int32).ravel(), weights=xp.take_along_axis(bags, rows, axis=1).ravel())


def sort_items(search: SurrogateSearch, tree_positions: int) -> None:
    search.items[: search.n_columns * search.n_positions].view(np.uint64).reshape(-1, tree_positions).sort(axis=1)


def _sweep(
    steps: Steps,
    search: SurrogateSearch,
    features: np.ndarray,
    n_columns: int,
    tree_positions: int,
    cancelled: threading.Event,
) -> None:
    """Take these features down the trees, a block at a time."""
    xp = steps.xp
    for first, end in spans(len(features), n_columns):
        if cancelled.is_set():
            return
        block = search._replace(
            n_columns=end - first,
            features=xp.asarray(features[first:end].astype(np.int32)),
            items=xp.empty(2 * ((end - first) * search.n_positions + SPARE_ITEMS), np.int64),
            proposals=xp.zeros(2 * (end - first) * search.n_splits, np.int64),
        )
        steps.make_items(block, tree_positions)
        steps.visit_splits(block)
        if not search.listing:
            steps.keep_best(block)
        del block  # before the next one is allocated


def _place_lists(trees: Trees, words: np.ndarray, first_word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn categorical surrogates' keys from lengths into offsets. Returns their features, and each tree's start."""
    words = words.view(np.int64)
    inputs = input_in(trees, words)
    listed = np.flatnonzero(trees.n_levels[inputs])
    heads = np.concatenate([[0], np.cumsum(key_in(words[listed]))])
    first_listed = np.searchsorted(listed, first_word)
    list_start = heads[first_listed]
    if np.diff(list_start).max() >> 32:
        raise ValueError("A tree's surrogates list over 2**32 levels. Lower max_surrogates or raise min_samples_leaf.")
    offsets = heads[:-1] - np.repeat(list_start[:-1], np.diff(first_listed))
    words[listed] = split_word(trees, offsets, 0, 0, inputs[listed])
    return np.unique(inputs[listed]) - 1, list_start


def search_surrogates(
    steps: Steps,
    model: Model,
    sampling: Sampling,
    seed: int,
    numbers: range,
    max_surrogates: int,
    batch_cells: int,
    n_threads: int,
) -> Model:
    """The model with surrogates. Each thread works on about `batch_cells` rows times features times trees at once."""
    xp, trees = steps.xp, model.trees
    n_kept = int(min(max_surrogates, trees.n_features - 1))
    if n_kept == 0:
        return model
    leaf_rows = model.leaf_rows.unpack()
    first_word = (trees.node_start - np.arange(trees.n_trees + 1)) // 2 * n_kept
    surrogates = np.zeros(first_word[-1], np.uint64)
    n_pairs = max(min(batch_cells, NO_POSITION) // sampling.n_rows, 1)
    n_columns = min(n_pairs, trees.n_features)
    no_ints, no_words = xp.zeros(1, np.int32), xp.zeros(1, np.int64)
    cancelled = threading.Event()

    def search_batch(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Fill in the trees' words. Returns their lists, and the length of each tree's."""
        first, end = span
        words, lists = surrogates[first_word[first] : first_word[end]], np.zeros(0, np.int32)
        if len(words) == 0:
            return lists, np.zeros(end - first, np.int64)
        splits, tree_positions = _lay_out(trees, first, end, read_only(leaf_rows))
        search = SurrogateSearch(
            seed=int(seed),
            first_number=numbers[first],
            first_tree=first,
            n_rows=sampling.n_rows,
            n_positions=(end - first) * tree_positions,
            n_splits=len(splits),
            n_kept=n_kept,
            n_columns=0,
            listing=False,
            splits=xp.asarray(splits.reshape(-1)),
            **dict.fromkeys(("leaf_positions", "rows", "weights", "features", "lists"), no_ints),
            **dict.fromkeys(("items", "proposals", "list_start"), no_words),
            merits=xp.zeros(len(words), np.int64),
            words=xp.zeros(len(words), np.int64),
        )
        search = _with_positions(steps, search, steps.bags(sampling, seed, numbers[first:end]), tree_positions)
        _sweep(steps, search, np.arange(trees.n_features), n_columns, tree_positions, cancelled)
        words[:] = steps.to_host(search.words).view(np.uint64)
        if not trees.categorical:
            return lists, np.zeros(end - first, np.int64)
        features, list_start = _place_lists(trees, words, first_word[first : end + 1] - first_word[first])
        search = search._replace(
            listing=True,
            words=xp.asarray(words.view(np.int64)),
            lists=xp.empty(int(list_start[-1]), np.int32),
            list_start=xp.asarray(list_start),
        )
        _sweep(steps, search, features, n_columns, tree_positions, cancelled)
        return steps.to_host(search.lists), np.diff(list_start)

    # A tree's positions and kept surrogates take about as much room as one more column each.
    batches = spans(trees.n_trees, n_pairs // (n_columns + n_kept + 1), n_threads)
    results = in_threads(search_batch, batches, n_threads, cancelled.set if n_threads > 1 else None)
    lists, n_listed = zip(*results, strict=True)
    trees = trees._replace(
        surrogates=surrogates,
        surrogate_lists=np.concatenate(lists),
        surrogate_list_start=np.cumsum(np.concatenate([np.zeros(1, np.int64), *n_listed])),
        max_surrogates=n_kept,
    )
    return replace(model, trees=trees)
