"""Reads a table's number and date columns block by block, and words the cells that fail."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import DateOrder
from peoplecli.messages import quoted
from peoplecli.tables.cells import Parsed, as_text, blanked
from peoplecli.tables.dates import read_dates, settle_order
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.table import Block, Fault, Piece, Table, ready

_BAD = {
    "number": "needs a number but holds {}. Correct it, leave it empty, or name it with --missing.",
    "date": "needs a date such as 2024-01-31 but holds {}. Correct it, leave it empty, "
    "or name it with --missing.",
}
_DOUBT = {
    "number": "holds {}, and nothing settles whether that is a decimal mark or a thousands "
    'separator. Give the decimal mark: --decimal "." or --decimal ",".',
    "date": "holds {}, and nothing settles whether the day or the month comes first. "
    "Give --date-order dmy or --date-order mdy.",
}
_TRUTHS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}


class ValueReader:
    """Reads `numbers` and `dates` as floats, and passes `texts` on as they were typed.

    The first block fixes the decimal marks and date orders. `dates` gives each date column the
    order to assume if its cells leave that open. `unused` picks the rows of a block that the caller
    will drop, so that their cells are not held against them. `truths` are the number columns in
    which words such as `true` and `no` are 1 and 0.
    """

    def __init__(
        self,
        table: Table,
        *,
        numbers: Collection[int],
        dates: Mapping[int, DateOrder | None] | None = None,
        texts: Collection[int] = (),
        unused: Callable[[Block], Flags] | None = None,
        truths: Collection[int] = (),
    ) -> None:
        self.table = table
        self.notes: list[str] = []
        self._numbers, self._texts, self._truths = numbers, set(texts), set(truths)
        self._unused = unused
        self._orders = dict(dates or {})
        self._marks: dict[int, str | None] = {}
        self._plain: set[int] = set()

    def pieces(self) -> Iterator[Callable[[], Block]]:
        """Each piece gives a block with its `floats` and without its faulty rows."""
        columns = sorted({*self._numbers, *self._orders, *self._texts})
        settled = False
        for piece in self.table.pieces(columns):
            if not settled:
                first = piece(())
                settled = len(first.lines) > 0
                if settled:
                    self._settle(first)
                piece = ready(first)
            yield partial(self._read, piece)

    def _settle(self, block: Block) -> None:
        options = self.table.options
        numbers = {at: _unread(block, at, self._cells(block, at)) for at in self._numbers}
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

    def _cells(self, block: Block, at: int) -> pl.Series:
        return blanked(block.cells[at], self.table.options.missing)

    def _read(self, piece: Piece) -> Block:
        block = piece(self._plain)
        floats, faults = {}, []
        for at in (*self._numbers, *self._orders):
            cells = self._cells(block, at)
            if at in self._orders:
                kind, parsed = "date", read_dates(cells, self._orders[at])
            else:
                kind, parsed = "number", self._read_numbers(block, at, cells)
            floats[at] = parsed.values
            faults += parse_faults(parsed, cells, block.lines, self.table.header.names[at], kind)
        if faults and self._unused:
            excused = set(block.lines[self._unused(block)].tolist())
            faults = [fault for fault in faults if fault.line not in excused]
        return replace(block, floats=floats).without(faults)

    def _read_numbers(self, block: Block, at: int, cells: pl.Series) -> Parsed:
        parsed = read_numbers(_unread(block, at, cells), self._marks.get(at))
        values, bad = parsed.values, parsed.bad
        if at in block.floats:
            values = np.where(
                np.isnan(values) & ~cells.is_null().to_numpy(), block.floats[at], values
            )
        if at in self._truths and bad.any():
            words = as_text(cells).str.strip_chars().str.to_lowercase()
            truths = words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64).to_numpy()
            values, bad = np.where(bad, truths, values), bad & np.isnan(truths)
        return Parsed(values, bad, parsed.doubtful)


def _unread(block: Block, at: int, cells: pl.Series) -> pl.Series:
    """The cells less those that came as numbers, whose spelling says nothing of the file's."""
    if at not in block.floats:
        return cells
    return cells.set(pl.Series(~np.isnan(block.floats[at])), None)


def parse_faults(
    parsed: Parsed, cells: pl.Series, lines: Integers, column: str, kind: str
) -> list[Fault]:
    """A fault for each bad or doubtful cell of a column whose `kind` is "number" or "date"."""
    faults = []
    for flags, cause in ((parsed.bad, _BAD[kind]), (parsed.doubtful, _DOUBT[kind])):
        if len(rows := np.flatnonzero(flags)):
            for line, text in zip(lines[rows].tolist(), as_text(cells.gather(rows)), strict=True):
                faults.append(Fault(line, column, cause.format(quoted(text or ""))))
    return faults
