"""Events, holidays and keys act on the series that they move."""

from datetime import date

import holidays
import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import peoplecli
from peoplecli.errors import UsageError
from tests.forecasting.panels import SALES, SERIES, SHOP, USUAL, LayerAlone, T, cut, miss, shops

DAY = pl.col("date").dt.date()
GERMAN = holidays.country_holidays("DE", years=range(2015, 2040), language="en_US")
IS_HOLIDAY = DAY.is_in(list(GERMAN))
IS_GOOD_FRIDAY = DAY.is_in(GERMAN.get_named("Good Friday"))


def scaled(frame, factor):
    return frame.with_columns(SALES * factor, USUAL * factor)


def forecast(history, rows, **options):
    return rows.with_columns(LayerAlone(history, **options).answers(rows))


def worst_miss(rows):
    return (rows["prediction"] / rows["usual"] - 1).abs().max()


IS_EVENT = T.is_in([11, 12, 65, 66, 116, 117, 171, 172])


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (IS_EVENT.cast(int), {}),
        (IS_EVENT.cast(int), {"increasing": ["event"]}),
        (pl.when(IS_EVENT).then(pl.lit("easter")), {}),
    ],
    ids=["a flag", "a flag with a direction", "a name or nothing"],
)
def test_an_event_lifts_only_the_series_that_it_lifted(column, options):
    frame = shops(180, "1w", 1e9).with_columns(event=column)
    history, ahead = cut(scaled(frame, 1 + 19 * (IS_EVENT & (SHOP == "s1"))), 12)
    assert worst_miss(forecast(history, ahead, **options)) < 0.1


def test_a_series_that_never_had_an_event_takes_the_effect_that_the_others_agree_on():
    event = IS_EVENT & ((SHOP != "s1") | (T > 168))
    history, ahead = cut(scaled(shops(180, "1w", 1e9), 1 + event).with_columns(event=event), 12)
    assert worst_miss(forecast(history, ahead)) < 0.1


def test_each_series_has_its_own_price_elasticity():
    frame = shops(120).with_columns(price=np.random.default_rng(1).lognormal(0, 0.2, 960))
    elasticity = pl.when(SHOP == "s1").then(-3).otherwise(-0.5)
    history, ahead = cut(scaled(frame, pl.col("price") ** elasticity), 12)
    found = forecast(history, ahead).filter(shop="s1")
    assert miss(found["prediction"], found["usual"]) < 0.05


@pytest.mark.parametrize(("every", "n_years"), [("1w", 5), ("1mo", 9)])
def test_a_holiday_that_moves_is_found_in_weeks_and_months(every, n_years):
    days = scaled(
        shops(365 * (n_years + 1), "1d", 1e9, 3), 1 + 20 * IS_GOOD_FRIDAY * (SHOP == "s1")
    )
    frame = days.group_by("shop", pl.col("date").dt.truncate(every)).agg(
        pl.sum("sales", "usual"), pl.min("t"), pl.len()
    )
    history, ahead = cut(frame.filter(pl.col("len") >= 7).drop("len"), 330)
    assert worst_miss(forecast(history, ahead, holidays="DE", ahead=12)) < 0.12


def test_the_hours_of_an_unseen_holiday_take_after_the_other_holidays():
    frame = scaled(shops(24 * 146, "1h", 24, 2), 1 - 0.7 * IS_HOLIDAY * (SHOP == "s1"))
    history, ahead = cut(frame, 24 * 4)
    found = forecast(history, ahead, holidays="de-by").filter(IS_HOLIDAY)
    assert miss(found["prediction"], found["usual"]) < 0.15


def test_a_model_knows_its_holidays_for_years_and_so_does_its_export():
    is_eve = DAY.dt.offset_by("1d").is_in(list(GERMAN))
    factor = pl.when(SHOP == "s1").then((1 + is_eve) * ~IS_HOLIDAY).otherwise(1)
    history = scaled(shops(760, "1d", 1e9, 2), factor).drop("t", "usual")
    model = peoplecli.train("m", history, "sales", holidays="DE", ahead=100, **SERIES)
    easter = [date(2030, 4, day) for day in (10, 18, 19)]
    rows = pl.DataFrame({"shop": ["s1"] * 3 + ["s0"] * 3, "date": easter * 2})
    exported = peoplecli.export_onnx(model)
    for source in (model, exported.path):
        found = peoplecli.predict(source, rows, progress=lambda _: None).values
        assert found == pytest.approx([20, 40, 0, 10, 10, 10], rel=0.15, abs=0.5)


@pytest.mark.parametrize(
    ("country", "message"), [("Germany", 'no country "Germany"'), ("US-ZZ", 'no region "ZZ" of US')]
)
def test_an_unknown_country_is_refused(country, message):
    with pytest.raises(UsageError, match=message):
        LayerAlone(cut(shops(), 12)[0], holidays=country)


def test_holidays_need_a_series_with_dates():
    history = cut(shops(), 12)[0]
    with pytest.raises(UsageError, match="is for forecasts"):
        peoplecli.train("m", history, "shop", split_time="date", holidays="DE")
    with pytest.raises(UsageError, match="needs dates"):
        LayerAlone(history.with_columns(pl.col("date").rank("dense")), holidays="DE")


