"""A fit, from the user's arrays to the fitted attributes. Nothing here changes the estimator."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuforest_kernels import plan
from gpuforest_kernels.tables import Growth, Model, Sampling
from gpuforest_kernels.timing import stage

from ._devices import choose_place, count_threads
from ._growing import Goal, Job, Recipe, encode, grow_model, grow_to_goal
from ._history import ROUND_ATTRIBUTES, check_same_problem, record_round, rescale_leaves
from ._inputs import Schema, learn
from ._model_file.fitted import implied_attributes
from ._out_of_bag import out_of_bag_attributes
from ._parameters import check_parameters, count_features, count_rows, depth_limit, draw_seed
from ._predicting import mean_votes
from ._progress import progress_bar
from ._targets import Targets, read_targets
from ._training_rows import check_rows
from ._weights import Bagging, plan_bagging

if TYPE_CHECKING:
    from ._forest import Forest


def fit_forest(forest: "Forest", X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """All the fitted attributes."""
    settings = forest.__dict__
    check_parameters(forest._rules, settings)
    earlier = settings if forest.warm_start and "_model" in settings else None
    numbers = _new_tree_numbers(forest, earlier)
    if forest.device.startswith("cuda"):
        choose_place(forest.device, None, 0, fitting=True)  # fails before the input is read
    with stage("input"):
        targets = read_targets(y, forest._classifies)
        bagging = plan_bagging(
            targets, sample_weight, settings.get("class_weight"), forest.bootstrap, forest.max_samples
        )
        kept = targets.values if bagging.keep is None else np.ascontiguousarray(targets.values[:, bagging.keep])
        schema, matrix = learn(X, forest.categorical_features, bagging.keep)
        if (n_rows := matrix.values.shape[0]) != kept.shape[1]:
            raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows:,} rows and y {kept.shape[1]:,}.")
        if earlier is not None:
            check_same_problem(earlier, schema, targets)
            if schema != earlier["_schema"]:
                # Dates and huge integers are counted from an origin, which must stay that of the earlier trees.
                schema, matrix = earlier["_schema"], earlier["_schema"].read(X, bagging.keep)
        state = _describe_problem(forest, earlier, schema, targets, bagging)
        if not targets.classes:
            kept = _scale_targets(kept, earlier, state)

    sampling, _ = plan.plan_sampling(n_rows, bagging.n_draws, bagging.weights, bagging.chances)
    growth = _plan_growth(forest, state, sampling, targets)
    n_threads = count_threads(forest.n_jobs)
    work = min(bagging.n_draws or n_rows, n_rows) * len(numbers) * growth.max_features
    place = choose_place(forest.device, matrix.gpu, work / n_threads, fitting=True)
    state["device_"] = place.name
    with place.entered():
        values = place.take(matrix.values, matrix.gpu)
        job = Job(place, n_threads, values, matrix.dtype, kept, state["_target_exponent"], sampling, growth)
        old, hard = None, settings.get("voting") == "hard"
        if earlier is not None:
            old = rescale_leaves(earlier["_model"], earlier["_target_exponent"] - job.target_exponent)
            if _wants_out_of_bag(forest):
                purpose = "With warm_start, an out-of-bag result"
                check_rows(old, growth.seed, sampling, place, values, matrix.dtype, n_threads, purpose)
        model = _add_trees(forest, job, _plan_recipe(forest, schema, targets), old, numbers, hard)
        state.update(implied_attributes(model.trees, schema), _model=model)
        if _wants_out_of_bag(forest):
            with stage("oob"):
                # No tree drew a row of zero weight, so its ordinary prediction is out of bag.
                whole = None if bagging.keep is None else mean_votes({**settings, **state}, X, hard, on_host=True)
                state.update(out_of_bag_attributes(state, job, hard, forest.oob_score, bagging.keep, whole))
    if earlier is not None and not numbers:
        warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)
        state.update({name: earlier[name] for name in (*ROUND_ATTRIBUTES, "device_")})
    return state


def _new_tree_numbers(forest: "Forest", earlier: dict[str, Any] | None) -> range:
    n_old = 0 if earlier is None else earlier["_model"].trees.n_trees
    if forest.n_estimators < n_old:
        raise ValueError(
            f"With warm_start, n_estimators={forest.n_estimators} cannot be below the {n_old} fitted trees."
        )
    return range(n_old, int(forest.n_estimators))


def _describe_problem(
    forest: "Forest", earlier: dict[str, Any] | None, schema: Schema, targets: Targets, bagging: Bagging
) -> dict[str, Any]:
    state = {
        "_schema": schema,
        "_seed": draw_seed(forest.random_state) if earlier is None else earlier["_seed"],
        "_entropy": forest.criterion in ("entropy", "log_loss"),
        "_target_exponent": 0,
        **record_round(earlier, targets, bagging),
    }
    if _wants_out_of_bag(forest) and len(state["_rounds"]) > 1:
        raise ValueError(
            "With warm_start, oob_score needs the same rows, y, weights, bootstrap and max_samples in every fit, "
            "because only then is it known which rows the earlier trees left out. So does oob_error_goal."
        )
    if targets.classes:
        state["classes_"] = targets.classes[0] if len(targets.classes) == 1 else targets.classes
    return state


def _scale_targets(values: np.ndarray, earlier: dict[str, Any] | None, state: dict[str, Any]) -> np.ndarray:
    """Regression targets in the model's unit. Notes that unit and their range, both covering earlier fits too."""
    lowest, highest = values.min(axis=1), values.max(axis=1)
    scaled, exponent = plan.scale_targets(values)
    if earlier is not None:
        lowest, highest = np.minimum(lowest, earlier["_lowest_target"]), np.maximum(highest, earlier["_highest_target"])
        if earlier["_target_exponent"] > exponent:
            scaled, exponent = (
                np.ldexp(scaled, exponent - earlier["_target_exponent"]) + 0.0,
                earlier["_target_exponent"],
            )
    state.update(_target_exponent=exponent, _lowest_target=lowest, _highest_target=highest)
    return scaled


