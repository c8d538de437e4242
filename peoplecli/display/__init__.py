"""Results as rows of text, headings first, for the terminal and the report alike."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, cast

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
    from peoplecli.evaluation.groups import Gap, GroupMetrics
    from peoplecli.evaluation.intervals import Interval
    from peoplecli.evaluation.metrics import Metrics
    from peoplecli.evaluation.segments import Segment
    from peoplecli.exporting.results import ParityCheck

Cells = list[list[str]]

_units = partial(amount, digits=4)
# What a regression's table shows: the loss, and the metrics that its objective does not fight.
_HEADLINES = {
    "mse": ("mae", "rmse", "r2", "bias", "loss_value"),
    "mae": ("loss_value", "bias"),
    "quantile": ("loss_value", "share_below"),
}
_FOR_A_MEAN = ("loss_value", "rmse", "r2", "bias")
_FORECASTS = {"last_value": "the last value", "last_season": "the same period of the last season"}
_COMMON_SHARE = 0.6
_MOST_CLASSES = 30
_MACRO = ("precision", "recall", "f1", "roc_auc", "average_precision")
_RATES = {
    "accuracy": "accuracy",
    "positive_rate": "share predicted positive",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
}


def headline_rows(result: "Metrics") -> Cells:
    """The metrics that suit the model, each beside its held-out value if these are new rows."""
    before = getattr(result, "at_training", None) or {}
    cells = [["metric", "model", "95% interval", "at training", "baseline"]]
    for metric in _shown_metrics(result):
        macro = " (macro)" * (result.positive is None and metric in _MACRO)
        figures = (getattr(result, metric), before.get(metric), result.baselines[metric])
        value, earlier, baseline = (format_metric(metric, figure) for figure in figures)
        around = _span(metric, result.intervals.get(metric))
        cells.append(
            [metric_title(metric, result.loss_title) + macro, value, around, earlier, baseline]
        )
    cells += _rare_class_rows(result)
    shown = (True, True, any(row[2] for row in cells[1:]), bool(before), True)
    return [list(compress(row, shown)) for row in cells]


def _shown_metrics(result: "Metrics") -> Sequence[str]:
    if result.loss is None:
        return [metric for metric in METRICS if metric in result.baselines]
    return _HEADLINES.get("mse" if result.main_metric == "rmse" else result.loss, _FOR_A_MEAN)


def _span(metric: str, interval: "Interval | None") -> str:
    return " to ".join(format_metric(metric, end) for end in interval or ())


def _rare_class_rows(result: "Metrics") -> Cells:
    """Where the positive class is the common one, its own figures hide what the rule misses."""
    share = result.baseline_accuracy or 0
    if result.positive is None or result.positive != result.baseline_class or share < _COMMON_SHARE:
        return []
    (rare,) = (each for each in result.per_class if each.label != result.positive)
    figures = {
        "precision": (rare.precision, rare.precision_interval, 1 - share),
        "recall": (rare.recall, rare.recall_interval, 1 - (result.baselines["recall"] or 0)),
    }
    label = shortened(rare.label, 20)
    return [
        [f"{metric} of {label}", percent(value), _span(metric, around), "", percent(chance)]
        for metric, (value, around, chance) in figures.items()
    ]


def forecast_rows(result: "Metrics") -> Cells:
    """The MAE of a model of series and of the naive forecasts. Empty for any other model."""
    naive = [
        [title, _units(result.baselines[name])]
        for name, title in _FORECASTS.items()
        if name in result.baselines
    ]
    return [["forecast", "MAE"], ["this model", _units(result.mae)], *naive] if naive else []


def decile_rows(result: "Evaluation") -> Cells:
    rate, below = " rate" * result.exposure, result.quantile is not None
    headings = ["decile", "rows", f"predicted{rate}", f"actual{rate}", *["at or below"] * below]
    return [headings] + [
        [str(at), f"{each.rows:,}", _units(each.predicted), _units(each.actual)]
        + [percent(each.share_below)] * below
        for at, each in enumerate(result.deciles or (), 1)
    ]


def segment_sentence(result: "Metrics", segment: "Segment") -> str:
    metric, why = "log_loss" if result.classes else "loss_value", "It errs more than it expects to"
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
            return f"The baseline is the exposure times {guess}, the best single rate in training."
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
    """All of a few classes, in their own order; of many, the largest."""
    ranked = sorted(by_class.items(), key=lambda pair: -pair[1])
    return by_class if len(ranked) <= _MOST_CLASSES else dict(ranked[:_MOST_CLASSES])


def confusion_cell(count: float) -> str:
    """A number of rows, or their weight."""
    return f"{count:,.0f}" if count % 1 == 0 and count < 1e15 else _units(count)


def class_rows(result: "Metrics") -> Cells:
    return [["class", "rows", "precision", "recall", "F1", "ROC AUC"]] + [
        [
            shortened(each.label),
            f"{each.rows:,}",
            _with_range(each.precision, each.precision_interval),
            _with_range(each.recall, each.recall_interval),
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


def group_rows(by: str, groups: Sequence["GroupMetrics"]) -> Cells:
    """How well the model does in each group."""
    columns: dict[str, Callable[[GroupMetrics], str]] = {"rows": lambda group: f"{group.rows:,}"}
    if not (first := groups[0]).classes:
        metrics = [m for m in _shown_metrics(first) if (m, first.loss) != ("loss_value", "mse")]
        columns |= {
            metric_title(metric, first.loss_title): partial(_figure, metric) for metric in metrics
        }
    else:
        columns["accuracy"] = partial(_rate, "accuracy")
        if first.positive is not None:
            columns["false positive"] = partial(_rate, "false_positive_rate")
            columns["false negative"] = partial(_rate, "false_negative_rate")
        columns["log loss"] = partial(_figure, "log_loss")
    return _by_group(by, groups, columns)


def outcome_rows(by: str, groups: Sequence["GroupMetrics"]) -> Cells:
    """What happened in each group, beside what the model predicts and flags there."""
    first = groups[0]
    columns: dict[str, Callable[[GroupMetrics], str]] = {"rows": lambda group: f"{group.rows:,}"}
    if len(first.classes) > 2:
        for at, label in enumerate(first.classes[:_MOST_CLASSES]):
            columns[f"{shortened(label)}: actual / predicted"] = partial(_class_shares, at)
        return _by_group(by, groups, columns)
    write: Callable[[Any], str] = percent if first.classes else _units
    columns["actual"] = lambda group: write(group.actual)
    columns["mean predicted"] = lambda group: write(group.mean_predicted)
    if first.classes:
        columns["flagged"] = partial(_rate, "positive_rate")
        columns["ratio to largest group"] = lambda group: (
            UNDEFINED if group.flagged_ratio is None else f"{group.flagged_ratio:.2f}"
        )
    return _by_group(by, groups, columns)


def _by_group(
    by: str,
    groups: Sequence["GroupMetrics"],
    columns: Mapping[str, Callable[["GroupMetrics"], str]],
) -> Cells:
    return [[shortened(by), *columns]] + [
        [shortened(group.group) + " *" * group.small, *(cell(group) for cell in columns.values())]
        for group in groups
    ]


def _class_shares(at: int, group: "GroupMetrics") -> str:
    shares = (cast(list[float], each)[at] for each in (group.actual, group.mean_predicted))
    return " / ".join(f"{share:.0%}" for share in shares)


def _figure(metric: str, group: "GroupMetrics") -> str:
    return format_metric(metric, getattr(group, metric))


def _rate(metric: str, group: "GroupMetrics") -> str:
    return _with_range(getattr(group, metric), group.intervals.get(metric))


def _with_range(share: float | None, interval: "Interval | None") -> str:
    if share is None:
        return UNDEFINED
    if interval is None:
        return f"{share:.0%}"
    return f"{share:.0%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"


def gap_sentence(gap: "Gap") -> str:
    figures = (gap.difference, *gap.interval)
    if gap.metric in _RATES:
        size, low, high = (f"{100 * figure:z.1f}" for figure in figures)
        what = f"{_RATES[gap.metric]}: {size} points"
    else:
        size, low, high = map(_units, figures)
        what = f"{metric_title(gap.metric)}: {size}"
    return (
        f"Largest gap in {what} ({low} to {high}), {quoted(gap.highest)} over {quoted(gap.lowest)}"
        f"{', with a small group' if gap.small else ''}."
    )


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
