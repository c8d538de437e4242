"""A workbook as an output, read back by another library."""

from datetime import date, datetime
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from peoplecli.errors import DataError
from peoplecli.tables.values import Notation
from peoplecli.tables.workbook import SheetSettings
from peoplecli.tables.writer import Destination
from tests.support import customers, ok, refused, save


def sheet(path="out.xlsx"):
    return {name.value: cells for name, *cells in openpyxl.load_workbook(path).active.columns}


def values(cells):
    return [cell.value for cell in cells]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2.5", "1e-07", "NA", None, "3"], [1, -2.5, 1e-7, "NA", None, 3]),
        (["038.9", "1234567890123456789", "7"], ["038.9", "1234567890123456789", 7]),
        (["1,234", "2,345"], ["1,234", "2,345"]),
        ([2**60, 7], [str(2**60), 7]),
        (["12,5", "1.234,5"], [12.5, 1234.5]),
        (["$40,000", "15%", "3.5 €"], [40_000, 0.15, 3.5]),
        (["2024-01-31", "1850-01-01"], [datetime(2024, 1, 31), "1850-01-01"]),
        (["31/01/2024", "01/02/2024 10:30"], [datetime(2024, 1, 31), datetime(2024, 2, 1, 10, 30)]),
        ([True, False], [True, False]),
        (
            [date(2024, 2, 29), None, date(2024, 3, 1)],
            [datetime(2024, 2, 29), None, datetime(2024, 3, 1)],
        ),
        ([0.1, float("inf"), float("nan"), 2.0], [0.1, "inf", None, 2]),
    ],
)
def test_numbers_and_dates_are_typed_by_their_source_or_the_schema(cells, expected):
    settings = SheetSettings(notations={"a": Notation(is_date=type(expected[0]) is datetime)})
    Destination(Path("out.xlsx")).write(pl.DataFrame({"a": cells}), settings)
    found = values(sheet()["a"])
    assert found == expected
    assert [type(value) is bool for value in found] == [type(value) is bool for value in expected]


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "7", "12"],
        ["038.9", "1.10", "1.1", "192.168.100.200"],
        ["10-11-12", "2024-01-31"],
        ["true", "FALSE"],
        ["1234567890123456789", "1"],
        ["+4915112345678"],
        ["12E3", "1e5"],
        ["=1+1", "{=A1}", "@x", "-5", "https://example.com", "#N/A", " a ", "<r>&</r>"],
        ["1,234", "2,345"],
        ["01/02/2024"],
        ["2024-01-31T10:00:00+02:00"],
    ],
)
def test_text_stays_text(cells):
    Destination(Path("out.xlsx")).write(pl.DataFrame({"=a": cells, "^.*$": cells}))
    found = sheet()["=a"]
    assert values(found) == cells
    assert {(cell.data_type, cell.hyperlink) for cell in found} == {("s", None)}


def test_a_scored_workbook_keeps_its_cells_and_their_types(home):
    rows = customers(4).with_columns(
        id=pl.Series(["12", "13", "14", "15"]), joined=pl.col("joined").str.to_date()
    )
    rows.write_excel("in.xlsx")
    for _ in range(2):  # The second replaces the first.
        ok("score", "churn", "in.xlsx", "--keep-all", "-o", "out.xlsx")
    given, found = sheet("in.xlsx"), sheet()
    for name in ("id", "age", "spend", "city", "active", "joined"):
        assert values(found[name]) == values(given[name])
    expected = ok("score", "churn", "in.xlsx")
    assert values(found["p_stay"]) == expected.probabilities[:, 1].tolist()
    assert ok("score", "churn", "out.xlsx").out == expected.out


def test_only_the_schemas_numbers_and_dates_are_typed_in_delimited_text(home):
    rows = customers(2).with_columns(id=pl.Series(["1.10", "2.5"]), city=pl.lit("10-11-12"))
    ok("score", "churn", save("t.csv", rows), "--keep-all", "-o", "out.xlsx")
    found = sheet()
    for name in ("id", "city", "age", "spend"):
        assert values(found[name]) == rows[name].to_list()
    assert values(found["joined"]) == [datetime.fromisoformat(day) for day in rows["joined"]]


def test_a_point_that_may_group_thousands_is_not_taken_for_a_decimal_one(home):
    rows = customers(2).with_columns(id=pl.Series(["1.234", "2.500"]), spend=pl.lit(2_000))
    path = save("t.csv", rows.write_csv(separator=";"))
    ok("score", "churn", path, "--keep", "id", "--decimal", ",", "-o", "out.xlsx")
    assert values(sheet()["id"]) == ["1.234", "2.500"]


def test_rejects_errors_samples_and_a_header_alone(home):
    path = save("t.csv", customers(3).with_columns(age=pl.Series(["30", "old", "40"])))
    ok("score", "churn", path, "--on-error", "skip", "--rejects", "out.xlsx")
    assert values(sheet()["line"]) == [3]
    ok("eval", "churn", "--data", save("t.csv", customers(5)), "--errors", "out.xlsx")
    assert all(cell.data_type == "n" for cell in sheet()["loss"] + sheet()["age"])
    ok("sample", "--rows", 2, "-o", "out.xlsx")
    assert len(sheet()["income"]) == 2
    ok("score", "churn", save("t.csv", customers(0)), "-o", "out.xlsx")
    assert sheet() == {"prediction": [], "p_leave": [], "p_stay": []}


def test_what_a_sheet_cannot_hold_is_refused_with_nothing_written():
    refused("sample", "--rows", 1_048_576, "-o", "out.xlsx", saying=["1,048,575", "nothing"])
    with pytest.raises(DataError, match='Row 2 of "a" has more than the 32,767'):
        Destination(Path("out.xlsx")).write(pl.DataFrame({"a": ["x", "x" * 32_768]}))
    with pytest.raises(DataError, match='Row 1 of "a" has more than the 32,767'):
        Destination(Path("out.xlsx")).write(pl.DataFrame({"a": ["😀" * 20_000]}))
    assert not list(Path().iterdir())
