"""Textbook forecasting methods. Each fits every series at once, as `[series, periods]` arrays.

A smoother runs for a grid of parameters side by side, and averages their forecasts by how well
each did one step ahead. On a short series that is steadier than the single best set.
"""

from itertools import product
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Array, Floats
from peoplecli.forecasting.history import TINY, divide, row_quantiles

_ALPHAS = (0.02, 0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
# An error this many steps back counts half in the choice of parameters.
_HALF_LIFE = 60
_NAIVE_WINDOW = 24
# A ridge penalty on a line's slope, which halves that of five values and spares that of twenty.
_SLOPE_PENALTY = 10
_STRETCHES = 6
# Of squared t statistics: the sum of two that chance may give, and the most that one counts for.
_CHANCE = 4
_MOST_EVIDENCE = 50


class Past(NamedTuple):
    """The values up to a forecast's origin, and their weights: from 0, for a gap, to 1."""

    values: Floats
    weights: Floats


class Method(Protocol):
    def fit(self, past: Past) -> Self: ...

    def predict(self, horizon: int) -> Floats:
        """`[series, horizon]`: the forecasts of the periods that follow the past."""


class Holt:
    """Exponential smoothing of a level and a slope, of which the other methods are cases.

    `alphas` smooth the level, `betas` the slope, and `phis` damp it. The first slope is `drift`
    times that of the series' least-squares line.
    """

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

    def fit(self, past: Past) -> Self:
        losses, evidence = self._smooth(past)
        self._shares = softmax(-evidence * np.log(losses + TINY**2), axis=0)
        return self

    def predict(self, horizon: int) -> Floats:
        steps = np.cumsum(self._phis ** np.arange(1, horizon + 1), axis=1)
        levels = self._centres + (self._shares * self._levels).sum(axis=0)
        forecasts: Floats = levels[:, None] + (self._shares * self._slopes).T @ steps
        return forecasts

    def _smooth(self, past: Past) -> tuple[Array, Array]:
        """Sets the last states. Gives the sums of squared one-step errors, and half their count."""
        self._centres = divide((past.values * past.weights).sum(axis=1), past.weights.sum(axis=1))
        values = np.ascontiguousarray(past.values.T - self._centres, dtype=np.float32)
        weights = np.ascontiguousarray(past.weights.T, dtype=np.float32)
        totals = np.cumsum(weights, axis=0)
        # Until it has seen 1 / alpha values, a level is their mean, which needs no first guess.
        least_gains = weights / totals.clip(TINY)
        started = (totals > weights).astype(np.float32)
        scored = weights * started
        recency = np.exp2(np.arange(-len(values), 0, dtype=np.float32) / _HALF_LIFE)

        levels = np.zeros((len(self._alphas), values.shape[1]), dtype=np.float32)
        losses = np.zeros_like(levels)
        slopes = np.zeros_like(levels)
        if self._drift:
            slopes += self._drift * _line_slopes(past)
        slope_gains = self._alphas * self._betas
        follows_slope = slope_gains.any()
        for at in np.flatnonzero(totals.any(axis=1)):
            if follows_slope:
                slopes -= slopes * (1 - self._phis) * started[at]
            levels += slopes
            errors = values[at] - levels
            levels += np.maximum(self._alphas * weights[at], least_gains[at]) * errors
            errors *= scored[at]
            losses += np.square(errors) * recency[at]
            if follows_slope:
                slopes += slope_gains * errors
        self._levels = levels
        self._slopes = slopes
        return losses, recency @ scored / 2


class Naive(Holt):
    """The last value, which is the best forecast of a random walk."""

    def __init__(self) -> None:
        super().__init__((1.0,))

    def fit(self, past: Past) -> Self:
        """Earlier values matter only where the last ones have little weight."""
        return super().fit(Past(*(each[:, -_NAIVE_WINDOW:] for each in past)))


class SimpleExponentialSmoothing(Holt):
    """A level with no slope."""

    def __init__(self, alphas: tuple[float, ...] = _ALPHAS) -> None:
        super().__init__(alphas)


class Theta(Holt):
    """Simple smoothing with a constant drift. The classic method takes half the line's slope."""

    def __init__(self, drift: float = 0.5) -> None:
        super().__init__(_ALPHAS[2:], phis=(0.995,), drift=drift)


class DampedTrend(Holt):
    """Gardner and McKenzie's method: a slope that follows the series, and fades ahead."""

    def __init__(self) -> None:
        super().__init__((0.15, 0.4, 0.7, 1.0), (0.02, 0.1, 0.35), (0.9, 0.98), drift=1.0)


class SeasonalSmoothing(Holt):
    """Smooths each period of a cycle by itself, such as each hour of the day.

    With an alpha of 1 and no `trend`, that is the seasonal naive forecast. A period that a series
    has never had gets NaN.
    """

    def __init__(self, length: int, *, trend: bool) -> None:
        if trend:
            super().__init__((0.3, 0.6, 1.0), (0.1, 0.4, 0.9), (0.8, 0.95))
        else:
            super().__init__((0.1, 0.25, 0.45, 0.7, 1.0))
        self._length = length

    def fit(self, past: Past) -> Self:
        by_slot = Past(*map(self._by_slot, past))
        losses, evidence = self._smooth(by_slot)
        # The slots of a series share their parameters. Their errors are far from independent.
        losses = losses.reshape(len(losses), -1, self._length).sum(axis=2)
        losses = losses.repeat(self._length, axis=1)
        self._shares = softmax(-3 * evidence * np.log(losses + TINY**2), axis=0)
        self._centres[~by_slot.weights.any(axis=1)] = np.nan
        return self

    def predict(self, horizon: int) -> Floats:
        n_cycles = -(-horizon // self._length)
        by_slot = super().predict(n_cycles).reshape(-1, self._length, n_cycles)
        return by_slot.transpose(0, 2, 1).reshape(len(by_slot), -1)[:, :horizon]

    def _by_slot(self, table: Floats) -> Floats:
        """`[series * length, cycles]`, where the last cycle ends with the past."""
        padded = np.pad(table, ((0, 0), (-table.shape[1] % self._length, 0)))
        by_slot = padded.reshape(len(table), -1, self._length).transpose(0, 2, 1)
        return by_slot.reshape(len(table) * self._length, -1)


def _line_slopes(past: Past) -> Floats:
    """The slopes of the least-squares lines, less what a step or a random walk would explain."""
    values, weights = past
    times = np.arange(values.shape[1])
    centred = times - divide(weights @ times, weights.sum(axis=1))[:, None]
    squares = (weights * np.square(centred)).sum(axis=1)
    slopes = (weights * centred * values).sum(axis=1) / (squares + _SLOPE_PENALTY)

    # A step spoils few of the changes over a short stretch, so their median bounds a true slope.
    lags = (weights > 0).sum(axis=1, keepdims=True) // _STRETCHES + 1
    earlier = (times - lags).clip(0)
    changes = (values - np.take_along_axis(values, earlier, axis=1)) / lags
    known = (weights > 0) & (np.take_along_axis(weights, earlier, axis=1) > 0) & (times >= lags)
    usual = np.nan_to_num(row_quantiles(np.where(known, changes, np.nan), 0.5)[:, 0])
    limits = 2 * np.abs(usual) * (usual * slopes > 0)

    # James and Stein's shrinkage, by the squared t statistics of this series and of all.
    variances = divide(
        (np.square(changes - slopes[:, None]) * known).sum(axis=1), known.sum(axis=1)
    )
    evidence = (np.square(slopes) * _STRETCHES / (variances + TINY**2)).clip(max=_MOST_EVIDENCE)
    shares = 1 - _CHANCE / (evidence + evidence.mean()).clip(_CHANCE)
    shrunk: Floats = shares * slopes.clip(-limits, limits)
    return shrunk
