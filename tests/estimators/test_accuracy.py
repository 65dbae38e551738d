"""Accuracy on the real tables, against scikit-learn's exact splits."""

import warnings

import numpy as np
import pytest
import sklearn.ensemble
from sklearn.metrics import f1_score

import gpuforest
from sample_data import tables

# Trees, and rows for training and for testing, chosen so that scikit-learn's side stays quick.
BUDGETS = {
    "letter": (40, None),
    "mushroom": (10, None),
    "adult": (25, None),
    "bank": (25, None),
    "california": (15, None),
    "covertype": (25, 20_000),
    "flights": (20, 20_000),
}


def test_letter_with_the_defaults(data_folder):
    table = tables.load("letter")
    forest = gpuforest.RandomForestClassifier(oob_score=True, random_state=0, n_jobs=1)
    accuracy = forest.fit(table.X_train, table.y_train).score(table.X_test, table.y_test)
    assert accuracy >= 0.958
    assert forest.oob_score_ == pytest.approx(accuracy, abs=0.015)


@pytest.mark.parametrize(
    ("family", "name"),
    [*(("RandomForest", name) for name in BUDGETS), ("ExtraTrees", "letter"), ("ExtraTrees", "california")],
)
def test_as_accurate_as_scikit_learn(data_folder, family, name):
    table, (n_trees, n_rows) = tables.load(name), BUDGETS[name]

    def mean_score(library):
        kind = getattr(library, family + ("Regressor" if table.is_regression else "Classifier"))
        forests = (kind(n_trees, random_state=seed, n_jobs=1) for seed in range(3))
        fitted = (forest.fit(table.X_train[:n_rows], table.y_train[:n_rows]) for forest in forests)
        return np.mean([forest.score(table.X_test[:n_rows], table.y_test[:n_rows]) for forest in fitted])

    assert mean_score(gpuforest) >= mean_score(sklearn.ensemble) - 0.005


@pytest.mark.parametrize(
    ("family", "name", "class_weight"),
    [
        *(("RandomForest", name, "balanced") for name in ("letter", "mushroom", "adult", "bank", "covertype")),
        *(("RandomForest", name, "balanced_subsample") for name in ("bank", "covertype")),
        ("ExtraTrees", "covertype", "balanced"),
    ],
)
def test_class_weights_score_as_in_scikit_learn(data_folder, family, name, class_weight):
    table = tables.load(name)

    def scores(library):
        forest = getattr(library, family + "Classifier")(25, class_weight=class_weight, random_state=0, n_jobs=1)
        guess = forest.fit(table.X_train[:20_000], table.y_train[:20_000]).predict(table.X_test)
        return np.array([np.mean(guess == table.y_test), f1_score(table.y_test, guess, average="macro")])

    assert (scores(gpuforest) >= scores(sklearn.ensemble) - [0.015, 0.03]).all()


@pytest.mark.parametrize(("name", "column"), [("flights", "dest"), ("flights", "tailnum"), ("adult", "occupation")])
def test_new_groups_score_as_in_scikit_learn(data_folder, name, column):
    """Every level of the column lies on one side of the split. scikit-learn gets the other columns, as codes."""
    raw, coded = tables.load_frame(name), tables.load(name)
    frame, X, y = raw.frame.iloc[raw.train[:24_000]], coded.X_train[:24_000], coded.y_train[:24_000]
    is_new = X[:, frame.columns.get_loc(column)] % 3 == 0
    X, kind = X[:, frame.columns != column], "RandomForest" + ("Regressor" if coded.is_regression else "Classifier")
    ours = getattr(gpuforest, kind)(25, random_state=0, n_jobs=1).fit(frame[~is_new], y[~is_new])
    theirs = getattr(sklearn.ensemble, kind)(25, random_state=0, n_jobs=1).fit(X[~is_new], y[~is_new])
    with warnings.catch_warnings(action="ignore"):
        assert ours.score(frame[is_new], y[is_new]) >= theirs.score(X[is_new], y[is_new]) - 0.02
