"""Totals that are whole or refused, and the ranges of totals of many series."""

import dataclasses

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import peoplecli
from peoplecli import ModelError, PeopleWarning
from peoplecli.forecasting.correlations import BacktestErrors
from tests.forecasting.panels import SALES, SERIES, SHOP, LayerAlone, cut, shops


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    history, _ = cut(shops(n_shops=3), 12)
    home = tmp_path_factory.mktemp("totals")
    return peoplecli.train("m", history, "sales", ahead=3, home=home, **SERIES)


def as_format_4(model, **fields):
    """The model without what format 5 added to its outlook, and with these fields of its card."""
    outlook = replace(model.card.outlook, has_repeats=None, is_sampled=False, total_series=[])
    return dataclasses.replace(model, card=replace(model.card, outlook=outlook, **fields))


def test_hours_add_up_to_days():
    history, _ = cut(shops(24 * 10 + 13, "1h", 24, n_shops=2), 1)
    model = peoplecli.train("m", history, "sales", ahead=36, **SERIES)
    hours = peoplecli.forecast(model)
    with pytest.warns(PeopleWarning, match='only a part of "2015-01-11"'):
        days = peoplecli.forecast(model, total_by="day")
    assert days["partial"].to_list() == [True, False]
    second_day = hours.filter(pl.col("date").dt.day() == 12)["prediction"]
    assert days["prediction"][1] == pytest.approx(second_day.sum(), 1e-5)


def test_an_earlier_model_of_several_rows_to_a_period_has_no_totals(model):
    assert len(peoplecli.forecast(as_format_4(model), total_by="date")) == 3
    crowded = as_format_4(model, training_rows=2 * model.card.training_rows)
    with pytest.warns(PeopleWarning, match="several rows in one month"):
        assert peoplecli.forecast(crowded).equals(peoplecli.forecast(model))
    with pytest.raises(ModelError, match="every"):
        peoplecli.forecast(crowded, total_by="date", progress=lambda _: None)


def test_an_earlier_model_that_passed_over_its_zeros_has_no_totals(model):
    warning = "An absent period counts as unknown, so forecasts are of the periods with a row."
    run = dataclasses.replace(model.run, warnings=[warning])
    gappy = dataclasses.replace(as_format_4(model), run=run)
    with pytest.raises(ModelError, match="passed over each month with no row"):
        peoplecli.forecast(gappy, total_by="shop", progress=lambda _: None)


def test_an_earlier_model_of_a_slow_seller_with_no_zeros_has_no_totals():
    history, _ = cut(shops(101, "1d", 7, n_shops=3), 1)
    counts = np.random.default_rng(0).poisson(np.tile([0.3, 20, 20], 100))
    history = history.with_columns(sales=counts).filter(SALES > 0)
    model = peoplecli.train("m", history, "sales", ahead=7, task="regression", **SERIES)
    # Format 4 stored the last values that had a row, and counted only those rows.
    extras = model.extras | {"history_last_season": model.extras["history_last_season"].clip(1)}
    earlier = dataclasses.replace(as_format_4(model, training_rows=len(history)), extras=extras)
    with pytest.raises(ModelError, match="passed over each day with no row"):
        peoplecli.forecast(earlier, total_by="shop", progress=lambda _: None)


def test_a_series_that_is_the_sum_of_the_others_is_left_out_of_totals():
    history, _ = cut(shops(n_shops=3), 12)
    total = history.group_by("date").agg(SALES.sum(), shop=pl.lit("All"))
    history = pl.concat([history, total], how="diagonal")
    model = peoplecli.train("m", history, "sales", ahead=1, **SERIES)
    parts = peoplecli.forecast(model).filter(SHOP != "All")
    for saved in (model, as_format_4(model)):
        events = []
        totals = peoplecli.forecast(saved, total_by="date", progress=events.append)
        assert totals["prediction"][0] == pytest.approx(parts["prediction"].sum(), 1e-5)
        assert 'leave out "All"' in events[0].text
    planned = peoplecli.forecast(model, data=parts, total_by="date", progress=lambda _: None)
    assert planned.equals(totals)


def test_several_rows_to_a_period_are_not_forecast():
    history, _ = cut(pl.concat([shops(seed=seed) for seed in range(3)]), 12)
    model = peoplecli.train("m", history, "sales", **SERIES)
    with pytest.raises(ModelError, match="every"):
        peoplecli.forecast(model)


@pytest.mark.parametrize("earlier", [False, True])
def test_sampled_series_have_totals_only_of_their_own(earlier):
    history, _ = cut(shops(25, n_shops=30), 1)
    model = peoplecli.train("m", history, "sales", ahead=3, sample=240, **SERIES)
    model = as_format_4(model) if earlier else model
    with pytest.warns(PeopleWarning, match="a sample"):
        assert 1 < len(peoplecli.forecast(model, total_by="shop")) < 30
    with pytest.raises(ModelError, match="would not be the whole"):
        peoplecli.forecast(model, total_by="year", progress=lambda _: None)


def test_a_model_that_did_not_learn_its_test_rows_says_where_it_starts(model):
    history, ahead = cut(shops(n_shops=3), 12)
    for options in ({"test": ahead}, {"refit": False, "ahead": 3}):
        tested = peoplecli.train("m", history, "sales", **options, **SERIES)
        events = []
        start = peoplecli.forecast(tested, progress=events.append)["date"][0]
        assert f"its forecast starts at {start}" in events[0].text
    events = []
    peoplecli.forecast(model, progress=events.append)
    assert not events


@pytest.mark.parametrize("correlation", [0, 0.02, 0.3])
def test_a_total_of_a_thousand_series_is_as_uncertain_as_in_the_backtest(correlation):
    random = np.random.default_rng(0)
    shape = (20, 1000, 12)
    scores = (1 - correlation) ** 0.5 * random.normal(size=shape)
    scores += correlation**0.5 * random.normal(size=(20, 1, 12))
    ones = np.ones(shape)
    found = BacktestErrors(scores, ones, scores, ones, 1).correlations(ones[0], [])
    variance = found.deviation**2 * (1 + 999 * found.over_series[0][0])
    assert variance == pytest.approx(1 + 999 * correlation, rel=0.25)


def test_items_that_wake_after_a_lull_get_the_spreads_of_their_like():
    history, future = cut(shops(41, n_shops=60), 1)
    counts = 2 * np.random.default_rng(0).poisson(1, (40, 60))
    counts[1:18, ::4] = 0
    layer = LayerAlone(history.with_columns(sales=counts.ravel()), ahead=6, task="regression")
    spreads = layer.outputs(future)[:, 1]
    assert spreads[::4].mean() < 1.35 * spreads[1::4].mean()
