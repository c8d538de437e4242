"""Outliers: a few values far beyond all the others, such as an income typed in cents."""

from collections.abc import Iterator

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.inspection.checks.sentinels import without_sentinels
from peoplecli.inspection.findings import MOST_EXAMPLES, Finding
from peoplecli.inspection.profile import Numbers, Profile
from peoplecli.messages import counted, quoted

_LARGEST_SHARE = 0.02
_TIMES_FURTHER = 4
_TAIL = 20
_FEWEST_IN_TAIL = 4
# In a long tail, a gap this many times the usual one comes by chance about once in 10,000.
_TIMES_WIDER = 12
# Values at most this many times as far from the median as the quartile is have no long tail.
_COMPACT = 6


def find_outliers(table: Profile) -> Iterator[Finding]:
    for column in map(without_sentinels, table.numbers):
        if not len(wild := outliers_of(column)):
            continue
        rows = np.flatnonzero(np.isin(column.values, wild))
        others = np.setdiff1d(column.tally[0], wild, assume_unique=True)
        yield Finding(
            column=column.name,
            kind="outlier",
            rows=len(rows),
            examples=[column.spell(value) for value in wild[:MOST_EXAMPLES]],
            cause=f"{quoted(column.name)} has {counted(len(rows), 'value')} far from the others, "
            f"which run from {column.spell(others[0])} to {column.spell(others[-1])}: "
            f"{table.place(rows[0])} holds {column.spell(column.values[rows[0]])}.",
            hint="Check for a typing slip or another unit. Correct or empty what is wrong.",
        )


def outliers_of(column: Numbers) -> Floats:
    """The distinct values that are outliers, each side's furthest first."""
    values, counts = column.tally
    if len(values) <= _FEWEST_IN_TAIL:
        return values[:0]
    # Halved, so that the distance between the largest floats is finite.
    distances = values / 2 - values[np.searchsorted(np.cumsum(counts), counts.sum() / 2)] / 2
    most = max(1, int(_LARGEST_SHARE * counts.sum()))
    n_high = _n_beyond_gap(distances[::-1], counts[::-1], most)
    n_low = _n_beyond_gap(-distances, counts, most)
    return np.concatenate([values[::-1][:n_high], values[:n_low]])


def _n_beyond_gap(distances: Floats, counts: Integers, most: int) -> int:
    """How many of these falling distances from the median lie beyond a gap that chance can't give.

    Incomes and counts have long tails, so a gap is held against the tail that follows it. In a
    Pareto tail, the logarithm of a gap's ratio, times its rank, has one exponential distribution.
    """
    ranks = np.cumsum(counts)
    quartile = distances[np.searchsorted(ranks, ranks[-1] / 4)]
    distances = distances[: most + _TAIL + 1]
    gaps = -np.diff(np.log(distances[distances > 0]))
    wide = np.flatnonzero((gaps >= np.log(_TIMES_FURTHER)) & (ranks[: len(gaps)] <= most))
    for at in wide[::-1].tolist():
        tail, rows = gaps[at + 1 :], ranks[at + 1 : len(gaps)] - ranks[at]
        if len(tail) < _FEWEST_IN_TAIL:
            continue
        # Hill's estimate of that distribution's mean, from the next rows.
        n_gaps = max(np.searchsorted(rows, min(_TAIL, counts.sum() // 5)), _FEWEST_IN_TAIL)
        usual = tail[:n_gaps] @ rows[:n_gaps] / rows[n_gaps - 1]
        # Few rows say little of a tail, but a tenfold gap from a compact body is clear.
        tenfold = gaps[at] >= np.log(10) and distances[at + 1] <= _COMPACT * quartile
        if tenfold or (at + 1) * gaps[at] > _TIMES_WIDER * usual:
            return int(at + 1)
    return 0
