"""Tables as readers return them: text that spells values, and batches whose types were inferred anew."""

import datetime as dt
import io
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest import RandomForestClassifier, export
from gpuforest._inputs import Schema, learn
from tests.inputs.test_inputs_arrays import dense
from tests.support.problems import make, same_trees

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "pandas as text": lambda text: pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False),
    "polars": lambda text: pl.read_csv(text.encode(), infer_schema_length=None),
    "polars with dates": lambda text: pl.read_csv(text.encode(), infer_schema_length=None, try_parse_dates=True),
    "arrow": lambda text: pyarrow.csv.read_csv(io.BytesIO(text.encode())),
}
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, lambda columns: pd.DataFrame(columns, dtype=object)]
LIBRARIES = pytest.mark.parametrize("frame", FRAMES, ids=["pandas", "polars", "arrow", "objects"])


def read(schema, X):
    """The matrix, which the short cut for a few rows must agree with."""
    matrix = dense(schema.read(X))
    assert_array_equal((schema.read_small(schema.open(X)) or schema.read(X)).values[:], matrix)
    return matrix


def one(cells, choice="from_dtype", frame=pd.DataFrame):
    schema, matrix = learn(frame({"c": cells}), choice)
    return schema, dense(matrix)[:, 0]


@LIBRARIES
@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1.5", " -2 ", "", " ", None, "1e5", "+.5", "0", "0.25"], [1.5, -2, None, None, None, 1e5, 0.5, 0, 0.25]),
        (["nan", "inf", "-Infinity", "3"], [nan, np.inf, -np.inf, 3]),
        (["True", "FALSE", "", "true"], [True, False, None, True]),
        ([str(2**60), str(2**60 + 1), ""], [2**60, 2**60 + 1, None]),
        (["2020-02-29", "", "1999-12-31", "NaT"], [dt.date(2020, 2, 29), None, dt.date(1999, 12, 31), None]),
        (["09:30", "", "17:00:01.5"], [dt.time(9, 30), None, dt.time(17, 0, 1, 500000)]),
        (["2020-02", "2020-03"], [dt.date(2020, 2, 1), dt.date(2020, 3, 1)]),
        (["2020-01-01T10:30", "2020-01-02 00:00:00.5"], pd.to_datetime([1577874600000, 1577923200500], unit="ms")),
        (["1970-01-01T00:00:00.000000001", "1970-01-01"], np.array([1, 0], "M8[ns]")),
        (["9999-01-01T00:00:00.000000001", "1970-01-01"], np.array(["9999", "1970"], "M8[s]")),
        (["1970-01-01T01:00Z", "1970-01-01 01:00-01:30"], pd.to_datetime([3600, 9000], unit="s", utc=True)),
    ],
)
def test_text_that_spells_values_is_those_values(frame, texts, values):
    expected_schema, expected = one(pd.Series(values, dtype=object if isinstance(values, list) else None))
    schema, numbers = one(texts, frame=frame)
    assert schema == expected_schema == one(texts, None, frame)[0]
    assert_array_equal(numbers, expected)
    assert_array_equal(read(schema, frame({"c": texts}))[:, 0], expected)


@pytest.mark.parametrize(
    "texts",
    [
        ["02134", "2134", "90210"],
        ["1" * 25, "1" * 24 + "2"],
        ["-1", str(2**64 - 1)],
        ["Nan", "Inf"],
        ["1_000", "2"],
        ["1,000", "2"],
        ["0x10", "2"],
        ["true", "2"],
        ["2020-01-01", "today"],
        ["2020-01-01", "1999"],
        ["2020-01-01", "2020-02-30"],
        ["01/02/2024", "02/01/2024"],
    ],
    ids=str,
)
def test_codes_and_other_spellings_stay_text(texts):
    assert one(texts)[0].levels(0).tolist() == sorted(texts)


def test_a_declared_categorical_of_digits_stays_one():
    cells = ["10", "9", "10"]
    tables = [pd.DataFrame({"c": cells}, dtype="category"), pl.DataFrame({"c": cells}, {"c": pl.Categorical})]
    schemas = [learn(X)[0] for X in (*tables, pa.table({"c": pa.array(cells).dictionary_encode()}))]
    for schema in (*schemas, *(one(cells, ["c"], frame)[0] for frame in FRAMES)):
        assert schema.levels(0).tolist() == ["10", "9"]
        assert read(schema, pd.DataFrame({"c": [9, 10, 11]})).T.tolist() == [[1, 0, -1]]


