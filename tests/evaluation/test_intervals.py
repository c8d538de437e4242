"""Short runs of the simulations in benchmarks/evidence.py, and what few groups do to `eval`."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import peoplecli
from peoplecli.evaluation.comparison import compare_rows
from peoplecli.evaluation.intervals import count_units, t_quantile
from peoplecli.evaluation.metrics import measure
from peoplecli.model.model import Results
from tests.evaluation.simulated import (
    CLASSES,
    NUMBER,
    forecasts,
    grouped_classes,
    grouped_errors,
    numbers,
    two_classes,
)
from tests.support import loans, ok, train_on


@pytest.mark.parametrize("freedom", [1, 2.5, 4, 39, 500, 1e6])
def test_students_t_against_scipy(freedom):
    for tail in (0.025, 1e-5):
        assert t_quantile(freedom, tail) == pytest.approx(stats.t.isf(tail, freedom), rel=1e-3)


def test_the_auc_of_five_positives_is_covered():
    held, y = [], (np.arange(150) < 5).astype(int)
    for seed in range(40):
        p = special.expit(np.random.default_rng(seed).normal(2.326 * y))
        low, high = measure("m", CLASSES, two_classes(y, p), 100).intervals["roc_auc"]
        held.append(low <= 0.95 <= high)
    assert np.mean(held) >= 0.9


def test_the_rmse_of_five_groups_is_covered():
    samples = (grouped_errors(5, np.random.default_rng(seed)) for seed in range(60))
    intervals = [measure("m", NUMBER, results, 100).intervals["rmse"] for results in samples]
    assert np.mean([low <= 2**0.5 <= high for low, high in intervals]) >= 0.9


def test_each_classs_shares_count_groups_and_not_rows():
    truth = measure("m", CLASSES, grouped_classes(5_000, np.random.default_rng(0)), 0).per_class[0]
    samples = (grouped_classes(10, np.random.default_rng(seed)) for seed in range(150))
    found = [measure("m", CLASSES, results, 0).per_class[0] for results in samples]
    for name in ("precision", "recall"):
        low, high = np.array([getattr(each, f"{name}_interval") for each in found]).T
        assert np.mean((low <= getattr(truth, name)) & (getattr(truth, name) <= high)) >= 0.9
        assert np.median(high - low) < 0.5


@pytest.mark.parametrize("shock", [0, 0.15])
def test_series_get_intervals_for_later_dates_whatever_their_sizes(shock):
    truth = np.sqrt(np.mean(np.geomspace(1, 243, 6) ** 2)) * np.hypot(0.15, shock)
    samples = (forecasts(6, 24, np.random.default_rng(seed), shock=shock) for seed in range(40))
    intervals = [measure("m", NUMBER, results, 100).intervals["rmse"] for results in samples]
    low, high = np.array(intervals).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.median(high / low) < 3


def test_errors_that_persist_make_fewer_units():
    random = np.random.default_rng(0)
    assert count_units(forecasts(6, 60, random)) > 40
    assert count_units(forecasts(6, 60, random, walk=0.2)) == 5


def test_two_forecasts_are_paired_by_series_and_by_period():
    def winners(error, **kind):
        for random in map(np.random.default_rng, range(60)):
            pair = {"a": forecasts(20, 12, random, **kind)}
            pair["b"] = forecasts(20, 12, random, error=error, **kind)
            scores = {
                name: {"mae": np.abs(r.targets - r.outputs[:, 0])} for name, r in pair.items()
            }
            yield compare_rows(scores, pair["a"])[0].winner

    for kind in ({"shock": 0.3}, {"walk": 0.2}):
        assert sum(map(bool, winners(1, **kind))) <= 5
    assert list(winners(2)).count("a") >= 55


@pytest.mark.parametrize(
    "kind",
    [{"groups": np.arange(40) % 4}, {"series": np.arange(40) // 4, "times": np.arange(40) % 4}],
)
def test_an_interval_of_too_few_units_keeps_its_key(kind):
    found = measure("m", NUMBER, numbers(*np.random.default_rng(0).random((2, 40)), **kind))
    assert {"mae", "rmse", "r2", "bias", "loss_value"} <= found.intervals.keys()
    assert set(found.intervals.values()) == {None}


def test_heavy_weights_name_few_false_winners():
    def has_winner(seed):
        random = np.random.default_rng(seed)
        scores = {name: {"mae": random.exponential(size=100)} for name in "ab"}
        results = Results(np.zeros(100), np.zeros((100, 2)), random.lognormal(0, 2, 100))
        return compare_rows(scores, results)[0].winner is not None

    assert np.mean([has_winner(seed) for seed in range(400)]) < 0.06


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_the_size_of_the_weights_changes_nothing(unit):
    p, draws, weights = np.random.default_rng(0).random((3, 200))
    usual, scaled = (
        measure("m", CLASSES, two_classes((draws < p).astype(int), p, weights=weights * each))
        for each in (1, unit)
    )
    for metric, interval in usual.intervals.items():
        assert getattr(scaled, metric) == pytest.approx(getattr(usual, metric))
        assert scaled.intervals[metric] == pytest.approx(interval)


def test_too_few_groups_give_no_interval_and_no_promise_of_coverage():
    frame = loans(600).with_columns(site=pl.format("s{}", pl.int_range(600) % 5))
    shown = train_on(frame, "--split-group", "site", target="status").out
    assert "only 1 group" in " ".join(shown.split())
    assert "95% interval" not in shown
    (result,) = ok("eval", "m", "--by", "debt", "--json").json
    assert result["intervals"] == dict.fromkeys(result["baselines"])
    assert result["accuracy_interval"] is None
    assert result["groups"][0]["intervals"]["positive_rate"] is None
    (by_site,) = ok("eval", "m", "--by", "Site", "--json").json
    assert by_site["groups"][0]["accuracy_interval"]
    assert result["per_class"][1]["recall_interval"] is None
    (warning,) = peoplecli.predict("m", frame.head(9), coverage=0.5).warnings
    assert "not guaranteed: it rests on 1 held-out group" in warning
