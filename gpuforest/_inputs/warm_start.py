"""What a warm start's table may change. Old and new trees must read every row in the same way."""

from typing import NoReturn

import numpy as np

from .columns import Column, Kind
from .levels import examples
from .names import Labels, match_columns
from .schema import Schema


def refuse_warm_start(change: str) -> NoReturn:
    raise ValueError(f"warm_start cannot add trees, because {change}. Fit with warm_start=False to start afresh.")


def check_same_columns(earlier: Schema | None, n_features: int, names: list[str] | None, labels: Labels | None) -> None:
    if earlier is None:
        return
    if n_features != earlier.n_features:
        refuse_warm_start(f"X has {n_features} features and the forest has {earlier.n_features}")
    if names != earlier.fields.names or match_columns(names, earlier.fields.labels, names, labels) is not None:
        refuse_warm_start("the features of X have other names, or another order")


def check_same_levels(earlier: Schema, feature: int, column: Column, chosen: set[int] | None) -> None:
    """A batch may lack levels. It cannot bring any, since the earlier trees are laid out for their number."""
    was_categorical = bool(earlier.n_levels[feature])
    if chosen is not None and (feature in chosen) != was_categorical:
        refuse_warm_start(f"{_feature(earlier, feature)} was {'' if was_categorical else 'not '}categorical")
    if was_categorical and len(new := earlier.new_levels(feature, column)):
        refuse_warm_start(f"{_feature(earlier, feature)} has other levels, such as {examples(new)}")


def lasting_schema(earlier: Schema | None, learned: Schema) -> Schema:
    """The earlier schema, with what was learned of each column that had been empty."""
    if earlier is None:
        return learned
    old, new = earlier.fields, learned.fields
    for feature in new.levels:
        refuse_warm_start(f"{_feature(earlier, feature)} has other levels: it was empty")
    empty = old.kinds == Kind.NOTHING
    kinds, origins = np.where(empty, new.kinds, old.kinds), np.where(empty, new.origins, old.origins)
    return Schema(old._replace(kinds=kinds, origins=origins, zoned=old.zoned | new.zoned))


def _feature(schema: Schema, feature: int) -> str:
    return f"the feature {feature if schema.names is None else schema.names[feature]!r}"
