"""The tables and sentences that compare groups of rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from peoplecli.display import MOST_CLASSES, Cells, share_with_interval, shown_metrics
from peoplecli.messages import (
    UNDEFINED,
    amount,
    format_metric,
    metric_title,
    percent,
    quoted,
    shortened,
)

if TYPE_CHECKING:
    from peoplecli.evaluation.groups import Gap, GroupMetrics

# Each column's heading, and the function that gives a group's cell.
_Columns = dict[str, Callable[["GroupMetrics"], str]]

RATIOS = "The ratios divide a group's shares, flagged and not, by those of the largest group."
_RATES = {
    "accuracy": "accuracy",
    "positive_rate": "share predicted positive",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
}


def outcome_rows(by: str, groups: Sequence["GroupMetrics"]) -> Cells:
    """What happened in each group, beside what the model predicts and flags there."""
    classes = groups[0].classes
    columns: _Columns = {}
    if len(classes) > 2:
        for at, label in enumerate(classes[:MOST_CLASSES]):
            columns[f"{shortened(label)}: actual / predicted"] = partial(_class_shares, at)
        return _table(by, groups, columns)
    write: Callable[[Any], str] = percent if classes else partial(amount, digits=4)
    columns["actual"] = lambda group: write(group.actual)
    columns["mean predicted"] = lambda group: write(group.mean_predicted)
    if classes:
        columns["flagged"] = partial(_rate, "positive_rate")
        columns["ratio"] = lambda group: _ratio(group.flagged_ratio)
        columns["unflagged ratio"] = lambda group: _ratio(group.unflagged_ratio)
    return _table(by, groups, columns)


def metric_rows(by: str, groups: Sequence["GroupMetrics"]) -> Cells:
    """How well the model does in each group."""
    first = groups[0]
    columns: _Columns = {}
    if not first.classes:
        for metric in shown_metrics(first):
            columns[metric_title(metric, first.loss_title)] = partial(_value, metric)
        return _table(by, groups, columns)
    columns["accuracy"] = partial(_rate, "accuracy")
    if first.positive is not None:
        columns["false positive"] = partial(_rate, "false_positive_rate")
        columns["false negative"] = partial(_rate, "false_negative_rate")
    columns["log loss"] = partial(_value, "log_loss")
    return _table(by, groups, columns)


def gap_sentence(gap: "Gap") -> str:
    values = (gap.difference, *gap.interval)
    if gap.metric in _RATES:
        size, low, high = (f"{100 * value:z.1f}" for value in values)
        what = f"{_RATES[gap.metric]}: {size} points"
    else:
        size, low, high = (amount(value, 4) for value in values)
        what = f"{metric_title(gap.metric)}: {size}"
    return (
        f"Largest gap in {what} ({low} to {high}), {quoted(gap.highest)} over {quoted(gap.lowest)}"
        f"{', with a small group' if gap.small else ''}."
    )


def _table(by: str, groups: Sequence["GroupMetrics"], columns: _Columns) -> Cells:
    return [[shortened(by), "rows", *columns]] + [
        [
            shortened(group.group) + " *" * group.small,
            f"{group.rows:,}",
            *(cell(group) for cell in columns.values()),
        ]
        for group in groups
    ]


def _class_shares(at: int, group: "GroupMetrics") -> str:
    shares = (cast(list[float], each)[at] for each in (group.actual, group.mean_predicted))
    return " / ".join(f"{share:.0%}" for share in shares)


def _value(metric: str, group: "GroupMetrics") -> str:
    return format_metric(metric, getattr(group, metric))


def _rate(metric: str, group: "GroupMetrics") -> str:
    return share_with_interval(getattr(group, metric), group.intervals[metric])


def _ratio(ratio: float | None) -> str:
    return UNDEFINED if ratio is None else f"{ratio:.2f}"
