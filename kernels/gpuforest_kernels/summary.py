"""What every node held in training, worked out from the leaves, which alone keep statistics."""

from typing import Any, NamedTuple

import numpy as np

from .cpu.lanes import offset, pointers
from .cpu.runtime import kernel
from .rules import inlined
from .rules.primitives import choose
from .rules.routing import key_in
from .tables import Array, Grown

NO_CLASS = 2**31 - 1


class Task(NamedTuple):
    n_outputs: int
    n_classes: int  # through all outputs, and 0 for regression
    entropy: bool


class Summary(NamedTuple):
    """Each node of a batch of trees. Losses are weight times impurity, summed over outputs."""

    rows: Array  # int32 (nodes,)
    weights: Array  # int32 (nodes,)
    # A split's gain comes from the contrast between its children, and its loss is their losses plus that gain. So no
    # step takes the difference of two large sums, and a split that changes nothing gains exactly 0.
    gains: Array  # float64 (nodes,)
    losses: Array  # float64 (nodes,)
    means: Array  # float64 (nodes, outputs), for regression
    n_present: Array  # int32 (nodes,), for classification: the classes that the node has


class _Queue(NamedTuple):
    """A ring that holds the classes of the nodes whose parent is yet to come, ascending within each node.

    Read backwards, breadth-first order meets parents in the order of their children, so first in is first out. The
    waiting nodes share no leaf, so they never hold more entries than the leaves do, however many classes there are.
    """

    classes: Array  # int32
    weights: Array  # int32
    mask: int


@inlined
def is_leaf(word: int) -> bool:
    return np.uint32(word) == 0


@inlined
def _class_loss(entropy: bool, count: int, weight: int) -> float:
    return count * (np.log2(weight / count) if entropy else (weight - count) / weight)


@inlined
def _class_gain(entropy: bool, left: int, right: int, left_weight: int, right_weight: int) -> float:
    """One class's part in a split's gain. For Gini, the sum is still to be divided by the three weights."""
    if not entropy:
        contrast = np.float64(left * right_weight - right * left_weight)
        return contrast * contrast
    weight, total, gain = left_weight + right_weight, left + right, 0.0
    if left > 0:
        gain += left * np.log2((left * weight) / (total * left_weight))
    if right > 0:
        gain += right * np.log2((right * weight) / (total * right_weight))
    return gain


@inlined
def _queue_leaf(task: Task, out: Summary, node: int, key: int, lists: Any, queue: _Queue, tail: int) -> None:
    out.n_present[node], out.losses[node] = 1, 0.0
    if key < task.n_classes:
        queue.classes[tail & queue.mask], queue.weights[tail & queue.mask] = key, out.weights[node]
        return
    entry = offset(lists, key - task.n_classes)
    out.n_present[node] = entry[0]
    for index in range(entry[0]):
        place = (tail + index) & queue.mask
        queue.classes[place], queue.weights[place] = entry[2 + 2 * index], entry[3 + 2 * index]
        out.losses[node] += _class_loss(task.entropy, np.int64(entry[3 + 2 * index]), np.int64(entry[1]))


@inlined
def _merge_classes(task: Task, out: Summary, node: int, child: int, queue: _Queue, head: int, tail: int) -> float:
    """Queue a split's classes at `tail`, from its right and then its left child's at `head`. Returns its gain."""
    left_weight, right_weight = np.int64(out.weights[child]), np.int64(out.weights[child + 1])
    right, right_end = head, head + out.n_present[child + 1]
    left, left_end = right_end, right_end + out.n_present[child]
    gain, end = 0.0, tail
    while (left < left_end) | (right < right_end):
        left_class = choose(left < left_end, np.int64(queue.classes[left & queue.mask]), NO_CLASS)
        right_class = choose(right < right_end, np.int64(queue.classes[right & queue.mask]), NO_CLASS)
        label = min(left_class, right_class)
        on_left = choose(left_class == label, np.int64(queue.weights[left & queue.mask]), 0)
        on_right = choose(right_class == label, np.int64(queue.weights[right & queue.mask]), 0)
        gain += _class_gain(task.entropy, on_left, on_right, left_weight, right_weight)
        queue.classes[end & queue.mask], queue.weights[end & queue.mask] = label, on_left + on_right
        left, right, end = left + (left_class == label), right + (right_class == label), end + 1
    out.n_present[node] = end - tail
    return max(gain, 0.0) if task.entropy else gain / (np.float64(left_weight * right_weight) * out.weights[node])


