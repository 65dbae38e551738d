"""What each parameter may be, the limits on a job, and parameters turned into counts."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import MAX_WEIGHT
from gpuforest_kernels.objectives import OBJECTIVES, Objective

LIMITS = {
    "rows": MAX_WEIGHT,
    "draws a tree": MAX_WEIGHT,
    "classes": 2**16 - 1,
    "outputs": 2**16 - 1,
    "trees": 2**24 - 1,
}
# Those that shape each single tree.
TREE_PARAMETERS = (
    *("criterion", "max_depth", "min_samples_split", "min_samples_leaf", "min_weight_fraction_leaf", "max_features"),
    *("max_leaf_nodes", "min_impurity_decrease", "ccp_alpha", "monotonic_cst"),
)
DEVICE_NAME = re.compile(r"auto|cpu|cuda(:[0-9]{1,4})?")

# What `criterion` may be: the name of any objective, or one of scikit-learn's synonyms.
CRITERIA: dict[str, Objective] = OBJECTIVES | {
    "log_loss": OBJECTIVES["entropy"],
    "friedman_mse": OBJECTIVES["squared_error"],
}


def check_limit(what: str, count: int) -> None:
    if count > LIMITS[what]:
        raise ValueError(f"{count:,} {what} are over gpuforest's limit of {LIMITS[what]:,}.")


class Rule(NamedTuple):
    wording: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.wording} or {other.wording}", lambda value: self.allows(value) or other.allows(value))


def is_integer(value: Any) -> bool:
    return isinstance(value, (int, np.integer)) and not isinstance(value, bool)


def _is_float(value: Any) -> bool:
    return isinstance(value, (float, np.floating))


def _is_scorer_name(value: Any) -> bool:
    from sklearn.metrics import get_scorer_names

    return isinstance(value, str) and value in get_scorer_names()


def _plain(number: Any) -> Any:
    """A NumPy scalar would cast whatever it is compared with to its own narrow type."""
    return number.item() if isinstance(number, np.generic) else number


def _integer(lowest: int) -> Rule:
    return Rule(f"an integer of at least {lowest}", lambda value: is_integer(value) and value >= lowest)


def _number(wording: str, highest: float) -> Rule:
    return Rule(wording, lambda value: (_is_float(value) or is_integer(value)) and 0 <= _plain(value) <= highest)


def _one_of(*options: str) -> Rule:
    return Rule(" or ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


_NONE = Rule("None", lambda value: value is None)
_FLAG = Rule("True or False", lambda value: isinstance(value, (bool, np.bool_)))
_FRACTION = Rule("a float in (0, 1]", lambda value: _is_float(value) and 0 < value <= 1)
_AMOUNT = _number("a finite number of at least 0", np.finfo(float).max.item())

_DRAWS = _NONE | _integer(1) | Rule("a finite float above 0", lambda value: _is_float(value) and 0 < value < math.inf)

_SHARED_RULES = {
    "n_estimators": _integer(1),
    "max_depth": _NONE | _integer(1),
    "min_samples_split": _integer(2) | _FRACTION,
    "min_samples_leaf": _integer(1) | Rule("a float in (0, 1)", lambda value: _is_float(value) and 0 < value < 1),
    "min_weight_fraction_leaf": _number("a number from 0 to 0.5", 0.5),
    "max_features": _one_of("sqrt", "log2") | _FRACTION | _integer(1) | _NONE,
    "max_leaf_nodes": _NONE | _integer(2),
    "min_impurity_decrease": _AMOUNT,
    "bootstrap": _FLAG,
    "oob_score": _FLAG
    | Rule("a callable", callable)
    | Rule("a name in sklearn.metrics.get_scorer_names()", _is_scorer_name),
    "n_jobs": _NONE | Rule("an integer other than 0", lambda value: is_integer(value) and value != 0),
    "random_state": _NONE
    | Rule("an integer from 0 to 2**63 - 1", lambda value: is_integer(value) and 0 <= int(value) < 2**63)
    | Rule("a RandomState or Generator", lambda value: isinstance(value, (np.random.RandomState, np.random.Generator))),
    "verbose": _integer(0) | _FLAG,
    "warm_start": _FLAG,
    "ccp_alpha": _AMOUNT,
    "max_samples": _DRAWS,
    "monotonic_cst": Rule("checked against the columns of X", lambda _: True),
    "device": Rule(
        "'auto', 'cpu', 'cuda' or 'cuda:N'", lambda value: isinstance(value, str) and bool(DEVICE_NAME.fullmatch(value))
    ),
    "categorical_features": Rule("checked against the columns of X", lambda _: True),
    "max_surrogates": _integer(0),
    "oob_error_goal": _NONE | _AMOUNT,
}
CLASSIFIER_RULES = {
    **_SHARED_RULES,
    "criterion": _one_of(*(name for name, objective in CRITERIA.items() if objective.is_classifier())),
    "class_weight": _NONE
    | _one_of("balanced", "balanced_subsample")
    | Rule("a dict or a list of dicts", lambda value: isinstance(value, (dict, list))),
    "max_samples": _DRAWS
    | _one_of("balanced")
    | Rule("a dict of such numbers", lambda value: isinstance(value, dict) and all(map(_DRAWS.allows, value.values()))),
    "voting": _one_of("soft", "hard"),
    "calibrate": _FLAG,
}
REGRESSOR_RULES = {
    **_SHARED_RULES,
    "criterion": _one_of(*(name for name, objective in CRITERIA.items() if not objective.is_classifier())),
    "regression_accuracy": _AMOUNT,
}
QUANTILE_RULES = {
    **REGRESSOR_RULES,
    "default_quantiles": Rule(
        '"mean" or one or more numbers from 0 to 1', lambda value: is_mean(value) or are_levels(value)
    ),
    "max_samples_leaf": Rule("None (a leaf keeps all its targets, so leave it out)", _NONE.allows),
    "monotonic_cst": Rule("None (the quantiles would not be monotonic)", _NONE.allows),
}


def is_mean(quantiles: Any) -> bool:
    """quantile-forest spells it in these three ways."""
    return quantiles is None or (isinstance(quantiles, str | list) and quantiles in ("mean", ["mean"]))


def are_levels(quantiles: Any) -> bool:
    """Whether these are one or more numbers from 0 to 1."""
    levels = np.asarray(quantiles, object)
    return levels.ndim <= 1 and levels.size > 0 and all(map(_number("", 1).allows, levels.flat))


def check_parameter(rules: dict[str, Rule], name: str, value: Any) -> None:
    if not rules[name].allows(value):
        raise ValueError(f"The {name!r} parameter must be {rules[name].wording}. Got {value!r} instead.")


def check_present(rules: dict[str, Rule], values: dict[str, Any]) -> None:
    """Check each of the values that has a rule."""
    for name in values.keys() & rules:
        check_parameter(rules, name, values[name])


def check_parameters(rules: dict[str, Rule], values: dict[str, Any]) -> None:
    """Check all that a fit needs, and that they go together."""
    for name in rules:
        check_parameter(rules, name, values[name])
    check_limit("trees", values["n_estimators"])
    if not values["bootstrap"]:
        if values.get("max_samples") not in (None, "balanced"):
            raise ValueError("max_samples needs bootstrap=True: without a bootstrap every tree takes every row.")
        if values["oob_score"] or values.get("oob_error_goal") is not None:
            raise ValueError("Out of bag estimation is only available if bootstrap=True.")
        if values.get("calibrate"):
            raise ValueError("calibrate learns from the out-of-bag votes, so it needs bootstrap=True.")


def is_hard(voting: Any) -> bool:
    """Whether each tree gives one vote. `voting` acts on a fitted forest, so it is checked as it is read."""
    if voting == "soft":
        return False
    check_parameter(CLASSIFIER_RULES, "voting", voting)
    return True


def draw_seed(random_state: Any) -> int:
    """An integer is the seed itself. None draws one from NumPy's global state, as scikit-learn does."""
    if is_integer(random_state):
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    return int((random_state or np.random).randint(2**63, dtype=np.int64))


def count_features(max_features: Any, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return math.isqrt(n_features) if max_features == "sqrt" else max(n_features.bit_length() - 1, 1)
    return min(
        int(max_features) if is_integer(max_features) else max(int(float(max_features) * n_features), 1), n_features
    )


def count_rows(setting: Any, n_rows: int) -> int:
    """A number of rows, given as such or as a fraction."""
    return int(setting) if is_integer(setting) else math.ceil(float(setting) * n_rows)


def count_draws(max_samples: Any, n_rows: int) -> int:
    if max_samples is None:
        return n_rows
    n_draws = int(max_samples) if is_integer(max_samples) else max(int(min(float(max_samples) * n_rows, 2**63)), 1)
    check_limit("draws a tree", n_draws)
    return n_draws


def depth_limit(max_depth: int | None, max_leaf_nodes: int | None) -> int | None:
    """A tree with k leaves is less than k deep, so anything deeper would only be pruned again."""
    if max_leaf_nodes is None:
        return max_depth
    return min(int(max_leaf_nodes) - 1, int(max_depth or max_leaf_nodes))
