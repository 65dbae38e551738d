"""Schemas and class labels as plain data."""

import contextlib
import copy
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest._inputs import Schema, learn
from gpuforest._storage.labels import decode_labels, encode_labels

TABLE = pd.DataFrame(
    {
        "text": ["é", "a", None],
        "codes": [np.inf, 0.1, -np.inf],
        "ids": [2**60, 2**60 + 1, 2**60 + 2],
        "days": np.array(["2020-01-01", "NaT", "9999-12-31"], "M8[s]"),
        "times": np.array([1, 2, 3], "M8[ns]") + np.timedelta64(50 * 365, "D"),
        "empty": [None] * 3,
    }
)
SCHEMA, MATRIX = learn(TABLE, ["text", "codes", "days"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "inf", "U", "O", "<i8"]),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


def through_json(state):
    return json.loads(json.dumps(state[0], allow_nan=False)), state[1]


def test_a_schema_survives_json():
    schema = Schema.from_state(*through_json(SCHEMA.to_state()))
    assert schema == SCHEMA
    assert_array_equal(schema.read(TABLE).values, MATRIX.values)
    assert schema.levels(1).tolist() == [-np.inf, 0.1, np.inf]
    assert [schema.kind(feature) for feature in range(6)] == ["text", *["numbers"] * 2, *["dates"] * 2, "nothing"]


def test_thresholds_of_several_features_convert_at_once():
    assert SCHEMA.to_user_units(np.array([4, 1]), [0.5, 0.5]).tolist() == [50 * 365 * 86400 + 0.5, 0.5]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("names", ["a"]),
        ("names", ["a"] * 6),
        ("names", list(range(6))),
        ("levels", []),
        ("levels", [[0, []]]),
        ("levels", [[0, ["b", "a"]]]),
        ("levels", [[0, ["a", "a"]]]),
        ("levels", [[0, [1]]]),
        ("levels", [[0, ["a"]], [0, ["a"]]]),
        *[("levels", [[0, ["a"]], entry]) for entry in ([6, [1]], [-5, [1]], [1, [np.nan]], [2, [1]], [5, [1]])],
        ("levels", [[0, ["a"]], [3, [10**40 + 1]]]),
        ("kinds", np.full(6, 9, np.uint8)),
        ("kinds", np.zeros(6)),
        ("kinds", np.zeros(0, np.uint8)),
        ("origins", np.zeros(5)),
        ("origins", np.full(6, np.nan)),
    ],
)
def test_a_damaged_schema_is_refused(field, value):
    header, arrays = SCHEMA.to_state()
    (header if field in header else arrays)[field] = value
    with pytest.raises(ValueError, match=f"damaged: its {field}"):
        Schema.from_state(header, arrays)


@given(st.data())
def test_any_damage_gives_a_value_error_or_a_working_schema(data):
    header, arrays = copy.deepcopy(SCHEMA.to_state())
    parent, key = header, data.draw(st.sampled_from(sorted(header)))
    while isinstance(parent[key], list) and data.draw(st.integers(0, 3)):
        parent, key = parent[key], data.draw(st.integers(0, len(parent[key]) - 1))
    parent[key] = data.draw(JSON)
    try:
        schema = Schema.from_state(header, arrays)
    except ValueError:
        return
    assert [len(schema.levels(feature)) for feature in range(6)] == schema.n_levels.tolist()


@pytest.mark.parametrize(
    "labels",
    [
        *(np.array([0, 1], code) for code in ("?", "u1", ">i4", "i8", "f2", "f8", "M8[D]", "m8[10ns]")),
        np.array([2**64 - 1], np.uint64),
        np.array(["", "né"], "U7"),
        np.array([b"a", b"\xff"]),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array([np.str_("a"), "b"], object),
        np.array([False, 2, 2.5, np.int8(3)], object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_values_and_type(labels):
    decoded = decode_labels(*through_json(encode_labels(labels)))
    assert decoded.dtype == labels.dtype
    assert decoded.tolist() == labels.tolist()


def test_labels_that_would_need_code_are_refused():
    with pytest.raises(TypeError, match="frozenset cannot be stored"):
        encode_labels(np.array([frozenset()]))


@pytest.mark.parametrize(
    "header",
    [None, {}, {"dtype": "|O"}, {"dtype": "<i2"}, {"dtype": "<M8[0s]"}, {"dtype": "U", "width": 1, "labels": ["ab"]}],
)
def test_damaged_labels_are_refused(header):
    with pytest.raises(ValueError, match="labels are damaged"):
        decode_labels(header, {"labels": np.zeros(3, np.uint8)})


@given(st.fixed_dictionaries({"dtype": st.sampled_from([*"USOT", "<i8"]) | JSON, "width": JSON, "labels": JSON}))
def test_any_labels_header_gives_a_value_error_or_a_small_vector(header):
    with contextlib.suppress(ValueError):
        labels = decode_labels(header, {})
        assert labels.ndim == 1 and labels.nbytes < 10_000
