"""The checks of a table's values, which `inspect` and `train` share, and that for target leakage.

A check is a function from a `Profile` to findings. To add one, list it in `run_checks`.
"""

from collections.abc import Iterator

import numpy as np

from peoplecli.arrays import Array
from peoplecli.inspection.duplicates import find_duplicate_columns, find_duplicate_rows
from peoplecli.inspection.findings import Finding
from peoplecli.inspection.profile import Numbers, Profile, sample_rows
from peoplecli.inspection.suspect_values import (
    find_near_duplicate_levels,
    find_outliers,
    find_sentinels,
)
from peoplecli.messages import option, quoted

_MAX_LEAK_ROWS = 20_000
_MIN_LEAK_ROWS = 12
_LEAK_EXAMPLES = 3
_MIN_EXPECTED_CHANGES = 4
# Sorted by a leak, the target varies by at most this share of what a random order gives.
_MAX_CLASS_CHANGE_SHARE = 0.05
_MAX_RANK_STEP_SHARE = 0.01


def run_checks(table: Profile) -> list[Finding]:
    return [
        *find_leaks(table),
        *find_sentinels(table),
        *find_outliers(table),
        *find_near_duplicate_levels(table),
        *find_duplicate_columns(table),
        *find_duplicate_rows(table),
    ]


def find_leaks(table: Profile) -> Iterator[Finding]:
    """Columns that give the target away by themselves."""
    target = table.target
    if target is None:
        return
    labelled = np.flatnonzero(target.present)
    if len(labelled) < _MIN_LEAK_ROWS:
        return
    rows = labelled[sample_rows(len(labelled), _MAX_LEAK_ROWS)]
    targets = target.values[rows]
    is_leak = _determines_class
    if isinstance(target, Numbers):
        targets = np.searchsorted(np.sort(targets), targets)
        is_leak = _determines_rank
    for column in table.features:
        if not is_leak(column.values[rows], targets):
            continue
        _, first_of_each_target = np.unique(targets, return_index=True)
        example_rows = rows[first_of_each_target[:_LEAK_EXAMPLES]]
        yield Finding(
            column=column.name,
            kind="leak",
            rows=len(labelled),
            examples=[f"{column.cell(row)} gives {target.cell(row)}" for row in example_rows],
            cause=f"{quoted(column.name)} looks like a leak: "
            f"it gives {quoted(target.name)} away by itself.",
            hint="If it is not known at prediction time, "
            f"train with {option('ignore', column.name)}.",
        )


def _determines_class(values: Array, labels: Array, /) -> bool:
    """Whether, sorted by `values`, adjacent rows differ in class far less often than by chance."""
    counts = np.bincount(labels)
    expected_changes = len(labels) * (1 - np.square(counts / len(labels)).sum())
    n_values = len(np.unique(values))
    if expected_changes < _MIN_EXPECTED_CHANGES or n_values <= 1:
        return False
    n_changes = np.count_nonzero(np.diff(labels[np.argsort(values, kind="stable")]))
    # Even a perfect leak changes class between its values, if they are few, or between classes.
    n_runs = n_values if n_values <= expected_changes / 10 else np.count_nonzero(counts)
    return bool(n_changes - (n_runs - 1) <= _MAX_CLASS_CHANGE_SHARE * expected_changes)


def _determines_rank(values: Array, ranks: Array, /) -> bool:
    """Whether, sorted by `values`, adjacent rows are far closer in target rank than by chance."""
    sorted_step = np.abs(np.diff(ranks[np.argsort(values, kind="stable")])).mean()
    random_step = np.abs(np.diff(ranks)).mean()
    return bool(sorted_step <= 1 + _MAX_RANK_STEP_SHARE * random_step)
