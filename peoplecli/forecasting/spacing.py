"""How rows lie in time: their step, stray dates, repeated periods, and the gaps that mean 0."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.forecasting.calendar import DAY, WEEK, YEAR, Frequency, month_number
from peoplecli.messages import counted, option

# A table with no key is one series if it has this many periods, and this share of them have a row.
_MIN_PERIODS = 6
_MIN_FILLED_SHARE = 0.8
# Up to this many repeated rows, or this share of a series' rows, are slips or restated values.
_FEW_REPEATS = 2
_MAX_REPEATED_SHARE = 0.05
# A grid of series by period is refused if it passes both of these sizes.
_MAX_CELLS = 10_000_000
_MAX_CELLS_PER_ROW = 5

# At either end, only this many dates, or this share of the rows, can be strays. The share is
# larger for thin dates, which have under half the median date's rows.
_MAX_STRAY_DATES = 3
_MAX_STRAY_SHARE = 0.001
_MAX_THIN_STRAY_SHARE = 0.01
# The gap before strays is this many usual gaps for each of their dates. If they are thin, a
# shorter gap is enough. It always passes the longest by some margin.
_STRAY_GAPS = 5
_THIN_STRAY_GAPS = 1.5
_LONGEST_GAP_MARGIN = 1.2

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
class Spacing:
    """The periods of a table's rows.

    Attributes:
        strays: The rows whose date is far from all others.
        rows: The other rows that have a date. The arrays below describe those alone.
        series: Each one's series, numbered from 0.
        periods: Each one's period, by `Frequency.index`.
    """

    frequency: Frequency
    strays: Integers
    rows: Integers
    series: Integers
    periods: Integers

    @classmethod
    def of(
        cls,
        times: Floats,
        keys: Integers | None = None,
        *,
        is_date: bool = True,
        frequency: Frequency | None = None,
    ) -> Self:
        """Some time must be finite. The `frequency` is found from the times unless it is given."""
        is_dated = np.isfinite(times)
        first, last = usual_span(*np.unique(times[is_dated], return_counts=True))
        is_usual = (times >= first) & (times <= last)
        rows = np.flatnonzero(is_usual)
        series = np.zeros_like(rows) if keys is None else np.unique_inverse(keys[rows])[1]
        frequency = frequency or Frequency.of(times[rows], series, is_date=is_date)
        strays = np.flatnonzero(is_dated & ~is_usual)
        return cls(frequency, strays, rows, series, frequency.index(times[rows]))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of series and of periods."""
        return int(self.series.max()) + 1, int(np.ptp(self.periods)) + 1

    def is_one_series(self, *, may_be_sparse: bool) -> bool:
        """Whether rows with no key lie one to a period, and unless sparse, in most periods."""
        n_filled = len(np.unique(self.periods))
        n_open = 0 if may_be_sparse else self.shape[1] * self.frequency.open_share
        is_filled = n_filled >= max(_MIN_PERIODS, _MIN_FILLED_SHARE * n_open)
        return is_filled and not is_crowded(self.series, self.periods)

    def repeats(self) -> Integers:
        """The rows that share their series and period with a later row."""
        return self.rows[_are_repeated(self.series, self.periods)]

    def copies(self, utc_offsets: Floats) -> Integers:
        """The `repeats`, less any hour that comes twice because the clocks went back."""
        offsets, zones = np.unique(utc_offsets[self.rows], return_inverse=True)
        return self.rows[_are_repeated(self.series * len(offsets) + zones, self.periods)]

    def check_size(self) -> None:
        """Refuses a grid that is both large and nearly empty."""
        n_series, n_periods = self.shape
        if n_series * n_periods > max(_MAX_CELLS, _MAX_CELLS_PER_ROW * len(self.rows)):
            raise DataError(
                f"{counted(n_series, 'series', 'series')} over "
                f"{self.frequency.describe(n_periods)} make {n_series * n_periods:,} periods, "
                f"most with no row, past the limit of {_MAX_CELLS:,}.",
                hint="Add the rows up by a longer period with "
                f"{option('every', metavar='PERIOD')}, or leave out the series that have ended.",
            )

    def on_grid(self, values: Array, empty: float) -> Array:
        """`[series, periods]`: a value for each of the `rows`, and `empty` where there is none."""
        grid = np.full(self.shape, empty, dtype=values.dtype)
        grid[self.series, self.periods - self.periods.min()] = values
        return grid


