"""Target leakage: a column that gives the target away by itself."""

from collections.abc import Iterator

import numpy as np

from peoplecli.arrays import Array
from peoplecli.inspection.findings import Finding
from peoplecli.inspection.profile import Categories, Numbers, Profile, sample_rows
from peoplecli.messages import option, quoted

_SAMPLE = 20_000
_FEWEST_ROWS = 12
_PAIRS_SHOWN = 3


def find_leaks(table: Profile) -> Iterator[Finding]:
    if (target := table.target) is None:
        return
    labelled = np.flatnonzero(target.present)
    if len(labelled) < _FEWEST_ROWS:
        return
    rows = labelled[sample_rows(len(labelled), _SAMPLE)]
    answers = target.values[rows]
    if isinstance(target, Numbers):
        answers = np.searchsorted(np.sort(answers), answers)
    gives_away = _determines if isinstance(target, Numbers) else _separates
    for column in table.features:
        if gives_away(column.values[rows], answers):
            name = quoted(column.name)
            yield Finding(
                column=column.name,
                kind="leak",
                rows=len(labelled),
                examples=_pairs(column, target, rows[np.unique(answers, return_index=True)[1]]),
                cause=f"{name} looks like a leak: it gives {quoted(target.name)} away by itself.",
                hint="If it is not known at prediction time, "
                f"train with {option('ignore', column.name)}.",
            )


def _pairs(column: Numbers | Categories, target: Numbers | Categories, rows: Array) -> list[str]:
    return [f"{column.cell(row)} gives {target.cell(row)}" for row in rows[:_PAIRS_SHOWN]]


def _separates(values: Array, labels: Array, /) -> bool:
    """Sorted by a leak, neighbouring rows differ in class far less often than chance has it."""
    ordered = labels[np.argsort(values, kind="stable")]
    counts = np.bincount(labels)
    by_chance = len(labels) * (1 - np.square(counts / len(labels)).sum())
    distinct = len(np.unique(values))
    borders = distinct - 1 if distinct <= by_chance / 10 else np.count_nonzero(counts) - 1
    changes = np.count_nonzero(np.diff(ordered))
    return bool(by_chance >= 4 and distinct > 1 and changes - borders <= 0.05 * by_chance)


def _determines(values: Array, ranks: Array, /) -> bool:
    """Sorted by a leak, neighbouring rows are far closer in the target's rank than by chance."""
    steps = np.abs(np.diff(ranks[np.argsort(values, kind="stable")])).mean()
    return bool(steps <= 1 + 0.01 * np.abs(np.diff(ranks)).mean())
