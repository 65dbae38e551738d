"""Votes, leaves and out-of-bag votes on the CPU. Threads take blocks of rows, so their number changes no sum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..rules.routing import add_vote, key_in, vote_loss
from ..tables import Model, OutOfBag, Sampling, Trees
from .bags import bags
from .lanes import offset, pointers, prefetch
from .runtime import in_threads, kernel, spans
from .walk import PAIRS, Keys, descend, fetch_trees, make_keys, new_pairs, set_pair

# Either a block's keys stay in the second-level cache while the trees stream past, or a tree stays while the keys do.
# The second is cheaper when rows are short, and trees too big for a cached block to use much of one.
BLOCK_KEYS = 1 << 17
STREAMED_BLOCK_KEYS = 1 << 21
STREAMED_ROW_KEYS = 128
FEWEST_BLOCK_ROWS = 16
# Fewer (row, tree) pairs than this are done before a thread could start.
FEWEST_THREAD_PAIRS = 20_000
# Bytes for the in-bag bits of the trees that one out-of-bag pass covers.
BAG_BYTES = 1 << 24


@kernel
def _walk_block(
    forest: Trees, keys: Keys, scratch: np.ndarray, hard: bool, votes: np.ndarray, leaf_ids: np.ndarray
) -> None:
    """Add up the block's `votes`, or if that is empty write its `leaf_ids`."""
    trees, block, pairs, totals = pointers(forest), pointers(keys), pointers(scratch), pointers(votes)
    width = votes.shape[1]
    # A few rows fill the pairs by taking several trees at once.
    group = max(PAIRS // block.n_rows, 1)
    for first_tree in range(0, trees.n_trees, group):
        end_tree = min(first_tree + group, trees.n_trees)
        fetch_trees(trees, first_tree, end_tree, block.n_rows)
        for first_row in range(0, block.n_rows, PAIRS):
            n_rows = min(PAIRS, block.n_rows - first_row)
            for tree in range(first_tree, end_tree):
                for i in range(n_rows):
                    set_pair(pairs, (tree - first_tree) * n_rows + i, trees, tree, block, first_row + i)
            if block.n_rows * block.stride > BLOCK_KEYS and block.stride <= STREAMED_ROW_KEYS:
                prefetch(block.keys, first_row * block.stride, (first_row + n_rows) * block.stride)
            leaves = descend(trees, block, pairs, (end_tree - first_tree) * n_rows)
            for tree in range(first_tree, end_tree):
                if width == 0:
                    for i in range(n_rows):
                        pointers(leaf_ids)[(first_row + i) * trees.n_trees + tree] = leaves[i] - trees.node_start[tree]
                else:
                    for i in range(n_rows):
                        leaf_key = key_in(np.int64(trees.nodes[leaves[i]]))
                        add_vote(trees, tree, leaf_key, hard, totals, (first_row + i) * width)
                leaves = offset(leaves, n_rows)


_NO_VOTES = np.empty((0, 0))
_NO_LEAVES = np.empty((0, 0), np.int32)


def _each_block(trees: Trees, n_rows: int, n_threads: int, work: Callable[[tuple[int, int]], Any]) -> list[Any]:
    longest = max(BLOCK_KEYS // trees.n_inputs, FEWEST_BLOCK_ROWS)
    if trees.n_inputs <= STREAMED_ROW_KEYS:
        longest = max(longest, min(STREAMED_BLOCK_KEYS // trees.n_inputs, 2 * len(trees.nodes) // trees.n_trees))
    if n_rows * trees.n_trees < FEWEST_THREAD_PAIRS and n_rows <= longest:
        return [work((0, n_rows))]
    return list(in_threads(work, spans(n_rows, min(longest, -(-n_rows // n_threads)), n_threads), n_threads))


def votes(model: Model, matrix: Any, dtype: np.dtype, hard: bool, n_threads: int) -> np.ndarray:
    """float64 (rows, classes or outputs): the sum of the trees' predictions."""
    trees = model.trees
    totals = np.zeros((matrix.shape[0], trees.n_classes or trees.n_outputs))

    def work(span: tuple[int, int]) -> None:
        keys = make_keys(trees, matrix[span[0] : span[1]], dtype)
        _walk_block(trees, keys, new_pairs(), hard, totals[span[0] : span[1]], _NO_LEAVES)

    _each_block(trees, len(totals), n_threads, work)
    return totals


def leaves(model: Model, matrix: Any, dtype: np.dtype, n_threads: int) -> np.ndarray:
    """int32 (rows, trees): the node that each row ends in."""
    trees = model.trees
    leaf_ids = np.empty((matrix.shape[0], trees.n_trees), np.int32)

    def work(span: tuple[int, int]) -> None:
        keys = make_keys(trees, matrix[span[0] : span[1]], dtype)
        _walk_block(trees, keys, new_pairs(), False, _NO_VOTES, leaf_ids[span[0] : span[1]])

    _each_block(trees, len(leaf_ids), n_threads, work)
    return leaf_ids


@kernel
def _vote_out_of_bag(
    forest: Trees,
    keys: Keys,
    scratch: np.ndarray,
    hard: bool,
    first_tree: int,
    in_bag: np.ndarray,
    targets: np.ndarray,
    first_row: int,
    running: OutOfBag,
    curve: np.ndarray,
) -> None:
    """Add a block's votes to `running`, and write its summed loss and its rows with a vote after each tree."""
    trees, block, pairs, state = pointers(forest), pointers(keys), pointers(scratch), pointers(running)
    width, n_rows = running.totals.shape[1], len(running.totals)
    walked = np.empty(PAIRS, np.int64)
    for index in range(len(in_bag)):
        tree, bits = first_tree + index, offset(pointers(in_bag), index * in_bag.shape[1])
        row, end = first_row, first_row + block.n_rows
        fetch_trees(trees, tree, tree + 1, block.n_rows)
        while row < end:
            count = 0
            while row < end and count < PAIRS:
                set_pair(pairs, count, trees, tree, block, row - first_row)
                walked[count] = row
                count += 1 - (bits[row >> 3] >> (row & 7) & 1)
                row += 1
            leaves = descend(trees, block, pairs, count)
            for i in range(count):
                voter = walked[i]
                add_vote(trees, tree, key_in(np.int64(trees.nodes[leaves[i]])), hard, state.totals, voter * width)
                state.n_votes[voter] += 1
                state.losses[voter] = vote_loss(
                    trees, state.totals, voter * width, state.n_votes[voter], pointers(targets), voter, n_rows
                )
        loss, n_voted = 0.0, 0
        for row in range(first_row, end):
            loss += state.losses[row]
            n_voted += state.n_votes[row] > 0
        curve[index, 0], curve[index, 1] = loss, n_voted


def vote_out_of_bag(
    model: Model,
    matrix: Any,
    dtype: np.dtype,
    hard: bool,
    targets: np.ndarray,
    sampling: Sampling,
    seed: int,
    numbers: range,
    running: OutOfBag,
    n_threads: int,
) -> np.ndarray:
    """Add the votes of the model's trees, whose numbers in the forest are `numbers`, for the rows that each left out.

    Returns float64 (trees, 2): after each tree, the summed loss and the number of rows that have a vote.
    """
    trees = model.trees

    def in_bag_bits(span: tuple[int, int]) -> np.ndarray:
        return np.packbits(bags(sampling, seed, numbers[span[0] : span[1]]) > 0, axis=1, bitorder="little")

    def vote(first: int, end: int) -> np.ndarray:
        parts = [(first + a, first + b) for a, b in spans(end - first, BLOCK_KEYS // sampling.n_rows, n_threads)]
        in_bag = np.concatenate(list(in_threads(in_bag_bits, parts, n_threads)))

        def work(span: tuple[int, int]) -> np.ndarray:
            curve = np.empty((end - first, 2))
            keys = make_keys(trees, matrix[span[0] : span[1]], dtype)
            _vote_out_of_bag(trees, keys, new_pairs(), hard, first, in_bag, targets, span[0], running, curve)
            return curve

        return np.sum(_each_block(trees, sampling.n_rows, n_threads, work), axis=0)

    return np.concatenate([vote(*span) for span in spans(trees.n_trees, max(8 * BAG_BYTES // sampling.n_rows, 32))])
