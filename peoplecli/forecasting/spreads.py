"""The backtest's errors: their mean size, or spread, and their bias.

A spread is the expected absolute error h periods ahead, modelled as `unit * size * growth`:

    unit = (_FORECAST_SHARE * forecast + _LEVEL_SHARE * recent level) ** _UNIT_POWER
    size = the series' sum of |error| / growth over its sum of units, shrunk towards a prior
    growth = (1 + rate * (h - 1)) ** power, averaged over `_GROWTH_CURVES` on the log scale

At each origin it comes from the errors that were known by then, so the backtest's errors in
spreads are out of sample, like those of new rows. The `moments` axis is the backtest's origins
followed by the end of the history.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Floats
from peoplecli.forecasting.backtest import Backtest
from peoplecli.forecasting.calendar import DAY
from peoplecli.forecasting.history import TINY, History, divide


class _GrowthCurve(NamedTuple):
    """At a distance of h periods, errors have grown by `(1 + rate * (h - 1)) ** power`."""

    rate: float
    power: float


# Noise on top of a random walk lowers the rate, and a trend raises the power.
_GROWTH_CURVES = (
    _GrowthCurve(rate=1, power=0.05),
    _GrowthCurve(rate=0.03, power=0.5),
    _GrowthCurve(rate=0.1, power=0.5),
    _GrowthCurve(rate=1, power=0.2),
    _GrowthCurve(rate=0.3, power=0.5),
    _GrowthCurve(rate=1, power=0.5),  # A random walk.
    _GrowthCurve(rate=1, power=0.7),
    _GrowthCurve(rate=1, power=0.9),
)
# A curve's log prior is `-penalty * (power - expected power) ** 2`.
_EXPECTED_POWER = 0.45
_POWER_PENALTY = 5
# A curve's log posterior is its log prior + _SERIES_EVIDENCE * the series' total log-likelihood
# + _POOLED_EVIDENCE * the mean log-likelihood per error of all series.
_SERIES_EVIDENCE = 0.5
_POOLED_EVIDENCE = 40

# The unit is a mix of the forecast and the recent level, so that a forecast of 0 still has one, to
# a power that lies between a count's 0.5 and a percentage's 1.
_FORECAST_SHARE = 0.8
_LEVEL_SHARE = 0.2
_UNIT_POWER = 0.6
_LEVEL_FLOOR = 0.01

# The recent level and change have this half-life, and look back this many half-lives.
_RECENT_HALF_LIFE = 24
_RECENT_HALF_LIVES = 8
# A series' change is shrunk towards the panel's median, which counts as this many changes. Where
# no series has changed, the default stands for that median.
_PRIOR_CHANGES = 0.5
_DEFAULT_CHANGE = 0.1

# prior size = the series' recent change * the geometric mean of size / change over all series.
_RATIO_PRIOR_SERIES = 0.2  # Shrinks that mean towards 1, with the weight of this many series.
_PRIOR_PERIODS = 4  # A series' observed size has weight n_errors / (n_errors + _PRIOR_PERIODS).
# Sizes are raised by this share of their prior, so that their logarithms are finite.
_SIZE_FLOOR = 0.02
# The blend and its bias were fitted on the backtest, so new errors are this much larger.
_OPTIMISM = 1.06
# The hours of a day err together, so their backtest has fewer independent errors. At 1.06, the 80%
# ranges of made-up hourly panels held 76%.
_HOURLY_OPTIMISM = 1.17


@dataclass(frozen=True)
class Spreads:
    """The spreads of a blend's forecasts.

    Attributes:
        tested: `[origins, series, horizon]`, for the backtest's forecasts.
        final: `[series, periods ahead]`, for the forecasts from the end of the history.
        growth: The median power of the distance by which the series' spreads grow.
    """

    tested: Floats
    final: Floats
    growth: float

    @classmethod
    def fit(cls, history: History, backtest: Backtest, tested: Floats, final: Floats) -> Self:
        """`tested` and `final` are the blend's forecasts, in the shapes of their spreads."""
        moments = [*backtest.origins.tolist(), history.n_periods]
        # These are `[moments, series]`.
        levels, changes = np.stack(
            [_recent_level_and_change(history.before(moment)) for moment in moments], axis=1
        )
        tested_units = _units(tested, levels[:-1])
        errors = np.abs(backtest.samples - tested)

        # These are `[curves, 1]`, and then `[curves, periods ahead]`.
        rates, powers = np.array(_GROWTH_CURVES).T[:, :, None]
        log_growths = powers * np.log1p(rates * np.arange(final.shape[1]))
        tested_log_growths = log_growths[:, : backtest.horizon]

        # These are `[curves, moments, series]`.
        sizes, mean_log_growths, n_errors = _fit_curves(
            backtest, errors, tested_units, tested_log_growths, moments
        )
        credibility = n_errors / (n_errors + _PRIOR_PERIODS)
        priors = _prior_sizes(sizes[:, -1], changes, credibility[-1])
        log_sizes = np.log(sizes + _SIZE_FLOOR * priors)
        log_likelihoods = -log_sizes - mean_log_growths  # Laplace's, for one error.
        shares = _curve_shares(log_likelihoods, n_errors, credibility[-1], powers[:, 0])
        log_sizes = credibility * log_sizes + (1 - credibility) * np.log(priors)

        mean_sizes = np.exp((shares * log_sizes).sum(axis=0))[:, :, None]
        tested_growth = np.exp(np.tensordot(shares[:, :-1], tested_log_growths, (0, 0)))
        final_growth = np.exp(shares[:, -1].T @ log_growths)
        is_hourly = history.frequency.is_date and history.frequency.step < DAY
        optimism = _HOURLY_OPTIMISM if is_hourly else _OPTIMISM
        return cls(
            tested=tested_units * mean_sizes[:-1] * tested_growth,
            final=optimism * _units(final, levels[-1]) * mean_sizes[-1] * final_growth,
            growth=float(np.median(powers.T @ shares[:, -1])),
        )


