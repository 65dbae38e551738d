"""A forest's reports: on rows that the user brings, and on its out-of-bag predictions."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from .._display import ByOutput
from ..metrics import ClassificationReport, RegressionReport
from ..metrics._counting import Cells, count_labels
from ..metrics._vectors import as_array, read_weights

if TYPE_CHECKING:
    from .._forest import Forest


def evaluate(forest: "Forest", X: Any, y: Any, sample_weight: Any) -> Any:
    state = forest._state()
    n_outputs, guess = state["n_outputs_"], forest.predict(X)
    weights = read_weights(sample_weight, len(guess))
    if n_outputs == 1:
        columns = [(y, guess)]
    else:
        truth = as_array(y)
        if truth.shape != guess.shape:
            raise ValueError(
                f"Found inconsistent numbers of samples or outputs: y has the shape {truth.shape}, and the predictions "
                f"{guess.shape}."
            )
        columns = list(zip(truth.T, guess.T, strict=True))
    if not forest._classifies:
        return _alone_if_single([RegressionReport.from_values(*pair, weights) for pair in columns])
    # With all the forest's classes, its reports on different rows line up.
    counted = (count_labels(*pair, weights, known) for pair, known in zip(columns, _classes(state), strict=True))
    return _alone_if_single([ClassificationReport(*each) for each in counted])


def oob_report(state: dict[str, Any]) -> Any:
    if "oob_score_" not in state:
        raise AttributeError("This forest has no oob_report_. Fit it with oob_score=True and bootstrap=True.")
    if "_oob_summary" not in state:
        raise AttributeError(
            "This forest has no oob_report_, because an older gpuforest fitted it. Fit it again with oob_score=True. "
            "With warm_start=True and the same data, that keeps its trees."
        )
    summary = state["_oob_summary"]
    if "classes_" not in state:
        return _alone_if_single([RegressionReport(state["_oob_rows"], *measures) for measures in summary.tolist()])
    starts, cells = state["_model"].trees.class_start, summary.astype(np.int64)
    spans, reports = pairwise(np.searchsorted(cells[:, 0], starts)), []
    for labels, start, (first, end) in zip(_classes(state), starts[:-1], spans, strict=True):
        true, predicted, counts = cells[first:end].T
        reports.append(ClassificationReport(labels, Cells(true - start, predicted - start, counts)))
    return _alone_if_single(reports)


def _classes(state: dict[str, Any]) -> list[np.ndarray]:
    return [state["classes_"]] if state["n_outputs_"] == 1 else state["classes_"]


def _alone_if_single(reports: list[Any]) -> Any:
    return reports[0] if len(reports) == 1 else ByOutput(reports)
