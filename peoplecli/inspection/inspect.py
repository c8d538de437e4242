"""Inspects a table: types it as a training would, and runs every check."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from peoplecli.config import Config
from peoplecli.cores import allowed_cores
from peoplecli.events import ColumnSummary, Note, Progress
from peoplecli.inspection.bad_cells import find_bad_cells, find_ragged_rows
from peoplecli.inspection.checks import run_checks
from peoplecli.inspection.every_row import with_every_bad_cell
from peoplecli.inspection.findings import Inspection
from peoplecli.inspection.profile import Categories, Numbers, Profile
from peoplecli.schema.dataset import survey
from peoplecli.schema.kinds import RawColumn
from peoplecli.schema.schema import Feature, LeftOut, fit_column
from peoplecli.tables.sampling import Sample
from peoplecli.tables.table import Table

# No column has this name.
_NO_TARGET = "\0"


def inspect_table(
    table: Table,
    target: str | None,
    sample: Sample,
    reopen: Callable[[], AbstractContextManager[Table]],
    progress: Progress,
) -> Inspection:
    """Checks the `sample`. If that is not every row, the table is reopened for its bad cells."""
    name = _NO_TARGET if target is None else table.header.names[table.header.require(target)]
    columns, block = survey(table, Config(target=name), progress, sample)
    lines, places = block.lines, table.places
    positions = {name: at for at, name in enumerate(table.header.names)}
    columns.sort(key=lambda column: positions[column.name])

    for warning in filter(None, (column.warning for column in columns)):
        progress(Note(warning, warning=True))
    checked = columns
    if sample.is_partial:
        progress(Note("Bad cells are sought in every row, and other findings in the sample."))
        with reopen() as again:
            checked = with_every_bad_cell(columns, again, progress)
    findings = list(find_ragged_rows(block.faults, places))
    findings += [each for column in checked for each in find_bad_cells(column, lines, places)]
    # A target is never left out as an identifier.
    typed = [replace(c, forced=True) if c.name == name else c for c in columns]
    fit = partial(fit_column, rows=np.arange(len(lines)), missing=table.options.missing)
    with ThreadPoolExecutor(allowed_cores()) as pool:
        fitted = list(pool.map(fit, typed))
    answers = next((_as_target(column) for column in columns if column.name == name), None)
    profile = Profile.of(
        [column for column in columns if not answers or column.name != name],
        [each for each in fitted if not isinstance(each, LeftOut)],
        answers,
        len(lines),
        lambda row: places.describe(int(lines[row])),
    )
    return Inspection(
        rows=sample.n_read,
        sample=sample.n_kept if sample.is_partial else None,
        columns=list(map(_summary, columns, fitted)),
        findings=findings + run_checks(profile),
    )


def _as_target(column: RawColumn) -> Numbers | Categories | None:
    """None for a column that could not be typed as a target."""
    if column.kind == "number":
        return Numbers(column.name, column.values.to_numpy())
    return Categories.of(column.name, column.values) if column.kind == "category" else None


def _summary(column: RawColumn, fitted: Feature | LeftOut) -> ColumnSummary:
    missing = fitted.missing
    if missing and column.bad:  # A bad cell has no value either, but it is not empty.
        n_rows = len(column.values)
        missing = (round(missing * n_rows) - sum(len(bad.lines) for bad in column.bad)) / n_rows
    if isinstance(fitted, LeftOut):
        return ColumnSummary(column.name, "left out", missing, fitted.reason)
    return ColumnSummary(column.name, fitted.kind, missing, fitted.describe())
