from dataclasses import replace

import numpy as np
import pytest

from peoplecli.evaluation.groups import measure_groups
from peoplecli.evaluation.metrics import measure
from peoplecli.events import Epoch
from peoplecli.model.model import Results, Run
from peoplecli.reporting.plots import loss_plots
from peoplecli.reporting.verdict import judge, large_gaps
from peoplecli.tasks import Classification, Regression
from tests.evaluation.simulated import forecasts, grouped_classes, numbers, two_classes

ROWS = 2_000
YES_OR_NO = Classification("y", ["no", "yes"], "yes", shares=[0.5, 0.5])


def verdict_of(target, results):
    return judge(target, measure("m", target, results, 100), results)


def classified(shift, skill):
    """Results whose scores follow the truth's at a skill of 1, ignore it at 0, or oppose it."""
    random = np.random.default_rng(1)
    risk, noise = random.normal(0, 2, (2, ROWS))
    labels = (risk + shift + random.logistic(size=ROWS) > 0).astype(np.int64)
    p = 1 / (1 + np.exp(-shift - (skill * risk if skill else noise)))
    return Results(labels, np.c_[1 - p, p])


@pytest.mark.parametrize(("skill", "standing"), [(1, "better"), (0, "worse"), (-1, "worse")])
@pytest.mark.parametrize("shift", [0, -4])
def test_two_classes_are_judged_by_their_probabilities(skill, standing, shift):
    results = classified(shift, skill)
    share = results.targets.mean()
    assert verdict_of(YES_OR_NO.with_prior([1 - share, share]), results).standing == standing


def test_a_model_that_repeats_the_shares_is_no_better_than_guessing():
    results = two_classes(np.arange(ROWS) % 2, np.full(ROWS, 0.5))
    assert verdict_of(YES_OR_NO, results).headline == "No better than guessing"


def test_a_large_win_on_few_periods_is_called_a_win():
    results = forecasts(1, 3, np.random.default_rng(0))
    results = replace(results, last_value=results.targets + 14)
    assert verdict_of(Regression("y"), results).headline == (
        "Better than repeating the last value, though that may be chance"
    )


def test_costs_are_judged_against_the_cheapest_class():
    verdict = verdict_of(YES_OR_NO.with_costs({"yes": 20}), classified(-2, 1))
    assert verdict.headline == 'Clearly better than always guessing "yes"'


def test_a_small_gain_in_a_rate_shows_through_the_noise_of_counts():
    random = np.random.default_rng(0)
    rates, exposures = np.exp(random.normal(-1, 0.25, ROWS)), random.uniform(0.1, 2, ROWS)
    counts = random.poisson(rates * exposures).astype(float)
    target = Regression("y").with_objective("poisson", None).fit(counts, None, exposures)
    results = Results(counts, np.c_[rates * exposures, rates], exposures=exposures)
    verdict = verdict_of(target, results)
    assert verdict.headline == "Clearly better than one rate for every row"
    assert verdict_of(target, replace(results, groups=np.arange(ROWS) % 4)).standing != "better"


def test_a_quantile_is_judged_by_its_own_loss():
    x, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    target = Regression("y").with_objective(None, 0.9).fit(y := x / 3 + noise, None)
    right, mean = (verdict_of(target, Results(y, np.c_[x / 3 + z, x])) for z in (1.2816, 0))
    assert (right.standing, mean.standing) == ("better", "worse")


def test_only_a_large_and_clear_gap_is_named():
    results = classified(0, 1)
    halves = [("a", np.arange(0, ROWS, 2)), ("b", np.arange(1, ROWS, 2))]
    assert large_gaps("sex", measure_groups("m", YES_OR_NO, results, halves)) == []
    results.outputs[1::4] = [1, 0]
    first = large_gaps("sex", measure_groups("m", YES_OR_NO, results, halves))[0]
    assert f'{np.mean(results.outputs[1::2, 1] >= 0.5):.1%} for "b"' in first
    assert f"{results.targets[1::2].mean():.1%}" in first


@pytest.mark.parametrize(
    ("shares", "named"), [((60, 74), True), ((50, 58), False), ((26, 40), True)]
)
def test_four_fifths_applies_to_the_share_flagged_and_to_its_complement(shares, named):
    flagged = np.concatenate([np.arange(ROWS) % 100 < share for share in shares])
    results = two_classes(flagged, 0.1 + 0.8 * flagged)
    halves = [("a", np.arange(ROWS)), ("b", ROWS + np.arange(ROWS))]
    groups = measure_groups("m", YES_OR_NO, results, halves)
    assert groups[1].unflagged_ratio == pytest.approx((100 - shares[1]) / (100 - shares[0]))
    assert len(large_gaps("sex", groups)) == named


@pytest.mark.parametrize(("n_units", "n_groups"), [(20, 2), (60, 5)])
def test_few_reports_name_a_gap_that_is_not_there(n_units, n_groups, monkeypatch):
    monkeypatch.setattr("peoplecli.evaluation.groups._RESAMPLES", 0)

    def names_a_gap(seed):
        results = grouped_classes(n_units, np.random.default_rng(seed))
        parts = [
            (str(at), np.flatnonzero(results.groups % n_groups == at)) for at in range(n_groups)
        ]
        return bool(large_gaps("region", measure_groups("m", YES_OR_NO, results, parts)))

    assert sum(map(names_a_gap, range(50))) <= 4


def test_the_printed_metric_judges_where_the_tool_chose_the_loss():
    """The model wins on the deviance, by its many small rows, and loses on RMSE."""
    y = np.where(np.arange(ROWS) % 10, 0.01, 10.0)
    target = Regression("y", mean=y.mean(), loss="poisson", chosen=True)
    verdict = verdict_of(target, numbers(y, np.where(y > 1, 22.0, y)))
    assert verdict.standing == "worse"


def test_six_series_of_unlike_sizes_can_clearly_beat_the_last_value():
    random = np.random.default_rng(0)
    results = forecasts(6, 12, random)
    results = replace(results, last_value=forecasts(6, 12, random, error=4).targets)
    assert verdict_of(Regression("y"), results).headline == (
        "Clearly better than repeating the last value"
    )


def test_a_history_is_drawn_whatever_it_holds():
    run = Run(loss="mse", epochs=9, best_epoch=7, history=[], rows=9, test_rows=0)
    assert loss_plots(run) == []
    (plot,) = loss_plots(replace(run, history=[Epoch(1, 0.5, None), Epoch(2, 0.4, None)]))
    assert [words for _, words in plot.legend] == ["training"]
    assert "validation" not in plot.text
