"""What a forest keeps of the predictions for the rows that its trees left out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


class ReportSummary(NamedTuple):
    """What `oob_report_` needs in place of y."""

    n_rows: int  # that had a vote
    # A classifier's is int32 (cells, 3): the true class, predicted class and count of each filled cell of the confusion
    # matrix, ascending, with classes numbered through all outputs. A regressor's is what `measure_errors` gives.
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class OobResults:
    score: float
    # float64 (rows, classes or outputs): class shares, or numbers in the user's units. A row with no vote is NaN.
    # Shares that are mostly zero are a CSR array, in which such a row has no entry.
    means: np.ndarray | csr_array
    error_curve: np.ndarray | None  # float64 (trees,). An image forest has none
    summary: ReportSummary | None  # Model format 1 had none

    def shares_by_output(self, class_start: np.ndarray) -> np.ndarray:
        """Dense. Several outputs go on a third axis, as in scikit-learn, and are padded with zeros."""
        shares = self.means
        if not isinstance(shares, np.ndarray):
            shares, unvoted = shares.toarray(), np.diff(shares.indptr) == 0
            shares[unvoted] = np.nan
        if len(class_start) == 2:
            return shares
        stacked = np.zeros((len(shares), np.diff(class_start).max(), len(class_start) - 1))
        for output, part in enumerate(np.split(shares, class_start[1:-1], axis=1)):
            stacked[:, : part.shape[1], output] = part
        stacked[np.isnan(shares[:, 0])] = np.nan
        return stacked
