"""Evaluations, decisions and export checks as sentences and tables."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, cast

from peoplecli.messages import (
    METRICS,
    UNDEFINED,
    amount,
    decimal,
    format_metric,
    metric_title,
    percent,
    quoted,
    shortened,
)

if TYPE_CHECKING:
    from peoplecli.api.models import ModelInfo
    from peoplecli.evaluation.decisions import Choice, Decision
    from peoplecli.evaluation.evaluate import Evaluation
    from peoplecli.evaluation.groups import Gap, GroupMetrics
    from peoplecli.evaluation.intervals import Interval
    from peoplecli.evaluation.metrics import Metrics
    from peoplecli.evaluation.segments import Segment
    from peoplecli.exporting.results import DirectionCheck, ParityCheck
    from peoplecli.inference.predictor import Explanation

# A table as rows of text. The first row holds the headings.
Cells = list[list[str]]

# A regression's table shows only the metrics that suit its loss: a median is not judged by RMSE.
_METRICS_BY_LOSS = {
    "mse": ("mae", "rmse", "r2", "bias"),
    "mae": ("loss_value", "bias"),
    "quantile": ("loss_value", "share_below"),
}
_DEVIANCE_METRICS = ("loss_value", "rmse", "r2", "bias")
_SERIES_METRICS = ("wape", "mase")
_MEANINGS = {
    "accuracy": "rows it gets right",
    "precision": "flags that are right",
    "recall": "true cases it finds",
    "f1": "blends the two above",
    "roc_auc": "ranking: 1 is perfect",
    "average_precision": "ranking of true cases",
    "mae": "mean size of an error",
    "rmse": "large errors count more",
    "r2": "1 is perfect",
    "bias": "above 0 means too high",
    "wape": "MAE as a share of actual",
    "mase": "MAE over a usual change",
    "share_below": "should be the quantile",
}
# An interval says nothing if it allows an error this many times as large as the one measured.
_USELESS_INTERVAL_RATIO = 10
_FEWEST_ROWS_FOR_TENTHS = 200
_FEWEST_POSITIVES_FOR_LIFT = 30
_MAX_CONFUSIONS = 10
MAX_CLASSES = 30

RATIOS_CAPTION = (
    "Each ratio compares a group's share of flagged or unflagged rows with the largest group's."
)
_PARITY_WORDS = {
    "real": "from your data",
    "edge": "made-up extremes",
    "scorer": "people score",
    "public inputs": "the file alone",
}
_RATE_TITLES = {
    "accuracy": "accuracy",
    "positive_rate": "the share flagged",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
}


def headline_rows(result: "Evaluation", *, with_meanings: bool = False) -> Cells:
    """The metrics that suit the model, each beside its held-out value if these are new rows."""
    at_training = result.at_training or {}
    baselines = (result.naive or {}) if result.is_of_series else result.baselines
    rows = [
        [
            metric_title(metric, result.loss_title),
            format_metric(metric, getattr(result, metric)),
            _format_interval(metric, getattr(result, metric), result.intervals[metric]),
            format_metric(metric, at_training.get(metric)),
            format_metric(metric, baselines.get(metric)),
            _MEANINGS.get(metric, "lower is better"),
        ]
        for metric in _shown_metrics(result)
    ]
    rows += _rare_class_rows(result)
    headings = ["metric", "model", "95% interval", "at training", "baseline", "meaning"]
    has_intervals = any(row[2] for row in rows)
    is_shown = [True, True, has_intervals, bool(at_training), bool(baselines), with_meanings]
    return [list(compress(row, is_shown)) for row in [headings, *rows]]


def _shown_metrics(result: "Metrics") -> Sequence[str]:
    if result.loss is None:
        return [metric for metric in METRICS if metric in result.baselines]
    loss = "mse" if result.main_metric == "rmse" else result.loss
    metrics = _METRICS_BY_LOSS.get(loss, _DEVIANCE_METRICS)
    if not result.is_of_series:
        return metrics
    # R² compares with the mean of the test periods, which no forecast could have known.
    return [metric for metric in (*metrics, *_SERIES_METRICS) if metric != "r2"]


def _format_interval(metric: str, value: float | None, interval: "Interval | None") -> str:
    if value is None or interval is None:
        return ""
    low, high = interval
    is_error = metric in ("mae", "rmse", "loss_value", "log_loss", *_SERIES_METRICS)
    if (metric == "r2" and low < -1 < 0 < high) or (
        is_error and high > _USELESS_INTERVAL_RATIO * value > 0
    ):
        return "too wide to say"
    return f"{format_metric(metric, low)} to {format_metric(metric, high)}"


def _rare_class_rows(result: "Metrics") -> Cells:
    """The other class's precision and recall, if the positive class is the common one."""
    if not result.has_common_positive:
        return []
    common_share = result.baseline_accuracy or 0
    (rare,) = (metrics for metrics in result.per_class if metrics.label != result.positive)
    rows = []
    for metric, value, interval, chance in [
        ("precision", rare.precision, rare.precision_interval, 1 - common_share),
        ("recall", rare.recall, rare.recall_interval, 1 - (result.baselines["recall"] or 0)),
    ]:
        title = f"{metric} of {shortened(rare.label, 20)}"
        interval_text = _format_interval(metric, value, interval)
        rows.append([title, percent(value), interval_text, "", percent(chance), ""])
    return rows


