"""The search for surrogates on the CPU: a thread takes a tree, and a few features at a time."""

from functools import partial

import numpy as np

from ..arrays import CodedMatrix, Model, Sampling, Trees
from ..host.surrogates import Steps, search_surrogates
from ..jit.compiling import kernel
from ..jit.lanes import pointers
from ..rules.surrogates import SurrogateSearch, find_leaf, keep_best, make_item, visit_split
from .bagging import bags

# Enough to hide the cost of a call, and little enough to stay in the second-level cache.
BATCH_CELLS = 1 << 16


@kernel
def _find_leaves(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    for member in range(len(search.leaf_positions) // search.n_rows):
        for row in range(search.n_rows):
            find_leaf(pointers(coded), pointers(trees), pointers(search), member, row)


@kernel
def _make_items(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    for column in range(search.n_columns):
        for position in range(search.n_positions):
            make_item(pointers(coded), pointers(trees), pointers(search), column, position)


@kernel
def _visit_splits(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    for column in range(search.n_columns):
        for split in range(search.n_splits):
            visit_split(pointers(coded), pointers(trees), pointers(search), column, split)


@kernel
def _keep_best(search: SurrogateSearch) -> None:
    for split in range(search.n_splits):
        keep_best(pointers(search), split)


def add_surrogates(
    model: Model,
    coded: CodedMatrix,
    sampling: Sampling,
    seed: int,
    numbers: range,
    max_surrogates: int,
    n_threads: int,
) -> Model:
    """The model, whose trees were grown on `coded` and have these numbers in the forest, with surrogates."""
    loops = [partial(loop, coded, model.trees) for loop in (_find_leaves, _make_items, _visit_splits)]
    steps = Steps(np, np.asarray, bags, loops[0], loops[1], loops[2], _keep_best)
    return search_surrogates(steps, model, sampling, seed, numbers, max_surrogates, BATCH_CELLS, n_threads)
