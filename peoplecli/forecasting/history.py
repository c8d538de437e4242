"""The grid that levels and seasons are estimated from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from peoplecli.arrays import Array, Floats, Integers
from peoplecli.forecasting.calendar import Cycle, Frequency
from peoplecli.forecasting.panel import Panel

TINY = 1e-9
# As a share of a series' mean. A forecast of 0 would leave the other columns nothing to scale.
LEAST_FORECAST = 1e-3


@dataclass(frozen=True)
class History:
    """`[series, periods]` values of 0 and up, and their weights. Both are near 1 in each series."""

    values: Floats
    weights: Floats
    frequency: Frequency
    first: int

    @classmethod
    def of(cls, panel: Panel, values: Floats) -> Self:
        means, weights = panel.grid(values)
        weights /= weights.sum(axis=1, keepdims=True) / (weights > 0).sum(axis=1, keepdims=True)
        return cls(means, weights, panel.frequency, panel.first)

    def __len__(self) -> int:
        return int(self.values.shape[1])

    def before(self, end: int) -> Self:
        return replace(self, values=self.values[:, :end], weights=self.weights[:, :end])

    @property
    def cycles(self) -> list[Cycle]:
        """The cycles that it is long enough to hold once."""
        return [
            each for each in self.frequency.cycles if self.frequency.periods_in(each) <= len(self)
        ]

    @cached_property
    def ends(self) -> Integers:
        """Each series' last period with a row."""
        ends: Integers = len(self) - 1 - (self.weights[:, ::-1] > 0).argmax(axis=1)
        return ends

    def at(self, columns: Integers) -> tuple[Floats, Floats]:
        """The values and weights in `[series, n]` columns. One outside the grid has no weight."""
        inside = columns.clip(0, len(self) - 1)
        weights = np.take_along_axis(self.weights, inside, axis=1) * (inside == columns)
        return np.take_along_axis(self.values, inside, axis=1), weights

    def slots(self, cycle: Cycle, periods: Integers) -> Integers:
        return self.frequency.slots(cycle, self.first + periods)

    def moving_level(self, season: Floats, width: int) -> Floats:
        """The centred moving average of the values, with their `season` taken out."""
        values, expected = (
            uniform_filter1d(self.weights * each, width, mode="constant")
            for each in (self.values, season)
        )
        return divide(values, expected).clip(0)


def divide(above: Array, below: Array, otherwise: float = 0.0) -> Floats:
    """The quotient, where there is anything to divide by."""
    result = np.full(np.broadcast_shapes(above.shape, below.shape), otherwise)
    np.divide(above, below, out=result, where=below > TINY)
    return result


def row_quantiles(table: Floats, share: float) -> Floats:
    """`[series, 1]`, leaving out NaN. `np.nanquantile` would loop over the series."""
    ranks = (share * ((~np.isnan(table)).sum(axis=1, keepdims=True) - 1)).astype(np.int64)
    return np.take_along_axis(np.sort(table, axis=1), ranks.clip(0), axis=1)
