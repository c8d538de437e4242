"""A table's contract: each column's kind, role and notation, before any statistic is fitted."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from typing import Literal

from peoplecli.config import COLUMN_LISTS, SINGLE_COLUMNS, Config, Declared, column_names
from peoplecli.errors import UsageError
from peoplecli.messages import option, quoted
from peoplecli.schema.columns import Column
from peoplecli.tables.table import Table
from peoplecli.tables.values import Notation
from peoplecli.tasks import Target

# For each column that options name, by its position, the fields of `Config` that name it.
Roles = dict[int, set[str]]

# The roles that keep a column from being a feature, with the key that a model file stores for each
# in `LeftOut.reason`. The keys are part of the file format. `LeftOut.detail` has the wording.
STORED_ROLE_KEYS = {
    "weight": "the weight",
    "split_group": "the group that splits the rows",
    "ignore": "--ignore",
}
IGNORED = STORED_ROLE_KEYS["ignore"]
DIRECTIONS = {"increasing": 1, "decreasing": -1}
# The roles that only a feature can have.
FEATURE_ROLES = frozenset({"exposure", "series", *DIRECTIONS})

# Two roles of one set exclude each other.
_EXCLUSIVE_ROLES = (
    {"text", "categorical", "numeric"},
    {"weight", "split_group", "exposure", "series"},
    {"exposure", "series", "text", "increasing", "decreasing"},
    {"exposure", "series", "split_time"},
    {"exposure", "series", "ignore"},
    {"exposure", "categorical"},
    {"series", "numeric"},
)


def find_roles(table: Table, config: Config) -> Roles:
    """The roles of a table's columns. Raises for an unknown name, or for roles that conflict."""
    roles: Roles = defaultdict(set)
    for role in (*SINGLE_COLUMNS, *COLUMN_LISTS):
        for name in column_names(getattr(config, role)):
            roles[table.header.require(name)].add(role)
    target_position = table.header.find(config.target)
    for position, column_roles in roles.items():
        name = quoted(table.header.names[position])
        not_for_target = column_roles - {"categorical", "numeric"}
        if position == target_position and not_for_target:
            flag = option(min(not_for_target))
            raise UsageError(f"{name} is the target, so {flag} cannot name it.")
        _check_exclusive_roles(name, column_roles)
        _check_number_roles(name, column_roles, has_series=bool(config.series))
    return dict(roles)


def _check_exclusive_roles(name: str, roles: set[str]) -> None:
    for one, other in combinations(sorted(roles), 2):
        if any({one, other} <= exclusive for exclusive in _EXCLUSIVE_ROLES):
            raise UsageError(
                f"A column has one use, but {option(one)} and {option(other)} both name {name}."
            )


def _check_number_roles(name: str, roles: set[str], *, has_series: bool) -> None:
    """A column with a direction, and the time of a series, must be a number feature."""
    directions = roles & DIRECTIONS.keys()
    if directions:
        flag = option(min(directions))
    elif has_series and "split_time" in roles:
        flag = option("series")
    else:
        return
    leaving_out = roles & STORED_ROLE_KEYS.keys()
    if leaving_out:
        other = option(min(leaving_out))
        raise UsageError(f"{flag} needs {name} as a feature, and {other} leaves it out.")
    other_kinds = roles & {"categorical", "text"}
    if other_kinds:
        other = option(min(other_kinds))
        raise UsageError(f"{flag} needs {name} to be a number, which {other} contradicts.")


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
        position: Its position in the table, or None if the table lacks it.
        earlier: The feature of an earlier model whose meaning it keeps.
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
    earlier: Column | None = None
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
