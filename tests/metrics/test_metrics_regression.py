"""Regression reports."""

from dataclasses import astuple
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

from gpuforest.metrics import RegressionReport

from_values = RegressionReport.from_values
TRUE, PREDICTED = np.array([1, 2, 4, 9]), np.array([1, 3, 4, 6])
NUMBERS = st.integers(-1000, 1000).map(lambda number: number / 8)
ROWS = st.lists(st.tuples(NUMBERS, NUMBERS, st.sampled_from([0, 1, 0.25, 1024])), min_size=1, max_size=30)


@pytest.mark.filterwarnings("ignore:R.2 score is not well-defined")
@given(ROWS, st.booleans())
def test_reports_agree_with_scikit_learn(rows, weighted):
    true, predicted, weights = np.transpose(rows)
    weights = weights if weighted and weights.any() else None
    report = from_values(true, predicted, weights)
    functions = [metrics.root_mean_squared_error, metrics.mean_squared_error, metrics.mean_absolute_error]
    expected = [function(true, predicted, sample_weight=weights) for function in (*functions, metrics.r2_score)]
    assert_allclose([report.rmse, report.mse, report.mae, report.r2], expected, rtol=1e-10, atol=1e-12)
    assert report.max_error == abs(true - predicted)[slice(None) if weights is None else weights > 0].max()


@given(ROWS, st.sampled_from([0.0, 1e9, -1e15, 3e17]), st.sampled_from([-1000, 0, 900]))
def test_any_offset_and_scale_agrees_with_exact_arithmetic(rows, offset, exponent):
    true, predicted = (np.ldexp(column + offset, exponent) for column in np.transpose(rows)[:2])
    report, unit = from_values(true, predicted), Fraction(2) ** exponent
    true, predicted = (np.array([Fraction(value) / unit for value in column]) for column in (true, predicted))
    squared, variance = ((true - predicted) ** 2).mean(), ((true - true.mean()) ** 2).mean()
    assert np.ldexp(report.rmse, -exponent) == pytest.approx(float(squared) ** 0.5, rel=1e-13)
    if variance:
        assert report.r2 == pytest.approx(float(1 - squared / variance), rel=1e-13, abs=1e-13)


@pytest.fixture
def hold(device, request):
    return request.getfixturevalue("cuda").asarray if device == "cuda" else np.asarray


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([TRUE, PREDICTED], (4, 2.5**0.5, 1, 3, 1 - 10 / 38)),
        ([TRUE + 2**62, PREDICTED + 2**62], (4, 2.5**0.5, 1, 3, 1 - 10 / 38)),
        ([TRUE - 2**62, PREDICTED - 2**62], (4, 2.5**0.5, 1, 3, 1 - 10 / 38)),
        ([TRUE.astype("u1"), PREDICTED.astype("f2"), [1e308] * 4], (4, 2.5**0.5, 1, 3, 1 - 10 / 38)),
        ([[1.5e308, -1.5e308, 0, 0], [-1.5e308, -1.5e308, 0, 0]], (4, 1.5e308, 0.75e308, np.inf, -1)),
        ([[1e300, 1, 2, 3], [1e300, 1, 2, 5]], (4, 1, 0.5, 2, 1)),
        ([[1e300, 1, 3], [-1e300, 1, 2], [0, 5, 5]], (3, 0.5**0.5, 0.5, 1, 0.5)),
        ([[0, 1e-300], [1e300, 1e300]], (2, 1e300, 1e300, 1e300, -np.inf)),
        ([[0.1] * 3, [0.1] * 3], (3, 0, 0, 0, 1)),
        ([[0.1] * 3, [1.1] * 3], (3, 1, 1, 1, 0)),
        ([[True], [False]], (1, 1, 1, 1, np.nan)),
    ],
)
def test_extremes(hold, arguments, expected):
    assert_allclose(astuple(from_values(*map(hold, arguments))), expected, rtol=1e-14)


@pytest.mark.parametrize("form", [list, pd.Series, pd.DataFrame, pl.Series, lambda y: pd.Series(y, dtype="Float64")])
def test_any_container(form):
    assert from_values(form(TRUE), form(PREDICTED), np.ones(4)).mae == 1


def test_rows_stay_on_their_gpu(cuda, machine):
    arrays = np.random.default_rng(0).random((3, 5000))
    moved = [cuda.asarray(each) for each in arrays]
    assert_allclose(astuple(from_values(*moved)), astuple(from_values(*arrays)), rtol=1e-12)
    assert machine.bytes_to_host < 1000
    assert from_values(arrays[0], moved[1], arrays[2]) == from_values(*moved)


@pytest.mark.parametrize(
    ("predicted", "fault"),
    [
        *((gaps, "y_pred.*missing") for gaps in ([1, np.nan], [1, np.inf], [1, None], pl.Series([1, None]))),
        (["a", "b"], "y_pred.*numbers"),
        (np.array([1, 2], "M8[D]"), "numbers"),
        ([1], "inconsistent"),
        (np.eye(2), "one output"),
    ],
)
def test_bad_values_are_refused(predicted, fault):
    with pytest.raises(ValueError, match=fault):
        from_values([1, 2], predicted)


def test_the_printout():
    report = from_values(TRUE, PREDICTED)
    assert str(report).split() == [
        *("RMSE", "1.5811", "MAE", "1.0000"),
        *("largest", "error", "3.0000"),
        *("R2", "0.7368", "rows", "4"),
    ]
    assert ">1.5811</td>" in report._repr_html_()
