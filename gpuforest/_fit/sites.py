"""Where a fit's data is held and its trees are grown. The other site is a cluster, in `gpuforest.dask`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuforest_kernels.arrays import GrowthParams, Model, Sampling

from .._devices import choose_place, count_threads
from .._inputs import Schema, learn
from .._progress import Advance
from .._targets import read_targets
from .growing import Job, Recipe, encode, grow_model, grows_on_entries
from .out_of_bag import Ballot, local_ballot
from .problem import Problem, check_row_count, pose_problem
from .training_rows import check_rows
from .vote_blocks import Votes, votes_of_all_trees

if TYPE_CHECKING:
    from .._forest import Forest


class Site(ABC):
    """It holds X, y and the weights of one fit."""

    name: str  # for the progress bar
    device: str  # for `device_`, once the trees are grown
    n_threads: int  # how many trees it can grow at once

    @abstractmethod
    def read(self, earlier: dict[str, Any] | None) -> tuple[Problem, Schema]:
        """Read y, the weights and X. `earlier` has the attributes of a warm start."""

    @abstractmethod
    def working(self, growth: GrowthParams, recipe: Recipe, n_trees: int) -> AbstractContextManager[None]:
        """A context for the calls below."""

    @abstractmethod
    def check_rows(self, model: Model, purpose: str) -> None:
        """Raise unless the model's trees were grown on these rows."""

    @abstractmethod
    def grower(self, advance: Advance) -> Callable[[range], Model]:
        """What makes a model of the trees with some numbers."""

    @abstractmethod
    def ballot(self, hard: bool) -> Ballot:
        """A ballot with no votes yet."""

    @abstractmethod
    def mean_votes(self, state: dict[str, Any], hard: bool) -> list[Votes]:
        """A row of mean votes for each row of X. Only those of the rows of zero weight are read."""


def growth_work(sampling: Sampling, n_trees: int, max_features: int) -> int:
    """The size of a fit, as `choose_place` counts it."""
    return min(sampling.n_draws or sampling.n_rows, sampling.n_rows) * n_trees * max_features


class ThisMachine(Site):
    def __init__(self, forest: "Forest", X: Any, y: Any, sample_weight: Any) -> None:
        if forest.device.startswith("cuda"):
            choose_place(forest.device, None, 0, fitting=True)  # fails before the input is read
        self._forest, self._X, self._y, self._sample_weight = forest, X, y, sample_weight
        self.n_threads = count_threads(forest.n_jobs)

    def read(self, earlier: dict[str, Any] | None) -> tuple[Problem, Schema]:
        forest = self._forest
        targets = read_targets(self._y, forest._classifies)
        self._problem = problem = pose_problem(forest.__dict__, earlier, targets, self._sample_weight)
        old_schema = None if earlier is None else earlier["_schema"]
        schema, self._matrix = learn(self._X, forest.categorical_features, problem.keep, old_schema)
        check_row_count(self._matrix.values.shape[0], problem.sampling.n_rows)
        return problem, schema

    @contextmanager
    def working(self, growth: GrowthParams, recipe: Recipe, n_trees: int) -> Iterator[None]:
        problem, matrix, n_threads = self._problem, self._matrix, self.n_threads
        work = (
            0
            if grows_on_entries(matrix.values, recipe)
            else growth_work(problem.sampling, n_trees, growth.max_features)
        )
        place = choose_place(self._forest.device, matrix.gpu, work / n_threads, fitting=True)
        self.name = self.device = place.name
        with place.entered():
            values, exponent = place.take(matrix.values, matrix.gpu), problem.attributes["_target_exponent"]
            self._job = Job(place, n_threads, values, matrix.dtype, problem.targets, exponent, problem.sampling, growth)
            self._recipe = recipe
            yield

    def check_rows(self, model: Model, purpose: str) -> None:
        job = self._job
        check_rows(model, job.growth.seed, job.sampling, job.place, job.values, job.dtype, job.n_threads, purpose)

    def grower(self, advance: Advance) -> Callable[[range], Model]:
        return partial(grow_model, self._job, self._recipe, encode(self._job, self._recipe), advance=advance)

    def ballot(self, hard: bool) -> Ballot:
        return local_ballot(self._job, hard)

    def mean_votes(self, state: dict[str, Any], hard: bool) -> list[Votes]:
        return votes_of_all_trees(state, self._X, hard)
