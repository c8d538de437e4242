"""Parses number and date columns by their notation, and describes the cells that fail."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import DateOrder
from peoplecli.messages import listed, option, quoted, with_hint
from peoplecli.tables.categories import read_ranks
from peoplecli.tables.cells import Parsed, as_text, blanked
from peoplecli.tables.dates import (
    YearPart,
    from_year,
    may_lack_year,
    monthly_order,
    offsets_of,
    read_dates,
    read_each_date,
    read_epochs,
    regular_order,
    settle_order,
    spell_offset,
)
from peoplecli.tables.faults import Fault
from peoplecli.tables.numbers import (
    MARKS,
    Unit,
    currencies,
    read_each_number,
    read_numbers,
    settle_marks,
)
from peoplecli.tables.table import Block, Piece, Table, ready

_NEEDS = {"number": "a number", "date": "a date such as 2024-01-31"}
_BAD_CELL_HINT = f"Correct it, leave it empty, or name it with {option('missing')}."
_AMBIGUOUS = {
    "number": with_hint(
        "holds {}, and nothing settles whether that is a decimal mark or a thousands separator.",
        f"Give the decimal mark: {option('decimal', '.')} or {option('decimal', ',')}.",
    ),
    "date": with_hint(
        "holds {}, and nothing settles whether the day or the month comes first.",
        f"Give {option('date_order', choice='dmy')} or {option('date_order', choice='mdy')}.",
    ),
}
_TRUTH_VALUES = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
_SUMMER_TIME_MINUTES = 60


class _StoredNumbers(Protocol):
    """The fields in which a model file keeps the notation of a number feature or target."""

    @property
    def decimal_comma(self) -> bool: ...
    @property
    def decimal_point(self) -> bool: ...
    @property
    def unit(self) -> Unit | None: ...
    @property
    def currency(self) -> str | None: ...


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How the numbers or dates of one column are written.

    Attributes:
        is_date: Whether the cells are dates, to be read as seconds since 1970.
        mark: The decimal mark. With None or `UNSETTLED`, the cells decide.
        currency: The one currency of its amounts. A cell that names another is bad. It is empty
            where a unit, such as `kg` or `SEK`, stands in place of any.
        truths: Whether words such as `true` and `no` are read as 1 and 0.
        ranks: Ordered categories. A cell is read as its index among them.
        year_part: What the 05 of `202305` counts.
        offsets: The UTC offsets that the times state, in minutes.
        by_day: Whether dates fall on any day. `May-12` is then refused, as it may lack its year.
        in_utc: Whether times are converted to UTC, and not read on the clock as written.
        extent: The lowest and the highest training value, which help with ambiguous cells.
    """

    is_date: bool = False
    mark: str | None = None
    unit: Unit | None = None
    currency: str | None = None
    truths: bool = False
    ranks: tuple[str, ...] = ()
    date_order: DateOrder | None = None
    year_part: YearPart | None = None
    offsets: tuple[int, ...] = ()
    by_day: bool = False
    in_utc: bool = False
    extent: tuple[float, float] | None = None

    @classmethod
    def from_stored(cls, stored: _StoredNumbers) -> "Notation":
        """The decimal mark, unit and currency of a number feature or target."""
        mark = "." if stored.decimal_point else None
        if stored.decimal_comma:
            mark = ","
        return cls(mark=mark, unit=stored.unit, currency=stored.currency)

    def stored_fields(self) -> dict[str, Any]:
        """The inverse of `from_stored`."""
        return {
            "decimal_comma": self.mark == ",",
            "decimal_point": self.mark == ".",
            "unit": self.unit,
            "currency": self.currency,
        }

    @property
    def settled_mark(self) -> str | None:
        """The decimal mark if it is a point or a comma, and else None."""
        return self.mark if self.mark in MARKS else None

    def without_unit(self, cells: pl.Series) -> pl.Series:
        return self.unit.plain(cells) if self.unit else cells

    def parse(self, cells: pl.Series, *, independent: bool = False) -> Parsed:
        """The cells as floats.

        `independent` cells are no evidence for each other. The mark or the date order then
        applies only to those that can be read in two ways.
        """
        if self.ranks:
            return read_ranks(cells, self.ranks)
        if self.is_date:
            return self._parse_dates(cells, independent)
        return self._parse_numbers(cells, independent)

    def _parse_numbers(self, cells: pl.Series, independent: bool) -> Parsed:
        read = read_each_number if independent else read_numbers
        parsed = read(self.without_unit(cells), self.mark)
        if self.truths and parsed.bad.any():
            words = as_text(cells).str.strip_chars().str.to_lowercase()
            truths = words.replace_strict(_TRUTH_VALUES, default=None, return_dtype=pl.Float64)
            parsed = parsed.mended(parsed.bad, truths.to_numpy())
        is_foreign = self._are_foreign(cells)
        if not is_foreign.any():
            return parsed
        values = np.where(is_foreign, np.nan, parsed.values)
        return Parsed(values, parsed.bad | is_foreign, parsed.doubtful & ~is_foreign)

    def _are_foreign(self, cells: pl.Series) -> Flags:
        """Which cells name another currency than the column's."""
        if self.currency is None or cells.dtype != pl.String:
            return np.zeros(len(cells), dtype=bool)
        return (currencies(cells) != self.currency).fill_null(False).to_numpy()

    def _parse_dates(self, cells: pl.Series, independent: bool) -> Parsed:
        if independent:
            parsed = read_each_date(cells, self.date_order, self.year_part, in_utc=self.in_utc)
        else:
            parsed = read_dates(cells, self.date_order, self.year_part, in_utc=self.in_utc)
        if self.extent and parsed.bad.any():
            parsed = parsed.mended(parsed.bad, read_epochs(cells, *self.extent))
        if cells.dtype != pl.String:
            return parsed
        if self.extent and self.extent[0] < 0:
            parsed = replace(parsed, values=from_year(parsed.values, cells, self.extent[0]))
        if self.by_day and cells.str.contains(r"\p{L}{3}").any():
            parsed = replace(parsed, bad=parsed.bad | may_lack_year(cells))
        return parsed

    def bad_cells(
        self, parsed: Parsed, cells: pl.Series, lines: Integers, column: str, advice: str = ""
    ) -> list[Fault]:
        """The cells that `parse` could not read, grouped by cause."""
        if self.ranks:
            cause = f"holds {{}}, which has no place in its order: {listed(self.ranks)}."
            cause = with_hint(cause, _BAD_CELL_HINT)
            return Fault.where(parsed.bad, column, cells, lines, cause)
        kind = "date" if self.is_date else "number"
        unit = self.unit
        if self.currency and parsed.bad.any() and self._are_foreign(cells).any():
            unit = Unit(self.currency)
        return unread_cells(parsed, cells, lines, column, kind, unit, advice)


