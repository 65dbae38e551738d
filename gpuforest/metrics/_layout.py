"""A classification report as tables that stay readable with many classes and long labels."""

from typing import Any, Protocol

import numpy as np

from .._display import Table, format_number, shorten_all
from ._counting import Cells

MOST_CLASSES = 40
MOST_MISTAKES = 10
# In characters. The 26 letters fit, with counts of three digits.
WIDEST_MATRIX = 150
# Beyond this, columns are headed by numbers if those are narrower than the labels.
COMFORTABLE_WIDTH = 100
CORNER = "true \\ predicted"


class Counted(Protocol):
    """What the tables show of a `ClassificationReport`."""

    labels: np.ndarray
    support: np.ndarray
    total: float
    accuracy: float
    _cells: Cells
    _lists_all: bool

    @property
    def confusion(self) -> np.ndarray: ...


def classification_tables(
    report: Counted, scores: dict[str, Any], averages: dict[str, dict[str, Any]], measures: list[list[str]]
) -> list[Table]:
    """`scores` has a column of ratios under each heading, and each of `averages` a number. `measures` are more rows."""
    counted = "rows" if isinstance(report.total, int) else "weight"
    rate = f"{report.accuracy:.2%}" if report.total else format_number(report.accuracy)
    overall = Table(
        [],
        [["recognition rate", rate], *measures, [counted, _count(report.total)]],
        note="" if report._lists_all else "These and the ratios above include rows of classes that are not listed.",
    )
    return [_matrix(report) or _mistakes(report, counted), _classes(report, scores, averages), overall]


def _count(value: Any) -> str:
    return f"{value:,.0f}" if value < 1e15 and (value >= 1000 or value == int(value)) else f"{value:.4g}"


def _width(table: Table) -> int:
    return max(map(len, table.text().splitlines()))


def _matrix(report: Counted) -> Table | None:
    if len(report.labels) > MOST_CLASSES:
        return None
    counts = [list(map(_count, row)) for row in report.confusion.tolist()]

    def headed(columns: list[str], rows: list[str]) -> Table:
        return Table([CORNER, *columns], ([name, *row] for name, row in zip(rows, counts, strict=True)), "Confusion")

    names = shorten_all(report.labels)
    table = headed(names, names)
    if _width(table) > COMFORTABLE_WIDTH:
        marks = [f"#{number + 1}" for number in range(len(names))]
        table = min(table, headed(marks, [" ".join(pair) for pair in zip(marks, names, strict=True)]), key=_width)
    return table if _width(table) <= WIDEST_MATRIX else None


def _mistakes(report: Counted, counted: str) -> Table:
    true, predicted, counts = report._cells
    wrong = np.flatnonzero(true != predicted)
    worst = wrong[np.argsort(-counts[wrong], kind="stable")[:MOST_MISTAKES]]
    names = shorten_all(report.labels[np.concatenate([true[worst], predicted[worst]])])
    return Table(
        ["true", "predicted", counted],
        ([names[i], names[len(worst) + i], _count(counts[cell])] for i, cell in enumerate(worst)),
        "Commonest mistakes" if len(worst) else "No mistakes",
        f"The confusion matrix of {len(report.labels):,} classes is too wide to print.",
    )


def _classes(report: Counted, scores: dict[str, Any], averages: dict[str, dict[str, Any]]) -> Table:
    shown = np.sort(np.argsort(-report.support, kind="stable")[:MOST_CLASSES])
    rows = [
        [name, *(format_number(column[i]) for column in scores.values()), _count(report.support[i])]
        for i, name in zip(shown, shorten_all(report.labels[shown]), strict=True)
    ]
    rows += [[name, *map(format_number, means.values()), ""] for name, means in averages.items()]
    note = f"The {len(shown)} largest of {len(report.labels):,} classes. The averages and to_dict() cover them all."
    return Table(["class", *scores, "support"], rows, note=note if len(shown) < len(report.labels) else "")
