"""Periods with no row: which of them mean 0, and the rows that are added for them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.forecasting.calendar import DAY, WEEK, YEAR, Frequency, month_number
from peoplecli.forecasting.spacing import Spacing

# Counts would fall to 0 if many of them are 1, or if some are and at most this many periods are
# absent for each of those.
_MANY_ONES_SHARE = 0.25
_SOME_ONES_SHARE = 0.05
_MAX_ABSENT_PER_ONE = 3
# Amounts would if they are absent in this share of the periods, with this many separate gaps for
# each row, and change from row to row by this share of their mean.
_MIN_ABSENT_SHARE = 0.3
_MIN_GAPS_PER_ROW = 0.2
_MIN_CHANGE = 0.35
# A table that lists more zeros than this share of its absent periods does not leave zeros out.
_MAX_LISTED_ZERO_SHARE = 0.05
# A shorter absence that comes every year is a holiday, on which a price or a level is not 0.
_MIN_SHUT_SEASON = 2 * WEEK


@dataclass(frozen=True)
class AddedRows:
    """Rows for some periods that have none.

    Attributes:
        times: Their times.
        previous: For each, the table's latest earlier row of its series.
        spacing: That of the table's own rows.
    """

    times: Floats
    previous: Integers
    spacing: Spacing

    @classmethod
    def of(cls, spacing: Spacing, cells: Flags) -> Self:
        """Rows for these `[series, periods]` cells, in an order that no numbering of keys sways."""
        rows = spacing.on_grid(spacing.rows, -1)
        series, periods = np.nonzero(cells)
        previous = rows[series, _latest_period(rows >= 0)[series, periods]]
        order = np.argsort(previous, kind="stable")
        times = spacing.frequency.times(spacing.periods.min() + periods[order])
        return cls(times, previous[order], spacing)

    @classmethod
    def for_zeros(cls, spacing: Spacing, targets: Floats) -> Self:
        """Rows for the periods in which the target was most likely 0."""
        return cls.of(spacing, _likely_zeros(spacing, targets))

    def extend(self, column: pl.Series) -> pl.Series:
        """The column, and then its values in the added rows.

        A column that follows from the date, such as a weekday or a holiday, has that date's value.
        Any other keeps its series' last. An empty cell would give the target of 0 away.
        """
        return pl.concat([column, column.gather(self._sources(column))])

    def _sources(self, column: pl.Series) -> Integers:
        spacing = self.spacing
        values = column.gather(spacing.rows)

        def row_of_each(groups: Integers, n_groups: int) -> Integers | None:
            """A row of each group or -1, if the values are the same throughout each group."""
            rows = np.full(n_groups, -1)
            rows[groups] = spacing.rows
            return rows if column.gather(rows[groups]).eq_missing(values).all() else None

        n_series, n_periods = spacing.shape
        if row_of_each(spacing.series, n_series) is not None:
            return self.previous
        first = spacing.periods.min()
        for part in _parts_of_date(spacing.frequency, first + np.arange(n_periods)):
            rows = row_of_each(part[spacing.periods - first], part.max() + 1)
            if rows is not None:
                sources = rows[part[spacing.frequency.index(self.times) - first]]
                return np.where(sources >= 0, sources, self.previous)
        return self.previous


def _parts_of_date(frequency: Frequency, periods: Integers) -> list[Integers]:
    """The weekday, month, year and number of each period, from 0."""
    if not frequency.is_date:
        return [periods - periods[0]]
    seconds = frequency.times(periods).astype(np.int64)
    months = month_number(seconds)
    return [seconds // DAY % 7, months % 12, months // 12, periods - periods[0]]


def _likely_zeros(spacing: Spacing, targets: Floats) -> Flags:
    """`[series, periods]`: the periods with no row in which the target was most likely 0."""
    spacing.check_size()
    values = spacing.on_grid(targets[spacing.rows], np.nan)
    present = ~np.isnan(values)
    is_open = spacing.frequency.is_open(spacing.periods.min() + np.arange(values.shape[1]))
    absent = ~present & is_open & np.maximum.accumulate(present, axis=1)
    if not absent.any():
        return absent
    inner = absent & np.maximum.accumulate(present[:, ::-1], axis=1)[:, ::-1]
    # Refunds make a few values negative. A series with more is no amount of anything.
    is_amount = 20 * (values < 0).sum(axis=1) <= present.sum(axis=1)
    zeros = _shut_seasons(spacing.frequency, present, absent, inner)
    if (values == 0).sum() <= _MAX_LISTED_ZERO_SHARE * absent.sum():
        falls_to_zero = _are_small_counts(values, absent) | _are_scattered(values, inner)
        zeros |= absent & falls_to_zero[:, None]
    zeros &= is_amount[:, None]
    return zeros


def _are_small_counts(values: Floats, absent: Flags) -> Flags:
    """Which series count something, or are one price times a count, and are often at 1."""
    n_rows = (~np.isnan(values)).sum(axis=1)
    n_absent = absent.sum(axis=1)
    least = np.where(values > 0, values, np.inf).min(axis=1, keepdims=True)
    counts = values / least
    are_whole = ~(np.abs(counts - counts.round()) > 1e-6).any(axis=1)
    # A constant, such as a rent, is a multiple of itself too.
    is_constant = ~(counts > 1).any(axis=1) & (least[:, 0] != 1)
    are_counts = are_whole & (~is_constant | ((n_absent > n_rows) & (n_rows > 2)))
    n_ones = (counts == 1).sum(axis=1)
    has_many_ones = n_ones >= _MANY_ONES_SHARE * n_rows
    has_some_ones = n_ones >= np.maximum(_SOME_ONES_SHARE * n_rows, n_absent / _MAX_ABSENT_PER_ONE)
    are_small: Flags = are_counts & (has_many_ones | has_some_ones)
    return are_small


def _are_scattered(values: Floats, inner: Flags) -> Flags:
    """Which series have erratic amounts on scattered dates, as the takings of a slow item do."""
    present = ~np.isnan(values)
    n_rows = present.sum(axis=1)
    n_absent = inner.sum(axis=1)
    n_gaps = (inner[:, 1:] & ~inner[:, :-1]).sum(axis=1)
    latest = np.take_along_axis(values, _latest_period(present), axis=1)
    changes = np.nansum(np.abs(np.diff(latest, axis=1)), axis=1)
    are_scattered: Flags = (
        (n_absent >= _MIN_ABSENT_SHARE * (n_rows + n_absent))
        & (n_gaps >= np.maximum(_MIN_GAPS_PER_ROW * n_rows, 3))
        & (changes >= _MIN_CHANGE * np.nansum(values, axis=1))
    )
    return are_scattered


def _shut_seasons(frequency: Frequency, present: Flags, absent: Flags, inner: Flags) -> Flags:
    """The gaps that cover a part of the year which has had no row in two years or more."""
    n_series, n_periods = present.shape
    year = round(YEAR / frequency.step)
    if not frequency.is_date or not 1 < year < n_periods:
        return np.zeros_like(present)

    def count_by_slot(cells: Flags) -> Integers:
        by_year = np.pad(cells, ((0, 0), (0, -n_periods % year))).reshape(n_series, -1, year)
        counts: Integers = by_year.sum(axis=1)
        return counts

    # A table that ends as a season does has one gap fewer than seasons, so the time before a
    # series' first row counts too: its slots need only never have had a row.
    is_shut = (count_by_slot(present) == 0) & (count_by_slot(inner) > 0)
    is_shut &= (count_by_slot(present).max(axis=1) >= 2)[:, None]
    shut = is_shut[:, np.arange(n_periods) % year] & inner
    n_years = inner.any(axis=1) * count_by_slot(shut).max(axis=1)
    shut_seconds = is_shut.sum(axis=1) * frequency.step
    # One gap could be an outage, unless it is most of the year.
    recurs = (n_years >= 2) | (2 * is_shut.sum(axis=1) >= year)
    # In a series with many other gaps, some would coincide by chance.
    is_seasonal = recurs & (2 * shut.sum(axis=1) >= inner.sum(axis=1))
    is_seasonal &= shut_seconds >= _MIN_SHUT_SEASON
    latest = _latest_period(present)
    gap_numbers = latest + n_periods * np.arange(n_series)[:, None]
    in_shut_gap = np.isin(gap_numbers, gap_numbers[shut])
    # The gap at the end is a season too, unless it is so long that the series has ended.
    longest = np.where(inner, np.arange(n_periods) - latest, 0).max(axis=1)
    in_shut_gap |= ~inner & (n_periods - 1 - latest[:, -1] <= 1.5 * longest)[:, None]
    seasons: Flags = absent & in_shut_gap & is_seasonal[:, None]
    return seasons


def _latest_period(present: Flags) -> Integers:
    """`[series, periods]`: the latest period so far that has a row, or 0."""
    periods = np.arange(present.shape[1], dtype=np.int32)
    return np.maximum.accumulate(np.where(present, periods, 0), axis=1)
