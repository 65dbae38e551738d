"""A fitted image forest."""

from dataclasses import dataclass

import numpy as np

from gpuforest_kernels.model.check import require
from gpuforest_kernels.rules.pixels import OFFSET_BITS, OFFSET_MASK

from .._inputs import Schema
from .._model import FittedForest
from .._model.checks import check_seed


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedImageForest(FittedForest):
    """Its features are the results of pixel tests, which differ from tree to tree."""

    pixel_tests: np.ndarray  # int64 (trees, features)
    seed: int  # it also picks the patches that vote
    patch_size: int
    depth: str  # the type of pixel that it takes


def schema_of_tests(n_tests: int) -> Schema:
    """Plain numbers with no names."""
    arrays: dict[str, np.ndarray] = {"kinds": np.zeros(n_tests, np.uint8), "origins": np.zeros(n_tests)}
    return Schema.from_state({"names": None, "levels": []}, arrays)


def check_image_forest(fitted: FittedImageForest) -> None:
    """Kernels check no index, so every test must stay inside the patch."""
    trees, tests, size = fitted.trees, fitted.pixel_tests, fitted.patch_size
    plain = trees.n_outputs == 1 and not trees.categorical and not trees.max_surrogates and not fitted.bootstraps
    require(plain, "its trees are for another kind of estimator")
    check_seed(fitted.seed)
    require(type(size) is int and 1 <= size <= OFFSET_MASK, "its patch size is out of range")
    require(type(fitted.depth) is str, "its depth is not valid")
    require(
        isinstance(tests, np.ndarray) and tests.dtype == np.int64 and tests.shape == (trees.n_trees, trees.n_features),
        "its tests do not match its trees",
    )
    offsets = tests[..., None] >> np.arange(4) * OFFSET_BITS & OFFSET_MASK
    require(offsets.max() < size, "a test reads outside the patch")