def test_rows_of_zero_weight_and_unused_categories_do_not_decide_the_kind():
    schema, matrix = learn(pd.DataFrame({"c": ["1", "?", "2"]}), keep=np.array([True, False, True]))
    assert dense(matrix).T.tolist() == [[1, 2]]
    assert read(schema, pd.DataFrame({"c": pd.Categorical(["3"], ["?", "3"])})) == 3


def test_a_blank_is_missing_unless_the_table_tells_it_from_a_null():
    assert_array_equal(one(["a", "", " "])[1], [0, nan, nan])
    assert_array_equal(one(["a", "", None])[1], [1, 0, nan])
    assert_array_equal(one(pd.Categorical(["a", ""]))[1], [1, 0])
    assert one(["", " "])[0].kind(0) == "nothing"


COLUMNS = {
    "code": ["101", "202", "A/5", "1.50", "007", ""],
    "long": [str(2**60), str(2**60 + 512), "n/k"],
    "answer": ["TRUE", "FALSE", "maybe", ""],
    "when": ["2020-01-01", "2021-06-30", "never", ""],
    "slot": ["09:30:00", "17:00:00", "closed"],
    "amount": ["1", "2.5", "-3", ""],
    "flag": ["True", "False", ""],
    "day": ["2020-01-01", "2021-06-30", ""],
    "instant": ["2020-01-01T10:00:00Z", "2020-01-01T12:30:00Z", ""],
}


def as_csv(rows):
    return "\n".join(map(",".join, [COLUMNS, *rows])) + "\n"


WHOLE_FILE = as_csv([[cells[row % len(cells)] for cells in COLUMNS.values()] for row in range(12)])


def test_every_reader_gives_the_same_forest(device):
    y = np.arange(12) % 3
    first, *others = (make(RandomForestClassifier, device, 2).fit(each(WHOLE_FILE), y) for each in READERS.values())
    assert [first._fitted.schema.kind(feature) for feature in range(9)] == ["text"] * 5 + ["numbers"] * 2 + [
        "dates"
    ] * 2
    assert all(same_trees(first, other) and first._fitted.schema == other._fitted.schema for other in others)


@settings(max_examples=40)
@given(st.lists(st.tuples(*map(st.sampled_from, COLUMNS.values())), min_size=1, max_size=4))
def test_a_few_rows_read_as_they_do_inside_the_whole_file(rows):
    schema = learn(READERS["pandas"](WHOLE_FILE))[0]
    expected = read(schema, READERS["pandas"](as_csv(rows) + WHOLE_FILE.partition("\n")[2]))[: len(rows)]
    assert not (expected[:, :5] == -1).any()
    for reader in READERS.values():
        assert_array_equal(read(schema, reader(as_csv(rows))), expected)
    assert_array_equal(read(schema, READERS["arrow"](as_csv(rows)).to_pylist()), expected)


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_a_hundred_rows_are_read_cell_by_cell_as_they_are_by_column(reader):
    schema, random = learn(READERS["pandas"](WHOLE_FILE))[0], np.random.default_rng(0)
    X = reader(as_csv(zip(*(random.choice(cells, 100) for cells in COLUMNS.values()), strict=True)))
    assert_array_equal(schema.read_small(schema.open(X)).values, schema.read(X).values)


@LIBRARIES
@pytest.mark.parametrize("choice", ["from_dtype", ["c"]])
@pytest.mark.parametrize(
    ("fitted", "batch", "value"),
    [
        ([101, 202], ["101", "A/5"], "'A/5'"),
        ([1.5, 2.5], ["1,5"], "'1,5'"),
        ([dt.date(2020, 1, 1)], ["2020-01-01", "01/02/2020"], "'01/02/2020'"),
        ([dt.date(2020, 1, 1)], ["2020-02-30"], "'2020-02-30'"),
        ([dt.date(2020, 1, 1)], [20200101], "20200101"),
        ([dt.time(9)], ["25:00"], "'25:00'"),
    ],
)
def test_what_cannot_be_cast_names_the_column_and_the_value(frame, choice, fitted, batch, value):
    forest = make(RandomForestClassifier, categorical_features=choice).fit(frame({"c": fitted}), range(len(fitted)))
    for X in (frame({"c": batch}), frame({"c": batch * 600}), [{"c": cell} for cell in batch]):
        with pytest.raises(ValueError, match=f"column 'c'.*{value}.* cannot be read"):
            forest.predict(X)


