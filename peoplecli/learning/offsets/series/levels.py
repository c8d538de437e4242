"""Each series' level by exponential smoothing, chosen and measured by a rolling-origin backtest."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.offsets.series.history import TINY, History
from peoplecli.learning.offsets.series.seasons import Seasons

_N_ORIGINS = 16
_N_HALF_LIVES, _SHORTEST_HALF_LIFE = 10, 0.3
# A half-life's share falls with these powers of its error: in the series itself, and in all.
_OWN_POWER, _POOLED_POWER = 3, 8
# As a share of the series' mean. A level of 0 would leave the other columns nothing to scale.
_LEAST_LEVEL = 1e-3
_MOST_STRETCHES, _SHORTEST_STRETCH = 24, 4


@dataclass(frozen=True)
class Backtest:
    """For each row, a forecast made from earlier periods alone, up to a horizon before it.

    Attributes:
        levels: The level at the forecast's origin.
        seasons: The seasonal index, as it was known there.
        distances: The periods since the series' last row before the origin.
        maturity: How like the whole history the one before the origin was, from 0 to 1.
        shares: `[series, half-lives]`: how much of each smoothing goes into a level.
    """

    levels: Floats
    seasons: Floats
    distances: Integers
    maturity: Floats
    shares: Floats

    @classmethod
    def run(cls, history: History, series: Integers, periods: Integers, horizon: int) -> "Backtest":
        origins = np.unique(np.linspace(0, len(history), _N_ORIGINS + 1).astype(int))[:-1]
        chosen = _choose_origins(origins, periods, horizon)
        seasons, maturity = np.ones(len(series)), np.zeros(len(series))
        distances = np.ones(len(series), dtype=np.int64)
        smoothed = np.ones((len(origins), len(history.values), _N_HALF_LIVES))
        errors, starts = np.zeros(smoothed.shape[1:]), history.starts
        for at, origin in enumerate(origins[1:].tolist(), 1):
            past, rows = history.before(origin), np.flatnonzero(chosen == at)
            season = Seasons.fit(past).over(np.arange(len(history)))
            smoothed[at] = _smoothed_levels(past, season[:, :origin], len(history))
            known = (origin - starts).clip(0) / (len(history) - starts)
            # Without a cycle that the model will have, the other columns would stand in for it.
            known *= 1 if past.cycles == history.cycles else 0.1
            errors += known[:, None] * _errors(history, origin, horizon, smoothed[at], season)
            seasons[rows], maturity[rows] = season[series[rows], periods[rows]], known[series[rows]]
            distances[rows] = (periods[rows] - past.ends[series[rows]]).clip(1)
        shares = _shares(errors)
        levels = (smoothed * shares).sum(axis=2).clip(_LEAST_LEVEL)
        return cls(levels[chosen, series], seasons, distances, maturity, shares)

    def latest_levels(self, history: History, season: Floats) -> Floats:
        levels: Floats = (_smoothed_levels(history, season, len(history)) * self.shares).sum(axis=1)
        return levels.clip(_LEAST_LEVEL)


def past_levels(history: History, season: Floats) -> Floats:
    """`[series, stretches]`: the level in each of a few equal stretches of the history."""
    n_stretches = int(np.clip(len(history) // _SHORTEST_STRETCH, 1, _MOST_STRETCHES))
    places = (np.arange(len(history))[:, None] + 0.5) * n_stretches / len(history)
    kernels = np.exp2(-4 * np.abs(places - np.arange(n_stretches) - 0.5))
    values, expected = ((history.weights * each) @ kernels for each in (history.values, season))
    levels: Floats = values / expected
    return levels.clip(_LEAST_LEVEL)


def _choose_origins(origins: Integers, periods: Integers, horizon: int) -> Integers:
    """For each row, any origin within the horizon, so that every distance ahead is met."""
    latest = np.searchsorted(origins, periods, side="right") - 1
    earliest = np.searchsorted(origins, periods - horizon, side="right").clip(1)
    return np.random.default_rng(0).integers(np.minimum(earliest, latest), latest + 1)


def _smoothed_levels(history: History, season: Floats, n_periods: int) -> Floats:
    """`[series, half-lives]`: the exponentially weighted means, with the season taken out."""
    half_lives = np.geomspace(_SHORTEST_HALF_LIFE, 2 * n_periods, _N_HALF_LIVES)
    decay = np.exp2(-np.arange(len(history))[::-1, None] / half_lives)
    values, expected = ((history.weights * each) @ decay for each in (history.values, season))
    # A short memory holds nothing of a series that ended long ago, so the next longer answers.
    levels = np.ones((len(values), _N_HALF_LIVES + 1))
    for at in reversed(range(_N_HALF_LIVES)):
        levels[:, at] = levels[:, at + 1]
        np.divide(values[:, at], expected[:, at], out=levels[:, at], where=expected[:, at] > 1e-200)
    return levels[:, :-1]


def _errors(history: History, origin: int, horizon: int, levels: Floats, season: Floats) -> Floats:
    """`[series, half-lives]`: the squared errors after an origin, the nearest counting most."""
    ahead = slice(origin, origin + horizon)
    values, season = history.values[:, ahead], season[:, ahead]
    weights = history.weights[:, ahead] / np.sqrt(1 + np.arange(values.shape[1]))
    errors = [(np.square(values - own[:, None] * season) * weights).sum(axis=1) for own in levels.T]
    return np.stack(errors, axis=1)


def _shares(errors: Floats) -> Floats:
    """A blend of the half-lives, as picking each series' best would follow its noise."""
    own = np.log(errors + TINY)
    pooled = own.mean(axis=0)
    shares: Floats = softmax(-_OWN_POWER * own - _POOLED_POWER * pooled, axis=1)
    return shares
