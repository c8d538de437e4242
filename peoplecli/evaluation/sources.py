"""Gathers a model's results on its own training or test rows, or on new rows."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.config import OnError, SplitName, optional_count
from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.decisions import Choice, flagging_after_refit
from peoplecli.evaluation.groups import MOST_VALUES, Groups, groups_of
from peoplecli.events import Note, Progress, silent
from peoplecli.forecasting import baselines
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card
from peoplecli.model.model import Model, Results
from peoplecli.model.origin import DataFile, are_same, label_of
from peoplecli.model.sketch import find_repeats
from peoplecli.schema import kinds as inference
from peoplecli.schema.columns import DateColumn, NumberColumn
from peoplecli.schema.drift import Tally
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import IDENTIFIER, Schema
from peoplecli.tables.cells import blanked
from peoplecli.tables.faults import Places
from peoplecli.tables.names import normalize
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Block


@dataclass(frozen=True)
class TypedRows:
    """Each row's `line`, after its `file` if there are several, and its cells by column."""

    places: dict[str, pl.Series]
    cells: dict[str, pl.Series]


@dataclass(frozen=True)
class LabelledRows:
    """Labelled rows, with a block of the cells of the columns in `positions`."""

    places: Places
    schema: Schema
    examples: Examples
    block: Block
    positions: dict[str, int]
    tally: Tally

    def take(self, rows: Integers) -> "LabelledRows":
        cells = {at: column.gather(rows) for at, column in self.block.cells.items()}
        block = Block(cells, self.block.lines[rows])
        return replace(self, examples=self.examples[rows], block=block)

    def groupings(self, by: Sequence[str], options: ReadOptions) -> dict[str, Groups]:
        cells = self.block.cells
        lines = self.block.lines
        return {
            name: _groups(self.schema, name, cells[self.positions[name]], lines, options)
            for name in by
        }

    def typed(self) -> TypedRows:
        located = [self.places.locate(line) for line in self.block.lines.tolist()]
        files = pl.Series([part.name for part, _ in located])
        places = {"file": files} if files.n_unique() > 1 else {}
        places["line"] = pl.Series([line for _, line in located])
        cells = {name: self.block.cells[self.positions[name]] for name in typed_names(self.schema)}
        return TypedRows(places, cells)


def read_labelled(
    card: Card,
    data: Sequence[Source],
    options: ReadOptions,
    extras: Sequence[str],
    progress: Progress,
    on_error: OnError = "stop",
    without: Sequence[int] | Integers = (),
    sample: Sample | None = None,
) -> LabelledRows:
    """Every labelled row of the `sample` but those on the lines `without`, with the `extras`."""
    with card.open(data, options, [card.schema.target.name]) as table:
        source = sample.of(table, progress) if sample else table
        reader = RowReader(source, card.schema, extras, labelled=True)
        examples, block, tally = reader.read_examples(progress, on_error=on_error, without=without)
    positions = dict(zip(extras, reader.extras, strict=True))
    return LabelledRows(table.places, card.schema, examples, block, positions, tally)


def typed_names(schema: Schema) -> list[str]:
    """The `extras` that `LabelledRows.typed` needs."""
    return [*(column.name for column in schema.features), schema.target.name]


