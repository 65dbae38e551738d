"""A fitted forest as plain values and arrays, which is how files and pickles both hold it."""

from dataclasses import MISSING, fields
from itertools import groupby
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gpuforest_kernels.model.check import checked_model, is_vector, model_arrays, require
from gpuforest_kernels.objectives import OBJECTIVES

from .._inputs import Schema
from .._parameters import TREE_PARAMETERS
from .._storage.values import Arrays, under_prefix, with_prefix
from .bootstraps import Bagging, Bootstrap
from .forest import FittedForest
from .out_of_bag import OobResults, ReportSummary
from .targets import ClassLabels, TargetRange


def to_state(fitted: FittedForest) -> dict[str, Any]:
    """`columns` is JSON data, `arrays` has those of the trees and columns, and `fitted` has all other fields."""
    columns, column_arrays = fitted.schema.to_state()
    arrays = with_prefix(model_arrays(fitted.model), "trees") | with_prefix(column_arrays, "columns")
    blanks = _blanks(arrays)
    others = {each.name: getattr(fitted, each.name) for each in fields(fitted) if each.init}
    del others["model"], others["schema"]
    others.update(
        targets={each.name: getattr(fitted.targets, each.name) for each in fields(fitted.targets)},
        objective=fitted.objective.name,
        bootstraps=list(map(_bootstrap_state, fitted.bootstraps)),
        oob=None if fitted.oob is None else _oob_state(fitted.oob),
        tree_parameters=[
            [len(run), run[0]] for run in (list(trees) for _, trees in groupby(fitted.tree_parameters, id))
        ],
    )
    kept = {name: array for name, array in arrays.items() if name not in blanks or array.any()}
    return {"columns": columns, "arrays": kept, "fitted": others}


def from_state[Fitted: FittedForest](kind: type[Fitted], state: dict[str, Any]) -> Fitted:
    """The reverse of `to_state`. It checks the trees and columns, and leaves the rest to `check_forest`."""
    arrays, others = _blanks(state["arrays"]) | state["arrays"], dict(state["fitted"])
    model = checked_model(under_prefix(arrays, "trees"))
    schema = Schema.from_state(state["columns"], under_prefix(arrays, "columns"))
    require(np.array_equal(schema.n_levels, model.trees.n_levels[1:]), "its columns do not match its trees")
    known = {each.name for each in fields(kind) if each.init} - {"model", "schema"}
    optional = {each.name for each in fields(kind) if each.default is not MISSING}  # an older file may lack these
    require(known - optional <= others.keys() <= known, "its fitted attributes are not the expected ones")
    require(others["objective"] in OBJECTIVES, "it names an unknown criterion")
    others.update(
        targets=(ClassLabels if model.trees.n_classes else TargetRange)(**others["targets"]),
        objective=OBJECTIVES[others["objective"]],
        bootstraps=tuple(_bootstrap(**each) for each in others["bootstraps"]),
        oob=None if others.get("oob") is None else _oob(model.trees.n_classes, **others["oob"]),
        tree_parameters=_tree_parameters(others.get("tree_parameters", []), model.trees.n_trees),
    )
    return kind(model=model, schema=schema, **others)


def _blanks(arrays: Arrays) -> Arrays:
    """Arrays that are left out when all zero. For a wide numeric table they would outweigh the trees."""
    n_features = arrays["columns/kinds"].size
    return {"trees/n_levels": np.zeros(1 + n_features, np.int32), "columns/origins": np.zeros(n_features)}


def _tree_parameters(runs: list[Any], n_trees: int) -> tuple[dict[str, Any], ...]:
    """Each run is a number of trees, and the parameters that they share."""
    counts = [count for count, own in runs if count > 0 and own.keys() == set(TREE_PARAMETERS)]
    require(len(counts) == len(runs) and sum(counts) in (0, n_trees), "its trees' parameters do not match them")
    return tuple(own for count, own in runs for _ in range(count))


def _bootstrap_state(bootstrap: Bootstrap) -> dict[str, Any]:
    bagging = {name: value for name, value in bootstrap.bagging._asdict().items() if value is not None}
    return vars(bootstrap) | {"trees": [bootstrap.trees.start, bootstrap.trees.stop], "bagging": bagging}


def _bootstrap(trees: list[int], bagging: dict[str, Any], **others: Any) -> Bootstrap:
    first, end = trees
    no_rows_dropped: dict[str, Any] = {"keep": None}
    return Bootstrap(trees=range(first, end), bagging=Bagging(**no_rows_dropped | bagging), **others)


def _oob_state(oob: OobResults) -> dict[str, Any]:
    means: Any = oob.means
    if not isinstance(means, np.ndarray):
        means = means.data, means.indices.astype(np.int32), means.indptr.astype(np.int64)
    return vars(oob) | {"means": means, "summary": None if oob.summary is None else oob.summary._asdict()}


def _oob(n_classes: int, means: Any, summary: dict[str, Any] | None, **others: Any) -> OobResults:
    if isinstance(means, tuple):
        require(_are_sparse_shares(means, n_classes), "its out-of-bag results do not match its trees")
        means = csr_array(means, (len(means[2]) - 1, n_classes))
    return OobResults(means=means, summary=None if summary is None else ReportSummary(**summary), **others)


def _are_sparse_shares(parts: tuple[Any, ...], n_classes: int) -> bool:
    """SciPy checks no index as it expands them."""
    if not (n_classes and len(parts) == 3 and all(map(is_vector, parts, (np.float64, np.int32, np.int64)))):
        return False
    shares, classes, starts = parts
    return bool(
        len(starts) > 1
        and starts[0] == 0
        and starts[-1] == len(shares) == len(classes)
        and (starts[:-1] <= starts[1:]).all()
        and ((classes >= 0) & (classes < n_classes)).all()
    )
