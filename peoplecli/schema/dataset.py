"""A whole training table, typed, before any statistic is taken from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.errors import UsageError
from peoplecli.events import Note, Progress
from peoplecli.messages import quoted, suggestion
from peoplecli.schema import kinds
from peoplecli.schema.columns import UNSEEN, Target
from peoplecli.schema.kinds import Declared, TypedColumn
from peoplecli.schema.lookup import Lookup
from peoplecli.schema.target import (
    check_classes,
    find_classes,
    labelled_rows,
    make_target,
    read_labels,
)
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.numbers import settle_marks
from peoplecli.tables.table import Fault, Table


@dataclass(frozen=True, kw_only=True)
class Task:
    """What to learn. With `declared` columns, the target among them, no others are read."""

    target: str
    positive: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    declared: Sequence[Declared] = ()

    def expected_names(self) -> list[str]:
        declared = [name for each in self.declared for name in (each.name, *each.aliases)]
        return declared or [self.target]


@dataclass(frozen=True)
class Dataset:
    """Only the rows that have a label."""

    columns: list[TypedColumn]
    target: Target
    labels: Integers
    missing: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Integers) -> "Dataset":
        columns = [replace(column, values=column.values.gather(rows)) for column in self.columns]
        return replace(self, columns=columns, labels=self.labels[rows])


def read_dataset(table: Table, task: Task, progress: Progress) -> Dataset:
    header = table.header
    declared = {header.require(each.name, each.aliases): each for each in task.declared}
    at_target = header.require(task.target)
    ignored, categorical, numeric = (
        {header.require(name) for name in names}
        for names in (task.ignore, task.categorical, task.numeric)
    )
    if at_target in ignored | numeric or categorical & numeric:
        raise UsageError("The target must stay a class, and a column can have only one kind.")
    unread = (ignored & header.repeated) | (table.unreadable.keys() - {at_target})
    positions = list(declared) or [at for at in header.distinct() if at not in unread]
    categorical |= table.categorical - numeric - declared.keys() - {at_target}
    block = table.read_all(positions, progress)
    for note in table.notes():
        progress(Note(note))
    cells = {at: blanked(block.cells.pop(at), table.options.missing) for at in positions}
    names = {at: declared[at].name if declared else header.names[at] for at in positions}

    name, answers = names[at_target], cells.pop(at_target)
    classes = declared[at_target].levels if declared else None
    classes = classes or tuple(
        find_classes(name, answers, progress, forced=at_target in categorical)
    )
    labels = read_labels(table, name, classes, answers, block.lines)
    rows = labelled_rows(table.name, name, labels, progress)
    check_classes(name, classes, labels[rows], progress)
    if len(rows) < len(labels):
        cells = {at: column.gather(rows) for at, column in cells.items()}

    cells = {at: column for at, column in cells.items() if names[at] or _has_values(column)}
    typing = _Typing(table, block.lines[rows], declared, ignored, categorical, numeric)
    target = make_target(name, classes, task.positive)
    return Dataset(typing.columns(names, cells), target, labels[rows], list(table.options.missing))


def _has_values(cells: pl.Series) -> bool:
    return bool(as_text(cells).str.contains(r"\S").any())


@dataclass(frozen=True)
class _Typing:
    table: Table
    lines: Integers
    declared: dict[int, Declared]
    ignored: set[int]
    categorical: set[int]
    numeric: set[int]

    def columns(self, names: dict[int, str], cells: dict[int, pl.Series]) -> list[TypedColumn]:
        marks = settle_marks(
            {at: column for at, column in cells.items() if self._is_number(at, column)},
            self.table.options.decimal,
            points_may_group=self.table.points_may_group,
        )
        unnamed = [at for at in cells if not names[at]]
        # Each column's text is let go as soon as it is typed.
        columns = {at: self._typed(at, names[at], cells.pop(at), marks) for at in list(cells)}
        for at in unnamed if len(unnamed) > 1 else ():
            columns[at] = replace(columns[at], unusable="one of several columns with no name")
        return list(columns.values())

    def _is_number(self, at: int, cells: pl.Series) -> bool:
        if at in self.ignored or at in self.categorical:
            return False
        if at in self.declared:
            return self.declared[at].levels is None
        return at in self.numeric or kinds.looks_numeric(cells)

    def _typed(
        self, at: int, name: str, cells: pl.Series, marks: dict[int, str | None]
    ) -> TypedColumn:
        declared = self.declared.get(at)
        if at in self.ignored:
            return replace(kinds.text_column(name, cells), unusable="--ignore")
        if at in marks:
            forced = declared is not None or at in self.numeric
            column = kinds.number_column(
                self.table, name, cells, self.lines, marks[at], forced=forced
            )
            return replace(column, declared=declared)
        if declared and declared.levels:
            self._check_levels(declared, declared.levels, cells)
            return replace(kinds.text_column(name, cells, forced=True), declared=declared)
        if at in self.categorical:
            return kinds.text_column(name, cells, forced=True)
        dates = kinds.date_column(self.table, name, cells, self.lines)
        return dates or kinds.text_column(name, cells)

    def _check_levels(self, declared: Declared, levels: Sequence[str], cells: pl.Series) -> None:
        known = Lookup(dict.fromkeys([*levels, *dict(declared.spellings)], 1))
        for row in np.flatnonzero(known(cells) == UNSEEN)[:1].tolist():
            value = as_text(cells)[row]
            cause = f"cannot be {quoted(value)}. {suggestion(value, levels)}"
            raise self.table.error(Fault(int(self.lines[row]), declared.name, cause))
