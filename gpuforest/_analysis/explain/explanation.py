"""The result of `explain`."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..._display import Displayed, Table, format_number, shorten, shorten_all

SHOWN_FEATURES = 20
SHOWN_OUTPUTS = 7
# A number this much smaller than the values together is printed as 0.
ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayed):
    """How much each feature moved each row's prediction. It prints as a ranked table.

    A row's `values` and its base value add up to its prediction. `explanation[rows]` picks some of the rows. The axis
    of outputs has a classifier's classes or a regressor's targets, and a regressor of one target has no such axis.

    Attributes
    ----------
    values : array of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
    base_values : array of shape (n_samples,) or (n_samples, n_outputs)
        The prediction when no feature is known, which is the same for every row.
    data : array of shape (n_samples, n_features)
        The rows' own values: floats, or objects if there are levels or times. Missing is NaN, and times that had a
        zone are in UTC.
    feature_names : array of str, of shape (n_features,)
    output_names : array of shape (n_outputs,)
        The class labels, as `(output, label)` if there are several targets, or the numbers of a regressor's targets.
    interaction_values : array of shape (n_samples, n_features, n_features[, n_outputs]), or None
        If they were asked for. Each pair's interaction is split evenly between its two cells, and the diagonal holds
        what is left of a feature's value.
    quantity : str
        What the values add up to: "prediction", "uncalibrated prediction" or "predicted mean".
    """

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: np.ndarray
    output_names: np.ndarray
    interaction_values: np.ndarray | None = None
    quantity: str = "prediction"

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Explanation":
        """A single number also keeps the axis of rows."""
        if isinstance(rows, tuple):
            raise TypeError("An Explanation takes only an index of rows. Index its .values, or its .to_shap().")
        rows = np.atleast_1d(np.arange(len(self))[rows])
        pairs = None if self.interaction_values is None else self.interaction_values[rows]
        own = self.values[rows], self.base_values[rows], self.data[rows]
        return Explanation(*own, self.feature_names, self.output_names, pairs, self.quantity)

    def to_shap(self) -> Any:
        """The same result as a ``shap.Explanation``, for the plots of the shap package.

        In a column of text, a missing value becomes the text "missing".

        Returns
        -------
        shap.Explanation
        """
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the extra 'shap': in a clone, run pip install \".[shap]\"") from error
        data = self.data.copy()
        for column in data.T if data.dtype == object else ():
            # shap's plots sort a column of text, which fails if it has a NaN.
            if any(isinstance(cell, str) for cell in column):
                column[:] = list(map(format_cell, column))
        return shap.Explanation(
            self.values,
            self.base_values,
            data,
            feature_names=self.feature_names.tolist(),
            output_names=list(map(str, self.output_names)) if self.values.ndim == 3 else None,
        )

    def _by_output(self) -> tuple[np.ndarray, np.ndarray]:
        """`values` and `base_values`, always with an axis of outputs."""
        return np.atleast_3d(self.values), self.base_values.reshape(len(self), len(self.output_names))

    def _tables(self) -> list[Table]:
        if not len(self):
            return [Table([], [], "SHAP values of no rows")]
        values, base = self._by_output()
        sizes, predictions = np.abs(values).mean(axis=0), base[0] + values[0].sum(axis=0)
        outputs = np.sort(np.argsort(-(predictions if len(self) == 1 else sizes.sum(axis=0)))[:SHOWN_OUTPUTS])
        ranked = np.argsort(-sizes.sum(axis=1), kind="stable")
        shown, others = ranked[:SHOWN_FEATURES], ranked[SHOWN_FEATURES:]
        names = shorten_all(self.feature_names[shown])
        header = shorten_all(self.output_names[outputs]) if self.values.ndim == 3 else ["SHAP value"]
        note = f"{len(outputs)} of {len(base[0]):,} outputs are shown." if len(outputs) < len(base[0]) else ""

        def line(labels: list[str], numbers: np.ndarray) -> list[str]:
            numbers = np.where(np.abs(numbers) > ROUNDING * sizes.sum(axis=0), numbers, 0)
            return [*labels, *map(format_number, numbers[outputs])]

        if len(self) > 1:
            rows = [line([name], sizes[feature]) for name, feature in zip(names, shown, strict=True)]
            note = f"The top {len(shown)} of {len(ranked):,} features. {note}".strip() if len(others) else note
            return [Table(["feature", *header], rows, f"Mean size of the SHAP values of {len(self):,} rows", note)]
        rows = [line(["base value", ""], base[0])]
        for name, feature in zip(names, shown, strict=True):
            rows.append(line([name, shorten(format_cell(self.data[0, feature]))], values[0, feature]))
        if len(others):
            rows.append(line([f"{len(others):,} other features", ""], values[0, others].sum(axis=0)))
        rows.append(line([self.quantity, ""], predictions))
        return [Table(["feature", "value", *header], rows, "SHAP values of one row", note)]


def format_cell(cell: Any) -> str:
    """One of the user's values, as a person would write it."""
    if cell is None or cell != cell:
        return "missing"
    if isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, unit="auto")).replace("T", " ")
    if isinstance(cell, np.timedelta64):
        return str(cell.astype("m8[us]").item())
    if isinstance(cell, Real) and not isinstance(cell, bool | int):
        return f"{cell:.0f}" if 1e5 <= abs(float(cell)) < 1e15 else f"{cell:.6g}"
    return str(cell)
