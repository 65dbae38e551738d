"""Learning a `Calibration` from out-of-bag votes.

The map's logarithm is linear in its parameters, so their log loss is convex. A prior holds them near the map that
changes nothing, which is what a small table gets.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from .._model.calibration import HIGHEST_POWER, LOWEST_LOG_FACTOR, LOWEST_OFFSET, Calibration, PowerMap, set_errors
from .._model.coverage import coverage_table, in_effective_rows

# The second offset is this much of one tree's vote. It gives a class with no vote its probability.
UNVOTED = 0.3
HIGHEST_OFFSET = 0.1
# The parameters are the three powers; the powers of a class's frequency, and of that over its mean share of the votes;
# and a logarithm for each class. The fifth undoes class weights and a balanced bootstrap.
N_POWERS, N_SHARED = 3, 5
PRIOR_MEANS = (0.0, 1.0, 0.0, 0.0, 1.0)
# One over the prior's variances. They were chosen on tables of 30 to 30,000 rows and 2 to 200 classes.
PRIOR_PRECISIONS, CLASS_PRECISION = (32.0, 8.0, 8.0, 4.0, 4.0), 25.0
# More votes for a class always make it likelier.
BOUNDS = [(0.0, HIGHEST_POWER), (0.01, HIGHEST_POWER), (0.0, HIGHEST_POWER), (-4.0, 4.0), (-4.0, 4.0)]
# So few parameters are settled by a sample: this share of the non-zero votes, within these bounds, and at least this
# many rows of each class.
SAMPLED_SHARE, SAMPLED_CELLS, FEWEST_CLASS_ROWS = 0.25, (1 << 14, 1 << 17), 50


class Cells(NamedTuple):
    """The shares that are not zero, and those of the true classes, row by row."""

    rows: np.ndarray
    classes: np.ndarray
    terms: np.ndarray  # (4, cells): what each of the first four parameters adds to the cell, over a share of zero


def calibrate(
    shares: np.ndarray, true: np.ndarray, weights: np.ndarray, n_trees: int, seed: int, hard: bool
) -> Calibration:
    """The calibration of one output, from the rows that have a vote. It turns their `shares` into probabilities."""
    offsets = np.array([LOWEST_OFFSET, max(UNVOTED / n_trees, LOWEST_OFFSET), HIGHEST_OFFSET])
    rows, scaled = _sample(true, in_effective_rows(weights), int(np.count_nonzero(shares)), seed)
    powers, log_factors = _most_probable(shares[rows], true[rows], scaled, offsets)
    calibration = Calibration(
        offsets=offsets, powers=powers, log_factors=log_factors, set_errors=np.zeros(0), hard=hard
    )
    PowerMap(calibration).apply(shares, np)
    pairs = np.array([shares[np.arange(len(true)), true], shares.max(axis=1)]).T
    calibration["set_errors"] = coverage_table(set_errors(pairs, np)[:, 0], weights)
    return calibration


def _sample(true: np.ndarray, weights: np.ndarray, n_cells: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Enough rows, and weights that make up for the others. Large classes are thinned most, and heavy rows least."""
    totals, share = np.bincount(true, weights), np.clip(SAMPLED_SHARE * n_cells, *SAMPLED_CELLS) / n_cells
    quota = max(share * len(true) / np.count_nonzero(totals), FEWEST_CLASS_ROWS)
    chances = np.ones(len(true)) if share >= 1 else np.minimum(quota * weights / totals[true], 1)
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(true)) < chances)
    scaled = weights[rows] / chances[rows]
    return rows, scaled * (totals[true[rows]] / np.bincount(true[rows], scaled)[true[rows]])


def _cells(
    shares: np.ndarray, true: np.ndarray, offsets: np.ndarray, own_terms: np.ndarray
) -> tuple[Cells, np.ndarray]:
    """Also returns the cell of each row's true class."""
    listed = shares > 0
    listed[np.arange(len(true)), true] = True
    rows, classes = listed.nonzero()
    own, terms = np.flatnonzero(classes == true[rows]), np.zeros((N_POWERS + 1, len(rows)))
    terms[:N_POWERS], terms[N_POWERS, own] = np.log1p(shares[rows, classes] / offsets[:, None]), own_terms
    return Cells(rows, classes, terms), own


def _most_probable(
    shares: np.ndarray, true: np.ndarray, weights: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The powers and the classes' log factors."""
    n_rows, n_classes = shares.shape
    support = np.bincount(true, weights, n_classes)
    class_terms = np.log([support + 1, (support + 1) / ((shares * weights[:, None]).sum(axis=0) + 1)])
    class_terms -= class_terms.max(axis=1, keepdims=True)
    # A row's votes come from trees that never saw it, so its class's frequency must not count it either. Otherwise a
    # small table's frequencies would seem to tell more than its votes.
    cells, own = _cells(shares, true, offsets, np.log1p(-np.minimum(weights, 1) / (support[true] + 1)))
    observed = (cells.terms[:, own] * weights).sum(axis=1)
    means = np.append(PRIOR_MEANS, np.zeros(n_classes))
    precisions = np.append(PRIOR_PRECISIONS, np.full(n_classes, CLASS_PRECISION))

    def log_factors(parameters: np.ndarray) -> np.ndarray:
        logarithms = parameters[N_POWERS:N_SHARED] @ class_terms + parameters[N_SHARED:]
        return np.maximum(logarithms - logarithms.max(), LOWEST_LOG_FACTOR)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = log_factors(parameters)
        factors = np.exp(logarithms)
        at_zero = factors.take(cells.classes)
        odds = at_zero * np.exp(np.einsum("p,pc->c", parameters[: N_POWERS + 1], cells.terms))
        sums = factors.sum() + np.bincount(cells.rows, odds - at_zero, n_rows)
        loss = (weights * np.log(sums)).sum() - observed @ parameters[: N_POWERS + 1] - support @ logarithms
        scales = weights / sums
        by_cell = scales.take(cells.rows)
        by_class = factors * scales.sum() + np.bincount(cells.classes, (odds - at_zero) * by_cell, n_classes) - support
        gradient = np.concatenate([np.zeros(N_POWERS), class_terms @ by_class, by_class])
        gradient[: N_POWERS + 1] += np.einsum("pc,c->p", cells.terms, odds * by_cell) - observed
        pull = precisions * (parameters - means)
        return loss + pull @ (parameters - means) / 2, gradient + pull

    # The search is quickest in units of about each parameter's standard error.
    units = 1 / np.sqrt(precisions + np.append(np.full(N_SHARED, weights.sum() / 10), support / 10))

    def in_units(point: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = loss_and_gradient(point * units)
        return loss, gradient * units

    bounds = np.array(BOUNDS + [(-np.inf, np.inf)] * n_classes) / units[:, None]
    found = minimize(in_units, means / units, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x
    return np.minimum(found * units, HIGHEST_POWER)[:N_POWERS], log_factors(found * units)
