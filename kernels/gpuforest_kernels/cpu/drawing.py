"""Bootstraps of tables so long that a weight for every row, as in `bagging`, would take too much memory."""

import numpy as np

from ..arrays import Sampling
from ..host.plan import reweigh
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..rules.draws import BOOTSTRAP, drawn_row, tree_key
from .bagging import bags


@kernel
def _fill_draws(sampling: Sampling, seed: int, tree: int, rows: np.ndarray) -> None:
    key = tree_key(seed, tree, BOOTSTRAP)
    for index in range(sampling.n_draws):
        rows[index] = drawn_row(pointers(sampling), key, index)


@kernel
def _mark_draws(sampling: Sampling, seed: int, first_tree: int, bits: np.ndarray) -> None:
    for member in range(len(bits)):
        key = tree_key(seed, first_tree + member, BOOTSTRAP)
        for index in range(sampling.n_draws):
            row = drawn_row(pointers(sampling), key, index)
            bits[member, row >> 3] |= 1 << (row & 7)


def counted_draws(sampling: Sampling, seed: int, tree: int) -> tuple[np.ndarray, np.ndarray]:
    """int32: the rows that a tree drew, ascending, and their weights."""
    if sampling.n_groups:  # Finding the drawn groups' rows takes a pass over all rows anyway.
        bag = bags(sampling, seed, range(tree, tree + 1))[0]
        return np.flatnonzero(bag).astype(np.int32), bag[bag > 0]
    draws = np.empty(sampling.n_draws, np.int32)
    _fill_draws(sampling, seed, tree, draws)
    rows, counts = np.unique(draws, return_counts=True)
    return rows, reweigh(np, sampling, counts.astype(np.int32)[None], rows)[0]


def bag_bits(sampling: Sampling, seed: int, trees: range) -> np.ndarray:
    """uint8 (trees, rows / 8): a bit for each row that a tree drew, lowest first."""
    if sampling.n_groups:
        in_bag = (bags(sampling, seed, range(tree, tree + 1))[0] > 0 for tree in trees)
        return np.stack([np.packbits(each, bitorder="little") for each in in_bag])
    bits = np.zeros((len(trees), -(-sampling.n_rows // 8)), np.uint8)
    _mark_draws(sampling, seed, trees.start, bits)
    return bits
