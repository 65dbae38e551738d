"""Ranked bars of permutation importance."""

import numbers

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.utils import check_scalar

from .._analysis.oob_importance import Importance
from ._canvas import axes_or_new, inches_for, light_frame, name_ticks, require, shorten_all, size_in_points

MOST_BARS = 200


def importance(result: Importance, ax: Axes | None = None, *, top: int = 20, relative: bool = False) -> Axes:
    """The most important features as bars, with one standard error to each side.

    Parameters
    ----------
    result : Importance
        From a forest's `oob_importance`.
    ax : Axes, optional
    top : int, default=20
        The most features to show, up to 200.
    relative : bool, default=False
        Show each feature's share of all importance, instead of the rise in error.

    Returns
    -------
    Axes
    """
    require(result, Importance, "plot.importance takes the result of forest.oob_importance(X, y)")
    check_scalar(top, "top", numbers.Integral, min_val=1, max_val=MOST_BARS)
    shown = np.lexsort((-result.mean, -result.relative))[:top]
    lengths, errors = result.mean[shown], result.std_error[shown]
    if relative:
        with np.errstate(all="ignore"):
            lengths, errors = result.relative[shown], errors / np.maximum(result.mean, 0).sum()
    elif np.isinf(lengths).any():
        raise ValueError("These importances are too large for a float. Pass relative=True to show their shares.")
    names = shorten_all(result.names[shown])

    ax = axes_or_new(ax, 5 + inches_for(names), 1.1 + 0.22 * len(names))
    errors = np.where(np.isfinite(errors), errors, np.nan)
    ax.barh(range(len(names)), lengths, xerr=errors, error_kw={"elinewidth": 1, "capsize": 2})
    name_ticks(ax.yaxis, names, MOST_BARS, fontsize=min(9, 0.85 * size_in_points(ax)[1] / len(names)))
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    light_frame(ax, "x")
    ax.set_xlabel("share of importance" if relative else "rise in out-of-bag error when shuffled")
    if relative:
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    if len(names) < len(result.names):
        ax.set_ylabel(f"top {len(names)} of {len(result.names):,}")
    return ax
