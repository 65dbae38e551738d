"""Turning a forest that has just been fitted into a quantile forest."""

from dataclasses import fields, replace

import numpy as np

from gpuforest_kernels.host.timing import stage

from .._execution import Execution, RunOptions
from .._fit.trainers import TrainingData
from .._fit.training_rows import check_rows
from .._inputs import Matrix
from .._inputs.row_data import read_sample_weight
from .._model import FittedForest
from .._model.quantile_forest import QuantileForest
from .intervals import find_stretches
from .leaf_targets import find_leaf_targets, joined


def with_quantiles(
    fitted: FittedForest, earlier: QuantileForest | None, data: TrainingData, y: np.ndarray, options: RunOptions
) -> QuantileForest:
    """`y` is (outputs, rows). In a warm start, `fitted` begins with the trees of `earlier`."""
    shared = {each.name: getattr(fitted, each.name) for each in fields(fitted) if each.init}
    if earlier is not None and earlier.n_trees == fitted.n_trees:
        # No tree saw these rows, which may have changed the model's unit.
        shift = earlier.targets.exponent - fitted.targets.exponent
        stretches = None if shift else earlier.stretches
        return QuantileForest(**shared, leaf_targets=earlier.leaf_targets, stretches=stretches)
    new = fitted if earlier is None else fitted.select(earlier.n_trees, fitted.n_trees)
    table, keep = fitted.schema.open(data.X), new.bootstraps[0].bagging.keep
    execution = replace(options, device=fitted.device).choose(0, fitting=True)
    with stage("quantiles"), execution.entered():
        matrix = fitted.schema.convert(table.cells(keep))
        leaf_targets = find_leaf_targets(new, execution, matrix, y if keep is None else y[:, keep])
        if earlier is not None:
            leaf_targets = list(map(joined, earlier.leaf_targets, leaf_targets))
        forest = QuantileForest(**shared, leaf_targets=leaf_targets, stretches=None)
        if not fitted.bootstraps[0].bagging.n_draws or not (earlier is None or _same_rows(fitted, execution, matrix)):
            return forest
        weights = read_sample_weight(1.0 if data.sample_weight is None else data.sample_weight, y.shape[1])
        return forest.with_stretches(find_stretches(forest, execution, table, y, weights))


def _same_rows(fitted: FittedForest, execution: Execution, matrix: Matrix) -> bool:
    """Whether every tree of a warm start was grown on the rows of `matrix`."""
    first, *others = fitted.bootstraps
    if others or first.trees.start:
        return False
    try:
        check_rows(fitted.model, first.seed, first.sampling(), execution, matrix, "An interval")
    except ValueError:
        return False
    return True
