"""How the errors of a forecast add up, measured on its backtest.

Between series, the correlation is the one at which the forecast's totals are as uncertain, for
the sum of their spreads, as the backtest's totals turned out to be. No prior is mixed in: with a
thousand series, adding 0.01 to the correlation multiplies a total's variance by up to eleven.
"""

from dataclasses import dataclass

import numpy as np

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.history import TINY, divide
from peoplecli.forecasting.outlook import Correlations, sum_by_group, variance_of_sum

_PRIOR_VARIANCE = 2  # Of a Laplace variable with scale 1. It has the weight of one error.
_PRIOR_OVER_TIME = 0.5  # It has the weight of one sum of errors.
_DEFAULT_OVER_SERIES = 0.3  # For a history that is too short to test.
# Correlations are measured over this many lengths of time, from one period to the horizon.
_N_LENGTHS = 5


@dataclass(frozen=True)
class BacktestErrors:
    """The arrays are `[origins, series, horizon]`.

    Attributes:
        errors: Actual less forecast, in the target's units, as the `spreads` are.
        scores: The errors in spreads, with the wildest clipped.
        overlap: How many origins forecast each period.
    """

    errors: Floats
    spreads: Floats
    scores: Floats
    weights: Floats
    overlap: float

    def correlations(self, final_spreads: Floats, key_codes: list[Integers]) -> Correlations:
        """`final_spreads` are `[series, periods ahead]`. Each key column has a code by series."""
        _, n_series, horizon = self.scores.shape
        scores = (self.scores * np.sqrt(self.weights)).astype(np.float64)
        variance = (np.square(scores).sum() + _PRIOR_VARIANCE) / (self.weights.sum() + 1)
        deviation = float(np.sqrt(variance))
        lengths = np.unique(np.geomspace(1, horizon, _N_LENGTHS).round().astype(int)).tolist()
        groupings = [np.zeros(n_series, dtype=np.int64), *key_codes]
        spreads = final_spreads[:, :horizon].T.astype(np.float64)
        over_time = []
        over_series = []
        for length in lengths:
            blocks = np.arange(horizon) // length
            within = _over_time(scores.T, deviation * np.sqrt(self.weights.T), blocks)
            # These are `[series, blocks]`.
            spread_sums = sum_by_group(spreads, blocks).T
            square_sums = sum_by_group(spreads**2, blocks).T
            deviations = deviation * np.sqrt(variance_of_sum(spread_sums, square_sums, within))
            over_time.append(within)
            over_series.append(
                [self._over_series(spread_sums, deviations, each, blocks) for each in groupings]
            )
        return Correlations(deviation, lengths, over_time, np.transpose(over_series).tolist())

    def _over_series(
        self, spreads: Floats, deviations: Floats, groups: Integers, blocks: Integers
    ) -> float:
        """The correlation within these groups, for sums of `[series, blocks]` final forecasts."""
        _, sizes = np.unique(groups, return_counts=True)
        is_shared = sizes > 1
        if not is_shared.any() or not self.weights.any():
            return _DEFAULT_OVER_SERIES
        units = sum_by_group(spreads, groups) ** 2 + TINY**2
        if_independent = (sum_by_group(deviations**2, groups) / units)[is_shared].mean()
        if_identical = (sum_by_group(deviations, groups) ** 2 / units)[is_shared].mean()

        def totals(cells: Floats) -> Floats:
            """`[blocks, groups, origins]`, of the cells that were tested."""
            by_group = sum_by_group((cells * (self.weights > 0)).transpose(1, 2, 0), groups)
            return sum_by_group(by_group[is_shared].swapaxes(0, 1), blocks).astype(np.float64)

        weights = totals(self.weights) / sizes[is_shared, None]
        if not weights.any():
            return _DEFAULT_OVER_SERIES
        ratios = totals(self.errors) / totals(self.spreads).clip(TINY**2)
        by_origin = weights.sum(axis=(0, 1))
        n_origins = max(by_origin.sum() ** 2 / np.square(by_origin).sum() / self.overlap, 1)
        # The blend was fitted to these few totals, so new ones err more. Those of one origin go
        # together, and count as the root of their number.
        n_totals = n_origins * np.sqrt(len(weights))
        observed = np.average(ratios**2, weights=weights) * (1 + 1 / n_totals)
        correlation = divide(observed - if_independent, if_identical - if_independent)
        return round(float(correlation.clip(0, 1)), 6)


def _over_time(errors: Floats, deviations: Floats, blocks: Integers) -> float:
    """The mean correlation of two errors in one block of the first axis, shrunk to the prior."""
    cross_products = np.square(sum_by_group(errors, blocks)).sum() - np.square(errors).sum()
    # What each sum's cross products would be if its errors were perfectly correlated.
    deviations = deviations.astype(np.float64)
    ceilings = np.square(sum_by_group(deviations, blocks)) - sum_by_group(deviations**2, blocks)
    ceiling = ceilings.sum()
    if ceiling < TINY:
        return _PRIOR_OVER_TIME
    n_sums = ceiling**2 / np.square(ceilings).sum()
    mean = (n_sums * cross_products / ceiling + _PRIOR_OVER_TIME) / (n_sums + 1)
    return round(float(np.clip(mean, 0, 1)), 6)
