"""The order in which a tree sees a categorical column's levels, which makes a cut a split between two sets.

The best set for one target comes from ordering levels by their mean. But a small level's mean is mostly its own rows'
noise, and a tree that cuts along that order learns the noise. So means are shrunk, and then blurred with random
numbers: not at all where the column explains much of the target, and into a plain shuffle where it explains nothing.

Only the tree's in-bag rows count, or out-of-bag rows would be scored on an order that had seen their targets.
"""

import math

import numpy as np

from . import rule
from .draws import LEVEL_ORDER, draw, tree_key
from .primitives import Number, choose, product

# Integer sums over the in-bag rows of one level, from their weights and quanta.
WEIGHT_SUM, SQUARED_WEIGHT_SUM, TARGET_SUM, SQUARED_TARGET_SUM = range(4)
N_SUMS = 4
# A row's quantum is its projected target as an integer up to this, so that weighted squares sum to under 2**62.
TOP_QUANTUM = 65535.0
# With this many levels or fewer, every order offers the same splits.
UNORDERED_LEVELS = 2
# A column of small levels that explains this share of the variance is blurred by one standard deviation of the target.
# It is tuned so that the aircraft in the flights table are all but shuffled, while stronger effects keep their order.
FAINT_SHARE = 0.025
CHANCE_UNIT = 65536.0
# A sort key leaves 24 bits above these for the feature.
LEVEL_BITS, POSITION_BITS = 16, 23
PROJECTION, BLUR = range(2)
# The rank of a level that has no row in the tree's bag. Every split sends it where unseen levels go.
NO_RANK = 65535
# No level in the bag reaches this position, so the others, and the missing code, sort last.
LAST_POSITION = (1 << POSITION_BITS) - 1


@rule
def order_key(seed: int, tree: int, purpose: int) -> int:
    return draw(tree_key(seed, tree, LEVEL_ORDER), purpose)


@rule
def signed_draw(key: int, index: int) -> float:
    """A number drawn evenly from -1 to 1."""
    return product(np.float64((draw(key, index) >> 10) - (1 << 52)), 2.0**-52)


@rule
def projected(key: int, is_class: bool, output: int, target: Number) -> float:
    """One output's part in the single number that stands for a row's targets. Parts are added in order, from zero.

    Each tree draws its own value for each class, or its own factor for each output.
    """
    if is_class:
        return signed_draw(key, np.int64(target))
    return product(signed_draw(key, output), np.float64(target))


@rule
def quantised(projection: float, lowest: float, highest: float) -> int:
    return np.int64((projection - lowest) / (highest - lowest) * TOP_QUANTUM) if lowest < highest else 0


@rule
def level_parts(weight: int, squared_weights: int, quanta: int, mean: float) -> tuple[int, int]:
    """A level's part in the squares between levels, and in what noise of unit variance would put there."""
    if weight == 0:
        return 0, 0
    effect = np.float64(quanta) / np.float64(weight) - mean
    between = np.int64(effect * effect * np.float64(weight))
    return between, np.int64(np.float64(squared_weights) / np.float64(weight) * CHANCE_UNIT)


@rule
def column_mean(weight: int, quanta: int) -> float:
    return np.float64(quanta) / np.float64(max(weight, 1))


@rule
def column_trust(
    n_levels: int, weight: int, mean: float, squared_quanta: int, between: int, by_chance: int
) -> tuple[float, float]:
    """The share of variance that levels explain beyond chance, and the share of a level's position that is random."""
    variance = np.float64(squared_quanta) / np.float64(max(weight, 1)) - product(mean, mean)
    if n_levels <= UNORDERED_LEVELS or variance <= 0.0:
        return 0.0, 1.0
    chance = np.float64(by_chance) / CHANCE_UNIT / np.float64(weight)
    standard_error = product(chance, math.sqrt(2.0 * max(1.0 - chance, 0.0) / np.float64(n_levels)))
    explained = min(np.float64(between) / np.float64(weight) / variance, 1.0) - chance - standard_error
    if explained <= 0.0:
        return 0.0, 1.0
    faintness = FAINT_SHARE / explained
    blur = product(math.sqrt(variance) * (chance / (chance + explained)), faintness * faintness)
    return explained, blur / (blur + TOP_QUANTUM)


@rule
def level_sort_key(
    key: int, level: int, weight: int, squared_weights: int, quanta: int, mean: float, explained: float, blurred: float
) -> int:
    """The level's position, with the level itself in the low bits. `key` is the column's own."""
    if weight == 0:
        return LAST_POSITION << LEVEL_BITS | level
    # Unequal weights make a level's rows count for fewer.
    evidence = product(np.float64(weight) * np.float64(weight) / np.float64(squared_weights), explained)
    effect = (np.float64(quanta) / np.float64(weight) - mean) / TOP_QUANTUM * evidence / (evidence + (1.0 - explained))
    position = product(effect, 1.0 - blurred) + product(signed_draw(key, level), blurred)
    return np.int64((position + 1.0) * np.float64((1 << (POSITION_BITS - 1)) - 1)) << LEVEL_BITS | level


@rule
def rank_of(sort_key: int, place: int, n_levels: int) -> int:
    """The rank of the level whose key sorted to `place`. The missing code keeps its own number."""
    unranked = (sort_key >> LEVEL_BITS) & LAST_POSITION == LAST_POSITION and place < n_levels
    return choose(unranked, NO_RANK, place)
