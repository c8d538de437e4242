"""A model's metrics on some rows, each with its interval and its baseline."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.config import TaskName
from peoplecli.evaluation import baselines as naive
from peoplecli.evaluation.intervals import (
    FEWEST_UNITS,
    MANY,
    Estimate,
    Interval,
    auc_score_interval,
    count_units,
    hull,
    loss_interval,
    proportion,
    resampled,
    units_of,
    wilson,
)
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import Figures, Ranking, class_figures, confusion_matrix, log_losses


@dataclass(frozen=True, kw_only=True)
class ClassMetrics:
    """One class against all the others."""

    label: str
    rows: int
    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None
    f1: float | None
    roc_auc: float | None
    average_precision: float | None


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """A model's metrics on some rows. One of the other task, or left undefined, is None.

    `main_metric` names the one that the model is judged by. `loss_value` is the mean of the
    objective `loss`, and `share_below` the share of targets at or below a predicted `quantile`.
    Under an `exposure`, `baseline_prediction` is a rate.
    Precision, recall, F1 and the two areas are the positive class's, or macro averages.
    `confusion` has true classes as rows. `bias` is the mean of prediction minus truth.
    `intervals` and `baselines` are keyed by metric; docs/evaluating.md says how they are made.
    `repeated_rows` counts the rows that are copies of training rows, by estimate if need be.
    """

    name: str
    task: TaskName
    rows: int
    main_metric: str
    repeated_rows: int | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)
    baselines: Figures = field(default_factory=dict)

    classes: list[str] = field(default_factory=list)
    positive: str | None = None
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    log_loss: float | None = None
    expected_cost: float | None = None
    confusion: list[list[float]] = field(default_factory=list)
    per_class: list[ClassMetrics] = field(default_factory=list)
    baseline_class: str | None = None
    baseline_accuracy: float | None = None
    baseline_log_loss: float | None = None

    mae: float | None = None
    rmse: float | None = None
    r2: float | None = None
    bias: float | None = None
    baseline_prediction: float | None = None
    baseline_mae: float | None = None
    baseline_rmse: float | None = None
    loss: str | None = None
    loss_title: str | None = None
    loss_value: float | None = None
    baseline_loss_value: float | None = None
    quantile: float | None = None
    share_below: float | None = None
    exposure: bool = False


def measure(name: str, target: Target, results: Results, resamples: int = 1_000) -> Metrics:
    """The metrics, with their intervals unless `resamples` is 0 or the units are too few."""
    figures = target.figures(results.targets, results.outputs)
    values, intervals = figures(results.row_weights), {}
    if resamples and count_units(results) >= FEWEST_UNITS:
        intervals = resampled(figures, results, resamples)
    # Wilson's interval holds for a share of however few rows, but only of independent ones.
    with_shares = bool(intervals) or (results.groups is None and results.series is None)
    if isinstance(target, Classification):
        fields = _of_classes(target, results, intervals, with_shares)
    else:
        fields = _of_numbers(target, results, intervals, with_shares)
    return Metrics(
        name=name,
        task=target.task,
        rows=len(results),
        main_metric=target.main_metric,
        repeated_rows=count_repeats(results),
        **values,  # type: ignore[arg-type]
        **fields,
    )


def row_losses(target: Target, results: Results) -> Floats:
    """Each row's log loss, or its loss under a regression's objective."""
    figures = target.row_figures(results.targets, results.outputs)
    return figures["log_loss" if target.classes else "loss_value"]


def mean_loss(target: Target, results: Results) -> tuple[float, Interval]:
    """The mean of `row_losses`, with an interval that allows for few units and for a rare class."""
    weights = results.row_weights
    # One group alone shows nothing of how groups vary, which leaves only its rows to go by.
    units = units_of(results) if count_units(results) > 1 else np.arange(len(results))
    loss = Estimate.of(row_losses(target, results), weights, units)
    n_units = loss.freedom + 1
    if len(target.classes) == 2:
        rarer = min(effective_rows(weights[results.targets == at]) for at in range(2))
        n_units = min(n_units, max(rarer, FEWEST_UNITS))
    return loss.mean, loss_interval(loss.mean, loss.error / (loss.mean or 1), n_units)


def count_repeats(results: Results) -> int | None:
    if results.repeated is None or np.isnan(results.repeated).all():
        return None
    return round(float(np.nanmean(results.repeated, dtype=np.float64)) * len(results))


def _of_numbers(
    target: Regression, results: Results, intervals: dict[str, Interval], with_shares: bool
) -> dict[str, Any]:
    weights, guess = results.row_weights, target.prior[-1]
    constant = np.full(results.outputs.shape, guess)
    if results.exposures is not None:
        constant *= results.exposures[:, None]
    baselines = target.figures(results.targets, constant)(weights)
    for name, forecast in naive.of(results).items():
        baselines[name] = float(np.abs(results.targets - forecast) @ (weights / weights.sum()))
    if target.quantile is not None and with_shares:
        below = proportion(results.targets <= results.outputs[:, 0], slice(None), weights)[1]
        intervals = intervals | {"share_below": hull(below, intervals.get("share_below"))}
    return {
        "intervals": intervals,
        "baselines": baselines,
        "baseline_prediction": guess,
        "baseline_mae": baselines["mae"],
        "baseline_rmse": baselines["rmse"],
        "baseline_loss_value": baselines["loss_value"],
        "loss": target.loss,
        "loss_title": target.objective.title,
        "quantile": target.quantile,
        "exposure": results.exposures is not None,
    }


def _of_classes(
    target: Classification, results: Results, intervals: dict[str, Interval], with_shares: bool
) -> dict[str, Any]:
    predicted, n_classes = target.decide(results.outputs), len(target.classes)
    confusion = confusion_matrix(results.targets, predicted, n_classes, results.weights)
    per_class = [_of_class(target, at, results, predicted) for at in range(n_classes)]
    if with_shares:
        intervals = intervals | _share_intervals(target, results, per_class, intervals)
    else:
        per_class = [replace(c, precision_interval=None, recall_interval=None) for c in per_class]
    if (at := target.positive_index) is not None and "log_loss" in intervals:
        intervals = intervals | _rare_class_intervals(target, results, per_class[at], intervals)
    baselines = _baselines(target, results, confusion)
    return {
        "intervals": intervals,
        "baselines": baselines,
        "classes": list(target.classes),
        "positive": target.positive,
        "accuracy_interval": intervals.get("accuracy"),
        "confusion": confusion.tolist(),
        "per_class": per_class,
        "baseline_class": target.classes[int(confusion.sum(axis=1).argmax())],
        "baseline_accuracy": baselines["accuracy"],
        "baseline_log_loss": baselines["log_loss"],
    }


def _share_intervals(
    target: Classification,
    results: Results,
    per_class: list[ClassMetrics],
    intervals: dict[str, Interval],
) -> dict[str, Interval]:
    """Wilson's intervals, because a bootstrap of "none of 88" says 0 to 0."""
    labels, weights = results.targets, results.row_weights
    correct = labels == (predicted := target.decide(results.outputs))
    shares = {"accuracy": proportion(correct, slice(None), weights)[1]}
    if (at := target.positive_index) is not None:
        jaccard = proportion(correct, (labels == at) | (predicted == at), weights)[1]
        shares["precision"] = per_class[at].precision_interval
        shares["recall"] = per_class[at].recall_interval
        shares["f1"] = jaccard and (_f1(jaccard[0]), _f1(jaccard[1]))
    # Wilson's takes rows to be independent. Where they come in groups, the wider holds.
    others = {} if results.groups is None else intervals
    return {name: hull(around, others.get(name)) for name, around in shares.items() if around}


