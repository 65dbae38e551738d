"""Random problems that reach the corners of the growers, and a way to fit one on either back end."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuforest_kernels.arrays import CodedMatrix, GrownTrees, GrowthParams, Model, Sampling
from gpuforest_kernels.host import plan
from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.monotonic import clip_values
from gpuforest_kernels.objectives import OBJECTIVES

EXTREMES = [-np.inf, -1e308, -1e39, -3e38, -1.0, -1e-45, -0.0, 0.0, 5e-324, 1e-45, 1.0, 3e38, 1e39, 1e308, np.inf]
# Each takes a generator and a number of rows.
COLUMNS = {
    "normal": lambda random, n: random.standard_normal(n),
    "few values": lambda random, n: random.integers(0, 5, n),
    "255 values": lambda random, n: random.permutation(n) % 255,
    "256 values": lambda random, n: random.permutation(n) % 256,
    "constant": lambda random, n: np.full(n, 3.0),
    "sparse": lambda random, n: random.random(n) * (random.random(n) < 0.1),
    "extremes": lambda random, n: random.choice(EXTREMES, n),
    "finer than float32": lambda random, n: 1.7e9 + random.integers(0, 1000, n),
    "adjacent float32": lambda random, n: 1 + random.integers(0, 40, n) * 2.0**-23,
    "adjacent float64": lambda random, n: 1 + random.integers(0, 40, n) * 2.0**-52,
    "clusters": lambda random, n: np.where(random.random(n) < 0.5, random.random(n), random.integers(1, 9, n) / 2**24),
    "3 levels": lambda random, n: random.integers(0, 3, n),
    "30 levels": lambda random, n: random.permutation(n) % 30,
    "31 levels": lambda random, n: random.permutation(n) % 31,
    "400 levels": lambda random, n: (400 * random.random(n) ** 2).astype(int),
    "700 levels": lambda random, n: random.permutation(n) % 700,
}
TARGETS = {
    "smooth": lambda signal: signal,
    "steps": np.round,
    "far from zero": lambda signal: 1e9 + signal,
    "tiny": lambda signal: 1e-30 * signal,
    "one outlier": lambda signal: np.where(signal == signal.max(), 1e12, signal),
}
WEIGHTS = {
    "none": lambda random, n: None,
    "whole": lambda random, n: random.integers(1, 5, n).astype(float),
    "quarters": lambda random, n: random.integers(1, 5, n) / 4,
    "spread": lambda random, n: random.lognormal(0, 3, n),
}

# What `random_problem` does not draw by itself.
OPTIONS = {
    "poisson": {"criterion": "poisson", "n_classes": 0},
    "absolute error": {"criterion": "absolute_error", "n_classes": 0},
    "constrained classes": {"constrained": True, "n_classes": 2},
    "constrained means": {"constrained": True, "n_classes": 0},
    "constrained medians": {"constrained": True, "criterion": "absolute_error", "n_classes": 0},
}


@dataclass(frozen=True)
class Problem:
    """A recipe for data, short enough to read in a failure, and the parameters of a forest."""

    n_rows: int
    columns: tuple[str, ...]  # keys of COLUMNS
    seed: int = 0
    missing_share: float = 0.0  # in every second column, from the first
    dtype: str = "float64"
    n_classes: int = 2  # of each output, or 0 for regression
    n_outputs: int = 1
    target: str = "smooth"
    weighting: str = "none"
    drawn_share: float = 1.0  # 0 for no bootstrap
    n_trees: int = 2
    criterion: str = ""  # by default gini or squared error
    directions: tuple[int, ...] | None = None  # monotonic constraints
    random_cuts: bool = False
    max_features: int = 2
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    regression_accuracy: float = 0.0

    @property
    def n_draws(self):
        return int(np.ceil(self.drawn_share * self.n_rows))

    @property
    def objective(self):
        return self.criterion or ("gini" if self.n_classes else "squared_error")

    @property
    def categorical(self):
        return np.array([name.endswith("levels") for name in self.columns])

    @cached_property
    def n_levels(self):
        return np.where(self.categorical, np.nan_to_num(self.X, nan=-1).max(0) + 1, 0).astype(int)

    @cached_property
    def X(self):
        random = np.random.default_rng([self.seed, 0])
        X = self._rows(random, self.n_rows)
        for feature in np.flatnonzero(self.categorical):
            X[0, feature] = 0
            present = ~np.isnan(X[:, feature])
            X[present, feature] = np.unique(X[present, feature], return_inverse=True)[1]
        return X

    @cached_property
    def X_test(self):
        """Training rows, and new ones with missing values in any column and unseen levels."""
        random = np.random.default_rng([self.seed, 1])
        X = self._rows(random, 60)
        X[self.categorical & (self.n_levels <= X)] = -1
        X[random.random(X.shape) < 0.1] = np.nan
        return np.concatenate([self.X[:60], X])

    @cached_property
    def y(self):
        """(rows, outputs): values, or classes numbered through all outputs."""
        random = np.random.default_rng([self.seed, 2])
        signal = 0.5 * random.standard_normal((self.n_rows, self.n_outputs))
        for values, categorical in zip(self.X.T[:4], self.categorical, strict=False):
            ranks = np.unique(values, return_inverse=True)[1]
            effects = random.permutation(ranks.max() + 1)[ranks] if categorical else ranks
            signal += np.sin(effects[:, None] / (ranks.max() + 1) * random.uniform(2, 9, self.n_outputs))
        if self.n_classes == 0:
            y = TARGETS[self.target](signal)
            return np.maximum(y, 0) if self.criterion == "poisson" else y
        labels = signal.argsort(0).argsort(0) * self.n_classes // self.n_rows
        return labels + self.n_classes * np.arange(self.n_outputs)

    @cached_property
    def weights(self):
        return WEIGHTS[self.weighting](np.random.default_rng([self.seed, 3]), self.n_rows)

    def _rows(self, random, n_rows):
        with np.errstate(over="ignore"):
            X = np.column_stack([COLUMNS[name](random, n_rows) for name in self.columns]).astype(self.dtype)
        X[:, ::2][random.random(X[:, ::2].shape) < self.missing_share] = np.nan
        X[::2][np.isnan(X[::2])] = -np.nan  # as 0 / 0 gives on x86
        return X


def random_problem(seed, sizes, fixed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    def seldom(default, *options):
        return pick(*options) if random.random() < 0.15 else default

    n_classes = fixed.get("n_classes", pick(0, 0, 0, 2, 2, 3, 8, 9, 40))
    columns = tuple(pick(*COLUMNS) for _ in range(random.integers(1, 8)))
    drawn = {
        "n_rows": pick(*sizes),
        "columns": columns,
        "seed": seed,
        "missing_share": pick(0.0, 0.0, 0.0, 0.05, 0.05, 0.5, 0.5, 1.0),
        "dtype": pick("float32", "float64"),
        "n_classes": n_classes,
        "n_outputs": pick(1, 1, 2, 3),
        "target": pick(*TARGETS) if n_classes == 0 and pick(False, True) else "smooth",
        "weighting": pick("none", *WEIGHTS),
        "drawn_share": pick(0.0, 0.0, 0.5, 1.0, 1.0, 3.0),
        "criterion": pick("gini", "entropy") if n_classes else "squared_error",
        "random_cuts": pick(False, False, False, True),
        "max_features": pick(1, 2, len(columns)),
        "max_depth": seldom(None, 1, 3, 6),
        "min_samples_split": seldom(2, 3, 10, 40),
        "min_samples_leaf": seldom(1, 2, 5, 20),
        "min_weight_fraction_leaf": seldom(0.0, 0.01, 0.1, 0.5),
        "min_impurity_decrease": seldom(0.0, 0.001, 0.02),
        "regression_accuracy": seldom(0.0, 0.1, 0.7) if n_classes == 0 else 0.0,
    }
    drawn |= fixed
    if drawn.pop("constrained", False):
        drawn |= {"n_outputs": 1, "directions": tuple(pick(-1, 0, 1) * ("levels" not in name) for name in columns)}
    return Problem(**drawn)


def problems(sizes=(1, 2, 5, 16, 17, 32, 33, 64, 65, 129, 300), **fixed):
    """A strategy for problems with one of these numbers of rows. `fixed` sets fields of `Problem`, or `constrained`."""
    from hypothesis import strategies as st  # the GPU check uses this module where hypothesis is absent

    # One seed makes every choice: hypothesis would keep to the simplest options in so few examples.
    return st.integers(0, 2**32).map(lambda seed: random_problem(seed, sizes, fixed))


class Fitted(NamedTuple):
    model: Model
    coded: CodedMatrix
    targets: np.ndarray
    target_exponent: int
    sampling: Sampling
    growth: GrowthParams


def prepare(problem, back_end):
    """All that growing the problem's forest takes, with no model yet."""
    if problem.n_classes:
        targets, exponent = np.ascontiguousarray(problem.y.T, np.int32), 0
    else:
        targets, exponent = plan.scale_targets(problem.y.T)
    sampling, _ = plan.plan_sampling(problem.n_rows, problem.n_draws, problem.weights)
    shared = ("seed", "n_outputs", "random_cuts", "max_features", "max_depth", "regression_accuracy", "directions")
    limits = ("min_samples_split", "min_samples_leaf", "min_weight_fraction_leaf", "min_impurity_decrease")
    growth = plan.plan_growth(
        sampling,
        n_features=len(problem.columns),
        n_classes=problem.n_classes * problem.n_outputs,
        target_exponent=exponent,
        objective=OBJECTIVES[problem.objective],
        **{name: getattr(problem, name) for name in shared + limits},
    )
    coded = back_end.encode(problem.X, problem.X.dtype, problem.n_levels, 1)
    return Fitted(None, coded, targets, exponent, sampling, growth)


def fit(problem, back_end, max_surrogates=0):
    """Grow the problem's forest with `gpuforest_kernels.cpu` or `gpuforest_kernels.cuda`."""
    ready = prepare(problem, back_end)
    builder = ModelBuilder(problem.n_levels, np.full(problem.n_outputs, problem.n_classes))
    for grown in back_end.grow(ready.coded, ready.targets, ready.sampling, ready.growth, range(problem.n_trees), 1):
        grown = GrownTrees._make([*map(back_end.to_host, grown[:-1]), grown.input_bits])
        builder.add(clip_values(grown, ready.growth, problem.n_levels) if problem.directions else grown)
    model = builder.build()
    if max_surrogates:
        numbers = range(problem.n_trees)
        model = back_end.add_surrogates(model, ready.coded, ready.sampling, problem.seed, numbers, max_surrogates, 1)
    return ready._replace(model=model)
