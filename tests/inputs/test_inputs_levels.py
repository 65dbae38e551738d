"""Levels that are written another way, new, too many, or absent from a warm start; and tables in partitions."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuforest
from gpuforest import ProximityImputer, RandomForestClassifier, RandomForestRegressor, UnsupervisedForest, export
from gpuforest._inputs import learn, levels, partitioned
from gpuforest._inputs.learning import schema_of
from tests.inputs.test_inputs_arrays import dense
from tests.inputs.test_inputs_readers import LIBRARIES, one, read
from tests.support.problems import make, same_trees

pytestmark = pytest.mark.filterwarnings("error")
nan = np.nan


@LIBRARIES
def test_a_level_in_another_case_spacing_or_unicode_form(frame):
    schema, _ = one(["basic", "caf\u00e9", "Straße", "US", "us"], frame=frame)
    found = read(schema, frame({"c": [" BASIC\t", "CAFE\u0301", "STRASSE", "\uff42asic", "us", "US"]}))[:, 0]
    assert schema.values_of(0, found).tolist() == ["basic", "caf\u00e9", "Straße", "basic", "us", "US"]
    assert read(schema, frame({"c": ["Us", "cafe", "ba sic"]})).T.tolist() == [[-1, -1, -1]]


@pytest.mark.parametrize("edges", [[0, 30, 60], [0.1, 0.2, 0.7]])
def test_bins_match_whatever_the_type_of_their_edges(edges):
    types = ["f8", "f4", *["i8"] * isinstance(edges[0], int)]
    tables = [pd.DataFrame({"c": pd.IntervalIndex.from_breaks(np.array(edges, each))}) for each in types]
    tables += [X.astype("category") for X in tables]
    for fitted in tables:
        assert all(read(learn(fitted)[0], X).T.tolist() == [[0, 1]] for X in tables)
    other_side = pd.DataFrame({"c": pd.IntervalIndex.from_breaks(edges, closed="left")})
    assert (read(learn(tables[0])[0], other_side) == -1).all()


@pytest.mark.parametrize("fitted", ["f4", "f8"])
@pytest.mark.parametrize("given", ["f4", "f8"])
def test_fractional_levels_match_in_either_float_type(fitted, given):
    schema, batch = one(np.array([0.1, 0.7], fitted), ["c"])[0], np.array([0.7, 0.1, 0.3], given)
    for X in (pd.DataFrame({"c": batch}), [{"c": cell} for cell in batch.tolist()]):
        assert read(schema, X).T.tolist() == [[1, 0, -1]]
    assert dense(learn(np.array([[0.1], [0.7]], fitted), [0])[0].read(batch[:, None])).T.tolist() == [[1, 0, -1]]


def test_neighbours_are_not_taken_for_rounded_levels():
    schema, _ = one([2**24 + 1, 0.1, 0.3, 0.3 + 1e-12], ["c"])
    assert read(schema, pd.DataFrame({"c": [2.0**24, 0.1 + 1e-12]})).T.tolist() == [[-1, -1]]
    assert read(schema, pd.DataFrame({"c": np.float32([2**24 + 1])})) == 3
    with pytest.raises(ValueError, match="more than one of its levels"):
        schema.read(pd.DataFrame({"c": np.float32([0.3])}))


@pytest.mark.parametrize("n_rows", [30, 3000])
def test_many_new_levels_name_their_column(n_rows, tmp_path):
    X = pd.DataFrame({"plan": ["basic", "pro"] * 100})
    make(RandomForestClassifier).fit(X, X.plan).save(tmp_path / "model")
    batch = pd.DataFrame({"plan": ["B", "P", "P"] * (n_rows // 3)})
    for call in (gpuforest.load(tmp_path / "model").predict, make(ProximityImputer).fit(X.assign(x=1.0)).transform):
        with pytest.warns(UserWarning, match="100% of the values in column 'plan'.*'P', 'B'.*'basic'") as caught:
            call(batch if call.__name__ == "predict" else batch.assign(x=nan))
        assert len(caught) == 1


def test_new_codes_in_an_array_warn_too(device):
    X = np.arange(200.0)[:, None] % 4
    schema = learn(X, [0])[0]
    with pytest.warns(UserWarning, match="50% of the values in column 0"):
        schema.read(pytest.importorskip("cupy").asarray(X + 2) if device == "cuda" else X + 2)


@pytest.mark.parametrize("n_levels", [5, 300, 1000])
def test_new_levels_that_training_led_to_expect_do_not_warn(n_levels):
    random = np.random.default_rng(0)
    schema, _ = one([f"s{each}" for each in random.integers(n_levels, size=500)])
    for n_rows in (5, 25, 50, 5000):
        for _ in range(5):
            schema.read(pd.DataFrame({"c": [f"s{each}" for each in random.integers(n_levels, size=n_rows)]}))
    assert (read(schema, pd.DataFrame({"c": ["new"] * 5})) == -1).all()
    with pytest.warns(UserWarning, match="column 'c'"):
        schema.read(pd.DataFrame({"c": [f"t{each}" for each in range(500)]}))


def test_new_aircraft_do_not_warn(data_folder):
    X = pd.read_parquet(data_folder / "flights.parquet", columns=["tailnum"])
    for rows in (X, X.sample(frac=1, random_state=0), X.sample(5000, random_state=0)):
        cut = len(rows) * 3 // 4
        assert (learn(rows[:cut])[0].read(rows[cut:]).values == -1).any()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"id{row}" for row in range(60)], "column 'c' is nearly all distinct: 60 rows have 60 values, such as 'id0'"),
        ([*map(str, range(25)), "?"] * 9, r"column 'c' are numbers but for '\?'"),
        *(
            ([spelling.format(90 * number) for number in range(25)] * 9, "column 'c' looks like numbers")
            for spelling in ("${:,}", "{:,}", " {}.5%", "{},50 €")
        ),
    ],
)
def test_text_that_is_hardly_categories_warns_at_fit(cells, message):
    with pytest.warns(UserWarning, match=message):
        one(cells)


@pytest.mark.parametrize("repeats", [1, 9])
@pytest.mark.parametrize(
    ("spelling", "strays", "example"),
    [("${:,}", [], r"\$0"), ("{:,}", [], "1,080"), ("{}.5%", ["?"], "0.5%"), ("{}", ["?"], r"\?")],
)
def test_numbers_that_stay_text_are_refused_if_new_ones_will_come(spelling, strays, example, repeats):
    cells = [*(spelling.format(90 * number) for number in range(25)), *strays] * repeats + [spelling.format(7)]
    with pytest.raises(ValueError, match=f"column 'c' looks like numbers.*'{example}'.*categorical"):
        one(cells)
    with warnings.catch_warnings(action="ignore"):
        assert one(cells, ["c"])[0].n_levels == 26 + len(strays)


@pytest.mark.parametrize(
    ("spelling", "strays", "example"),
    [
        ("%d/%m/%Y", [], "01/"),
        ("%m/%d/%y %I:%M %p", [], "01/"),
        ("%d.%m.%Y", ["?"], r"\?"),
        ("%Y/%m/%d", [], "2024/"),
        ("%d/%m/2567", [], "01/"),
        ("%Y-%m-%d", ["?", "-", "TBD", "unknown"], "-"),
        ("%d-%b-%y", [], "01-"),
        ("%d%b%Y", [], "01"),
        ("%A, %B %d, %Y", [], "Friday"),
        ("%b %Y", [], "Apr"),
        ("%I:%M %p", [], "03:"),
        ("%H:%M", ["9:30"], "9:30"),
        ("%Y-%m-%d", ["2023-02-30"], "2023-02-30"),
        ("%d.%m.%y", [], "01."),
        ("%d/%b/%Y", [], "01/"),
        ("%B %dth, %Y at %I:%M\u202fp.m.", [], "April"),
        ("%a %b %d %H:%M:%S %Y", [], "Fri"),
        ("%Y-%b-%d", [], "2024-"),
        ("%d-%b", [], "01-"),
        ("%Y/%m", [], "2024/"),
        ("%G-W%V", [], "2024-W"),
        ("%Y%m%dT%H%M%S", [], "2024"),
        ("%H:%M:%S+01:00", [], "00:"),
        ("0 days %H:%M:%S", [], "0 days"),
        ("%d/%m/%Y", ["?"], r"\?', '01/"),
        ("%Y-%m-%d", ["?"], r"\?"),
        ("%Y-%m-%d", ["0000-00-00", ""], "0000-00-00"),
        ("%Y-%m-%d", ["31/01/2024"], "31/01/2024"),
        ("%H:%M", ["24:61"], "24:61"),
    ],
)
def test_dates_and_times_that_stay_text_are_refused(spelling, strays, example):
    cells = [*pd.date_range("2024", periods=40, freq="49667min").strftime(spelling), *strays] * 9
    with pytest.raises(ValueError, match=f"column 'c' looks like dates or times.* '{example}.*categorical"):
        one(cells)
    assert one(cells, ["c"])[0].n_levels == len(set(cells) - {""})


@pytest.mark.parametrize(
    "spelling",
    [
        "1.{}.0",
        "1.{}.10",
        "10.0.0.{}",
        "{}-12-4321",
        "March {} street",
        "{}/100",
        "A{}:10",
        "Market {:02}",
        "2000-{:02}",
    ],
)
def test_codes_are_not_taken_for_dates(spelling):
    assert one([spelling.format(number) for number in range(25)] * 9)[0].n_levels == 25


def test_postcodes_and_a_lone_stray_are_not_refused():
    postcodes = [*(f"{number:05}" for number in range(25)), "unknown"]
    for cells in (postcodes, [*map(str, range(25))] * 2 + ["A/5"]):
        with pytest.warns(UserWarning, match="numbers but for"):
            assert one(cells)[0].n_levels == 26


def test_text_with_repeats_or_few_rows_and_numbers_do_not_warn_at_fit():
    assert one([f"s{row // 2}" for row in range(200)])[0].n_levels == 100
    assert one(list("abcdef"))[0].n_levels == 6
    assert one(range(200), ["c"])[0].n_levels == 200
    assert one([*map(str, range(25)), "?"] * 9, ["c"])[0].n_levels == 26
    assert one([f"${number}" for number in range(25)] * 9, ["c"])[0].n_levels == 25
    assert one([f"{number:05}" for number in range(25)] * 9)[0].n_levels == 25


@pytest.fixture
def four_levels(monkeypatch):
    monkeypatch.setattr(levels, "MAX_LEVELS", 4)


@pytest.mark.parametrize("level", ["s{}".format, float, lambda day: np.datetime64(day, "D")], ids=["text", "x", "day"])
def test_levels_past_the_limit_share_one(four_levels, level, device, tmp_path):
    numbers = np.array([7] * 9 + [3] * 9 + [5] * 9 + [1, 2, 4, 6, 8, 9])
    X, y = (
        pd.DataFrame({"c": list(map(level, numbers.tolist()))}),
        np.where(numbers % 2 * (numbers % 8 > 1), numbers, 0),
    )
    forest = make(RandomForestClassifier, device, 2, bootstrap=False, categorical_features=["c"]).fit(X, y)
    forest.save(tmp_path / "model")
    new = pd.DataFrame({"c": list(map(level, [3, 5, 7, 1, 20]))})
    for each in (forest, gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(forest))):
        assert list(each[0].tree_.levels[0]) == [level(3), level(5), level(7), "(all others)"]
        assert each.predict(new).tolist() == each.predict(new.to_dict("records")).tolist() == [3, 5, 7, 0, 0]
    exported = export.to_sklearn(forest)
    assert export.read_maps(exported)["columns"][0]["pooled"]
    assert exported.predict(export.to_matrix(exported, new)).tolist() == [3, 5, 7, 0, 0]
    halves = make(RandomForestClassifier, bootstrap=False, categorical_features=["c"]).fit(X, y == 0)
    assert "(all others)" in halves[0].to_text()
    assert len(forest.set_params(warm_start=True, n_estimators=3).fit(new, [3, 5, 7, 0, 0])) == 3


def test_the_shared_level_fills_no_gap(four_levels):
    X = pd.DataFrame({"c": [*"aaabbbccc", *"defghijklmnop", None, None], "x": range(24)})
    filled = make(ProximityImputer).fit_transform(X)
    assert filled.c[:22].equals(X.c[:22]) and set(filled.c[22:]) <= set("abc")
    assert make(UnsupervisedForest).fit(X).proximity(X).shape == (24, 24)


def test_a_text_column_may_have_a_level_for_every_row():
    X = pd.DataFrame({"id": [f"c{row}" for row in range(70_000)] + ["z"] * 2})
    with pytest.warns(UserWarning, match="nearly all distinct"):
        schema, matrix = learn(X)
    assert schema.n_levels == 65_534 and schema.levels(0)[-2:].tolist() == ["z", "(all others)"]
    assert_array_equal(np.unique(matrix.values), np.arange(65_534))


@pytest.mark.parametrize("n_levels", [5, 40, 300])
@pytest.mark.parametrize("n_kept", [0, 3])
def test_a_warm_start_takes_a_batch_that_lacks_levels(device, n_levels, n_kept):
    first = pd.DataFrame({"c": [f"s{each:03}" for each in range(n_levels)] * 2, "x": 0.0})
    kept = [f"s{each:03}" for each in (1, 3, n_levels - 1)][:n_kept]
    second = pd.DataFrame({"c": pd.Series([*kept, None] * 4, dtype=object), "x": 0.0})
    y = np.tile(np.arange(n_kept + 1.0), 4)
    forest = make(RandomForestRegressor, device, 1, bootstrap=False, warm_start=True).fit(first, first.index % 2)
    before = forest[0].predict(first)
    forest.set_params(n_estimators=2, max_surrogates=1).fit(second, y)
    forest = pickle.loads(pickle.dumps(forest))
    assert_array_equal(forest[0].predict(first), before)
    assert_array_equal(forest[1].predict(second), y)


def test_a_warm_start_reads_its_batch_as_the_first_fit_did():
    first, y = pd.DataFrame({"code": ["101", "202", "A/5", "b"], "x": [1, 2, 3, 4]}), [0, 1, 0, 1]
    plain = pd.DataFrame({"code": ["101", "202", "b", "b"], "x": [1, 2, 3, 4]})
    other = pd.DataFrame({"code": [101, 202, "B ", "b"], "x": ["1", "2", "3", "4"]})
    forests = [make(RandomForestClassifier, warm_start=True).fit(first, y) for _ in range(2)]
    assert same_trees(*(f.set_params(n_estimators=8).fit(X, y) for f, X in zip(forests, (plain, other), strict=True)))
    with pytest.raises(ValueError, match="'code' has other levels, such as 'new'"):
        forests[0].set_params(n_estimators=9).fit(plain.assign(code="new"), y)
    with pytest.raises(ValueError, match="'x' was not categorical"):
        forests[0].set_params(categorical_features=["code", "x"]).fit(plain, y)


def learn_in_partitions(tables, chosen=None):
    counted = frozenset(chosen or ()).union(*map(partitioned.features_of_objects, tables))
    reading, features = partitioned.ReadOptions(["c"], chosen, False, counted), range(1)
    parts = [partitioned.distinct_values(table, None, reading) for table in tables]
    merged = partitioned.merge_distinct(
        [partitioned.merge_distinct(parts[:2], features, reading), *parts[2:]], features, reading
    )
    return schema_of(partitioned.study_distinct(merged, features, reading, None), 1, ["c"], None, None)


PARTITIONS = [
    [1, 2, 2],
    [2.0, 2.5, None],
    ["02", "x", ""],
    ["1", "3"],
    ["a", "b", "c", "c"],
    [None],
    ["", None],
    [9, 9, 9],
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PARTITIONS), min_size=1, max_size=4), st.sampled_from([None, {0}]))
def test_partitions_of_any_types_give_the_schema_of_the_whole(cells, chosen):
    tables = [pd.DataFrame({"c": each}) for each in cells]
    whole = pd.DataFrame({"c": [cell for each in cells for cell in each]}, dtype=object)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(levels, "MAX_LEVELS", 5)
        assert learn_in_partitions(tables, chosen) == learn(whole, "from_dtype" if chosen is None else [0])[0]


def test_partitions_with_and_without_a_zone_are_refused():
    times = pd.DataFrame({"c": pd.date_range("2024", periods=2)})
    with pytest.raises(ValueError, match="column 'c': its partitions mix times with and without a time zone"):
        learn_in_partitions([times, times.assign(c=times.c.dt.tz_localize("UTC"))])
