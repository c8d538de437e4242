"""The interface of every source: a header, and blocks of cells with their line numbers.

A column is identified by its position in the header.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Advance, Progress
from peoplecli.messages import counted, listed, option, quoted, suggestion
from peoplecli.tables.cells import as_text, normalize, tidy
from peoplecli.tables.dates import read_each_date
from peoplecli.tables.faults import Fault, Part, Places, first_fault_per_row
from peoplecli.tables.numbers import with_exact_numbers
from peoplecli.tables.options import ReadOptions


class Header:
    """A table's column names. It finds a column's position from its name.

    Attributes:
        index: Positions of the columns that are read only if asked for by name, as a pandas index.
        copies: For a repeated name, from its first position to the later ones.
        repeated: The first position of each repeated name.
    """

    def __init__(self, source: str, names: Sequence[str], index: Collection[int] = ()) -> None:
        self.source = source
        self.names = [tidy(name) for name in names]
        self.index = set(index)
        self.copies: dict[int, list[int]] = {}
        self._first_position: dict[str, int] = {}
        self._spellings: dict[str, list[str]] = defaultdict(list)  # By normalized name.
        for position, name in enumerate(self.names):
            if name not in self._first_position:
                self._first_position[name] = position
                self._spellings[normalize(name)].append(name)
            elif name:
                self.copies.setdefault(self._first_position[name], []).append(position)
        self.repeated = set(self.copies)

    def distinct(self) -> list[int]:
        """The positions of the first column of each name and of all unnamed ones, but no index."""
        return [
            position
            for position, name in enumerate(self.names)
            if position not in self.index and (not name or self._first_position[name] == position)
        ]

    def has(self, name: str) -> bool:
        return normalize(name) in self._spellings

    def find(self, name: str, aliases: Sequence[str] = ()) -> int | None:
        """A column's position, or None. An exact match wins over one that differs in case."""
        for spelling in (name, *aliases):
            position = self._first_position.get(tidy(spelling))
            if position is not None:
                return position
            similar = self._spellings.get(normalize(spelling), [])
            if len(similar) > 1:
                raise DataError(
                    f"{self.source} has a repeated column: {quoted(spelling)} could be any of "
                    f"{listed(similar)}.",
                    hint="Rename or remove the copy.",
                )
            if similar:
                return self._first_position[similar[0]]
        return None

    def require(self, name: str, aliases: Sequence[str] = ()) -> int:
        position = self.find(name, aliases)
        if position is None:
            hint = suggestion(name, self.names)
            if len(periods := self._periods()) > 2:
                hint += (
                    f" It has a column for each period, such as {quoted(periods[0])}. To forecast, "
                    "reshape it to a row for each period, with one column of dates and one of "
                    "values, as a spreadsheet's Unpivot and pandas' melt do."
                )
            raise DataError(f"{self.source} has no column {quoted(name)}.", hint=hint)
        return position

    def _periods(self) -> list[str]:
        names = pl.Series(self.names, dtype=pl.String)
        is_year = names.str.contains(r"^(?:19|20)\d\d$").to_numpy()
        is_date = np.isfinite(read_each_date(names, "dmy", None, in_utc=False).values)
        return names.filter(is_year | is_date).to_list()


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table."""

    cells: dict[int, pl.Series]  # Text, or typed values if the source has types.
    lines: Integers
    faults: list[Fault] = field(default_factory=list)  # One for each bad row that was left out.
    # For some columns, the value of each cell that is known to be a number, and NaN for the other
    # cells. Workbooks and JSON supply these for the cells that they store as numbers.
    floats: dict[int, Floats] = field(default_factory=dict)
    # For the columns in `Table.keeps_stored`, the values as a source with types stores them.
    stored: dict[int, pl.Series] = field(default_factory=dict)

    def add_column(self, position: int, cells: pl.Series, floats: Floats | None) -> None:
        self.cells[position] = cells
        if floats is not None:
            self.floats[position] = floats

    def without(self, faults: Sequence[Fault]) -> "Block":
        """Drop the rows that `faults` name, and keep one fault for each, in line order."""
        if not faults:
            return self
        bad_rows = first_fault_per_row([*self.faults, *faults])
        is_good = ~np.isin(self.lines, [fault.line for fault in bad_rows])
        return Block(
            cells={position: cells.filter(is_good) for position, cells in self.cells.items()},
            lines=self.lines[is_good],
            faults=bad_rows,
            floats={position: floats[is_good] for position, floats in self.floats.items()},
            stored={position: values.filter(is_good) for position, values in self.stored.items()},
        )


# A block that has yet to be parsed. Pieces are cut from a file in order, and each can then be
# called on any thread. Its argument lists the columns that it may return as floats, not text, if
# all their cells are plain numbers.
Piece = Callable[[Collection[int]], Block]


def ready(block: Block) -> Piece:
    return lambda number_columns: block


class Table(ABC):
    """An open source that can be read once."""

    unit = "line"  # Or "row", in messages.
    points_may_group = False  # The source may use decimal commas, so `1.234` could mean 1234.
    first_line: int | None = None  # The line after the header, if the header may be longer.
    last_line = 0  # The last line that has been cut into a piece.

    def __init__(
        self, name: str, columns: Sequence[str], options: ReadOptions, index: Collection[int] = ()
    ) -> None:
        if len(columns) > limits.COLUMNS:
            raise too_many_columns(name)
        self.name = name
        self.header = Header(name, columns, index)
        self.options = options
        self.categorical: set[int] = set()  # Columns that the source declares as categories.
        self.orders: dict[int, list[str]] = {}  # The levels of those that it declares as ordered.
        self.durations: set[int] = set()  # Columns that it declares as durations, in seconds.
        self.keeps_stored: set[int] = set()  # Set by the caller: the columns of `Block.stored`.
        self.members: dict[int, list[int]] = {}  # The columns, such as `home.area`, inside `home`.
        self.unreadable: dict[int, str] = {}  # Columns of an unsupported type, with the reason.
        self.skipped: Counter[str] = Counter()  # What was passed over, such as "blank row".

    @abstractmethod
    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        """As `pieces`, without its checks of the columns."""

    @abstractmethod
    def share_read(self) -> float | None:
        """The share of the source read so far, or None for a stream of unknown length."""

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        """Cut the rows into pieces that hold the columns at these positions."""
        for position in self.unreadable.keys() & columns:
            name = self.header.names[position]
            raise unreadable_column(self.name, name, self.unreadable[position])
        originals = {
            copy: position for position in columns for copy in self.header.copies.get(position, ())
        }
        pieces = self._cut(list(dict.fromkeys([*columns, *originals])))
        if not originals:
            return pieces
        return (partial(self._check_copies, piece, originals) for piece in pieces)

    def _check_copies(
        self, piece: Piece, originals: dict[int, int], number_columns: Collection[int]
    ) -> Block:
        """Parse a piece, and raise if columns with the same name hold different text."""
        block = piece(set(number_columns) - set(originals.values()))

        def stripped(position: int) -> pl.Series:
            return as_text(block.cells[position]).fill_null("").str.strip_chars()

        for copy, original in originals.items():
            differing_rows = (stripped(original) != stripped(copy)).arg_true()
            if len(differing_rows):
                raise DataError(
                    f"{self.name} has a repeated column, {quoted(self.header.names[original])}, "
                    f"and the copies differ at {self.unit} {block.lines[differing_rows[0]]}.",
                    hint=f"Rename or remove one, or train with {option('ignore')} for that name.",
                )
        return block

    def read_all(self, columns: Sequence[int], progress: Progress, *, strict: bool = True) -> Block:
        """Every row, as one block. A bad row raises if `strict`, and else goes in its `faults`."""
        blocks = []
        for piece in self.pieces(columns):
            block = piece(())
            if strict:
                self.raise_first(block.faults)
            blocks.append(block)
            progress(Advance("Reading", self.share_read() or 0, 1))
        faults = [fault for block in blocks for fault in block.faults]
        if not any(len(block.lines) for block in blocks):
            self.raise_first(faults)
            raise self.no_rows()
        cells = {position: self._concatenate(blocks, position) for position in columns}
        return Block(cells, np.concatenate([block.lines for block in blocks]), faults)

    def _concatenate(self, blocks: Sequence[Block], position: int) -> pl.Series:
        """One column of all the blocks, which need not agree on its type."""
        parts = [block.cells[position] for block in blocks]
        dtypes = {part.dtype for part in parts if part.count()} or {parts[0].dtype}
        if len(dtypes) == 1 and not any(position in block.floats for block in blocks):
            dtype = dtypes.pop()
            return pl.concat([part.cast(dtype) for part in parts])
        floats = np.concatenate([_known_floats(block, position) for block in blocks])
        text = pl.concat([as_text(part) for part in parts])
        return with_exact_numbers(text, floats, self.options)

    def notes(self) -> list[str]:
        """What was passed over or assumed so far, for the user to see."""
        phrases = []
        for kind, count in self.skipped.items():
            if count:
                # In "row under the header", the plural falls on the first word.
                noun, under, place = kind.partition(" under ")
                phrases.append(counted(count, noun) + under + place)
        if not phrases:
            return []
        return [f"{self.name}: passed over {', '.join(phrases)}."]

    @property
    def places(self) -> Places:
        """The file and line that each of a block's `lines` came from."""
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


class StandIn(Table):
    """A table with the header, attributes and places of `source`. Subclasses supply its rows."""

    def __init__(self, table: Table) -> None:
        vars(self).update(vars(table))
        # These two may be class attributes, which `vars` leaves out.
        self.unit = table.unit
        self.points_may_group = table.points_may_group
        self.source = table

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        return self._cut(columns)  # The source checks the columns when it is read.

    def share_read(self) -> float | None:
        return self.source.share_read()

    def notes(self) -> list[str]:
        return self.source.notes()

    @property
    def places(self) -> Places:
        return self.source.places


def _known_floats(block: Block, position: int) -> Floats:
    """The values of a column's cells that the source stored as floats, and NaN for the rest."""
    cells = block.cells[position]
    if cells.dtype.is_float() or cells.dtype.is_decimal():
        return cells.cast(pl.Float64).to_numpy()
    return block.floats.get(position, np.full(len(cells), np.nan))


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
