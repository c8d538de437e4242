from datetime import datetime, timedelta

import msgspec
import numpy as np
import polars as pl
import pytest

from peoplecli.forecasting.calendar import DAY, Cycle, Frequency, month_number

START = datetime(2019, 1, 7)  # A Monday.


def stamps(every, n=60, start=START):
    steps = pl.int_range(n, eager=True) * int(every.rstrip("abcdefghijklmnopqrstuvwxyz"))
    offsets = steps.cast(pl.String) + every.lstrip("0123456789")
    return pl.select(pl.lit(start).dt.offset_by(offsets)).to_series()


def seconds(dates):
    return dates.dt.epoch("s").to_numpy().astype(float)


def frequency(times, **options):
    times = seconds(times) if isinstance(times, pl.Series) else times
    return Frequency.of(times, np.zeros(len(times), int), **{"is_date": True} | options)


FIRSTS = stamps("1mo", start=datetime(2019, 1, 1))
ENDS = FIRSTS.dt.month_end()


def on_days(*days):
    return pl.concat(FIRSTS + timedelta(days=day - 1) for day in days).sort()


REGULAR = {
    "5 minutes": (stamps("5m"), [288, 2016, 52]),
    "half hour": (stamps("30m"), [48, 336, 52]),
    "hour": (stamps("1h") + timedelta(minutes=30), [24, 168, 52]),
    "6 hours": (stamps("6h"), [4, 28, 52]),
    "day": (stamps("1d") + timedelta(hours=18), [7, 366]),
    "10 days": (stamps("10d"), [37]),
    "week": (stamps("7d") + timedelta(days=6), [52]),
    "fortnight": (stamps("14d") + timedelta(days=11), [26]),
    "4 weeks": (stamps("28d"), [13]),
    "quarter of a month": (on_days(1, 8, 15, 22), [48]),
    "third of a month": (on_days(1, 11, 21), [36]),
    "half month": (pl.concat([FIRSTS + timedelta(days=14), ENDS]).sort(), [24]),
    "month": (ENDS + timedelta(seconds=DAY - 1), [12]),
    "quarter": (ENDS.gather_every(3, 1), [4]),
    "6 months": (stamps("6mo"), [2]),
    "year": (stamps("1y", start=datetime(1950, 6, 30)), []),
    "4 years": (stamps("4y", 20, datetime(1948, 1, 1)), []),
}


@pytest.mark.parametrize("name", REGULAR)
def test_a_table_keeps_its_own_step_and_goes_on_as_it_is_written(name):
    dates, cycles = REGULAR[name]
    found = frequency(dates[:-6].gather([0, 1, 2, *range(5, len(dates) - 6)]))
    found = msgspec.json.decode(msgspec.json.encode(found), type=Frequency)
    assert (found.name, [cycle.length for cycle in found.cycles]) == (name, cycles)
    index = found.index(seconds(dates))
    assert (np.diff(index) == 1).all()
    later = found.column(found.following(index[-7], 6))
    assert later.cast(dates.dtype).to_list() == dates[-6:].to_list()


@pytest.mark.parametrize("name", ["day", "week", "fortnight", "month", "quarter", "year"])
def test_a_date_has_one_period_whatever_its_time_of_day(name):
    dates = seconds(REGULAR[name][0]) // DAY * DAY
    found = frequency(dates + np.random.default_rng(0).integers(0, DAY, len(dates)))
    assert found.name == name
    assert (np.diff(found.index(dates)) == 1).all()
    assert (found.index(dates) == found.index(dates + DAY - 0.001)).all()


def test_thirds_that_end_each_month():
    dates = pl.concat([on_days(10, 20), ENDS]).sort()
    found = frequency(dates)
    assert (np.diff(found.index(seconds(dates))) == 1).all()
    assert (found.index(seconds(on_days(1, 11, 21))) == found.index(seconds(dates))).all()


def test_weeks_run_from_monday_and_months_from_the_first():
    sundays = seconds(REGULAR["week"][0])
    weeks, months = frequency(sundays), frequency(ENDS)
    assert (weeks.index(sundays - 6 * DAY) == weeks.index(sundays)).all()
    assert (months.index(seconds(FIRSTS)) == months.index(seconds(ENDS))).all()


def in_utc(dates):
    return dates.dt.replace_time_zone("Europe/London").dt.convert_time_zone("UTC")


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("day", seconds(in_utc(stamps("1d", 400)))),
        ("month", seconds(in_utc(FIRSTS))),
        ("month", seconds(pl.Series([START + timedelta(weeks=13 * n // 3) for n in range(60)]))),
        ("hour", seconds(stamps("1h")) + np.random.default_rng(0).integers(-90, 90, 60)),
        ("week", seconds(stamps("7d")) - DAY * (np.arange(60) % 9 == 0)),
    ],
)
def test_times_that_straddle_the_start_of_a_period_stay_apart(name, times):
    found = frequency(times)
    assert found.name == name
    assert (np.diff(found.index(times)) == 1).all()


def test_sparse_days_are_days_and_never_closed():
    days = np.flatnonzero(np.random.default_rng(0).random(2000) < 0.03) * float(DAY)
    assert (frequency(days).name, frequency(days).closed) == ("day", ())


def test_business_days_go_on_without_weekends():
    days = stamps("1d", 68)
    found = frequency(days.filter(days.dt.weekday() < 6))
    later = found.column(found.following(found.index(seconds(days))[-1], 7))
    assert later.dt.weekday().to_list() == [1, 2, 3, 4, 5, 1, 2]


def test_numbered_periods():
    found = frequency(np.arange(1990.0, 2020, 5), is_date=False)
    last = found.index(np.array([2015.0]))[0]
    assert found.column(found.following(last, 2)).to_list() == [2020, 2025]
    assert found.describe(2) == "2 periods"


def test_periods_in_words():
    assert frequency(stamps("1h")).describe(12) == "12 hours"
    assert frequency(stamps("28d")).describe(6) == "6 periods of 4 weeks"


def test_the_calendar_agrees_with_numpy_and_takes_tensors():
    import torch

    times = np.random.default_rng(0).integers(-(2**34), 2**34, 5_000)
    months = times.astype("datetime64[s]").astype("datetime64[M]").astype(int)
    assert (month_number(times) == months + 12 * 1970).all()
    for dates, _ in REGULAR.values():
        found, year = frequency(dates), Cycle(52, year=True)
        index = found.index_of_seconds(torch.tensor(times))
        assert (index.numpy() == found.index_of_seconds(times)).all()
        assert (found.slots(year, index).numpy() == found.slots(year, index.numpy())).all()
