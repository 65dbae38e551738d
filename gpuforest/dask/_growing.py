"""Growing trees on the workers: on all rows, which each then holds, or each tree on the rows that it drew."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from distributed import Future

from gpuforest_kernels import plan
from gpuforest_kernels.columns import Bins, assemble
from gpuforest_kernels.cpu.drawing import counted_draws
from gpuforest_kernels.tables import Growth, Model, Sampling

from .._devices import choose_place
from .._growing import Job, Recipe, grow_model
from ._coding import Block, Rows, join_blocks
from ._tasks import Tasks, received, worker_threads


class Order(NamedTuple):
    """What all the tasks of a fit are told."""

    growth: Growth
    recipe: Recipe
    target_exponent: int
    device: str
    n_jobs: int | None
    work: float  # for each thread of the cluster, as `choose_place` counts it


class Batch(NamedTuple):
    model: Model
    device: str


def weighing(weights: np.ndarray) -> Sampling:
    """The sampling under which any tree has these int32 weights as its bag."""
    return plan.plan_sampling(len(weights), 0, None)[0]._replace(weighted=True, weights=weights)


def _grow(rows: Rows, bins: Bins, sampling: Sampling, order: Order, numbers: range, n_threads: int) -> Batch:
    place, bins = choose_place(order.device, None, order.work, fitting=True), received(bins)
    codes, targets = received(rows)
    with place.entered():
        xp = place.back_end.xp
        coded = assemble(
            xp, xp.asarray(codes), bins.n_codes, bins.missing_code, xp.asarray(bins.values), order.recipe.n_levels > 0
        )
        job = Job(place, n_threads, None, bins.values.dtype, targets, order.target_exponent, sampling, order.growth)
        return Batch(grow_model(job, order.recipe, coded, numbers, lambda _: None), place.name)


def _grow_trees(rows: Rows, bins: Bins, sampling: Sampling, order: Order, numbers: range) -> Batch:
    return _grow(rows, bins, received(sampling), order, numbers, worker_threads(order.n_jobs))


def _draw(sampling: Sampling, seed: int, tree: int, bounds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each piece, the rows that the tree drew from it and how often."""
    rows, counts = counted_draws(received(sampling), seed, tree)
    cuts = np.searchsorted(rows, bounds)
    return [(rows[a:b] - np.int32(first), counts[a:b]) for a, b, first in zip(cuts, cuts[1:], bounds, strict=False)]


def _pick(block: Block, drawn: tuple[np.ndarray, np.ndarray]) -> tuple[Block, np.ndarray]:
    return block.take(drawn[0]), drawn[1]


def _grow_tree(picks: list[tuple[Block, np.ndarray]], bins: Bins, order: Order, numbers: range) -> Batch:
    blocks, counts = zip(*picks, strict=True)
    return _grow(join_blocks(list(blocks), bins), bins, weighing(np.concatenate(counts)), order, numbers, 1)


class Growers:
    """The workers, and the coded partitions that they grow trees on."""

    def __init__(self, tasks: Tasks, order: Order, sampling: Future, bins: Future, blocks: list[Future]) -> None:
        self._tasks, self._sampling, self._bins, self._blocks = tasks, sampling, bins, blocks
        self._order, self._seed = tasks.put(order), order.growth.seed
        self._joined: dict[str, Future] = {}

    def on_all_rows(self, numbers: range, most_trees: int) -> Iterator[tuple[Future, range]]:
        """Batches as they end. They shrink as the trees run out, so that the workers finish together."""
        tasks, joined = self._tasks, self._joined

        def start(worker: str, threads: dict[str, int]) -> tuple[Future, range] | None:
            nonlocal numbers
            for lost in joined.keys() - threads.keys():
                del joined[lost]
            if not numbers:
                return None
            if worker not in joined:
                joined[worker] = tasks.submit(join_blocks, self._blocks, self._bins, near=worker)
            rounds = min(-(-len(numbers) // (2 * sum(threads.values()))), max(most_trees // threads[worker], 1))
            some, numbers = numbers[: rounds * threads[worker]], numbers[rounds * threads[worker] :]
            inputs = joined[worker], self._bins, self._sampling, self._order
            return tasks.submit(_grow_trees, *inputs, some, near=worker), some

        return tasks.in_turns(start, per_thread=False)

    def on_samples(self, numbers: range, bounds: np.ndarray) -> Iterator[tuple[Future, range]]:
        """Batches of one tree as they end. `bounds` has the first row of each block, and the end of the last."""
        tasks = self._tasks

        def start(worker: str, _: dict[str, int]) -> tuple[Future, range] | None:
            nonlocal numbers
            if not numbers:
                return None
            one, numbers = numbers[:1], numbers[1:]
            drawn = tasks.submit(_draw, self._sampling, self._seed, one.start, bounds, near=worker)
            picks = tasks.map(_pick, self._blocks, tasks.split(drawn, range(len(self._blocks))))
            return tasks.submit(_grow_tree, picks, self._bins, self._order, one, near=worker), one

        return tasks.in_turns(start, per_thread=True)