@inlined
def _merge_means(task: Task, out: Summary, node: int, child: int) -> float:
    """Set a split's means from its children's. Returns its gain."""
    right_share, distance = out.weights[child + 1] / out.weights[node], 0.0
    for output in range(task.n_outputs):
        left = out.means[child * task.n_outputs + output]
        step = out.means[(child + 1) * task.n_outputs + output] - left
        out.means[node * task.n_outputs + output] = left + step * right_share
        distance += step * step
    return distance * out.weights[child] * right_share


@inlined
def _write_mixture(out: Summary, node: int, queue: _Queue, first: int, entry: Any) -> None:
    entry[0], entry[1] = out.n_present[node], out.weights[node]
    for index in range(out.n_present[node]):
        place = (first + index) & queue.mask
        entry[2 + 2 * index], entry[3 + 2 * index] = queue.classes[place], queue.weights[place]


@kernel
def _add_up(batch: Grown, task: Task, summary: Summary, ring: _Queue, places: np.ndarray, mixtures: np.ndarray) -> None:
    grown, out, queue = pointers(batch), pointers(summary), pointers(ring)
    end, leaf, first_listed = len(batch.nodes), len(batch.leaf_rows), len(batch.lists)
    for tree in range(len(batch.n_nodes) - 1, -1, -1):
        first_listed -= grown.n_listed[tree]
        child, head, tail = end, np.int64(0), np.int64(0)
        for node in range(end - 1, end - 1 - grown.n_nodes[tree], -1):
            word = np.int64(grown.nodes[node])
            if is_leaf(word):
                leaf -= 1
                out.rows[node], out.weights[node], out.gains[node] = grown.leaf_rows[leaf], grown.leaf_weights[leaf], 0
                if task.n_classes:
                    _queue_leaf(task, out, node, key_in(word), offset(grown.lists, first_listed), queue, tail)
                else:
                    spread = np.float64(grown.leaf_spread[leaf])
                    out.losses[node] = spread * spread * out.weights[node] * task.n_outputs
                    for output in range(task.n_outputs):
                        out.means[node * task.n_outputs + output] = grown.leaf_values[leaf * task.n_outputs + output]
            else:
                child -= 2
                out.rows[node] = out.rows[child] + out.rows[child + 1]
                out.weights[node] = out.weights[child] + out.weights[child + 1]
                if task.n_classes:
                    out.gains[node] = _merge_classes(task, out, node, child, queue, head, tail)
                    head += out.n_present[child] + out.n_present[child + 1]
                else:
                    out.gains[node] = _merge_means(task, out, node, child)
                out.losses[node] = out.losses[child] + out.losses[child + 1] + out.gains[node]
            if task.n_classes:
                if len(places) and places[node] >= 0:
                    _write_mixture(out, node, queue, tail, offset(pointers(mixtures), places[node]))
                tail += out.n_present[node]
        end -= grown.n_nodes[tree]


_NO_PLACES = np.empty(0, np.int64)
_NO_MIXTURES = np.empty(0, np.int32)


def summarise(
    grown: Grown, task: Task, places: np.ndarray = _NO_PLACES, mixtures: np.ndarray = _NO_MIXTURES
) -> Summary:
    """Sum up the nodes of a batch.

    Given `places`, each node whose place is not negative also has its classes written there in `mixtures`, as a leaf
    has in `Trees.lists`. The `n_present` of an earlier call tells how much room each needs.
    """
    n_nodes = len(grown.nodes)
    summary = Summary(
        rows=np.empty(n_nodes, np.int32),
        weights=np.empty(n_nodes, np.int32),
        gains=np.empty(n_nodes),
        losses=np.empty(n_nodes),
        means=np.empty(0 if task.n_classes else n_nodes * task.n_outputs),
        n_present=np.empty(n_nodes if task.n_classes else 0, np.int32),
    )
    most_waiting = int((grown.n_nodes + grown.n_listed).max()) // 2 + 1 + task.n_classes if task.n_classes else 0
    size = 1 << most_waiting.bit_length()
    queue = _Queue(np.empty(size, np.int32), np.empty(size, np.int32), size - 1)
    _add_up(grown, task, summary, queue, places, mixtures)
    return summary
