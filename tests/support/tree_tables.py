"""A table whose forests have every kind of node, and slow, plain readings of their trees."""

import numpy as np
import pandas as pd

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor


def mixed_table(n_rows=300, seed=0):
    """Columns with gaps, values finer than float32, few levels and many; and a signal that each takes part in."""
    random = np.random.RandomState(seed)
    size, colour, town = random.normal(size=n_rows), random.randint(4, size=n_rows), random.randint(40, size=n_rows)
    tick = random.randint(60, size=n_rows)
    frame = pd.DataFrame(
        {
            "size": size.astype(np.float32),
            "twin": -size + 0.3 * random.normal(size=n_rows),
            "tick": 1_700_000_000.0 + tick,
            "colour": np.array(["red", "green", "blue", "grey"])[colour],
            "town": [f"town {number}" for number in town],
            "shade": np.where(colour < 2, "light", "dark"),
        }
    )
    frame = frame.mask(random.rand(*frame.shape) < 0.08)
    signal = size + tick / 20 + 2 * (colour < 2) + 3 * (town % 2) + 0.3 * random.normal(size=n_rows)
    return frame, signal


def new_rows(n_rows=200):
    """Like `mixed_table`, with levels that no forest has seen."""
    frame = mixed_table(n_rows, seed=1)[0]
    frame.loc[::7, "town"], frame.loc[::9, "colour"] = "nowhere", "pink"
    return frame


def grades(signal):
    return np.array(["low", "fair", "good", "top"])[np.digitize(signal, [2.5, 4, 5.5])]


def two_labels(signal):
    return np.column_stack([np.digitize(signal, [2.5, 4, 5.5]), 10 * (signal > 3)])


def two_numbers(signal):
    return np.column_stack([1000 * signal, 300 * np.sin(signal)])


KINDS = {
    "gini": (RandomForestClassifier, grades, {}),
    "entropy": (RandomForestClassifier, grades, {"criterion": "entropy", "min_samples_leaf": 4, "max_surrogates": 2}),
    "two labels": (ExtraTreesClassifier, two_labels, {"min_samples_leaf": 2}),
    "regression": (RandomForestRegressor, np.array, {"max_surrogates": 3}),
    "two numbers": (ExtraTreesRegressor, two_numbers, {"max_depth": 5}),
}


def fit_kind(kind, n_rows=300, sample_weight=None, **parameters):
    """A small forest of one of the KINDS, and the table and targets that it was fitted on."""
    estimator, make_targets, own = KINDS[kind]
    frame, signal = mixed_table(n_rows)
    settings = {"n_estimators": 3, "random_state": 0, "n_jobs": 1, "device": "cpu"} | own | parameters
    return estimator(**settings).fit(frame, make_targets(signal), sample_weight), frame, make_targets(signal)


def walk(tree, row):
    """The nodes that a row passes, going only by what `tree_` documents."""
    path = [0]
    while tree.children_left[node := path[-1]] != -1:
        path.append((tree.children_left if _goes_left(tree, node, row) else tree.children_right)[node])
    return path


def _goes_left(tree, node, row):
    value = row[tree.feature[node]]
    if pd.isna(value):
        sides = (_surrogate_goes_left(tree, node, rank, row) for rank in range(tree.surrogate_feature.shape[1]))
        return next((side for side in sides if side is not None), tree.missing_go_to_left[node])
    if not tree.is_categorical[node]:
        return float(value) <= tree.threshold[node]
    return value in tree.left_levels(node) if value in tree.levels[tree.feature[node]] else tree.unseen_go_to_left[node]


def _surrogate_goes_left(tree, node, rank, row):
    feature = tree.surrogate_feature[node, rank]
    if feature == -2 or pd.isna(row[feature]):
        return None
    if feature not in tree.levels:
        return (float(row[feature]) <= tree.surrogate_threshold[node, rank]) != tree.surrogate_reversed[node, rank]
    place = node * tree.surrogate_feature.shape[1] + rank
    span = slice(*tree.surrogate_level_start[place : place + 2])
    levels = tree.levels[feature][tree.surrogate_levels[span]]
    return dict(zip(levels, tree.surrogate_levels_go_to_left[span], strict=True)).get(row[feature])


def gains(tree):
    """Each node's decrease in weight times impurity, as scikit-learn works it out."""
    losses = tree.weighted_n_node_samples * tree.impurity
    return np.where(tree.children_left < 0, 0, losses - losses[tree.children_left] - losses[tree.children_right])


def assert_statistics_match_rows(forest, X, y, sample_weight=None):
    """Recount every node from the rows that reach it. Surrogates must be off, since growth does not use them."""
    columns = np.reshape(y, (len(y), -1)).T
    for tree, drawn in zip(forest, forest.estimators_samples_, strict=True):
        weights = np.bincount(drawn, minlength=len(y)) * (1 if sample_weight is None else sample_weight)
        reach = tree.decision_path(X).toarray().T * weights
        shares, arrays = reach / reach.sum(axis=1, keepdims=True), tree.tree_
        np.testing.assert_array_equal(arrays.n_node_samples, (reach > 0).sum(axis=1))
        np.testing.assert_allclose(arrays.weighted_n_node_samples, reach.sum(axis=1))
        values, impurity = np.zeros(arrays.value.shape), np.zeros(arrays.node_count)
        for output, column in enumerate(columns):
            if hasattr(forest, "classes_"):
                p = shares @ (column[:, None] == np.unique(column))
                values[:, output, : p.shape[1]] = p
                impurity += (p * (1 - p if forest.criterion == "gini" else -np.log2(p + (p == 0)))).sum(axis=1)
            else:
                means = shares @ (column - column[0])
                values[:, output, 0] = means + column[0]
                impurity += (shares * (column - column[0] - means[:, None]) ** 2).sum(axis=1)
        np.testing.assert_allclose(arrays.value, values, rtol=1e-12, atol=1e-9)
        np.testing.assert_allclose(arrays.impurity, impurity / len(columns), rtol=1e-5, atol=1e-9)
