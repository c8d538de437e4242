"""Any kept cell reads back from any output format as it went in."""

import csv
import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import openpyxl
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

import peoplecli
from tests.support import customers

pytestmark = pytest.mark.usefixtures("home")

CODES = ["038.9", "1.10", "192.168.100.200", "10-11-12", "1e5", "true", "NA", "\t=1", "<r>a</r>"]
TEXT = st.one_of(
    st.sampled_from(CODES),
    st.text("0123456789.,-/:eE%$ ", min_size=1, max_size=10),
    st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"]), min_size=1, max_size=6),
)
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False, allow_infinity=False),
    st.just(""),
    TEXT,
)
JSON = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2)
)
few = settings(max_examples=15)


def written(sources, suffix, **options):
    """The kept column, as another library reads it from the output."""
    path = Path(f"out.{suffix}")
    peoplecli.score(
        "exports/churn.onnx", sources, path, keep=["id"], progress=lambda event: None, **options
    )
    if suffix == "parquet":
        return pl.read_parquet(path)["id"].to_list()
    if suffix == "xlsx":
        cells = [row[0] for row in openpyxl.load_workbook(path).active.values][1:]
        return [unescape(cell) if isinstance(cell, str) else cell for cell in cells]
    with path.open(encoding="utf-8", newline="") as file:
        if suffix == "jsonl":
            return [json.loads(line)["id"] for line in file]
        return [
            row["id"] for row in csv.DictReader(file, delimiter="," if suffix == "csv" else "\t")
        ]


def saved(cells, suffix, stem="in"):
    path = Path(f"{stem}.{suffix}")
    rows = customers(len(cells)).drop("id")
    if suffix == "jsonl":
        lines = [
            json.dumps(row | {"id": cell}) for row, cell in zip(rows.to_dicts(), cells, strict=True)
        ]
        path.write_text("\n".join(lines))
    elif suffix == "xlsx":
        book = openpyxl.Workbook()
        book.active.append([*rows.columns, "id"])
        for row, cell in zip(rows.rows(), cells, strict=True):
            book.active.append([*row, cell])
        book.save(path)
    else:
        getattr(rows.with_columns(id=pl.Series(cells)), f"write_{suffix}")(path)
    return path


def with_types(cells):
    return [(type(cell), cell) for cell in cells]


@pytest.mark.parametrize("suffix", ["tsv", "csv", "jsonl", "parquet", "xlsx"])
@few
@given(
    cells=st.lists(TEXT, min_size=1, max_size=20),
    source=st.sampled_from(["csv", "jsonl", "parquet"]),
)
@example(cells=CODES, source="csv")
def test_text_reads_back_as_it_was_typed(suffix, cells, source):
    assert written(saved(cells, source), suffix, escape=False) == cells


@few
@given(cells=st.lists(JSON, min_size=1, max_size=20), reasons=st.integers(0, 1))
def test_json_comes_back_as_the_same_json(cells, reasons):
    found = written(saved(cells, "jsonl"), "jsonl", reasons=reasons)
    assert json.dumps(found) == json.dumps(cells)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "xlsx"])
@few
@given(
    cells=st.sampled_from(
        [st.booleans(), st.integers(-(10**14), 10**14), st.integers().map(lambda n: n % 999 + 0.5)]
    ).flatmap(lambda values: st.lists(values | st.none(), min_size=1, max_size=9)),
    source=st.sampled_from(["jsonl", "parquet", "xlsx"]),
)
def test_numbers_and_truth_values_keep_their_types(suffix, cells, source):
    assert with_types(written(saved(cells, source), suffix)) == with_types(cells)


def test_each_cell_of_a_sheet_keeps_its_own_type():
    cells = [1.5, "1.50", True, "true", dt.datetime(2024, 1, 31, 10, 30), "2024-01-31", None]
    assert with_types(written(saved(cells, "xlsx"), "xlsx")) == with_types(cells)


@pytest.mark.parametrize(
    ("cells", "as_json"),
    [
        ([[1, 2], None], [[1, 2], None]),
        ([{"text": "a", "type": "number"}], [{"text": "a", "type": "number"}]),
        ([Decimal("1.10")], [1.1]),
        ([dt.date(2024, 1, 31)], ["2024-01-31"]),
        ([dt.timedelta(minutes=1)], [60]),
        ([b"ab"], ["ab"]),
    ],
)
def test_parquet_keeps_its_rarer_types(cells, as_json):
    path = saved(cells, "parquet")
    assert with_types(written(path, "parquet")) == with_types(cells)
    assert written(path, "jsonl") == as_json
    assert len(written(path, "xlsx")) == len(cells)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1], [2.5], [1.0, 2.5]),
        ([None], [True], [None, True]),
        ([1], ["007"], ["1", "007"]),
        ([2**60 + 1], [0.5], [str(2**60 + 1), "0.5"]),
    ],
)
def test_a_parquet_column_takes_the_type_that_holds_all_its_cells(first, second, expected):
    sources = [saved(first, "jsonl", "first"), saved(second, "parquet", "second")]
    assert with_types(written(sources, "parquet")) == with_types(expected)


@pytest.mark.parametrize("suffix", ["tsv", "csv"])
@pytest.mark.parametrize("source", ["jsonl", "parquet"])
def test_a_nested_cell_is_json_in_a_delimited_file(suffix, source):
    cells = [{"tags": ["it's", None], "seen": True}, {"tags": [], "seen": None}]
    assert list(map(json.loads, written(saved(cells, source), suffix))) == cells
