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
from peoplecli.schema.text import FEWEST_ROWS, MOST_CHARACTERS, WORD
from peoplecli.tables.categories import FIRST_LEVEL, MISSING

_POINTS = 20
_MOST_LEVELS = 50
_MOST_WORDS = 200
# The outermost hundredth on each side is left out, so that one outlier does not set the scale.
_TAIL = 0.01
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Grid:
    """Values to try: as the user writes them, and as `cells` of `Rows`, with their `rows`.

    A last value of None stands for a missing one.
    """

    values: list[Any]
    cells: Array
    rows: Integers

    def varied(self, own: Array) -> Array:
        """`[values, N]`: what a column that holds `own` becomes at each value."""
        return np.repeat(self.cells[:, None], len(own), axis=1)

    def take(self, kept: Integers) -> Self:
        values = [self.values[at] for at in kept]
        return replace(self, values=values, cells=self.cells[kept], rows=self.rows[kept])


class DayGrid(Grid):
    """Days. Each row keeps its time of day, or the curve would jump with each value's hour."""

    def varied(self, own: Array) -> Array:
        return np.asarray(self.cells[:, None] + np.nan_to_num(own) % DAY)


class WordGrid(Grid):
    """Words, each added to a row's own text. Its `rows` are those that hold the word."""

    def varied(self, own: Array) -> Array:
        return np.asarray(self.cells[:, None] + " " + own)


def grid_of(column: Column, own: Array) -> Grid:
    if isinstance(column, DateColumn):
        return _of_dates(own)
    if isinstance(column, NumberColumn):
        return _of_numbers(own, column.edges)
    if isinstance(column, CategoryColumn):
        return _of_levels(column, own)
    return _of_words(own)


def _of_numbers(own: Floats, usual: Sequence[float] = ()) -> Grid:
    """`usual` values are added where the rows give no range, as one row alone does not."""
    present = own[~np.isnan(own)]
    points = np.unique(present)
    if len(points) < 2:
        points = np.union1d(points, usual)
    elif len(points) > _POINTS:
        points = _quantiles(present, _POINTS)
        # Where most rows share one value, such as 0, so do most quantiles.
        others = _quantiles(present[~np.isin(present, points)], _POINTS - len(points))
        points = np.union1d(points, others)
    nearest = np.searchsorted(points[:-1] / 2 + points[1:] / 2, present)
    rows, values = np.bincount(nearest, minlength=len(points)), points.tolist()
    if n_missing := len(own) - len(present):
        return Grid([*values, None], np.append(points, np.nan), np.append(rows, n_missing))
    return Grid(values, points, rows)


def _quantiles(values: Floats, count: int) -> Floats:
    return np.unique(np.quantile(values, np.linspace(_TAIL, 1 - _TAIL, count), method="nearest"))


def _of_dates(own: Floats) -> Grid:
    days = own // DAY * DAY
    by_day = len(np.unique(days)) > _POINTS or np.array_equal(days, own, equal_nan=True)
    grid = _of_numbers(days if by_day else own)
    written = [None if value is None else _written(value, by_day) for value in grid.values]
    return (DayGrid if by_day else Grid)(written, grid.cells, grid.rows)


def _written(seconds: float, as_day: bool) -> str:
    moment = (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=None)
    return moment.date().isoformat() if as_day else moment.isoformat()


def _of_levels(column: CategoryColumn, own: Integers) -> Grid:
    counts = column.histogram(own)
    commonest = np.argsort(-counts[FIRST_LEVEL:], kind="stable")[:_MOST_LEVELS]
    levels = np.sort(commonest).tolist()
    values: list[str | None] = [column.levels[at] for at in levels]
    codes = [FIRST_LEVEL + at for at in levels]
    if counts[MISSING]:
        values, codes = [*values, None], [*codes, MISSING]
    return Grid(values, np.array(codes, dtype=own.dtype), counts[codes])


def _of_words(own: Strings) -> Grid:
    texts = pl.Series("word", own.tolist(), dtype=pl.String).str.head(MOST_CHARACTERS)
    words = texts.str.to_lowercase().str.extract_all(WORD).list.unique().explode().drop_nulls()
    counts = words.value_counts(name="rows").filter(pl.col("rows") >= FEWEST_ROWS)
    common = counts.sort("rows", "word", descending=[True, False]).head(_MOST_WORDS)
    values = common["word"].to_list()
    return WordGrid(values, np.array(values, dtype=object), common["rows"].to_numpy())
