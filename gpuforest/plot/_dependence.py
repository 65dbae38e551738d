"""Partial dependence as curves, or for two features as a map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from .._analysis.explain import PartialDependence
from .._analysis.explain.explanation import format_cell
from ._canvas import (
    COLOURS,
    LITERAL,
    add_legend,
    axes_or_new,
    find_output,
    legend_width,
    light_frame,
    name_ticks,
    require,
    shorten,
    shorten_all,
)

MOST_CURVES = 100
MOST_TICKS = 30


def partial_dependence(result: PartialDependence, ax: Axes | None = None, *, output: Any = None) -> Axes:
    """The mean prediction along one feature, over thin curves for up to 100 of the rows, or a map for two features.

    Parameters
    ----------
    result : PartialDependence
        From a forest's `partial_dependence`. The rows' own curves are drawn if it has them.
    ax : Axes, optional
    output : optional
        One of the result's `output_names`, such as a class. By default each gets a curve, and a map shows the last.

    Returns
    -------
    Axes
    """
    require(result, PartialDependence, "plot.partial_dependence takes the result of forest.partial_dependence")
    n_outputs = len(result.output_names)
    chosen = find_output(result.output_names, output, n_outputs - 1)
    columns = range(n_outputs) if output is None and len(result.grid) == 1 else [chosen]
    if len(columns) > len(COLOURS):
        raise ValueError(f"{n_outputs:,} curves cannot be told apart. Choose one with output.")
    labels = shorten_all(result.output_names) if len(columns) > 1 else []
    is_plain = labels or result.output_names.tolist() == [0]
    quantity = "mean prediction" + ("" if is_plain else f" for {shorten(result.output_names[chosen])}")

    ax = axes_or_new(ax, 6.4 + legend_width(labels), 4.4)
    across, order, is_named = _lay_out(ax.xaxis, result, 0)
    if len(result.grid) == 2:
        up, second_order, _ = _lay_out(ax.yaxis, result, 1)
        mesh = ax.pcolormesh(across, up, result.average[chosen][np.ix_(order, second_order)].T, shading="nearest")
        ax.figure.colorbar(mesh, ax=ax).set_label(quantity, **LITERAL)
        return ax
    handles = []
    for colour, column in zip(COLOURS, columns, strict=False):
        if result.individual is not None:
            curves = result.individual[column]
            rows = np.linspace(0, len(curves) - 1, min(len(curves), max(MOST_CURVES // len(columns), 1))).astype(int)
            ax.plot(across, curves[rows][:, order].T, color=colour, alpha=0.2, linewidth=0.6)
        style = "o" if is_named else "-o" if len(order) < 10 else "-"
        handles += ax.plot(across, result.average[column][order], style, color=colour, linewidth=2, zorder=3)
    if labels:
        add_legend(ax, handles, labels)
    ax.set_ylabel(quantity, **LITERAL)
    light_frame(ax, "y")
    return ax


def _lay_out(axis: Axis, result: PartialDependence, index: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """Label an axis. Returns ascending places on it, the grid's point at each, and whether each has its own name."""
    grid, name = result.grid[index], shorten(result.feature_names[index])
    if result.is_categorical[index] or grid.dtype.kind not in "iufmM" or not np.isfinite(grid).all():
        labels = shorten_all(map(format_cell, grid), 20)
        is_crowded = index == 0 and sum(map(len, labels)) > 50
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        name_ticks(axis, labels, MOST_TICKS, fontsize=9, **slant)
        axis.set_label_text(name, **LITERAL)
        return np.arange(len(grid)), np.arange(len(grid)), True
    if grid.dtype.kind == "m":
        grid, name = grid / np.timedelta64(1, "s"), f"{name} (seconds)"
    elif grid.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator())
        axis.set_major_formatter(ConciseDateFormatter(locator))
    axis.set_label_text(name, **LITERAL)
    return np.sort(grid), np.argsort(grid), False
