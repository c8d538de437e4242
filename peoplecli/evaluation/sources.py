"""The rows that a model is measured on: its own training or test rows, or new ones.

Rows with targets give `Evidence`, which is their `Results` and what is known of where they came
from. Partial dependence needs no targets, and averages over a `Population`.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.config import OnError, SplitName, optional_count
from peoplecli.errors import DataError, UsageError
from peoplecli.evaluation.decisions import Choice, choice_after_refit
from peoplecli.evaluation.groups import MOST_VALUES, Groups, groups_of
from peoplecli.events import Note, Progress, silent
from peoplecli.forecasting import baselines
from peoplecli.forecasting.periods import by_period_for
from peoplecli.forecasting.rows import with_zero_examples
from peoplecli.inference.predictor import Predictor
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card
from peoplecli.model.file import tested_fit
from peoplecli.model.model import Model, Results
from peoplecli.model.origin import DataFile, are_same, label_of
from peoplecli.model.sketch import find_repeats
from peoplecli.schema import kinds
from peoplecli.schema.columns import DateColumn, NumberColumn
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import IDENTIFIER, Schema
from peoplecli.tables.cells import blanked, normalize
from peoplecli.tables.faults import Places
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample
from peoplecli.tasks import Target

_MADE_UP_ROWS = 2_000
_MOST_IDENTIFIERS_NAMED = 3


@dataclass(frozen=True)
class FileCells:
    """Some columns' cells as the files hold them, by name, and the line of each row."""

    columns: dict[str, pl.Series]
    lines: Integers
    places: Places

    def __getitem__(self, rows: Integers) -> "FileCells":
        columns = {name: cells.gather(rows) for name, cells in self.columns.items()}
        return FileCells(columns, self.lines[rows], self.places)

    def locations(self) -> dict[str, pl.Series]:
        """A column of each row's `line`, after one of its `file` if there are several."""
        located = [self.places.locate(line) for line in self.lines.tolist()]
        files = pl.Series([part.name for part, _ in located])
        lines = pl.Series([line for _, line in located])
        return {"file": files, "line": lines} if files.n_unique() > 1 else {"line": lines}


@dataclass(frozen=True)
class Evidence:
    """A model's results on some rows, with what is known of those rows.

    Attributes:
        source: The rows, in words.
        split: Which of the model's own rows they are, or None for new rows.
        chance_copy_share: The share of the rows that would equal a training row by chance alone.
        copies_hint: What to do about copies of training rows.
        examples: The rows, if they were read.
        cells: If they were read, the cells of the columns that were asked for.
        groupings: The groups in each column that was asked for.
        tested_prior: For test rows, the prior of the fit that scored them, which a refit changes.
        choice_after_refit: For test rows, what a rule that was set on the refit's scores does.
        held_out: For new rows, the model's results on its own test rows.
        seconds: For new rows, the time that scoring them took.
    """

    results: Results
    source: str
    split: SplitName | None
    chance_copy_share: float = 0.0
    copies_hint: str = ""
    examples: Examples | None = None
    cells: FileCells | None = None
    groupings: dict[str, Groups] = field(default_factory=dict)
    tested_prior: list[float] | None = None
    choice_after_refit: Choice | None = None
    held_out: Results | None = None
    seconds: float = 0.0

    def with_tested_prior(self, target: Target) -> Target:
        """The target whose baseline has seen none of these rows."""
        return target.with_prior(self.tested_prior or target.prior)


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
    """Evidence on the rows of `data`, or on a `split` of the model's own, which `data` may locate.

    Args:
        by: Columns to group the rows by.
        with_rows: Read the test rows again if their file allows, although results are stored.
        with_cells: Keep the cells of the features and the target. The file must be readable.
        sample: Which rows to use. By default, as many as fit in memory.
    """
    schema = predictor.schema
    model = predictor.model
    sample = sample or sample_for(schema, None)
    columns = [*by, *model_columns(schema)] if with_cells else list(by)
    if data and not _holds_split(model, data, split):
        _note_own_data(model, data, split, options, progress)
        evidence = _evidence_on_new_rows(predictor, data, columns, sample, options, progress)
    elif model is None or model.origin is None:
        raise UsageError("Only a saved model has rows of its own.", hint=_data_hint())
    else:
        split = split or "test"
        files = _own_files(model, split)
        options = model.origin.options.overlaid(options)
        if options != model.origin.options and not by:
            progress(Note("The model's own rows are read as in training, whatever is given now."))
        can_read = all(file.digest for file in files)
        stored = model.results("test") if split == "test" else None
        if stored and not columns and not (with_rows and can_read):
            if can_read and not data:
                find_files(model, files)  # Metrics for a file that has changed would mislead.
            units = stored.series if stored.groups is None else stored.groups
            stored = stored[sample.among(len(stored), units, progress)]
            return own_evidence(model, stored, _describe_own_rows(model, split), split)
        evidence = _evidence_on_own_rows(predictor, data, split, columns, sample, progress)
    assert evidence.cells is not None
    groupings = {name: _groups(schema, name, evidence.cells, options) for name in by}
    return replace(evidence, groupings=groupings)


