"""Impurity-based importance of features."""

import numpy as np

from gpuforest_kernels.jit.threads import in_threads
from gpuforest_kernels.model.slicing import batches, select, unpack
from gpuforest_kernels.model.summary import summarise
from gpuforest_kernels.rules.node_word import input_in

from .._model import FittedForest


def feature_importances(fitted: FittedForest, n_threads: int = 1) -> np.ndarray:
    """Each feature's share of a tree's decrease in impurity, averaged over the trees that have any."""
    model, trees, task = fitted.model, fitted.trees, fitted.task

    def shares_by_input(span: tuple[int, int]) -> np.ndarray:
        part = select(model, *span)
        grown = unpack(part)
        gains = summarise(grown, task).gains
        totals = np.add.reduceat(gains, part.trees.node_start[:-1])
        gains /= np.repeat(np.where(totals > 0, totals, 1.0), grown.n_nodes)
        return np.bincount(input_in(trees, grown.nodes.view(np.int64)), gains, trees.n_inputs)

    shares = sum(in_threads(shares_by_input, batches(trees), n_threads), np.zeros(trees.n_inputs))
    importances = shares[1 : 1 + trees.n_features]
    importances[trees.fine_features] += shares[1 + trees.n_features :]
    return importances / (importances.sum() or 1.0)
