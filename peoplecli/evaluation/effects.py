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
from peoplecli.display.blocks import displayed
from peoplecli.display.effects import effect_view, effects_view
from peoplecli.errors import DataError
from peoplecli.evaluation.grids import Grid, WordGrid, grid_of
from peoplecli.evaluation.population import Population
from peoplecli.events import Advance, Note, Progress
from peoplecli.inference.engines import ExportEngine
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted, suggestion
from peoplecli.schema.rows import Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.text import MOST_CHARACTERS
from peoplecli.tables.cells import normalize

MOST_COLUMNS = 200
# The size of the sample that each mean is taken over.
_FEWEST_ROWS = 24
_MOST_ROWS = 2_000
# That sample is thinned from a larger one, which is sorted by prediction. Scoring the larger one
# may take one part in `_SORTING_BUDGET_PARTS` of the budget.
_MOST_SORTED_ROWS = 20_000
_SORTING_BUDGET_PARTS = 8
# The columns of a very wide table are screened by shuffling each in a few rows.
_COLUMN_SCREENING_ROWS = 32
_COLUMN_SCREENING_SHUFFLES = 2
# A text's words are screened on one row in `_WORD_SCREENING_STEP`, and the strongest are kept.
_WORD_SCREENING_STEP = 12
_FEWEST_WORD_SCREENING_ROWS = 3
_WORDS_KEPT = 12
_TEXT_SHUFFLES = 8
# No grid counts as more values than this, which is about what a screened grid of words costs.
_MOST_BUDGETED_VALUES = 3 * _WORDS_KEPT
_CELLS_PER_BATCH = 2_000_000
# Work is counted in multiplications by a weight, of which one core does about 2e10 a second.
_WORK_BUDGET = 5e10
_WORK_PER_ROW = 20_000
_WORK_PER_COLUMN = 2_000
_WORK_PER_CHARACTER = 25_000
_OVERHEAD_CHARACTERS_PER_TEXT = 5
_ROWS_FOR_TEXT_LENGTH = 1_000


@displayed(effect_view, "kind", "importance", "values")
@dataclass(frozen=True, kw_only=True)
class Effect:
    """How the prediction moves with one column, while the others keep their values.

    Attributes:
        kind: The column's kind, such as "number", "date", "category" or "text".
        values: Rising numbers or ISO dates; the commonest categories; or a text's strongest words.
        predictions: The mean prediction, or positive probability, with every row at each value, or
            with each word added. With three classes or more, one such list for each class.
        rows: How many rows have each value, lie nearest to it, or hold the word.
        missing: The mean prediction with the column empty, if it is empty in any row.
        missing_rows: The number of rows in which it is empty.
        importance: How far, on average, the column moves a row's prediction from its mean.
        weekdays: For daily dates, the effect of the weekday, which `predictions` leave out.
    """

    kind: str
    values: list[float] | list[str]
    predictions: list[float] | dict[str, list[float]]
    rows: list[int]
    missing: float | dict[str, float] | None = None
    missing_rows: int = 0
    importance: float
    weekdays: "Effect | None" = None


