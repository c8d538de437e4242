"""The methods that a blend chooses among, each with the seasons that are taken out for it."""

from typing import NamedTuple

import numpy as np

from peoplecli.arrays import Floats
from peoplecli.forecasting.history import History
from peoplecli.forecasting.methods import (
    DampedTrend,
    Method,
    Naive,
    Past,
    SeasonalSmoothing,
    SimpleExponentialSmoothing,
    Theta,
)
from peoplecli.forecasting.seasons import Seasons

# A method sees the latest periods alone: more of them for a long horizon or cycle.
_SHORTEST_WINDOW = 256
_LONGEST_WINDOW = 1_000
_WINDOW_HORIZONS = 4
_WINDOW_CYCLES = 4
_MOST_SLOTS_OF_YEAR = 53


class Candidate(NamedTuple):
    """A method that forecasts the series with their `n_cycles` shortest seasons divided out.

    Its `prior` is its weight before any backtest. That is low if it can miss a level by far.
    """

    method: Method
    n_cycles: int
    prior: float = 1.0


def candidates_for(history: History, horizon: int) -> list[Candidate]:
    """Some go without a season, or without the longer ones, as those may be chance.

    The first answers wherever another cannot.
    """
    cycles = history.cycles
    adjusted: list[Method] = [
        SimpleExponentialSmoothing(),
        Naive(),
        Theta(),
        Theta(drift=1.0),
        DampedTrend(),
    ]
    found = [Candidate(method, len(cycles)) for method in adjusted]
    slow = SimpleExponentialSmoothing((min(0.2, 1 / horizon),))
    found.append(Candidate(slow, len(cycles), 0.4))
    if cycles:
        found += [Candidate(Naive(), 0, 2.0), Candidate(SimpleExponentialSmoothing(), 0)]
    if len(cycles) > 1:
        found += [Candidate(SimpleExponentialSmoothing(), 1), Candidate(DampedTrend(), 1)]
    if lengths := _short_cycles(history):
        found.append(Candidate(SeasonalSmoothing(lengths[0], trend=True), 0, 0.3))
        found.append(Candidate(SeasonalSmoothing(lengths[-1], trend=False), 0, 0.3))
    return found


def forecast_each(
    candidates: list[Candidate], history: History, horizon: int, n_periods: int
) -> Floats:
    """`[candidates, series, n_periods]`: the periods that follow each series' own last row."""
    longest = max(_short_cycles(history), default=0)
    window = min(max(_WINDOW_HORIZONS * horizon, _SHORTEST_WINDOW), _LONGEST_WINDOW)
    window = min(max(window, _WINDOW_CYCLES * longest), len(history))
    columns = history.ends[:, None] + np.arange(1 - window, 1 + n_periods)
    values, weights = history.at(columns[:, :window])
    seasons = Seasons.fit(history)
    forecasts = np.empty((len(candidates), len(values), n_periods), dtype=np.float32)
    for n_cycles in {each.n_cycles for each in candidates}:
        season = seasons.over(np.arange(len(history) + n_periods), n_cycles)
        season = np.take_along_axis(season, columns.clip(0), axis=1)
        # A value in a dead season says little of the level.
        trust = weights.clip(max=1) * (2 * season[:, :window]).clip(max=1)
        past = Past(values / season[:, :window], trust)
        for at, candidate in enumerate(candidates):
            if candidate.n_cycles == n_cycles:
                forecasts[at] = candidate.method.fit(past).predict(n_periods) * season[:, window:]
    return np.where(np.isnan(forecasts), forecasts[0], forecasts).clip(0)


def _short_cycles(history: History) -> list[int]:
    """The lengths of the cycles in which each period has a slot of its own."""
    return [
        cycle.length
        for cycle in history.cycles
        if history.frequency.periods_in(cycle) == cycle.length
        and (not cycle.year or cycle.length <= _MOST_SLOTS_OF_YEAR)
    ]
