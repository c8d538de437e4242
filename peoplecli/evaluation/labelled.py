"""Rows with known targets, read with the cells that group them or show them as typed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from peoplecli.arrays import Integers
from peoplecli.config import OnError
from peoplecli.errors import DataError
from peoplecli.evaluation.groups import MOST_VALUES, Groups, groups_of
from peoplecli.events import Progress
from peoplecli.messages import quoted
from peoplecli.model.card import Card
from peoplecli.schema import inference
from peoplecli.schema.columns import DateColumn
from peoplecli.schema.drift import Tally
from peoplecli.schema.reading import RowReader
from peoplecli.schema.rows import Examples
from peoplecli.schema.schema import Schema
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
