"""Each tree's weights on the rows, recomputed from the seed whenever they are needed."""

import numpy as np

from ..arrays import Sampling
from ..host.plan import drawn_units, row_weights
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..rules.draws import BOOTSTRAP, drawn_row, tree_key, undrawn_weight


@kernel
def _fill_bags(bundle: Sampling, seed: int, first_tree: int, out: np.ndarray) -> None:
    sampling = pointers(bundle)
    for member in range(len(out)):
        key, bag = tree_key(seed, first_tree + member, BOOTSTRAP), pointers(out[member])
        for row in range(sampling.n_rows):
            bag[row] = undrawn_weight(sampling, key, row)
        for index in range(sampling.n_draws):
            bag[drawn_row(sampling, key, index)] += 1


def bags(sampling: Sampling, seed: int, trees: range) -> np.ndarray:
    """int32 (trees, rows): each row's weight in each tree, which in a plain bootstrap is how often it was drawn."""
    units = drawn_units(sampling)
    out = np.empty((len(trees), units.n_rows), np.int32)
    _fill_bags(units, seed, trees.start, out)
    return row_weights(np, sampling, out)
