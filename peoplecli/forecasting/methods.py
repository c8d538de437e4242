"""Textbook forecasting methods, and the candidates among them that a blend chooses from.

Each method fits every series at once, as `[series, periods]` arrays. A smoother runs for a grid of
parameters side by side, and averages their forecasts by how well each did one step ahead. On a
short series that is steadier than the single best set.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Array, Floats
from peoplecli.forecasting.history import TINY, History, divide, row_quantiles
from peoplecli.forecasting.seasons import Seasons, shut_factors


class Window(NamedTuple):
    """The `[series, periods]` values up to a forecast's origin. A gap has a weight of 0."""

    values: Floats
    weights: Floats


class Method(Protocol):
    """A forecasting method: all that the backtest knows of one."""

    def fit(self, window: Window) -> Self: ...

    def predict(self, horizon: int) -> Floats:
        """`[series, horizon]`: the forecasts of the periods that follow the window."""


class Holt:
    """Exponential smoothing of a level and a slope, of which the other methods are cases.

    Its states are `[parameter sets, series]`, for every combination of the parameters.

    Args:
        alphas: Smoothing rates of the level.
        betas: Smoothing rates of the slope, as shares of alpha.
        phis: Damping factors of the slope.
        drift: The first slope, as a share of that of the series' least-squares line.
    """

    # An error this many periods back counts half in the choice of parameters.
    ERROR_HALF_LIFE = 60

    def __init__(
        self,
        alphas: tuple[float, ...],
        betas: tuple[float, ...] = (0.0,),
        phis: tuple[float, ...] = (1.0,),
        drift: float = 0.0,
    ) -> None:
        grid = np.array(list(product(alphas, betas, phis)), dtype=np.float32)
        self._alphas, self._betas, self._phis = grid.T[:, :, None]
        self._drift = drift

    def fit(self, window: Window) -> Self:
        squared_errors, n_errors = self._smooth(window)
        self._shares = _likelihood_shares(squared_errors, n_errors)
        return self

    def predict(self, horizon: int) -> Floats:
        damped_steps = np.cumsum(self._phis ** np.arange(1, horizon + 1), axis=1)
        levels = self._means + (self._shares * self._levels).sum(axis=0)
        forecasts: Floats = levels[:, None] + (self._shares * self._slopes).T @ damped_steps
        return forecasts

    def _smooth(self, window: Window) -> tuple[Array, Array]:
        """Sets the last states. Returns the sums of squared one-step errors, and their counts."""
        weighted_sums = (window.values * window.weights).sum(axis=1)
        self._means = divide(weighted_sums, window.weights.sum(axis=1))
        # These are `[periods, series]`, so that each step reads contiguous memory.
        values = np.ascontiguousarray(window.values.T - self._means, dtype=np.float32)
        weights = np.ascontiguousarray(window.weights.T, dtype=np.float32)
        weights_so_far = np.cumsum(weights, axis=0)
        # Until it has seen 1 / alpha values, a level is their mean, which needs no first guess.
        min_gains = weights / weights_so_far.clip(TINY)
        has_started = (weights_so_far > weights).astype(np.float32)
        error_weights = weights * has_started
        recency = np.exp2(np.arange(-len(values), 0, dtype=np.float32) / self.ERROR_HALF_LIFE)

        levels = np.zeros((len(self._alphas), values.shape[1]), dtype=np.float32)
        slopes = np.zeros_like(levels)
        squared_errors = np.zeros_like(levels)
        if self._drift:
            slopes += self._drift * _shrunk_line_slopes(window)
        updates_slope = self._betas.any()
        for period in np.flatnonzero(weights_so_far.any(axis=1)):
            if updates_slope:
                slopes -= slopes * (1 - self._phis) * has_started[period]
            levels += slopes
            errors = values[period] - levels
            gains = np.minimum(self._alphas * weights[period], 1)
            levels += np.maximum(gains, min_gains[period]) * errors
            squared_errors += np.square(errors * error_weights[period]) * recency[period]
            if updates_slope:
                slopes += self._betas * gains * (errors * has_started[period])
        self._levels = levels
        self._slopes = slopes
        return squared_errors, recency @ error_weights


class Naive(Holt):
    """The last value, which is the best forecast of a random walk."""

    # Earlier values matter only where the last ones have little weight.
    N_PERIODS = 24

    def __init__(self) -> None:
        super().__init__(alphas=(1.0,))

    def fit(self, window: Window) -> Self:
        latest = slice(-self.N_PERIODS, None)
        return super().fit(Window(window.values[:, latest], window.weights[:, latest]))


