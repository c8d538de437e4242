"""What the blend's errors in the backtest say: its bias, its ranges, and those of its totals."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.candidates import Candidate, forecast_each
from peoplecli.forecasting.history import LEAST_FORECAST, TINY, History, divide, row_quantiles
from peoplecli.forecasting.outlook import Correlations, summed_by, summed_variance

# Each origin costs a fit of the whole grid, so a large one gets fewer.
_FEWEST_ORIGINS = 8
_MOST_ORIGINS = 20
_FITTED_CELLS = 2_500_000
_TESTED_SHARE = 0.6
# How far a series' shares follow its own errors, and those of all the series.
_OWN_POWER = 1.5
_OWN_RATE = 4.0
_POOLED_RATE = 20.0
_STEPS = 10
# An origin counts as if its squared error were at most this many times the usual one.
_SHOCK = 3
_SPARSE = 0.2  # The share of zeros from which a series is sparse.
# The prior blend counts as this many horizons of one series' errors, and this many series.
_PRIOR_HORIZONS = 0.5
_PRIOR_SERIES = 10
_LOG_BETWEEN_KNOTS = 1.5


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

    @classmethod
    def run(
        cls, candidates: list[Candidate], history: History, rows: History, horizon: int
    ) -> Self:
        """`rows` is the history with the value of one row in each period."""
        n_origins = np.clip(_FITTED_CELLS // history.values.size, _FEWEST_ORIGINS, _MOST_ORIGINS)
        step = max(min(horizon, _TESTED_SHARE * len(history) / n_origins), 1)
        origins = len(history) - np.round(step * np.arange(n_origins, 0, -1)).astype(np.int64)
        origins = origins[origins >= max((1 - _TESTED_SHARE) * len(history) - 1, 1)]
        shape = (len(origins), len(history.values), horizon)
        forecasts = np.empty((len(candidates), *shape), dtype=np.float32)
        actuals, samples, weights = np.empty((3, *shape), dtype=np.float32)
        for at, origin in enumerate(origins.tolist()):
            past = history.before(origin)
            forecasts[:, at] = forecast_each(candidates, past, horizon, horizon)
            columns = past.ends[:, None] + np.arange(1, horizon + 1)
            actuals[at], weights[at] = history.at(columns)
            samples[at], _ = rows.at(columns)
            known = divide(past.weights.sum(axis=1), history.weights.sum(axis=1))
            # A season that it could not yet see must not count against a method.
            weights[at] *= known[:, None] * (1 if past.cycles == history.cycles else 0.1)
        return cls(origins, forecasts, actuals, samples, weights, max(horizon / step, 1))

    @property
    def horizon(self) -> int:
        return int(self.actuals.shape[2])

    def recency(self, origin: int) -> Floats:
        """`[origins, horizon]`: the weight of each tested period then, or 0 if it was to come."""
        ages = origin - self.origins[:, None] - np.arange(self.horizon)
        half_life = max(np.ptp(self.origins) / 2 if len(self.origins) else 1, 2 * self.horizon)
        return np.where(ages > 0, np.exp2(-ages / half_life), 0)


@dataclass(frozen=True)
class Blend:
    """Each candidate's share of each series, `[knots, series, candidates]`, near and far ahead."""

    shares: Floats
    horizon: int

    @classmethod
    def fit(cls, backtest: Backtest, priors: Floats, n_periods: int) -> Self:
        weights = backtest.weights * backtest.recency(n_periods)[:, None].astype(np.float32)
        weights *= _without_shocks(backtest)[:, :, None]
        n_candidates, _, n_series, horizon = backtest.forecasts.shape
        shares = []
        for kernel in _kernels(horizon, horizon):
            products = np.zeros((n_series, n_candidates, n_candidates), dtype=np.float32)
            for at, of_origin in enumerate(weights * kernel):
                errors = (backtest.forecasts[:, at] - backtest.actuals[at]) * np.sqrt(of_origin)
                products += errors.transpose(1, 0, 2) @ errors.transpose(1, 2, 0)
            n_horizons = (weights @ kernel).sum(axis=0) / kernel.sum() / backtest.overlap
            shares.append(_stack(products, priors, n_horizons / (n_horizons + _PRIOR_HORIZONS)))
        return cls(np.array(shares, dtype=np.float32), horizon)

    def of(self, forecasts: Floats) -> Floats:
        """`[candidates, ..., series, periods]` forecasts as one."""
        kernels = _kernels(self.horizon, forecasts.shape[-1])
        blended: Floats = np.zeros_like(forecasts[0])
        for shares, kernel in zip(self.shares, kernels, strict=True):
            blended += np.einsum("c...sh,sc->...sh", forecasts, shares) * kernel
        return blended.clip(LEAST_FORECAST)


def _without_shocks(backtest: Backtest) -> Floats:
    """`[origins, series]` weights, which are low where even the best candidate missed by far.

    A leap that none could foresee would otherwise drown the differences between them. In a sparse
    series every sale is such a leap, so there all origins count.
    """
    totals = backtest.weights.sum(axis=2)
    squares = [
        (np.square(each - backtest.actuals) * backtest.weights).sum(axis=2)
        for each in backtest.forecasts
    ]
    least = divide(np.min(squares, axis=0), totals, np.nan)
    if not len(least):
        return least
    usual = row_quantiles(least.T, 0.5).T
    zeros = ((backtest.actuals == 0) * backtest.weights).sum(axis=(0, 2))
    is_sparse = zeros > _SPARSE * totals.sum(axis=0)
    return np.where(is_sparse, 1, np.fmin(divide(_SHOCK * usual, least, 1.0), 1))


def _kernels(horizon: int, n_periods: int) -> Floats:
    """`[knots, n_periods]`: weights that sum to 1, and peak evenly along the log of the horizon."""
    knots = np.linspace(0, np.log(horizon), 1 + int(np.log(horizon) / _LOG_BETWEEN_KNOTS))
    distances = np.log(np.arange(1, n_periods + 1))
    return np.array([np.interp(distances, knots, peak) for peak in np.eye(len(knots))], np.float32)


def _stack(products: Floats, priors: Floats, trust: Floats) -> Floats:
    """`[series, candidates]` shares, by a few steps of exponentiated gradient on squared error.

    `products` are the sums of products of the candidates' errors. Stopping early keeps the blend
    near the `priors`, and each series' error is scaled to 1, so that none can sway the others.
    """
    squares = np.einsum("scc->sc", products)
    floors = 1e-4 * squares.mean(axis=1, keepdims=True) + TINY**2
    trust = trust[:, None]
    logs = np.log((squares + floors) / (squares.mean(axis=1, keepdims=True) + floors))
    usual = (trust * logs).sum(axis=0) / (trust.sum() + 1)
    logits = np.log(priors) - _OWN_POWER * (trust * logs + (1 - trust) * usual)
    for _ in range(_STEPS):
        shares = softmax(logits, axis=1)
        gradients = np.einsum("scd,sd->sc", products, shares)
        losses = (gradients * shares).sum(axis=1, keepdims=True) + floors
        gradients = trust * (gradients / losses - 1).clip(-1, 1)
        pooled = gradients.sum(axis=0) / (trust.sum() + _PRIOR_SERIES)
        logits -= (_OWN_RATE * gradients + _POOLED_RATE * pooled) / _STEPS
    found: Floats = softmax(logits, axis=1)
    return found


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
