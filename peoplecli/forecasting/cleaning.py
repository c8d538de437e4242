"""The values that a forecast must not follow: lone odd ones, and zeros before a series began."""

import numpy as np

from peoplecli.arrays import Flags, Floats
from peoplecli.forecasting.history import TINY, History, row_quantiles

# An odd value's error is this many times one that nine in ten of its series' are within. The last
# value sways a forecast most, so less is asked of it.
_ODD = 10.0
_ODD_LAST = 4.0
_USUAL_SHARE = 0.9
_LEAST_ERROR = 0.03
# A value with no other cycle to compare it to may be the peak of a season, unless it is wild.
_WILD = 2.3
# Errors are in logarithms, of values that are lifted from 0 by this share of their median.
_LIFT = 0.2
_FEWEST_VALUES = 8
# What this share of the series do together is an event, such as a holiday.
_SHARED = 0.3


def odd_values(history: History) -> Flags:
    """`[series, periods]`: the values that no neighbour, in time or in a cycle, comes near."""
    present = history.weights > 0
    values = np.where(present, history.values, np.nan).astype(np.float32)
    logs = np.log(values + _LIFT * row_quantiles(values, 0.5) + np.float32(TINY))
    lags = _cycle_lags(history)
    backward, has_earlier = _least_errors(logs, lags)
    forward, has_later = _least_errors(logs[:, ::-1], lags)
    forward = forward[:, ::-1]
    has_later = has_later[:, ::-1]

    def beyond(errors: Floats, is_seasonal: Flags, times: float) -> Flags:
        is_fair = is_seasonal | (not lags)
        usual = row_quantiles(np.where(is_fair, errors, np.nan), _USUAL_SHARE)
        limits = times * usual.clip(_LEAST_ERROR)
        found: Flags = errors > np.where(is_fair, limits, np.fmax(limits, _WILD))
        return found

    is_last = np.arange(len(history)) == history.ends[:, None]
    odd = beyond(np.fmin(backward, forward), has_earlier | has_later, _ODD)
    odd |= is_last & beyond(backward, has_earlier, _ODD_LAST)
    # An unfinished period is unfinished in every series, so some that are odd there tell on more.
    if odd[:, -1].sum() > max(_SHARED * present[:, -1].sum(), 1):
        odd[:, -1] = beyond(backward, has_earlier, _ODD_LAST / 3)[:, -1]
    # In a sparse series, every sale stands alone.
    odd &= (present.sum(axis=1)[:, None] >= _FEWEST_VALUES) & (row_quantiles(values, 0.2) > 0)
    is_event = odd.sum(axis=0) > np.maximum(_SHARED * present.sum(axis=0), 2)
    is_event[-1] = False
    found: Flags = odd & ~is_event
    return found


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


def _least_errors(values: Floats, lags: set[int]) -> tuple[Floats, Flags]:
    """The least error of a few naive forecasts of each value, and if any was seasonal."""
    previous = _previous(values)
    errors = np.fmin(*(np.abs(values - each) for each in (previous, _previous(previous))))
    is_seasonal = np.zeros(values.shape, dtype=bool)
    for lag in lags:
        earlier = _shifted(values, lag)
        is_seasonal |= ~np.isnan(earlier)
        for expected in (earlier, earlier + previous - _shifted(previous, lag)):
            errors = np.fmin(errors, np.abs(values - expected))
    return errors, is_seasonal


def _cycle_lags(history: History) -> set[int]:
    """A year is no whole number of days or weeks, so it has the lags to each side too."""
    return {
        max(history.frequency.periods_in(cycle) + step, 1)
        for cycle in history.cycles
        for step in ((-1, 0, 1) if cycle.year else (0,))
    }


def _shifted(values: Floats, lag: int) -> Floats:
    """The value `lag` periods earlier, or NaN."""
    shifted = np.roll(values, lag, axis=1)
    shifted[:, :lag] = np.nan
    return shifted


def _previous(values: Floats) -> Floats:
    """The nearest earlier value."""
    shifted = _shifted(values, 1)
    columns = np.where(np.isnan(shifted), 0, np.arange(shifted.shape[1]))
    return np.take_along_axis(shifted, np.maximum.accumulate(columns, axis=1), axis=1)