def _units(forecasts: Floats, levels: Floats) -> Floats:
    """What the errors of `[..., series, periods]` forecasts are in proportion to."""
    mixed = _FORECAST_SHARE * forecasts + _LEVEL_SHARE * levels[..., None].astype(np.float32)
    units: Floats = mixed**_UNIT_POWER
    return units


def _recent_level_and_change(history: History) -> Floats:
    """`[2, series]`: the recent mean, and the mean change from one period to the next, in units."""
    width = min(history.n_periods, _RECENT_HALF_LIVES * _RECENT_HALF_LIFE)
    offsets = np.arange(1 - width, 1)
    values, weights = history.take(history.ends[:, None] + offsets)
    weights = weights.clip(max=1) * np.exp2(offsets / _RECENT_HALF_LIFE)
    levels = divide((values * weights).sum(axis=1), weights.sum(axis=1), 1.0) + _LEVEL_FLOOR

    pair_weights = weights[:, 1:] * (weights[:, :-1] > 0)
    sums = (np.abs(np.diff(values)) * pair_weights).sum(axis=1) / levels**_UNIT_POWER
    counts = pair_weights.sum(axis=1)
    changed = sums > TINY
    median = np.median(sums[changed] / counts[changed]) if changed.any() else _DEFAULT_CHANGE
    changes = (sums + _PRIOR_CHANGES * median) / (counts + _PRIOR_CHANGES)
    return np.array([levels, changes])


def _fit_curves(
    backtest: Backtest, errors: Floats, units: Floats, log_growths: Floats, moments: list[int]
) -> tuple[Floats, Floats, Floats]:
    """Fits each curve to the `[origins, series, horizon]` errors that were known at each moment.

    An error counts in proportion to its unit. The first sale after a long lull is a great many
    units, and would otherwise set the size of every later spread.

    Returns:
        `[curves, moments, series]`: the mean of the errors over their unit and growth.
        `[curves, moments, series]`: the mean logarithm of that growth.
        `[moments, series]`: the effective number of errors.
    """
    recency = np.array([backtest.recency(moment) for moment in moments])
    weighted_errors = errors * backtest.weights
    weighted_units = units * backtest.weights
    unit_sums = _sum_by_moment(weighted_units, recency)
    sizes = []
    mean_log_growths = []
    for log_growth in log_growths:
        error_sums = _sum_by_moment(weighted_errors, recency / np.exp(log_growth))
        sizes.append(divide(error_sums, unit_sums))
        log_growth_sums = _sum_by_moment(weighted_units, recency * log_growth)
        mean_log_growths.append(divide(log_growth_sums, unit_sums))
    counts = _sum_by_moment(backtest.weights, recency)
    return np.array(sizes), np.array(mean_log_growths), counts / backtest.overlap


