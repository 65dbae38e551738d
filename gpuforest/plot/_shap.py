"""Charts of SHAP values: of many rows, and of one."""

import numbers
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.stats import rankdata
from sklearn.utils import check_scalar

from .._analysis.explain import Explanation
from .._analysis.explain.explanation import format_cell
from ._canvas import (
    LITERAL,
    axes_or_new,
    find_output,
    inches_for,
    light_frame,
    name_ticks,
    plain_number,
    require,
    shorten,
    shorten_all,
)

MOST_FEATURES = 100
MOST_DOTS = 2000
SWARM_BINS = 100
SCALE = colormaps["coolwarm"].with_extremes(bad="0.45")


def shap_summary(explanation: Explanation, ax: Axes | None = None, *, top: int = 15, output: Any = None) -> Axes:
    """A dot for each row's SHAP value of each leading feature, coloured by the rank of the feature's value.

    Text and missing values are grey. Of more than 2,000 rows, that many evenly spaced ones are drawn.

    Parameters
    ----------
    explanation : Explanation
        From a forest's `explain`.
    ax : Axes, optional
    top : int, default=15
        The most features to show, up to 100.
    output : optional
        One of the explanation's `output_names`, such as a class. By default it is the last.

    Returns
    -------
    Axes
    """
    _check(explanation, "shap_summary", top)
    column = find_output(explanation.output_names, output, len(explanation.output_names) - 1)
    values = explanation._by_output()[0][:, :, column]
    shown = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:top]
    rows = np.linspace(0, len(values) - 1, min(len(values), MOST_DOTS)).astype(np.intp)
    names, dots = shorten_all(explanation.feature_names[shown]), values[np.ix_(rows, shown)].T

    ax = axes_or_new(ax, 6 + inches_for(names), 1.4 + 0.36 * len(names))
    bins = np.digitize(dots, np.linspace(dots.min(), dots.max(), SWARM_BINS))
    heights = np.arange(len(shown))[:, None] + list(map(_swarm, bins))
    colours = np.concatenate([_ranks(explanation.data[rows, feature]) for feature in shown])
    ax.scatter(dots.ravel(), heights.ravel(), s=9, color=SCALE(colours), linewidths=0, rasterized=True)
    ax.figure.colorbar(ScalarMappable(cmap=SCALE), ax=ax, aspect=40, label="feature's value").set_ticks(
        [0, 1], labels=["low", "high"]
    )
    ax.axvline(0, color="black", linewidth=0.8)
    _name_axes(ax, names, f"SHAP value{_of_output(explanation, column)}")
    if len(shown) < values.shape[1]:
        ax.set_ylabel(f"top {len(shown)} of {values.shape[1]:,}")
    return ax


def shap_row(
    explanation: Explanation, row: int = 0, ax: Axes | None = None, *, top: int = 10, output: Any = None
) -> Axes:
    """The steps from the base value to one row's prediction, with the largest at the top.

    Parameters
    ----------
    explanation : Explanation
        From a forest's `explain`.
    row : int, default=0
        The row's place in the explanation.
    ax : Axes, optional
    top : int, default=10
        The most features to show, up to 100. The others share one bar.
    output : optional
        One of the explanation's `output_names`. By default it is the one with the highest prediction for this row.

    Returns
    -------
    Axes
    """
    _check(explanation, "shap_row", top)
    check_scalar(row, "row", numbers.Integral, min_val=-len(explanation), max_val=len(explanation) - 1)
    values, bases = (each[row] for each in explanation._by_output())
    column = find_output(explanation.output_names, output, int(np.argmax(bases + values.sum(axis=0))))
    values, base = values[:, column], bases[column]
    ranked = np.argsort(-np.abs(values), kind="stable")
    shown, others = ranked[:top], ranked[top:]
    pairs = zip(shorten_all(explanation.feature_names[shown]), explanation.data[row, shown], strict=True)
    names, steps = [f"{name} = {shorten(format_cell(cell))}" for name, cell in pairs], values[shown]
    if len(others):
        names.append(f"{len(others):,} other feature{'s' * (len(others) > 1)}")
        steps = np.append(steps, values[others].sum())
    ends = base + np.cumsum(steps[::-1])[::-1]

    ax = axes_or_new(ax, 5.5 + inches_for(names), 1.5 + 0.32 * len(names))
    ax.use_sticky_edges = False
    ax.barh(range(len(names)), steps, left=ends - steps, color=SCALE(np.where(steps > 0, 0.92, 0.08)))
    for place, (step, end) in enumerate(zip(steps, ends, strict=True)):
        text, edge = f"{'+' * int(step > 0)}{plain_number(step, 3)}", max(end, end - step)
        ax.annotate(text, (edge, place), (3, 0), textcoords="offset points", va="center", fontsize="small")
    ax.axvline(base, color="black", linewidth=0.8, linestyle=":", zorder=0)
    ax.axvline(ends[0], color="black", linewidth=0.8, zorder=0)
    ax.margins(x=0.15)
    # A large offset, such as a year's, would use up the digits.
    digits = 4 + int(np.log10(np.clip(abs(base) / (np.abs(steps).sum() or np.inf), 1, 1e11)))
    title = f"from the base value {plain_number(base, digits)} to {plain_number(ends[0], digits)}"
    ax.set_title(title, fontsize="medium")
    _name_axes(ax, names, f"{explanation.quantity}{_of_output(explanation, column)}")
    return ax


def _check(explanation: Explanation, chart: str, top: int) -> None:
    require(explanation, Explanation, f"plot.{chart} takes the result of forest.explain(X)")
    check_scalar(top, "top", numbers.Integral, min_val=1, max_val=MOST_FEATURES)
    if not len(explanation):
        raise ValueError("The explanation has no rows.")


def _of_output(explanation: Explanation, column: int) -> str:
    return f" for {shorten(explanation.output_names[column])}" if explanation.values.ndim == 3 else ""


def _name_axes(ax: Axes, names: list[str], label: str) -> None:
    name_ticks(ax.yaxis, names, len(names), fontsize=9)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.set_xlabel(label, **LITERAL)
    ax.locator_params("x", nbins=6)
    light_frame(ax, "x")


def _swarm(bins: np.ndarray) -> np.ndarray:
    """Offsets that stack the dots of a bin alternately above and below the line."""
    places = rankdata(bins, "ordinal") - rankdata(bins, "min")
    return (places + 1) // 2 * (-1.0) ** places * 0.8 / max(places.max() + 1, 8)


def _ranks(cells: np.ndarray) -> np.ndarray:
    """From 0 to 1, or NaN for text and missing values."""
    ranks, has_order = np.full(len(cells), np.nan), [cell == cell and not isinstance(cell, str) for cell in cells]
    if any(has_order):
        found = rankdata(np.unique(cells[has_order], return_inverse=True)[1])
        ranks[has_order] = (found - found.min()) / np.ptp(found) if np.ptp(found) else 0.5
    return ranks
