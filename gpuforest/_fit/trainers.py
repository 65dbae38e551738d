"""What holds a fit's data and grows its trees: this machine, or a cluster, whose trainer is in `gpuforest.dask`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from gpuforest_kernels.arrays import GrowthParams, Model, Sampling

from .._inputs import Schema, learn
from .._inputs.targets import read_targets
from .._model import FittedForest
from .._progress import Advance
from .accumulators import OobAccumulator, local_accumulator
from .growing import ModelSpec, encode, grow_model, grows_on_entries
from .parameters import FitParameters
from .problem import GrowthInputs, Problem, check_row_count, pose_problem
from .training_rows import check_rows
from .vote_blocks import Votes, votes_of_all_trees


class TrainingData(NamedTuple):
    """The arguments of `fit`, as the user gave them."""

    X: Any
    y: Any
    sample_weight: Any = None
    groups: Any = None


class Trainer(ABC):
    """The steps of one fit that touch X."""

    parameters: FitParameters
    name: str  # for the progress bar
    device: str  # for `device_`, once the trees are grown
    n_threads: int  # how many trees it can grow at once

    @abstractmethod
    def read(self, earlier: FittedForest | None) -> tuple[Problem, Schema]:
        """Read y, the weights and X. `earlier` is the forest of a warm start."""

    @abstractmethod
    def working(self, growth: GrowthParams, spec: ModelSpec, n_trees: int) -> AbstractContextManager[None]:
        """A context for the calls below."""

    @abstractmethod
    def check_rows(self, model: Model, purpose: str) -> None:
        """Raise unless the model's trees were grown on these rows."""

    @abstractmethod
    def grower(self, advance: Advance) -> Callable[[range], Model]:
        """What makes a model of the trees with some numbers."""

    @abstractmethod
    def accumulator(self) -> OobAccumulator:
        """One with no votes yet."""

    @abstractmethod
    def mean_votes(self, fitted: FittedForest) -> list[Votes]:
        """A row of mean votes for each row of X. Only those of the rows of zero weight are read."""


def growth_work(sampling: Sampling, n_trees: int, max_features: int) -> int:
    """The size of a fit, as `RunOptions.choose` counts it."""
    return min(sampling.n_draws or sampling.n_rows, sampling.n_rows) * n_trees * max_features


class LocalTrainer(Trainer):
    def __init__(self, parameters: FitParameters, data: TrainingData) -> None:
        if parameters.options.device.startswith("cuda"):
            parameters.options.choose(0, fitting=True)  # fails before the input is read
        self.parameters, self._data, self.n_threads = parameters, data, parameters.options.count_threads()

    def read(self, earlier: FittedForest | None) -> tuple[Problem, Schema]:
        parameters, data = self.parameters, self._data
        targets = read_targets(data.y, parameters.objective.is_classifier())
        self._problem = problem = pose_problem(parameters, earlier, targets, data.sample_weight, data.groups)
        old_schema = None if earlier is None else earlier.schema
        schema, self._matrix = learn(data.X, parameters.categorical_features, problem.keep, old_schema)
        check_row_count(self._matrix.values.shape[0], problem.sampling.n_rows)
        return problem, schema

    @contextmanager
    def working(self, growth: GrowthParams, spec: ModelSpec, n_trees: int) -> Iterator[None]:
        problem, matrix = self._problem, self._matrix
        work = 0 if grows_on_entries(matrix, spec) else growth_work(problem.sampling, n_trees, growth.max_features)
        execution = self.parameters.options.choose(work, matrix.gpu, fitting=True)
        self.name = self.device = execution.name
        self._inputs, self._spec = GrowthInputs(execution, problem.targets, problem.sampling, growth), spec
        with execution.entered():
            self._matrix = execution.take(matrix)
            yield

    def check_rows(self, model: Model, purpose: str) -> None:
        execution, _, sampling, growth = self._inputs
        check_rows(model, growth.seed, sampling, execution, self._matrix, purpose)

    def grower(self, advance: Advance) -> Callable[[range], Model]:
        coded = encode(self._inputs.execution, self._matrix, self._spec)
        return partial(grow_model, self._inputs, self._spec, coded, advance=advance)

    def accumulator(self) -> OobAccumulator:
        return local_accumulator(self._inputs, self._matrix, self.parameters.hard)

    def mean_votes(self, fitted: FittedForest) -> list[Votes]:
        return votes_of_all_trees(fitted, self._data.X, self.parameters.options, self.parameters.hard)
