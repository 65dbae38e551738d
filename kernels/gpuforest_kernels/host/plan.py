"""From parameters in users' terms to the tables that kernels take."""

import math
from types import ModuleType

import numpy as np

from ..arrays import MAX_WEIGHT, Array, GrowthParams, Sampling, input_bits
from ..objectives import Objective

# A node stops looking for more varying features after this many, or this many for each one it wants.
FEWEST_DRAWS = 1024
DRAWS_PER_FEATURE = 16
UNLIMITED = 2**31 - 1
# Multiplied draws get integer weights of at least about this, so that rounding moves them little.
RESOLUTION = 16


def plan_sampling(
    n_rows: int, n_draws: int, weights: np.ndarray | None, chances: np.ndarray | None = None
) -> tuple[Sampling, float]:
    """Positive `weights` bias the draws, or without a bootstrap (`n_draws` 0) become integer weights on the rows.

    Without a bootstrap, a tree may also keep each row only by its entry of `chances`, of which some must be 1.
    Also returns the user's weight that one integer unit stands for.
    """
    narrow, wide = np.zeros(1, np.int32), np.zeros(1, np.int64)
    plain = Sampling(
        *(n_rows, n_draws, False, narrow, wide, narrow, 0, False),
        *(0, narrow, wide, wide),
        *(0, np.zeros(1), 1, narrow),
        *(0, 0, narrow),
    )
    if chances is not None:
        plain = plain._replace(thinned=True, bounds=(chances * 2.0**62).astype(np.int64))
    if weights is None:
        return plain, 1.0
    if (weights == weights[0]).all():
        return plain, 1.0 if n_draws else float(weights[0])
    shares = weights / weights.max()
    if n_draws:
        return _drawn_by(plain, shares), 1.0
    # Whole multiples of the lightest weight stay exact, so that they act just as repeated rows do.
    unit = next((u for u in (1.0, float(weights.min())) if _whole_multiples(weights, u)), None)
    if unit is None:
        unit = float(weights.max() * (shares.sum() / (MAX_WEIGHT - n_rows)))
    return plain._replace(weighted=True, weights=np.maximum(np.rint(weights / unit), 1).astype(np.int32)), unit


def _drawn_by(sampling: Sampling, shares: np.ndarray) -> Sampling:
    cumulative, n_bits = np.cumsum(shares), len(shares).bit_length()
    bounds = (cumulative / cumulative[-1] * 2.0**62).astype(np.int64)
    guide = np.searchsorted(bounds, np.arange(1 << n_bits) << (62 - n_bits), side="right").astype(np.int32)
    return sampling._replace(weighted=True, bounds=bounds, guide=guide, guide_shift=62 - n_bits)


def by_class(sampling: Sampling, weights: np.ndarray, classes: np.ndarray, class_draws: np.ndarray) -> Sampling:
    """A bootstrap with exactly these draws from each class. `weights` bias the draws within a class."""
    members, sizes = np.argsort(classes, kind="stable").astype(np.int32), np.bincount(classes)
    sampling = _drawn_by(sampling, (weights / np.bincount(classes, weights)[classes])[members])
    return sampling._replace(
        n_strata=len(sizes),
        members=members,
        stratum_draws=np.cumsum(class_draws, dtype=np.int64),
        stratum_bounds=np.append(0, sampling.bounds[np.cumsum(sizes) - 1]),
    )


def by_group(groups: np.ndarray, n_draws: int, weights: np.ndarray | None) -> Sampling:
    """A bootstrap of so many groups, which are numbered from 0. The mean `weights` of their rows bias the draws."""
    sizes = np.bincount(groups)
    sampling, _ = plan_sampling(len(sizes), n_draws, None if weights is None else np.bincount(groups, weights) / sizes)
    most_rows = int(np.sort(sizes)[-n_draws:].sum())
    return sampling._replace(
        n_rows=len(groups), n_draws=most_rows, n_groups=len(sizes), group_draws=n_draws, groups=groups
    )


def drawn_units(sampling: Sampling) -> Sampling:
    """The sampling of what is drawn: the groups if there are any, and otherwise the rows."""
    if not sampling.n_groups:
        return sampling
    return sampling._replace(n_rows=sampling.n_groups, n_draws=sampling.group_draws, n_groups=0)


def most_weight(sampling: Sampling) -> int:
    """The most that the counts of a bootstrap can add up to."""
    return sampling.group_draws * int(np.bincount(sampling.groups).max()) if sampling.n_groups else sampling.n_draws


def row_weights(xp: ModuleType, sampling: Sampling, counts: Array) -> Array:
    """int32 (trees, rows), from the counts of the `drawn_units`."""
    return reweigh(xp, sampling, counts.take(sampling.groups, axis=1) if sampling.n_groups else counts)


