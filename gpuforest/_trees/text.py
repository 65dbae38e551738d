"""A tree as indented rules, in the manner of scikit-learn's `export_text`."""

import datetime
from collections.abc import Callable, Sequence

import numpy as np

from .._inputs import Schema
from .arrays import TREE_LEAF, TreeArrays

SHOWN_LEVELS = 10
EPOCH = datetime.datetime(1970, 1, 1)
FIRST_DATE, LAST_DATE = ((datetime.datetime(year, 1, 1) - EPOCH).total_seconds() for year in (1, 9999))


def tree_text(
    tree: TreeArrays,
    schema: Schema,
    names: Sequence[str] | np.ndarray,
    classes: list[np.ndarray],
    outcomes: Callable[[list[int]], tuple[np.ndarray, np.ndarray]],
    max_depth: int,
    digits: int,
) -> str:
    """`classes` has each output's labels, and is empty for regression. `outcomes` is as `NodeValues.outcomes`."""
    lines: list[str] = []
    line_of_end = {}
    # Each entry is a node, its depth and the test that leads to it. Trees can be deeper than Python's stack.
    waiting = [(0, 0, "")]
    while waiting:
        node, depth, test = waiting.pop()
        if depth:
            lines.append("|   " * (depth - 1) + "|--- " + test)
        if tree.children_left[node] == TREE_LEAF or depth >= max_depth:
            line_of_end[node] = len(lines)
            lines.append("|   " * depth + "|--- ")
            continue
        feature = tree.feature[node]
        tests = _level_tests(tree, node) if tree.is_categorical[node] else _value_tests(tree, node, schema, digits)
        tests[0 if tree.missing_go_to_left[node] else 1] += " or missing"
        if tree.threshold[node] == np.inf and not tree.missing_go_to_left[node]:
            tests = ["is present", "is missing"]
        waiting.append((tree.children_right[node], depth + 1, f"{names[feature]} {tests[1]}"))
        waiting.append((tree.children_left[node], depth + 1, f"{names[feature]} {tests[0]}"))
    for (node, line), *outcome in zip(line_of_end.items(), *outcomes(list(line_of_end)), strict=True):
        lines[line] += _outcome(tree, node, classes, outcome, digits)
    return "\n".join(lines) + "\n"


def _outcome(tree: TreeArrays, node: int, classes: list[np.ndarray], outcome: list[np.ndarray], digits: int) -> str:
    rows = tree.n_node_samples[node]
    if classes:
        parts = [f"{labels[leader]} ({share:.0%})" for labels, leader, share in zip(classes, *outcome, strict=True)]
    else:
        parts = [f"{value:.{digits}g}" for value in outcome[1]]
    cut = "" if tree.children_left[node] == TREE_LEAF else ", splits further"
    return f"{'class' if classes else 'value'}: {', '.join(parts)} [{rows} row{'s' * bool(rows != 1)}{cut}]"


def _value_tests(tree: TreeArrays, node: int, schema: Schema, digits: int) -> list[str]:
    threshold, kind = float(tree.threshold[node]), schema.kind(tree.feature[node])
    # Rounding never reaches into the whole part, where identifiers and times differ.
    text = f"{threshold:.0f}" if 10**digits <= abs(threshold) < 2**64 else f"{threshold:.{digits}g}"
    if threshold != round(threshold, 0) and abs(threshold) >= 10 ** (digits - 1):
        text = f"{threshold:.1f}"
    if kind == "dates" and FIRST_DATE <= threshold <= LAST_DATE:
        text = str(EPOCH + datetime.timedelta(seconds=threshold))
    elif kind in ("dates", "durations"):
        text += " s"
    return [f"<= {text}", f">  {text}"]


def _level_tests(tree: TreeArrays, node: int) -> list[str]:
    listed = tree.listed_levels[tree.level_start[node] : tree.level_start[node + 1]]
    shown = [str(level) for level in tree.levels[tree.feature[node]][listed[:SHOWN_LEVELS]]]
    if len(listed) > SHOWN_LEVELS:
        shown.append(f"... {len(listed) - SHOWN_LEVELS} more")
    tests = [f"in {{{', '.join(shown)}}}", f"not in {{{', '.join(shown)}}}"]
    return tests[::-1] if tree.unseen_go_to_left[node] else tests