def test_text_in_a_batch_of_numbers_or_times():
    assert_array_equal(
        read(one([1, 2])[0], [{"c": "007"}, {"c": 2.5}, {"c": " "}, {"c": "true"}]).T, [[7, 2.5, nan, 1]]
    )
    assert read(one([7, 9], ["c"])[0], [{"c": "9.0"}, {"c": "8"}]).T.tolist() == [[1, -1]]
    schema, numbers = one([dt.time(9, 30), dt.time(17, 0, 1)])
    assert_array_equal(read(schema, [{"c": "09:30"}, {"c": "17:00:01"}])[:, 0], numbers)
    assert_array_equal(read(schema, [{"c": "9:30"}, {"c": "17:00:01"}])[:, 0], numbers)


def test_a_number_that_several_levels_spell_is_refused():
    schema, _ = one(["7", "007", "1.1", "1.10", "8", "8.0", str(2**60), str(2**60 + 1)])
    for cell in (7, 1.1, float(2**60)):
        with pytest.raises(ValueError, match=r"in column 'c', which could stand for more than one.*as text"):
            schema.read(pd.DataFrame({"c": [cell]}))
    found = read(schema, pd.DataFrame({"c": [8, 2**60 + 1]}))[:, 0]
    assert schema.values_of(0, found).tolist() == ["8", str(2**60 + 1)]


def test_a_column_that_a_reader_left_half_converted():
    cells = [10001, "10001", 2134, "02134", 10002.0, "10002-2000", 1.5, dt.date(2020, 1, 1), None]
    schema, numbers = one(pd.Series(cells, dtype=object))
    assert schema.levels(0).tolist() == ["02134", "1.5", "10001", "10002", "10002-2000", "2020-01-01"]
    assert_array_equal(numbers, [2, 2, 0, 0, 3, 4, 1, 5, nan])
    assert_array_equal(one(pd.Series([1, "2.5", ""], dtype=object))[1], [1, 2.5, nan])


def test_an_array_of_numbers_can_fill_a_column_of_text(device):
    forest = make(RandomForestClassifier, device, bootstrap=False).fit([["101"], ["202"], ["A/5"]], [0, 1, 2])
    X = np.array([[202], [101]])
    X = pytest.importorskip("cupy").asarray(X) if device == "cuda" else X
    assert forest.predict(X).tolist() == [1, 0]


@LIBRARIES
def test_times_with_and_without_a_zone_do_not_mix(frame, tmp_path):
    naive, zoned = [dt.datetime(2024, 1, 1, 9)], [dt.datetime(2024, 1, 1, 9, tzinfo=dt.UTC)]
    for fitted, batch in ((naive, zoned), (zoned, naive)):
        make(RandomForestClassifier).fit(frame({"at": fitted}), [0]).save(tmp_path / "model")
        forest = gpuforest.load(tmp_path / "model")
        exported = export.to_sklearn(forest)
        for X in (frame({"at": batch}), [{"at": batch[0]}], [{"at": batch[0].isoformat()}]):
            for call in (forest.predict, lambda X, model=exported: export.to_matrix(model, X)):
                with pytest.raises(ValueError, match="time zone in column 'at'"):
                    call(X)
    for cells in (naive + zoned, ["2024-01-01T09:00", "2024-01-01T09:00Z"]):
        with pytest.raises(ValueError, match="column 'c': it mixes times with and without a time zone"):
            one(pd.Series(cells, dtype=object))


@pytest.mark.parametrize(
    "labels",
    [[400.5, 401.5], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]), pd.date_range("2020", periods=2), [1, 2.5]],
    ids=["floats", "tuples", "dates", "mixed"],
)
def test_labels_of_any_type_are_matched(labels):
    X = pd.DataFrame([[4, 5]], columns=labels)
    schema = Schema.from_state(*learn(X)[0].to_state())
    for same in (X, X.iloc[:, ::-1], X.to_numpy(), pd.DataFrame(X.to_numpy())):
        assert read(schema, same).tolist() == [[4, 5]]
    for other in ([labels[1], 0.5], ["b", "a"]):
        with pytest.raises(ValueError, match="unseen at fit time"):
            schema.read(X.set_axis(other, axis=1))


