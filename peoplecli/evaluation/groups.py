"""Metrics for each group of rows, and the largest gaps between groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.intervals import Interval, newcombe, share, wilson_if_defined
from peoplecli.evaluation.metrics import Metrics
from peoplecli.schema.columns import FIRST_LEVEL, MISSING, RARE, UNSEEN
from peoplecli.schema.describe import spelt
from peoplecli.schema.kinds import looks_dated, looks_numeric
from peoplecli.schema.lookup import Lookup, grouped_spellings, in_order
from peoplecli.tables.cells import Parsed, as_text
from peoplecli.tables.dates import read_dates
from peoplecli.tables.numbers import read_numbers

SMALL_GROUP = 30
_MOST_GROUPS = 50
_MOST_VALUES = 10
_RANGES = 5
_EMPTY = "(missing)"
_RATES = ("accuracy", "positive_rate", "false_positive_rate", "false_negative_rate")

Groups = list[tuple[str, Integers]]


@dataclass(frozen=True, kw_only=True)
class GroupMetrics(Metrics):
    """`positive_rate` is the share predicted positive. The rates are None past two classes."""

    group: str
    small: bool
    error_rate: float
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


def group_metrics(group: str, metrics: Metrics) -> GroupMetrics:
    fields: dict[str, Any] = vars(metrics) | {"error_rate": 1 - metrics.accuracy}
    if metrics.positive is not None:
        yes = metrics.classes.index(metrics.positive)
        positives, negatives = metrics.confusion[yes], metrics.confusion[1 - yes]
        for rate, counts in {
            "positive_rate": (positives[yes] + negatives[yes], metrics.rows),
            "false_positive_rate": (negatives[yes], sum(negatives)),
            "false_negative_rate": (positives[1 - yes], sum(positives)),
        }.items():
            fields |= {rate: share(*counts), f"{rate}_interval": wilson_if_defined(*counts)}
    return GroupMetrics(group=group, small=metrics.rows < SMALL_GROUP, **fields)


def largest_gaps(groups: list[GroupMetrics]) -> list[Gap]:
    """Small groups take part only when fewer than two others remain."""
    gaps = []
    for metric in _RATES:
        defined = [group for group in groups if getattr(group, metric) is not None]
        large = [group for group in defined if not group.small]
        ranked = sorted(large if len(large) > 1 else defined, key=lambda g: getattr(g, metric))
        if len(ranked) > 1:
            gaps.append(_gap(metric, ranked[-1], ranked[0]))
    return gaps


def _gap(metric: str, highest: GroupMetrics, lowest: GroupMetrics) -> Gap:
    high, low = ((getattr(g, metric), getattr(g, f"{metric}_interval")) for g in (highest, lowest))
    return Gap(
        metric=metric,
        highest=highest.group,
        lowest=lowest.group,
        difference=high[0] - low[0],
        interval=newcombe(*high, *low),
        small=highest.small or lowest.small,
    )


def groups_of_cells(cells: pl.Series, *, categorical: bool, decimal: str | None) -> Groups:
    """Each group's name and rows. Many numbers or dates are cut into ranges."""
    if not categorical and cells.n_unique() > _MOST_VALUES:
        if looks_numeric(cells) and _is_clean(parsed := read_numbers(cells, decimal)):
            return groups_of_numbers(parsed.values, "number")
        if looks_dated(cells) and _is_clean(parsed := read_dates(cells, None)):
            return groups_of_numbers(parsed.values, "date")
    commonest = grouped_spellings(as_text(cells))[:_MOST_GROUPS]
    levels = in_order(next(iter(spellings)) for spellings in commonest)
    codes = Lookup({level: code for code, level in enumerate(levels, FIRST_LEVEL)})(cells)
    return groups_of_codes(codes, levels)


def groups_of_codes(codes: Integers, levels: list[str]) -> Groups:
    names = {**dict(enumerate(levels, FIRST_LEVEL)), RARE: "(other)", MISSING: _EMPTY}
    codes = np.where(codes == UNSEEN, RARE, codes)
    return _filled([(name, np.flatnonzero(codes == code)) for code, name in names.items()])


def groups_of_numbers(values: Floats, kind: str) -> Groups:
    present = values[~np.isnan(values)]
    tops = np.unique(present)
    if len(tops) > _MOST_VALUES:
        tops = np.unique(np.quantile(present, np.arange(1, _RANGES + 1) / _RANGES, method="lower"))
    ranges = np.searchsorted(tops, values)
    groups = []
    for at, top in enumerate(tops):
        rows = np.flatnonzero(ranges == at)
        low, high = spelt(values[rows].min(), kind), spelt(top, kind)
        groups.append((low if low == high else f"{low} to {high}", rows))
    return _filled([*groups, (_EMPTY, np.flatnonzero(np.isnan(values)))])


def _is_clean(parsed: Parsed) -> bool:
    return not (parsed.bad | parsed.doubtful).any()


def _filled(groups: Groups) -> Groups:
    return [(name, rows) for name, rows in groups if len(rows)]