def unlearnt_rows(
    predictor: Predictor, evidence: Evidence, sample: Sample
) -> tuple[Predictor, Examples | None]:
    """The evidence's rows and their predictor, which for test rows has not learnt them."""
    tested = tested_fit(predictor.model) if predictor.model and evidence.split == "test" else None
    if tested is None or evidence.examples is None:
        return predictor, evidence.examples
    examples, _ = _read_own_rows(tested, (), "test", (), silent)
    rows = _sampled_rows(sample, tested.card.schema, examples, silent)
    return Predictor(tested, engine="torch"), examples[rows]


def own_evidence(model: Model, results: Results, source: str, split: SplitName) -> Evidence:
    """Evidence from results on a split of the model's own rows."""
    evidence = Evidence(results, source, split, model.run.chance_repeats, _copies_hint(model))
    if split != "test":
        return evidence
    return replace(
        evidence, tested_prior=model.run.tested_prior, choice_after_refit=choice_after_refit(model)
    )


def model_columns(schema: Schema) -> list[str]:
    """The names of the features, and then of the target."""
    return [*(column.name for column in schema.features), schema.target.name]


def sample_for(schema: Schema, size: object, seed: int = 0) -> Sample:
    """A sample of `size` rows, or of all that fit, with the model's groups or series whole."""
    keys = schema.series if schema.group is None else [schema.group]
    return Sample(optional_count("sample", size), seed, keys, target=schema.target.name)


def _holds_split(model: Model | None, data: Sequence[Source], split: SplitName | None) -> bool:
    """Whether `data` is the model's own training files, and the `split` is a part of them."""
    if not (split and model and model.origin and are_same(data, model.origin.data)):
        return False
    return split == "train" or not model.origin.test


def _note_own_data(
    model: Model | None,
    data: Sequence[Source],
    split: SplitName | None,
    options: ReadOptions,
    progress: Progress,
) -> None:
    """Says if rows that are taken as new are the training rows, and if a `split` is ignored."""
    origin = model.origin if model else None
    if origin and are_same(data, origin.data) and options.sheet in (None, origin.options.sheet):
        text = f"{label_of(data)} holds the model's training rows, so these metrics flatter it."
        progress(Note(text, warning=True))
    if split:
        text = f"These are not the model's own files, so {option('split')} picks no rows out."
        progress(Note(text))


def _evidence_on_new_rows(
    predictor: Predictor,
    data: Sequence[Source],
    columns: Sequence[str],
    sample: Sample,
    options: ReadOptions,
    progress: Progress,
) -> Evidence:
    model = predictor.model
    examples, cells = _read_labelled(
        predictor.card, data, options, columns, sample, progress, report_drift=True
    )
    started = time.perf_counter()
    results = _results_on(predictor, examples)
    seconds = time.perf_counter() - started
    chance_copy_share = 0.0
    if model and "sketch" in model.extras:
        repeated, chance_copy_share = find_repeats(examples, model.extras["sketch"])
        results = replace(results, repeated=repeated)
    return Evidence(
        results,
        source=f"rows of {label_of(data)}",
        split=None,
        chance_copy_share=chance_copy_share,
        examples=examples,
        cells=cells,
        held_out=model.results("test") if model else None,
        seconds=seconds,
    )


