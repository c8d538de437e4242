"""The one way in: any source becomes a `Table`. Formats are told by content, not by extension."""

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
from peoplecli.tables.faults import Places, faults_of
from peoplecli.tables.frames import PandasTable, PolarsTable
from peoplecli.tables.jsonl import JsonLinesTable, is_json
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.options import ReadOptions, check_options
from peoplecli.tables.parquet import ParquetTable, partition_of
from peoplecli.tables.table import Block, Piece, Table
from peoplecli.tables.text import (
    BLOCK_BYTES,
    STDIN,
    Stream,
    TextReader,
    check_readable,
    check_unchanged,
    files_at,
    open_stream,
)
from peoplecli.tables.values import unread_cells


class JoinedTable(Table):
    """Has the first part's columns, and holds one part open at a time.

    Lines are numbered on from part to part, and `places` leads back.
    """

    def __init__(
        self, name: str, openers: Sequence[Callable[[], AbstractContextManager[Table]]]
    ) -> None:
        self._openers = openers
        self._open = ExitStack()
        first = self._open.enter_context(openers[0]())
        super().__init__(name, first.header.names, first.options, first.header.index)
        self.unit, self.points_may_group = first.unit, first.points_may_group
        self.categorical, self.unreadable = first.categorical, first.unreadable
        self.orders = first.orders
        self.durations, self.members = first.durations, first.members
        self._parts, self._offsets = [first], [0]
        self._extras: dict[str, None] = {}

    def close(self) -> None:
        self._open.close()

    def share_read(self) -> float | None:
        return (len(self._parts) - 1 + (self._parts[-1].share_read() or 0)) / len(self._openers)

    @property
    def places(self) -> Places:
        pairs = zip(self._parts, self._offsets, strict=False)
        return Places(tuple(part.places.parts[0]._replace(offset=at) for part, at in pairs))

    def notes(self) -> list[str]:
        notes = [note for part in self._parts for note in part.notes()]
        if self._extras:
            notes.append(f"Left out {listed(self._extras)}, which {self._parts[0].name} lacks.")
        return notes

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        return self._cut(columns)  # Each part checks its own columns.

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        first = self._parts[0]
        for index in range(len(self._openers)):
            part = self._open_part(index) if index else first
            positions = {at: self._position(part, at) for at in columns}
            for piece in part.pieces([own for own in positions.values() if own is not None]):
                if part.points_may_group != first.points_may_group:
                    piece = partial(_with_own_marks, piece, part)
                yield partial(_renumber, piece, positions, self._offsets[index])

    def _open_part(self, index: int) -> Table:
        self._open.close()
        part = self._open.enter_context(self._openers[index]())
        self._offsets.append(self._offsets[-1] + self._parts[-1].last_line)
        self._parts.append(part)
        names = (part.header.names[at] for at in part.header.distinct())
        self._extras |= {name: None for name in names if name and not self.header.has(name)}
        return part

    def _position(self, part: Table, at: int) -> int | None:
        name = self.header.names[at]
        if not name:  # Such as an index, which is no loss where a part has none.
            return at if part.header.names[at : at + 1] == [name] else None
        if (found := part.header.find(name)) is None and not any(
            at in members for members in self.members.values()
        ):
            raise DataError(
                f"{part.name} has no column {quoted(name)}, which {self._parts[0].name} has.",
                hint=f"Add it, empty if unknown, or train with {option('ignore')} for it.",
            )
        return found


def _with_own_marks(piece: Piece, part: Table, numbers: Collection[int]) -> Block:
    """Read a part's numbers at once, as the first part's decimal mark is no guide to them."""
    block, options = piece(()), part.options
    columns = {
        at: blanked(cells, options.missing)
        for at, cells in block.cells.items()
        if cells.dtype == pl.String and at not in block.floats and cells.str.contains("[.,]").any()
    }
    marks = settle_marks(columns, options.decimal, points_may_group=part.points_may_group)
    floats, faults = dict(block.floats), []
    for at, cells in columns.items():
        parsed = read_numbers(cells, marks[at])
        if not parsed.bad.any():
            floats[at] = parsed.values
            name = part.header.names[at]
            faults += faults_of(unread_cells(parsed, cells, block.lines, name, "number"))
    return replace(block, floats=floats).without(faults)


