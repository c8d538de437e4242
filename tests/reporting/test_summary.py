from dataclasses import replace

import numpy as np
import pytest

from peoplecli.evaluation.effects import Effect
from peoplecli.evaluation.groups import deciles
from peoplecli.evaluation.metrics import measure
from peoplecli.model.model import Results
from peoplecli.reporting.summary import describe_drivers, summarise
from peoplecli.tasks import Classification, Regression
from tests.evaluation.simulated import CLASSES, numbers, two_classes


def summary_of(target, results):
    metrics = measure("m", target, results, 0)
    vars(metrics)["deciles"] = None if target.classes else deciles(results, metrics.quantile)
    return summarise(target, metrics, results)


def test_two_classes_are_told_in_hundreds():
    labels = np.repeat([1, 0, 1, 0, 0], [60, 20, 40, 100, 180])
    summary = summary_of(CLASSES, two_classes(labels, np.repeat([0.9, 0.3, 0.1], [80, 140, 180])))
    assert summary.quality == (
        'Of 100 rows where "y" is "yes", it finds 60. '
        'Of 100 that it flags, 75 are "yes", against 25 by chance.'
    )
    assert "misses 40 in 100" in summary.caveat
    assert "flag 55% of all rows, and 45 in 100 flags" in summary.caveat
    assert [tally.n_right for tally in summary.picture] == [60, 75]


@pytest.mark.parametrize(
    ("labels", "p", "words"),
    [
        ([0, 1], [0.1, 0.2], "flags no row"),
        ([0, 0], [0.1, 0.9], 'No row here is "yes"'),
        ([1] * 1_000, [0.1] + [0.9] * 999, "it finds 99."),
    ],
)
def test_none_and_nearly_all_are_told_truly(labels, p, words):
    summary = summary_of(CLASSES, two_classes(np.array(labels), np.array(p)))
    assert words in summary.quality + summary.caveat


def test_many_classes_name_the_one_that_is_missed_most():
    target = Classification("y", ["a", "b", "c"], None, shares=[0.5, 0.3, 0.2])
    predicted = np.repeat([0, 1, 2, 1], [50, 30, 5, 15])
    summary = summary_of(target, Results(np.repeat([0, 1, 2], [50, 30, 20]), np.eye(3)[predicted]))
    assert summary.quality == 'It gets 85 of 100 rows right, where always guessing "a" gets 50.'
    assert '25 in 100 of the "c" rows, and most often mistakes them for "b"' in summary.caveat


def test_a_number_is_told_by_its_errors():
    y = np.arange(1.0, 101)
    summary = summary_of(Regression("y", mean=50.5), numbers(y, y + (y - 0.5) / 10))
    assert "off by 5 on average, against 25 for always guessing 50.5." in summary.quality
    assert "within 4.95, but one in ten is off by 8.95" in summary.caveat


def test_a_small_mean_error_does_not_hide_a_large_rmse():
    y = np.arange(1.0, 101)
    summary = summary_of(Regression("y", mean=50.5), numbers(y, np.where(y < 100, y, 1_100)))
    assert "its RMSE, which is 100 against 28.87" in summary.quality


def test_an_exposure_is_told_by_its_rates():
    rates = np.repeat([0.5, 2.0], 50)
    exposures = np.full(100, 2.0)
    target = Regression("y").with_objective("poisson", None).fit(2 * rates, None, exposures)
    results = replace(numbers(2 * rates, 2.2 * rates), exposures=exposures)
    summary = summary_of(target, results)
    assert '"y" is 2 for a unit of exposure, against 0.5' in summary.quality
    assert "add up to 275, and the actual values to 250" in summary.caveat


@pytest.mark.parametrize(
    ("kind", "values", "heights", "sign", "words"),
    [
        ("number", [1, 2, 3, 4], [1, 2, 3, 4], 1, "is high"),
        ("number", [1, 2, 3, 4], [1, 2, 3, 4], -1, "is low"),
        ("number", [1, 2, 3, 4], [1, 4, 3, 1], 1, "is about 2"),
        ("category", ["a", "b", "Nakamura"], [1, 2, 3], 1, 'is "b"'),
    ],
)
def test_a_driver_has_its_direction_and_no_rare_value(kind, values, heights, sign, words):
    rows = [50, 50, 9, 50][: len(values)]
    effect = Effect(kind=kind, values=values, predictions=heights, rows=rows, importance=1)
    text = describe_drivers(CLASSES, {"x": effect}, sign=sign)
    assert text == f'"yes" is likeliest where "x" {words}.'