def _evidence_on_own_rows(
    predictor: Predictor,
    data: Sequence[Source],
    split: SplitName,
    columns: Sequence[str],
    sample: Sample,
    progress: Progress,
) -> Evidence:
    """Reads a split again. Test rows keep their stored results, as a refit has learnt from them."""
    model = predictor.model
    assert model is not None
    examples, cells = _read_own_rows(model, data, split, columns, progress)
    results = model.results("test") if split == "test" else None
    if sample.size is not None:
        rows = _sampled_rows(sample, predictor.schema, examples, progress)
        examples = examples[rows]
        cells = cells[rows]
        results = results[rows] if results else None
    if not results:
        repeated = np.ones(len(examples)) if split == "train" else None
        results = replace(_results_on(predictor, examples), repeated=repeated)
    evidence = own_evidence(model, results, _describe_own_rows(model, split), split)
    return replace(evidence, examples=examples, cells=cells)


def _read_labelled(
    card: Card,
    data: Sequence[Source],
    options: ReadOptions,
    columns: Sequence[str],
    sample: Sample | None,
    progress: Progress,
    *,
    on_error: OnError = "stop",
    skipped_lines: Sequence[int] | Integers = (),
    report_drift: bool = False,
) -> tuple[Examples, FileCells]:
    """The rows of the `sample` that have a target, and their cells in these `columns`."""
    with card.open(data, options, [card.schema.target.name]) as table:
        periods = by_period_for(card.schema, table, progress, on_error)
        source = sample.of(periods, progress) if sample else periods
        reader = RowReader(source, card.schema, columns, labelled=True)
        examples, block, tally = reader.read_examples(
            progress, on_error=on_error, without=skipped_lines
        )
    if report_drift:
        for note in tally.notes(card.schema.in_row_order):
            progress(note)
    positions = zip(columns, reader.extras, strict=True)
    cells = {name: block.cells[position] for name, position in positions}
    examples, rows = with_zero_examples(card.schema, examples)
    return examples, FileCells(cells, block.lines, table.places)[rows]


def _results_on(predictor: Predictor, examples: Examples) -> Results:
    schema = predictor.schema
    model = predictor.model
    rows = examples.rows
    return Results(
        examples.targets,
        predictor.outputs(rows),
        examples.weights,
        examples.groups,
        exposures=schema.exposures(rows),
        times=schema.times(rows),
        series=schema.series_keys(rows),
        **(baselines.naive_forecasts(schema, model.extras, rows) if model else {}),
    )


def _sampled_rows(
    sample: Sample, schema: Schema, examples: Examples, progress: Progress
) -> Integers:
    units = schema.series_keys(examples.rows) if examples.groups is None else examples.groups
    return sample.among(len(examples), units, progress)


def _groups(schema: Schema, name: str, file_cells: FileCells, options: ReadOptions) -> Groups:
    """A column's groups. It is typed as in training, so that many numbers or dates get ranges."""
    cells = blanked(file_cells.columns[name], [*schema.missing, *options.missing])
    key = normalize(name)
    feature = next((column for column in schema.features if normalize(column.name) == key), None)
    holds_classes = bool(schema.target.classes) and key == normalize(schema.target.name)
    may_be_numeric = not holds_classes and (feature is None or feature.array == "numbers")
    column = kinds.string_column(name, cells)
    if may_be_numeric and cells.n_unique() > MOST_VALUES:
        learnt_order = feature.date_order if isinstance(feature, DateColumn) else None
        date_order = options.date_order or learnt_order
        typed = kinds.infer_kind(name, cells, file_cells.lines, options.decimal, date_order)
        if not typed.bad:  # A mixture of numbers and words is grouped as text.
            column = typed
    if column.unusable == kinds.DATES_IN_DOUBT:
        raise DataError(f"{quoted(name)} holds {column.unusable}.")
    return groups_of(column)