class SimpleExponentialSmoothing(Holt):
    """A level with no slope."""

    def __init__(
        self, alphas: tuple[float, ...] = (0.02, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
    ) -> None:
        super().__init__(alphas)


class Theta(Holt):
    """Simple smoothing with a constant drift. The classic method takes half the line's slope."""

    def __init__(self, drift: float = 0.5, phi: float = 0.995) -> None:
        super().__init__(alphas=(0.1, 0.2, 0.35, 0.55, 0.8, 1.0), phis=(phi,), drift=drift)


class DampedTrend(Holt):
    """Gardner and McKenzie's method: a slope that follows the series, and fades ahead."""

    def __init__(self) -> None:
        super().__init__(
            alphas=(0.15, 0.4, 0.7, 1.0), betas=(0.02, 0.1, 0.35), phis=(0.9, 0.98), drift=1.0
        )


class SeasonalSmoothing(Holt):
    """Smooths each slot of a cycle as a series of its own, such as each hour of the day.

    With an alpha of 1 and no `trend`, that is the seasonal naive forecast. A slot that a series
    has never had gets NaN.
    """

    # The slots of a series share their parameters. Their errors are far from independent, so all
    # the slots together count as this many.
    INDEPENDENT_SLOTS = 3

    def __init__(self, n_slots: int, *, trend: bool) -> None:
        if trend:
            super().__init__(alphas=(0.3, 0.6, 1.0), betas=(0.1, 0.4, 0.9), phis=(0.8, 0.95))
        else:
            super().__init__(alphas=(0.1, 0.25, 0.45, 0.7, 1.0))
        self._n_slots = n_slots

    def fit(self, window: Window) -> Self:
        by_slot = Window(self._by_slot(window.values), self._by_slot(window.weights))
        slot_errors, n_errors = self._smooth(by_slot)
        series_errors = slot_errors.reshape(len(slot_errors), -1, self._n_slots).sum(axis=2)
        squared_errors = series_errors.repeat(self._n_slots, axis=1)
        self._shares = _likelihood_shares(squared_errors, self.INDEPENDENT_SLOTS * n_errors)
        self._means[~by_slot.weights.any(axis=1)] = np.nan
        return self

    def predict(self, horizon: int) -> Floats:
        n_cycles = math.ceil(horizon / self._n_slots)
        by_slot = super().predict(n_cycles).reshape(-1, self._n_slots, n_cycles)
        return by_slot.transpose(0, 2, 1).reshape(len(by_slot), -1)[:, :horizon]

    def _by_slot(self, table: Floats) -> Floats:
        """`[series, periods]` as `[series * slots, cycles]`. The first cycle is padded."""
        padded = np.pad(table, ((0, 0), (-table.shape[1] % self._n_slots, 0)))
        by_slot = padded.reshape(len(table), -1, self._n_slots).transpose(0, 2, 1)
        return by_slot.reshape(len(table) * self._n_slots, -1)


def _likelihood_shares(squared_errors: Array, n_errors: Array) -> Floats:
    """Each parameter set's share, in proportion to its Gaussian likelihood `SSE ** (-n / 2)`."""
    shares: Floats = softmax(-n_errors / 2 * np.log(squared_errors + TINY**2), axis=0)
    return shares


# A ridge penalty on a line's slope, which halves that of five values and spares that of twenty.
_SLOPE_PENALTY = 10
# A slope is checked against the changes over one of this many stretches of the series, and is at
# most this many times their median.
_N_STRETCHES = 6
_MAX_SLOPE_RATIO = 2
# Of squared t statistics: the sum of two that chance may give, and the most that one counts for.
_CHANCE_T_SQUARED = 4
_MAX_T_SQUARED = 50


def _shrunk_line_slopes(window: Window) -> Floats:
    """`[series]`: least-squares slopes, less what a step or a random walk would explain."""
    values, weights = window
    times = np.arange(values.shape[1])
    centred_times = times - divide(weights @ times, weights.sum(axis=1))[:, None]
    squares = (weights * np.square(centred_times)).sum(axis=1)
    slopes = (weights * centred_times * values).sum(axis=1) / (squares + _SLOPE_PENALTY)

    # A step spoils few of the changes over a short stretch, so their median bounds a true slope.
    lags = (weights > 0).sum(axis=1, keepdims=True) // _N_STRETCHES + 1
    earlier = (times - lags).clip(0)
    changes = (values - np.take_along_axis(values, earlier, axis=1)) / lags
    known = (weights > 0) & (np.take_along_axis(weights, earlier, axis=1) > 0) & (times >= lags)
    medians = np.nan_to_num(row_quantiles(np.where(known, changes, np.nan), 0.5)[:, 0])
    limits = np.where(medians * slopes > 0, _MAX_SLOPE_RATIO * np.abs(medians), 0)

    # James-Stein shrinkage, by the squared t statistics of this series and of all.
    scatter = (np.square(changes - slopes[:, None]) * known).sum(axis=1)
    variances = divide(scatter, known.sum(axis=1))
    t_squared = (np.square(slopes) * _N_STRETCHES / (variances + TINY**2)).clip(max=_MAX_T_SQUARED)
    shrinkage = _CHANCE_T_SQUARED / (t_squared + t_squared.mean()).clip(_CHANCE_T_SQUARED)
    shrunk: Floats = (1 - shrinkage) * slopes.clip(-limits, limits)
    return shrunk


# A method sees this many horizons, within these lengths, but at least this many short cycles.
_WINDOW_HORIZONS = 4
_MIN_WINDOW = 256
_MAX_WINDOW = 1_000
_WINDOW_CYCLES = 4
# A year counts as a short cycle if it has no more slots than weeks.
_MAX_SLOTS_OF_YEAR = 53
# The slow smoother remembers about one horizon, and has an alpha of at most this.
_MAX_SLOW_ALPHA = 0.2


@dataclass(frozen=True)
class CandidateMethod:
    """A method that forecasts the series with their `n_cycles` shortest seasons divided out.

    Its `prior` is its weight before any backtest. That is low if it can miss a level by far.
    """

    method: Method
    n_cycles: int
    prior: float = 1.0


def candidates_for(history: History, horizon: int) -> list[CandidateMethod]:
    """The candidates for this history. The first answers wherever another gives NaN.

    Some go without a season, or without the longer ones, as those may be chance.
    """
    n_cycles = len(history.cycles)
    slow_alpha = min(_MAX_SLOW_ALPHA, 1 / horizon)
    candidates = [
        CandidateMethod(SimpleExponentialSmoothing(), n_cycles),
        CandidateMethod(Naive(), n_cycles),
        CandidateMethod(Theta(), n_cycles),
        CandidateMethod(Theta(drift=1.0, phi=1.0), n_cycles),
        CandidateMethod(DampedTrend(), n_cycles),
        CandidateMethod(SimpleExponentialSmoothing(alphas=(slow_alpha,)), n_cycles, prior=0.4),
    ]
    if n_cycles > 0:
        candidates.append(CandidateMethod(Naive(), n_cycles=0, prior=2.0))
        candidates.append(CandidateMethod(SimpleExponentialSmoothing(), n_cycles=0))
    if n_cycles > 1:
        candidates.append(CandidateMethod(SimpleExponentialSmoothing(), n_cycles=1))
        candidates.append(CandidateMethod(DampedTrend(), n_cycles=1))
    lengths = _short_cycle_lengths(history)
    if lengths:
        shortest = SeasonalSmoothing(lengths[0], trend=True)
        longest = SeasonalSmoothing(lengths[-1], trend=False)
        candidates.append(CandidateMethod(shortest, n_cycles=0, prior=0.3))
        candidates.append(CandidateMethod(longest, n_cycles=0, prior=0.3))
    return candidates


def forecast_candidates(
    candidates: list[CandidateMethod], history: History, horizon: int, n_ahead: int
) -> Floats:
    """`[candidates, series, n_ahead]`: the periods that follow each series' own last row."""
    width = _window_width(history, horizon)
    periods = history.ends[:, None] + np.arange(1 - width, 1 + n_ahead)
    values, weights = history.take(periods[:, :width])
    seasons = Seasons.fit(history)
    all_periods = np.arange(history.n_periods + n_ahead)
    shut = shut_factors(history, all_periods)
    forecasts = np.empty((len(candidates), history.n_series, n_ahead), dtype=np.float32)
    for n_cycles in {candidate.n_cycles for candidate in candidates}:
        season = seasons.factors(all_periods, n_cycles) * shut
        season = np.take_along_axis(season, periods.clip(0), axis=1)
        past_season = season[:, :width]
        future_season = season[:, width:]
        # Weighted by its season, a level is total sales over total season. A plain mean of ratios
        # would be low, as an index is high just where chance put the sales.
        window = Window(values / past_season, weights.clip(max=1) * past_season)
        for position, candidate in enumerate(candidates):
            if candidate.n_cycles == n_cycles:
                forecasts[position] = candidate.method.fit(window).predict(n_ahead) * future_season
    return np.where(np.isnan(forecasts), forecasts[0], forecasts).clip(0)


def _window_width(history: History, horizon: int) -> int:
    """How many of the latest periods a method sees."""
    for_horizon = min(max(_WINDOW_HORIZONS * horizon, _MIN_WINDOW), _MAX_WINDOW)
    for_cycles = _WINDOW_CYCLES * max(_short_cycle_lengths(history), default=0)
    return min(max(for_horizon, for_cycles), history.n_periods)


def _short_cycle_lengths(history: History) -> list[int]:
    """The lengths of the cycles in which each period has a slot of its own."""
    return [
        cycle.length
        for cycle in history.cycles
        if history.frequency.periods_in(cycle) == cycle.length
        and (not cycle.year or cycle.length <= _MAX_SLOTS_OF_YEAR)
    ]
