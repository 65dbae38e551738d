"""A cluster as the trainer of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter

import numpy as np
from distributed import Future

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import GrowthParams, Model
from gpuforest_kernels.model.slicing import select

from .._fit.accumulators import OobAccumulator
from .._fit.fitting import new_tree_numbers
from .._fit.growing import ModelSpec
from .._fit.parameters import FitParameters
from .._fit.problem import Problem, check_row_count, pose_problem
from .._fit.trainers import Trainer, TrainingData, growth_work
from .._fit.training_rows import check_leaves
from .._fit.vote_blocks import Votes, votes_of_all_trees
from .._inputs import Schema, to_host
from .._inputs.names import chosen_features
from .._inputs.partitioned import ReadOptions
from .._inputs.targets import read_targets
from .._model import FittedForest
from .._parameters import count_features
from .._progress import Advance
from ._coding import Columns
from ._growing import Batch, Growers, WorkerPlan
from ._memory import find_capacities, most_draws, most_trees
from ._out_of_bag import ClusterAccumulator
from ._partitions import Partition, Partitions
from ._predicting import WorkerForest
from ._tasks import Tasks, worker_execution


def _leaves(partition: Partition, schema: Schema, model: Model, plan: WorkerPlan) -> np.ndarray:
    matrix = schema.read(partition.table(), partition.keep)
    execution = worker_execution(plan.device, plan.work, matrix.gpu)
    with execution.entered():
        return to_host(execution.back_end.leaves(model, execution.take(matrix).values, matrix.dtype, 1))


def _mean_votes(partition: Partition, forest: WorkerForest) -> list[Votes]:
    return votes_of_all_trees(forest.fitted, partition.table(), forest.options, forest.hard)


class ClusterTrainer(Trainer):
    """y and the weights come to the client, which plans the fit as one machine would. X stays on the workers."""

    name = "the cluster"

    def __init__(self, tasks: Tasks, parameters: FitParameters, data: TrainingData, memory: int | None) -> None:
        self._tasks, self.parameters, self._data, self._memory = tasks, parameters, data, memory
        self.device = "cpu"
        # The draws of a tree, if the workers' memory set them.
        self.forced_draws: int | None = None
        # The batches that were grown, if out-of-bag results will need them.
        self._batches: list[tuple[Future, range]] = []

    def read(self, earlier: FittedForest | None) -> tuple[Problem, Schema]:
        tasks, parameters, options = self._tasks, self.parameters, self.parameters.options
        self._partitions = data = Partitions(tasks, *self._data)
        header, targets = data.header, read_targets(data.y, parameters.objective.is_classifier())
        chosen = chosen_features(parameters.categorical_features, header.names, header.n_features)
        check_row_count(data.n_rows, targets.values.shape[1])
        problem = pose_problem(parameters, earlier, targets, data.sample_weight, data.groups)
        n_trees = len(new_tree_numbers(parameters, earlier))
        work = growth_work(problem.sampling, n_trees, count_features(parameters.max_features, header.n_features))
        self._capacities = find_capacities(tasks, options.device, options.n_jobs, work, self._memory)
        self.n_threads = sum(capacity.n_threads for capacity in self._capacities)
        self._work = work / self.n_threads
        most = most_draws(self._capacities, problem.sampling.n_rows, header.n_features, len(problem.targets))
        if most is not None and not 0 < problem.bagging.row_draws() <= most:
            problem = pose_problem(parameters, earlier, targets, data.sample_weight, data.groups, most)
            self.forced_draws = problem.bagging.row_draws()
        self._problem, self._sampled, self._kept = problem, most is not None, data.partitions(problem.keep)
        old_schema = None if earlier is None else earlier.schema
        self._columns = Columns(tasks, self._kept, header, ReadOptions(header.names, chosen, self._sampled), old_schema)
        schema = self._columns.schema()
        self._schema, self._sampling = tasks.put(schema), tasks.put(problem.sampling)
        self._targets = [
            tasks.put(problem.targets[:, partition.first : partition.end].copy()) for partition in self._kept
        ]
        return problem, schema

    @contextmanager
    def working(self, growth: GrowthParams, spec: ModelSpec, n_trees: int) -> Iterator[None]:
        options = self.parameters.options
        self._plan = WorkerPlan(growth, spec, options.device, options.n_jobs, self._work)
        yield

    def check_rows(self, model: Model, purpose: str) -> None:
        tasks = self._tasks

        def leaves(part: Model) -> np.ndarray:
            inputs = self._schema, tasks.put(part), self._plan
            return np.concatenate(tasks.gather([tasks.submit(_leaves, partition, *inputs) for partition in self._kept]))

        check_leaves(model, self._plan.growth.seed, self._problem.sampling, cpu, leaves, purpose)

    def grower(self, advance: Advance) -> Callable[[range], Model]:
        tasks, plan, sampling = self._tasks, self._plan, self._problem.sampling
        coded = self._columns.code(self._schema, self._targets, plan.device, plan.work)
        growers = Growers(tasks, plan, self._sampling, *coded)
        del self._columns  # frees the distinct values

        def in_order(numbers: range) -> Iterator[Model]:
            if self._sampled:
                ended = growers.on_samples(numbers, np.array([0, *map(attrgetter("end"), self._kept)]))
            else:
                n_drawn = min(sampling.n_draws or sampling.n_rows, sampling.n_rows)
                ended = growers.on_all_rows(numbers, most_trees(self._capacities, n_drawn))
            waiting, next_tree = {}, numbers.start
            for future, some in ended:
                waiting[some.start], device = future.result()
                self.device = max(self.device, device)  # a GPU, if any worker used one
                if self.parameters.wants_out_of_bag:
                    self._batches.append((future, some))
                advance(len(some))
                while (model := waiting.pop(next_tree, None)) is not None:
                    next_tree += model.trees.n_trees
                    yield model

        return lambda numbers: plan.spec.merge(in_order(numbers))

    def accumulator(self) -> OobAccumulator:
        inputs = self._kept, self._targets, self._schema, self._sampling, self._plan
        return ClusterAccumulator(self._tasks, *inputs, self.parameters.hard, self._find_trees)

    def _find_trees(self, model: Model, numbers: range) -> list[Future]:
        """Trees that the workers grew are still with them. Only those of earlier fits are sent."""
        batches = sorted((each for each in self._batches if each[1].start in numbers), key=lambda each: each[1].start)
        if n_earlier := (batches[0][1].start if batches else numbers.stop) - numbers.start:
            earlier = range(numbers.start, numbers.start + n_earlier)
            batches.insert(0, (self._tasks.put(Batch(select(model, 0, n_earlier), "")), earlier))
            self._batches.append(batches[0])
        return [future for future, _ in batches]

    def mean_votes(self, fitted: FittedForest) -> list[Votes]:
        tasks = self._tasks
        sent = tasks.put(WorkerForest(fitted, self.parameters.options, self.parameters.hard))
        by_partition = tasks.gather([tasks.submit(_mean_votes, x, sent) for x in self._partitions.partitions(None)])
        return [block for blocks in by_partition for block in blocks]
