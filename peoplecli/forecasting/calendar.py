"""The calendar: which day, week or month a time falls in, and the seasons that go with a step.

A time is seconds since 1970 on the clock as it was written, so no zone matters here. Functions of
whole numbers take NumPy arrays and PyTorch tensors alike, so the exported graph shares them.
"""

import math
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.messages import counted

MINUTE, HOUR, DAY, WEEK, MONTH = 60, 3_600, 86_400, 604_800, 2_629_746
YEAR = 12 * MONTH
# Times are clipped to this many seconds or periods, so that they stay exact as integers.
FARTHEST = 2**40
_DAYS_IN_400_YEARS = 146_097
_DAYS_FROM_YEAR_0 = 719_468
_FIRST_MONDAY = 4 * DAY
_HALF_MONTH = MONTH // 2
_NAMES = {
    YEAR: "year",
    3 * MONTH: "quarter",
    MONTH: "month",
    _HALF_MONTH: "half month",
    2 * WEEK: "fortnight",
    WEEK: "week",
    DAY: "day",
    HOUR: "hour",
    30 * MINUTE: "half hour",
    MINUTE: "minute",
    1: "second",
}
_UNITS_OF_STEPS = (YEAR, MONTH, WEEK, DAY, HOUR, MINUTE, 1)
# The steps that times may keep only roughly, as when a holiday moves a weekly report by a day.
_USUAL_STEPS = sorted(
    {*_NAMES, 2 * MONTH, 4 * MONTH, 6 * MONTH, 4 * WEEK}
    | {hours * HOUR for hours in (2, 3, 4, 6, 8, 12)}
    | {minutes * MINUTE for minutes in (5, 10, 15, 20)}
)

_Integers = TypeVar("_Integers", bound=Any)  # NumPy's or PyTorch's


class Cycle(NamedTuple):
    """A season of `length` slots: one for each period in turn, or else parts of the `year`."""

    length: int
    year: bool = False


