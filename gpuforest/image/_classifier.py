"""The image classifier."""

from typing import Any, Self

import numpy as np

from .._estimators.base import BaseClassifier
from .._evaluation.reports import classification_reports
from .._fit.parameters import FitParameters
from .._parameters import check_parameter, is_hard
from .._predict.outputs import check_labels_fit, check_out
from ..metrics import ClassificationReport
from ._fitting import fit_images
from ._model import FittedImageForest, check_image_forest
from ._reading import Grey, read_for_map, read_images
from ._settings import RULES, PatchParameters, check_settings
from ._voting import Voting, image_shares, write_map


class ImageForestClassifier(BaseClassifier):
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

    Notes
    -----
    Pixels may be booleans, integers or floats, and integers beyond 2**53 are rounded. All floats count as one type.
    `rescale` divides twelve bits that are stored in uint16 by 65,535 too. An image's first or last axis may be a single
    channel. Colour and palette images are refused, and so are unmasked NaN or infinity, an image with no room for a
    patch, and outside the maps one of 2**31 pixels or more.

    An image's patches are distinct and spread evenly over it. An image that has fewer than were asked for gives all it
    has, and so weighs less in the fit. With `fit_patches=None`, an image weighs as its area. There is no
    `sample_weight` and no `warm_start`.

    A fit holds a copy of all pixels, at 2 bytes each for integers up to 16,383 in size, and otherwise 4 or 8. Each
    growing tree holds 2 x `n_tests` bytes a patch and its work space, and fewer trees grow at once on the CPU if they
    would take over about 4 GiB. Prediction holds a batch of about 16 million pixels, or one larger image, and 16 MiB of
    votes.
    """

    _rules = RULES
    _fitted_type = FittedImageForest
    _fitted: FittedImageForest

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
        self.n_estimators = n_estimators
        self.patch_size = patch_size
        self.tests = tests
        self.n_tests = n_tests
        self.fit_patches = fit_patches
        self.predict_patches = predict_patches
        self.max_patches = max_patches
        self.rescale = rescale
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.voting = voting
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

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
        check_settings(values := {name: getattr(self, name) for name in RULES})
        patches = PatchParameters._make(values[name] for name in PatchParameters._fields)
        self._fitted = fit_images(FitParameters.of(values, random_cuts=False), patches, X, y, groups)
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
        fitted = self._fitted
        return fitted.targets.predictions(self._shares(fitted, X), np)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the votes of all trees on an image's patches, in the order of `classes_`.

        Parameters
        ----------
        X : list of 2-D arrays, or array of shape (n_images, height, width)

        Returns
        -------
        float64 array of shape (n_images, n_classes)
        """
        return self._shares(self._fitted, X)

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
        fitted = self._fitted
        return classification_reports(fitted.targets, y, self._shares(fitted, X), sample_weight)

    def class_map(self, image: Any, out: np.ndarray | None = None) -> np.ndarray:
        """The class of the patch around each pixel of one image, which is read a tile at a time.

        A pixel has no class if its patch would cross the edge of the image or cover a masked pixel.

        A patch of even size has its centre below and to the right of its middle. A tile has 1,024 x 1,024 patches. If a
        later tile is refused, the earlier ones are already written to `out`.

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
        fitted, voting = self._fitted, self._voting()
        grey = read_for_map(image, fitted.patch_size, fitted.depth)
        classes = fitted.targets.classes[0]
        if out is None:
            out = np.ma.MaskedArray(np.full(grey.values.shape, classes[0], classes.dtype), True)
        check_labels_fit(out, classes)
        _check_out(out, grey, np.empty((0, grey.values.shape[1]), out.dtype))
        write_map(fitted, voting, grey, out, lambda shares: classes[shares.argmax(axis=1)])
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
        fitted, voting = self._fitted, self._voting()
        grey = read_for_map(image, fitted.patch_size, fitted.depth)
        shape = (*grey.values.shape, fitted.trees.n_classes)
        out = np.full(shape, np.nan) if out is None else out
        _check_out(out, grey, np.empty((0, *shape[1:])))
        write_map(fitted, voting, grey, out, lambda shares: shares)
        return out

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _voting(self) -> Voting:
        """These parameters may have been set since the fit."""
        check_parameter(RULES, "predict_patches", self.predict_patches)
        return Voting(self._options(), is_hard(self.voting), self.predict_patches)

    def _shares(self, fitted: FittedImageForest, X: Any) -> np.ndarray:
        return image_shares(fitted, self._voting(), read_images(X, fitted.patch_size, fitted.depth)[0])

    def _check_loaded(self, fitted: FittedImageForest) -> None:
        super()._check_loaded(fitted)
        check_image_forest(fitted)


def _check_out(out: Any, grey: Grey, sample: np.ndarray) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array or a memory map. Got {type(out).__module__}.{type(out).__name__}.")
    check_out(out, len(grey.values), sample)
    if np.may_share_memory(out, grey.values):
        raise ValueError("out overlaps the image, whose pixels are still needed after the first results are written.")
