"""Consoles and tables in which users' text stays text: no markup, no control characters."""

import dataclasses
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from peoplecli.events import ColumnSummary
from peoplecli.messages import printable

_LOG_WIDTH = 160
_BAR_WIDTH = 30
_UNWRAPPED_NAME = 24


def console(*, stderr: bool = False) -> Console:
    plain = not (sys.stderr if stderr else sys.stdout).isatty()
    width = _LOG_WIDTH if plain else None
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str, style: str = "", *, stderr: bool = False) -> None:
    """One line, never wrapped by us, so that it can be copied or searched for."""
    console(stderr=stderr).print(Text(printable(text), style), soft_wrap=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], align: str) -> Table:
    """`align` has `l` or `r` for each column; its last letter serves any further ones."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, side in zip(headings, align.ljust(len(headings), align[-1]), strict=False):
        grid.add_column(_text(heading), justify="left" if side == "l" else "right", overflow="fold")
    cells = [[_text(cell) for cell in row] for row in rows]
    for row in cells:
        grid.add_row(*row)
    # On a narrow screen, the figures wrap before the names do.
    grid.columns[0].no_wrap = all(len(row[0]) <= _UNWRAPPED_NAME for row in cells)
    return grid


def show(grid: Table, *, stderr: bool = False) -> None:
    out = console(stderr=stderr)
    with out.capture() as captured:
        out.print(grid)
    lines = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    print(lines, file=out.file, flush=True)


def _text(cell: str | Text) -> Text:
    return cell if isinstance(cell, Text) else Text(printable(cell))


def columns_table(columns: Sequence[ColumnSummary]) -> Table:
    rows = (
        [
            Text(printable(cell), "dim" if column.kind == "left out" else "")
            for cell in (
                column.name or "(no name)",
                column.kind,
                f"{column.missing:.1%}",
                column.detail,
            )
        ]
        for column in columns
    )
    return table(["column", "kind", "missing", "values, or why it is left out"], rows, "llrl")


def bar(share: float, style: str, width: int = _BAR_WIDTH) -> Text:
    block = "#" if console().options.ascii_only else "\u2588"
    return Text(block * round(share * width), style)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False, default=_plain))


def _plain(value: object) -> object:
    if isinstance(value, Path):
        return str(value)
    if dataclasses.is_dataclass(value):
        return vars(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")
