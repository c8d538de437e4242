"""The rows that effects are averaged over. They need no target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.errors import DataError
from peoplecli.evaluation.sources import check_row_count, split_mask
from peoplecli.events import Note, Progress, silent
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.model import Model
from peoplecli.model.origin import label_of
from peoplecli.schema.inference import number_column
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.target import check_weights
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source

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
    predictor: Predictor, data: Sequence[Source], options: ReadOptions, progress: Progress
) -> Population:
    schema, weights = predictor.schema, None
    with predictor.card.open(data, options) as table:
        weight = [name for name in [schema.weight] if name is not None and table.header.has(name)]
        reader = RowReader(table, schema, weight)
        rows, block, tally = reader.read_all(progress)
    for note in tally.notes(schema.in_row_order):
        progress(note)
    if weight:
        cells = block.cells[reader.extras[0]]
        column = number_column(table, weight[0], cells, block.lines, options.decimal)
        weights = check_weights(table, weight[0], column.values.to_numpy(), block.lines)
    elif schema.weight is not None:
        text = f"{table.name} has no weight {quoted(schema.weight)}, so its rows count equally."
        progress(Note(text, warning=True))
    return Population(rows, weights, f"rows of {label_of(data)}")


def training_population(predictor: Predictor, progress: Progress) -> Population:
    """The training rows; or if those cannot be read again, made-up rows like them."""
    model, card = predictor.model, predictor.card
    why = "The model does not know its training rows"
    if model and model.origin and model.path:
        label = label_of(model.origin.data)
        try:
            examples = own_examples(model, "train", silent)
        except DataError:
            why = f"The training rows of {label} cannot be read as they were"
        else:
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
    return Population(rows, None, "made-up rows", card.training_rows / _MADE_UP_ROWS)


def own_examples(model: Model, split: str, progress: Progress) -> Examples:
    assert model.origin and model.path
    files = [file.find(model.path.parent) for file in model.origin.data]
    with model.card.open(files, model.origin.options, [model.target]) as table:
        examples = RowReader(table, model.card.schema, labelled=True).read_examples(progress)[0]
    check_row_count(model, len(examples), model.run.rows)
    return examples[np.flatnonzero(split_mask(model, "train"))]
