"""Gives each column of a training table its kind, under the options that name it."""

from dataclasses import replace

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Integers
from peoplecli.config import Config, Declared, TaskName
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Progress
from peoplecli.forecasting.calendar import fill_their_steps
from peoplecli.messages import option, quoted, suggestion, with_hint
from peoplecli.schema import kinds as inference
from peoplecli.schema import target as targets
from peoplecli.schema.kinds import RawColumn
from peoplecli.schema.notation import Notation, find_unit, settle_notations
from peoplecli.schema.roles import DIRECTIONS, UNUSED, find_roles
from peoplecli.schema.series_keys import with_series_apart
from peoplecli.tables.categories import UNSEEN, Lookup, grouped_spellings, natural_order
from peoplecli.tables.cells import MISSING_WORDS, as_text, blanked, sample_of
from peoplecli.tables.dates import read_dates
from peoplecli.tables.faults import Fault
from peoplecli.tables.frames import FrameTable
from peoplecli.tables.numbers import SECONDS
from peoplecli.tables.table import Block, Table
from peoplecli.tasks import Regression, Target

_NUMERIC = {"numeric", "weight", "exposure"}
_NOT_INFERRED = {"text", "categorical", "series", "ignore", "split_group"}
_MOST_RANKS = 100
_TASK_ADVICE = f"If its values are classes, give {option('task', choice='classification')}."


