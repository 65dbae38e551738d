"""Breiman's permutation importance, measured on the rows that each tree left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuforest_kernels.host.timing import stage
from gpuforest_kernels.rules.importance import Rises

from .._display import Displayed, Table, format_number
from .._execution import RunOptions
from .._fit.training_rows import check_rows, read_training_rows, read_training_targets
from .._model import FittedForest
from .._model.targets import squared_in_user_units

PURPOSE = "oob_importance"
# Shuffling costs about this many predictions of every row.
PREDICTIONS = 3
# A printout has at most this many features, and a column for each class only if there are at most this many.
SHOWN_FEATURES = 20
SHOWN_CLASSES = 7


@dataclass(frozen=True, eq=False, repr=False)
class Importance(Displayed):
    """How much a tree's out-of-bag error rises when a feature is shuffled. It prints as a ranked table.

    Iterating gives a record for each feature, so `pandas.DataFrame(importance)` makes a table.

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

    def __iter__(self) -> Iterator[dict[str, Any]]:
        columns = {"feature": self.names, "mean": self.mean, "std_error": self.std_error, "relative": self.relative}
        return (
            dict(zip(columns, row, strict=True)) for row in zip(*map(np.ndarray.tolist, columns.values()), strict=True)
        )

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


def oob_importance(fitted: FittedForest, X: Any, y: Any, local: bool, options: RunOptions) -> Importance:
    if not isinstance(local, (bool, np.bool_)):
        raise TypeError(f"local must be True or False, not {local!r}.")
    with stage("input"):
        matrix, bootstrap, sampling = read_training_rows(fitted, X, PURPOSE)
        targets = read_training_targets(fitted, bootstrap, y, PURPOSE)
    model, seed = fitted.model, bootstrap.seed
    execution = options.choose(PREDICTIONS * sampling.n_rows * fitted.n_trees, matrix.gpu)
    with execution.entered():
        matrix = execution.take(matrix)
        with stage("check"):
            check_rows(model, seed, sampling, execution, matrix, PURPOSE)
        with stage("shuffle"):
            rises = execution.back_end.permutation_rises(
                model, matrix.values, matrix.dtype, targets, sampling, seed, bool(local), execution.n_threads
            )
    if not rises.n_left_out.any():
        raise ValueError(
            f"{PURPOSE} needs rows that are out of bag, and every tree drew every row. Fit more trees or more rows, "
            "or lower max_samples."
        )
    return _summarise(fitted, rises, bootstrap.bagging.keep)


def _summarise(fitted: FittedForest, rises: Rises, keep: np.ndarray | None) -> Importance:
    trees, names = fitted.trees, fitted.schema.feature_names()
    mean, std_error = _over_trees(rises, trees.n_features, trees.n_outputs)
    # Shares are taken in the model's unit, where the squares of huge or tiny targets are still ordinary numbers.
    gains = np.maximum(mean, 0)
    relative = gains / (gains.sum() or 1)
    local = _over_pairs(rises.by_row, trees.n_outputs) if len(rises.by_row) else None
    if local is not None and keep is not None:
        kept, local = local, np.full((len(keep), trees.n_features), np.nan)
        local[keep] = kept
    if trees.n_classes:
        return Importance(
            mean, std_error, relative, names, _over_pairs(rises.by_class, 1), fitted.targets.names(), local
        )
    for squares in (mean, std_error) if local is None else (mean, std_error, local):
        squared_in_user_units(squares, fitted.targets)
    return Importance(mean, std_error, relative, names, local=local)


def _over_trees(rises: Rises, n_features: int, n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean rise and its standard error. A tree that has no entry for a feature counts as a 0."""
    n_trees, features = np.count_nonzero(rises.n_left_out), rises.features - 1
    by_tree = rises.sums / (rises.n_left_out[rises.trees] * n_outputs)
    mean = np.bincount(features, by_tree, n_features) / n_trees
    if n_trees == 1:
        return mean, np.full(n_features, np.nan)
    n_zeros = n_trees - np.bincount(features, minlength=n_features)
    squares = np.bincount(features, np.square(by_tree - mean[features]), n_features) + n_zeros * np.square(mean)
    return mean, np.sqrt(squares / (n_trees - 1) / n_trees)


def _over_pairs(sums: np.ndarray, n_outputs: int) -> np.ndarray:
    """Divide by the counts in column 0, in place, since `sums` may be as large as X."""
    with np.errstate(invalid="ignore"):
        sums /= sums[:, :1] * n_outputs
    return sums[:, 1:]