def _plan_growth(forest: "Forest", state: dict[str, Any], sampling: Sampling, targets: Targets) -> Growth:
    return plan.plan_growth(
        sampling,
        seed=state["_seed"],
        n_features=state["_schema"].n_features,
        n_outputs=len(targets.values),
        n_classes=sum(map(len, targets.classes)),
        target_exponent=state["_target_exponent"],
        entropy=state["_entropy"],
        random_cuts=forest._random_cuts,
        max_features=count_features(forest.max_features, state["_schema"].n_features),
        max_depth=depth_limit(forest.max_depth, forest.max_leaf_nodes),
        min_samples_split=max(count_rows(forest.min_samples_split, sampling.n_rows), 2),
        min_samples_leaf=count_rows(forest.min_samples_leaf, sampling.n_rows),
        min_weight_fraction_leaf=float(forest.min_weight_fraction_leaf),
        min_impurity_decrease=forest.min_impurity_decrease,
        regression_accuracy=getattr(forest, "regression_accuracy", 0.0),
    )


def _plan_recipe(forest: "Forest", schema: Schema, targets: Targets) -> Recipe:
    classes_per_output = np.array([*map(len, targets.classes)] or [0] * len(targets.values))
    return Recipe(
        schema.n_levels, classes_per_output, forest.max_leaf_nodes, forest.ccp_alpha, int(forest.max_surrogates)
    )


def _add_trees(forest: "Forest", job: Job, recipe: Recipe, old: Model | None, numbers: range, hard: bool) -> Model:
    """The earlier trees, if any, and then the trees with these numbers, or as many of them as the goal needs."""
    goal = None if forest.oob_error_goal is None else Goal(job, recipe, float(forest.oob_error_goal), hard)
    if old is not None and (not numbers or (goal is not None and goal.is_met(old)[-1])):
        return old
    models = [] if old is None else [old]
    with progress_bar(forest.verbose, len(numbers), "tree", f"Growing on {job.place.name}") as advance:
        grow = partial(grow_model, job, recipe, encode(job, recipe), advance=advance)
        if goal is not None:
            models += grow_to_goal(grow, goal, numbers, job.n_threads)
        elif old is not None:
            models.append(grow(numbers))
        else:
            return grow(numbers)
    del grow  # and with it the coded matrix
    return recipe.merge(models)


def _wants_out_of_bag(forest: "Forest") -> bool:
    return bool(forest.oob_score) or forest.oob_error_goal is not None
