import json

import numpy as np
import polars as pl
import pytest

from peoplecli.errors import DataError, RecordError
from peoplecli.inference.records import check_names
from tests.schema.fitting import fitted
from tests.support import save

ROWS = [
    {"home": {"area": row + 0.125, "at": {"town": "AB"[row % 2]}}, "z": row % 5, "y": row + 0.5}
    for row in range(40)
]


def lines(rows, name="t.jsonl"):
    return save(name, "\n".join(map(json.dumps, rows)))


def names(found):
    return [column.name for column in found.schema.features]


@pytest.mark.parametrize("source", [lines, pl.DataFrame, lambda rows: [lines(rows)] * 2])
def test_the_members_of_an_object_are_columns(source):
    found = fitted(source(ROWS))
    assert names(found) == ["home.area", "home.at.town", "z"]
    assert found.values("home.area")[1] == 1.125
    assert found.read(source(ROWS))[0].numbers[0, 1] == 1.125


def test_records_may_be_nested_or_flat():
    found = fitted(lines(ROWS))
    flat = {"home.area": 3.125, "home.at.town": "B", "z": 3}
    check_names(found.schema, [ROWS[3], flat])
    rows = found.records(ROWS[3], flat, {"Home": None, "z": 3})
    assert rows.numbers[0] == pytest.approx([3.125, 3.125, np.nan], nan_ok=True)
    assert rows.codes[0].tolist() == [3, 3, 0]
    with pytest.raises(RecordError, match=r"home\.at\.town"):
        found.records({"home": {"area": 1}, "z": 3})


def test_what_is_no_object_is_not_taken_for_an_empty_one():
    with pytest.raises(
        DataError, match=r'line 2: "home\.area" needs a number but holds "none yet"'
    ):
        fitted(lines(ROWS)).read(lines([ROWS[0], {"home": "none yet"}]))
    assert "home.area" not in names(fitted(lines([*ROWS, {"home": "flat", "y": 1}])))


def test_options_name_an_object_or_its_members():
    assert names(fitted(lines(ROWS), ignore="home")) == ["z"]
    assert names(fitted(lines(ROWS), ignore="home.area")) == ["home.at.town", "z"]
    as_text = fitted(lines(ROWS), text="home")
    assert as_text.read("t.jsonl")[0].texts[0, 0] == "{'area': 0.125, 'at': {'town': 'A'}}"
