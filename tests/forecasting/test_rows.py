"""What a repeated row, a gap, a stray date and a total mean in a table of series."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import peoplecli
from peoplecli import DataError, Note
from peoplecli.events import silent
from peoplecli.forecasting import panel
from peoplecli.forecasting.spacing import Spacing
from tests.forecasting.panels import SALES, SERIES, SHOP, T, read, shops

DATE = pl.col("date")


def train(frame, **settings):
    """The model, and all that training said."""
    events = []
    frame.drop("t", "usual", strict=False).write_csv("t.csv", datetime_format="%F")
    model = peoplecli.train("m", "t.csv", "sales", progress=events.append, **SERIES | settings)
    return model, " ".join(event.text for event in events if isinstance(event, Note))


def n_zeros(frame, **settings):
    _, examples = read(frame.drop("t", "usual"), **settings)
    return int((examples.targets == 0).sum())


def days(values):
    frame = shops(len(values), "1d", n_shops=1).with_columns(sales=values)
    return frame.filter(SALES != 0)


RANDOM = np.random.default_rng(0)
SOME = RANDOM.random(300) < 0.3


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.poisson(0.1, 300),
        RANDOM.poisson(3, 300),
        RANDOM.poisson(0.5, 300) * 4.99,
        RANDOM.gamma(3, 10, 300) * SOME,
    ],
)
def test_a_gap_is_zero_among_small_counts_and_scattered_amounts(values):
    values = np.trim_zeros(values)
    assert n_zeros(days(values)) == (values == 0).sum()


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.poisson(40, 300) * ~SOME,
        RANDOM.normal(100, 3, 300) * SOME,
        RANDOM.normal(0, 10, 300) * SOME,
        RANDOM.gamma(3, 10, 300) * (np.arange(300) // 100 != 1),
        np.where(np.arange(300) == 50, 0, 500 + 20 * (np.arange(300) > 200)),
    ],
)
def test_any_other_gap_is_unknown(values):
    assert n_zeros(days(values)) == 0


def test_a_rare_item_at_one_price_has_zeros_if_the_other_slow_items_do():
    random = np.random.default_rng(0)
    slow = days(random.gamma(3, 10, 300) * SOME)
    rare = days(random.normal(50, 2, 300) * (random.random(300) < 0.05))
    both = pl.concat([slow, rare.with_columns(shop=pl.lit("rare"))])
    assert n_zeros(both) > n_zeros(slow) + 200


def test_a_table_that_lists_its_zeros_has_no_others():
    frame = shops(300, "1d", n_shops=1).with_columns(sales=RANDOM.poisson(1, 300)).filter(~SOME)
    assert n_zeros(frame) == (frame["sales"] == 0).sum()


def test_an_empty_target_is_unknown():
    amounts = np.where(SOME, RANDOM.gamma(3, 10, 300), np.nan)
    model, _ = train(days(amounts), holdout=0)
    assert model.run.rows == SOME.sum()


def test_a_season_that_is_shut_each_year_is_zero_and_one_outage_is_not():
    frame = shops(48, n_shops=2)
    assert n_zeros(frame.filter(~DATE.dt.month().is_in([7, 8]))) == 2 * 8
    assert n_zeros(frame.filter(~T.is_in([18, 19]))) == 0
    open_days = shops(3 * 365, "1d", n_shops=1).filter(DATE.dt.month().is_between(5, 9))
    assert n_zeros(open_days) == 213 + 212


def test_zeros_count_in_the_forecast_and_when_the_rows_are_read_again():
    sold = np.random.default_rng(0).poisson(np.tile([20, 0.2], 200))
    frame = shops(200, "1d", n_shops=2).with_columns(sales=sold).filter(SALES > 0)
    model, said = train(frame, ahead=28)
    assert "is taken to be 0 in" in said
    slow = peoplecli.forecast(model).filter(SHOP == "s1")["prediction"]
    assert slow.mean() == pytest.approx(0.2, abs=0.08)
    for split, n_rows in {"test": 2 * 28, "train": model.run.rows}.items():
        assert peoplecli.evaluate(model, split=split, by=["shop"], progress=silent).rows == n_rows


@pytest.mark.parametrize(
    ("step", "n_series", "slip"),
    [(30, 4, 60), (30, 1, 360), (1, 1, 30), (1, 3, -9000), (7, 1, 1e6)],
)
def test_a_date_far_from_the_others_is_a_stray(step, n_series, slip):
    times = np.arange(50.0).repeat(n_series) * step
    row = len(times) - 1 if slip > 0 else 0
    times[row] += slip
    assert Spacing.of(times, is_date=False).strays.tolist() == [row]


@pytest.mark.parametrize(
    "times",
    [
        np.r_[0:100, 110:113],
        np.r_[0:150, 365:515, 730],
        np.random.default_rng(0).exponential(size=300).cumsum(),
    ],
)
def test_a_pause_makes_no_strays(times):
    assert not len(Spacing.of(times.astype(float), is_date=False).strays)


def test_a_stray_and_a_restated_month_are_named_and_move_nothing():
    frame = shops(48, n_shops=1).drop("shop")
    stray = frame.tail(1).with_columns(date=datetime(2019, 12, 1))
    restated = frame.filter(T == 30).with_columns(SALES * 1.01)
    model, said = train(pl.concat([frame, stray, restated]), series=[], ahead=3)
    assert "line 50 holds 2019-12-01" in said
    assert "line 32 holds 2017-07-01" in said
    assert str(peoplecli.forecast(model)["date"][0]) == "2019-01-01"
    assert peoplecli.evaluate(model, split="train", progress=silent).rows == 48


def test_sales_listed_one_by_one_are_scored_but_never_forecast():
    frame = pl.concat([shops(40, "1d", n_shops=2, seed=seed) for seed in range(3)])
    units = frame.with_columns(sales=T % 3 + 1)
    for lines, series in ((frame, ["shop"]), (frame, []), (units, [])):
        with pytest.raises(DataError, match="not one to each day") as refusal:
            train(lines, ahead=7, series=series)
        assert "every" in refusal.value.hint
    model, _ = train(frame)
    assert model.card.outlook.has_repeats
    assert len(peoplecli.predict(model, frame.head(3), progress=silent).values) == 3


def test_a_large_and_nearly_empty_grid_is_refused():
    first = shops(3, "1d", n_shops=4000)
    with pytest.raises(DataError, match="past the limit of 10,000,000"):
        read(first.with_columns(DATE + pl.duration(days=pl.int_range(pl.len()) % 4000)))


def find_totals(values, codes, named=()):
    return panel.find_totals(values, codes, np.isin(np.arange(len(values)), named))


def test_totals_are_found_within_each_key_and_lookalikes_are_not():
    parts = np.random.default_rng(0).normal(100, 3, (2, 3, 24)) * np.array([1, 2, 3])[:, None]
    assert not find_totals(parts[0], [np.arange(3)]).any()  # The third is about the other two.
    table = np.concatenate([parts, parts.sum(axis=0, keepdims=True)])
    table = np.concatenate([table, table.sum(axis=1, keepdims=True).round()], axis=1)
    shop, item = np.indices((3, 4)).reshape(2, -1)
    assert (find_totals(table.reshape(12, 24), [shop, item]) == (shop == 2) | (item == 3)).all()


def test_subtotals_are_found_among_the_shops():
    shop = np.random.default_rng(0).gamma(20, 5, (5, 24))
    table = np.vstack([shop, shop[:2].sum(axis=0), shop[2:].sum(axis=0), shop.sum(axis=0)])
    assert np.flatnonzero(find_totals(table.round(1), [np.arange(8)])).tolist() == [5, 6, 7]


@pytest.mark.parametrize("has_country", [False, True])
@pytest.mark.parametrize("n_items", [1, 4])
def test_regions_are_found_among_more_shops_than_periods(has_country, n_items):
    random = np.random.default_rng(0)
    season = 1 + 0.3 * np.sin(np.arange(24) / 2)
    shop = random.poisson(random.gamma(2, 100, (40, n_items, 1)) * season).astype(float)
    sums = np.add.reduceat(shop, [0, 4, 15, 30])
    if has_country:
        sums = np.vstack([sums, shop.sum(axis=0, keepdims=True)])
    table = np.vstack([shop, sums])
    codes = list(np.indices(table.shape[:2]).reshape(2, -1))
    assert (find_totals(table.reshape(-1, 24), codes) == (codes[0] >= 40)).all()


def test_a_total_may_be_recent_and_if_named_so_may_count_unlisted_shops():
    shop = np.random.default_rng(0).normal(100, 3, (3, 48))
    codes = [np.arange(4)]
    recent = np.vstack([shop, np.where(np.arange(48) < 40, np.nan, shop.sum(axis=0))])
    assert find_totals(recent, codes)[3]
    larger = np.vstack([shop, shop.sum(axis=0) + 12])
    assert not find_totals(larger, codes).any()
    assert find_totals(larger, codes, named=[3])[3]
    assert not find_totals(np.vstack([shop, shop[0] + 50]), codes, named=[3]).any()


def test_a_total_is_stored_and_training_describes_the_whole_table():
    frame = shops(48, n_shops=3).filter((SHOP != "s2") | (T > 45)).select("shop", "date", "sales")
    total = frame.group_by("date").agg(SALES.sum()).select(pl.lit("All").alias("shop"), DATE, SALES)
    model, said = train(pl.concat([frame, total]), ahead=3)
    assert len(model.card.outlook.total_series) == 1
    assert 'leave out "All"' in said
    assert "Forecasting 4 series" in said


def test_a_trend_is_no_leak():
    _, said = train(shops(48, n_shops=1).with_columns(sales=100.5 + 5 * T), ahead=6)
    assert "leak" not in said


def test_a_sample_of_the_series_is_recorded():
    model, _ = train(shops(24, n_shops=20), sample=200, ahead=3)
    assert model.card.outlook.is_sampled


def test_many_wide_keys_name_their_own_series():
    frame = shops(8, n_shops=1500)
    names = list("abcdef")
    frame = frame.with_columns((SHOP + name).alias(name) for name in names).drop("shop")
    model, said = train(frame, series=names, holdout=0)
    found = peoplecli.forecast(model, ahead=1)
    assert sorted(found.select(names).rows()) == sorted(frame.select(names).unique().rows())
    assert "parity" not in said
