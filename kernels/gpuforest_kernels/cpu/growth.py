"""Growing trees on the CPU: depth first, one tree a thread."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..arrays import (
    CHILD,
    FIELDS,
    KEY,
    ODD_DEPTH,
    PURE,
    SIZE,
    START,
    TEST,
    WEIGHT,
    CodedMatrix,
    GrownTrees,
    GrowthParams,
    Sampling,
)
from ..jit.bundles import pointers
from ..jit.compiling import by_types, kernel
from ..jit.lanes import offset
from ..jit.threads import in_threads, tapering_spans
from ..model.summary import with_node_values_in_leaves
from ..objectives.merit import least_score, may_split
from ..rules import inlined
from ..rules.draws import LEFT, RIGHT, ROOT, draw, tree_key
from ..rules.feature_walk import shuffle_features
from ..rules.primitives import choose
from ..rules.slots import last_left_code
from ..rules.splits import split_test, unseen_side
from .bagging import bags
from .by_row import ByRow, copy_by_row
from .dense_search import search_columns
from .finish import finish_tree, set_thresholds
from .levels import level_ranks
from .medians import measure_node, order_children, order_root, write_medians
from .parting import part_rows
from .plain import plainest
from .search import ALIKE, SPLIT, UNDECIDED, UNSPLIT, Choice, no_choice
from .small_nodes import is_small, search_small_node
from .sparse_coding import SparseCodedMatrix
from .sparse_reading import SparseSource, new_sparse_source
from .sparse_search import search_entries
from .sums import node_targets, sum_node
from .workspace import (
    BASE,
    FEATURE,
    HIGH,
    LOW,
    MISSING_CODE,
    PICK_FIELDS,
    SHARED,
    SHIFT,
    STACK_FIELDS,
    Workspace,
    new_workspace,
)

# A task covers at least this many rows times features tried, so that Python's share of it is small.
TASK_CELLS = 100_000
# While there are trees enough to keep all threads busy, it covers this many rows, which makes that share smaller still.
TASK_ROWS = 100_000
# Each level of a tree reads as many codes as `max_features` columns hold. Few trees have fewer levels than this.
SHALLOW_DEPTH = 8

search = by_types(lambda _, __, source, *___: search_columns if source.instance_class is ByRow else search_entries)


def _undecided(work: Workspace, *_: Any) -> tuple[int, Choice]:
    return UNDECIDED, no_choice(work)


@by_types
def try_small_node(_: Any, __: Any, source: Any, growth: Any, *___: Any) -> Any:
    suits = source.instance_class is ByRow and not growth[0].instance_class().sorts_targets
    return search_small_node if suits else _undecided


@inlined
def start_node(work: Workspace, node: int, start: int, size: int, weight: int, depth: int) -> None:
    """Record a new node as a leaf, which it stays unless it is split later."""
    record = offset(work.records, node * FIELDS)
    record[START], record[SIZE], record[WEIGHT], record[CHILD] = start, size, weight, 0
    record[TEST] = (depth & ODD_DEPTH) | choose(size == 1, PURE, 0)


@inlined
def fill_root(
    work: Workspace, coded: CodedMatrix, growth: GrowthParams, bag: Any, targets: Any, n_rows: int, tree: int
) -> None:
    """Put the tree's distinct in-bag rows in the root, and shuffle its features."""
    size = weight = 0
    for output in range(growth.n_outputs):
        size = weight = 0
        for row in range(n_rows):
            work.rows[size], work.weights[size] = row, bag[row]
            node_targets(work, output, 0)[size] = targets[output * n_rows + row]
            size += bag[row] > 0
            weight += bag[row]
    start_node(work, 0, 0, size, weight, 0)
    order_root(work, growth, bag, n_rows)
    shuffle_features(coded, growth.seed, tree, work.order, 0)
    for place in range(coded.walk_length):
        work.constant_until[work.order[place]] = 0
    work.constant_until[coded.n_features] = size


@inlined
def search_any_node(
    work: Workspace,
    coded: CodedMatrix,
    source: ByRow | SparseSource,
    growth: GrowthParams,
    ranks: Any,
    number: int,
    node: Any,
) -> tuple[int, Choice]:
    """What should become of a node, and how to split it."""
    key, start, at, size, weight = node
    n_present, pure, settled, scale = sum_node(work, growth, at, size, weight)
    if settled or measure_node(work, growth, number, at, scale):
        return choose(pure, ALIKE, UNSPLIT), no_choice(work)
    work.totals[growth.n_channels], work.totals[growth.n_channels + 1] = weight, size

    facts = key, start, at, size, n_present, least_score(growth, weight, scale)
    candidate, slot, codes = search(work, coded, source, growth, ranks, facts)
    if candidate < 0:
        return UNSPLIT, no_choice(work)

    entry, missing_left = offset(work.picks, (candidate >> 1) * PICK_FIELDS), candidate & 1 == 1
    cut = last_left_code(entry[BASE], entry[SHIFT], entry[HIGH], slot), entry[MISSING_CODE], missing_left
    return SPLIT, (entry[FEATURE], cut, entry[SHARED] << 32 | entry[LOW] << 16 | entry[HIGH], codes)


