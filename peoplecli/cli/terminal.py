"""Printing of lines, tables and JSON. Users' text is never read as markup or control characters."""

import dataclasses
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from peoplecli.display.blocks import Blocks, Styled, TextPlot, TextTable
from peoplecli.messages import printable, worded

_LOG_WIDTH = 80
_ASCII_BLOCKS = str.maketrans("▁▂▃▄▅▆▇█", "___--==#")
_GAP = 2
# Text that must wrap still gets this much room, so that it is not set one word to a line.
_MIN_TEXT_WIDTH = 24


def console(*, stderr: bool = False) -> Console:
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if on_terminal or "COLUMNS" in os.environ else _LOG_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str, style: str = "", *, stderr: bool = False, wrap: bool = False) -> None:
    """Print text on one line, so that it can be copied or searched for. Prose may `wrap`."""
    out = console(stderr=stderr)
    line = Text(printable(worded(text)), style)
    if wrap:
        line = _wrapped(line, out, out.width)
    out.print(line, soft_wrap=True)


def table(
    headings: Sequence[str | Styled], rows: Iterable[Sequence[str | Styled]], align: str
) -> Table:
    """A table that fits the terminal. `align` has `l` or `r` for each column; the last repeats."""
    text_rows = [[_text(cell) for cell in row] for row in rows]
    sides = align.ljust(len(headings), align[-1])
    columns = []
    for index, heading in enumerate(headings):
        cells = [row[index] if index < len(row) else Text() for row in text_rows]
        columns.append(_TableColumn(_text(heading), cells, sides[index]))
    return _FittedTable(columns)


@dataclasses.dataclass(frozen=True)
class _TableColumn:
    heading: Text
    cells: list[Text]
    side: str

    @property
    def full_width(self) -> int:
        return max(cell.cell_len for cell in [self.heading, *self.cells])

    @property
    def min_width(self) -> int:
        """The width at which every word is whole, and every short cell on one line."""
        words = [word for cell in [self.heading, *self.cells] for word in cell.plain.split(" ")]
        unwrapped = (min(cell.cell_len, _MIN_TEXT_WIDTH) for cell in self.cells)
        return max(*map(cell_len, words), *unwrapped, 1)


class _FittedTable(Table):
    """A table that wraps between words, and is split or stacked where that is not enough."""

    def __init__(self, columns: list[_TableColumn]) -> None:
        super().__init__()
        self._first, *self._others = columns

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        parts = list(self._parts(options.max_width))
        if any(_spare_width(part, options.max_width) < 0 for part in parts):
            yield from self._stacked()
            return
        for index, part in enumerate(parts):
            if index:
                yield Text()
            yield _grid(part, console, options.max_width)

    def _parts(self, width: int) -> Iterator[list[_TableColumn]]:
        """Groups of columns that fit. Each starts with the first column, which names the rows."""
        part = [self._first]
        for column in self._others:
            if len(part) > 1 and _spare_width([*part, column], width) < 0:
                yield part
                part = [self._first]
            part.append(column)
        yield part

    def _stacked(self) -> Iterator[Text]:
        """Each row as its name, followed by a `heading: cell` line for each other column."""
        for index, name in enumerate(self._first.cells):
            yield Text.assemble(name, style="bold")
            for column in self._others:
                cell = column.cells[index]
                if cell:
                    yield Text.assemble("  ", column.heading, ": " if column.heading else "", cell)


def _spare_width(columns: list[_TableColumn], width: int) -> int:
    return width + _GAP - sum(column.min_width + _GAP for column in columns)


def _column_widths(columns: list[_TableColumn], width: int) -> list[int]:
    """Spare width goes first to the columns that lack least, so that few of them wrap."""
    widths = [column.min_width for column in columns]
    shortfalls = [column.full_width - column.min_width for column in columns]
    spare = _spare_width(columns, width)
    for index in sorted(range(len(columns)), key=lambda index: shortfalls[index]):
        extra = min(max(shortfalls[index], 0), spare)
        widths[index] += extra
        spare -= extra
    return widths


def _grid(columns: list[_TableColumn], console: Console, width: int) -> Table:
    widths = _column_widths(columns, width)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column, room in zip(columns, widths, strict=True):
        heading = _wrapped(column.heading, console, room)
        grid.add_column(heading, justify="left" if column.side == "l" else "right", no_wrap=True)
    for row in zip(*(column.cells for column in columns), strict=True):
        grid.add_row(*(_wrapped(c, console, room) for c, room in zip(row, widths, strict=True)))
    return grid


def _wrapped(cell: Text, console: Console, width: int) -> Text:
    if cell.cell_len <= width:
        return cell
    lines = cell.wrap(console, width)
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def show(grid: Table, *, stderr: bool = False) -> None:
    out = console(stderr=stderr)
    with out.capture() as captured:
        out.print(grid)
    lines = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    print(lines, file=out.file, flush=True)


def show_blocks(blocks: Blocks, *, stderr: bool = False) -> None:
    for block in blocks:
        if isinstance(block, TextTable):
            show(table(block.rows[0], block.rows[1:], block.align), stderr=stderr)
        elif isinstance(block, TextPlot):
            for label, marks in block.lines:
                console(stderr=stderr).print(_text(label) + _text(marks), soft_wrap=True)
        else:
            say(block.text, block.style, stderr=stderr, wrap=block.wrap)


def _text(cell: str | Styled) -> Text:
    cell = Styled(cell) if isinstance(cell, str) else cell
    text = printable(worded(cell.text))
    if not text.isascii() and console().options.ascii_only:
        text = text.translate(_ASCII_BLOCKS)
    return Text(text, cell.style)


def print_json(result: object) -> None:
    """Strict JSON, in which a number that is not finite is null."""
    plain = json.loads(json.dumps(result, default=_to_json), parse_constant=lambda name: None)
    print(json.dumps(plain, indent=2))


def _to_json(value: object) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays, known without importing it.
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")
