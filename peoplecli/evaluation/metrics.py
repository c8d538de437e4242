"""A model's metrics on some rows, each with its interval and its baseline."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.config import TaskName
from peoplecli.evaluation.intervals import (
    FEWEST_UNITS,
    MANY,
    Estimate,
    Interval,
    Proportions,
    Scorer,
    auc_score_interval,
    count_units,
    hull,
    loss_interval,
    resampled,
    units_of,
    wilson,
)
from peoplecli.forecasting import baselines as naive
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import (
    MetricValues,
    Ranking,
    class_metrics,
    confusion_matrix,
    log_losses,
    share,
)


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
    Of series, `wape` is the absolute errors' sum over the targets', and `mase` the mean of each
    error over its series' mean seasonal change in training.
    `intervals` and `baselines` are keyed by metric; docs/evaluating.md says how they are made.
    `repeated_rows` counts the rows that are copies of training rows, by estimate if need be.
    """

    name: str
    task: TaskName
    rows: int
    main_metric: str
    repeated_rows: int | None = None
    intervals: dict[str, Interval | None] = field(default_factory=dict)
    baselines: MetricValues = field(default_factory=dict)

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
    wape: float | None = None
    mase: float | None = None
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

    @property
    def naive_forecasts(self) -> dict[str, float]:
        """Of series, the MAE of each naive forecast, by its name in words."""
        errors = {title: self.baselines.get(name) for name, title in naive.TITLES.items()}
        return {title: mae for title, mae in errors.items() if mae is not None}


def measure(name: str, target: Target, results: Results, resamples: int = 1_000) -> Metrics:
    """The metrics. An interval that needs resamples is None without any, or of too few units."""
    scorer = scorer_of(target, results)
    values = scorer(results.row_weights)
    intervals: dict[str, Interval | None] = dict.fromkeys(values)
    if resamples and count_units(results) >= FEWEST_UNITS:
        intervals |= resampled(scorer, results, resamples)
    if isinstance(target, Classification):
        fields = _classification_fields(target, results, intervals)
    else:
        fields = _regression_fields(target, results, intervals)
    return Metrics(
        name=name,
        task=target.task,
        rows=len(results),
        main_metric=target.main_metric,
        repeated_rows=count_repeats(results),
        **values,  # type: ignore[arg-type]
        **fields,
    )


def scorer_of(target: Target, results: Results) -> Scorer:
    """The task's metrics as a function of the rows' weights, with WAPE and MASE for series."""
    task_scorer = target.scorer(results.targets, results.outputs)
    if results.series is None:
        return task_scorer
    errors = np.abs(results.targets - results.outputs[:, 0])
    sizes = np.abs(results.targets)
    scales = np.zeros(len(results)) if results.mase_scale is None else results.mase_scale
    has_scale = scales > 0
    scaled_errors = errors / np.where(has_scale, scales, np.inf)

    def scorer(weights: Floats) -> MetricValues:
        shares = weights / weights.sum()
        return task_scorer(weights) | {
            "wape": share(shares @ errors, shares @ sizes),
            "mase": share(shares @ scaled_errors, shares @ has_scale),
        }

    return scorer


def row_losses(target: Target, results: Results) -> Floats:
    """Each row's log loss, or its loss under a regression's objective."""
    by_metric = target.row_metrics(results.targets, results.outputs)
    return by_metric["log_loss" if target.classes else "loss_value"]


def main_losses(target: Target, results: Results) -> Floats:
    """Each row's part in the metric that judges the model. For RMSE that is its squared error."""
    return target.row_metrics(results.targets, results.outputs)[target.main_metric]


def baseline_results(target: Target, results: Results) -> Results:
    """The results of a regression's baseline: one value, or one rate, for every row."""
    outputs = np.full(results.outputs.shape, target.prior[-1])
    if results.exposures is not None:
        outputs *= results.exposures[:, None]
    return replace(results, outputs=outputs)


def mean_loss(target: Target, losses: Floats, results: Results) -> tuple[float, Interval]:
    """The mean of the rows' losses, with an interval that allows for few units or a rare class."""
    weights = results.row_weights
    # One group alone shows nothing of how groups vary, which leaves only its rows to go by.
    units = units_of(results) if count_units(results) > 1 else np.arange(len(results))
    loss = Estimate.of(losses, weights, units)
    n_units = loss.degrees_of_freedom + 1
    if len(target.classes) == 2:
        rarer = min(effective_rows(weights[results.targets == at]) for at in range(2))
        n_units = min(n_units, max(rarer, FEWEST_UNITS))
    return loss.mean, loss_interval(loss.mean, loss.error / (loss.mean or 1), n_units)


