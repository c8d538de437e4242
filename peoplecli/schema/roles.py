"""The roles that options give to columns, and which of them one column can hold together."""

from collections import defaultdict
from itertools import combinations

from peoplecli.config import COLUMN_LISTS, SINGLE_COLUMNS, Config, column_names
from peoplecli.errors import UsageError
from peoplecli.messages import option, quoted
from peoplecli.tables.table import Table

# For each column that options name, by its position, the fields of `Config` that name it.
Roles = dict[int, set[str]]

# Why a column is left out when that is what the user asked for.
IGNORED, WEIGHT, GROUP = "--ignore", "the weight", "the group that splits the rows"
UNUSED = {"weight": WEIGHT, "split_group": GROUP, "ignore": IGNORED}
DIRECTIONS = {"increasing": 1, "decreasing": -1}

# Two roles of one set exclude each other.
_RIVALS = (
    {"text", "categorical", "numeric"},
    {"weight", "split_group", "exposure", "series"},
    {"exposure", "series", "text", "increasing", "decreasing"},
    {"exposure", "series", "split_time"},
    {"exposure", "series", "ignore"},
    {"exposure", "categorical"},
    {"series", "numeric"},
)


def find_roles(table: Table, config: Config) -> Roles:
    """Raises if a name is no column's, or if roles contradict each other."""
    roles: Roles = defaultdict(set)
    for role in (*SINGLE_COLUMNS, *COLUMN_LISTS):
        for name in column_names(getattr(config, role)):
            roles[table.header.require(name)].add(role)
    at_target = table.header.find(config.target)
    for at, own in roles.items():
        name = quoted(table.header.names[at])
        for role in sorted(own - {"categorical", "numeric"}) if at == at_target else ():
            raise UsageError(f"{name} is the target, so {option(role)} cannot name it.")
        _check_column(name, own, has_series=bool(config.series))
    return dict(roles)


def _check_column(name: str, own: set[str], *, has_series: bool) -> None:
    for one, other in combinations(sorted(own), 2):
        if any({one, other} <= rivals for rivals in _RIVALS):
            raise UsageError(
                f"A column has one use, but {option(one)} and {option(other)} both name {name}."
            )
    needy = own & {*DIRECTIONS} or ({"series"} if has_series and "split_time" in own else set())
    for role in sorted(needy):
        for unused in sorted(own & {*UNUSED}):
            raise UsageError(
                f"{option(role)} needs {name} as a feature, and {option(unused)} leaves it out."
            )
        for kind in sorted(own & {"categorical", "text"}):
            raise UsageError(
                f"{option(role)} needs {name} to be a number, which {option(kind)} contradicts."
            )
