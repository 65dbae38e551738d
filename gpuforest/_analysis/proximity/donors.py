"""Filling gaps with the means and votes of close rows."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest_kernels.jit.threads import spans

# Columns are averaged in blocks of about this many cells.
BLOCK_CELLS = 1 << 24


class Donors:
    """The training table as numbers, with its gaps, and the median or mode of each column."""

    def __init__(self, values: np.ndarray, n_levels: np.ndarray, pooled: list[int]) -> None:
        """The last level of a feature in `pooled` stands for many values, so it fills no gap."""
        if pooled:
            values = values.copy()
            values[:, pooled] = np.where(values[:, pooled] == n_levels[pooled] - 1, np.nan, values[:, pooled])
        self.values, self.n_levels = values, n_levels
        # Sorting puts NaN last. The lower of two middle values is one that the column has, and cannot overflow.
        middles = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0) // 2
        self.starts = np.take_along_axis(np.sort(values, axis=0), middles[None], 0)[0]
        for feature in np.flatnonzero(n_levels).tolist():
            self.starts[feature] = np.bincount(self._levels(feature, len(values)) + 1)[1:].argmax()
        self.is_binary = ((values == 0) | (values == 1) | np.isnan(values)).all(axis=0)

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> "Donors":
        """From the `vars` of one."""
        donors = object.__new__(cls)
        vars(donors).update(state)
        return donors

    @cached_property
    def are_whole(self) -> np.ndarray:
        return ((self.values == np.rint(self.values)) | np.isnan(self.values)).all(axis=0)

    def only(self, rows: np.ndarray) -> "Donors":
        """These rows, with the medians and modes of all. A resampled row has no values."""
        part = copy.copy(self)
        part.values = self.values.take(rows, axis=0, mode="clip")
        part.values[rows >= len(self.values)] = np.nan
        return part

    def _levels(self, feature: int, length: int) -> np.ndarray:
        levels = np.full(length, -1)
        levels[: len(self.values)] = np.nan_to_num(self.values[:, feature], nan=-1)
        return levels

    def refill(self, proximity: Any, filled: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """`filled` with new values in its gaps, where a close row has one. Resampled rows come last and give none."""
        filled, n_columns = filled.copy(), proximity.shape[1]
        wanted = gaps.any(axis=0)
        for feature in np.flatnonzero(wanted & (self.n_levels > 0)).tolist():
            rows = np.flatnonzero(gaps[:, feature])
            winners = proximity.votes(self._levels(feature, n_columns), rows)
            filled[rows[winners >= 0], feature] = winners[winners >= 0]
        numeric = np.flatnonzero(wanted & (self.n_levels == 0))
        for first, end in spans(len(numeric), BLOCK_CELLS // (2 * max(proximity.shape))):
            features = numeric[first:end]
            means = self._means(proximity, features)[: len(filled)]
            filled[:, features] = np.where(gaps[:, features] & np.isfinite(means), means, filled[:, features])
        return filled

    def _means(self, proximity: Any, features: np.ndarray) -> np.ndarray:
        # Counted from the median, values on a large offset keep their precision. An infinity would swamp any mean.
        centres = np.nan_to_num(self.starts[features], posinf=0, neginf=0)
        vectors = np.zeros((proximity.shape[1], 2, len(features)))
        with np.errstate(all="ignore"):
            offsets = self.values[:, features] - centres
            counts = np.isfinite(offsets)
            vectors[: len(offsets), 0], vectors[: len(offsets), 1] = np.where(counts, offsets, 0), counts
            sums, weights = np.split(proximity @ vectors.reshape(len(vectors), -1), 2, axis=1)
            means = centres + sums / weights
        # Between 0 and 1, as for booleans, the rounded mean is the vote.
        return np.where(self.is_binary[features], means.round() + 0.0, means)
