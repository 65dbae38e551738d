"""The confusion matrix as a heat map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import PercentFormatter

from ..metrics import ClassificationReport
from ._canvas import DIGIT, axes_or_new, inches_for, name_ticks, percent, require, shorten_all, size_in_points

MOST_CLASSES, MOST_LABELS = 2_000, 40
SMALLEST_FONT = 4


def confusion(report: ClassificationReport, ax: Axes | None = None, *, normalize: bool = False) -> Axes:
    """The confusion matrix, with true classes in rows. A cell's colour is its share of its row.

    Colours follow a square-root scale, so that rare mistakes show. Over 40 classes, only some are labelled and no
    numbers are written. Over 2,000 classes are refused.

    Parameters
    ----------
    report : ClassificationReport
        From a classifier's `evaluate` or `oob_report_`. For several outputs, pass one of the list.
    ax : Axes, optional
    normalize : bool, default=False
        Write those shares in the cells, instead of counts. Empty cells stay blank, and so do all if they are tiny.

    Returns
    -------
    Axes
    """
    require(report, ClassificationReport, "plot.confusion takes one ClassificationReport, such as forest.oob_report_")
    if len(report.labels) > MOST_CLASSES:
        raise ValueError(f"A chart holds {MOST_CLASSES:,} classes, and this report has {len(report.labels):,}.")
    counts, labels = report.confusion, shorten_all(report.labels, 24)
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)

    side = np.clip(0.32 * len(labels), 3, 9) + inches_for(labels)
    ax = axes_or_new(ax, side + 1.5, side + 0.5)
    # On a linear scale the mistakes of a good classifier would all be white. A fixed aspect would upset the layout.
    image = ax.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto", interpolation="none")
    ax.figure.colorbar(image, ax=ax, aspect=35, pad=0.02, format=PercentFormatter(1), label="share of the true class")
    ax.set(xlabel="predicted class", ylabel="true class")

    pitch = size_in_points(ax).min() / min(len(labels), MOST_LABELS)
    font = min(9, 0.65 * pitch)
    crowded = max(map(len, labels)) * DIGIT * font > 0.9 * pitch
    slant = {"rotation": 55, "ha": "right", "va": "center", "rotation_mode": "anchor"} if crowded else {}
    name_ticks(ax.xaxis, labels, MOST_LABELS, fontsize=font, **slant)
    name_ticks(ax.yaxis, labels, MOST_LABELS, fontsize=font)
    if len(labels) <= MOST_LABELS:
        _write_cells(ax, counts, shares, normalize)
    return ax


def _write_cells(ax: Axes, counts: np.ndarray, shares: np.ndarray, normalize: bool) -> None:
    cells = list(zip(*np.nonzero(counts), strict=True))
    texts = [percent(shares[at]) if normalize else _count_text(counts[at]) for at in cells]
    # A percent sign is half as wide again as a digit.
    widest = DIGIT * max([2, *map(len, texts)]) + 0.5 * normalize
    font = min(10, *(0.85 * size_in_points(ax) / len(counts) / (widest, 1)))
    if font >= SMALLEST_FONT:
        for (row, column), text in zip(cells, texts, strict=True):
            colour = "white" if shares[row, column] > 0.4 else "black"
            ax.text(column, row, text, color=colour, fontsize=font, ha="center", va="center", in_layout=False)


def _count_text(count: float) -> str:
    """With sample weights a count can be any positive number."""
    return f"{count:.0f}" if 100 <= count < 1e9 else f"{count:.3g}"
