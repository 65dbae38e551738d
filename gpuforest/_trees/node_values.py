"""What the nodes of a tree would predict. In most models only leaves keep that, so it is summed up on demand."""

from typing import NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Model
from gpuforest_kernels.model.slicing import starts_of, unpack
from gpuforest_kernels.model.summary import Task, summarise
from gpuforest_kernels.objectives import Objective

from .._model import FittedForest


class NodeValues(NamedTuple):
    model: Model
    objective: Objective
    exponent: int  # of the targets' unit

    @classmethod
    def of(cls, fitted: FittedForest) -> "NodeValues":
        return cls(fitted.model, fitted.objective, fitted.targets.exponent)

    def dense(self) -> np.ndarray:
        """Class shares or mean targets, of shape (nodes, outputs, most classes)."""
        trees = self.model.trees
        if trees.n_classes == 0:
            means = summarise(unpack(self.model), Task(self.objective, trees.n_outputs, 0)).means
            return np.ldexp(means, self.exponent).reshape(-1, trees.n_outputs, 1)
        if len(second := self.model.node_values):
            return np.stack([1 - second, second], axis=1)[:, None]
        nodes, outputs, classes, shares = self._class_shares(np.arange(len(trees.nodes)))
        values = np.zeros((len(trees.nodes), trees.n_outputs, np.diff(trees.class_start).max()))
        values[nodes, outputs, classes] = shares
        return values

    def outcomes(self, nodes: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The `argmax` and `max` of `dense` over the classes, for some distinct nodes: each (nodes, outputs)."""
        shape = len(nodes), self.model.trees.n_outputs
        if self.model.trees.n_classes == 0 or len(self.model.node_values):
            values = self.dense()[nodes]
            return values.argmax(axis=2), values.max(axis=2)
        owners, outputs, classes, shares = self._class_shares(np.array(nodes))
        groups = owners * shape[1] + outputs  # ascending
        best = np.lexsort((-shares, groups))[np.flatnonzero(np.diff(groups, prepend=-1))]
        return classes[best].reshape(shape), shares[best].reshape(shape)

    def _class_shares(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each class in each of these distinct nodes: the node's place in `nodes`, the output, class and share."""
        trees, grown = self.model.trees, unpack(self.model)
        task = Task(self.objective, trees.n_outputs, trees.n_classes)
        summary = summarise(grown, task)
        # Each node's list is a pair of its length and weight, then a pair for each class.
        heads, places = starts_of(1 + summary.n_present[nodes]), np.full(len(grown.nodes), -1, np.int64)
        places[nodes], pairs = 2 * heads[:-1], np.empty((heads[-1], 2), np.int32)
        summarise(grown, task, places, pairs.reshape(-1))
        classes, weights = np.delete(pairs, heads[:-1], axis=0).T
        owners = np.repeat(np.arange(len(nodes)), summary.n_present[nodes])
        outputs = np.searchsorted(trees.class_start, classes, side="right") - 1
        return owners, outputs, classes - trees.class_start[outputs], weights / summary.weights[nodes][owners]
