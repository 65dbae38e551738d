"""The search for surrogates on the CPU: a thread takes a tree, and a few features at a time."""

from functools import partial

import numpy as np

from ..rules.surrogates import Search, find_leaf, keep_best, make_item, visit_split
from ..tables import Coded, Model, Sampling, Trees
from .bagging import bags
from .lanes import pointers
from .runtime import kernel
from .surrogate_pass import Steps, search_surrogates

# Enough to hide the cost of a call, and little enough to stay in the second-level cache.
BATCH_CELLS = 1 << 16


@kernel
def _find_leaves(coded: Coded, trees: Trees, search: Search) -> None:
    for member in range(len(search.leaf_seats) // search.n_rows):
        for row in range(search.n_rows):
            find_leaf(pointers(coded), pointers(trees), pointers(search), member, row)


@kernel
def _make_items(coded: Coded, trees: Trees, search: Search) -> None:
    for column in range(search.n_columns):
        for seat in range(search.n_seats):
            make_item(pointers(coded), pointers(trees), pointers(search), column, seat)


@kernel
def _visit_splits(coded: Coded, trees: Trees, search: Search) -> None:
    for column in range(search.n_columns):
        for split in range(search.n_splits):
            visit_split(pointers(coded), pointers(trees), pointers(search), column, split)


@kernel
def _keep_best(search: Search) -> None:
    for split in range(search.n_splits):
        keep_best(pointers(search), split)


def add_surrogates(
    model: Model,
    coded: Coded,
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
