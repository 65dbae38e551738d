"""From parameters in users' terms to the tables that kernels take."""

import math

import numpy as np

from .tables import MAX_WEIGHT, Growth, Sampling

# A node stops looking for more varying features after this many, or this many for each one it wants.
FEWEST_DRAWS = 1024
DRAWS_PER_FEATURE = 16
UNLIMITED = 2**31 - 1


def plan_sampling(
    n_rows: int, n_draws: int, weights: np.ndarray | None, chances: np.ndarray | None = None
) -> tuple[Sampling, float]:
    """Positive `weights` bias the draws, or without a bootstrap (`n_draws` 0) become integer weights on the rows.

    Without a bootstrap, a tree may also keep each row only by its entry of `chances`, of which some must be 1.
    Also returns the user's weight that one integer unit stands for.
    """
    plain = Sampling(
        n_rows, n_draws, False, np.zeros(1, np.int32), np.zeros(1, np.int64), np.zeros(1, np.int32), 0, False
    )
    if chances is not None:
        plain = plain._replace(thinned=True, bounds=(chances * 2.0**62).astype(np.int64))
    if weights is None:
        return plain, 1.0
    if (weights == weights[0]).all():
        return plain, 1.0 if n_draws else float(weights[0])
    shares = weights / weights.max()
    if n_draws:
        cumulative = np.cumsum(shares)
        bounds = (cumulative / cumulative[-1] * 2.0**62).astype(np.int64)
        shift = 62 - n_rows.bit_length()
        guide = np.searchsorted(bounds, np.arange(1 << n_rows.bit_length()) << shift, side="right").astype(np.int32)
        return plain._replace(weighted=True, bounds=bounds, guide=guide, guide_shift=shift), 1.0
    # Whole multiples of the lightest weight stay exact, so that they act just as repeated rows do.
    unit = next((u for u in (1.0, float(weights.min())) if _whole_multiples(weights, u)), None)
    if unit is None:
        unit = float(weights.max() * (shares.sum() / (MAX_WEIGHT - n_rows)))
    return plain._replace(weighted=True, weights=np.maximum(np.rint(weights / unit), 1).astype(np.int32)), unit


def given_bag(weights: np.ndarray) -> Sampling:
    """The sampling under which any tree has these int32 weights as its bag."""
    return plan_sampling(len(weights), 0, None)[0]._replace(weighted=True, weights=weights)


def _whole_multiples(weights: np.ndarray, unit: float) -> bool:
    with np.errstate(over="ignore"):
        units = weights / unit
        return bool(units.sum() <= MAX_WEIGHT and np.allclose(units, np.rint(units), rtol=1e-12, atol=0))


def root_weight(sampling: Sampling) -> float:
    """A tree's weight, or if rows are kept by chance its mean."""
    if sampling.thinned:
        return float((sampling.bounds * 2.0**-62 * (sampling.weights if sampling.weighted else 1)).sum())
    return sampling.n_draws or (int(sampling.weights.sum()) if sampling.weighted else sampling.n_rows)


def scale_targets(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Regression targets (outputs, rows) brought below 1 by a power of two, so no sum overflows; and its exponent."""
    exponent = int(np.frexp(np.abs(values).max())[1])
    # Adding zero turns -0.0 into 0.0, whose order in a minimum would differ between devices.
    return np.ascontiguousarray(np.ldexp(values, -exponent) + 0.0), exponent


def plan_growth(
    sampling: Sampling,
    *,
    seed: int,
    n_features: int,
    n_outputs: int,
    n_classes: int,
    target_exponent: int,
    entropy: bool,
    random_cuts: bool,
    max_features: int,
    max_depth: int | None,
    min_samples_split: int,
    min_samples_leaf: int,
    min_weight_fraction_leaf: float,
    min_impurity_decrease: float,
    regression_accuracy: float,
) -> Growth:
    """`n_classes` counts through all outputs, and is 0 for regression."""
    weight = root_weight(sampling)
    with np.errstate(over="ignore"):
        min_gain = float(np.ldexp(float(min_impurity_decrease) * weight * n_outputs, -2 * target_exponent))
        accuracy = float(np.ldexp(float(regression_accuracy), -target_exponent))
    return Growth(
        seed=int(seed),
        n_features=n_features,
        n_outputs=n_outputs,
        n_channels=n_classes or n_outputs,
        entropy=bool(entropy),
        random_cuts=bool(random_cuts),
        max_features=int(min(max_features, n_features)),
        max_draws=int(max(FEWEST_DRAWS, DRAWS_PER_FEATURE * min(max_features, n_features))),
        ring=next(n for n in range(max(n_features, 2), UNLIMITED) if all(n % d for d in range(2, math.isqrt(n) + 1))),
        max_depth=int(min(UNLIMITED if max_depth is None else max_depth, UNLIMITED)),
        min_split_rows=int(min(max(min_samples_split, 2 * min_samples_leaf), UNLIMITED)),
        min_leaf_rows=int(min(min_samples_leaf, UNLIMITED)),
        min_leaf_weight=max(math.ceil(min_weight_fraction_leaf * weight), 1),
        min_gain=min_gain,
        accuracy=accuracy,
    )
