"""The values of a column at which its partial dependence is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers, Strings
from peoplecli.forecasting.calendar import DAY, WEEK
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.schema.text import MOST_CHARACTERS, WORD
from peoplecli.tables.categories import FIRST_LEVEL, MISSING

# A word or value in fewer rows may identify one person, and its effect is mostly noise.
FEWEST_NAMED = 10
_MOST_POINTS = 20
_MOST_LEVELS = 50
_MOST_WORDS = 200
# This share of the rows is left out on each side, so that one outlier does not set the scale.
_TRIMMED_SHARE = 0.01
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Indexed by the days since the epoch, modulo 7.
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
_MONDAY_TO_SUNDAY = (4, 5, 6, 0, 1, 2, 3)


@dataclass(frozen=True)
class Grid:
    """The values to set a column to.

    Attributes:
        values: Each value as the user writes it. A last value of None stands for a missing one.
        cells: The same values as `Rows` holds them.
        rows: How many rows have each value, or lie nearest to it.
        weekdays: For daily dates, a second grid of the days of the week.
        kind: How to show the values, where that differs from the column's kind.
    """

    values: list[Any]
    cells: Array
    rows: Integers
    weekdays: "Grid | None" = None
    kind: str | None = None

    def varied(self, column: Array) -> Array:
        """`[values, N]`: what each of the column's N cells becomes at each value."""
        return np.repeat(self.cells[:, None], len(column), axis=1)

    def take(self, indices: Integers) -> Self:
        values = [self.values[index] for index in indices]
        return replace(self, values=values, cells=self.cells[indices], rows=self.rows[indices])


class DayGrid(Grid):
    """Days. Each row keeps its time of day, or the curve would jump with each value's hour."""

    def varied(self, column: Array) -> Array:
        return np.asarray(self.cells[:, None] + _time_of_day(column))


@dataclass(frozen=True, kw_only=True)
class WeekGrid(Grid):
    """Days from `first` to `last`. Each row moves to the nearest day with its own weekday."""

    first: float
    last: float

    def varied(self, column: Array) -> Array:
        days = self.cells[:, None]
        shifts = _days_to_weekday(start=days, wanted=column)
        return self._within_range(days + np.nan_to_num(shifts) * DAY) + _time_of_day(column)

    def _within_range(self, days: Array) -> Array:
        """The days, with any that lie beyond the ends moved inwards by a week."""
        return np.select([days < self.first, days > self.last], [days + WEEK, days - WEEK], days)


