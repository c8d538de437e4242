"""Metrics for groups of rows: those of a column, with their largest gaps, and deciles."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.display.blocks import displayed
from peoplecli.evaluation.intervals import TAIL, Z_95, Interval, Proportions, hull, newcombe
from peoplecli.evaluation.metrics import HEADLINE_FIELDS, Metrics, measure
from peoplecli.model.model import Results
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.columns import DateColumn, NumberColumn
from peoplecli.schema.schema import Schema
from peoplecli.tables.categories import (
    FIRST_LEVEL,
    MISSING,
    RARE,
    UNSEEN,
    Lookup,
    grouped_spellings,
    in_order,
)
from peoplecli.tables.cells import normalize
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.metrics import share

# A group of fewer rows is marked as small.
SMALL_GROUP = 30
# A column with more distinct numbers than this is cut into `_N_RANGES` ranges.
MOST_VALUES = 10
_N_RANGES = 5
_MOST_GROUPS = 50
_RESAMPLES = 200
EMPTY = "(missing)"
OTHER = "(other)"
_GAP_METRICS = (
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


@displayed(None, "group", *HEADLINE_FIELDS)
@dataclass(frozen=True, kw_only=True)
class GroupMetrics(Metrics):
    """A model's metrics on one group of rows. The fields from `flagged` on need two classes.

    Attributes:
        actual: The mean target, or the share that is positive, or each class's share.
        mean_predicted: The mean prediction or probability, in the same form.
        flagged: The share predicted positive. `positive_rate` is the same number.
        flagged_ratio: That share over the share of the group with the most rows, unless that is 0.
        unflagged_ratio: The same ratio of the shares that are not flagged.
    """

    group: str
    small: bool
    actual: float | list[float]
    mean_predicted: float | list[float]
    error_rate: float | None
    flagged: float | None = None
    flagged_ratio: float | None = None
    unflagged_ratio: float | None = None
    positive_rate: float | None = None
    positive_rate_interval: Interval | None = None
    false_positive_rate: float | None = None
    false_positive_rate_interval: Interval | None = None
    false_negative_rate: float | None = None
    false_negative_rate_interval: Interval | None = None


@dataclass(frozen=True, kw_only=True)
class Gap:
    """The largest difference between two groups in one metric.

    The interval allows for its being the largest of many. `small` says that either group is small.
    """

    metric: str
    highest: str
    lowest: str
    difference: float
    interval: Interval
    small: bool


def results_by(by: str, schema: Schema, results: Results) -> Results:
    """The results to measure by a column. If that is the --split-group column, rows are the units.

    The metrics are then about that one site or customer, and not about others like it.
    """
    is_unit = schema.group is not None and normalize(by) == normalize(schema.group)
    return replace(results, groups=None) if is_unit else results


def measure_groups(
    name: str, target: Target, results: Results, groups: Groups
) -> list[GroupMetrics]:
    """The metrics of each group that has any weight."""
    measured = [
        _measure_group(name, target, results[rows], group)
        for group, rows in groups
        if results.weights is None or results.weights[rows].any()
    ]
    if not measured:
        return []
    largest = max(measured, key=lambda group: group.rows)
    if largest.flagged is None:
        return measured
    return [
        replace(
            group,
            flagged_ratio=share(group.flagged or 0, largest.flagged),
            unflagged_ratio=share(1 - (group.flagged or 0), 1 - largest.flagged),
        )
        for group in measured
    ]


def _measure_group(name: str, target: Target, results: Results, group: str) -> GroupMetrics:
    metrics = measure(name, target, results, _RESAMPLES)
    fields: dict[str, Any] = vars(metrics) | _actual_and_predicted(target, results)
    if target.positive is not None:
        for metric, (value, interval) in _decision_rates(target, results).items():
            fields[metric] = value
            fields[f"{metric}_interval"] = interval
            fields["intervals"][metric] = interval
        fields["flagged"] = fields["positive_rate"]
    return GroupMetrics(
        group=group,
        small=len(results) < SMALL_GROUP,
        error_rate=None if metrics.accuracy is None else 1 - metrics.accuracy,
        **fields,
    )


def _decision_rates(
    target: Classification, results: Results
) -> dict[str, tuple[float | None, Interval | None]]:
    """The rates by which a binary classifier's groups are compared, each with its interval."""
    proportions = Proportions(results)
    is_flagged = target.decide(results.outputs) == target.positive_index
    is_positive = results.targets == target.positive_index
    return {
        "positive_rate": proportions.of(is_flagged),
        "false_positive_rate": proportions.of(is_flagged, among=~is_positive),
        "false_negative_rate": proportions.of(~is_flagged, among=is_positive),
    }


def _actual_and_predicted(target: Target, results: Results) -> dict[str, Any]:
    weights = results.row_weights / results.row_weights.sum()
    predicted = weights @ results.outputs
    if not target.classes:
        return {"actual": float(weights @ results.targets), "mean_predicted": float(predicted[0])}
    actual = np.bincount(results.targets, weights, len(target.classes))
    shown = slice(None) if target.positive_index is None else target.positive_index
    return {"actual": actual[shown].tolist(), "mean_predicted": predicted[shown].tolist()}


