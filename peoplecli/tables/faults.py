"""Bad rows: why each cannot be used, where it is, and whether a run stops or skips it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import counted, option, printable, quoted, with_hint, worded
from peoplecli.tables.cells import as_text

REJECT_COLUMNS = {"file": pl.String, "line": pl.Int64, "column": pl.String, "cause": pl.String}
# Receives skipped rows, as a frame of `REJECT_COLUMNS`.
Reject = Callable[[pl.DataFrame], None]

# A bad row within this many lines of the header may be a part of the header.
_LINES_NEAR_HEADER = 3
_MAX_CELLS_SHOWN = 5
_NO_CELLS = pl.Series(dtype=pl.String)


@dataclass(frozen=True, slots=True)
class Fault:
    """One reason that rows cannot be used, and the rows that it applies to."""

    lines: Integers  # At least one.
    column: str | None  # None if the rows have the wrong shape.
    cause: str  # If there are `cells`, it has `{}` where a row's cell goes.
    cells: pl.Series = field(default_factory=lambda: _NO_CELLS)
    in_doubt: bool = False  # The cells are ambiguous, and an option would choose their reading.

    @classmethod
    def at(cls, line: int, column: str | None, cause: str) -> "Fault":
        return cls(np.array([line]), column, cause)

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
    ) -> list["Fault"]:
        """A fault for the flagged cells of a column, or an empty list if none is flagged."""
        rows = np.flatnonzero(flags)
        if not len(rows):
            return []
        return [cls(lines[rows], column, cause, as_text(cells.gather(rows)), in_doubt)]

    @classmethod
    def of_numbers(
        cls, flags: Flags, column: str, values: Floats, lines: Integers, cause: str
    ) -> list["Fault"]:
        """As `where`, for numbers that were read but are not allowed."""
        if not flags.any():
            return []
        cells = as_text(pl.Series(values[flags])).str.strip_suffix(".0")
        return [cls(lines[flags], column, cause, cells)]

    @property
    def line(self) -> int:
        return int(self.lines[0])

    def among(self, lines: Integers) -> list["Fault"]:
        """This fault restricted to `lines`, or an empty list if it has none of them."""
        rows = np.flatnonzero(np.isin(self.lines, lines))
        if not len(rows):
            return []
        cells = self.cells if self.cells.is_empty() else self.cells.gather(rows)
        return [Fault(self.lines[rows], self.column, self.cause, cells, self.in_doubt)]

    def by_row(self, limit: int | None = None) -> list["Fault"]:
        """A fault for each of the first `limit` rows, with the row's cell written into `cause`."""
        if len(self.lines) == 1 and self.cells.is_empty():
            return [self]
        lines = self.lines[:limit]
        if self.cells.is_empty():
            causes = [self.cause] * len(lines)
        else:
            causes = [
                self.cause.replace("{}", quoted(cell or ""), 1) for cell in self.cells[:limit]
            ]
        return [Fault(lines[row : row + 1], self.column, cause) for row, cause in enumerate(causes)]

    def __str__(self) -> str:
        """The message for the first row, without its place."""
        cause = self.by_row(1)[0].cause
        return cause if self.column is None else f"{quoted(self.column)} {cause}"


def first_fault_per_row(faults: Sequence[Fault]) -> list[Fault]:
    """One fault for each bad row, in line order. Of a row's faults, the first listed is kept."""
    by_line: dict[int, Fault] = {}
    for fault in faults:
        for row_fault in fault.by_row():
            by_line.setdefault(row_fault.line, row_fault)
    return [by_line[line] for line in sorted(by_line)]


class Part(NamedTuple):
    """One file or frame of a table."""

    name: str
    unit: str  # "line" or "row".
    first_line: int | None = None  # The line after the header, if the header may be longer.
    offset: int = 0  # Added to the part's line numbers to give the table's.


@dataclass(frozen=True)
class Places:
    """Maps a table's line numbers to its files and their lines. It outlives the open table."""

    parts: tuple[Part, ...] = (Part("The frame", "row"),)

    def locate(self, line: int) -> tuple[Part, int]:
        """The part that holds one of the table's lines, and the line's number in that part."""
        n_parts_started = bisect_left(self.parts, line, key=lambda part: part.offset)
        part = self.parts[max(n_parts_started - 1, 0)]
        return part, line - part.offset

    def describe(self, line: int) -> str:
        """Such as `new.tsv, line 812`."""
        part, line_in_part = self.locate(line)
        return f"{part.name}, {part.unit} {line_in_part}"

    def error(self, fault: Fault) -> DataError:
        """The error for a fault's first row."""
        part, line_in_part = self.locate(fault.line)
        message = f"{self.describe(fault.line)}: {fault}"
        if part.first_line and line_in_part < part.first_line + _LINES_NEAR_HEADER:
            skip = option("skip_rows", metavar="N")
            hint = f"If the row belongs to the header, {skip} passes over N rows."
            message = with_hint(message, hint)
        return DataError(message)

    def rejects(self, faults: Sequence[Fault]) -> pl.DataFrame:
        """A frame of `REJECT_COLUMNS`, from faults as `first_fault_per_row` gives them."""
        messages = {cause: worded(cause) for cause in {fault.cause for fault in faults}}
        rows = []
        for fault in faults:
            part, line_in_part = self.locate(fault.line)
            rows.append((printable(part.name), line_in_part, fault.column, messages[fault.cause]))
        return pl.DataFrame(rows, schema=REJECT_COLUMNS, orient="row")


def refuse_bad_cells(places: Places, faults: Sequence[Fault]) -> None:
    """Raise for the first bad cell, if there is one, with a count and the next few."""
    if not faults:
        return
    error = places.error(min(faults, key=lambda fault: fault.line))
    if all(fault.in_doubt for fault in faults):
        raise error
    message = error.message
    lines = np.concatenate([fault.lines for fault in faults])
    if len(lines) > 1:
        rows = counted(len(np.unique(lines)), "row")
        next_cells = "; ".join(_describe_first_cells(places, faults)[1:])
        message += f" In all, {len(lines):,} cells in {rows} are bad. Next: {next_cells}."
    skip = option("on_error", choice="skip")
    raise DataError(message, hint=f"To leave bad rows out, give {skip}.")


def _describe_first_cells(places: Places, faults: Sequence[Fault]) -> list[str]:
    """Each names its file only if the one before it is in another."""
    cells = [
        (line, fault.column or "", cell or "")
        for fault in faults
        for line, cell in zip(fault.lines[:_MAX_CELLS_SHOWN].tolist(), fault.cells, strict=False)
    ]
    descriptions = []
    previous_part = None
    for line, column, cell in sorted(cells)[:_MAX_CELLS_SHOWN]:
        part, line_in_part = places.locate(line)
        place = f"{part.unit} {line_in_part}" if part == previous_part else places.describe(line)
        descriptions.append(f"{place}: {quoted(column)} holds {quoted(cell)}")
        previous_part = part
    return descriptions


def skip_bad_rows(
    places: Places, faults: Sequence[Fault], progress: Progress, reject: Reject | None
) -> Integers:
    """Report the rows of these faults as skipped, each once, and return their lines."""
    bad_rows = first_fault_per_row(faults)
    if bad_rows:
        first = places.error(bad_rows[0]).message
        text = f"Skipped {counted(len(bad_rows), 'bad row')}. The first: {first}"
        progress(Note(text, warning=True))
        if reject:
            reject(places.rejects(bad_rows))
    return np.array([fault.line for fault in bad_rows], dtype=np.int64)
