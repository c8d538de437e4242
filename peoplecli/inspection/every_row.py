"""A second pass over a table that was sampled, which finds the bad cells of all its rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.events import Advance, Progress
from peoplecli.schema.kinds import RawColumn
from peoplecli.tables.faults import BadCells
from peoplecli.tables.sampling import StandIn
from peoplecli.tables.table import Block, Piece, Table, ready
from peoplecli.tables.values import Known, ValueReader


def with_every_bad_cell(
    columns: Sequence[RawColumn], table: Table, progress: Progress
) -> list[RawColumn]:
    """The columns as the sample typed them, with the cells of the whole table that do not fit."""
    typed = {table.header.names.index(c.name): c for c in columns if c.kind in ("number", "date")}
    found: dict[tuple[str, bool], list[BadCells]] = defaultdict(list)

    def collect(block: Block, bad: list[BadCells]) -> list[BadCells]:
        for each in bad:
            found[each.column, each.in_doubt].append(each)
        return []

    reader = ValueReader(
        table,
        numbers=[at for at, column in typed.items() if column.kind == "number"],
        dates=[at for at, column in typed.items() if column.kind == "date"],
        known={at: _known(column) for at, column in typed.items()},
        review=collect,
    )
    for piece in reader.pieces() if typed else ():
        piece()
        progress(Advance("Checking every row", table.share_read() or 0, 1))
    joined = [_joined(parts) for parts in found.values()]
    return [replace(c, bad=[each for each in joined if each.column == c.name]) for c in columns]


def _known(column: RawColumn) -> Known:
    return Known(
        column.mark, column.unit, ranks=column.order, order=column.date_order, part=column.year_part
    )


def _joined(parts: Sequence[BadCells]) -> BadCells:
    lines = np.concatenate([each.lines for each in parts])
    return replace(parts[0], lines=lines, cells=pl.concat([each.cells for each in parts]))


class Spool(StandIn):
    """The blocks of a pipe, kept in a folder so that they can be read again."""

    def __init__(self, table: Table, folder: Path) -> None:
        super().__init__(table)
        self._folder = folder
        self._files: list[Path] = []

    def add(self, block: Block) -> None:
        frame = pl.DataFrame(
            {"lines": block.lines}
            | {f"cells{at}": cells for at, cells in block.cells.items()}
            | {f"floats{at}": floats for at, floats in block.floats.items()}
        )
        self._files.append(self._folder / f"{len(self._files)}.arrow")
        frame.write_ipc(self._files[-1], compression="lz4")

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        for file in self._files:
            frame = pl.read_ipc(file.read_bytes())
            cells = {at: frame[f"cells{at}"] for at in columns}
            floats = {
                at: frame[f"floats{at}"].to_numpy() for at in columns if f"floats{at}" in frame
            }
            yield ready(Block(cells, frame["lines"].to_numpy(), [], floats))
