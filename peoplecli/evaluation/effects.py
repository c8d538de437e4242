"""Partial dependence: how the mean prediction moves as one column is set to each of some values.

The work is bounded by averaging over a sample of the rows, whose size follows from the size of the
model and not from a clock, so that one model always gives one answer. Every value is tried on the
same rows, so a promised direction shows exactly.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self, cast

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Floats, Integers, Strings
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError
from peoplecli.evaluation.sources import Population
from peoplecli.events import Advance, Note, Progress
from peoplecli.forecasting.calendar import DAY
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted, suggestion
from peoplecli.schema.columns import CategoryColumn, Column, DateColumn, NumberColumn
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS, WORD
from peoplecli.tables.categories import FIRST_LEVEL, MISSING
from peoplecli.tables.names import normalize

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


MOST_COLUMNS = 200
_WORDS_KEPT = 12
_FEWEST_ROWS = 24
_MOST_ROWS = 2_000
_RANKED_ROWS = 20_000
_SCREENED_ROWS = 32
_TEXTS_SWAPPED = 8
_CELLS_AT_ONCE = 2_000_000
# Work is counted in multiplications by a weight, of which one core does about 2e10 a second.
_WORK = 5e10
_WORK_PER_ROW = 20_000
_WORK_PER_COLUMN = 2_000
_WORK_PER_CHARACTER = 25_000


@dataclass(frozen=True, kw_only=True)
class Effect:
    """How the prediction moves with one column, while the others keep their values.

    Attributes:
        kind: The column's kind, such as "number", "date", "category" or "text".
        values: Rising numbers or ISO dates; the commonest categories; or a text's strongest words.
        predictions: The mean prediction, or positive probability, with every row at each value, or
            with each word added. Of three classes or more, such a list for each class.
        rows: How many rows have each value, lie nearest to it, or hold the word.
        missing: The mean prediction with the column empty, if it is empty in any row.
        missing_rows: In how many it is.
        importance: How far, on average, the column moves a row's prediction from its mean.
        weekdays: Of daily dates, the effect of the weekday, which `predictions` leave out.
    """

    kind: str
    values: list[float] | list[str]
    predictions: list[float] | dict[str, list[float]]
    rows: list[int]
    missing: float | dict[str, float] | None = None
    missing_rows: int = 0
    importance: float
    weekdays: "Effect | None" = None


@dataclass(frozen=True, kw_only=True)
class Effects(Mapping[str, Effect]):
    """A mapping from each column to its `Effect`, most important first.

    Attributes:
        name: The model's name.
        target: The column that it predicts.
        classes: Its classes. A regression has none.
        positive: Of two classes, the one whose probability is given.
        source: Which rows were used, in words.
        rows: How many they are.
        sampled_rows: How many of them each mean is taken over.
        columns: The same mapping, as a dictionary.
        warnings: Anything that bears on the effects.
    """

    name: str
    target: str
    classes: list[str]
    positive: str | None
    source: str
    rows: int
    sampled_rows: int
    columns: dict[str, Effect]
    warnings: list[str] = field(default_factory=list)

    def __getitem__(self, column: str) -> Effect:
        return self.columns[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def find_columns(schema: Schema, names: Sequence[str]) -> list[int]:
    """The places of these features in `Schema.in_row_order`."""
    columns = schema.in_row_order
    places = {normalize(n): at for at, c in enumerate(columns) for n in (*c.aliases, c.name)}
    places |= {column.name: at for at, column in enumerate(columns)}
    unused = {normalize(column.name): "left out" for column in schema.left_out}
    unused[normalize(schema.target.name)] = "the target"
    found = [places.get(name, places.get(normalize(name), -1)) for name in names]
    for name in (name for name, at in zip(names, found, strict=True) if at < 0):
        features = [column.name for column in schema.features]
        if role := unused.get(normalize(name)):
            raise DataError(f"{quoted(name)} is {role}, so it has no effect on the prediction.")
        raise DataError(f"The model has no column {quoted(name)}.", hint=suggestion(name, features))
    return list(dict.fromkeys(found))


def partial_dependence(
    predictor: Predictor, population: Population, chosen: Sequence[int], progress: Progress
) -> Effects:
    """The effects of the `chosen` columns, or by default of all."""
    schema = predictor.schema
    columns = population.rows.columns
    n_scored = int(_WORK / _work_per_row(predictor, population.rows))
    sample = _Sample.of(predictor, population, min(n_scored // 8, _RANKED_ROWS))
    chosen = chosen or _leading_columns(sample, progress)
    grids = {at: grid_of(schema.in_row_order[at], columns[at]) for at in chosen}
    tried = sum(min(len(grid.values), 3 * _WORDS_KEPT) for grid in grids.values())
    sample = sample.thinned(min(max(n_scored // max(tried, 1), _FEWEST_ROWS), _MOST_ROWS))
    found = {}
    with ThreadPoolExecutor(allowed_cores()) as pool:
        for at, effect in zip(grids, pool.map(sample.effect, grids, grids.values()), strict=True):
            found[schema.in_row_order[at].name] = _scaled(effect, population.stands_for)
            progress(Advance("Varying columns", len(found), len(grids)))
    return Effects(
        name=predictor.name,
        target=predictor.target,
        classes=predictor.classes,
        positive=schema.target.positive,
        source=population.source,
        rows=len(population.rows),
        sampled_rows=len(sample.rows),
        columns=dict(sorted(found.items(), key=lambda pair: -pair[1].importance)),
    )


def _work_per_row(predictor: Predictor, rows: Rows) -> float:
    if predictor.model:
        n_weights = sum(array.size for array in predictor.model.weights.values())
    else:
        n_weights = len(cast(OnnxEngine, predictor.engine).export.core) // 4
    some = rows.texts[:, :: max(len(rows) // 1_000, 1)]
    lengths = [min(len(text), MOST_CHARACTERS) + 5 for text in some.ravel().tolist()]
    characters = sum(lengths) / some.shape[1]
    fixed = _WORK_PER_ROW + _WORK_PER_COLUMN * len(predictor.features)
    return float(fixed + n_weights + _WORK_PER_CHARACTER * characters)


def _leading_columns(sample: "_Sample", progress: Progress) -> list[int]:
    """Every column; or of a very wide table, those that move a few rows most."""
    columns = list(range(len(sample.predictor.features)))
    if len(columns) <= MOST_COLUMNS:
        return columns
    few = sample.thinned(_SCREENED_ROWS)
    moves = [few.shuffled_move(at, sample.rows.columns[at], 2) for at in columns]
    text = f"These are the {MOST_COLUMNS} strongest of {len(columns):,} columns."
    progress(Note(text, hint="Name any other to see it."))
    return sorted(columns, key=lambda at: -moves[at])[:MOST_COLUMNS]


def _scaled(effect: Effect, factor: float) -> Effect:
    rows = [round(count * factor) for count in effect.rows]
    weekdays = effect.weekdays and _scaled(effect.weekdays, factor)
    missing_rows = round(effect.missing_rows * factor)
    return replace(effect, rows=rows, missing_rows=missing_rows, weekdays=weekdays)


def _evenly(weights: Floats, count: int) -> tuple[Integers, Floats]:
    """A systematic sample in proportion to the weights, and the share that each row stands for."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights / weights.sum()
    points = (np.arange(count) + 0.5) / count * weights.sum()
    rows, times = np.unique(np.searchsorted(np.cumsum(weights), points), return_counts=True)
    return rows, times / count


