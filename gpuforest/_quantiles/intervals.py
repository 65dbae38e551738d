"""Intervals: a row's quantiles, stretched about its median by as much as covers the out-of-bag rows.

A forest's own quantiles are too narrow where leaves hold too few neighbours, and too wide where they mix unlike rows.
Stretching by a factor, and not by an amount, keeps intervals narrow where the noise is low. Intervals nest, too.
"""

from types import ModuleType

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import spans

from .._execution import Execution
from .._inputs import InputTable
from .._model.coverage import coverage_table, error_at
from .._model.quantile_forest import QuantileForest, Stretches
from .predicting import Question, bag_bits, bits_at, chunk_rows, find_quantiles

# Out of bag a row has about a third of the trees. These quantiles, centred, spread as widely with those as with all.
BASE = Question(np.array([0.1, 0.5, 0.9]), centred=True)
# A row's lower and upper arm are noisy, and can be zero. Each takes this share from the other, and both get a margin.
BORROWED = 0.075
# The margin is a share of a short arm: the one at this quantile. On skewed targets, a share of the mean arm would dwarf
# most arms, and intervals of one width miss the rows with large targets.
SHORT_ARM, MARGIN_SHARE = 0.1, 0.25
# With fewer trees than this, out-of-bag arms are mostly noise, and the margin takes over from them.
FEW_TREES = 20
LEAST_MARGIN = 2.0**-60
# So many rows settle a coverage to about a third of a percent.
ENOUGH_ROWS = 10_000


def _arms(quantiles: Array) -> tuple[Array, Array, Array]:
    """The medians, and how far below and above them an interval reaches before its margin and its stretch."""
    medians = quantiles[:, 1]
    below, above = medians - quantiles[:, 0], quantiles[:, 2] - medians
    borrowed = BORROWED * (above - below)
    return medians, below + borrowed, above - borrowed


def _margin(arms: np.ndarray, n_trees: int) -> float:
    short = np.quantile(arms[arms > 0], SHORT_ARM) if arms.any() else 0.0
    return float(np.clip(short * (MARGIN_SHARE + (FEW_TREES / n_trees) ** 2), LEAST_MARGIN, 1))


def find_stretches(
    fitted: QuantileForest, execution: Execution, table: InputTable, y: np.ndarray, weights: np.ndarray
) -> list[Stretches] | None:
    """From all the rows of the forest's one bootstrap, and `y` as (outputs, rows). None if no row was left out."""
    rows = np.flatnonzero(weights)
    if len(rows) > ENOUGH_ROWS:
        rows = np.sort(np.random.default_rng(fitted.bootstraps[0].seed).choice(rows, ENOUGH_ROWS, replace=False))
    bits, parts = bag_bits(fitted, execution), []
    for first, end in spans(len(rows), chunk_rows(fitted, execution, BASE)):
        chosen = np.zeros(len(weights), bool)
        chosen[rows[first:end]] = True
        matrix, in_bag = fitted.schema.convert(table.cells(chosen)), bits_at(bits, rows[first:end], execution.xp)
        parts.append(execution.back_end.to_host(find_quantiles(fitted, execution, matrix, BASE, in_bag)))
    quantiles = np.concatenate(parts)
    if not (voted := ~np.isnan(quantiles[:, 0, 0])).any():
        return None
    (medians, below, above), rows = _arms(quantiles[voted]), rows[voted]
    errors = np.ldexp(y.T[rows], -fitted.targets.exponent) - medians
    margins = np.array([_margin(arms, fitted.n_trees) for arms in (below + above).T / 2])
    # Rounding must not leave a target just outside the interval that was stretched to reach it.
    stretches = np.maximum(-errors / (below + margins), errors / (above + margins)) * (1 + 1e-12)
    return [
        Stretches(margin=float(margin), table=coverage_table(own, weights[rows]))
        for margin, own in zip(margins, stretches.T, strict=True)
    ]


def interval_question(fitted: QuantileForest, coverage: float) -> Question:
    if fitted.stretches is None:
        raise ValueError(
            "predict_interval needs out-of-bag errors, and this forest has none. Fit it with bootstrap=True, and in "
            "a warm start on the same rows and weights each time."
        )
    margins = np.array([each["margin"] for each in fitted.stretches])
    stretches = np.array([error_at(each["table"], coverage) for each in fitted.stretches])

    def stretched(quantiles: Array, xp: ModuleType) -> Array:
        (medians, below, above), margin, stretch = _arms(quantiles), xp.asarray(margins), xp.asarray(stretches)
        return xp.stack([medians - stretch * (below + margin), medians + stretch * (above + margin)], axis=1)

    return BASE._replace(finish=stretched)