@displayed(effects_view, "name", "target", "columns")
@dataclass(frozen=True, kw_only=True)
class Effects(Mapping[str, Effect]):
    """A mapping from each column to its `Effect`, most important first.

    Attributes:
        name: The model's name.
        target: The column that it predicts.
        classes: Its classes. A regression has none.
        positive: With two classes, the one whose probability is given.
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
    """The positions of these features in `Schema.in_row_order`, without repeats."""
    positions = {}
    for position, column in enumerate(schema.in_row_order):
        for name in (*column.aliases, column.name):
            positions[normalize(name)] = position
    # An exact name wins over another column's normalised one.
    positions |= {column.name: position for position, column in enumerate(schema.in_row_order)}
    chosen = []
    for name in names:
        key = name if name in positions else normalize(name)
        if key not in positions:
            raise _not_a_feature(schema, name)
        chosen.append(positions[key])
    return list(dict.fromkeys(chosen))


def _not_a_feature(schema: Schema, name: str) -> DataError:
    roles = {normalize(column.name): "left out" for column in schema.left_out}
    roles[normalize(schema.target.name)] = "the target"
    role = roles.get(normalize(name))
    if role:
        return DataError(f"{quoted(name)} is {role}, so it has no effect on the prediction.")
    features = [column.name for column in schema.features]
    return DataError(f"The model has no column {quoted(name)}.", hint=suggestion(name, features))


def partial_dependence(
    predictor: Predictor, population: Population, chosen: Sequence[int], progress: Progress
) -> Effects:
    """The effects of the columns at the `chosen` positions, or by default of all."""
    columns = predictor.schema.in_row_order
    cells = population.rows.columns
    row_budget = int(_WORK_BUDGET / _work_per_row(predictor, population.rows))
    n_sorted_rows = min(row_budget // _SORTING_BUDGET_PARTS, _MOST_SORTED_ROWS)
    sample = _SortedSample.draw(predictor, population, n_sorted_rows)
    chosen = chosen or _strongest_columns(sample, progress)
    grids = [grid_of(columns[position], cells[position]) for position in chosen]
    n_values = sum(min(len(grid.values), _MOST_BUDGETED_VALUES) for grid in grids)
    affordable_rows = row_budget // max(n_values, 1)
    sample = sample.thinned(min(max(affordable_rows, _FEWEST_ROWS), _MOST_ROWS))
    effects = {}
    with ThreadPoolExecutor(allowed_cores()) as pool:
        for position, effect in zip(chosen, pool.map(sample.effect, chosen, grids), strict=True):
            effects[columns[position].name] = _with_counts_scaled(effect, population.count_scale)
            progress(Advance("Varying columns", len(effects), len(grids)))
    return Effects(
        name=predictor.name,
        target=predictor.target,
        classes=predictor.classes,
        positive=predictor.schema.target.positive,
        source=population.source,
        rows=len(population.rows),
        sampled_rows=len(sample.rows),
        columns=dict(sorted(effects.items(), key=lambda item: -item[1].importance)),
    )


def _work_per_row(predictor: Predictor, rows: Rows) -> float:
    """An estimate of the multiplications that scoring one of these rows takes."""
    if predictor.model:
        n_weights = sum(array.size for array in predictor.model.weights.values())
    else:
        n_weights = len(cast(ExportEngine, predictor.engine).graph.content) // 4  # Of float32.
    step = max(len(rows) // _ROWS_FOR_TEXT_LENGTH, 1)
    texts = rows.texts[:, ::step]
    n_characters = sum(
        min(len(text), MOST_CHARACTERS) + _OVERHEAD_CHARACTERS_PER_TEXT
        for text in texts.ravel().tolist()
    )
    characters_per_row = n_characters / texts.shape[1]
    overhead = _WORK_PER_ROW + _WORK_PER_COLUMN * len(predictor.features)
    return float(overhead + n_weights + _WORK_PER_CHARACTER * characters_per_row)


def _strongest_columns(sample: "_SortedSample", progress: Progress) -> list[int]:
    """Every column's position; or in a very wide table, those that move a few rows most."""
    positions = list(range(len(sample.predictor.features)))
    if len(positions) <= MOST_COLUMNS:
        return positions
    screening = sample.thinned(_COLUMN_SCREENING_ROWS)
    importances = [
        screening.shuffled_importance(position, cells, _COLUMN_SCREENING_SHUFFLES)
        for position, cells in enumerate(sample.rows.columns)
    ]
    text = f"These are the {MOST_COLUMNS} strongest of {len(positions):,} columns."
    progress(Note(text, hint="Name any other to see it."))
    return sorted(positions, key=lambda position: -importances[position])[:MOST_COLUMNS]


def _with_counts_scaled(effect: Effect, factor: float) -> Effect:
    return replace(
        effect,
        rows=[round(count * factor) for count in effect.rows],
        missing_rows=round(effect.missing_rows * factor),
        weekdays=_with_counts_scaled(effect.weekdays, factor) if effect.weekdays else None,
    )


def _systematic_sample(weights: Floats, count: int) -> tuple[Integers, Floats]:
    """Rows at `count` equal steps of cumulative weight, and the share that each stands for."""
    if len(weights) <= count:
        return np.arange(len(weights)), weights / weights.sum()
    points = (np.arange(count) + 0.5) / count * weights.sum()
    rows, n_draws = np.unique(np.searchsorted(np.cumsum(weights), points), return_counts=True)
    return rows, n_draws / count


