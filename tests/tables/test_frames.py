"""Parquet from other writers, and frames in memory."""

import datetime as dt
import uuid
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from peoplecli.errors import DataError
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import open_table
from tests.tables.reading import floats, texts

DAY = dt.date(2024, 1, 31)
ID = uuid.UUID("0b9e5c1a-7f3d-4e2a-9c41-5d6f7a8b9c0d")


def arrow(values, kind=None):
    return pd.arrays.ArrowExtensionArray(pa.array(values, kind))


COLUMNS = {
    "nullable integers": (pd.array([7, None], "Int64"), "7"),
    "nullable floats": (pd.array([1.5, None], "Float64"), "1.5"),
    "nullable truths": (pd.array([True, None], "boolean"), "true"),
    "nullable singles": (pd.array([1.1, None], "Float32"), "1.1"),
    "arrays": ([np.arange(2), None], "[0, 1]"),
    "halves": (np.array([1.5, np.nan], "float16"), "1.5"),
    "bytes": ([b"good", None], "good"),
    "decimals": ([Decimal("1.50"), None], "1.50"),
    "dates": ([DAY, None], "2024-01-31"),
    "times": ([dt.time(8, 30), None], "08:30:00"),
    "uuids": ([ID, None], str(ID)),
    "durations": (pd.to_timedelta([90, None], "s"), "90.0"),
    "codes": (pd.Categorical([100, None]), "100"),
    "padded categories": (pd.Categorical([" Private", None]), " Private"),
    "intervals": (pd.arrays.IntervalArray.from_tuples([(0.5, 1.5), None]), "(0.5, 1.5]"),
    "months": (pd.PeriodIndex([DAY, None], freq="M"), "2024-01-01"),
    "quarters": (pd.PeriodIndex(["2024-05-09", None], freq="Q"), "2024-04-01"),
    "years": (pd.PeriodIndex([DAY, None], freq="Y"), "2024-01-01"),
    "weeks": (pd.PeriodIndex([DAY, None], freq="W"), "2024-01-29"),
    "arrow text": (arrow(["a", None]), "a"),
    "arrow bytes": (arrow([b"a", None]), "a"),
    "arrow integers": (arrow([2**60 + 1, None]), str(2**60 + 1)),
    "arrow dates": (arrow([DAY, None]), "2024-01-31"),
    "arrow moments": (arrow([dt.datetime(2024, 1, 31), None]), "2024-01-31 00:00:00.000000"),
    "arrow durations": (arrow([dt.timedelta(seconds=90), None]), "90.0"),
    "arrow categories": (arrow(["a", None], pa.dictionary(pa.int8(), pa.string())), "a"),
    "arrow lists": (arrow([[1, 2], None]), "[1, 2]"),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_frame_reads_as_its_parquet_file(kind):
    values, text = COLUMNS[kind]
    frame = pd.DataFrame({"x": values})
    frame.to_parquet("t.parquet")
    assert texts(frame) == texts("t.parquet") == {"x": [text, None]}


def test_declared_categories():
    frame = pd.DataFrame(
        {"a": [1, 2], "b": pd.Categorical([1, 2]), "c": pd.Categorical(["x", "y"])}
    )
    frame.to_parquet("t.parquet")
    types = {"b": pl.Enum(["1"]), "c": pl.Categorical}
    for source in (frame, "t.parquet", pl.DataFrame({"a": "1", "b": "1", "c": "x"}).cast(types)):
        with open_table(source, ReadOptions(), []) as table:
            assert table.categorical == {1, 2}


def test_an_unnamed_index_is_left_out():
    frame = pd.DataFrame({"x": [1, 2, 3]}, index=[9, 4, 7])
    frame.to_parquet("t.parquet")
    assert list(texts("t.parquet")) == list(texts(frame)) == ["x"]
    assert texts(frame.rename_axis("id"), "id") == {"id": ["9", "4", "7"]}


def test_names_of_any_kind():
    assert texts(pd.DataFrame(np.eye(2, dtype=int))) == {"0": ["1", "0"], "1": ["0", "1"]}
    assert texts(pd.DataFrame([[1, 1]], columns=["k", "k"])) == {"k": ["1"]}
    frame = pl.DataFrame({"^id$": [1.5], "*": [2.5], "id": [3.5]})
    frame.write_parquet("t.parquet")
    for source in (frame, "t.parquet"):
        assert floats(source, "^id$", missing="0") + floats(source, "*") == [1.5, 2.5]
        assert texts(source, "id", "*") == {"id": ["3.5"], "*": ["2.5"]}


def test_a_zone_that_is_an_offset():
    frame = pd.DataFrame({"x": pd.to_datetime(["1970-01-01T05:31+05:30"])})
    frame.to_parquet("t.parquet")
    assert floats("t.parquet", "x", dates=True) == floats(frame, "x", dates=True) == [19_860]
    assert texts("t.parquet")["x"][0].startswith("1970-01-01 05:31:00+05:30")


@pytest.mark.parametrize(
    "value", ["interval 3 day", "'infinity'::date", "'-infinity'::timestamp", "[interval 1 day]"]
)
def test_an_odd_column_matters_only_if_it_is_used(value, capfd):
    duckdb.sql(f"copy (select 1 as z, {value} as odd) to 't.parquet'")
    assert floats("t.parquet", "z") == [1]
    with pytest.raises(DataError, match='"odd"'):
        floats("t.parquet", "odd", dates=True)
    assert "panicked" not in capfd.readouterr().err


def test_the_first_and_last_dates_of_spark():
    ends = [dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31)]
    pq.write_table(pa.table({"x": ends}), "t.parquet", use_deprecated_int96_timestamps=True)
    assert [text[:10] for text in texts("t.parquet")["x"]] == ["0001-01-01", "9999-12-31"]
