import numpy as np
import polars as pl
import pytest

from peoplecli.inference.records import given_values, novelty
from tests.schema.fitting import fitted


def dates(first, n_days, n_rows, seed):
    days = np.random.default_rng(seed).integers(n_days, size=n_rows)
    return (np.datetime64(first) + days).astype(str)


def levels(prefix, n_rows, seed):
    return [f"{prefix}{n}" for n in np.random.default_rng(seed).integers(3_000, size=n_rows)]


def notes(prefix, n_rows, seed):
    words = np.random.default_rng(seed).zipf(1.3, (n_rows, 6))
    return [" ".join(f"{prefix}{n}" for n in row) for row in words]


def amounts(far, n_rows, seed):
    values = np.random.default_rng(seed).lognormal(size=n_rows).round(2)
    return np.where(np.arange(n_rows) % 12 == 0, values + far, values)


@pytest.mark.parametrize(
    ("make", "usual", "strange"),
    [
        (levels, ["a"], ["b"]),
        (notes, ["old"], ["new"]),
        (amounts, [0], [9_999]),
        (dates, ["2022-01-01", 700], ["1970-01-01", 1]),
        (dates, ["1950-01-01", 18_000], ["1970-01-01", 1]),
        (dates, ["2022-01-01", 700], ["9999-12-01", 9]),
    ],
)
def test_the_unseen_and_the_far_off_are_drift(make, usual, strange):
    found = fitted({"x": make(*usual, 10_000, 0)}, n_training=8_000)

    def drifted(values):
        tally = found.read(pl.DataFrame({"x": values}))[1]
        return tally.summary(found.schema.in_row_order, 8_000)[0].drifted

    assert drifted(make(*strange, 2_000, 1))
    assert not drifted(make(*usual, 2_000, 1))
    assert not drifted(make(*usual, 2_000, 0))


def test_unseen_values_are_no_drift_where_held_out_rows_had_as_many():
    new = pl.DataFrame({"x": [f"new{row // 5}" for row in range(200)]})
    for n_rows, drifted in ((5_000, False), (4_000, True)):
        found = fitted({"x": [f"s{row // 5}" for row in range(n_rows)]}, n_training=4_000)
        assert found.read(new)[1].summary(found.schema.features, 4_000)[0].drifted == drifted


@pytest.mark.parametrize(
    ("record", "warning"),
    [
        ({"shop": "a", "item": "x", "day": "2024-12-01"}, None),
        ({"shop": "a", "item": "x", "day": "2031-01-01"}, "far past the end of training"),
        ({"shop": "c", "item": "x", "day": "2024-01-01"}, "a guess from the others"),
        ({"shop": "b", "item": "x", "day": "2024-01-01"}, "a guess from the others"),
    ],
)
def test_a_new_series_or_a_far_date_gets_one_warning(record, warning):
    columns = {
        "shop": [*"ab"] * 50,
        "item": [*"xy"] * 50,
        "day": dates("2021-01-01", 1_095, 100, 0),
    }
    found = fitted(columns, series=["shop", "item"], split_time="day")
    schema = found.schema
    of_records, by_record = novelty(schema, found.records(record), given_values(schema, [record]))
    of_file = found.read(pl.DataFrame([record]))[1].notes(schema.in_row_order)
    for said in (of_records, of_file):
        assert [warning in note.text for note in said if note.warning] == [True] * bool(warning)
    assert len(by_record.get(0, [])) == bool(warning)
