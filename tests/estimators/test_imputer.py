"""ProximityImputer."""

import datetime
import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuforest import Proximity, ProximityImputer, RandomForestClassifier
from gpuforest._analysis.proximity.donors import Donors
from tests.support.problems import make


def with_holes(n_rows, share=0.15, seed=0):
    """Six noisy views of two factors and a category of the first; the same with gaps; and a target."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(n_rows, 2))
    truth = np.repeat(factors, 3, axis=1) + 0.3 * random.normal(size=(n_rows, 6))
    truth = np.column_stack([truth, np.digitize(factors[:, 0], [-0.5, 0.5]) * 7 % 10])
    return truth, np.where(random.random(truth.shape) < share, np.nan, truth), factors.sum(axis=1)


def mixed_frame():
    numbers = np.arange(60)
    frame = pd.DataFrame(
        {
            "x": numbers.astype(np.float32),
            "count": pd.array(numbers // 7, "Int64"),
            "text": np.where(numbers < 30, "low", "high"),
            "group": pd.Categorical(np.where(numbers < 20, "a", "b")),
            "when": pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(numbers, "D"),
            "day": [datetime.date(2020, 1, 1 + number // 2) for number in numbers],
            "span": pd.to_timedelta(numbers, "h"),
            "huge": pd.array(2**60 + numbers, "Int64"),
            "whole": numbers,
        }
    ).set_axis(numbers[::-1])
    for place in range(8):
        frame.iloc[[5 + place, 45 + place], place] = None
    return frame


# Its own rows, given again, are in the bags of most trees.
@parametrize_with_checks([ProximityImputer(5, max_iter=1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("labels", ["none", "amounts", "classes"])
def test_it_beats_medians_and_modes_on_old_and_new_rows(labels):
    truth, X, y = with_holes(1500)
    y = {"none": None, "amounts": y[:1000], "classes": np.digitize(y[:1000], [-1, 0, 1])}[labels]
    imputer = ProximityImputer(50, categorical_features=[6], random_state=0)
    filled = np.concatenate([imputer.fit_transform(X[:1000], y), imputer.transform(X[1000:])])
    assert_array_equal(filled[X == X], X[X == X])
    for rows in (slice(1000), slice(1000, None)):
        gaps, errors = np.isnan(X[rows]), (filled - truth)[rows]
        by_medians = (np.nanmedian(X, axis=0) - truth)[rows]
        assert np.square(errors[:, :6][gaps[:, :6]]).mean() < 0.6 * np.square(by_medians[:, :6][gaps[:, :6]]).mean()
        assert (errors[gaps[:, 6], 6] == 0).mean() > 0.6
    assert set(filled[:, 6]) == {0, 4, 7}


def test_one_round_against_the_dense_matrix():
    _, X, y = with_holes(80)
    imputer = make(ProximityImputer, n_estimators=30, max_iter=1, categorical_features=[6])
    filled, present = imputer.fit_transform(X, y), ~np.isnan(X)
    starts = np.nanquantile(X, 0.5, axis=0, method="lower")
    starts[6] = np.bincount(X[present[:, 6], 6].astype(int)).argmax()
    started = np.where(present, X, starts)
    started[:, 6] = np.searchsorted([0, 4, 7], started[:, 6])
    matrix = Proximity(imputer.forest_, started, "gap").toarray()
    expected = matrix @ np.nan_to_num(X) / (matrix @ present)
    expected[:, 6] = np.array([0, 4, 7])[(matrix @ (X[:, 6:] == [0, 4, 7])).argmax(axis=1)]
    assert_allclose(filled, np.where(present, X, expected))


def test_labels_do_not_leak_into_the_filled_values():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 5)), random.integers(0, 2, 1000)
    X[random.random(X.shape) < 0.5] = np.nan
    filled = ProximityImputer(random_state=0).fit_transform(X, y)
    assert RandomForestClassifier(oob_score=True, random_state=0).fit(filled, y).oob_score_ < 0.56


@settings(max_examples=15)
@given(st.integers(0, 99), st.floats(0.05, 0.8), st.sampled_from([1e-200, 1, 1e200]))
def test_values_stay_in_range_and_rows_are_filled_alone(seed, share, scale):
    X = scale * with_holes(50, share, seed)[1]
    imputer = make(ProximityImputer, max_iter=2).fit(X[:40])
    filled = imputer.transform(X[40:])
    margin = 1e-9 * scale
    assert ((filled >= np.nanmin(X, axis=0) - margin) & (filled <= np.nanmax(X, axis=0) + margin)).all()
    assert_array_equal(pickle.loads(pickle.dumps(imputer)).transform(X[-3:]), filled[-3:])


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_comes_back_as_a_frame(convert):
    frame = mixed_frame()
    given = convert(frame if convert not in (pl.from_pandas, pa.Table.from_pandas) else frame.reset_index(drop=True))
    imputer = make(ProximityImputer, n_estimators=30)
    for result in (imputer.fit_transform(given, frame["whole"] / 2), imputer.transform(given)):
        assert type(result) is type(given)
        before, after = nw.from_native(given), nw.from_native(result)
        for name in frame:
            missing = before[name].is_null()
            assert after[name].null_count() == 0
            assert after[name].filter(~missing).to_list() == before[name].filter(~missing).to_list() or name == "day"
        assert [after["text"][7], after["text"][47], after["group"][8], after["group"][48]] == ["low", "high", "a", "b"]
        assert abs(after["when"][49] - frame["when"].iloc[48]) < pd.Timedelta(days=5)
        assert after.schema["x"] == nw.Float32 and after.schema["group"] == nw.Categorical
        assert after.schema["when"].time_zone == "Europe/Paris"
    assert frame.equals(mixed_frame())
    assert not isinstance(result, pd.DataFrame) or result.index.equals(frame.index)


def test_pandas_types_are_kept():
    is_high = np.arange(60) >= 30
    text = np.where(is_high, "high", "low")
    truth = pd.DataFrame(
        {
            "ordered": pd.Categorical(text, ["low", "unused", "high"], ordered=True),
            "bins": pd.cut(is_high * 1.0, 2),
            "codes": pd.Categorical(is_high * 10, [10, 0]),
            "flag": pd.array(is_high, "boolean"),
            "string": pd.array(text, "string"),
            "object": pd.Series(text, dtype=object),
            "nullable": pd.array(is_high, "Float32"),
            "arrow": pd.array(is_high * 1.0, "float64[pyarrow]"),
        }
    ).set_axis([0] * 60)
    holed = truth.mask(np.eye(60, 8, dtype=bool) | np.eye(60, 8, -40, bool))
    imputer = make(ProximityImputer, n_estimators=30)
    pd.testing.assert_frame_equal(imputer.fit_transform(holed, is_high), truth)
    narrow = holed[:1].assign(ordered=pd.Categorical([None], ["other"]))
    assert imputer.transform(narrow)["ordered"].tolist() == ["low"]


def test_booleans_stay_booleans_and_enumerations_stay_whole():
    random = np.random.default_rng(0)
    flags, words = random.choice([True, False, None], 60).tolist(), random.choice(["a", "b", None], 60).tolist()
    columns = {"flag": flags, "word": words, "x": random.normal(size=60)}
    polars = pl.DataFrame(columns).cast({"word": pl.Enum(["b", "unused", "a"])})
    imputer = make(ProximityImputer, n_estimators=30)
    filled = imputer.fit_transform(polars)
    assert filled.schema == polars.schema and filled.null_count().row(0) == (0, 0, 0)
    pd.testing.assert_series_equal(imputer.fit_transform(pd.DataFrame(columns))["flag"], filled["flag"].to_pandas())
    assert imputer.transform(pd.DataFrame({"flag": [None], "word": "a", "x": 0.0}))["flag"][0] in (0, 1)


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_few_new_rows_read_only_the_rows_that_they_meet(device, has_labels, monkeypatch):
    _, X, y = with_holes(340, 0.3)
    imputer = make(ProximityImputer, max_iter=2, categorical_features=[6]).fit(X[:300], y[:300] if has_labels else None)
    expected, widths, refill = imputer.transform(X[300:]), [], Donors.refill

    def spy(donors, proximity, *others):
        widths.append(proximity.shape[1])
        assert device in repr(proximity)
        return refill(donors, proximity, *others)

    monkeypatch.setattr(Donors, "refill", spy)
    assert_array_equal(imputer.set_params(device=device).transform(X[300:308]), expected[:8])
    assert 0 < max(widths) < 200


def test_a_row_that_meets_most_others_is_filled_from_the_whole_table():
    _, X, y = with_holes(100, 0.3)
    imputer = make(ProximityImputer, max_depth=1).fit(X, y)
    assert_array_equal(imputer.transform(X[:3]), imputer.transform(X)[:3])


def test_numbers_held_as_objects_are_amounts():
    _, X, y = with_holes(40)
    assert_array_equal(*(make(ProximityImputer).fit_transform(X, each) for each in (y, y.astype(object))))


def test_other_containers_and_new_levels():
    rows = [[float(number), "ab"[number > 9]] for number in range(20)]
    imputer = make(ProximityImputer, n_estimators=30).fit(rows, np.arange(20) > 9)
    low, high, unseen = imputer.transform([[1.0, None], [None, "b"], [None, "c"]]).tolist()
    assert low == [1.0, "a"] and high[0] > 9 and unseen[1] == "c"
    X = np.arange(40).reshape(20, 2)
    masked = make(ProximityImputer).fit_transform(np.ma.masked_equal(X, 7))
    assert_array_equal(masked, make(ProximityImputer).fit_transform(np.where(X == 7, np.nan, X)))


def test_infinities_and_empty_columns():
    X = with_holes(60)[1]
    X[::9, 0], X[:, 1] = np.inf, np.nan
    with pytest.warns(UserWarning, match=r"stay missing: \[1\]"):
        filled = make(ProximityImputer).fit_transform(X)
    assert np.isnan(filled[:, 1]).all() and np.isfinite(filled[np.isnan(X[:, 0]), 0]).all()


def test_both_devices(cuda):
    _, X, y = with_holes(30)
    cpu, gpu = (make(ProximityImputer, device, 3, max_iter=2, categorical_features=[6]) for device in ("cpu", "auto"))
    assert_array_equal(gpu.fit_transform(cuda.asarray(X), y).get(), cpu.fit_transform(X, y))
    assert gpu.forest_.device_ == "cuda:0"
    assert_array_equal(gpu.transform(X[:8]), cpu.transform(X[:8]))


@pytest.mark.parametrize(
    "change",
    [
        {"n_estimators": 5},
        {"max_iter": 1},
        {"max_depth": 2},
        {"min_samples_leaf": 9},
        {"max_features": 7},
        {"random_state": 1},
        {"categorical_features": [6]},
    ],
    ids=str,
)
def test_each_parameter_acts(change):
    X = with_holes(60)[1]
    assert not np.array_equal(*(make(ProximityImputer, **options).fit_transform(X) for options in ({}, change)))


def test_threads_and_progress(capsys):
    assert make(ProximityImputer, n_jobs=2, verbose=1).fit(with_holes(30)[1]).forest_.n_jobs == 2
    assert "5/5" in capsys.readouterr().err


def test_refusals():
    X = with_holes(30)[1]
    with pytest.raises(ValueError, match="max_iter"):
        ProximityImputer(max_iter=0).fit(X)
    with pytest.raises(TypeError, match="sparse"):
        ProximityImputer().fit(sparse.csr_array(X))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        ProximityImputer().fit(X, [0, 1])
