"""A model's metrics on some rows, each with its interval and its baseline."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.config import TaskName
from peoplecli.display.blocks import displayed
from peoplecli.evaluation.intervals import (
    FEWEST_UNITS,
    LARGE_SAMPLE,
    Estimate,
    Interval,
    Proportions,
    auc_score_interval,
    count_units,
    hull,
    loss_interval,
    resampled_intervals,
    units_of,
    wilson,
)
from peoplecli.forecasting import baselines as naive
from peoplecli.model.model import Results
from peoplecli.tasks import Classification, Regression, Target
from peoplecli.tasks.classification import COMMON_CLASS_SHARE
from peoplecli.tasks.conformal import effective_rows
from peoplecli.tasks.metrics import (
    MetricValues,
    Ranking,
    Scorer,
    confusion_matrix,
    log_losses,
    precision_recall_f1,
    share,
)

HEADLINE_FIELDS = ("rows", "accuracy", "roc_auc", "log_loss", "mae", "rmse", "wape")


@dataclass(frozen=True, kw_only=True)
class ClassMetrics:
    """The metrics of one class against all the others."""

    label: str
    rows: int
    precision: float | None
    precision_interval: Interval | None
    recall: float | None
    recall_interval: Interval | None
    f1: float | None
    roc_auc: float | None
    average_precision: float | None


@displayed(None, "name", *HEADLINE_FIELDS)
@dataclass(frozen=True, kw_only=True)
class Metrics:
    """A model's metrics on some rows. A metric that is undefined or of the other task is None.

    Precision, recall, F1 and the two areas are the positive class's, or else macro averages.
    docs/evaluating.md says how intervals and baselines are made.

    Attributes:
        main_metric: The name of the metric that the model is judged by.
        repeated_rows: How many rows are copies of training rows. It may be an estimate.
        intervals: The 95% confidence interval of each metric.
        baselines: Each metric's value for a guess that looks at no column.
        naive: For series, the metrics of the naive forecast with the lowest MAE.
        confusion: The totals by true class (rows) and predicted class (columns).
        bias: The mean of prediction minus target.
        wape: For series, the sum of the absolute errors over the sum of the absolute targets.
        mase: For series, the mean of each absolute error over its series' mean seasonal change
            in training.
        baseline_prediction: The baseline's constant, which under an `exposure` is a rate.
        loss_value: The mean of the objective `loss`.
        share_below: The share of the targets that are at or below the predicted `quantile`.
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
    naive: MetricValues | None = None

    @property
    def is_of_series(self) -> bool:
        return "wape" in self.baselines

    @property
    def has_common_positive(self) -> bool:
        """Whether so many of these rows are positive that the other class is the one to watch."""
        is_commonest = self.positive is not None and self.positive == self.baseline_class
        return is_commonest and (self.baseline_accuracy or 0) > COMMON_CLASS_SHARE

    @property
    def best_naive_forecast(self) -> str | None:
        """The title of the naive forecast with the lowest MAE."""
        errors = self.naive_forecasts
        return min(errors, key=errors.__getitem__, default=None)

    @property
    def naive_forecasts(self) -> dict[str, float]:
        """For series, the MAE of each naive forecast, by its title."""
        errors = {title: self.baselines.get(name) for name, title in naive.TITLES.items()}
        return {title: mae for title, mae in errors.items() if mae is not None}


def measure(name: str, target: Target, results: Results, resamples: int = 1_000) -> Metrics:
    """The metrics. A bootstrap interval is None if `resamples` is 0, or the units are too few."""
    scorer = scorer_of(target, results)
    values = scorer(results.row_weights)
    intervals: dict[str, Interval | None] = dict.fromkeys(values)
    if resamples and count_units(results) >= FEWEST_UNITS:
        intervals |= resampled_intervals(scorer, results, resamples)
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
    absolute_targets = np.abs(results.targets)
    scales = np.zeros(len(results)) if results.mase_scale is None else results.mase_scale
    has_scale = scales > 0
    scaled_errors = errors / np.where(has_scale, scales, np.inf)

    def scorer(weights: Floats) -> MetricValues:
        shares = weights / weights.sum()
        return task_scorer(weights) | {
            "wape": share(shares @ errors, shares @ absolute_targets),
            "mase": share(shares @ scaled_errors, shares @ has_scale),
        }

    return scorer


def row_losses(target: Target, results: Results) -> Floats:
    """Each row's log loss, or its loss under a regression's objective."""
    return target.row_metrics(results.targets, results.outputs)[target.loss_metric]


