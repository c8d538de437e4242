"""Several sources as one table, with their columns matched by name."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

import polars as pl

from peoplecli.errors import DataError
from peoplecli.messages import listed, option, quoted
from peoplecli.tables.cells import blanked
from peoplecli.tables.faults import Places, faults_of
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.table import Block, Piece, Table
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
        [replace(fault, line=fault.line + offset) for fault in block.faults],
        {at: block.floats[own] for at, own in positions.items() if own in block.floats},
    )
