"""The rows that effects are averaged over. They need no target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import DataError
from peoplecli.evaluation.sources import draw_among, own_examples
from peoplecli.events import Note, Progress, silent
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option
from peoplecli.model.origin import label_of
from peoplecli.schema.columns import NumberColumn
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Rows
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample

_MADE_UP_ROWS = 2_000


@dataclass(frozen=True)
class Population:
    """Rows, with words for their `source`. Each made-up row `stands_for` some training rows."""

    rows: Rows
    weights: Floats | None
    source: str
    stands_for: float = 1.0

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
    card = predictor.card
    why = "The model does not know its training rows"
    if model and model.origin and model.path:
        label = label_of(model.origin.data)
        try:
            examples = own_examples(model, "train", silent)
        except DataError:
            why = f"The training rows of {label} cannot be read as they were"
        else:
            examples = examples[draw_among(sample, card.schema, examples, progress)]
            return Population(examples.rows, examples.weights, f"training rows of {label}")
    words = ", and no words" if card.schema.texts else ""
    progress(
        Note(
            f"{why}, so the effects rest on made-up rows. Those have each column's training "
            f"distribution, but no link between columns{words}.",
            warning=True,
            hint=f"Give real rows with {option('data', metavar='FILE')}.",
        )
    )
    rows = card.schema.background(_MADE_UP_ROWS)
    for column, values in zip(card.schema.numbers, rows.numbers, strict=True):
        values[:] = _possible(column, values)
    return Population(rows, None, "made-up rows", card.training_rows / _MADE_UP_ROWS)


def _possible(column: NumberColumn, values: Floats) -> Floats:
    """Made-up values, which are means, at the step of the column's real ones: no 5.23 children."""
    hundredths = 100 * np.array([column.low, *column.edges, column.high])
    whole = hundredths.round()
    if np.abs(whole).max() > 2**53 or not np.allclose(hundredths, whole, rtol=0, atol=1e-6):
        return values
    step = np.gcd.reduce(np.diff(whole).astype(np.int64)) or 1
    return np.asarray((whole[0] + ((100 * values - whole[0]) / step).round() * step) / 100)
