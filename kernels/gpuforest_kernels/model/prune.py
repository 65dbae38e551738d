"""Cutting grown trees back to `max_leaf_nodes` and `ccp_alpha`.

A node's split depends only on its rows and its path. So keeping the best splits of a full tree, best first, gives the
very tree that growing best first would.
"""

import heapq

import numpy as np

from ..arrays import MASK_LEVELS, GrownTrees, GrowthParams
from ..jit.compiling import kernel
from ..objectives.base import Statistics, by_statistics
from ..objectives.regression import spread_of
from ..rules import inlined
from ..rules.node_word import flag_in, input_in, is_leaf, key_in, leaf_word, split_word
from ..rules.primitives import choose
from .summary import Summary, Task, summarise

# What becomes of a node.
DROPPED, LEAF, SPLIT = 0, 1, 2


@inlined
def _choose_best_first(
    nodes: np.ndarray, lefts: np.ndarray, gains: np.ndarray, most_leaves: int, split: np.ndarray
) -> None:
    """Mark the splits that best-first growth makes. Of equal gains the earlier node wins."""
    split[:] = False
    frontier = [(-gains[0], 0)]
    for _ in range(most_leaves - 1):
        node = heapq.heappop(frontier)[1]
        split[node] = True
        left = lefts[node]
        for child in range(left, left + 2):
            if not is_leaf(np.int64(nodes[child])):
                heapq.heappush(frontier, (-gains[child], child))


@inlined
def _drop_weak_links(nodes: np.ndarray, lefts: np.ndarray, gains: np.ndarray, price: float, split: np.ndarray) -> None:
    """Unmark each split whose best subtree gains no more than `price` a split.

    This leaves the smallest tree of least cost, which is also where cutting the weakest link again and again ends.
    """
    profits = np.zeros(len(nodes))
    for node in range(len(nodes) - 1, -1, -1):
        if split[node]:
            left = lefts[node]
            profits[node] = max(gains[node] - price + profits[left] + profits[left + 1], 0.0)
            split[node] = profits[node] > 0.0


@kernel
def _decide(grown: GrownTrees, gains: np.ndarray, most_leaves: int, prices: np.ndarray) -> np.ndarray:
    """Each node's fate. `prices` has an entry for each tree, or none."""
    fates = np.full(len(grown.nodes), DROPPED, np.uint8)
    marks, lefts = np.empty(grown.n_nodes.max(), np.bool_), np.empty(grown.n_nodes.max(), np.int64)
    first = 0
    for tree, count in enumerate(grown.n_nodes):
        nodes, tree_gains, split = grown.nodes[first : first + count], gains[first : first + count], marks[:count]
        left = 1
        for node in range(count):
            split[node], lefts[node] = not is_leaf(np.int64(nodes[node])), left
            left += 2 * split[node]
        if most_leaves < (count + 1) // 2:
            _choose_best_first(nodes, lefts, tree_gains, most_leaves, split)
        if len(prices):
            _drop_weak_links(nodes, lefts, tree_gains, prices[tree], split)
        fates[first] = LEAF
        for node in range(count):
            if split[node] and fates[first + node] == LEAF:
                left = first + lefts[node]
                fates[first + node], fates[left], fates[left + 1] = SPLIT, LEAF, LEAF
        first += count
    return fates


_spread_of = by_statistics(
    {
        Statistics.CLASS_WEIGHTS: lambda task, loss: loss,
        Statistics.TARGET_SUMS: lambda task, loss: spread_of(task.objective, loss),
    }
)