def has_lift(result: "Evaluation") -> bool:
    """Whether there are rows enough for a lift table to mean something."""
    n_positives = sum(each.rows for each in result.per_class if each.label == result.positive)
    return result.rows >= _FEWEST_ROWS_FOR_TENTHS and n_positives >= _FEWEST_POSITIVES_FOR_LIFT


def has_deciles(result: "Evaluation") -> bool:
    """Whether they mean something. Those of series would only sort the series by size."""
    has_enough_rows = result.rows >= _FEWEST_ROWS_FOR_TENTHS
    return bool(result.deciles) and has_enough_rows and not result.is_of_series


def decile_rows(result: "Evaluation") -> Cells:
    suffix = " rate" if result.exposure else ""
    headings = ["decile", "rows", f"predicted{suffix}", f"actual{suffix}"]
    if result.quantile is not None:
        headings.append("at or below")
    rows = []
    for number, decile in enumerate(result.deciles or (), 1):
        means = [amount(decile.predicted, 4), amount(decile.actual, 4)]
        row = [str(number), f"{decile.rows:,}", *means]
        if result.quantile is not None:
            row.append(percent(decile.share_below))
        rows.append(row)
    return [headings, *rows]


def segment_sentence(result: "Metrics", segment: "Segment") -> str:
    metric = "log_loss" if result.classes else "loss_value"
    reason = "It is too sure of itself"
    if segment.reason == "unexplained":
        reason = "It does little better than one guess for all rows"
    return (
        f"Where {quoted(segment.column)} is {quoted(segment.value)} ({segment.rows:,} rows), "
        f"{metric_title(metric, result.loss_title)} is {format_metric(metric, segment.loss)}, "
        f"against {format_metric(metric, segment.loss_elsewhere)} elsewhere. {reason} there."
    )


def rule_sentence(result: "Evaluation | Decision | Explanation | ModelInfo") -> str:
    """The `rule` of a result's JSON, with its threshold put into words."""
    return re.sub(
        r"^The positive class is (.*), predicted from p = (\S+) up\.",
        r"It flags a row as \1 if the probability is \2 or more.",
        result.rule or "",
    )


def baseline_sentence(result: "Metrics") -> str:
    if result.is_of_series:
        return _naive_forecasts_sentence(result)
    if result.baseline_class is None:
        guess = amount(result.baseline_prediction, 4)
        if result.exposure:
            return f"The baseline is the exposure times {guess}, the overall rate in training."
        statistic = "median" if result.loss == "mae" else "mean"
        if result.quantile is not None:
            statistic = f"rows' {result.quantile:g} quantile"
        return f"The baseline is always guessing {guess}, the training {statistic}."
    sentence = (
        f"For accuracy, the baseline is always guessing {quoted(result.baseline_class)}. "
        "For the rest, it is a guess that looks at no column."
    )
    if result.positive is None:
        sentence += " Precision, recall, F1 and the rankings are means over the classes."
    return sentence


def _naive_forecasts_sentence(result: "Metrics") -> str:
    best = result.best_naive_forecast
    if best is None:
        return "There is no baseline: that needs the saved model, and rows after its history."
    others = [
        f" Repeating {title} has an MAE of {amount(mae, 4)}."
        for title, mae in result.naive_forecasts.items()
        if title != best
    ]
    return f"The baseline repeats {best}.{''.join(others)}"


def confusion_cell(count: float) -> str:
    """A number of rows, or their weight."""
    return f"{count:,.0f}" if count % 1 == 0 and count < 1e15 else amount(count, 4)


def confusion_rows(result: "Evaluation") -> Cells:
    """The commonest confusions, each with its share of the true class. Empty if there is none."""
    mistakes = [
        (count, true, predicted)
        for true, counts in enumerate(result.confusion)
        for predicted, count in enumerate(counts)
        if count and predicted != true
    ]
    if not mistakes:
        return []
    mistakes.sort(key=lambda mistake: -mistake[0])
    rows = [
        [
            shortened(result.classes[true], 40),
            shortened(result.classes[predicted], 40),
            confusion_cell(count),
            f"{count / sum(result.confusion[true]):.0%}",
        ]
        for count, true, predicted in mistakes[:_MAX_CONFUSIONS]
    ]
    unit = "rows" if result.weight is None else "weight"
    return [["true", "predicted", unit, "of the true class"], *rows]


def class_rows(result: "Metrics") -> Cells:
    rows = [
        [
            shortened(metrics.label),
            f"{metrics.rows:,}",
            _share_with_interval(metrics.precision, metrics.precision_interval),
            _share_with_interval(metrics.recall, metrics.recall_interval),
            decimal(metrics.f1),
            decimal(metrics.roc_auc),
        ]
        for metrics in result.per_class
    ]
    return [["class", "rows", "precision", "recall", "F1", "ROC AUC"], *rows]


