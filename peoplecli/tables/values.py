"""Reads a table's number and date columns block by block, and words the cells that fail."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.config import DateOrder
from peoplecli.messages import listed, option, quoted, with_hint
from peoplecli.tables.categories import read_ranks
from peoplecli.tables.cells import Parsed, as_text, blanked
from peoplecli.tables.dates import (
    MONTH_AND_NUMBER,
    YearPart,
    offsets_of,
    read_dates,
    read_each_date,
    read_epochs,
    settle_order,
    spell_offset,
)
from peoplecli.tables.faults import BadCells, faults_of
from peoplecli.tables.numbers import MARKS, Unit, read_each_number, read_numbers, settle_marks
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


@dataclass(frozen=True)
class Known:
    """What training learnt of how a column is written, for whatever its cells leave open.

    `extent` is its lowest and highest value. With `truths`, `true` and `no` are 1 and 0.
    With `ranks`, cells are those categories, and are read as their places among them.
    Dates are read `in_utc` for the models that were trained so. Among dates `by_day`, `May-12`
    is more likely a day with no year than a month.
    """

    mark: str | None = None
    unit: Unit | None = None
    truths: bool = False
    ranks: Sequence[str] = ()
    order: DateOrder | None = None
    extent: tuple[float, float] | None = None
    part: YearPart | None = None
    offsets: Sequence[int] = ()
    by_day: bool = False
    in_utc: bool = False


class ValueReader:
    """Reads `numbers` and `dates` as floats, and passes `texts` on as they were typed.

    The first block fixes the decimal marks and date orders, unless the rows are `unrelated`.
    `review` has the last word on a block's bad cells: it may excuse some, and add others.
    """

    def __init__(
        self,
        table: Table,
        *,
        numbers: Collection[int],
        dates: Collection[int] = (),
        texts: Collection[int] = (),
        known: Mapping[int, Known] | None = None,
        review: Callable[[Block, list[BadCells]], list[BadCells]] | None = None,
        unrelated: bool = False,
    ) -> None:
        self.table = table
        self.notes: list[str] = []
        self._known = {at: Known() for at in (*numbers, *dates)} | dict(known or {})
        self._ranked = [at for at in numbers if self._known[at].ranks]
        self._numbers = [at for at in numbers if at not in self._ranked]
        self._texts = {*texts, *self._ranked}
        self._review, self._unrelated = review, unrelated
        self._orders: dict[int, DateOrder | None] = dict.fromkeys(dates, table.options.date_order)
        self._marks: dict[int, str | None] = dict.fromkeys(numbers, table.options.decimal)
        self._plain: set[int] = set()

    def pieces(self) -> Iterator[Callable[[], Block]]:
        """Each piece gives a block with its `floats` and without its faulty rows."""
        columns = sorted({*self._numbers, *self._orders, *self._texts})
        settled = self._unrelated
        for piece in self.table.pieces(columns):
            if not settled:
                first = piece(())
                settled = len(first.lines) > 0
                if settled:
                    self._settle_marks(first)
                    self._settle_orders(first)
                piece = ready(first)
            yield partial(self._read, piece)

    def _settle_marks(self, block: Block) -> None:
        table = self.table
        typed = {at: _unread(block, at, self._cells(block, at)) for at in self._numbers}
        numbers = {at: self._without_unit(at, cells) for at, cells in typed.items()}
        # Columns that had different marks in training are no guide to each other.
        for comma in (False, True):
            alike = {at: c for at, c in numbers.items() if (self._known[at].mark == ",") == comma}
            may_group = comma or table.points_may_group
            self._marks |= settle_marks(alike, table.options.decimal, points_may_group=may_group)
        for at, cells in numbers.items():
            mark, assumed = self._marks[at], self._known[at].mark
            if assumed and mark not in MARKS and read_numbers(cells, mark).doubtful.any():
                reading = f"with the decimal mark {quoted(assumed)}"
                self._note_assumed(at, "Numbers", reading, "decimal")
        self._plain = {
            at
            for at, cells in typed.items()
            if at not in self._texts
            and self._marks[at] in (".", None)
            and cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
        }

    def _settle_orders(self, block: Block) -> None:
        for at, given in self._orders.items():
            own, assumed = given or settle_order(block.cells[at]), self._known[at].order
            self._orders[at] = own or assumed
            if assumed and not own and read_dates(block.cells[at], None).doubtful.any():
                self._note_assumed(at, "Dates", f"as {assumed}", "date_order")
            if trained := self._known[at].offsets:
                self._note_other_clock(at, trained, offsets_of(block.cells[at]))

    def _note_other_clock(self, at: int, trained: Sequence[int], found: Sequence[int]) -> None:
        """Summer time moves a local offset by an hour, but never takes it to or from UTC."""
        known = {*trained, *(each + change for each in trained if each for change in (-60, 60))}
        if other := [each for each in found if each not in (known if each else trained)]:
            name, usual = quoted(self.table.header.names[at]), spell_offset(trained[0])
            cause = f"{name} holds times at {spell_offset(other[0])}, but training had {usual}."
            hint = "Hours count as written, so give each time on its own place's clock."
            self.notes.append(with_hint(cause, hint))

    def _note_assumed(self, at: int, values: str, reading: str, setting: str) -> None:
        name = quoted(self.table.header.names[at])
        cause = f"{values} in {name} were read {reading}, as in training."
        self.notes.append(with_hint(cause, f"{option(setting)} chooses."))

    def _cells(self, block: Block, at: int) -> pl.Series:
        return blanked(block.cells[at], self.table.options.missing)

    def _without_unit(self, at: int, cells: pl.Series) -> pl.Series:
        if (unit := self._known[at].unit) is None:
            return cells
        in_seconds = at in self.table.durations and cells.dtype.is_float()
        return unit.of_seconds(cells) if in_seconds else unit.plain(cells)

    def _read(self, piece: Piece) -> Block:
        block = piece(self._plain)
        floats, bad = {}, []
        for at in (*self._numbers, *self._orders):
            cells, name = self._cells(block, at), self.table.header.names[at]
            if at in self._orders:
                kind, parsed = "date", self._read_dates(at, cells)
            else:
                kind, parsed = "number", self._read_numbers(block, at, cells)
            floats[at] = parsed.values
            bad += unread_cells(parsed, cells, block.lines, name, kind, self._known[at].unit)
        for at in self._ranked:
            cells, name = self._cells(block, at), self.table.header.names[at]
            parsed = read_ranks(cells, self._known[at].ranks)
            floats[at] = parsed.values
            bad += unread_ranks(parsed, cells, block.lines, name, self._known[at].ranks)
        block = replace(block, floats=floats)
        return block.without(faults_of(self._review(block, bad) if self._review else bad))

    def _read_dates(self, at: int, cells: pl.Series) -> Parsed:
        known, order = self._known[at], self._orders[at]
        if self._unrelated and not order:
            parsed = read_each_date(cells, known.order, known.part, in_utc=known.in_utc)
        else:
            parsed = read_dates(cells, order, known.part, in_utc=known.in_utc)
        if known.extent and parsed.bad.any():
            parsed = parsed.mended(parsed.bad, read_epochs(cells, *known.extent))
        if known.by_day and cells.dtype == pl.String:
            yearless = cells.str.contains(MONTH_AND_NUMBER).fill_null(False).to_numpy()
            parsed = replace(parsed, bad=parsed.bad | yearless)
        return parsed

    def _read_numbers(self, block: Block, at: int, cells: pl.Series) -> Parsed:
        known, mark = self._known[at], self._marks[at]
        plain = self._without_unit(at, _unread(block, at, cells))
        if self._unrelated and not mark:
            parsed = read_each_number(plain, known.mark)
        else:
            parsed = read_numbers(plain, mark)
        if known.mark and parsed.doubtful.any():
            values, settled = read_numbers(plain, known.mark).values, parsed.doubtful
            if self.table.points_may_group and known.mark == "." and known.extent:
                # The file's dialect speaks for thousands, and so may the size of the number.
                low, high = known.extent
                settled = settled & ~(
                    (values < low) & (low <= 1e3 * values) & (1e3 * values <= high)
                )
            parsed = parsed.mended(settled, values)
        if at in block.floats:
            unread = np.isnan(parsed.values) & ~cells.is_null().to_numpy()
            parsed = parsed.mended(unread, block.floats[at])
        if known.truths and parsed.bad.any():
            words = as_text(cells).str.strip_chars().str.to_lowercase()
            truths = words.replace_strict(_TRUTHS, default=None, return_dtype=pl.Float64)
            parsed = parsed.mended(parsed.bad, truths.to_numpy())
        return parsed


def _unread(block: Block, at: int, cells: pl.Series) -> pl.Series:
    """The cells less those that came as numbers, whose spelling says nothing of the file's."""
    if at not in block.floats:
        return cells
    return cells.set(pl.Series(~np.isnan(block.floats[at])), None)


def unread_ranks(
    parsed: Parsed, cells: pl.Series, lines: Integers, column: str, order: Sequence[str]
) -> list[BadCells]:
    cause = with_hint(f"holds {{}}, which has no place in its order: {listed(order)}.", _MEND)
    return BadCells.where(parsed.bad, column, cells, lines, cause)


def unread_cells(
    parsed: Parsed,
    cells: pl.Series,
    lines: Integers,
    column: str,
    kind: str,
    unit: Unit | None = None,
    advice: str = "",
) -> list[BadCells]:
    """The bad and the doubtful cells of a column whose `kind` is "number" or "date"."""
    if not (parsed.bad.any() or parsed.doubtful.any()):
        return []
    needs = _NEEDS[kind] if unit is None else f"a number ({unit.title})"
    advice = "Units are not converted. " * (unit is not None) + f"{_MEND} {advice}"
    cause = with_hint(f"needs {needs} but holds {{}}.", advice)
    return [
        *BadCells.where(parsed.bad, column, cells, lines, cause),
        *BadCells.where(parsed.doubtful, column, cells, lines, _DOUBT[kind], in_doubt=True),
    ]
