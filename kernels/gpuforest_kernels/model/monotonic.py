"""Clipping the values of grown trees, so that no prediction moves against a feature's direction.

Growth takes only cuts whose sides are in the right order. Here each such split gets a bound, which all the leaves on
one side must stay under, and all those on the other side over.
"""

import numpy as np

from ..arrays import CLIPPED_WEIGHT, MASK_LEVELS, GrownTrees, GrowthParams
from ..jit.compiling import kernel
from ..rules import inlined
from ..rules.node_word import LOW_HALF, input_in, is_leaf, key_in, leaf_word
from ..rules.splits import HIGHEST_KEY
from .isotonic import Shape, find_bounds
from .summary import Task, summarise

# The list of a leaf with both classes.
MIXTURE_LENGTH = 6


@kernel
def _second_class_shares(grown: GrownTrees, weights: np.ndarray) -> np.ndarray:
    shares, end, first_listed = np.empty(len(grown.nodes)), len(grown.nodes), len(grown.lists)
    for tree in range(len(grown.n_nodes) - 1, -1, -1):
        child, first_listed = end, first_listed - grown.n_listed[tree]
        for node in range(end - 1, end - 1 - grown.n_nodes[tree], -1):
            word = np.int64(grown.nodes[node])
            if not is_leaf(word):
                child -= 2
                shares[node] = shares[child] + shares[child + 1]
            elif key_in(word) < 2:
                shares[node] = key_in(word) * weights[node]
            else:
                last_pair = first_listed + key_in(word) - 2 + 2 * grown.lists[first_listed + key_in(word) - 2]
                shares[node] = grown.lists[last_pair] * grown.lists[last_pair + 1]
        end -= grown.n_nodes[tree]
    return shares / weights


@inlined
def _direction_of(grown: GrownTrees, directions: np.ndarray, word: np.int64) -> int:
    feature = input_in(grown, word) - 1
    if feature >= len(directions):
        return directions[feature - len(directions)]
    # A split between present and missing values orders nothing.
    return directions[feature] * (key_in(word) != HIGHEST_KEY)


@kernel
def _clip(
    grown: GrownTrees,
    directions: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    are_medians: bool,
    are_shares: bool,
) -> np.ndarray:
    clipped, first, room = values.copy(), 0, grown.n_nodes.max()
    shape, (lowest, highest) = Shape(np.empty(room, np.int32), np.empty(room, np.int8)), np.empty((2, room))
    for count in grown.n_nodes:
        own, lowest[0], highest[0], left = clipped[first : first + count], -np.inf, np.inf, 1
        for node in range(count):
            word, shape.lefts[node] = np.int64(grown.nodes[first + node]), 0
            if not is_leaf(word):
                shape.lefts[node], shape.directions[node], left = left, _direction_of(grown, directions, word), left + 2
        bounds = find_bounds(shape, own, weights[first : first + count], are_medians, are_shares)
        for node in range(count):
            own[node] = min(max(own[node], lowest[node]), highest[node])
            left, direction = shape.lefts[node], shape.directions[node]
            if left:
                lowest[left] = lowest[left + 1] = lowest[node]
                highest[left] = highest[left + 1] = highest[node]
                if direction:
                    bound = min(max(bounds[node], lowest[node]), highest[node])
                    highest[left + (direction < 0)] = lowest[left + (direction > 0)] = bound
        first += count
    return clipped


@kernel
def _relist(old: GrownTrees, n_levels: np.ndarray, shares: np.ndarray, new: GrownTrees) -> None:
    """Write the lists again, with a new entry for each leaf whose share was clipped."""
    first = first_listed = end = 0
    for tree in range(len(old.n_nodes)):
        list_start = end
        for node in range(first, first + old.n_nodes[tree]):
            word, source, length, share = np.int64(old.nodes[node]), first_listed, 0, new.node_values[node]
            if not is_leaf(word):
                feature = input_in(old, word) - 1
                if feature < len(n_levels) and n_levels[feature] > MASK_LEVELS:
                    source += key_in(word)
                    word, length = leaf_word(end - list_start) | word & LOW_HALF, 1 + old.lists[source]
            elif share == 0.0 or share == 1.0:
                word = leaf_word(np.int64(share))
            elif share == shares[node]:
                source += key_in(word) - 2
                word, length = leaf_word(2 + end - list_start), MIXTURE_LENGTH
            else:
                word, second = leaf_word(2 + end - list_start), np.int64(share * CLIPPED_WEIGHT)
                for index, number in enumerate((2, CLIPPED_WEIGHT, 0, CLIPPED_WEIGHT - second, 1, second)):
                    new.lists[end + index] = number
                end += MIXTURE_LENGTH
            for index in range(length):
                new.lists[end + index] = old.lists[source + index]
            new.nodes[node], end = word, end + length
        new.n_listed[tree] = end - list_start
        first, first_listed = first + old.n_nodes[tree], first_listed + old.n_listed[tree]


def clip_values(grown: GrownTrees, growth: GrowthParams, n_levels: np.ndarray) -> GrownTrees:
    """The trees have one output, a number or one of two classes. Their losses stay those of the training rows."""
    are_classes = growth.objective.is_classifier()
    summary = summarise(grown, Task(growth.objective, 1, 2 if are_classes else 0))
    values = _second_class_shares(grown, summary.weights) if are_classes else summary.means
    bounded = _clip(grown, growth.directions, values, summary.weights, growth.objective.sorts_targets, are_classes)
    clipped = grown._replace(node_values=bounded, node_losses=summary.losses)
    if not are_classes:
        return clipped._replace(leaf_values=clipped.node_values.compress(is_leaf(grown.nodes)))
    lists = np.empty(len(grown.lists) + MIXTURE_LENGTH * len(grown.leaf_rows), np.int32)
    clipped = clipped._replace(nodes=np.empty_like(grown.nodes), lists=lists, n_listed=np.empty_like(grown.n_listed))
    _relist(grown, np.array(n_levels, np.int64), values, clipped)
    return clipped._replace(lists=lists[: clipped.n_listed.sum()])
