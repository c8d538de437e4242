"""What a model relies on: the permutation importance of columns, and the effect of words."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.evaluation.effects import FEWEST_NAMED
from peoplecli.evaluation.intervals import Estimate, numbered
from peoplecli.events import Advance, Progress
from peoplecli.inference.engines import Engine
from peoplecli.inference.reasons import word_effects, words_of
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema

SHUFFLES = 5
MOST_COLUMNS = 40
_MOST_ROWS = 4_000
_SCREENED_CELLS = 300_000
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
        return self.rise > 3 * self.error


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

    A wide table is first screened on a few rows for its `MOST_COLUMNS`.
    """
    random = np.random.default_rng(0)
    columns = schema.in_row_order
    usable = np.arange(len(examples)) if examples.weights is None else examples.weights.nonzero()[0]
    examples = examples[random.permutation(usable)[:_MOST_ROWS]]
    chosen = list(range(len(columns)))
    metric = "log_loss" if schema.target.classes else "loss_value"

    def losses(sample: Examples) -> Floats:
        return schema.target.row_metrics(sample.targets, predict(sample.rows))[metric]

    def measured(sample: Examples, positions: list[int], shuffles: int) -> list[Importance]:
        before = losses(sample)
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        units: Integers = np.arange(len(sample))
        if sample.groups is not None and np.ptp(sample.groups):
            units = numbered(sample.groups)
        found = []
        for at in positions:
            values = sample.rows.columns[at]
            rises = np.zeros(len(sample))
            for shuffled in (random.permutation(values) for _ in range(shuffles)):
                changed = np.flatnonzero(shuffled != values)
                mixed = sample[changed]
                mixed.rows.columns[at][:] = shuffled[changed]
                rises[changed] += (losses(mixed) - before[changed]) / shuffles
            rise = Estimate.of(rises, weights, units)
            found.append(Importance(columns[at].name, rise.mean, rise.error))
            progress(Advance("Shuffling columns", len(found), len(positions)))
        return found

    if len(columns) > MOST_COLUMNS:
        rough = measured(examples[: max(_SCREENED_CELLS // len(columns), 200)], chosen, 1)
        chosen = sorted(chosen, key=lambda at: -rough[at].rise)[:MOST_COLUMNS]
    return sorted(measured(examples, chosen, SHUFFLES), key=lambda each: -each.rise)


def strongest_words(engine: Engine, schema: Schema, rows: Rows, column: int) -> list[WordEffect]:
    """The common words of a text column whose removal changes the outputs most."""
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]]
    held = [set(words_of(text)) for text in rows.texts[column]]
    counts = Counter(word for words in held for word in sorted(words)).most_common(_WORDS_TRIED)
    classes = schema.target.classes
    found = []
    for word, count in (pair for pair in counts if pair[1] >= FEWEST_NAMED):
        with_word = rows[np.flatnonzero([word in words for words in held])[:_ROWS_PER_WORD]]
        effects = word_effects(engine, with_word, column, [word] * len(with_word)).mean(axis=0)
        at = int(effects.argmax()) if classes else 0
        label = classes[at] if classes else None
        found.append(WordEffect(word, label, float(effects[at]), count))
    return sorted((e for e in found if e.effect), key=lambda e: -abs(e.effect))[:_WORDS_SHOWN]
