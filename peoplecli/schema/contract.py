"""A table's contract: each column's kind, role and notation, before any statistic is fitted."""

from dataclasses import dataclass, field
from typing import Literal

from peoplecli.config import Declared
from peoplecli.schema.roles import IGNORED
from peoplecli.tables.values import Notation
from peoplecli.tasks import Target

ColumnKind = Literal["number", "date", "string", "category", "text"]


@dataclass(frozen=True)
class ColumnSchema:
    """What one column holds, and how its cells are read.

    Attributes:
        kind: A "string" column becomes categories or text, or is left out, when it is fitted.
        notation: How its numbers or dates are written. Ordered categories are numbers too.
        roles: The fields of `Config` that name it.
        forced: Whether its kind was given, so that it is never taken for an identifier.
        unusable: Why it cannot be a feature, or None if it can.
        declared: Its levels and aliases, in a built-in task.
        position: Its position in the table that it was inferred from. With None it is found by
            name.
        advice: What to add to the error for a bad cell.
    """

    name: str
    kind: ColumnKind
    notation: Notation = field(default_factory=Notation)
    roles: frozenset[str] = frozenset()
    forced: bool = False
    unusable: str | None = None
    declared: Declared | None = None
    position: int | None = None
    warning: str = ""
    advice: str = ""

    @property
    def is_parsed(self) -> bool:
        """Whether its cells become floats."""
        return self.kind in ("number", "date")

    @property
    def is_time(self) -> bool:
        """Whether rows are split by it."""
        return "split_time" in self.roles

    @property
    def is_ignored(self) -> bool:
        return self.unusable == IGNORED

    @property
    def aliases(self) -> tuple[str, ...]:
        return self.declared.aliases if self.declared else ()


@dataclass(frozen=True)
class TableSchema:
    """All that is needed to read a table into a `Dataset`.

    It comes from `infer_schema`, or from a model's `Schema.without_statistics`.
    `columns` has every column but the target, including those that cannot be features. `group` and
    `time` are the columns that rows are split by.
    """

    columns: list[ColumnSchema]
    target: Target
    target_column: ColumnSchema
    exposure: ColumnSchema | None = None
    weight: ColumnSchema | None = None
    group: ColumnSchema | None = None
    time: ColumnSchema | None = None
