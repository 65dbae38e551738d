"""A sweep's measures against one parameter."""

import math
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._tuning.sweep import MEASURES, Sweep, setting_text
from ._canvas import (
    COLOURS,
    DIGIT,
    LITERAL,
    add_legend,
    axes_or_new,
    legend_width,
    light_frame,
    name_ticks,
    plain_number,
    require,
    shorten,
    shorten_all,
    size_in_points,
)

MOST_TICKS = 20
LONGEST_TITLE = 56
# In points: the font of the values, and about what the labels to the left of a panel take.
FONT, LEFT_LABELS = 10, 85


def sweep(result: Sweep, parameter: str | None = None, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
    """Score, variance, nodes and time against a parameter, with a line for each setting of the other parameters.

    The parameter's values are evenly spaced. The score's bars reach one standard deviation to each side.

    Numbers come first, in ascending order. More than 30 lines are refused.

    Parameters
    ----------
    result : Sweep
        From `gpuforest.sweep`.
    parameter : str, optional
        By default the one with the most values.
    ax : Axes, optional
    measure : {"score", "variance", "nodes", "seconds"}, optional
        Draw only this one. By default all four are panels inside the axes, and are its `child_axes`.

    Returns
    -------
    Axes
    """
    require(result, Sweep, "plot.sweep takes the result of gpuforest.sweep")
    if measure not in (None, *MEASURES):
        raise ValueError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
    texts = {name: [setting_text(value) for value in result[name]] for name in result.parameters}
    if parameter is None:
        parameter = max(texts, key=lambda name: len(set(texts[name])), default=None)
    if parameter not in texts:
        raise ValueError(f"parameter must be one of the sweep's, {result.parameters}, not {parameter!r}.")
    along = texts.pop(parameter)
    ticks = _in_order(dict(zip(along, result[parameter], strict=True)))
    places = np.array([ticks.index(text) for text in along])
    others = {name: shorten_all(column, 22) for name, column in texts.items() if len(set(column)) > 1}
    lines: dict[tuple[str, ...], list[int]] = {}
    for index in range(len(along)):
        lines.setdefault(tuple(column[index] for column in others.values()), []).append(index)
    if len(lines) > len(COLOURS):
        raise ValueError(
            f"The parameters other than {parameter} make {len(lines)} lines, and a chart holds {len(COLOURS)}. "
            "Use pandas.DataFrame(result) to chart a part."
        )
    names = [", ".join(key) for key in lines if key]

    ax = axes_or_new(ax, 6 + legend_width(names), 4 if measure else 7.5)
    panels = {measure: ax} if measure else dict(zip(MEASURES, _stack(ax, len(MEASURES)), strict=True))
    for name, panel in panels.items():
        _draw(panel, result, name, places, list(lines.values()))
        panel.set_xlim(-0.5, len(ticks) - 0.5)
    panel.set_xlabel(shorten(parameter, LONGEST_TITLE), **LITERAL)
    ax.set_title(shorten(result.scored_by, LONGEST_TITLE), fontsize="medium", **LITERAL)
    if names:
        handles = [Line2D([], [], color=colour, marker="o", markersize=4) for colour in COLOURS[: len(names)]]
        add_legend(ax, handles, names, ",\n".join(map(shorten, others)))
    _name_values(panel, shorten_all(ticks, 24), _width_left(ax, 72 * legend_width(names)))
    return ax


def _width_left(ax: Axes, legend: float) -> float:
    """In points, once the charts beside this one, which may not be drawn yet, have taken as much for their labels."""
    width = size_in_points(ax)[0]
    if cell := ax.get_subplotspec():
        share = len(cell.colspan) / cell.get_gridspec().ncols
        width = min(width, max(share * ax.figure.bbox.width * 72 / ax.figure.dpi - LEFT_LABELS - legend, width / 3))
    return width


def _name_values(panel: Axes, values: list[str], width: float) -> None:
    """Level if they fit, else slanted, else upright and perhaps not all."""
    most = int(np.clip(width / (1.2 * FONT), 1, MOST_TICKS))
    pitch = width / len(values) * math.ceil(len(values) / most)
    style: dict[str, Any] = {}
    if pitch < (max(map(len, values)) + 1) * DIGIT * FONT:
        style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if pitch > 2 * FONT else {"rotation": 90}
    name_ticks(panel.xaxis, values, most, fontsize=FONT, **style)


def _in_order(values: dict[str, object]) -> list[str]:
    """Numbers ascending, then the rest as in the grid. So a `max_depth` of None comes last."""
    return sorted(values, key=lambda text: float(value) if isinstance(value := values[text], Real) else np.inf)


def _stack(ax: Axes, count: int) -> list[Axes]:
    """Panels above each other. No label lies between two of them, so they fit in axes of any size."""
    ax.set_axis_off()
    panels: list[Axes] = []
    for below in reversed(range(count)):
        panel = ax.inset_axes((0, below / count, 1, 0.86 / count), sharex=panels[0] if panels else None)
        panel.tick_params(labelbottom=not below)
        panels.append(panel)
    return panels


def _draw(ax: Axes, result: Sweep, measure: str, places: np.ndarray, lines: list[list[int]]) -> None:
    # Lines are set a little apart, so that their bars and equal values do not cover each other.
    shifts = (np.arange(len(lines)) - (len(lines) - 1) / 2) * min(0.04, 0.4 / len(lines))
    for line, shift, colour in zip(lines, shifts, COLOURS, strict=False):
        rows = np.array(line)[np.argsort(places[line], kind="stable")]
        x, y = places[rows] + shift, result[measure][rows]
        ax.plot(x, y, color=colour, marker="o", markersize=4, linewidth=1.2, clip_on=False, in_layout=False)
        if measure == "score":
            spread = np.sqrt(result["variance"][rows])
            ax.vlines(x, y - spread, y + spread, color=colour, linewidth=1)
    if np.isnan(result[measure]).all():
        ax.text(0.5, 0.5, "not measured", color="0.4", ha="center", va="center", transform=ax.transAxes)
        ax.set_yticks([])
    elif measure != "score":
        ax.set_ylim(0, 1.1 * np.nanmax(result[measure]) or 1)
    ax.yaxis.set_major_formatter(lambda value, _: plain_number(value, 6))
    ax.set_ylabel(measure)
    light_frame(ax, "y")
