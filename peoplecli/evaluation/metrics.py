"""A model's figures on some rows, each with its interval and its baseline."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.config import TaskName
from peoplecli.evaluation.intervals import Interval, bootstrap, proportion
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.metrics import Figures, Ranking, class_figures, confusion_matrix, log_losses


@dataclass(frozen=True, kw_only=True)
class ClassMetrics:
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
    """A metric that belongs to the other task, or that these rows leave undefined, is None.

    Precision, recall, F1 and the two areas are the positive class's, or macro averages.
    `confusion` has true classes as rows. `bias` is the mean of prediction minus truth.
    `intervals` and `baselines` are keyed by metric; docs/evaluating.md says how they are made.
    `repeated_rows` counts the rows that are copies of training rows, by estimate if need be.
    """

    name: str
    task: TaskName
    rows: int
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
    loss_value: float | None = None
    share_below: float | None = None
    baseline_prediction: float | None = None
    baseline_mae: float | None = None
    baseline_rmse: float | None = None


def measure(name: str, target: Target, results: Results, resamples: int = 1_000) -> Metrics:
    figures = target.figures(results.targets, results.outputs)
    fields: dict[str, Any] = {"intervals": bootstrap(figures, results, resamples)}
    if isinstance(target, Classification):
        fields |= _of_classes(target, results, fields["intervals"])
    else:
        fields |= _of_numbers(target, results)
    return Metrics(
        name=name,
        task=target.task,
        rows=len(results),
        repeated_rows=count_repeats(results),
        **figures(results.row_weights),  # type: ignore[arg-type]
        **fields,
    )


def count_repeats(results: Results) -> int | None:
    if results.repeated is None or np.isnan(results.repeated).all():
        return None
    return round(float(np.nanmean(results.repeated, dtype=np.float64)) * len(results))


def _of_numbers(target: Regression, results: Results) -> dict[str, Any]:
    constant = np.full_like(results.outputs, target.mean)
    baselines = target.figures(results.targets, constant)(results.row_weights)
    return {
        "baselines": baselines,
        "baseline_prediction": target.mean,
        "baseline_mae": baselines["mae"],
        "baseline_rmse": baselines["rmse"],
    }


def _of_classes(
    target: Classification, results: Results, resampled: dict[str, Interval]
) -> dict[str, Any]:
    labels, weights, predicted = (
        results.targets,
        results.row_weights,
        target.decide(results.outputs),
    )
    confusion = confusion_matrix(labels, predicted, len(target.classes), results.weights)
    per_class = [_of_class(target, at, results, predicted) for at in range(len(target.classes))]
    # A bootstrap of "none of 88" says 0 to 0, so shares take Wilson's interval.
    correct = labels == predicted
    shares = {"accuracy": proportion(correct, slice(None), weights)[1]}
    if (at := target.positive_index) is not None:
        jaccard = proportion(correct, (labels == at) | (predicted == at), weights)[1]
        shares["precision"] = per_class[at].precision_interval
        shares["recall"] = per_class[at].recall_interval
        shares["f1"] = jaccard and (_f1(jaccard[0]), _f1(jaccard[1]))
    intervals = dict(resampled)
    for metric, around in shares.items():
        # Wilson's takes rows to be independent. Where they come in groups, the wider holds.
        other = resampled.get(metric) if results.groups is not None else None
        if around:
            intervals[metric] = (min(*around, *(other or around)), max(*around, *(other or around)))
    baselines = _baselines(target, results, confusion)
    return {
        "intervals": intervals,
        "baselines": baselines,
        "classes": list(target.classes),
        "positive": target.positive,
        "accuracy_interval": intervals["accuracy"],
        "confusion": confusion.tolist(),
        "per_class": per_class,
        "baseline_class": target.classes[int(confusion.sum(axis=1).argmax())],
        "baseline_accuracy": baselines["accuracy"],
        "baseline_log_loss": baselines["log_loss"],
    }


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
    prior = np.broadcast_to(np.array(target.shares or true), results.outputs.shape)
    baselines: Figures = {
        "accuracy": float(true.max()),
        **class_figures(true * predicted, true, predicted, at),
        "roc_auc": 0.5,
        "average_precision": float(true[true > 0].mean() if at is None else true[at]),
        "log_loss": float(np.average(log_losses(results.targets, prior), weights=results.weights)),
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
