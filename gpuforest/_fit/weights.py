"""Sample weights and class weights, and how they shape each tree's bag of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._inputs import to_host
from .._parameters import count_draws
from .._targets import Targets

# A class with fewer draws than this, or than the root of all draws, thins the others only as if it had that many.
FEWEST_CLASS_DRAWS = 32
# Class weights raise no class above this multiple of its natural draws, which leaves e**-2 of its rows out of bag.
HIGHEST_RATE = 2.0


class Bagging(NamedTuple):
    keep: np.ndarray | None  # which rows weigh more than zero, or None if all do
    weights: np.ndarray | None  # of the kept rows, or None if no weights were given
    n_draws: int  # 0 without a bootstrap
    chances: np.ndarray | None = None  # without a bootstrap, each kept row's chance to be in a tree, unless all are 1


def plan_bagging(targets: Targets, sample_weight: Any, class_weight: Any, bootstrap: bool, max_samples: Any) -> Bagging:
    n_rows = targets.values.shape[1]
    if sample_weight is None and class_weight is None:
        return Bagging(None, None, count_draws(max_samples, n_rows) if bootstrap else 0)
    weights = np.ones(n_rows) if sample_weight is None else read_sample_weight(sample_weight, n_rows)
    shares = weights / weights.max()
    factors = None if class_weight is None else _class_factors(class_weight, targets, shares)
    keep = shares > 0 if factors is None else shares * factors > 0
    if not keep.any():
        raise ValueError("Every row has a weight of zero once class_weight is applied.")
    weights, shares = weights[keep], shares[keep]
    n_draws = count_draws(max_samples, len(weights)) if bootstrap else 0
    chances = None
    if factors is not None:
        natural = shares * (n_draws / shares.sum()) if bootstrap else np.ones(len(shares))
        rates = _class_rates(natural, factors[keep], targets.values[:, keep], n_draws or len(shares))
        if bootstrap:
            weights = np.maximum(natural * np.minimum(rates, HIGHEST_RATE), np.finfo(float).tiny)
            n_draws = min(max(round(weights.sum()), 1), n_draws)
        else:
            # A row that is kept less often weighs more when it is, so its mean weight is the one that was asked for.
            kept_share = np.clip(rates, np.finfo(float).tiny, 1)
            chances = None if (kept_share > 1 - 1e-9).all() else kept_share / kept_share.max()
            with np.errstate(over="ignore"):
                weights = weights * (factors[keep] if chances is None else factors[keep] / chances)
            weights = _checked(weights, "sample_weight times class_weight")
    return Bagging(None if keep.all() else keep, weights, n_draws, chances)


def _checked(weights: Any, name: str) -> np.ndarray:
    if np.iscomplexobj(weights):
        raise ValueError(f"{name} must hold real numbers.")
    try:
        values = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains NaN, infinity or another missing value.")
    if (values < 0).any():
        raise ValueError(f"Negative values in data passed to `{name}`: weights must be at least 0.")
    return values


def read_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray:
    weights = _checked(to_host(sample_weight), "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but y has {n_rows} rows.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be a non-zero number.")
    return weights


def _class_factors(class_weight: Any, targets: Targets, shares: np.ndarray) -> np.ndarray:
    """Each row's class weight, multiplied through the outputs."""
    if isinstance(class_weight, str):
        totals = [np.bincount(column, shares) for column in targets.values]
        by_output = [
            np.divide(total.sum() / np.count_nonzero(total), total, out=np.zeros(len(total)), where=total > 0)[column]
            for total, column in zip(totals, targets.values, strict=True)
        ]
        return _checked(np.prod(by_output, axis=0), "class_weight")
    tables = [class_weight] if isinstance(class_weight, dict) else class_weight
    if len(tables) != len(targets.classes) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"class_weight must be a list with one dict for each of the {len(targets.classes)} output(s).")
    by_class = np.concatenate([_look_up(*pair) for pair in zip(tables, targets.classes, strict=True)])
    return _checked(by_class[targets.values].prod(axis=0), "class_weight")


def _look_up(table: dict, classes: np.ndarray) -> np.ndarray:
    labels = classes.tolist()
    # A fold of cross-validation may lack a class, so a spare key is a mistake only if some class also has no key.
    if (spare := table.keys() - labels) and (unweighted := [label for label in labels if label not in table]):
        raise ValueError(f"class_weight names {list(spare)}, which y lacks, but not the classes {unweighted[:10]}.")
    return _checked([table.get(label, 1.0) for label in labels], "class_weight")


def _class_rates(natural: np.ndarray, factors: np.ndarray, classes: np.ndarray, n_draws: int) -> np.ndarray:
    """How often a tree should take each row, as a multiple of its `natural` draws.

    A full tree gives a row a leaf of its own however often it was drawn, so drawing a heavy class more does little.
    What moves predictions is to draw the heaviest class at its natural rate and the others less.
    """
    group = classes[0] if len(classes) == 1 else np.unique(classes, axis=1, return_inverse=True)[1].reshape(-1)
    enough = max(FEWEST_CLASS_DRAWS, math.sqrt(n_draws))
    fullness = np.minimum(np.bincount(group, natural) / enough, 1)[group]
    factors = factors / factors.max()
    # The second term keeps the bag from growing when all classes are small.
    unit = max((factors * fullness).max(), (factors * natural).sum() / n_draws)
    return factors / unit
