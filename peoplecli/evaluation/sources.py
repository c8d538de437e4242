"""Gathers a model's results on its own training or test rows, or on new rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import SplitName
from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.groups import MOST_VALUES, Groups, groups_of
from peoplecli.events import Note, Progress
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import quoted
from peoplecli.model.model import Model, Results
from peoplecli.model.origin import DataFile, Origin, are_same, label_of
from peoplecli.model.sketch import find_repeats
from peoplecli.schema import inference
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import IDENTIFIER, Schema
from peoplecli.tables.cells import blanked
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.table import Table


@dataclass(frozen=True)
class Evidence:
    """Results, with words for their `source`. `examples` are the rows, if those were read.

    `split` is None for rows that are not the model's own. `by_chance` is the share of the rows
    that would equal a training row by chance alone, and `remedy` is what to do about more.
    `prior` replaces the target's own for baselines, where a refit has moved that.
    """

    results: Results
    source: str
    split: SplitName | None
    by_chance: float = 0.0
    examples: Examples | None = None
    groupings: dict[str, Groups] = field(default_factory=dict)
    remedy: str = ""
    prior: list[float] | None = None


def own_evidence(model: Model, results: Results, source: str, split: SplitName) -> Evidence:
    identifiers = [c.name for c in model.card.schema.left_out if c.reason == IDENTIFIER]
    ignored = "".join(f" --ignore {quoted(name)}" for name in identifiers[:3])
    remedy = f"Retrain with --unique{ignored} to drop the copies."
    if model.origin and model.origin.test:
        remedy = "Take them out of the training file."
    prior = model.run.tested_prior if split == "test" else None
    return Evidence(results, source, split, model.run.chance_repeats, remedy=remedy, prior=prior)


def gather_evidence(
    predictor: Predictor,
    data: Sequence[Source],
    split: SplitName | None,
    *,
    by: Sequence[str] = (),
    with_rows: bool = False,
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    """Every row of `data`; or a `split` of the model's own rows, which `data` may then locate."""
    model = predictor.model
    origin = model.origin if model else None
    is_own = bool(data and origin and are_same(data, origin.data))
    if data and not (is_own and split and origin and (split == "train" or not origin.test)):
        if is_own and origin and options.sheet in (None, origin.options.sheet):
            text = f"{label_of(data)} holds the model's training rows, so these figures flatter it."
            progress(Note(text, warning=True))
        if split:
            progress(
                Note("These are not the model's own files, so --split picks none of the rows out.")
            )
        return _new_rows(predictor, data, by, options, progress)
    if model is None or origin is None:
        raise UsageError("Only a saved model has rows of its own. Give some with --data FILE.")
    return _own_rows(
        predictor, model, origin, data, split or "test", by, with_rows, options, progress
    )


def split_mask(model: Model, split: SplitName) -> Flags:
    """Which labelled rows of the model's data are in a split."""
    held, copies = (
        np.unpackbits(model.extras.get(name, np.zeros(1, np.uint8)), count=model.run.rows)
        for name in ("holdout", "copies")
    )
    if split == "test":
        return held.astype(bool)
    return ~(copies if model.config.refit else held | copies).astype(bool)


def check_row_count(model: Model, found: int, expected: int) -> None:
    if found != expected:
        raise DataError(
            f"The file of {quoted(model.name)} now reads as {found:,} rows, where training had "
            f"{expected:,}, so its splits cannot be told apart. Retrain, or give --data FILE."
        )


def _own_rows(
    predictor: Predictor,
    model: Model,
    origin: Origin,
    data: Sequence[Source],
    split: SplitName,
    by: Sequence[str],
    with_rows: bool,
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    if split == "test" and not model.run.test_rows:
        raise DataError(
            f"{quoted(model.name)} was trained on every row, so it has no held-out test rows. "
            "Give new rows with --data FILE, use --split train, or retrain with --holdout 0.2."
        )
    separate = split == "test" and bool(origin.test)
    files = origin.test if separate else origin.data
    kind = "training" if split == "train" else "test" if separate else "held-out"
    stored = model.results("test") if split == "test" else None
    source = f"{kind} rows of {label_of(files)}"
    source += ", before the refit" * (split == "test" and model.config.refit and not separate)
    if origin.options.overlaid(options) != origin.options and not by:
        progress(Note("The model's own rows are read as in training, whatever is given now."))
    if stored and not by and any(file.digest is None for file in files):
        return own_evidence(model, stored, source, split)
    data = data or _find(model, files)
    if stored and not by and not with_rows:
        return own_evidence(model, stored, source, split)

    with model.card.open(data, origin.options, [model.target]) as table:
        reader = RowReader(table, model.card.schema, by, labelled=True)
        examples, block, _ = reader.read_examples(progress)
    check_row_count(model, len(examples), model.run.test_rows if separate else model.run.rows)
    rows = np.arange(len(examples)) if separate else np.flatnonzero(split_mask(model, split))
    examples, options = examples[rows], origin.options.overlaid(options)
    groupings = {
        name: _groups(
            table, reader.schema, name, block.cells[at].gather(rows), block.lines[rows], options
        )
        for name, at in zip(by, reader.extras, strict=True)
    }
    repeated = np.ones(len(examples)) if split == "train" else None
    results = stored or replace(_results(predictor, examples), repeated=repeated)
    return replace(
        own_evidence(model, results, source, split), examples=examples, groupings=groupings
    )


def _find(model: Model, files: Sequence[DataFile]) -> list[Source]:
    assert model.path is not None
    return [file.find(model.path.parent) for file in files]


def _new_rows(
    predictor: Predictor,
    data: Sequence[Source],
    by: Sequence[str],
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    schema = predictor.schema
    with predictor.card.open(data, options, [schema.target.name]) as table:
        reader = RowReader(table, schema, by, labelled=True)
        examples, block, tally = reader.read_examples(progress)
    for note in tally.notes(schema.in_row_order):
        progress(note)
    results, by_chance = _results(predictor, examples), 0.0
    if predictor.model and "sketch" in predictor.model.extras:
        repeated, by_chance = find_repeats(examples, predictor.model.extras["sketch"])
        results = replace(results, repeated=repeated)
    groupings = {
        name: _groups(table, schema, name, block.cells[at], block.lines, options)
        for name, at in zip(by, reader.extras, strict=True)
    }
    return Evidence(results, f"rows of {label_of(data)}", None, by_chance, examples, groupings)


def _results(predictor: Predictor, examples: Examples) -> Results:
    outputs = predictor.outputs(examples.rows)
    return Results(examples.targets, outputs, examples.weights, examples.groups)


def _groups(
    table: Table, schema: Schema, name: str, cells: pl.Series, lines: Integers, options: ReadOptions
) -> Groups:
    """Types a column as training would, to cut many numbers or dates into ranges."""
    cells = blanked(cells, [*schema.missing, *options.missing])
    known = next((c for c in schema.features if normalize(c.name) == normalize(name)), None)
    is_class = bool(schema.target.classes) and normalize(name) == normalize(schema.target.name)
    column = inference.string_column(name, cells)
    if (
        not is_class
        and (known is None or known.array == "numbers")
        and cells.n_unique() > MOST_VALUES
    ):
        order = options.date_order or (known.date_order if isinstance(known, DateColumn) else None)
        with suppress(DataError):  # Numbers mixed with words are grouped as they are spelt.
            column = inference.infer_column(table, name, cells, lines, options.decimal, order)
    if column.unusable == inference.DATES_IN_DOUBT:
        raise DataError(f"{quoted(name)} holds {column.unusable}.")
    return groups_of(column)
