"""The rolling-origin backtest of the candidates, and the blend of them that it chooses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.history import MIN_FORECAST, TINY, History, divide, row_quantiles
from peoplecli.forecasting.methods import CandidateMethod, forecast_candidates

# Each origin costs a fit of the whole grid, so a large grid gets fewer, for about this many cells.
_FITTED_CELLS = 2_500_000
_MIN_ORIGINS = 8
MAX_ORIGINS = 20
# The origins lie in this last share of the history.
_TESTED_SHARE = 0.6
# The weight of an origin that came too early to see one of the history's cycles. A season that it
# could not yet see must not count against a method.
_UNSEEN_CYCLE_WEIGHT = 0.1
# An error's weight halves over half the span of the origins, and at least this many horizons.
_MIN_HALF_LIFE_HORIZONS = 2

# A candidate's initial share is proportional to prior * squared_error ** -_ERROR_POWER.
_ERROR_POWER = 1.5
# Squared errors are raised by this share of their mean, so that none is 0.
_ERROR_FLOOR = 1e-4
# The total step sizes of the descent: on a series' own errors, and on those of all series.
_SERIES_STEP_SIZE = 4.0
_POOLED_STEP_SIZE = 20.0
_N_STEPS = 10
# The prior blend counts as this many horizons of one series' errors, and as this many series.
_PRIOR_HORIZONS = 0.5
_PRIOR_SERIES = 10
# An origin counts as if its squared error were at most this many times the median origin's.
_MAX_SHOCK = 3
_SPARSE_ZERO_SHARE = 0.2
# A series is half noisy if its variance from period to period is this share of its squared mean.
_HALF_NOISY_VARIANCE = 0.1
# Shares vary with the distance ahead, between knots that are this far apart in its logarithm.
_KNOT_SPACING = 1.5


@dataclass(frozen=True)
class Backtest:
    """What each candidate would have forecast from earlier periods alone.

    Attributes:
        origins: `[origins]`: how many periods were known.
        forecasts: `[candidates, origins, series, horizon]`.
        actuals: `[origins, series, horizon]`: each period's mean.
        samples: The same, but the value of one row where a period has several.
        weights: The same shape: 0 for a gap, and less where little of the history was known.
        overlap: How many origins forecast each period.
    """

    origins: Integers
    forecasts: Floats
    actuals: Floats
    samples: Floats
    weights: Floats
    overlap: float
    n_periods: int

    @classmethod
    def run(
        cls,
        candidates: list[CandidateMethod],
        history: History,
        sampled: History,
        horizon: int,
        max_origins: int,
    ) -> Self:
        """`history` holds each period's mean; `sampled` holds one randomly drawn row instead."""
        origins, spacing = _choose_origins(history, horizon, max_origins)
        shape = (len(origins), history.n_series, horizon)
        forecasts = np.empty((len(candidates), *shape), dtype=np.float32)
        actuals, samples, weights = np.empty((3, *shape), dtype=np.float32)
        for position, origin in enumerate(origins.tolist()):
            past = history.before(origin)
            forecasts[:, position] = forecast_candidates(candidates, past, horizon, horizon)
            periods = past.ends[:, None] + np.arange(1, horizon + 1)
            actuals[position], weights[position] = history.take(periods)
            samples[position], _ = sampled.take(periods)
            known_shares = divide(past.weights.sum(axis=1), history.weights.sum(axis=1))
            cycle_weight = 1 if past.cycles == history.cycles else _UNSEEN_CYCLE_WEIGHT
            weights[position] *= known_shares[:, None] * cycle_weight
        overlap = max(horizon / spacing, 1)
        return cls(origins, forecasts, actuals, samples, weights, overlap, history.n_periods)

    @cached_property
    def noisiness(self) -> Floats:
        """`[series]`: from 0 for a smooth series to 1 for a sparse count."""
        errors = self.forecasts[0] - self.actuals
        pair_weights = self.weights[:, :, 1:] * (self.weights[:, :, :-1] > 0)
        squared_jumps = (np.square(np.diff(errors)) * pair_weights).sum(axis=(0, 2))
        variances = divide(squared_jumps, 2 * pair_weights.sum(axis=(0, 2)))
        totals = (self.actuals * self.weights).sum(axis=(0, 2))
        means = divide(totals, self.weights.sum(axis=(0, 2)))
        return divide(variances, variances + _HALF_NOISY_VARIANCE * np.square(means))

    @property
    def horizon(self) -> int:
        return int(self.actuals.shape[2])

    def recency(self, now: int) -> Floats:
        """`[origins, horizon]`: each tested period's weight as of `now`, or 0 if yet to come."""
        ages = now - self.origins[:, None] - np.arange(self.horizon)
        half_span = np.ptp(self.origins) / 2 if len(self.origins) else 1
        half_life = max(half_span, _MIN_HALF_LIFE_HORIZONS * self.horizon)
        return np.where(ages > 0, np.exp2(-ages / half_life), 0)

    def recent_weights(self) -> Floats:
        """`[origins, series, horizon]`: the weights times their recency at the history's end."""
        return self.weights * self.recency(self.n_periods)[:, None].astype(np.float32)


