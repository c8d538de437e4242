"""Reads a table by a schema that is already fitted."""

import difflib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import OnError
from peoplecli.errors import DataError
from peoplecli.events import Advance, Note, Progress
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.schema import target as targets
from peoplecli.schema.columns import DateColumn, NumberColumn
from peoplecli.schema.drift import Tally
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.target import labelled_rows
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.faults import BadCells, Reject, skip_bad_rows
from peoplecli.tables.names import normalize
from peoplecli.tables.table import Block, Table
from peoplecli.tables.values import Known, ValueReader
from peoplecli.tasks import Regression


class RowReader:
    """Reads a table's blocks, and turns each into `Rows`.

    Blocks also hold the cells of the `extras`, as they were typed. With `labelled` they hold the
    target, weights and groups too, and a row without a target or exposure may hold anything.
    `unrelated` rows, such as the records of a batch, are each read as if alone.
    With `weighted`, blocks hold the weights though they hold no target.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        extras: Sequence[str] = (),
        *,
        labelled: bool = False,
        weighted: bool = False,
        unrelated: bool = False,
    ) -> None:
        self.table, self.schema = table, schema
        header, target = table.header, schema.target
        found = {c.name: header.find(c.name, c.aliases) for c in schema.in_row_order}
        if absent := [c.name for c in schema.features if found[c.name] is None]:
            raise _absent(table, absent)
        # Where each of the schema's columns is, in the order of `Rows`.
        self.positions = [at for at in found.values() if at is not None]
        aliases = {normalize(column.name): column.aliases for column in schema.features}
        self.extras = [header.require(name, aliases.get(normalize(name), ())) for name in extras]

        numbers = dict(zip(self.positions, schema.numbers, strict=False))
        known = {at: _known(column) for at, column in numbers.items()}
        dates = [at for at, column in numbers.items() if isinstance(column, DateColumn)]
        texts = {*self.positions[len(schema.numbers) :], *self.extras}
        self._exposure = None if schema.exposure is None else found[schema.exposure]
        self._target = self._weight = self._group = None
        if labelled:
            self._target = header.require(target.name)
            self._group = None if schema.group is None else header.find(schema.group)
            texts |= {at for at in (self._target, self._group) if at is not None}
            if isinstance(target, Regression):
                known[self._target] = Known(_mark(target), target.unit)
        for column in schema.left_out if labelled or weighted else ():
            if column.name == schema.weight and (at := header.find(column.name)) is not None:
                self._weight, known[at] = at, Known(column.mark, column.unit)
        self._values = ValueReader(
            table,
            numbers=sorted(known.keys() - {*dates}),
            dates=dates,
            texts=texts,
            known=known,
            review=self._review,
            unrelated=unrelated,
        )

    def pieces(self) -> Iterator[Callable[[], Block]]:
        """Each gives a block of the good rows, with a fault for each bad one."""
        return self._values.pieces()

    def notes(self) -> list[str]:
        return self.table.notes() + self._values.notes

    def rows(self, block: Block) -> Rows:
        split = len(self.schema.numbers)
        strings = zip(self.schema.in_row_order[split:], self.positions[split:], strict=True)
        columns = [
            *(block.floats[at] for at in self.positions[:split]),
            *(column.encode(self._cells(block, at)) for column, at in strings),
        ]
        return self.schema.rows(columns, len(block.lines))

    def tally(self, block: Block, rows: Rows) -> Tally:
        cells = [block.cells[at] for at in self.positions]
        tally = Tally.of(self.schema.in_row_order, rows.columns, cells)
        tally.new_pairings = int(self.schema.are_new_pairings(rows).sum())
        return tally

    def read_all(self, progress: Progress, on_error: OnError = "stop") -> tuple[Rows, Block, Tally]:
        """Every good row, with a block of the columns that are not features, and of any faults."""
        others = {*self.extras, self._target, self._weight, self._group}
        parts, blocks, tally = [], [], Tally.empty(self.schema.in_row_order)
        for piece in self.pieces():
            block = piece()
            self.table.raise_first(block.faults if on_error == "stop" else ())
            parts.append(self.rows(block))
            tally += self.tally(block, parts[-1])
            cells = {at: own for at, own in block.cells.items() if at in others}
            floats = {at: own for at, own in block.floats.items() if at in others}
            blocks.append(Block(cells, block.lines, block.faults, floats))
            progress(Advance("Reading", self.table.share_read() or 0, 1))
        faults = [fault for each in blocks for fault in each.faults]
        if not tally.rows:
            self.table.raise_first(faults)
            raise self.table.no_rows()
        for note in self.notes():
            progress(Note(note))
        whole = Block(
            {at: _joined([each.cells[at] for each in blocks]) for at in cells},
            np.concatenate([each.lines for each in blocks]),
            faults,
            {at: np.concatenate([each.floats[at] for each in blocks]) for at in floats},
        )
        return Rows.concatenate(parts), whole, tally

    def read_examples(
        self,
        progress: Progress,
        *,
        or_unlabelled: bool = False,
        on_error: OnError = "stop",
        reject: Reject | None = None,
        without: Sequence[int] | Integers = (),
    ) -> tuple[Examples, Block, Tally]:
        """The rows that have a target and an exposure, with a block of their `extras`.

        Args:
            progress: Receives notes on the rows that are left out.
            or_unlabelled: If no row has a target, gives them all, with the class index -1.
            on_error: "stop" at a bad row, or "skip" it.
            reject: Receives the rows that are skipped.
            without: The lines to leave out in silence: those that training skipped.
        """
        table, schema = self.table, self.schema
        rows, block, tally = self.read_all(progress, on_error)
        known = set(np.asarray(without).tolist())
        faults = [fault for fault in block.faults if fault.line not in known]
        skip_bad_rows(table.places, faults, progress, reject)
        if self._target is None or (or_unlabelled and self._unlabelled(block).all()):
            return Examples(rows, np.full(len(rows), -1)), block, tally
        target, unlabelled = schema.target, self._unlabelled(block)
        exposures, exposure = schema.exposures(rows), None
        if schema.exposure is not None and exposures is not None:
            exposure = schema.exposure, targets.lacks_exposure(exposures)
        kept = labelled_rows(table.name, target.name, unlabelled, progress, exposure)
        kept = kept[~np.isin(block.lines[kept], without)]
        lines, groups = block.lines[kept], None
        if self._group is not None:
            groups = targets.group_codes(self._cells(block, self._group).gather(kept))
        if isinstance(target, Regression):
            answers: Array = block.floats[self._target][kept]
        else:
            answers = target.encode(table, self._cells(block, self._target).gather(kept), lines)
        extras = Block({at: block.cells[at].gather(kept) for at in self.extras}, lines)
        weights = self.weights(block, progress, kept)
        return Examples(rows[kept], answers, weights, groups), extras, tally

    def weights(
        self, block: Block, progress: Progress, rows: Integers | None = None
    ) -> Floats | None:
        """The weights of a block's rows, or of some. A table that lacks them gets a warning."""
        source, name = self.table.name, self.schema.weight
        if name is not None and self._weight is not None:
            weights = block.floats[self._weight]
            return targets.scaled_weights(source, name, weights if rows is None else weights[rows])
        if name is not None:
            text = f"{source} has no weight {quoted(name)}, so its rows count equally."
            progress(Note(text, warning=True))
        return None

    def _review(self, block: Block, bad: list[BadCells]) -> list[BadCells]:
        """Adds the numbers that their roles forbid, and excuses the rows that will be left out."""
        target, names, lines = self.schema.target, self.table.header.names, block.lines
        unused = None
        if (at := self._exposure) is not None:
            exposures = block.floats[at]
            if self._target is None:
                bad = bad + targets.missing_exposures(names[at], exposures, lines)
            else:
                unread = [n for each in bad if each.column == names[at] for n in each.lines]
                unused = targets.lacks_exposure(exposures) & ~np.isin(lines, unread)
            bad = bad + targets.negative_exposures(names[at], exposures, lines)
        if (at := self._weight) is not None:
            bad = bad + targets.bad_weights(names[at], block.floats[at], lines)
        if self._target is None:
            return bad
        if isinstance(target, Regression):
            bad = bad + target.out_of_range(block.floats[self._target], lines)
        if not bad:
            return bad
        unused = self._unlabelled(block) | (False if unused is None else unused)
        return [kept for each in bad for kept in each.among(lines[~unused])]

    def _cells(self, block: Block, at: int) -> pl.Series:
        return blanked(block.cells[at], self.table.options.missing)

    def _unlabelled(self, block: Block) -> Flags:
        assert self._target is not None
        return self.schema.target.is_missing(self._cells(block, self._target))


