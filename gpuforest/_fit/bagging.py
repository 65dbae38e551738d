"""How sample weights, class weights and groups shape each tree's bag of rows."""

import math
from typing import Any, cast

import numpy as np

from gpuforest_kernels.arrays import MAX_WEIGHT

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
# However the weight is spread, a tree makes at least this share of the draws that were asked for.
FEWEST_DRAWS_SHARE = 0.4
# Rows lighter than this share of the heaviest count as that heavy, so that no ratio of weights overflows.
LIGHTEST = 1e-250
# A group that is due one draw gets more than this many in fewer than one of 10**36 trees.
MOST_LIKELY_COUNT = 32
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


def by_group(bagging: Bagging, groups: np.ndarray) -> Bagging:
    """A bootstrap of whole groups in which each row has the same mean weight as in `bagging`.

    A group is drawn at the mean rate of its rows, and multipliers make up for the difference. `groups` has a number
    for every row, also for those that are not kept.
    """
    groups = np.unique(groups if bagging.keep is None else groups[bagging.keep], return_inverse=True)[1]
    groups, sizes, n_rows = groups.astype(np.int32), np.bincount(groups), len(groups)
    rates = np.ones(n_rows) if bagging.weights is None else bagging.weights / bagging.weights.max()
    # The counts of a huge group could overflow, unless they are scaled as multiplied ones are.
    may_overflow = bagging.n_draws + MOST_LIKELY_COUNT * sizes.max() * max(bagging.n_draws / n_rows, 1) > MAX_WEIGHT
    if bagging.multipliers is None and rates.min() == 1 and not may_overflow:
        return Bagging(bagging.keep, max(round(len(sizes) * bagging.n_draws / n_rows), 1), groups=groups)
    rates = np.maximum(rates * (bagging.n_draws / rates.sum()), TINY)
    group_rates = np.bincount(groups, rates) / sizes
    multipliers = _multiplied(bagging, rates / group_rates[groups]).multipliers
    balanced = bagging.classes if bagging.class_draws is None else None
    n_draws = max(round(group_rates.sum()), 1)
    return Bagging(bagging.keep, n_draws, group_rates[groups], None, multipliers, balanced, groups=groups)


def _capped(draws: np.ndarray) -> Bagging:
    """A bootstrap that gives each row these mean draws, or if some are too many others that make up for it."""
    cap = HIGHEST_RATE * max(draws.mean(), 1)
    excess = np.maximum(draws - cap, 0).sum() / draws.sum()
    return _at_rates(draws, 1 - min(excess, MOST_THINNING), cap, np.zeros(len(draws), np.intp))


def _at_rates(draws: np.ndarray, scale: float, cap: float, strata: np.ndarray) -> Bagging:
    """Rows are drawn `scale` times as often as `draws` asks, up to `cap`. Multipliers give them back their weight.

    A few capped rows can hold nearly all the weight. The others are then drawn more often, so that no stratum starves.
    """
    draws = np.maximum(draws, LIGHTEST * draws.max())
    due = np.minimum(FEWEST_DRAWS_SHARE * np.bincount(strata, draws), np.bincount(strata) * (cap / HIGHEST_RATE))
    scales, n_capped = np.full(len(due), scale), -1
    while (capped := draws * scales[strata] >= cap).sum() > n_capped:
        n_capped, free = capped.sum(), np.bincount(strata, draws * ~capped)
        wanted = np.divide(due - cap * np.bincount(strata, capped), free, out=np.zeros(len(due)), where=free > 0)
        scales = np.maximum(scales, wanted)
    rates = np.minimum(draws * scales[strata], cap)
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
        # A class is as large as the draws that it would get, which a few heavy rows raise only so far.
        capped = _capped(natural)
        rates = natural if capped.multipliers is None else cast(np.ndarray, capped.weights)
        rates = rates / rates.mean()
        balanced = rates * np.minimum(_balancing_rates(targets, rates, rates), HIGHEST_RATE)
        draws = natural * (np.bincount(strata, balanced) / np.bincount(strata, natural))[strata]
    elif len(targets.classes) > 1:
        raise ValueError('max_samples can be a dict only if y has one output. "balanced" takes several.')
    else:
        _check_keys("max_samples", asked, targets.classes[0].tolist())
        labels = targets.classes[0][np.unique(targets.values[0])].tolist()
        wanted = np.array([count_draws(asked.get(label), int(size)) for label, size in zip(labels, sizes, strict=True)])
        check_limit("draws a tree", int(wanted.sum()))
        draws = shares * (wanted / np.bincount(strata, shares))[strata]
    draws *= min(most_draws / draws.sum(), 1)
    bagging = _at_rates(draws, 1.0, HIGHEST_RATE, strata)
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
