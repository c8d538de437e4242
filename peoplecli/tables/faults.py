"""Bad rows: why each cannot be used, where it is, and whether a run stops or skips it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, option, printable, quoted, with_hint, worded
from peoplecli.tables.cells import as_text

REJECT_COLUMNS = {"file": pl.String, "line": pl.Int64, "column": pl.String, "cause": pl.String}
_TOP_LINES = 3

# Receives skipped rows, as a frame of `REJECT_COLUMNS`.
Reject = Callable[[pl.DataFrame], None]
_SHOWN = 5


@dataclass(frozen=True)
class Fault:
    """Why one row cannot be used. `column` is None when the row's shape is at fault."""

    line: int
    column: str | None
    cause: str

    def __str__(self) -> str:
        return self.cause if self.column is None else f"{quoted(self.column)} {self.cause}"


@dataclass(frozen=True)
class BadCells:
    """The cells of one column that fail for one reason. `cause` has `{}` in a cell's place.

    Cells `in_doubt` are not wrong: they have two readings, and an option chooses.
    """

    column: str
    lines: Integers
    cells: pl.Series
    cause: str
    in_doubt: bool = False

    @classmethod
    def where(
        cls,
        flags: Flags,
        column: str,
        cells: pl.Series,
        lines: Integers,
        cause: str,
        *,
        in_doubt: bool = False,
    ) -> list["BadCells"]:
        """The flagged cells of a column, or an empty list if none is flagged."""
        if not len(rows := np.flatnonzero(flags)):
            return []
        return [cls(column, lines[rows], as_text(cells.gather(rows)), cause, in_doubt)]

    @classmethod
    def of_numbers(
        cls, flags: Flags, column: str, values: Floats, lines: Integers, cause: str
    ) -> list["BadCells"]:
        """The same for numbers that were read, but are not allowed."""
        if not flags.any():
            return []
        cells = as_text(pl.Series(values[flags])).str.strip_suffix(".0")
        return [cls(column, lines[flags], cells, cause)]

    def among(self, lines: Integers) -> list["BadCells"]:
        """Those of the cells that are on these lines."""
        flags = np.isin(self.lines, lines)
        return self.where(
            flags, self.column, self.cells, self.lines, self.cause, in_doubt=self.in_doubt
        )

    def faults(self, most: int | None = None) -> list[Fault]:
        return [
            Fault(line, self.column, self.cause.replace("{}", quoted(text or ""), 1))
            for line, text in zip(self.lines[:most].tolist(), self.cells[:most], strict=True)
        ]


def faults_of(found: Sequence[BadCells], most: int | None = None) -> list[Fault]:
    """A fault for each cell, or for the first few of each kind, in line order."""
    return sorted((f for each in found for f in each.faults(most)), key=lambda fault: fault.line)


class Part(NamedTuple):
    """One source of a table. Its lines are numbered on from `offset`."""

    name: str
    unit: str
    first_line: int | None = None
    offset: int = 0


@dataclass(frozen=True)
class Places:
    """Leads from a table's line numbers back to its sources, also once they are closed."""

    parts: tuple[Part, ...] = (Part("The frame", "row"),)

    def locate(self, line: int) -> tuple[Part, int]:
        part = self.parts[max(bisect_left(self.parts, line, key=lambda part: part.offset) - 1, 0)]
        return part, line - part.offset

    def describe(self, line: int) -> str:
        part, line = self.locate(line)
        return f"{part.name}, {part.unit} {line}"

    def error(self, fault: Fault) -> DataError:
        part, line = self.locate(fault.line)
        message = f"{self.describe(fault.line)}: {fault}"
        if part.first_line and line < part.first_line + _TOP_LINES:
            skip = option("skip_rows", metavar="N")
            hint = f"If the row belongs to the header, {skip} passes over N rows."
            message = with_hint(message, hint)
        return DataError(message)

    def rejects(self, faults: Sequence[Fault]) -> pl.DataFrame:
        causes = {cause: worded(cause) for cause in {fault.cause for fault in faults}}
        places = [self.locate(fault.line) for fault in faults]
        rows = [
            (printable(part.name), line, fault.column, causes[fault.cause])
            for (part, line), fault in zip(places, faults, strict=True)
        ]
        return pl.DataFrame(rows, schema=REJECT_COLUMNS, orient="row")


def refuse_bad_cells(places: Places, found: Sequence[BadCells]) -> None:
    """Raises for the first cell, if there is any, with a count of them all and a few more."""
    if not found:
        return
    first = faults_of(found, 1)[0]
    error, n_cells = places.error(first), sum(len(each.lines) for each in found)
    if all(each.in_doubt for each in found):
        raise error
    message, skip = error.message, option("on_error", choice="skip")
    if n_cells > 1:
        cells = sorted(
            (line, f"{places.describe(line)}: {quoted(each.column)} holds {quoted(cell or '')}")
            for each in found
            for line, cell in zip(each.lines[:_SHOWN].tolist(), each.cells, strict=False)
        )
        n_rows = len(np.unique(np.concatenate([each.lines for each in found])))
        others = "; ".join(text for _, text in cells[1:_SHOWN])
        message += (
            f" In all, {n_cells:,} cells in {counted(n_rows, 'row')} are bad. Next: {others}."
        )
    raise DataError(message, hint=f"To leave bad rows out, give {skip}.")


def skip_bad_rows(
    places: Places, faults: Sequence[Fault], progress: Progress, reject: Reject | None
) -> Integers:
    """Reports the rows of these faults as skipped, each once, and returns their lines."""
    by_line = {fault.line: fault for fault in reversed(faults)}
    if lines := sorted(by_line):
        first = places.error(by_line[lines[0]]).message
        progress(Note(f"Skipped {counted(len(lines), 'bad row')}. The first: {first}", True))
        if reject:
            reject(places.rejects([by_line[line] for line in lines]))
    return np.array(lines, dtype=np.int64)
