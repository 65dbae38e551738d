"""Out-of-bag votes on a cluster. The trees go to the partitions, which add their votes in the order of the trees."""

from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Future

from gpuforest_kernels.arrays import Model, OutOfBag, Sampling
from gpuforest_kernels.cpu.drawing import bag_bits
from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.model.slicing import select

from .._fit.vote_blocks import vote_in_blocks
from .._inputs import Schema
from ._growing import Batch, WorkerPlan
from ._partitions import Partition
from ._tasks import Tasks, received, worker_execution

# One task draws the bags of as many trees as have this many bits.
BAG_BITS = 1 << 27


def _bits_by_partition(
    sampling: Sampling, seed: int, numbers: range, bounds: list[tuple[int, int]]
) -> list[np.ndarray]:
    bits = bag_bits(received(sampling), seed, numbers)
    return [bits[:, first // 8 : -(-end // 8)].copy() for first, end in bounds]


def _vote(
    partition: Partition,
    targets: np.ndarray,
    schema: Schema,
    plan: WorkerPlan,
    hard: bool,
    batches: list[Batch],
    bits: list[np.ndarray],
    earlier: list[OutOfBag],
) -> tuple[list[OutOfBag], np.ndarray]:
    """The partition's running results, and its share of the losses, after as many of the trees as have `bits`."""
    matrix, in_bag, models = schema.read(partition.table(), partition.keep), np.concatenate(bits), []
    n_left = len(in_bag)
    for model, _ in batches:
        if n_trees := min(model.trees.n_trees, n_left):
            models.append(select(model, 0, n_trees))
            n_left -= n_trees
    execution = worker_execution(plan.device, plan.work, matrix.gpu)
    with execution.entered():
        return vote_in_blocks(execution, models, matrix, targets, hard, in_bag, partition.first % 8, earlier)


class ClusterAccumulator:
    """An `OobAccumulator`. `find_trees` gives batches on the cluster that start with the model's trees."""

    def __init__(
        self,
        tasks: Tasks,
        partitions: list[Partition],
        targets: list[Future],
        schema: Future,
        sampling: Future,
        plan: WorkerPlan,
        hard: bool,
        find_trees: Callable[[Model, range], list[Future]],
    ) -> None:
        self._tasks, self._kept, self._targets, self._sampling = tasks, partitions, targets, sampling
        self._terms, self._seed, self._find_trees = (schema, tasks.put(plan), hard), plan.growth.seed, find_trees
        self._running: Any = [[] for _ in partitions]

    def add(self, model: Model, numbers: range) -> np.ndarray:
        tasks, partitions, batches = self._tasks, self._kept, self._find_trees(model, numbers)
        bounds, n_threads = [(partition.first, partition.end) for partition in partitions], tasks.n_threads()
        bits = [
            tasks.split(
                tasks.submit(_bits_by_partition, self._sampling, self._seed, numbers[a:b], bounds),
                range(len(partitions)),
            )
            for a, b in spans(len(numbers), min(BAG_BITS // partitions[-1].end, len(numbers) // n_threads))
        ]
        results = [
            tasks.submit(_vote, partition, targets, *self._terms, batches, own, running)
            for partition, targets, running, *own in zip(partitions, self._targets, self._running, *bits, strict=True)
        ]
        self._running, losses = zip(*(tasks.split(result, range(2)) for result in results), strict=True)
        return np.sum(tasks.gather(losses), axis=0)

    def totals(self) -> list[OutOfBag]:
        # Copies, since what arrives may be read-only, or a worker's own if that runs in this process.
        return [
            block._replace(totals=block.totals.copy()) for own in self._tasks.gather(self._running) for block in own
        ]
