"""Accuracy on the real tables, against scikit-learn's exact splits."""

import numpy as np
import pytest
import sklearn.ensemble

import gpuforest
from benchmarks import tables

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
