"""Pixel tests on the CPU. `runs_inside` and `draw_tests` prepare the input of both devices."""

import numpy as np

from ..arrays import Model
from ..jit.bundles import pointers
from ..jit.compiling import kernel, read_only
from ..jit.lanes import offset
from ..jit.threads import share_tasks, spans
from ..rules.draws import tree_key
from ..rules.node_word import is_leaf, key_in
from ..rules.pixels import TESTS, Images, Patches, drawn_test, patch_step, place_patch, result_of
from ..rules.routing import add_vote
from .handles import handle_of, trees_at

# Patches whose pixels stay in the first-level cache while every test reads them. Their codes fill a cache line.
TEST_TILE = 32
# Patches that step down a tree in turn, so that their loads overlap and no branch depends on a pixel.
WALK_TILE = 256
# Patches that pass through one tree while it is in the cache.
BLOCK = 1 << 13
# Fewer (patch, tree) pairs than this are done before a thread could start.
FEWEST_THREAD_PAIRS = 10_000


@kernel
def runs_inside(hidden: np.ndarray, size: int) -> np.ndarray:
    """int64 (runs, 2): the first corner and the length of each run of patches that cover no `hidden` pixel."""
    height, width = hidden.shape
    clear_above, runs, n_runs = np.zeros(width, np.int64), np.empty((height, 2), np.int64), 0
    for row in range(height):
        n_tall = 0
        for column in range(width):
            clear_above[column] = 0 if hidden[row, column] else clear_above[column] + 1
            n_tall = n_tall + 1 if clear_above[column] >= size else 0
            if n_tall == size:
                if n_runs == len(runs):
                    runs = np.concatenate((runs, runs))
                runs[n_runs, 0] = (row - size + 1) * width + column - size + 1
                n_runs += 1
            if n_tall >= size:
                runs[n_runs - 1, 1] = n_tall - size + 1
    return runs[:n_runs].copy()


@kernel
def draw_tests(seed: int, n_trees: int, n_tests: int, kinds: np.ndarray, size: int) -> np.ndarray:
    """int64 (trees, tests), with the `kinds` in turn."""
    tests = np.empty((n_trees, n_tests), np.int64)
    for tree in range(n_trees):
        key = tree_key(seed, tree, TESTS)
        for number in range(n_tests):
            tests[tree, number] = drawn_test(key, number, kinds[(tree + number) % len(kinds)], size)
    return tests


@kernel
def _place_patches(
    images: Images, starts: np.ndarray, seed: int, tree: int, purpose: int, first: int, patches: Patches
) -> None:
    key, source, out = tree_key(seed, tree, purpose), pointers(images), pointers(patches)
    for i in range(patches.count):
        out.corners[i], out.owners[i] = place_patch(source, pointers(starts), len(starts) - 1, key, first + i)


def place(images: Images, starts: np.ndarray, stream: tuple[int, int, int], numbers: range) -> Patches:
    """The patches with these numbers, as `place_patch` counts them. `stream` is a seed, a tree and a purpose."""
    patches = Patches(len(numbers), np.empty(len(numbers), np.int64), np.empty(len(numbers), np.int32))
    _place_patches(images, starts, *stream, numbers.start, patches)
    return patches


@kernel
def _write_results(images: Images, patches: Patches, tests: np.ndarray, shift: int, out: np.ndarray) -> None:
    source, where = pointers(images), pointers(patches)
    first = 0
    while first < patches.count:
        # A tile keeps to one image, so a test's offsets are worked out once for it.
        end, last = first + 1, min(first + TEST_TILE, patches.count)
        while end < last and where.owners[end] == where.owners[first]:
            end += 1
        width = source.widths[where.owners[first]]
        for number in range(len(tests)):
            test, column = pointers(tests)[number], offset(pointers(out), number * out.shape[1])
            for i in range(first, end):
                column[i] = result_of(source, test, where.corners[i], width) + shift
        first = end


def write_results(images: Images, patches: Patches, tests: np.ndarray, shift: int, out: np.ndarray) -> None:
    """Set `out[test, patch]` to the test's result plus `shift`."""
    _write_results(images, patches, read_only(tests), shift, out)


@kernel
def _vote(
    handle: np.ndarray,
    tests: np.ndarray,
    images: Images,
    patches: Patches,
    voters: np.ndarray,
    hard: bool,
    span: tuple[int, int],
    totals: np.ndarray,
) -> int:
    trees, source, where = trees_at(pointers(handle)), pointers(images), pointers(patches)
    scratch = np.empty(3 * WALK_TILE, np.int64)
    nodes, walkers, leaves = (
        pointers(scratch),
        offset(pointers(scratch), WALK_TILE),
        offset(pointers(scratch), 2 * WALK_TILE),
    )
    for tree in range(trees.n_trees):
        root, end = trees.node_start[tree], span[0]
        while end < span[1]:
            first, image = end, where.owners[end]
            while end < min(first + WALK_TILE, span[1]) and where.owners[end] == image:
                nodes[end - first], walkers[end - first], leaves[end - first] = root, end - first, root
                end += 1
            if not voters[image, tree]:
                continue
            corners, width = offset(where.corners, first), source.widths[image]
            n_walking = end - first if trees.node_start[tree + 1] - root > 1 else 0
            while n_walking > 0:
                n_left = 0
                for i in range(n_walking):
                    node, walker = nodes[i], walkers[i]
                    node = patch_step(trees, pointers(tests), tree, node, source, corners[walker], width)
                    nodes[n_left], walkers[n_left], leaves[walker] = node, walker, node
                    n_left += not is_leaf(np.int64(trees.nodes[node]))
                n_walking = n_left
            for i in range(first, end):
                leaf_key = key_in(np.int64(trees.nodes[leaves[i - first]]))
                add_vote(trees, tree, leaf_key, hard, pointers(totals), i * trees.n_classes)
    # Numba frees an array after its last use, and does not count uses of a pointer into it.
    return len(scratch)


def votes(
    model: Model, tests: np.ndarray, images: Images, patches: Patches, voters: np.ndarray, hard: bool, n_threads: int
) -> np.ndarray:
    """float64 (patches, classes): the summed votes of the trees that `voters`, uint8 (images, trees), lets vote."""
    totals, handle = np.zeros((patches.count, model.trees.n_classes)), handle_of(model)
    n_threads = max(min(n_threads, patches.count * model.trees.n_trees // FEWEST_THREAD_PAIRS), 1)

    def work(span: tuple[int, int]) -> None:
        _vote(handle, read_only(tests), images, patches, voters, hard, span, totals)

    share_tasks(work, spans(patches.count, min(BLOCK, -(-patches.count // n_threads)), n_threads), n_threads)
    return totals
