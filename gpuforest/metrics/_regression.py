"""The errors of predicted numbers, at any scale and on any offset."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np

from gpuforest_kernels.arrays import Array

from .._display import Displayed, Table, format_number
from .._inputs import to_host
from .._inputs.columns import EXACT_INTEGERS
from .._inputs.targets import as_numbers
from ._vectors import as_vector, beside, check_lengths, read_weights, reading

# The columns of what `measure_errors` gives.
RMSE, MAE, MAX_ERROR, R2 = range(4)
N_MEASURES = 4


@dataclass(frozen=True, repr=False)
class RegressionReport(Displayed):
    """How well numbers were predicted. Make one with `from_values`.

    Errors are rescaled before they are squared, so values near 1e300 or 1e-300 work, and a common offset costs no
    precision.

    Attributes
    ----------
    n_rows : int
    rmse, mse, mae : float
        The root mean squared error, its square, and the mean absolute error.
    max_error : float
        The largest absolute error of a row whose weight is not zero.
    r2 : float
        The share of the variance that was explained. As in scikit-learn, it is NaN for a single row, and for constant
        true values 1 if they were predicted exactly and otherwise 0.
    """

    n_rows: int
    rmse: float
    mae: float
    max_error: float
    r2: float

    @classmethod
    def from_values(cls, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Self:
        """Compare predicted numbers with the true ones. Arrays that are on a GPU are summed there.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_samples,)
            Finite numbers. Rows are matched by position.
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        RegressionReport
        """
        truth, guess = _read_numbers(y_true, "y_true"), _read_numbers(y_pred, "y_pred")
        check_lengths(truth, guess)
        weights = read_weights(sample_weight, len(truth))
        with beside(truth, guess, weights) as xp:
            truth, guess = _as_floats(xp.asarray(truth), xp.asarray(guess))
            measures = measure_errors(truth[None], guess[None], None if weights is None else xp.asarray(weights), xp)
        return cls(len(truth), *measures[0].tolist())

    @property
    def mse(self) -> float:
        """The mean squared error."""
        return self.rmse * self.rmse

    def _tables(self) -> list[Table]:
        facts = {"RMSE": self.rmse, "MAE": self.mae, "largest error": self.max_error, "R2": self.r2}
        return [Table([], ([name, format_number(value)] for name, value in (facts | {"rows": self.n_rows}).items()))]


def measure_errors(truth: Array, guess: Array, weights: Array | None = None, xp: ModuleType = np) -> np.ndarray:
    """float64 (outputs, N_MEASURES), from finite float64 (outputs, rows)."""
    n_outputs, n_rows = truth.shape
    if not n_rows:
        return np.full((n_outputs, N_MEASURES), np.nan)
    if weights is not None:
        kept = xp.flatnonzero(weights)
        truth, guess, weights = truth[:, kept], guess[:, kept], weights[kept] / weights.max()
        weights /= weights.sum()

    def mean(values: Array) -> Array:
        return values.mean(axis=1) if weights is None else (values * weights).sum(axis=1)

    errors, error_exponents = _scaled_difference(truth, guess, xp)
    xp.abs(errors, out=errors)
    largest, absolute = to_host(errors.max(axis=1)), to_host(mean(errors))
    squared = to_host(mean(xp.square(errors, out=errors)))
    del errors
    # The mean of values on a huge offset would round away their differences, which taking one of them off keeps.
    pivot = 0 if weights is None else int(weights.argmax())
    deviations, spread_exponents = _scaled_difference(truth, truth[:, pivot : pivot + 1], xp)
    deviations -= mean(deviations)[:, None]
    variance = to_host(mean(xp.square(deviations, out=deviations)))
    with np.errstate(all="ignore"):
        unexplained = np.ldexp(squared / variance, 2 * (error_exponents - spread_exponents))
        r2 = 1 - np.where(variance > 0, unexplained, largest > 0) if n_rows > 1 else np.full(n_outputs, np.nan)
        return np.column_stack([*np.ldexp([np.sqrt(squared), absolute, largest], error_exponents), r2])


def _scaled_difference(left: Array, right: Array, xp: ModuleType) -> tuple[Array, np.ndarray]:
    """`left - right` over a power of two for each output, at which its squares neither overflow nor vanish."""
    with np.errstate(over="ignore"):
        difference = left - right
    sizes = np.maximum(to_host(difference.max(axis=1)), -to_host(difference.min(axis=1)))
    if (overflowed := np.isinf(sizes)).any():
        factors = xp.asarray(np.where(overflowed, 0.5, 1.0)[:, None])
        difference, exponents = _scaled_difference(left * factors, right * factors, xp)
        return difference, exponents + overflowed
    exponents = np.frexp(sizes)[1]
    return xp.ldexp(difference, xp.asarray(-exponents[:, None]), out=difference), exponents


def _read_numbers(y: Any, name: str) -> Array:
    """float64, or integers as they are."""
    with reading(name):
        vector = as_vector(y)
        with beside(vector):
            return vector if vector.dtype.kind in "iu" else as_numbers(vector)


def _as_floats(*vectors: Array) -> list[Array]:
    """Integers too large for floats, such as times in nanoseconds, first lose their common offset."""
    if all(vector.dtype.kind in "iu" for vector in vectors):
        lowest, highest = min(int(each.min()) for each in vectors), max(int(each.max()) for each in vectors)
        if highest - lowest <= EXACT_INTEGERS < max(highest, -lowest):
            vectors = tuple(vector.astype(np.uint64) - np.uint64(lowest % 2**64) for vector in vectors)
    return [vector.astype(np.float64, copy=False) for vector in vectors]
