"""What the image classifier's parameters may be."""

from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.rules.pixels import DIFFERENCE, MAX, OFFSET_MASK, VALUE

from .._parameters import CLASSIFIER_RULES, Rule, check_parameters, is_integer

KINDS = {"value": VALUE, "difference": DIFFERENCE, "max": MAX}
MOST_TESTS = 4096
AS_IN_FORESTS = (
    *("n_estimators", "criterion", "max_depth", "min_samples_split", "min_samples_leaf", "max_features", "bootstrap"),
    *("voting", "n_jobs", "random_state", "verbose", "device"),
)


class PatchParameters(NamedTuple):
    """Those that forests on tables do not have."""

    patch_size: int
    tests: Any
    n_tests: int
    fit_patches: int | None
    predict_patches: int | None
    max_patches: int | None
    rescale: bool


def _names(tests: Any) -> list[Any]:
    return list(tests) if isinstance(tests, list | tuple | set | frozenset) else [tests]


def _up_to(highest: int) -> Rule:
    return Rule(f"an integer from 1 to {highest:,}", lambda value: is_integer(value) and 1 <= int(value) <= highest)


_COUNT = Rule(
    "None (all) or an integer of at least 1", lambda value: value is None or (is_integer(value) and value >= 1)
)
RULES = {
    **{name: CLASSIFIER_RULES[name] for name in AS_IN_FORESTS},
    **dict.fromkeys(("fit_patches", "predict_patches", "max_patches"), _COUNT),
    **dict.fromkeys(("rescale", "oob_score"), CLASSIFIER_RULES["bootstrap"]),
    "patch_size": _up_to(OFFSET_MASK),
    "n_tests": _up_to(MOST_TESTS),
    "tests": Rule(
        "'value', 'difference' or 'max', or a list or tuple of them",
        lambda value: bool(_names(value)) and all(isinstance(name, str) and name in KINDS for name in _names(value)),
    ),
}


def check_settings(settings: dict[str, Any]) -> None:
    check_parameters(RULES, settings)
    if settings["patch_size"] == 1 and "value" not in _names(settings["tests"]):
        raise ValueError("A patch of one pixel has no pair to test. Raise patch_size, or use tests='value'.")


def kinds_of(tests: Any) -> np.ndarray:
    """The order of the names, and repeats, make no difference."""
    return np.unique([KINDS[name] for name in _names(tests)]).astype(np.int64)