@pytest.mark.parametrize("n_days", [365, 731])
def test_the_dip_at_the_end_of_a_year_is_no_new_level(n_days):
    factor = 1 - 0.4 * ((DAY.dt.month() == 12) & (DAY.dt.day() > 23))
    history, ahead = cut(scaled(shops(n_days + 90, "1d", 7, 2, noise=0.08), factor), 90)
    found = forecast(history, ahead)
    assert found["prediction"].sum() == pytest.approx(found["usual"].sum(), rel=0.03)


def test_a_wild_value_at_christmas_is_no_effect():
    history, ahead = cut(shops(1100, "1d", 7, 2), 300)
    history = history.with_columns(
        SALES * (1 + 1000 * (date(2015, 12, 28) == DAY) * (SHOP == "s1"))
    )
    assert worst_miss(forecast(history, ahead)) < 0.15


def test_a_new_series_takes_after_its_known_keys():
    size = 1 + SHOP.str.slice(1).cast(int)
    parts = [
        shops(season=season, n_shops=6).with_columns(item=pl.lit(item), level=level)
        for item, level, season in [("gum", 10, 12), ("tv", 1000, 1e9), ("hat", 100, 4)]
    ]
    frame = scaled(pl.concat(parts), pl.col("level") * size / USUAL.mean().over("shop", "item"))
    is_new = (SHOP == "s5") & (pl.col("item") == "gum")
    history, _ = cut(frame.filter(~is_new).drop("level"), 12)
    _, ahead = cut(frame.filter(is_new), 12)
    fitted = LayerAlone(history, series=["shop", "item"])
    known_shop = fitted.answers(ahead)["prediction"]
    new_shop = fitted.answers(ahead.with_columns(shop=pl.lit("new")))["prediction"]
    assert known_shop.mean() == pytest.approx(60, rel=0.2)
    assert new_shop.mean() == pytest.approx(30, rel=0.05)
    assert new_shop.max() > 1.5 * new_shop.min()


@pytest.mark.parametrize(("every", "n_periods", "n_ahead"), [("1mo", 60, 60), ("1w", 156, 104)])
def test_a_trend_and_its_range_go_on_past_the_trained_horizon(every, n_periods, n_ahead):
    frame = shops(n_periods + n_ahead, every, 1e9, 2, noise=0.02)
    history, ahead = cut(frame.with_columns(SALES + T / 2, USUAL + T / 2), n_ahead)
    found = forecast(history, ahead, ahead=3)
    assert worst_miss(found) < 0.06
    assert found["usual"].is_between(found["low"], found["high"]).mean() > 0.8


@pytest.mark.parametrize(("cap", "passes"), [(0.999, True), (1, False)])
def test_a_series_is_bounded_by_one_only_if_it_has_been_there(cap, passes):
    rising = 0.4 + T / (100 if passes else 90)
    frame = shops(n_shops=2).with_columns(sales=rising.clip(upper_bound=cap)).drop("t", "usual")
    model = peoplecli.train("m", frame, "sales", ahead=12, **SERIES)
    assert (peoplecli.forecast(model)["high"].max() > 1) == passes


def test_ranges_hold_on_hours_whose_level_wanders():
    shocks = np.random.default_rng(1).normal(0, 0.015, (548, 100))
    levels = np.exp(lfilter([1], [1, -0.99], shocks, axis=0)).ravel()
    history, ahead = cut(shops(548, "1h", 24, 100, noise=0.05).with_columns(SALES * levels), 48)
    found = LayerAlone(history).answers(ahead, 0.8)
    assert 0.77 < ahead["sales"].is_between(found["low"], found["high"]).mean() < 0.88


def counts(frame, rates, seed=0):
    frame = frame.with_columns(usual=rates)
    return frame.with_columns(sales=np.random.default_rng(seed).poisson(frame["usual"].to_numpy()))


@pytest.mark.parametrize(
    ("rate", "lift", "options"),
    [(0.05, 0, {}), (0.05, 0, {"holidays": "DE"}), (0.3, 2, {"holidays": "DE"}), (1.0, 2, {})],
)
def test_the_total_of_slow_items_is_unbiased(rate, lift, options):
    is_event = T % 45 < 3
    frame = counts(shops(930, "1d", n_shops=60), rate * (1 + lift * is_event))
    history, ahead = cut(frame.with_columns(event=is_event) if lift else frame, 200)
    found = forecast(history, ahead, ahead=200, task="regression", **options)
    assert found["prediction"].sum() == pytest.approx(found["usual"].sum(), rel=0.05)
    # Chance sales are neither a season nor a new level.
    assert miss(found["prediction"], found["usual"]) < 0.06 / rate**0.5 + 0.05


def test_a_large_lift_of_a_small_count_is_not_lost_in_its_noise():
    frame = shops(180, "1w").with_columns(event=IS_EVENT)
    rates = pl.when(SHOP == "s1").then(5 + 100 * IS_EVENT).otherwise(50)
    lifted = []
    for seed in range(4):
        history, ahead = cut(counts(frame, rates, seed), 12)
        found = forecast(history, ahead, ahead=12, task="regression").filter(IS_EVENT)
        assert worst_miss(found.filter(SHOP != "s1")) < 0.15
        lifted += found.filter(shop="s1")["prediction"].to_list()
    assert miss(lifted, 105) < 0.1
