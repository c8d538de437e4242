"""`--every`: lines of sales become the rows that adding them up by hand would give."""

from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli import DataError, Note, ReadOptions
from peoplecli.config import Config
from peoplecli.events import silent
from peoplecli.forecasting.periods import by_period
from peoplecli.tables.reader import open_table

SERIES = {"series": ["item"], "split_time": "at"}
AT, ITEM, SOLD = map(pl.col, ["at", "item", "sold"])
SPANS = {"hour": "1h", "day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}


def lines(n_days=140, start=datetime(2024, 1, 1), seed=0):
    """Sales of a fast item and a slow one, from 8:00 to 18:00. The start is a Monday."""
    random = np.random.default_rng(seed)
    items = ["bread"] * (12 * n_days) + ["cake"] * (n_days // 4)
    days = random.integers(0, n_days, len(items))
    minutes = days * 24 * 60 + random.integers(8 * 60, 18 * 60, len(items))
    at = np.datetime64(start, "us") + minutes.astype("timedelta64[m]")
    frame = pl.DataFrame({"at": at, "item": items, "sold": random.integers(1, 5, len(items))})
    return frame.sort("at", "item")


def by_hand(frame, span="1d"):
    sums = frame.group_by(AT.dt.truncate(span), "item").agg(SOLD.sum())
    periods = pl.datetime_range(sums["at"].min(), sums["at"].max(), span, eager=True)
    firsts = sums.group_by("item").agg(first=AT.min())
    grid = firsts.join(periods.to_frame("at"), how="cross").filter(pl.col("first") <= AT)
    filled = grid.join(sums, on=["at", "item"], how="left").fill_null(0)
    return filled.select("at", "item", "sold").sort("at", "item")


def combined(source, every="day", options=None, **settings):
    """The combined rows, read in many small blocks, and what was said."""
    if isinstance(source, pl.DataFrame):
        source.write_csv("lines.csv", datetime_format="%F %T")
        source = "lines.csv"
    events = []
    config = Config(target="sold", every=every, **SERIES | settings)
    with open_table(source, options or ReadOptions(), ["sold"], block_bytes=4096) as table:
        table = by_period(table, config, events.append)
        kept = [at for at in table.header.distinct() if at not in table.unreadable]
        block = table.read_all(kept, silent, strict=False)
    frame = pl.DataFrame({table.header.names[at]: block.cells[at] for at in kept})
    said = " ".join(event.text for event in events if isinstance(event, Note))
    return frame.with_columns(AT.cast(pl.Datetime("us"))), said


@pytest.mark.parametrize(
    ("every", "n_days"), [("hour", 9), ("day", 60), ("week", 70), ("month", 182), ("quarter", 366)]
)
def test_lines_in_any_order_give_the_sums_made_by_hand(every, n_days):
    frame = lines(n_days)
    found, _ = combined(frame.sample(fraction=1, shuffle=True, seed=0), every)
    expected = by_hand(frame, SPANS[every])
    if every == "hour":  # An hour at either end may be taken for partial.
        expected = expected.filter(AT.is_between(found["at"].min(), found["at"].max()))
    assert found.rows() == expected.rows()


def test_a_mean_leaves_a_period_with_no_row_unknown():
    frame = lines(60).with_columns(share=SOLD % 2 + 1)
    found, _ = combined(frame, combine="mean", weight="share")
    mean = (SOLD * pl.col("share")).sum() / pl.sum("share")
    means = frame.group_by(AT.dt.truncate("1d"), "item").agg(mean).sort("at", "item")
    assert found["sold"].to_list() == pytest.approx(means["sold"].to_list())
    assert found["share"].sum() == frame["share"].sum()


def test_periods_covered_in_part_are_left_out_and_a_closed_weekend_is_not_a_part():
    found, said = combined(lines(200, datetime(2024, 1, 10)), "month")
    assert found["at"].dt.month().unique().to_list() == [2, 3, 4, 5, 6]
    assert "month from 2024-01-01" in said
    assert "month from 2024-07-01" in said
    found, said = combined(lines(70).filter(AT.dt.weekday() < 6), "week")
    assert (found["at"].n_unique(), "in part" in said) == (10, False)


def test_a_stray_date_adds_no_zeros():
    frame = lines(60)
    stray = frame.head(1).with_columns(AT.dt.offset_by("1y"))
    found, said = combined(pl.concat([frame, stray]))
    assert found.rows() == by_hand(frame).rows()
    assert f"line {len(frame) + 2} holds 2025-01-01" in said


@pytest.mark.parametrize("days_late", [[3], [9, 30, 70, 150, 190, 240]])
def test_a_few_sales_after_the_end_add_no_zeros(days_late):
    frame = lines(120)
    strays = [frame.tail(1).with_columns(AT + timedelta(days)) for days in days_late]
    found, said = combined(pl.concat([frame, *strays]))
    assert found.rows() == by_hand(frame).rows()
    assert f"Left out {len(strays)} row" in said


def test_other_columns_are_kept_averaged_or_left_out():
    weekday = AT.dt.strftime("%a")
    frame = lines(60).with_row_index("receipt")
    frame = frame.with_columns(price=SOLD * 2, aisle=ITEM.str.head(1), weekday=weekday)
    found, said = combined(frame, numeric=["price"])
    assert 'Left out "receipt", which varies within days' in said
    assert found.select((weekday == pl.col("weekday")).all()).item()
    assert (found["aisle"] == found["item"].str.head(1)).all()
    assert found["price"].null_count() == 0
    first_day = frame.filter(AT.dt.date() == date(2024, 1, 1), ITEM == "bread")
    assert found["price"][0] == pytest.approx(first_day["price"].mean())


def test_a_column_that_is_needed_may_not_vary():
    with pytest.raises(DataError, match='"till" is needed, but varies'):
        combined(lines(30).with_columns(till=SOLD % 2), categorical=["till"])


def test_spellings_of_one_item_add_up():
    frame = lines(60)
    typed = frame.with_columns(
        item=pl.when(SOLD == 1).then(ITEM.str.to_uppercase()).otherwise(ITEM)
    )
    found, _ = combined(typed)
    assert found.with_columns(ITEM.str.to_lowercase()).rows() == by_hand(frame).rows()


def test_late_rows_settle_the_order_of_day_and_month():
    frame = pl.concat([lines(40, seed=seed) for seed in range(4)]).sort("at")
    written = frame.with_columns(AT.dt.strftime("%d/%m/%Y"), sold=pl.format("{},50 €", SOLD))
    written.write_csv("european.csv", separator=";")
    found, _ = combined("european.csv")
    assert found.rows() == by_hand(frame.with_columns(SOLD + 0.5)).rows()


def test_a_bad_cell_is_named_or_skipped():
    frame = lines(30)
    bad = frame.with_columns(SOLD.cast(pl.String)).with_row_index()
    bad = bad.with_columns(sold=pl.when(index=300).then(pl.lit("4O")).otherwise(SOLD)).drop("index")
    with pytest.raises(DataError, match='line 302: "sold" needs a number but holds "4O"'):
        combined(bad)
    found, _ = combined(bad, on_error="skip")
    assert found["sold"].sum() == frame["sold"].sum() - frame["sold"][300]


def test_a_day_with_only_empty_targets_is_unknown():
    is_empty = AT.dt.date() == date(2024, 1, 9)
    found, said = combined(lines(30).with_columns(pl.when(~is_empty).then(SOLD)))
    assert found.filter(is_empty, ITEM == "bread")["sold"].to_list() == [None]
    assert 'with an empty "sold"' in said


def test_every_command_sees_the_rows_that_a_table_made_by_hand_has():
    frame = lines(126)
    is_later = datetime(2024, 1, 1) + timedelta(days=112) <= AT
    for name, rows in {"old": frame.filter(~is_later), "new": frame.filter(is_later)}.items():
        rows = rows.with_row_index("receipt")
        written = rows.with_columns(AT.dt.strftime("%d/%m/%Y %H:%M"), sold=pl.format("${}", SOLD))
        written.write_csv(f"{name}.csv")
        by_hand(rows).write_csv(f"{name}_sums.csv")
    settings = {**SERIES, "ahead": 7, "progress": silent}
    raw = peoplecli.train("raw", "old.csv", "sold", every="day", **settings)
    tidy = peoplecli.train("tidy", "old_sums.csv", "sold", **settings)
    assert peoplecli.forecast(raw).equals(peoplecli.forecast(tidy))

    def metrics(model, **options):
        return peoplecli.evaluate(model, progress=silent, **options).mae

    assert metrics(raw, data="new.csv") == metrics(tidy, data="new_sums.csv")
    assert metrics(raw, split="train") == metrics(tidy, split="train")
    tested = peoplecli.train(
        "tested", "old.csv", "sold", every="day", test="new.csv", progress=silent, **SERIES
    )
    assert tested.run.test_rows == len(pl.read_csv("new_sums.csv"))
    Path("again.csv").write_text(Path("old.csv").read_text())
    again = peoplecli.train("raw", "again.csv", progress=silent)
    assert peoplecli.forecast(again).equals(peoplecli.forecast(tidy))


def trained(frame):
    """A daily model, and its warnings."""
    events = []
    options = {"every": "day", "ahead": 7, "progress": events.append}
    model = peoplecli.train("m", frame, "sold", **options, **SERIES)
    return model, " ".join(note.text for note in events if isinstance(note, Note) and note.warning)


def test_rows_that_stop_early_are_named():
    bread = lines(140).filter(ITEM == "bread")
    rolls = lines(140, seed=1).filter(ITEM == "bread").with_columns(item=pl.lit("rolls"))
    _, warnings = trained(pl.concat([bread.filter(AT.dt.date() < date(2024, 5, 12)), rolls]))
    assert '"bread" had nothing in the' in warnings
    assert "days from 2024-05-12. That counts as 0" in warnings


def test_a_closed_sunday_is_forecast_as_closed_and_draws_no_remark():
    model, warnings = trained(lines(140).filter(AT.dt.weekday() < 7))
    assert "had nothing" not in warnings
    bread = peoplecli.forecast(model).filter(item="bread")
    assert bread.filter(AT.dt.weekday() == 7)["prediction"].item() < 0.1
    events = []
    peoplecli.Predictor(model).predict(
        {"at": "2024-05-22", "item": "bread"}, progress=events.append
    )
    assert not [event for event in events if isinstance(event, Note)]


def test_scoring_warns_where_rows_share_a_series_and_period():
    frame = lines(60)
    model = peoplecli.train("m", frame, "sold", every="day", ahead=7, progress=silent, **SERIES)

    def warns(*tables):
        said = peoplecli.score(model, list(tables), "out.csv", progress=silent).warnings
        return any('Each got the whole day\'s "sold"' in text for text in said)

    days = by_hand(frame)
    assert warns(frame)
    assert not warns(days)
    assert warns(days, days.tail(1).with_columns(AT + timedelta(hours=9)))
    new_items = days.head(1).join(pl.DataFrame({"new": ["tea", "jam"]}), how="cross")
    assert not warns(new_items.select("at", item="new"))
