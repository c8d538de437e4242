"""Metrics for groups of rows: those of a column, with their largest gaps, and deciles."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.intervals import Interval, Proportions, Z, hull, newcombe
from peoplecli.evaluation.metrics import Metrics, measure
from peoplecli.model.model import Results
from peoplecli.schema.columns import DateColumn, NumberColumn
from peoplecli.schema.kinds import RawColumn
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
from peoplecli.tables.names import normalize
from peoplecli.tasks import Classification, Target
from peoplecli.tasks.metrics import share

SMALL_GROUP = 30
MOST_VALUES = 10
_MOST_GROUPS = 50
_RANGES = 5
_RESAMPLES = 200
EMPTY = "(missing)"
OTHER = "(other)"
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
    """The widest difference in one metric, with an interval that allows for its being the widest.

    `small` says that it rests on a small group.
    """

    metric: str
    highest: str
    lowest: str
    difference: float
    interval: Interval
    small: bool


def results_by(by: str, schema: Schema, results: Results) -> Results:
    """The results to measure by a column. By the --split-group column, each group's rows are units.

    The metrics are then about that one site or customer, and not about others like it.
    """
    is_unit = schema.group is not None and normalize(by) == normalize(schema.group)
    return replace(results, groups=None) if is_unit else results


def measure_groups(
    name: str, target: Target, results: Results, groups: Groups
) -> list[GroupMetrics]:
    """The metrics of each group that has any weight."""
    parts = [(group, results[rows]) for group, rows in groups]
    measured = [
        _measure(name, target, part, group) for group, part in parts if part.row_weights.any()
    ]
    reference = max(measured, key=lambda group: group.rows).flagged if measured else None
    if reference is None:
        return measured
    return [
        replace(
            group,
            flagged_ratio=share(group.flagged or 0, reference),
            unflagged_ratio=share(1 - (group.flagged or 0), 1 - reference),
        )
        for group in measured
    ]


def _measure(name: str, target: Target, results: Results, group: str) -> GroupMetrics:
    metrics = measure(name, target, results, _RESAMPLES)
    fields: dict[str, Any] = vars(metrics) | _means(target, results)
    if isinstance(target, Classification) and (at := target.positive_index) is not None:
        proportions = Proportions(results)
        flagged = target.decide(results.outputs) == at
        positive = results.targets == at
        rates = {
            "positive_rate": proportions.of(flagged),
            "false_positive_rate": proportions.of(flagged, ~positive),
            "false_negative_rate": proportions.of(~flagged, positive),
        }
        for rate, (value, interval) in rates.items():
            fields |= {rate: value, f"{rate}_interval": interval}
            fields["intervals"][rate] = interval
        fields["flagged"] = fields["positive_rate"]
    errors = None if metrics.accuracy is None else 1 - metrics.accuracy
    return GroupMetrics(group=group, small=len(results) < SMALL_GROUP, error_rate=errors, **fields)


def _means(target: Target, results: Results) -> dict[str, Any]:
    weights = results.row_weights / results.row_weights.sum()
    predicted = weights @ results.outputs
    if not target.classes:
        return {"actual": float(weights @ results.targets), "mean_predicted": float(predicted[0])}
    actual = np.bincount(results.targets, weights, len(target.classes))
    shown = slice(None) if target.positive is None else target.classes.index(target.positive)
    return {"actual": actual[shown].tolist(), "mean_predicted": predicted[shown].tolist()}


def largest_gaps(groups: list[GroupMetrics], *, simultaneous: bool = False) -> list[Gap]:
    """The widest gap in each metric. Small groups take part only when fewer than two others remain.

    The intervals have Bonferroni's adjustment for the pairs of groups, and if they are to be
    `simultaneous`, for the metrics too.
    """
    compared = {}
    for metric in _COMPARED:
        defined = [group for group in groups if group.intervals.get(metric)]
        large = [group for group in defined if not group.small]
        if len(defined) > 1:
            compared[metric] = large if len(large) > 1 else defined
    n_metrics = len(compared) if simultaneous else 1
    return [_gap(metric, among, n_metrics) for metric, among in compared.items()]


def _gap(metric: str, groups: list[GroupMetrics], n_metrics: int) -> Gap:
    lowest, *_, highest = sorted(groups, key=lambda group: getattr(group, metric))
    high = getattr(highest, metric)
    low = getattr(lowest, metric)
    ends = newcombe(high, hull(highest.intervals[metric]), low, hull(lowest.intervals[metric]))
    n_tests = n_metrics * math.comb(len(groups), 2)
    widening = NormalDist().inv_cdf(1 - 0.025 / n_tests) / Z
    limit = math.inf if metric in ("mae", "bias") else 1
    start, end = (high - low + widening * (each - (high - low)) for each in ends)
    return Gap(
        metric=metric,
        highest=highest.group,
        lowest=lowest.group,
        difference=high - low,
        interval=(max(start, -limit), min(end, limit)),
        small=highest.small or lowest.small,
    )


def groups_of(column: RawColumn) -> Groups:
    if column.kind in ("number", "date"):
        written = (DateColumn if column.kind == "date" else NumberColumn).format
        return _ranges(column.values.to_numpy(), written)
    commonest = grouped_spellings(column.values)[:_MOST_GROUPS]
    levels = in_order(next(iter(spellings)) for spellings in commonest)
    codes = Lookup({level: code for code, level in enumerate(levels, FIRST_LEVEL)})(column.values)
    return groups_of_codes(codes, levels)


def groups_of_codes(codes: Integers, levels: list[str]) -> Groups:
    names = {**dict(enumerate(levels, FIRST_LEVEL)), RARE: OTHER, MISSING: EMPTY}
    codes = np.where(codes == UNSEEN, RARE, codes)
    return _filled([(name, np.flatnonzero(codes == code)) for code, name in names.items()])


def groups_of_numbers(column: NumberColumn, values: Floats) -> Groups:
    """The groups of a feature of numbers, dates or ordered categories."""
    return _ranges(
        values, (lambda rank: column.order[int(rank)]) if column.order else column.format
    )


def _ranges(values: Floats, written: Callable[[float], str]) -> Groups:
    """A group for each value, or if there are many, ranges that hold about as many rows each."""
    present = values[~np.isnan(values)]
    tops = np.unique(present)
    if len(tops) > MOST_VALUES:
        tops = np.unique(np.quantile(present, np.arange(1, _RANGES + 1) / _RANGES, method="lower"))
    ranges = np.searchsorted(tops, values)
    groups = []
    for at, top in enumerate(tops):
        rows = np.flatnonzero(ranges == at)
        low = written(values[rows].min())
        high = written(top)
        groups.append((low if low == high else f"{low} to {high}", rows))
    return _filled([*groups, (EMPTY, np.flatnonzero(np.isnan(values)))])


def _filled(groups: Groups) -> Groups:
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
    # Shuffled, so that the order of the file cannot sort rows that have one prediction.
    kept = np.flatnonzero((results.row_weights > 0) & (exposures > 0))
    kept = np.random.default_rng(0).permutation(kept)
    order = kept[np.argsort(predictions[kept] / exposures[kept], kind="stable")]
    found = []
    for rows in filter(len, np.array_split(order, 10)):
        weights = results.row_weights[rows] / results.row_weights[rows].sum()
        actual = results.targets[rows]
        predicted = predictions[rows]
        exposure = weights @ exposures[rows]
        below = min(float(weights @ (actual <= predicted)), 1)
        found.append(
            Decile(
                rows=len(rows),
                actual=float(weights @ actual / exposure),
                predicted=float(weights @ predicted / exposure),
                share_below=None if quantile is None else below,
            )
        )
    return found
