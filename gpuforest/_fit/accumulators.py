"""Adding up the votes of trees for the rows that each left out."""

from functools import partial
from typing import Protocol

import numpy as np

from gpuforest_kernels.arrays import Model, OutOfBag
from gpuforest_kernels.jit.threads import in_threads

from .._inputs import Matrix
from .problem import GrowthInputs
from .vote_blocks import no_votes, vote_in_blocks

# With up to this many classes, the votes of all rows take no more memory than a few trees do.
FEW_CLASSES = 64


class OobAccumulator(Protocol):
    """It takes a forest's trees in their order."""

    def add(self, model: Model, numbers: range) -> np.ndarray:
        """float64 (trees, 2): after each of these trees, the summed loss and the number of rows with a vote."""

    def totals(self) -> list[OutOfBag]:
        """The results on the host, for each block of rows. Its totals are `Votes`."""


def local_accumulator(inputs: GrowthInputs, matrix: Matrix, hard: bool) -> OobAccumulator:
    return (DeviceAccumulator if inputs.growth.n_channels <= FEW_CLASSES else BlockAccumulator)(inputs, matrix, hard)


class DeviceAccumulator:
    """The votes of all rows stay on the device."""

    def __init__(self, inputs: GrowthInputs, matrix: Matrix, hard: bool) -> None:
        self._inputs, self._matrix, self._hard = inputs, matrix, hard
        self._running = no_votes(inputs.execution.xp, inputs.sampling.n_rows, inputs.growth.n_channels)

    def add(self, model: Model, numbers: range) -> np.ndarray:
        (execution, targets, sampling, growth), (values, dtype, _) = self._inputs, self._matrix
        bags = partial(execution.back_end.bags, sampling, growth.seed)
        return execution.back_end.vote_out_of_bag(
            model, values, dtype, self._hard, targets, bags, numbers, self._running, execution.n_threads
        )

    def totals(self) -> list[OutOfBag]:
        return [OutOfBag._make(map(self._inputs.execution.back_end.to_host, self._running))]


class BlockAccumulator:
    """The device holds the votes of a block of rows at a time."""

    def __init__(self, inputs: GrowthInputs, matrix: Matrix, hard: bool) -> None:
        self._inputs, self._matrix, self._hard, self._blocks = inputs, matrix, hard, list[OutOfBag]()

    def add(self, model: Model, numbers: range) -> np.ndarray:
        execution = self._inputs.execution
        in_bag = np.stack(list(in_threads(self._bag_bits, numbers, execution.n_callers)))
        self._blocks, losses = vote_in_blocks(
            execution, [model], self._matrix, self._inputs.targets, self._hard, in_bag, 0, self._blocks
        )
        return losses

    def totals(self) -> list[OutOfBag]:
        blocks, self._blocks = self._blocks, []
        return blocks

    def _bag_bits(self, tree: int) -> np.ndarray:
        execution, _, sampling, growth = self._inputs
        bag = execution.back_end.bags(sampling, growth.seed, range(tree, tree + 1))[0]
        return np.packbits(execution.back_end.to_host(bag > 0), bitorder="little")
