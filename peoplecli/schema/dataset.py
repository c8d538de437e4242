"""A whole training table in memory, typed, before any statistic is taken from it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Array, Floats, Integers
from peoplecli.config import Config, Declared
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Note, Progress, silent
from peoplecli.messages import counted, quoted, suggestion
from peoplecli.schema import inference
from peoplecli.schema import target as targets
from peoplecli.schema.inference import RawColumn
from peoplecli.tables.categories import UNSEEN, Lookup
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.delimited import DelimitedTable
from peoplecli.tables.frames import FrameTable
from peoplecli.tables.numbers import settle_marks
from peoplecli.tables.table import Block, Fault, Table
from peoplecli.tasks import Regression, Target

# Why a column is left out when that is what the user asked for.
IGNORED, WEIGHT, GROUP = "--ignore", "the weight", "the group that splits the rows"
_KINDS = {"--text", "--categorical", "--numeric"}
_TASK_ADVICE = " If its values are classes, give --task classification."


@dataclass(frozen=True)
class Dataset:
    """The rows that have a target. `groups` or `times` are there if the rows are split by them."""

    columns: list[RawColumn]
    target: Target
    targets: Array
    weights: Floats | None = None
    groups: Integers | None = None
    times: Floats | None = None
    missing: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Integers) -> "Dataset":
        arrays: dict[str, Any] = {
            k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, columns=[column.take(rows) for column in self.columns], **arrays)


def read_cells(table: Table, config: Config, progress: Progress) -> Block:
    """Every cell that training may look at. A misspelt column is found before any is read."""
    _check_target(table, config)
    ignored = set(map(table.header.require, config.ignore))
    # An ignored column is read, to say how full it is, only where reading it cannot fail.
    safe = isinstance(table, DelimitedTable | FrameTable)
    skipped = table.unreadable.keys() | (ignored & table.header.repeated if safe else ignored)
    needed = set(map(table.header.require, _needed(config)))
    positions = [at for at in table.header.distinct() if at not in skipped]
    block = table.read_all(sorted({*positions, *needed}), progress)
    for note in table.notes():
        progress(Note(note))
    return block


def make_dataset(table: Table, block: Block, config: Config, progress: Progress) -> Dataset:
    """Types the cells, letting each column's text go as soon as it is done."""
    header, typer = table.header, _ColumnTyper(table, block, config)
    target, answers = typer.target(header.require(config.target), progress)
    rows = targets.labelled_rows(table.name, target, answers, progress)
    lines = block.lines[rows]
    encoded: Array = target.encode(table, answers.gather(rows), lines)
    if not isinstance(target, Regression):
        targets.check_classes(target, encoded, progress)
    typer.keep(rows)
    weights = groups = times = None
    if config.weight is not None:
        numbers = typer.numbers(header.require(config.weight)).values.to_numpy()
        weights = targets.check_weights(table, config.weight, numbers, lines)
    if config.split_group is not None:
        groups = targets.group_codes(typer.cells(header.require(config.split_group)))
    if config.split_time is not None:
        times = typer.times(header.require(config.split_time), progress)
    missing = tuple(table.options.missing)
    return Dataset(
        typer.features(header.require(config.target)),
        target,
        encoded,
        weights,
        groups,
        times,
        missing,
    )


def read_features(table: Table, config: Config) -> list[RawColumn]:
    """Every column of a table whose target is held elsewhere."""
    block = table.read_all(
        [at for at in table.header.distinct() if at not in table.unreadable], silent
    )
    return _ColumnTyper(table, block, config).features(None)


def _needed(config: Config) -> list[str]:
    single = (config.target, config.weight, config.split_group, config.split_time)
    lists = (*config.categorical, *config.numeric, *config.text)
    return [name for name in (*single, *lists) if name is not None]


def _roles(table: Table, config: Config) -> dict[int, str]:
    """The flag that settles each column that one names."""
    flags = {
        "--text": config.text,
        "--categorical": config.categorical,
        "--numeric": config.numeric,
        IGNORED: config.ignore,
        "--split-group": [config.split_group],
        "--weight": [config.weight],
    }
    roles: dict[int, str] = {}
    for flag, names in flags.items():
        for name in (name for name in names if name is not None):
            at = table.header.require(name)
            rivals = {flag, roles.get(at, flag)}
            if len(rivals) > 1 and (rivals <= _KINDS or rivals == {"--weight", "--split-group"}):
                raise UsageError(
                    f"A column has one use, but {roles[at]} and {flag} both name {quoted(name)}."
                )
            roles[at] = flag
    return roles


def _check_target(table: Table, config: Config) -> None:
    at = table.header.require(config.target)
    flag = _roles(table, config).get(at)
    if config.split_time is not None and table.header.require(config.split_time) == at:
        flag = "--split-time"
    if flag not in (None, "--categorical", "--numeric"):
        raise UsageError(f"{quoted(config.target)} is the target, so {flag} cannot name it.")


