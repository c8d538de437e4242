"""The history: each series' values on a regular grid, and which of them a forecast must ignore."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.forecasting.calendar import Cycle, Frequency
from peoplecli.forecasting.panel import Panel

TINY = 1e-9
# As a share of a series' mean. A forecast of 0 would leave the other columns nothing to scale.
MIN_FORECAST = 1e-3

# Outliers. Errors are differences of logarithms, of values plus this share of their median.
_LOG_SHIFT = 0.2
# A series' typical error is this quantile of its errors, and at least the minimum.
_TYPICAL_ERROR_QUANTILE = 0.9
_MIN_TYPICAL_ERROR = 0.03
# An outlier's error is this many typical ones. The last value sways a forecast most, so its
# threshold is lower, and lower still if many series end in an outlier.
_OUTLIER_RATIO = 10.0
_LAST_OUTLIER_RATIO = 4.0
_SHARED_LAST_OUTLIER_RATIO = _LAST_OUTLIER_RATIO / 3
# A value with no other cycle to compare it to may be a seasonal peak, unless it errs by this much.
_MIN_UNSEASONAL_ERROR = 2.3
# A series has no outliers if it has fewer values than this, or if this quantile of them is 0.
_MIN_VALUES = 8
_SPARSE_QUANTILE = 0.2
# Outliers in this share of the series at once are an event, such as a holiday.
_EVENT_SHARE = 0.3

# Leading zeros precede a series' opening if its later share of zeros is under this. That share is
# shrunk towards the panel's, which counts as this many values.
_MAX_LATER_ZERO_SHARE = 0.1
_ZERO_SHARE_PRIOR_VALUES = 3


@dataclass(frozen=True)
class History:
    """The grid that levels and seasons are estimated from.

    Attributes:
        values: `[series, periods]`, never negative, and scaled to a mean near 1 in each series.
        weights: The same shape: 0 for a gap, and 1 on average elsewhere.
        first: The first period, by `Frequency.index`.
    """

    values: Floats
    weights: Floats
    frequency: Frequency
    first: int

    @classmethod
    def of(cls, panel: Panel, values: Floats) -> Self:
        """`values` has one for each of the panel's rows."""
        means, weights = panel.grid(values)
        weights /= weights.sum(axis=1, keepdims=True) / (weights > 0).sum(axis=1, keepdims=True)
        return cls(means, weights, panel.frequency, panel.first)

    @property
    def n_series(self) -> int:
        return int(self.values.shape[0])

    @property
    def n_periods(self) -> int:
        return int(self.values.shape[1])

    @property
    def cycles(self) -> list[Cycle]:
        """The cycles that fit into the history at least once."""
        frequency = self.frequency
        return [
            cycle for cycle in frequency.cycles if frequency.periods_in(cycle) <= self.n_periods
        ]

    @cached_property
    def ends(self) -> Integers:
        """`[series]`: the last period with a row."""
        ends: Integers = self.n_periods - 1 - (self.weights[:, ::-1] > 0).argmax(axis=1)
        return ends

    def before(self, period: int) -> Self:
        return replace(self, values=self.values[:, :period], weights=self.weights[:, :period])

    def take(self, periods: Integers) -> tuple[Floats, Floats]:
        """The values and weights of `[series, n]` periods. One outside the grid has no weight."""
        inside = periods.clip(0, self.n_periods - 1)
        weights = np.take_along_axis(self.weights, inside, axis=1) * (inside == periods)
        return np.take_along_axis(self.values, inside, axis=1), weights

    def slots(self, cycle: Cycle, periods: Integers) -> Integers:
        """Each period's position in the cycle."""
        return self.frequency.slots(cycle, self.first + periods)

    def moving_level(self, season: Floats, width: int) -> Floats:
        """The centred moving average of the values, with their `season` taken out."""
        observed = uniform_filter1d(self.weights * self.values, width, mode="constant")
        expected = uniform_filter1d(self.weights * season, width, mode="constant")
        return divide(observed, expected).clip(0)


def divide(numerators: Array, denominators: Array, otherwise: float = 0.0) -> Floats:
    """The quotients, or `otherwise` where a denominator is about 0."""
    quotients = np.full(np.broadcast_shapes(numerators.shape, denominators.shape), otherwise)
    np.divide(numerators, denominators, out=quotients, where=denominators > TINY)
    return quotients


def row_quantiles(table: Floats, quantile: float) -> Floats:
    """`[rows, 1]`: each row's quantile, ignoring NaN. `np.nanquantile` would loop over the rows."""
    counts = (~np.isnan(table)).sum(axis=1, keepdims=True)
    ranks = (quantile * (counts - 1)).astype(np.int64)
    return np.take_along_axis(np.sort(table, axis=1), ranks.clip(0), axis=1)


