"""Out-of-bag predictions, their score, and the error after each tree."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy.sparse import csr_array, issparse

from gpuforest_kernels.arrays import Model, OutOfBag, Trees
from gpuforest_kernels.jit.threads import in_threads

from .._inputs import Matrix
from .._predict.predicting import in_user_units
from ..metrics._counting import count_pairs
from ..metrics._regression import R2, measure_errors
from .vote_blocks import Votes, join_rows, no_votes, vote_in_blocks

if TYPE_CHECKING:
    from .growing import Job
    from .problem import Problem

# What `oob_report_` needs in place of y: the number of rows that had a vote, and a summary of them. A classifier's is
# int32 (cells, 3): the true class, predicted class and count of each filled cell of the confusion matrix, ascending,
# with classes numbered through all outputs. A regressor's is what `measure_errors` gives.
FOR_REPORT = ("_oob_rows", "_oob_summary")
# If most of `oob_decision_function_` is zero, `_oob_shares` is stored in its place: the float64 shares, their int32
# classes and the int64 start of each row, as in a CSR matrix. A row with no vote has no entry.
PREDICTIONS = ("oob_decision_function_", "_oob_shares", "oob_prediction_")
OUT_OF_BAG = ("oob_score_", "oob_error_curve_", *PREDICTIONS, *FOR_REPORT)
# With up to this many classes, the votes of all rows take no more memory than a few trees do.
FEW_CLASSES = 64


class Ballot(Protocol):
    """Collects the votes of a forest's trees, in their order, for the rows that each left out."""

    def add(self, model: Model, numbers: range) -> np.ndarray:
        """float64 (trees, 2): after each of these trees, the summed loss and the number of rows with a vote."""

    def totals(self) -> list[OutOfBag]:
        """The results on the host, for each block of rows. Its totals are `Votes`."""


def local_ballot(job: "Job", hard: bool) -> Ballot:
    return (WholeBallot if job.growth.n_channels <= FEW_CLASSES else BlockBallot)(job, hard)


class WholeBallot:
    """The votes of all rows stay on the device."""

    def __init__(self, job: "Job", hard: bool) -> None:
        self._job, self._hard = job, hard
        self._running = no_votes(job.place.back_end.xp, job.sampling.n_rows, job.growth.n_channels)

    def add(self, model: Model, numbers: range) -> np.ndarray:
        job, back_end = self._job, self._job.place.back_end
        bags = partial(back_end.bags, job.sampling, job.growth.seed)
        return back_end.vote_out_of_bag(
            model, job.values, job.dtype, self._hard, job.targets, bags, numbers, self._running, job.n_threads
        )

    def totals(self) -> list[OutOfBag]:
        return [OutOfBag._make(map(self._job.place.back_end.to_host, self._running))]


class BlockBallot:
    """The device holds the votes of a block of rows at a time."""

    def __init__(self, job: "Job", hard: bool) -> None:
        self._job, self._hard, self._blocks = job, hard, list[OutOfBag]()

    def add(self, model: Model, numbers: range) -> np.ndarray:
        job, matrix = self._job, Matrix(self._job.values, self._job.dtype, None)
        in_bag = np.stack(list(in_threads(self._bag_bits, numbers, job.n_threads if job.place.gpu is None else 1)))
        self._blocks, losses = vote_in_blocks(
            job.place, [model], matrix, job.targets, self._hard, in_bag, 0, self._blocks, job.n_threads
        )
        return losses

    def totals(self) -> list[OutOfBag]:
        blocks, self._blocks = self._blocks, []
        return blocks

    def _bag_bits(self, tree: int) -> np.ndarray:
        job, back_end = self._job, self._job.place.back_end
        bag = back_end.bags(job.sampling, job.growth.seed, range(tree, tree + 1))[0]
        return np.packbits(back_end.to_host(bag > 0), bitorder="little")


def out_of_bag_attributes(
    state: dict[str, Any], problem: "Problem", ballot: Ballot, scorer: Any, whole: list[Votes], due: float
) -> dict[str, Any]:
    """`whole` has the mean votes of all trees for every row, if the problem leaves some rows out.

    It warns if less than the share `due` of the rows has a vote.
    """
    trees, exponent = state["_model"].trees, state["_target_exponent"]
    losses = ballot.add(state["_model"], range(trees.n_trees))
    blocks, n_votes = _means(ballot.totals())
    voted = n_votes > 0
    if voted.sum() < due * len(voted):
        warnings.warn(
            f"Some inputs do not have OOB scores: every tree drew {len(voted) - voted.sum():,} of the {len(voted):,} "
            "rows. They are NaN, and left out of oob_score_. More trees would cover them.",
            stacklevel=4,
        )
    with np.errstate(invalid="ignore"):
        curve = losses[:, 0] / losses[:, 1]
    truth = problem.targets.T[voted]
    guess = np.concatenate([_winners(block, trees) if trees.n_classes else block for block in blocks])[voted]
    places = np.arange(len(voted)) if problem.keep is None else np.flatnonzero(problem.keep)
    unvoted = places[~voted]
    if problem.keep is not None:
        blocks += _chosen_rows(whole, ~problem.keep)
        places = np.append(places, np.flatnonzero(~problem.keep))
    means = join_rows(blocks, places, trees.n_classes > 0)
    if not issparse(means):
        means[unvoted] = np.nan

    attributes: dict[str, Any]
    if trees.n_classes:
        starts = trees.class_start[:-1]
        cells = count_pairs(truth.ravel(), (guess + starts).ravel(), trees.n_classes, None)
        truth, summary = truth - starts, np.column_stack(cells).astype(np.int32)
        if issparse(means):
            attributes = {"_oob_shares": (means.data, means.indices.astype(np.int32), means.indptr.astype(np.int64))}
        else:
            attributes = {"oob_decision_function_": _by_output(means, trees.class_start)}
    else:
        guess = in_user_units(state, guess, np)
        with np.errstate(over="ignore"):
            truth, curve = np.ldexp(truth, exponent), np.ldexp(curve, 2 * exponent)
        summary = measure_errors(np.ascontiguousarray(truth.T), np.ascontiguousarray(guess.T))
        attributes = {"oob_prediction_": _flat_if_single(in_user_units(state, means, np))}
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


def expand_shares(state: dict[str, Any]) -> np.ndarray:
    """`oob_decision_function_`, from `_oob_shares`."""
    if "_oob_shares" not in state:
        raise AttributeError("This forest has no oob_decision_function_. Fit it with oob_score=True.")
    trees, starts = state["_model"].trees, state["_oob_shares"][2]
    shares = csr_array(state["_oob_shares"], (len(starts) - 1, trees.n_classes)).toarray()
    shares[starts[:-1] == starts[1:]] = np.nan
    return _by_output(shares, trees.class_start)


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
