"""What every kind of source offers: a header, and blocks of cells with their line numbers."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Advance, Progress
from peoplecli.messages import counted, option, quoted
from peoplecli.tables.cells import as_text
from peoplecli.tables.faults import Fault, Part, Places, first_fault_per_row
from peoplecli.tables.names import Header
from peoplecli.tables.numbers import with_exact_numbers
from peoplecli.tables.options import ReadOptions

__all__ = ["Block", "Fault", "Piece", "Table", "ready", "too_many_columns", "unreadable_column"]

_LIKE_TYPED = re.compile(r"(?i)\W*\d[\det\W]*|true|false")


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `cells` maps a column's position to text, or to values already typed.

    `floats` has the values of the cells that are known to be numbers, and NaN for the others. A
    workbook or JSON knows some from the start, and a `ValueReader` reads the rest.
    """

    cells: dict[int, pl.Series]
    lines: Integers
    faults: list[Fault] = field(default_factory=list)
    floats: dict[int, Floats] = field(default_factory=dict)

    def without(self, faults: Sequence[Fault]) -> "Block":
        """Drop the rows that `faults` name, and keep one fault for each, in line order."""
        if not faults:
            return self
        bad_rows = first_fault_per_row([*self.faults, *faults])
        good = ~np.isin(self.lines, [fault.line for fault in bad_rows])
        return Block(
            {at: column.filter(good) for at, column in self.cells.items()},
            self.lines[good],
            bad_rows,
            {at: column[good] for at, column in self.floats.items()},
        )


# Cutting a file into pieces is serial; turning a piece into a block may happen on any thread.
# The argument names the columns that may come back as numbers if they are plainly written.
Piece = Callable[[Collection[int]], Block]


def ready(block: Block) -> Piece:
    return lambda numbers: block


class Table(ABC):
    """An open source that can be read once."""

    unit = "line"
    has_header = True
    # True where `1.234` is as likely to be a thousand as one.
    points_may_group = False
    # The line after the header, in a source where a header may run to several rows.
    first_line: int | None = None
    # The last line that has been cut into a piece.
    last_line = 0

    def __init__(
        self, name: str, columns: Sequence[str], options: ReadOptions, index: Collection[int] = ()
    ) -> None:
        if len(columns) > limits.COLUMNS:
            raise too_many_columns(name)
        self.name = name
        self.header = Header(name, columns, index)
        self.options = options
        self.categorical: set[int] = set()  # The columns that the source declares as categories.
        self.orders: dict[int, list[str]] = {}  # The order that it declares for some of those.
        self.durations: set[int] = set()  # Those that it declares as durations, given in seconds.
        self.texts: set[int] = set()  # Those in which it has stored numerals as text, so far.
        # For a column of objects, the columns such as `home.area` that are found only by name.
        self.members: dict[int, list[int]] = {}
        self.unreadable: dict[int, str] = {}  # Those of a type that is not read, and why.
        self.skipped: Counter[str] = Counter()

    @abstractmethod
    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]: ...

    @abstractmethod
    def share_read(self) -> float | None:
        """How far reading has come, from 0 to 1, or None for a stream of unknown length."""

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        """Cut the rows into pieces that hold the columns at these positions."""
        for at in self.unreadable.keys() & columns:
            raise unreadable_column(self.name, self.header.names[at], self.unreadable[at])
        copies = {copy: at for at in columns for copy in self.header.copies.get(at, ())}
        pieces = self._cut(list(dict.fromkeys([*columns, *copies])))
        if not copies:
            return pieces
        return (partial(self._compare_copies, piece, copies) for piece in pieces)

    def _compare_copies(
        self, piece: Piece, copies: dict[int, int], numbers: Collection[int]
    ) -> Block:
        block = piece(set(numbers) - set(copies.values()))
        for copy, at in copies.items():
            one, other = (as_text(block.cells[each]).fill_null("") for each in (at, copy))
            if len(rows := (one.str.strip_chars() != other.str.strip_chars()).arg_true()):
                raise DataError(
                    f"{self.name} has a repeated column, {quoted(self.header.names[at])}, and the "
                    f"copies differ at {self.unit} {block.lines[rows[0]]}.",
                    hint=f"Rename or remove one, or train with {option('ignore')} for that name.",
                )
        return block

    def read_all(self, columns: Sequence[int], progress: Progress, *, strict: bool = True) -> Block:
        """Every row. One of the wrong shape is an error if `strict`, and else a fault."""
        blocks = []
        for piece in self.pieces(columns):
            blocks.append(piece(()))
            self.raise_first(blocks[-1].faults if strict else ())
            progress(Advance("Reading", self.share_read() or 0, 1))
        faults = [fault for block in blocks for fault in block.faults]
        if not sum(len(block.lines) for block in blocks):
            self.raise_first(faults)
            raise self.no_rows()
        cells = {at: self._concatenate(blocks, at) for at in columns}
        return Block(cells, np.concatenate([block.lines for block in blocks]), faults)

    def _concatenate(self, blocks: Sequence[Block], at: int) -> pl.Series:
        """One column of all the blocks, which need not agree on its type."""
        parts = [block.cells[at] for block in blocks]
        types = {part.dtype for part in parts if part.count()} or {parts[0].dtype}
        if len(types) == 1 and not any(at in block.floats for block in blocks):
            (shared,) = types
            return pl.concat([part.cast(shared) for part in parts])
        floats = [
            part.cast(pl.Float64).to_numpy()
            if part.dtype.is_float() or part.dtype.is_decimal()
            else block.floats.get(at, np.full(len(part), np.nan))
            for part, block in zip(parts, blocks, strict=True)
        ]
        text = pl.concat([as_text(part) for part in parts])
        return with_exact_numbers(text, np.concatenate(floats), self.options)

    def note_texts(self, at: int, values: Sequence[object]) -> None:
        """For a source that types each cell: remember a column whose text looks typed."""
        texts = (value for value in values if type(value) is str)
        if at not in self.texts and any(map(_LIKE_TYPED.fullmatch, texts)):
            self.texts.add(at)

    def notes(self) -> list[str]:
        """What was passed over or assumed so far, for the user to see."""
        skipped = []
        for kind, count in self.skipped.items():
            noun, under, place = kind.partition(" under ")
            skipped += [counted(count, noun) + under + place] if count else []
        return [f"{self.name}: passed over {', '.join(skipped)}."] if skipped else []

    @property
    def places(self) -> Places:
        """Where each of a block's `lines` came from."""
        return Places((Part(self.name, self.unit, self.first_line),))

    def error(self, fault: Fault) -> DataError:
        return self.places.error(fault)

    def raise_first(self, faults: Sequence[Fault]) -> None:
        if faults:
            raise self.error(min(faults, key=lambda fault: fault.line))

    def no_rows(self) -> DataError:
        return DataError(
            f"{self.name} has a header but no rows.", hint="Give a file with data in it."
        )


def too_many_columns(name: str) -> DataError:
    return DataError(
        f"{name} has more columns than the limit of {limits.COLUMNS:,}.",
        hint=f"Keep the columns you need, or check {option('separator')}.",
    )


def unreadable_column(name: str, column: str, reason: str) -> DataError:
    return DataError(
        f"{name}: the column {quoted(column)} cannot be read ({reason}).",
        hint=f"Save it as numbers, dates or text, or train with {option('ignore')} for it.",
    )
