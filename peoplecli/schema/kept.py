"""Reads a new training table as an earlier model would, and refuses one that breaks its promise."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from peoplecli import limits
from peoplecli.config import Config, column_names
from peoplecli.errors import DataError
from peoplecli.events import Note, Progress
from peoplecli.messages import listed, option, quoted, with_hint
from peoplecli.schema.cells import TableCells, absent_columns_error
from peoplecli.schema.columns import Column, DateColumn, NumberColumn
from peoplecli.schema.contract import DIRECTIONS, FEATURE_ROLES, IGNORED, ColumnSchema
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.infer import SchemaInference
from peoplecli.schema.moves import check_classes_remain, check_values
from peoplecli.schema.schema import IDENTIFIER, Schema
from peoplecli.schema.text import TextColumn
from peoplecli.tables.categories import UNSEEN, as_number, grouped_spellings, in_order
from peoplecli.tables.cells import as_text, normalize
from peoplecli.tables.faults import Fault
from peoplecli.tasks import Classification, Regression, Target

_KIND_SETTINGS = ("numeric", "categorical", "text", "series")
_NUMBER_ROLES = {"exposure", "split_time", *DIRECTIONS}
# A target may gain as many classes as it had, or this many.
_FEW_NEW_CLASSES = 10


@dataclass(frozen=True)
class Contract:
    """An earlier model's schema, and the `given` settings, which change only what they name.

    `has_binary_rule` tells whether a stored decision rule has meaning only for two classes.
    """

    schema: Schema
    given: Mapping[str, Any]
    has_binary_rule: bool = False

    def is_named(self, name: str, settings: tuple[str, ...] = _KIND_SETTINGS) -> bool:
        """Whether one of these settings was given for the column."""
        named = [column for setting in settings for column in column_names(self.given.get(setting))]
        return normalize(name) in map(normalize, named)

    def keeps_target(self, config: Config) -> bool:
        target = self.schema.target
        if normalize(config.target) != normalize(target.name) or self.is_named(target.name):
            return False
        task = "regression" if config.implies_regression else config.task
        return task in (None, target.task)

    def allows_series(self, config: Config) -> bool:
        """Whether the new model may be one of series: the earlier one was, or a setting asks."""
        is_asked = config.ahead or self.given.keys() & {"split_time", "series", "every"}
        return self.schema.is_series or bool(is_asked)

    def check(self, source: str, dataset: Dataset, config: Config, progress: Progress) -> None:
        """Raises unless the dataset's values mean what they did."""
        if not self.given.keys() & {"every", "combine"}:  # Those change every column's values.
            target = self.schema.target if self.keeps_target(config) else None
            check_values(source, dataset, target, progress)
        if self.schema.is_series:
            self._check_series(source, dataset, config)

    def _check_series(self, source: str, dataset: Dataset, config: Config) -> None:
        time = self.schema.time or ""
        if normalize(config.split_time or "") != normalize(time) or not self.keeps_target(config):
            return
        earlier = self.schema.frequency
        frequency = dataset.frequency
        every = option("every", metavar="PERIOD")
        if frequency is None:
            raise DataError(
                f"{source} is no series, as the earlier model is: it does not have one row for "
                f"each period of {quoted(time)}.",
                hint=f"Correct its dates, or combine its rows with {every}.",
            )
        is_step_free = self.given.keys() & {"every", "split_time"}
        if earlier and frequency.step != earlier.step and not is_step_free:
            raise DataError(
                f"{source}: {quoted(time)} steps by {frequency.name}, and the earlier model "
                f"forecasts by {earlier.name}.",
                hint=f"Combine its rows with {every}, or give {option('split_time', time)} to "
                "take the new step.",
            )


