"""What a forest keeps of the predictions for the rows that its trees left out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..metrics._ranking import Ranking
from .targets import ClassLabels


class ReportSummary(NamedTuple):
    """What `oob_report_` needs in place of y."""

    n_rows: int  # that had a vote
    # A classifier's is int32 (cells, 3): the true class, predicted class and count of each filled cell of the confusion
    # matrix, ascending, with classes numbered through all outputs. A regressor's is what `measure_errors` gives.
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class OobResults:
    score: float
    # float64 (rows, classes or outputs): shares of the votes, or numbers in the user's units. NaN if there is no vote.
    # Shares that are mostly zero are a CSR array, in which such a row has no entry.
    means: np.ndarray | csr_array
    error_curve: np.ndarray | None  # float64 (trees,). An image forest has none
    summary: ReportSummary | None  # Model format 1 had none
    rankings: list[Ranking] | None = None  # a classifier's, by output, if any row had a vote. Formats 1 and 2 had none

    def probabilities(self, targets: ClassLabels) -> np.ndarray:
        """A classifier's `oob_decision_function_`."""
        shares = self.means
        if not isinstance(shares, np.ndarray):
            shares, unvoted = shares.toarray(), np.diff(shares.indptr) == 0
            shares[unvoted] = np.nan
        if targets.calibrations:
            unvoted = np.isnan(shares[:, 0])
            shares = targets.probabilities(np.nan_to_num(shares), np)
            shares[unvoted] = np.nan
        return stack_outputs(shares, targets)


def stack_outputs(shares: np.ndarray, targets: ClassLabels) -> np.ndarray:
    """Several outputs go on a third axis, as in scikit-learn, and are padded with zeros."""
    if len(targets.classes) == 1:
        return shares
    stacked = np.zeros((len(shares), max(map(len, targets.classes)), len(targets.classes)))
    for output, (start, end) in enumerate(targets.spans):
        stacked[:, : end - start, output] = shares[:, start:end]
    stacked[np.isnan(shares[:, 0])] = np.nan
    return stacked
