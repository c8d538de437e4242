"""The roles that options give to columns, and which of them one column can hold together."""

from collections import defaultdict
from itertools import combinations

from peoplecli.config import COLUMN_LISTS, SINGLE_COLUMNS, Config, column_names
from peoplecli.errors import UsageError
from peoplecli.messages import option, quoted
from peoplecli.tables.table import Table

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
