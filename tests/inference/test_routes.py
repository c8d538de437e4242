"""A file, a frame, a record and a request give a model the same row, and so the same score."""

import datetime as dt
import json
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peoplecli.serving import payloads
from peoplecli.tables.options import ReadOptions
from tests.schema.fitting import fitted
from tests.support import save

TAGS = ["ash", "birch", "cedar", "elm", "fir", "Köln"]
ZONES = [dt.timezone(dt.timedelta(minutes=each)) for each in (0, 330, -480)]
MOMENTS = st.datetimes(dt.datetime(2020, 1, 1), dt.datetime(2026, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0)
)
FRACTIONS = st.integers(-9_999, 9_999).map(lambda whole: whole / 1_000)
VALUES = {
    "amount": FRACTIONS | st.integers(-(10**12), 10**12) | st.just("NA"),
    "code": st.sampled_from([1, 2, 7, 2.0, "1"]),
    "city": st.sampled_from(["Paris", " paris", "Oslo", "NA", "Ayr"]),
    "active": st.booleans(),
    "day": st.dates(dt.date(2020, 1, 1), dt.date(2026, 1, 1)),
    "seen": MOMENTS
    | st.builds(lambda at, z: at.replace(tzinfo=z), MOMENTS, st.sampled_from(ZONES)),
    "wait": st.integers(-100_000, 500_000).map(lambda seconds: dt.timedelta(seconds=seconds)),
    "note": st.text('aB é\n,"', min_size=1, max_size=9),
    "tags": st.lists(st.sampled_from(TAGS), max_size=3),
}
HOME = st.fixed_dictionaries({"area": st.none() | FRACTIONS, "town": st.sampled_from("AB")})
RECORDS = st.lists(
    st.fixed_dictionaries({"home": HOME} | {k: st.none() | v for k, v in VALUES.items()}),
    min_size=1,
    max_size=4,
)


@cache
def model():
    rows = [
        {
            "amount": f"{at},5",  # Text in doubt has a decimal comma, and a real number has none.
            "code": at % 3,
            "city": ["Paris", "Oslo", "NA"][at % 3],
            "active": at % 2 == 0,
            "day": dt.date(2021, 1, 1) + dt.timedelta(at),
            "seen": dt.datetime(2021, 1, 1, tzinfo=ZONES[1]) + dt.timedelta(hours=7 * at),
            "wait": dt.timedelta(minutes=at),
            "note": f"a b {at}",
            "tags": TAGS[: at % 5],
            "home": {"area": at / 8, "town": "AB"[at % 2]},
            "y": at + 0.5,
        }
        for at in range(60)
    ]
    return fitted(pd.DataFrame(rows), categorical=["code"], text=["note", "tags"])


def assert_same(found, expected):
    np.testing.assert_allclose(found.numbers, expected.numbers, rtol=1e-14, atol=1e-6)
    assert found.codes.tolist() == expected.codes.tolist()
    assert found.texts.tolist() == expected.texts.tolist()


@settings(max_examples=15)
@given(RECORDS)
def test_every_route_gives_the_same_rows(records):
    found = model()
    lines = [json.dumps(record, default=str) for record in records]
    expected = found.read(save("t.jsonl", "\n".join(lines)))[0]
    frame = pd.DataFrame(records)
    request = payloads.decode(f"[{','.join(lines)}]".encode(), {})
    for routed in (records, request, frame.to_dict("records")):
        assert_same(found.records(*routed), expected)
    for at, record in enumerate(records):
        assert_same(found.records(record), expected[at : at + 1])
    assert_same(found.read(frame)[0], expected)
    assert_same(found.read(pd.DataFrame(records, dtype=object))[0], expected)
    pd.json_normalize(records).to_csv("t.csv", index=False)
    assert_same(found.read("t.csv", decimal=".")[0], expected)


def test_the_members_of_a_frames_objects_are_columns_and_its_durations_have_a_unit():
    assert model().summary("home.area").kind == "number"
    assert model().summary("wait").unit == "seconds"


@pytest.mark.parametrize(
    ("column", "plain", "same"),
    [
        ("amount", 1.125, [Decimal("1.125"), np.float32(1.125), np.array(1.125), "1,125"]),
        ("amount", None, [pd.NA, pd.NaT, np.nan, Decimal("NaN"), np.datetime64("NaT")]),
        ("wait", 90, [np.timedelta64(90, "s"), pd.Timedelta(90, "s"), "PT1M30S", "0:01:30"]),
        ("tags", ["ash", "elm"], [("ash", "elm"), {"elm", "ash"}, np.array(["ash", "elm"])]),
        ("tags", ["ash"], [[np.str_("ash")], pl.Series(["ash"]), "['ash']"]),
        ("note", "true", [True, np.True_, b"true"]),
    ],
)
def test_other_types_of_one_value(column, plain, same):
    blank = dict.fromkeys([*VALUES, "home"])
    expected = model().records(*[blank | {column: plain}] * len(same))
    assert_same(model().records(*(blank | {column: value} for value in same)), expected)


def test_a_duration_is_seconds_to_a_model_that_has_no_unit_and_minutes_to_one_of_minutes():
    wait = dt.timedelta(seconds=90)
    spelt = [f"{at}h 5m" for at in range(20)]
    for cells, expected in ((np.arange(20), 90), (spelt, 1.5)):
        found = fitted({"x": cells})
        assert found.records({"x": wait}, {"x": 7}).numbers.tolist() == [[expected, 7]]
        assert found.read(pd.DataFrame({"x": [wait]}, dtype=object))[0].numbers == expected


def test_a_word_for_missing_holds_among_objects():
    found = fitted({"x": np.arange(20)}, options=ReadOptions(missing="-9"))
    rows = found.read(pd.DataFrame({"x": [-9.0, "NA", 1.5]}))[0]
    assert np.isnan(rows.numbers[0]).tolist() == [True, True, False]
