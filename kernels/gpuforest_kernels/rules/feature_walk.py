"""The order in which a node tries the features.

A tree shuffles the features that are not constant into a list of prime length. Each node walks that list from its own
start, with its own step. For features 0 to 5 the length is 7, and the list might be `[4, 6, 0, 3, 5, 1, 2]`, in which 6
is a hole. Start 2 and step 3 visit the places 2, 5, 1, 4, 0, 3, 6, and so try the features 0, 1, 5, 4, 3 and 2.

Unlike a shuffle for each node, this needs no memory, and threads can each take their own place in the order.
"""

import numpy as np

from ..arrays import Array, CodedMatrix, GrowthParams
from . import rule
from .draws import FEATURE_ORDER, SHUFFLE, draw, in_range, tree_key
from .primitives import choose


@rule
def shuffle_features(coded: CodedMatrix, seed: int, tree: int, order: Array, first: int) -> None:
    """Fill the tree's list at `order[first:]` with a permutation of `coded.walk_features`."""
    key = tree_key(seed, tree, SHUFFLE)
    for place in range(coded.walk_length):
        other = first + in_range(draw(key, place), place + 1)
        order[first + place] = order[other]
        order[other] = coded.walk_features[place]


@rule
def start_feature_walk(coded: CodedMatrix, node_key: int) -> tuple[int, int]:
    """A node's first place and its step. The length is prime, so any step visits every place."""
    number = draw(node_key, FEATURE_ORDER)
    return ((number >> 32) * coded.walk_length) >> 31, 1 + (((number & 0xFFFFFFFF) * (coded.walk_length - 1)) >> 32)


@rule
def next_feature(coded: CodedMatrix, order: Array, first: int, place: int, step: int) -> tuple[int, int]:
    """The feature at this place of the list `order[first:]`, or n_features for a hole; and the next place."""
    return np.int64(order[first + place]), place + step - choose(
        place + step >= coded.walk_length, coded.walk_length, 0
    )


@rule
def place_after(coded: CodedMatrix, place: int, step: int, count: int) -> int:
    """The place after up to 32 steps."""
    return np.int64(np.uint32(place + count * step) % np.uint32(coded.walk_length))


@rule
def features_wanted(growth: GrowthParams, size: int) -> int:
    """How many varying features a node tries. Any that parts two rows is as good as another."""
    return 1 if size == 2 else growth.max_features


@rule
def features_ahead(coded: CodedMatrix, growth: GrowthParams, n_drawn: int, n_found: int, n_wanted: int) -> int:
    """How many more places the node visits, whatever it finds there, after finding `n_found` features that vary."""
    return min(
        coded.walk_length - n_drawn, n_wanted - n_found, max(growth.max_draws - n_drawn, choose(n_found > 0, 0, 1))
    )
