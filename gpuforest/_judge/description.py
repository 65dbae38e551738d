"""A fitted forest in a few lines."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuforest_kernels.arrays import Model
from gpuforest_kernels.model.paths import paths
from gpuforest_kernels.model.slicing import select

from .._analysis.impurity_importance import feature_importances
from .._devices import count_threads
from .._display import Displayed, Table, format_number, shorten, shorten_all
from .._fit.history import N_ROWS
from ..metrics._regression import R2

if TYPE_CHECKING:
    from .._forest import Forest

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
    "oob_error_goal": None,
}


class Description(Displayed):
    """What `describe` gives. It prints as text, and shows as HTML in a notebook."""

    def __init__(self, tables: list[Table]) -> None:
        self._shown = tables

    def _tables(self) -> list[Table]:
        return self._shown


def describe(forest: "Forest") -> Description:
    state = forest._state()
    trees = state["_model"].trees
    n_read = max(int(np.searchsorted(trees.node_start[1:], MOST_NODES, side="right")), 1)
    sample = select(state["_model"], 0, n_read)
    note = f"Depths and importances are those of the first {n_read:,} of the trees." if n_read < trees.n_trees else ""
    tables = [Table([], _facts(state, sample) + _settings(state), type(forest).__name__)]
    tables.append(Table(["top features", "importance"], _top_features(state, sample), note=note))
    if "oob_error_curve_" in state:
        tables.append(Table([], _out_of_bag(state)))
    return Description([table for table in tables if table.rows])


def _facts(state: dict[str, Any], sample: Model) -> list[list[str]]:
    trees, depths = state["_model"].trees, _depths(sample)
    n_categorical = np.count_nonzero(trees.n_levels)
    facts = {
        "task": "classification" if trees.n_classes else "regression",
        "outputs": f"{trees.n_outputs:,}" if trees.n_outputs > 1 else "",
        "classes": shorten(", ".join(f"{n:,}" for n in np.diff(trees.class_start))) if trees.n_classes else "",
        "rows": f"{state['_rounds'][-1, N_ROWS]:,}",
        "features": f"{trees.n_features:,}" + (f" ({n_categorical:,} categorical)" if n_categorical else ""),
        "trees": f"{trees.n_trees:,}",
        "nodes": f"{len(trees.nodes):,}",
        "depth": f"{depths.min():,} to {depths.max():,}, mean {depths.mean():,.1f}",
        "fitted on": state["device_"],
    }
    return [[name, text] for name, text in facts.items() if text]


def _depths(model: Model) -> np.ndarray:
    """A tree's last node is among its deepest."""
    starts = model.trees.node_start
    passed = paths(model, (np.diff(starts) - 1).astype(np.int32)[None])[0]
    return np.diff(np.searchsorted(passed, starts)) - 1


def _settings(state: dict[str, Any]) -> list[list[str]]:
    changed = [name for name, idle in SHOWN_IF_SET.items() if state.get(name, idle) != idle]
    return [[name, shorten(state[name])] for name in (*ALWAYS_SHOWN, *changed)]


def _top_features(state: dict[str, Any], sample: Model) -> list[list[str]]:
    importances = feature_importances(sample, state["_entropy"], count_threads(state["n_jobs"]))
    names = state["_schema"].names
    top = [feature for feature in np.argsort(-importances, kind="stable")[:TOP_FEATURES] if importances[feature] > 0]
    shown = shorten_all(f"feature_{feature}" if names is None else names[feature] for feature in top)
    return [[name, f"{importances[feature]:.4f}"] for name, feature in zip(shown, top, strict=True)]


def _out_of_bag(state: dict[str, Any]) -> list[list[str]]:
    error = state["oob_error_curve_"][-1]
    if "classes_" in state:
        return [["OOB error", format_number(error) if np.isnan(error) else f"{error:.2%}"]]
    # `oob_score_` may be a score of the user's own.
    r2 = [["OOB R2", format_number(state["_oob_summary"][:, R2].mean())]] if "_oob_summary" in state else []
    return [*r2, ["OOB error (MSE)", format_number(error)]]
