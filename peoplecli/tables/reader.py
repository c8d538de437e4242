"""Opens any source as a `Table`. A file's format is told by its content, not its extension."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import polars as pl

from peoplecli.errors import DataError, UsageError, installed_packages
from peoplecli.home import StrPath
from peoplecli.messages import listed, option, quoted
from peoplecli.tables.cells import blanked
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.faults import Places
from peoplecli.tables.frames import PandasTable, ParquetTable, PolarsTable, partition_of
from peoplecli.tables.jsonl import JsonLinesTable, is_json
from peoplecli.tables.layout import LaidOutTable
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.table import Block, Piece, Table
from peoplecli.tables.text import (
    BLOCK_BYTES,
    PARQUET_MAGIC,
    Stream,
    TextReader,
    check_unchanged,
    files_at,
    open_stream,
)
from peoplecli.tables.values import unread_cells

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[StrPath, pl.DataFrame, "pd.DataFrame"]
# Gives names to a header-less table of numbers in a known layout, or returns None.
Decoder = Callable[[Table], Table | None]
_Opener = Callable[[], AbstractContextManager[Table]]

_ZIP_MAGIC = b"PK\x03\x04"  # An .xlsx workbook is a zip archive.
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"
_MAX_SOURCES_NAMED = 3


@contextmanager
def open_table(
    source: Source | Sequence[Source],
    options: ReadOptions,
    expected: Collection[str],
    *,
    decoder: Decoder | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> Iterator[Table]:
    """Open a file, a frame, a folder of Parquet parts, or several of those as one table.

    The `expected` column names help to tell a header from a title.
    """

    @contextmanager
    def open_file(path: str) -> Iterator[Table]:
        with open_stream(path) as stream:
            yield _file_table(stream, options, expected, decoder, block_bytes)

    @contextmanager
    def open_part(folder: str, path: str, status: os.stat_result) -> Iterator[Table]:
        with open_stream(path) as stream:
            check_unchanged(path, status, stream.status or status)
            yield ParquetTable(stream, options, block_bytes, partition_of(folder, path))

    @contextmanager
    def open_frame(frame: object) -> Iterator[Table]:
        yield _frame_table(frame, options, block_bytes)

    check_options(options)
    sources = _as_sequence(source)
    if not sources:
        raise UsageError("Give at least one file or frame.")
    openers: list[_Opener] = []
    for path_or_frame in sources:
        path = path_of(path_or_frame)
        if path is None:
            openers.append(partial(open_frame, path_or_frame))
            continue
        files = files_at(path)
        if files == [path]:
            openers.append(partial(open_file, path))
        else:
            openers += [partial(open_part, path, file, Path(file).stat()) for file in files]
    if len(openers) == 1:
        with openers[0]() as table:
            yield table
    else:
        with closing(JoinedTable(_joined_name(sources), openers)) as table:
            yield table


def path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def files_of(source: Source | Sequence[Source]) -> list[str]:
    """The files that a source stands for, in the order they are read. A frame has none."""
    paths = map(path_of, _as_sequence(source))
    return [file for path in paths if path is not None for file in files_at(path)]


def _as_sequence(source: Source | Sequence[Source]) -> Sequence[Source]:
    return source if isinstance(source, list | tuple) else [source]


def _joined_name(sources: Sequence[Source]) -> str:
    names = [path_of(source) or "a frame" for source in sources[:_MAX_SOURCES_NAMED]]
    if len(sources) > _MAX_SOURCES_NAMED:
        names.append("...")
    return " + ".join(names)


def _frame_table(frame: object, options: ReadOptions, block_bytes: int) -> Table:
    if isinstance(frame, pl.DataFrame):
        return PolarsTable(frame, options, block_bytes)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame, options, block_bytes)
    raise UsageError(
        f"Give a path, or a pandas or polars frame, not a {type(frame).__name__}.",
        hint="Call its collect()." if isinstance(frame, pl.LazyFrame) else "",
    )


def _file_table(
    stream: Stream,
    options: ReadOptions,
    expected: Collection[str],
    decoder: Decoder | None,
    block_bytes: int,
) -> Table:
    start = stream.first_bytes
    # A text file may start with a column name such as `PAR1score`.
    if start.startswith(PARQUET_MAGIC) and not start.removeprefix(PARQUET_MAGIC).isalnum():
        return ParquetTable(stream, options, block_bytes)
    if start.startswith(_OLE_MAGIC):
        raise DataError(
            f"{stream.name} is an .xls or password-protected file.", hint="Save it as .xlsx."
        )
    table: LaidOutTable
    numeric = decoder is not None
    if start.startswith(_ZIP_MAGIC):
        with installed_packages():
            from peoplecli.tables.excel import SheetTable
        table = SheetTable(stream, options, expected, numeric=numeric, block_bytes=block_bytes)
    else:
        text = TextReader(stream, options.encoding, block_bytes)
        if is_json(text):
            return JsonLinesTable(text, options)
        table = DelimitedTable(text, options, expected, numeric=numeric)
    if table.layout.names:
        return table
    decoded = decoder(table) if decoder else None
    if decoded is None:
        raise DataError(
            f"{table.name} has no header: its first row looks like data.",
            hint=f"Name its {len(table.header.names)} columns with "
            f"{option('columns', metavar='A,B,C')}; if that row is the header after all, "
            "give its own names.",
        )
    return decoded


class JoinedTable(Table):
    """Several tables read one after another, with the columns of the first.

    One part is open at a time. Line numbers continue from part to part, and `places` maps them
    back to each part's own.
    """

    def __init__(self, name: str, openers: Sequence[_Opener]) -> None:
        self._openers = openers
        self._open_part = ExitStack()
        first = self._open_part.enter_context(openers[0]())
        super().__init__(name, first.header.names, first.options, first.header.index)
        self.unit = first.unit
        self.points_may_group = first.points_may_group
        self.categorical = first.categorical
        self.orders = first.orders
        self.durations = first.durations
        self.members = first.members
        self.unreadable = first.unreadable
        self._parts = [first]  # Those opened so far.
        self._line_offsets = [0]
        self._extra_columns: dict[str, None] = {}  # An ordered set.

    def close(self) -> None:
        self._open_part.close()

    def share_read(self) -> float | None:
        n_finished = len(self._parts) - 1
        return (n_finished + (self._parts[-1].share_read() or 0)) / len(self._openers)

    @property
    def places(self) -> Places:
        pairs = zip(self._parts, self._line_offsets, strict=False)
        parts = [part.places.parts[0]._replace(offset=offset) for part, offset in pairs]
        return Places(tuple(parts))

    def notes(self) -> list[str]:
        notes = [note for part in self._parts for note in part.notes()]
        if self._extra_columns:
            first = self._parts[0]
            notes.append(f"Left out {listed(self._extra_columns)}, which {first.name} lacks.")
        return notes

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        return self._cut(columns)  # Each part checks its own columns.

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        first = self._parts[0]
        for index in range(len(self._openers)):
            part = first if index == 0 else self._switch_to(index)
            in_part = {position: self._position_in(part, position) for position in columns}
            part_columns = [position for position in in_part.values() if position is not None]
            part.keeps_stored = set(part_columns) & set(map(in_part.get, self.keeps_stored))
            for piece in part.pieces(part_columns):
                if part.points_may_group != first.points_may_group:
                    piece = partial(_with_numbers_parsed, piece, part)
                yield partial(_renumbered, piece, in_part, self._line_offsets[index])

    def _switch_to(self, index: int) -> Table:
        self._open_part.close()
        part = self._open_part.enter_context(self._openers[index]())
        self._line_offsets.append(self._line_offsets[-1] + self._parts[-1].last_line)
        self._parts.append(part)
        for position in part.header.distinct():
            name = part.header.names[position]
            if name and not self.header.has(name):
                self._extra_columns[name] = None
        return part

    def _position_in(self, part: Table, position: int) -> int | None:
        """Where a part has one of the columns, or None if it lacks one that it may lack."""
        name = self.header.names[position]
        if not name:  # An unnamed column, such as an index, is optional and matched by position.
            return position if part.header.names[position : position + 1] == [""] else None
        position_in_part = part.header.find(name)
        if position_in_part is not None:
            return position_in_part
        if any(position in members for members in self.members.values()):
            return None
        raise DataError(
            f"{part.name} has no column {quoted(name)}, which {self._parts[0].name} has.",
            hint=f"Add it, empty if unknown, or train with {option('ignore')} for it.",
        )


def _with_numbers_parsed(piece: Piece, part: Table, number_columns: Collection[int]) -> Block:
    """Fill in `floats` now, for a part whose decimal mark may differ from the first part's."""
    block = piece(())
    columns = {
        position: blanked(cells, part.options.missing)
        for position, cells in block.cells.items()
        if cells.dtype == pl.String
        and position not in block.floats
        and cells.str.contains("[.,]").any()
    }
    marks = settle_marks(columns, part.options.decimal, points_may_group=part.points_may_group)
    floats = dict(block.floats)
    faults = []
    for position, cells in columns.items():
        parsed = read_numbers(cells, marks[position])
        if not parsed.bad.any():
            floats[position] = parsed.values
            name = part.header.names[position]
            faults += unread_cells(parsed, cells, block.lines, name, "number")
    return replace(block, floats=floats).without(faults)


def _renumbered(
    piece: Piece, in_part: dict[int, int | None], line_offset: int, number_columns: Collection[int]
) -> Block:
    """A part's block, with the column positions and line numbers of the joined table."""
    part_numbers = [in_part[position] for position in number_columns]
    block = piece({position for position in part_numbers if position is not None})
    faults = [replace(fault, lines=fault.lines + line_offset) for fault in block.faults]
    renumbered = Block({}, block.lines + line_offset, faults)
    for position, part_position in in_part.items():
        if part_position is None:
            nulls = pl.repeat(None, len(block.lines), dtype=pl.String, eager=True)
            renumbered.add_column(position, nulls, None)
        else:
            floats = block.floats.get(part_position)
            renumbered.add_column(position, block.cells[part_position], floats)
            if part_position in block.stored:
                renumbered.stored[position] = block.stored[part_position]
    return renumbered