@dataclass(frozen=True)
class _Sample:
    """Rows in the order of their `[N, curves]` outputs, so that thinning keeps their spread."""

    predictor: Predictor
    rows: Rows
    shares: Floats
    outputs: Floats

    @classmethod
    def of(cls, predictor: Predictor, population: Population, count: int) -> "_Sample":
        order = np.random.default_rng(0).permutation(len(population.rows))
        kept, shares = _evenly(population.row_weights[order], max(count, _FEWEST_ROWS))
        rows = population.rows[order[kept]]
        outputs = _outputs(predictor, rows)
        order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
        return cls(predictor, rows[order], shares[order], outputs[order])

    def thinned(self, count: int) -> "_Sample":
        kept, shares = _evenly(self.shares, count)
        return _Sample(self.predictor, self.rows[kept], shares, self.outputs[kept])

    def effect(self, at: int, grid: Grid) -> Effect:
        cells = self.rows.columns[at]
        if isinstance(grid, WordGrid):
            grid = self.thinned(max(len(cells) // 12, 3))._strongest_words(at, grid)
        curves = self._curves(at, grid.varied(cells))
        if isinstance(grid, WordGrid):
            importance = self.shuffled_move(at, cells, _TEXTS_SWAPPED)
        else:
            # Rows that all have one value say nothing of how the column varies.
            counts = grid.rows if np.count_nonzero(grid.rows) > 1 else np.ones(len(grid.rows))
            importance = self._spread(curves, counts / max(counts.sum(), 1))
        weekdays = None
        if grid.weekdays:
            weekdays = self.effect(at, grid.weekdays)
            importance = math.hypot(importance, weekdays.importance)
        means = self.shares @ curves
        count = len(grid.values) - (None in grid.values)
        return Effect(
            kind=grid.kind or self.predictor.schema.in_row_order[at].kind,
            values=grid.values[:count],
            predictions=self._by_class(means[:count].T),
            rows=grid.rows[:count].tolist(),
            missing=self._by_class(means[-1]) if count < len(means) else None,
            missing_rows=int(grid.rows[count:].sum()),
            importance=importance,
            weekdays=weekdays,
        )

    def shuffled_move(self, at: int, cells: Array, repeats: int) -> float:
        """A column's importance, from giving each row some of these cells at random."""
        drawn = np.random.default_rng(at).choice(cells, (repeats, len(self.rows)))
        return self._spread(self._curves(at, drawn), np.full(repeats, 1 / repeats))

    def _strongest_words(self, at: int, grid: Grid) -> Grid:
        curves = self._curves(at, grid.varied(self.rows.columns[at]))
        moves = self.shares @ (curves - self.outputs)
        kept = np.argsort(-np.abs(moves).sum(axis=1), kind="stable")[:_WORDS_KEPT]
        return grid.take(kept[np.argsort(-moves[kept].max(axis=1), kind="stable")])

    def _curves(self, at: int, cells: Array) -> Floats:
        """`[values, N, curves]`: each row's outputs with a column set to `[values, N]` cells."""
        curves = np.repeat(self.outputs[None], len(cells), axis=0)
        values, rows = np.nonzero(cells != self.rows.columns[at])
        step = max(_CELLS_AT_ONCE // len(self.predictor.features), 1)
        for start in range(0, len(rows), step):
            part = values[start : start + step], rows[start : start + step]
            varied = self.rows[part[1]]
            varied.columns[at][:] = cells[part]
            curves[part] = _outputs(self.predictor, varied)
        return curves

    def _spread(self, curves: Floats, shares: Floats) -> float:
        """The mean absolute deviation of each row's curve, which interactions cannot cancel."""
        deviations = np.abs(curves - np.tensordot(shares, curves, 1)).sum(axis=2)
        # Probability that one class gains, the others lose.
        return float(shares @ deviations @ self.shares) / min(curves.shape[2], 2)

    def _by_class(self, means: Floats) -> Any:
        if len(means) == 1:
            return means[0].tolist()
        return dict(zip(self.predictor.classes, means.tolist(), strict=True))


def _outputs(predictor: Predictor, rows: Rows) -> Floats:
    """`[N, curves]`: the prediction, the positive probability, or every class's."""
    outputs = predictor.outputs(rows).astype(np.float64)
    target = predictor.schema.target
    if target.positive is not None:
        return outputs[:, [target.classes.index(target.positive)]]
    return outputs if target.classes else outputs[:, :1]
