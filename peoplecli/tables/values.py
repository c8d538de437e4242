"""Reads a table's number and date columns block by block, and words the cells that fail."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.config import DateOrder
from peoplecli.messages import option, quoted, with_hint
from peoplecli.tables.cells import Parsed, as_text, blanked
from peoplecli.tables.dates import read_dates, settle_order
from peoplecli.tables.faults import BadCells, faults_of
from peoplecli.tables.numbers import read_numbers, settle_marks
from peoplecli.tables.table import Block, Piece, Table, ready

_NEEDS = {"number": "a number", "date": "a date such as 2024-01-31"}
_MEND = f"Correct it, leave it empty, or name it with {option('missing')}."
_DOUBT = {
    "number": with_hint(
        "holds {}, and nothing settles whether that is a decimal mark or a thousands separator.",
        f"Give the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}.",
    ),
    "date": with_hint(
        "holds {}, and nothing settles whether the day or the month comes first.",
        f"Give {option('date_order', choice='dmy')} or {option('date_order', choice='mdy')}.",
    ),
}
_TRUTHS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}


class ValueReader:
    """Reads `numbers` and `dates` as floats, and passes `texts` on as they were typed.

    The first block fixes the decimal marks and date orders. `dates` gives each date column the
    order to assume if its cells leave that open. `review` gives the last word on a block's bad
    cells: it may excuse some, and add others. `truths` are the number columns in
    which words such as `true` and `no` are 1 and 0.
    """

    def __init__(
        self,
        table: Table,
        *,
        numbers: Collection[int],
        dates: Mapping[int, DateOrder | None] | None = None,
        texts: Collection[int] = (),
        review: Callable[[Block, list[BadCells]], list[BadCells]] | None = None,
        truths: Collection[int] = (),
    ) -> None:
        self.table = table
        self.notes: list[str] = []
        self._numbers, self._texts, self._truths = numbers, set(texts), set(truths)
        self._review = review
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
        floats, bad = {}, []
        for at in (*self._numbers, *self._orders):
            cells = self._cells(block, at)
            if at in self._orders:
                kind, parsed = "date", read_dates(cells, self._orders[at])
            else:
                kind, parsed = "number", self._read_numbers(block, at, cells)
            floats[at] = parsed.values
            bad += unread_cells(parsed, cells, block.lines, self.table.header.names[at], kind)
        block = replace(block, floats=floats)
        return block.without(faults_of(self._review(block, bad) if self._review else bad))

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


def unread_cells(
    parsed: Parsed, cells: pl.Series, lines: Integers, column: str, kind: str, advice: str = ""
) -> list[BadCells]:
    """The bad and the doubtful cells of a column whose `kind` is "number" or "date"."""
    if not (parsed.bad.any() or parsed.doubtful.any()):
        return []
    cause = with_hint(f"needs {_NEEDS[kind]} but holds {{}}.", f"{_MEND} {advice}")
    return [
        *BadCells.where(parsed.bad, column, cells, lines, cause),
        *BadCells.where(parsed.doubtful, column, cells, lines, _DOUBT[kind], in_doubt=True),
    ]
