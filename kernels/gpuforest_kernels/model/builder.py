"""How batches of grown trees become one model."""

from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import pairwise

import numpy as np

from ..arrays import Array, Counts, GrownTrees, Model, Trees, input_bits
from ..rules.node_word import distance_in, flag_in, input_in, is_leaf, key_in, split_word
from .slicing import starts_of

# From this size of their nodes, packing trees and writing them to fresh memory costs more than handing them over.
THREAD_COPY_BYTES = 1 << 15
# What some trees add to each of a builder's arrays.
Parts = dict[str, np.ndarray]


def _far_distances(nodes: np.ndarray, node_start: np.ndarray, n_input_bits: int) -> np.ndarray:
    """Every node's distance to its left child, or none if their words hold them all."""
    sizes, limit = np.diff(node_start), 1 << (31 - n_input_bits)
    if sizes.max(initial=0) <= limit:
        return np.zeros(0, np.int32)
    distances = np.zeros(len(nodes), np.int32)
    for first, end in pairwise(node_start.tolist()):
        splits = np.flatnonzero(~is_leaf(nodes[first:end]))
        distances[first:end][splits] = 2 * np.arange(len(splits)) + 1 - splits
    return distances if distances.max(initial=0) >= limit else np.zeros(0, np.int32)


def bundle_trees(
    nodes: np.ndarray,
    node_start: np.ndarray,
    lists: np.ndarray,
    list_start: np.ndarray,
    leaf_values: np.ndarray,
    n_levels: np.ndarray,
    fine_features: np.ndarray,
    fine_start: np.ndarray,
    fine_thresholds: np.ndarray,
    class_start: np.ndarray,
    surrogates: np.ndarray | None = None,
    surrogate_lists: np.ndarray | None = None,
    surrogate_list_start: np.ndarray | None = None,
    max_surrogates: int = 0,
) -> Trees:
    """The arrays of `Trees`, with the numbers that follow from them. By default there are no surrogates."""
    n_features = len(n_levels) - 1
    distances = _far_distances(nodes, node_start, input_bits(n_features))
    return Trees(
        *(nodes, node_start, lists, list_start, leaf_values, n_levels),
        *(fine_features, fine_start, fine_thresholds, class_start),
        surrogates=np.zeros(0, np.uint64) if surrogates is None else surrogates,
        surrogate_lists=np.zeros(0, np.int32) if surrogate_lists is None else surrogate_lists,
        surrogate_list_start=np.zeros_like(node_start) if surrogate_list_start is None else surrogate_list_start,
        distances=distances,
        max_surrogates=max_surrogates,
        n_trees=len(node_start) - 1,
        n_features=n_features,
        n_inputs=1 + n_features + len(fine_features),
        input_bits=input_bits(n_features),
        n_outputs=len(class_start) - 1,
        n_classes=int(class_start[-1]),
        categorical=bool(n_levels.any()),
        is_wide=len(distances) > 0,
    )


def _fine_parts(nodes: np.ndarray, features: np.ndarray, thresholds: np.ndarray) -> Parts:
    return {"fine_nodes": nodes, "fine_features": features, "fine_thresholds": thresholds}


def _leaf_parts(values: np.ndarray, rows: Counts, weights: Counts, spread: np.ndarray) -> Parts:
    counts = {"rows": rows.small, "many_rows": rows.large, "weights": weights.small, "heavy_weights": weights.large}
    return {"leaf_values": values, "spread": spread, **counts}


