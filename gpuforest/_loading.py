"""Opening a model file as the estimator that wrote it."""

import os
from typing import Any

from gpuforest_kernels.model.check import require

from ._estimators.base import BaseForest
from ._estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
from ._estimators.quantile_regressors import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor
from ._estimators.regressors import ExtraTreesRegressor, RandomForestRegressor
from ._storage.files import read_estimator, reading
from .image import ImageForestClassifier

# A file can name no class but these.
ESTIMATORS: dict[str, type[BaseForest]] = {
    kind.__name__: kind
    for kind in (
        RandomForestClassifier,
        RandomForestRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestQuantileRegressor,
        ExtraTreesQuantileRegressor,
        ImageForestClassifier,
    )
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a forest that its `save` method wrote. This runs no code from the file, and needs no GPU.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    forest : fitted estimator

    Raises
    ------
    ValueError
        If the file is damaged, truncated, or of a newer format.

    Notes
    -----
    The forest has the same fitted attributes as the one that was saved, and can go on with `warm_start`.

    Before any kernel runs, this verifies the checksum and then the structure: every node, list, count and index of the
    trees, and that the rest of the file agrees with them. So even a file with a valid checksum cannot send a kernel out
    of bounds or into a loop. The checksum only detects damage, and does not show who wrote the file.
    """
    name, parameters, state = read_estimator(path)
    with reading(path):
        require(name in ESTIMATORS, "it names an unknown estimator")
        return ESTIMATORS[name]._from_file(parameters, state)
