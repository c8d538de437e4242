"""A forecast's spread: the mean size of its error, by series and by distance ahead.

At each origin it comes from the errors that were known by then, so the backtest's errors in
spreads are as honest as those of new rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Floats
from peoplecli.forecasting.backtest import Backtest
from peoplecli.forecasting.history import TINY, History, divide

# At a distance h an error is (1 + rate * (h - 1)) ** power, for one of these rates and powers. A
# random walk's are 1 and 0.5. Noise on top of it lowers the rate, and a trend raises the power.
_RATES, _POWERS = np.array(
    [(1, 0.05), (0.03, 0.5), (0.1, 0.5), (1, 0.2), (0.3, 0.5), (1, 0.5), (1, 0.7), (1, 0.9)]
).T[:, :, None]
# It grows as the forecast to this power, which lies between a count's and a percentage's.
_SIZE_POWER = 0.6
# A series' spread starts from what its changes suggest, which counts as this many periods.
_PRIOR_PERIODS = 4
_OWN_EVIDENCE = 0.5
_POOLED_EVIDENCE = 40
_RECENT_PERIODS = 24
# The blend and its bias were fitted on the backtest, so new errors are this much larger.
_OPTIMISM = 1.06


@dataclass(frozen=True)
class Spreads:
    """The spreads of the backtest's forecasts and of the final ones, and their usual growth."""

    tested: Floats
    final: Floats
    growth: float

    @classmethod
    def fit(cls, history: History, backtest: Backtest, tested: Floats, final: Floats) -> Self:
        origins = [*backtest.origins.tolist(), len(history)]
        levels, changes = np.stack([_level_and_change(history.before(at)) for at in origins], 1)
        units = _units(tested, levels[:-1])
        errors = np.abs(backtest.samples - tested) / units * backtest.weights
        # These are `[curves, origins, series]`, each origin's over what was known there.
        horizon = backtest.horizon
        log_curves = _POWERS * np.log1p(_RATES * np.arange(final.shape[1]))
        known = np.array([backtest.recency(at) for at in origins])
        counts = _sums(backtest.weights, known)
        curves = log_curves[:, :horizon]
        sizes = np.array([divide(_sums(errors, known / np.exp(c)), counts) for c in curves])
        mean_logs = np.array([divide(_sums(backtest.weights, known * c), counts) for c in curves])

        n_periods = counts / backtest.overlap
        trust = n_periods / (n_periods + _PRIOR_PERIODS)
        priors = _priors(sizes[:, -1], changes, trust[-1])
        logs = trust * np.log(sizes + 0.02 * priors) + (1 - trust) * np.log(priors)
        # The Laplace likelihood of each curve, for one error.
        fits = -np.log(sizes + 0.02 * priors) - mean_logs
        pooled = (fits[:, -1] * trust[-1]).sum(axis=1) / (trust[-1].sum() + 1)
        pooled = _POOLED_EVIDENCE * pooled - 5 * np.square(_POWERS[:, 0] - 0.45)
        shares = softmax(pooled[:, None, None] + _OWN_EVIDENCE * n_periods * fits, axis=0)
        firsts = np.exp((shares * logs).sum(axis=0))[:, :, None]
        tested_growth = np.exp(np.tensordot(shares[:, :-1], curves, (0, 0)))
        final_growth = np.exp(shares[:, -1].T @ log_curves)
        return cls(
            tested=units * firsts[:-1] * tested_growth,
            final=_OPTIMISM * _units(final, levels[-1]) * firsts[-1] * final_growth,
            growth=float(np.median(_POWERS.T @ shares[:, -1])),
        )


def _sums(cells: Floats, known: Floats) -> Floats:
    """`[origins, series, horizon]` cells, summed for each series by each set of `known` weights."""
    return np.tensordot(known.astype(np.float32), cells, ((1, 2), (0, 2))).astype(np.float64)


def _units(forecasts: Floats, levels: Floats) -> Floats:
    """What errors are in proportion to. A forecast of 0 still has some."""
    units: Floats = (0.8 * forecasts + 0.2 * levels[..., None].astype(np.float32)) ** _SIZE_POWER
    return units


def _level_and_change(history: History) -> Floats:
    """`[2, series]`: the recent mean, and the recent change from one row to the next, in units."""
    columns = history.ends[:, None] + np.arange(-min(len(history), 8 * _RECENT_PERIODS), 0) + 1
    values, weights = history.at(columns)
    weights = np.sign(weights) * np.exp2(np.arange(1 - columns.shape[1], 1) / _RECENT_PERIODS)
    levels = divide((values * weights).sum(axis=1), weights.sum(axis=1), 1.0) + 0.01
    pairs = weights[:, 1:] * (weights[:, :-1] > 0)
    sums = (np.abs(np.diff(values)) * pairs).sum(axis=1) / levels**_SIZE_POWER
    counts = pairs.sum(axis=1)
    changed = sums > TINY
    usual = np.median(sums[changed] / counts[changed]) if changed.any() else 0.1
    return np.array([levels, (sums + 0.5 * usual) / (counts + 0.5)])


def _priors(sizes: Floats, changes: Floats, trust: Floats) -> Floats:
    """The spreads that the `changes` suggest, by the usual ratio of the two in this panel."""
    logs = np.log(sizes / changes[-1] + 0.02)
    ratios = np.exp(logs @ trust / (trust.sum() + 0.2))
    priors: Floats = ratios[:, None, None] * changes
    return priors
