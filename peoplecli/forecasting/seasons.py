"""Seasonal indices by classical decomposition, with empirical Bayes shrinkage.

A series' own season is shrunk towards the pooled one, and that towards none, by as much as noise
would explain. So a short or erratic series borrows its season, and a long one keeps its own.
"""

from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_array

from peoplecli.arrays import Floats, Integers
from peoplecli.forecasting.calendar import Cycle
from peoplecli.forecasting.history import TINY, History, divide

# A season's memory halves after this many cycles, or this share of the history if that is longer.
_HALF_LIFE_CYCLES = 3
_HALF_LIFE_SHARE = 0.25
_PASSES = 4
_LEAST_INDEX = 0.01
# The first harmonic of each band. Smooth and jagged parts of a long cycle are shrunk apart.
_BANDS = (7, 14, 27, 64)
# Neighbouring slots differ by season as well as by noise, so noise is somewhat overestimated.
_NOISE_SHARE = 0.7
# A few turns of a cycle lie nearer their own mean than the truth, so they understate its error.
_SWING_FACTOR = 1.5
# The prior variance of how strongly a series follows the pooled season, where 1 is fully.
_STRENGTH_VARIANCE = 0.25


@dataclass(frozen=True)
class Seasons:
    """For each cycle, the `[series, slots]` factors on the level. They average 1."""

    history: History
    indices: dict[Cycle, Floats]

    @classmethod
    def fit(cls, history: History) -> "Seasons":
        """Each pass mends the last one's moving level, and sets aside stretches that fit badly."""
        periods = np.arange(len(history))
        indices = dict[Cycle, Floats]()
        for at, cycle in product(range(_PASSES), history.cycles):
            width = history.frequency.periods_in(cycle)
            season = cls(history, indices).over(periods)
            level = history.moving_level(season, width)
            trusted = _reweighted(history, level * season, width) if at else history
            others = cls(history, {key: index for key, index in indices.items() if key != cycle})
            indices[cycle] = _fit_cycle(trusted, cycle, level * others.over(periods))
        return cls(history, indices)

    def over(self, periods: Integers, n_cycles: int | None = None) -> Floats:
        """`[series, periods]`: the product of all cycles, or of the `n_cycles` shortest."""
        season = np.ones((len(self.history.values), len(periods)))
        for cycle, indices in list(self.indices.items())[:n_cycles]:
            season *= indices[:, self.history.slots(cycle, periods)]
        return season


