"""The order statistics of `rules/quantiles.py` on the CPU.

A row's targets are spread over buckets in one pass, so that each quantile has only its own bucket left to search.
Leaves too long for that pass are searched where they lie.
"""

from typing import NamedTuple

import numpy as np

from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..jit.threads import share_tasks, spans
from ..rules import inlined
from ..rules.codes import count_below
from ..rules.primitives import bit_length, choose
from ..rules.quantiles import (
    SKIPPED,
    TREE_MASS,
    Brackets,
    LeafIndex,
    count_targets,
    mass_to_reach,
    mass_up_to,
    place_of,
)

# Buckets pay while a row's leaves have at most this many targets on average, and the scratch stays small.
BUCKETED_PER_LEAF, MOST_BUCKETED = 256, 1 << 20
MOST_BUCKETS = 2048
BLOCK_PAIRS = 1 << 16
END = -1


class Scratch(NamedTuple):
    entries: np.ndarray  # of the row's leaves
    ranks: np.ndarray  # of their targets
    masses: np.ndarray
    links: np.ndarray  # each target's successor in its bucket, or END
    heads: np.ndarray  # each bucket's first target
    before: np.ndarray  # the mass of all earlier buckets


@inlined
def gather_targets(index: LeafIndex, scratch: Scratch, n_voters: int) -> None:
    count = 0
    for voter in range(n_voters):
        entry = np.int64(scratch.entries[voter])
        if entry >= 0:
            scratch.ranks[count], scratch.masses[count] = entry, TREE_MASS
            count += 1
        else:
            earlier = 0
            for place in range(index.list_start[-1 - entry], index.list_start[-entry]):
                scratch.ranks[count], scratch.masses[count] = index.ranks[place], index.masses[place] - earlier
                earlier = np.int64(index.masses[place])
                count += 1


@inlined
def fill_buckets(scratch: Scratch, n_targets: int) -> tuple[int, int, int]:
    """Returns the lowest rank, the bits of a rank that a bucket spans, and the number of buckets."""
    lowest = highest = np.int64(scratch.ranks[0])
    for target in range(n_targets):
        lowest, highest = min(lowest, scratch.ranks[target]), max(highest, scratch.ranks[target])
    shift = bit_length((highest - lowest) // min(n_targets, MOST_BUCKETS))
    n_buckets = ((highest - lowest) >> shift) + 1
    for bucket in range(n_buckets):
        scratch.heads[bucket], scratch.before[bucket + 1] = END, 0
    for target in range(n_targets):
        bucket = (scratch.ranks[target] - lowest) >> shift
        scratch.links[target], scratch.heads[bucket] = scratch.heads[bucket], target
        scratch.before[bucket + 1] += scratch.masses[target]
    total = 0
    for bucket in range(1, n_buckets + 1):
        total += scratch.before[bucket]
        scratch.before[bucket] = total
    return lowest, shift, n_buckets


@inlined
def search_buckets(scratch: Scratch, lowest: int, shift: int, n_buckets: int, wanted: int) -> int:
    bucket = count_below(scratch.before, 1, n_buckets + 1, wanted)
    low = lowest + (bucket << shift)
    high = low + (1 << shift) - 1
    while low < high:
        # The bounds close in on the targets beside the middle, which takes fewer steps than halving.
        middle, mass, below, above = (low + high) >> 1, scratch.before[bucket], low, high
        target = np.int64(scratch.heads[bucket])
        while target != END:
            rank = np.int64(scratch.ranks[target])
            mass += choose(rank <= middle, np.int64(scratch.masses[target]), 0)
            below, above = max(below, choose(rank <= middle, rank, low)), min(above, choose(rank > middle, rank, high))
            target = np.int64(scratch.links[target])
        low, high = choose(mass >= wanted, low, above), choose(mass >= wanted, below, high)
    return low


@inlined
def search_leaves(index: LeafIndex, scratch: Scratch, n_voters: int, wanted: int) -> int:
    low, high = 0, index.n_ranks - 1
    while low < high:
        middle, mass = (low + high) >> 1, 0
        for voter in range(n_voters):
            mass += mass_up_to(index, np.int64(scratch.entries[voter]), middle)
        low, high = choose(mass >= wanted, low, middle + 1), choose(mass >= wanted, middle, high)
    return low


@kernel
def _fill_brackets(
    bundle: LeafIndex, leaves: np.ndarray, levels: np.ndarray, centred: bool, owner: Scratch, out: Brackets
) -> None:
    index, scratch = pointers(bundle), pointers(owner)
    for row in range(len(leaves)):
        n_voters = n_targets = lowest = shift = n_buckets = 0
        for tree in range(index.n_trees):
            if leaves[row, tree] != SKIPPED:
                scratch.entries[n_voters] = index.entries[index.node_start[tree] + leaves[row, tree]]
                n_voters += 1
        for voter in range(n_voters):
            n_targets += count_targets(index, np.int64(scratch.entries[voter]))
        if 0 < n_targets <= len(owner.ranks):
            gather_targets(index, scratch, n_voters)
            lowest, shift, n_buckets = fill_buckets(scratch, n_targets)
        for number in range(len(levels)):
            place = place_of(levels[number], centred, n_targets)
            out.fractions[row, number] = place - np.int64(place) if n_targets > 0 else np.nan
            for side in range(2):
                wanted = mass_to_reach(np.int64(place) + side, n_targets, n_voters)
                if n_buckets > 0:
                    out.ranks[row, number, side] = search_buckets(scratch, lowest, shift, n_buckets, wanted)
                else:
                    out.ranks[row, number, side] = search_leaves(index, scratch, n_voters, wanted)


def quantile_brackets(
    index: LeafIndex, leaves: np.ndarray, levels: np.ndarray, centred: bool, n_threads: int
) -> Brackets:
    """As `Backend.quantile_brackets`."""
    out = Brackets(np.empty((len(leaves), len(levels), 2), np.int32), np.empty((len(leaves), len(levels))))
    room = min(BUCKETED_PER_LEAF * index.n_trees, MOST_BUCKETED)

    def fill(span: tuple[int, int]) -> None:
        narrow = (np.empty(length, np.int32) for length in (index.n_trees, room, room, room, MOST_BUCKETS))
        scratch, rows = Scratch._make([*narrow, np.zeros(MOST_BUCKETS + 1, np.int64)]), slice(*span)
        _fill_brackets(index, leaves[rows], levels, centred, scratch, Brackets(out.ranks[rows], out.fractions[rows]))

    share_tasks(fill, spans(len(leaves), BLOCK_PAIRS // index.n_trees, n_threads), n_threads)
    return out
