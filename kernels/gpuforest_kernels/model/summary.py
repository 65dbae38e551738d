"""What every node held in training, worked out from the leaves, which in most models alone keep statistics."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array, GrownTrees
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.lanes import offset
from ..objectives.base import Objective, Statistics, by_statistics
from ..objectives.classification import class_gain, class_loss, split_gain
from ..objectives.regression import loss_of, mean_gain
from ..rules import inlined
from ..rules.node_word import is_leaf, key_in
from ..rules.primitives import choose

NO_CLASS = 2**31 - 1
# Where losses are kept, a smaller share of one than this is no gain.
ROUNDING = 1e-13


class Task(NamedTuple):
    objective: Objective
    n_outputs: int
    n_classes: int  # through all outputs, and 0 for regression


class Summary(NamedTuple):
    """Each node of a batch of trees. Losses are weight times impurity, summed over outputs."""

    rows: Array  # int32 (nodes,)
    weights: Array  # int32 (nodes,)
    # A split's gain comes from the contrast between its children, and its loss is their losses plus that gain. So no
    # step takes the difference of two large sums, and a split that changes nothing gains exactly 0.
    gains: Array  # float64 (nodes,)
    losses: Array  # float64 (nodes,)
    means: Array  # float64 (nodes, outputs), for regression, or else `Model.node_values`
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
        out.losses[node] += class_loss(task.objective, np.int64(entry[3 + 2 * index]), np.int64(entry[1]))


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
        gain += class_gain(task.objective, on_left, on_right, left_weight, right_weight)
        queue.classes[end & queue.mask], queue.weights[end & queue.mask] = label, on_left + on_right
        left, right, end = left + (left_class == label), right + (right_class == label), end + 1
    out.n_present[node] = end - tail
    return split_gain(task.objective, gain, left_weight, right_weight)


@inlined
def _merge_means(task: Task, out: Summary, node: int, child: int) -> float:
    """Set a split's means from its children's. Returns its gain."""
    left_weight, right_weight, gain = np.int64(out.weights[child]), np.int64(out.weights[child + 1]), 0.0
    for output in range(task.n_outputs):
        left, right = out.means[child * task.n_outputs + output], out.means[(child + 1) * task.n_outputs + output]
        out.means[node * task.n_outputs + output] = left + (right - left) * (right_weight / out.weights[node])
        gain += mean_gain(task.objective, left, right, left_weight, right_weight)
    return gain


@inlined
def _write_mixture(out: Summary, node: int, queue: _Queue, first: int, entry: Any) -> None:
    entry[0], entry[1] = out.n_present[node], out.weights[node]
    for index in range(out.n_present[node]):
        place = (first + index) & queue.mask
        entry[2 + 2 * index], entry[3 + 2 * index] = queue.classes[place], queue.weights[place]


def _class_node(task: Task, grown: GrownTrees, out: Summary, node: int, source: int, queue: _Queue, ends: Any) -> Any:
    (head, tail, first_listed), word = ends, np.int64(grown.nodes[node])
    if is_leaf(word):
        _queue_leaf(task, out, node, key_in(word), offset(grown.lists, first_listed), queue, tail)
    else:
        out.gains[node] = _merge_classes(task, out, node, source, queue, head, tail)
        head += out.n_present[source] + out.n_present[source + 1]
    return head, tail + out.n_present[node], first_listed


def _value_node(task: Task, grown: GrownTrees, out: Summary, node: int, source: int, queue: _Queue, ends: Any) -> Any:
    if is_leaf(np.int64(grown.nodes[node])):
        loss = loss_of(task.objective, np.float64(grown.leaf_spread[source]))
        out.losses[node] = loss * out.weights[node] * task.n_outputs
        for output in range(task.n_outputs):
            out.means[node * task.n_outputs + output] = grown.leaf_values[source * task.n_outputs + output]
    else:
        out.gains[node] = _merge_means(task, out, node, source)
    return ends


def _kept_node(task: Task, grown: GrownTrees, out: Summary, node: int, source: int, queue: _Queue, ends: Any) -> Any:
    return ends


# Sums up a leaf from the leaf number `source`, or a split from its left child `source`. It takes and returns the
# queue's head and tail, and where the tree's lists start.
_sum_up_node = by_statistics(
    {Statistics.CLASS_WEIGHTS: _class_node, Statistics.TARGET_SUMS: _value_node, Statistics.SORTED_TARGETS: _kept_node}
)


@kernel
def _add_up(
    batch: GrownTrees, task: Task, summary: Summary, ring: _Queue, places: np.ndarray, mixtures: np.ndarray
) -> None:
    grown, out, queue = pointers(batch), pointers(summary), pointers(ring)
    end, leaf, first_listed = len(batch.nodes), len(batch.leaf_rows), len(batch.lists)
    for tree in range(len(batch.n_nodes) - 1, -1, -1):
        first_listed -= grown.n_listed[tree]
        child, ends = end, (np.int64(0), np.int64(0), first_listed)
        for node in range(end - 1, end - 1 - grown.n_nodes[tree], -1):
            at_leaf, tail = is_leaf(np.int64(grown.nodes[node])), ends[1]
            if at_leaf:
                leaf -= 1
                out.rows[node], out.weights[node], out.gains[node] = grown.leaf_rows[leaf], grown.leaf_weights[leaf], 0
            else:
                child -= 2
                out.rows[node] = out.rows[child] + out.rows[child + 1]
                out.weights[node] = out.weights[child] + out.weights[child + 1]
            if len(batch.node_losses):
                if not at_leaf:
                    gain = out.losses[node] - out.losses[child] - out.losses[child + 1]
                    out.gains[node] = choose(gain > ROUNDING * out.losses[node], gain, 0.0)
                continue
            ends = _sum_up_node(task, grown, out, node, choose(at_leaf, leaf, child), queue, ends)
            if not at_leaf:
                out.losses[node] = out.losses[child] + out.losses[child + 1] + out.gains[node]
            if len(places) and places[node] >= 0:
                _write_mixture(out, node, queue, tail, offset(pointers(mixtures), places[node]))
        end -= grown.n_nodes[tree]


_NO_PLACES = np.empty(0, np.int64)
_NO_MIXTURES = np.empty(0, np.int32)


def summarise(
    grown: GrownTrees, task: Task, places: np.ndarray = _NO_PLACES, mixtures: np.ndarray = _NO_MIXTURES
) -> Summary:
    """Sum up the nodes of a batch.

    Given `places`, each node whose place is not negative also has its classes written there in `mixtures`, as a leaf
    has in `Trees.lists`. The `n_present` of an earlier call tells how much room each needs. Neither is for
    trees that keep their node values.
    """
    n_nodes, is_kept = len(grown.nodes), len(grown.node_losses) > 0
    summary = Summary(
        rows=np.empty(n_nodes, np.int32),
        weights=np.empty(n_nodes, np.int32),
        gains=np.empty(n_nodes),
        losses=grown.node_losses if is_kept else np.empty(n_nodes),
        means=grown.node_values if is_kept else np.empty(0 if task.n_classes else n_nodes * task.n_outputs),
        n_present=np.empty(n_nodes if task.n_classes else 0, np.int32),
    )
    most_waiting = int((grown.n_nodes + grown.n_listed).max()) // 2 + 1 + task.n_classes if task.n_classes else 0
    size = 1 << most_waiting.bit_length()
    queue = _Queue(np.empty(size, np.int32), np.empty(size, np.int32), size - 1)
    _add_up(grown, task, summary, queue, places, mixtures)
    return summary


def with_node_values_in_leaves(grown: GrownTrees) -> GrownTrees:
    """Regression trees on either device, whose leaves take the values and losses that are kept for their nodes."""
    if not len(grown.node_losses):
        return grown
    leaves, values = is_leaf(grown.nodes.view(np.int64)), grown.node_values.reshape(len(grown.nodes), -1)
    spread = grown.node_losses[leaves] / grown.leaf_weights / values.shape[1]
    return grown._replace(leaf_values=values[leaves].ravel(), leaf_spread=spread.astype(np.float32))
