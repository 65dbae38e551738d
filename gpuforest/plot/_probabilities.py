"""Charts of how well probabilities rank and fit the true classes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._display import format_number
from ..metrics import ClassificationReport
from ..metrics._ranking import NEGATIVES, POSITIVES, PROBABILITY, THRESHOLD, bins_of, curve_of
from ._canvas import COLOURS, GREY, add_legend, axes_or_new, legend_width, light_frame, require, shorten_all

MOST_CLASSES = 10


def roc(report: Any, ax: Axes | None = None, *, label: Any = None) -> Axes:
    """The share of a class's rows that each threshold finds, against the share of other rows that it lets through.

    Parameters
    ----------
    report : ClassificationReport, or a dict of them by name
        Made from probabilities, as those of `evaluate` and `oob_report_` are.
    ax : Axes, optional
    label : label, optional
        The positive class. By default the second of two, or else a line for each of the ten largest.

    Returns
    -------
    Axes
    """

    def points(curve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(invalid="ignore"):
            return np.append(0, curve[NEGATIVES] / curve[NEGATIVES, -1]), np.append(0, _recall(curve))

    ax = _draw_classes(_named(report, "roc"), ax, label, points, "auc", "AUC")
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", zorder=1)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return ax


def precision_recall(report: Any, ax: Axes | None = None, *, label: Any = None) -> Axes:
    """The precision at each threshold, against the recall.

    Parameters
    ----------
    report : ClassificationReport, or a dict of them by name
        Made from probabilities, as those of `evaluate` and `oob_report_` are.
    ax : Axes, optional
    label : label, optional
        The positive class. By default the second of two, or else a line for each of the ten largest.

    Returns
    -------
    Axes
    """

    def points(curve: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        precision = curve[POSITIVES] / (curve[POSITIVES] + curve[NEGATIVES])
        return np.append(0, _recall(curve)), np.append(precision[0], precision)

    ax = _draw_classes(_named(report, "precision_recall"), ax, label, points, "average_precision", "AP", "steps-pre")
    ax.set(xlabel="recall", ylabel="precision")
    return ax


def calibration(report: Any, ax: Axes | None = None, *, label: Any = None) -> Axes:
    """How often a class was the true one, against its predicted probability, in ten bins. The diagonal is right.

    A dot's area grows with the rows in its bin.

    Parameters
    ----------
    report : ClassificationReport, or a dict of them by name
        Made from probabilities, as those of `evaluate` and `oob_report_` are.
    ax : Axes, optional
    label : label, optional
        The positive class. By default the second of two, or else all classes together.

    Returns
    -------
    Axes
    """
    named = _named(report, "calibration")
    chosen = [each._positive_classes(label) for each in named.values()]
    names = [
        _join(name, each.labels[places[0]] if len(places) == 1 else "all classes")
        for (name, each), places in zip(named.items(), chosen, strict=True)
    ]
    ax, lines = _square(ax, names := shorten_all(names)), []
    for number, (each, places) in enumerate(zip(named.values(), chosen, strict=True)):
        predicted, observed, rows = _bins([curve_of(each._ranked(), place) for place in places])
        colour = COLOURS[number % len(COLOURS)]
        lines += ax.plot(predicted, observed, color=colour)
        ax.scatter(predicted, observed, 10 + 150 * rows / rows.sum(), color=colour, clip_on=False, zorder=3)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle="--", zorder=1)
    ax.set(xlabel="predicted probability", ylabel="observed share")
    add_legend(ax, lines, names)
    return ax


def _named(report: Any, chart: str) -> Mapping[Any, ClassificationReport]:
    named = report if isinstance(report, Mapping) and report else {None: report}
    for each in named.values():
        require(each, ClassificationReport, f"plot.{chart} takes a ClassificationReport, such as forest.oob_report_")
        if not hasattr(each, "auc"):
            raise ValueError(f"plot.{chart} needs a report that was made from probabilities, and this one was not.")
    return named


def _join(name: Any, label: Any) -> str:
    return str(label) if name is None else f"{name}: {label}"


def _square(ax: Axes | None, names: list[str]) -> Axes:
    ax = axes_or_new(ax, 4.4 + legend_width(names), 4.2)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    light_frame(ax, "both")
    return ax


def _recall(curve: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return curve[POSITIVES] / curve[POSITIVES, -1]


def _draw_classes(
    named: Mapping[Any, ClassificationReport],
    ax: Axes | None,
    label: Any,
    points: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    measure: str,
    title: str,
    style: str = "default",
) -> Axes:
    curves, names, areas = [], [], []
    for name, report in named.items():
        ranking: Any = report._ranked()
        places = report._positive_classes(label)
        for place in np.sort(places[np.argsort(-report.support[places], kind="stable")[:MOST_CLASSES]]):
            curves.append(points(curve_of(ranking, place)))
            names.append(_join(name, report.labels[place]))
            areas.append(format_number(ranking[measure][place]))
    names = [f"{name} ({title} {area})" for name, area in zip(shorten_all(names), areas, strict=True)]
    ax = _square(ax, names)
    lines = [ax.plot(*curve, color=COLOURS[i % len(COLOURS)], drawstyle=style)[0] for i, curve in enumerate(curves)]
    add_legend(ax, lines, names)
    return ax


def _bins(curves: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean probability, the share of positives and the rows in each bin that has any."""
    steps = np.concatenate([np.diff(curve, prepend=0) for curve in curves], axis=1)
    bins = bins_of(np.concatenate([curve[THRESHOLD] for curve in curves]))
    positives, negatives, probability = (np.bincount(bins, steps[part]) for part in (POSITIVES, NEGATIVES, PROBABILITY))
    rows = positives + negatives
    return probability[rows > 0] / rows[rows > 0], positives[rows > 0] / rows[rows > 0], rows[rows > 0]
