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

    Notes
    -----
    "plain" and "oob" are symmetric, with ones on the diagonal, and "gap" has zeros there. The last two need
    `bootstrap=True`, and give zeros for a row that every tree drew. With soft voting or regression, "gap" times the
    targets is the forest's out-of-bag prediction, with sample weights too.

    For an `UnsupervisedForest`, pass the real rows. Each kind is their block of the matrix of real and resampled rows,
    so a row of "gap" sums to that row's out-of-bag probability of being real. A forest that was saved from one offers
    only "plain" on them.

    It cannot be pickled, so save the forest instead. `numpy.asarray` refuses it, so call `toarray`. A result that
    cannot fit in free memory raises a `MemoryError` before any of it is built, where the free memory is known: on Linux
    and on a GPU. Beyond the result, memory grows with rows x trees. A GPU also takes scratch space, of at most a
    quarter of its free memory and at most 8.6 GB.

    The time is in proportion to:

    - rows x trees, to make a `Proximity`, and for each product of "plain" or "gap" in `@`, `embedding` and `clusters`;
    - the trees, for each chosen pair;
    - rows x trees², or the sum of the squared leaf sizes if that is less, for `outlier_scores` and `prototypes` of
      "plain";
    - the sum of the squared leaf sizes, for everything else. For "plain", rows that share every leaf count as one. For
      "plain" and "oob", leaves that hold a sixteenth of the rows are compared 64 at a time, as bits.

    A job shows a progress bar after ten seconds, or at once if the forest is `verbose`, and Ctrl-C stops it. Results
    are the same to the last bit on both devices, for any number of threads.
    """

    def __init__(self, forest: Any, X: Any, kind: str = "plain") -> None:
        is_unsupervised = isinstance(forest, UnsupervisedForest)
        if is_unsupervised:
            forest = forest._classifier()
        if not isinstance(forest, Forest):
            raise TypeError(f"Proximity needs a fitted forest of gpuforest, not {type(forest).__name__}.")
        super().__init__(forest._fitted, X, kind, forest._options(), is_unsupervised)
