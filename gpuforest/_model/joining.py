"""One forest from the trees of others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.slicing import rescaled
from gpuforest_kernels.objectives import Objective

from .._inputs import Schema
from .._inputs.names import column_label
from .bootstraps import joined
from .forest import FittedForest
from .targets import ClassLabels, TargetRange


def join_forests(parts: Sequence[FittedForest]) -> FittedForest:
    """All their trees in order, with no out-of-bag results. Raises a ValueError if they cannot vote together."""
    first = parts[0]
    for part in parts[1:]:
        conflict = (
            _target_conflict(first, part)
            or _column_conflict(first.schema, part.schema)
            or growth_conflict(first, part.objective, part.directions)
        )
        if conflict:
            raise ValueError(f"These trees cannot be in one forest, because {conflict}.")
    targets = _joined_targets([part.targets for part in parts])
    builder = ModelBuilder(first.schema.n_levels, np.diff(first.trees.class_start))
    for part in parts:
        builder.add_model(rescaled(part.model, part.targets.exponent - targets.exponent, first.objective.degree))
    are_on_record = all(part.tree_parameters for part in parts)
    return replace(
        first,
        model=builder.build(),
        targets=targets,
        bootstraps=reduce(joined, (each for part in parts for each in part.bootstraps), ()),
        tree_parameters=tuple(each for part in parts for each in part.tree_parameters if are_on_record),
        oob=None,
    )


def growth_conflict(forest: FittedForest, objective: Objective, directions: np.ndarray | None) -> str | None:
    """Why trees that were grown in this way cannot join the forest's, or None if they can."""
    if objective != forest.objective and not objective.is_classifier():
        return f"the criterion is {forest.objective.name!r} for some trees and {objective.name!r} for others"
    if not np.array_equal(directions, forest.directions):  # type: ignore[arg-type]
        return "some trees have other monotonic constraints"
    return None


def _target_conflict(one: FittedForest, other: FittedForest) -> str | None:
    if (one.is_classifier, one.trees.n_outputs) != (other.is_classifier, other.trees.n_outputs):
        return "they predict different kinds or numbers of outputs"
    for labels, others in zip(one.targets.classes, other.targets.classes, strict=True):
        if labels is not others and labels.tolist() != others.tolist():
            return f"some have the classes {labels} and others {others}"
    return None


def _column_conflict(one: Schema, other: Schema) -> str | None:
    if one is other:
        return None
    own, theirs = one.fields, other.fields
    if (one.n_features, own.names, own.labels) != (other.n_features, theirs.names, theirs.labels):
        return "they were fitted on different columns, or on columns in another order"
    for feature in own.levels.keys() | theirs.levels.keys():
        if one.levels(feature).tolist() != other.levels(feature).tolist():
            return f"they know different levels of {column_label(own.names, feature)}"
    zones = [
        feature for feature in own.zoned.keys() & theirs.zoned.keys() if own.zoned[feature] != theirs.zoned[feature]
    ]
    for feature in [*np.flatnonzero((own.kinds != theirs.kinds) | (own.origins != theirs.origins)), *zones]:
        return f"they read {column_label(own.names, feature)} as different kinds of value, or from different origins"
    return None


def _joined_targets(targets: list[ClassLabels | TargetRange]) -> ClassLabels | TargetRange:
    if not (ranges := [each for each in targets if isinstance(each, TargetRange)]):
        return ClassLabels(targets[0].classes)  # A calibration holds only for the trees that it was learned on.
    lowest, highest = np.min([each.lowest for each in ranges], 0), np.max([each.highest for each in ranges], 0)
    return TargetRange(max(each.exponent for each in ranges), lowest, highest)
