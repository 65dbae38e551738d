"""Ordering the levels of categorical columns on the CPU. `rules/levels.py` explains the order."""

from typing import Any

import numpy as np

from ..arrays import NARROW_CODES, CodedMatrix, GrowthParams
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset
from ..objectives.base import is_classifier
from ..rules import inlined
from ..rules.draws import draw
from ..rules.levels import (
    BLUR,
    LEVEL_BITS,
    N_SUMS,
    PROJECTION,
    SQUARED_TARGET_SUM,
    SQUARED_WEIGHT_SUM,
    TARGET_SUM,
    WEIGHT_SUM,
    column_mean,
    column_trust,
    level_parts,
    level_sort_key,
    order_key,
    projected,
    quantised,
    rank_of,
)


@inlined
def quantise_targets(
    growth: GrowthParams, key: int, targets: Any, n_rows: int, rows: Any, size: int, quanta: Any, spare: Any
) -> None:
    for i in range(size):
        spare[i] = 0.0
    for output in range(growth.n_outputs):
        for i in range(size):
            spare[i] += projected(key, is_classifier(growth.objective), output, targets[output * n_rows + rows[i]])
    lowest = highest = spare[0]
    for i in range(size):
        lowest, highest = min(lowest, spare[i]), max(highest, spare[i])
    for i in range(size):
        quanta[i] = quantised(spare[i], lowest, highest)


@inlined
def add_levels(codes: Any, rows: Any, weights: Any, quanta: Any, size: int, sums: Any) -> None:
    for i in range(size):
        level, weight, quantum = (
            offset(sums, N_SUMS * np.int64(codes[rows[i]])),
            np.int64(weights[i]),
            np.int64(quanta[i]),
        )
        level[WEIGHT_SUM] += weight
        level[SQUARED_WEIGHT_SUM] += weight * weight
        level[TARGET_SUM] += weight * quantum
        level[SQUARED_TARGET_SUM] += weight * quantum * quantum


@inlined
def fill_sort_keys(key: int, n_levels: int, sums: Any, sort_keys: Any) -> None:
    weight = quanta = squared_quanta = between = by_chance = 0
    for level in range(n_levels):
        own = offset(sums, N_SUMS * level)
        weight += own[WEIGHT_SUM]
        quanta += own[TARGET_SUM]
        squared_quanta += own[SQUARED_TARGET_SUM]
    mean = column_mean(weight, quanta)
    for level in range(n_levels):
        own = offset(sums, N_SUMS * level)
        parts = level_parts(own[WEIGHT_SUM], own[SQUARED_WEIGHT_SUM], own[TARGET_SUM], mean)
        between, by_chance = between + parts[0], by_chance + parts[1]
    explained, blurred = column_trust(n_levels, weight, mean, squared_quanta, between, by_chance)
    for level in range(n_levels):
        own = offset(sums, N_SUMS * level)
        sort_keys[level] = level_sort_key(
            key, level, own[WEIGHT_SUM], own[SQUARED_WEIGHT_SUM], own[TARGET_SUM], mean, explained, blurred
        )


@inlined
def shell_sort(keys: Any, count: int) -> None:
    """Numba's own sort takes a second to compile."""
    gap = count
    while gap > 1:
        gap = max(gap * 4 // 11, 1)
        for first in range(gap, count):
            key, place = keys[first], first
            while place >= gap and keys[place - gap] > key:
                keys[place], place = keys[place - gap], place - gap
            keys[place] = key


@kernel
def _rank_levels(
    matrix: CodedMatrix,
    targets: np.ndarray,
    bags: np.ndarray,
    growth: GrowthParams,
    first_tree: int,
    ranks: np.ndarray,
    integers: np.ndarray,
    floats: np.ndarray,
    level_sums: np.ndarray,
    sort_keys: np.ndarray,
) -> None:
    coded, n_rows, sums = pointers(matrix), bags.shape[1], pointers(level_sums)
    rows, weights, quanta = (
        pointers(integers),
        offset(pointers(integers), n_rows),
        offset(pointers(integers), 2 * n_rows),
    )
    for index in range(len(ranks)):
        tree, size = first_tree + index, 0
        for row in range(n_rows):
            weight = bags[index, row]
            rows[size], weights[size] = row, weight
            size += weight > 0
        key = order_key(growth.seed, tree, PROJECTION)
        quantise_targets(growth, key, pointers(targets), n_rows, rows, size, quanta, pointers(floats))
        for feature in range(growth.n_features):
            if coded.level_start[feature] < 0:
                continue
            n_levels, n_codes = np.int64(coded.missing_code[feature]), coded.n_codes[feature]
            for entry in range(N_SUMS * n_codes):
                sums[entry] = 0
            if n_codes > NARROW_CODES:
                add_levels(offset(coded.wide, feature * coded.stride), rows, weights, quanta, size, sums)
            else:
                add_levels(offset(coded.narrow, 2 * feature * coded.stride), rows, weights, quanta, size, sums)
            fill_sort_keys(draw(order_key(growth.seed, tree, BLUR), feature), n_levels, sums, pointers(sort_keys))
            shell_sort(pointers(sort_keys), n_levels)
            column = offset(pointers(ranks), index * coded.n_ranks + coded.level_start[feature])
            column[n_codes - 1] = n_levels
            for rank in range(n_levels):
                column[sort_keys[rank] & ((1 << LEVEL_BITS) - 1)] = rank_of(sort_keys[rank], rank, n_levels)


def level_ranks(
    coded: CodedMatrix, targets: np.ndarray, bags: np.ndarray, growth: GrowthParams, numbers: range
) -> np.ndarray:
    """uint16 (trees, n_ranks), flat: the rank of each level in each of these trees. The missing code keeps its own."""
    ranks = np.empty((len(numbers), coded.n_ranks), np.uint16)
    if coded.n_ranks:
        most_codes = int(coded.n_codes[coded.level_start >= 0].max())
        by_row = np.empty(3 * bags.shape[1], np.int32), np.empty(bags.shape[1])
        by_level = np.empty(N_SUMS * most_codes, np.int64), np.empty(most_codes, np.int64)
        _rank_levels(coded, targets, bags, growth, numbers.start, ranks, *by_row, *by_level)
    return ranks.reshape(-1)
