"""One tree as boxes, with its root on the left, so that each level has room for long tests."""

import numbers
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from sklearn.utils import check_scalar

from .._estimators.tree import Tree
from .._inputs import Schema
from .._trees.arrays import TREE_LEAF, TreeArrays
from .._trees.text import _value_tests
from ._canvas import COLOURS, LITERAL, axes_or_new, percent, plain_number, require, shorten, shorten_all

MOST_LEVELS, MOST_ENDS = 20, 128
# A box holds so many lines of so many characters, in a font of so many points.
LINES, CHARACTERS, FONT = 4, 28, 8
# The room of a box in points, and the share of it that the box fills.
WIDTH, HEIGHT = 180, 50
FILLED_WIDTH, FILLED_HEIGHT = 0.85, 0.9


class _BoxText(Text):
    """Sized as it is drawn, since the boxes shrink when a window does, or when other charts join the figure."""

    def draw(self, renderer: RendererBase) -> None:
        if self.axes:
            box = self.axes.bbox.size / np.abs(self.axes.viewLim.size) * 72 / self.axes.figure.dpi
            self.set_fontsize(FONT * min(1.25, *(box / (WIDTH, HEIGHT))))
        super().draw(renderer)


def tree(
    tree: Tree,
    ax: Axes | None = None,
    *,
    max_depth: int | None = 3,
    root: int = 0,
    output: int = 0,
    feature_names: Sequence[str] | None = None,
) -> Axes:
    """A box for each node, with the test that leads to it, what it would predict and its training rows.

    The rows are the distinct ones in the tree's bag. A classifier's box also has the leading class's share, and takes
    that class's colour.

    Parameters
    ----------
    tree : Tree
        Such as ``forest[0]``.
    ax : Axes, optional
    max_depth : int or None, default=3
        The levels to draw below `root`. Where the tree goes on, the node's number is shown. A chart holds 20 levels
        and 128 ends of branches.
    root : int, default=0
        The number of the node to start from.
    output : int, default=0
        Of several outputs, the one whose predictions are shown.
    feature_names : sequence of str, optional
        By default the training table's names, or else ``feature_0`` and so on.

    Returns
    -------
    Axes
    """
    require(tree, Tree, "plot.tree takes one tree, such as forest[0]")
    arrays, schema = tree.tree_, tree._fitted.schema
    check_scalar(root, "root", numbers.Integral, min_val=0, max_val=arrays.node_count - 1)
    check_scalar(output, "output", numbers.Integral, min_val=0, max_val=arrays.n_outputs - 1)
    if max_depth is not None:
        check_scalar(max_depth, "max_depth", numbers.Integral, min_val=0)
    names = schema.names if feature_names is None else list(feature_names)
    if names is not None and len(names) != schema.n_features:
        raise ValueError(f"feature_names has {len(names)} names, but the tree has {schema.n_features} features.")
    used = np.unique(arrays.feature[arrays.children_left != TREE_LEAF])
    short = shorten_all((f"feature_{feature}" if names is None else names[feature] for feature in used), CHARACTERS)
    features = dict(zip(used, short, strict=True))
    places = _lay_out(arrays, root, max_depth)
    n_columns, n_rows = np.max(list(places.values()), axis=0) + 1

    ax = axes_or_new(ax, (n_columns + 0.2) * WIDTH / 72 + 0.1, n_rows * HEIGHT / 72 + 0.1)
    ax.set(xlim=(-0.03, n_columns + 0.17), ylim=(n_rows - 0.5, -0.5))
    ax.set_axis_off()
    style = {"fontsize": FONT, "family": "monospace", "va": "center", "in_layout": False, **LITERAL}

    classes = getattr(tree, "classes_", None)
    classes = classes[output] if isinstance(classes, list) else classes
    leaders, values = (each[:, output] for each in tree._outcomes(list(places)))
    colours, edges = _colours(None if classes is None else leaders, values), []
    for (node, (x, y)), leader, value, colour in zip(places.items(), leaders, values, colours, strict=True):
        label = None if classes is None else str(classes[leader])
        lines = _test_lines(arrays, schema, features, node)
        lines += _outcome_lines(label, value, arrays.n_node_samples[node], LINES - len(lines))
        ax.add_patch(Rectangle((x, y - FILLED_HEIGHT / 2), FILLED_WIDTH, FILLED_HEIGHT, fc=colour, ec="0.4", lw=0.6))
        ax.add_artist(_BoxText(x + 0.025, y, "\n".join(lines), linespacing=1.15, **style))
        edge, bend = x + FILLED_WIDTH, x + (1 + FILLED_WIDTH) / 2
        if arrays.children_left[node] in places:
            for child in (arrays.children_left[node], arrays.children_right[node]):
                edges.append([(edge, y), (bend, y), (bend, places[child][1]), places[child]])
        elif arrays.children_left[node] != TREE_LEAF:
            ax.add_artist(_BoxText(edge + 0.02, y, f"… node\n  {node}", color="0.35", **style))
    ax.add_collection(LineCollection(edges, colors="0.4", linewidths=0.8), autolim=False)
    return ax


