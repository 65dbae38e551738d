"""A fit, from the user's arrays to the fitted attributes. Nothing here changes the estimator."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuforest_kernels import plan
from gpuforest_kernels.model import ModelBuilder
from gpuforest_kernels.prune import prune
from gpuforest_kernels.tables import Grown, Growth, Model, Sampling
from gpuforest_kernels.timing import stage

from ._devices import Place, choose_place, count_threads
from ._history import ROUND_ATTRIBUTES, check_same_problem, record_round, rescale_leaves
from ._inputs import Schema, learn
from ._model_file.fitted import implied_attributes
from ._out_of_bag import out_of_bag_attributes
from ._parameters import check_parameters, count_features, count_rows, depth_limit, draw_seed
from ._predicting import mean_votes
from ._targets import Targets, read_targets
from ._weights import Bagging, plan_bagging

if TYPE_CHECKING:
    from ._forest import Forest


class Job(NamedTuple):
    """The rows of non-zero weight and the settings, as a back end takes them."""

    place: Place
    n_threads: int
    values: Any
    dtype: np.dtype
    targets: np.ndarray
    target_exponent: int
    sampling: Sampling
    growth: Growth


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
        model = _grow_model(forest, job, schema, targets, numbers) if numbers else None
        if earlier is not None:
            with stage("assemble"):
                old = rescale_leaves(earlier["_model"], earlier["_target_exponent"] - job.target_exponent)
                model = old if model is None else _merge(_new_builder(schema, targets), old, model)
        assert model is not None
        state.update(implied_attributes(model.trees, schema), _model=model)
        if forest.oob_score:
            with stage("oob"):
                hard = settings.get("voting") == "hard"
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
    if forest.oob_score and len(state["_rounds"]) > 1:
        raise ValueError(
            "With warm_start, oob_score needs the same rows, y, weights, bootstrap and max_samples in every fit, "
            "because only then is it known which rows the earlier trees left out."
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


def _new_builder(schema: Schema, targets: Targets, n_trees: int = 0) -> ModelBuilder:
    return ModelBuilder(schema.n_levels, np.array([*map(len, targets.classes)] or [0] * len(targets.values)), n_trees)


def _merge(builder: ModelBuilder, *models: Model) -> Model:
    for model in models:
        builder.add_model(model)
    return builder.build()


def _grow_model(forest: "Forest", job: Job, schema: Schema, targets: Targets, numbers: range) -> Model:
    """A model of the trees with these numbers."""
    back_end, builder = job.place.back_end, _new_builder(schema, targets, len(numbers))
    with ExitStack() as cleanup:
        advance = _progress_bar(cleanup, job.place, len(numbers)) if forest.verbose else None
        with stage("encode"):
            coded = back_end.encode(job.values, job.dtype, schema.n_levels > 0, job.n_threads)
        batches: Iterator[Grown] = back_end.grow(coded, job.targets, job.sampling, job.growth, numbers, job.n_threads)
        if hasattr(batches, "close"):
            # An exception's traceback would keep the generator alive, and its threads growing trees.
            cleanup.callback(batches.close)
        while True:
            with stage("grow"):
                grown = next(batches, None)
            if grown is None:
                break
            with stage("assemble"):
                if forest.max_leaf_nodes is not None or forest.ccp_alpha > 0:
                    grown = prune(
                        grown, job.growth, forest.max_leaf_nodes, forest.ccp_alpha, job.target_exponent, schema.n_levels
                    )
                builder.add(grown, coded, back_end.to_host)
            if advance is not None:
                advance(len(grown.n_nodes))
    with stage("assemble"):
        model = builder.build()
    if forest.max_surrogates:
        with stage("surrogates"):
            model = back_end.add_surrogates(
                *(model, coded, job.sampling, job.growth.seed),
                *(numbers, int(forest.max_surrogates), job.n_threads),
            )
    return model


def _progress_bar(cleanup: ExitStack, place: Place, n_trees: int) -> Callable[[int], Any]:
    from tqdm.auto import tqdm

    return cleanup.enter_context(tqdm(total=n_trees, unit="tree", desc=f"Growing on {place.name}")).update
