"""Out-of-bag predictions, their score, and the error after each tree."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuforest_kernels.tables import OutOfBag

from ._predicting import in_user_units

if TYPE_CHECKING:
    from ._fitting import Job

OUT_OF_BAG = ("oob_score_", "oob_error_curve_", "oob_decision_function_", "oob_prediction_")


def out_of_bag_attributes(
    state: dict[str, Any], job: "Job", hard: bool, scorer: Any, keep: np.ndarray | None, whole: np.ndarray | None
) -> dict[str, Any]:
    """`whole` has the mean votes of all trees for every row, if `keep` leaves some rows out of the job."""
    trees = state["_model"].trees
    totals, n_votes, losses = _vote(state, job, hard)
    voted = n_votes > 0
    if not voted.all():
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {len(voted) - voted.sum():,} of the {len(voted):,} "
            "rows. They are NaN, and left out of oob_score_. More trees would cover them.",
            stacklevel=4,
        )
    with np.errstate(invalid="ignore"):
        means, curve = np.divide(totals, n_votes[:, None], out=totals), losses[:, 0] / losses[:, 1]
    truth = job.targets.T[voted]
    if keep is None or whole is None:
        whole = means
    else:
        whole[keep] = means

    if trees.n_classes:
        truth = truth - trees.class_start[:-1]
        guess = np.stack([part.argmax(axis=1) for part in np.split(means, trees.class_start[1:-1], axis=1)], 1)[voted]
        attributes = {"oob_decision_function_": _by_output(whole, trees.class_start), "oob_error_curve_": curve}
        default_score = _accuracy
    else:
        guess = in_user_units(state, means[voted], np)
        with np.errstate(over="ignore"):
            truth, curve = np.ldexp(truth, job.target_exponent), np.ldexp(curve, 2 * job.target_exponent)
        attributes = {"oob_prediction_": _flat_if_single(in_user_units(state, whole, np)), "oob_error_curve_": curve}
        default_score = _r2
    if not voted.any():
        return {**attributes, "oob_score_": float("nan")}
    if callable(scorer):
        return {**attributes, "oob_score_": scorer(_flat_if_single(truth), _flat_if_single(guess))}
    return {**attributes, "oob_score_": default_score(truth, guess)}


def _vote(state: dict[str, Any], job: "Job", hard: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's summed votes and their number, and after each tree the summed loss and the rows with a vote."""
    back_end, model, n_rows = job.place.back_end, state["_model"], job.sampling.n_rows
    xp, trees = back_end.xp, model.trees
    running = OutOfBag(
        xp.zeros((n_rows, trees.n_classes or trees.n_outputs)), xp.zeros(n_rows, np.int32), xp.zeros(n_rows)
    )
    losses = back_end.vote_out_of_bag(
        *(model, job.values, job.dtype, hard, job.targets, job.sampling),
        *(job.growth.seed, range(trees.n_trees), running, job.n_threads),
    )
    return back_end.to_host(running.totals), back_end.to_host(running.n_votes), back_end.to_host(losses)


def _flat_if_single(columns: np.ndarray) -> np.ndarray:
    return columns[:, 0] if columns.shape[1] == 1 else columns


def _by_output(shares: np.ndarray, class_start: np.ndarray) -> np.ndarray:
    """Several outputs go on a third axis, as in scikit-learn. One with fewer classes is padded with zeros."""
    if len(class_start) == 2:
        return shares
    stacked = np.zeros((len(shares), np.diff(class_start).max(), len(class_start) - 1))
    for output, part in enumerate(np.split(shares, class_start[1:-1], axis=1)):
        stacked[:, : part.shape[1], output] = part
    stacked[np.isnan(shares[:, 0])] = np.nan
    return stacked


def _accuracy(truth: np.ndarray, guess: np.ndarray) -> float:
    return float((truth == guess).all(axis=1).mean())


def _r2(truth: np.ndarray, guess: np.ndarray) -> float:
    """As scikit-learn's, but on values brought below 1, whose squares neither overflow nor vanish."""
    exponents = np.frexp(np.maximum(np.abs(truth), np.abs(guess)).max(axis=0))[1]
    truth, guess = np.ldexp(truth, -exponents), np.ldexp(guess, -exponents)
    errors, spreads = np.square(truth - guess).mean(axis=0), (truth - truth[0]).var(axis=0)
    unexplained = np.divide(errors, spreads, out=(errors > 0).astype(float), where=spreads > 0)
    return float(1 - unexplained.mean())
