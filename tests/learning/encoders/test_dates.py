from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl
import pytest
import torch

import peoplecli
from peoplecli.learning.encoders.base import Raw
from tests.learning import learnt
from tests.support import ROOT

Learnt = partial(learnt.Learnt, teachers=False)
DAY = 86_400
MONDAY = np.datetime64("2021-01-04T00:00:00", "ms")


def table(days, effect, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.3, (2, len(days)))
    moments = MONDAY + (days * DAY).astype(int) * np.timedelta64(1, "s")
    return pl.DataFrame({"when": moments, "x": noise[0], "y": effect + noise.sum(axis=0)})


def past_and_future(n_days, n_later, n_rows=1_500):
    random = np.random.default_rng(1)
    return np.append(random.uniform(0, n_days, n_rows), n_days + random.uniform(3, n_later, n_rows))


@pytest.mark.parametrize("network", ["linear", "ensemble"])
def test_hour_weekday_and_season_carry_over_to_later_years(network):
    days = past_and_future(3 * 365, 365)
    effect = np.sin(2 * np.pi * days) + 2 * (days % 7 >= 5) + np.cos(2 * np.pi * days / 365.25)
    assert Learnt(table(days, effect), network=network, epochs=12).loss < 0.45


def test_a_model_of_format_3_still_reads_offsets_in_utc():
    folder = ROOT / "tests/fixtures/format3"
    scored = pl.read_csv(folder / "calls.scored.tsv", separator="\t")
    predictor = peoplecli.Predictor("calls", home=folder, engine="torch")
    records = [*scored.to_dicts(), {"at": datetime.fromisoformat(scored["at"][0])}]
    expected = scored["prediction"].to_list()
    assert predictor.predict(scored).values == pytest.approx(expected)
    alone = [predictor.predict(record).values[0] for record in records]
    assert alone == pytest.approx([*expected, expected[0]])


def test_a_surge_is_used_in_its_time_and_not_after_it():
    days = past_and_future(180, 180)
    frame = table(days, 2.0 * ((days > 140) & (days < 180)))
    model = Learnt(frame, epochs=12)
    inside = model.engine.outputs(model.training.rows)[:, 0] - model.training.targets
    assert model.loss < 1.25 * np.hypot(model.training.targets.mean(), 0.3)
    assert abs(model.outputs[:, 0].mean() - model.training.targets.mean()) < 0.2
    assert inside.std() < 0.6


def test_a_trend_does_not_pass_for_a_season():
    days = past_and_future(730, 365, n_rows=2_000)
    model = Learnt(table(days, days / 365), epochs=15)
    later, predicted = days[2_000:], model.outputs[:, 0]
    assert abs(predicted[later > 940].mean() - predicted[later < 880].mean()) < 0.25


def test_a_placeholder_does_not_stretch_the_period():
    days = past_and_future(180, 180, n_rows=300)
    days[0] = 30_000
    model = Learnt(table(days, 0 * days), epochs=2)
    rows = model.test.rows
    a_year_on = replace(rows, numbers=rows.numbers + np.array([[364 * DAY], [0]]))
    assert model.engine.outputs(a_year_on) == pytest.approx(model.outputs)


def test_single_days_are_learnt_where_rows_are_plenty():
    random = np.random.default_rng(0)
    days = random.uniform(0, 300, 8_000)
    assert Learnt(table(days, random.normal(size=300)[days.astype(int)]), epochs=15).loss < 0.4


@pytest.mark.parametrize("unit", [1, 1e15])
def test_a_number_that_orders_the_rows_is_hidden_after_its_period(unit):
    days = past_and_future(180, 180, n_rows=600)
    frame = table(days, 2.0 * (days > 90)).with_columns(when=(days + 2_000) * unit)
    model = Learnt(frame, split_time="when", epochs=2)
    rows = model.test.rows[np.zeros(4, dtype=int)]
    rows.numbers[0] = np.array([1_900, 2_190, 2_300, 2_170]) * unit
    pipeline = model.engine.pipeline
    inputs = pipeline.encoder(
        Raw(*map(torch.tensor, (rows.numbers, rows.codes)), torch.empty(0, 4))
    )
    before, soon, later, inside = torch.cat([part.float() for part in inputs]).T.tolist()
    assert before == soon == later != inside


@pytest.mark.parametrize("settings", [{"network": "linear"}, {"teachers": True}])
def test_under_a_split_in_time_later_rows_keep_the_last_level(settings):
    days = past_and_future(180, 180, n_rows=800)
    model = Learnt(table(days, 2.0 * (days > 130)), split_time="when", epochs=6, **settings)
    assert model.outputs[:, 0].mean() == pytest.approx(2, abs=0.25)


def test_swings_that_never_last_do_not_set_the_level():
    days = past_and_future(200, 180, n_rows=2_000)
    swings = np.append(np.random.default_rng(0).normal(size=39), np.full(60, 2.0))
    frame = table(days, swings[(days // 5).astype(int)])
    model = Learnt(frame, split_time="when", network="linear", epochs=4)
    assert model.outputs[:, 0].mean() == pytest.approx(model.training.targets.mean(), abs=0.4)


def test_a_split_in_time_keeps_the_rate_of_the_training_rows():
    random, days = np.random.default_rng(0), past_and_future(180, 180)
    frame = table(days, 0 * days)
    logits = 4 * frame["x"].to_numpy() - 1.5 + 1.2 * (days > 155)
    frame = frame.with_columns(y=random.logistic(size=len(days)) < logits)
    model = Learnt(frame, split_time="when", epochs=3)
    mean = model.engine.outputs(model.training.rows)[:, 1].mean()
    assert mean == pytest.approx(model.training.targets.mean(), abs=0.003)
