"""The votes of patches, added up by image or laid out as a map. Images and patches pass in bounded batches.

These functions take the estimator's attributes as one dict, which a fit replaces whole.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.model.slicing import starts_of
from gpuforest_kernels.rules.pixels import PREDICT_PATCHES, Patches

from .._devices import Place, choose_place, count_threads
from ._reading import Grey, Picture, count_patches, pack, tiles

# A batch ends with the image that takes it past this many pixels, counting one more for each tree that may vote.
BATCH_PIXELS = 1 << 24
# Patches times classes whose votes are held at once.
BATCH_VOTES = 1 << 21
# A patch's shares are added as whole multiples of 1 / UNITS, so that neither batches nor devices can change a sum.
UNITS = 2.0**30


def _choose_place(state: dict[str, Any], n_patches: int) -> Place:
    work = n_patches * state["_model"].trees.n_trees
    return choose_place(state["device"], None, work / count_threads(state["n_jobs"]), fitting=False)


def _patch_votes(
    state: dict[str, Any], place: Place, pictures: list[Picture], counts: np.ndarray, voters: np.ndarray
) -> Iterator[tuple[np.ndarray, Patches, Array]]:
    """For each batch of patches: where each image's start in it, the patches, and their votes (patches, classes)."""
    back_end, model, starts = place.back_end, state["_model"], starts_of(counts)
    images, hard, n_threads = pack(pictures, back_end), state["voting"] == "hard", count_threads(state["n_jobs"])
    tests, held_starts, voters = map(back_end.xp.asarray, (state["_tests"], starts, voters.astype(np.uint8, order="C")))
    everything, step = range(starts[-1]), max(BATCH_VOTES // model.trees.n_classes, 1)
    for first in everything[::step]:
        numbers = everything[first : first + step]
        patches = back_end.pixels.place(images, held_starts, (state["_seed"], 0, PREDICT_PATCHES), numbers)
        votes = back_end.pixels.votes(model, tests, images, patches, voters, hard, n_threads)
        yield np.clip(starts - first, 0, len(numbers)), patches, votes


def image_shares(state: dict[str, Any], pictures: list[Picture], voters: np.ndarray | None = None) -> np.ndarray:
    """float64 (images, classes). `voters` (images, trees) says which trees vote. With none, an image gets NaN."""
    trees, counts = state["_model"].trees, count_patches(pictures, state["predict_patches"])
    if voters is None:
        voters = np.broadcast_to(True, (len(pictures), trees.n_trees))
    place, sums = _choose_place(state, int(counts.sum())), np.zeros((len(pictures), trees.n_classes), np.int64)
    batch_of = starts_of([picture.values.size + trees.n_trees for picture in pictures])[:-1] // BATCH_PIXELS
    xp = place.back_end.xp
    with place.entered():
        for first, end in pairwise([*np.unique(batch_of, return_index=True)[1], len(pictures)]):
            part = slice(first, end)
            for starts, _, votes in _patch_votes(state, place, pictures[part], counts[part], voters[part]):
                running = xp.zeros((len(votes) + 1, trees.n_classes), np.int64)
                running[1:] = xp.cumsum(xp.rint(votes * (UNITS / trees.n_trees)).astype(np.int64), axis=0)
                sums[part] += np.diff(place.back_end.to_host(running[xp.asarray(starts)]), axis=0)
    with np.errstate(invalid="ignore"):
        return sums / sums.sum(axis=1, keepdims=True)


def write_map(state: dict[str, Any], grey: Grey, out: np.ndarray, finish: Callable[[np.ndarray], Any]) -> None:
    """Set `out` at the centre of each patch to what `finish` makes of its shares (patches, classes)."""
    n_trees, size = state["_model"].trees.n_trees, state["_patch_size"]
    place, voters = _choose_place(state, grey.values.size), np.ones((1, n_trees), bool)
    to_host = place.back_end.to_host
    with place.entered():
        for top, left, tile in tiles(grey, size, state["_depth"]):
            for _, patches, votes in _patch_votes(state, place, [tile], count_patches([tile], None), voters):
                rows, columns = np.divmod(to_host(patches.corners), tile.values.shape[1])
                out[top + size // 2 + rows, left + size // 2 + columns] = finish(to_host(votes) / n_trees)
