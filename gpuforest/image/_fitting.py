"""A fit, from the user's images to a `FittedImageForest`."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.cpu.pixels import draw_tests

from .._fit.bagging import by_group
from .._fit.out_of_bag import summarise_classes, warn_of_unvoted
from .._fit.parameters import FitParameters
from .._inputs import to_host
from .._inputs.row_data import read_groups
from .._inputs.targets import Targets, read_targets
from .._model import Bagging, ClassLabels, OobResults
from .._parameters import draw_seed
from ._growing import grow_forest
from ._model import FittedImageForest, schema_of_tests
from ._reading import RESCALED, read_images
from ._settings import PatchParameters, kinds_of
from ._voting import Voting, image_shares


def fit_images(parameters: FitParameters, patches: PatchParameters, X: Any, y: Any, groups: Any) -> FittedImageForest:
    size, n_trees, n_tests = int(patches.patch_size), int(parameters.n_estimators), int(patches.n_tests)
    pictures, depth = read_images(X, size, RESCALED if patches.rescale else None)
    (labels,), classes = _read_labels(y, len(pictures))
    seed, groups = draw_seed(parameters.random_state), read_groups(groups, len(pictures), "images")
    if parameters.oob_score and not groups.any():
        raise ValueError("oob_score needs at least two images, in different groups, so that one can be left out.")
    bagging = by_group(Bagging(None, len(groups)), groups) if parameters.bootstrap else Bagging(None, 0)
    bags = cpu.bags(bagging.sampling(len(groups))[0], seed, range(n_trees))
    tests = draw_tests(seed, n_trees, n_tests, kinds_of(patches.tests), size)
    model, device = grow_forest(parameters, patches, pictures, labels, bags, tests, seed)
    fitted = FittedImageForest(
        model=model,
        schema=schema_of_tests(n_tests),
        targets=ClassLabels(classes),
        objective=parameters.objective,
        bootstraps=(),
        device=device,
        pixel_tests=tests,
        seed=seed,
        patch_size=size,
        depth=depth,
    )
    if not parameters.oob_score:
        return fitted
    voting = Voting(parameters.options, parameters.hard, patches.predict_patches)
    return replace(
        fitted, oob=_out_of_bag(image_shares(fitted, voting, pictures, bags.T == 0), labels, ClassLabels(classes))
    )


def _read_labels(y: Any, n_images: int) -> Targets:
    if y is not None and (shape := to_host(y).shape) not in ((n_images,), (n_images, 1)):
        raise ValueError(f"y must hold one label for each of the {n_images:,} images. Its shape is {shape}.")
    return read_targets(y, classify=True)


def _out_of_bag(shares: np.ndarray, labels: np.ndarray, targets: ClassLabels) -> OobResults:
    voted = ~np.isnan(shares[:, 0])
    warn_of_unvoted(voted, "images")
    true = labels[voted, None]
    predicted, summary, rankings = summarise_classes(targets, shares[voted], true)
    score = float(np.mean(true == predicted)) if voted.any() else float("nan")
    return OobResults(score, shares, None, summary, rankings)