class ValueReader:
    """Reads the number and date columns of a table as floats, block by block.

    A table may use another decimal mark or date order than the training table did. Its first
    block settles those, and the training notation decides what the cells leave open.

    Args:
        numbers: The positions of number columns of which nothing more is known.
        dates: The same for dates.
        known: The notations that columns had in training, by position.
        texts: The positions of columns to pass on as they were typed.
        review: Receives a block and its bad cells, and returns those that count as faults.
        unrelated: Whether each row is read as if alone, as the records of a batch are.
    """

    def __init__(
        self,
        table: Table,
        *,
        numbers: Collection[int] = (),
        dates: Collection[int] = (),
        known: Mapping[int, Notation] | None = None,
        texts: Collection[int] = (),
        review: Callable[[Block, list[Fault]], list[Fault]] | None = None,
        unrelated: bool = False,
    ) -> None:
        self.table = table
        self.notes: list[str] = []
        self._review = review
        self._unrelated = unrelated

        notations = dict.fromkeys(numbers, Notation())
        notations |= dict.fromkeys(dates, Notation(is_date=True))
        notations |= known or {}
        self._notations = notations
        self._dates = [position for position in notations if notations[position].is_date]
        self._ranked = [position for position in sorted(notations) if notations[position].ranks]
        self._numbers = sorted(notations.keys() - {*self._dates, *self._ranked})
        self._texts = {*texts, *self._ranked}

        # The decimal marks and date orders of this table.
        self._marks: dict[int, str | None] = dict.fromkeys(self._numbers, table.options.decimal)
        self._date_orders: dict[int, DateOrder | None] = dict.fromkeys(
            self._dates, table.options.date_order
        )
        # The columns that the source may parse itself, which is quicker.
        self._plain_numbers: set[int] = set()

    def pieces(self) -> Iterator[Callable[[], Block]]:
        """Each piece gives a block with its `floats` and without its faulty rows."""
        positions = sorted({*self._notations, *self._texts})
        is_settled = self._unrelated
        for piece in self.table.pieces(positions):
            if not is_settled:
                block = piece(())
                is_settled = len(block.lines) > 0
                if is_settled:
                    self.settle(block)
                piece = ready(block)
            yield partial(self._read, piece)

    def settle(self, block: Block) -> None:
        """Choose the table's decimal marks and date orders from this block."""
        self._settle_marks(block)
        self._settle_date_orders(block)

    def parse(self, block: Block, position: int) -> Parsed:
        return self._parse(block, position, self._cells(block, position))

    def _read(self, piece: Piece) -> Block:
        block = piece(self._plain_numbers)
        floats = {}
        bad_cells = []
        for position in (*self._numbers, *self._dates, *self._ranked):
            cells = self._cells(block, position)
            parsed = self._parse(block, position, cells)
            floats[position] = parsed.values
            name = self.table.header.names[position]
            bad_cells += self._notations[position].bad_cells(parsed, cells, block.lines, name)
        block = replace(block, floats=floats)
        if self._review:
            bad_cells = self._review(block, bad_cells)
        return block.without(bad_cells)

    def _parse(self, block: Block, position: int, cells: pl.Series) -> Parsed:
        notation = self._notations[position]
        if notation.ranks:
            return notation.parse(cells)
        if not notation.is_date:
            return self._parse_numbers(block, position, cells)
        date_order = self._date_orders[position]
        if self._unrelated and not date_order:
            return notation.parse(cells, independent=True)
        return replace(notation, date_order=date_order).parse(cells)

    def _parse_numbers(self, block: Block, position: int, cells: pl.Series) -> Parsed:
        plain = self._without_unit(position, _unparsed_cells(block, position, cells))
        trained = replace(self._notations[position], unit=None)
        mark = self._marks[position]
        if self._unrelated and not mark:
            parsed = trained.parse(plain, independent=True)
        else:
            parsed = replace(trained, mark=mark).parse(plain)
        if trained.settled_mark and parsed.doubtful.any():
            parsed = self._with_trained_mark(parsed, plain, trained)
        if position in block.floats:
            parsed_by_source = np.isnan(parsed.values) & ~cells.is_null().to_numpy()
            parsed = parsed.mended(parsed_by_source, block.floats[position])
        return parsed

    def _with_trained_mark(self, parsed: Parsed, cells: pl.Series, trained: Notation) -> Parsed:
        """Read the ambiguous cells with the decimal mark of the training table."""
        values = read_numbers(cells, trained.mark).values
        resolved = parsed.doubtful
        if self.table.points_may_group and trained.mark == "." and trained.extent:
            # In this file a point may separate thousands. A cell stays ambiguous if only that
            # reading lies in the training range.
            low, high = trained.extent
            fits_as_thousands = (values < low) & (low <= 1e3 * values) & (1e3 * values <= high)
            resolved = resolved & ~fits_as_thousands
        return parsed.mended(resolved, values)

    def _settle_marks(self, block: Block) -> None:
        table = self.table
        written = {
            position: _unparsed_cells(block, position, self._cells(block, position))
            for position in self._numbers
        }
        plain = {position: self._without_unit(position, written[position]) for position in written}
        # Columns that had different marks in training are no guide to each other.
        for had_comma in (False, True):
            alike = {
                position: cells
                for position, cells in plain.items()
                if (self._notations[position].mark == ",") == had_comma
            }
            may_group = had_comma or table.points_may_group
            self._marks |= settle_marks(alike, table.options.decimal, points_may_group=may_group)
        for position, cells in plain.items():
            mark = self._marks[position]
            trained_mark = self._notations[position].settled_mark
            if trained_mark and mark not in MARKS and read_numbers(cells, mark).doubtful.any():
                reading = f"with the decimal mark {quoted(trained_mark)}"
                self._note_assumption(position, "Numbers", reading, "decimal")
        self._plain_numbers = {
            position
            for position, cells in written.items()
            if position not in self._texts
            and self._marks[position] in (".", None)
            and cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
        }

    def _settle_date_orders(self, block: Block) -> None:
        for position in self._dates:
            cells = block.cells[position]
            trained = self._notations[position]
            table_order = self._date_orders[position] or settle_order(cells)
            if not table_order and read_dates(cells, None).doubtful.any():
                is_monthly = trained.extent and not trained.by_day
                by_period = monthly_order(cells) if is_monthly else None
                table_order = trained.date_order or by_period or regular_order(cells)
                if trained.date_order:
                    self._note_assumption(position, "Dates", f"as {table_order}", "date_order")
            self._date_orders[position] = table_order or trained.date_order
            if trained.offsets:
                self._note_new_offset(position, trained.offsets, offsets_of(cells))

    def _note_new_offset(self, position: int, trained: tuple[int, ...], offsets: list[int]) -> None:
        # Summer time moves a local offset by an hour, but never takes it to or from UTC.
        expected = set(trained)
        for offset in filter(None, trained):
            expected |= {offset - _SUMMER_TIME_MINUTES, offset + _SUMMER_TIME_MINUTES} - {0}
        new_offsets = [offset for offset in offsets if offset not in expected]
        if not new_offsets:
            return
        name = quoted(self.table.header.names[position])
        cause = (
            f"{name} holds times at {spell_offset(new_offsets[0])}, "
            f"but training had {spell_offset(trained[0])}."
        )
        hint = "Hours count as written, so give each time on its own place's clock."
        self.notes.append(with_hint(cause, hint))

    def _note_assumption(self, position: int, subject: str, reading: str, setting: str) -> None:
        name = quoted(self.table.header.names[position])
        cause = f"{subject} in {name} were read {reading}, as in training."
        self.notes.append(with_hint(cause, f"{option(setting)} chooses."))

    def _cells(self, block: Block, position: int) -> pl.Series:
        return blanked(block.cells[position], self.table.options.missing)

    def _without_unit(self, position: int, cells: pl.Series) -> pl.Series:
        notation = self._notations[position]
        if notation.unit and position in self.table.durations and cells.dtype.is_float():
            return notation.unit.of_seconds(cells)
        return notation.without_unit(cells)


def _unparsed_cells(block: Block, position: int, cells: pl.Series) -> pl.Series:
    """The cells, with null for those that came as numbers: they say nothing of the file's marks."""
    if position not in block.floats:
        return cells
    return cells.set(pl.Series(~np.isnan(block.floats[position])), None)


def unread_cells(
    parsed: Parsed,
    cells: pl.Series,
    lines: Integers,
    column: str,
    kind: str,
    unit: Unit | None = None,
    advice: str = "",
) -> list[Fault]:
    """The bad and the ambiguous cells of a column whose `kind` is "number" or "date"."""
    if not (parsed.bad.any() or parsed.doubtful.any()):
        return []
    needs = _NEEDS[kind]
    hint = f"{_BAD_CELL_HINT} {advice}"
    if unit is not None:
        needs = f"a number ({unit.title})"
        hint = f"Units are not converted. {hint}"
    cause = with_hint(f"needs {needs} but holds {{}}.", hint)
    return [
        *Fault.where(parsed.bad, column, cells, lines, cause),
        *Fault.where(parsed.doubtful, column, cells, lines, _AMBIGUOUS[kind], in_doubt=True),
    ]
