"""Seasonal indices by classical decomposition, with empirical Bayes shrinkage.

A series' own season is shrunk towards the pooled one, and that towards none, by as much as noise
would explain. So a short or erratic series borrows its season, and a long one keeps its own.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from peoplecli.arrays import Floats, Integers
from peoplecli.learning.offsets.series.history import TINY, History, divide
from peoplecli.schema.periods import Cycle

# A season's memory halves after this many cycles, or this many periods if that is longer.
_HALF_LIFE_CYCLES, _HALF_LIFE_PERIODS = 3, 12
_LEAST_INDEX = 0.01
# The first harmonic of each band. Smooth and jagged parts of a long cycle are shrunk apart.
_BANDS = (7, 14, 27, 64)
# Neighbouring slots differ by season as well as by noise, so noise is somewhat overestimated.
_NOISE_SHARE = 0.7
# The prior variance of how strongly a series follows the pooled season, where 1 is fully.
_STRENGTH_VARIANCE = 0.25


@dataclass(frozen=True)
class Seasons:
    """For each cycle, the `[series, slots]` factors on the level. They average 1."""

    history: History
    indices: dict[Cycle, Floats]

    @classmethod
    def fit(cls, history: History) -> "Seasons":
        """Fits twice, as the first moving level is biased wherever it lacks a whole cycle."""
        periods, indices = np.arange(len(history)), dict[Cycle, Floats]()
        for cycle in 2 * history.cycles:
            width = history.period.periods_in(cycle)
            level = history.moving_level(cls(history, indices).over(periods), width)
            others = cls(history, {key: own for key, own in indices.items() if key != cycle})
            indices[cycle] = _fit_cycle(history, cycle, level * others.over(periods))
        return cls(history, indices)

    def over(self, periods: Integers) -> Floats:
        """`[series, periods]`: the product of all cycles."""
        product = np.ones((len(self.history.values), len(periods)))
        for cycle, indices in self.indices.items():
            product *= indices[:, self.history.slots(cycle, periods)]
        return product


def _fit_cycle(history: History, cycle: Cycle, expected: Floats) -> Floats:
    """The indices that turn the `expected` values into those of the history."""
    own, weights, variances, noises = _slot_means(history, cycle, expected)
    trust = divide(weights, weights.max(axis=1, keepdims=True))
    trust /= variances + np.median(variances) + TINY
    trust = divide(trust, trust.sum(axis=0))
    pooled_noise = (np.square(trust) * noises).sum(axis=0).mean(keepdims=True)
    pooled = _shrunk((trust * own).sum(axis=0, keepdims=True), pooled_noise)

    seen, noise = weights > TINY, noises.mean(axis=1, keepdims=True)
    excess = (pooled * (own - pooled) * seen).sum(axis=1, keepdims=True)
    evidence = (np.square(pooled) * seen).sum(axis=1, keepdims=True)
    shared = pooled * (1 + divide(excess, evidence + noise / _STRENGTH_VARIANCE))
    indices: Floats = (1 + shared + _shrunk((own - shared) * seen, noise)).clip(_LEAST_INDEX)
    indices /= indices.mean(axis=1, keepdims=True)
    return indices


def _slot_means(
    history: History, cycle: Cycle, expected: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Each slot's mean departure from what is `expected`, as a share of it, and the slot's weight.

    Then the variance of one period's departure in each series, and that of each slot's mean.
    """
    periods = np.arange(len(history))
    slots = history.slots(cycle, periods)
    by_slot = csr_array((np.ones(len(slots)), (periods, slots)), shape=(len(slots), cycle.length))
    half_life = max(_HALF_LIFE_CYCLES * history.period.periods_in(cycle), _HALF_LIFE_PERIODS)
    ages = (history.ends[:, None] - periods).clip(0)
    weights = history.weights * expected * np.exp2(-periods / half_life)[ages]
    departures = divide(history.values, expected, 1.0) - 1

    totals, squares = weights @ by_slot, np.square(weights) @ by_slot
    means, seen = divide((weights * departures) @ by_slot, totals), totals > TINY
    scatter = (weights * np.square(departures - means[:, slots])).sum(axis=1)
    freedom = (totals - divide(squares, totals)).sum(axis=1)
    # One cycle alone has no scatter within a slot. Jumps between slots then stand in for it.
    jumps = np.diff(means - divide(means.sum(axis=0), seen.sum(axis=0)))
    pairs = seen[:, 1:] & seen[:, :-1]
    roughness = divide((np.square(jumps) * pairs).sum(axis=1), 2 * pairs.sum(axis=1), 1.0)
    variances = ((scatter + roughness) / (freedom + 1))[:, None]
    return means, totals, variances, _NOISE_SHARE * variances * divide(squares, np.square(totals))


def _shrunk(departures: Floats, noise: Floats) -> Floats:
    """James-Stein shrinkage towards 0 of each band of harmonics, given one slot's variance."""
    length = departures.shape[1]
    harmonics = np.fft.rfft(departures)
    harmonics[:, 0] = 0
    edges = [1, *(edge for edge in _BANDS if edge < length // 2), harmonics.shape[1]]
    for start, end in pairwise(edges):
        power = np.square(np.abs(harmonics[:, start:end])).mean(axis=1, keepdims=True) / length
        harmonics[:, start:end] *= divide((power - noise).clip(0), power)
    return np.fft.irfft(harmonics, length)