def _copies_hint(model: Model) -> str:
    if _has_test_files(model):
        return "Take them out of the training file."
    left_out = model.card.schema.left_out
    identifiers = [column.name for column in left_out if column.reason == IDENTIFIER]
    flags = [option("unique", True)]
    flags += [option("ignore", name) for name in identifiers[:_MOST_IDENTIFIERS_NAMED]]
    return f"Retrain with {' '.join(flags)} to drop the copies."


def _data_hint() -> str:
    return f"Give some with {option('data', metavar='FILE')}."


# A saved model's own rows.


def own_sample(model: Model) -> Sample | None:
    """The sample that training drew from its data or its test files, if it drew one."""
    size = model.config.sample
    return None if size is None else Sample.for_training(model.config, size)


def split_mask(model: Model, split: SplitName) -> Flags:
    """Which labelled rows of the model's data are in a split. A refit trains on test rows too."""
    is_held_out = _stored_mask(model, "holdout")
    if split == "test":
        return is_held_out
    is_copy = _stored_mask(model, "copies")
    return ~is_copy if model.card.holdout.refitted else ~(is_held_out | is_copy)


def check_row_count(model: Model, found: int, expected: int) -> None:
    if found != expected:
        raise DataError(
            f"The file of {quoted(model.name)} now reads as {found:,} rows, where training had "
            f"{expected:,}, so its splits cannot be told apart.",
            hint=f"Retrain, or give {option('data', metavar='FILE')}.",
        )


def find_files(model: Model, files: Sequence[DataFile]) -> list[Source]:
    """Where these files of a saved model are now. It is an error if one is gone or has changed."""
    assert model.path is not None
    return [file.find(model.path.parent) for file in files]


def _stored_mask(model: Model, name: str) -> Flags:
    packed = model.extras.get(name, np.zeros(1, np.uint8))
    return np.unpackbits(packed, count=model.run.rows).astype(bool)


def _has_test_files(model: Model) -> bool:
    return bool(model.origin and model.origin.test)


def _own_files(model: Model, split: SplitName) -> list[DataFile]:
    if model.origin is None:
        raise DataError(f"{quoted(model.name)} does not say where its rows are.", hint=_data_hint())
    if split == "test" and not model.run.test_rows:
        raise DataError(
            f"{quoted(model.name)} was trained on every row, so it has no held-out test rows.",
            hint=f"Give new rows with {option('data', metavar='FILE')}, use "
            f"{option('split', choice='train')}, or retrain with {option('holdout', 0.2)}.",
        )
    return model.origin.test if split == "test" and _has_test_files(model) else model.origin.data


def _describe_own_rows(model: Model, split: SplitName) -> str:
    label = label_of(_own_files(model, split))
    if split == "train":
        return f"training rows of {label}"
    if _has_test_files(model):
        return f"test rows of {label}"
    if model.config.folds:
        return f"out-of-fold rows of {label}"
    if model.card.holdout.refitted:
        return f"held-out rows of {label}, before the refit"
    return f"held-out rows of {label}"


def _read_own_rows(
    model: Model,
    data: Sequence[Source],
    split: SplitName,
    columns: Sequence[str],
    progress: Progress,
) -> tuple[Examples, FileCells]:
    """Reads a split as training did, from `data` or else from where the model says it is."""
    files = _own_files(model, split)
    assert model.origin is not None
    from_test_files = split == "test" and _has_test_files(model)
    examples, cells = _read_labelled(
        model.card,
        data or find_files(model, files),
        model.origin.options,
        columns,
        own_sample(model),
        progress,
        on_error=model.config.on_error,
        skipped_lines=() if from_test_files else model.extras.get("skipped", ()),
    )
    if from_test_files:
        check_row_count(model, len(examples), model.run.test_rows)
        return examples, cells
    check_row_count(model, len(examples), model.run.rows)
    rows = np.flatnonzero(split_mask(model, split))
    return examples[rows], cells[rows]


# Rows that need no target.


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
        examples, _ = _read_own_rows(model, (), "train", (), silent)
    except DataError:
        cause = f"The training rows of {label} cannot be read as they were"
        return _made_up_population(predictor.card, cause, progress)
    examples = examples[_sampled_rows(sample, predictor.schema, examples, progress)]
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
