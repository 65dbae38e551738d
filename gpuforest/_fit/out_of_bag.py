"""Out-of-bag predictions, their score, and the error after each tree."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuforest_kernels.arrays import OutOfBag, Trees

from .._model import FittedForest, OobResults, ReportSummary, TargetRange
from .._model.targets import squared_in_user_units
from ..metrics._counting import count_pairs
from ..metrics._regression import R2, measure_errors
from .accumulators import OobAccumulator
from .problem import Problem
from .vote_blocks import Votes, join_rows


def out_of_bag_results(
    fitted: FittedForest, problem: Problem, accumulator: OobAccumulator, scorer: Any, whole: list[Votes], due: float
) -> OobResults:
    """`whole` has the mean votes of all trees for every row, if the problem leaves some rows out.

    It warns if less than the share `due` of the rows has a vote.
    """
    trees, targets = fitted.trees, fitted.targets
    losses = accumulator.add(fitted.model, range(trees.n_trees))
    blocks, n_votes = _means(accumulator.totals())
    voted = n_votes > 0
    warn_of_unvoted(voted, "rows", due)
    with np.errstate(invalid="ignore"):
        curve = squared_in_user_units(losses[:, 0] / losses[:, 1], targets)
    truth = problem.targets.T[voted]
    guess = np.concatenate([_winners(block, trees) if trees.n_classes else block for block in blocks])[voted]
    means = _in_row_order(blocks, voted, problem.keep, whole, fitted.is_classifier)
    if isinstance(targets, TargetRange):
        guess, means = targets.in_user_units(guess, np), targets.in_user_units(means, np)
        with np.errstate(over="ignore"):
            truth = np.ldexp(truth, targets.exponent)
        errors = measure_errors(np.ascontiguousarray(truth.T), np.ascontiguousarray(guess.T))
        summary = ReportSummary(len(truth), errors)
    else:
        starts = trees.class_start[:-1]
        truth, summary = truth - starts, confusion_summary(truth, guess + starts, trees.n_classes)
    if not voted.any():
        score = float("nan")
    elif callable(scorer):
        score = scorer(_flat_if_single(truth), _flat_if_single(guess))
    else:
        score = float(((truth == guess).all(axis=1) if trees.n_classes else summary.values[:, R2]).mean())
    return OobResults(score, means, curve, summary)


def warn_of_unvoted(voted: np.ndarray, unit: str, due: float = 1) -> None:
    """For a function that is two calls below an estimator's `fit`."""
    if voted.sum() < due * len(voted):
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {len(voted) - voted.sum():,} of the {len(voted):,} "
            f"{unit}. They are NaN, and left out of oob_score_. More trees would cover them.",
            stacklevel=5,
        )


def confusion_summary(true: np.ndarray, predicted: np.ndarray, n_classes: int) -> ReportSummary:
    """From a row of classes, numbered through all outputs, for each row that had a vote."""
    cells = count_pairs(true.ravel(), predicted.ravel(), n_classes, None)
    return ReportSummary(len(true), np.column_stack(cells).astype(np.int32))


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


def _winners(means: Votes, trees: Trees) -> np.ndarray:
    """(rows, outputs): the place of the leading class among its output's."""
    parts = np.split(means.toarray() if issparse(means) else means, trees.class_start[1:-1], axis=1)
    return np.stack([part.argmax(axis=1) for part in parts], axis=1)


def _chosen_rows(blocks: list[Votes], chosen: np.ndarray) -> list[Votes]:
    masks = np.split(chosen, np.cumsum([block.shape[0] for block in blocks[:-1]], dtype=np.intp))
    return [block[np.flatnonzero(mask)] for block, mask in zip(blocks, masks, strict=True)]


def _flat_if_single(columns: np.ndarray) -> np.ndarray:
    return columns[:, 0] if columns.shape[1] == 1 else columns
