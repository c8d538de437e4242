"""What the blend's errors in the backtest say: its bias, its ranges, and those of its totals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.offsets.series.backtest import Backtest
from peoplecli.learning.offsets.series.history import TINY, divide
from peoplecli.model.outlook import Correlations, summed_by, summed_variance

# Means and correlations count an error as at most this many spreads.
_LARGEST_SCORE = 6
# A series whose errors are this many times the usual series', in spreads, speaks for no other.
_ERRATIC = 5
# With no errors to go by, correlations are these. They count as this many sums.
_PRIOR_OVER_TIME = 0.5
_PRIOR_OVER_SERIES = 0.3
_PRIOR_SUMS = 1


@dataclass(frozen=True)
class Errors:
    """`[origins, series, horizon]` errors in spreads. The weights sum to the independent ones."""

    scores: Floats
    weights: Floats
    overlap: float

    @classmethod
    def of(cls, backtest: Backtest, scores: Floats, n_periods: int) -> Self:
        weights = backtest.weights * backtest.recency(n_periods)[:, None].astype(np.float32)
        weights /= backtest.overlap * backtest.horizon**0.5
        sizes = divide((np.abs(scores) * weights).sum(axis=(0, 2)), weights.sum(axis=(0, 2)))
        if sizes.any():
            weights *= (sizes <= _ERRATIC * np.median(sizes[sizes > 0]).clip(1))[:, None]
        return cls(scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE), weights, backtest.overlap)

    def bias(self) -> tuple[float, float]:
        """The mean error, and the part of it that is too steady over the origins to be chance."""
        totals = self.weights.sum(axis=(1, 2))
        if not totals.any():
            return 0.0, 0.0
        means = divide((self.scores * self.weights).sum(axis=(1, 2)), totals)
        mean = float(np.average(means, weights=totals))
        n_independent = totals.sum() ** 2 / np.square(totals).sum() / self.overlap
        variance = np.average(np.square(means - mean), weights=totals) + 1 / totals.sum()
        chance = 2 * variance / max(n_independent - 1, 1)
        steady = mean * max(1 - float(chance) / (mean**2 + TINY), 0)
        return mean, float(steady)

    def correlations(self, key_codes: list[Integers], sizes: Floats) -> Correlations:
        """`key_codes` has each series' code in each column of its key.

        A total errs as its largest series do, so series count by the `sizes` of their errors.
        """
        sizes = (sizes / sizes.mean())[:, None, None]
        horizon = self.scores.shape[2]
        lengths = np.unique(np.geomspace(1, horizon, 5).round().astype(int)).tolist()
        scores = (self.scores * np.sqrt(self.weights)).astype(np.float64)
        variance = (np.square(scores).sum() + 2) / (self.weights.sum() + 1)
        deviations = np.sqrt(variance * self.weights)
        groupings = [np.zeros(scores.shape[1], dtype=np.int64), *key_codes]
        over_time = []
        over_series: list[list[float]] = [[] for _ in groupings]
        for length in lengths:
            blocks = np.arange(horizon) // length
            over_time.append(_correlation(scores.T, deviations.T, blocks, _PRIOR_OVER_TIME))
            sums, linear, squares = (
                summed_by(each.T, blocks).swapaxes(0, 1)
                for each in (scores, deviations, deviations**2)
            )
            of_sums = np.sqrt(summed_variance(linear, squares, over_time[-1]))
            for found, groups in zip(over_series, groupings, strict=True):
                found.append(
                    _correlation(sizes * sums, sizes * of_sums, groups, _PRIOR_OVER_SERIES)
                )
        return Correlations(float(np.sqrt(variance)), lengths, over_time, over_series)


def _correlation(errors: Floats, deviations: Floats, groups: Integers, prior: float) -> float:
    """The mean correlation of two errors in one group of the first axis."""
    products = np.square(summed_by(errors, groups)).sum() - np.square(errors).sum()
    by_sum = np.square(summed_by(deviations, groups)) - summed_by(np.square(deviations), groups)
    if (most := by_sum.sum()) < TINY:
        return prior
    n_sums = most**2 / np.square(by_sum).sum()
    mean = (n_sums * products / most + _PRIOR_SUMS * prior) / (n_sums + _PRIOR_SUMS)
    return round(float(np.clip(mean, 0, 1)), 6)