def _are_repeated(series: Integers, periods: Integers) -> Flags:
    """Which rows share their series and period with a later row."""
    order = np.lexsort((periods, series))
    is_repeated = np.zeros(len(series), dtype=bool)
    is_repeated[order[:-1]] = (np.diff(series[order]) == 0) & (np.diff(periods[order]) == 0)
    return is_repeated


def is_crowded(series: Integers, periods: Integers) -> bool:
    """Whether periods have several rows too often for slips, as in a list of sales."""
    n_rows = np.bincount(series)
    n_repeats = np.bincount(series, _are_repeated(series, periods))
    in_one_series = n_repeats > np.maximum(_FEW_REPEATS, _MAX_REPEATED_SHARE * n_rows)
    # Many short series may each have few.
    in_all = n_repeats.sum() > max(_FEW_REPEATS, 2 * _MAX_REPEATED_SHARE * len(series))
    return bool(in_one_series.any() or in_all)


def usual_span(times: Floats, counts: Integers) -> tuple[float, float]:
    """The first and last of these distinct, sorted times that is no typing slip or placeholder.

    `counts` are their numbers of rows.
    """
    n_early = _n_outer(-times[::-1], counts[::-1])
    n_late = _n_outer(times, counts)
    gaps = np.sort(np.diff(times[n_early : len(times) - n_late]))
    if len(gaps):
        n_early = _n_strays(-times[::-1], counts[::-1], n_early, gaps)
        n_late = _n_strays(times, counts, n_late, gaps)
        times = times[n_early : len(times) - n_late]
    return float(times[0]), float(times[-1])


def _n_outer(times: Floats, counts: Integers) -> int:
    """How many of the last times could be strays: a few, or all that lie a whole history away."""
    early, late = np.quantile(times, [0.1, 0.9], method="nearest")
    n_far = np.count_nonzero(times > late + (late - early))
    is_thin = np.minimum.accumulate(2 * counts[::-1] < np.median(counts))
    max_shares = np.where(is_thin, _MAX_THIN_STRAY_SHARE, _MAX_STRAY_SHARE)
    n_rare = np.count_nonzero(np.cumsum(counts[::-1]) < max_shares * counts.sum())
    return max(min(_MAX_STRAY_DATES, len(times) // 5), int(n_far), int(n_rare))


def _n_strays(times: Floats, counts: Integers, n_outer: int, gaps: Floats) -> int:
    """How many of the last `n_outer` times lie past a gap unlike the sorted `gaps` of the rest."""
    # In a long history, one closure does not make long gaps usual.
    usual_gap = gaps[-2] if len(gaps) >= 10 else gaps[-1]
    n_beyond = np.arange(1, n_outer + 1)
    is_thin = 2 * np.cumsum(counts[::-1])[:n_outer] / n_beyond < np.median(counts)
    ratios = np.where(is_thin, _THIN_STRAY_GAPS, _STRAY_GAPS * n_beyond.clip(max=_MAX_STRAY_DATES))
    limits = np.maximum(ratios * usual_gap, _LONGEST_GAP_MARGIN * gaps[-1])
    return int(n_beyond[np.diff(times)[::-1][:n_outer] > limits].max(initial=0))


# Periods with no row.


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
        # A table that omits the zeros of most gappy series also omits those of the rest.
        is_gappy = inner.sum(axis=1) >= _MIN_ABSENT_SHARE * (present | inner).sum(axis=1)
        if 2 * (falls_to_zero & is_gappy).sum() >= is_gappy.sum():
            falls_to_zero |= is_gappy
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
