"""A fitted forest in a few lines."""

from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Model
from gpuforest_kernels.model.paths import paths

from .._analysis.impurity_importance import feature_importances
from .._display import Displayed, Table, format_number, shorten, shorten_all
from .._execution import RunOptions
from .._model import FittedForest, OobResults
from ..metrics._regression import R2

# Depths and importances take a pass over the nodes, so they come from as many trees as have this many.
MOST_NODES = 1 << 22
TOP_FEATURES = 5
ALWAYS_SHOWN = ("criterion", "max_features", "min_samples_leaf", "bootstrap")
# With the value at which each does nothing.
SHOWN_IF_SET = {
    "max_depth": None,
    "max_leaf_nodes": None,
    "min_samples_split": 2,
    "min_weight_fraction_leaf": 0,
    "min_impurity_decrease": 0,
    "regression_accuracy": 0,
    "ccp_alpha": 0,
    "max_samples": None,
    "class_weight": None,
    "max_surrogates": 0,
    "voting": "soft",
    "calibrate": False,
    "oob_error_goal": None,
}


class Description(Displayed):
    """What `describe` gives. It prints as text, and shows as HTML in a notebook."""

    def __init__(self, tables: list[Table]) -> None:
        self._shown = tables

    def _tables(self) -> list[Table]:
        return self._shown

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes | {"_shown": list(map(vars, self._shown))}

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes | {"_shown": [Table(**table) for table in attributes["_shown"]]}


def describe(fitted: FittedForest, title: str, parameters: dict[str, Any], options: RunOptions) -> Description:
    trees = fitted.trees
    n_read = max(int(np.searchsorted(trees.node_start[1:], MOST_NODES, side="right")), 1)
    sample = fitted.select(0, n_read)
    note = f"Depths and importances are those of the first {n_read:,} of the trees." if n_read < trees.n_trees else ""
    tables = [Table([], _facts(fitted, sample.model) + _settings(parameters), title)]
    tables.append(Table(["top features", "importance"], _top_features(sample, options), note=note))
    if fitted.oob is not None and fitted.oob.error_curve is not None:
        error = fitted.oob.error_curve[-1]
        if getattr(fitted.targets, "calibrations", None) and fitted.oob.summary:
            true, predicted, counts = fitted.oob.summary.values.T  # The curve is that of the plain votes.
            error = np.average(true != predicted, weights=counts)
        tables.append(Table([], _out_of_bag(fitted.oob, error, fitted.is_classifier)))
    return Description([table for table in tables if table.rows])


def _facts(fitted: FittedForest, sample: Model) -> list[list[str]]:
    trees, depths = fitted.trees, _depths(sample)
    n_categorical = np.count_nonzero(trees.n_levels)
    facts = {
        "task": "classification" if trees.n_classes else "regression",
        "outputs": f"{trees.n_outputs:,}" if trees.n_outputs > 1 else "",
        "classes": shorten(", ".join(f"{n:,}" for n in np.diff(trees.class_start))) if trees.n_classes else "",
        "rows": f"{fitted.bootstraps[-1].n_rows:,}",
        "features": f"{trees.n_features:,}" + (f" ({n_categorical:,} categorical)" if n_categorical else ""),
        "monotonic features": "" if fitted.directions is None else f"{np.count_nonzero(fitted.directions):,}",
        "trees": f"{trees.n_trees:,}",
        "nodes": f"{len(trees.nodes):,}",
        "depth": f"{depths.min():,} to {depths.max():,}, mean {depths.mean():,.1f}",
        "fitted on": fitted.device,
    }
    return [[name, text] for name, text in facts.items() if text]


def _depths(model: Model) -> np.ndarray:
    """A tree's last node is among its deepest."""
    starts = model.trees.node_start
    passed = paths(model, (np.diff(starts) - 1).astype(np.int32)[None])[0]
    return np.diff(np.searchsorted(passed, starts)) - 1


def _settings(parameters: dict[str, Any]) -> list[list[str]]:
    changed = [name for name, idle in SHOWN_IF_SET.items() if parameters.get(name, idle) != idle]
    return [[name, shorten(parameters[name])] for name in (*ALWAYS_SHOWN, *changed)]


def _top_features(sample: FittedForest, options: RunOptions) -> list[list[str]]:
    importances, names = feature_importances(sample, options.count_threads()), sample.schema.names
    top = [feature for feature in np.argsort(-importances, kind="stable")[:TOP_FEATURES] if importances[feature] > 0]
    shown = shorten_all(f"feature_{feature}" if names is None else names[feature] for feature in top)
    return [[name, f"{importances[feature]:.4f}"] for name, feature in zip(shown, top, strict=True)]


def _out_of_bag(oob: OobResults, error: float, classifies: bool) -> list[list[str]]:
    if classifies:
        return [["OOB error", format_number(error) if np.isnan(error) else f"{error:.2%}"]]
    # `oob_score_` may be a score of the user's own.
    r2 = [["OOB R2", format_number(oob.summary.values[:, R2].mean())]] if oob.summary else []
    return [*r2, ["OOB error (MSE)", format_number(error)]]
