"""Blocks whose number and date columns are read, under conventions fixed by the first block."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats
from peoplecli.choices import DateOrder
from peoplecli.messages import quoted
from peoplecli.tables.cells import blanked
from peoplecli.tables.dates import read_dates, settle_order
from peoplecli.tables.faults import parse_faults
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.table import Block, Fault, Piece, Table, ready


@dataclass(frozen=True)
class Values:
    """A block without its faulty rows, and the values of its number and date columns."""

    block: Block
    floats: dict[int, Floats]


class ValueReader:
    """Reads `numbers` and `dates` as floats, and passes `texts` on as they were typed.

    `dates` gives each date column the order to assume if its cells leave that open. `unused` picks
    the rows of a block that the caller will drop, so that their cells are not held against them.
    """

    def __init__(
        self,
        table: Table,
        *,
        numbers: Collection[int],
        dates: Mapping[int, DateOrder | None] | None = None,
        texts: Collection[int] = (),
        unused: Callable[[Block], Flags] | None = None,
    ) -> None:
        self.table = table
        self.notes: list[str] = []
        self._numbers, self._texts, self._unused = numbers, texts, unused
        self._orders = dict(dates or {})
        self._marks: dict[int, str | None] = {}
        self._plain: set[int] = set()

    def pieces(self) -> Iterator[Callable[[], Values]]:
        columns = sorted({*self._numbers, *self._orders, *self._texts})
        for index, piece in enumerate(self.table.pieces(columns)):
            if index == 0:
                first = piece(())
                self._settle(first)
                piece = ready(first)
            yield partial(self._read, piece)

    def _settle(self, block: Block) -> None:
        options = self.table.options
        numbers = {at: blanked(block.cells[at], options.missing) for at in self._numbers}
        self._marks = settle_marks(
            numbers, options.decimal, points_may_group=self.table.points_may_group
        )
        self._plain = {
            at
            for at, cells in numbers.items()
            if at not in self._texts
            and self._marks[at] in (".", None)
            and cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
        }
        for at, assumed in self._orders.items():
            own = options.date_order or settle_order(block.cells[at])
            self._orders[at] = own or assumed
            if assumed and not own and read_dates(block.cells[at], None).doubtful.any():
                self.notes.append(
                    f"Dates in {quoted(self.table.header.names[at])} were read as {assumed}, "
                    "as in training; --date-order chooses."
                )

    def _read(self, piece: Piece) -> Values:
        block = piece(self._plain)
        floats, faults = {}, []
        for at in (*self._numbers, *self._orders):
            cells = blanked(block.cells[at], self.table.options.missing)
            if at in self._orders:
                kind, parsed = "date", read_dates(cells, self._orders[at])
            else:
                kind, parsed = "number", read_numbers(cells, self._marks[at])
            floats[at] = parsed.values
            faults += parse_faults(parsed, cells, block.lines, self.table.header.names[at], kind)
        if faults and self._unused:
            excused = set(block.lines[self._unused(block)].tolist())
            faults = [fault for fault in faults if fault.line not in excused]
        return without(Values(block, floats), block.faults + faults)


def without(values: Values, faults: Sequence[Fault]) -> Values:
    """Drop the rows that `faults` name, and keep one fault for each, in line order."""
    if not faults:
        return values
    first = {fault.line: fault for fault in reversed(faults)}
    good = ~np.isin(values.block.lines, list(first))
    cells = {at: column.filter(good) for at, column in values.block.cells.items()}
    block = Block(cells, values.block.lines[good], [first[line] for line in sorted(first)])
    return Values(block, {at: column[good] for at, column in values.floats.items()})
