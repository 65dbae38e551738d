"""Breiman's permutation importance, measured on the rows that each tree left out."""

from dataclasses import dataclass

import numpy as np

from ._display import Displayed, Table, format_number

# A printout has at most this many features, and a column for each class only if there are at most this many.
SHOWN_FEATURES = 20
SHOWN_CLASSES = 7


@dataclass(frozen=True, eq=False, repr=False)
class Importance(Displayed):
    """How much a tree's out-of-bag error rises when a feature is shuffled. It prints as a ranked table.

    The error is the share of wrong classes, or the mean squared error. Features are in the order of `X`.

    Attributes
    ----------
    mean : array of shape (n_features,)
        The rise, averaged over the trees that left a row out.
    std_error : array of shape (n_features,)
        The standard error of `mean` over those trees. It is NaN if there is only one.
    relative : array of shape (n_features,)
        `mean` clipped at 0 and scaled to sum to 1. It is all zeros if no feature has a positive mean.
    names : array of str, of shape (n_features,)
    per_class : array of shape (n_classes, n_features), or None for a regressor
        `mean` for the rows of each class alone. It is NaN for a class that no tree left a row out of.
    classes : array of shape (n_classes,), or None for a regressor
        The label of each row of `per_class`, or with several outputs the pair `(output, label)`.
    local : array of shape (n_samples, n_features), or None unless it was asked for
        The rise in each row's own error, averaged over the trees that left it out. It is NaN if none did.
    """

    mean: np.ndarray
    std_error: np.ndarray
    relative: np.ndarray
    names: np.ndarray
    per_class: np.ndarray | None = None
    classes: np.ndarray | None = None
    local: np.ndarray | None = None

    def _tables(self) -> list[Table]:
        header, columns = ["feature", "mean", "std error", "relative"], [self.mean, self.std_error, self.relative]
        if self.per_class is not None and self.classes is not None and len(self.classes) <= SHOWN_CLASSES:
            header += [f"class {label}" for label in self.classes]
            columns += list(self.per_class)
        # The means of huge targets can all be infinite, while their shares still differ.
        ranked = np.lexsort((-self.mean, -self.relative))
        rows = [
            [str(self.names[feature]), *(format_number(column[feature]) for column in columns)]
            for feature in ranked[:SHOWN_FEATURES]
        ]
        note = f"The top {len(rows)} of {len(ranked):,} features." if len(rows) < len(ranked) else ""
        return [Table(header, rows, "Rise in a tree's out-of-bag error when a feature is shuffled", note)]