def _sum_by_moment(cells: Floats, weights: Floats) -> Floats:
    """`[moments, series]` sums of `[origins, series, horizon]` cells.

    The weights are `[moments, origins, horizon]`.
    """
    return np.tensordot(weights.astype(np.float32), cells, ((1, 2), (0, 2))).astype(np.float64)


def _prior_sizes(final_sizes: Floats, changes: Floats, credibility: Floats) -> Floats:
    """`[curves, moments, series]`: the sizes that the `[moments, series]` changes suggest."""
    log_ratios = np.log(final_sizes / changes[-1] + _SIZE_FLOOR)
    ratios = np.exp(log_ratios @ credibility / (credibility.sum() + _RATIO_PRIOR_SERIES))
    priors: Floats = ratios[:, None, None] * changes
    return priors


def _curve_shares(
    log_likelihoods: Floats, n_errors: Floats, credibility: Floats, powers: Floats
) -> Floats:
    """`[curves, moments, series]`: the posterior of each curve, given a series and the rest."""
    pooled = (log_likelihoods[:, -1] * credibility).sum(axis=1) / (credibility.sum() + 1)
    log_priors = _POOLED_EVIDENCE * pooled - _POWER_PENALTY * np.square(powers - _EXPECTED_POWER)
    logits = log_priors[:, None, None] + _SERIES_EVIDENCE * n_errors * log_likelihoods
    shares: Floats = softmax(logits, axis=0)
    return shares


# Correlations count an error as at most this many spreads.
_MAX_SCORE = 6
# A series is left out if its errors, in spreads, are this many times the median series'.
_ERRATIC_RATIO = 5
# A bias counts only as far as its square passes this many times its sampling variance.
_BIAS_CHANCE_FACTOR = 2


@dataclass(frozen=True)
class ScaledErrors:
    """The backtest's errors, in spreads.

    Attributes:
        scores: `[origins, series, horizon]`: `(actual - forecast) / spread`.
        weights: The same shape. They sum to the effective number of independent errors.
    """

    scores: Floats
    weights: Floats
    overlap: float

    @classmethod
    def of(cls, backtest: Backtest, scores: Floats) -> Self:
        weights = backtest.recent_weights()
        weights /= backtest.overlap * backtest.horizon**0.5
        sizes = divide((np.abs(scores) * weights).sum(axis=(0, 2)), weights.sum(axis=(0, 2)))
        if sizes.any():
            is_typical = sizes <= _ERRATIC_RATIO * np.median(sizes[sizes > 0]).clip(1)
            weights *= is_typical[:, None]
        return cls(scores.clip(-_MAX_SCORE, _MAX_SCORE), weights, backtest.overlap)


def find_bias(backtest: Backtest, tested: Floats, spreads: Floats) -> tuple[float, float]:
    """The mean error in spreads, and the part that is too steady over the origins to be chance.

    It is 0 if the totals were right. So no error is clipped, as a lone sale would be, and spreads
    are averaged over the origins, as a forecast that is low by chance has a small one.
    """
    usual_spreads = divide((spreads * backtest.weights).sum(axis=0), backtest.weights.sum(axis=0))
    scores = divide(backtest.actuals - tested, usual_spreads)
    weights = ScaledErrors.of(backtest, scores).weights
    origin_weights = weights.sum(axis=(1, 2))
    if not origin_weights.any():
        return 0.0, 0.0
    total_weight = origin_weights.sum()
    origin_means = divide((scores * weights).sum(axis=(1, 2)), origin_weights)
    mean = float(np.average(origin_means, weights=origin_weights))
    n_independent = total_weight**2 / np.square(origin_weights).sum() / backtest.overlap
    scatter = np.average(np.square(origin_means - mean), weights=origin_weights)
    variance = scatter + 1 / total_weight
    chance = _BIAS_CHANCE_FACTOR * variance / max(n_independent - 1, 1)
    steady = mean * max(1 - float(chance) / (mean**2 + TINY), 0)
    return mean, float(steady)
