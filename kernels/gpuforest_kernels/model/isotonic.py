"""The bound that each constrained split puts between its sides, so that the leaves move as little as they can.

A constrained split orders all the leaves on one side before all those on the other, and a free split orders none. Under
such an order, isotonic regression works from the leaves up. Each subtree keeps its leaves sorted by value. A free split
merges its sides. A constrained one pools the highest leaves of its lower side with the lowest of its upper side.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import CLIPPED_WEIGHT, Array
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..rules import inlined
from ..rules.primitives import choose


class Shape(NamedTuple):
    """Each node of one tree, in breadth-first order."""

    lefts: Array  # int32: its left child, or 0 for a leaf
    directions: Array  # int8: 1 if its right side must be the higher, -1 if its left side must, or 0


class _Leaves(NamedTuple):
    """A subtree's leaves lie side by side, those of its lower side first."""

    values: Array  # float64
    weights: Array  # int32


# Where a split's leaves start, where its second side starts, and where they end.
Span = tuple[int, int, int]


@inlined
def _merge(leaves: _Leaves, spare: _Leaves, span: Span) -> None:
    first, second, end = span
    for place in range(first, second):
        spare.values[place], spare.weights[place] = leaves.values[place], leaves.weights[place]
    one, other, place = first, second, first
    while (one < second) & (other < end):
        takes_other = leaves.values[other] < spare.values[one]
        leaves.values[place] = choose(takes_other, leaves.values[other], spare.values[one])
        leaves.weights[place] = choose(takes_other, leaves.weights[other], spare.weights[one])
        one, other, place = one + 1 - takes_other, other + takes_other, place + 1
    for rest in range(second - one):
        leaves.values[place + rest], leaves.weights[place + rest] = spare.values[one + rest], spare.weights[one + rest]


@inlined
def _pooled_mean(leaves: _Leaves, span: Span) -> float:
    """The mean of the leaves that would cross it. Clipping them to it keeps the subtree's mean."""
    first, second, end = span
    below, above = second - 2, second
    total, weight = leaves.values[second - 1] * leaves.weights[second - 1], np.float64(leaves.weights[second - 1])
    while True:
        if above < end and (above == second or leaves.values[above] * weight < total):
            place, above = above, above + 1
        elif below >= first and leaves.values[below] * weight > total:
            place, below = below, below - 1
        else:
            return total / weight
        total, weight = total + leaves.values[place] * leaves.weights[place], weight + leaves.weights[place]


@inlined
def _pooled_median(leaves: _Leaves, span: Span) -> float:
    """The middle of the range in which as much weight would cross from one side as from the other."""
    first, second, end = span
    below, above, low, high = second - 1, second, -np.inf, np.inf
    lower_weight, upper_weight = np.int64(0), np.int64(0)
    while below >= first and above < end and leaves.values[below] > leaves.values[above]:
        low, high = leaves.values[above], leaves.values[below]
        with_lower, with_upper = lower_weight + leaves.weights[below], upper_weight + leaves.weights[above]
        if with_lower <= with_upper:
            lower_weight, below = with_lower, below - 1
        if with_upper <= with_lower:
            upper_weight, above = with_upper, above + 1
    low = max(low, leaves.values[below]) if below >= first else low
    high = min(high, leaves.values[above]) if above < end else high
    return (low + high) / 2


@inlined
def _pool(leaves: _Leaves, span: Span, are_medians: bool, are_shares: bool) -> float:
    """Clip the two sides to a bound between them, and return it."""
    first, second, end = span
    # With no overlap the median is midway between the sides, and moves no leaf.
    overlap = leaves.values[second - 1] > leaves.values[second]
    bound = _pooled_mean(leaves, span) if overlap and not are_medians else _pooled_median(leaves, span)
    if are_shares:
        bound = np.rint(bound * CLIPPED_WEIGHT) / CLIPPED_WEIGHT
    below, above = second - 1, second
    while below >= first and leaves.values[below] > bound:
        leaves.values[below], below = bound, below - 1
    while above < end and leaves.values[above] < bound:
        leaves.values[above], above = bound, above + 1
    return bound


@kernel
def find_bounds(
    shape: Shape, values: np.ndarray, weights: np.ndarray, are_medians: bool, are_shares: bool
) -> np.ndarray:
    """float64 (nodes,): each constrained split's bound, before those of the splits above it are applied."""
    lefts, directions, n_nodes = shape.lefts, shape.directions, len(values)
    sizes, starts, bounds = np.ones(n_nodes, np.int64), np.zeros(n_nodes, np.int64), np.zeros(n_nodes)
    for node in range(n_nodes - 1, -1, -1):
        if lefts[node]:
            sizes[node] = sizes[lefts[node]] + sizes[lefts[node] + 1]
    leaves = _Leaves(np.empty(sizes[0]), np.empty(sizes[0], np.int32))
    spare = _Leaves(np.empty(sizes[0]), np.empty(sizes[0], np.int32))
    for node in range(n_nodes):
        if lefts[node]:
            lower, upper = lefts[node] + (directions[node] < 0), lefts[node] + (directions[node] >= 0)
            starts[lower], starts[upper] = starts[node], starts[node] + sizes[lower]
        else:
            leaves.values[starts[node]], leaves.weights[starts[node]] = values[node], weights[node]
    _pool_upwards(shape, starts, sizes, leaves, spare, are_medians, are_shares, bounds)
    return bounds


@kernel
def _pool_upwards(
    shape: Shape,
    starts: np.ndarray,
    sizes: np.ndarray,
    own: _Leaves,
    scratch: _Leaves,
    are_medians: bool,
    are_shares: bool,
    bounds: np.ndarray,
) -> None:
    leaves, spare = pointers(own), pointers(scratch)
    for node in range(len(bounds) - 1, -1, -1):
        left = shape.lefts[node]
        if left:
            span = starts[node], max(starts[left], starts[left + 1]), starts[node] + sizes[node]
            if shape.directions[node]:
                bounds[node] = _pool(leaves, span, are_medians, are_shares)
            else:
                _merge(leaves, spare, span)