def largest_gaps(groups: list[GroupMetrics], *, simultaneous: bool = False) -> list[Gap]:
    """The largest gap in each metric. Small groups count only if fewer than two others remain.

    The intervals have Bonferroni's adjustment for the pairs of groups, and if they are to be
    `simultaneous`, for the metrics too.
    """
    groups_by_metric = {}
    for metric in _GAP_METRICS:
        with_interval = [group for group in groups if group.intervals.get(metric)]
        large = [group for group in with_interval if not group.small]
        if len(with_interval) > 1:
            groups_by_metric[metric] = large if len(large) > 1 else with_interval
    n_metrics = len(groups_by_metric) if simultaneous else 1
    return [_gap(metric, compared, n_metrics) for metric, compared in groups_by_metric.items()]


def _gap(metric: str, groups: list[GroupMetrics], n_metrics: int) -> Gap:
    """The gap with Newcombe's interval, widened by z(0.025 / tests) / z(0.025)."""
    lowest, *_, highest = sorted(groups, key=lambda group: getattr(group, metric))
    high = getattr(highest, metric)
    low = getattr(lowest, metric)
    difference = high - low
    start, end = newcombe(
        high, hull(highest.intervals[metric]), low, hull(lowest.intervals[metric])
    )
    n_tests = n_metrics * math.comb(len(groups), 2)
    widening = NormalDist().inv_cdf(1 - TAIL / n_tests) / Z_95
    start = difference + widening * (start - difference)
    end = difference + widening * (end - difference)
    limit = math.inf if metric in ("mae", "bias") else 1
    return Gap(
        metric=metric,
        highest=highest.group,
        lowest=lowest.group,
        difference=difference,
        interval=(max(start, -limit), min(end, limit)),
        small=highest.small or lowest.small,
    )


def groups_of(column: RawColumn) -> Groups:
    """The groups of any column of a file: ranges of numbers or dates, or the commonest values."""
    if column.kind == "date":
        return _ranges(column.values.to_numpy(), DateColumn.format)
    if column.kind == "number":
        return _ranges(column.values.to_numpy(), NumberColumn.format)
    commonest = grouped_spellings(column.values)[:_MOST_GROUPS]
    levels = in_order(next(iter(spellings)) for spellings in commonest)
    lookup = Lookup({level: code for code, level in enumerate(levels, FIRST_LEVEL)})
    return groups_of_codes(lookup(column.values), levels)


def groups_of_codes(codes: Integers, levels: list[str]) -> Groups:
    """The groups of a feature of categories. Rare and unseen values share one."""
    names = dict(enumerate(levels, FIRST_LEVEL)) | {RARE: OTHER, MISSING: EMPTY}
    codes = np.where(codes == UNSEEN, RARE, codes)
    return _without_empty([(name, np.flatnonzero(codes == code)) for code, name in names.items()])


def groups_of_numbers(column: NumberColumn, values: Floats) -> Groups:
    """The groups of a feature of numbers, dates or ordered categories."""
    if column.order:
        return _ranges(values, lambda rank: column.order[int(rank)])
    return _ranges(values, column.format)


def _ranges(values: Floats, format_value: Callable[[float], str]) -> Groups:
    """A group for each value, or if there are many, ranges that hold about as many rows each."""
    present = values[~np.isnan(values)]
    upper_ends = np.unique(present)
    if len(upper_ends) > MOST_VALUES:
        levels = np.arange(1, _N_RANGES + 1) / _N_RANGES
        upper_ends = np.unique(np.quantile(present, levels, method="lower"))
    range_of_row = np.searchsorted(upper_ends, values)
    groups: Groups = []
    for index, upper_end in enumerate(upper_ends):
        rows = np.flatnonzero(range_of_row == index)
        low = format_value(values[rows].min())
        high = format_value(upper_end)
        groups.append((low if low == high else f"{low} to {high}", rows))
    groups.append((EMPTY, np.flatnonzero(np.isnan(values))))
    return _without_empty(groups)


def _without_empty(groups: Groups) -> Groups:
    return [(name, rows) for name, rows in groups if len(rows)]


@dataclass(frozen=True, kw_only=True)
class Decile:
    """A tenth of the rows, with their mean target and prediction, or under an exposure, rates.

    A quantile is not meant to match the mean, so it also gets the share of targets at or below it.
    """

    rows: int
    actual: float
    predicted: float
    share_below: float | None = None


def deciles(results: Results, quantile: float | None) -> list[Decile]:
    """The tenths of the rows, by rising prediction or rate. Rows with no weight are left out."""
    exposures = np.ones(len(results)) if results.exposures is None else results.exposures
    predictions = results.outputs[:, 0]
    kept = np.flatnonzero((results.row_weights > 0) & (exposures > 0))
    # Shuffled, so that ties in the prediction are not broken by the order of the file.
    kept = np.random.default_rng(0).permutation(kept)
    order = kept[np.argsort(predictions[kept] / exposures[kept], kind="stable")]
    tenths = []
    for rows in np.array_split(order, 10):
        if not len(rows):
            continue
        weights = results.row_weights[rows] / results.row_weights[rows].sum()
        actual = results.targets[rows]
        predicted = predictions[rows]
        mean_exposure = weights @ exposures[rows]
        share_below = min(float(weights @ (actual <= predicted)), 1)
        tenths.append(
            Decile(
                rows=len(rows),
                actual=float(weights @ actual / mean_exposure),
                predicted=float(weights @ predicted / mean_exposure),
                share_below=None if quantile is None else share_below,
            )
        )
    return tenths
