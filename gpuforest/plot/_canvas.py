"""What the charts share: a figure, colours, and labels that stay text."""

import reprlib
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from .. import _display

# For every text that comes from the user. Otherwise "$5 to $10" would be typeset as a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
LONGEST_LABEL = 36
LEGEND_ROWS = 15
# The width of a digit, as a share of the font's size.
DIGIT = 0.64

_PAIRS, _SHADES = (colormaps[name](np.arange(20)) for name in ("tab20", "tab20b"))
# Strong colours first, so that a few classes get those that are easiest to tell apart.
COLOURS = np.vstack([_PAIRS[::2], _SHADES[::4], _PAIRS[1:15:2], _PAIRS[17::2], _SHADES[2::4], (0, 0, 0, 1)])
# For what has no colour of its own.
GREY = (0.78, 0.78, 0.78, 1.0)


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    """`ax`, or the axes of a new figure of so many inches."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    require(ax, Axes, "ax must be one Matplotlib Axes")
    return ax


def require(value: Any, kind: Any, message: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{message}, not {type(value).__name__}.")


def find_output(names: np.ndarray, output: Any, default: int) -> int:
    """The place of a class or output among a result's `output_names`."""
    if output is None:
        return default
    if output not in (listed := names.tolist()):
        raise ValueError(f"output must be one of {reprlib.repr(listed)}, not {output!r}.")
    return listed.index(output)


def size_in_points(ax: Axes) -> np.ndarray:
    """The room that the figure's layout leaves the axes, given the labels that they have so far."""
    figure = ax.figure.figure  # past any subfigure
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    return np.array(ax.bbox.size) * 72 / figure.dpi


def shorten_all(labels: Iterable[Any], longest: int = LONGEST_LABEL) -> list[str]:
    """One line each. Labels that differ still do."""
    texts = _display.shorten_all(labels, longest, "…")
    return ["".join(letter if letter.isprintable() else " " for letter in text) for text in texts]


def shorten(label: Any, longest: int = LONGEST_LABEL) -> str:
    return shorten_all([label], longest)[0]


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def plain_number(value: float, digits: int) -> str:
    """Rounded to so many significant digits, with an exponent only if it is tiny or huge."""
    text = f"{value:.{digits}g}"
    return f"{Decimal(text):,f}" if 1e-6 <= abs(value) < 1e10 else text


def inches_for(labels: Iterable[str]) -> float:
    """About the width of the longest label."""
    return 0.075 * max(map(len, labels), default=0)


def name_ticks(axis: Axis, labels: Sequence[str], most: int, **style: Any) -> None:
    """Label the positions 0, 1, 2 and so on, or every so many of them if there are more than `most`."""
    step = -(-len(labels) // most)
    axis.set_ticks(range(0, len(labels), step), labels[::step], **LITERAL, **style)


def legend_width(labels: Sequence[str]) -> float:
    return -(-len(labels) // LEGEND_ROWS) * (0.6 + inches_for(labels))


def add_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], title: str = "") -> None:
    """To the right of the axes, where it covers nothing."""
    legend = ax.legend(
        handles,
        [" "] * len(labels),  # Matplotlib 3.9 would drop a label that starts with an underscore
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(labels) // LEGEND_ROWS),
        title=title,
        alignment="left",
        fontsize="small",
        title_fontsize="small",
        frameon=False,
    )
    for text, label in zip([legend.get_title(), *legend.get_texts()], [title, *labels], strict=True):
        text.set(text=label, **LITERAL)


def light_frame(ax: Axes, grid: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis=grid, alpha=0.3)
    ax.set_axisbelow(True)