def _reweighted(history: History, fitted: Floats, width: int) -> History:
    """The history with less weight where it strays from the fit, as around a jump in the level.

    Such a jump would otherwise come back in every cycle, as part of the season.
    """
    present = (history.weights > 0) * 1.0
    squares = divide(np.square(history.values - fitted), fitted) * present
    sums, counts = (
        uniform_filter1d(each, max(width // 2, 3), mode="constant") for each in (squares, present)
    )
    logs = np.log(divide(sums, counts).clip(TINY))
    counted = present * (logs > np.log(TINY))
    usual = divide(*(each.sum(axis=1, keepdims=True) for each in (logs * counted, counted)))
    weights = history.weights * np.exp((usual - logs).clip(max=0))
    return replace(history, weights=weights)


def _fit_cycle(history: History, cycle: Cycle, expected: Floats) -> Floats:
    """The indices that turn the `expected` values into those of the history."""
    means, weights, variances, noises, swings = _slot_means(history, cycle, expected)
    # Within its first cycle, a series' level and season cannot be told apart.
    spans = history.ends + 1 - (history.weights > 0).argmax(axis=1)
    weights[spans < min(history.frequency.periods_in(cycle), spans.max())] = 0
    trust = divide(weights, weights.max(axis=1, keepdims=True))
    trust /= variances + np.median(variances) + TINY
    trust = divide(trust, trust.sum(axis=0))
    pooled_noise = (np.square(trust) * noises).sum(axis=0).mean(keepdims=True)
    pooled = _shrunk(
        (trust * means).sum(axis=0, keepdims=True),
        pooled_noise,
        np.einsum("sl,scl->cl", trust, swings)[None],
    )

    seen = weights > TINY
    noise = noises.mean(axis=1, keepdims=True)
    excess = (pooled * (means - pooled) * seen).sum(axis=1, keepdims=True)
    evidence = (np.square(pooled) * seen).sum(axis=1, keepdims=True)
    shared = pooled * (1 + divide(excess, evidence + noise / _STRENGTH_VARIANCE))
    indices: Floats = (1 + shared + _shrunk((means - shared) * seen, noise, swings)).clip(
        _LEAST_INDEX
    )
    indices /= indices.mean(axis=1, keepdims=True)
    return indices


def _slot_means(
    history: History, cycle: Cycle, expected: Floats
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Each slot's mean departure from what is `expected`, as a share of it, and the slot's weight.

    Then the variance of one period's departure in each series, and that of each slot's mean.
    Last, `[series, turns, slots]`: what each turn of the cycle added to that mean's error.
    """
    periods = np.arange(len(history))
    slots = history.slots(cycle, periods)
    by_slot = csr_array((np.ones(len(slots)), (periods, slots)), shape=(len(slots), cycle.length))
    half_life = max(
        _HALF_LIFE_CYCLES * history.frequency.periods_in(cycle), _HALF_LIFE_SHARE * len(history)
    )
    ages = (history.ends[:, None] - periods).clip(0)
    weights = history.weights * expected * np.exp2(-periods / half_life)[ages]
    departures = divide(history.values, expected, 1.0) - 1

    totals = weights @ by_slot
    squares = np.square(weights) @ by_slot
    means = divide((weights * departures) @ by_slot, totals)
    seen = totals > TINY
    residuals = departures - means[:, slots]
    scatter = (weights * np.square(residuals)).sum(axis=1)
    freedom = (totals - divide(squares, totals)).sum(axis=1)
    # One cycle alone has no scatter within a slot. Jumps between slots then stand in for it.
    jumps = np.diff(means - divide(means.sum(axis=0), seen.sum(axis=0)))
    pairs = seen[:, 1:] & seen[:, :-1]
    roughness = divide((np.square(jumps) * pairs).sum(axis=1), 2 * pairs.sum(axis=1), 1.0)
    variances = ((scatter + roughness) / (freedom + 1))[:, None]
    noises = _NOISE_SHARE * variances * divide(squares, np.square(totals))

    turns = np.append(0, np.cumsum(np.diff(slots) < 0))
    by_turn = csr_array(
        (np.ones(len(slots)), (periods, turns * cycle.length + slots)),
        shape=(len(slots), (turns[-1] + 1) * cycle.length),
    )
    swings = ((weights * residuals) @ by_turn).reshape(len(means), -1, cycle.length)
    return means, totals, variances, noises, divide(swings, totals[:, None])


def _shrunk(departures: Floats, noise: Floats, swings: Floats) -> Floats:
    """James-Stein shrinkage towards 0 of each band of harmonics, given one slot's variance.

    A wandering level is smooth noise, which shows only in how a band `swings` from turn to turn.
    """
    length = departures.shape[1]
    harmonics = np.fft.rfft(departures)
    harmonics[:, 0] = 0
    edges = [1, *(edge for edge in _BANDS if edge < length // 2), harmonics.shape[1]]
    wander = np.square(np.abs(np.fft.rfft(swings))).sum(axis=1) / length
    for start, end in pairwise(edges):
        band_noise = np.maximum(
            noise, _SWING_FACTOR * wander[:, start:end].mean(axis=1, keepdims=True)
        )
        power = np.square(np.abs(harmonics[:, start:end])).mean(axis=1, keepdims=True) / length
        harmonics[:, start:end] *= divide((power - band_noise).clip(0), power)
    return np.fft.irfft(harmonics, length)