class KeptInference(SchemaInference):
    """Takes each column's name, kind and notation from a contract, and infers only the rest."""

    def __init__(
        self, cells: TableCells, config: Config, contract: Contract, progress: Progress
    ) -> None:
        self._contract = contract
        schema = contract.schema
        header = cells.table.header
        by_name = {feature.name: feature for feature in schema.features}
        positions = schema.positions(header)
        self._features = {position: by_name[name] for name, position in positions.items()}
        self._names = {position: feature.name for position, feature in self._features.items()}
        if header.has(schema.target.name):
            self._names[header.require(schema.target.name)] = schema.target.name
        super().__init__(cells, config)

        self._kept = {
            position: self._kept_feature(position, feature)
            for position, feature in self._features.items()
            if self._keeps_feature(position, feature)
        }
        target_position = header.require(config.target)
        self._kept.pop(target_position, None)
        if contract.keeps_target(config):
            self._kept[target_position] = self._as_given(target_position, schema.target_column)
        # Parsed together, the columns are evidence for each other's decimal marks.
        cells.parse(list(self._kept.values()), progress)

    def numbers(self, position: int, advice: str = "") -> ColumnSchema:
        kept = self._kept.get(position)
        return kept if kept and kept.is_parsed else super().numbers(position, advice)

    def target(self, position: int, progress: Progress) -> tuple[Target, ColumnSchema]:
        if position not in self._kept:
            return super().target(position, progress)
        column = self._kept[position]
        earlier = self._contract.schema.target
        target: Target
        if isinstance(earlier, Regression):
            target = Regression(earlier.name, **column.notation.stored_fields())
        else:
            target = self._with_new_classes(position, earlier, progress)
        return target.with_positive(self._config.positive), column

    def columns(self, target_position: int | None) -> list[ColumnSchema]:
        """The earlier features in their order, then the other columns, present or not."""
        columns = super().columns(target_position)
        lost = self._kept.keys() - {column.position for column in columns} - {target_position}
        if lost:
            raise absent_columns_error(self._table, [self._name(position) for position in lost])
        order = {position: index for index, position in enumerate(self._features)}
        columns.sort(key=lambda column: order.get(column.position or 0, len(order)))
        # A caller may still send a column that this table lacks.
        schema = self._contract.schema
        absent = [
            ColumnSchema(column.name, "string", roles=frozenset(["ignore"]), unusable=IGNORED)
            for column in (*schema.features, *schema.left_out)
            if column.name not in self._names.values() and not self._table.header.has(column.name)
        ]
        return columns + absent

    def _name(self, position: int) -> str:
        return self._names.get(position) or super()._name(position)

    def _inferred(self, position: int) -> ColumnSchema:
        return self._kept.get(position) or super()._inferred(position)

    def _feature(self, position: int) -> ColumnSchema:
        """A kept feature stays marked as one even if it is unusable here, so that it is refused."""
        schema = super()._feature(position)
        kept = self._kept.get(position)
        return replace(schema, earlier=kept.earlier) if kept else schema

    def _usable_feature(self, position: int) -> ColumnSchema:
        roles = self._roles(position)
        if position in self._kept:
            return self._kept[position]
        is_asked_for = self._contract.is_named(self._name(position)) or roles & FEATURE_ROLES
        is_time_of_series = "split_time" in roles and (
            self._config.series or self._contract.given.keys() & {"ahead", "every"}
        )
        was_feature = position in self._features or position in self._declared
        if was_feature or is_asked_for or is_time_of_series:
            return super()._usable_feature(position)
        return replace(self.strings(position), unusable=self._reason_to_stay_out(position))

    def _reason_to_stay_out(self, position: int) -> str:
        name = normalize(self._name(position))
        for column in self._contract.schema.left_out:
            if normalize(column.name) == name and column.reason == IDENTIFIER:
                return IDENTIFIER
        if not name or "split_time" in self._roles(position):
            return "not used by the earlier model"
        return IGNORED

    def _keeps_feature(self, position: int, feature: Column) -> bool:
        """Whether no setting gives it another use or kind. A built-in task fixes its own levels."""
        roles = self._roles(position)
        declared = self._declared.get(position)
        if roles & {"ignore", "weight", "split_group"} or (declared and declared.levels):
            return False
        if self._contract.is_named(feature.name):
            return False
        if not isinstance(feature, NumberColumn):
            return not roles & _NUMBER_ROLES
        return not (feature.order and self._contract.is_named(feature.name, tuple(DIRECTIONS)))

    def _kept_feature(self, position: int, feature: Column) -> ColumnSchema:
        declared = self._declared.get(position)
        schema = ColumnSchema(feature.name, "category", declared=declared, earlier=feature)
        if isinstance(feature, TextColumn):
            schema = replace(schema, kind="text")
        elif isinstance(feature, DateColumn):
            schema = replace(schema, kind="date", notation=feature.notation)
        elif isinstance(feature, NumberColumn):
            schema = replace(schema, kind="number", notation=feature.notation)
        return self._as_given(position, schema)

    def _as_given(self, position: int, schema: ColumnSchema) -> ColumnSchema:
        """The earlier column at its new position, under any reading option that names its mark."""
        options = self._table.options
        notation = schema.notation
        flag = option("categorical", schema.name)
        if schema.kind == "date":
            notation = replace(notation, date_order=options.date_order or notation.date_order)
            flag = option("ignore", schema.name)
        elif schema.kind == "number":
            notation = replace(notation, mark=options.decimal or notation.mark)
            flag = f"{option('numeric', schema.name)} or {flag}"
        advice = f"It is read as the earlier model reads it. To change that, give {flag}."
        return replace(schema, notation=notation, position=position, forced=True, advice=advice)

    def _with_new_classes(
        self, position: int, earlier: Classification, progress: Progress
    ) -> Classification:
        """The earlier classes in their order, and after them any that this table adds."""
        column = self._column(position)
        codes = earlier.lookup(column.cells)
        check_classes_remain(self._table.name, earlier, codes, column.cells)
        target = Classification(
            earlier.name, earlier.classes, earlier.positive, label_type=earlier.label_type
        )
        rows = np.flatnonzero(codes == UNSEEN)
        if not len(rows):
            return target
        labels = as_text(column.cells).gather(rows)
        new = in_order(next(iter(spellings)) for spellings in grouped_spellings(labels))
        self._check_new_classes(target, new, labels, int(column.lines[rows[0]]))
        text = f"{quoted(target.name)} has a new class, which is learnt too: {listed(new)}."
        progress(Note(text, warning=True, hint="If that is a slip, correct it and train again."))
        label_type = None if None in map(as_number, new) else target.label_type
        return msgspec.structs.replace(
            target,
            classes=[*target.classes, *new],
            positive=None,
            label_type="text" if target.label_type == "text" else label_type,
        )

    def _check_new_classes(
        self, target: Classification, new: list[str], labels: pl.Series, line: int
    ) -> None:
        config = self._config
        n_classes = len(target.classes)
        settings = [name for name in ("positive", *DIRECTIONS) if getattr(config, name)]
        hint = f"To learn its classes afresh, give {option('categorical', target.name)}."
        if settings:
            reason = f"{option(settings[0])} needs just two"
            hint = f"To start from nothing, give {option('target', target.name)}."
        elif self._contract.has_binary_rule:
            reason = "its decision rule needs just two"
        elif len(new) > min(max(n_classes, _FEW_NEW_CLASSES), limits.CLASSES - n_classes):
            reason = f"{len(new):,} new ones are too many"
        else:
            return
        cause = (
            f"holds {quoted(labels[0].strip())}. The earlier model's classes are "
            f"{listed(target.classes)}, and {reason}."
        )
        cause = with_hint(cause, f"Correct it. {hint}")
        raise self._table.error(Fault.at(line, target.name, cause))
