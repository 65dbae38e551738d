"""Which patches of an image are taken, what a test reads from one, and how a patch steps down a tree.

A patch is known by its corner: the index of its top left pixel. A tree's feature f is its own test number f, which is

    subtracts (1) | second row (15) | second column (15) | first row (15) | first column (15)

It gives the first pixel less the second, or else the larger of the two. A pixel's value is the larger of it and itself.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, Trees
from . import rule
from .codes import count_below
from .draws import draw, in_range
from .node_word import input_in, left_child
from .primitives import Number, choose
from .routing import fine_key, key_of, word_sends_right

VALUE, DIFFERENCE, MAX = range(3)
OFFSET_BITS = 15
OFFSET_MASK = (1 << OFFSET_BITS) - 1
# What a tree's key is drawn on for, clear of the purposes in `draws`.
TESTS, FIT_PATCHES, PREDICT_PATCHES = range(16, 19)


class Images(NamedTuple):
    """Images end to end. The corners that a patch may have are numbered through all images, and kept as runs."""

    pixels: Array  # int16, float32 or float64: each image row by row
    zero: Number  # 0 or 0.0. Adding it widens a pixel to int64 or float64, so that its storage changes no result.
    widths: Array  # int64 (images,)
    first_run: Array  # int64 (images + 1,)
    run_corner: Array  # int64 (runs,): the first of some corners that lie side by side
    run_start: Array  # int64 (runs + 1,): that corner's number


class Patches(NamedTuple):
    count: int
    corners: Array  # int64 (patches,)
    owners: Array  # int32 (patches,): the image of each, ascending


@rule
def drawn_test(key: int, number: int, kind: int, size: int) -> int:
    """A test at random offsets in a square patch. Those of a pair differ, if the patch has two pixels."""
    area = size * size
    first = in_range(draw(key, 2 * number), area)
    second = choose(kind == VALUE, first, (first + 1 + in_range(draw(key, 2 * number + 1), area - 1)) % area)
    pair = ((second // size) << OFFSET_BITS | second % size) << (2 * OFFSET_BITS)
    return choose(kind == DIFFERENCE, 1, 0) << (4 * OFFSET_BITS) | pair | (first // size) << OFFSET_BITS | first % size


@rule
def place_patch(images: Images, starts: Array, n_images: int, key: int, number: int) -> tuple[int, int]:
    """The corner and the image of a patch, where image i has the patches `starts[i]:starts[i + 1]`.

    An image's corners are cut into equal stretches, and a patch is drawn from each. So patches are distinct, cover the
    image evenly, and come in the order of memory. Nothing here depends on the other images.
    """
    image = count_below(starts, 1, n_images, number + 1)
    index, count = number - starts[image], starts[image + 1] - starts[image]
    first_run, end_run = images.first_run[image], images.first_run[image + 1]
    room = images.run_start[end_run] - images.run_start[first_run]
    low, high = index * room // count, (index + 1) * room // count
    chosen = images.run_start[first_run] + low + in_range(draw(key, index), high - low)
    run = first_run + count_below(images.run_start, first_run + 1, end_run, chosen + 1)
    return images.run_corner[run] + chosen - images.run_start[run], image


@rule
def pixel_at(images: Images, offsets: int, corner: int, width: int) -> Number:
    return (
        images.pixels[corner + ((offsets >> OFFSET_BITS) & OFFSET_MASK) * width + (offsets & OFFSET_MASK)] + images.zero
    )


@rule
def result_of(images: Images, test: int, corner: int, width: int) -> Number:
    first, second = pixel_at(images, test, corner, width), pixel_at(images, test >> (2 * OFFSET_BITS), corner, width)
    return choose(test >> (4 * OFFSET_BITS) != 0, first - second, choose(first > second, first, second))


@rule
def patch_step(trees: Trees, tests: Array, tree: int, node: int, images: Images, corner: int, width: int) -> int:
    """Where a patch goes from the split `node`. Only that split's test is computed."""
    word = np.int64(trees.nodes[node])
    feature = input_in(trees, word) - 1
    fine = feature - trees.n_features
    if fine >= 0:
        feature = np.int64(trees.fine_features[fine])
    value = np.float64(result_of(images, tests[tree * trees.n_features + feature], corner, width))
    key = fine_key(trees, fine, value) if fine >= 0 else key_of(value)
    return left_child(trees, node, word) + choose(word_sends_right(trees, word, key, 0), 1, 0)
