"""The rows that partial dependence averages over. They need no targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import DataError
from peoplecli.evaluation.sources import (
    read_own_rows,
    sampled_rows,
)
from peoplecli.events import Note, Progress, silent
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option
from peoplecli.model.card import Card
from peoplecli.model.origin import label_of
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample

_MADE_UP_ROWS = 2_000


@dataclass(frozen=True)
class Population:
    """The rows that effects are averaged over, with their `source` in words.

    `count_scale` is the number of training rows that each made-up row stands for.
    """

    rows: Rows
    weights: Floats | None
    source: str
    count_scale: float = 1.0

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.rows)) if self.weights is None else self.weights


def given_population(
    predictor: Predictor,
    data: Sequence[Source],
    options: ReadOptions,
    sample: Sample,
    progress: Progress,
) -> Population:
    with predictor.card.open(data, options) as table:
        reader = RowReader(sample.of(table, progress), predictor.schema, weighted=True)
        rows, block, tally = reader.read_all(progress)
    for note in tally.notes(predictor.schema.in_row_order):
        progress(note)
    return Population(rows, reader.weights(block, progress), f"rows of {label_of(data)}")


def training_population(predictor: Predictor, sample: Sample, progress: Progress) -> Population:
    """The training rows; or if those cannot be read again, made-up rows like them."""
    model = predictor.model
    if not (model and model.origin and model.path):
        cause = "The model does not know its training rows"
        return _made_up_population(predictor.card, cause, progress)
    label = label_of(model.origin.data)
    try:
        examples, _ = read_own_rows(model, (), "train", (), silent)
    except DataError:
        cause = f"The training rows of {label} cannot be read as they were"
        return _made_up_population(predictor.card, cause, progress)
    examples = examples[sampled_rows(sample, predictor.schema, examples, progress)]
    return Population(examples.rows, examples.weights, f"training rows of {label}")


def _made_up_population(card: Card, cause: str, progress: Progress) -> Population:
    no_words = ", and no words" if card.schema.texts else ""
    text = (
        f"{cause}, so the effects rest on made-up rows. Those have each column's training "
        f"distribution, but no link between columns{no_words}."
    )
    hint = f"Give real rows with {option('data', metavar='FILE')}."
    progress(Note(text, warning=True, hint=hint))
    rows = card.schema.background(_MADE_UP_ROWS)
    for column, values in zip(card.schema.numbers, rows.numbers, strict=True):
        values[:] = _rounded_to_step(column, values)
    return Population(rows, None, "made-up rows", card.training_rows / _MADE_UP_ROWS)


def _rounded_to_step(column: NumberColumn, values: Floats) -> Floats:
    """Rounds made-up values to the step of the column's real ones, so no row has 5.23 children.

    The step is the greatest common divisor of the gaps between the stored bin edges, if those are
    whole hundredths. Otherwise the values are left as they are.
    """
    hundredths = 100 * np.array([column.low, *column.edges, column.high])
    rounded = hundredths.round()
    if np.abs(rounded).max() > 2**53 or not np.allclose(hundredths, rounded, rtol=0, atol=1e-6):
        return values
    step = np.gcd.reduce(np.diff(rounded).astype(np.int64)) or 1
    n_steps = ((100 * values - rounded[0]) / step).round()
    return np.asarray((rounded[0] + n_steps * step) / 100)
