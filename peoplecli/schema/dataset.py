"""A whole training table in memory, typed, before any statistic is taken from it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress, silent
from peoplecli.messages import counted, quoted
from peoplecli.schema import target as targets
from peoplecli.schema.infer import ColumnTyper
from peoplecli.schema.kinds import RawColumn
from peoplecli.schema.roles import find_roles
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.faults import (
    BadCells,
    Fault,
    Places,
    Reject,
    faults_of,
    refuse_bad_cells,
    skip_bad_rows,
)
from peoplecli.tables.frames import FrameTable
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Block, Table
from peoplecli.tasks import Regression, Target


@dataclass(frozen=True)
class Dataset:
    """The rows to learn from and test on.

    `groups` or `times` are there if the rows are split by them. `lines` has each row's line in
    its source, and `skipped` the lines of the bad rows that were left out.
    """

    columns: list[RawColumn]
    target: Target
    targets: Array
    weights: Floats | None = None
    groups: Integers | None = None
    times: Floats | None = None
    missing: tuple[str, ...] = ()
    lines: Integers | None = None
    places: Places = field(default_factory=Places)
    skipped: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Integers) -> "Dataset":
        arrays: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, columns=[column.take(rows) for column in self.columns], **arrays)

    @property
    def exposures(self) -> Floats | None:
        return next((c.values.to_numpy() for c in self.columns if "exposure" in c.roles), None)

    def place(self, row: int) -> str:
        """Where a row came from, as in `sales.csv, line 42`."""
        return self.places.describe(self._line(row))

    def error(self, row: int, column: str, cause: str) -> DataError:
        """The error for one cell. `cause` follows the column's name, as in `holds -1.`"""
        return self.places.error(Fault(self._line(row), column, cause))

    def _line(self, row: int) -> int:
        return row + 1 if self.lines is None else int(self.lines[row])


def read_cells(
    table: Table, config: Config, progress: Progress, sample: Sample | None = None
) -> Block:
    """Every cell that training may look at. A misspelt column is found before any is read."""
    table.header.require(config.target)
    return _read_cells(table, config, progress, sample, strict=config.on_error == "stop")


def make_dataset(
    table: Table, block: Block, config: Config, progress: Progress, reject: Reject | None = None
) -> Dataset:
    """Types the cells, and stops at bad rows or skips them. `reject` receives those skipped."""
    dataset, bad = _typed(table, block, config, progress)
    refuse_bad_cells(dataset.places, [each for each in bad if each.in_doubt])
    if config.on_error == "stop":
        refuse_bad_cells(dataset.places, bad)
    skipped = skip_bad_rows(dataset.places, [*block.faults, *faults_of(bad)], progress, reject)
    if len(skipped):
        assert dataset.lines is not None
        dataset = dataset.take(np.flatnonzero(~np.isin(dataset.lines, skipped)))
        if not len(dataset):
            raise DataError(f"{table.name}: every row is bad, so none is left to train on.")
    target, weights = dataset.target, dataset.weights
    if not isinstance(target, Regression):
        targets.check_classes(target, dataset.targets, progress)
    if weights is not None:
        weights = targets.scaled_weights(table.name, config.weight or "", weights)
    return replace(dataset, weights=weights, skipped=tuple(skipped.tolist()))


def read_features(table: Table, config: Config) -> list[RawColumn]:
    """Every column of a table whose target is held elsewhere."""
    config = replace(config, target="\0")  # A feature may share the target's name.
    block = _read_cells(table, config, silent, None, strict=True)
    columns = ColumnTyper(table, block, config).features(None)
    refuse_bad_cells(table.places, [each for column in columns for each in column.bad])
    return columns


def survey(
    table: Table, config: Config, progress: Progress, sample: Sample | None = None
) -> tuple[list[RawColumn], Block]:
    """Types every column as training would, but raises for no bad row and leaves none out.

    The target, if the table has a usable one, comes last. The block has the rows' lines, and a
    fault for each row of the wrong shape.
    """
    block = _read_cells(table, config, progress, sample, strict=False)
    typer, at = ColumnTyper(table, block, config), table.header.find(config.target)
    try:
        answers = [] if at is None else [typer.target(at, progress)[1]]
    except DataError as error:
        progress(Note(error.message, warning=True))
        answers, at = [], None
    return [*typer.features(at), *answers], Block({}, block.lines, block.faults)