class _ColumnTyper:
    """Gives each column of a block its kind, under the flags and one choice of decimal marks."""

    def __init__(self, table: Table, block: Block, config: Config) -> None:
        self._table, self._config = table, config
        self._cells, self._lines = block.cells, block.lines
        self._roles = dict.fromkeys(table.categorical, "declared") | _roles(table, config)
        self._at_time: int | None = None
        self._declared = {
            table.header.require(each.name, each.aliases): each
            for each in (config.article.columns if config.article else ())
        }
        numeric = {
            at: self.cells(at)
            for at in self._cells
            if self._roles.get(at) in ("--numeric", "--weight")
            or (at not in self._roles and inference.looks_numeric(self.cells(at)))
        }
        self._marks = settle_marks(
            numeric, table.options.decimal, points_may_group=table.points_may_group
        )

    def keep(self, rows: Integers) -> None:
        if len(rows) < len(self._lines):
            self._lines = self._lines[rows]
            self._cells.update((at, cells.gather(rows)) for at, cells in list(self._cells.items()))

    def cells(self, at: int) -> pl.Series:
        return blanked(self._cells[at], self._table.options.missing)

    def numbers(self, at: int, advice: str = "") -> RawColumn:
        name, cells = self._name(at), self.cells(at)
        return inference.number_column(
            self._table, name, cells, self._lines, self._mark(at), advice
        )

    def target(self, at: int, progress: Progress) -> tuple[Target, pl.Series]:
        """The target, and its cells: as they are for classes, and as floats for a regression."""
        config = self._config
        name, cells, role = self._name(at), self.cells(at), self._roles.get(at)
        implied = {"--numeric": "regression", "--categorical": "classification"}.get(role or "")
        if implied and config.task not in (None, implied):
            raise UsageError(f"{role} names the target, which --task {config.task} contradicts.")
        task = config.task or implied or ("classification" if role == "declared" else None)
        classes = None
        if task != "regression":
            classes = list(self._declared[at].levels or ()) if at in self._declared else None
            classes = classes or targets.infer_classes(name, cells, progress, forced=bool(task))
        if classes is None:
            may_be_classes = not task and cells.n_unique() <= min(len(cells) / 5, limits.CLASSES)
            column = self.numbers(at, _TASK_ADVICE * may_be_classes)
            regression = Regression(name, decimal_comma=column.decimal_comma)
            return regression.with_positive(config.positive), column.values
        typed = isinstance(self._table, FrameTable) and at not in self._table.categorical
        found = targets.make_classification(name, classes, cells, from_frame=typed)
        return found.with_positive(config.positive), cells

    def times(self, at: int, progress: Progress) -> Floats:
        name, column = self._name(at), self._inferred(at)
        if column.unusable or column.present().is_empty():
            holds = column.unusable or "nothing"
            raise DataError(
                f"--split-time needs dates or numbers, and {quoted(name)} holds {holds}."
            )
        if column.kind == "string":  # Months as 01 to 12 are codes, but in order all the same.
            column = self.numbers(at, " --split-time needs dates or numbers.")
        self._at_time = at
        times = column.values.to_numpy()
        if undated := int(np.isnan(times).sum()):
            text = (
                f"{quoted(name)} is empty in {counted(undated, 'row')}, taken to be the earliest."
            )
            progress(Note(text, warning=True))
        return np.where(np.isnan(times), -np.inf, times)

    def features(self, at_target: int | None) -> list[RawColumn]:
        positions = dict.fromkeys([*self._declared, *self._table.header.distinct()])
        columns = [self._feature(at) for at in positions if at != at_target]
        columns = [column for column in columns if column.name or len(column.present())]
        if sum(not column.name for column in columns) > 1:
            reason = "one of several columns with no name"
            columns = [c if c.name else replace(c, unusable=reason) for c in columns]
        return columns

    def _name(self, at: int) -> str:
        return self._declared[at].name if at in self._declared else self._table.header.names[at]

    def _mark(self, at: int) -> str | None:
        return self._marks.get(at, self._table.options.decimal)

    def _inferred(self, at: int) -> RawColumn:
        name, settings = self._name(at), (self._mark(at), self._table.options.date_order)
        return inference.infer_column(self._table, name, self.cells(at), self._lines, *settings)

    def _feature(self, at: int) -> RawColumn:
        name, role = self._name(at), self._roles.get(at, "")
        unusable = {IGNORED: IGNORED, "--weight": WEIGHT, "--split-group": GROUP}.get(role)
        if at not in self._cells:
            unread = pl.repeat(None, len(self._lines), eager=True)
            return RawColumn(
                name, "string", unread, unusable=unusable or self._table.unreadable[at]
            )
        if self._declared and at not in self._declared:
            unusable = unusable or "not a column of the built-in task"
        cells = self.cells(at)
        column = inference.string_column(name, cells, unusable) if unusable else self._typed(at)
        column, raw = replace(column, is_time=at == self._at_time), self._cells.pop(at)
        if self._table.options.missing and not column.values.dtype.is_float():
            blanks = as_text(raw).filter(cells.is_null()).drop_nulls().unique().sort()
            column = replace(column, blanks=tuple(blanks))
        return column

    def _typed(self, at: int) -> RawColumn:
        name, cells = self._name(at), self.cells(at)
        role, declared = self._roles.get(at), self._declared.get(at)
        if declared and declared.levels:
            self._check_levels(declared, cells)
        elif role == "--text":
            return replace(inference.string_column(name, cells), kind="text", forced=True)
        elif role == "--numeric" or (declared and not role):
            return replace(self.numbers(at), declared=declared)
        elif not role:
            return self._inferred(at)
        strings = inference.string_column(name, cells)
        return replace(strings, kind="category", forced=True, declared=declared)

    def _check_levels(self, declared: Declared, cells: pl.Series) -> None:
        for row in unknown_levels(declared, cells)[:1].tolist():
            value = as_text(cells)[row]
            cause = f"cannot be {quoted(value)}. {suggestion(value, declared.levels or ())}"
            raise self._table.error(Fault(int(self._lines[row]), declared.name, cause))


def unknown_levels(declared: Declared, cells: pl.Series) -> Integers:
    """The rows that hold none of a declared column's levels."""
    known = Lookup(dict.fromkeys([*(declared.levels or ()), *dict(declared.spellings)], 1))
    return np.flatnonzero(known(cells) == UNSEEN)