def _known(column: NumberColumn) -> Known:
    if isinstance(column, DateColumn):
        return Known(
            order=column.date_order,
            extent=(column.low, column.high),
            part=column.year_part,
            offsets=column.offsets,
            by_day=not column.by_month,
            in_utc=not column.as_written,
        )
    extent = column.low, column.high
    return Known(_mark(column), column.unit, column.is_indicator, column.order, extent=extent)


def _mark(column: NumberColumn | Regression) -> str | None:
    return "," if column.decimal_comma else "." if column.decimal_point else None


def _joined(parts: list[pl.Series]) -> pl.Series:
    """One column of several blocks, which may come from files that type it differently."""
    return pl.concat(parts if len({part.dtype for part in parts}) == 1 else map(as_text, parts))


def _absent(table: Table, names: list[str]) -> DataError:
    if len(names) == 1:
        close = difflib.get_close_matches(names[0], table.header.names, n=1)
        hint = f"Is it {quoted(close[0])}? Rename that." if close else "Add it, empty if unknown."
        cause = f"{table.name} has no column {listed(names)}, which the model needs."
        return DataError(cause, hint=hint)
    return DataError(
        f"{table.name} lacks {counted(len(names), 'column')} that the model needs: "
        f"{listed(names)}. It has {listed(table.header.names)}.",
        hint=f"Check the header, or give {option('columns')} if it has none.",
    )