@dataclass(frozen=True)
class _SortedSample:
    """Rows sorted by their `[N, outputs]` outputs, so that thinning keeps the outputs' spread.

    `shares` is each row's weight, and sums to 1. A `position` is that of a column in `rows`.
    """

    predictor: Predictor
    rows: Rows
    shares: Floats
    outputs: Floats

    @classmethod
    def draw(cls, predictor: Predictor, population: Population, count: int) -> "_SortedSample":
        shuffled = np.random.default_rng(0).permutation(len(population.rows))
        weights = population.row_weights[shuffled]
        kept, shares = _systematic_sample(weights, max(count, _FEWEST_ROWS))
        rows = population.rows[shuffled[kept]]
        outputs = _plotted_outputs(predictor, rows)
        order = np.lexsort((outputs.max(axis=1), outputs.argmax(axis=1)))
        return cls(predictor, rows[order], shares[order], outputs[order])

    def thinned(self, count: int) -> "_SortedSample":
        kept, shares = _systematic_sample(self.shares, count)
        return _SortedSample(self.predictor, self.rows[kept], shares, self.outputs[kept])

    def effect(self, position: int, grid: Grid) -> Effect:
        cells = self.rows.columns[position]
        if isinstance(grid, WordGrid):
            n_rows = max(len(cells) // _WORD_SCREENING_STEP, _FEWEST_WORD_SCREENING_ROWS)
            grid = self.thinned(n_rows)._strongest_words(position, grid)
            curves = self._ice_curves(position, grid.varied(cells))
            importance = self.shuffled_importance(position, cells, _TEXT_SHUFFLES)
        else:
            curves = self._ice_curves(position, grid.varied(cells))
            # If all the rows have one value, weighting by rows would give an importance of 0.
            counts = grid.rows if np.count_nonzero(grid.rows) > 1 else np.ones(len(grid.rows))
            importance = self._mean_deviation(curves, counts / max(counts.sum(), 1))
        weekdays = None
        if grid.weekdays:
            weekdays = self.effect(position, grid.weekdays)
            importance = math.hypot(importance, weekdays.importance)
        means = self.shares @ curves
        has_missing = None in grid.values
        n_present = len(grid.values) - 1 if has_missing else len(grid.values)
        return Effect(
            kind=grid.kind or self.predictor.schema.in_row_order[position].kind,
            values=grid.values[:n_present],
            predictions=self._by_class(means[:n_present].T),
            rows=grid.rows[:n_present].tolist(),
            missing=self._by_class(means[-1]) if has_missing else None,
            missing_rows=int(grid.rows[n_present:].sum()),
            importance=importance,
            weekdays=weekdays,
        )

    def shuffled_importance(self, position: int, cells: Array, n_shuffles: int) -> float:
        """A column's importance, from giving each row `n_shuffles` of these cells at random."""
        drawn = np.random.default_rng(position).choice(cells, (n_shuffles, len(self.rows)))
        curves = self._ice_curves(position, drawn)
        return self._mean_deviation(curves, np.full(n_shuffles, 1 / n_shuffles))

    def _strongest_words(self, position: int, grid: Grid) -> Grid:
        """The words that change the mean outputs most, from the largest increase down."""
        curves = self._ice_curves(position, grid.varied(self.rows.columns[position]))
        changes = self.shares @ (curves - self.outputs)
        strongest = np.argsort(-np.abs(changes).sum(axis=1), kind="stable")[:_WORDS_KEPT]
        order = np.argsort(-changes[strongest].max(axis=1), kind="stable")
        return grid.take(strongest[order])

    def _ice_curves(self, position: int, cells: Array) -> Floats:
        """Individual conditional expectation curves, as `[values, N, outputs]`.

        They are each row's outputs with one column set to `[values, N]` cells. A row is scored
        again only where its cell changes.
        """
        curves = np.repeat(self.outputs[None], len(cells), axis=0)
        changed_values, changed_rows = np.nonzero(cells != self.rows.columns[position])
        batch_size = max(_CELLS_PER_BATCH // len(self.predictor.features), 1)
        for start in range(0, len(changed_rows), batch_size):
            values = changed_values[start : start + batch_size]
            rows = changed_rows[start : start + batch_size]
            varied = self.rows[rows]
            varied.columns[position][:] = cells[values, rows]
            curves[values, rows] = _plotted_outputs(self.predictor, varied)
        return curves

    def _mean_deviation(self, curves: Floats, value_shares: Floats) -> float:
        """The mean absolute deviation of each row's curve, averaged over the rows.

        Taking it row by row keeps opposite effects in different rows from cancelling.
        """
        row_means = np.tensordot(value_shares, curves, 1)
        deviations = np.abs(curves - row_means).sum(axis=2)
        total = float(value_shares @ deviations @ self.shares)
        # Summed over classes, each shift of probability counts twice: as a gain and as a loss.
        return total / 2 if curves.shape[2] > 1 else total

    def _by_class(self, means: Floats) -> Any:
        """Means whose first axis is the outputs, as plain values: by class, if there are many."""
        if len(means) == 1:
            return means[0].tolist()
        return dict(zip(self.predictor.classes, means.tolist(), strict=True))


def _plotted_outputs(predictor: Predictor, rows: Rows) -> Floats:
    """`[N, outputs]`: the prediction, the positive class's probability, or every class's."""
    outputs = predictor.outputs(rows).astype(np.float64)
    target = predictor.schema.target
    if target.positive_index is not None:
        return outputs[:, [target.positive_index]]
    return outputs if target.classes else outputs[:, :1]
