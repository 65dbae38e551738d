"""Growing trees on patches. Each tree has its own images, patches and tests, so its own coded matrix."""

import numpy as np

from gpuforest_kernels.arrays import Array, CodedMatrix, Model
from gpuforest_kernels.backend import Backend
from gpuforest_kernels.host import plan
from gpuforest_kernels.host.bins import NO_LOW_BITS, Bins, assemble, column_stride
from gpuforest_kernels.jit.threads import in_threads
from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.slicing import starts_of
from gpuforest_kernels.rules.pixels import FIT_PATCHES, Images, Patches

from .._fit.parameters import FitParameters
from .._parameters import check_limit, count_features
from ._reading import SMALL_PIXEL, Picture, count_patches, pack
from ._settings import PatchParameters

# The trees that grow side by side on the CPU take about this much in all, unless one alone needs more.
GROWING_BYTES = 4 << 30
# What a growing tree holds for each patch, beside two bytes a test.
BYTES_PER_PATCH = 200
# No test on int16 pixels gives a result further from zero.
CODE_SHIFT = 2 * SMALL_PIXEL


def within_limit(counts: np.ndarray, most: int | None) -> np.ndarray:
    """Patch counts, scaled down if they add up to more than `most`. An image that has any keeps at least one."""
    if most is None or counts.sum() <= most:
        return counts
    spare = max(int(most) - np.count_nonzero(counts), 0)
    return np.where(counts > 0, 1 + (counts - 1) * (spare / counts.sum()), 0).astype(np.int64)


class Results:
    """The matrix of test results, (patches, tests). `encode` asks for a few columns at a time, and only those exist."""

    def __init__(self, back_end: Backend, images: Images, patches: Patches, tests: Array) -> None:
        self.back_end, self.images, self.patches, self.tests = back_end, images, patches, tests
        self.shape = patches.count, len(tests)

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        tests = self.tests[index[1]]
        columns = self.back_end.xp.empty((len(tests), self.patches.count), np.float64)
        self.back_end.pixels.write_results(self.images, self.patches, tests, 0, columns)
        return columns.T[index[0]]


def _code_results(back_end: Backend, images: Images, patches: Patches, tests: Array) -> CodedMatrix:
    xp, n_tests = back_end.xp, len(tests)
    if images.pixels.dtype != np.int16:
        return back_end.encode(
            Results(back_end, images, patches, tests), np.dtype(np.float64), np.zeros(n_tests, int), 1
        )
    # Small whole numbers are their own codes. Ranking them would take several times as long as growing the tree.
    wide = xp.empty((n_tests, column_stride(patches.count)), np.uint16)
    back_end.pixels.write_results(images, patches, tests, CODE_SHIFT, wide)
    n_codes, values = np.full(n_tests, 2 * CODE_SHIFT + 1, np.int32), np.arange(-CODE_SHIFT, CODE_SHIFT + 1.0)
    coded = assemble(
        xp, wide, NO_LOW_BITS, Bins(n_codes, n_codes, np.zeros_like(n_codes), values), np.zeros(n_tests, bool)
    )
    return coded._replace(value_start=xp.zeros(n_tests, np.int64))


def grow_forest(
    parameters: FitParameters,
    limits: PatchParameters,
    pictures: list[Picture],
    labels: np.ndarray,
    bags: np.ndarray,
    tests: np.ndarray,
    seed: int,
) -> tuple[Model, str]:
    """The trees, and the name of the device that grew them. `labels` are numbered from 0."""
    (n_trees, n_tests), n_classes = tests.shape, int(labels.max()) + 1
    wanted = count_patches(pictures, limits.fit_patches)

    def counts_in(bag: np.ndarray) -> np.ndarray:
        return within_limit(np.where(bag > 0, wanted, 0), limits.max_patches)

    check_limit("draws a tree", max(int(counts_in(bag) @ bag) for bag in bags))
    n_patches = int(within_limit(wanted, limits.max_patches).sum())
    work = n_patches * n_trees * count_features(parameters.max_features, n_tests)
    execution = parameters.options.choose(work, fitting=True)
    n_threads = min(execution.n_callers, GROWING_BYTES // (n_patches * (2 * n_tests + BYTES_PER_PATCH)))
    back_end = execution.back_end

    def new_builder() -> ModelBuilder:
        return ModelBuilder(np.zeros(n_tests, np.int32), np.array([n_classes]))

    def grow_tree(tree: int) -> Model:
        counts = counts_in(bags[tree])
        starts, n_rows = back_end.xp.asarray(starts_of(counts)), int(counts.sum())
        patches = back_end.pixels.place(images, starts, (seed, tree, FIT_PATCHES), range(n_rows))
        coded = _code_results(back_end, images, patches, back_end.xp.asarray(tests[tree]))
        sampling = plan.given_bag(np.repeat(bags[tree], counts))
        growth = parameters.plan_growth(sampling, seed, n_tests, np.array([n_classes]), 0, sampling.n_rows)
        targets = np.repeat(labels, counts)[None]
        (grown,) = back_end.grow(coded, targets, sampling, growth, range(tree, tree + 1), 1)
        builder = new_builder()
        builder.add(grown, back_end.to_host)
        return builder.build()

    forest = new_builder()
    with execution.entered(), execution.progress(n_trees, "tree", f"Growing on {execution.name}") as advance:
        images = pack(pictures, back_end)
        for model in in_threads(grow_tree, range(n_trees), n_threads):
            forest.add_model(model)
            advance(1)
    return forest.build(), execution.name
