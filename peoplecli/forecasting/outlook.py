"""The outlook: what a model stores to make the rows of its own forecast, and to total them."""

import msgspec
import numpy as np

from peoplecli.arrays import Floats, Integers


class Correlations(msgspec.Struct, frozen=True):
    """The correlations of the backtest's errors, in spreads, within stretches of some `lengths`.

    Attributes:
        deviation: The root mean square of one error.
        lengths: Numbers of periods.
        over_time: `[lengths]`: the mean correlation of two periods of one series.
        over_series: `[1 + key columns, lengths]`: that of the sums of two series. Row 0 is for any
            two, and each later row for two that share a value of that key column.
    """

    deviation: float
    lengths: list[int]
    over_time: list[float]
    over_series: list[list[float]]


class Formula(msgspec.Struct, frozen=True, tag="formula"):
    """A column that is a part of the date, such as "%Y" for its year, plus an `offset`."""

    part: str
    offset: float = 0.0


class Repetition(msgspec.Struct, frozen=True, tag="repetition"):
    """A column that has one value for each combination of some key columns or parts of the date.

    Attributes:
        levels: `[parts, combinations]`: codes of keys, or numbers such as that of the month.
        values: `[combinations]`, as `Rows` holds them, with None for a missing number.
    """

    parts: list[str]
    levels: list[list[int]]
    values: list[int | float | str | None]


class Outlook(msgspec.Struct, frozen=True):
    """Where a history ends, and which series go on.

    Attributes:
        last: The history's last period, by `Frequency.index`.
        ahead: How many periods to forecast by default.
        live: The keys of the series that had not ended, by `Schema.series_keys`.
        n_ended: How many others there are.
        has_repeats: Whether a series had several rows in a period. Format 4 does not say.
        is_sampled: Whether training left some of the table's series out.
        total_series: The keys of the series that are sums of others.
        known: The rule of each column whose future is known.
    """

    last: int
    ahead: int
    live: list[int]
    n_ended: int
    correlations: Correlations
    has_repeats: bool | None = None
    is_sampled: bool = False
    total_series: list[int] = []
    known: dict[str, Formula | Repetition] = {}


def sum_by_group(table: Floats, groups: Integers) -> Floats:
    """The sums of each group along the first axis."""
    order = np.argsort(groups, kind="stable")
    _, starts = np.unique(groups[order], return_index=True)
    return np.add.reduceat(table[order], starts, axis=0)


def variance_of_sum(
    deviation_sums: Floats, variance_sums: Floats, correlation: Floats | float
) -> Floats:
    """The variance of a sum of equally correlated terms, from their deviations and variances."""
    return variance_sums + correlation * (np.square(deviation_sums) - variance_sums)
