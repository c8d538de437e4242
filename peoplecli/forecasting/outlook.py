"""What a model of series needs to make the rows of a forecast itself, and to total them."""

import msgspec
import numpy as np

from peoplecli.arrays import Floats, Integers


class Correlations(msgspec.Struct, frozen=True):
    """How the backtest's errors, in spreads, went together when summed over some `lengths` of time.

    Attributes:
        deviation: The root mean square of one error.
        lengths: Numbers of periods. The lists below have a mean correlation for each.
        over_time: Between the periods of one series.
        over_series: Between the sums of any two series, and then of two that share each key column.
    """

    deviation: float
    lengths: list[int]
    over_time: list[float]
    over_series: list[list[float]]


class Outlook(msgspec.Struct, frozen=True):
    """Where a history ends, and which series go on.

    Attributes:
        last: The history's last period, by `Frequency.index`.
        ahead: How many periods to forecast by default.
        live: The keys of the series that had not ended, by `Schema.series_keys`.
        n_ended: How many others there are.
    """

    last: int
    ahead: int
    live: list[int]
    n_ended: int
    correlations: Correlations


def summed_by(table: Floats, groups: Integers) -> Floats:
    """The sums of each group along the first axis."""
    order = np.argsort(groups, kind="stable")
    starts = np.unique(groups[order], return_index=True)[1]
    return np.add.reduceat(table[order], starts, axis=0)


def summed_variance(deviations: Floats, variances: Floats, correlation: Floats | float) -> Floats:
    """The variance of a sum, from the sums of its terms' deviations and of their variances."""
    return variances + correlation * (np.square(deviations) - variances)