def count_repeats(results: Results) -> int | None:
    if results.repeated is None or np.isnan(results.repeated).all():
        return None
    return round(float(np.nanmean(results.repeated, dtype=np.float64)) * len(results))


def _regression_fields(
    target: Regression, results: Results, intervals: dict[str, Interval | None]
) -> dict[str, Any]:
    weights = results.row_weights
    baselines = scorer_of(target, baseline_results(target, results))(weights)
    for name, forecast in naive.of(results).items():
        baselines[name] = float(np.abs(results.targets - forecast) @ (weights / weights.sum()))
    if target.quantile is not None:
        _, interval = Proportions(results).of(results.targets <= results.outputs[:, 0])
        intervals = intervals | {"share_below": interval}
    return {
        "intervals": intervals,
        "baselines": baselines,
        "baseline_prediction": target.prior[-1],
        "baseline_mae": baselines["mae"],
        "baseline_rmse": baselines["rmse"],
        "baseline_loss_value": baselines["loss_value"],
        "loss": target.loss,
        "loss_title": target.objective.title,
        "quantile": target.quantile,
        "exposure": results.exposures is not None,
    }


def _classification_fields(
    target: Classification, results: Results, intervals: dict[str, Interval | None]
) -> dict[str, Any]:
    labels = results.targets
    predicted = target.decide(results.outputs)
    proportions = Proportions(results)
    per_class = [
        _class_metrics(label, labels == at, predicted == at, results.outputs[:, at], proportions)
        for at, label in enumerate(target.classes)
    ]
    intervals = intervals | {"accuracy": proportions.of(labels == predicted)[1]}
    if (at := target.positive_index) is not None:
        _, jaccard = proportions.of(labels == predicted, (labels == at) | (predicted == at))
        intervals["precision"] = per_class[at].precision_interval
        intervals["recall"] = per_class[at].recall_interval
        intervals["f1"] = jaccard and (_f1(jaccard[0]), _f1(jaccard[1]))
        if intervals["log_loss"]:
            for name, wider in _rare_class_intervals(target, results, per_class[at]).items():
                intervals[name] = hull(wider, intervals[name])
    confusion = confusion_matrix(labels, predicted, len(target.classes), results.weights)
    baselines = _classification_baselines(target, confusion)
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


def _rare_class_intervals(
    target: Classification, results: Results, positive: ClassMetrics
) -> dict[str, Interval]:
    """Wider intervals where a class has few rows, as resamples can only repeat those few."""
    is_positive = results.targets == target.positive_index
    n_positives = effective_rows(results.row_weights[is_positive])
    n_negatives = effective_rows(results.row_weights[~is_positive])
    if min(n_positives, n_negatives) >= MANY:
        return {}
    wider = {"log_loss": mean_loss(target, row_losses(target, results), results)[1]}
    if positive.roc_auc is not None and positive.average_precision is not None:
        wider["roc_auc"] = auc_score_interval(positive.roc_auc, n_positives, n_negatives)
        wider["average_precision"] = wilson(positive.average_precision * n_positives, n_positives)
    return wider


def _class_metrics(
    label: str, is_true: Flags, is_predicted: Flags, scores: Floats, proportions: Proportions
) -> ClassMetrics:
    precision, precision_interval = proportions.of(is_true, is_predicted)
    recall, recall_interval = proportions.of(is_predicted, is_true)
    jaccard, _ = proportions.of(is_true & is_predicted, is_true | is_predicted)
    roc_auc, average_precision = Ranking(is_true, scores).areas(proportions.weights)
    return ClassMetrics(
        label=label,
        rows=int(is_true.sum()),
        precision=precision,
        precision_interval=precision_interval,
        recall=recall,
        recall_interval=recall_interval,
        f1=None if jaccard is None else _f1(jaccard),
        roc_auc=roc_auc,
        average_precision=average_precision,
    )


def _classification_baselines(target: Classification, confusion: Floats) -> MetricValues:
    """The value of each metric that can be had without looking at a row."""
    true = confusion.sum(axis=1) / confusion.sum()
    predicted = confusion.sum(axis=0) / confusion.sum()
    at = target.positive_index
    prior = np.broadcast_to(np.array(target.shares or true), confusion.shape)
    baselines: MetricValues = {
        "accuracy": float(true.max()),
        **class_metrics(true * predicted, true, predicted, at),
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
