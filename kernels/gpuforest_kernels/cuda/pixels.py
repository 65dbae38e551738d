"""Pixel tests on a GPU. Neighbouring threads take neighbouring patches, whose pixels share cache lines."""

import cupy
import numpy as np

from ..arrays import Array, Model, Trees
from ..rules.draws import tree_key
from ..rules.node_word import is_leaf, key_in
from ..rules.pixels import Images, Patches, patch_step, place_patch, result_of
from ..rules.routing import add_vote
from .predict import resident_trees
from .runtime import kernel
from .threads import block_number, grid_thread, thread_number

THREADS = 128
TESTS_PER_BLOCK = 16


@kernel(THREADS)
def place_patches(
    images: Images, starts: Array, n_images: int, seed: int, tree: int, purpose: int, first: int, patches: Patches
) -> None:
    """A thread owns a patch."""
    index = grid_thread()
    if index < patches.count:
        corner, image = place_patch(images, starts, n_images, tree_key(seed, tree, purpose), first + index)
        patches.corners[index], patches.owners[index] = corner, image


def place(images: Images, starts: Array, stream: tuple[int, int, int], numbers: range) -> Patches:
    """As `cpu.pixels.place`."""
    patches = Patches(len(numbers), cupy.empty(len(numbers), np.int64), cupy.empty(len(numbers), np.int32))
    place_patches.over(len(numbers), images, starts, len(starts) - 1, *stream, numbers.start, patches)
    return patches


@kernel(THREADS)
def write_pixel_results(
    images: Images, patches: Patches, tests: Array, n_tests: int, shift: int, stride: int, out: Array
) -> None:
    """A block owns 128 patches and 16 tests; a thread one patch. Blocks that run together share patches."""
    n_groups = (n_tests + TESTS_PER_BLOCK - 1) // TESTS_PER_BLOCK
    tile = block_number() // n_groups
    first, index = (block_number() - tile * n_groups) * TESTS_PER_BLOCK, tile * THREADS + thread_number()
    if index < patches.count:
        corner, width = patches.corners[index], images.widths[np.int64(patches.owners[index])]
        for number in range(first, min(first + TESTS_PER_BLOCK, n_tests)):
            out[number * stride + index] = result_of(images, tests[number], corner, width) + shift


def write_results(images: Images, patches: Patches, tests: Array, shift: int, out: Array) -> None:
    """As `cpu.pixels.write_results`."""
    blocks = -(-patches.count // THREADS) * -(-len(tests) // TESTS_PER_BLOCK)
    write_pixel_results(blocks, images, patches, tests, len(tests), shift, out.shape[1], out)


@kernel(THREADS)
def vote_on_patches(
    trees: Trees, tests: Array, images: Images, patches: Patches, voters: Array, hard: bool, totals: Array
) -> None:
    """A thread owns a patch, and takes it through the trees in order."""
    index = grid_thread()
    if index >= patches.count:
        return
    image = np.int64(patches.owners[index])
    corner, width = patches.corners[index], images.widths[image]
    for tree in range(trees.n_trees):
        if voters[image * trees.n_trees + tree] != 0:
            node = trees.node_start[tree]
            word = np.int64(trees.nodes[node])
            while not is_leaf(word):
                node = patch_step(trees, tests, tree, node, images, corner, width)
                word = np.int64(trees.nodes[node])
            add_vote(trees, tree, key_in(word), hard, totals, index * trees.n_classes)


def votes(
    model: Model, tests: Array, images: Images, patches: Patches, voters: Array, hard: bool, n_threads: int
) -> Array:
    """As `cpu.pixels.votes`."""
    totals = cupy.zeros((patches.count, model.trees.n_classes), np.float64)
    vote_on_patches.over(patches.count, resident_trees(model), tests, images, patches, voters, hard, totals)
    return totals
