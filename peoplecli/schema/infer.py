"""Infers the schema of a training table from its cells and from the options that name columns."""

from dataclasses import replace

import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.arrays import Integers
from peoplecli.config import Config, Declared, TaskName
from peoplecli.errors import DataError, UsageError
from peoplecli.events import Progress
from peoplecli.forecasting.spacing import Spacing
from peoplecli.messages import option, quoted, suggestion, with_hint
from peoplecli.schema.cells import ColumnCells, TableCells
from peoplecli.schema.contract import (
    DIRECTIONS,
    FEATURE_ROLES,
    STORED_ROLE_KEYS,
    ColumnSchema,
    TableSchema,
    find_roles,
)
from peoplecli.schema.kinds import infer_column, infer_unit, looks_numeric, number_schema
from peoplecli.schema.notation import NotationGuess, find_unit, with_decimal_marks
from peoplecli.schema.target import choose_loss, infer_classes, make_classification, usable_rows
from peoplecli.tables.categories import UNSEEN, Lookup, grouped_spellings, natural_order
from peoplecli.tables.cells import MISSING_WORDS, as_text, sample_of
from peoplecli.tables.faults import Fault
from peoplecli.tables.frames import FrameTable
from peoplecli.tables.numbers import SECONDS
from peoplecli.tables.values import Notation
from peoplecli.tasks import Regression, Target

_NUMBER_ROLES = {"numeric", "weight", "exposure"}
_STRING_ROLES = {"text", "categorical", "series", "ignore", "split_group"}
_MAX_RANKS = 100
# If the table has features other than the time, a target with at most this many distinct numbers
# is taken for classes, such as ratings from 1 to 5, and not for a series of counts.
_MAX_GRADES = 10
_MIN_ROWS_PER_CLASS = 5
_TASK_ADVICE = f"If its values are classes, give {option('task', choice='classification')}."


def infer_schema(
    cells: TableCells,
    config: Config,
    progress: Progress,
    inference: "SchemaInference | None" = None,
) -> TableSchema:
    """Each column's kind, role and notation.

    Rows with no target or no exposure are dropped from `cells`, as they may hold anything.
    """
    inference = inference or SchemaInference(cells, config)
    position_of = cells.table.header.require
    target_position = position_of(config.target)
    target, target_column = inference.target(target_position, progress)

    exposure = weight = group = time = None
    if config.exposure is not None:
        exposure = inference.numbers(position_of(config.exposure))
    cells.keep_rows(usable_rows(cells, target, target_column, exposure, progress))

    if isinstance(target, Regression):
        targets = cells.read_one(target_column).values.to_numpy()
        target = target.with_objective(choose_loss(config, targets), config.quantile)
    if config.weight is not None:
        weight = inference.numbers(position_of(config.weight))
    if config.split_group is not None:
        group = inference.strings(position_of(config.split_group))
    if config.split_time is not None:
        time = inference.split_time(position_of(config.split_time))
    columns = inference.columns(target_position)
    return TableSchema(columns, target, target_column, exposure, weight, group, time)


