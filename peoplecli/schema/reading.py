"""Reads a table by a schema that is already fitted."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.errors import DataError
from peoplecli.events import Advance, Note, Progress
from peoplecli.messages import counted, listed, quoted
from peoplecli.schema.columns import MISSING, UNSEEN, Schema
from peoplecli.schema.lookup import Lookup
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.tally import Tally
from peoplecli.schema.target import class_lookup, labelled_rows, read_labels
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.names import normalize
from peoplecli.tables.table import Block, Fault, Table
from peoplecli.tables.values import ValueReader


@dataclass(frozen=True)
class Batch:
    """The good rows of a block, the cells of the extra columns, and a fault for each bad row."""

    rows: Rows
    extras: list[pl.Series]
    lines: Integers
    faults: list[Fault]
    tally: Tally


def expected_names(schema: Schema) -> list[str]:
    return [name for column in schema.features for name in (column.name, *column.aliases)]


class RowReader:
    """Reads the schema's columns, and the `extras` as they were typed.

    With `labelled`, the first extra is the target, and a row without one may hold anything.
    """

    def __init__(
        self, table: Table, schema: Schema, extras: Sequence[str] = (), *, labelled: bool = False
    ) -> None:
        self.table, self.schema = table, schema
        at = {c.name: table.header.find(c.name, c.aliases) for c in schema.features}
        if absent := [name for name, position in at.items() if position is None]:
            raise _absent(table, absent)
        self._at = {name: position for name, position in at.items() if position is not None}
        aliases = {normalize(column.name): column.aliases for column in schema.features}
        self._extras = [
            table.header.require(name, aliases.get(normalize(name), ())) for name in extras
        ]
        self._lookups = [Lookup(column.codes()) for column in schema.categories]
        table.points_may_group |= any(column.decimal_comma for column in schema.numbers)
        self._values = ValueReader(
            table,
            numbers=[self._at[c.name] for c in schema.numbers if c.kind == "number"],
            dates={self._at[c.name]: c.date_order for c in schema.numbers if c.kind == "date"},
            texts={*(self._at[c.name] for c in schema.categories), *self._extras},
            truths=[self._at[c.name] for c in schema.numbers if (c.low, c.high) == (0, 1)],
            unused=self._unlabelled if labelled else None,
        )

    def pieces(self) -> Iterator[Callable[[], Batch]]:
        return (partial(self._batch, piece) for piece in self._values.pieces())

    def notes(self) -> list[str]:
        return self.table.notes() + self._values.notes

    def read_all(self, progress: Progress) -> Batch:
        """Every row at once. The first bad one is an error."""
        batches, tally = [], Tally.empty(self.schema)
        for piece in self.pieces():
            batches.append(piece())
            self.table.raise_first(batches[-1].faults)
            tally += batches[-1].tally
            progress(Advance("Reading", self.table.share_read() or 0, 1))
        if not tally.rows:
            raise self.table.no_rows()
        for note in self.notes():
            progress(Note(note))
        extras = [pl.concat(cells) for cells in zip(*(b.extras for b in batches), strict=True)]
        lines = np.concatenate([batch.lines for batch in batches])
        return Batch(Rows.joined([batch.rows for batch in batches]), extras, lines, [], tally)

    def _unlabelled(self, block: Block) -> Flags:
        cells = blanked(block.cells[self._extras[0]], self.table.options.missing)
        empty: Flags = class_lookup(self.schema.target.classes)(cells) == MISSING
        return empty

    def _batch(self, piece: Callable[[], Block]) -> Batch:
        block, missing = piece(), self.table.options.missing
        cells = [blanked(block.cells[self._at[c.name]], missing) for c in self.schema.categories]
        rows = Rows.of(
            [block.floats[self._at[column.name]] for column in self.schema.numbers],
            [lookup(column) for lookup, column in zip(self._lookups, cells, strict=True)],
            len(block.lines),
        )
        tally = Tally.of(self.schema, rows)
        for column, texts, codes in zip(self.schema.categories, cells, rows.codes, strict=True):
            if tally.histograms[column.name][UNSEEN]:
                first = texts.gather([int(np.argmax(codes == UNSEEN))])
                tally.examples[column.name] = as_text(first)[0].strip()
        return Batch(
            rows, [block.cells[at] for at in self._extras], block.lines, block.faults, tally
        )


def read_examples(
    table: Table, schema: Schema, progress: Progress, by: str | None = None
) -> tuple[Examples, pl.Series | None, Tally]:
    """The labelled rows of a table, their cells in the column `by`, and a tally of their values."""
    target = schema.target
    extras = [target.name] if by is None else [target.name, by]
    batch = RowReader(table, schema, extras, labelled=True).read_all(progress)
    answers, *others = (blanked(cells, table.options.missing) for cells in batch.extras)
    labels = read_labels(table, target.name, target.classes, answers, batch.lines)
    rows = labelled_rows(table.name, target.name, labels, progress)
    groups = others[0].gather(rows) if others else None
    return Examples(batch.rows, labels)[rows], groups, batch.tally


def _absent(table: Table, names: list[str]) -> DataError:
    if len(names) == 1:
        close = difflib.get_close_matches(names[0], table.header.names, n=1)
        advice = f"Is it {quoted(close[0])}? Rename that." if close else "Add it, empty if unknown."
        return DataError(
            f"{table.name} has no column {listed(names)}, which the model needs. {advice}"
        )
    return DataError(
        f"{table.name} lacks {counted(len(names), 'column')} that the model needs: "
        f"{listed(names)}. It has {listed(table.header.names)}. "
        "Check the header, or give --columns if it has none."
    )
