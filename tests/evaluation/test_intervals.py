"""Short runs of the simulations in benchmarks/evidence.py, and what few groups do to `eval`."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

import peoplecli
from peoplecli.evaluation.comparison import compare_rows
from peoplecli.evaluation.evaluate import is_worse
from peoplecli.evaluation.intervals import student
from peoplecli.evaluation.metrics import measure
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression
from tests.support import loans, ok, train_on

CLASSES, NUMBER = Classification("y", ["no", "yes"], "yes"), Regression("y")


def two_classes(y, p, **more):
    return Results(y, np.stack([1 - p, p], axis=1), **more)


def grouped_errors(n_groups, random, size=1.0, kind="groups"):
    """The true RMSE is `size` times the root of 2."""
    groups = np.arange(n_groups).repeat(20)
    errors = random.normal(size=n_groups)[groups] + random.normal(size=len(groups))
    return Results(size * errors, np.zeros((len(groups), 2)), **{kind: groups})


@pytest.mark.parametrize("freedom", [1, 2.5, 4, 39, 500, 1e6])
def test_students_t_against_scipy(freedom):
    for tail in (0.025, 1e-5):
        assert student(freedom, tail) == pytest.approx(stats.t.isf(tail, freedom), rel=1e-3)


def test_the_auc_of_five_positives_is_covered():
    held, y = [], (np.arange(150) < 5).astype(int)
    for seed in range(60):
        p = special.expit(np.random.default_rng(seed).normal(2.326 * y))
        low, high = measure("m", CLASSES, two_classes(y, p), 100).intervals["roc_auc"]
        held.append(low <= 0.95 <= high)
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("kind", ["groups", "series"])
def test_the_rmse_of_five_groups_is_covered(kind):
    held = []
    for seed in range(100):
        results = grouped_errors(5, np.random.default_rng(seed), kind=kind)
        low, high = measure("m", NUMBER, results, 100).intervals["rmse"]
        held.append(low <= 2**0.5 <= high)
    assert np.mean(held) >= 0.9


def test_heavy_weights_name_few_false_winners():
    def has_winner(seed):
        random = np.random.default_rng(seed)
        scores = {name: {"mae": random.exponential(size=100)} for name in "ab"}
        results = Results(np.zeros(100), np.zeros((100, 2)), random.lognormal(0, 2, 100))
        return compare_rows(scores, results)[0].winner is not None

    assert np.mean([has_winner(seed) for seed in range(600)]) < 0.06


def test_worse_allows_for_the_doubt_in_the_held_out_loss():
    def share_worse(size):
        randoms = map(np.random.default_rng, range(200))
        pairs = [(grouped_errors(100, each, size), grouped_errors(10, each)) for each in randoms]
        return np.mean([is_worse(NUMBER, *pair) for pair in pairs])

    assert share_worse(1) < 0.06
    assert share_worse(2) > 0.85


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
    assert (result["intervals"], result["accuracy_interval"]) == ({}, None)
    assert result["per_class"][1]["recall_interval"] is None
    (warning,) = peoplecli.predict("m", frame.head(9), coverage=0.5).warnings
    assert "not guaranteed: it rests on 1 held-out group" in warning
