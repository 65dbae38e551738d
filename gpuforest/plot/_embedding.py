"""Rows as points in the plane."""

from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._inputs import to_host
from ._canvas import COLOURS, GREY, add_legend, axes_or_new, legend_width, shorten_all

# Of more points than this, only one is drawn in each cell of a grid that has CELLS cells a side.
MOST_POINTS = 50_000
CELLS = 300


def embedding(points: Any, labels: Any = None, ax: Axes | None = None) -> Axes:
    """A scatter plot of the first two components of an embedding.

    Points are drawn in a fixed random order, so no class covers the others. Of more than 50,000, those that would be
    hidden under another are left out.

    Parameters
    ----------
    points : array-like of shape (n_samples, n_components)
        From `Proximity.embedding`.
    labels : array-like of shape (n_samples,), optional
        Classes or clusters, which get a legend. Numbers with more than 30 values get a colour bar. Of more than 30
        other labels, the rarest share one colour.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    points = _read_points(points)
    shown = _visible_rows(points)
    names: list[str] = []
    style: dict[str, Any] = {}
    if labels is not None:
        labels = to_host(labels)
        if labels.shape != (len(points),):
            raise ValueError(f"labels must have shape ({len(points)},), one for each point, not {labels.shape}.")
        if labels.dtype == object:
            # Numbers must sort as numbers. Other objects may not sort together, such as strings and None.
            labels = np.array(labels.tolist()) if all(isinstance(each, Real) for each in labels) else labels.astype(str)
        values, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if labels.dtype.kind in "iuf" and len(values) > len(COLOURS):
            finite = values[np.isfinite(values)]
            style = {"c": labels[shown], "vmin": finite[0], "vmax": finite[-1], "plotnonfinite": True}
            style["cmap"] = colormaps["viridis"].with_extremes(bad=GREY)
        else:
            names, key, places = _key(values, counts)
            style = {"c": key[places[codes[shown]]]}

    ax = axes_or_new(ax, 5.6 + legend_width(names) + ("cmap" in style), 5)
    area = np.clip(12_000 / len(points), 2, 24)
    dots = ax.scatter(points[shown, 0], points[shown, 1], s=area, linewidths=0, rasterized=len(shown) > 5_000, **style)
    ax.set(xlabel="component 1", ylabel="component 2")
    ax.set_aspect("equal", adjustable="datalim")
    if names:
        add_legend(ax, [Line2D([], [], color=colour, marker="o", linestyle="") for colour in key], names)
    elif style:
        ax.figure.colorbar(dots, ax=ax)
    return ax


def _read_points(points: Any) -> np.ndarray:
    points = to_host(points)
    if points.ndim != 2 or points.shape[1] < 2 or not len(points):
        raise ValueError(
            f"points must have a row for each point and at least two columns, not shape {points.shape}. "
            "Proximity(forest, X).embedding() gives them."
        )
    points = points[:, :2].astype(np.float64, copy=False)
    if not np.isfinite(points).all():
        raise ValueError("points has missing or infinite values.")
    return points


def _visible_rows(points: np.ndarray) -> np.ndarray:
    """The rows to draw, from the bottom to the top. Unlike a sample, they include every outlier."""
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) <= MOST_POINTS:
        return order
    offsets = points - points.min(axis=0)
    across, up = (offsets / (offsets.max() or 1) * (CELLS - 1)).astype(np.intp).T
    topmost = np.full(CELLS * CELLS, -1)
    np.maximum.at(topmost, (across * CELLS + up)[order], np.arange(len(order)))
    return order[np.sort(topmost[topmost >= 0])]


def _key(values: np.ndarray, counts: np.ndarray) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The legend's names and colours, and the place of each value among them."""
    if len(values) <= len(COLOURS):
        return shorten_all(values, 28), COLOURS[: len(values)], np.arange(len(values))
    common = np.sort(np.argsort(-counts, kind="stable")[: len(COLOURS) - 1])
    places = np.full(len(values), len(common))
    places[common] = np.arange(len(common))
    names = [*shorten_all(values[common], 28), f"{len(values) - len(common):,} others"]
    return names, np.vstack([COLOURS[:-1], GREY]), places
