"""Each tree's weights on the rows, recomputed from the seed whenever they are needed."""

import cupy
import numpy as np
from numba_cuda_mlir import cuda

from ..arrays import Array, Sampling
from ..host.plan import drawn_units, row_weights
from ..rules.draws import BOOTSTRAP, drawn_row, tree_key, undrawn_weight
from .runtime import bundle_to_device, kernel
from .threads import atomically, block_number, thread_number

THREADS = 256
# Draws or rows that one block takes.
SPAN = 8 * THREADS


@kernel(THREADS)
def draw_bags(sampling: Sampling, seed: int, first_tree: int, blocks_per_tree: int, out: Array) -> None:
    """A block owns a span of one tree's draws, or of its rows if there is no bootstrap; a thread every 256th."""
    index = block_number() // blocks_per_tree
    key = tree_key(seed, first_tree + index, BOOTSTRAP)
    first = (block_number() - index * blocks_per_tree) * SPAN + thread_number()
    for item in range(first, first + SPAN, THREADS):
        if item < sampling.n_draws:
            cuda.atomic.add(atomically(out), index * sampling.n_rows + drawn_row(sampling, key, item), np.int32(1))
        elif sampling.n_draws == 0 and item < sampling.n_rows:
            out[index * sampling.n_rows + item] = undrawn_weight(sampling, key, item)


def bags(sampling: Sampling, seed: int, trees: range) -> Array:
    """As `Backend.bags`."""
    sampling = bundle_to_device(sampling)
    units = drawn_units(sampling)
    out = cupy.zeros((len(trees), units.n_rows), np.int32)
    blocks_per_tree = -(-(units.n_draws or units.n_rows) // SPAN)
    draw_bags(len(trees) * blocks_per_tree, units, seed, trees.start, blocks_per_tree, out)
    return row_weights(cupy, sampling, out)
