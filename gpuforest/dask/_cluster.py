"""A cluster as the site of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
from distributed import Future

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import GrowthParams, Model
from gpuforest_kernels.model.slicing import select

from .._devices import Place, choose_place
from .._fit.fitting import wants_out_of_bag
from .._fit.growing import Recipe
from .._fit.out_of_bag import Ballot
from .._fit.problem import Problem, check_row_count, pose_problem
from .._fit.sites import Site, growth_work
from .._fit.training_rows import check_rows
from .._fit.vote_blocks import Votes, votes_of_all_trees
from .._forest import Forest
from .._inputs import Schema, to_host
from .._inputs.names import chosen_features
from .._inputs.pieces import Reading
from .._parameters import count_features
from .._progress import Advance
from .._targets import read_targets
from ._coding import Columns
from ._growing import Batch, Growers, Order
from ._memory import find_rooms, most_draws, most_trees
from ._out_of_bag import ClusterBallot
from ._partitions import Partitions, Piece
from ._predicting import for_workers
from ._tasks import Tasks


def _leaves(piece: Piece, schema: Schema, model: Model, order: Order) -> np.ndarray:
    matrix = schema.read(piece.table(), piece.keep)
    place = choose_place(order.device, matrix.gpu, order.work, fitting=True)
    with place.entered():
        return to_host(place.back_end.leaves(model, place.take(matrix.values, matrix.gpu), matrix.dtype, 1))


def _mean_votes(piece: Piece, state: dict[str, Any], hard: bool) -> list[Votes]:
    return votes_of_all_trees(state, piece.table(), hard)


class Cluster(Site):
    """y and the weights come to the client, which plans the fit as one machine would. X stays on the workers."""

    name = "the cluster"

    def __init__(self, tasks: Tasks, forest: Forest, X: Any, y: Any, sample_weight: Any, memory: int | None) -> None:
        self._tasks, self._forest, self._inputs, self._memory = tasks, forest, (X, y, sample_weight), memory
        self.device = "cpu"
        # The draws of a tree, if the workers' memory set them.
        self.forced_draws: int | None = None
        # The batches that were grown, if out-of-bag results will need them.
        self._batches: list[tuple[Future, range]] = []

    def read(self, earlier: dict[str, Any] | None) -> tuple[Problem, Schema]:
        tasks, forest = self._tasks, self._forest
        self._partitions = data = Partitions(tasks, *self._inputs)
        header, targets = data.header, read_targets(data.y, forest._classifies)
        chosen = chosen_features(forest.categorical_features, header.names, header.n_features)
        check_row_count(data.n_rows, targets.values.shape[1])
        problem = pose_problem(forest.__dict__, earlier, targets, data.sample_weight)
        n_trees = int(forest.n_estimators) - (0 if earlier is None else earlier["_model"].trees.n_trees)
        work = growth_work(problem.sampling, n_trees, count_features(forest.max_features, header.n_features))
        self._rooms = find_rooms(tasks, forest.device, forest.n_jobs, work, self._memory)
        self.n_threads = sum(room.n_threads for room in self._rooms)
        self._work = work / self.n_threads
        most = most_draws(self._rooms, problem.sampling.n_rows, header.n_features, len(problem.targets))
        if most is not None and not 0 < problem.sampling.n_draws <= most:
            problem = pose_problem(forest.__dict__, earlier, targets, data.sample_weight, most)
            self.forced_draws = problem.sampling.n_draws
        self._problem, self._sampled, self._pieces = problem, most is not None, data.pieces(problem.keep)
        old_schema = None if earlier is None else earlier["_schema"]
        self._columns = Columns(tasks, self._pieces, header, Reading(header.names, chosen, self._sampled), old_schema)
        schema = self._columns.schema()
        self._schema, self._sampling = tasks.put(schema), tasks.put(problem.sampling)
        self._targets = [tasks.put(problem.targets[:, piece.first : piece.end].copy()) for piece in self._pieces]
        return problem, schema

    @contextmanager
    def working(self, growth: GrowthParams, recipe: Recipe, n_trees: int) -> Iterator[None]:
        forest, exponent = self._forest, self._problem.attributes["_target_exponent"]
        self._order = Order(growth, recipe, exponent, forest.device, forest.n_jobs, self._work)
        yield

    def check_rows(self, model: Model, purpose: str) -> None:
        tasks = self._tasks

        def leaves(part: Model, *_: Any) -> np.ndarray:
            inputs = self._schema, tasks.put(part), self._order
            return np.concatenate(tasks.gather([tasks.submit(_leaves, piece, *inputs) for piece in self._pieces]))

        back_end: Any = SimpleNamespace(xp=np, to_host=np.asarray, bags=cpu.bags, leaves=leaves)
        place, seed = Place(back_end, None, "the rows are on a cluster"), self._order.growth.seed
        check_rows(model, seed, self._problem.sampling, place, None, np.dtype(float), 1, purpose)

    def grower(self, advance: Advance) -> Callable[[range], Model]:
        tasks, order, sampling = self._tasks, self._order, self._problem.sampling
        coded = self._columns.code(self._schema, self._targets, order.device, order.work)
        growers = Growers(tasks, order, self._sampling, *coded)
        del self._columns  # frees the distinct values

        def in_order(numbers: range) -> Iterator[Model]:
            if self._sampled:
                ended = growers.on_samples(numbers, np.array([0, *map(attrgetter("end"), self._pieces)]))
            else:
                n_drawn = min(sampling.n_draws or sampling.n_rows, sampling.n_rows)
                ended = growers.on_all_rows(numbers, most_trees(self._rooms, n_drawn))
            waiting, next_tree = {}, numbers.start
            for future, some in ended:
                waiting[some.start], device = future.result()
                self.device = max(self.device, device)  # a GPU, if any worker used one
                if wants_out_of_bag(self._forest):
                    self._batches.append((future, some))
                advance(len(some))
                while (model := waiting.pop(next_tree, None)) is not None:
                    next_tree += model.trees.n_trees
                    yield model

        return lambda numbers: order.recipe.merge(in_order(numbers))

    def ballot(self, hard: bool) -> Ballot:
        inputs = self._pieces, self._targets, self._schema, self._sampling, self._order
        return ClusterBallot(self._tasks, *inputs, hard, self._find_trees)

    def _find_trees(self, model: Model, numbers: range) -> list[Future]:
        """Trees that the workers grew are still with them. Only those of earlier fits are sent."""
        batches = sorted((each for each in self._batches if each[1].start in numbers), key=lambda each: each[1].start)
        if n_earlier := (batches[0][1].start if batches else numbers.stop) - numbers.start:
            earlier = range(numbers.start, numbers.start + n_earlier)
            batches.insert(0, (self._tasks.put(Batch(select(model, 0, n_earlier), "")), earlier))
            self._batches.append(batches[0])
        return [future for future, _ in batches]

    def mean_votes(self, state: dict[str, Any], hard: bool) -> list[Votes]:
        tasks = self._tasks
        sent = tasks.put(for_workers(state))
        by_piece = tasks.gather([tasks.submit(_mean_votes, x, sent, hard) for x in self._partitions.pieces(None)])
        return [block for blocks in by_piece for block in blocks]
