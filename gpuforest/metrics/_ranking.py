"""How well probabilities rank and fit the true classes. Each class is held against all the others."""

from collections.abc import Iterator
from numbers import Real
from types import ModuleType
from typing import Any, TypedDict

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.sparse import issparse

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.jit.threads import spans

from .._inputs import to_host

# The columns of `Ranking.points`: a threshold, and sums over the rows whose probability is at least that.
THRESHOLD, POSITIVES, NEGATIVES, PROBABILITY = range(4)
# A longer curve is thinned to about this many points, besides those of its convex hull.
CURVE_POINTS = 128
# The calibration chart puts probabilities in this many bins of equal width.
N_BINS = 10
# As in scikit-learn, the log loss takes no probability as nearer than this to 0 or 1.
EPSILON = np.finfo(float).eps
# Sparse shares are expanded this many at a time.
DENSE_CELLS = 1 << 20


class Ranking(TypedDict):
    """What a report keeps of the probabilities. Its size does not grow with the rows."""

    auc: np.ndarray  # float64 (classes,)
    average_precision: np.ndarray  # float64 (classes,)
    log_loss: float
    brier: float
    points: np.ndarray  # float64 (points, 4): each class's curve, from its highest threshold to its lowest
    starts: np.ndarray  # int64 (classes + 1,)


def measure_ranking(
    shares: Any, places: np.ndarray, n_classes: int, true: Array, weights: Array | None = None, xp: ModuleType = np
) -> Ranking:
    """`shares` has a row for each entry of `true`, and is an array of `xp` or a CSR array.

    Its columns are the classes at `places`, and any other class has the probability 0.
    """
    weights = None if weights is None else weights / weights.max()
    measures, curves = np.empty((n_classes, 4)), [np.empty((0, 4))] * n_classes
    for place, tally, squares in _tallies(shares, places, n_classes, true, weights, xp):
        measures[place], curves[place] = _measure_class(tally, squares)
    auc, precision, logarithms, errors = measures.T.copy()
    total = len(true) if weights is None else float(weights.sum())
    return Ranking(
        auc=auc,
        average_precision=precision,
        log_loss=float(-logarithms.sum() / total),
        # With two classes both have the same errors, and the usual score counts them once.
        brier=float(errors.sum() / total / (2 if n_classes == 2 else 1)),
        points=np.concatenate(curves),
        starts=np.cumsum([0, *map(len, curves)], dtype=np.int64),
    )


