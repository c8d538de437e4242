"""Permutation importance: how much log loss rises when one column is shuffled."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.evaluation.metrics import log_loss
from peoplecli.events import Advance, Progress
from peoplecli.schema.columns import Schema
from peoplecli.schema.rows import Examples, Rows

_MOST_ROWS = 4_000
_MOST_SCORED = 500_000
SHUFFLES = 5


@dataclass(frozen=True)
class Importance:
    column: str
    rise: float
    spread: float


def permutation_importance(
    predict: Callable[[Rows], Floats], schema: Schema, examples: Examples, progress: Progress
) -> list[Importance]:
    random = np.random.default_rng(0)
    columns = schema.in_row_order
    n_rows = int(np.clip(_MOST_SCORED // (SHUFFLES * len(columns)), 200, _MOST_ROWS))
    sample = examples[random.permutation(len(examples))[:n_rows]]
    unshuffled = log_loss(sample.labels, predict(sample.rows))
    found = []
    for column, values in zip(columns, [*sample.rows.numbers, *sample.rows.codes], strict=True):
        original, rises = values.copy(), []
        for _ in range(SHUFFLES):
            random.shuffle(values)
            rises.append(log_loss(sample.labels, predict(sample.rows)) - unshuffled)
        values[:] = original
        found.append(Importance(column.name, float(np.mean(rises)), float(np.std(rises))))
        progress(Advance("Shuffling columns", len(found), len(columns)))
    return sorted(found, key=lambda each: -each.rise)
