"""Dates as people write them: the day, the clock and the order that each spelling gives."""

import datetime as dt
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

from peoplecli.errors import DataError
from peoplecli.events import Note
from peoplecli.schema.read import RowReader
from peoplecli.tables.options import ReadOptions
from tests.schema.fitting import fitted
from tests.support import save

MONTHS = pd.date_range("2018-01-01", periods=48, freq="MS")
QUARTERS = pd.date_range("1996-01-01", periods=40, freq="QS")
HALVES, YEARS = QUARTERS[::2], QUARTERS[::4]
WEEKS = pd.date_range("2020-01-06", periods=110, freq="7D")
HOURS = pd.date_range("2023-10-28", periods=60, freq="h", tz="Europe/Berlin")


def seconds(dates):
    return [each.replace(tzinfo=dt.UTC).timestamp() for each in dates.to_pydatetime()]


def spelt(dates, form):
    def parts(date):
        return {
            "m": date.month,
            "q": date.quarter,
            "h": (date.quarter + 1) // 2,
            "w": date.week,
            "next": f"{(date.year + 1) % 100:02}",
            "sunday": (date + pd.Timedelta(days=6)).date(),
        }

    return [date.strftime(form.format(**parts(date))) for date in dates]


def cases(dates, forms):
    return [pytest.param(dates, form, id=form) for form in forms.split("|")]


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *cases(MONTHS, "%b-%y|%B %y|%b '%y|%b%y|%y-%b|%Y %b|%Y-%B|%Y/%m|%Y/{m}|{m}/%Y|%m-%Y"),
        *cases(MONTHS, "%Y%b|%Y-M%m|%YM{m}|%Y年{m}月|%Y年{m}月1日"),
        *cases(QUARTERS, "{q}Q%y|{q}Q %Y|Q{q} %y|Q{q}'%y|%yQ{q}|FY%y Q{q}|Q{q} FY%Y"),
        *cases(QUARTERS, "%Y Qtr {q}|%Y-{next} Q{q}|Q{q} FY%y/{next}"),
        *cases(HALVES, "%Y-H{h}|%YS{h}|H{h} %Y"),
        *cases(YEARS, "FY%y|FY %Y|FY%y/{next}"),
        *cases(WEEKS, "%G-W%V|%G W{w}|Week {w}, %G|%G-W%V-1|%Y-%m-%d/{sunday}"),
    ],
)
def test_spans_of_time_are_dates_under_any_name(dates, form):
    cells = spelt(dates, form)
    found = fitted({"x": cells})
    assert (found.values(), found.notes.count("x")) == (seconds(dates), 0)
    assert found.records({"x": cells[4]}).numbers[0, 0] == seconds(dates)[4]


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *cases(WEEKS, "%G%V|%G-%V|%G/{w}|%G.%V|%G_%V"),
        *cases(QUARTERS, "%Y.{q}|%Y,{q}|%Y{q}|%Y-{q}"),
        *cases(MONTHS, "%Y%m|%Y.%m|%Y{m}|%m.%Y"),
        *cases(HALVES, "%Y.{h}"),
        *cases(YEARS, "%Y/{next}|%Y-{next}"),
    ],
)
def test_the_column_settles_what_follows_the_year_and_the_model_remembers(dates, form):
    cells = spelt(dates, form)
    found = fitted({"x": cells}, split_time="x")
    assert found.values() == seconds(dates)
    assert found.records({"x": cells[1]}).numbers[0, 0] == seconds(dates)[1]
    assert found.read(save("new.tsv", f"x\tz\n{cells[1]}\t1\n"))[0].numbers == seconds(dates)[1]


def test_seasons_are_years_under_any_name():
    assert fitted({"x": spelt(YEARS[-6:].repeat(4), "%Y/{next}")}).values() == seconds(
        YEARS[-6:].repeat(4)
    )


