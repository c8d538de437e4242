"""Reads a table through a fitted schema, block by block, for scoring and evaluating."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import OnError
from peoplecli.events import Advance, Note, Progress
from peoplecli.messages import quoted
from peoplecli.schema.cells import absent_columns_error
from peoplecli.schema.drift import Tally
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.schema import Schema
from peoplecli.schema.target import (
    bad_weights,
    exposed_rows,
    group_codes,
    labelled_rows,
    lacks_exposure,
    missing_exposures,
    negative_exposures,
    scaled_weights,
)
from peoplecli.tables.cells import as_text, blanked, normalize
from peoplecli.tables.faults import Fault, Reject, skip_bad_rows
from peoplecli.tables.table import Block, Table
from peoplecli.tables.values import Notation, ValueReader
from peoplecli.tasks import Regression


class RowReader:
    """Reads a table's blocks, and turns each into `Rows`.

    Args:
        extras: More columns for the blocks to hold, as they were typed.
        labelled: Whether to read the target, weights and groups too. A row with no target or no
            exposure may then hold anything.
        weighted: Whether to read the weights, even without the target.
        unrelated: Whether each row is read as if alone, as the records of a batch are.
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
        self.table = table
        self.schema = schema
        header = table.header
        position_of = schema.positions(header)
        absent = [column.name for column in schema.features if column.name not in position_of]
        if absent:
            raise absent_columns_error(table, absent)
        # The table's position of each feature, in the order of `Rows`.
        self.positions = [position_of[column.name] for column in schema.in_row_order]
        aliases = {normalize(column.name): column.aliases for column in schema.features}
        self.extras = [header.require(name, aliases.get(normalize(name), ())) for name in extras]

        notations = {position_of[column.name]: column.notation for column in schema.numbers}
        texts = {*self.positions[len(schema.numbers) :], *self.extras}
        # The positions of the columns with these roles, if they are read.
        self._exposure = None if schema.exposure is None else position_of[schema.exposure]
        self._target = self._weight = self._group = None
        if labelled:
            self._target = header.require(schema.target.name)
            self._group = None if schema.group is None else header.find(schema.group)
            texts |= {position for position in (self._target, self._group) if position is not None}
            if schema.target_column.is_parsed:
                notations[self._target] = schema.target_column.notation
        weight_column = schema.weight_column
        if weight_column and (labelled or weighted):
            self._weight = header.find(weight_column.name)
            if self._weight is not None:
                notations[self._weight] = weight_column.notation
        self._values = ValueReader(
            table, known=notations, texts=texts, review=self._review, unrelated=unrelated
        )

    def pieces(self) -> Iterator[Callable[[], Block]]:
        """Each piece gives a block of the good rows, with a fault for each bad one."""
        return self._values.pieces()

    def notes(self) -> list[str]:
        return self.table.notes() + self._values.notes

    def rows(self, block: Block) -> Rows:
        columns: list[Array] = []
        for column, position in zip(self.schema.in_row_order, self.positions, strict=True):
            if column.array == "numbers":
                columns.append(block.floats[position])
            else:
                columns.append(column.encode(self._cells(block, position)))
        return self.schema.rows(columns, len(block.lines))

    def tally(self, block: Block, rows: Rows) -> Tally:
        cells = [block.cells[position] for position in self.positions]
        tally = Tally.of(self.schema.in_row_order, rows.columns, cells)
        tally.new_pairings = int(self.schema.are_new_pairings(rows).sum())
        return tally

    def read_all(self, progress: Progress, on_error: OnError = "stop") -> tuple[Rows, Block, Tally]:
        """Every good row, with a block of the columns that are not features, and of any faults."""
        non_features = {*self.extras, self._target, self._weight, self._group}
        row_blocks = []
        blocks = []
        tally = Tally.empty(self.schema.in_row_order)
        for piece in self.pieces():
            block = piece()
            if on_error == "stop":
                self.table.raise_first(block.faults)
            rows = self.rows(block)
            row_blocks.append(rows)
            tally += self.tally(block, rows)
            blocks.append(_select_columns(block, non_features))
            progress(Advance("Reading", self.table.share_read() or 0, 1))
        if not tally.rows:
            self.table.raise_first([fault for block in blocks for fault in block.faults])
            raise self.table.no_rows()
        for note in self.notes():
            progress(Note(note))
        return Rows.concatenate(row_blocks), _concatenate_blocks(blocks), tally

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
        rows, block, tally = self.read_all(progress, on_error)
        already_skipped = set(np.asarray(without).tolist())
        faults = [fault for fault in block.faults if fault.line not in already_skipped]
        skip_bad_rows(self.table.places, faults, progress, reject)
        if self._target is None or (or_unlabelled and self._is_unlabelled(block).all()):
            return Examples(rows, np.full(len(rows), -1)), block, tally

        kept = self._usable_rows(block, rows, progress)
        kept = kept[~np.isin(block.lines[kept], without)]
        lines = block.lines[kept]
        groups = None
        if self._group is not None:
            groups = group_codes(self._cells(block, self._group).gather(kept))
        target = self.schema.target
        if isinstance(target, Regression):
            targets: Array = block.floats[self._target][kept]
        else:
            labels = self._cells(block, self._target).gather(kept)
            targets = target.encode(self.table, labels, lines)
        extras = {position: block.cells[position].gather(kept) for position in self.extras}
        weights = self.weights(block, progress, kept)
        return Examples(rows[kept], targets, weights, groups), Block(extras, lines), tally

    def weights(
        self, block: Block, progress: Progress, rows: Integers | None = None
    ) -> Floats | None:
        """The weights of a block's rows, or of some. A table that lacks them gets a warning."""
        name = self.schema.weight
        if name is None:
            return None
        if self._weight is None:
            text = f"{self.table.name} has no weight {quoted(name)}, so its rows count equally."
            progress(Note(text, warning=True))
            return None
        weights = block.floats[self._weight]
        return scaled_weights(self.table.name, name, weights if rows is None else weights[rows])

    def _usable_rows(self, block: Block, rows: Rows, progress: Progress) -> Integers:
        source = self.table.name
        schema = self.schema
        kept = labelled_rows(source, schema.target.name, self._is_unlabelled(block), progress)
        exposures = schema.exposures(rows)
        if schema.exposure is None or exposures is None:
            return kept
        is_unexposed = lacks_exposure(exposures[kept])
        return kept[exposed_rows(source, schema.exposure, is_unexposed, progress)]

    def _review(self, block: Block, unread: list[Fault]) -> list[Fault]:
        """Add the numbers that their roles forbid, and excuse the rows that will be left out."""
        bad_cells = unread + self._forbidden_numbers(block)
        if self._target is None or not bad_cells:
            return bad_cells
        is_left_out = self._is_unlabelled(block)
        if self._exposure is not None:
            name = self.table.header.names[self._exposure]
            unread_lines = [line for bad in unread if bad.column == name for line in bad.lines]
            is_read = ~np.isin(block.lines, unread_lines)
            is_left_out = is_left_out | (lacks_exposure(block.floats[self._exposure]) & is_read)
        used_lines = block.lines[~is_left_out]
        return [kept for bad in bad_cells for kept in bad.among(used_lines)]

    def _forbidden_numbers(self, block: Block) -> list[Fault]:
        names = self.table.header.names
        lines = block.lines
        bad_cells = []
        if self._exposure is not None:
            exposures = block.floats[self._exposure]
            if self._target is None:
                bad_cells += missing_exposures(names[self._exposure], exposures, lines)
            bad_cells += negative_exposures(names[self._exposure], exposures, lines)
        if self._weight is not None:
            bad_cells += bad_weights(names[self._weight], block.floats[self._weight], lines)
        target = self.schema.target
        if self._target is not None and isinstance(target, Regression):
            bad_cells += target.out_of_range(block.floats[self._target], lines)
        return bad_cells

    def _cells(self, block: Block, position: int) -> pl.Series:
        return blanked(block.cells[position], self.table.options.missing)

    def _is_unlabelled(self, block: Block) -> Flags:
        assert self._target is not None
        return self.schema.target.is_missing(self._cells(block, self._target))