class ColumnTyper:
    """Types the columns of one block, with one choice of decimal marks.

    A cell that cannot be read is no error yet: its column lists it among the `bad`.
    """

    def __init__(self, table: Table, block: Block, config: Config) -> None:
        self._table, self._config = table, config
        self._cells, self.lines = block.cells, block.lines
        self._roles = find_roles(table, config)
        self._declared = {
            table.header.require(each.name, each.aliases): each
            for each in (config.article.columns if config.article else ())
        }
        found = {at: self._unit(at) for at in self._cells}
        numeric = {at: self.cells(at) for at in self._cells if self._is_numeric(at, found[at])}
        self._notations = found | settle_notations(table, numeric, found)
        self._numeric = set(numeric)

    def keep(self, rows: Integers) -> None:
        if len(rows) < len(self.lines):
            self.lines = self.lines[rows]
            self._cells.update((at, cells.gather(rows)) for at, cells in list(self._cells.items()))

    def cells(self, at: int) -> pl.Series:
        return blanked(self._cells[at], self._table.options.missing)

    def numbers(self, at: int, advice: str = "") -> RawColumn:
        name, cells = self._name(at), self.cells(at)
        return inference.number_column(name, cells, self.lines, self._notation(at), advice)

    def target(self, at: int, progress: Progress) -> tuple[Target, RawColumn]:
        """The target, and its column: of cells for classes, and of floats for a regression."""
        config, name, cells, task = self._config, self._name(at), self.cells(at), self._task(at)
        classes = None
        if task != "regression" and (task or not self._is_series_of_counts(at)):
            classes = list(self._declared[at].levels or ()) if at in self._declared else None
            notation = self._notation(at)
            classes = classes or targets.infer_classes(name, cells, notation, progress, bool(task))
        if classes is None:
            may_be_classes = not task and cells.n_unique() <= min(len(cells) / 5, limits.CLASSES)
            column = self.numbers(at, _TASK_ADVICE * may_be_classes)
            regression = Regression(name, **column.spelling)
            return regression.with_positive(config.positive), column
        typed = isinstance(self._table, FrameTable) and at not in self._table.categorical
        found = targets.make_classification(name, classes, cells, from_frame=typed)
        return found.with_positive(config.positive), RawColumn(name, "category", cells)

    def _is_series_of_counts(self, at: int) -> bool:
        """Whether a target with few enough numbers to be classes has one for each period.

        Beside other columns, ten or fewer are more likely grades, unless they are to be forecast.
        """
        config = self._config
        if config.split_time is None or config.loss == "cross-entropy" or at not in self._numeric:
            return False
        most_classes = 2 if config.ahead or len(self._cells) == 2 else 10
        if not most_classes < self.cells(at).drop_nulls().n_unique() <= limits.CLASSES:
            return False
        column = self.times(self._table.header.require(config.split_time))
        is_calendar = column.kind == "date" or bool(config.ahead)
        return is_calendar and fill_their_steps(column.present().to_numpy(), len(self.lines))

    def times(self, at: int) -> RawColumn:
        """The column that `--split-time` names, to order rows by: in UTC, but for a series."""
        column = self._time_column(at)
        if not any(column.offsets) or self._config.series:
            return column
        instants = read_dates(self.cells(at), column.date_order, in_utc=True)
        return replace(column, values=pl.Series(instants.values))

    def _time_column(self, at: int) -> RawColumn:
        column, needs = self._inferred(at), f"{option('split_time')} needs dates or numbers"
        if column.unusable or column.present().is_empty():
            holds = column.unusable or "nothing"
            raise DataError(f"{needs}, and {quoted(column.name)} holds {holds}.")
        if column.kind == "string" and column.warning:
            raise DataError(f"{needs}. {column.warning}")
        # Months as 01 to 12 are codes, but in order all the same.
        return self.numbers(at, f"{needs}.") if column.kind == "string" else column

    def features(self, at_target: int | None) -> list[RawColumn]:
        """Every column but the target. Each one's text is let go as soon as it is typed."""
        own = (each for at in self._table.header.distinct() for each in self._opened(at))
        positions = dict.fromkeys([*self._declared, *own])
        # A frame's index is read only where it is named, and is a feature only where it must be.
        needed = {"exposure", "series", *DIRECTIONS}
        needed |= {"split_time"} if self._may_be_series(at_target) else set()
        positions |= {at: None for at, roles in self._roles.items() if roles & needed}
        columns = [self._feature(at) for at in positions if at != at_target]
        columns = [column for column in columns if column.name or len(column.present())]
        if sum(not column.name for column in columns) > 1:
            reason = "one of several columns with no name"
            columns = [c if c.name else replace(c, unusable=reason) for c in columns]
        return with_series_apart(columns)

    def _may_be_series(self, at_target: int | None) -> bool:
        """Whether series are named, or else the rows are of numbers, each at its own time."""
        times = (self._cells[at] for at, roles in self._roles.items() if "split_time" in roles)
        is_one = at_target in self._numeric and all(own.is_unique().all() for own in times)
        return bool(self._config.series) or is_one

    def _opened(self, at: int) -> list[int]:
        """A column's members, if it holds only objects and no option names it; or else itself."""
        if at not in self._table.members or at in self._roles or at not in self._cells:
            return [at]
        cells = as_text(self.cells(at))
        only_objects = (cells.str.starts_with("{") | (cells == "")).all()
        return self._table.members[at] if only_objects else [at]

    def _name(self, at: int) -> str:
        return self._declared[at].name if at in self._declared else self._table.header.names[at]

    def _notation(self, at: int) -> Notation:
        own = self._notations[at]
        return own if at in self._numeric else replace(own, mark=self._table.options.decimal)

    def _unit(self, at: int) -> Notation:
        name, roles = self._name(at), self._roles.get(at, set())
        is_target = at == self._table.header.find(self._config.target)
        if at in self._table.durations and not roles & _NOT_INFERRED:
            return Notation(unit=SECONDS)
        if roles & _NUMERIC or (is_target and self._task(at) == "regression"):
            return find_unit(name, self.cells(at), forced=True)
        if roles & _NOT_INFERRED or at in self._table.categorical:
            return Notation()
        return inference.infer_unit(name, self.cells(at))

    def _is_numeric(self, at: int, notation: Notation) -> bool:
        roles = self._roles.get(at, set())
        if roles & _NOT_INFERRED or roles & _NUMERIC:
            return "weight" in roles or not roles & _NOT_INFERRED
        if at in self._table.categorical:
            return False
        return inference.looks_numeric(notation.plain(sample_of(self.cells(at))))

    def _task(self, at: int) -> TaskName | None:
        """The task that options or the source's types settle, if any do."""
        config, roles = self._config, self._roles.get(at, set())
        asked: dict[TaskName, str] = {}
        if "categorical" in roles:
            asked["classification"] = f"{option('categorical')} names the target"
        if "numeric" in roles:
            asked["regression"] = f"{option('numeric')} names the target"
        if config.implies_regression:
            given = [name for name in ("exposure", "series", "quantile") if getattr(config, name)]
            flag = option(given[0]) if given else option("loss", choice=config.loss or "")
            asked["regression"] = f"{flag} implies a regression"
        for task, reason in asked.items():
            if config.task not in (None, task):
                flag = option("task", choice=config.task or "")
                raise UsageError(f"{reason}, which {flag} contradicts.")
        if len(asked) > 1:
            raise UsageError(f"{asked['regression']}, but {asked['classification']}.")
        declared: TaskName | None = "classification" if at in self._table.categorical else None
        return config.task or next(iter(asked), declared)

    def _inferred(self, at: int) -> RawColumn:
        column = self._name(at), self.cells(at), self.lines, self._table.options.date_order
        is_time = "split_time" in self._roles.get(at, ())
        return inference.infer_with(self._notation(at), *column, is_time=is_time)

    def _feature(self, at: int) -> RawColumn:
        name, roles = self._name(at), self._roles.get(at, set())
        unusable = next((reason for role, reason in UNUSED.items() if role in roles), None)
        if at not in self._cells:
            unread = pl.repeat(None, len(self.lines), eager=True)
            return RawColumn(
                name, "string", unread, unusable=unusable or self._table.unreadable[at]
            )
        if self._declared and at not in self._declared:
            unusable = unusable or "not a column of the built-in task"
        cells = self.cells(at)
        column = inference.string_column(name, cells, unusable) if unusable else self._typed(at)
        if "weight" in roles:
            notation = self._notation(at)
            column = replace(column, mark=notation.settled_mark, unit=notation.unit)
        column, raw = replace(column, roles=frozenset(roles)), self._cells.pop(at)
        if self._table.options.missing and not column.values.dtype.is_float():
            blanks = as_text(raw).filter(cells.is_null()).drop_nulls().unique().sort()
            column = replace(column, blanks=tuple(blanks))
        return column

    def _typed(self, at: int) -> RawColumn:
        name, cells = self._name(at), self.cells(at)
        roles, declared = self._roles.get(at, set()), self._declared.get(at)
        is_category = bool(roles & {"categorical", "series"})
        if declared and declared.levels:
            self._check_levels(declared, cells)
        elif "text" in roles:
            return replace(inference.string_column(name, cells), kind="text", forced=True)
        elif roles & _NUMERIC or (declared and not is_category):
            return replace(self.numbers(at), declared=declared)
        elif "split_time" in roles and self._config.series:
            return replace(self._time_column(at), forced=True)
        elif roles & {*DIRECTIONS} and (column := self._in_order(at)):
            return column
        elif not is_category and at not in self._table.categorical:
            return self._inferred(at)
        strings = inference.string_column(name, cells)
        return replace(strings, kind="category", forced=True, declared=declared)

    def _in_order(self, at: int) -> RawColumn | None:
        """A column as the numbers that a direction needs, if its values have an order."""
        name, cells = self._name(at), self.cells(at)
        order = self._table.orders.get(at)
        numbers = self.numbers(at) if at in self._numeric else None
        # `0, 1, 2, 3+` are categories, but a slip among many numbers is an error.
        if numbers and (not numbers.bad or self._inferred(at).kind == "number"):
            return numbers
        if not order and cells.n_unique() <= _MOST_RANKS:
            levels = [next(iter(group)) for group in grouped_spellings(as_text(cells))]
            order = natural_order([each for each in levels if each.lower() not in MISSING_WORDS])
            order = [] if self._inferred(at).kind == "date" else order
        return inference.ordered_column(name, cells, self.lines, order) if order else numbers

    def _check_levels(self, declared: Declared, cells: pl.Series) -> None:
        for row in unknown_levels(declared, cells)[:1].tolist():
            value = as_text(cells)[row]
            hint = suggestion(value, declared.levels or ())
            cause = with_hint(f"cannot be {quoted(value)}.", hint)
            raise self._table.error(Fault(int(self.lines[row]), declared.name, cause))


def unknown_levels(declared: Declared, cells: pl.Series) -> Integers:
    """The rows that hold none of a declared column's levels."""
    known = Lookup(dict.fromkeys([*(declared.levels or ()), *dict(declared.spellings)], 1))
    return np.flatnonzero(known(cells) == UNSEEN)
