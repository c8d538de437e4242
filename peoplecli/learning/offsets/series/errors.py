"""How large a forecast's error is likely to be: by series, by season and by distance ahead."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.offsets.series.history import TINY, divide
from peoplecli.learning.offsets.series.levels import Backtest

# The squared error at the horizon, over that one period ahead, less 1. It never stays level.
_GROWTHS = np.geomspace(0.5, 64, 8)
# A series' error starts from that of all series, which counts as this many rows.
_PRIOR_ROWS = 3


@dataclass(frozen=True)
class Errors:
    """As shares of the forecast. `sizes` has one for each series, one period ahead.

    The squared error grows in step with the distance, as a random walk's does. In a high season an
    error is a smaller share, by half as much as that of a count would be.
    """

    sizes: Floats
    growth: float

    @classmethod
    def fit(
        cls, backtest: Backtest, series: Integers, misses: Floats, weights: Floats, horizon: int
    ) -> Self:
        """The growth with the best Laplace likelihood of the backtest's relative `misses`."""
        counts, candidates = np.bincount(series, weights), []
        for growth in (_GROWTHS / horizon).tolist():
            units = cls(np.ones(len(counts)), growth).of(backtest, series)
            sums = np.bincount(series, weights * misses / units)
            pooled = divide(sums.sum(keepdims=True), counts.sum(keepdims=True), 1.0) + TINY
            sizes = (sums + _PRIOR_ROWS * pooled) / (counts + _PRIOR_ROWS)
            cost = counts @ np.log(sizes) + weights @ np.log(units) + (sums / sizes).sum()
            candidates.append((float(cost), cls(sizes, growth)))
        return min(candidates, key=lambda each: each[0])[1]

    def of(self, backtest: Backtest, series: Integers) -> Floats:
        spread = (1 + self.growth * (backtest.distances - 1)) / np.sqrt(backtest.seasons)
        errors: Floats = self.sizes[series] * np.sqrt(spread)
        return errors