def multiplied(
    sampling: Sampling, multipliers: np.ndarray, classes: np.ndarray | None, mean_weight: float
) -> tuple[Sampling, float]:
    """Each draw of a row counts for its multiplier. Given `classes`, each tree then scales them to equal weights.

    A tree's weights add up to `mean_weight` in the user's terms. Also returns what one integer unit stands for.
    """
    n_classes = 1 if classes is None else int(classes.max()) + 1
    units = RESOLUTION * n_classes * mean_weight / min(multipliers.min(), 1)
    total = int(min(units, MAX_WEIGHT - min(sampling.n_rows, sampling.n_draws)))
    # Sums of these stay under 2**53, whatever is drawn.
    whole = np.ceil(multipliers / multipliers.max() * max(2**52 // most_weight(sampling), 1))
    sampling = sampling._replace(total_weight=max(total, 1), multipliers=whole, n_classes=n_classes)
    return sampling._replace(classes=sampling.classes if classes is None else classes), mean_weight / max(total, 1)


def reweigh(xp: ModuleType, sampling: Sampling, counts: Array, rows: Array = slice(None)) -> Array:
    """int32 (trees, rows): the weights of the rows that were drawn so often. Both are arrays of the module `xp`."""
    if not sampling.total_weight:
        return counts
    classes = sampling.classes[rows] if sampling.n_classes > 1 else 0
    for own in counts:
        drawn = own * sampling.multipliers[rows]
        totals = xp.bincount(classes, drawn, sampling.n_classes) if sampling.n_classes > 1 else drawn.sum()[None]
        factors = sampling.total_weight / (xp.count_nonzero(totals) * xp.maximum(totals, 1.0))
        own[...] = xp.maximum(xp.rint(drawn * factors[classes]), own > 0)
    return counts


def given_bag(weights: np.ndarray) -> Sampling:
    """The sampling under which any tree has these int32 weights as its bag."""
    return plan_sampling(len(weights), 0, None)[0]._replace(weighted=True, weights=weights)


def _whole_multiples(weights: np.ndarray, unit: float) -> bool:
    with np.errstate(over="ignore"):
        units = weights / unit
        return bool(units.sum() <= MAX_WEIGHT and np.allclose(units, np.rint(units), rtol=1e-12, atol=0))


def root_weight(sampling: Sampling) -> float:
    """A tree's weight, or its mean if that varies."""
    if sampling.total_weight:
        return sampling.total_weight
    if sampling.n_groups:  # Groups that are drawn at unequal rates have multipliers.
        return sampling.n_rows * sampling.group_draws / sampling.n_groups
    if sampling.thinned:
        return float((sampling.bounds * 2.0**-62 * (sampling.weights if sampling.weighted else 1)).sum())
    return sampling.n_draws or (int(sampling.weights.sum()) if sampling.weighted else sampling.n_rows)


def scale_targets(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Regression targets (outputs, rows) brought below 1 by a power of two, so no sum overflows; and its exponent."""
    exponent = int(np.frexp(np.abs(values).max())[1])
    # Adding zero turns -0.0 into 0.0, whose order in a minimum would differ between devices.
    return np.ascontiguousarray(np.ldexp(values, -exponent) + 0.0), exponent


def halfway_rows(sampling: Sampling, min_split_rows: int, smallest_share: float) -> int:
    """The rows of a node halfway down a balanced tree, whose last splits have that many rows or that share of them."""
    n_rows = sampling.n_rows * (-math.expm1(-sampling.n_draws / sampling.n_rows) if sampling.n_draws else 1)
    return int(math.sqrt(n_rows * max(min_split_rows, smallest_share * n_rows)))


def plan_growth(
    sampling: Sampling,
    *,
    seed: int,
    n_features: int,
    n_outputs: int,
    n_classes: int,
    target_exponent: int,
    objective: Objective,
    random_cuts: bool,
    max_features: int,
    max_depth: int | None,
    min_samples_split: int,
    min_samples_leaf: int,
    min_weight_fraction_leaf: float,
    min_impurity_decrease: float,
    regression_accuracy: float,
    max_leaf_nodes: int | None = None,
    directions: np.ndarray | None = None,
) -> GrowthParams:
    """`n_classes` counts through all outputs, and is 0 for regression. `directions` are monotonic constraints."""
    weight = root_weight(sampling)
    with np.errstate(over="ignore"):
        min_gain = float(
            np.ldexp(float(min_impurity_decrease) * weight * n_outputs, -objective.degree * target_exponent)
        )
        accuracy = float(np.ldexp(float(regression_accuracy), -target_exponent))
    max_depth = int(min(UNLIMITED if max_depth is None else max_depth, UNLIMITED))
    min_split_rows = int(min(max(min_samples_split, 2 * min_samples_leaf), UNLIMITED))
    smallest_share = max(1 / (max_leaf_nodes or UNLIMITED), 0.5**max_depth, 2 * min_weight_fraction_leaf)
    return GrowthParams(
        seed=int(seed),
        n_features=n_features,
        n_outputs=n_outputs,
        n_channels=n_classes or n_outputs,
        objective=objective,
        input_bits=input_bits(n_features),
        random_cuts=bool(random_cuts),
        max_features=int(min(max_features, n_features)),
        max_draws=int(max(FEWEST_DRAWS, DRAWS_PER_FEATURE * min(max_features, n_features))),
        max_depth=max_depth,
        min_split_rows=min_split_rows,
        min_leaf_rows=int(min(min_samples_leaf, UNLIMITED)),
        min_leaf_weight=max(math.ceil(min_weight_fraction_leaf * weight), 1),
        undiscounted_rows=halfway_rows(sampling, min_split_rows, smallest_share),
        # Classifiers that try few features lose little on new levels, and the full discount costs them on known ones.
        discount_features=int(min(max_features, n_features)) if n_classes else n_features,
        min_gain=min_gain,
        accuracy=accuracy,
        is_constrained=directions is not None,
        directions=np.array([0] if directions is None else directions, np.int8),
    )
