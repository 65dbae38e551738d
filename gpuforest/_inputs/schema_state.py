"""A schema as plain JSON data and arrays, which is how files, pickles and exports hold it."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .columns import TIME_CODES, Kind, coarsest_unit
from .levels import Levels
from .matrix import FLOAT64, MAX_FEATURES, MAX_LEVELS
from .names import Labels

# JSON has no infinities.
INFINITIES = {"inf": np.inf, "-inf": -np.inf}
# Model formats 1 and 2 have at most the first of these.
OPTIONAL = {"labels", "pooled", "new_shares", "zoned"}


class Fields(NamedTuple):
    """All that a schema holds."""

    names: list[str] | None
    kinds: np.ndarray
    origins: np.ndarray
    levels: dict[int, Levels]
    labels: Labels | None
    zoned: dict[int, bool]  # for each column of dates, if it is known


def write_state(fields: Fields) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    levels = sorted(fields.levels.items())
    header: dict[str, Any] = {
        "names": None if fields.names is None else list(fields.names),
        "levels": [
            [feature, [str(key) if key in (np.inf, -np.inf) else key for key in each.keys]] for feature, each in levels
        ],
    }
    optional = {
        "labels": list(fields.labels or ()),
        "pooled": [feature for feature, each in levels if each.pooled],
        "new_shares": [[feature, each.new_share] for feature, each in levels if each.new_share < 1],
        "zoned": list(map(list, sorted(fields.zoned.items()))),
    }
    header.update({name: entries for name, entries in optional.items() if entries})
    return header, {"kinds": fields.kinds, "origins": fields.origins}


def read_state(header: Any, arrays: dict[str, np.ndarray]) -> Fields:
    """The reverse of `write_state`. Raises ValueError for a state that it cannot have given."""
    _require(isinstance(header, dict) and header.keys() - OPTIONAL == {"names", "levels"}, "fields")
    _require({"kinds", "origins"} <= arrays.keys(), "arrays")
    kinds, origins = np.array(arrays["kinds"]), np.array(arrays["origins"])
    _require(kinds.dtype == np.uint8 and kinds.ndim == 1 and 0 < len(kinds) <= MAX_FEATURES, "kinds")
    _require(kinds.max() <= max(Kind), "kinds")
    _require(origins.dtype == FLOAT64 and origins.shape == kinds.shape, "origins")
    _require((np.abs(origins) <= 2.0**64).all(), "origins")
    names, labels = header["names"], header.get("labels")
    for part, given, types in (("names", names, [str]), ("labels", labels, [int, str])):
        is_valid = any(_is_list_of(given, {each}) for each in types) and len(given) == len(set(given)) == len(kinds)
        _require(given is None or is_valid, part)
    zoned = _by_feature(header, "zoned", bool, len(kinds))
    _require((kinds[list(zoned)] == Kind.DATES).all(), "zoned")
    return Fields(names, kinds, origins, _read_levels(header, kinds, origins), labels, zoned)


def _read_levels(header: dict[str, Any], kinds: np.ndarray, origins: np.ndarray) -> dict[int, Levels]:
    keys, pooled = _by_feature(header, "levels", list, len(kinds)), header.get("pooled", [])
    _require(keys.keys() >= set(np.flatnonzero(kinds == Kind.TEXT).tolist()), "levels")
    _require(not origins[list(keys)].any(), "levels")
    _require(_is_list_of(pooled, {int}), "pooled")
    shares, levels = _by_feature(header, "new_shares", float, len(kinds)), {}
    _require(all(0 < share <= 1 for share in shares.values()), "new_shares")
    for feature, listed in keys.items():
        kind = Kind(kinds[feature])
        levels[feature] = Levels(_checked_keys(listed, kind), kind, feature in pooled, shares.get(feature, 1.0))
        _require(len(levels[feature]) <= MAX_LEVELS, "levels")
    _require(keys.keys() >= set(pooled), "pooled")
    _require(keys.keys() >= shares.keys(), "new_shares")
    return levels


def _by_feature(header: dict[str, Any], part: str, entry_type: type, n_features: int) -> dict[int, Any]:
    pairs = header.get(part, [])
    _require(_is_list_of(pairs, {list}), part)
    _require(all(list(map(type, pair)) == [int, entry_type] and 0 <= pair[0] < n_features for pair in pairs), part)
    _require(len(dict(pairs)) == len(pairs), part)
    return dict(pairs)


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"The description of the columns is damaged: its {part} are not valid.")


def _is_list_of(items: Any, types: set[type]) -> bool:
    return isinstance(items, list) and set(map(type, items)) <= types


def _checked_keys(keys: list[Any], kind: Kind) -> list[Any]:
    if kind == Kind.NUMBERS:
        keys = [INFINITIES.get(key, key) if isinstance(key, str) else key for key in keys]
    types: dict[Kind, set[type]] = {Kind.NUMBERS: {int, float}, Kind.TEXT: {str}, Kind.NOTHING: set()}
    _require(keys and _is_list_of(keys, types.get(kind, {int})), "levels")
    _require(all(map(operator.eq, keys, keys)) and all(map(operator.lt, keys, keys[1:])), "levels")
    _require(kind not in TIME_CODES or max(-keys[0], keys[-1]) < 2**63 * coarsest_unit(keys)[1], "levels")
    return keys
