"""Reads a model's training or test rows again, or new rows, with their labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.arrays import Flags
from peoplecli.choices import Split
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.files import digest
from peoplecli.messages import quoted
from peoplecli.model.origin import DataFile
from peoplecli.model.trained import Model
from peoplecli.schema.reading import read_examples
from peoplecli.schema.rows import Examples
from peoplecli.tables.options import ReadOptions
from peoplecli.tables.reader import Source, path_of


@dataclass(frozen=True)
class Labelled:
    """`groups` holds each row's cell in the column asked for; `source` describes the rows."""

    examples: Examples
    groups: pl.Series | None
    source: str


def held_out(model: Model, n_rows: int) -> Flags:
    """Which labelled rows of the model's data file were kept from training."""
    bits = model.contents.extras.get("holdout")
    if bits is None:
        return np.zeros(n_rows, dtype=bool)
    return np.unpackbits(bits, count=n_rows).astype(bool)


def file_of(model: Model, split: Split) -> DataFile:
    origin = model.contents.origin
    if split == "test" and not origin.test and "holdout" not in model.contents.extras:
        raise DataError(
            f"{quoted(model.name)} was trained on every row, so it has no held-out test rows. "
            "Give new rows with --data FILE, use --split train, or retrain with --holdout 0.2."
        )
    return origin.test if split == "test" and origin.test else origin.data


def split_label(model: Model, split: Split) -> str:
    in_data = split == "test" and not model.contents.origin.test
    kind = "held-out" if in_data else {"train": "training", "test": "test"}[split]
    return f"{kind} rows of {file_of(model, split).label}"


def read_split(
    model: Model,
    split: Split,
    options: ReadOptions,
    progress: Progress,
    by: str | None = None,
    path: str | None = None,
) -> Labelled:
    """`path` is where the split's file is now, if the caller has already found it."""
    origin = model.contents.origin
    path = path or file_of(model, split).find(model.path.parent)
    examples, groups = _read(model, path, origin.options.overlaid(options), progress, by)
    if not origin.test:
        rows = np.flatnonzero(held_out(model, len(examples)) == (split == "test"))
        examples, groups = examples[rows], None if groups is None else groups.gather(rows)
    return Labelled(examples, groups, split_label(model, split))


def read_new(
    model: Model,
    data: Source,
    split: Split | None,
    options: ReadOptions,
    progress: Progress,
    by: str | None = None,
) -> Labelled:
    """Every row of `data`; or only a `split` of it, if it is the file that the model came from."""
    path, origin = path_of(data), model.contents.origin
    is_own = bool(path and origin.data.digest) and digest(Path(path or "")) == origin.data.digest
    if is_own and split and file_of(model, split) is origin.data:
        return read_split(model, split, options, progress, by, path)
    if is_own:
        text = f"{path} holds the model's training rows, so these figures flatter it."
        progress(Note(text, warning=True))
    examples, groups = _read(model, data, options, progress, by, tallied=True)
    return Labelled(examples, groups, f"rows of {DataFile.label_of(data)}")


def _read(
    model: Model,
    source: Source,
    options: ReadOptions,
    progress: Progress,
    by: str | None,
    *,
    tallied: bool = False,
) -> tuple[Examples, pl.Series | None]:
    card = model.contents.card
    with card.open(source, options, [card.schema.target.name]) as table:
        examples, groups, tally = read_examples(table, card.schema, progress, by)
    for note in [*tally.unseen_notes(), *tally.range_notes()] if tallied else []:
        progress(note)
    return examples, groups