def notations_by_name(schema: Schema) -> dict[str, Notation]:
    """The notation of each column that holds numbers or dates, by its normalized name."""
    roles = [column for column in (schema.target_column, schema.weight_column) if column]
    notations = {column.name: column.notation for column in roles if column.is_parsed}
    notations |= {column.name: column.notation for column in schema.numbers}
    return {normalize(name): notation for name, notation in notations.items()}


def _select_columns(block: Block, positions: set[int | None]) -> Block:
    cells = {position: block.cells[position] for position in block.cells if position in positions}
    floats = {
        position: block.floats[position] for position in block.floats if position in positions
    }
    return Block(cells, block.lines, block.faults, floats)


def _concatenate_blocks(blocks: list[Block]) -> Block:
    cells = {}
    for position in blocks[-1].cells:
        parts = [block.cells[position] for block in blocks]
        # Blocks may come from files that type a column differently.
        if len({part.dtype for part in parts}) > 1:
            parts = [as_text(part) for part in parts]
        cells[position] = pl.concat(parts)
    floats = {
        position: np.concatenate([block.floats[position] for block in blocks])
        for position in blocks[-1].floats
    }
    lines = np.concatenate([block.lines for block in blocks])
    faults = [fault for block in blocks for fault in block.faults]
    return Block(cells, lines, faults, floats)
