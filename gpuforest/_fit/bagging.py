"""How sample weights, class weights and groups shape each tree's bag of rows."""

import math
from typing import Any

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import MAX_WEIGHT
from gpuforest_kernels.host import plan

from .._inputs.row_data import checked_weights, read_sample_weight
from .._inputs.targets import Targets
from .._model import Bagging
from .._parameters import check_limit, count_draws

# With max_samples="balanced", a class of fewer rows than this, or than the root of all rows, counts as that large.
FEWEST_CLASS_DRAWS = 32
# No row is drawn at more than this multiple of the usual rate, so e**-2 of the trees leave even the heaviest out.
HIGHEST_RATE = 2.0
# Rows that are capped are missing from some trees, and the others are thinned by up to this share to make up for it.
MOST_THINNING = 0.2
TINY = np.finfo(float).tiny


def plan_bagging(
    targets: Targets,
    sample_weight: Any,
    class_weight: Any,
    bootstrap: bool,
    max_samples: Any,
    most_draws: int | None = None,
) -> Bagging:
    """With `most_draws`, every tree draws its rows, and no more."""
    n_rows, by_class = targets.values.shape[1], isinstance(max_samples, str | dict)
    bootstrap, most_draws = bootstrap or most_draws is not None, most_draws or MAX_WEIGHT
    if sample_weight is None and class_weight is None and not by_class:
        return Bagging(None, min(count_draws(max_samples, n_rows), most_draws) if bootstrap else 0)
    weights = np.ones(n_rows) if sample_weight is None else read_sample_weight(sample_weight, n_rows)
    shares = weights / weights.max()
    factors = _class_factors(class_weight, targets, shares)
    keep = shares * factors > 0
    if not keep.any():
        raise ValueError("Every row has a weight of zero once class_weight is applied.")
    targets = targets._replace(values=targets.values[:, keep])
    weights, shares, factors = weights[keep], shares[keep], factors[keep]
    if not bootstrap:
        bagging = _weigh_rows(targets, weights, class_weight, by_class)
    elif by_class:
        bagging = _draw_by_class(targets, shares, class_weight, max_samples, most_draws)
    else:
        n_draws = min(count_draws(max_samples, len(shares)), most_draws)
        if class_weight == "balanced_subsample":
            bagging = _balance_each_tree(targets, _capped(shares * (n_draws / shares.sum())), factors)
        else:
            shares = shares * (factors / factors.max())
            bagging = _capped(shares * (n_draws / shares.sum()))
            if class_weight is None and bagging.multipliers is None:
                bagging = bagging._replace(weights=weights)  # as earlier formats hold them, for a warm start
    return bagging._replace(keep=None if keep.all() else keep)


def draw_groups(groups: np.ndarray, seed: int, trees: range, bootstrap: bool) -> np.ndarray:
    """int32 (trees, rows): how often each tree drew each row's group. Groups are numbered from 0."""
    n_groups = int(groups.max()) + 1
    sampling, _ = plan.plan_sampling(n_groups, n_groups if bootstrap else 0, None)
    return cpu.bags(sampling, seed, trees)[:, groups]


def _capped(draws: np.ndarray, usual: Any = None) -> Bagging:
    """A bootstrap that gives each row these mean draws, or if they are too many fewer that count for more."""
    draws = np.maximum(draws, TINY)
    cap = HIGHEST_RATE * np.maximum(draws.mean() if usual is None else usual, 1)
    excess = np.maximum(draws - cap, 0).sum() / draws.sum()
    rates = np.minimum(draws * (1 - min(excess, MOST_THINNING)), cap)
    multipliers = None if (rates == draws).all() else draws / rates
    return Bagging(None, max(round(rates.sum()), 1), rates, multipliers=multipliers)


def _multiplied(bagging: Bagging, factors: Any) -> Bagging:
    return bagging._replace(multipliers=factors if bagging.multipliers is None else factors * bagging.multipliers)


def _balance_each_tree(targets: Targets, bagging: Bagging, factors: np.ndarray) -> Bagging:
    """No scaling of classes can balance several outputs at once, so those take the factors of the whole table."""
    if len(targets.classes) > 1:
        return _multiplied(bagging, factors)
    return _multiplied(bagging, np.ones(len(factors)))._replace(classes=_strata(targets))


