"""The reference tree: recursive, with every cut summed from scratch."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import xlog1py

from . import draws
from .columns import Column, threshold
from .scores import ClassSums, ValueSums, cut_scores, median, median_scores

SMALL_NODE = 32
LARGEST = float(np.finfo(np.float64).max)


@dataclass
class Leaf:
    n_rows: int
    weight: int
    value: np.ndarray  # the share of each class, or the mean or median of each output
    spread: float = 0.0  # the mean loss, or for squared error its root


@dataclass
class Split:
    feature: int
    left: "Split | Leaf"
    right: "Split | Leaf"
    # Where a missing value goes; in a categorical split, where every level goes that is not in `other_levels`.
    default_left: bool
    threshold: float | None = None
    other_levels: frozenset | None = None  # None among them stands for missing
    value: np.ndarray | None = None

    def child(self, value):
        if self.other_levels is not None:
            left = self.default_left != ((None if math.isnan(value) else value) in self.other_levels)
        else:
            left = self.default_left if math.isnan(value) else value <= self.threshold
        return self.left if left else self.right


def descendants(node):
    """The node and all below it, in breadth-first order."""
    nodes = [node]
    for each in nodes:
        if isinstance(each, Split):
            nodes += [each.left, each.right]
    return nodes


def sorted_leaves(node):
    """Their values, or shares of the second class, and their weights."""
    return np.array(sorted((each.value[-1], each.weight) for each in descendants(node) if isinstance(each, Leaf))).T


def bound_between(lower, upper, objective):
    """The middle of the bounds that move the leaves least, by squared distance or for medians by absolute distance."""
    values, weights = np.hstack([lower, upper])
    if objective == "absolute_error":
        is_optimal = [
            lower[1] @ (lower[0] > value) <= upper[1] @ (upper[0] <= value)
            and upper[1] @ (upper[0] < value) <= lower[1] @ (lower[0] >= value)
            for value in values
        ]
        return (values[is_optimal].min() + values[is_optimal].max()) / 2
    return isotonic_regression(values, weights=weights).x[len(lower[0]) - 1 :][:2].mean()


class Tree:
    """Tree `number` of a `problems.Problem`. `ranks` maps each categorical feature to the ranks of its codes."""

    def __init__(self, problem, number, ranks):
        self.problem, self.ranks = problem, ranks
        self.columns = [Column(values) for values in problem.X.T]
        self.bag = draws.bag(problem.seed, number, problem.n_rows, problem.n_draws, problem.weights)
        varying = [feature for feature, column in enumerate(self.columns) if len(set(column.codes)) > 1]
        self.ring = draws.feature_ring(problem.seed, number, varying)
        self.min_leaf_weight = max(math.ceil(problem.min_weight_fraction_leaf * self.bag.sum()), 1)
        with np.errstate(all="ignore"):
            self.root = self._grow(np.flatnonzero(self.bag), 0, draws.tree_key(problem.seed, number, draws.ROOT))
        if problem.directions:
            self._clip(self.root)

    def nodes(self):
        return descendants(self.root)

    def leaf(self, row):
        node = self.root
        while isinstance(node, Split):
            node = node.child(float(row[node.feature]))
        return node

    def _grow(self, rows, depth, key):
        found = self._find_split(rows, key) if self._may_split(rows, depth) else None
        leaf = self._leaf(rows)
        return leaf if found is None else replace(self._split(rows, depth, key, *found), value=leaf.value)

    def _clip(self, node):
        """From the leaves up, clip the two sides of each constrained split to a bound between them."""
        if isinstance(node, Leaf):
            return
        self._clip(node.left)
        self._clip(node.right)
        if direction := self.problem.directions[node.feature] * (node.threshold != np.inf):
            lower, upper = (node.left, node.right)[::direction]
            bound = bound_between(sorted_leaves(lower), sorted_leaves(upper), self.problem.objective)
            bound = round(bound * 2**29) / 2**29 if self.problem.n_classes else bound
            for side, keep in ((lower, min), (upper, max)):
                for each in descendants(side):
                    if (value := keep(each.value[-1], bound)) != each.value[-1]:
                        each.value = np.array([1 - value, value][-len(each.value) :])

    def _split(self, rows, depth, key, feature, on_left):
        left = self._grow(rows[on_left], depth + 1, draws.draw(key, draws.LEFT))
        right = self._grow(rows[~on_left], depth + 1, draws.draw(key, draws.RIGHT))
        heavier_left = bool(self.bag[rows[on_left]].sum() >= self.bag[rows[~on_left]].sum())
        column = self.columns[feature]
        codes = column.codes[rows]
        if feature in self.ranks:
            return self._level_split(feature, rows, on_left, key, left, right)
        present = codes != column.missing
        missing_left = heavier_left if present.all() else bool(on_left[~present][0])
        if on_left[present].all():
            return Split(feature, left, right, missing_left, np.inf)
        if len(set(codes)) == 1:
            gap = column.ranks[rows[on_left]].max(), column.ranks[rows[~on_left]].min()
            return Split(feature, left, right, missing_left, threshold(*column.values[list(gap)].tolist()))
        below, above = column.highest[codes[on_left & present].max()], column.lowest[codes[~on_left & present].min()]
        drawn = self._random_threshold(feature, codes[present], key) if self.problem.random_cuts else None
        return Split(feature, left, right, missing_left, threshold(float(below), float(above), drawn))

    def _level_split(self, feature, rows, on_left, key, left, right):
        column, weights, ranks = self.columns[feature], self.bag[rows], self.ranks[feature]
        unseen_left = bool(draws.draw(key, draws.UNSEEN_SIDE) * int(weights.sum()) >> 63 < weights[on_left].sum())
        codes = column.codes[rows]
        listed = set(codes[on_left != unseen_left].tolist())
        if column.missing / 8 <= len(rows) <= column.missing * 8:
            present, in_bag = codes != column.missing, set(column.codes[self.bag > 0].tolist()) - {column.missing}
            lefts, rights = ranks[codes[on_left & present]], ranks[codes[~on_left & present]]
            middle = (lefts.max() + rights.min()) / 2 if len(rights) else np.inf
            listed |= {level for level in in_bag if (ranks[level] <= middle) != unseen_left}
        levels = frozenset(None if code == column.missing else code for code in listed)
        return Split(feature, left, right, unseen_left, other_levels=levels)

    def _leaf(self, rows):
        y, weights = self.problem.y[rows], self.bag[rows]
        weight = int(weights.sum())
        if self.problem.n_classes:
            counts = np.bincount(y.ravel(), np.repeat(weights, y.shape[1]), self.problem.n_classes * y.shape[1])
            return Leaf(len(rows), weight, counts / weight)
        if self.problem.objective == "absolute_error":
            medians = np.array([median(values, weights) for values in y.T])
            return Leaf(len(rows), weight, medians, np.average(np.abs(y - medians), axis=0, weights=weights).mean())
        offsets = y - y[0]
        mean = np.average(offsets, axis=0, weights=weights)
        if self.problem.objective == "poisson":
            rises = np.nan_to_num((offsets - mean) / (y[0] + mean))
            parts = (y[0] + mean) * (xlog1py(1 + rises, rises) - rises)
            return Leaf(len(rows), weight, y[0] + mean, np.average(parts, axis=0, weights=weights).mean())
        variance = np.average((offsets - mean) ** 2, axis=0, weights=weights)
        return Leaf(len(rows), weight, y[0] + mean, math.sqrt(variance.mean()))

    def _may_split(self, rows, depth):
        problem, y = self.problem, self.problem.y[rows]
        return depth != problem.max_depth and len(rows) >= problem.min_samples_split and (y != y[0]).any()

    def _find_split(self, rows, key):
        """The feature and a mask of the rows that go left, or None."""
        problem, y, weights = self.problem, self.problem.y[rows], self.bag[rows]
        sums = ClassSums(y, weights) if problem.n_classes else ValueSums(y, weights, len(rows) <= SMALL_NODE)
        if not problem.n_classes and problem.regression_accuracy > 0:
            mean = sums.over(np.ones(len(rows), bool)) / weights.sum() / sums.scale
            errors = y - self._leaf(rows).value if problem.objective == "absolute_error" else y - y.min(0) - mean
            if np.abs(errors).max() <= problem.regression_accuracy:
                return None
        n_wanted, n_found = 1 if len(rows) == 2 else problem.max_features, 0
        best_score, best = -1.0, None
        least = problem.min_impurity_decrease * self.bag.sum() * y.shape[1] * (1 - 2**-20)
        if least and problem.objective in ("gini", "squared_error"):
            least = least * weights.sum() * sums.scale
        least = np.float32(least * sums.scale)
        for n_drawn, feature in enumerate(draws.feature_order(self.ring, key)):
            if n_found == n_wanted or (n_found and n_drawn >= max(1024, 16 * problem.max_features)):
                break
            if feature is None:
                continue
            column, number, discount = self.columns[feature], feature, np.float32(1)
            codes = column.codes[rows]
            missing = codes == column.missing
            if feature in self.ranks:
                codes = self.ranks[feature][codes]
                discount = self._level_discount(column.missing, len(rows))
            elif codes.min() == codes.max():
                codes, number = column.ranks[rows] % column.width, len(self.columns) + feature
            if codes.min() == codes.max():
                continue
            n_found += 1
            slots = self._slots(number, codes, missing, key)
            direction = problem.directions[feature] if problem.directions and np.ptp(codes[~missing]) else 0
            for score, on_left in self._best_cuts(rows, slots, missing, sums, (discount, least, direction)):
                if score > best_score:
                    best_score, best = score, (feature, on_left)
        return best if best_score >= least else None

    def _level_discount(self, n_levels, size):
        problem, n_features, n_bits = self.problem, len(self.columns), max(math.ceil(math.log2(n_levels)), 1)
        in_bag = problem.n_rows * (1 - math.exp(-problem.n_draws / problem.n_rows) if problem.n_draws else 1)
        share = max(2.0 ** -(problem.max_depth or np.inf), 2 * problem.min_weight_fraction_leaf)
        halfway = int(math.sqrt(in_bag * max(problem.min_samples_split, 2 * problem.min_samples_leaf, share * in_bag)))
        tried = min(problem.max_features, n_features) if problem.n_classes else n_features
        discount = np.float32(n_features) / (n_features + (n_bits - 1) * tried)
        return min(max(discount, np.float32(halfway) / size), np.float32(1))

    def _best_cuts(self, rows, slots, missing, sums, terms):
        """The best allowed cut with missing rows on the right, then with them on the left."""
        (discount, least, direction), weights, objective = terms, self.bag[rows], self.problem.objective
        on_left = (slots <= np.unique(slots[~missing])[:, None]) & ~missing
        left, totals = sums.over(on_left), sums.over(np.ones(len(slots), bool))
        candidates = [(on_left, left)]
        if missing.any():
            candidates.append((on_left | missing, left + totals - sums.over(~missing)))
        for on_left, left in candidates:
            left_weight, left_rows = on_left @ weights, on_left.sum(1)
            allowed = np.minimum(left_weight, weights.sum() - left_weight) >= self.min_leaf_weight
            allowed &= np.minimum(left_rows, len(slots) - left_rows) >= self.problem.min_samples_leaf
            if objective == "absolute_error":
                scores = median_scores(self.problem.y[rows], weights, on_left, sums.scale, direction)
            else:
                scores = cut_scores(objective, left, totals, left_weight, weights.sum(), sums.origins, direction)
            allowed &= scores > -np.inf
            scores = np.where(allowed, np.maximum(scores * discount, np.minimum(scores, least)), -1)
            yield float(scores.max()), on_left[scores.argmax()]

    def _slots(self, feature, codes, missing, key):
        """Rows in one slot are never parted. From the number of columns up, `feature` stands for one's low bits."""
        low, high = int(codes[~missing].min()), int(codes[~missing].max())
        if self.problem.random_cuts and low < high:
            if feature in self.ranks or feature >= len(self.columns):
                cut = low + ((draws.draw(key, draws.FIRST_CUT + feature) >> 32) * (high - low) >> 31)
            else:
                drawn = self._random_threshold(feature, codes[~missing], key)
                cut = np.clip(np.searchsorted(self.columns[feature].lowest, drawn, side="right") - 1, low, high - 1)
            return (codes > cut).astype(int)
        if len(codes) <= SMALL_NODE:
            return codes
        n_slots = 64 if len(codes) <= 64 else 128 if len(codes) <= 128 else 256
        width = 1
        while (high - low) // width + 1 + missing.any() > n_slots:
            width *= 2
        return (codes - low) // width

    def _random_threshold(self, feature, codes, key):
        column, share = self.columns[feature], (draws.draw(key, draws.FIRST_CUT + feature) >> 10) / 2**53
        least, most = max(column.lowest[codes.min()], -LARGEST), min(column.highest[codes.max()], LARGEST)
        return float(least * (1 - share) + most * share)
