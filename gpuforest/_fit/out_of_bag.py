"""Out-of-bag predictions, their score, and the error after each tree."""

import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gpuforest_kernels.tables import Model, OutOfBag

from .._predict.predicting import in_user_units
from ..metrics._counting import count_pairs
from ..metrics._regression import R2, measure_errors

if TYPE_CHECKING:
    from .growing import Job
    from .problem import Problem

# What `oob_report_` needs in place of y: the number of rows that had a vote, and a summary of them. A classifier's is
# int32 (cells, 3): the true class, predicted class and count of each filled cell of the confusion matrix, ascending,
# with classes numbered through all outputs. A regressor's is what `measure_errors` gives.
FOR_REPORT = ("_oob_rows", "_oob_summary")
OUT_OF_BAG = ("oob_score_", "oob_error_curve_", "oob_decision_function_", "oob_prediction_", *FOR_REPORT)


class Ballot(Protocol):
    """Collects the votes of a forest's trees, in their order, for the rows that each left out."""

    def add(self, model: Model, numbers: range) -> np.ndarray:
        """float64 (trees, 2): after each of these trees, the summed loss and the number of rows with a vote."""

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's summed votes, and their number."""


def no_votes(xp: ModuleType, n_rows: int, width: int) -> OutOfBag:
    return OutOfBag(xp.zeros((n_rows, width)), xp.zeros(n_rows, np.int32), xp.zeros(n_rows))


class LocalBallot:
    def __init__(self, job: "Job", hard: bool) -> None:
        self._job, self._hard = job, hard
        self._running = no_votes(job.place.back_end.xp, job.sampling.n_rows, job.growth.n_channels)

    def add(self, model: Model, numbers: range) -> np.ndarray:
        job = self._job
        return job.place.back_end.vote_out_of_bag(
            *(model, job.values, job.dtype, self._hard, job.targets, job.sampling),
            *(job.growth.seed, numbers, self._running, job.n_threads),
        )

    def totals(self) -> tuple[np.ndarray, np.ndarray]:
        to_host = self._job.place.back_end.to_host
        return to_host(self._running.totals), to_host(self._running.n_votes)


def out_of_bag_attributes(
    state: dict[str, Any], problem: "Problem", ballot: Ballot, scorer: Any, whole: np.ndarray | None, due: float
) -> dict[str, Any]:
    """`whole` has the mean votes of all trees for every row, if the problem leaves some rows out.

    It warns if less than the share `due` of the rows has a vote.
    """
    trees, keep, exponent = state["_model"].trees, problem.keep, state["_target_exponent"]
    losses = ballot.add(state["_model"], range(trees.n_trees))
    totals, n_votes = ballot.totals()
    voted = n_votes > 0
    if voted.sum() < due * len(voted):
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {len(voted) - voted.sum():,} of the {len(voted):,} "
            "rows. They are NaN, and left out of oob_score_. More trees would cover them.",
            stacklevel=4,
        )
    with np.errstate(invalid="ignore"):
        means, curve = np.divide(totals, n_votes[:, None], out=totals), losses[:, 0] / losses[:, 1]
    truth = problem.targets.T[voted]
    if keep is None or whole is None:
        whole = means
    else:
        whole[keep] = means

    if trees.n_classes:
        starts = trees.class_start[:-1]
        guess = np.stack([part.argmax(axis=1) for part in np.split(means, starts[1:], axis=1)], 1)[voted]
        cells = count_pairs(truth.ravel(), (guess + starts).ravel(), trees.n_classes, None)
        truth, summary = truth - starts, np.column_stack(cells).astype(np.int32)
        attributes = {"oob_decision_function_": _by_output(whole, trees.class_start)}
    else:
        guess = in_user_units(state, means[voted], np)
        with np.errstate(over="ignore"):
            truth, curve = np.ldexp(truth, exponent), np.ldexp(curve, 2 * exponent)
        summary = measure_errors(np.ascontiguousarray(truth.T), np.ascontiguousarray(guess.T))
        attributes = {"oob_prediction_": _flat_if_single(in_user_units(state, whole, np))}
    if not voted.any():
        score = float("nan")
    elif callable(scorer):
        score = scorer(_flat_if_single(truth), _flat_if_single(guess))
    else:
        score = float(((truth == guess).all(axis=1) if trees.n_classes else summary[:, R2]).mean())
    return {
        **attributes,
        "oob_score_": score,
        "oob_error_curve_": curve,
        "_oob_rows": len(truth),
        "_oob_summary": summary,
    }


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
