import re
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

from peoplecli.config import Config
from peoplecli.forecasting.forecaster import Forecaster
from peoplecli.forecasting.panel import Panel
from tests.forecasting.panels import (
    SALES,
    SERIES,
    SHOP,
    USUAL,
    LayerAlone,
    T,
    cut,
    miss,
    read,
    shops,
    wandering,
)


def forecast_and_spread(history, ahead, **options):
    return LayerAlone(history, **options).outputs(ahead).T


def forecast(history, ahead, **options):
    return forecast_and_spread(history, ahead, **options)[0]


@pytest.mark.parametrize(
    ("every", "name", "season", "n_periods"),
    [
        ("1h", "hour", 24, 400),
        ("1d", "day", 7, 100),
        ("1w", "week", 52.18, 210),
        ("2w", "fortnight", 26.09, 105),
        ("1mo", "month", 12, 60),
        ("3mo", "quarter", 4, 28),
        ("1y", "year", 1e9, 20),
    ],
)
def test_each_period_is_found_with_its_season(every, name, season, n_periods):
    history, ahead = cut(shops(n_periods, every, season), n_periods // 5)
    history = history.sample(fraction=0.85, shuffle=True, seed=0)
    assert read(history)[0].frequency.name == name
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.03


@pytest.mark.parametrize("every", ["1d", "1mo"])
def test_local_midnights_keep_their_period_when_the_clocks_change(every):
    frame = shops(120, every).with_columns(pl.col("date").dt.replace_time_zone("Europe/London"))
    assert (Panel.of(*read(frame.drop("t", "usual"))).periods == frame["t"].to_numpy()).all()


def test_any_day_of_a_month_scores_as_that_month():
    history, ahead = cut(shops().with_columns(pl.col("date").dt.month_end()), 12)
    firsts = ahead.with_columns(pl.col("date").dt.month_start())
    assert (forecast(history, firsts) == forecast(history, ahead)).all()


@pytest.mark.parametrize("season", [7, 12, 1e9])
def test_a_plain_number_serves_as_the_time(season):
    history, ahead = cut(shops(season=season).with_columns(date=2_000 + T / 10), 12)
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.03


@pytest.mark.slow
def test_daily_rows_have_a_weekly_and_a_yearly_season():
    eve = (pl.col("date").dt.month() == 12) & (pl.col("date").dt.day() == 24)
    factor = (1 + 0.5 * (pl.col("date").dt.weekday() == 6)) * (1 + eve)
    frame = shops(4 * 365, "1d", 365.25).with_columns(SALES * factor, USUAL * factor)
    history, ahead = cut(frame, 365)
    ahead = ahead.with_columns(forecast=forecast(history, ahead))
    for rows in (ahead, ahead.filter(eve)):
        assert miss(rows["forecast"], rows["usual"]) < 0.05


def test_the_level_is_the_latest_and_earlier_dates_get_their_own():
    factor = 1 + (T >= 40)
    frame = shops().with_columns(SALES * factor, USUAL * factor)
    history, ahead = cut(frame, 12)
    fitted = LayerAlone(history)
    assert miss(fitted.outputs(ahead)[:, 0], ahead["usual"]) < 0.06
    before = frame.filter(T < 12).with_columns(pl.col("date").dt.offset_by("-30y"))
    for rows in (frame.filter(T < 30), before):
        assert miss(fitted.outputs(rows)[:, 0], rows["usual"]) < 0.08


def test_a_short_series_borrows_the_season_and_an_ended_one_keeps_its_level():
    history, ahead = cut(shops(n_shops=16).filter((SHOP != "s3") | (T >= 45)), 12)
    history = history.filter((SHOP != "s4") | (pl.col("date") < datetime(2016, 6, 1)))
    values, errors = forecast_and_spread(history, ahead)
    ahead = ahead.with_columns(forecast=values, error=errors / values)
    late, ended, whole = (ahead.filter(shop=name) for name in ("s3", "s4", "s12"))
    assert miss(late["forecast"], late["usual"]) < 0.08
    assert miss(ended["forecast"], ended["usual"]) < 0.08
    assert ended["error"].mean() > 1.2 * whole["error"].mean()


@pytest.mark.parametrize("n_periods", [1, 2, 5])
def test_a_history_too_short_for_a_season_gives_the_level(n_periods):
    history, ahead = cut(shops(n_periods + 3, season=1e9), 3)
    if n_periods == 1:  # One series has a second date, or the column would be constant.
        history = pl.concat([history, ahead.head(1).select(history.columns)])
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.05


def test_noise_does_not_pass_for_a_season():
    history, ahead = cut(shops(36, season=1e9, n_shops=40, noise=0.25), 12)
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.08


def test_rows_of_one_period_are_averaged_by_their_weights():
    history, ahead = cut(shops(), 12)
    parts = [history.with_columns(SALES * factor, w=w) for factor, w in [(0.5, 2), (2, 1), (9, 0)]]
    assert miss(forecast(pl.concat(parts), ahead, weight="w"), ahead["usual"]) < 0.03


def test_the_level_is_a_rate_under_an_exposure():
    hours = np.random.default_rng(1).uniform(1, 10, 480)
    history, ahead = cut(shops().with_columns(SALES * hours, hours=hours), 12)
    assert miss(forecast(history, ahead, exposure="hours"), ahead["usual"]) < 0.03


def test_intermittent_and_all_zero_series_keep_their_means():
    frame = shops(n_shops=40).with_columns(usual=0.3 * (SHOP != "s0"))
    frame = frame.with_columns(sales=np.random.default_rng(1).poisson(frame["usual"].to_numpy()))
    history, ahead = cut(frame, 12)
    values = forecast(history, ahead)
    assert values.min() >= 0
    assert values[ahead["shop"] == "s0"].max() < 0.01
    assert np.abs(values - ahead["usual"].to_numpy()).mean() < 0.13


@pytest.mark.parametrize("below", [1, 5])
def test_series_may_cross_zero_or_stay_under_it(below):
    drop = below * USUAL.mean().over("shop")
    history, ahead = cut(shops().with_columns(SALES - drop, drop=drop), 12)
    values = forecast(history.drop("drop"), ahead) + ahead["drop"]
    assert miss(values, ahead["usual"]) < 0.04


def test_a_compound_key_names_each_pair_and_a_new_pair_is_pooled():
    number = SHOP.str.slice(1).cast(int)
    history, ahead = cut(shops().with_columns(shop=number // 3, item=number % 3), 12)
    options = {"series": ["shop", "item"]}
    assert miss(forecast(history, ahead, **options), ahead["usual"]) < 0.03
    values, errors = forecast_and_spread(history, ahead.with_columns(shop=7, item=7), **options)
    assert values.mean() == pytest.approx(ahead["usual"].mean(), rel=0.03)
    assert (errors / values).min() > 0.5


def test_missing_and_extreme_cells_score_and_stray_dates_do_not_end_the_history():
    history, ahead = cut(shops(), 12)
    strays = [datetime(1900, 1, 1), datetime(9999, 12, 31), None]
    history = pl.concat([history, history.head(3).with_columns(date=pl.Series(strays), sales=1e6)])
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.03
    dates = [None, 1e300, -1e300, np.inf, -np.inf, 0.0]
    values, errors = forecast_and_spread(
        history, pl.DataFrame({"shop": ["s0"] * 5 + [None], "date": dates})
    )
    assert values[0] == pytest.approx(10, rel=0.05)
    assert ((values[:5] > 5) & (values[:5] < 15)).all()
    assert np.isfinite([values, errors]).all()


def test_a_promotion_at_the_end_does_not_pass_for_a_new_level():
    frame = shops().with_columns(promoted=np.random.default_rng(1).random(480) < 0.15)
    frame = frame.with_columns(promoted=(pl.col("promoted") | (T > 44)) & (T < 48))
    history, ahead = cut(frame.with_columns(SALES * (1 + pl.col("promoted"))), 12)
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.06


def test_a_random_walk_gets_its_last_value_and_a_growing_spread():
    history, ahead = cut(wandering(40, 0.03, season=1e9, noise=0), 12)
    values, errors = forecast_and_spread(history, ahead)
    last = history.tail(40)["sales"].to_numpy()
    assert miss(values, ahead["sales"]) < 1.03 * miss(np.tile(last, 12), ahead["sales"])
    by_month = (errors / values).reshape(12, 40).mean(axis=1)
    assert by_month[[0, 11]] == pytest.approx(0.8 * 0.03 * np.sqrt([1, 12]), rel=0.4)


@pytest.mark.parametrize(("promise", "elasticity"), [({}, -2), ({"increasing": ["price"]}, 0)])
def test_a_price_acts_against_its_series_usual_one_unless_promised_not_to(promise, elasticity):
    change = np.random.default_rng(1).lognormal(0, 0.1, 480)
    usual_price = 3 ** SHOP.str.slice(1).cast(int)
    history, ahead = cut(shops().with_columns(SALES / change**2, price=usual_price * change), 12)
    fitted = LayerAlone(history, **promise)
    usual, raised = (
        fitted.outputs(ahead.with_columns(price=usual_price * times))[:, 0] for times in (1, 1.1)
    )
    assert miss(usual, ahead["usual"]) < 0.1
    assert np.median(raised / usual) == pytest.approx(1.1**elasticity, abs=0.01)


@pytest.mark.parametrize(("every", "season", "slope"), [("1y", 1e9, 0.05), ("1mo", 12, -0.01)])
def test_a_steady_trend_goes_on_and_ends_far_ahead(every, season, slope):
    factor = 1 + slope * T
    frame = shops(46, every, season, noise=0.01).with_columns(SALES * factor, USUAL * factor)
    history, ahead = cut(frame, 6)
    fitted = LayerAlone(history)
    assert miss(fitted.outputs(ahead)[:, 0], ahead["usual"]) < 0.02
    far, farther = (
        fitted.outputs(ahead.with_columns(pl.col("date").dt.offset_by(years)))
        for years in ("900y", "1000y")
    )
    assert (far[:, 0] == farther[:, 0]).all()
    assert (far[:, 1] >= fitted.outputs(ahead)[:, 1]).all()


def test_each_hour_keeps_its_own_course():
    factor = 1 + T / 400 * (T % 24 < 6)
    frame = shops(400, "1h", 24, noise=0.001).with_columns(SALES * factor, USUAL * factor)
    history, ahead = cut(frame, 48)
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.01


def test_series_that_end_apart_are_each_forecast_from_their_own_end():
    factor = 1 + 0.05 * T
    frame = shops(40, "1y", 1e9, noise=0.01).with_columns(SALES * factor, USUAL * factor)
    end = 36 - 2 * SHOP.str.slice(1).cast(int)
    ahead = frame.filter(T.is_between(end, end + 3))
    history = frame.filter(end > T).drop("t", "usual")
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.02


@pytest.fixture(scope="module")
def plain():
    """A history, the year after it, and that year's forecast with its 90% range."""
    history, ahead = cut(wandering(20, 0.01), 12)
    return history, ahead, LayerAlone(history).answers(ahead)


LAST = pl.col("date") == pl.col("date").max()


@pytest.mark.parametrize("where", [LAST, LAST & (SHOP == "s1")], ids=["all", "one"])
def test_an_unfinished_last_month_moves_little_and_is_named(plain, where):
    history, ahead, before = plain
    fitted = LayerAlone(history.with_columns(SALES * (1 - 0.5 * where)))
    assert np.abs(fitted.answers(ahead)["prediction"] / before["prediction"] - 1).max() < 0.05
    (note,) = fitted.notes
    assert note.warning
    assert "for 2019-12-01, is far from its usual course" in note.text


def test_a_change_that_has_lasted_is_followed_with_no_warning(plain):
    history, ahead, before = plain
    fitted = LayerAlone(
        history.with_columns(SALES * (1 - 0.5 * (pl.col("date") > date(2019, 8, 1))))
    )
    assert miss(fitted.answers(ahead)["prediction"], before["prediction"] / 2) < 0.1
    assert not fitted.notes


@pytest.mark.parametrize(
    "factor",
    [
        1 + 1e4 * (pl.col("date") == date(2018, 3, 1)),
        pl.col("date") > date(2019, 6, 1),
        1 + 30 * (pl.col("date") > date(2019, 6, 1)),
    ],
    ids=["a wild value", "zeros until it opens", "a leap"],
)
def test_one_bad_series_leaves_the_others_alone(plain, factor):
    history, ahead, before = plain
    spoilt = history.with_columns(SALES * pl.when(SHOP == "s1").then(factor).otherwise(1))
    after = LayerAlone(spoilt).answers(ahead)
    before, after = (each.filter(ahead["shop"] != "s1") for each in (before, after))
    assert np.abs(after["prediction"] / before["prediction"] - 1).max() < 0.025
    assert miss(after["high"] - after["low"], before["high"] - before["low"]) < 0.1


def test_a_shop_with_zeros_until_it_opens_is_forecast_from_its_opening(plain):
    history, ahead, before = plain
    is_open = (SHOP != "s3") | (pl.col("date") > date(2019, 9, 1))
    after = LayerAlone(history.with_columns(SALES * is_open)).answers(ahead)
    own = ahead["shop"] == "s3"
    assert miss(after["prediction"].filter(own), before["prediction"].filter(own)) < 0.1


@pytest.mark.parametrize("start", [45, 46, 47])
def test_a_series_of_a_few_months_is_its_level_times_the_shared_season(start):
    frame = shops(n_shops=80).filter(SHOP.is_in([f"s{at}" for at in range(0, 80, 8)]))
    history, ahead = cut(frame.filter((SHOP != "s0") | (start <= T)), 12)
    ahead = ahead.filter(shop="s0")
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.06


def test_ranges_narrow_as_far_as_the_learners_beat_the_regression():
    schema, examples = read(cut(shops(), 12)[0])
    fitted = Forecaster.fit(schema, examples, Config(target="sales", **SERIES))
    exact = (examples.targets / fitted.factor)[:, None]
    narrowed = fitted.with_network_errors(np.arange(len(examples)), exact)
    assert (narrowed.layer.tables.spreads < 0.6 * fitted.layer.tables.spreads).all()


def test_absent_days_with_no_zero_get_a_warning():
    frame = shops(100, "1d", 7).drop("t", "usual").sample(fraction=0.3, seed=0)
    (note,) = LayerAlone(frame).notes
    assert re.match(r'\d\d% of the periods .* have no row, and "sales" is never 0', note.text)
    assert "add a row" in note.text


def test_the_ranges_of_sparse_counts_are_whole_skewed_and_start_at_zero():
    frame = shops(n_shops=200)
    means = 0.1 * 2.0 ** (np.arange(len(frame)) % 4)
    frame = frame.with_columns(usual=means, sales=np.random.default_rng(1).poisson(means))
    history, ahead = cut(frame, 12)
    fitted = LayerAlone(history)
    narrow, wide = (fitted.answers(ahead, each).with_columns(ahead) for each in (0.01, 0.9))
    assert (narrow.filter(USUAL < 0.3)["high"] == 0).mean() > 0.95
    assert (wide["low"] == 0).mean() > 0.99
    assert (wide["high"] % 1 == 0).all()
    assert 0.92 < (wide["sales"] <= wide["high"]).mean() < 0.995


def test_ranges_are_equal_tailed_for_a_skewed_amount_and_never_cross():
    frame = shops(n_shops=100, noise=0)
    frame = frame.with_columns(SALES * np.random.default_rng(1).lognormal(0, 0.5, len(frame)))
    history, ahead = cut(frame, 12)
    fitted = LayerAlone(history)
    ranges = [fitted.answers(ahead, each) for each in (0.02, 0.5, 0.8, 0.99, 0.999999)]
    ends = [each["low"] for each in ranges[::-1]] + [each["high"] for each in ranges]
    assert (np.diff(ends, axis=0) >= 0).all()
    shares = [(ahead["sales"] < end).mean() for end in ends[2:-2]]
    assert shares == pytest.approx([0.1, 0.25, 0.49, 0.51, 0.75, 0.9], abs=0.05)


def test_a_range_is_for_one_row_where_a_period_has_many():
    frame = pl.concat(shops(noise=0.1, seed=seed) for seed in range(6))
    history, ahead = cut(frame, 12)
    found = LayerAlone(history).answers(ahead)
    assert 0.85 < ahead["sales"].is_between(found["low"], found["high"]).mean() < 0.96