class Frequency(msgspec.Struct, frozen=True):
    """The step of a table's rows in time, which cuts time into numbered periods.

    Attributes:
        step: A period's length, in seconds or in the column's own numbers. A multiple of `MONTH`
            stands for calendar months, and half of it for two periods in each month.
        origin: Where period 0 starts: in seconds, in months since the year 0, or in those numbers.
        is_date: Whether times are dates.
        grace: Seconds added to each time, where the table's times straddle the start of a period.
        stamp: How far into a period the table's times lie. For months, how far into a day.
        month: Which of a period's months the table writes, from 0.
        days: The day of the month that it writes, or both days. 31 stands for the last.
        cycles: The seasons that such rows may have, shortest first.
        closed: The periods of a week, by `index` modulo their number, that never have a row.
    """

    step: float
    origin: float
    is_date: bool = True
    grace: int = 0
    stamp: float = 0
    month: int = 0
    days: tuple[int, ...] = ()
    cycles: tuple[Cycle, ...] = ()
    closed: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, times: Floats, series: Integers, *, is_date: bool, shortest: float = 0.0
    ) -> "Frequency":
        """The frequency of these finite times of these series, or a step of `shortest` or more."""
        if not is_date:
            gap = _short_gap(_gaps(*_in_order(series, times)))
            step = gap * max(float(np.ceil(shortest / gap)), 1)
            origin = float(times.max()) - step + gap / 2
            return cls(step, origin, is_date=False, stamp=step - gap / 2)
        series, seconds = _in_order(series, _whole_seconds(times))
        step = _find_step(series, seconds)
        if step < shortest:
            step = next((each for each in _USUAL_STEPS if each >= shortest), YEAR)
        return cls._aligned(step, series, seconds)._as_written(seconds)

    @classmethod
    def _aligned(cls, step: int, series: Integers, seconds: Integers) -> "Frequency":
        """Periods start where the calendar's do, unless that merges rows of one series."""
        if step == _HALF_MONTH:
            days = _day_of_month(seconds)
            late = days > (days.min() + days.max()) / 2
            halves = (seconds[~late], seconds[late])
            return cls(step, 0, days=tuple(map(_usual_day, halves)))
        if step % MONTH == 0:
            found = cls(step, 0, days=(1,))
        else:
            unit = next(each for each in (WEEK, DAY, step) if step % each == 0)
            first = _first_phase(seconds - _FIRST_MONDAY, step)
            found = cls(step, _FIRST_MONDAY + first // unit * unit)

        def merged(frequency: Frequency) -> int:
            return int(((np.diff(frequency.count(seconds)) == 0) & (np.diff(series) == 0)).sum())

        shifted = min((replace(found, grace=step // part) for part in (12, 4, 2)), key=merged)
        return shifted if 10 * merged(shifted) < merged(found) else found

    def _as_written(self, seconds: Integers) -> "Frequency":
        """With the seasons of its step, and the place in a period that these times usually take."""
        step, index = int(self.step), self.count(seconds)
        found = replace(self, cycles=_cycles_of(step))
        if step == _HALF_MONTH:
            return replace(found, stamp=_commonest(seconds % DAY))
        if self.days:
            month = _commonest(month_number(seconds) - index * (step // MONTH))
            day, stamp = _usual_day(seconds), _commonest(seconds % DAY)
            return replace(found, month=month, days=(day,), stamp=stamp)
        found = replace(found, stamp=_commonest(seconds - int(self.origin) - index * step))
        if step > DAY or DAY % step or np.ptp(seconds) < 3 * WEEK:
            return found
        rows = np.bincount(np.unique(index) % (WEEK // step), minlength=WEEK // step)
        # In a sparse table, a weekday may lack rows by chance.
        is_regular = np.median(rows[rows > 0]) >= 0.7 * np.ptp(seconds) / WEEK
        return replace(found, closed=tuple(np.flatnonzero((rows == 0) & is_regular).tolist()))

    @property
    def name(self) -> str:
        """One period in words, such as "month" or "4 weeks"."""
        step = int(self.step)
        if not self.is_date or step in _NAMES:
            return _NAMES[step] if self.is_date else "period"
        unit = next(each for each in _UNITS_OF_STEPS if step % each == 0)
        return counted(step // unit, _NAMES[unit])

    def describe(self, n_periods: int) -> str:
        """So many periods in words, such as "12 months" or "6 periods of 4 weeks"."""
        if self.name[0].isdigit():
            return f"{counted(n_periods, 'period')} of {self.name}"
        return counted(n_periods, self.name)

    def index(self, times: Floats) -> Integers:
        """The period in which each time falls. A missing time counts as 0."""
        if self.is_date:
            return self.count(_whole_seconds(times))
        with np.errstate(over="ignore"):
            return _whole_seconds((np.nan_to_num(times) - self.origin) / self.step)

    def count(self, seconds: _Integers) -> _Integers:
        """`index`, of dates in whole seconds."""
        step, seconds = int(self.step), seconds + self.grace
        index: _Integers
        if step == _HALF_MONTH:
            second_half = min(self.days[1], 16)
            index = 2 * month_number(seconds) + (_day_of_month(seconds) + 32 - second_half) // 32
        elif self.days:
            index = month_number(seconds) // (step // MONTH)
        else:
            index = (seconds - int(self.origin)) // step
        return index

    def times(self, index: Integers) -> Floats:
        """Each period's time as the table writes it, so that month ends stay month ends."""
        if not self.days:
            return self.origin + index * float(self.step) + self.stamp
        month = index // 2 if len(self.days) == 2 else index * int(self.step // MONTH) + self.month
        day = _first_day(month) + np.array(self.days)[index % len(self.days)] - 1
        times: Floats = np.minimum(day, _first_day(month + 1) - 1) * float(DAY) + self.stamp
        return times

    def column(self, index: Integers) -> pl.Series:
        """`times` as a column of dates, of dates with times, or of numbers."""
        times = self.times(index)
        if not self.is_date:
            times = times.round(9)
            return pl.Series(times if (times % 1).any() else times.astype(np.int64))
        moments = pl.Series(times.astype(np.int64) * 1_000_000).cast(pl.Datetime("us"))
        return moments if self.step < DAY or self.stamp % DAY else moments.dt.date()

    def is_open(self, index: Integers) -> Flags:
        """Which periods are not on a weekday, or at an hour, that the table never has."""
        if not self.closed:
            return np.ones(len(index), dtype=bool)
        return ~np.isin(index % int(WEEK // self.step), self.closed)

    def following(self, last: int, n_periods: int) -> Integers:
        """The next open periods after the `last`."""
        in_week = int(WEEK // self.step) if self.closed else 1
        n_weeks = n_periods // (in_week - len(self.closed)) + 1
        index = np.arange(last + 1, last + 1 + n_weeks * in_week)
        return index[self.is_open(index)][:n_periods]

    def slots(self, cycle: Cycle, index: _Integers) -> _Integers:
        """Each period's place in a cycle."""
        step = int(self.step)
        slots: _Integers = index % cycle.length
        if cycle.year:
            middle = (int(self.origin) + index * step + step // 2) // DAY
            slots = year_and_day(middle)[1] * cycle.length // 366
        return slots

    def periods_in(self, cycle: Cycle) -> int:
        return round(YEAR / self.step) if cycle.year else cycle.length


def fill_their_steps(times: Floats, n_rows: int) -> bool:
    """Whether these could be some of `n_rows` times that lie one to each step of a calendar."""
    steps = np.diff(np.sort(times))
    # Months differ in length, and weekends may be absent.
    return bool(len(steps) > 1 and steps.min() > 0 and steps.sum() <= 2 * n_rows * steps.min())


def _find_step(series: Integers, seconds: Integers) -> int:
    """Goes by the shorter gaps between the times of one series, as longer ones are absences."""
    gaps = _gaps(series, seconds)
    between_dates = _gaps(series, seconds // DAY * DAY)
    if len(between_dates) >= 0.95 * len(gaps):  # With one row a day, its time does not matter.
        gaps = between_dates
    if not len(gaps):
        return DAY
    dates = np.unique(seconds // DAY) * DAY
    in_months = np.mean(_is_on_day(dates, _usual_day(dates))) >= 0.95 and gaps.min() >= 28 * DAY
    if in_months:
        gaps = np.round(gaps / MONTH).astype(np.int64) * MONTH
    gap = int(_short_gap(gaps))
    if np.mean(gaps % gap == 0) >= 0.95:
        return gap
    fitting = [step for step in _USUAL_STEPS if step <= 1.2 * gap and _keeps_to(gaps, step)]
    if fitting and fitting[-1] >= min(gap / 2, DAY):
        return fitting[-1]
    return DAY if gap >= 0.85 * DAY else HOUR


def _keeps_to(gaps: Integers, step: int) -> bool:
    """Whether most gaps are near a whole number of steps, and do not drift from them."""
    steps = np.round(gaps / step).clip(1)
    near = np.abs(gaps / step - steps) <= 0.17
    return bool(near.mean() >= 0.85 and abs(gaps.sum() / steps.sum() / step - 1) < 0.025)


def _cycles_of(step: int) -> tuple[Cycle, ...]:
    if step % _HALF_MONTH == 0:
        length = YEAR // math.gcd(YEAR, step)
        return (Cycle(length),) if step < YEAR else ()
    if step < DAY:
        daily = (Cycle(DAY // step), Cycle(WEEK // step)) if DAY % step == 0 else ()
        return (*daily, Cycle(52, year=True))
    weekly = (Cycle(7),) if step < WEEK else ()
    length = 366 if step == DAY else round(YEAR / step)
    return (*weekly, Cycle(length, year=True)) if length > 1 else ()


def _in_order(series: Integers, times: Any) -> tuple[Integers, Any]:
    """The distinct times of each series, sorted."""
    order = np.lexsort((times, series))
    series, times = series[order], times[order]
    is_new = np.append(True, (np.diff(series) != 0) | (np.diff(times) != 0))
    return series[is_new], times[is_new]


def _gaps(series: Integers, times: Any) -> Any:
    """The gaps within series or, if no series has two times, between all the times."""
    within = np.diff(series) == 0
    gaps = np.diff(times)[within] if within.any() else np.diff(np.unique(times))
    return gaps[gaps > 0]


def _short_gap(gaps: Floats | Integers) -> float:
    return float(np.quantile(gaps, 0.2, method="lower")) if len(gaps) else 1.0


def _whole_seconds(times: Floats) -> Integers:
    seconds: Integers = np.floor(np.nan_to_num(times).clip(-FARTHEST, FARTHEST)).astype(np.int64)
    return seconds


def _commonest(values: Integers) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])


def _usual_day(seconds: Integers) -> int:
    """The day of the month that most of these dates are on, with 31 for the last."""
    days = (31, _commonest(_day_of_month(seconds)))
    return max(days, key=lambda day: int(_is_on_day(seconds, day).sum()))


def _is_on_day(seconds: Integers, day: int) -> Flags:
    own = _day_of_month(seconds)
    found: Flags = (own == day) | ((own < day) & (_day_of_month(seconds + DAY) == 1))
    return found


def _first_day(month: Integers) -> Integers:
    return (month - 12 * 1970).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _day_of_month(seconds: _Integers) -> _Integers:
    _, day = year_and_day(seconds // DAY)
    of_month: _Integers = (5 * day + 2) % 153 // 5 + 1
    return of_month


def month_number(seconds: _Integers) -> _Integers:
    """Calendar months since January of the year 0."""
    year, day = year_and_day(seconds // DAY)
    number: _Integers = 12 * year + (5 * day + 2) // 153 + 2
    return number


def year_and_day(days: _Integers) -> tuple[_Integers, _Integers]:
    """Days since 1970 as a year that starts in March, and a day of it from 0.

    The leap day comes last, so every other date keeps its number from year to year.
    """
    quarter_days = 4 * (days + _DAYS_FROM_YEAR_0) + 3
    century, rest = quarter_days // _DAYS_IN_400_YEARS, quarter_days % _DAYS_IN_400_YEARS
    rest = rest // 4 * 4 + 3
    return 100 * century + rest // 1_461, rest % 1_461 // 4


def _first_phase(ticks: Floats | Integers, step: int) -> float:
    """Where in a step the rows start, after the longest stretch of it that has none."""
    phases = np.unique(ticks % step)
    return float(phases[np.diff(phases, prepend=phases[-1] - step).argmax()])
