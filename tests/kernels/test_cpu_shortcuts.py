"""The CPU picks among ways to read codes and to group trees. None of them changes a result."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest_kernels.cpu import by_row, growth
from tests.reference.parity import assert_same_model
from tests.support.tree_tables import KINDS, fit_kind, new_rows


@pytest.mark.parametrize("kind", ["gini", "regression"])
def test_the_forest_is_the_same_from_columns_and_from_rows(monkeypatch, kind):
    models, layouts = [], []

    def copy_and_keep(*arguments):
        layouts.append(by_row.copy_by_row(*arguments))
        return layouts[-1]

    monkeypatch.setattr(growth, "copy_by_row", copy_and_keep)
    for short_row_bytes, smallest_table in [(128, 10**6), (0, 10**6), (0, 1000)]:
        monkeypatch.setattr(by_row, "SHORT_ROW_BYTES", short_row_bytes)
        monkeypatch.setattr(by_row, "SMALLEST_TABLE", smallest_table)
        models.append(fit_kind(kind, 3000)[0]._fitted.model)
    assert [(each.is_short, each.most_rows) for each in layouts] == [(True, 32), (False, 0), (False, 3000 // 16)]
    for model in models[1:]:
        assert_same_model(model, models[0])


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_ends_in_the_same_leaves_in_a_batch_of_any_size(kind):
    forest, X = fit_kind(kind, 100, n_estimators=300)[0], new_rows(600)
    leaves, predictions = forest.apply(X), forest.predict(X)
    assert_array_equal(leaves[:, -1], forest[-1].apply(X))
    for n_rows in (1, 2, 15, 17, 256, 257):
        assert_array_equal(forest.apply(X[-n_rows:]), leaves[-n_rows:])
        assert_array_equal(forest.predict(X[-n_rows:]), predictions[-n_rows:])
    assert len(np.unique(leaves)) > 10
