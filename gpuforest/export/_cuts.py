"""A set of levels as cuts on the line of level numbers, for formats that have only thresholds."""

import numpy as np

from .._inputs.matrix import MAX_LEVELS
from .._trees.forest import ForestArrays

# The places on a categorical column's line: unseen (-1) is 0, level k is k + 1, and missing comes after all numbers.
MISSING_PLACE = MAX_LEVELS + 2
N_PLACES = MISSING_PLACE + 1


def find_cuts(arrays: ForestArrays, tree: int) -> np.ndarray:
    """`node * N_PLACES + place`, ascending, for each place that goes the other way than the place before it."""
    nodes = arrays.nodes(tree)
    levels, owners = arrays.levels(tree)
    listed = owners * N_PLACES + levels + 1
    apart = arrays.is_categorical[nodes] & (arrays.missing_go_to_left[nodes] != arrays.unseen_go_to_left[nodes])
    edges = np.setxor1d(listed, listed + 1, assume_unique=True)
    return np.sort(np.append(edges, np.flatnonzero(apart) * N_PLACES + MISSING_PLACE))


def threshold_before(place: np.ndarray) -> np.ndarray:
    """It sends the places before this one left, provided that missing values go right."""
    return np.where(place == MISSING_PLACE, np.inf, place - 1.5)