def _groups(
    schema: Schema, name: str, cells: pl.Series, lines: Integers, options: ReadOptions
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
        typed = inference.infer_kind(name, cells, lines, options.decimal, order)
        column = column if typed.bad else typed  # Numbers among words are grouped as spelt.
    if column.unusable == inference.DATES_IN_DOUBT:
        raise DataError(f"{quoted(name)} holds {column.unusable}.")
    return groups_of(column)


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


@dataclass(frozen=True)
class Evidence:
    """A model's results on some rows, with what is known of those rows.

    Attributes:
        source: Words for the rows.
        split: None for rows that are not the model's own.
        by_chance: The share of the rows that would equal a training row by chance alone.
        examples: The rows, if they were read.
        groupings: The groups in each column that was asked for.
        remedy: What to do about copies of training rows.
        prior: Replaces the target's own for baselines, where a refit has moved that.
        flagging: Where a rule was set on a later fit's scores, what it does there.
        held_out: For new rows, the model's results on its own test rows.
        typed: If asked for, each row's place, and its features and target as they were typed.
        seconds: For new rows, the time that scoring them took.
    """

    results: Results
    source: str
    split: SplitName | None
    by_chance: float = 0.0
    examples: Examples | None = None
    groupings: dict[str, Groups] = field(default_factory=dict)
    remedy: str = ""
    prior: list[float] | None = None
    flagging: Choice | None = None
    held_out: Results | None = None
    typed: TypedRows | None = None
    seconds: float = 0.0


def own_evidence(model: Model, results: Results, source: str, split: SplitName) -> Evidence:
    identifiers = [c.name for c in model.card.schema.left_out if c.reason == IDENTIFIER]
    options = [option("unique", True), *(option("ignore", name) for name in identifiers[:3])]
    remedy = f"Retrain with {' '.join(options)} to drop the copies."
    if model.origin and model.origin.test:
        remedy = "Take them out of the training file."
    evidence = Evidence(results, source, split, model.run.chance_repeats, remedy=remedy)
    if split != "test":
        return evidence
    return replace(evidence, prior=model.run.tested_prior, flagging=flagging_after_refit(model))


def gather_evidence(
    predictor: Predictor,
    data: Sequence[Source],
    split: SplitName | None,
    *,
    by: Sequence[str] = (),
    with_rows: bool = False,
    with_cells: bool = False,
    sample: Sample | None = None,
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    """Evidence on every row of `data`; or on a `split` of the model's own, which `data` may locate.

    Stored test results are read back `with_rows` where the file allows, and `with_cells` or fail.
    With no `sample`, as many rows are used as fit in memory.
    """
    sample = sample or sample_for(predictor.schema, None)
    model = predictor.model
    extras = [*by, *(typed_names(predictor.schema) if with_cells else ())]
    origin = model.origin if model else None
    is_own = bool(data and origin and are_same(data, origin.data))
    if data and not (is_own and split and origin and (split == "train" or not origin.test)):
        if is_own and origin and options.sheet in (None, origin.options.sheet):
            text = f"{label_of(data)} holds the model's training rows, so these metrics flatter it."
            progress(Note(text, warning=True))
        if split:
            text = f"These are not the model's own files, so {option('split')} picks no rows out."
            progress(Note(text))
        read = read_labelled(predictor.card, data, options, extras, progress, sample=sample)
        evidence = _new_evidence(predictor, read, f"rows of {label_of(data)}", progress)
    elif model is None or origin is None:
        hint = f"Give some with {option('data', metavar='FILE')}."
        raise UsageError("Only a saved model has rows of its own.", hint=hint)
    else:
        split = split or "test"
        files = _own_files(model, split)
        source = _own_source(model, split)
        stored = model.results("test") if split == "test" else None
        if origin.options.overlaid(options) != origin.options and not by:
            progress(Note("The model's own rows are read as in training, whatever is given now."))
        options = origin.options.overlaid(options)
        can_read = all(file.digest for file in files)
        if stored and not extras and not (with_rows and can_read):
            if can_read and not data:
                find_files(model, files)  # Metrics for a file that has changed would mislead.
            units = stored.series if stored.groups is None else stored.groups
            stored = stored[sample.among(len(stored), units, progress)]
            return own_evidence(model, stored, source, split)
        read = _read_own(model, data, split, extras, progress)
        if sample.size is not None:
            rows = draw_among(sample, predictor.schema, read.examples, progress)
            read = read.take(rows)
            stored = stored and stored[rows]
        repeated = np.ones(len(read.examples)) if split == "train" else None
        results = stored or replace(results_of(predictor, read.examples), repeated=repeated)
        evidence = own_evidence(model, results, source, split)
    groupings = read.groupings(by, options)
    typed = read.typed() if with_cells else None
    return replace(evidence, examples=read.examples, groupings=groupings, typed=typed)


def own_examples(model: Model, split: SplitName, progress: Progress) -> Examples:
    """A split of a saved model's own rows, read again from its files."""
    return _read_own(model, (), split, (), progress).examples


def sample_for(schema: Schema, size: object, seed: int = 0) -> Sample:
    """A sample of `size` rows, or of all that fit, with the model's groups or series whole."""
    keys = schema.series if schema.group is None else [schema.group]
    return Sample(optional_count("sample", size), seed, keys, target=schema.target.name)


def draw_among(sample: Sample, schema: Schema, examples: Examples, progress: Progress) -> Integers:
    units = schema.series_keys(examples.rows) if examples.groups is None else examples.groups
    return sample.among(len(examples), units, progress)


def own_sample(model: Model) -> Sample | None:
    """What draws again the rows that training drew, from its data or its test files."""
    size = model.config.sample
    return None if size is None else Sample.for_training(model.config, size)


def results_of(predictor: Predictor, examples: Examples) -> Results:
    schema = predictor.schema
    rows = examples.rows
    return Results(
        examples.targets,
        predictor.outputs(rows),
        examples.weights,
        examples.groups,
        exposures=schema.exposures(rows),
        times=schema.times(rows),
        series=schema.series_keys(rows),
        **(baselines.forecasts(predictor.model, rows) if predictor.model else {}),
    )


def split_mask(model: Model, split: SplitName) -> Flags:
    """Which labelled rows of the model's data are in a split."""
    held, copies = (
        np.unpackbits(model.extras.get(name, np.zeros(1, np.uint8)), count=model.run.rows)
        for name in ("holdout", "copies")
    )
    if split == "test":
        return held.astype(bool)
    return ~(copies if model.card.holdout.refitted else held | copies).astype(bool)


def check_row_count(model: Model, found: int, expected: int) -> None:
    if found != expected:
        raise DataError(
            f"The file of {quoted(model.name)} now reads as {found:,} rows, where training had "
            f"{expected:,}, so its splits cannot be told apart.",
            hint=f"Retrain, or give {option('data', metavar='FILE')}.",
        )


def find_files(model: Model, files: Sequence[DataFile]) -> list[Source]:
    assert model.path is not None
    return [file.find(model.path.parent) for file in files]


def _own_files(model: Model, split: SplitName) -> list[DataFile]:
    if model.origin is None:
        hint = f"Give some with {option('data', metavar='FILE')}."
        raise DataError(f"{quoted(model.name)} does not say where its rows are.", hint=hint)
    if split == "test" and not model.run.test_rows:
        raise DataError(
            f"{quoted(model.name)} was trained on every row, so it has no held-out test rows.",
            hint=f"Give new rows with {option('data', metavar='FILE')}, use "
            f"{option('split', choice='train')}, or retrain with {option('holdout', 0.2)}.",
        )
    return (split == "test" and model.origin.test) or model.origin.data


def _own_source(model: Model, split: SplitName) -> str:
    rows = f"rows of {label_of(files := _own_files(model, split))}"
    if split == "train":
        return f"training {rows}"
    if model.origin and files is model.origin.test:
        return f"test {rows}"
    if model.config.folds:
        return f"out-of-fold {rows}"
    return f"held-out {rows}" + ", before the refit" * model.card.holdout.refitted


def _read_own(
    model: Model,
    data: Sequence[Source],
    split: SplitName,
    extras: Sequence[str],
    progress: Progress,
) -> LabelledRows:
    files = _own_files(model, split)
    assert model.origin is not None
    separate = files is model.origin.test
    skipped = () if separate else model.extras.get("skipped", ())
    data = data or find_files(model, files)
    options = model.origin.options
    read = read_labelled(
        model.card,
        data,
        options,
        extras,
        progress,
        model.config.on_error,
        skipped,
        own_sample(model),
    )
    check_row_count(model, len(read.examples), model.run.test_rows if separate else model.run.rows)
    return read if separate else read.take(np.flatnonzero(split_mask(model, split)))


def _new_evidence(
    predictor: Predictor, read: LabelledRows, source: str, progress: Progress
) -> Evidence:
    for note in read.tally.notes(predictor.schema.in_row_order):
        progress(note)
    model = predictor.model
    started = time.perf_counter()
    results = results_of(predictor, read.examples)
    by_chance = 0.0
    seconds = time.perf_counter() - started
    if model and "sketch" in model.extras:
        repeated, by_chance = find_repeats(read.examples, model.extras["sketch"])
        results = replace(results, repeated=repeated)
    held_out = model.results("test") if model else None
    return Evidence(results, source, None, by_chance, held_out=held_out, seconds=seconds)