def _read_cells(
    table: Table, config: Config, progress: Progress, sample: Sample | None, *, strict: bool
) -> Block:
    roles = find_roles(table, config)
    ignored = {at for at, own in roles.items() if own == {"ignore"}}
    # An ignored column is read, to say how full it is, only where reading it cannot fail.
    safe = isinstance(table, DelimitedTable | FrameTable)
    skipped = table.unreadable.keys() | (ignored & table.header.repeated if safe else ignored)
    positions = {at for at in table.header.distinct() if at not in skipped}
    positions |= {member for at in positions - roles.keys() for member in table.members.get(at, ())}
    needed = {*roles.keys() - ignored, table.header.find(config.target)}
    positions |= {at for at in needed if at is not None}
    source = sample.of(table, progress) if sample else table
    block = source.read_all(sorted(positions), progress, strict=strict)
    for note in table.notes():
        progress(Note(note))
    return block


def _typed(
    table: Table, block: Block, config: Config, progress: Progress
) -> tuple[Dataset, list[BadCells]]:
    """The rows that have a target and an exposure, and the bad cells among them."""
    find, typer = table.header.require, ColumnTyper(table, block, config)
    target, answers = typer.target(find(config.target), progress)
    exposures = None if config.exposure is None else typer.numbers(find(config.exposure))
    rows, bad = _usable_rows(table, target, answers, exposures, typer.lines, progress)
    typer.keep(rows)
    lines, cells = typer.lines, answers.values.gather(rows)
    if isinstance(target, Regression):
        encoded: Array = cells.to_numpy()
        target = target.with_objective(targets.choose_loss(config, encoded), config.quantile)
        bad += target.out_of_range(encoded, lines)
    else:
        encoded = target.encode(table, cells, lines)
    if exposures:
        bad += targets.negative_exposures(exposures.name, exposures.values.to_numpy()[rows], lines)
    weights = groups = times = None
    if config.weight is not None:
        column = typer.numbers(find(config.weight))
        weights, read = column.values.to_numpy(), ~column.is_bad(lines)
        bad += [*column.bad, *targets.bad_weights(column.name, weights[read], lines[read])]
    if config.split_group is not None:
        groups = targets.group_codes(typer.cells(find(config.split_group)))
    if config.split_time is not None:
        column = typer.times(find(config.split_time))
        times, bad = _times(column, lines, progress), [*bad, *column.bad]
    columns = typer.features(find(config.target))
    for warning in filter(None, (column.warning for column in (answers, *columns))):
        progress(Note(warning, warning=True))
    bad += [each for c in columns if "split_time" not in c.roles for each in c.bad]
    missing, places = tuple(table.options.missing), table.places
    return Dataset(columns, target, encoded, weights, groups, times, missing, lines, places), bad


def _usable_rows(
    table: Table,
    target: Target,
    answers: RawColumn,
    exposures: RawColumn | None,
    lines: Integers,
    progress: Progress,
) -> tuple[Integers, list[BadCells]]:
    """The rows with a target and an exposure, read or not, and the target's unread cells."""
    unlabelled = target.is_missing(answers.values) & ~answers.is_bad(lines)
    exposure = None
    if exposures:
        none = targets.lacks_exposure(exposures.values.to_numpy()) & ~exposures.is_bad(lines)
        exposure = exposures.name, none
    rows = targets.labelled_rows(table.name, target.name, unlabelled, progress, exposure)
    return rows, [kept for each in answers.bad for kept in each.among(lines[rows])]


def _times(column: RawColumn, lines: Integers, progress: Progress) -> Floats:
    times = column.values.to_numpy()
    if undated := int((np.isnan(times) & ~column.is_bad(lines)).sum()):
        where = f"{quoted(column.name)} is empty in {counted(undated, 'row')}"
        progress(Note(f"{where}, taken to be the earliest.", warning=True))
    return np.where(np.isnan(times), -np.inf, times)
