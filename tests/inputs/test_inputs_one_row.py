"""The short cut for one row reads what a whole table would."""

import datetime as dt

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuforest._inputs import learn
from tests.inputs.test_inputs_arrays import dense

ZONES = [dt.UTC, dt.timezone(-dt.timedelta(hours=3, minutes=30))]


def visits(zone=None):
    days = pd.to_datetime(["2024-01-31 09:30", "2024-03-01 00:00"]).tz_localize(zone)
    return learn(pd.DataFrame({"day": days, "seats": [1, 5]}))[0]


@pytest.mark.parametrize("container", [list, pd.DataFrame])
def test_only_a_row_of_common_cells_is_read_without_opening_it(container):
    schema, _ = learn(pd.DataFrame({"plan": ["basic", "pro"], "seats": [1, 5]}))
    for row in ({"plan": "pro", "seats": 3}, {"plan": " PRO", "seats": None}, {"plan": "trial", "seats": 2.5}):
        assert_array_equal(schema.read_plain(container([row])).values, dense(schema.read(pd.DataFrame([row]))))
    for row in ({"plan": "pro", "seats": "3"}, {"plan": "pro", "seats": 2**53 + 1}, {"plan": "pro", "seets": 3}):
        assert schema.read_plain(container([row])) is None


@settings(max_examples=40)
@given(st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)), st.sampled_from([None, *ZONES]))
def test_a_date_in_any_common_form(moment, zone):
    schema, moment = visits(zone), moment.replace(tzinfo=zone)
    forms = [moment, moment.isoformat(), moment.isoformat(" ", "minutes"), pd.Timestamp(moment) + pd.Timedelta(7), None]
    for day in forms if zone else [*forms, moment.date(), str(moment.date())]:
        rows = [{"day": day, "seats": 2}]
        for X in (rows, pd.DataFrame(rows)):
            assert_array_equal(schema.read_plain(X).values, dense(schema.read(X)))


@pytest.mark.parametrize(
    "day",
    ["2024-02", "2024-02-30", "2024-02-01T24:00", "2024-02-01T10:00:00.1234567", "2024-02-01T10:00Z", "20240201", 5],
)
def test_any_other_date_is_left_to_its_column(day):
    assert visits().read_plain([{"day": day, "seats": 2}]) is None
