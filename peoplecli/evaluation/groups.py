"""Metrics for each group of rows, and the largest gaps between groups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.intervals import Interval, count_units, newcombe, proportion
from peoplecli.evaluation.metrics import Metrics, measure
from peoplecli.model.model import Results
from peoplecli.schema.columns import DateColumn, NumberColumn
from peoplecli.schema.inference import RawColumn
from peoplecli.tables.categories import (
    FIRST_LEVEL,
    MISSING,
    RARE,
    UNSEEN,
    Lookup,
    grouped_spellings,
    in_order,
)
from peoplecli.tasks import Classification, Target

SMALL_GROUP = 30
MOST_VALUES = 10
_MOST_GROUPS = 50
_RANGES = 5
_RESAMPLES = 200
EMPTY, OTHER = "(missing)", "(other)"
_COMPARED = (
    "accuracy",
    "positive_rate",
    "false_positive_rate",
    "false_negative_rate",
    "mae",
    "bias",
    "share_below",
)

# Each group's name and rows.
Groups = list[tuple[str, Integers]]


@dataclass(frozen=True, kw_only=True)
class GroupMetrics(Metrics):
    """A model's metrics on one group of rows. The fields from `flagged` on need two classes.

    Attributes:
        actual: The mean target, or the share that is positive; of more classes, each one's share.
        mean_predicted: The mean prediction or probability, in the same form.
        flagged: The share predicted positive. `positive_rate` is the same figure.
        flagged_ratio: That share over the share of the group with the most rows, unless that is 0.
    """

    group: str
    small: bool
    actual: float | list[float]
    mean_predicted: float | list[float]
    error_rate: float | None
    flagged: float | None = None
    flagged_ratio: float | None = None
    positive_rate: float | None = None
    positive_rate_interval: Interval | None = None
    false_positive_rate: float | None = None
    false_positive_rate_interval: Interval | None = None
    false_negative_rate: float | None = None
    false_negative_rate_interval: Interval | None = None


@dataclass(frozen=True, kw_only=True)
class Gap:
    """The widest difference in one metric. `small` says that it rests on a small group."""

    metric: str
    highest: str
    lowest: str
    difference: float
    interval: Interval
    small: bool


def measure_groups(
    name: str, target: Target, results: Results, groups: Groups
) -> list[GroupMetrics]:
    parts = [(group, results[rows]) for group, rows in groups]
    found = [_measure(name, target, own, group) for group, own in parts if own.row_weights.any()]
    if not found or not (reference := largest_group(found).flagged):
        return found
    return [replace(each, flagged_ratio=(each.flagged or 0) / reference) for each in found]


def largest_group(groups: list[GroupMetrics]) -> GroupMetrics:
    return max(groups, key=lambda group: group.rows)


def _measure(name: str, target: Target, results: Results, group: str) -> GroupMetrics:
    if count_units(results) == 1:  # The figures are about that one site or series alone.
        results = replace(results, groups=None, series=None)
    metrics = measure(name, target, results, _RESAMPLES)
    fields: dict[str, Any] = vars(metrics) | _means(target, results)
    if isinstance(target, Classification) and (at := target.positive_index) is not None:
        flagged, positive = target.decide(results.outputs) == at, results.targets == at
        for rate, (happened, among) in {
            "positive_rate": (flagged, np.ones_like(positive)),
            "false_positive_rate": (flagged, ~positive),
            "false_negative_rate": (~flagged, positive),
        }.items():
            fields[rate], around = proportion(happened, among, results.row_weights)
            fields[f"{rate}_interval"] = around = around if metrics.accuracy_interval else None
            fields["intervals"] |= {rate: around} if around else {}
        fields["flagged"] = fields["positive_rate"]
    errors = None if metrics.accuracy is None else 1 - metrics.accuracy
    return GroupMetrics(group=group, small=len(results) < SMALL_GROUP, error_rate=errors, **fields)


def _means(target: Target, results: Results) -> dict[str, Any]:
    weights = results.row_weights / results.row_weights.sum()
    actual, predicted = weights @ results.targets, weights @ results.outputs
    if isinstance(target, Classification):
        actual = np.bincount(results.targets, weights, len(target.classes))
        if (at := target.positive_index) is not None:
            actual, predicted = actual[at], predicted[at]
    else:
        predicted = predicted[0]
    return {"actual": actual.tolist(), "mean_predicted": predicted.tolist()}


def largest_gaps(groups: list[GroupMetrics]) -> list[Gap]:
    """Small groups take part only when fewer than two others remain."""
    gaps = []
    for metric in _COMPARED:
        defined = [group for group in groups if metric in group.intervals]
        large = [group for group in defined if not group.small]
        ranked = sorted(large if len(large) > 1 else defined, key=lambda g: getattr(g, metric))
        if len(ranked) > 1:
            gaps.append(_gap(metric, ranked[-1], ranked[0]))
    return gaps


def _gap(metric: str, highest: GroupMetrics, lowest: GroupMetrics) -> Gap:
    high, low = ((getattr(g, metric), g.intervals[metric]) for g in (highest, lowest))
    return Gap(
        metric=metric,
        highest=highest.group,
        lowest=lowest.group,
        difference=high[0] - low[0],
        interval=newcombe(*high, *low),
        small=highest.small or lowest.small,
    )


def groups_of(column: RawColumn) -> Groups:
    if column.kind in ("number", "date"):
        return groups_of_numbers(column.values.to_numpy(), dated=column.kind == "date")
    commonest = grouped_spellings(column.values)[:_MOST_GROUPS]
    levels = in_order(next(iter(spellings)) for spellings in commonest)
    codes = Lookup({level: code for code, level in enumerate(levels, FIRST_LEVEL)})(column.values)
    return groups_of_codes(codes, levels)


def groups_of_codes(codes: Integers, levels: list[str]) -> Groups:
    names = {**dict(enumerate(levels, FIRST_LEVEL)), RARE: OTHER, MISSING: EMPTY}
    codes = np.where(codes == UNSEEN, RARE, codes)
    return _filled([(name, np.flatnonzero(codes == code)) for code, name in names.items()])


def groups_of_numbers(values: Floats, *, dated: bool) -> Groups:
    """Each value, or if there are many, ranges that hold about as many rows each."""
    present, written = values[~np.isnan(values)], (DateColumn if dated else NumberColumn).format
    tops = np.unique(present)
    if len(tops) > MOST_VALUES:
        tops = np.unique(np.quantile(present, np.arange(1, _RANGES + 1) / _RANGES, method="lower"))
    ranges = np.searchsorted(tops, values)
    groups = []
    for at, top in enumerate(tops):
        rows = np.flatnonzero(ranges == at)
        low, high = written(values[rows].min()), written(top)
        groups.append((low if low == high else f"{low} to {high}", rows))
    return _filled([*groups, (EMPTY, np.flatnonzero(np.isnan(values)))])


def _filled(groups: Groups) -> Groups:
    return [(name, rows) for name, rows in groups if len(rows)]
