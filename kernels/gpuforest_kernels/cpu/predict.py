"""Votes, leaves and out-of-bag votes on the CPU. Threads take blocks of rows, so their number changes no sum."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Model, OutOfBag, Trees
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset
from ..jit.threads import share_tasks, spans
from ..jit.touching import touch
from ..rules import inlined
from ..rules.routing import add_vote, vote_loss
from .handles import handle_of, trees_at, walk_handle_of
from .keys import BLOCK_KEYS, DIRECT, FEWEST_BLOCK_ROWS, MOST_BLOCK_KEYS, TILE, Block, make_block, reads_in_place
from .sparse_coding import has_stored_form
from .sparse_keys import SparseBlocks
from .walk import (
    LEAVES,
    NODES,
    PAIRS,
    SCRATCH,
    TAGS,
    descend,
    fetch_trees,
    group_end,
    leaf_keys,
    start_pairs,
    tag_of,
    tile_keys,
)

Rows = np.ndarray | Block

# Either a block's keys stay in the second-level cache while the trees stream past, or a tree stays while the keys do.
# The second is cheaper when rows are short, and trees too big for a cached block to use much of one.
STREAMED_BLOCK_KEYS = 1 << 21
STREAMED_ROW_KEYS = 128
# Fewer (row, tree) pairs than this are done before a thread could start.
FEWEST_THREAD_PAIRS = 20_000
# Making this many keys takes as long as one pair.
KEYS_PER_PAIR = 32
# Bytes for the in-bag bits of the trees that one out-of-bag pass covers.
BAG_BYTES = 1 << 24


@inlined
def fetch_keys(trees: Trees, block: Block, first_row: int) -> None:
    if block.n_rows * trees.n_inputs > BLOCK_KEYS and trees.n_inputs <= STREAMED_ROW_KEYS and block.way != DIRECT:
        touch(tile_keys(block, first_row), 0, trees.n_inputs * block.pitch)


@inlined
def add_votes(trees: Trees, tree: int, keys: Any, n_rows: int, hard: bool, totals: Any, width: int) -> None:
    for i in range(n_rows):
        add_vote(trees, tree, np.int64(keys[i]), hard, totals, i * width)


@kernel
def _walk_block(handle: np.ndarray, rows: Rows, hard: bool, votes: np.ndarray, leaf_ids: np.ndarray) -> int:
    """Add up the rows' `votes`, or if that is empty write their `leaf_ids`."""
    trees = trees_at(pointers(handle))
    owner, scratch = make_block(trees, rows), np.empty(SCRATCH, np.uint32)
    block, pairs, totals, width = pointers(owner), pointers(scratch), pointers(votes), votes.shape[1]
    end_tree = np.int64(0)
    while end_tree < trees.n_trees:
        first_tree, end_tree = end_tree, group_end(trees, end_tree, trees.n_trees, block.n_rows)
        root = trees.node_start[first_tree]
        fetch_trees(trees, first_tree, end_tree, block.n_rows)
        for first_row in range(0, block.n_rows, TILE):
            n_rows, origin = min(TILE, block.n_rows - first_row), (first_row, first_tree)
            fetch_keys(trees, block, first_row)
            for member in range(end_tree - first_tree):
                start_pairs(trees, block, origin, n_rows, member, pairs, member * n_rows)
            descend(trees, block, origin, pairs, (end_tree - first_tree) * n_rows)
            all_keys = leaf_keys(trees, first_tree, pairs, (end_tree - first_tree) * n_rows)
            for tree in range(first_tree, end_tree):
                leaves = offset(pairs, LEAVES + (tree - first_tree) * n_rows)
                keys = offset(all_keys, (tree - first_tree) * n_rows)
                if width == 0:
                    for i in range(n_rows):
                        leaf = root + np.int64(leaves[i]) - trees.node_start[tree]
                        pointers(leaf_ids)[(first_row + i) * trees.n_trees + tree] = leaf
                elif trees.n_classes == 0 and trees.n_outputs == 1:
                    # Told this, LLVM makes the loop so short that its cache misses overlap.
                    add_votes(trees, tree, keys, n_rows, hard, offset(totals, first_row), np.int64(1))
                else:
                    add_votes(trees, tree, keys, n_rows, hard, offset(totals, first_row * width), width)
    return keep_alive(owner.keys, scratch)


