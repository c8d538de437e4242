"""Partial dependence: how the mean prediction moves as one column is set to each of some values.

The work is bounded by averaging over a sample of the rows, whose size follows from the size of the
model and not from a clock, so that one model always gives one answer. Every value is tried on the
same rows, so a promised direction shows exactly.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError
from peoplecli.evaluation.grids import Grid, WordGrid, grid_of
from peoplecli.evaluation.population import Population
from peoplecli.events import Advance, Note, Progress
from peoplecli.inference.engines import OnnxEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted, suggestion
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tables.names import normalize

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
