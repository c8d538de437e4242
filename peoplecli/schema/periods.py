"""The period of rows in time, from an hour to a year, and the seasons that go with it."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from peoplecli.arrays import Floats, Integers

HOUR, DAY, MONTH = 3_600, 86_400, 2_629_746
# Times are clipped to this many seconds or periods, so that they stay exact as integers.
FARTHEST = 2**40
_DAYS_IN_400_YEARS = 146_097
_DAYS_FROM_YEAR_0 = 719_468

_Integers = TypeVar("_Integers", bound=Any)  # NumPy's or PyTorch's


class Cycle(NamedTuple):
    """A season of `length` slots: one for each period in turn, or else parts of the `year`."""

    length: int
    year: bool = False


class _Unit(NamedTuple):
    name: str
    seconds: int
    cycles: tuple[Cycle, ...]


_UNITS = (
    _Unit("hour", HOUR, (Cycle(24), Cycle(168), Cycle(52, year=True))),
    _Unit("day", DAY, (Cycle(7), Cycle(366, year=True))),
    _Unit("week", 7 * DAY, (Cycle(52, year=True),)),
    _Unit("month", MONTH, (Cycle(12),)),
    _Unit("quarter", 3 * MONTH, (Cycle(4),)),
    _Unit("year", 12 * MONTH, ()),
)


@dataclass(frozen=True)
class Period:
    """Period 0 starts at `origin`, and each lasts one `step`.

    Both are in calendar months if `in_months`, and else in the time column's own units.
    """

    name: str
    origin: float
    step: float
    in_months: bool = False
    cycles: tuple[Cycle, ...] = ()

    @classmethod
    def of_dates(cls, seconds: Floats, gap: float, shortest: float) -> "Period":
        """The longest unit that keeps dates `gap` apart, unless that is below the `shortest`."""
        units = [unit for unit in _UNITS if unit.seconds >= shortest] or [_UNITS[-1]]
        unit = max((each for each in units if each.seconds <= 1.15 * gap), default=units[0],
                   key=lambda each: each.seconds)  # fmt: skip
        in_months = unit.seconds >= MONTH
        ticks = months(seconds.astype(np.int64)) if in_months else seconds
        step = unit.seconds // MONTH if in_months else unit.seconds
        # The margin keeps local midnight within its day when the clocks change.
        origin = _first_phase(ticks, step) - step / 24
        return cls(unit.name, origin, float(step), in_months, unit.cycles)

    @classmethod
    def of_numbers(cls, numbers: Floats, gap: float, shortest: float) -> "Period":
        step = gap * max(float(np.ceil(shortest / gap)), 1)
        return cls("period", float(numbers.max()) - step + gap / 2, step)

    def index(self, times: Floats) -> Integers:
        """The period in which each time falls. A missing time counts as 0."""
        ticks = np.nan_to_num(times)
        if self.in_months:
            ticks = months(ticks.clip(-FARTHEST, FARTHEST).astype(np.int64))
        with np.errstate(over="ignore"):
            periods = np.floor((ticks - self.origin) / self.step)
        index: Integers = periods.clip(-FARTHEST, FARTHEST).astype(np.int64)
        return index

    def slots(self, cycle: Cycle, index: Integers) -> Integers:
        if not cycle.year:
            return index % cycle.length
        days = np.floor((self.origin + (index + 0.5) * self.step) / DAY).astype(np.int64)
        return year_and_day(days)[1] * cycle.length // 366

    def periods_in(self, cycle: Cycle) -> int:
        return round(12 * MONTH / self.step) if cycle.year else cycle.length


def year_and_day(days: _Integers) -> tuple[_Integers, _Integers]:
    """Days since 1970 as a year that starts in March, and a day of it from 0.

    The leap day comes last, so every other date keeps its number from year to year.
    """
    quarter_days = 4 * (days + _DAYS_FROM_YEAR_0) + 3
    century, rest = quarter_days // _DAYS_IN_400_YEARS, quarter_days % _DAYS_IN_400_YEARS
    rest = rest // 4 * 4 + 3
    return 100 * century + rest // 1_461, rest % 1_461 // 4


def months(seconds: _Integers) -> _Integers:
    """Calendar months since year 0. Half a day's grace puts any zone's midnight on its date."""
    year, day = year_and_day((seconds + DAY // 2) // DAY)
    counted: _Integers = 12 * year + (5 * day + 2) // 153 + 2
    return counted


def _first_phase(ticks: Floats | Integers, step: int) -> float:
    """Where in a step the rows start, after the longest stretch of it that has none."""
    phases = np.unique(ticks % step)
    return float(phases[np.diff(phases, prepend=phases[-1] - step).argmax()])
