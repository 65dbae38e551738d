"""A tree written again for other level numbers and origins, so that it can join trees that saw other rows."""

import numpy as np

from gpuforest_kernels.arrays import MASK_LEVELS, GrownTrees, Model, Trees
from gpuforest_kernels.model.slicing import starts_of, unpack
from gpuforest_kernels.rules.node_word import LOW_HALF, distance_in, input_in, is_leaf, leaf_word, split_word

from .._inputs import Schema
from .splits import level_counts, level_sets, read_tests, spread


class Recoding:
    """From the columns that some trees were fitted on, to `new` ones that have all their levels."""

    def __init__(self, old: Schema, new: Schema) -> None:
        own, theirs = old.fields, new.fields
        # The new number of each old level, feature after feature. A pooled level is the last of both.
        self._new_levels, self._old_level_start = np.empty(old.n_levels.sum(), np.int64), starts_of(old.n_levels)
        for feature, levels in own.levels.items():
            numbers = [theirs.levels[feature].exact[key] for key in levels.keys] + [levels.other] * levels.pooled
            self._new_levels[self._old_level_start[feature] :][: len(numbers)] = numbers
        self._n_levels, self._shifts = new.n_levels, own.origins - theirs.origins

    def apply(self, model: Model) -> GrownTrees:
        """The model has one tree, with no surrogates."""
        trees, words = model.trees, model.trees.nodes.view(np.int64)
        feature, threshold, flags, keys = read_tests(trees, trees.nodes)
        inputs, is_split, old_keys = input_in(trees, words), ~is_leaf(words), keys.copy()
        n_levels, shifts = (np.where(is_split, each[feature.clip(0)], 0) for each in (self._n_levels, self._shifts))

        # A shifted threshold is seldom a float32.
        is_fine = (inputs > trees.n_features) | ((shifts != 0) & np.isfinite(threshold))
        inputs[is_fine], keys[is_fine] = 1 + trees.n_features + feature[is_fine], np.arange(np.count_nonzero(is_fine))

        unseen_left, nodes, levels = self._other_levels(trees, feature, flags, old_keys)
        is_masked, is_listed = (n_levels > 0) & (n_levels <= MASK_LEVELS), n_levels > MASK_LEVELS
        keys[is_masked] = np.where(unseen_left, 0, LOW_HALF)[is_masked]
        np.bitwise_xor.at(keys, nodes[is_masked[nodes]], 1 << levels[is_masked[nodes]])

        mixtures = np.flatnonzero(~is_split & (old_keys >= trees.n_classes) & (trees.n_classes > 0))
        sources, counts = old_keys[mixtures] - trees.n_classes, np.bincount(nodes, minlength=len(words))
        lengths = is_listed * (1 + counts)
        lengths[mixtures] = 2 + 2 * trees.lists[sources]
        heads, lists = starts_of(lengths)[:-1], np.empty(lengths.sum(), np.int32)
        keys[is_listed], keys[mixtures] = heads[is_listed], trees.n_classes + heads[mixtures]
        owners, places = spread(lengths[mixtures])
        lists[heads[mixtures][owners] + places] = trees.lists[sources[owners] + places]
        lists[heads[is_listed]] = counts[is_listed]
        lists[(heads[nodes] + 1 + spread(counts)[1])[is_listed[nodes]]] = levels[is_listed[nodes]]

        splits = split_word(trees, keys, distance_in(trees, words), np.where(n_levels, unseen_left, flags), inputs)
        return unpack(model)._replace(
            nodes=np.where(is_split, splits, leaf_word(keys)).view(np.uint64),
            lists=lists,
            n_listed=np.array([len(lists)]),
            fine_thresholds=(threshold + shifts)[is_fine],
        )

    def _other_levels(
        self, trees: Trees, feature: np.ndarray, flags: np.ndarray, keys: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each node sends unseen levels, and sorted pairs of a node and a level that goes the other way."""
        sets = level_sets(trees, level_counts(trees, feature), flags, keys)
        unseen_left, owners = sets["unseen_go_to_left"], spread(np.diff(sets["level_start"]))[0]
        known = self._new_levels[self._old_level_start[feature[owners]] + sets["listed_levels"]]
        missing = np.flatnonzero(sets["is_categorical"] & (sets["missing_go_to_left"] != unseen_left))
        nodes, levels = np.append(owners, missing), np.append(known, self._n_levels[feature[missing]])
        order = np.argsort(nodes, kind="stable")
        return unseen_left, nodes[order], levels[order]
