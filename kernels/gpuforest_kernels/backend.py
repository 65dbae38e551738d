"""What `cpu` and `cuda` both offer. Arrays are the back end's own unless they are typed as NumPy's.

A `matrix` is anything with a `shape` whose slices `[a:b]` and `[:, a:b]` cast exactly to the float type `dtype`.
`targets` is (outputs, rows): float64 values below 1 in size, or int32 classes numbered through all outputs.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from .arrays import Array, CodedMatrix, GrownTrees, GrowthParams, Model, OutOfBag, Sampling
from .host.bins import Bins
from .rules.importance import Rises
from .rules.pixels import Images, Patches
from .rules.proximity import LeafIds, Lists, Pairs
from .rules.quantiles import Brackets, LeafIndex
from .rules.shap import ShapTrees


class Pixels(Protocol):
    """The kernels of the image forest. `cpu/pixels.py` describes them."""

    def place(self, images: Images, starts: Array, stream: tuple[int, int, int], numbers: range, /) -> Patches: ...

    def write_results(self, images: Images, patches: Patches, tests: Array, shift: int, out: Array, /) -> None: ...

    def votes(
        self, model: Model, tests: Array, images: Images, patches: Patches, voters: Array, hard: bool, n_threads: int, /
    ) -> Array: ...


class Proximities(Protocol):
    """The kernels of proximities. `cpu/proximity.py` and `cpu/proximity_leaves.py` describe them."""

    SPAN_VISITS: int

    def leaf_lists(self, ids: LeafIds, groups: Array, columns: Array, weighted: bool, n_threads: int, /) -> Lists: ...

    def leaf_overlaps(self, ids: LeafIds, first_tree: int, order: Array, starts: Array, sizes: Array, /) -> Array: ...

    def sum_lists(self, lists: Lists, vectors: Array, /) -> Array: ...

    def leaf_product(
        self,
        source: LeafIds,
        lists: Callable[[], Lists],
        target: LeafIds,
        totals: Array,
        vectors: Array,
        n_threads: int,
        /,
    ) -> Array: ...

    def fill_dense(self, pairs: Pairs, queries: Array, out: Array, /) -> None: ...

    def fill_entries(self, pairs: Pairs, ids: LeafIds, queries: Array, columns: Array, out: Array, /) -> None: ...

    def count_entries(self, pairs: Pairs, queries: Array, out: Array, /) -> None: ...

    def fill_sparse(self, pairs: Pairs, queries: Array, starts: Array, rows: Array, values: Array, /) -> None: ...

    def nearest(self, pairs: Pairs, queries: Array, rows: Array, values: Array, /) -> None: ...

    def sum_squares(self, pairs: Pairs, queries: Array, bounds: Array, out: Array, /) -> None: ...

    def multiply(self, pairs: Pairs, queries: Array, vectors: Array, out: Array, /) -> None: ...

    def tally(self, pairs: Pairs, queries: Array, labels: Array, n_labels: int, unit: int, out: Array, /) -> None: ...


class Backend(Protocol):
    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy."""

    @property
    def pixels(self) -> Pixels: ...

    @property
    def proximity(self) -> Proximities: ...

    def to_host(self, array: Array, /) -> np.ndarray: ...

    def encode(self, matrix: Any, dtype: np.dtype, n_levels: np.ndarray, n_threads: int, /) -> CodedMatrix:
        """Rank each column's values. `n_levels` is 0 for a numeric feature."""

    def recode(self, matrix: Any, dtype: np.dtype, bins: Bins, /) -> tuple[np.ndarray, np.ndarray]:
        """`CodedMatrix.wide` and `low`, for some rows of the table that `bins` were found for."""

    def bags(self, sampling: Sampling, seed: int, trees: range, /) -> Array:
        """int32 (trees, rows): each row's weight in each tree."""

    def grow(
        self,
        coded: CodedMatrix,
        targets: np.ndarray,
        sampling: Sampling,
        growth: GrowthParams,
        trees: range,
        n_threads: int,
        /,
    ) -> Iterator[GrownTrees]:
        """The trees with these numbers, in order, some at a time."""

    def add_surrogates(
        self,
        model: Model,
        coded: CodedMatrix,
        sampling: Sampling,
        seed: int,
        trees: range,
        most: int,
        n_threads: int,
        /,
    ) -> Model: ...

    def votes(self, model: Model, matrix: Any, dtype: np.dtype, hard: bool, n_threads: int, /) -> Array:
        """float64 (rows, classes or outputs): the sum of the trees' predictions."""

    def leaves(self, model: Model, matrix: Any, dtype: np.dtype, n_threads: int, /) -> Array:
        """int32 (rows, trees): the node that each row ends in, held where the matrix is."""

    def vote_out_of_bag(
        self,
        model: Model,
        matrix: Any,
        dtype: np.dtype,
        hard: bool,
        targets: np.ndarray,
        bags: Callable[[range], Array],
        trees: range,
        running: OutOfBag,
        n_threads: int,
        /,
    ) -> np.ndarray:
        """Add each tree's votes for the rows that it left out. Returns the loss and the voted rows after each tree."""

    def permutation_rises(
        self,
        model: Model,
        matrix: Any,
        dtype: np.dtype,
        targets: np.ndarray,
        sampling: Sampling,
        seed: int,
        local: bool,
        n_threads: int,
        /,
    ) -> Rises:
        """How much each tree's out-of-bag error rises when each feature is shuffled."""

    def shap_sums(
        self,
        model: Model,
        shap: ShapTrees,
        matrix: Any,
        dtype: np.dtype,
        background: np.ndarray | None,
        interactions: bool,
        n_threads: int,
        /,
    ) -> Iterator[tuple[int, int, float, np.ndarray]]:
        """Yield `first, end, share, sums`: for some rows and a share of the trees, float64 (rows, cells) to add up."""

    def quantile_brackets(
        self, index: LeafIndex, leaves: Array, levels: np.ndarray, centred: bool, n_threads: int, /
    ) -> Brackets:
        """The quantiles at these levels, for rows that end in `leaves`: int32 (rows, trees), each a node or SKIPPED."""


class GpuBackend(Backend, Protocol):
    def problem(self, number: int, /) -> str | None:
        """Why that GPU cannot be used, or None if it can."""

    def use_device(self, number: int, /) -> AbstractContextManager[Any]: ...

    def free_bytes(self) -> int: ...
