"""What every kind of source offers: a header, and blocks of cells with their line numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Integers
from peoplecli.errors import DataError
from peoplecli.events import Advance, Progress
from peoplecli.messages import quoted
from peoplecli.tables.names import Header
from peoplecli.tables.options import ReadOptions


@dataclass(frozen=True)
class Fault:
    """Why one row cannot be used. `column` is None when the row's shape is at fault."""

    line: int
    column: str | None
    cause: str

    def __str__(self) -> str:
        return self.cause if self.column is None else f"{quoted(self.column)} {self.cause}"


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `cells` maps a column's position to text, or to values already typed."""

    cells: dict[int, pl.Series]
    lines: Integers
    faults: list[Fault] = field(default_factory=list)


# Cutting a file into pieces is serial; turning a piece into a block may happen on any thread.
# The argument names the columns that may come back as numbers if they are plainly written.
Piece = Callable[[Collection[int]], Block]


def ready(block: Block) -> Piece:
    return lambda numbers: block


class Table(ABC):
    """An open source that can be read once."""

    unit = "line"
    # True where `1.234` is as likely to be a thousand as one.
    points_may_group = False

    def __init__(self, name: str, columns: Sequence[str], options: ReadOptions) -> None:
        if len(columns) > limits.COLUMNS:
            raise too_many_columns(name)
        self.name = name
        self.header = Header(name, columns)
        self.options = options

    @abstractmethod
    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        """Cut the rows into pieces that hold the columns at these positions."""

    @abstractmethod
    def share_read(self) -> float | None:
        """How far reading has come, from 0 to 1, or None for a stream of unknown length."""

    def notes(self) -> list[str]:
        """What was passed over or assumed so far, for the user to see."""
        return []

    def error(self, fault: Fault) -> DataError:
        return DataError(f"{self.name}, {self.unit} {fault.line}: {fault}")

    def raise_first(self, faults: Sequence[Fault]) -> None:
        if faults:
            raise self.error(min(faults, key=lambda fault: fault.line))

    def read_all(self, columns: Sequence[int], progress: Progress) -> Block:
        blocks = []
        for piece in self.pieces(columns):
            blocks.append(piece(()))
            self.raise_first(blocks[-1].faults)
            progress(Advance("Reading", self.share_read() or 0, 1))
        if not sum(len(block.lines) for block in blocks):
            raise self.no_rows()
        cells = {at: pl.concat([block.cells[at] for block in blocks]) for at in columns}
        return Block(cells, np.concatenate([block.lines for block in blocks]))

    def no_rows(self) -> DataError:
        return DataError(f"{self.name} has a header but no rows. Give a file with data in it.")


def too_many_columns(name: str) -> DataError:
    return DataError(
        f"{name} has more columns than the limit of {limits.COLUMNS:,}. "
        "Keep the columns you need, or check --separator."
    )