def _renumber(
    piece: Piece, positions: dict[int, int | None], offset: int, numbers: Collection[int]
) -> Block:
    block = piece({own for at in numbers if (own := positions[at]) is not None})
    empty = pl.repeat(None, len(block.lines), dtype=pl.String, eager=True)
    return Block(
        {at: empty if own is None else block.cells[own] for at, own in positions.items()},
        block.lines + offset,
        [replace(fault, lines=fault.lines + offset) for fault in block.faults],
        {at: block.floats[own] for at, own in positions.items() if own in block.floats},
    )


if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "BLOCK_BYTES",
    "STDIN",
    "Decoder",
    "Source",
    "check_readable",
    "files_of",
    "open_table",
    "path_of",
]

Source: TypeAlias = Union[StrPath, pl.DataFrame, "pd.DataFrame"]
# Gives names to a header-less table of numbers in a known layout, or returns None.
Decoder = Callable[[Table], Table | None]


def path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def files_of(source: Source | Sequence[Source]) -> list[str]:
    """The files that a source stands for, in the order they are read. A frame has none."""
    paths = map(path_of, _listed(source))
    return [file for path in paths if path is not None for file in files_at(path)]


def _listed(source: Source | Sequence[Source]) -> Sequence[Source]:
    return source if isinstance(source, list | tuple) else [source]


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
            yield _table_in(stream, options, expected, decoder, block_bytes)

    @contextmanager
    def open_part(folder: str, path: str, status: os.stat_result) -> Iterator[Table]:
        with open_stream(path) as stream:
            check_unchanged(path, status, stream.status or status)
            yield ParquetTable(stream, options, block_bytes, partition_of(folder, path))

    @contextmanager
    def open_frame(frame: object) -> Iterator[Table]:
        yield _frame_table(frame, options, block_bytes)

    check_options(options)
    sources = _listed(source)
    if not sources:
        raise UsageError("Give at least one file or frame.")
    openers: list[Callable[[], AbstractContextManager[Table]]] = []
    for each in sources:
        if (path := path_of(each)) is None:
            openers.append(partial(open_frame, each))
        elif (files := files_at(path)) == [path]:
            openers.append(partial(open_file, path))
        else:
            openers += [partial(open_part, path, file, Path(file).stat()) for file in files]
    if len(openers) == 1:
        with openers[0]() as table:
            yield table
    else:
        name = " + ".join(path_of(each) or "a frame" for each in sources[:3])
        with closing(JoinedTable(name + " + ..." * (len(sources) > 3), openers)) as joined:
            yield joined


def _frame_table(frame: object, options: ReadOptions, block_bytes: int) -> Table:
    if isinstance(frame, pl.DataFrame):
        return PolarsTable(frame, options, block_bytes)
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return PandasTable(frame, options, block_bytes)
    advice = "Call its collect()." * isinstance(frame, pl.LazyFrame)
    raise UsageError(
        f"Give a path, or a pandas or polars frame, not a {type(frame).__name__}.", hint=advice
    )


def _table_in(
    stream: Stream,
    options: ReadOptions,
    expected: Collection[str],
    decoder: Decoder | None,
    block_bytes: int,
) -> Table:
    if stream.start.startswith(b"PAR1") and not stream.start[4:].isalnum():
        return ParquetTable(stream, options, block_bytes)
    if stream.start.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(
            f"{stream.name} is an .xls or password-protected file.", hint="Save it as .xlsx."
        )
    table: Table
    numeric = decoder is not None
    if stream.start.startswith(b"PK\x03\x04"):
        with installed_packages():
            from peoplecli.tables.excel import SheetTable
        table = SheetTable(stream, options, expected, numeric=numeric, block_bytes=block_bytes)
    else:
        text = TextReader(stream, options.encoding, block_bytes)
        if is_json(text):
            return JsonLinesTable(text, options)
        table = DelimitedTable(text, options, expected, numeric=numeric)
    named = table if table.has_header else decoder and decoder(table)
    if not named:
        raise DataError(
            f"{table.name} has no header: its first row looks like data.",
            hint=f"Name its {len(table.header.names)} columns with "
            f"{option('columns', metavar='A,B,C')}; if that row is the header after all, "
            "give its own names.",
        )
    return named