@pytest.mark.parametrize(
    ("fitted", "given"), [([1, 2, 3], [2, 3, 4]), ([0, 1, 2], [2, 1, 7]), ([0, 1], ["1", "0"]), (["5", "6"], [6, 5])]
)
def test_an_integer_label_that_has_moved_is_refused(fitted, given):
    with pytest.raises(ValueError, match="another order"):
        learn(pd.DataFrame(1, [0], fitted))[0].read(pd.DataFrame(1, [0], given))


def test_polars_names_that_look_like_patterns():
    X = pl.DataFrame({"^a.*$": ["x", "y"], "*": [1, None], "^b$": [dt.date(2020, 1, 1), None], "ab": [0.5, 1.5]})
    schema, matrix = learn(X)
    assert_array_equal(dense(matrix), dense(learn(X.to_arrow())[1]))
    assert_array_equal(read(schema, pl.DataFrame(X.get_columns()[::-1])), dense(matrix))
    assert make(RandomForestClassifier, bootstrap=False).fit(X, X.to_series(0)).predict(X).tolist() == ["x", "y"]


def test_chunked_dictionaries_of_string_views():
    X = pa.concat_tables(pa.table(pl.DataFrame({"c": each}, {"c": pl.Categorical})) for each in (["b", "a"], ["c"]))
    assert dense(learn(X)[1]).T.tolist() == [[1, 0, 2]]
    assert make(RandomForestClassifier, bootstrap=False).fit(X, X["c"]).predict(X).tolist() == ["b", "a", "c"]


def test_bins_and_periods_in_dicts():
    X = pd.DataFrame({"band": pd.cut([5, 50, 99], [0, 30, 60]), "month": pd.period_range("2020", periods=3, freq="M")})
    schema, matrix = learn(X)
    assert_array_equal(read(schema, X.to_dict("records")), dense(matrix))
    assert_array_equal(read(schema, X.astype(object)), dense(matrix))


def sparse_frame(n_rows, n_columns):
    random = np.random.default_rng(0)
    cells = (random.random((n_columns, n_rows)) < 0.01) * random.integers(1, 4, (n_columns, n_rows))
    return pd.DataFrame({f"w{i}": pd.arrays.SparseArray(each, fill_value=0) for i, each in enumerate(cells)})


@pytest.mark.parametrize("others", [{}, {"x": np.arange(200) / 7}, {"t": list("ab") * 100}], ids=list)
def test_a_sparse_frame_gives_the_forest_of_a_dense_one(device, others):
    X, y, weights = sparse_frame(200, 20), np.arange(200) % 3, np.arange(200) % 5 > 0
    X, full = X.assign(**others), X.sparse.to_dense().assign(**others)
    chosen = ["w3", "t"] if "t" in others else None
    forest, expected = (
        make(RandomForestClassifier, device, 2, categorical_features=chosen).fit(each, y, weights) for each in (X, full)
    )
    assert same_trees(forest, expected)
    assert_array_equal(forest.predict_proba(X.iloc[:, ::-1]), expected.predict_proba(full))


def test_a_sparse_frame_stays_sparse():
    X = sparse_frame(10_000, 200).assign(x=np.arange(10_000.0))
    schema = learn(X)[0]
    tracemalloc.start()
    matrices = learn(X)[1], schema.read(X.iloc[:, ::-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.size * 4 / 3 and schema.open(X).is_very_sparse
    assert all(matrix.values.has_stored_form for matrix in matrices)


def test_columns_saved_in_format_2_keep_their_kinds():
    """Both were fitted on a column of the texts "10", "9", "" and "200", and on times in UTC."""
    folder = Path(__file__).parents[1] / "models"
    forest = gpuforest.load(folder / "digits-2.forest")
    X = pd.DataFrame({"code": ["10", "9", "", "200"], "at": pd.Timestamp("2020-01-01")})
    assert forest._fitted.schema.levels(0).tolist() == ["", "10", "200", "9"]
    assert forest.predict(X).tolist() == [0, 1, 2, 0]
    assert forest.predict(X.assign(code=[9, 10, 200, 9])).tolist() == [1, 0, 0, 1]
    assert len(forest.set_params(warm_start=True, n_estimators=4).fit(X, [0, 1, 2, 0])) == 4
    imputer = pickle.loads((folder / "imputer-2.pickle").read_bytes())
    for each in (imputer, pickle.loads(pickle.dumps(imputer))):
        filled = each.transform(X[:2].assign(code=[None, "200"], x=[1.0, None]))
        assert filled.code.tolist() == ["", "200"] and filled.x.tolist() == pytest.approx([1, 1.32])
