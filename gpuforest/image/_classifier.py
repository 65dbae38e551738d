"""The image classifier."""

import os
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from gpuforest_kernels.cpu.pixels import draw_tests

from .._inputs import to_host
from .._parameters import check_parameter, draw_seed, keep_arguments
from .._predict.outputs import check_labels_fit, check_room
from .._targets import read_targets
from ..metrics import ClassificationReport
from ..metrics._counting import Cells, count_labels, count_pairs
from . import _files
from ._growing import draw_bags, grow_forest
from ._reading import RESCALED, Grey, Picture, read_for_map, read_images
from ._settings import READ_LATER, RULES, check_settings, kinds_of
from ._voting import image_shares, write_map


class ImageForestClassifier(ClassifierMixin, BaseEstimator):
    """A random forest that classifies grey images by the votes of their patches.

    A tree grows on square patches, each labelled as its image is. Its nodes test pixels at random offsets in the patch.
    To keep patches inside a region of interest, pass an image as a NumPy masked array: masked pixels are never read.

    Parameters
    ----------
    n_estimators : int, default=100
    patch_size : int, default=15
        The side of a patch, in pixels.
    tests : str, or list or tuple of str, default=("value", "difference", "max")
        What a node may compare with a threshold: a pixel's value, the difference of two, or the larger of two.
    n_tests : int, default=64
        How many tests each tree draws for its nodes to choose from, in equal shares of the kinds.
    fit_patches : int or None, default=500
        Patches that a tree takes from each of its images, or None for all. Every tree draws its own.
    predict_patches : int or None, default=500
        Patches that vote for an image, or None for all. It can be changed after the fit.
    max_patches : int or None, default=1_000_000
        The most patches that one tree grows on, which bounds memory. Beyond it, every image gives fewer.
    rescale : bool, default=False
        By default pixels are compared as they are, and all images must be of one type. If True, unsigned integers are
        divided by their type's highest value, and can be mixed with each other and with floats from 0 to 1.
    criterion, max_depth, min_samples_split, min_samples_leaf, max_features
        As in `RandomForestClassifier`, with patches for rows and a tree's tests for features.
        `min_samples_leaf` is 5 by default.
    bootstrap : bool, default=True
        Whether each tree draws whole images with replacement, or takes them all.
    oob_score : bool, default=False
        Classify each training image by the trees that saw no patch of it.
    voting, n_jobs, random_state, verbose, device
        As in `RandomForestClassifier`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    n_nodes_ : int
    device_ : str
        Where the forest was fitted.
    oob_score_ : float
        With `oob_score`: the out-of-bag accuracy over images.
    oob_decision_function_ : array of shape (n_images, n_classes)
        With `oob_score`: class shares from the trees that left each image out, or NaN if none did.
    oob_report_ : metrics.ClassificationReport
        With `oob_score`: the report on the images that `oob_score_` counts.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        patch_size: int = 15,
        tests: str | tuple[str, ...] | list[str] = ("value", "difference", "max"),
        n_tests: int = 64,
        fit_patches: int | None = 500,
        predict_patches: int | None = 500,
        max_patches: int | None = 1_000_000,
        rescale: bool = False,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 5,
        max_features: str | float | None = "sqrt",
        bootstrap: bool = True,
        oob_score: bool = False,
        voting: str = "soft",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        device: str = "auto",
    ) -> None:
        keep_arguments(self, locals())

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Grow the forest. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : list of 2-D arrays, or array of shape (n_images, height, width)
            Grey images of any sizes. They may be masked arrays, and are never modified.
        y : array-like of shape (n_images,)
        groups : array-like of shape (n_images,), optional
            Labels of images that belong together, such as one patient's. A tree draws or leaves out a group whole.

        Returns
        -------
        self
        """
        settings = self.get_params()
        check_settings(settings)
        size, n_trees = int(settings["patch_size"]), int(settings["n_estimators"])
        pictures, depth = read_images(X, size, RESCALED if settings["rescale"] else None)
        labels, classes = _read_labels(y, len(pictures))
        seed = draw_seed(settings["random_state"])
        groups = _read_groups(groups, len(pictures))
        if settings["oob_score"] and not groups.any():
            raise ValueError("oob_score needs at least two images, in different groups, so that one can be left out.")
        bags = draw_bags(groups, seed, n_trees, settings["bootstrap"])
        tests = draw_tests(seed, n_trees, int(settings["n_tests"]), kinds_of(settings["tests"]), size)
        model, device = grow_forest(settings, pictures, labels, bags, tests, seed)
        state = {name: value for name, value in vars(self).items() if name not in _files.OUT_OF_BAG}
        state.update(_model=model, _tests=tests, _seed=seed, _patch_size=size, _depth=depth)
        state.update(classes_=classes, device_=device)
        if settings["oob_score"]:
            state.update(_out_of_bag(image_shares(state, pictures, bags.T == 0), labels))
        # One assignment, which neither Ctrl-C nor another thread can find half done.
        self.__dict__ = state
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class with the largest share of each image's votes, the first of equals.

        Parameters
        ----------
        X : list of 2-D arrays, or array of shape (n_images, height, width)

        Returns
        -------
        array of shape (n_images,)
        """
        state, pictures = self._read(X)
        return state["classes_"][image_shares(state, pictures).argmax(axis=1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the votes of all trees on an image's patches, in the order of `classes_`.

        Parameters
        ----------
        X : list of 2-D arrays, or array of shape (n_images, height, width)

        Returns
        -------
        float64 array of shape (n_images, n_classes)
        """
        return image_shares(*self._read(X))

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> ClassificationReport:
        """Predict these images, and report how well that went.

        Parameters
        ----------
        X : list of 2-D arrays, or array of shape (n_images, height, width)
        y : array-like of shape (n_images,)
        sample_weight : array-like of shape (n_images,), optional

        Returns
        -------
        metrics.ClassificationReport
        """
        return ClassificationReport(*count_labels(y, self.predict(X), sample_weight, vars(self)["classes_"]))

    def class_map(self, image: Any, out: np.ndarray | None = None) -> np.ndarray:
        """The class of the patch around each pixel of one image, which is read a tile at a time.

        A pixel has no class if its patch would cross the edge of the image or cover a masked pixel.

        Parameters
        ----------
        image : array of shape (height, width)
        out : NumPy array or memory map of shape (height, width), optional
            Where to write the labels. Pixels that have no class keep what it held.

        Returns
        -------
        array of shape (height, width)
            `out`, or else a masked array in which pixels that have no class are masked.
        """
        state, grey = self._read_for_map(image)
        classes = state["classes_"]
        if out is None:
            out = np.ma.MaskedArray(np.full(grey.values.shape, classes[0], classes.dtype), True)
        check_labels_fit(out, classes)
        _check_out(out, grey, np.empty((0, grey.values.shape[1]), out.dtype))
        write_map(state, grey, out, lambda shares: classes[shares.argmax(axis=1)])
        return out

    def proba_map(self, image: Any, out: np.ndarray | None = None) -> np.ndarray:
        """Each class's share of the votes on the patch around each pixel of one image.

        Parameters
        ----------
        image : array of shape (height, width)
        out : NumPy array or memory map of shape (height, width, n_classes), optional
            Where to write the shares, in any float type. Pixels that have no class keep what it held.

        Returns
        -------
        array of shape (height, width, n_classes)
            `out`, or else a float64 array that is NaN where `class_map` is masked.
        """
        state, grey = self._read_for_map(image)
        shape = (*grey.values.shape, len(state["classes_"]))
        out = np.full(shape, np.nan) if out is None else out
        _check_out(out, grey, np.empty((0, *shape[1:])))
        write_map(state, grey, out, lambda shares: shares)
        return out

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the forest to one file, which `gpuforest.load` opens on any machine.

        Parameters
        ----------
        path : str or path-like
        """
        check_is_fitted(self)
        _files.write({name: vars(self)[name] for name in RULES}, self.__dict__, path)

    @property
    def n_nodes_(self) -> int:
        """The nodes of all trees."""
        check_is_fitted(self)
        return len(vars(self)["_model"].trees.nodes)

    @property
    def oob_report_(self) -> ClassificationReport:
        """The report on the out-of-bag predictions."""
        state = self.__dict__
        if "_oob_cells" not in state:
            raise AttributeError("This forest has no oob_report_. Fit it with oob_score=True.")
        return ClassificationReport(state["classes_"], Cells(*state["_oob_cells"]))

    def __getstate__(self) -> dict[str, Any]:
        return _files.get_state(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle lacks the parameters that came later.
        self.__dict__ = vars(ImageForestClassifier()) | _files.attributes_in(state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _state(self) -> dict[str, Any]:
        check_is_fitted(self)
        state = self.__dict__
        for name in READ_LATER:
            check_parameter(RULES, name, state[name])
        return state

    def _read(self, X: Any) -> tuple[dict[str, Any], list[Picture]]:
        state = self._state()
        return state, read_images(X, state["_patch_size"], state["_depth"])[0]

    def _read_for_map(self, image: Any) -> tuple[dict[str, Any], Grey]:
        state = self._state()
        return state, read_for_map(image, state["_patch_size"], state["_depth"])


def _check_out(out: Any, grey: Grey, sample: np.ndarray) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array or a memory map. Got {type(out).__module__}.{type(out).__name__}.")
    check_room(out, len(grey.values), sample)
    if np.may_share_memory(out, grey.values):
        raise ValueError("out overlaps the image, whose pixels are still needed after the first results are written.")


def _read_labels(y: Any, n_images: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's position among the classes, and the classes."""
    if y is not None and (shape := to_host(y).shape) not in ((n_images,), (n_images, 1)):
        raise ValueError(f"y must hold one label for each of the {n_images:,} images. Its shape is {shape}.")
    targets = read_targets(y, classify=True)
    return targets.values[0], targets.classes[0]


def _read_groups(groups: Any, n_images: int) -> np.ndarray:
    """Each image's group, numbered from 0."""
    if groups is None:
        return np.arange(n_images)
    labels = to_host(groups)
    if labels.shape != (n_images,):
        raise ValueError(
            f"groups must hold one label for each of the {n_images:,} images. Its shape is {labels.shape}."
        )
    try:
        if (labels != labels).any():
            raise TypeError("one is NaN")
        return np.unique(labels, return_inverse=True)[1]
    except TypeError as error:
        raise ValueError(f"groups must hold labels of one kind, with none missing ({error}).") from None


def _out_of_bag(shares: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    voted = ~np.isnan(shares[:, 0])
    if not voted.all():
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {np.count_nonzero(~voted):,} of the {len(voted):,} "
            "images. They are NaN, and left out of oob_score_. More trees would cover them.",
            stacklevel=3,
        )
    true, predicted = labels[voted], shares[voted].argmax(axis=1)
    return {
        "oob_decision_function_": shares,
        "oob_score_": float(np.mean(true == predicted)) if voted.any() else float("nan"),
        "_oob_cells": np.array(count_pairs(true, predicted, shares.shape[1], None), np.int64),
    }