@pytest.mark.parametrize("form", ["%Y%m%dT%H%M%S%z", "%Y-%m-%dT%H:%M%:z[Europe/Berlin]"])
def test_other_spellings_of_an_offset(form):
    found = fitted({"x": pl.Series(HOURS).dt.to_string(form)}, split_time="x")
    assert found.values() == seconds(HOURS)
    assert found.dataset.times.tolist() == [each.timestamp() for each in HOURS]


def test_october_as_a_number_has_lost_its_last_digit():
    numbers = [float(each) for each in spelt(MONTHS, "%Y.%m")]
    assert fitted({"date": numbers}).values("date") == seconds(MONTHS)


@pytest.mark.parametrize(
    ("cells", "kind", "doubt"),
    [
        (spelt(MONTHS, "%Y.{m}"), "number", "month or week"),
        (spelt(WEEKS + pd.Timedelta(days=6), "%Y%W") * 2, "number", "ISO weeks"),
        (spelt(pd.date_range("2023-01-01", periods=60).repeat(3), "%b-%d"), "category", "or years"),
        (spelt(pd.date_range("2023-01-10", periods=9).repeat(3), "%d-%b"), "category", "or years"),
    ],
)
def test_a_doubt_is_named(cells, kind, doubt):
    found = fitted({"date": cells})
    assert found.summary("date").kind == kind
    assert doubt in found.notes


def test_rows_are_not_split_by_days_with_no_year():
    with pytest.raises(DataError, match="days or years"):
        fitted({"x": spelt(pd.date_range("2023-01-01", periods=60), "%b-%d")}, split_time="x")


@pytest.mark.parametrize("values", [2000 + np.arange(40) / 4, 2000 + np.arange(40), np.arange(40)])
def test_years_and_counts_stay_numbers(values):
    found = fitted({"time": values}, split_time="time")
    assert (found.values("time"), found.notes.count("time")) == (values.tolist(), 0)


