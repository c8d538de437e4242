"""A whole training table as arrays, read through a schema and before any statistic is fitted."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config, OnError
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress, silent
from peoplecli.forecasting.calendar import Frequency
from peoplecli.messages import counted, quoted
from peoplecli.schema.cells import RawColumn, TableCells, load_cells
from peoplecli.schema.contract import TableSchema
from peoplecli.schema.infer import SchemaInference
from peoplecli.schema.series_keys import with_series_apart
from peoplecli.schema.target import (
    bad_weights,
    check_classes,
    group_codes,
    negative_exposures,
    scaled_weights,
)
from peoplecli.tables.faults import (
    Fault,
    Places,
    Reject,
    refuse_bad_cells,
    skip_bad_rows,
)
from peoplecli.tables.table import Table
from peoplecli.tasks import Regression, Target

# A target's name that no column has.
NO_TARGET = "\0"


@dataclass(frozen=True)
class Dataset:
    """The rows to learn from and test on.

    `targets` holds class indices, or floats in the user's units. `groups` or `times` are there if
    the rows are split by them. `missing` has the words that `--missing` named, `lines` each row's
    line in its source, and `skipped` the lines of the bad rows that were left out.
    A table of series has a `frequency`, once `settle_rows` has put it on its grid.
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
    frequency: Frequency | None = None

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Integers) -> "Dataset":
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, columns=[column.take(rows) for column in self.columns], **arrays)

    @property
    def exposures(self) -> Floats | None:
        for column in self.columns:
            if "exposure" in column.roles:
                return column.values.to_numpy()
        return None

    def place(self, row: int) -> str:
        """Where a row came from, as in `sales.csv, line 42`."""
        return self.places.describe(self._line(row))

    def error(self, row: int, column: str, cause: str) -> DataError:
        """The error for one cell. `cause` follows the column's name, as in `holds -1.`"""
        return self.places.error(Fault.at(self._line(row), column, cause))

    def _line(self, row: int) -> int:
        return row + 1 if self.lines is None else int(self.lines[row])


def read_dataset(
    cells: TableCells,
    schema: TableSchema,
    progress: Progress,
    *,
    on_error: OnError = "stop",
    reject: Reject | None = None,
) -> Dataset:
    """Read a table through the schema inferred from it, or through an earlier model's.

    `reject` receives the bad rows that are skipped. A row with an ambiguous cell is never skipped.
    """
    dataset, bad_cells = _read_arrays(cells, schema, progress)
    refuse_bad_cells(dataset.places, [bad for bad in bad_cells if bad.in_doubt])
    for column in dataset.columns:
        # A kept column that is bad in most rows has changed, and skipping would hide that.
        if column.earlier and column.is_bad(cells.lines).mean() > 0.5:
            raise dataset.places.error(column.bad[0])
    if on_error == "stop":
        refuse_bad_cells(dataset.places, bad_cells)

    source = cells.table.name
    faults = [*cells.block.faults, *bad_cells]
    skipped = skip_bad_rows(dataset.places, faults, progress, reject)
    if len(skipped):
        dataset = dataset.take(np.flatnonzero(~np.isin(cells.lines, skipped)))
        if not len(dataset):
            raise DataError(f"{source}: every row is bad, so none is left to train on.")

    if not isinstance(dataset.target, Regression):
        check_classes(dataset.target, dataset.targets, progress)
    weights = dataset.weights
    if schema.weight and weights is not None:
        weights = scaled_weights(source, schema.weight.name, weights)
    return replace(dataset, weights=weights, skipped=tuple(skipped.tolist()))


def read_features(table: Table, config: Config) -> list[RawColumn]:
    """Infer and read every column of a table whose target is held elsewhere."""
    config = replace(config, target=NO_TARGET)  # A feature may share the target's name.
    cells = load_cells(table, config, silent, None, strict=True)
    columns = cells.read(SchemaInference(cells, config).columns(None))
    refuse_bad_cells(table.places, [bad for column in columns for bad in column.bad])
    return columns


def _read_arrays(
    cells: TableCells, schema: TableSchema, progress: Progress
) -> tuple[Dataset, list[Fault]]:
    """The rows that `infer_schema` has left in `cells`, and the bad cells among them."""
    table = cells.table
    target = schema.target
    lines = cells.lines

    labels = cells.read_one(schema.target_column)
    bad_cells = list(labels.bad)
    if isinstance(target, Regression):
        targets: Array = labels.values.to_numpy()
        bad_cells += target.out_of_range(targets, lines)
    else:
        targets = target.encode(table, labels.values, lines)

    weights = groups = times = None
    if schema.exposure:
        exposures = cells.read_one(schema.exposure).values.to_numpy()
        bad_cells += negative_exposures(schema.exposure.name, exposures, lines)
    if schema.weight:
        weight_column = cells.read_one(schema.weight)
        weights = weight_column.values.to_numpy()
        is_read = ~weight_column.is_bad(lines)
        bad_cells += weight_column.bad
        bad_cells += bad_weights(weight_column.name, weights[is_read], lines[is_read])
    if schema.group:
        groups = group_codes(cells.read_one(schema.group).values)
    if schema.time:
        time_column = cells.read_one(schema.time)
        times = _split_times(time_column, lines, progress)
        bad_cells += time_column.bad

    columns = with_series_apart(cells.read(schema.columns))
    for column in (labels, *columns):
        if column.warning:
            progress(Note(column.warning, warning=True))
    bad_cells += [bad for column in columns if not column.is_time for bad in column.bad]
    missing = tuple(table.options.missing)
    dataset = Dataset(
        columns, target, targets, weights, groups, times, missing, lines, table.places
    )
    return dataset, bad_cells


def _split_times(column: RawColumn, lines: Integers, progress: Progress) -> Floats:
    """The times that order the rows, with minus infinity for a row that has none."""
    times = column.values.to_numpy()
    n_empty = int((np.isnan(times) & ~column.is_bad(lines)).sum())
    if n_empty:
        cause = f"{quoted(column.name)} is empty in {counted(n_empty, 'row')}"
        progress(Note(f"{cause}, taken to be the earliest.", warning=True))
    return np.where(np.isnan(times), -np.inf, times)
