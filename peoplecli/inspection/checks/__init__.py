"""The checks of a table's values, which `inspect` and `train` share.

A check is a function from a `Profile` to findings. To add one, write its module and list it here.
"""

from collections.abc import Callable, Iterable

from peoplecli.inspection.checks.duplicate_columns import find_duplicate_columns
from peoplecli.inspection.checks.duplicate_rows import find_duplicate_rows
from peoplecli.inspection.checks.leaks import find_leaks
from peoplecli.inspection.checks.levels import find_near_duplicate_levels
from peoplecli.inspection.checks.outliers import find_outliers
from peoplecli.inspection.checks.sentinels import find_sentinels
from peoplecli.inspection.findings import Finding
from peoplecli.inspection.profile import Profile

Check = Callable[[Profile], Iterable[Finding]]

CHECKS: tuple[Check, ...] = (
    find_leaks,
    find_sentinels,
    find_outliers,
    find_near_duplicate_levels,
    find_duplicate_columns,
    find_duplicate_rows,
)


def run_checks(table: Profile) -> list[Finding]:
    return [finding for check in CHECKS for finding in check(table)]
