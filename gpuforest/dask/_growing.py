"""Growing trees on the workers: on all rows, which each then holds, or each tree on the rows that it drew."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from distributed import Future

from gpuforest_kernels.arrays import GrowthParams, Model, Sampling
from gpuforest_kernels.cpu.drawing import counted_draws
from gpuforest_kernels.host.bins import Bins, assemble
from gpuforest_kernels.host.plan import given_bag

from .._fit.growing import ModelSpec, grow_model
from .._fit.problem import GrowthInputs
from ._coding import Block, Rows, join_blocks
from ._tasks import Tasks, received, worker_execution, worker_threads

# Trees that are handed out cannot go to a worker that joins, so a batch takes about this long at most.
BATCH_SECONDS = 5.0
# How often to look for workers that have joined.
POLL_SECONDS = 1.0


class WorkerPlan(NamedTuple):
    """What all the tasks of a fit are told."""

    growth: GrowthParams
    spec: ModelSpec
    device: str
    n_jobs: int | None
    work: float  # for each thread of the cluster, as `RunOptions.choose` counts it


class Batch(NamedTuple):
    model: Model
    device: str


def _grow(rows: Rows, bins: Bins, sampling: Sampling, plan: WorkerPlan, numbers: range, n_threads: int) -> Batch:
    execution, bins = worker_execution(plan.device, plan.work, None, n_threads), received(bins)
    codes, low, targets = received(rows)
    with execution.entered():
        coded = assemble(execution.xp, codes, low, bins, plan.spec.n_levels > 0)
        inputs = GrowthInputs(execution, targets, sampling, plan.growth)
        return Batch(grow_model(inputs, plan.spec, coded, numbers, lambda _: None), execution.name)


def _grow_trees(rows: Rows, bins: Bins, sampling: Sampling, plan: WorkerPlan, numbers: range) -> Batch:
    return _grow(rows, bins, received(sampling), plan, numbers, worker_threads(plan.n_jobs))


def _draw(sampling: Sampling, seed: int, tree: int, bounds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each partition, the rows that the tree drew from it and how often."""
    rows, counts = counted_draws(received(sampling), seed, tree)
    cuts = np.searchsorted(rows, bounds)
    return [(rows[a:b] - np.int32(first), counts[a:b]) for a, b, first in zip(cuts, cuts[1:], bounds, strict=False)]


def _pick(block: Block, drawn: tuple[np.ndarray, np.ndarray]) -> tuple[Block, np.ndarray]:
    return block.take(drawn[0]), drawn[1]


def _grow_tree(picks: list[tuple[Block, np.ndarray]], bins: Bins, plan: WorkerPlan, numbers: range) -> Batch:
    blocks, counts = zip(*picks, strict=True)
    return _grow(join_blocks(list(blocks), bins), bins, given_bag(np.concatenate(counts)), plan, numbers, 1)


class Growers:
    """The workers, and the coded partitions that they grow trees on."""

    def __init__(self, tasks: Tasks, plan: WorkerPlan, sampling: Future, bins: Future, blocks: list[Future]) -> None:
        self._tasks, self._sampling, self._bins, self._blocks = tasks, sampling, bins, blocks
        self._plan, self._seed = tasks.put(plan), plan.growth.seed
        self._joined: dict[str, Future] = {}
        # By worker, how many trees each of its threads grows in BATCH_SECONDS.
        self._pace: dict[str, int] = {}

    def on_all_rows(self, numbers: range, most_trees: int) -> Iterator[tuple[Future, range]]:
        """Batches as they end. They shrink as the trees run out, so that the workers finish together.

        A worker gets one at a time, for all its threads. With one for each, each would need its own copy of the codes.
        """
        tasks, running, last_rounds = self._tasks, dict[Future, tuple[str, range, int, float]](), 1
        while numbers or running:
            workers = tasks.workers()
            self._joined = {worker: rows for worker, rows in self._joined.items() if worker in workers}
            for worker in sorted(workers.keys() - {worker for worker, *_ in running.values()}):
                share = -(-len(numbers) // (2 * sum(workers.values())))
                rounds = max(min(share, most_trees // workers[worker], self._pace.get(worker, 1)), 1)
                if some := numbers[: rounds * workers[worker]]:
                    running[self._submit_batch(worker, some)] = worker, some, rounds, time.perf_counter()
                    numbers = numbers[len(some) :]
            # The scheduler takes a task for the work of one thread, and for as long as the latest batches.
            tasks.announce(_grow_trees, -(-len(numbers) // last_rounds))
            for future in tasks.wait(list(running), "FIRST_COMPLETED", POLL_SECONDS):
                worker, some, last_rounds, began = running.pop(future)
                self._pace[worker] = int(last_rounds * BATCH_SECONDS / (time.perf_counter() - began))
                yield future, some

    def _submit_batch(self, worker: str, numbers: range) -> Future:
        if worker not in self._joined:
            self._joined[worker] = self._tasks.submit(join_blocks, self._blocks, self._bins, near=worker)
        inputs = self._joined[worker], self._bins, self._sampling, self._plan
        return self._tasks.submit(_grow_trees, *inputs, numbers, near=worker)

    def on_samples(self, numbers: range, bounds: np.ndarray) -> Iterator[tuple[Future, range]]:
        """Batches of one tree, in rounds of a tree for each thread. `bounds` has the blocks' first rows, and the end.

        A round's rows are all picked before it grows. Picks that queued behind a tree would leave workers waiting, or
        have the scheduler move whole blocks to them.
        """
        tasks, partitions = self._tasks, range(len(self._blocks))
        while numbers:
            threads = sorted((thread, worker) for worker, count in tasks.workers().items() for thread in range(count))
            places = {tree: worker for tree, (_, worker) in zip(numbers, threads, strict=False)}
            draws = [
                tasks.submit(_draw, self._sampling, self._seed, tree, bounds, near=places[tree]) for tree in places
            ]
            picks = [tasks.map(_pick, self._blocks, tasks.split(drawn, partitions)) for drawn in draws]
            tasks.announce(_grow_tree, len(numbers) - len(places))
            tasks.wait([pick for own in picks for pick in own])
            batches = []
            for (tree, worker), own in zip(places.items(), picks, strict=True):
                one = range(tree, tree + 1)
                batches.append((tasks.submit(_grow_tree, own, self._bins, self._plan, one, near=worker), one))
            del draws, picks, own  # so that each is freed once it has been used
            numbers = numbers[len(batches) :]
            tasks.wait([future for future, _ in batches])
            yield from batches