class WeekdayGrid(WeekGrid):
    """Weekdays. Each row moves from its own date to the nearest day with that weekday."""

    def varied(self, column: Array) -> Array:
        shifts = _days_to_weekday(start=column, wanted=self.cells[:, None])
        return self._within_range((column // DAY + shifts) * DAY) + _time_of_day(column)


class WordGrid(Grid):
    """Words, each put before a row's text. `rows` counts the rows that hold the word."""

    def varied(self, column: Array) -> Array:
        return np.asarray(self.cells[:, None] + " " + column)


def grid_of(column: Column, cells: Array) -> Grid:
    """The grid for a column, from its cells in the rows at hand."""
    if isinstance(column, DateColumn):
        return _date_grid(cells)
    if isinstance(column, NumberColumn):
        grid = _number_grid(cells, fallback=column.edges)
        if not column.order:
            return grid
        levels = [None if rank is None else column.order[int(rank)] for rank in grid.values]
        return replace(grid, values=levels, kind="category")
    if isinstance(column, CategoryColumn):
        return _category_grid(column, cells)
    return _word_grid(cells)


def _number_grid(cells: Floats, fallback: Sequence[float] = ()) -> Grid:
    """Values that occur in `cells`, and the `fallback` values if fewer than two do."""
    present = cells[~np.isnan(cells)]
    points = np.unique(present)
    if len(points) < 2:
        points = np.union1d(points, fallback)
    elif len(points) > _MOST_POINTS:
        points = _distinct_quantiles(present, _MOST_POINTS)
        # Where most rows share one value, such as 0, so do most quantiles. The other rows then
        # supply the remaining points.
        remaining = present[~np.isin(present, points)]
        points = np.union1d(points, _distinct_quantiles(remaining, _MOST_POINTS - len(points)))
    midpoints = points[:-1] / 2 + points[1:] / 2
    counts = np.bincount(np.searchsorted(midpoints, present), minlength=len(points))
    values = points.tolist()
    n_missing = len(cells) - len(present)
    if n_missing:
        return Grid([*values, None], np.append(points, np.nan), np.append(counts, n_missing))
    return Grid(values, points, counts)


def _distinct_quantiles(values: Floats, count: int) -> Floats:
    levels = np.linspace(_TRIMMED_SHARE, 1 - _TRIMMED_SHARE, count)
    return np.unique(np.quantile(values, levels, method="nearest"))


def _date_grid(cells: Floats) -> Grid:
    """Dates, in seconds since the epoch. Times of day are varied only if the days are few."""
    days = cells // DAY * DAY
    present_days = days[~np.isnan(days)]
    distinct_days = np.unique(present_days)
    has_many_days = len(distinct_days) > _MOST_POINTS
    by_day = has_many_days or np.array_equal(days, cells, equal_nan=True)
    grid = _number_grid(days if by_day else cells)
    dates = [None if seconds is None else _iso_date(seconds, by_day) for seconds in grid.values]
    if not by_day:
        return Grid(dates, grid.cells, grid.rows)
    if has_many_days and np.diff(distinct_days).min() < WEEK:
        weekdays = _weekday_grid(present_days)
        return WeekGrid(
            dates, grid.cells, grid.rows, weekdays, first=weekdays.first, last=weekdays.last
        )
    return DayGrid(dates, grid.cells, grid.rows)


def _weekday_grid(days: Floats) -> WeekdayGrid:
    counts = np.bincount((days // DAY % 7).astype(int), minlength=7)
    weekdays = np.array([weekday for weekday in _MONDAY_TO_SUNDAY if counts[weekday]])
    names = [_WEEKDAYS[weekday] for weekday in weekdays]
    return WeekdayGrid(
        names, weekdays * DAY, counts[weekdays], kind="category", first=days.min(), last=days.max()
    )


def _days_to_weekday(start: Array, wanted: Array) -> Array:
    """The days, from -3 to 3, from `start` to the nearest date with the weekday of `wanted`."""
    return np.asarray((wanted // DAY - start // DAY + 3) % 7 - 3)


def _time_of_day(dates: Array) -> Array:
    """The seconds since midnight, or 0 for a missing date."""
    return np.asarray(np.nan_to_num(dates) % DAY)


def _iso_date(seconds: float, day_only: bool) -> str:
    moment = (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)
    return moment.date().isoformat() if day_only else moment.isoformat()


def _category_grid(column: CategoryColumn, cells: Integers) -> Grid:
    """The commonest levels, in the column's own order."""
    counts = column.histogram(cells)
    commonest = np.argsort(-counts[FIRST_LEVEL:], kind="stable")[:_MOST_LEVELS]
    indices = np.sort(commonest).tolist()
    values: list[str | None] = [column.levels[index] for index in indices]
    codes = [FIRST_LEVEL + index for index in indices]
    if counts[MISSING]:
        values.append(None)
        codes.append(MISSING)
    return Grid(values, np.array(codes, dtype=cells.dtype), counts[codes])


def _word_grid(cells: Strings) -> Grid:
    """The words that are in the most rows."""
    texts = pl.Series("word", cells.tolist(), dtype=pl.String).str.head(MOST_CHARACTERS)
    words_by_row = texts.str.to_lowercase().str.extract_all(WORD).list.unique()
    counts = words_by_row.explode().drop_nulls().value_counts(name="rows")
    counts = counts.filter(pl.col("rows") >= FEWEST_NAMED)
    commonest = counts.sort("rows", "word", descending=[True, False]).head(_MOST_WORDS)
    words = commonest["word"].to_list()
    return WordGrid(words, np.array(words, dtype=object), commonest["rows"].to_numpy())
