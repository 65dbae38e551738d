"""The imputer gives every column back in its own type."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gpuforest import ProximityImputer
from tests.support.problems import make

IS_HIGH = np.arange(40) >= 10
GAPS = np.isin(np.arange(40), [13, 33])
MOMENTS = dt.datetime(2020, 1, 1, 9), dt.datetime(2021, 6, 30, 17)
ZONED = [moment.replace(tzinfo=dt.timezone(dt.timedelta(hours=2))) for moment in MOMENTS]
PAIRS = {
    pa.int8(): (-3, 100),
    pa.uint64(): (2**63, 2**63 + 2048),
    pa.float32(): (0.5, 2.25),
    pa.bool_(): (False, True),
    pa.decimal128(9, 2): (Decimal("0.10"), Decimal("7.35")),
    pa.date32(): [moment.date() for moment in MOMENTS],
    pa.timestamp("ms"): MOMENTS,
    pa.timestamp("ns", "Asia/Tokyo"): ZONED,
    pa.duration("ms"): (dt.timedelta(1), dt.timedelta(hours=3)),
    pa.time64("ns"): (dt.time(9), dt.time(17, 30)),
    pa.binary(): (b"a", b"b"),
    pa.string_view(): ("a", "b"),
    pa.dictionary(pa.int8(), pa.string(), ordered=True): ("z", "a"),
}
ARROW_ONLY = {
    pa.time32("s"): (dt.time(9), dt.time(17, 30)),
    pa.date64(): PAIRS[pa.date32()],
    pa.timestamp("s"): MOMENTS,
    pa.dictionary(pa.int8(), pa.int64()): (7, 3),
}
TEXTS = [("1", "20"), ("0.5", "2.25"), ("False", "True"), ("2020-01-01", "2021-06-30"), ("007", "A/5")]
TEXTS += [
    ("2020-01", "2021-06"),
    ("2020-01-01 09:00:00", "2021-06-30 17:00:00"),
    ("2020-01-01T09:00Z", "2021-06-30T17:00Z"),
]


def cells(pair, gaps=False):
    return [None if gaps and gap else pair[int(high)] for high, gap in zip(IS_HIGH, GAPS, strict=True)]


def arrow_table(pairs, gaps):
    columns = {f"^{type}$": pa.array(cells(pair, gaps), type) for type, pair in pairs.items()}
    return pa.table(columns | {pair[1]: cells(pair, gaps) for pair in TEXTS} | {"high": IS_HIGH})


def fill(X):
    """The high rows have one value a column, which the trees then give to their gaps."""
    return make(ProximityImputer, n_estimators=20, max_iter=2, max_features=None).fit_transform(X, IS_HIGH)


def test_arrow():
    holed, truth = (arrow_table(PAIRS | ARROW_ONLY, gaps) for gaps in (True, False))
    assert fill(pa.concat_tables([holed[:7], holed[7:]])).equals(truth)
    holed, truth = (
        pd.DataFrame({n: pd.arrays.ArrowExtensionArray(t[n]) for n in t.column_names}) for t in (holed, truth)
    )
    assert pa.table(fill(holed)).equals(pa.table(truth))


def test_polars():
    holed, truth = (pl.from_arrow(arrow_table(PAIRS, gaps)) for gaps in (True, False))
    filled = fill(holed)
    assert filled.schema == holed.schema and filled.rows() == truth.rows()


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow])
def test_a_row_of_nothing_but_gaps_keeps_its_types(convert):
    truth = arrow_table(PAIRS, False)
    imputer = make(ProximityImputer, max_iter=1).fit(truth, IS_HIGH)
    row = convert(pa.table([pa.nulls(1, type) for type in truth.schema.types], truth.column_names))
    filled = imputer.transform(row)
    assert filled.schema == row.schema and not any(column.null_count for column in pa.table(filled).columns)


def test_an_array_of_dates():
    days = np.array(cells(PAIRS[pa.date32()]), "M8[D]")[:, None]
    filled = fill(np.where(GAPS[:, None], np.datetime64("NaT", "D"), days))
    assert filled.dtype == days.dtype and (filled == days).all()


def test_pandas():
    months, bins = pd.period_range("2020-01", periods=2, freq="M"), pd.IntervalIndex.from_breaks([0.0, 1, 2])
    pairs = {"Int8": (1, 9), "UInt64": (1, 9), "period[M]": months, bins.dtype: bins, "M8[s]": MOMENTS}
    pairs |= {"datetime64[ms, Asia/Tokyo]": ZONED, pd.SparseDtype(float, 0): (0, 2.5), "Sparse[float32]": (1, 2.5)}
    objects = [pair for type, pair in PAIRS.items() if type != pa.bool_()] + [months, bins, pd.to_datetime(ZONED)]
    holed, truth = (
        pd.DataFrame(
            {str(type): pd.Series(cells(pair, gaps), dtype=object).astype(type) for type, pair in pairs.items()}
            | {f"objects {i}": pd.Series(cells(pair, gaps), dtype=object) for i, pair in enumerate(objects)}
            | {f"categories {i}": pd.Categorical(cells(pair, gaps)) for i, pair in enumerate((months, ZONED))}
            | {pair[1]: cells(pair, gaps) for pair in TEXTS}
            | {"high": IS_HIGH}
        )
        for gaps in (True, False)
    )
    filled = fill(holed)
    pd.testing.assert_frame_equal(filled, truth)
    assert list(map(type, filled.iloc[13])) == list(map(type, truth.iloc[13]))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_batch_keeps_its_reader_s_types_where_they_hold_the_values(frame):
    pairs = {"code": ("101", "A/5"), "amount": (1, 2.5), "at": ZONED}
    training = pd.DataFrame({name: cells(pair) for name, pair in pairs.items()} | {"high": IS_HIGH})
    imputer = make(ProximityImputer, n_estimators=20, max_features=None).fit(training[["high", *pairs]], IS_HIGH)
    for high, expected in ((False, [101, 1]), (True, ["A/5", 2.5])):
        batch = {"high": [False, high], "code": [101, None], "amount": [1, None], "at": [ZONED[0], ZONED[high]]}
        rows = pa.table(imputer.transform(frame(batch))).to_pylist()
        assert [rows[1]["code"], rows[1]["amount"]] == expected
        assert rows[0]["code"] == ("101" if high else 101)
    empty = {"high": [True], "code": ["A/5"], "amount": [2.5], "at": [None]}
    assert pa.table(imputer.transform(frame(empty)))["at"].to_pylist() == [ZONED[1]]


def test_integers_are_rounded_and_categories_of_numbers_stay_among_theirs():
    numbers = np.random.default_rng(0).integers(3, size=40) * 10
    X = pd.DataFrame({"count": pd.array(numbers, "Int64"), "grade": pd.Categorical(numbers), "x": range(40)})
    X.loc[GAPS, ["count", "grade"]] = None
    filled = make(ProximityImputer, categorical_features=None).fit_transform(X)
    assert filled.dtypes.equals(X.dtypes) and filled.notna().all(axis=None)
