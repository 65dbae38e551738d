"""What both kinds of explanation need to know about their input."""

from collections.abc import Iterator
from typing import Any, TypeGuard

import numpy as np

from gpuforest_kernels.jit.threads import spans
from gpuforest_kernels.rules.node_word import input_in, is_leaf

from ..._inputs import Matrix, to_host
from ..._model import ClassLabels, FittedForest, TargetRange

BLOCK_CELLS = 1 << 22


def require_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def is_calibrated(targets: ClassLabels | TargetRange) -> TypeGuard[ClassLabels]:
    return isinstance(targets, ClassLabels) and targets.calibrations is not None


def host_blocks(matrix: Matrix) -> Iterator[np.ndarray]:
    n_rows, n_features = matrix.values.shape
    return (to_host(matrix.values[first:end]) for first, end in spans(n_rows, BLOCK_CELLS // n_features))


def features_with_surrogates(fitted: FittedForest) -> np.ndarray:
    """Those for which a missing value makes some split read another feature."""
    trees = fitted.trees
    if not trees.max_surrogates:
        return np.zeros(0, np.int64)

    def find() -> np.ndarray:
        words = trees.nodes.view(np.int64)
        inputs = np.unique(input_in(trees, words[~is_leaf(words)][trees.surrogates[:: trees.max_surrogates] != 0]))
        return np.unique(np.r_[-1 : trees.n_features, trees.fine_features][inputs])

    return fitted.cached("features with surrogates", find)


def feature_needing_surrogates(fitted: FittedForest, matrix: Matrix) -> int | None:
    """One of those features that some row lacks, if there is one."""
    if len(features := features_with_surrogates(fitted)):
        for block in host_blocks(matrix):
            if (is_missing := np.isnan(block[:, features]).any(axis=0)).any():
                return int(features[is_missing.argmax()])
    return None
