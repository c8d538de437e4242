from datetime import datetime

import numpy as np
import polars as pl
import pytest
import torch

from peoplecli.learning.offsets.series.fit import fit_series
from peoplecli.schema.panel import Panel
from peoplecli.schema.periods import DAY, months
from tests.series.panels import cut, miss, read, shops

SALES, USUAL, T, SHOP = map(pl.col, ["sales", "usual", "t", "shop"])


def fit(history, **options):
    return fit_series(*read(history, **options), 0.2, None)


def offsets(history, ahead, **options):
    """The forecasts of the offset alone, and their likely errors."""
    schema, examples = read(history, **options)
    cells = ahead.with_columns(pl.col(pl.Datetime).dt.epoch("s"))
    cells = cells.with_columns(pl.col(c.name for c in schema.numbers).cast(pl.Float64))
    rows = schema.rows([c.encode(cells[c.name]) for c in schema.in_row_order], len(ahead))
    module = fit_series(schema, examples, 0.2, None)[0]
    shift, factor, widening = module(torch.tensor(rows.numbers), torch.tensor(rows.codes))
    return (shift + factor).numpy(), (factor * widening).numpy()


def forecast(history, ahead, **options):
    return offsets(history, ahead, **options)[0]


@pytest.mark.parametrize(
    ("every", "name", "season", "n_periods"),
    [
        ("1h", "hour", 24, 400),
        ("1d", "day", 7, 100),
        ("1w", "week", 52.18, 210),
        ("1mo", "month", 12, 60),
        ("3mo", "quarter", 4, 28),
        ("1y", "year", 1e9, 20),
    ],
)
def test_each_period_is_found_with_its_season(every, name, season, n_periods):
    history, ahead = cut(shops(n_periods, every, season), n_periods // 5)
    history = history.sample(fraction=0.85, shuffle=True, seed=0)
    assert Panel.of(*read(history)).period.name == name
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.03


def test_months_follow_the_calendar():
    days = np.arange(-800_000, 3_000_000, 3)
    expected = days.astype("M8[D]").astype("M8[M]").astype(int) + 12 * 1970
    assert (months(days * DAY) == expected).all()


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
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.04
    before = frame.filter(T < 12).with_columns(pl.col("date").dt.offset_by("-30y"))
    for rows in (frame.filter(T < 30), before):
        assert miss(forecast(history, rows), rows["usual"]) < 0.08


def test_a_short_series_borrows_the_season_and_an_ended_one_keeps_its_level():
    history, ahead = cut(shops(n_shops=16).filter((SHOP != "s3") | (T >= 45)), 12)
    history = history.filter((SHOP != "s4") | (pl.col("date") < datetime(2016, 6, 1)))
    values, errors = offsets(history, ahead)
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
    assert values[ahead["shop"] == "s0"].max() < 1e-3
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
    values, errors = offsets(history, ahead.with_columns(shop=2, item=2), **options)
    assert values.mean() == pytest.approx(ahead["usual"].mean(), rel=0.03)
    assert (errors / values).min() > 0.5


def test_missing_and_extreme_cells_score_and_stray_dates_do_not_end_the_history():
    history, ahead = cut(shops(), 12)
    strays = [datetime(1900, 1, 1), datetime(9999, 12, 31), None]
    history = pl.concat([history, history.head(3).with_columns(date=pl.Series(strays), sales=1e6)])
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.03
    dates = [None, 1e300, -1e300, np.inf, -np.inf, 0.0]
    values, errors = offsets(history, pl.DataFrame({"shop": ["s0"] * 5 + [None], "date": dates}))
    assert values[0] == pytest.approx(10, rel=0.05)
    assert ((values[:5] > 5) & (values[:5] < 15)).all()
    assert np.isfinite([values, errors]).all()


def test_a_promotion_at_the_end_does_not_pass_for_a_new_level():
    frame = shops().with_columns(promoted=np.random.default_rng(1).random(480) < 0.15)
    frame = frame.with_columns(promoted=(pl.col("promoted") | (T > 44)) & (T < 48))
    history, ahead = cut(frame.with_columns(SALES * (1 + pl.col("promoted"))), 12)
    assert miss(forecast(history, ahead), ahead["usual"]) < 0.06


def test_training_rows_get_offsets_from_earlier_periods_alone():
    frame = shops(season=1e9).with_columns(SALES * (1 + 9 * (T == 59)))
    _, (_, factor, weights) = fit(frame.drop("t", "usual"))
    last, first = (frame["t"].to_numpy() == t for t in (59, 0))
    assert (factor[last] < 1.3 * frame["usual"].to_numpy()[last]).all()
    assert not weights[first].any()


def test_likely_errors_grow_as_a_random_walk_does():
    steps = np.random.default_rng(1).normal(0, 0.03, (72, 40))
    frame = shops(72, season=1e9, n_shops=40, noise=0)
    history, ahead = cut(frame.with_columns(SALES * np.exp(steps.cumsum(0).ravel())), 12)
    values, errors = offsets(history, ahead)
    by_month = (errors / values).reshape(12, 40).mean(axis=1)
    assert by_month[[0, 11]] == pytest.approx(0.8 * 0.03 * np.sqrt([1, 12]), rel=0.3)


@pytest.mark.parametrize(("promise", "elasticity"), [({}, -2), ({"increasing": ["price"]}, 0)])
def test_a_price_acts_against_its_series_usual_one_unless_promised_not_to(promise, elasticity):
    change = np.random.default_rng(1).lognormal(0, 0.1, 480)
    usual_price = 3 ** SHOP.str.slice(1).cast(int)
    history, ahead = cut(shops().with_columns(SALES / change**2, price=usual_price * change), 12)
    usual, raised = (
        forecast(history, ahead.with_columns(price=usual_price * times), **promise)
        for times in (1, 1.1)
    )
    assert miss(usual, ahead["usual"]) < 0.1
    assert np.median(raised / usual) == pytest.approx(1.1**elasticity, abs=0.01)
