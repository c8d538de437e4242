"""Inspects a table: reads it as a training would, and runs every check."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.errors import DataError
from peoplecli.events import Advance, ColumnSummary, Note, Progress
from peoplecli.inspection.bad_cells import find_bad_cells, find_ragged_rows
from peoplecli.inspection.checks import run_checks
from peoplecli.inspection.findings import Inspection
from peoplecli.inspection.profile import Categories, Numbers, Profile
from peoplecli.schema.cells import RawColumn, load_cells
from peoplecli.schema.dataset import NO_TARGET
from peoplecli.schema.infer import SchemaInference
from peoplecli.schema.schema import Feature, LeftOut, fit_column
from peoplecli.tables.faults import Fault, Places
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Block, Piece, StandIn, Table, ready
from peoplecli.tables.values import ValueReader


def inspect_table(
    table: Table,
    target: str | None,
    sample: Sample,
    reopen: Callable[[], AbstractContextManager[Table]],
    progress: Progress,
) -> Inspection:
    """Check the `sample`. If that is not every row, the table is reopened for its bad cells."""
    target = NO_TARGET if target is None else table.header.names[table.header.require(target)]
    columns, block = survey(table, Config(target=target), progress, sample)
    lines = block.lines
    places = table.places
    positions = {name: position for position, name in enumerate(table.header.names)}
    columns.sort(key=lambda column: positions[column.name])
    for column in columns:
        if column.warning:
            progress(Note(column.warning, warning=True))

    with_bad_cells = columns
    if sample.is_partial:
        progress(Note("Bad cells are sought in every row, and other findings in the sample."))
        with reopen() as whole_table:
            with_bad_cells = _with_every_bad_cell(columns, whole_table, progress)
    findings = list(find_ragged_rows(block.faults, places))
    for column in with_bad_cells:
        findings += find_bad_cells(column, lines, places)

    fitted = _fit_columns(columns, target, len(lines), table.options.missing)
    findings += run_checks(_profile(columns, fitted, target, lines, places))
    return Inspection(
        rows=sample.n_read,
        sample=sample.n_kept if sample.is_partial else None,
        columns=list(map(_summary, columns, fitted)),
        findings=findings,
    )


def survey(
    table: Table, config: Config, progress: Progress, sample: Sample | None = None
) -> tuple[list[RawColumn], Block]:
    """Infer and read every column as training would, but keep every row and raise for none.

    The target, if the table has a usable one, comes last. The block has the rows' lines, and a
    fault for each row of the wrong shape.
    """
    cells = load_cells(table, config, progress, sample, strict=False)
    inference = SchemaInference(cells, config)
    target_position = table.header.find(config.target)
    target_columns = []
    if target_position is not None:
        try:
            _, target_column = inference.target(target_position, progress)
            target_columns.append(target_column)
        except DataError as error:
            progress(Note(error.message, warning=True))
            target_position = None
    columns = cells.read([*inference.columns(target_position), *target_columns])
    return columns, Block({}, cells.lines, cells.block.faults)


def _with_every_bad_cell(
    columns: Sequence[RawColumn], table: Table, progress: Progress
) -> list[RawColumn]:
    """The sample's columns, with the cells of the whole table that their notations cannot read."""
    notations = {
        table.header.names.index(column.name): column.notation
        for column in columns
        if column.is_parsed
    }
    parts_by_cause: dict[tuple[str | None, bool], list[Fault]] = defaultdict(list)

    def collect(block: Block, bad_cells: list[Fault]) -> list[Fault]:
        for bad in bad_cells:
            parts_by_cause[bad.column, bad.in_doubt].append(bad)
        return []

    if notations:
        for piece in ValueReader(table, known=notations, review=collect).pieces():
            piece()
            progress(Advance("Checking every row", table.share_read() or 0, 1))

    bad_by_column = defaultdict(list)
    for (name, _), parts in parts_by_cause.items():
        lines = np.concatenate([part.lines for part in parts])
        cells = pl.concat([part.cells for part in parts])
        bad_by_column[name].append(replace(parts[0], lines=lines, cells=cells))
    return [replace(column, bad=bad_by_column[column.name]) for column in columns]


def _fit_columns(
    columns: list[RawColumn], target: str, n_rows: int, missing: Sequence[str]
) -> list[Feature | LeftOut]:
    # A target is never left out as an identifier.
    columns = [
        replace(column, forced=True) if column.name == target else column for column in columns
    ]
    fit = partial(fit_column, rows=np.arange(n_rows), missing=missing)
    with ThreadPoolExecutor(allowed_cores()) as pool:
        return list(pool.map(fit, columns))


def _profile(
    columns: list[RawColumn],
    fitted: list[Feature | LeftOut],
    target_name: str,
    lines: Integers,
    places: Places,
) -> Profile:
    target = next((_as_target(column) for column in columns if column.name == target_name), None)
    if target is not None:
        columns = [column for column in columns if column.name != target_name]
    features = [column for column in fitted if not isinstance(column, LeftOut)]
    return Profile.of(
        columns, features, target, len(lines), lambda row: places.describe(int(lines[row]))
    )


def _as_target(column: RawColumn) -> Numbers | Categories | None:
    """The column as the checks take a target, or None if it cannot be one."""
    if column.kind == "number":
        return Numbers(column.name, column.values.to_numpy())
    return Categories.of(column.name, column.values) if column.kind == "category" else None


def _summary(column: RawColumn, fitted: Feature | LeftOut) -> ColumnSummary:
    missing = fitted.missing
    if missing and column.bad:  # A bad cell has no value either, but it is not empty.
        n_rows = len(column.values)
        n_bad = sum(len(bad.lines) for bad in column.bad)
        missing = (round(missing * n_rows) - n_bad) / n_rows
    if isinstance(fitted, LeftOut):
        return ColumnSummary(column.name, "left out", missing, fitted.detail)
    return ColumnSummary(column.name, fitted.kind, missing, fitted.describe())


class Spool(StandIn):
    """The blocks of a pipe, kept in a folder so that they can be read again."""

    def __init__(self, table: Table, folder: Path) -> None:
        super().__init__(table)
        self._folder = folder
        self._files: list[Path] = []

    def add(self, block: Block) -> None:
        frame = pl.DataFrame(
            {"lines": block.lines}
            | {f"cells{position}": cells for position, cells in block.cells.items()}
            | {f"floats{position}": floats for position, floats in block.floats.items()}
        )
        file = self._folder / f"{len(self._files)}.arrow"
        frame.write_ipc(file, compression="lz4")
        self._files.append(file)

    def _cut(self, columns: Sequence[int]) -> Iterator[Piece]:
        for file in self._files:
            frame = pl.read_ipc(file.read_bytes())
            cells = {position: frame[f"cells{position}"] for position in columns}
            floats = {
                position: frame[f"floats{position}"].to_numpy()
                for position in columns
                if f"floats{position}" in frame
            }
            yield ready(Block(cells, frame["lines"].to_numpy(), [], floats))