def _copy_each(copies: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """It empties the list, so that no view is left of an array that may be resized."""
    while copies:
        np.copyto(*copies.pop(), "unsafe")


class ModelBuilder:
    """Collects trees in order. Its arrays grow in place, so a model is never held twice."""

    def __init__(
        self, n_levels: np.ndarray, classes_per_output: np.ndarray, n_trees: int = 0, helpers: Executor | None = None
    ) -> None:
        """`n_levels` is 0 for a numeric feature, and `classes_per_output` is all zeros for regression.

        `n_trees`, if known, lets the arrays be sized from the first trees instead of growing with each.
        Grown trees are packed and copied by the threads of `helpers`, if given, and so must not change once added.
        """
        self._n_features = len(n_levels)
        self._n_levels = np.concatenate([[0], n_levels]).astype(np.int32)
        self._class_start = starts_of(classes_per_output).astype(np.int32)
        self.input_bits = input_bits(self._n_features)
        self._arrays = _fine_parts(np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0))
        self._arrays["surrogate_lists"] = np.zeros(0, np.int32)
        self._lengths: dict[str, int] = defaultdict(int)
        self._n_trees, self._first_batch = n_trees, 0
        self._helpers, self._packing, self._copies = helpers, deque[Future[Parts]](), list[Future[None]]()
        # For each added model that has surrogates: the splits before it, and its (splits, max_surrogates) words.
        self._surrogates: list[tuple[int, np.ndarray]] = []

    def add(self, grown: GrownTrees, to_host: Callable[[Array], np.ndarray] = np.asarray) -> None:
        """The trees are packed on the device that holds them, so that less is copied."""
        self._first_batch = self._first_batch or len(grown.n_nodes)
        if self._helpers is None or grown.nodes.nbytes < THREAD_COPY_BYTES:
            self._finish_packing()
            self._add_parts(self._pack(grown, to_host))
            return
        self._packing.append(self._helpers.submit(self._pack, grown, to_host))
        while self._packing and self._packing[0].done():
            self._add_parts(self._packing.popleft().result())

    def add_model(self, model: Model) -> None:
        """Add all the trees of a model with the same features, classes, objective, constraints and scale of targets."""
        self._finish_packing()
        trees = model.trees
        parts = _leaf_parts(trees.leaf_values, model.leaf_rows, model.leaf_weights, model.leaf_spread)
        if len(trees.fine_features):
            nodes, index, keys = self._fine_splits(trees.nodes)
            parts |= _fine_parts(
                nodes, trees.fine_features[index], trees.fine_thresholds[trees.fine_start[index] + keys]
            )
        if trees.max_surrogates:
            earlier = (self._lengths["nodes"] - self._lengths["n_nodes"]) // 2
            self._surrogates.append((earlier, trees.surrogates.reshape(-1, trees.max_surrogates)))
        parts.update(surrogate_lists=trees.surrogate_lists, n_surrogate_entries=np.diff(trees.surrogate_list_start))
        parts.update(nodes=trees.nodes, n_nodes=np.diff(trees.node_start))
        parts.update(lists=trees.lists, n_listed=np.diff(trees.list_start))
        parts.update(node_values=model.node_values, node_losses=model.node_losses)
        self._add_parts(parts)

    def build(self) -> Model:
        """The model, which takes over the builder's arrays."""
        self._finish_packing()
        self._finish_copies()
        arrays, self._arrays = self._arrays, {}
        for name, array in arrays.items():
            array.resize(self._lengths[name], refcheck=False)
        features, thresholds = arrays["fine_features"], arrays["fine_thresholds"]
        order = np.lexsort((thresholds, features))
        features, thresholds, nodes = features[order], thresholds[order], arrays["fine_nodes"][order]
        new = np.ones(len(order), bool)
        new[1:] = (features[1:] != features[:-1]) | (thresholds[1:] != thresholds[:-1])
        fine_features, counts = np.unique(features[new], return_counts=True)
        fine_start, index = starts_of(counts), np.searchsorted(fine_features, features)
        ranks = np.cumsum(new) - 1 - fine_start[index]
        words = arrays["nodes"].view(np.int64)
        kept = distance_in(self, words[nodes]), flag_in(self, words[nodes])
        words[nodes] = split_word(self, ranks, *kept, 1 + self._n_features + index)
        surrogates = self._joined_surrogates((len(arrays["nodes"]) - len(arrays["n_nodes"])) // 2)
        trees = bundle_trees(
            *(arrays["nodes"], starts_of(arrays["n_nodes"]), arrays["lists"], starts_of(arrays["n_listed"])),
            *(arrays["leaf_values"], self._n_levels, fine_features, fine_start, thresholds[new], self._class_start),
            surrogates=surrogates.reshape(-1),
            surrogate_lists=arrays["surrogate_lists"],
            surrogate_list_start=starts_of(arrays["n_surrogate_entries"]),
            max_surrogates=surrogates.shape[1],
        )
        rows, weights = Counts(arrays["rows"], arrays["many_rows"]), Counts(arrays["weights"], arrays["heavy_weights"])
        return Model(trees, rows, weights, arrays["spread"], arrays["node_values"], arrays["node_losses"])

    def _joined_surrogates(self, n_splits: int) -> np.ndarray:
        """Every split's words, padded to the most that any added model has."""
        joined = np.zeros((n_splits, max((words.shape[1] for _, words in self._surrogates), default=0)), np.uint64)
        for first, words in self._surrogates:
            joined[first : first + len(words), : words.shape[1]] = words
        return joined

    def _fine_splits(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which nodes are fine splits, which fine input each has, and its key."""
        words = words.view(np.int64)
        nodes = (input_in(self, words) > self._n_features).nonzero()[0]
        return nodes, input_in(self, words[nodes]) - 1 - self._n_features, key_in(words[nodes])

    def _pack(self, grown: GrownTrees, to_host: Callable[[Array], np.ndarray]) -> Parts:
        rows, weights = (Counts(*map(to_host, Counts.pack(each))) for each in (grown.leaf_rows, grown.leaf_weights))
        spread = grown.leaf_spread[grown.leaf_rows > 1] if len(grown.leaf_spread) else grown.leaf_spread
        parts = _leaf_parts(to_host(grown.leaf_values), rows, weights, to_host(spread))
        if len(grown.fine_thresholds):
            nodes, features, keys = self._fine_splits(grown.nodes)
            parts |= _fine_parts(*map(to_host, (nodes, features, grown.fine_thresholds[keys])))
        parts.update(nodes=to_host(grown.nodes), n_nodes=grown.n_nodes)
        parts.update(lists=to_host(grown.lists), n_listed=grown.n_listed)
        parts.update(node_values=to_host(grown.node_values), node_losses=to_host(grown.node_losses))
        return parts | {"n_surrogate_entries": np.zeros(len(grown.n_nodes), np.int64)}

    def _add_parts(self, parts: Parts) -> None:
        if "fine_nodes" in parts:
            parts["fine_nodes"] = parts["fine_nodes"] + self._lengths["nodes"]
        copies = []
        for name, part in parts.items():
            start, end = self._lengths[name], self._lengths[name] + len(part)
            self._lengths[name] = end
            if name not in self._arrays:
                if self._first_batch == self._n_trees > 0 and part.flags.owndata:
                    self._arrays[name] = part  # all the trees came at once, as they often do from a GPU
                    continue
                # Room that is never written takes no memory.
                self._arrays[name] = np.empty(int(1.1 * end * self._n_trees / max(self._first_batch, 1)), part.dtype)
            if end > len(self._arrays[name]):
                self._finish_copies()
                self._arrays[name].resize(end, refcheck=False)
            copies.append((self._arrays[name][start:end], part))
        if self._helpers is not None and parts["nodes"].nbytes >= THREAD_COPY_BYTES:
            self._copies.append(self._helpers.submit(_copy_each, copies))
        else:
            _copy_each(copies)

    def _finish_packing(self) -> None:
        while self._packing:
            self._add_parts(self._packing.popleft().result())

    def _finish_copies(self) -> None:
        while self._copies:
            self._copies.pop().result()