def _rare_class_intervals(
    target: Classification, results: Results, own: ClassMetrics, intervals: dict[str, Interval]
) -> dict[str, Interval]:
    """Wider intervals where a class has few rows, as resamples can only repeat those few."""
    weights, is_positive = results.row_weights, results.targets == target.positive_index
    positives, negatives = (effective_rows(weights[rows]) for rows in (is_positive, ~is_positive))
    if min(positives, negatives) >= MANY:
        return {}
    wider = {"log_loss": mean_loss(target, results)[1]}
    if own.roc_auc is not None and own.average_precision is not None:
        wider["roc_auc"] = auc_score_interval(own.roc_auc, positives, negatives)
        wider["average_precision"] = wilson(own.average_precision * positives, positives)
    return {name: hull(around, intervals.get(name)) for name, around in wider.items()}


def _of_class(
    target: Classification, at: int, results: Results, predicted: Integers
) -> ClassMetrics:
    weights, is_true, is_predicted = results.row_weights, results.targets == at, predicted == at
    precision, around_precision = proportion(is_true, is_predicted, weights)
    recall, around_recall = proportion(is_predicted, is_true, weights)
    jaccard = proportion(is_true & is_predicted, is_true | is_predicted, weights)[0]
    auc, average = Ranking(is_true, results.outputs[:, at]).areas(weights)
    return ClassMetrics(
        label=target.classes[at],
        rows=int(is_true.sum()),
        precision=precision,
        precision_interval=around_precision,
        recall=recall,
        recall_interval=around_recall,
        f1=None if jaccard is None else _f1(jaccard),
        roc_auc=auc,
        average_precision=average,
    )


def _baselines(target: Classification, results: Results, confusion: Floats) -> Figures:
    """What can be had without looking at a row."""
    true, predicted = (confusion.sum(axis) / confusion.sum() for axis in (1, 0))
    at = target.positive_index
    prior = np.broadcast_to(np.array(target.shares or true), confusion.shape)
    baselines: Figures = {
        "accuracy": float(true.max()),
        **class_figures(true * predicted, true, predicted, at),
        "roc_auc": 0.5,
        "average_precision": float(true[true > 0].mean() if at is None else true[at]),
        "log_loss": float(true @ log_losses(np.arange(len(true)), prior)),
    }
    if at is not None:
        baselines["precision"] = float(true[at])
    if target.costs:
        costs = true * target.class_costs
        baselines["expected_cost"] = float(costs.sum() - costs.max())
    return baselines


def _f1(jaccard: float) -> float:
    """F1 from the share of hits among the rows that have a class or are predicted to."""
    return 2 * jaccard / (1 + jaccard)
