"""Votes as blocks of rows. With many classes most of a row's votes are zero, so a block at rest is kept sparse."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, zip_longest
from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

from gpuforest_kernels.arrays import Model, OutOfBag
from gpuforest_kernels.cpu.sparse_coding import has_stored_form
from gpuforest_kernels.jit.threads import in_threads, spans

from .._execution import Execution, RunOptions
from .._inputs import Matrix
from .._inputs.arrays import HostArray, SparseSlices
from .._model import FittedForest
from .._predict.predicting import Output, mean_votes

# float64 (rows, classes or outputs): a NumPy array or a CSR array.
Votes = Any

# Class votes are kept sparse if fewer than one in this many is not zero.
SPARSE_BELOW = 8
# A thread, or a GPU, votes on as many rows at a time as have this many cells.
BLOCK_CELLS, GPU_BLOCK_CELLS = 1 << 21, 1 << 25


def dense_copy(votes: Votes) -> np.ndarray:
    return votes.toarray() if issparse(votes) else np.array(votes, order="C")


def _are_sparse(blocks: Sequence[Votes]) -> bool:
    n_filled = sum(block.nnz if issparse(block) else np.count_nonzero(block) for block in blocks)
    return bool(SPARSE_BELOW * n_filled < sum(block.shape[0] * block.shape[1] for block in blocks))


def _at_rest(votes: np.ndarray, model: Model) -> Votes:
    return csr_array(votes) if model.trees.n_classes and _are_sparse([votes]) else votes


def join_rows(blocks: list[Votes], places: np.ndarray, may_be_sparse: bool) -> Votes:
    """The blocks' rows, each at its place. This empties `blocks`, so that each is freed once it has been copied."""
    if may_be_sparse and _are_sparse(blocks):
        return vstack(list(map(csr_array, blocks)), "csr")[np.argsort(places)]
    if len(blocks) == 1 and not issparse(blocks[0]):  # its rows are in order
        return blocks.pop()
    joined, end = np.empty((len(places), blocks[0].shape[1])), len(places)
    while blocks:
        block = blocks.pop()
        joined[places[end - block.shape[0] : end]] = block.toarray() if issparse(block) else block
        end -= block.shape[0]
    return joined


def votes_of_all_trees(fitted: FittedForest, X: Any, options: RunOptions, hard: bool) -> list[Votes]:
    """The mean votes for each row of X."""
    blocks = []

    def put_aside(_: Any, means: np.ndarray, __: Any) -> np.ndarray:
        blocks.append(_at_rest(means, fitted.model))
        return np.empty((len(means), 0))

    mean_votes(fitted, X, options, hard, Output(put_aside, at_destination=True), on_host=True)
    return blocks


def vote_in_blocks(
    execution: Execution,
    models: list[Model],
    matrix: Matrix,
    targets: np.ndarray,
    hard: bool,
    in_bag: np.ndarray,
    first_bit: int,
    earlier: list[OutOfBag],
) -> tuple[list[OutOfBag], np.ndarray]:
    """Each block's running results on the host, and the losses as `OobAccumulator.add` gives them.

    `in_bag` has `bag_bits` for each tree of `models`, in which the first row of `matrix` has `first_bit`.
    `earlier` is not changed.
    """
    back_end, xp, trees = execution.back_end, execution.xp, models[0].trees
    width, values = trees.n_classes or trees.n_outputs, execution.take(matrix).values
    stored = values.stored("csr") if has_stored_form(values) else None
    n_threads, cells = execution.n_callers, BLOCK_CELLS if execution.gpu is None else GPU_BLOCK_CELLS

    def vote(block: tuple[tuple[int, int], OutOfBag | None]) -> tuple[OutOfBag, np.ndarray]:
        (first, end), before = block
        if stored is None:
            rows = xp.ascontiguousarray(xp.asarray(values[first:end]), matrix.dtype)
        else:
            rows = HostArray(SparseSlices(stored[first:end])).matrix(None, [], None).values
        if before is None:
            running = no_votes(xp, end - first, width)
        else:
            running = OutOfBag._make(xp.asarray(dense_copy(part)) for part in before)
        byte, bit = divmod(first_bit + first, 8)
        bits = in_bag[:, byte : -(-(first_bit + end) // 8)]

        def bags(some: range) -> Any:
            unpacked = np.unpackbits(bits[some.start : some.stop], axis=1, bitorder="little")
            return xp.asarray(unpacked[:, bit : bit + end - first].copy()).astype(np.int32)

        own, numbers, losses = np.array(targets[:, first:end], order="C"), range(0), []
        for model in models:
            numbers = range(numbers.stop, numbers.stop + model.trees.n_trees)
            losses.append(back_end.vote_out_of_bag(model, rows, matrix.dtype, hard, own, bags, numbers, running, 1))
        totals, *others = map(back_end.to_host, running)
        return OutOfBag(_at_rest(totals, models[0]), *others), np.concatenate(losses)

    if not earlier:
        bounds = spans(values.shape[0], cells // max(width, trees.n_features if stored is None else 0), n_threads)
    else:  # a task on another device may have cut them
        bounds = list(pairwise(accumulate((len(block.n_votes) for block in earlier), initial=0)))
    blocks, losses = zip(*in_threads(vote, zip_longest(bounds, earlier), n_threads), strict=True)
    return list(blocks), np.sum(losses, axis=0)


def no_votes(xp: ModuleType, n_rows: int, width: int) -> OutOfBag:
    return OutOfBag(xp.zeros((n_rows, width)), xp.zeros(n_rows, np.int32), xp.zeros(n_rows))
