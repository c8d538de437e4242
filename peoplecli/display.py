"""Results as rows of text, headings first, for the terminal and the report alike."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from peoplecli.messages import UNDEFINED, amount, decimal, percent, quoted, shortened

if TYPE_CHECKING:
    from peoplecli.evaluation.decisions import Choice
    from peoplecli.evaluation.groups import Gap, GroupMetrics
    from peoplecli.evaluation.intervals import Interval
    from peoplecli.evaluation.metrics import Metrics
    from peoplecli.exporting.results import ParityCheck

Cells = list[list[str]]

_units = partial(amount, digits=4)
# Each metric's name in words, and how its values are written.
METRICS: dict[str, tuple[str, Callable[[float | None], str]]] = {
    "accuracy": ("accuracy", percent),
    "precision": ("precision", percent),
    "recall": ("recall", percent),
    "f1": ("F1", decimal),
    "roc_auc": ("ROC AUC", decimal),
    "average_precision": ("average precision", decimal),
    "log_loss": ("log loss", decimal),
    "expected_cost": ("expected cost", decimal),
    "mae": ("MAE", _units),
    "rmse": ("RMSE", _units),
    "r2": ("R²", decimal),
    "bias": ("bias", _units),
}
_MOST_CLASSES = 30
_MACRO = ("precision", "recall", "f1", "roc_auc", "average_precision")
_RATES = {
    "accuracy": "accuracy",
    "positive_rate": "share predicted positive",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
}


def headline_rows(result: "Metrics") -> Cells:
    cells = [["metric", "model", "95% interval", "baseline"]]
    for metric, (name, written) in METRICS.items():
        if metric in result.baselines:
            macro = " (macro)" * (result.positive is None and metric in _MACRO)
            around = " to ".join(map(written, result.intervals.get(metric, ())))
            value, baseline = getattr(result, metric), result.baselines[metric]
            cells.append([name + macro, written(value), around, written(baseline)])
    return cells


def baseline_sentence(result: "Metrics") -> str:
    if result.baseline_class is None:
        mean = amount(result.baseline_prediction)
        return f"The baseline is always guessing {mean}, the training mean."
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
    columns: dict[str, Callable[[GroupMetrics], str]] = {"rows": lambda group: f"{group.rows:,}"}
    if not groups[0].classes:
        columns |= {METRICS[m][0]: partial(_figure, m) for m in ("mae", "rmse", "r2", "bias")}
    elif groups[0].positive is None:
        columns |= {
            "accuracy": partial(_rate, "accuracy"),
            "log loss": partial(_figure, "log_loss"),
        }
    else:
        headings = ("accuracy", "predicted positive", "false positive", "false negative")
        columns |= {name: partial(_rate, rate) for name, rate in zip(headings, _RATES, strict=True)}
        columns["log loss"] = partial(_figure, "log_loss")
    return [[shortened(by), *columns]] + [
        [shortened(group.group) + " *" * group.small, *(cell(group) for cell in columns.values())]
        for group in groups
    ]


def _figure(metric: str, group: "GroupMetrics") -> str:
    return METRICS[metric][1](getattr(group, metric))


def _rate(metric: str, group: "GroupMetrics") -> str:
    return _with_range(getattr(group, metric), group.intervals.get(metric))


def _with_range(share: float | None, interval: "Interval | None") -> str:
    if share is None or interval is None:
        return UNDEFINED
    return f"{share:.0%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"


def gap_sentence(gap: "Gap") -> str:
    figures = (gap.difference, *gap.interval)
    if gap.metric in _RATES:
        size, low, high = (f"{100 * figure:z.1f}" for figure in figures)
        what = f"{_RATES[gap.metric]}: {size} points"
    else:
        size, low, high = map(_units, figures)
        what = f"{METRICS[gap.metric][0]}: {size}"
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
