"""An `Evaluation` as rows of text, headings first, for the terminal and the report alike."""

from collections.abc import Mapping

from peoplecli.evaluation.groups import Gap
from peoplecli.evaluation.intervals import Interval
from peoplecli.evaluation.results import Evaluation
from peoplecli.figures import decimal, decimals, percent, percents
from peoplecli.messages import quoted, shortened

Cells = list[list[str]]

_RATE_NAMES = {
    "accuracy": "accuracy",
    "positive_rate": "share predicted positive",
    "false_positive_rate": "false positive rate",
    "false_negative_rate": "false negative rate",
}


def headline_rows(result: Evaluation, intervals: Mapping[str, Interval]) -> Cells:
    """`intervals` may add those of the metrics after accuracy."""
    macro, around = ("" if result.positive is not None else " (macro)"), intervals.get
    return [
        [
            "metric",
            "model",
            "95% interval",
            f"always guessing {shortened(result.baseline_class, 20)}",
        ],
        [
            "accuracy",
            percent(result.accuracy),
            percents(result.accuracy_interval),
            percent(result.baseline_accuracy),
        ],
        [f"precision{macro}", percent(result.precision), percents(around("precision")), ""],
        [f"recall{macro}", percent(result.recall), percents(around("recall")), ""],
        [f"F1{macro}", decimal(result.f1), decimals(around("f1")), ""],
        [f"ROC AUC{macro}", decimal(result.roc_auc), decimals(around("roc_auc")), ""],
        ["log loss", decimal(result.log_loss), decimals(around("log_loss")), ""],
    ]


def class_rows(result: Evaluation) -> Cells:
    return [["class", "rows", "precision", "recall", "F1", "ROC AUC"]] + [
        [
            shortened(each.label),
            f"{each.rows:,}",
            percent(each.precision),
            percent(each.recall),
            decimal(each.f1),
            decimal(each.roc_auc),
        ]
        for each in result.per_class
    ]


def group_rows(result: Evaluation) -> Cells:
    binary = result.positive is not None
    rates = ["predicted positive", "false positive", "false negative"] if binary else ["errors"]
    cells = [[shortened(result.by or ""), "rows", "accuracy", *rates, "log loss"]]
    for group in result.groups or []:
        own = [
            _with_range(getattr(group, rate), getattr(group, f"{rate}_interval"))
            for rate in (_RATE_NAMES if binary else ["accuracy"])
        ]
        errors = [] if binary else [percent(group.error_rate)]
        name = shortened(group.group) + (" *" if group.small else "")
        cells.append([name, f"{group.rows:,}", *own, *errors, decimal(group.log_loss)])
    return cells


def _with_range(share: float | None, interval: Interval | None) -> str:
    if share is None or interval is None:
        return percent(None)
    return f"{share:.0%} ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})"


def gap_sentence(gap: Gap) -> str:
    low, high = (100 * end for end in gap.interval)
    return (
        f"Largest gap in {_RATE_NAMES[gap.metric]}: {100 * gap.difference:.1f} points "
        f"({low:.1f} to {high:.1f}), {quoted(gap.highest)} over {quoted(gap.lowest)}"
        f"{', with a small group' if gap.small else ''}."
    )
