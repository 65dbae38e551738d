"""Growing a fit's trees on a back end: all that were asked for, or as many as an out-of-bag goal needs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from gpuforest_kernels.arrays import CodedMatrix, GrownTrees, GrowthParams, Model
from gpuforest_kernels.cpu.sparse_coding import SparseCodedMatrix, encode_sparse, has_stored_form
from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.jit.threads import in_threads
from gpuforest_kernels.model.batching import in_parts
from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.monotonic import clip_values
from gpuforest_kernels.model.prune import prune
from gpuforest_kernels.model.slicing import select

from .._execution import Execution
from .._inputs import Matrix
from .._model.targets import squared_in_user_units
from .._progress import Advance
from .accumulators import OobAccumulator
from .mostly_zeros import is_mostly_zeros, nonzero_entries
from .parameters import FitParameters
from .problem import GrowthInputs, Problem

# The out-of-bag error counts towards the goal once this share of the rows has a vote.
VOTED_SHARE = 0.99
# Devices add float losses in different orders. An error this close to the goal is taken as equal to it on all of them.
ROUNDING = 1e-11
# Trees are grown in rounds of at least this many, which keep a device busy and waste little beyond the goal.
FEWEST_ROUND_TREES = 16


class ModelSpec(NamedTuple):
    """How grown trees become a model."""

    n_levels: np.ndarray
    classes_per_output: np.ndarray  # all zeros for regression
    target_exponent: int
    max_leaf_nodes: int | None
    ccp_alpha: float
    max_surrogates: int

    @classmethod
    def of(cls, parameters: FitParameters, n_levels: np.ndarray, problem: Problem) -> "ModelSpec":
        own = parameters.max_leaf_nodes, parameters.ccp_alpha, int(parameters.max_surrogates)
        return cls(n_levels, problem.classes_per_output, problem.target_info.exponent, *own)

    def merge(self, models: Iterable[Model]) -> Model:
        """One model, which holds nothing of trees that a part was cut from."""
        with stage("assemble"):
            builder = ModelBuilder(self.n_levels, self.classes_per_output)
            for model in models:
                builder.add_model(model)
            return builder.build()


def grows_on_entries(matrix: Matrix, spec: ModelSpec) -> bool:
    """Whether the CPU would take only a sparse matrix's stored entries, where a GPU needs every cell."""
    return has_stored_form(matrix.values) and not spec.max_surrogates


def encode(execution: Execution, matrix: Matrix, spec: ModelSpec) -> CodedMatrix | SparseCodedMatrix:
    with stage("encode"):
        if execution.gpu is None and grows_on_entries(matrix, spec):
            return encode_sparse(matrix.values.stored("csc"), matrix.dtype, execution.n_threads)
        is_plain = execution.gpu is None and not spec.max_surrogates and not spec.n_levels.any()
        if is_plain and is_mostly_zeros(matrix.values):
            entries = nonzero_entries(matrix.values, matrix.dtype, execution.n_threads)
            return encode_sparse(entries, matrix.dtype, execution.n_threads)
        return execution.back_end.encode(matrix.values, matrix.dtype, spec.n_levels, execution.n_threads)


def _trimmed(growth: GrowthParams, spec: ModelSpec, grown: GrownTrees) -> GrownTrees:
    """Pruning comes first, so that it sees the true gains."""
    grown = prune(grown, growth, spec.max_leaf_nodes, spec.ccp_alpha, spec.target_exponent, spec.n_levels)
    return clip_values(grown, growth, spec.n_levels) if growth.is_constrained else grown


def grow_model(
    inputs: GrowthInputs, spec: ModelSpec, coded: CodedMatrix | SparseCodedMatrix, numbers: range, advance: Advance
) -> Model:
    """A model of the trees with these numbers."""
    # Only the CPU is ever given a sparse one, and only without surrogates.
    coded = cast(CodedMatrix, coded)
    execution, targets, sampling, growth = inputs
    back_end, helpers = execution.back_end, None
    with ExitStack() as cleanup:
        if execution.gpu is None and execution.n_threads > 1:
            helpers = cleanup.enter_context(ThreadPoolExecutor(execution.n_threads, "gpuforest-assembly"))
        builder = ModelBuilder(spec.n_levels, spec.classes_per_output, len(numbers), helpers)
        batches: Iterator[GrownTrees] = back_end.grow(coded, targets, sampling, growth, numbers, execution.n_threads)
        if hasattr(batches, "close"):
            # An exception's traceback would keep the generator alive, and its threads growing trees.
            cleanup.callback(batches.close)
        while True:
            with stage("grow"):
                grown = next(batches, None)
            if grown is None:
                break
            with stage("assemble"):
                if spec.max_leaf_nodes is not None or spec.ccp_alpha > 0 or growth.is_constrained:
                    grown = GrownTrees._make([*map(back_end.to_host, grown[:-1]), grown.input_bits])
                    parts = in_parts(grown, growth.n_outputs)
                    for part in in_threads(partial(_trimmed, growth, spec), parts, execution.n_threads):
                        builder.add(part)
                else:
                    builder.add(grown, back_end.to_host)
            advance(len(grown.n_nodes))
        with stage("assemble"):
            model = builder.build()
    if spec.max_surrogates:
        with stage("surrogates"):
            model = back_end.add_surrogates(
                model, coded, sampling, growth.seed, numbers, spec.max_surrogates, execution.n_threads
            )
    return model


class Goal:
    """The out-of-bag error of a growing forest, held against `oob_error_goal`."""

    def __init__(self, problem: Problem, accumulator: OobAccumulator, error: float) -> None:
        self._problem, self._accumulator, self._n_trees = problem, accumulator, 0
        is_counted = problem.classes_per_output.any() and len(problem.targets) == 1
        self._error = error if is_counted else error * (1 - ROUNDING)

    def is_met(self, model: Model) -> np.ndarray:
        """Add the next trees of the forest, and tell for each whether the forest could end with it."""
        problem, numbers = self._problem, range(self._n_trees, self._n_trees + model.trees.n_trees)
        self._n_trees = numbers.stop
        with stage("oob"):
            losses, n_voted = self._accumulator.add(model, numbers).T
        with np.errstate(invalid="ignore"):
            errors = squared_in_user_units(losses / n_voted, problem.target_info)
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
