"""What a model relies on: the permutation importance of columns, and the effect of words."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.events import Advance, Progress
from peoplecli.inference.engines import Engine
from peoplecli.inference.reasons import word_effects, words_of
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.tasks import Classification

SHUFFLES = 5
MOST_COLUMNS = 40
_MOST_ROWS = 4_000
_SCREENED_CELLS = 300_000
_WORDS_TRIED, _WORDS_SHOWN, _ROWS_PER_WORD, _FEWEST_ROWS = 400, 20, 25, 5


@dataclass(frozen=True)
class Importance:
    """The rise in loss when a column is shuffled, and its standard error over the rows."""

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
    """Each column's importance in log loss, or in a regression's own loss, largest first.

    A wide table is first screened on a few rows for its `MOST_COLUMNS`.
    """
    random, columns = np.random.default_rng(0), schema.in_row_order
    usable = np.arange(len(examples)) if examples.weights is None else examples.weights.nonzero()[0]
    examples, chosen = examples[random.permutation(usable)[:_MOST_ROWS]], list(range(len(columns)))
    metric = "log_loss" if schema.target.classes else "loss_value"

    def measured(sample: Examples, positions: list[int], shuffles: int) -> list[Importance]:
        before = schema.target.row_figures(sample.targets, predict(sample.rows))[metric]
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        weights, found = weights / weights.sum(), []
        for at in positions:
            values, rises = sample.rows.columns[at], np.zeros(len(sample))
            for shuffled in (random.permutation(values) for _ in range(shuffles)):
                mixed = sample[changed := np.flatnonzero(shuffled != values)]
                mixed.rows.columns[at][:] = shuffled[changed]
                after = schema.target.row_figures(mixed.targets, predict(mixed.rows))[metric]
                rises[changed] += (after - before[changed]) / shuffles
            rise = float(weights @ rises)
            error = float(np.linalg.norm(weights * (rises - rise)))
            found.append(Importance(columns[at].name, rise, error))
            progress(Advance("Shuffling columns", len(found), len(positions)))
        return found

    if len(columns) > MOST_COLUMNS:
        rough = measured(examples[: max(_SCREENED_CELLS // len(columns), 200)], chosen, 1)
        chosen = sorted(chosen, key=lambda at: -rough[at].rise)[:MOST_COLUMNS]
    return sorted(measured(examples, chosen, SHUFFLES), key=lambda each: -each.rise)


def strongest_words(engine: Engine, schema: Schema, rows: Rows, column: int) -> list[WordEffect]:
    """Of a text column's common words, those whose removal changes the outputs most."""
    rows = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]]
    held = [set(words_of(text)) for text in rows.texts[column]]
    counts = Counter(word for words in held for word in sorted(words)).most_common(_WORDS_TRIED)
    target, found = schema.target, []
    for word, count in (pair for pair in counts if pair[1] >= _FEWEST_ROWS):
        own = rows[np.flatnonzero([word in words for words in held])[:_ROWS_PER_WORD]]
        effects = word_effects(engine, own, column, [word] * len(own)).mean(axis=0)
        at, label = 0, None
        if isinstance(target, Classification):
            label = target.classes[at := int(effects.argmax())]
        found.append(WordEffect(word, label, float(effects[at]), count))
    return sorted((e for e in found if e.effect), key=lambda e: -abs(e.effect))[:_WORDS_SHOWN]
