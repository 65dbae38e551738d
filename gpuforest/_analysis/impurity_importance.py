"""Impurity-based importance of features."""

import numpy as np

from gpuforest_kernels.cpu.runtime import in_threads
from gpuforest_kernels.parts import batches, select, unpack
from gpuforest_kernels.summary import Task, summarise
from gpuforest_kernels.tables import Model


def feature_importances(model: Model, entropy: bool, n_threads: int = 1) -> np.ndarray:
    """Each feature's share of a tree's decrease in impurity, averaged over the trees that have any."""
    trees = model.trees
    task = Task(trees.n_outputs, trees.n_classes, bool(entropy))

    def shares_by_input(span: tuple[int, int]) -> np.ndarray:
        part = select(model, *span)
        grown = unpack(part)
        gains = summarise(grown, task).gains
        totals = np.add.reduceat(gains, part.trees.node_start[:-1])
        gains /= np.repeat(np.where(totals > 0, totals, 1.0), grown.n_nodes)
        return np.bincount(grown.nodes.view(np.int64) & ((1 << trees.input_bits) - 1), gains, trees.n_inputs)

    shares = sum(in_threads(shares_by_input, batches(trees), n_threads), np.zeros(trees.n_inputs))
    importances = shares[1 : 1 + trees.n_features]
    importances[trees.fine_features] += shares[1 + trees.n_features :]
    return importances / (importances.sum() or 1.0)
