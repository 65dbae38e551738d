"""The proximities of an estimator's forest."""

from typing import Any

from .._analysis.proximity import SquareProximity
from .forest import Forest
from .unsupervised import UnsupervisedForest


class Proximity(SquareProximity):
    """How often rows meet in a forest's leaves: an n x n matrix that is worked out as it is asked for.

    Index it as a NumPy array: `[rows]` is a dense block, and `[i, j]` one pair. `@` multiplies it by an array of shape
    (n,) or (n, k). It runs on the forest's `device` with its `n_jobs`. A later fit of the forest does not change it.

    Parameters
    ----------
    forest : fitted forest
        A classifier, a regressor or an `UnsupervisedForest`.
    X : array, sparse matrix or data frame of shape (n, n_features)
        If it is on a GPU, so are the results.
    kind : {"plain", "oob", "gap"}, default="plain"
        "plain" is the share of all trees in which two rows are in one leaf. "oob" is that share among the trees that
        drew neither row. "gap" is, for the entry [i, j], the mean over the trees that did not draw row i of row j's
        share of the in-bag weight in i's leaf. The last two need the training rows, in order.

    Attributes
    ----------
    shape : tuple of int
    kind : str
    """

    def __init__(self, forest: Any, X: Any, kind: str = "plain") -> None:
        is_unsupervised = isinstance(forest, UnsupervisedForest)
        if is_unsupervised:
            forest = forest._classifier()
        if not isinstance(forest, Forest):
            raise TypeError(f"Proximity needs a fitted forest of gpuforest, not {type(forest).__name__}.")
        super().__init__(forest._fitted, X, kind, forest._options(), is_unsupervised)
