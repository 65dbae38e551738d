"""Out-of-bag error against the number of trees."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import is_regressor

from .._tuning.trials import last_step
from ._canvas import add_legend, axes_or_new, legend_width, light_frame, shorten_all


def oob_curve(forest: Any, ax: Axes | None = None) -> Axes:
    """The out-of-bag error after each tree.

    Parameters
    ----------
    forest : fitted forest or pipeline, or a dict of them by name
        Fitted with `oob_score` or `oob_error_goal`. A dict gives a line for each, and a legend.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    named = forest if isinstance(forest, Mapping) else {}
    forests = [last_step(each) for each in named.values() or [forest]]
    for each in forests:
        if not hasattr(each, "oob_error_curve_"):
            raise ValueError(f"This {type(each).__name__} has no oob_error_curve_. Fit a forest with oob_score=True.")
    if len(set(map(is_regressor, forests))) > 1:
        raise ValueError("The errors of classifiers and regressors have different units. Chart them apart.")
    names = shorten_all(named)

    ax = axes_or_new(ax, 6 + legend_width(names), 3.8)
    lines = [
        ax.plot(np.arange(1, len(curve) + 1), curve, marker="o", markersize=4, markevery=[-1])[0]
        for curve in (each.oob_error_curve_ for each in forests)
    ]
    # The limits must stay automatic, for lines that are added later.
    ax.update_datalim([(1, 0)])
    lines[0].sticky_edges.y.append(0)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    ax.set(xlabel="trees", ylabel=f"out-of-bag {'mean squared error' if is_regressor(forests[0]) else 'error rate'}")
    light_frame(ax, "y")
    if names:
        add_legend(ax, lines, names)
    return ax
