"""The cells of a whole table in memory, and its columns as a schema reads them."""

import difflib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import Config
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress, silent
from peoplecli.messages import counted, listed, option, quoted
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.contract import ColumnSchema, find_roles
from peoplecli.tables.cells import Parsed, as_text, blanked
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.faults import Fault
from peoplecli.tables.frames import FrameTable
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Block, Table
from peoplecli.tables.values import Notation, ValueReader

# Strings that repeat this often on average are kept as codes, in a sixteenth of the memory.
_MIN_REPEATS_FOR_CODES = 4


@dataclass(frozen=True, kw_only=True)
class RawColumn(ColumnSchema):
    """A column's schema with its values, before any statistic is fitted.

    Attributes:
        values: float64 with NaN for missing in a number or date column, and else strings.
        bad: The cells that could not be read.
        blanks: The spellings that `--missing` emptied.
        apart: Spellings that name different series, though they differ only in case.
    """

    values: pl.Series
    bad: Sequence[Fault] = ()
    blanks: tuple[str, ...] = ()
    apart: frozenset[str] = frozenset()

    def is_bad(self, lines: Integers) -> Flags:
        """Which of the rows on these lines could not be read."""
        if not self.bad:
            return np.zeros(len(lines), dtype=bool)
        return np.isin(lines, np.concatenate([bad.lines for bad in self.bad]))

    def present(self) -> pl.Series:
        if self.values.dtype.is_float():
            return self.values.drop_nans()
        text = as_text(self.values)
        return text.filter(text.str.contains(r"\S"))

    def take(self, rows: Integers) -> "RawColumn":
        return replace(self, values=self.values.gather(rows), bad=())

    def cannot_be_kept(self, reason: str) -> DataError:
        return DataError(
            f"The earlier model uses {quoted(self.name)}, which cannot be learnt from: {reason}.",
            hint=f"Mend the column, or do without it by giving {option('ignore', self.name)}.",
        )


@dataclass(frozen=True)
class ColumnCells:
    """The cells of one column. `parsed` caches their values under each notation tried so far."""

    name: str
    cells: pl.Series
    lines: Integers
    parsed: dict[Notation, Parsed] = field(default_factory=dict)

    def parse(self, notation: Notation) -> Parsed:
        if notation not in self.parsed:
            self.parsed[notation] = notation.parse(self.cells)
        return self.parsed[notation]

    def read(self, schema: ColumnSchema) -> RawColumn:
        """The column's values. A cell that cannot be read is listed, and raises no error."""
        if not schema.is_parsed:
            cells = self.cells
            if isinstance(schema.earlier, CategoryColumn):
                cells = schema.earlier.respelt(cells)
            return RawColumn(**vars(schema), values=_compact_strings(cells))
        parsed = self.parse(schema.notation)
        bad = schema.notation.bad_cells(parsed, self.cells, self.lines, schema.name, schema.advice)
        return RawColumn(**vars(schema), values=pl.Series(parsed.values), bad=bad)


class TableCells:
    """The cells of a whole table, by column position.

    Inference has to parse a column to tell its kind. The values are cached here, so that reading
    the table through the inferred schema does not parse it again.
    """

    def __init__(self, table: Table, block: Block) -> None:
        self.table = table
        self.block = block
        self._parsed: dict[int, dict[Notation, Parsed]] = defaultdict(dict)

    @property
    def lines(self) -> Integers:
        return self.block.lines

    def column(self, position: int, name: str) -> ColumnCells:
        """One column, with null in the cells that `--missing` names."""
        cells = blanked(self.block.cells[position], self.table.options.missing)
        return ColumnCells(name, cells, self.lines, self._parsed[position])

    def keep_rows(self, rows: Integers) -> None:
        """Drop all other rows. This is done in place, so that memory never holds two copies."""
        if len(rows) == len(self.lines):
            return
        self.block = replace(self.block, lines=self.lines[rows])
        for position in self.block.cells:
            self.block.cells[position] = self.block.cells[position].gather(rows)
        for cache in self._parsed.values():
            for notation, parsed in cache.items():
                arrays = (parsed.values[rows], parsed.bad[rows], parsed.doubtful[rows])
                cache[notation] = Parsed(*arrays)

    def parse(self, schemas: Sequence[ColumnSchema], progress: Progress = silent) -> None:
        """Parse the number and date columns that are not yet cached, as scoring would.

        Their notations come from another table, so this one's decimal marks and date orders are
        settled first.
        """
        notations = {
            schema.position: schema.notation
            for schema in schemas
            if schema.is_parsed
            and schema.position in self.block.cells
            and schema.notation not in self._parsed[schema.position]
        }
        reader = ValueReader(self.table, known=notations)
        reader.settle(self.block)
        for position, notation in notations.items():
            self._parsed[position][notation] = reader.parse(self.block, position)
        for note in reader.notes:
            progress(Note(note))

    def read(self, schemas: Sequence[ColumnSchema]) -> list[RawColumn]:
        """The values of these columns. An unusable one that was not loaded is all null."""
        self.parse(schemas)
        return [self._read_column(schema) for schema in schemas]

    def read_one(self, schema: ColumnSchema) -> RawColumn:
        return self.read([schema])[0]

    def _read_column(self, schema: ColumnSchema) -> RawColumn:
        position = schema.position
        if position is None or position not in self.block.cells:
            return RawColumn(**vars(schema), values=pl.repeat(None, len(self.lines), eager=True))
        source = self.column(position, schema.name)
        column = source.read(schema)
        if schema.is_parsed or not self.table.options.missing:
            return column
        emptied = as_text(self.block.cells[position]).filter(source.cells.is_null())
        return replace(column, blanks=tuple(emptied.drop_nulls().unique().sort()))


def read_cells(
    table: Table, config: Config, progress: Progress, sample: Sample | None = None
) -> TableCells:
    """Every cell that training may look at. A misspelt column is found before any is read."""
    table.header.require(config.target)
    return load_cells(table, config, progress, sample, strict=config.on_error == "stop")


def load_cells(
    table: Table, config: Config, progress: Progress, sample: Sample | None, *, strict: bool
) -> TableCells:
    """Like `read_cells`, for a table that may lack the target.

    A row of the wrong shape is an error if `strict`, and else one of the block's faults.
    """
    positions = _positions_to_read(table, config)
    source = sample.of(table, progress) if sample else table
    block = source.read_all(positions, progress, strict=strict)
    for note in table.notes():
        progress(Note(note))
    return TableCells(table, block)


def _positions_to_read(table: Table, config: Config) -> list[int]:
    roles = find_roles(table, config)
    ignored = {position for position in roles if roles[position] == {"ignore"}}
    # An ignored column is read, to say how full it is, only where reading it cannot fail.
    can_read_ignored = isinstance(table, DelimitedTable | FrameTable)
    unread = ignored & table.header.repeated if can_read_ignored else ignored
    positions = set(table.header.distinct()) - unread - table.unreadable.keys()
    for position in positions - roles.keys():
        positions.update(table.members.get(position, ()))
    positions |= roles.keys() - ignored
    target_position = table.header.find(config.target)
    if target_position is not None:
        positions.add(target_position)
    return sorted(positions)


def _compact_strings(cells: pl.Series) -> pl.Series:
    text = as_text(cells)
    distinct = text.drop_nulls().unique()
    if _MIN_REPEATS_FOR_CODES * len(distinct) <= len(text):
        return text.cast(pl.Enum(distinct.sort()))
    return text


def absent_columns_error(table: Table, names: list[str]) -> DataError:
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
