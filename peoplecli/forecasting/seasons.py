"""Seasonal indices by classical decomposition, with empirical Bayes shrinkage.

A series' own season is shrunk towards the pooled one, and that towards none, by as much as noise
would explain. So a short or erratic series borrows its season, and a long one keeps its own.

A slot is a position in a cycle, such as Monday. A turn is one pass through the cycle.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_array

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.forecasting.calendar import Cycle
from peoplecli.forecasting.history import MIN_FORECAST, TINY, History, divide

# A value's weight halves after this many cycles, or this share of the history if that is longer.
_HALF_LIFE_CYCLES = 3
_HALF_LIFE_SHARE = 0.25
_N_PASSES = 4
_MIN_INDEX = 0.01
# A slot that has always been 0 is shut, if chance would leave any slot so this rarely.
_MAX_SHUT_CHANCE = 0.05
# The misfit around a period is averaged over half a cycle, and at least this many periods.
_MIN_MISFIT_WINDOW = 3
# The first harmonic of each band. Smooth and jagged parts of a long cycle are shrunk separately.
_BAND_STARTS = (7, 14, 27, 64)
# Neighbouring slots differ by season as well as by noise, so only this share counts as noise.
_NOISE_SHARE = 0.7
# In a noisy series, such as a small count, a chance pattern dwarfs a likely season. So that share
# rises by up to this much: by half of it where a period's departure has this variance.
_EXTRA_NOISE_SHARE = 2
_NOISY_VARIANCE = 0.2
# A few turns lie nearer their own mean than the truth, so their scatter understates its error.
_TURN_VARIANCE_FACTOR = 1.5
# The prior variance of how strongly a series follows the pooled season, where 1 is fully.
_STRENGTH_VARIANCE = 0.25


@dataclass(frozen=True)
class Seasons:
    """For each cycle, the `[series, slots]` factors on the level. They average 1."""

    history: History
    indices: dict[Cycle, Floats]

    @classmethod
    def fit(cls, history: History) -> Self:
        """Backfitting: each pass estimates the level, then each cycle, given all the rest."""
        periods = np.arange(history.n_periods)
        indices: dict[Cycle, Floats] = {}
        for n_passes_done in range(_N_PASSES):
            for cycle in history.cycles:
                width = history.frequency.periods_in(cycle)
                season = cls(history, indices).factors(periods)
                level = history.moving_level(season, width)
                weighted = history
                if n_passes_done:
                    weighted = _downweight_misfits(history, level * season, width)
                others = {other: indices[other] for other in indices if other != cycle}
                expected = level * cls(history, others).factors(periods)
                indices[cycle] = _fit_cycle(weighted, cycle, expected)
        return cls(history, indices)

    def factors(self, periods: Integers, n_cycles: int | None = None) -> Floats:
        """`[series, periods]`: the product of all cycles, or of the `n_cycles` shortest."""
        season = np.ones((self.history.n_series, len(periods)))
        for cycle, indices in list(self.indices.items())[:n_cycles]:
            season *= indices[:, self.history.slots(cycle, periods)]
        return season


def shut_factors(history: History, periods: Integers) -> Floats:
    """`[series, periods]`: nearly 0 in a slot that is shut, such as a shop's Sunday, and else 1."""
    present = history.weights > 0
    is_shut = np.zeros((history.n_series, len(periods)), dtype=bool)
    for cycle in history.cycles:
        by_slot = _one_hot(history.slots(cycle, np.arange(history.n_periods)), cycle.length)
        n_values = present @ by_slot
        n_nonzero = (present & (history.values > 0)) @ by_slot
        n_open_values = (n_values * (n_nonzero > 0)).sum(axis=1, keepdims=True)
        zero_shares = 1 - n_nonzero.sum(axis=1, keepdims=True) / (n_open_values + 1)
        chances = cycle.length * zero_shares**n_values
        is_shut_slot = (n_nonzero == 0) & (n_values > 1) & (chances < _MAX_SHUT_CHANCE)
        is_shut |= is_shut_slot[:, history.slots(cycle, periods)]
    return np.where(is_shut, MIN_FORECAST, 1.0)


class _SlotStatistics(NamedTuple):
    """Statistics of the departures `value / expected - 1` in each slot of a cycle.

    Attributes:
        means: `[series, slots]`.
        weights: `[series, slots]`: the total weight behind each mean.
        period_variances: `[series, 1]`: the variance of one period's departure.
        mean_variances: `[series, slots]`: the variance of each mean.
        turn_errors: `[series, turns, slots]`: what each turn added to the error of each mean.
    """

    means: Floats
    weights: Floats
    period_variances: Floats
    mean_variances: Floats
    turn_errors: Floats