def choice_rows(choices: Sequence["Choice"]) -> Cells:
    rows = [
        [
            amount(choice.threshold, 3),
            percent(choice.flagged),
            percent(choice.precision),
            percent(choice.recall),
            UNDEFINED if choice.lift is None else f"{choice.lift:.1f}",
        ]
        for choice in choices
    ]
    return [["threshold", "flagged", "precision", "recall", "lift"], *rows]


def _share_with_interval(share: float | None, interval: "Interval | None") -> str:
    if share is None:
        return UNDEFINED
    if interval is None:
        return f"{share:.0%}"
    return f"{share:.0%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"


def group_outcome_rows(by: str, groups: Sequence["GroupMetrics"]) -> Cells:
    """What happened in each group, beside what the model predicts and flags there."""
    return _group_table(by, groups, [_outcome_cells(group) for group in groups])


def group_metric_rows(by: str, groups: Sequence["GroupMetrics"]) -> Cells:
    """How well the model does in each group."""
    metrics = _shown_metrics(groups[0])
    return _group_table(by, groups, [_metric_cells(group, metrics) for group in groups])


def _group_table(by: str, groups: Sequence["GroupMetrics"], cells: list[dict[str, str]]) -> Cells:
    """A row for each group, from its `cells` by heading. A star marks a small group."""
    rows = []
    for group, by_heading in zip(groups, cells, strict=True):
        star = " *" if group.small else ""
        rows.append([shortened(group.group) + star, f"{group.rows:,}", *by_heading.values()])
    return [[shortened(by), "rows", *cells[0]], *rows]


def _outcome_cells(group: "GroupMetrics") -> dict[str, str]:
    if len(group.classes) > 2:
        actual_shares = cast(list[float], group.actual)
        predicted_shares = cast(list[float], group.mean_predicted)
        cells = {}
        for index, label in enumerate(group.classes[:MAX_CLASSES]):
            heading = f"{shortened(label)}: actual / predicted"
            cells[heading] = f"{actual_shares[index]:.0%} / {predicted_shares[index]:.0%}"
        return cells
    actual = cast(float, group.actual)
    predicted = cast(float, group.mean_predicted)
    if not group.classes:
        return {"mean actual": amount(actual, 4), "mean predicted": amount(predicted, 4)}
    return {
        "actual": percent(actual),
        "predicted": percent(predicted),
        "flagged": _group_rate(group, "positive_rate"),
        "flagged ratio": _format_ratio(group.flagged_ratio),
        "unflagged ratio": _format_ratio(group.unflagged_ratio),
    }


def _metric_cells(group: "GroupMetrics", regression_metrics: Sequence[str]) -> dict[str, str]:
    if not group.classes:
        return {
            metric_title(metric, group.loss_title): format_metric(metric, getattr(group, metric))
            for metric in regression_metrics
        }
    cells = {"accuracy": _group_rate(group, "accuracy")}
    if group.positive is not None:
        cells["false positive"] = _group_rate(group, "false_positive_rate")
        cells["false negative"] = _group_rate(group, "false_negative_rate")
    cells["log loss"] = format_metric("log_loss", group.log_loss)
    return cells


def _group_rate(group: "GroupMetrics", metric: str) -> str:
    return _share_with_interval(getattr(group, metric), group.intervals[metric])


def _format_ratio(ratio: float | None) -> str:
    return UNDEFINED if ratio is None else f"{ratio:.2f}"


def gap_sentence(gap: "Gap") -> str:
    values = (gap.difference, *gap.interval)
    if gap.metric in _RATE_TITLES:
        size, low, high = (f"{100 * value:z.1f}" for value in values)
        title = _RATE_TITLES[gap.metric]
        size += " points"
    else:
        size, low, high = (amount(value, 4) for value in values)
        title = metric_title(gap.metric)
    caveat = " One of them is a small group." if gap.small else ""
    if gap.interval[0] <= 0:
        caveat = " That could be chance."
    return (
        f"Largest gap in {title}: {quoted(gap.highest)} is {size} above {quoted(gap.lowest)} "
        f"(95% interval {low} to {high}).{caveat}"
    )


def parity_rows(checks: Sequence["ParityCheck"]) -> Cells:
    rows = [
        [
            _PARITY_WORDS[check.kind],
            _PARITY_WORDS[check.through],
            f"{check.rows:,}",
            f"{check.max_abs_diff:.1e}",
            str(check.label_mismatches),
            "pass" if check.passed else "FAIL",
        ]
        for check in checks
    ]
    return [["rows", "run by", "checked", "max difference", "changed answers", "result"], *rows]


def direction_rows(checks: Sequence["DirectionCheck"]) -> Cells:
    rows = [
        [
            check.column,
            check.direction,
            f"{check.steps:,}",
            f"{check.against:,}",
            "FAIL" if check.against else "pass",
        ]
        for check in checks
    ]
    return [["column", "direction", "changes tried", "the wrong way", "result"], *rows]
