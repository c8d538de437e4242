"""The values that a forecast must not follow: lone odd ones, and zeros before a series began."""

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.learning.offsets.series.history import History

# An odd value misses by this many times what all but a tenth of its series' values do.
_ODD, _USUAL_SHARE, _LEAST_MISS = 5.0, 0.9, 0.03
# A value with no other cycle to compare it to may be the peak of a season, unless it is wild.
_WILD = 10.0
_FEWEST_VALUES = 8
# What this share of the series do together is an event, such as a holiday.
_SHARED = 0.3


def odd_values(history: History) -> Flags:
    """`[series, periods]`: the values that no neighbour, in time or in a cycle, comes near."""
    values = np.where(history.weights > 0, history.values, np.nan).astype(np.float32)
    counts = (history.weights > 0).sum(axis=1)
    medians = _quantiles(values, 0.5)
    misses = np.full_like(values, np.nan)
    is_compared = np.full(values.shape, not history.cycles)

    def compare(expected: Floats) -> None:
        with np.errstate(divide="ignore", invalid="ignore"):
            np.fmin(misses, np.abs(values - expected) / (expected + 0.1 * medians), out=misses)

    before, after = _neighbours(values, 1), _neighbours(values, -1)
    for expected in (before, after, _neighbours(before, 1), _neighbours(after, -1)):
        compare(expected)
    for lag in _cycle_lags(history):
        earlier = _shifted(values, lag)
        is_compared |= ~np.isnan(earlier)
        compare(earlier)
        for beside in (before, after):
            compare(
                earlier * (beside + 0.1 * medians) / (_shifted(beside, lag) + 0.1 * medians + 1e-9)
            )
    limits = _ODD * _quantiles(misses, _USUAL_SHARE).clip(_LEAST_MISS)
    odd: Flags = misses > np.where(is_compared, limits, np.maximum(limits, _WILD))
    # In a sparse series, every sale stands alone.
    odd &= (counts[:, None] >= _FEWEST_VALUES) & (_quantiles(values, 0.2) > 0)
    is_event = odd.sum(axis=0) > np.maximum(_SHARED * (history.weights > 0).sum(axis=0), 2)
    is_event[-1] = False  # An unfinished period is unfinished in every series.
    return odd & ~is_event


def before_opening(history: History) -> Flags:
    """`[series, periods]`: the first zeros of a series that has hardly had one since."""
    present = history.weights > 0
    opened = np.maximum.accumulate(present & (history.values > 0), axis=1)
    n_later = (present & opened).sum(axis=1)
    n_zeros = (present & opened & (history.values == 0)).sum(axis=1)
    # A series that has only just opened is judged by the others.
    usual = (n_zeros.sum() + 1) / (n_later.sum() + 2)
    is_dense = (n_later > 0) & ((n_zeros + 3 * usual) / (n_later + 3) < 0.1)
    found: Flags = present & ~opened & is_dense[:, None]
    return found


def _cycle_lags(history: History) -> set[int]:
    """A year is no whole number of days or weeks, so it has the lags to each side too."""
    lags = set()
    for cycle in history.cycles:
        length = history.frequency.periods_in(cycle)
        lags |= {length + step for step in ((-1, 0, 1) if cycle.year else (0,))}
    return {sign * lag for lag in lags for sign in (1, -1)}


def _shifted(values: Floats, lag: int) -> Floats:
    """The value `lag` periods earlier, or NaN."""
    shifted = np.roll(values, lag, axis=1)
    shifted[:, slice(0, lag) if lag > 0 else slice(lag, None)] = np.nan
    return shifted


def _neighbours(values: Floats, direction: int) -> Floats:
    """The nearest earlier value, or with a `direction` of -1 the nearest later one."""
    shifted = _shifted(values[:, ::direction], 1)
    columns = np.where(np.isnan(shifted), 0, np.arange(shifted.shape[1]))
    filled = np.take_along_axis(shifted, np.maximum.accumulate(columns, axis=1), axis=1)
    return filled[:, ::direction]


def _quantiles(table: Floats, share: float) -> Floats:
    """`[series, 1]`, leaving out NaN. `np.nanquantile` would loop over the series."""
    ranks = (share * ((~np.isnan(table)).sum(axis=1, keepdims=True) - 1)).astype(np.int64)
    return np.take_along_axis(np.sort(table, axis=1), ranks.clip(0), axis=1)