def _downweight_misfits(history: History, fitted: Floats, width: int) -> History:
    """The history with less weight where it strays from the fit, as around a jump in the level.

    Such a jump would otherwise come back in every cycle, as part of the season.
    """
    present = (history.weights > 0).astype(np.float64)
    squared_errors = divide(np.square(history.values - fitted), fitted) * present
    window = max(width // 2, _MIN_MISFIT_WINDOW)
    sums = uniform_filter1d(squared_errors, window, mode="constant")
    counts = uniform_filter1d(present, window, mode="constant")
    log_misfits = np.log(divide(sums, counts).clip(TINY))
    has_misfit = present * (log_misfits > np.log(TINY))
    mean_log_misfits = divide(
        (log_misfits * has_misfit).sum(axis=1, keepdims=True), has_misfit.sum(axis=1, keepdims=True)
    )
    weights = history.weights * np.exp((mean_log_misfits - log_misfits).clip(max=0))
    return replace(history, weights=weights)


def _fit_cycle(history: History, cycle: Cycle, expected: Floats) -> Floats:
    """The `[series, slots]` indices that turn the `expected` values into those of the history."""
    slots = _slot_statistics(history, cycle, expected)
    # Within its first cycle, a series' level and season cannot be told apart.
    spans = history.ends + 1 - (history.weights > 0).argmax(axis=1)
    is_too_short = spans < min(history.frequency.periods_in(cycle), spans.max())
    slots = slots._replace(weights=np.where(is_too_short[:, None], 0, slots.weights))
    pooled = _pooled_season(slots)

    # A ridge regression of each series' season on the pooled one, shrunk towards a slope of 1.
    seen = slots.weights > TINY
    noise = slots.mean_variances.mean(axis=1, keepdims=True)
    products = (pooled * (slots.means - pooled) * seen).sum(axis=1, keepdims=True)
    squares = (np.square(pooled) * seen).sum(axis=1, keepdims=True)
    shared = pooled * (1 + divide(products, squares + noise / _STRENGTH_VARIANCE))

    individual = _shrink_harmonics((slots.means - shared) * seen, noise, slots.turn_errors)
    indices: Floats = (1 + shared + individual).clip(_MIN_INDEX)
    indices /= indices.mean(axis=1, keepdims=True)
    return indices


def _pooled_season(slots: _SlotStatistics) -> Floats:
    """`[1, slots]`: the precision-weighted mean departure of all series, shrunk towards 0."""
    precisions = divide(slots.weights, slots.weights.max(axis=1, keepdims=True))
    precisions /= slots.period_variances + np.median(slots.period_variances) + TINY
    shares = divide(precisions, precisions.sum(axis=0))
    means = (shares * slots.means).sum(axis=0, keepdims=True)
    noise = (np.square(shares) * slots.mean_variances).sum(axis=0).mean(keepdims=True)
    turn_errors = np.einsum("sl,stl->tl", shares, slots.turn_errors)
    return _shrink_harmonics(means, noise, turn_errors[None])


def _slot_statistics(history: History, cycle: Cycle, expected: Floats) -> _SlotStatistics:
    periods = np.arange(history.n_periods)
    slots = history.slots(cycle, periods)
    half_life = max(
        _HALF_LIFE_CYCLES * history.frequency.periods_in(cycle),
        _HALF_LIFE_SHARE * history.n_periods,
    )
    ages = (history.ends[:, None] - periods).clip(0)
    weights = history.weights * expected * np.exp2(-periods / half_life)[ages]
    departures = divide(history.values, expected, 1.0) - 1

    by_slot = _one_hot(slots, cycle.length)
    slot_weights = weights @ by_slot
    squared_weights = np.square(weights) @ by_slot
    means = divide((weights * departures) @ by_slot, slot_weights)
    residuals = departures - means[:, slots]
    scatter = (weights * np.square(residuals)).sum(axis=1)
    degrees_of_freedom = (slot_weights - divide(squared_weights, slot_weights)).sum(axis=1)
    # One turn alone has no scatter within a slot. Jumps between slots then stand in for it.
    roughness = _roughness(means, slot_weights > TINY)
    period_variances = ((scatter + roughness) / (degrees_of_freedom + 1))[:, None]
    inverse_counts = divide(squared_weights, np.square(slot_weights))
    noisiness = period_variances**2 / (period_variances**2 + _NOISY_VARIANCE**2)
    noise_shares = _NOISE_SHARE + _EXTRA_NOISE_SHARE * noisiness
    mean_variances = noise_shares * period_variances * inverse_counts

    turns = np.append(0, np.cumsum(np.diff(slots) < 0))
    by_turn_and_slot = _one_hot(turns * cycle.length + slots, (turns[-1] + 1) * cycle.length)
    turn_sums = ((weights * residuals) @ by_turn_and_slot).reshape(len(means), -1, cycle.length)
    turn_errors = divide(turn_sums, slot_weights[:, None])
    return _SlotStatistics(means, slot_weights, period_variances, mean_variances, turn_errors)


def _roughness(means: Floats, seen: Flags) -> Floats:
    """`[series]`: half the mean squared jump between slots, less what all series share."""
    jumps = np.diff(means - divide(means.sum(axis=0), seen.sum(axis=0)))
    pairs = seen[:, 1:] & seen[:, :-1]
    return divide((np.square(jumps) * pairs).sum(axis=1), 2 * pairs.sum(axis=1), 1.0)


def _one_hot(groups: Integers, n_groups: int) -> csr_array:
    """`[periods, groups]`, so that a product with it sums the periods of each group."""
    periods = np.arange(len(groups))
    return csr_array((np.ones(len(groups)), (periods, groups)), shape=(len(groups), n_groups))


def _shrink_harmonics(departures: Floats, noise: Floats, turn_errors: Floats) -> Floats:
    """James-Stein shrinkage towards 0 of each band of harmonics. `noise` is one slot's variance.

    A wandering level is smooth noise, which shows only in how a band varies from turn to turn.
    """
    n_slots = departures.shape[1]
    harmonics = np.fft.rfft(departures)
    harmonics[:, 0] = 0
    edges = [1, *(start for start in _BAND_STARTS if start < n_slots // 2), harmonics.shape[1]]
    turn_variances = np.square(np.abs(np.fft.rfft(turn_errors))).sum(axis=1) / n_slots
    for start, end in pairwise(edges):
        turn_variance = turn_variances[:, start:end].mean(axis=1, keepdims=True)
        band_noise = np.maximum(noise, _TURN_VARIANCE_FACTOR * turn_variance)
        power = np.square(np.abs(harmonics[:, start:end])).mean(axis=1, keepdims=True) / n_slots
        harmonics[:, start:end] *= divide((power - band_noise).clip(0), power)
    return np.fft.irfft(harmonics, n_slots)
