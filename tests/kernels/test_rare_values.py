"""The bits that speed up tables of one-hot columns change no tree."""

import numpy as np
import pytest

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest_kernels.cpu import by_row, rare_values
from tests.reference.parity import assert_same_model


def one_hot_table(n_rows, n_columns):
    """Beside the one-hot columns, it has every kind that the bits must not mistake for one."""
    random = np.random.default_rng(0)
    X = (random.random((n_rows, n_columns)) < 0.03).astype(float)
    X[:, 1] = 1 - X[:, 1]
    X[:, 2] = np.where(X[:, 2] > 0, np.nan, 5)
    X[:, 3] *= random.integers(1, 9, n_rows)
    X[:, 4] = np.where(random.random(n_rows) < 0.2, random.normal(size=n_rows), 0)
    X[:, 5] = random.random(n_rows) < 0.5
    return X, np.nan_to_num(X)[:, ::2].sum(axis=1) + X[:, 1] + X[:, 3] + X[:, 5] + random.normal(size=n_rows)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(4000, 32), (300, 600)])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (RandomForestClassifier, {"max_features": 0.3}),
        (RandomForestRegressor, {"categorical_features": [0, 3, 5]}),
        (ExtraTreesRegressor, {"min_samples_leaf": 2}),
    ],
)
def test_the_forest_is_the_same_without_the_bits(monkeypatch, kind, options, n_rows, n_columns):
    X, y = one_hot_table(n_rows, n_columns)
    y = y > np.median(y) if kind is RandomForestClassifier else y
    forest, found = kind(4, random_state=0, device="cpu", **options), []

    def find_and_keep(*arguments):
        found.append(rare_values.find_rare_values(*arguments))
        return found[-1]

    monkeypatch.setattr(by_row, "find_rare_values", find_and_keep)
    with_bits = forest.fit(X, y)._fitted.model
    monkeypatch.setattr(rare_values, "FEWEST_RARE", n_columns + 1)
    assert_same_model(with_bits, forest.fit(X, y)._fitted.model)
    assert [each.row_words for each in found] == [-(-n_columns // 32), 0]
