"""Results as sentences and as rows of text, headings first, for the terminal and the report alike.

The modules of this package import result types for annotations only, so that `--help` stays quick.
"""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING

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
    from peoplecli.evaluation.decisions import Choice
    from peoplecli.evaluation.evaluate import Evaluation
    from peoplecli.evaluation.intervals import Interval
    from peoplecli.evaluation.metrics import Metrics
    from peoplecli.evaluation.segments import Segment
    from peoplecli.exporting.results import ParityCheck

Cells = list[list[str]]

# What a regression's table shows: the metrics that its objective does not fight.
_HEADLINES = {
    "mse": ("mae", "rmse", "r2", "bias"),
    "mae": ("loss_value", "bias"),
    "quantile": ("loss_value", "share_below"),
}
_FOR_A_DEVIANCE = ("loss_value", "rmse", "r2", "bias")
_FOR_SERIES = ("wape", "mase")
_MACRO = ("precision", "recall", "f1", "roc_auc", "average_precision")
_COMMON_SHARE = 0.6
_CONFUSIONS = 10
MOST_CLASSES = 30


def headline_rows(result: "Evaluation") -> Cells:
    """The metrics that suit the model, each beside its held-out value if these are new rows."""
    at_training = result.at_training or {}
    cells = [["metric", "model", "95% interval", "at training", "baseline"]]
    for metric in shown_metrics(result):
        macro = " (macro)" * (result.positive is None and metric in _MACRO)
        cells.append(
            [
                metric_title(metric, result.loss_title) + macro,
                format_metric(metric, getattr(result, metric)),
                _span(metric, result.intervals[metric]),
                format_metric(metric, at_training.get(metric)),
                format_metric(metric, result.baselines[metric]),
            ]
        )
    cells += _rare_class_rows(result)
    shown = (True, True, any(row[2] for row in cells[1:]), bool(at_training), True)
    return [list(compress(row, shown)) for row in cells]


def shown_metrics(result: "Metrics") -> Sequence[str]:
    if result.loss is None:
        return [metric for metric in METRICS if metric in result.baselines]
    metrics = _HEADLINES.get(result.loss, _FOR_A_DEVIANCE)
    if result.main_metric == "rmse" and result.loss != "mse":
        metrics = (*_HEADLINES["mse"], "loss_value")
    return [*metrics, *(metric for metric in _FOR_SERIES if metric in result.baselines)]


def _span(metric: str, interval: "Interval | None") -> str:
    return " to ".join(format_metric(metric, end) for end in interval or ())


def _rare_class_rows(result: "Metrics") -> Cells:
    """The rare class's precision and recall, which those of a common positive class would hide."""
    share = result.baseline_accuracy or 0
    if result.positive is None or result.positive != result.baseline_class or share < _COMMON_SHARE:
        return []
    (rare,) = (each for each in result.per_class if each.label != result.positive)
    metrics = {
        "precision": (rare.precision, rare.precision_interval, 1 - share),
        "recall": (rare.recall, rare.recall_interval, 1 - (result.baselines["recall"] or 0)),
    }
    label = shortened(rare.label, 20)
    return [
        [f"{metric} of {label}", percent(value), _span(metric, interval), "", percent(chance)]
        for metric, (value, interval, chance) in metrics.items()
    ]


def forecast_rows(result: "Metrics") -> Cells:
    """The MAE of a model of series and of the naive forecasts. Empty for any other model."""
    if not (forecasts := result.naive_forecasts):
        return []
    errors = {"this model": result.mae} | forecasts
    return [["forecast", "MAE"], *([name, amount(mae, 4)] for name, mae in errors.items())]


def decile_rows(result: "Evaluation") -> Cells:
    rate = " rate" * result.exposure
    has_quantile = result.quantile is not None
    headings = ["decile", "rows", f"predicted{rate}", f"actual{rate}"]
    return [headings + ["at or below"] * has_quantile] + [
        [str(at), f"{each.rows:,}", amount(each.predicted, 4), amount(each.actual, 4)]
        + [percent(each.share_below)] * has_quantile
        for at, each in enumerate(result.deciles or (), 1)
    ]


def segment_sentence(result: "Metrics", segment: "Segment") -> str:
    metric = "log_loss" if result.classes else "loss_value"
    why = "It errs more than it expects to"
    if segment.reason == "unexplained":
        why = "It hardly beats a constant"
    return (
        f"Where {quoted(segment.column)} is {quoted(segment.value)} ({segment.rows:,} rows), "
        f"{metric_title(metric, result.loss_title)} is {format_metric(metric, segment.loss)}, "
        f"against {format_metric(metric, segment.loss_elsewhere)} elsewhere. {why} there."
    )


def baseline_sentence(result: "Metrics") -> str:
    if result.baseline_class is None:
        guess = amount(result.baseline_prediction)
        if result.exposure:
            return f"The baseline is the exposure times {guess}, one rate for all of training."
        statistic = "median" if result.loss == "mae" else "mean"
        if result.quantile is not None:
            statistic = f"rows' {result.quantile:g} quantile"
        return f"The baseline is always guessing {guess}, the training {statistic}."
    costs = " For cost, it is the best single class." * (result.expected_cost is not None)
    return (
        f"The baseline is always guessing {shortened(result.baseline_class, 30)} for accuracy, the "
        f"training shares for log loss, and chance for the rest.{costs}"
    )


def leading(by_class: Mapping[str, float]) -> Mapping[str, float]:
    """All of a few classes, in their order; of many, the largest."""
    ranked = sorted(by_class.items(), key=lambda pair: -pair[1])
    return by_class if len(ranked) <= MOST_CLASSES else dict(ranked[:MOST_CLASSES])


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
    mistakes.sort(key=lambda mistake: -mistake[0])
    rows = [
        [
            shortened(result.classes[true], 40),
            shortened(result.classes[predicted], 40),
            confusion_cell(count),
            f"{count / sum(result.confusion[true]):.0%}",
        ]
        for count, true, predicted in mistakes[:_CONFUSIONS]
    ]
    unit = "rows" if result.weight is None else "weight"
    return rows and [["true", "predicted", unit, "of the true class"], *rows]


def class_rows(result: "Metrics") -> Cells:
    return [["class", "rows", "precision", "recall", "F1", "ROC AUC"]] + [
        [
            shortened(each.label),
            f"{each.rows:,}",
            share_with_interval(each.precision, each.precision_interval),
            share_with_interval(each.recall, each.recall_interval),
            decimal(each.f1),
            decimal(each.roc_auc),
        ]
        for each in result.per_class
    ]


def choice_rows(choices: Sequence["Choice"]) -> Cells:
    return [["threshold", "flagged", "precision", "recall", "lift"]] + [
        [
            amount(each.threshold, 3),
            *map(percent, (each.flagged, each.precision, each.recall)),
            UNDEFINED if each.lift is None else f"{each.lift:.1f}",
        ]
        for each in choices
    ]


def share_with_interval(share: float | None, interval: "Interval | None") -> str:
    if share is None:
        return UNDEFINED
    if interval is None:
        return f"{share:.0%}"
    return f"{share:.0%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"


def parity_rows(checks: Sequence["ParityCheck"]) -> Cells:
    return [["rows", "through", "checked", "max difference", "label mismatches", "result"]] + [
        [
            check.kind,
            check.through,
            f"{check.rows:,}",
            f"{check.max_abs_diff:.1e}",
            str(check.label_mismatches),
            "pass" if check.passed else "FAIL",
        ]
        for check in checks
    ]