def _lay_out(arrays: TreeArrays, root: int, max_depth: int | None) -> dict[int, tuple[int, float]]:
    """Each drawn node's column and row. The ends of branches take a row each, and a parent lies midway."""
    places: dict[int, tuple[int, float]] = {}
    n_ends = 0

    def place(node: int, depth: int) -> float:
        nonlocal n_ends
        if depth > MOST_LEVELS or n_ends == MOST_ENDS:
            raise ValueError(
                f"A chart holds {MOST_LEVELS} levels and {MOST_ENDS} ends of branches. Lower max_depth, and follow a "
                "branch with root; or print tree.to_text()."
            )
        if arrays.children_left[node] == TREE_LEAF or depth == max_depth:
            row, n_ends = float(n_ends), n_ends + 1
        else:
            row = (place(arrays.children_left[node], depth + 1) + place(arrays.children_right[node], depth + 1)) / 2
        places[node] = depth, row
        return row

    place(root, 0)
    return places


def _test_lines(arrays: TreeArrays, schema: Schema, features: dict[int, str], node: int) -> list[str]:
    """The feature and the test by which rows reach `node` from its parent."""
    if node == 0:
        return ["all rows"]
    # Siblings are adjacent, and the left one is odd.
    side = 1 - node % 2
    parent = int(np.argmax(arrays.children_left == node - side))
    feature, missing_side = arrays.feature[parent], 1 - arrays.missing_go_to_left[parent]
    ending = " or missing" * bool(side == missing_side)
    if arrays.is_categorical[parent]:
        lines = _level_lines(arrays, parent, side, ending)
    elif arrays.threshold[parent] == np.inf and missing_side:
        lines = [["is present", "is missing"][side]]
    else:
        lines = textwrap.wrap(_value_tests(arrays, parent, schema, 6)[side] + ending, CHARACTERS)
    return [features[feature], *lines]


def _level_lines(arrays: TreeArrays, node: int, side: int, ending: str) -> list[str]:
    """As many of the split's levels as fit on two lines, and the number of the others."""
    listed = arrays.listed_levels[arrays.level_start[node] : arrays.level_start[node + 1]]
    shown = shorten_all(arrays.levels[arrays.feature[node]][listed[:CHARACTERS]], 18)
    verb = "in" if side == arrays.unseen_go_to_left[node] else "not in"
    while True:
        others = [f"+{len(listed) - len(shown)} more"] * (len(shown) < len(listed))
        lines = textwrap.wrap(f"{verb} {{{', '.join(shown + others)}}}{ending}", CHARACTERS, break_on_hyphens=False)
        if len(lines) <= 2:
            return lines
        shown.pop()


def _outcome_lines(label: str | None, value: float, rows: int, free_lines: int) -> list[str]:
    """`value` is the share of the leading class, or with no `label` the mean."""
    count = f"{rows:,} row{'s' * bool(rows != 1)}"
    if label is None:
        return [f"{plain_number(value, 4)} ({count})"]
    rest = f"({percent(value)}, {count})"
    room = CHARACTERS - 1 - len(rest)
    if len(label) > room and free_lines > 1:
        return [shorten(label, CHARACTERS), rest]
    return [f"{shorten(label, room)} {rest}"]


def _colours(leaders: np.ndarray | None, values: np.ndarray) -> np.ndarray:
    """The colour of the leading class, stronger as it leads more; or an orange that deepens with the mean."""
    if leaders is not None:
        return 1 - (1 - COLOURS[leaders % len(COLOURS)]) * 0.5 * values[:, None] ** 2
    halves = values / 2  # whose range cannot overflow
    return colormaps["Oranges"](0.5 * (halves - halves.min()) / (np.ptp(halves) or 1))