class SchemaInference:
    """Infers the schemas of a table's columns, with one choice of decimal marks for them all."""

    def __init__(self, cells: TableCells, config: Config) -> None:
        self._cells = cells
        self._table = cells.table
        self._config = config
        self._all_roles = find_roles(self._table, config)
        declared_columns = config.article.columns if config.article else ()
        self._declared = {
            self._table.header.require(declared.name, declared.aliases): declared
            for declared in declared_columns
        }
        guesses = {position: self._guess_unit(position) for position in cells.block.cells}
        number_cells = {
            position: self._column(position).cells
            for position, guess in guesses.items()
            if self._looks_numeric(position, guess)
        }
        self._number_positions = set(number_cells)
        self._guesses = {
            position: guess.with_mark(self._table.options.decimal)
            for position, guess in guesses.items()
        }
        self._guesses |= with_decimal_marks(self._table, number_cells, guesses)

    def numbers(self, position: int, advice: str = "") -> ColumnSchema:
        """The schema of a column that must hold numbers."""
        schema = number_schema(self._column(position), self._guesses[position], advice)
        return replace(schema, position=position)

    def strings(self, position: int) -> ColumnSchema:
        return ColumnSchema(self._name(position), "string", position=position)

    # The target.

    def target(self, position: int, progress: Progress) -> tuple[Target, ColumnSchema]:
        """The task, and the schema of the target's column."""
        name = self._name(position)
        cells = self._column(position).cells
        task = self._given_task(position)
        classes = self._classes(position, task, progress)
        target: Target
        if classes is None:
            max_classes = min(len(cells) / _MIN_ROWS_PER_CLASS, limits.CLASSES)
            may_be_classes = not task and cells.n_unique() <= max_classes
            schema = self.numbers(position, _TASK_ADVICE if may_be_classes else "")
            target = Regression(name, **schema.notation.stored_fields())
        else:
            is_frame = isinstance(self._table, FrameTable)
            keeps_type = is_frame and position not in self._table.categorical
            schema = replace(self.strings(position), kind="category")
            target = make_classification(name, classes, cells, from_frame=keeps_type)
        return target.with_positive(self._config.positive), schema

    def _classes(
        self, position: int, task: TaskName | None, progress: Progress
    ) -> list[str] | None:
        """The target's classes, or None for a regression."""
        if task == "regression" or (task is None and self._is_series_of_counts(position)):
            return None
        declared = self._declared.get(position)
        if declared and declared.levels:
            return list(declared.levels)
        column = self._column(position)
        guess = self._guesses[position]
        return infer_classes(column.name, column.cells, guess, progress, forced=task is not None)

    def _given_task(self, position: int) -> TaskName | None:
        """The task that options or the source's types imply, if any do."""
        config = self._config
        roles = self._roles(position)
        reasons: dict[TaskName, str] = {}
        if "categorical" in roles:
            reasons["classification"] = f"{option('categorical')} names the target"
        if "numeric" in roles:
            reasons["regression"] = f"{option('numeric')} names the target"
        if config.implies_regression:
            given = [name for name in ("exposure", "series", "quantile") if getattr(config, name)]
            flag = option(given[0]) if given else option("loss", choice=config.loss or "")
            reasons["regression"] = f"{flag} implies a regression"
        for task, reason in reasons.items():
            if config.task is not None and config.task != task:
                flag = option("task", choice=config.task)
                raise UsageError(f"{reason}, which {flag} contradicts.")
        if len(reasons) > 1:
            raise UsageError(f"{reasons['regression']}, but {reasons['classification']}.")
        if config.task or reasons:
            return config.task or next(iter(reasons))
        return "classification" if position in self._table.categorical else None

    def _is_series_of_counts(self, position: int) -> bool:
        """Whether a target with few enough numbers to be classes has one row for each period."""
        config = self._config
        if config.split_time is None or config.loss == "cross-entropy":
            return False
        if position not in self._number_positions:
            return False
        has_only_time_and_target = len(self._cells.block.cells) == 2
        max_classes = 2 if config.ahead or has_only_time_and_target else _MAX_GRADES
        n_values = self._column(position).cells.drop_nulls().n_unique()
        if not max_classes < n_values <= limits.CLASSES:
            return False
        time = self._cells.read_one(self.split_time(self._table.header.require(config.split_time)))
        if time.kind != "date" and not config.ahead:
            return False
        spacing = Spacing.of(time.values.to_numpy(), is_date=time.kind == "date")
        return spacing.is_one_series(may_be_sparse=max_classes == 2)

    # The time that rows are split by.

    def split_time(self, position: int) -> ColumnSchema:
        """The schema of the times that order the rows. They are in UTC, except in a series."""
        schema = self._time_feature(position)
        if not any(schema.notation.offsets) or self._config.series:
            return schema
        return self._with_notation(position, schema, replace(schema.notation, in_utc=True))

    def _time_feature(self, position: int) -> ColumnSchema:
        schema = self._inferred(position)
        needs = f"{option('split_time')} needs dates or numbers"
        if schema.unusable or self._is_empty(schema):
            holds = schema.unusable or "nothing"
            raise DataError(f"{needs}, and {quoted(schema.name)} holds {holds}.")
        if schema.kind != "string":
            return schema
        if schema.warning:
            raise DataError(f"{needs}. {schema.warning}")
        # Months written 01 to 12 look like codes, but can be ordered as numbers.
        return self.numbers(position, f"{needs}.")

    # The other columns.

    def columns(self, target_position: int | None) -> list[ColumnSchema]:
        """The schema of every column but the target."""
        positions = list(self._declared)
        for position in self._table.header.distinct():
            positions += self._members_or_itself(position)
        # A frame's index is not among those. It is a feature only if its role requires that.
        required_roles = set(FEATURE_ROLES)
        if self._may_be_series(target_position):
            required_roles.add("split_time")
        positions += [
            position for position, roles in self._all_roles.items() if roles & required_roles
        ]
        schemas = [
            replace(self._feature(position), roles=frozenset(self._roles(position)))
            for position in dict.fromkeys(positions)
            if position != target_position
        ]
        schemas = [schema for schema in schemas if schema.name or not self._is_empty(schema)]
        if sum(not schema.name for schema in schemas) <= 1:
            return schemas
        reason = "one of several columns with no name"
        return [schema if schema.name else replace(schema, unusable=reason) for schema in schemas]

    def _may_be_series(self, target_position: int | None) -> bool:
        """Whether series are named, or the target is a number and no two rows share a time."""
        if self._config.series or self._config.ahead:
            return True
        return target_position in self._number_positions and all(
            self._cells.block.cells[position].is_unique().all()
            for position, roles in self._all_roles.items()
            if "split_time" in roles
        )

    def _members_or_itself(self, position: int) -> list[int]:
        """A column that holds only JSON objects is replaced by its members, unless it is named."""
        if position not in self._table.members or position in self._all_roles:
            return [position]
        if position not in self._cells.block.cells:
            return [position]
        text = as_text(self._column(position).cells)
        holds_only_objects = (text.str.starts_with("{") | (text == "")).all()
        return self._table.members[position] if holds_only_objects else [position]

    def _feature(self, position: int) -> ColumnSchema:
        roles = self._roles(position)
        unusable = next((key for role, key in STORED_ROLE_KEYS.items() if role in roles), None)
        if position not in self._cells.block.cells:
            unusable = unusable or self._table.unreadable[position]
        if self._declared and position not in self._declared:
            unusable = unusable or "not a column of the built-in task"
        if not unusable:
            return self._usable_feature(position)
        schema = replace(self.strings(position), unusable=unusable)
        if "weight" in roles:
            return replace(schema, notation=self._guesses[position].notation)
        return schema

    def _usable_feature(self, position: int) -> ColumnSchema:
        roles = self._roles(position)
        declared = self._declared.get(position)
        category = replace(self.strings(position), kind="category", forced=True, declared=declared)
        is_category = bool(roles & {"categorical", "series"})
        if declared and declared.levels:
            self._check_levels(position, declared)
            return category
        if "text" in roles:
            return replace(self.strings(position), kind="text", forced=True)
        if roles & _NUMBER_ROLES or (declared and not is_category):
            return replace(self.numbers(position), declared=declared)
        if "split_time" in roles and self._config.series:
            return replace(self._time_feature(position), forced=True)
        if roles & DIRECTIONS.keys():
            ordered = self._ordered_feature(position)
            if ordered:
                return ordered
        if is_category or position in self._table.categorical:
            return category
        return self._inferred(position)

    def _ordered_feature(self, position: int) -> ColumnSchema | None:
        """A column with a monotone constraint, as numbers or ranks. None if it has no order."""
        numbers = None
        if position in self._number_positions:
            numbers = self.numbers(position)
            # `0, 1, 2, 3+` are ranks, but a typo among many numbers is an error.
            if not self._cells.read_one(numbers).bad or self._inferred(position).kind == "number":
                return numbers
        ranks = self._table.orders.get(position) or self._natural_order(position)
        if not ranks:
            return numbers
        schema = replace(self.strings(position), kind="number", forced=True)
        return self._with_notation(position, schema, Notation(ranks=tuple(ranks)))

    def _natural_order(self, position: int) -> list[str]:
        cells = self._column(position).cells
        if cells.n_unique() > _MAX_RANKS or self._inferred(position).kind == "date":
            return []
        levels = [next(iter(spellings)) for spellings in grouped_spellings(as_text(cells))]
        return natural_order([level for level in levels if level.lower() not in MISSING_WORDS])

    def _check_levels(self, position: int, declared: Declared) -> None:
        column = self._column(position)
        rows = unknown_levels(declared, column.cells)
        if not len(rows):
            return
        row = int(rows[0])
        value = as_text(column.cells)[row]
        cause = with_hint(f"cannot be {quoted(value)}.", suggestion(value, declared.levels or ()))
        raise self._table.error(Fault.at(int(column.lines[row]), declared.name, cause))

    # Any column.

    def _name(self, position: int) -> str:
        if position in self._declared:
            return self._declared[position].name
        return self._table.header.names[position]

    def _roles(self, position: int) -> set[str]:
        return self._all_roles.get(position, set())

    def _column(self, position: int) -> ColumnCells:
        return self._cells.column(position, self._name(position))

    def _is_empty(self, schema: ColumnSchema) -> bool:
        return self._cells.read_one(schema).present().is_empty()

    def _inferred(self, position: int) -> ColumnSchema:
        schema = infer_column(
            self._column(position),
            self._guesses[position],
            self._table.options.date_order,
            is_time="split_time" in self._roles(position),
        )
        return replace(schema, position=position)

    def _with_notation(
        self, position: int, schema: ColumnSchema, notation: Notation
    ) -> ColumnSchema:
        # Parse now to cache the values. Otherwise a later read would treat this notation as one
        # that came from an earlier model's table.
        if schema.earlier is None:
            self._column(position).parse(notation)
        return replace(schema, notation=notation)

    def _guess_unit(self, position: int) -> NotationGuess:
        column = self._column(position)
        roles = self._roles(position)
        if position in self._table.durations and not roles & _STRING_ROLES:
            return NotationGuess(Notation(unit=SECONDS))
        is_target = position == self._table.header.find(self._config.target)
        if roles & _NUMBER_ROLES or (is_target and self._given_task(position) == "regression"):
            return find_unit(column.name, column.cells, forced=True)
        if roles & _STRING_ROLES or position in self._table.categorical:
            return NotationGuess()
        return infer_unit(column.name, column.cells)

    def _looks_numeric(self, position: int, guess: NotationGuess) -> bool:
        roles = self._roles(position)
        if roles & _STRING_ROLES:
            return "weight" in roles
        if roles & _NUMBER_ROLES:
            return True
        if position in self._table.categorical:
            return False
        return looks_numeric(guess.notation.without_unit(sample_of(self._column(position).cells)))


def unknown_levels(declared: Declared, cells: pl.Series) -> Integers:
    """The rows that hold none of a declared column's levels."""
    spellings = [*(declared.levels or ()), *dict(declared.spellings)]
    lookup = Lookup(dict.fromkeys(spellings, 1))
    return np.flatnonzero(lookup(cells) == UNSEEN)