def _strata(targets: Targets) -> np.ndarray:
    """int32: a number from 0 for each class that has rows, or for each combination of several outputs' classes."""
    if len(targets.values) > 1:
        return np.unique(targets.values, axis=1, return_inverse=True)[1].reshape(-1).astype(np.int32)
    return np.cumsum(np.bincount(targets.values[0]) > 0, dtype=np.int32)[targets.values[0]] - np.int32(1)


def _weigh_rows(targets: Targets, weights: np.ndarray, class_weight: Any, thinned: bool) -> Bagging:
    chances = np.ones(len(weights))
    if thinned:
        chances = np.clip(_balancing_rates(targets, chances, weights / weights.max()), TINY, 1)
        chances /= chances.max()
    with np.errstate(over="ignore"):
        weights = weights * _class_factors(class_weight, targets, weights / weights.max() * chances)
    weights = checked_weights(weights, "sample_weight times class_weight")
    return Bagging(None, 0, weights, None if (chances > 1 - 1e-9).all() else chances)


def _draw_by_class(targets: Targets, shares: np.ndarray, class_weight: Any, asked: Any, most_draws: int) -> Bagging:
    strata, natural = _strata(targets), shares * (len(shares) / shares.sum())
    sizes = np.bincount(strata)
    if isinstance(asked, str):
        draws = natural * np.minimum(_balancing_rates(targets, natural, shares), HIGHEST_RATE)
    elif len(targets.classes) > 1:
        raise ValueError('max_samples can be a dict only if y has one output. "balanced" takes several.')
    else:
        _check_keys("max_samples", asked, targets.classes[0].tolist())
        labels = targets.classes[0][np.unique(targets.values[0])].tolist()
        wanted = np.array([count_draws(asked.get(label), size) for label, size in zip(labels, sizes, strict=True)])
        check_limit("draws a tree", int(wanted.sum()))
        draws = shares * (wanted / np.bincount(strata, shares))[strata]
    draws *= min(most_draws / draws.sum(), 1)
    bagging = _capped(draws, (np.bincount(strata, draws) / sizes)[strata])
    if class_weight is not None:
        bagging = _multiplied(bagging, _class_factors(class_weight, targets, draws))
    if len(targets.classes) > 1:
        return bagging  # Many combinations of classes are due less than one draw.
    class_draws = np.maximum(np.rint(np.bincount(strata, bagging.weights)), 1).astype(np.int64)
    return bagging._replace(n_draws=int(class_draws.sum()), classes=strata, class_draws=class_draws)


def _class_factors(class_weight: Any, targets: Targets, shares: np.ndarray) -> np.ndarray:
    """Each row's class weight, multiplied through the outputs."""
    if class_weight is None:
        return np.ones(len(shares))
    if isinstance(class_weight, str):
        totals = [np.bincount(column, shares) for column in targets.values]
        by_output = [
            np.divide(total.sum() / np.count_nonzero(total), total, out=np.zeros(len(total)), where=total > 0)[column]
            for total, column in zip(totals, targets.values, strict=True)
        ]
        return checked_weights(np.prod(by_output, axis=0), "class_weight")
    tables = [class_weight] if isinstance(class_weight, dict) else class_weight
    if len(tables) != len(targets.classes) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"class_weight must be a list with one dict for each of the {len(targets.classes)} output(s).")
    by_class = np.concatenate([_look_up(*pair) for pair in zip(tables, targets.classes, strict=True)])
    return checked_weights(by_class[targets.values].prod(axis=0), "class_weight")


def _check_keys(name: str, table: dict, labels: list[Any]) -> None:
    # A fold of cross-validation may lack a class, so a spare key is a mistake only if some class also has no key.
    if (spare := table.keys() - labels) and (unnamed := [label for label in labels if label not in table]):
        raise ValueError(f"{name} names {list(spare)}, which y lacks, but not the classes {unnamed[:10]}.")


def _look_up(table: dict, classes: np.ndarray) -> np.ndarray:
    _check_keys("class_weight", table, classes.tolist())
    return checked_weights([table.get(label, 1.0) for label in classes.tolist()], "class_weight")


def _balancing_rates(targets: Targets, natural: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """How often a tree takes each row, as a multiple of its `natural` draws, if all classes match the smallest."""
    factors, strata, n_rows = _class_factors("balanced", targets, shares), _strata(targets), len(shares)
    fullness = np.minimum(np.bincount(strata, natural) / max(FEWEST_CLASS_DRAWS, math.sqrt(n_rows)), 1)[strata]
    factors = factors / factors.max()
    # The second term keeps the bag from growing when all classes are small.
    return factors / max((factors * fullness).max(), (factors * natural).sum() / n_rows)
