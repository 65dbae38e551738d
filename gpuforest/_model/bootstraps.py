"""What a forest remembers of how its trees drew their rows: enough to draw any tree's bag again."""

import math
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import Sampling
from gpuforest_kernels.host import plan


class Bagging(NamedTuple):
    """How trees weigh the rows. Arrays by row have an entry for each kept one."""

    keep: np.ndarray | None  # which rows weigh more than zero, or None if all do
    n_draws: int  # 0 without a bootstrap
    weights: np.ndarray | None = None  # rates of being drawn, or without a bootstrap the rows' weights
    chances: np.ndarray | None = None  # without a bootstrap, each row's chance to be in a tree, unless all are 1
    multipliers: np.ndarray | None = None  # what a draw of each row counts for. `weights` then add up to the draws
    # Each row's class, numbered from 0. With `class_draws` they are the strata, and otherwise each tree balances them.
    classes: np.ndarray | None = None
    class_draws: np.ndarray | None = None
    # Each row's group, numbered from 0. `n_draws` then counts groups, and a row's entry in `weights` is its group's.
    groups: np.ndarray | None = None

    def row_draws(self) -> int:
        """The rows that a tree draws, with repeats. With groups that varies, and this is the mean."""
        if self.groups is None:
            return self.n_draws
        plain = self.n_draws * len(self.groups) / (int(self.groups.max()) + 1)
        return round(plain if self.weights is None else self.weights.sum())

    def sampling(self, n_rows: int) -> tuple[Sampling, float]:
        """For so many kept rows. Also gives the user's weight that one unit of a tree's integer weights stands for."""
        if self.groups is None:
            sampling, unit = plan.plan_sampling(n_rows, self.n_draws, self.weights, self.chances)
        else:
            sampling, unit = plan.by_group(self.groups, self.n_draws, self.weights), 1.0
        weights, balanced = np.ones(n_rows) if self.weights is None else self.weights, self.classes
        if self.classes is not None and self.class_draws is not None:
            sampling, balanced = plan.by_class(sampling, weights, self.classes, self.class_draws), None
        if self.multipliers is None:
            return sampling, unit
        return plan.multiplied(sampling, self.multipliers, balanced, math.fsum(weights * self.multipliers))


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """A run of trees that drew from the same rows in the same way. A warm start on other rows begins another."""

    seed: int
    trees: range  # their numbers, which with the seed decide all that is random in them
    n_rows: int  # those of zero weight included
    target_checksum: int
    bagging: Bagging

    @property
    def n_kept(self) -> int:
        """The rows of non-zero weight."""
        return self.n_rows if self.bagging.keep is None else int(np.count_nonzero(self.bagging.keep))

    def sampling(self) -> Sampling:
        """How back ends draw from the kept rows."""
        return self.bagging.sampling(self.n_kept)[0]

    def tree_seed(self) -> int:
        """A number below 2**31 that stands for all that is random in the first tree."""
        return int(np.random.SeedSequence([self.seed, self.trees.start]).generate_state(1)[0] >> 1)

    def weight_unit(self) -> float:
        """The user's weight that one unit of a tree's integer weights stands for."""
        bagging = self.bagging
        return 1.0 if bagging.n_draws and bagging.multipliers is None else bagging.sampling(self.n_kept)[1]

    def drawn_rows(self, number: int) -> np.ndarray:
        """The rows in a tree's bag, ascending, each as often as it was drawn."""
        sampling, keep = self.sampling(), self.bagging.keep
        rows = (np.arange(self.n_rows) if keep is None else np.flatnonzero(keep)).astype(np.int32)
        bag = cpu.bags(sampling._replace(total_weight=0), self.seed, range(number, number + 1))[0]
        return rows.repeat(bag if sampling.n_draws else bag > 0)

    def continues(self, earlier: "Bootstrap") -> bool:
        """Whether these trees come right after `earlier`'s, and drew as those did."""
        own = self.seed, self.trees.start, self.n_rows, self.target_checksum
        is_next = own == (earlier.seed, earlier.trees.stop, earlier.n_rows, earlier.target_checksum)
        return is_next and all(map(np.array_equal, self.bagging, earlier.bagging))  # type: ignore[arg-type]


def joined(earlier: tuple[Bootstrap, ...], new: Bootstrap) -> tuple[Bootstrap, ...]:
    """The records of a forest once the trees of `new` are added."""
    if earlier and new.continues(last := earlier[-1]):
        return *earlier[:-1], replace(last, trees=range(last.trees.start, new.trees.stop))
    return (*earlier, new) if new.trees else earlier


def target_checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)
