"""Out-of-bag votes on a cluster. The trees go to the partitions, which add their votes in the order of the trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Future

from gpuforest_kernels.cpu.drawing import bag_bits
from gpuforest_kernels.cpu.runtime import spans
from gpuforest_kernels.parts import select
from gpuforest_kernels.plan import given_bag
from gpuforest_kernels.tables import Model, OutOfBag, Sampling

from .._devices import choose_place
from .._fit.out_of_bag import no_votes
from .._inputs import Schema
from ._growing import Batch, Order
from ._partitions import Piece
from ._tasks import Tasks, received

# One task draws the bags of as many trees as have this many bits.
BAG_BITS = 1 << 27


def _bits_by_piece(sampling: Sampling, seed: int, numbers: range, bounds: list[tuple[int, int]]) -> list[np.ndarray]:
    bits = bag_bits(received(sampling), seed, numbers)
    return [bits[:, first // 8 : -(-end // 8)].copy() for first, end in bounds]


def _vote(
    piece: Piece,
    targets: np.ndarray,
    schema: Schema,
    order: Order,
    hard: bool,
    batches: list[Batch],
    bits: list[np.ndarray],
    earlier: OutOfBag | None,
) -> tuple[OutOfBag, np.ndarray]:
    """The piece's running results, and its share of the losses, after as many of the trees as have `bits`."""
    matrix, n_rows = schema.read(piece.table, piece.keep), piece.end - piece.first
    place, targets = choose_place(order.device, matrix.gpu, order.work, fitting=True), np.array(targets, order="C")
    trees = ((batch.model, tree) for batch in batches for tree in range(batch.model.trees.n_trees))
    with place.entered():
        back_end, losses = place.back_end, []
        xp = back_end.xp
        values = xp.ascontiguousarray(xp.asarray(place.take(matrix.values, matrix.gpu)[0:n_rows]), matrix.dtype)
        # A copy, since the task may be run again.
        running = OutOfBag(*map(xp.array, earlier)) if earlier else no_votes(xp, n_rows, order.growth.n_channels)
        # A back end draws bags for all the rows of a fit. So it gets one tree at a time, with the bag as row weights.
        for packed, (model, tree) in zip((row for some in bits for row in some), trees, strict=False):
            bag = np.unpackbits(packed, bitorder="little")[piece.first % 8 :][:n_rows].astype(np.int32)
            losses.append(
                back_end.vote_out_of_bag(
                    select(model, tree, tree + 1),
                    values,
                    matrix.dtype,
                    hard,
                    targets,
                    given_bag(bag),
                    0,
                    range(1),
                    running,
                    1,
                )
            )
        return OutOfBag(*map(back_end.to_host, running)), np.concatenate(losses)


def _totals(running: OutOfBag) -> tuple[np.ndarray, np.ndarray]:
    return running.totals, running.n_votes


class ClusterBallot:
    """A `Ballot`. `find_trees` gives batches on the cluster that start with the model's trees."""

    def __init__(
        self,
        tasks: Tasks,
        pieces: list[Piece],
        targets: list[Future],
        schema: Future,
        sampling: Future,
        order: Order,
        hard: bool,
        find_trees: Callable[[Model, range], list[Future]],
    ) -> None:
        self._tasks, self._pieces, self._targets, self._sampling = tasks, pieces, targets, sampling
        self._terms, self._seed, self._find_trees = (schema, tasks.put(order), hard), order.growth.seed, find_trees
        self._running: Any = [None] * len(pieces)

    def add(self, model: Model, numbers: range) -> np.ndarray:
        tasks, pieces, batches = self._tasks, self._pieces, self._find_trees(model, numbers)
        bounds, n_threads = [(piece.first, piece.end) for piece in pieces], tasks.n_threads()
        bits = [
            tasks.split(
                tasks.submit(_bits_by_piece, self._sampling, self._seed, numbers[a:b], bounds), range(len(pieces))
            )
            for a, b in spans(len(numbers), min(BAG_BITS // pieces[-1].end, len(numbers) // n_threads))
        ]
        results = [
            tasks.submit(_vote, piece, targets, *self._terms, batches, own, running)
            for piece, targets, running, *own in zip(pieces, self._targets, self._running, *bits, strict=True)
        ]
        self._running, losses = zip(*(tasks.split(result, range(2)) for result in results), strict=True)
        return np.sum(tasks.gather(losses), axis=0)

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        totals, n_votes = zip(*self._tasks.gather(self._tasks.map(_totals, self._running)), strict=True)
        return np.concatenate(totals), np.concatenate(n_votes)