def find_leading_zeros(history: History) -> Flags:
    """`[series, periods]`: the zeros before a series opened, if it has hardly had one since."""
    present = history.weights > 0
    opened = np.maximum.accumulate(present & (history.values > 0), axis=1)
    n_later = (present & opened).sum(axis=1)
    n_later_zeros = (present & opened & (history.values == 0)).sum(axis=1)
    # A series that has only just opened is judged by the others.
    pooled_share = (n_later_zeros.sum() + 1) / (n_later.sum() + 2)
    prior_zeros = _ZERO_SHARE_PRIOR_VALUES * pooled_share
    zero_shares = (n_later_zeros + prior_zeros) / (n_later + _ZERO_SHARE_PRIOR_VALUES)
    is_dense = (n_later > 0) & (zero_shares < _MAX_LATER_ZERO_SHARE)
    is_leading: Flags = present & ~opened & is_dense[:, None]
    return is_leading


def find_outliers(history: History) -> Flags:
    """`[series, periods]`: the values that no neighbour, in time or in a cycle, comes near."""
    present = history.weights > 0
    values = np.where(present, history.values, np.nan).astype(np.float32)
    logs = np.log(values + _LOG_SHIFT * row_quantiles(values, 0.5) + np.float32(TINY))
    lags = _cycle_lags(history)
    backward_errors, has_earlier_cycle = _best_naive_errors(logs, lags)
    reversed_errors, reversed_has_cycle = _best_naive_errors(logs[:, ::-1], lags)
    errors = np.fmin(backward_errors, reversed_errors[:, ::-1])
    has_other_cycle = has_earlier_cycle | reversed_has_cycle[:, ::-1]
    if not lags:  # Without seasons, no value can be a seasonal peak.
        has_earlier_cycle = has_other_cycle = np.ones_like(present)

    outliers = _are_large(errors, has_other_cycle, _OUTLIER_RATIO)
    is_last = np.arange(history.n_periods) == history.ends[:, None]
    outliers |= is_last & _are_large(backward_errors, has_earlier_cycle, _LAST_OUTLIER_RATIO)
    # If many series end in an outlier, the period may be unfinished, and so in all the others too.
    if outliers[:, -1].sum() > max(_EVENT_SHARE * present[:, -1].sum(), 1):
        suspects = _are_large(backward_errors, has_earlier_cycle, _SHARED_LAST_OUTLIER_RATIO)
        outliers[:, -1] = suspects[:, -1]

    outliers &= present.sum(axis=1)[:, None] >= _MIN_VALUES
    # In a sparse series, every sale would look like an outlier.
    outliers &= row_quantiles(values, _SPARSE_QUANTILE) > 0
    is_event = outliers.sum(axis=0) > np.maximum(_EVENT_SHARE * present.sum(axis=0), 2)
    is_event[-1] = False
    outliers &= ~is_event
    return outliers


def _are_large(errors: Floats, allows_for_season: Flags, ratio: float) -> Flags:
    """Which `[series, periods]` errors are over `ratio` times their series' typical error."""
    typical = row_quantiles(np.where(allows_for_season, errors, np.nan), _TYPICAL_ERROR_QUANTILE)
    limits = ratio * typical.clip(_MIN_TYPICAL_ERROR)
    limits = np.where(allows_for_season, limits, np.fmax(limits, _MIN_UNSEASONAL_ERROR))
    is_large: Flags = errors > limits
    return is_large


def _best_naive_errors(values: Floats, lags: set[int]) -> tuple[Floats, Flags]:
    """The least error of a few naive forecasts of each value, and whether any was seasonal."""
    previous = _previous(values)
    errors = np.fmin(np.abs(values - previous), np.abs(values - _previous(previous)))
    is_seasonal = np.zeros(values.shape, dtype=bool)
    for lag in lags:
        last_cycle = _lagged(values, lag)
        at_latest_level = last_cycle + previous - _lagged(previous, lag)
        errors = np.fmin(errors, np.abs(values - last_cycle))
        errors = np.fmin(errors, np.abs(values - at_latest_level))
        is_seasonal |= ~np.isnan(last_cycle)
    return errors, is_seasonal


def _cycle_lags(history: History) -> set[int]:
    """Each cycle's length. A year is no whole number of days or weeks, so it has three."""
    lags = set()
    for cycle in history.cycles:
        length = history.frequency.periods_in(cycle)
        lags.add(length)
        if cycle.year:
            lags |= {length - 1, length + 1}
    return {max(lag, 1) for lag in lags}


def _lagged(values: Floats, lag: int) -> Floats:
    """The value `lag` periods earlier, or NaN."""
    lagged = np.roll(values, lag, axis=1)
    lagged[:, :lag] = np.nan
    return lagged


def _previous(values: Floats) -> Floats:
    """The nearest earlier value that is not NaN."""
    lagged = _lagged(values, 1)
    periods = np.where(np.isnan(lagged), 0, np.arange(lagged.shape[1]))
    return np.take_along_axis(lagged, np.maximum.accumulate(periods, axis=1), axis=1)
