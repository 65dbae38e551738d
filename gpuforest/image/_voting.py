"""The votes of patches, added up by image or laid out as a map. Images and patches pass in bounded batches."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.model.slicing import starts_of
from gpuforest_kernels.rules.pixels import PREDICT_PATCHES, Patches

from .._execution import Execution, RunOptions
from ._model import FittedImageForest
from ._reading import Grey, Picture, count_patches, pack, tiles

# A batch ends with the image that takes it past this many pixels, counting one more for each tree that may vote.
BATCH_PIXELS = 1 << 24
# Patches times classes whose votes are held at once.
BATCH_VOTES = 1 << 21
# A patch's shares are added as whole multiples of 1 / UNITS, so that neither batches nor devices can change a sum.
UNITS = 2.0**30


class Voting(NamedTuple):
    """The parameters that act when predicting."""

    options: RunOptions
    hard: bool
    n_patches: int | None  # that vote for an image, or None for all


def _patch_votes(
    fitted: FittedImageForest,
    execution: Execution,
    hard: bool,
    pictures: list[Picture],
    counts: np.ndarray,
    voters: np.ndarray,
) -> Iterator[tuple[np.ndarray, Patches, Array]]:
    """For each batch of patches: where each image's start in it, the patches, and their votes (patches, classes)."""
    back_end, model, starts = execution.back_end, fitted.model, starts_of(counts)
    images, n_threads = pack(pictures, back_end), execution.n_threads
    tests, held_starts, voters = map(
        back_end.xp.asarray, (fitted.pixel_tests, starts, voters.astype(np.uint8, order="C"))
    )
    everything, step = range(starts[-1]), max(BATCH_VOTES // model.trees.n_classes, 1)
    for first in everything[::step]:
        numbers = everything[first : first + step]
        patches = back_end.pixels.place(images, held_starts, (fitted.seed, 0, PREDICT_PATCHES), numbers)
        votes = back_end.pixels.votes(model, tests, images, patches, voters, hard, n_threads)
        yield np.clip(starts - first, 0, len(numbers)), patches, votes


def image_shares(
    fitted: FittedImageForest, voting: Voting, pictures: list[Picture], voters: np.ndarray | None = None
) -> np.ndarray:
    """float64 (images, classes). `voters` (images, trees) says which trees vote. With none, an image gets NaN."""
    trees, counts = fitted.trees, count_patches(pictures, voting.n_patches)
    if voters is None:
        voters = np.broadcast_to(True, (len(pictures), trees.n_trees))
    execution = voting.options.choose(int(counts.sum()) * trees.n_trees)
    sums = np.zeros((len(pictures), trees.n_classes), np.int64)
    batch_of = starts_of([picture.values.size + trees.n_trees for picture in pictures])[:-1] // BATCH_PIXELS
    xp = execution.back_end.xp
    with execution.entered():
        for first, end in pairwise([*np.unique(batch_of, return_index=True)[1], len(pictures)]):
            part = slice(first, end)
            for starts, _, votes in _patch_votes(
                fitted, execution, voting.hard, pictures[part], counts[part], voters[part]
            ):
                running = xp.zeros((len(votes) + 1, trees.n_classes), np.int64)
                running[1:] = xp.cumsum(xp.rint(votes * (UNITS / trees.n_trees)).astype(np.int64), axis=0)
                sums[part] += np.diff(execution.back_end.to_host(running[xp.asarray(starts)]), axis=0)
    with np.errstate(invalid="ignore"):
        return sums / sums.sum(axis=1, keepdims=True)


def write_map(
    fitted: FittedImageForest, voting: Voting, grey: Grey, out: np.ndarray, finish: Callable[[np.ndarray], Any]
) -> None:
    """Set `out` at the centre of each patch to what `finish` makes of its shares (patches, classes)."""
    n_trees, size = fitted.n_trees, fitted.patch_size
    execution, voters = voting.options.choose(grey.values.size * n_trees), np.ones((1, n_trees), bool)
    to_host = execution.back_end.to_host
    with execution.entered():
        for top, left, tile in tiles(grey, size, fitted.depth):
            for _, patches, votes in _patch_votes(
                fitted, execution, voting.hard, [tile], count_patches([tile], None), voters
            ):
                rows, columns = np.divmod(to_host(patches.corners), tile.values.shape[1])
                out[top + size // 2 + rows, left + size // 2 + columns] = finish(to_host(votes) / n_trees)
