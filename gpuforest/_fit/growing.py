"""Growing a fit's trees on a back end: all that were asked for, or as many as an out-of-bag goal needs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple, cast

import numpy as np

from gpuforest_kernels.arrays import CodedMatrix, GrownTrees, GrowthParams, Model, Sampling
from gpuforest_kernels.cpu.sparse_coding import SparseCodedMatrix, encode_sparse, has_stored_form
from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.prune import prune
from gpuforest_kernels.model.slicing import select

from .._devices import Place
from .._progress import Advance
from .out_of_bag import Ballot
from .problem import Problem

# The out-of-bag error counts towards the goal once this share of the rows has a vote.
VOTED_SHARE = 0.99
# Devices add float losses in different orders. An error this close to the goal is taken as equal to it on all of them.
ROUNDING = 1e-11
# Trees are grown in rounds of at least this many, which keep a device busy and waste little beyond the goal.
FEWEST_ROUND_TREES = 16


class Job(NamedTuple):
    """The rows of non-zero weight and the settings, as a back end takes them."""

    place: Place
    n_threads: int
    values: Any
    dtype: np.dtype
    targets: np.ndarray
    target_exponent: int
    sampling: Sampling
    growth: GrowthParams


class Recipe(NamedTuple):
    """How grown trees become a model."""

    n_levels: np.ndarray
    classes_per_output: np.ndarray  # all zeros for regression
    max_leaf_nodes: int | None
    ccp_alpha: float
    max_surrogates: int

    def merge(self, models: Iterable[Model]) -> Model:
        """One model, which holds nothing of trees that a part was cut from."""
        with stage("assemble"):
            builder = ModelBuilder(self.n_levels, self.classes_per_output)
            for model in models:
                builder.add_model(model)
            return builder.build()


def grows_on_entries(values: Any, recipe: Recipe) -> bool:
    """Whether the CPU would take only a sparse matrix's stored entries, where a GPU needs every cell."""
    return has_stored_form(values) and not recipe.max_surrogates


def encode(job: Job, recipe: Recipe) -> CodedMatrix | SparseCodedMatrix:
    with stage("encode"):
        if job.place.gpu is None and grows_on_entries(job.values, recipe):
            return encode_sparse(job.values.stored("csc"), job.dtype, job.n_threads)
        return job.place.back_end.encode(job.values, job.dtype, recipe.n_levels, job.n_threads)


def grow_model(
    job: Job, recipe: Recipe, coded: CodedMatrix | SparseCodedMatrix, numbers: range, advance: Advance
) -> Model:
    """A model of the trees with these numbers."""
    # Only the CPU is ever given a sparse one, and only without surrogates.
    coded = cast(CodedMatrix, coded)
    back_end, builder = job.place.back_end, ModelBuilder(recipe.n_levels, recipe.classes_per_output, len(numbers))
    with ExitStack() as cleanup:
        batches: Iterator[GrownTrees] = back_end.grow(
            coded, job.targets, job.sampling, job.growth, numbers, job.n_threads
        )
        if hasattr(batches, "close"):
            # An exception's traceback would keep the generator alive, and its threads growing trees.
            cleanup.callback(batches.close)
        while True:
            with stage("grow"):
                grown = next(batches, None)
            if grown is None:
                break
            with stage("assemble"):
                if recipe.max_leaf_nodes is not None or recipe.ccp_alpha > 0:
                    grown = GrownTrees._make([*map(back_end.to_host, grown[:-1]), grown.input_bits])
                    grown = prune(
                        grown, job.growth, recipe.max_leaf_nodes, recipe.ccp_alpha, job.target_exponent, recipe.n_levels
                    )
                builder.add(grown, back_end.to_host)
            advance(len(grown.n_nodes))
    with stage("assemble"):
        model = builder.build()
    if recipe.max_surrogates:
        with stage("surrogates"):
            model = back_end.add_surrogates(
                model, coded, job.sampling, job.growth.seed, numbers, recipe.max_surrogates, job.n_threads
            )
    return model


class Goal:
    """The out-of-bag error of a growing forest, held against `oob_error_goal`."""

    def __init__(self, problem: Problem, ballot: Ballot, error: float) -> None:
        self._problem, self._ballot, self._n_trees = problem, ballot, 0
        is_counted = problem.classes_per_output.any() and len(problem.targets) == 1
        self._error = error if is_counted else error * (1 - ROUNDING)

    def is_met(self, model: Model) -> np.ndarray:
        """Add the next trees of the forest, and tell for each whether the forest could end with it."""
        problem, numbers = self._problem, range(self._n_trees, self._n_trees + model.trees.n_trees)
        self._n_trees = numbers.stop
        with stage("oob"):
            losses, n_voted = self._ballot.add(model, numbers).T
        with np.errstate(invalid="ignore", over="ignore"):
            errors = np.ldexp(losses / n_voted, 2 * problem.attributes["_target_exponent"])
        return (errors < self._error) & (n_voted >= VOTED_SHARE * problem.sampling.n_rows)


def grow_to_goal(grow: Callable[[range], Model], goal: Goal, numbers: range, n_threads: int) -> Iterator[Model]:
    """Models of the trees `numbers`, up to the first that meets the goal."""
    while numbers:
        size = max(FEWEST_ROUND_TREES, 2 * n_threads, numbers.start // 4)
        model, numbers = grow(numbers[:size]), numbers[size:]
        if (met := goal.is_met(model)).any():
            yield select(model, 0, int(met.argmax()) + 1)
            return
        yield model