def leading_classes(shares: Any) -> Array:
    """Each row's column with the largest share, the first of equals."""
    if not issparse(shares):
        return shares.argmax(axis=1)
    blocks = spans(shares.shape[0], DENSE_CELLS // shares.shape[1])
    return np.concatenate([shares[first:end].toarray().argmax(axis=1) for first, end in blocks])


def curve_of(ranking: Ranking, place: int) -> np.ndarray:
    """The columns of one class's points."""
    return ranking["points"][ranking["starts"][place] : ranking["starts"][place + 1]].T


def best_threshold(curve: np.ndarray, beta: float) -> float:
    """An F-score is highest at a corner of the ROC curve's convex hull, and every curve keeps those."""
    of_true, of_predicted = f_weights(beta)
    if not (positives := curve[POSITIVES, -1]):
        return np.nan
    scores = curve[POSITIVES] / (of_true * positives + of_predicted * (curve[POSITIVES] + curve[NEGATIVES]))
    return float(curve[THRESHOLD, scores.argmax()])


def checked_beta(beta: Any) -> float:
    if not (isinstance(beta, Real) and float(beta) >= 0):
        raise ValueError(f"beta must be a number of at least 0, not {beta!r}.")
    return float(beta)


def f_weights(beta: float) -> tuple[float, float]:
    """What the true and the predicted rows of a class count for in the denominator of its F-score."""
    beta = checked_beta(beta)
    return (beta * beta, 1.0) if beta <= 1 else (1.0, 1 / beta / beta)


def _tallies(
    shares: Any, places: np.ndarray, n_classes: int, true: Array, weights: Array | None, xp: ModuleType
) -> Iterator[tuple[int, np.ndarray, float]]:
    """Each class, and what `_tally` gives for it."""
    support = to_host(xp.bincount(true, weights, n_classes))
    total, columns = support.sum(), shares.tocsc() if issparse(shares) else shares
    for place in np.setdiff1d(np.arange(n_classes), places):
        yield place, np.array([[0.0], [support[place]], [total - support[place]], [0.0]]), 0.0
    for column, place in enumerate(places.tolist()):
        if not issparse(columns):
            yield place, *_tally(xp.ascontiguousarray(columns[:, column]), true == place, weights, xp)
            continue
        stored = slice(*columns.indptr[column : column + 2])
        rows = columns.indices[stored]
        tally, squares = _tally(
            columns.data[stored], true[rows] == place, None if weights is None else weights[rows], np
        )
        if len(rows) < len(true):
            at_zero = np.array([support[place], total - support[place]]) - tally[[POSITIVES, NEGATIVES]].sum(axis=1)
            tally = np.column_stack([tally, [0.0, *np.maximum(at_zero, 0), 0.0]])
        yield place, tally, squares


def _tally(scores: Array, is_positive: Array, weights: Array | None, xp: ModuleType) -> tuple[np.ndarray, float]:
    """The steps of a class's curve, whose running sums are its points; and the sum of the squared scores.

    A step is a score that some positive has, or a run of negatives between two such scores, within one bin.
    """
    if weights is None:  # Two plain sorts take much less time than finding the order.
        scores, own = xp.sort(scores), xp.sort(scores[is_positive])
    else:
        order = xp.argsort(scores)
        scores, is_positive, weights = scores[order], is_positive[order], weights[order]
        own = scores[is_positive]
    marks = xp.concatenate([xp.unique(own), xp.arange(N_BINS) / N_BINS])
    cuts = xp.unique(xp.concatenate([xp.searchsorted(scores, marks, side) for side in ("left", "right")]))
    cuts = cuts[cuts < len(scores)]
    bounds, weighted = xp.concatenate([cuts, xp.full(1, len(scores))]), scores if weights is None else scores * weights

    def by_step(values: Array) -> Array:
        return xp.diff(xp.concatenate([xp.zeros(1), xp.cumsum(values)])[bounds])

    if weights is None:
        positives = xp.diff(xp.concatenate([xp.searchsorted(own, scores[cuts]), xp.full(1, len(own))]))
        negatives = xp.diff(bounds) - positives
    else:
        positives, negatives = by_step(weights * is_positive), by_step(weights * ~is_positive)
    tally = to_host(xp.stack([scores[cuts], positives, negatives, by_step(weighted)]))[:, ::-1]
    return tally, float((weighted * scores).sum())


def _measure_class(tally: np.ndarray, squares: float) -> tuple[Any, np.ndarray]:
    """The AUC, the average precision, the sums behind the log loss and the Brier score; and the curve's points."""
    tally = tally[:, tally[POSITIVES] + tally[NEGATIVES] > 0]
    thresholds, positives, negatives, _ = tally
    points = np.vstack([thresholds, tally[POSITIVES:].cumsum(axis=1)])
    hits, false_alarms = points[POSITIVES], points[NEGATIVES]
    with np.errstate(invalid="ignore"):
        auc = 1 - (positives * (false_alarms - negatives / 2)).sum() / (hits[-1] * false_alarms[-1])
        precision = (positives * hits / (hits + false_alarms)).sum() / hits[-1]
    logarithms = (positives * np.log(np.clip(thresholds, EPSILON, 1 - EPSILON))).sum()
    errors = max(squares + (positives * (1 - 2 * thresholds)).sum(), 0.0)
    points = points if len(hits) <= CURVE_POINTS else points[:, _kept_points(points, positives, negatives)]
    return (auc, precision, logarithms, errors), points.T


def _kept_points(points: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Points at even distances along the ROC curve, the corners of its convex hull, and the last in each bin."""
    rows, counts = positives + negatives, points[[POSITIVES, NEGATIVES]]
    distances = (counts / np.maximum(counts[:, -1:], np.finfo(float).tiny)).mean(axis=0)
    kept: Any = np.diff([bins_of(points[THRESHOLD]), np.floor(distances * CURVE_POINTS)], append=-1).any(axis=0)
    kept[isotonic_regression(positives / rows, weights=rows, increasing=False).blocks[1:] - 1] = kept[0] = True
    return kept


def bins_of(thresholds: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.arange(1, N_BINS) / N_BINS, thresholds, "right")
