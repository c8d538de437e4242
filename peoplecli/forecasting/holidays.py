"""Holidays as terms of a regression: which periods lie on each one, or some days from it."""

import warnings
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.errors import UsageError
from peoplecli.forecasting.calendar import DAY, WEEK, YEAR, Frequency
from peoplecli.forecasting.effects import holiday_frequency
from peoplecli.forecasting.panel import Panel
from peoplecli.messages import option, quoted, suggestion

_YEARS_AHEAD = 30
# A window is its first and last day, counted from the holiday.
_WINDOWS_OF_DAYS = ((0, 0), (-1, -1), (1, 1), (-3, -2), (2, 4), (-7, -4), (-14, -8))
_WINDOWS_OF_WEEKS = ((0, 0), (-7, -1), (1, 7), (-14, -8))
# From Christmas Day. Most series feel the turn of the year, so these need no country.
_YEAR_END_WINDOWS = ((-1, 7), (-1, 1), (0, 0), (6, 6), (7, 7), (-7, -2), (8, 12))


class HolidayCalendar(NamedTuple):
    """The terms' values in each period of `holiday_frequency`, from the history's first on.

    Attributes:
        first: The first of those periods, by `Frequency.index`.
        periods: `[periods]`: each one's row in `patterns`.
        patterns: `[patterns, terms]`: the distinct rows of values. Row 0 is all zeros.
    """

    first: int
    periods: Integers
    patterns: Floats

    @classmethod
    def of(cls, panel: Panel, country: str | None) -> "HolidayCalendar":
        """The turn of the year, and any `country`'s holidays, as far as the history shows them."""
        if country and not panel.frequency.is_date:
            raise UsageError(f"{option('holidays')} needs dates, and these times are numbers.")
        if not panel.frequency.is_date or (not country and panel.frequency.step > DAY):
            return cls(0, np.zeros(1, dtype=np.int64), np.zeros((1, 0)))
        frequency = holiday_frequency(panel.frequency)
        start, end = panel.frequency.times(np.array([panel.first, panel.last]))
        first, last, farthest = frequency.index(np.array([start, end, end + _YEARS_AHEAD * YEAR]))
        index = np.arange(first, farthest)
        terms = _terms(frequency, index, country)
        n_past = last + 1 - first
        if frequency.days and frequency.cycles:
            terms = _less_season(terms, frequency.slots(frequency.cycles[0], index), n_past)
        terms = terms[:, np.ptp(terms[:n_past], axis=0) > 0]
        with_zeros = np.pad(terms, ((1, 0), (0, 0)))
        rows: dict[bytes, int] = {}
        periods = np.array([rows.setdefault(row.tobytes(), len(rows)) for row in with_zeros])
        _, first_uses = np.unique(periods, return_index=True)
        return cls(int(first), periods[1:], with_zeros[first_uses])

    def patterns_of(self, panel: Panel) -> Integers:
        """`[rows]`: the row of `patterns` for each row of the panel."""
        if not self.patterns.size:
            return np.zeros_like(panel.periods)
        times = panel.frequency.times(panel.first + np.arange(panel.n_periods))
        index = holiday_frequency(panel.frequency).index(times)
        return self.periods[index - self.first][panel.periods]


def _terms(frequency: Frequency, index: Integers, country: str | None) -> Floats:
    """`[periods, terms]`: the share of a window in the period, or of the period in a window."""
    period_days = (frequency.times(index) // DAY).astype(np.int64)
    margin = YEAR // DAY
    days = np.arange(period_days[0] - margin, period_days[-1] + margin)
    holidays = _public_holidays(country, days) if country else []
    is_any = np.isin(days, [day for dates in holidays for day in dates])
    is_short = frequency.step < WEEK
    windows = _WINDOWS_OF_DAYS if is_short else _WINDOWS_OF_WEEKS

    spans: list[tuple[Flags, tuple[int, int]]] = []
    if not frequency.days:  # Each month has its holidays every year, but for those that move.
        spans += [(is_any, window) for window in windows[:3]]
    if is_short:
        weekdays = (days + 3) % 7  # Monday is 0.
        is_bridge = (np.roll(is_any, 1) & (weekdays == 4)) | (np.roll(is_any, -1) & (weekdays == 0))
        spans += [(is_any & (weekdays == weekday), (0, 0)) for weekday in (5, 6)]
        spans.append((is_bridge & ~is_any, (0, 0)))
        years = days.astype("datetime64[D]").astype("datetime64[Y]")
        is_christmas = days == (years + 1).astype("datetime64[D]").astype(np.int64) - 7
        spans += [(is_christmas, window) for window in _YEAR_END_WINDOWS]
    spans += [(np.isin(days, dates), window) for window in windows for dates in holidays]

    # Noon is safely inside a period that starts near midnight.
    day_periods = frequency.index(days * float(DAY) + DAY // 2) - index[0]
    is_inside = (day_periods >= 0) & (day_periods < len(index))
    terms = []
    for is_holiday, (start, end) in spans:
        in_window = np.any([np.roll(is_holiday, lag) for lag in range(start, end + 1)], axis=0)
        if frequency.step <= DAY:
            terms.append(in_window[period_days - days[0]])
        else:
            n_days = np.bincount(day_periods[is_inside], in_window[is_inside], len(index))
            terms.append(n_days / min(end + 1 - start, frequency.step / DAY))
    if frequency.step < DAY:  # A holiday also changes the shape of the day.
        parts = index % (DAY // frequency.step)
        terms += [terms[0] & (parts == part) for part in np.unique(parts)]
    return np.array(terms, dtype=np.float32).T


def _less_season(terms: Floats, slots: Integers, n_past: int) -> Floats:
    """The terms less their past mean in each slot of the year, which is part of the season."""
    centred = terms.copy()
    for slot in np.unique(slots[:n_past]):
        centred[slots == slot] -= terms[:n_past][slots[:n_past] == slot].mean(axis=0)
    return centred.round(3) + 0.0


def _public_holidays(country: str, days: Integers) -> list[list[int]]:
    """The dates of each holiday in the years of these days. Both count from 1970."""
    import holidays

    regions = holidays.list_supported_countries()
    code, _, region = country.partition("-")
    code = code.upper()
    if code not in regions:
        raise UsageError(
            f"{option('holidays')} knows no country {quoted(country)}.",
            hint="Give its ISO code, such as DE, GB or US, or with a region, such as US-CA.",
        )
    spellings = {name.casefold(): name for name in regions[code]}
    if region and region.casefold() not in spellings:
        choices = [code, *(f"{code}-{name}" for name in regions[code])]
        raise UsageError(
            f"{option('holidays')} knows no region {quoted(region)} of {code}.",
            hint=suggestion(country, choices),
        )
    first, last = 1970 + days[[0, -1]].astype("datetime64[D]").astype("datetime64[Y]").astype(int)
    years = range(max(first, 1), min(last + 1, 9999))
    with warnings.catch_warnings(action="ignore"):  # Some lunar calendars end before those years.
        calendar = holidays.country_holidays(code, spellings.get(region.casefold()), years)
    dates = defaultdict(list)
    for date in sorted(calendar):
        for name in calendar.get_list(date):
            dates[name].append(int(np.datetime64(date).astype(np.int64)))
    return list(dates.values())
