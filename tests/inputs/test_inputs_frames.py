"""pandas, Polars and Arrow, and that every container gives the same matrix."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest._inputs import Schema, learn, to_host
from tests.inputs.test_inputs_arrays import dense

nan = np.nan
LIBRARIES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])

CELLS = {
    pa.string(): st.text("aBé😀 ", max_size=2),
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-3, 3) | st.integers(2**60, 2**60 + 5) | st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(2**64 - 5, 2**64 - 1),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.decimal128(20, 5): st.decimals(-(10**14), 10**14, places=5),
    pa.decimal128(20, 0): st.integers(2**60, 2**60 + 5).map(Decimal),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("us", "Asia/Tokyo"): st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2030, 1, 1)),
    pa.duration("us"): st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)),
    pa.time64("us"): st.times(),
    pa.null(): st.none(),
}


@st.composite
def arrow_tables(draw):
    n_rows = draw(st.integers(1, 6))
    types = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
    columns = [draw(st.lists(CELLS[type] | st.none(), min_size=n_rows, max_size=n_rows)) for type in types]
    return pa.table(
        {f"c{i}": pa.array(cells, type) for i, (cells, type) in enumerate(zip(columns, types, strict=True))}
    )


def containers(table):
    """The same table in every library that can hold it."""
    nullable = {pa.int8(): "Int8", pa.int64(): "Int64", pa.uint64(): "UInt64", pa.bool_(): "boolean"}
    nullable |= {pa.float32(): "Float32", pa.string(): "string[python]"}
    rows = [list(row.values()) for row in table.to_pylist()]
    return [
        pa.concat_tables([table.slice(0, 1), table.slice(1), table.slice(0, 0)]),
        table.to_batches()[0],
        pl.from_arrow(table),
        table.to_pandas(integer_object_nulls=True),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        table.to_pandas(types_mapper={key: pd.api.types.pandas_dtype(name) for key, name in nullable.items()}.get),
        pd.DataFrame(rows, columns=table.column_names, dtype=object),
        rows,
        np.array(rows, object),
    ]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@settings(max_examples=120)
@given(arrow_tables(), st.data())
def test_every_container_gives_the_same_matrix(table, data):
    keep = np.array([True, *(data.draw(st.booleans()) for _ in range(len(table) - 1))])
    choice = data.draw(st.sampled_from(["from_dtype", list(range(table.num_columns))]))
    schema, matrix = learn(table.filter(keep), choice)
    expected, everything = dense(matrix), dense(schema.read(table))
    assert_array_equal(everything[keep], expected)
    for X in containers(table):
        other_schema, other = learn(X, choice, keep)
        assert_array_equal(dense(other), expected)
        assert_array_equal(other_schema.n_levels, schema.n_levels)
        assert_array_equal(dense(schema.read(X)), everything)
        assert_array_equal((schema.read_small(schema.open(X)) or schema.read(X)).values[:], everything)


@settings(max_examples=120)
@given(arrow_tables(), st.booleans())
def test_numbers_follow_the_order_of_values(table, categorical):
    values = dense(learn(table, [True] * table.num_columns if categorical else "from_dtype")[1])
    for column, numbers in zip(table.columns, values.T, strict=True):
        cells = column.to_pylist()
        if "" in cells and None in cells:
            continue  # the empty string is then a level, which other blanks match
        cells = [None if cell in ("", " ", "  ") else cell for cell in cells]
        assert np.isnan(numbers).tolist() == [cell is None or cell != cell for cell in cells]
        pairs = sorted((cell, number) for cell, number in zip(cells, numbers, strict=True) if number == number)
        assert [number for _, number in pairs] == sorted(numbers[~np.isnan(numbers)])
        if categorical and not pa.types.is_decimal(column.type):
            assert {number for _, number in pairs} == set(range(len({cell for cell, _ in pairs})))


def category_columns(cells, categories):
    codes = pa.array([None if cell is None else categories.index(cell) for cell in cells], pa.int8())
    dictionary = pa.DictionaryArray.from_arrays(codes, categories)
    chunks = [pa.array([cell], dictionary.dictionary.type).dictionary_encode() for cell in cells]
    return [
        pd.DataFrame({"c": pd.Categorical(cells, categories)}),
        pd.DataFrame({"c": pd.Categorical(cells, categories, ordered=True)}),
        pa.table({"c": dictionary}),
        pa.table({"c": pa.chunked_array(chunks)}),
        pa.table({"c": pa.array(cells).dictionary_encode(null_encoding="encode")}),
        pa.table({"c": dictionary}).to_pandas(types_mapper=pd.ArrowDtype),
    ]


@pytest.mark.parametrize("categories", [["a", "b", "c", "unused"], ["unused", "c", "a", "b"]])
def test_levels_are_the_values_in_use_in_their_own_order(categories):
    cells = ["c", None, "a", "b", "c"]
    tables = category_columns(cells, categories)
    tables += [pl.DataFrame({"c": cells}, {"c": dtype}) for dtype in (pl.Categorical, pl.Enum(categories))]
    tables += [pa.table({"c": pa.array(cells, type)}) for type in (pa.large_string(), pa.string_view(), pa.binary())]
    for X in tables:
        schema, matrix = learn(X)
        assert schema.levels(0).tolist() == ["a", "b", "c"]
        assert_array_equal(dense(matrix)[:, 0], [2, nan, 0, 1, 2])


@pytest.mark.parametrize("level", [int, float, lambda day: dt.datetime(2020, 1, day, tzinfo=dt.UTC)])
def test_categories_need_not_be_text(level):
    for X in category_columns([level(30), None, level(4)], [level(30), level(9), level(4)]):
        assert_array_equal(dense(learn(X)[1])[:, 0], [1, nan, 0])
        assert learn(X, None)[0].n_levels == 0


def test_types_that_only_pandas_has():
    X = pd.DataFrame(
        {
            "bins": pd.cut([1, 7, 20], [0, 5, 9]),
            "months": pd.PeriodIndex(["2020-01", None, "2020-02"], freq="M"),
            "sparse": pd.arrays.SparseArray([0.0, 2.0, nan]),
            "gaps": pd.Series([pd.NA, pd.NaT, "a"], dtype=object),
        }
    )
    schema, matrix = learn(X)
    assert_array_equal(dense(matrix), [[0, -31 * 86400, 0, nan], [1, nan, 2, nan], [nan, 0, nan, 0]])
    assert schema.levels(0).tolist() == ["(0, 5]", "(5, 9]"]


def test_wide_integers_in_polars():
    X = pl.DataFrame({"a": [2**60, None, 2**60 + 1], "b": [1, 2, None]}, {"a": pl.Int128, "b": pl.Int128})
    assert_array_equal(dense(learn(X)[1]), [[0, 1], [nan, 2], [1, nan]])


@pytest.mark.parametrize("choice", [None, ["t"]])
@pytest.mark.parametrize("zoned", [False, True])
def test_dates_are_instants(choice, zoned):
    days = pd.Series(pd.to_datetime(["1969-12-30", "2021-03-04", None, "2021-11-07"]))
    tables = [] if zoned else [pd.DataFrame({"t": days.dt.date})]
    days = days.dt.tz_localize("UTC") if zoned else days
    schema, matrix = learn(pd.DataFrame({"t": days}), choice)
    tables += [pd.DataFrame({"t": days.dt.as_unit(unit)}) for unit in ("s", "ms", "us", "ns")]
    tables += [pd.DataFrame({"t": days.dt.tz_convert("US/Eastern")})] if zoned else []
    tables += [pl.from_pandas(X) for X in tables] + [pa.table(X) for X in tables] + [X.astype(object) for X in tables]
    for X in tables:
        assert learn(X, choice)[0] == schema
        assert_array_equal(dense(schema.read(X)), dense(matrix))
    if choice:
        assert schema.levels(0).astype(str).tolist() == ["1969-12-30", "2021-03-04", "2021-11-07"]
    else:
        assert schema.to_user_units(0, dense(matrix)[0]) == -2 * 86400


@pytest.mark.parametrize("code", ["M8[ns]", "m8[ns]", ">M8[ns]"])
def test_neighbouring_nanoseconds_stay_apart(code):
    X = (np.array([[0], [1], [2], [-(10**18)]]) + 1_700_000_000 * 10**9).astype(code)
    for table in (X, list(map(list, X))):
        assert dense(learn(table)[1])[:, 0].tolist() == [0, 1e-9, 2e-9, -1e9]
    months = np.array([["2020-01"], ["2020-03"]], "M8[M]")
    assert_array_equal(dense(learn(months)[1]), dense(learn(months.astype("M8[h]"))[1]))


@LIBRARIES
@pytest.mark.parametrize(
    ("cells", "dtype"),
    [
        ([2**24, -5], "f4"),
        ([2**24 + 1, 0], "f8"),
        ([0.5, None], "f4"),
        ([np.inf, 2.0**100], "f4"),
        ([0.1, None], "f8"),
        ([1e300, 0.0], "f8"),
    ],
)
def test_frames_use_float32_where_it_is_exact(frame, cells, dtype):
    matrix = learn(frame({"a": ["y", "x"], "b": cells, "c": [3, 4]}))[1]
    assert matrix.dtype == dtype
    assert_array_equal(dense(matrix).T, np.array([[1, 0], cells, [3, 4]], float))


def test_a_pandas_frame_of_one_type_is_not_copied():
    values = np.arange(6.0).reshape(3, 2)
    assert np.shares_memory(learn(pd.DataFrame(values, copy=False))[1].values, values)


@LIBRARIES
@pytest.mark.parametrize("first", [["x", "y"], [0.0, 1.0]])
def test_columns_are_matched_by_name(frame, first):
    schema, matrix = learn(frame({"a": first, "b": [5.0, 6.0], "c": [7.0, 8.0]}))
    assert schema.names.tolist() == ["a", "b", "c"] and schema.names.dtype == object
    assert_array_equal(dense(schema.read(frame({"c": [7.0, 8.0], "a": first, "b": [5.0, 6.0]}))), dense(matrix))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- d\n.*yet now missing:\n- b\n- c\n"):
        schema.read(frame({"a": first, "d": first}))


def test_duplicated_and_mixed_names_are_refused():
    for X in (pd.DataFrame([[1, 2]], columns=["a", "a"]), pa.table([[1], [2]], names=["a", "a"])):
        with pytest.raises(ValueError, match=r"(?s)unique column names.*'a'"):
            learn(X)
    with pytest.raises(TypeError, match="only supported if all input features have string names"):
        learn(pd.DataFrame({"a": [1], 0: [2]}))


def test_names_on_one_side_only_give_a_warning_and_match_by_position():
    named, plain = pd.DataFrame({"b": [1.0], "a": [2.0]}), np.array([[1.0, 2.0]])
    with pytest.warns(UserWarning, match="X does not have valid feature names, but the forest was fitted with"):
        assert_array_equal(dense(learn(named)[0].read(plain)), plain)
    with pytest.warns(UserWarning, match="X has feature names, but the forest was fitted without"):
        assert_array_equal(dense(learn(plain)[0].read(named)), plain)
    for columns in ([1, 0], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])):
        schema, matrix = learn(pd.DataFrame([["x", 2]], columns=columns))
        assert schema.names is None and dense(matrix).tolist() == [[0, 2]]


@pytest.mark.parametrize("labels", [[1, 2, 3], [3, 1, 2]])
def test_integer_labels_in_another_order_are_refused(labels):
    X = pd.DataFrame([[4, 5, 6]], columns=labels)
    schema = Schema.from_state(*learn(X)[0].to_state())
    for same in (X, X.to_numpy(), pd.DataFrame(X.to_numpy())):
        assert dense(schema.read(same)).tolist() == [[4, 5, 6]]
    with pytest.raises(ValueError, match=f"another order than in fit: the label {labels[2]} is where {labels[0]} was"):
        schema.read(X[labels[::-1]])


@pytest.mark.parametrize("X", [{"a": [1, 2]}, [{"a": 1}, {"a": 2}], np.zeros(2, [("a", int), ("b", float)])])
def test_records_are_pointed_to_a_frame(X):
    with pytest.raises(TypeError, match="Put them in a data frame"):
        learn(X)


def test_a_mixed_column_shows_a_value_of_each_kind():
    with pytest.raises(TypeError, match=r"column 'age': it mixes numbers and dates, such as 31 and datetime.date"):
        learn(pd.DataFrame({"age": [31, None, dt.date(2020, 1, 1), 45]}))


KINDS = {"numbers": [1, 2], "text": ["a", "b"], "dates": [dt.date(2020, 1, 1)] * 2, "durations": [dt.timedelta(1)] * 2}


@LIBRARIES
@pytest.mark.parametrize("choice", ["from_dtype", ["zip"]])
@pytest.mark.parametrize("fitted", ["numbers", "dates", "durations"])
def test_a_change_of_kind_names_the_column(frame, fitted, choice):
    schema, _ = learn(frame({"age": [1, 2], "zip": KINDS[fitted]}), choice)
    for kind in KINDS.keys() - {fitted}:
        with pytest.raises(ValueError, match=f"X has {kind} in column 'zip', which held {fitted}"):
            schema.read(frame({"age": [1, 2], "zip": KINDS[kind]}))
    for gaps in ([None, None], [nan, nan]):
        assert_array_equal(dense(schema.read(frame({"age": [1.0, 2.0], "zip": gaps}))), [[1, nan], [2, nan]])


@LIBRARIES
@pytest.mark.parametrize("choice", [None, ["a"]])
def test_the_storage_of_numbers_is_no_change_of_kind(frame, choice):
    tables = [frame({"a": cells}) for cells in ([0, 1], [0.0, 1.0], [False, True])]
    for fitted in tables:
        for X in tables:
            assert dense(learn(fitted, choice)[0].read(X)).tolist() == [[0], [1]]


@LIBRARIES
def test_a_column_that_was_empty_may_hold_anything(frame):
    schema, _ = learn(frame({"a": ["x"], "b": [nan]}))
    assert_array_equal(dense(schema.read(frame({"a": ["new"], "b": ["text"]}))), [[-1, nan]])


@LIBRARIES
def test_categorical_features_by_name(frame):
    X = frame({"city": ["b", "a"], "zip": [70, 20], "age": [70, 20]})
    assert learn(X, ["zip", "city"])[0].n_levels.tolist() == [2, 2, 0]
    for choice in (None, ["zip"]):
        with pytest.raises(ValueError, match="text in column 'city', which categorical_features leaves out"):
            learn(X, choice)
    with pytest.raises(ValueError, match=r"does not have: \['town'\]"):
        learn(X, ["town"])


@LIBRARIES
def test_bad_frames(frame):
    with pytest.raises(TypeError, match="Cannot read column 'b'"):
        learn(frame({"a": [1], "b": [[1, 2]]}))
    with pytest.raises(ValueError, match=r"0 sample\(s\)"):
        learn(frame({"a": []}))
    with pytest.raises(ValueError, match="Reshape your data"):
        learn(frame({"a": ["x"]})["a"])


def test_lazy_frames_are_refused():
    with pytest.raises(TypeError, match="Collect it"):
        learn(pl.LazyFrame({"a": [1]}))


@LIBRARIES
def test_targets_from_series_and_frames(frame):
    X = frame({"a": [1, 2], "b": [3, 4], "text": ["x", None], "gap": [1, None]})
    assert to_host(X["a"]).tolist() == [1, 2] and to_host(X["a"]).dtype == np.int64
    assert to_host(X["text"]).tolist() == ["x", None]
    assert_array_equal(to_host(X["gap"]), [1, nan])
    assert to_host(frame({"a": [1, 2], "b": [3, 4]})).tolist() == [[1, 3], [2, 4]]
    assert to_host(frame({"a": [1, 2], "b": ["x", "y"]})).tolist() == [[1, "x"], [2, "y"]]


def test_targets_of_extension_types():
    assert to_host(pd.Series([1, 2], dtype="Int64")).dtype == np.int64
    assert to_host(pd.Series([True, False], dtype="boolean")).dtype == bool
    assert to_host(pd.Series([5, 3], dtype="category")).dtype == np.int64
    assert to_host(pa.array(["b", "a"])).tolist() == ["b", "a"]
    cells = ["b", None, "a"]
    for series in (
        pd.Series(cells, dtype="string"),
        pd.Series(cells, dtype="category"),
        pl.Series(cells, dtype=pl.Categorical),
        pa.chunked_array([cells]).dictionary_encode(),
    ):
        assert to_host(series).tolist() == cells


@pytest.mark.parametrize("name", ["adult", "bank_marketing", "flights"])
def test_real_tables_are_the_same_from_every_library(data_folder, name):
    path = data_folder / f"{name}.parquet"
    (schema, matrix), *others = (learn(read(path)) for read in (pd.read_parquet, pl.read_parquet, pq.read_table))
    assert matrix.dtype == np.float32 and schema.n_levels.any()
    for other_schema, other in others:
        assert other_schema == schema
        assert_array_equal(other.values, matrix.values)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([5_000_000, -800_000, None], pa.date32()),
        pa.array([2**60, 0, None], pa.timestamp("ms")),
        pa.array([2**60, 0, None], pa.duration("ms")),
        pa.array([dt.datetime(9999, 12, 31, 23), dt.datetime(2020, 1, 1), None], pa.timestamp("us", "Asia/Tokyo")),
        pa.array(["a", "b", None], pa.string_view()),
    ],
    ids=lambda column: str(column.type),
)
def test_a_few_rows_may_hold_what_python_objects_cannot(column):
    table = pa.table({"odd": column, "plain": [1.5, 2, 3]})
    schema, matrix = learn(table, "from_dtype")
    in_pandas = pd.DataFrame({name: pd.arrays.ArrowExtensionArray(table[name]) for name in table.column_names})
    for X in (table, pl.from_arrow(table), in_pandas):
        assert_array_equal((schema.read_small(schema.open(X)) or schema.read(X)).values[:], dense(matrix))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("copies", [1, 300])
def test_dicts_are_read_by_the_fitted_names(copies):
    schema, _ = learn(pd.DataFrame({"plan": ["basic", "pro"], "seats": [1, 5]}))
    rows = [{"seats": 3, "plan": "pro"}, {"plan": "trial"}, {"plan": None, "seats": 2.5}, {}] * copies
    expected = dense(schema.read(pd.DataFrame(rows)))
    assert_array_equal(dense(schema.read_small(schema.open(rows)) or schema.read(rows)), expected)
    with pytest.raises(ValueError, match=r"not columns in the fit.*seets"):
        schema.read([*rows, {"seets": 3}])
    with pytest.raises(TypeError, match="put it in a list"):
        schema.read(rows[0])
    with pytest.raises(TypeError, match="dicts or records"):
        learn([[1, 2]])[0].read(rows)


@settings(max_examples=60)
@given(arrow_tables(), st.booleans())
def test_one_row_reads_as_it_does_in_its_table(table, categorical):
    schema, matrix = learn(table, [True] * table.num_columns if categorical else "from_dtype")
    frames = [X[:1] for X in containers(table) if isinstance(X, pd.DataFrame)]
    for X in (table[:1].to_pylist(), *frames):
        if (row := schema.read_plain(X)) is not None:
            assert_array_equal(row.values, dense(matrix)[:1])
