"""A fit, on this machine or on a cluster."""

import warnings
from dataclasses import replace

from gpuforest_kernels.arrays import Model
from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.model.slicing import rescaled

from .._inputs.warm_start import refuse_warm_start
from .._model import Bootstrap, FittedForest
from .._model.bootstraps import joined
from .._parameters import draw_seed
from .._progress import progress_bar
from .._trees.joining import growth_conflict
from .constraints import read_directions
from .growing import Goal, ModelSpec, grow_to_goal
from .oob_scoring import try_scorer
from .out_of_bag import with_out_of_bag
from .parameters import FitParameters
from .problem import Problem
from .trainers import Trainer


def fit_forest(trainer: Trainer, earlier: FittedForest | None) -> FittedForest:
    """A forest on the trainer's data. In a warm start it begins with the trees of `earlier`."""
    parameters = trainer.parameters
    numbers = new_tree_numbers(parameters, earlier)
    with stage("input"):
        problem, schema = trainer.read(earlier)
    try_scorer(parameters.oob_score, problem.target_info)
    before, exponent = () if earlier is None else earlier.bootstraps, problem.target_info.exponent
    seed = before[-1].seed if before else draw_seed(parameters.random_state)
    bootstrap = Bootstrap(seed, numbers, problem.n_rows, problem.target_checksum, problem.bagging)
    if parameters.wants_out_of_bag and before:
        _check_same_draws(before, bootstrap)
    classes, objective = problem.classes_per_output, parameters.objective
    directions = read_directions(parameters.monotonic_cst, schema, classes, parameters.max_surrogates)
    if earlier is not None and (conflict := growth_conflict(earlier, objective, directions)):
        refuse_warm_start(f"then {conflict}")
    growth = parameters.plan_growth(
        problem.sampling, seed, schema.n_features, classes, exponent, problem.counted_rows, directions
    )
    spec = ModelSpec.of(parameters, schema.n_levels, problem)
    with trainer.working(growth, spec, len(numbers)):
        old = (
            None if earlier is None else rescaled(earlier.model, earlier.targets.exponent - exponent, objective.degree)
        )
        if old is not None and parameters.wants_out_of_bag:
            trainer.check_rows(old, "With warm_start, an out-of-bag result")
        model = _add_trees(trainer, problem, spec, old, numbers)
        grown = numbers[: model.trees.n_trees - (0 if old is None else old.trees.n_trees)]
        own = parameters.of_a_tree(directions)
        recorded = () if earlier is None else earlier.tree_parameters or (own,) * earlier.n_trees
        fitted = FittedForest(
            model=model,
            schema=schema,
            targets=problem.target_info,
            objective=objective,
            bootstraps=joined(before, replace(bootstrap, trees=grown)),
            device=trainer.device if grown or earlier is None else earlier.device,
            tree_parameters=recorded + (own,) * len(grown),
        )
        if parameters.wants_out_of_bag:
            with stage("oob"):
                # No tree drew a row of zero weight, so its ordinary prediction is out of bag.
                whole = [] if problem.keep is None else trainer.mean_votes(fitted)
                fitted = with_out_of_bag(fitted, problem, trainer.accumulator(), parameters, whole)
    if not numbers:
        warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)
    return fitted


def new_tree_numbers(parameters: FitParameters, earlier: FittedForest | None) -> range:
    if earlier is None:
        return range(int(parameters.n_estimators))
    if parameters.n_estimators < earlier.n_trees:
        raise ValueError(
            f"With warm_start, n_estimators={parameters.n_estimators} cannot be below the {earlier.n_trees} fitted "
            "trees."
        )
    first = max(each.trees.stop for each in earlier.bootstraps)
    return range(first, first + int(parameters.n_estimators) - earlier.n_trees)


def _check_same_draws(before: tuple[Bootstrap, ...], new: Bootstrap) -> None:
    if len(before) > 1 or before[0].trees.start or not new.continues(before[0]):
        raise ValueError(
            "With warm_start, oob_score needs the same rows, y, weights, groups, bootstrap and max_samples in every "
            "fit, because only then is it known which rows the earlier trees left out. So do calibrate and "
            "oob_error_goal. Nor can they go on after estimators_ was changed, except to keep its first trees."
        )


def _add_trees(trainer: Trainer, problem: Problem, spec: ModelSpec, old: Model | None, numbers: range) -> Model:
    """The earlier trees, if any, and then the trees with these numbers, or as many of them as the goal needs."""
    error, verbose = trainer.parameters.oob_error_goal, trainer.parameters.options.verbose
    goal = None if error is None else Goal(problem, trainer.accumulator(), float(error))
    if old is not None and (not numbers or (goal is not None and goal.is_met(old)[-1])):
        return old
    models = [] if old is None else [old]
    with progress_bar(verbose, len(numbers), "tree", f"Growing on {trainer.name}") as advance:
        grow = trainer.grower(advance)
        if goal is not None:
            models += grow_to_goal(grow, goal, numbers, trainer.n_threads)
        elif old is not None:
            models.append(grow(numbers))
        else:
            return grow(numbers)
    del grow  # and with it the coded matrix
    return spec.merge(models)
