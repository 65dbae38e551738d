"""Decoding packed nodes, of one tree or of many at once."""

from typing import Any

import numpy as np

from gpuforest_kernels.arrays import MASK_LEVELS, Trees
from gpuforest_kernels.model.slicing import starts_of
from gpuforest_kernels.rules.node_word import flag_in, input_in, key_in

# scikit-learn's marks for a leaf's children, and for its feature and threshold.
TREE_LEAF, TREE_UNDEFINED = -1, -2


def level_counts(trees: Trees, feature: np.ndarray) -> np.ndarray:
    return trees.n_levels[np.maximum(feature + 1, 0)]


def read_tests(trees: Trees, words: np.ndarray) -> tuple[np.ndarray, ...]:
    """The feature, threshold, flag and key of each of these nodes or surrogates.

    Thresholds count from their column's origin.
    """
    words = words.view(np.int64)
    keys, inputs, flags = key_in(words), input_in(trees, words), flag_in(trees, words) == 1
    feature = np.concatenate([[TREE_UNDEFINED], np.arange(trees.n_features), trees.fine_features])[inputs]
    is_categorical, is_fine = level_counts(trees, feature) > 0, inputs > trees.n_features
    is_numeric = (inputs > 0) & ~is_categorical
    is_coarse = is_numeric & ~is_fine
    threshold = np.where(is_categorical, np.nan, float(TREE_UNDEFINED))
    coarse = keys[is_coarse]
    bits = np.where(coarse >= 0x80000000, coarse ^ 0x80000000, coarse ^ 0xFFFFFFFF).astype(np.uint32)
    threshold[is_coarse] = bits.view(np.float32)
    first_fine = trees.fine_start[inputs[is_fine] - trees.n_features - 1]
    threshold[is_fine] = trees.fine_thresholds[first_fine + keys[is_fine]]
    return feature, threshold, flags, keys


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lists of these lengths laid end to end: the list that each entry is in, and its place there."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - starts_of(counts)[owners]


def read_lists(lists: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries of the lists `[n, ... n entries]` that start at `heads`, and which list each is from."""
    owners, places = spread(lists[heads])
    return lists[heads[owners] + 1 + places], owners


def list_heads(trees: Trees, nodes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Places in `trees.lists`, from offsets within the lists of these nodes' trees."""
    return trees.list_start[np.searchsorted(trees.node_start, nodes, side="right") - 1] + offsets


def level_sets(trees: Trees, n_levels: np.ndarray, flags: np.ndarray, keys: np.ndarray) -> dict[str, Any]:
    """Where missing values and levels go at each node, under the names of `TreeArrays`."""
    masked, listed = np.flatnonzero((n_levels > 0) & (n_levels <= MASK_LEVELS)), np.flatnonzero(n_levels > MASK_LEVELS)
    unseen_left = flags & (n_levels > 0)
    unseen_left[masked] = (keys[masked] >> (n_levels[masked] + 1)) & 1 == 0
    goes_right = np.unpackbits(keys[masked, None].astype("<u4").view(np.uint8), axis=1, bitorder="little")
    mask_owners, mask_levels = np.nonzero(goes_right == unseen_left[masked, None])
    list_levels, list_owners = read_lists(trees.lists, list_heads(trees, listed, keys[listed]))
    nodes, levels = np.append(masked[mask_owners], listed[list_owners]), np.append(mask_levels, list_levels)
    missing_left = np.where(n_levels > 0, unseen_left, flags)
    missing_left[nodes[levels == n_levels[nodes]]] ^= True
    real = levels < n_levels[nodes]
    return {
        "missing_go_to_left": missing_left.astype(np.uint8),
        "is_categorical": n_levels > 0,
        "unseen_go_to_left": unseen_left.astype(np.uint8),
        "level_start": starts_of(np.bincount(nodes[real], minlength=len(keys))),
        "listed_levels": levels[real][np.argsort(nodes[real], kind="stable")],
    }
