"""Each statistic is held to scikit-learn or SciPy."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from peoplecli.evaluation import metrics
from peoplecli.evaluation.intervals import newcombe, wilson
from peoplecli.model.model import Results
from peoplecli.tasks import Classification as Target
from peoplecli.tasks import Regression


def measure(name, target, labels, outputs, threshold=None, **more):
    return metrics.measure(name, target.with_threshold(threshold), Results(labels, outputs, **more))


def made_up(n_classes, n_rows=300):
    random = np.random.default_rng(n_classes)
    weights = random.integers(1, 6, (n_rows, n_classes))  # Few values, so that there are ties.
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    return np.array([random.choice(n_classes, p=p) for p in probabilities]), probabilities


@pytest.mark.parametrize(("positive", "threshold"), [(1, None), (0, None), (1, 0.3)])
def test_two_classes(positive, threshold):
    labels, probabilities = made_up(2)
    found = measure("m", Target("y", ["a", "b"], "ab"[positive]), labels, probabilities, threshold)
    predicted = np.where(probabilities[:, positive] >= (threshold or 0.5), positive, 1 - positive)
    expected = reference.precision_recall_fscore_support(
        labels, predicted, average="binary", pos_label=positive
    )
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected[:3])
    assert found.roc_auc == pytest.approx(
        reference.roc_auc_score(labels == positive, probabilities[:, positive])
    )
    assert found.confusion == reference.confusion_matrix(labels, predicted).tolist()
    assert found.baseline_accuracy == np.bincount(labels).max() / len(labels)


def test_many_classes():
    labels, probabilities = made_up(5)
    found = measure("m", Target("y", list("abcde")), labels, probabilities)
    predicted = probabilities.argmax(axis=1)
    expected = reference.precision_recall_fscore_support(labels, predicted, average="macro")
    assert (found.precision, found.recall, found.f1) == pytest.approx(expected[:3])
    assert found.accuracy == reference.accuracy_score(labels, predicted)
    assert found.log_loss == pytest.approx(reference.log_loss(labels, probabilities))
    assert found.roc_auc == pytest.approx(
        reference.roc_auc_score(labels, probabilities, multi_class="ovr")
    )


def test_the_baseline_log_loss_is_that_of_the_training_shares():
    labels, probabilities = made_up(2)
    found = measure("m", Target("y", ["a", "b"], "b", shares=[0.9, 0.1]), labels, probabilities)
    assert found.baseline_log_loss == pytest.approx(reference.log_loss(labels, np.full(300, 0.1)))


def test_wape_and_mase_are_for_series():
    truth = np.array([10.0, 20, 100, 300, 5])
    outputs = np.c_[truth + np.array([1, -3, 20, -40, 5]), truth]
    more = {"series": np.array([0, 0, 1, 1, 2]), "times": np.array([0.0, 1, 0, 1, 0])}
    scales = np.array([2, 2, 10, 10, np.nan])
    found = measure("m", Regression("y"), truth, outputs, mase_scale=scales, **more)
    assert (found.wape, found.mase) == pytest.approx((69 / 435, (1 + 3) / 2))
    assert found.baselines["wape"] == 1
    assert measure("m", Regression("y"), truth, outputs, **more).mase is None
    assert measure("m", Regression("y"), 0 * truth, outputs, **more).wape is None
    assert measure("m", Regression("y"), truth, outputs).wape is None


def test_undefined_metrics_are_none():
    found = measure(
        "m", Target("y", ["a", "b"], "b"), np.zeros(4, int), np.tile([0.9, 0.1], (4, 1))
    )
    assert (found.precision, found.recall, found.f1, found.roc_auc) == (None,) * 4


@pytest.mark.parametrize(("count", "total"), [(0, 10), (32, 40), (40, 40), (1, 1), (5_000, 16_281)])
def test_wilson(count, total):
    assert wilson(count, total) == pytest.approx(
        stats.binomtest(count, total).proportion_ci(method="wilson")
    )


def test_newcombe_against_his_worked_example():
    assert newcombe(56 / 70, wilson(56, 70), 48 / 80, wilson(48, 80)) == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )


def test_bootstrap():
    labels, probabilities = made_up(2)
    losses = -np.log(probabilities[np.arange(len(labels)), labels])
    expected = stats.bootstrap([losses], np.mean, method="percentile", rng=0).confidence_interval
    found = measure("m", Target("y", ["a", "b"], "b"), labels, probabilities).intervals
    assert found["log_loss"] == pytest.approx(expected, abs=0.006)


def test_groups_of_rows_are_resampled_whole():
    labels, probabilities = made_up(2)
    target, rows = Target("y", ["a", "b"], "b"), np.arange(300).repeat(8)
    once = measure("m", target, labels, probabilities).intervals
    grouped = measure("m", target, labels[rows], probabilities[rows], groups=rows).intervals
    for metric in ("accuracy", "roc_auc", "log_loss"):
        assert grouped[metric] == pytest.approx(once[metric], abs=0.015)


def test_weighted_figures():
    labels, probabilities = made_up(2)
    weights, costs = np.random.default_rng(1).exponential(size=300), {"a": 7}
    target = Target("y", ["a", "b"], "b").with_costs(costs)
    found, stay = measure("m", target, labels, probabilities, weights=weights), probabilities[:, 1]
    predicted = (stay >= 7 / 8).astype(int)
    assert found.average_precision == pytest.approx(
        reference.average_precision_score(labels, stay, sample_weight=weights)
    )
    assert found.roc_auc == pytest.approx(
        reference.roc_auc_score(labels, stay, sample_weight=weights)
    )
    assert found.log_loss == pytest.approx(reference.log_loss(labels, stay, sample_weight=weights))
    assert found.expected_cost == pytest.approx(
        np.average((predicted != labels) * np.where(labels, 1, 7), weights=weights)
    )


@pytest.mark.parametrize("unit", [1, 1e-140, 1e140])
def test_a_regressions_figures(unit):
    truth, noise, weights = np.random.default_rng(0).exponential(size=(3, 200))
    outputs = unit * np.stack([truth + noise - 0.5, noise], axis=1)
    found = measure("m", Regression("y", unit, unit), unit * truth, outputs, weights=weights)
    for value, metric, guess in (
        (found.mae / unit, reference.mean_absolute_error, outputs[:, 0] / unit),
        (found.rmse / unit, reference.root_mean_squared_error, outputs[:, 0] / unit),
        (found.r2, reference.r2_score, outputs[:, 0] / unit),
        (found.baseline_rmse / unit, reference.root_mean_squared_error, np.ones(200)),
    ):
        assert value == pytest.approx(metric(truth, guess, sample_weight=weights))
    assert found.intervals["mae"][0] < found.mae < found.intervals["mae"][1]
