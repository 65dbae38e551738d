"""The search for surrogates on a GPU: many trees and features at once, a depth at a time.

A thread takes the rules' own steps through a small split. A warp takes a large one, 32 items at a time.
"""

import itertools
from functools import partial

import cupy
import numpy as np

from ..arrays import MISSING_KEY, SMALL_NODE, Array, CodedMatrix, Model, Sampling, Trees
from ..host.surrogates import Steps, search_surrogates, sort_items
from ..rules.node_word import key_in
from ..rules.primitives import bit_length, choose
from ..rules.surrogates import (
    DEPTH,
    END,
    FIRST,
    NO_LIST,
    SPLIT_FIELDS,
    Finding,
    SurrogateSearch,
    balance_of,
    better_direction,
    buffers_of,
    find_leaf,
    is_categorical,
    keep_best,
    level_entry,
    magnitude,
    make_item,
    pass_on_constant,
    positions_of,
    propose,
    scan_wanted,
    split_feature,
    visit_split,
)
from .bagging import bags
from .compiler import device
from .runtime import bundle_to_device, free_bytes, kernel
from .threads import (
    WARP,
    ballot,
    count_bits,
    from_lane,
    grid_thread,
    lane_number,
    lanes_before,
    warp_max,
    warp_running_sum,
    warp_sum,
)
from .transfer import to_host

THREADS = 128
BATCH_CELLS = 1 << 29
# Two buffers of items, a proposal, and the scratch of a sort.
CELL_BYTES = 64


