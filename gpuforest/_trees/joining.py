"""One forest from the trees of others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NoReturn

import numpy as np

from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.slicing import rescaled
from gpuforest_kernels.objectives import Objective

from .._inputs import Schema
from .._inputs.columns import Kind
from .._inputs.levels import Levels
from .._inputs.matrix import MAX_LEVELS
from .._inputs.names import column_label
from .._model import FittedForest
from .._model.bootstraps import joined
from .._model.targets import ClassLabels, TargetRange
from .recoding import Recoding


def join_trees(parts: Sequence[FittedForest]) -> FittedForest:
    """Forests of one tree as one, with no out-of-bag results. Raises a ValueError if they cannot vote together."""
    first = parts[0]
    for part in parts[1:]:
        if conflict := _target_conflict(first, part) or growth_conflict(first, part.objective, part.directions):
            _refuse(conflict)
    schemas = {id(part.schema): part.schema for part in parts}
    schema, targets = reduce(_united, schemas.values()), _joined_targets([part.targets for part in parts])
    recodings = {key: Recoding(own, schema) for key, own in schemas.items() if len(_recoded_features(own, schema))}
    builder = ModelBuilder(schema.n_levels, np.diff(first.trees.class_start))
    for part in parts:
        model = rescaled(part.model, part.targets.exponent - targets.exponent, first.objective.degree)
        if id(part.schema) not in recodings:
            builder.add_model(model)
        elif model.trees.max_surrogates:
            label = column_label(schema.names, _recoded_features(part.schema, schema)[0])
            _refuse(f"some have surrogates, and were fitted on other levels or times of {label}")
        else:
            builder.add(recodings[id(part.schema)].apply(model))
    are_on_record = all(part.tree_parameters for part in parts)
    return replace(
        first,
        model=builder.build(),
        schema=schema,
        targets=targets,
        bootstraps=reduce(joined, (each for part in parts for each in part.bootstraps), ()),
        tree_parameters=tuple(each for part in parts for each in part.tree_parameters if are_on_record),
        oob=None,
    )


def _refuse(conflict: str) -> NoReturn:
    raise ValueError(f"These trees cannot be in one forest, because {conflict}.")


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


def _united(one: Schema, other: Schema) -> Schema:
    """Columns with the levels of both, and the first one's origins. A column that was empty in one is the other's."""
    own, theirs = one.fields, other.fields
    if (one.n_features, own.names, own.labels) != (other.n_features, theirs.names, theirs.labels):
        _refuse("they were fitted on different columns, or on columns in another order")
    is_empty, are_levels = own.kinds == Kind.NOTHING, (one.n_levels > 0, other.n_levels > 0)
    # Integers have an origin only where another one would merge some of them.
    differs = (own.kinds != theirs.kinds) | ((own.kinds == Kind.NUMBERS) & (own.origins != theirs.origins))
    for feature in own.zoned.keys() & theirs.zoned.keys():
        differs[feature] |= own.zoned[feature] != theirs.zoned[feature]
    differs = (differs | np.not_equal(*are_levels)) & ~is_empty & (theirs.kinds != Kind.NOTHING)
    for feature in np.flatnonzero(differs).tolist():
        _refuse(f"they read {column_label(own.names, feature)} as different kinds of value")
    levels = theirs.levels | own.levels
    for feature in own.levels.keys() & theirs.levels.keys():
        levels[feature] = _united_levels(own.levels[feature], theirs.levels[feature], column_label(own.names, feature))
    kinds, origins = np.where(is_empty, theirs.kinds, own.kinds), np.where(is_empty, theirs.origins, own.origins)
    zoned = theirs.zoned | own.zoned
    return Schema(own._replace(kinds=kinds, origins=origins, levels=dict(sorted(levels.items())), zoned=zoned))


def _united_levels(one: Levels, other: Levels, label: str) -> Levels:
    if (one.keys, one.pooled) == (other.keys, other.pooled):
        return one
    keys = sorted({*one.keys, *other.keys})
    if one.pooled or other.pooled or len(keys) > MAX_LEVELS:
        _refuse(f"together they know over {MAX_LEVELS:,} levels of {label}")
    return Levels(keys, one.kind, False, max(one.new_share, other.new_share))


def _recoded_features(old: Schema, new: Schema) -> np.ndarray:
    """Those whose splits must be written again. No tree splits on a column that was empty."""
    has_changed = (old.n_levels != new.n_levels) | (old.fields.origins != new.fields.origins)
    return np.flatnonzero(has_changed & (old.fields.kinds != Kind.NOTHING))


def _joined_targets(targets: list[ClassLabels | TargetRange]) -> ClassLabels | TargetRange:
    if not (ranges := [each for each in targets if isinstance(each, TargetRange)]):
        return ClassLabels(targets[0].classes)  # A calibration holds only for the trees that it was learned on.
    lowest, highest = np.min([each.lowest for each in ranges], 0), np.max([each.highest for each in ranges], 0)
    return TargetRange(max(each.exponent for each in ranges), lowest, highest)