def _choose_origins(history: History, horizon: int, max_origins: int) -> tuple[Integers, float]:
    """Evenly spaced origins, at most a horizon apart, and their spacing."""
    n_periods = history.n_periods
    n_origins = min(max(_FITTED_CELLS // history.values.size, _MIN_ORIGINS), max_origins)
    spacing = max(min(horizon, _TESTED_SHARE * n_periods / n_origins), 1)
    origins = n_periods - np.round(spacing * np.arange(n_origins, 0, -1)).astype(np.int64)
    earliest = max((1 - _TESTED_SHARE) * n_periods - 1, 1)
    return origins[origins >= earliest], spacing


@dataclass(frozen=True)
class MethodBlend:
    """A weighted mean of the candidates, which differs by series and by distance ahead.

    Attributes:
        shares: `[knots, series, candidates]`, for knots from one period ahead to the `horizon`.
    """

    shares: Floats
    horizon: int

    @classmethod
    def fit(cls, backtest: Backtest, priors: Floats) -> Self:
        weights = backtest.recent_weights()
        weights *= _shock_weights(backtest)[:, :, None]
        shares = []
        for kernel in _knot_kernels(backtest.horizon, backtest.horizon):
            products = _error_products(backtest, weights * kernel)
            n_horizons = (weights @ kernel).sum(axis=0) / kernel.sum() / backtest.overlap
            credibility = n_horizons / (n_horizons + _PRIOR_HORIZONS)
            shares.append(_fit_shares(products, priors, credibility))
        return cls(np.array(shares, dtype=np.float32), backtest.horizon)

    def combine(self, forecasts: Floats) -> Floats:
        """`[candidates, ..., series, periods]` forecasts as `[..., series, periods]`."""
        kernels = _knot_kernels(self.horizon, forecasts.shape[-1])
        blended: Floats = np.zeros_like(forecasts[0])
        for shares, kernel in zip(self.shares, kernels, strict=True):
            blended += np.einsum("c...sh,sc->...sh", forecasts, shares) * kernel
        return blended.clip(MIN_FORECAST)


def _shock_weights(backtest: Backtest) -> Floats:
    """`[origins, series]` weights, which are low where even the best candidate missed by far.

    A leap that none could foresee would otherwise drown the differences between them. In a sparse
    series every sale is such a leap, so there all origins count.
    """
    total_weights = backtest.weights.sum(axis=2)
    squared_errors = [
        (np.square(forecasts - backtest.actuals) * backtest.weights).sum(axis=2)
        for forecasts in backtest.forecasts
    ]
    best_errors = divide(np.min(squared_errors, axis=0), total_weights, np.nan)
    if not len(backtest.origins):
        return best_errors
    median_errors = row_quantiles(best_errors.T, 0.5).T
    weights = np.fmin(divide(_MAX_SHOCK * median_errors, best_errors, 1.0), 1)
    zero_weights = ((backtest.actuals == 0) * backtest.weights).sum(axis=(0, 2))
    is_sparse = zero_weights > _SPARSE_ZERO_SHARE * total_weights.sum(axis=0)
    return np.where(is_sparse, 1, weights)


def _knot_kernels(horizon: int, n_ahead: int) -> Floats:
    """`[knots, n_ahead]`: hat functions that sum to 1, evenly spaced in the log of the distance."""
    knots = np.linspace(0, np.log(horizon), 1 + int(np.log(horizon) / _KNOT_SPACING))
    log_distances = np.log(np.arange(1, n_ahead + 1))
    kernels = [np.interp(log_distances, knots, heights) for heights in np.eye(len(knots))]
    return np.array(kernels, dtype=np.float32)


def _error_products(backtest: Backtest, weights: Floats) -> Floats:
    """`[series, candidates, candidates]`: weighted sums of the products of their errors.

    Among small counts, which period a sale falls in is chance, and would drown a miss of the total.
    So errors move towards their mean over the horizon, as far as the series is noisy.
    """
    n_candidates, n_origins, n_series, _ = backtest.forecasts.shape
    products = np.zeros((n_series, n_candidates, n_candidates), dtype=np.float32)
    for origin in range(n_origins):
        errors = backtest.forecasts[:, origin] - backtest.actuals[origin]
        means = divide((errors * weights[origin]).sum(axis=2), weights[origin].sum(axis=1))
        errors += backtest.noisiness[:, None] * (means[:, :, None] - errors)
        errors *= np.sqrt(weights[origin])
        products += errors.transpose(1, 0, 2) @ errors.transpose(1, 2, 0)
    return products


def _fit_shares(products: Floats, priors: Floats, credibility: Floats) -> Floats:
    """`[series, candidates]` shares, by a few steps of exponentiated gradient on squared error.

    Stopping early keeps the blend near the `priors`. Each series' error is scaled to 1, so that
    none can sway the others. Its `credibility`, from 0 to 1, is how far its own errors count.
    """
    credibility = credibility[:, None]
    squared_errors = np.einsum("scc->sc", products)
    mean_errors = squared_errors.mean(axis=1, keepdims=True)
    floors = _ERROR_FLOOR * mean_errors + TINY**2
    log_errors = np.log((squared_errors + floors) / (mean_errors + floors))
    pooled_log_errors = (credibility * log_errors).sum(axis=0) / (credibility.sum() + 1)
    log_errors = credibility * log_errors + (1 - credibility) * pooled_log_errors
    logits = np.log(priors) - _ERROR_POWER * log_errors
    for _ in range(_N_STEPS):
        shares = softmax(logits, axis=1)
        gradients = np.einsum("scd,sd->sc", products, shares)
        losses = (gradients * shares).sum(axis=1, keepdims=True) + floors
        gradients = credibility * (gradients / losses - 1).clip(-1, 1)
        pooled_gradients = gradients.sum(axis=0) / (credibility.sum() + _PRIOR_SERIES)
        logits -= (_SERIES_STEP_SIZE * gradients + _POOLED_STEP_SIZE * pooled_gradients) / _N_STEPS
    return np.asarray(softmax(logits, axis=1))
