"""Each tree's weights on the rows, recomputed from the seed whenever they are needed."""

from typing import Any

import numpy as np

from ..rules import inlined
from ..rules.draws import BOOTSTRAP, drawn_row, tree_key, undrawn_weight
from ..tables import Sampling
from .lanes import pointers
from .runtime import kernel


@inlined
def fill_bag(sampling: Sampling, seed: int, tree: int, bag: Any) -> None:
    key = tree_key(seed, tree, BOOTSTRAP)
    for row in range(sampling.n_rows):
        bag[row] = undrawn_weight(sampling, key, row)
    for index in range(sampling.n_draws):
        bag[drawn_row(sampling, key, index)] += 1


@kernel
def _fill_bags(sampling: Sampling, seed: int, first_tree: int, out: np.ndarray) -> None:
    for index in range(len(out)):
        fill_bag(pointers(sampling), seed, first_tree + index, pointers(out[index]))


def bags(sampling: Sampling, seed: int, trees: range) -> np.ndarray:
    """int32 (trees, rows): how often each tree drew each row, or the row's weight if there is no bootstrap."""
    out = np.empty((len(trees), sampling.n_rows), np.int32)
    _fill_bags(sampling, seed, trees.start, out)
    return out
