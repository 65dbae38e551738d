"""The check that surrogates read from a file cannot send a walk out of bounds."""

import numpy as np

from ..arrays import Trees
from ..rules.node_word import distance_in, input_in, key_in


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(f"its surrogates {problem}")


def check_surrogates(trees: Trees) -> None:
    """Raise a ValueError unless the surrogates are laid out as `Trees` says. The other fields must be sound already."""
    words, lists, list_start = trees.surrogates, trees.surrogate_lists, trees.surrogate_list_start
    for array, dtype in ((words, np.uint64), (lists, np.int32), (list_start, np.int64)):
        _require(array.dtype == dtype and array.ndim == 1, "have an array of the wrong type or shape")
    width = trees.max_surrogates
    _require(type(width) is int and 0 <= width < trees.n_features, "are more to a split than there are other features")
    _require(len(words) == (len(trees.nodes) - trees.n_trees) // 2 * width, "do not match the number of splits")

    words = words.view(np.int64)
    inputs = input_in(trees, words)
    _require(not distance_in(trees, words).any(), "name a feature that does not exist")
    _require((inputs <= trees.n_features).all(), "name a feature that does not exist")
    _require(not words[inputs == 0].any(), "have an unused place that is not blank")

    listed = np.flatnonzero(trees.n_levels[inputs])
    first_word = (trees.node_start - np.arange(trees.n_trees + 1)) // 2 * width
    _require(len(list_start) == trees.n_trees + 1, "do not have a list for each tree")
    _require(((list_start >= 0) & (list_start <= len(lists))).all(), "have a tree's list out of bounds")
    tree = np.searchsorted(first_word, listed, side="right") - 1
    heads = list_start[tree] + key_in(words[listed])
    _require((heads < len(lists)).all(), "have a list of levels out of bounds")
    sizes = lists[heads].astype(np.int64)
    bounds = np.concatenate([[0], np.cumsum(sizes + 1)])
    tiled = (sizes > 0).all() and bounds[-1] == len(lists) and np.array_equal(heads, bounds[:-1])
    _require(tiled, "have lists of levels that overlap or leave gaps")
    _require(np.array_equal(list_start, bounds[np.searchsorted(listed, first_word)]), "have a misplaced list")

    levels = lists >> 1
    levels[heads] = -1
    ascending = levels[1:] > levels[:-1]
    ascending[heads[1:] - 1] = True
    known = (levels[heads + sizes] < trees.n_levels[inputs[listed]]).all()
    _require(ascending.all() and known, "list levels that are out of order or do not exist")