@kernel
def _rewrite(
    old: GrownTrees,
    task: Task,
    summary: Summary,
    fates: np.ndarray,
    n_levels: np.ndarray,
    new: GrownTrees,
    places: np.ndarray,
) -> None:
    """Fill `new` with the nodes that stay. A new class leaf gets only room in the lists, whose place is noted."""
    first = first_listed = n_nodes = n_leaves = n_listed = old_leaf = 0
    for tree in range(len(old.n_nodes)):
        root, first_leaf, list_start = n_nodes, n_leaves, n_listed
        for node in range(first, first + old.n_nodes[tree]):
            word = np.int64(old.nodes[node])
            old_leaf += is_leaf(word)
            if fates[node] == DROPPED:
                continue
            key, distance, source, length = key_in(word), 0, 0, 0
            if fates[node] == SPLIT:
                place, feature = n_nodes - root, input_in(old, word) - 1
                distance = 2 * (place - (n_leaves - first_leaf)) + 1 - place
                if feature < len(n_levels) and n_levels[feature] > MASK_LEVELS:
                    source, key = first_listed + key, n_listed - list_start
                    length = 1 + old.lists[source]
            else:
                new.leaf_rows[n_leaves], new.leaf_weights[n_leaves] = summary.rows[node], summary.weights[node]
                if task.n_classes == 0:
                    key = n_leaves - first_leaf
                    for output in range(task.n_outputs):
                        mean = summary.means[node * task.n_outputs + output]
                        new.leaf_values[n_leaves * task.n_outputs + output] = mean
                    spread = _spread_of(task, summary.losses[node] / summary.weights[node] / task.n_outputs)
                    new.leaf_spread[n_leaves] = old.leaf_spread[old_leaf - 1] if is_leaf(word) else spread
                elif not is_leaf(word) or key >= task.n_classes:
                    key, places[node] = task.n_classes + n_listed - list_start, n_listed
                    n_listed += 2 + 2 * summary.n_present[node]
                n_leaves += 1
            for index in range(length):
                new.lists[n_listed + index] = old.lists[source + index]
            new.nodes[n_nodes] = choose(
                distance > 0, split_word(old, key, distance, flag_in(old, word), input_in(old, word)), leaf_word(key)
            )
            n_nodes, n_listed = n_nodes + 1, n_listed + length
        new.n_nodes[tree], new.n_listed[tree] = n_nodes - root, n_listed - list_start
        first, first_listed = first + old.n_nodes[tree], first_listed + old.n_listed[tree]


def prune(
    grown: GrownTrees,
    growth: GrowthParams,
    max_leaf_nodes: int | None,
    ccp_alpha: float,
    target_exponent: int,
    n_levels: np.ndarray,
) -> GrownTrees:
    """Apply the two limits as scikit-learn does, in this order. `n_levels` is by feature, and 0 for a numeric one."""
    if max_leaf_nodes is None and ccp_alpha == 0:
        return grown
    regression = not growth.objective.is_classifier()
    task = Task(growth.objective, growth.n_outputs, 0 if regression else growth.n_channels)
    summary = summarise(grown, task)
    prices = np.empty(0)
    if ccp_alpha > 0:
        root_weights = summary.weights[np.cumsum(grown.n_nodes) - grown.n_nodes]
        with np.errstate(over="ignore"):
            prices = (
                np.ldexp(float(ccp_alpha), -task.objective.degree * target_exponent) * root_weights * task.n_outputs
            )
    most_leaves = int(min(max_leaf_nodes or len(grown.nodes), len(grown.nodes)))
    fates = _decide(grown, summary.gains, most_leaves, prices)

    n_leaves = np.count_nonzero(fates == LEAF)
    room = len(grown.lists) + (0 if regression else 2 * n_leaves + 2 * int(summary.n_present[fates == LEAF].sum()))
    stays = fates[: len(grown.node_losses)] != DROPPED
    pruned = GrownTrees(
        nodes=np.empty(np.count_nonzero(fates), np.uint64),
        n_nodes=np.empty_like(grown.n_nodes),
        lists=np.empty(room, np.int32),
        n_listed=np.empty_like(grown.n_listed),
        leaf_values=np.empty(n_leaves * task.n_outputs if regression else 0),
        leaf_spread=np.empty(n_leaves if regression else 0, np.float32),
        leaf_rows=np.empty(n_leaves, np.int32),
        leaf_weights=np.empty(n_leaves, np.int32),
        fine_thresholds=grown.fine_thresholds,
        node_values=grown.node_values.reshape(-1, task.n_outputs)[stays].ravel(),
        node_losses=grown.node_losses[stays],
        input_bits=grown.input_bits,
    )
    places = np.full(len(fates), -1)
    _rewrite(grown, task, summary, fates, np.array(n_levels, np.int64), pruned, places)
    if not regression:
        summarise(grown, task, places, pruned.lists)
    return pruned._replace(lists=pruned.lists[: pruned.n_listed.sum()])