def test_the_last_instant_of_a_month_is_in_it():
    ends = MONTHS.to_period("M").start_time.as_unit("ns") - pd.Timedelta(1, "ns")
    days = np.array(fitted({"x": [*map(str, ends)]}).values()) // 86_400
    assert (days == np.array(seconds(MONTHS)) // 86_400 - 1).all()


def sources(times):
    frame = pd.DataFrame({"x": times, "y": np.arange(len(times)) + 0.5})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    frame.assign(x=[each.isoformat() for each in times]).to_json(
        "t.jsonl", orient="records", lines=True
    )
    return ["t.csv", "t.parquet", "t.jsonl", frame]


@pytest.mark.parametrize("zone", [ZoneInfo("Europe/Berlin"), dt.timezone(-dt.timedelta(hours=3.5))])
def test_hours_are_as_written_and_the_order_is_by_utc(zone):
    times = HOURS.tz_convert(zone)
    for source in sources(times):
        found = fitted(source, split_time="x")
        assert found.values() == found.read(source)[0].numbers[0].tolist() == seconds(times)
        assert found.dataset.times.tolist() == [each.timestamp() for each in times]
    for value in (times[0], times[0].to_pydatetime(), times[0].isoformat()):
        assert found.records({"x": value}).numbers[0, 0] == seconds(times)[0]


def test_times_on_another_clock_get_a_note():
    found = fitted(sources(HOURS)[0])

    def notes(*cells):
        events = []
        with found.card.open(pl.DataFrame({"x": cells}), ReadOptions()) as table:
            RowReader(table, found.schema).read_all(events.append)
        return " ".join(event.text for event in events if isinstance(event, Note))

    assert "at +00:00, but training had +01:00" in notes("2023-10-28T06:00:00Z")
    assert "at -03:30" in notes("2023-10-28T02:30:00-03:30")
    assert "at +00:00" in notes(1_698_472_800_000)
    assert notes("2023-10-28T08:00:00+02:00", "2023-10-28 08:00") == ""


def test_a_month_with_two_digits_is_scored_only_by_a_model_of_months():
    months, weeks = (fitted({"x": spelt(dates, "%Y-%m-%d")}) for dates in (MONTHS, WEEKS))
    assert months.records({"x": "May-18"}).numbers[0, 0] == seconds(MONTHS)[4]
    with pytest.raises(DataError, match="needs a date"):
        weeks.records({"x": "May-18"})


def test_the_index_of_one_series_is_a_feature():
    frame = pd.DataFrame({"y": np.arange(48) + 0.5}, index=MONTHS.rename("month"))
    assert fitted(frame, split_time="month").schema.frequency.name == "month"


@pytest.mark.parametrize(
    ("names", "form"),
    [
        ("Jan Feb Mär Apr Mai Jun Jul Aug Sep Okt Nov Dez", "{} %Y"),
        ("ene feb mar abr may jun jul ago sept oct nov dic", "{}-%y"),
        ("janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.", "1 {} %Y"),
        ("janeiro fevereiro março abril maio junho julho agosto set out nov dez", "1 de {} de %Y"),
        ("sty lut mar kwi maj cze lip sie wrz paź lis gru", "%Y {}"),
        ("ЯНВ ФЕВ МАР АПР МАЙ ИЮН ИЮЛ АВГ СЕН ОКТ НОЯ ДЕК", "{}.%y"),  # noqa: RUF001
    ],
)
def test_months_in_other_languages(names, form):
    cells = [month.strftime(form).format(names.split()[month.month - 1]) for month in MONTHS]
    assert fitted({"x": cells}).values() == seconds(MONTHS)


@pytest.mark.parametrize("words", ["Gen Gen Gen", "Gen Set Pro", "Pro Gen Max Mini Pro"])
def test_a_few_words_that_name_months_somewhere_make_no_dates(words):
    cells = [f"{word} {10 + at}" for at, word in enumerate(words.split())]
    assert fitted({"x": cells * 9}).summary("x").kind == "category"


def test_two_foreign_months_are_dates_under_a_dates_name():
    assert fitted({"Datum": ["Mär 2019", "Mai 2019"] * 9}).summary("Datum").kind == "date"


@pytest.mark.parametrize("form", ["{m}/1/%Y", "01/%m/%y"])
def test_a_regular_step_settles_the_order(form):
    assert fitted({"x": spelt(MONTHS, form)}).values() == seconds(MONTHS)
    one_year = fitted({"x": spelt(MONTHS[:12], form) * 3, "z": [1, 2] * 18})
    assert "in doubt" in one_year.schema.left_out[0].reason


def test_a_model_of_months_settles_the_order_of_a_few():
    found = fitted({"x": spelt(MONTHS, "%Y-%m")})
    rows = found.read(save("plan.csv", "x\n1/1/2018\n2/1/2018\n3/1/2018\n"))[0]
    assert rows.numbers[0].tolist() == seconds(MONTHS[:3])


@pytest.mark.parametrize("step", [1, -1])
def test_two_digit_years_may_run_on_from_before_1970(step):
    months = pd.date_range("1948-01-01", "2023-12-01", freq="MS")[::step]
    found = fitted({"x": spelt(months, "%b-%y")})
    assert found.values() == seconds(months)
    rows = found.read(save("new.csv", "x\nJan-55\nJan-25\n"))[0]
    assert rows.numbers[0].tolist() == seconds(pd.to_datetime(["1955-01-01", "2025-01-01"]))


@pytest.mark.parametrize("form", ["{}{:02}", "{}-W{:02}"])
def test_a_week_53_that_iso_lacks(form):
    lengths = {2013: 52, 2014: 53, 2015: 52, 2016: 52}
    weeks = [form.format(year, week + 1) for year in lengths for week in range(lengths[year])]
    found = fitted({"week": weeks})
    mondays = seconds(pd.date_range("2012-12-31", periods=len(weeks), freq="7D"))
    assert found.values("week") == mondays
    assert (
        found.read(save("new.csv", pl.DataFrame({"week": weeks})))[0].numbers[0].tolist() == mondays
    )
