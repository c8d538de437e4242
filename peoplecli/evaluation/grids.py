"""The values at which each kind of column is tried for its partial dependence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers, Strings
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.schema.periods import DAY
from peoplecli.schema.text import MOST_CHARACTERS, WORD
from peoplecli.tables.categories import FIRST_LEVEL, MISSING

# A word or value of fewer rows may be one person's, and its effect is mostly noise.
FEWEST_NAMED = 10
_POINTS = 20
_MOST_LEVELS = 50
_MOST_WORDS = 200
# The outermost hundredth on each side is left out, so that one outlier does not set the scale.
_TAIL = 0.01
_WEEK = 7 * DAY
# From the weekday of 1 January 1970.
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Grid:
    """Values to try: as the user writes them, and as `cells` of `Rows`, with their `rows`.

    A last value of None stands for a missing one. Daily dates have a grid of `weekdays` too.
    `kind` says how to show the values, where that is not as the column's kind.
    """

    values: list[Any]
    cells: Array
    rows: Integers
    weekdays: "Grid | None" = None
    kind: str | None = None

    def varied(self, column: Array) -> Array:
        """`[values, N]`: what a column of these cells becomes at each value."""
        return np.repeat(self.cells[:, None], len(column), axis=1)

    def take(self, kept: Integers) -> Self:
        values = [self.values[at] for at in kept]
        return replace(self, values=values, cells=self.cells[kept], rows=self.rows[kept])


class DayGrid(Grid):
    """Days. Each row keeps its time of day, or the curve would jump with each value's hour."""

    def varied(self, column: Array) -> Array:
        return np.asarray(self.cells[:, None] + np.nan_to_num(column) % DAY)


@dataclass(frozen=True, kw_only=True)
class WeekGrid(Grid):
    """Days from `first` to `last`. Each row keeps its weekday too, and moves to the nearest one."""

    first: float
    last: float

    def varied(self, column: Array) -> Array:
        days = self.cells[:, None]
        shifts = (column // DAY - days // DAY + 3) % 7 - 3
        return self._within(days + np.nan_to_num(shifts) * DAY, column)

    def _within(self, days: Array, column: Array) -> Array:
        """The days at each row's time. Any beyond the ends move by a week, to stay in range."""
        days = days + _WEEK * (days < self.first) - _WEEK * (days > self.last)
        return np.asarray(days + np.nan_to_num(column) % DAY)


class WeekdayGrid(WeekGrid):
    """Weekdays. Each row keeps its place in time, and moves to the nearest such day."""

    def varied(self, column: Array) -> Array:
        shifts = (self.cells[:, None] // DAY - column // DAY + 3) % 7 - 3
        return self._within((column // DAY + shifts) * DAY, column)


class WordGrid(Grid):
    """Words, each added to a row's text. Its `rows` are those that hold the word."""

    def varied(self, column: Array) -> Array:
        return np.asarray(self.cells[:, None] + " " + column)


def grid_of(column: Column, cells: Array) -> Grid:
    if isinstance(column, DateColumn):
        return _of_dates(cells)
    if isinstance(column, NumberColumn):
        grid = _of_numbers(cells, column.edges)
        if not column.order:
            return grid
        words = [None if rank is None else column.order[int(rank)] for rank in grid.values]
        return replace(grid, values=words, kind="category")
    if isinstance(column, CategoryColumn):
        return _of_levels(column, cells)
    return _of_words(cells)


def _of_numbers(cells: Floats, usual: Sequence[float] = ()) -> Grid:
    """Values that occur. `usual` ones are added where the rows give no range."""
    present = cells[~np.isnan(cells)]
    points = np.unique(present)
    if len(points) < 2:
        points = np.union1d(points, usual)
    elif len(points) > _POINTS:
        points = _quantiles(present, _POINTS)
        # Where most rows share one value, such as 0, so do most quantiles.
        others = _quantiles(present[~np.isin(present, points)], _POINTS - len(points))
        points = np.union1d(points, others)
    nearest = np.searchsorted(points[:-1] / 2 + points[1:] / 2, present)
    rows = np.bincount(nearest, minlength=len(points))
    values = points.tolist()
    if n_missing := len(cells) - len(present):
        return Grid([*values, None], np.append(points, np.nan), np.append(rows, n_missing))
    return Grid(values, points, rows)


def _quantiles(values: Floats, count: int) -> Floats:
    return np.unique(np.quantile(values, np.linspace(_TAIL, 1 - _TAIL, count), method="nearest"))


def _of_dates(cells: Floats) -> Grid:
    days = cells // DAY * DAY
    distinct = np.unique(days[~np.isnan(days)])
    by_day = len(distinct) > _POINTS or np.array_equal(days, cells, equal_nan=True)
    grid = _of_numbers(days if by_day else cells)
    written = [None if value is None else _written(value, by_day) for value in grid.values]
    if len(distinct) > _POINTS and np.diff(distinct).min() < _WEEK:
        ends = {"first": distinct[0], "last": distinct[-1]}
        counts = np.bincount((days[~np.isnan(days)] // DAY % 7).astype(int), minlength=7)
        present = np.array([day for day in np.roll(np.arange(7), 3) if counts[day]])
        names = [_WEEKDAYS[day] for day in present]
        weekdays = WeekdayGrid(names, present * DAY, counts[present], kind="category", **ends)
        return WeekGrid(written, grid.cells, grid.rows, weekdays, **ends)
    return (DayGrid if by_day else Grid)(written, grid.cells, grid.rows)


def _written(seconds: float, as_day: bool) -> str:
    moment = (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)
    return moment.date().isoformat() if as_day else moment.isoformat()


def _of_levels(column: CategoryColumn, cells: Integers) -> Grid:
    counts = column.histogram(cells)
    commonest = np.argsort(-counts[FIRST_LEVEL:], kind="stable")[:_MOST_LEVELS]
    levels = np.sort(commonest).tolist()
    values: list[str | None] = [column.levels[at] for at in levels]
    codes = [FIRST_LEVEL + at for at in levels]
    if counts[MISSING]:
        values.append(None)
        codes.append(MISSING)
    return Grid(values, np.array(codes, dtype=cells.dtype), counts[codes])


def _of_words(cells: Strings) -> Grid:
    texts = pl.Series("word", cells.tolist(), dtype=pl.String).str.head(MOST_CHARACTERS)
    words = texts.str.to_lowercase().str.extract_all(WORD).list.unique().explode().drop_nulls()
    counts = words.value_counts(name="rows").filter(pl.col("rows") >= FEWEST_NAMED)
    common = counts.sort("rows", "word", descending=[True, False]).head(_MOST_WORDS)
    values = common["word"].to_list()
    return WordGrid(values, np.array(values, dtype=object), common["rows"].to_numpy())