def main_losses(target: Target, results: Results) -> Floats:
    """Each row's term of the main metric. For RMSE that is its squared error."""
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
    # The variance between units cannot be estimated from one unit, so its rows serve instead.
    units = units_of(results) if count_units(results) > 1 else np.arange(len(results))
    loss = Estimate.of(losses, weights, units)
    n_units = loss.degrees_of_freedom + 1
    if len(target.classes) == 2:
        n_rarer_class = min(effective_rows(weights[results.targets == index]) for index in (0, 1))
        n_units = min(n_units, max(n_rarer_class, FEWEST_UNITS))
    return loss.mean, loss_interval(loss.mean, loss.relative_error, n_units)


def count_repeats(results: Results) -> int | None:
    """The number of copies of training rows, scaled up from the rows where that is known."""
    if results.repeated is None or np.isnan(results.repeated).all():
        return None
    return round(float(np.nanmean(results.repeated, dtype=np.float64)) * len(results))


def _regression_fields(
    target: Regression, results: Results, intervals: dict[str, Interval | None]
) -> dict[str, Any]:
    weights = results.row_weights
    baselines = scorer_of(target, baseline_results(target, results))(weights)
    naive_metrics = _naive_metrics(target, results)
    baselines |= {name: metrics["mae"] for name, metrics in naive_metrics.items()}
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
        "naive": min(naive_metrics.values(), key=lambda metrics: metrics["mae"] or 0, default=None),
    }


def _naive_metrics(target: Regression, results: Results) -> dict[str, MetricValues]:
    """Each naive forecast's metrics. They have no deviance, which is infinite where they are 0."""
    is_deviance = target.objective.positive
    judge = target.with_objective("mse", None) if is_deviance else target
    by_name = {}
    for name, forecast in naive.of(results).items():
        scorer = scorer_of(judge, replace(results, outputs=forecast[:, None]))
        by_name[name] = scorer(results.row_weights)
        if is_deviance:
            by_name[name]["loss_value"] = None
    return by_name


def _classification_fields(
    target: Classification, results: Results, intervals: dict[str, Interval | None]
) -> dict[str, Any]:
    labels = results.targets
    predicted = target.decide(results.outputs)
    proportions = Proportions(results)
    per_class = [
        _class_metrics(
            label, labels == index, predicted == index, results.outputs[:, index], proportions
        )
        for index, label in enumerate(target.classes)
    ]
    _, accuracy_interval = proportions.of(labels == predicted)
    intervals = intervals | {"accuracy": accuracy_interval}
    if target.positive_index is not None:
        positive = per_class[target.positive_index]
        intervals["precision"] = positive.precision_interval
        intervals["recall"] = positive.recall_interval
        is_true = labels == target.positive_index
        is_flagged = predicted == target.positive_index
        # F1 takes its interval from that of the Jaccard index, which is a plain proportion.
        _, jaccard = proportions.of(is_true & is_flagged, is_true | is_flagged)
        intervals["f1"] = None if jaccard is None else (_f1(jaccard[0]), _f1(jaccard[1]))
        if intervals["log_loss"]:
            for metric, wider in _rare_class_intervals(target, results, positive).items():
                intervals[metric] = hull(wider, intervals[metric])
    confusion = confusion_matrix(labels, predicted, len(target.classes), results.weights)
    baselines = _classification_baselines(target, confusion)
    return {
        "intervals": intervals,
        "baselines": baselines,
        "classes": list(target.classes),
        "positive": target.positive,
        "accuracy_interval": accuracy_interval,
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
    if min(n_positives, n_negatives) >= LARGE_SAMPLE:
        return {}
    _, log_loss_interval = mean_loss(target, row_losses(target, results), results)
    wider = {"log_loss": log_loss_interval}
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
    """The value of each metric for a guess that looks at no column."""
    actual = confusion.sum(axis=1) / confusion.sum()
    predicted = confusion.sum(axis=0) / confusion.sum()
    positive = target.positive_index
    prevalence = float(actual[actual > 0].mean() if positive is None else actual[positive])
    prior = np.broadcast_to(np.array(target.shares or actual), confusion.shape)
    baselines: MetricValues = {
        "accuracy": float(actual.max()),
        # Of random guesses that name each class as often as the model does.
        **precision_recall_f1(actual * predicted, actual, predicted, positive),
        "roc_auc": 0.5,
        "average_precision": prevalence,
        "log_loss": float(actual @ log_losses(np.arange(len(actual)), prior)),
    }
    if positive is not None:
        baselines["precision"] = prevalence
    if target.costs:
        costs = actual * target.class_costs
        baselines["expected_cost"] = float(costs.sum() - costs.max())
    return baselines


def _f1(jaccard: float) -> float:
    """F1 from the Jaccard index, TP / (TP + FP + FN)."""
    return 2 * jaccard / (1 + jaccard)
