"""Reads the labelled rows that a model is measured on: new ones, or a split of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import OnError, SplitName, optional_count
from peoplecli.errors import DataError
from peoplecli.events import Progress
from peoplecli.forecasting.periods import by_period_for
from peoplecli.forecasting.rows import with_zero_examples
from peoplecli.messages import option, quoted
from peoplecli.model.card import Card
from peoplecli.model.model import Model
from peoplecli.model.origin import DataFile, are_same, label_of
from peoplecli.schema.read import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
from peoplecli.tables.faults import Places
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source
from peoplecli.tables.sampling import Sample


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


def model_columns(schema: Schema) -> list[str]:
    """The names of the features, and then of the target."""
    return [*(column.name for column in schema.features), schema.target.name]


def sample_for(schema: Schema, size: object, seed: int = 0) -> Sample:
    """A sample of `size` rows, or of all that fit, with the model's groups or series whole."""
    keys = schema.series if schema.group is None else [schema.group]
    return Sample(optional_count("sample", size), seed, keys, target=schema.target.name)


def sampled_rows(
    sample: Sample, schema: Schema, examples: Examples, progress: Progress
) -> Integers:
    units = schema.series_keys(examples.rows) if examples.groups is None else examples.groups
    return sample.among(len(examples), units, progress)


def read_labelled(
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


def data_hint() -> str:
    return f"Give some with {option('data', metavar='FILE')}."


# A saved model's own rows.


def is_training_data(model: Model, data: Sequence[Source], options: ReadOptions) -> bool:
    """Whether `data` is the model's training files, and not another sheet of their workbook."""
    origin = model.origin
    if origin is None or options.sheet not in (None, origin.options.sheet):
        return False
    return are_same(data, origin.data)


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


def has_test_files(model: Model) -> bool:
    return bool(model.origin and model.origin.test)


def own_files(model: Model, split: SplitName) -> list[DataFile]:
    if model.origin is None:
        raise DataError(f"{quoted(model.name)} does not say where its rows are.", hint=data_hint())
    if split == "test" and not model.run.test_rows:
        raise DataError(
            f"{quoted(model.name)} was trained on every row, so it has no held-out test rows.",
            hint=f"Give new rows with {option('data', metavar='FILE')}, use "
            f"{option('split', choice='train')}, or retrain with {option('holdout', 0.2)}.",
        )
    return model.origin.test if split == "test" and has_test_files(model) else model.origin.data


def describe_own_rows(model: Model, split: SplitName) -> str:
    label = label_of(own_files(model, split))
    if split == "train":
        return f"training rows of {label}"
    if has_test_files(model):
        return f"test rows of {label}"
    if model.config.folds:
        return f"out-of-fold rows of {label}"
    if model.card.holdout.refitted:
        return f"held-out rows of {label}, before the refit"
    return f"held-out rows of {label}"


def read_own_rows(
    model: Model,
    data: Sequence[Source],
    split: SplitName,
    columns: Sequence[str],
    progress: Progress,
) -> tuple[Examples, FileCells]:
    """Reads a split as training did, from `data` or else from where the model says it is."""
    files = own_files(model, split)
    assert model.origin is not None
    from_test_files = split == "test" and has_test_files(model)
    examples, cells = read_labelled(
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
