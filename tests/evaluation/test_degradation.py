"""The false alarms and the power of `--fail-if-worse`, on arrays."""

import re
from dataclasses import replace

import numpy as np
import pytest

from peoplecli.evaluation.degradation import measure_change
from peoplecli.tasks import Regression
from tests.evaluation.simulated import NUMBER, forecasts, grouped_errors, numbers, policies

MONTH = 1 / 12
COUNTS = Regression("y", loss="poisson")


def share_worse(target, now, before, runs=60):
    randoms = map(np.random.default_rng, range(runs))
    return np.mean([measure_change(target, now(each), before(each)).worse for each in randoms])


def test_the_doubt_in_the_held_out_loss_is_allowed_for():
    def of_size(size):
        now, before = lambda r: grouped_errors(100, r, size), lambda r: grouped_errors(10, r)
        return share_worse(NUMBER, now, before, 150)

    assert of_size(1) < 0.06
    assert of_size(2) > 0.85


@pytest.mark.parametrize(
    ("n_series", "n_periods", "change", "low", "high"),
    [
        (6, 12, {}, 0, 0.05),
        (50, 12, {"shock": 0.15}, 0, 0.07),
        (50, 12, {"walk": 0.1}, 0, 0.07),
        (6, 1, {}, 0, 0.05),
        (6, 12, {"error": 2}, 0.9, 1),
        (6, 12, {"level": 0.5}, 1, 1),
        (6, 1, {"level": 0.5}, 0.9, 1),
        (1, 12, {"level": 0.5}, 0.9, 1),
    ],
)
def test_series_are_compared_with_themselves(n_series, n_periods, change, low, high):
    kind = {name: change[name] for name in ("shock", "walk") if name in change}
    now = lambda random: forecasts(n_series, n_periods, random, **change)  # noqa: E731
    assert low <= share_worse(NUMBER, now, lambda r: forecasts(n_series, 12, r, **kind)) <= high


def test_the_largest_series_can_fail_alone():
    random = np.random.default_rng(0)
    before, now = forecasts(6, 12, random), forecasts(6, 12, random)
    now = replace(now, targets=np.where(now.series == 5, now.targets / 3, now.targets))
    assert measure_change(NUMBER, now, before).worse


def test_another_mix_of_series_is_no_change():
    random = np.random.default_rng(0)
    before, now = forecasts(6, 12, random), forecasts(6, 12, random)
    assert not measure_change(NUMBER, now[np.flatnonzero(now.series > 3)], before).worse
    small = now[np.flatnonzero(now.series < 3)]
    worse, values = measure_change(NUMBER, replace(small, targets=small.targets / 2), before)
    later, earlier = map(float, re.findall(r"\d[\d.]*", values))
    assert worse
    assert later > 2 * earlier
    assert not measure_change(NUMBER, replace(now, series=now.series + 10), before).worse


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize(
    ("years_before", "years_now", "change", "low", "high"),
    [
        (1, MONTH, {}, 0, 0.05),
        (MONTH, 1, {}, 0, 0.05),
        (1, 1, {}, 0, 0.05),
        (1, MONTH, {"rate": 3}, 0.95, 1),
        (1, 1, {"rate": 0.3}, 0.95, 1),
    ],
)
def test_exposure_is_allowed_for(loss, years_before, years_now, change, low, high):
    costs = loss == "tweedie"
    found = share_worse(
        Regression("y", loss=loss),
        lambda random: policies(5_000, years_now, random, costs=costs, **change),
        lambda random: policies(3_000, years_before, random, costs=costs),
        runs=25,
    )
    assert low <= found <= high


def test_rates_that_no_longer_rank_are_worse_in_a_short_period():
    random = np.random.default_rng(0)
    now = policies(40_000, MONTH, random, scrambled=True)
    worse, values = measure_change(COUNTS, now, policies(5_000, 1, random))
    assert (worse, "predicted rates" in values) == (True, True)


def test_where_the_tool_chose_the_loss_the_printed_rmse_judges():
    chosen = Regression("y", loss="poisson", chosen=True)
    y = np.where(np.arange(2_000) % 2, 1.0, 1_000.0)
    before = numbers(y, np.where(y > 1, 1_050, y))
    now = numbers(y, y + 20)
    assert measure_change(COUNTS, now, before).worse
    assert measure_change(chosen, now, before) == (False, "RMSE is 20, and was 35.36")
    assert measure_change(chosen, before, now).worse


def test_a_long_tail_that_few_test_rows_missed_is_no_alarm():
    def prices(n_rows, random):
        means = random.lognormal(0, 1, n_rows)
        return numbers(means * random.lognormal(-0.125, 0.5, n_rows), means)

    assert share_worse(NUMBER, lambda r: prices(2_000, r), lambda r: prices(200, r), 100) <= 0.05
