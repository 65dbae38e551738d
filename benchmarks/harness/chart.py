"""The chart of the performance page: times per table above, the curves below."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.harness.adapters import ADAPTERS
from benchmarks.harness.formats import duration, exceeded_limit, quantity
from benchmarks.harness.results import Record, Results
from benchmarks.harness.sections import STEPS, cases

# Okabe and Ito's colours, which colour-blind readers can tell apart, and a shape each.
STYLES = {
    "gpuforest-cpu": ("#D55E00", "o"),
    "gpuforest-cuda": ("#000000", "o"),
    "scikit-learn-intelex": ("#0072B2", "s"),
    "scikit-learn": ("#E69F00", "^"),
    "ydf": ("#CC79A7", "D"),
    "opencv": ("#56B4E9", "v"),
    "nvforest": ("#009E73", "P"),
    "fastforest": ("#882255", "*"),
    "cuml": ("#777777", "X"),
}


def draw(results: Results, path: Path) -> None:
    tables = {name: case for name, case in cases(results, "speed").items() if any("rows" in r for r in case.values())}
    curves: dict[str, dict[int, dict[str, Record]]] = {}
    for name, case in cases(results, "curves").items():
        axis, _, x = name.partition("=")
        curves.setdefault(axis, {})[int(x)] = case

    heights = [1.3 + 0.36 * len(tables), *[2.5] * bool(curves)]
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    rows = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    for axes, step in zip(rows[0].subgridspec(1, len(STEPS)).subplots(sharey=True), STEPS, strict=True):
        _draw_times(axes, tables, step)
    if curves:
        panels = rows[1].subgridspec(1, len(curves)).subplots(squeeze=False)[0]
        for axes, (axis, points) in zip(panels, curves.items(), strict=True):
            _draw_curve(axes, axis, points)
    _draw_legend(figure, [record for record in results["records"] if record["part"] in ("speed", "curves")])
    # Without a date or random identifiers, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "gpuforest"}):
        figure.savefig(path, dpi=110, metadata={"Date": None})


def _draw_times(axes: Axes, tables: dict[str, dict[str, Record]], step: str) -> None:
    for row, case in enumerate(tables.values()):
        if row % 2 == 0:
            axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        for i, (library, record) in enumerate(case.items()):
            colour, marker = STYLES[library]
            y = row + 0.6 * ((i + 0.5) / len(case) - 0.5)  # Staggered, so that equal times stay visible.
            if step in record:
                size = 8 if ADAPTERS[library].is_ours else 5.5
                axes.plot(record[step]["seconds"], y, marker, color=colour, markersize=size)
            elif limit := exceeded_limit(record, step):
                axes.plot(limit, y, ">", color=colour, markerfacecolor="none")
    axes.set(xscale="log", yticks=range(len(tables)), yticklabels=list(tables), ylim=(len(tables) - 0.5, -0.5))
    axes.set_title(f"{STEPS[step].capitalize()}: time, less is better", loc="left", fontsize=11)
    _style_time_axis(axes, "x")


def _draw_curve(axes: Axes, axis: str, points: dict[int, dict[str, Record]]) -> None:
    for library, (colour, marker) in STYLES.items():
        times = {x: case[library]["fit"]["seconds"] for x, case in points.items() if "fit" in case.get(library, {})}
        axes.plot(sorted(times), [times[x] for x in sorted(times)], marker=marker, color=colour)
    axes.set(xscale="log", yscale="log", xlabel=axis)
    axes.set_xticks(list(points), [quantity(x) for x in points])
    axes.set_xticks([], minor=True)
    axes.set_title(f"Fit time by {axis}", loc="left", fontsize=11)
    _style_time_axis(axes, "y")


def _style_time_axis(axes: Axes, direction: str) -> None:
    axis = axes.xaxis if direction == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
    axis.set_minor_formatter(NullFormatter())
    axes.grid(axis=direction, color="0.85")
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_legend(figure: Figure, records: list[Record]) -> None:
    handles = [
        Line2D([], [], linestyle="", color=colour, marker=marker, label=library)
        for library, (colour, marker) in STYLES.items()
        if any(record["library"] == library for record in records)
    ]
    if any(exceeded_limit(record, step) for record in records for step in STEPS):
        handles.append(Line2D([], [], linestyle="", color="0.3", marker=">", fillstyle="none", label="stopped here"))
    figure.legend(handles=handles, loc="outside upper center", ncols=min(len(handles), 7), frameon=False)