@inlined
def split_node(
    work: Workspace,
    coded: CodedMatrix,
    source: ByRow | SparseSource,
    growth: GrowthParams,
    ranks: Any,
    node: int,
    depth: int,
    key: int,
    child: int,
) -> bool:
    """Split `node` into `child` and the node after it, if it should be."""
    record = offset(work.records, node * FIELDS)
    start, size, weight = np.int64(record[START]), np.int64(record[SIZE]), np.int64(record[WEIGHT])
    at, to = start + (depth & 1) * work.capacity, start + (~depth & 1) * work.capacity
    outcome, choice = UNDECIDED, no_choice(work)
    if is_small(coded, growth, size):
        outcome, choice = try_small_node(work, coded, source, growth, ranks, (key, start, at, size, weight))
    if outcome == UNDECIDED:
        outcome, choice = search_any_node(work, coded, source, growth, ranks, node, (key, start, at, size, weight))
    if outcome != SPLIT:
        record[TEST] |= choose(outcome == ALIKE, PURE, 0)
        return False

    column, cut, span, codes = choice
    n_left, left_weight, last_left, first_right = part_rows(work, growth, at, to, size, codes, cut)
    order_children(work, growth, at, to, size, n_left)
    record[CHILD], record[TEST] = child, split_test(column, cut[1] >= 0, cut[2])
    if coded.n_ranks > 0:
        record[TEST] |= unseen_side(key, left_weight, weight)
    # `set_thresholds` takes it from here.
    record[KEY], work.queue[child >> 1] = last_left << 16 | first_right, node
    if growth.random_cuts or column >= coded.n_features:
        work.draws[child - 1], work.draws[child] = key, span
    start_node(work, child, start, n_left, left_weight, depth + 1)
    start_node(work, child + 1, start + n_left, size - n_left, weight - left_weight, depth + 1)
    return True


@inlined
def push(work: Workspace, growth: GrowthParams, n_waiting: int, node: int, depth: int, key: int) -> int:
    """Put `node` on the stack unless it must stay a leaf. Returns the stack's height."""
    entry, record = offset(work.stack, n_waiting * STACK_FIELDS), offset(work.records, node * FIELDS)
    entry[0], entry[1], entry[2] = node, depth, key
    return n_waiting + may_split(growth, depth, np.int64(record[SIZE]), np.int64(record[WEIGHT]))


@kernel
def _grow_trees(
    workspace: Workspace,
    matrix: CodedMatrix,
    source: ByRow | SparseSource,
    parameters: GrowthParams,
    in_bag: np.ndarray,
    targets: np.ndarray,
    ranks: np.ndarray,
    first_tree: int,
    grown: GrownTrees,
    list_limit: int,
) -> int:
    """Fill `grown`, and return the number of its fine thresholds, or -1 if the lists need more room."""
    n_fine = 0
    work, coded, growth, out = pointers(workspace), pointers(matrix), pointers(parameters), pointers(grown)
    for index in range(len(grown.n_nodes)):
        fill_root(work, coded, growth, pointers(in_bag[index]), pointers(targets), in_bag.shape[1], first_tree + index)
        tree_ranks = offset(pointers(ranks), index * coded.n_ranks)
        zero = np.int64(0)
        n_nodes, n_waiting = 1, push(work, growth, zero, zero, zero, tree_key(growth.seed, first_tree + index, ROOT))
        while n_waiting > 0:
            n_waiting -= 1
            entry = offset(work.stack, n_waiting * STACK_FIELDS)
            node, depth, key = entry[0], entry[1], entry[2]
            if split_node(work, coded, pointers(source), growth, tree_ranks, node, depth, key, n_nodes):
                # The left child comes off first. `constant_until` relies on nodes starting ever later.
                n_waiting = push(work, growth, n_waiting, n_nodes + 1, depth + 1, draw(key, RIGHT))
                n_waiting = push(work, growth, n_waiting, n_nodes, depth + 1, draw(key, LEFT))
                n_nodes += 2
        if work.cancelled[0]:
            break
        n_fine = set_thresholds(work, coded, growth, n_nodes >> 1, out.fine_thresholds, n_fine)
        n_listed = finish_tree(work, coded, growth, tree_ranks, out, n_nodes, list_limit)
        if n_listed < 0:
            return -1
        write_medians(work, growth, out, n_nodes)
        out.n_nodes[index], out.n_listed[index] = n_nodes, n_listed
        n_leaves = (n_nodes + 1) // 2
        list_limit -= n_listed
        rest = GrownTrees(
            offset(out.nodes, n_nodes),
            out.n_nodes,
            offset(out.lists, n_listed),
            out.n_listed,
            offset(out.leaf_values, n_leaves * growth.n_outputs),
            offset(out.leaf_spread, n_leaves),
            offset(out.leaf_rows, n_leaves),
            offset(out.leaf_weights, n_leaves),
            out.fine_thresholds,
            offset(out.node_values, n_nodes * growth.n_outputs),
            offset(out.node_losses, n_nodes),
            out.input_bits,
        )
        out = pointers(rest)
    return n_fine