@kernel(THREADS)
def find_training_leaves(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, count: int) -> None:
    """A thread owns one row in one tree."""
    if grid_thread() < count:
        find_leaf(coded, trees, search, grid_thread() // search.n_rows, grid_thread() % search.n_rows)


@kernel(THREADS)
def make_surrogate_items(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    """A thread owns one position of one column."""
    if grid_thread() < search.n_columns * search.n_positions:
        make_item(coded, trees, search, grid_thread() // search.n_positions, grid_thread() % search.n_positions)


@kernel(THREADS)
def keep_best_surrogates(search: SurrogateSearch) -> None:
    """A thread owns a split."""
    if grid_thread() < search.n_splits:
        keep_best(search, grid_thread())


@kernel(THREADS)
def visit_small_splits(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, queue: Array, count: int) -> None:
    """A thread owns one column of one split. Its neighbours share the split, and so loop as often as it does."""
    if grid_thread() < count * search.n_columns:
        visit_split(coded, trees, search, grid_thread() % search.n_columns, queue[grid_thread() // search.n_columns])


@device
def latest(value: int, marked: bool, carried: int) -> tuple[int, int]:
    """The value of the nearest marked lane below this one, and of the last marked lane. Failing one, `carried`."""
    mask = ballot(marked)
    earlier = mask & ((1 << lane_number()) - 1)
    nearest = from_lane(value, max(bit_length(earlier) - 1, 0))
    last = from_lane(value, max(bit_length(mask) - 1, 0))
    return choose(earlier != 0, nearest, carried), choose(mask != 0, last, carried)


@device
def lowest_best_cut(score: int, gap: int) -> tuple[int, int]:
    """The highest score in the warp, and the lowest gap that has it."""
    rank = score << 32 | (~gap & 0xFFFFFFFF)
    best = warp_max(rank)
    return best >> 32, from_lane(gap, bit_length(ballot(rank == best)) - 1)


@device
def scan_by_warp(
    coded: CodedMatrix, search: SurrogateSearch, split: int, source: int, categorical: bool, head: int
) -> Finding:
    """What `scan_numbers` or `scan_levels` does. A level ends at each cut, and one more at the end."""
    feature, any_missing = split_feature(coded, search, split)
    first, middle, end = positions_of(search, split)
    zero = np.int64(0)
    # The same in all lanes: the balance so far, the last key, the balance below the last cut, and the number of cuts.
    balance, last_key, cut_balance, n_cuts = zero, zero - 1, zero, zero
    # Each lane's own.
    weight, all_balance, all_weight, margins = zero, zero, zero, zero
    highest, highest_gap, lowest, lowest_gap = zero, zero, zero, zero
    for start in range(first, end, WARP):
        share, key = zero, zero
        if start + lane_number() < end:
            item = search.items[source + start + lane_number()]
            share, key = balance_of(coded, search, feature, any_missing, middle, item), key_in(item)
        all_balance, all_weight = all_balance + share, all_weight + magnitude(share)
        share = choose(key == MISSING_KEY, zero, share)
        running = np.int64(warp_running_sum(np.int32(share)))
        below, balance, weight = (
            balance + running - share,
            balance + from_lane(running, WARP - 1),
            weight + magnitude(share),
        )
        previous, last_key = latest(key, share != 0, last_key)
        is_cut = (share != 0) & (key != previous)
        if categorical:
            level_start, cut_balance = latest(below, is_cut, cut_balance)
            cuts = ballot(is_cut)
            if is_cut and previous >= 0:
                margins += magnitude(below - level_start)
                if head != NO_LIST:
                    entry = level_entry(search, split, previous, below - level_start)
                    search.lists[head + n_cuts + lanes_before(cuts)] = entry
            n_cuts += count_bits(cuts)
        elif is_cut and below > highest:
            highest, highest_gap = below, previous << 32 | key
        elif is_cut and below < lowest:
            lowest, lowest_gap = below, previous << 32 | key
    weight, all_balance, all_weight = warp_sum(weight), warp_sum(all_balance), warp_sum(all_weight)
    if categorical:
        if head != NO_LIST and lane_number() == 0:
            search.lists[head] = n_cuts
            search.lists[head + n_cuts] = level_entry(search, split, last_key, balance - cut_balance)
        return (
            (weight + warp_sum(margins) + magnitude(balance - cut_balance)) >> 1,
            1 + n_cuts,
            zero,
            all_balance,
            all_weight,
        )
    highest, highest_gap = lowest_best_cut(highest, highest_gap)
    deepest, lowest_gap = lowest_best_cut(-lowest, lowest_gap)
    agreement, flag = better_direction(balance, weight, highest, -deepest)
    return agreement, choose(flag == 1, lowest_gap, highest_gap), flag, all_balance, all_weight


@kernel(THREADS)
def visit_large_splits(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, queue: Array, count: int) -> None:
    """A warp owns one column of one split, and does what `visit_split` does."""
    warp = grid_thread() // WARP
    if warp >= count * search.n_columns:
        return
    column, split = warp % search.n_columns, queue[warp // search.n_columns]
    if pass_on_constant(search, column, split):
        return
    source, target = buffers_of(search, column, split)
    wanted, head = scan_wanted(trees, search, column, split)
    if wanted:
        finding = scan_by_warp(coded, search, split, source, is_categorical(trees, search, column), head)
        if lane_number() == 0 and not search.listing:
            propose(trees, search, column, split, finding)
    first, middle, end = positions_of(search, split)
    left, right = target + first, target + middle
    for start in range(first, end, WARP):
        item = search.items[source + min(start + lane_number(), end - 1)]
        went_left = item & 0xFFFFFFFF < middle
        lefts = ballot(went_left)
        if start + lane_number() < end:
            before = lanes_before(lefts)
            search.items[choose(went_left, left + before, right + lane_number() - before)] = item
        left, right = left + count_bits(lefts), right + WARP - count_bits(lefts)


def _find_leaves(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    find_training_leaves.over(search.leaf_positions.size, coded, trees, search, search.leaf_positions.size)


def _make_items(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    make_surrogate_items.over(search.n_columns * search.n_positions, coded, trees, search)


def _visit_splits(coded: CodedMatrix, trees: Trees, search: SurrogateSearch) -> None:
    records = search.splits.reshape(-1, SPLIT_FIELDS)
    launches = 2 * records[:, DEPTH] + (records[:, END] - records[:, FIRST] > SMALL_NODE)
    queue, ends = cupy.argsort(launches), np.cumsum(to_host(cupy.bincount(launches))).tolist()
    for launch, (first, end) in enumerate(itertools.pairwise([0, *ends])):
        visit, n_threads = (visit_large_splits, WARP) if launch % 2 else (visit_small_splits, 1)
        visit.over((end - first) * search.n_columns * n_threads, coded, trees, search, queue[first:end], end - first)


def _keep_best(search: SurrogateSearch) -> None:
    keep_best_surrogates.over(search.n_splits, search)


def _make_sorted_items(coded: CodedMatrix, trees: Trees, search: SurrogateSearch, tree_positions: int) -> None:
    _make_items(coded, trees, search)
    sort_items(search, tree_positions)


def add_surrogates(
    model: Model,
    coded: CodedMatrix,
    sampling: Sampling,
    seed: int,
    numbers: range,
    max_surrogates: int,
    n_threads: int,
) -> Model:
    """As `Backend.add_surrogates`."""
    cells = min(BATCH_CELLS, free_bytes() // (2 * CELL_BYTES))
    while True:
        try:
            trees = bundle_to_device(model.trees)
            find, make, visit = (
                partial(step, coded, trees) for step in (_find_leaves, _make_sorted_items, _visit_splits)
            )
            steps = Steps(cupy, to_host, bags, find, make, visit, _keep_best)
            return search_surrogates(steps, model, sampling, seed, numbers, max_surrogates, cells, 1)
        except MemoryError:
            if cells <= sampling.n_rows:
                break
            cells = min(cells, sampling.n_rows * model.trees.n_features * len(numbers)) // 2
    needed = model.trees.nodes.nbytes + (2 + min(max_surrogates, model.trees.n_features)) * CELL_BYTES * sampling.n_rows
    raise MemoryError(
        f"The search for surrogates takes up to {needed:,} bytes of GPU memory, and {free_bytes():,} are free. "
        'Lower max_surrogates or max_samples, free some memory, or use device="cpu".'
    )
