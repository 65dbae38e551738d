"""Out-of-bag predictions, their score, and the error after each tree."""

import warnings
from dataclasses import replace

import numpy as np
from scipy.sparse import issparse

from gpuforest_kernels.arrays import OutOfBag

from .._model import ClassLabels, FittedForest, OobResults, ReportSummary, TargetRange
from .._model.targets import squared_in_user_units
from ..metrics._counting import count_pairs
from ..metrics._ranking import Ranking, leading_classes, measure_ranking
from ..metrics._regression import R2, measure_errors
from .accumulators import OobAccumulator
from .calibrating import calibrate
from .growing import VOTED_SHARE
from .oob_scoring import score_out_of_bag
from .parameters import FitParameters
from .problem import Problem
from .vote_blocks import Votes, dense_copy, join_rows


def with_out_of_bag(
    fitted: FittedForest, problem: Problem, accumulator: OobAccumulator, parameters: FitParameters, whole: list[Votes]
) -> FittedForest:
    """The forest with its out-of-bag results, and calibrated on them if that was asked for.

    `whole` has the mean votes of all trees for every row, if the problem leaves some rows out.
    """
    targets = fitted.targets
    losses = accumulator.add(fitted.model, range(fitted.n_trees))
    blocks, n_votes = _means(accumulator.totals())
    voted = n_votes > 0
    warn_of_unvoted(voted, "rows", 1 if parameters.oob_error_goal is None else VOTED_SHARE)
    with np.errstate(invalid="ignore"):
        curve = squared_in_user_units(losses[:, 0] / losses[:, 1], targets)
    means = _in_row_order(blocks, voted, problem.keep, whole, fitted.is_classifier)
    if isinstance(targets, TargetRange):
        means = targets.in_user_units(means, np)
    counted = np.flatnonzero(voted) if problem.keep is None else np.flatnonzero(problem.keep)[voted]
    truth, votes, rankings = problem.targets.T[voted], means if len(counted) == problem.n_rows else means[counted], None
    if isinstance(targets, TargetRange):
        with np.errstate(over="ignore"):
            truth, guess = np.ldexp(truth, targets.exponent), votes.copy()
        errors = measure_errors(np.ascontiguousarray(truth.T), np.ascontiguousarray(guess.T))
        summary = ReportSummary(len(truth), errors)
    else:
        truth = truth - fitted.trees.class_start[:-1]
        if parameters.calibrate:
            weights = np.ones(len(truth)) if problem.sample_weight is None else problem.sample_weight[voted]
            targets, votes = _calibrated(fitted, targets, votes, truth, weights, parameters.hard)
        guess, summary, rankings = summarise_classes(targets, votes, truth)
    if not voted.any():
        score = float("nan")
    elif isinstance(parameters.oob_score, bool | np.bool_):
        score = float(((truth == guess).all(axis=1) if targets.classes else summary.values[:, R2]).mean())
    else:
        score = score_out_of_bag(parameters.oob_score, targets, truth, guess, votes)
    return replace(fitted, targets=targets, oob=OobResults(score, means, curve, summary, rankings))


def _calibrated(
    fitted: FittedForest, targets: ClassLabels, votes: Votes, truth: np.ndarray, weights: np.ndarray, hard: bool
) -> tuple[ClassLabels, np.ndarray]:
    """The labels with their calibrations, and the probabilities that these make of the votes."""
    if not len(truth):
        raise ValueError("calibrate needs rows that some tree left out, and every tree drew every row.")
    probabilities, seed = dense_copy(votes), fitted.bootstraps[0].seed
    calibrations = [
        calibrate(probabilities[:, start:end], true, weights, fitted.n_trees, seed, hard)
        for (start, end), true in zip(targets.spans, truth.T, strict=True)
    ]
    return replace(targets, calibrations=calibrations), probabilities


def warn_of_unvoted(voted: np.ndarray, unit: str, due: float = 1) -> None:
    """For a function that is two calls below an estimator's `fit`."""
    if voted.sum() < due * len(voted):
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {len(voted) - voted.sum():,} of the {len(voted):,} "
            f"{unit}. They are NaN, and left out of oob_score_. More trees would cover them.",
            stacklevel=5,
        )


def summarise_classes(
    targets: ClassLabels, shares: Votes, truth: np.ndarray
) -> tuple[np.ndarray, ReportSummary, list[Ranking] | None]:
    """The predicted classes, and what `oob_report_` needs. Classes are (rows, outputs), numbered within each output."""
    guess, rankings, starts = np.empty(truth.shape, np.intp), [], np.array(targets.spans)[:, 0]
    for output, (start, end) in enumerate(targets.spans if len(truth) else []):
        own = shares if len(starts) == 1 else shares[:, start:end]
        guess[:, output] = leading_classes(own)
        rankings.append(measure_ranking(own, np.arange(end - start), end - start, truth[:, output]))
    cells = count_pairs((truth + starts).ravel(), (guess + starts).ravel(), shares.shape[1], None)
    return guess, ReportSummary(len(truth), np.column_stack(cells).astype(np.int32)), rankings or None


def _in_row_order(
    blocks: list[Votes], voted: np.ndarray, keep: np.ndarray | None, whole: list[Votes], may_be_sparse: bool
) -> Votes:
    """The means of all rows, from `blocks` for the kept ones and from `whole` for the others."""
    places = np.arange(len(voted)) if keep is None else np.flatnonzero(keep)
    unvoted = places[~voted]
    if keep is not None:
        blocks += _chosen_rows(whole, ~keep)
        places = np.append(places, np.flatnonzero(~keep))
    means = join_rows(blocks, places, may_be_sparse)
    if not issparse(means):
        means[unvoted] = np.nan
    return means


def _means(results: list[OutOfBag]) -> tuple[list[Votes], np.ndarray]:
    """The totals turned into means in place, which are zero for a row with no vote, and each row's number of votes."""
    for totals, n_votes, _ in results:
        if issparse(totals):
            totals.data /= n_votes.repeat(np.diff(totals.indptr))
        else:
            totals /= np.maximum(n_votes, 1)[:, None]
    return [result.totals for result in results], np.concatenate([result.n_votes for result in results])


def _chosen_rows(blocks: list[Votes], chosen: np.ndarray) -> list[Votes]:
    masks = np.split(chosen, np.cumsum([block.shape[0] for block in blocks[:-1]], dtype=np.intp))
    return [block[np.flatnonzero(mask)] for block, mask in zip(blocks, masks, strict=True)]
