"""A fit, from the user's arrays to the fitted attributes, at any site. Nothing here changes the estimator."""

import warnings
from typing import TYPE_CHECKING, Any

from gpuforest_kernels.arrays import GrowthParams, Model
from gpuforest_kernels.host import plan
from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.objectives import OBJECTIVES

from .._inputs import Schema
from .._model_file.fitted import implied_attributes
from .._parameters import check_parameters, count_features, count_rows, depth_limit, draw_seed
from .._progress import progress_bar
from .growing import VOTED_SHARE, Goal, Recipe, grow_to_goal
from .history import ROUND_ATTRIBUTES, rescale_leaves
from .out_of_bag import out_of_bag_attributes
from .problem import Problem
from .sites import Site, ThisMachine

if TYPE_CHECKING:
    from .._forest import Forest


def fit_forest(forest: "Forest", X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """All the fitted attributes. `X` may be a site, which holds all the data."""
    settings = forest.__dict__
    check_parameters(forest._rules, settings)
    earlier = settings if forest.warm_start and "_model" in settings else None
    numbers = _new_tree_numbers(forest, earlier)
    site = X if isinstance(X, Site) else ThisMachine(forest, X, y, sample_weight)
    with stage("input"):
        problem, schema = site.read(earlier)
    state = _describe_problem(forest, earlier, schema, problem)
    growth, recipe = _plan_growth(forest, state, problem), _plan_recipe(forest, schema, problem)
    hard = settings.get("voting") == "hard"
    with site.working(growth, recipe, len(numbers)):
        old = None
        if earlier is not None:
            old = rescale_leaves(earlier["_model"], earlier["_target_exponent"] - state["_target_exponent"])
            if wants_out_of_bag(forest):
                site.check_rows(old, "With warm_start, an out-of-bag result")
        model = _add_trees(forest, site, problem, recipe, old, numbers, hard)
        state.update(implied_attributes(model.trees, schema), _model=model, device_=site.device)
        if wants_out_of_bag(forest):
            with stage("oob"):
                # No tree drew a row of zero weight, so its ordinary prediction is out of bag.
                whole = [] if problem.keep is None else site.mean_votes({**settings, **state}, hard)
                due = 1 if forest.oob_error_goal is None else VOTED_SHARE
                state.update(out_of_bag_attributes(state, problem, site.ballot(hard), forest.oob_score, whole, due))
    if earlier is not None and not numbers:
        warnings.warn("Warm-start fitting without increasing n_estimators does not fit new trees.", stacklevel=3)
    if earlier is not None and model is old:  # no tree was added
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
    forest: "Forest", earlier: dict[str, Any] | None, schema: Schema, problem: Problem
) -> dict[str, Any]:
    if wants_out_of_bag(forest) and len(problem.attributes["_rounds"]) > 1:
        raise ValueError(
            "With warm_start, oob_score needs the same rows, y, weights, bootstrap and max_samples in every fit, "
            "because only then is it known which rows the earlier trees left out. So does oob_error_goal."
        )
    return {
        "_schema": schema,
        "_seed": draw_seed(forest.random_state) if earlier is None else earlier["_seed"],
        "_entropy": forest.criterion in ("entropy", "log_loss"),
        **problem.attributes,
    }


def _plan_growth(forest: "Forest", state: dict[str, Any], problem: Problem) -> GrowthParams:
    return plan.plan_growth(
        problem.sampling,
        seed=state["_seed"],
        n_features=state["_schema"].n_features,
        n_outputs=len(problem.classes_per_output),
        n_classes=int(problem.classes_per_output.sum()),
        target_exponent=state["_target_exponent"],
        objective=OBJECTIVES["squared_error" if not forest._classifies else "entropy" if state["_entropy"] else "gini"],
        random_cuts=forest._random_cuts,
        max_features=count_features(forest.max_features, state["_schema"].n_features),
        max_depth=depth_limit(forest.max_depth, forest.max_leaf_nodes),
        min_samples_split=max(count_rows(forest.min_samples_split, problem.counted_rows), 2),
        min_samples_leaf=count_rows(forest.min_samples_leaf, problem.counted_rows),
        min_weight_fraction_leaf=float(forest.min_weight_fraction_leaf),
        min_impurity_decrease=forest.min_impurity_decrease,
        regression_accuracy=getattr(forest, "regression_accuracy", 0.0),
    )


def _plan_recipe(forest: "Forest", schema: Schema, problem: Problem) -> Recipe:
    return Recipe(
        schema.n_levels, problem.classes_per_output, forest.max_leaf_nodes, forest.ccp_alpha, int(forest.max_surrogates)
    )


def _add_trees(
    forest: "Forest", site: Site, problem: Problem, recipe: Recipe, old: Model | None, numbers: range, hard: bool
) -> Model:
    """The earlier trees, if any, and then the trees with these numbers, or as many of them as the goal needs."""
    goal = None if forest.oob_error_goal is None else Goal(problem, site.ballot(hard), float(forest.oob_error_goal))
    if old is not None and (not numbers or (goal is not None and goal.is_met(old)[-1])):
        return old
    models = [] if old is None else [old]
    with progress_bar(forest.verbose, len(numbers), "tree", f"Growing on {site.name}") as advance:
        grow = site.grower(advance)
        if goal is not None:
            models += grow_to_goal(grow, goal, numbers, site.n_threads)
        elif old is not None:
            models.append(grow(numbers))
        else:
            return grow(numbers)
    del grow  # and with it the coded matrix
    return recipe.merge(models)


def wants_out_of_bag(forest: "Forest") -> bool:
    return bool(forest.oob_score) or forest.oob_error_goal is not None