def _sized(grown: GrownTrees, growth: GrowthParams, n_fine: int) -> GrownTrees:
    """The filled part of the arrays."""
    n_nodes = int(grown.n_nodes.sum())
    n_leaves = (n_nodes + len(grown.n_nodes)) // 2
    return grown._replace(
        nodes=grown.nodes[:n_nodes].view(np.uint64),
        lists=grown.lists[: grown.n_listed.sum()],
        leaf_values=grown.leaf_values[: n_leaves * growth.n_outputs],
        leaf_spread=grown.leaf_spread[:n_leaves],
        leaf_rows=grown.leaf_rows[:n_leaves],
        leaf_weights=grown.leaf_weights[:n_leaves],
        fine_thresholds=grown.fine_thresholds[:n_fine],
        node_values=grown.node_values[: n_nodes * growth.n_outputs],
        node_losses=grown.node_losses[:n_nodes],
    )


def grow(
    matrix: CodedMatrix | SparseCodedMatrix,
    targets: np.ndarray,
    sampling: Sampling,
    growth: GrowthParams,
    trees: range,
    n_threads: int,
) -> Iterator[GrownTrees]:
    """Grow the trees with these numbers, and yield them in order, a few at a time."""
    cancelled = np.zeros(1, np.uint8)
    own = threading.local()
    coded, entries = matrix if isinstance(matrix, SparseCodedMatrix) else (matrix, None)
    n_columns_read = len(trees) * growth.max_features * SHALLOW_DEPTH
    by_row = None if entries else copy_by_row(coded, sampling.n_rows, n_columns_read, n_threads)
    most_leaves = min(sampling.n_draws or sampling.n_rows, sampling.n_rows, 1 << min(growth.max_depth, 40))
    # The kernel checks its limit between nodes, so there must be room for one node's entry beyond it.
    longest_entry = 2 + 2 * growth.n_channels + coded.n_ranks
    listed_per_leaf = 2 + 2 * min(growth.n_channels, growth.n_outputs * -(-sampling.n_rows // most_leaves))
    is_sorted = growth.objective.sorts_targets
    variant, parameters = (coded, growth) if entries else plainest(coded, growth)
    by_target = np.argsort(targets if is_sorted else targets[:, :0]).astype(np.int32)

    def grow_span(span: tuple[int, int]) -> GrownTrees:
        if not hasattr(own, "workspace"):
            own.workspace = new_workspace(coded, growth, targets, by_target, cancelled)
            own.listed_per_leaf = listed_per_leaf
            own.source = new_sparse_source(coded, entries, growth) if entries else by_row
        numbers = trees[span[0] : span[1]]
        in_bag = bags(sampling, growth.seed, numbers)
        ranks = level_ranks(coded, targets, in_bag, growth, numbers)
        n_leaves = len(numbers) * most_leaves
        n_values = 0 if growth.objective.is_classifier() else n_leaves
        while True:
            list_limit = n_leaves * own.listed_per_leaf
            grown = GrownTrees(
                nodes=np.empty(2 * n_leaves, np.int64),
                n_nodes=np.zeros(len(numbers), np.int64),
                lists=np.empty(list_limit + longest_entry, np.int32),
                n_listed=np.zeros(len(numbers), np.int64),
                leaf_values=np.empty(n_values * growth.n_outputs),
                leaf_spread=np.empty(n_values, np.float32),
                leaf_rows=np.empty(n_leaves, np.int32),
                leaf_weights=np.empty(n_leaves, np.int32),
                fine_thresholds=np.empty(n_leaves),
                node_values=np.empty(is_sorted * 2 * n_leaves * growth.n_outputs),
                node_losses=np.empty(is_sorted * 2 * n_leaves),
                input_bits=growth.input_bits,
            )
            n_fine = _grow_trees(
                own.workspace, variant, own.source, parameters, in_bag, targets, ranks, numbers.start, grown, list_limit
            )
            if n_fine >= 0:
                return with_node_values_in_leaves(_sized(grown, growth, n_fine))
            own.listed_per_leaf *= 8

    fewest = max(TASK_CELLS // (sampling.n_rows * growth.max_features), 1)
    tasks = tapering_spans(len(trees), fewest, TASK_ROWS // sampling.n_rows, n_threads)
    if len(trees) * sampling.n_rows * growth.max_features <= TASK_CELLS:
        return map(grow_span, tasks)
    # Even one thread works in the background, so that the caller's can answer Ctrl-C in the middle of a tree.
    return in_threads(grow_span, tasks, n_threads, on_exit=lambda: cancelled.fill(1))
