"""A forecast as it is written: its workbook, its digits and its limits."""

import datetime as dt
import json

import numpy as np
import openpyxl
import polars as pl
import pytest

import peoplecli
from peoplecli.inference.predictor import Predictor
from tests.forecasting.panels import SERIES, shops
from tests.support import ok, refused

pytestmark = pytest.mark.filterwarnings("ignore::peoplecli.PeopleWarning")

CODES = ["1.1", "1.10", "Köln"]
ANSWERS = ("prediction", "low", "high")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    months = pl.date_range(dt.date(2020, 1, 1), dt.date(2023, 12, 1), "1mo", eager=True)
    frame = pl.DataFrame({"code": CODES}).join(months.to_frame("date"), how="cross")
    sales = np.repeat([100, 200, 400], len(months)) + np.random.default_rng(0).normal(0, 5, 144)
    options = {"series": ["code"], "split_time": "date", "home": tmp_path_factory.mktemp("home")}
    return peoplecli.train("m", frame.with_columns(sales=sales), "sales", **options).path


def planner_rows(model, **options):
    """The frame, and the second sheet's rows from its headings down."""
    frame = peoplecli.forecast(model, output="f.xlsx", **options)
    return frame, list(openpyxl.load_workbook("f.xlsx")["Forecast"].values)[3:]


def test_the_second_sheet_has_series_down_and_periods_across_with_totals(model):
    frame, (headings, *rows) = planner_rows(model, ahead=2)
    book = openpyxl.load_workbook("f.xlsx")
    assert [(row[0], *row[2:]) for row in book.active.values][1:] == frame.drop("date").rows()
    assert book["Forecast"].freeze_panes == "B5"
    assert book["Forecast"]["B4"].number_format == "mmm yyyy"
    months = (dt.datetime(2024, 1, 1), dt.datetime(2024, 2, 1))
    assert headings == ("code", *months, "Total", "Low", "High")

    by_code = peoplecli.forecast(model, ahead=2, total_by=["code"])
    for row, (code, *total) in zip(rows[:3], by_code.rows(), strict=True):
        assert row == (code, *frame.filter(code=code)["prediction"], *total)
    by_date = peoplecli.forecast(model, ahead=2, total_by=["date"])
    overall = peoplecli.forecast(model, ahead=2, total_by=["year"])
    for row, title, name in zip(rows[3:], ("Total", "Low", "High"), ANSWERS, strict=True):
        assert row[:4] == (title, *by_date[name], overall[name].item())


def test_totals_are_laid_out_as_they_were_asked_for(model):
    frame, rows = planner_rows(model, ahead=4, total_by=["quarter", "code"])
    assert rows[0][:3] == ("code", "2024-Q1", "2024-Q2")
    assert rows[2][:3] == ("1.10", *frame.filter(code="1.10")["prediction"])
    cells = openpyxl.load_workbook("f.xlsx")["Forecast"][5]
    assert [cell.font.italic for cell in cells[1:3]] == [False, True]
    assert "only a part" in rows[-1][0]

    frame, rows = planner_rows(model, ahead=3, total_by=["month"])
    assert rows[1][:4] == ("Total", *frame["prediction"])
    frame, rows = planner_rows(model, ahead=3, total_by=["code"])
    assert rows[1:4] == frame.rows()


def test_every_format_has_the_same_seven_digits(model):
    expected = peoplecli.forecast(model, ahead=2).select(ANSWERS)
    assert all(number == float(f"{number:.7g}") for row in expected.rows() for number in row)
    readers = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}
    for suffix, read in readers.items():
        ok("forecast", model, "--ahead", 2, "-o", f"f.{suffix}")
        assert read(f"f.{suffix}").select(ANSWERS).equals(expected)


def test_json_is_one_array_however_many_slices_it_is_written_in(model, monkeypatch):
    monkeypatch.setattr("peoplecli.cli.forecast._ROWS_PER_WRITE", 4)
    text = ok("forecast", model, "--ahead", 3, "--json").out
    expected = peoplecli.forecast(model, ahead=3).cast({"date": pl.String})
    assert json.loads(text) == expected.to_dicts()
    assert text.isascii()


def test_too_many_rows_for_a_sheet_are_refused_before_any_is_predicted(model, monkeypatch):
    monkeypatch.setattr("peoplecli.limits.SHEET_ROWS", 8)
    ok("forecast", model, "--ahead", 3, "--total-by", "code", "-o", "f.xlsx")
    monkeypatch.delattr(Predictor, "outputs")
    refused("forecast", model, "--ahead", 3, "-o", "f.xlsx", saying="that a sheet holds")


def test_prices_get_no_totals_unasked_and_a_warning_if_asked():
    history = shops(24, n_shops=2).select("shop", "date", price="sales")
    model = peoplecli.train("m", history, "price", ahead=2, **SERIES)
    _, rows = planner_rows(model)
    assert [row[0] for row in rows] == ["shop", "s0", "s1"]
    assert "Total" not in rows[0]
    with pytest.warns(peoplecli.PeopleWarning, match='sums, though "price"'):
        peoplecli.forecast(model, total_by=["shop"])
