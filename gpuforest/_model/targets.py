"""What a forest remembers of y, and how that turns the trees' mean votes into predictions.

Means are float64 (rows, classes or outputs), in NumPy or CuPy as `xp` says. Classes are numbered through all outputs.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from gpuforest_kernels.arrays import Array

from .calibration import Calibration, PowerMap, set_errors
from .coverage import error_at


@dataclass(frozen=True, eq=False)
class ClassLabels:
    classes: list[np.ndarray]  # each output's, sorted
    calibrations: list[Calibration] | None = None  # each output's
    exponent: ClassVar[int] = 0

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Each output's first class, and the one after its last."""
        return list(pairwise(accumulate(map(len, self.classes), initial=0)))

    def names(self) -> np.ndarray:
        """Each class's label, or with several outputs the pair `(output, label)`."""
        if len(self.classes) == 1:
            return self.classes[0].copy()
        pairs = [(output, label) for output, labels in enumerate(self.classes) for label in labels.tolist()]
        return np.fromiter(pairs, object, len(pairs))

    @cached_property
    def _maps(self) -> list[PowerMap]:
        return list(map(PowerMap, self.calibrations or []))

    def probabilities(self, means: Array, xp: ModuleType) -> Array:
        """The means, calibrated in place if the forest is."""
        for power_map, (start, end) in zip(self._maps, self.spans, strict=False):
            power_map.apply(means[:, start:end], xp)
        return means

    def by_output(self, columns: Array) -> Any:
        return columns if len(self.classes) == 1 else [columns[:, start:end].copy() for start, end in self.spans]

    def shares(self, means: Array, xp: ModuleType) -> Any:
        """As `predict_proba` gives them."""
        return self.by_output(self.probabilities(means, xp))

    def label_sets(self, means: Array, xp: ModuleType, coverage: float) -> Any:
        """As `predict_set` gives them."""
        if self.calibrations is None:
            raise ValueError("predict_set needs a forest that was fitted with calibrate=True.")
        probabilities, chosen = self.probabilities(means, xp), xp.empty(means.shape, bool)
        for calibration, (start, end) in zip(self.calibrations, self.spans, strict=True):
            most = error_at(calibration["set_errors"], coverage)
            chosen[:, start:end] = set_errors(probabilities[:, start:end], xp) <= most
        return self.by_output(chosen)

    def predictions(self, means: Array, xp: ModuleType) -> Array:
        """The leading labels. Those that CuPy cannot hold as they are come on the host."""
        means = self.probabilities(means, xp)
        if len(self.classes) == 1:
            labels, winners = self.classes[0], means.argmax(axis=1)
        else:
            same_type = len({labels.dtype.kind for labels in self.classes}) == 1
            labels = np.concatenate(self.classes, dtype=None if same_type else object)
            winners = xp.stack([start + means[:, start:end].argmax(axis=1) for start, end in self.spans], axis=1)
        if xp is np:
            return labels[winners]
        if labels.dtype.kind in "biuf" and labels.dtype.isnative and labels.itemsize <= 8:
            return xp.asarray(labels)[winners]
        return labels[winners.get()]


@dataclass(frozen=True, eq=False)
class TargetRange:
    exponent: int  # the trees count in units of 2**exponent, in which every target is below 1 in size
    lowest: np.ndarray  # float64 (outputs,), in the user's units
    highest: np.ndarray
    classes: ClassVar[list[np.ndarray]] = []

    def names(self) -> np.ndarray:
        return np.arange(len(self.lowest))

    def in_user_units(self, means: Array, xp: ModuleType) -> Array:
        """Held within the range of y, which the rounding of sums could otherwise leave."""
        values = xp.ldexp(means, self.exponent)
        xp.maximum(values, xp.asarray(self.lowest), out=values)
        return xp.minimum(values, xp.asarray(self.highest), out=values)

    def predictions(self, means: Array, xp: ModuleType) -> Array:
        values = self.in_user_units(means, xp)
        return values[:, 0] if len(self.lowest) == 1 else values


def squared_in_user_units(errors: np.ndarray, targets: ClassLabels | TargetRange) -> np.ndarray:
    """Out-of-bag errors, in place. A regressor's are squared errors whatever its objective, and error rates stay."""
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(errors, 2 * targets.exponent, out=errors)
