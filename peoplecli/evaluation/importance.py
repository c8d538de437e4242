"""What a model relies on: the permutation importance of columns, and the effect of words."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.grids import FEWEST_NAMED
from peoplecli.evaluation.intervals import Estimate, dense_ranks
from peoplecli.events import Advance, Progress
from peoplecli.inference.engines import Engine
from peoplecli.inference.reasons import word_effects, words_of
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema

SHUFFLES = 5
MOST_COLUMNS = 40
_MOST_ROWS = 4_000
# A wider table is first screened with one shuffle, on about this many cells.
_SCREENING_CELLS = 300_000
_FEWEST_SCREENING_ROWS = 200
_SIGNIFICANT_STANDARD_ERRORS = 3
_WORDS_TRIED = 400
_WORDS_SHOWN = 20
_ROWS_PER_WORD = 25


@dataclass(frozen=True)
class Importance:
    """The rise in loss when a column is shuffled, and its standard error."""

    column: str
    rise: float
    error: float

    @property
    def is_clear(self) -> bool:
        return self.rise > _SIGNIFICANT_STANDARD_ERRORS * self.error


@dataclass(frozen=True)
class WordEffect:
    """What a word adds, on average, to the probability of `label` or to the prediction."""

    word: str
    label: str | None
    effect: float
    rows: int


def permutation_importance(
    predict: Callable[[Rows], Floats], schema: Schema, examples: Examples, progress: Progress
) -> list[Importance]:
    """Each column's importance in log loss, or in a regression's loss, largest first.

    In a wide table, only the `MOST_COLUMNS` that matter most on a few rows are measured.
    """
    random = np.random.default_rng(0)
    columns = schema.in_row_order
    target = schema.target
    usable = np.arange(len(examples)) if examples.weights is None else examples.weights.nonzero()[0]
    examples = examples[random.permutation(usable)[:_MOST_ROWS]]

    def losses(sample: Examples) -> Floats:
        return target.row_metrics(sample.targets, predict(sample.rows))[target.loss_metric]

    def measure_columns(sample: Examples, positions: list[int], shuffles: int) -> list[Importance]:
        unshuffled_losses = losses(sample)
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        units = _units(sample)
        importances = []
        for position in positions:
            cells = sample.rows.columns[position]
            rises = np.zeros(len(sample))
            for _ in range(shuffles):
                shuffled_cells = random.permutation(cells)
                changed = np.flatnonzero(shuffled_cells != cells)
                shuffled = sample[changed]
                shuffled.rows.columns[position][:] = shuffled_cells[changed]
                rises[changed] += (losses(shuffled) - unshuffled_losses[changed]) / shuffles
            rise = Estimate.of(rises, weights, units)
            importances.append(Importance(columns[position].name, rise.mean, rise.standard_error))
            progress(Advance("Shuffling columns", len(importances), len(positions)))
        return importances

    positions = list(range(len(columns)))
    if len(columns) > MOST_COLUMNS:
        n_rows = max(_SCREENING_CELLS // len(columns), _FEWEST_SCREENING_ROWS)
        screened = measure_columns(examples[:n_rows], positions, 1)
        positions = sorted(positions, key=lambda position: -screened[position].rise)[:MOST_COLUMNS]
    importances = measure_columns(examples, positions, SHUFFLES)
    return sorted(importances, key=lambda importance: -importance.rise)


def _units(examples: Examples) -> Integers:
    """Each row's independent unit: its group if there are several groups, or else the row."""
    if examples.groups is not None and np.ptp(examples.groups):
        return dense_ranks(examples.groups)
    return np.arange(len(examples))


def strongest_words(engine: Engine, schema: Schema, rows: Rows, column: int) -> list[WordEffect]:
    """The common words of a text column whose removal changes the outputs most."""
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]]
    words_by_row = [set(words_of(text)) for text in rows.texts[column]]
    row_counts = Counter(word for words in words_by_row for word in sorted(words))
    classes = schema.target.classes
    effects = []
    for word, n_rows in row_counts.most_common(_WORDS_TRIED):
        if n_rows < FEWEST_NAMED:
            break
        has_word = [word in words for words in words_by_row]
        sample = rows[np.flatnonzero(has_word)[:_ROWS_PER_WORD]]
        by_output = word_effects(engine, sample, column, [word] * len(sample)).mean(axis=0)
        output = int(by_output.argmax()) if classes else 0
        if by_output[output]:
            label = classes[output] if classes else None
            effects.append(WordEffect(word, label, float(by_output[output]), n_rows))
    return sorted(effects, key=lambda word: -abs(word.effect))[:_WORDS_SHOWN]
