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
from peoplecli.config import CombineName, PeriodName
from peoplecli.messages import counted

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
MONTH = 2_629_746  # The mean of the Gregorian calendar.
YEAR = 12 * MONTH
# Times are clipped to this many seconds or periods, so that they stay exact as integers.
FARTHEST = 2**40
_DAYS_IN_400_YEARS = 146_097
_DAYS_IN_4_YEARS = 1_461
_DAYS_IN_5_MONTHS = 153  # From March, the lengths of months repeat in fives.
_DAYS_FROM_YEAR_0 = 719_468  # From the first of its March to 1970.
_FIRST_MONDAY = 4 * DAY
_HALF_MONTH = MONTH // 2
PERIODS: dict[PeriodName, int] = {
    "hour": HOUR,
    "day": DAY,
    "week": WEEK,
    "month": MONTH,
    "quarter": 3 * MONTH,
    "year": YEAR,
}
_NAMES = {
    YEAR: "year",
    3 * MONTH: "quarter",
    MONTH: "month",
    _HALF_MONTH: "half month",
    MONTH // 3: "third of a month",
    MONTH // 4: "quarter of a month",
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
    {*_NAMES, 2 * MONTH, 4 * MONTH, 6 * MONTH, 4 * WEEK} - {MONTH // 3, MONTH // 4}
    | {hours * HOUR for hours in (2, 3, 4, 6, 8, 12)}
    | {minutes * MINUTE for minutes in (5, 10, 15, 20)}
)

# A step is judged by this quantile of the gaps between rows, as longer gaps are absences.
_SHORT_GAP_QUANTILE = 0.2
# The share of times or gaps that must fit a pattern for it to hold exactly.
_NEARLY_ALL = 0.95
# A usual step holds roughly if it is at most this many short gaps, this share of gaps are within
# this many steps of a multiple of it, and their mean drifts from it by under this share.
_MAX_STEP_TO_GAP = 1.2
_MIN_NEAR_SHARE = 0.85
_MAX_STEP_ERROR = 0.17
_MAX_DRIFT = 0.025
# Where no step holds, rows are daily if their short gap is at least this, and otherwise hourly.
_MIN_DAILY_GAP = 0.85 * DAY
# Times may be moved by a step over one of these, if that merges this many times fewer rows.
_GRACE_DIVISORS = (12, 4, 2)
_GRACE_GAIN = 10
# A period of the week is closed if it has no row over this long, while the open ones usually have
# a row in this share of the weeks. In a sparser table, a weekday may lack rows by chance.
_MIN_SPAN_FOR_CLOSED = 3 * WEEK
_MIN_OPEN_SHARE = 0.7

_Integers = TypeVar("_Integers", bound=Any)  # NumPy's or PyTorch's


class Cycle(NamedTuple):
    """A season of `length` slots: consecutive periods or, with `year`, equal parts of a year."""

    length: int
    year: bool = False


class Combining(msgspec.Struct, frozen=True):
    """How `--every` made periods of a table's rows, and the other columns that it `averaged`."""

    every: PeriodName
    combine: CombineName
    averaged: tuple[str, ...]


class Frequency(msgspec.Struct, frozen=True):
    """The step of a table's rows in time, which cuts time into numbered periods.

    Attributes:
        step: A period's length, in seconds or in the column's own numbers. A multiple of `MONTH`
            stands for calendar months, and a part of it for several periods in each month.
        origin: Where period 0 starts: in seconds, in months since the year 0, or in those numbers.
        is_date: Whether times are dates.
        grace: Seconds added to each time, where the table's times straddle the start of a period.
        stamp: How far into a period the table's times lie. For months, how far into a day.
        month: Which of a period's months the table writes, from 0.
        days: The day of the month that it writes, or each such day. 31 stands for the last.
        cycles: The seasons that such rows may have, shortest first.
        closed: The periods of a week that never have a row, as `index` modulo a week's periods.
        fills_gaps: Whether training took some periods with no row for 0, by their series' values.
        combining: How the periods were made, if they were not the table's own rows.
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
    fills_gaps: bool = False
    combining: Combining | None = None

    @classmethod
    def of(cls, times: Floats, series: Integers, *, is_date: bool) -> "Frequency":
        """The frequency of some series' finite times."""
        if not is_date:
            step = _short_gap(_gaps(*_sorted_distinct(series, times)))
            return cls(step, float(times.max()) - step / 2, is_date=False, stamp=step / 2)
        series, seconds = _sorted_distinct(series, _whole_seconds(times))
        days = _fixed_days(seconds)
        if days:
            return cls(MONTH // len(days), 0, days=days).as_written(seconds)
        return cls._aligned(_find_step(series, seconds), series, seconds).as_written(seconds)

    @classmethod
    def every(cls, period: PeriodName) -> "Frequency":
        """The calendar's own periods, with weeks from Monday."""
        step = PERIODS[period]
        return cls(step, 0, days=(1,)) if step >= MONTH else cls(step, _FIRST_MONDAY)

    @classmethod
    def _aligned(cls, step: int, series: Integers, seconds: Integers) -> "Frequency":
        """Periods that start with the calendar's, unless that merges a series' rows."""
        if step == _HALF_MONTH:
            days = _day_of_month(seconds)
            is_late = days > (days.min() + days.max()) / 2
            return cls(step, 0, days=(_usual_day(seconds[~is_late]), _usual_day(seconds[is_late])))
        if step % MONTH == 0:
            aligned = cls(step, 0, days=(1,))
        else:
            unit = next(unit for unit in (WEEK, DAY, step) if step % unit == 0)
            first = _first_phase(seconds - _FIRST_MONDAY, step)
            aligned = cls(step, _FIRST_MONDAY + first // unit * unit)

        def n_merged(frequency: Frequency) -> int:
            same_period = np.diff(frequency.index_of_seconds(seconds)) == 0
            return int((same_period & (np.diff(series) == 0)).sum())

        with_grace = (replace(aligned, grace=step // divisor) for divisor in _GRACE_DIVISORS)
        shifted = min(with_grace, key=n_merged)
        return shifted if _GRACE_GAIN * n_merged(shifted) < n_merged(aligned) else aligned

    def as_written(self, seconds: Integers) -> "Frequency":
        """A copy with its cycles, and the place in a period that these times usually take."""
        step = int(self.step)
        index = self.index_of_seconds(seconds)
        seasonal = replace(self, cycles=_cycles_of(step))
        if len(self.days) > 1:
            cycles = (Cycle(12 * len(self.days)),)
            return replace(self, cycles=cycles, stamp=_commonest(seconds % DAY))
        if self.days:
            return replace(
                seasonal,
                month=_commonest(month_number(seconds) - index * (step // MONTH)),
                days=(_usual_day(seconds),),
                stamp=_commonest(seconds % DAY),
            )
        return replace(
            seasonal,
            stamp=_commonest(seconds - int(self.origin) - index * step),
            closed=_closed_periods(step, index, int(np.ptp(seconds))),
        )

    @property
    def name(self) -> str:
        """One period in words, such as "month" or "4 weeks"."""
        if not self.is_date:
            return "period"
        step = int(self.step)
        if step in _NAMES:
            return _NAMES[step]
        unit = next(unit for unit in _UNITS_OF_STEPS if step % unit == 0)
        return counted(step // unit, _NAMES[unit])

    def describe(self, n_periods: int) -> str:
        """So many periods in words, such as "12 months" or "6 periods of 4 weeks"."""
        if self.name[0].isdigit():
            return f"{counted(n_periods, 'period')} of {self.name}"
        if len(self.days) > 2:
            return counted(n_periods, self.name, self.name.replace(" of", "s of"))
        return counted(n_periods, self.name)

    def index(self, times: Floats) -> Integers:
        """The period in which each time falls. A missing time counts as 0."""
        if self.is_date:
            return self.index_of_seconds(_whole_seconds(times))
        with np.errstate(over="ignore"):
            return _whole_seconds((np.nan_to_num(times) - self.origin) / self.step)

    def index_of_seconds(self, seconds: _Integers) -> _Integers:
        """`index`, of dates in whole seconds."""
        step = int(self.step)
        seconds = seconds + self.grace
        index: _Integers
        n_parts = len(self.days)
        if n_parts > 1:
            index = month_number(seconds) * n_parts
            for part in range(1, n_parts):
                start = min(self.days[part], 30 * part // n_parts + 1)
                start = max(start, self.days[part - 1] + 1) if n_parts > 2 else start
                # This adds 0 or 1, with no comparison.
                index = index + (_day_of_month(seconds) + 32 - start) // 32
        elif self.days:
            index = month_number(seconds) // (step // MONTH)
        else:
            index = (seconds - int(self.origin)) // step
        return index

    def times(self, index: Integers) -> Floats:
        """Each period's time as the table writes it, so that month ends stay month ends."""
        if not self.days:
            return self.origin + index * float(self.step) + self.stamp
        months_each = max(int(self.step // MONTH), 1)
        month = index // len(self.days) * months_each + self.month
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

    @property
    def open_share(self) -> float:
        return 1 - len(self.closed) * self.step / WEEK

    def following(self, last: int, n_periods: int) -> Integers:
        """The next open periods after the `last`."""
        # With no closed periods, any block of periods will do for a week.
        per_week = int(WEEK // self.step) if self.closed else 1
        n_weeks = n_periods // (per_week - len(self.closed)) + 1
        index = np.arange(last + 1, last + 1 + n_weeks * per_week)
        return index[self.is_open(index)][:n_periods]

    def slots(self, cycle: Cycle, index: _Integers) -> _Integers:
        """Each period's place in a cycle."""
        step = int(self.step)
        slots: _Integers = index % cycle.length
        if cycle.year:
            middle_day = (int(self.origin) + index * step + step // 2) // DAY
            _, day_of_year = year_and_day(middle_day)
            slots = day_of_year * cycle.length // 366
        return slots

    def periods_in(self, cycle: Cycle) -> int:
        """How many periods one turn of the cycle takes."""
        return round(YEAR / self.step) if cycle.year else cycle.length


def _fixed_days(seconds: Integers) -> tuple[int, ...]:
    """The three or four days of each month that all these times are on, such as 1, 11 and 21."""
    dates = np.unique(seconds // DAY) * DAY
    days = np.unique(_day_of_month(dates))
    if np.count_nonzero(days >= 28) > 1:
        days = np.unique(np.where(_is_on_day(dates, 31), 31, _day_of_month(dates)))
    # Four weekly dates in February are on fixed days too, so it takes more months to tell.
    is_fixed = len(days) in (3, 4) and len(dates) >= 3 * len(days) and np.diff(days).min() >= 5
    return tuple(days.tolist()) if is_fixed else ()


def _find_step(series: Integers, seconds: Integers) -> int:
    """The length of a period in seconds, from the gaps between the sorted times of each series."""
    gaps = _gaps(series, seconds)
    date_gaps = _gaps(series, seconds // DAY * DAY)
    if len(date_gaps) >= _NEARLY_ALL * len(gaps):  # With one row a day, its time does not matter.
        gaps = date_gaps
    if not len(gaps):
        return DAY
    dates = np.unique(seconds // DAY) * DAY
    is_on_one_day = np.mean(_is_on_day(dates, _usual_day(dates))) >= _NEARLY_ALL
    if is_on_one_day and gaps.min() >= 28 * DAY:
        gaps = np.round(gaps / MONTH).astype(np.int64) * MONTH
    gap = int(_short_gap(gaps))
    if np.mean(gaps % gap == 0) >= _NEARLY_ALL:
        return gap
    short_steps = [step for step in _USUAL_STEPS if step <= _MAX_STEP_TO_GAP * gap]
    fitting = [step for step in short_steps if _fits_roughly(gaps, step)]
    if fitting and fitting[-1] >= min(gap / 2, DAY):
        return fitting[-1]
    return DAY if gap >= _MIN_DAILY_GAP else HOUR


def _fits_roughly(gaps: Integers, step: int) -> bool:
    """Whether most gaps are near a whole number of steps, and do not drift from them."""
    n_steps = np.round(gaps / step).clip(1)
    is_near = np.abs(gaps / step - n_steps) <= _MAX_STEP_ERROR
    drift = abs(gaps.sum() / n_steps.sum() / step - 1)
    return bool(is_near.mean() >= _MIN_NEAR_SHARE and drift < _MAX_DRIFT)


def _cycles_of(step: int) -> tuple[Cycle, ...]:
    """The seasons that rows with this step may have, shortest first."""
    if step % _HALF_MONTH == 0:
        length = YEAR // math.gcd(YEAR, step)
        return (Cycle(length),) if step < YEAR else ()
    if step < DAY:
        daily_and_weekly = (Cycle(DAY // step), Cycle(WEEK // step)) if DAY % step == 0 else ()
        return (*daily_and_weekly, Cycle(52, year=True))
    weekly = (Cycle(7),) if step < WEEK else ()
    length = 366 if step == DAY else round(YEAR / step)
    return (*weekly, Cycle(length, year=True)) if length > 1 else ()


def _closed_periods(step: int, index: Integers, span: int) -> tuple[int, ...]:
    """`Frequency.closed`, for rows in these periods, which lie over `span` seconds."""
    if step > DAY or DAY % step or span < _MIN_SPAN_FOR_CLOSED:
        return ()
    per_week = WEEK // step
    weeks_with_rows = np.bincount(np.unique(index) % per_week, minlength=per_week)
    if np.median(weeks_with_rows[weeks_with_rows > 0]) < _MIN_OPEN_SHARE * span / WEEK:
        return ()
    return tuple(np.flatnonzero(weeks_with_rows == 0).tolist())


def _sorted_distinct(series: Integers, times: Any) -> tuple[Integers, Any]:
    """The distinct times of each series, sorted."""
    order = np.lexsort((times, series))
    series = series[order]
    times = times[order]
    is_new = np.append(True, (np.diff(series) != 0) | (np.diff(times) != 0))
    return series[is_new], times[is_new]


def _gaps(series: Integers, times: Any) -> Any:
    """The gaps within series or, if no series has two times, between all the times."""
    same_series = np.diff(series) == 0
    gaps = np.diff(times)[same_series] if same_series.any() else np.diff(np.unique(times))
    return gaps[gaps > 0]


def _short_gap(gaps: Floats | Integers) -> float:
    return float(np.quantile(gaps, _SHORT_GAP_QUANTILE, method="lower")) if len(gaps) else 1.0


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
    """Which dates are on this day of the month, or on the last day of a shorter month."""
    days = _day_of_month(seconds)
    is_month_end = _day_of_month(seconds + DAY) == 1
    is_on_day: Flags = (days == day) | ((days < day) & is_month_end)
    return is_on_day


def _first_day(month: Integers) -> Integers:
    """The first day of each `month_number`, in days since 1970."""
    return (month - 12 * 1970).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def _day_of_month(seconds: _Integers) -> _Integers:
    _, day = year_and_day(seconds // DAY)
    of_month: _Integers = (5 * day + 2) % _DAYS_IN_5_MONTHS // 5 + 1
    return of_month


def month_number(seconds: _Integers) -> _Integers:
    """Calendar months since January of the year 0."""
    year, day = year_and_day(seconds // DAY)
    number: _Integers = 12 * year + (5 * day + 2) // _DAYS_IN_5_MONTHS + 2
    return number


def year_and_day(days: _Integers) -> tuple[_Integers, _Integers]:
    """Days since 1970 as a year that starts in March, and a day of it from 0.

    The leap day comes last, so every other date keeps its number from year to year. This is
    Neri and Schneider's algorithm, which needs only integer arithmetic.
    """
    quarter_days = 4 * (days + _DAYS_FROM_YEAR_0) + 3
    century = quarter_days // _DAYS_IN_400_YEARS
    within_century = quarter_days % _DAYS_IN_400_YEARS // 4 * 4 + 3
    year = 100 * century + within_century // _DAYS_IN_4_YEARS
    return year, within_century % _DAYS_IN_4_YEARS // 4


def _first_phase(seconds: Integers, step: int) -> float:
    """The offset within a step at which rows start: the first after its longest empty stretch."""
    phases = np.unique(seconds % step)
    return float(phases[np.diff(phases, prepend=phases[-1] - step).argmax()])