@inlined
def keep_alive(keys: np.ndarray, scratch: np.ndarray) -> int:
    """Numba frees an array after its last use, and does not count uses of a pointer into it."""
    return len(keys) + len(scratch)


_NO_VOTES = np.empty((0, 0))
_NO_LEAVES = np.empty((0, 0), np.int32)


def dense_rows(matrix: Any, dtype: np.dtype, span: tuple[int, int]) -> np.ndarray:
    """Aligned, contiguous and writable, so that there is one compiled kernel for each float type."""
    rows = matrix[span[0] : span[1]]
    return rows if rows.dtype == dtype and rows.flags.carray else np.array(rows, dtype, order="C")


def _handle_for(model: Model, rows: Rows) -> np.ndarray:
    """A sparse block with missing values is GENERAL, whatever the trees."""
    return handle_of(model) if isinstance(rows, Block) else walk_handle_of(model)


def is_quick(trees: Trees, n_rows: int) -> bool:
    return n_rows * (trees.n_trees + trees.n_inputs // KEYS_PER_PAIR) < FEWEST_THREAD_PAIRS


def _each_block(
    model: Model, matrix: Any, dtype: np.dtype, n_threads: int, work: Callable[[slice, Rows], Any]
) -> list[Any]:
    """The results of `work` on each block of rows, given their place and the rows themselves."""
    trees, n_rows, read = model.trees, matrix.shape[0], partial(dense_rows, matrix, dtype)
    if n_rows == 1 or is_quick(trees, n_rows):
        return [work(slice(0, n_rows), read((0, n_rows)))]
    stored = matrix.stored("csr") if has_stored_form(matrix) else None
    if stored is not None and trees.max_surrogates > 0 and np.isnan(stored.data).any():
        stored = None
    makes_keys = stored is None and not reads_in_place(trees)
    n_pairs = n_rows * (trees.n_trees + makes_keys * trees.n_inputs // KEYS_PER_PAIR)
    n_threads = max(min(n_threads, n_pairs // FEWEST_THREAD_PAIRS), 1)
    longest = max(BLOCK_KEYS // trees.n_inputs, min(FEWEST_BLOCK_ROWS, MOST_BLOCK_KEYS // trees.n_inputs), 1)
    if stored is not None:
        read = sparse_blocks = SparseBlocks(model, stored)
        longest = sparse_blocks.longest
    elif trees.n_inputs <= STREAMED_ROW_KEYS:
        longest = max(longest, min(STREAMED_BLOCK_KEYS // trees.n_inputs, 2 * len(trees.nodes) // trees.n_trees))
    blocks = spans(n_rows, min(longest, -(-n_rows // n_threads)), n_threads)
    return share_tasks(lambda span: work(slice(*span), read(span)), blocks, n_threads)


def votes(model: Model, matrix: Any, dtype: np.dtype, hard: bool, n_threads: int) -> np.ndarray:
    """float64 (rows, classes or outputs): the sum of the trees' predictions."""
    trees, n_rows = model.trees, matrix.shape[0]
    totals = np.zeros((n_rows, trees.n_classes or trees.n_outputs))
    if n_rows == 1:
        _walk_block(walk_handle_of(model), dense_rows(matrix, dtype, (0, 1)), hard, totals, _NO_LEAVES)
        return totals

    def work(place: slice, rows: Rows) -> None:
        _walk_block(_handle_for(model, rows), rows, hard, totals[place], _NO_LEAVES)

    _each_block(model, matrix, dtype, n_threads, work)
    return totals


def leaves(model: Model, matrix: Any, dtype: np.dtype, n_threads: int) -> np.ndarray:
    """int32 (rows, trees): the node that each row ends in."""
    leaf_ids = np.empty((matrix.shape[0], model.trees.n_trees), np.int32)

    def work(place: slice, rows: Rows) -> None:
        _walk_block(_handle_for(model, rows), rows, False, _NO_VOTES, leaf_ids[place])

    _each_block(model, matrix, dtype, n_threads, work)
    return leaf_ids


@kernel
def _vote_out_of_bag(
    handle: np.ndarray,
    rows: Rows,
    hard: bool,
    first_tree: int,
    in_bag: np.ndarray,
    targets: np.ndarray,
    block_start: int,
    running: OutOfBag,
    curve: np.ndarray,
) -> int:
    """Add a block's votes to `running`, and to `curve` its summed loss and its rows with a vote after each tree."""
    trees = trees_at(pointers(handle))
    owner, scratch = make_block(trees, rows), np.empty(SCRATCH + 2 * PAIRS + 1, np.uint32)
    block, pairs, state = pointers(owner), pointers(scratch), pointers(running)
    width, all_rows, end_group = running.totals.shape[1], len(running.totals), first_tree
    # Each pair's row in the tile, and where each tree's pairs end.
    voters, ends = offset(pairs, SCRATCH), offset(pairs, SCRATCH + PAIRS + 1)
    while end_group < first_tree + len(in_bag):
        group, end_group = end_group, group_end(trees, end_group, first_tree + len(in_bag), block.n_rows)
        fetch_trees(trees, group, end_group, block.n_rows)
        for first_row in range(0, block.n_rows, TILE):
            n_rows, first, count = min(TILE, block.n_rows - first_row), block_start + first_row, np.int64(0)
            fetch_keys(trees, block, first_row)
            for member in range(end_group - group):
                bits, start = offset(pointers(in_bag), (group + member - first_tree) * in_bag.shape[1]), count
                start_pairs(trees, block, (first_row, group), n_rows, member, pairs, start)
                for i in range(n_rows):
                    pairs[NODES + count], voters[count] = pairs[NODES + start + i], i
                    pairs[TAGS + count] = tag_of(count, member, i)
                    count += 1 - (bits[(first + i) >> 3] >> ((first + i) & 7) & 1)
                ends[member] = count
            descend(trees, block, (first_row, group), pairs, count)
            keys, start = leaf_keys(trees, group, pairs, count), 0
            for tree in range(group, end_group):
                for i in range(start, ends[tree - group]):
                    row = first + np.int64(voters[i])
                    add_vote(trees, tree, np.int64(keys[i]), hard, state.totals, row * width)
                    state.n_votes[row] += 1
                    state.losses[row] = vote_loss(
                        trees, state.totals, row * width, state.n_votes[row], pointers(targets), row, all_rows
                    )
                loss, n_voted, start = 0.0, 0, np.int64(ends[tree - group])
                for row in range(first, first + n_rows):
                    loss += state.losses[row]
                    n_voted += state.n_votes[row] > 0
                curve[tree - first_tree, 0] += loss
                curve[tree - first_tree, 1] += n_voted
    return keep_alive(owner.keys, scratch)


def vote_out_of_bag(
    model: Model,
    matrix: Any,
    dtype: np.dtype,
    hard: bool,
    targets: np.ndarray,
    bags: Callable[[range], np.ndarray],
    numbers: range,
    running: OutOfBag,
    n_threads: int,
) -> np.ndarray:
    """Add the votes of the model's trees, whose numbers in the forest are `numbers`, for the rows that each left out.

    `bags` gives int32 (trees, rows) for some of those numbers, with 0 for a row that is left out.
    Returns float64 (trees, 2): after each tree, the summed loss and the number of rows that have a vote.
    """
    trees, n_rows = model.trees, matrix.shape[0]

    def in_bag_bits(span: tuple[int, int]) -> np.ndarray:
        return np.packbits(bags(numbers[span[0] : span[1]]) > 0, axis=1, bitorder="little")

    def vote(first: int, end: int) -> np.ndarray:
        parts = [(first + a, first + b) for a, b in spans(end - first, BLOCK_KEYS // n_rows, n_threads)]
        in_bag = np.concatenate(share_tasks(in_bag_bits, parts, n_threads))

        def work(place: slice, rows: Rows) -> np.ndarray:
            curve = np.zeros((end - first, 2))
            _vote_out_of_bag(_handle_for(model, rows), rows, hard, first, in_bag, targets, place.start, running, curve)
            return curve

        return np.sum(_each_block(model, matrix, dtype, n_threads, work), axis=0)

    return np.concatenate([vote(*span) for span in spans(trees.n_trees, max(8 * BAG_BYTES // n_rows, 32))])
