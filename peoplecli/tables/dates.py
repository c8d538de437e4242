"""Parses dates and times as seconds since 1970, in the local time that they are written in.

So `09:00+02:00` is nine o'clock, and its offset matters only to the order of rows. A week, month,
quarter or any other span stands for its first day.

ISO dates take a fast path. Other cells are lower-cased, respelt in a standard form, split into a
date and a time, and parsed both day first and month first.
"""

from typing import Literal

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats, Integers
from peoplecli.config import DateOrder
from peoplecli.tables.cells import Parsed, Readings, as_text, is_missing, sample_of
from peoplecli.tables.months import MONTHS, in_english

# In the order of `Readings`.
ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")
# What the number after the year counts in such as `202305` or `2023.1`. `2022/23` is a "year".
# An "epiweek" is a week of health statistics, which starts on Sunday where ISO's starts on Monday.
# A "day" has no year before it. It is a spreadsheet's count of days, such as 45033 for 2023-04-17.
YearPart = Literal["year", "half", "quarter", "month", "week", "epiweek", "day"]
_PART_LETTERS = {"half": "h", "quarter": "q", "month": "m", "week": "w", "epiweek": "w"}

_MONTH = f"(?:{'|'.join(MONTHS)})[a-z]*"
_GAP = r"[-/.,:_ '\u2019]*"
_FULL_YEAR = r"((?:19|20)\d\d)"
_YEAR = rf"(?:[fc]y{_GAP})?((?:[12]\d)?\d\d)(?:[-/]\d\d)?"  # 23, 2023, fy23, 2022/23
_QUARTER = r"(?:q|qtr|quarter) ?0?([1-4])"
_WEEK = r"(?:w|wk|cw|kw|week) ?(\d\d?)"

# Every date that can be parsed contains one of these: a cheap test before a column is tried.
DATE_HINT = (
    r"(?i)\d[-/. ]\w"  # 2024-01, 5 May
    r"|[-/. '\u2019]\d\d"  # May '24
    rf"|(?:{_MONTH}|fy)\d\d|\d{_MONTH}"  # May24, FY24, 5May
    r"|\d[hmqstw]\d|q\d"  # 2024W05, Q1
    r"|\d年"
)
# `May-12` or `12-May`, in which the number may be a year or a day.
_MONTH_AND_NUMBER = rf"^\s*(?:{_MONTH}[-/.,:_ ]*\d\d|\d\d-{_MONTH})\s*$"
# `202305` or `2023.1`. The groups are the year, the separator and the part.
YEAR_AND_PART = r"^\s*((?:19|20)\d\d)([-/.,_ ]?)(\d\d?)(?:\.0)?\s*$"
DAY_COUNT = r"^\s*(\d{5}(?:\.\d+)?)\s*$"
_DAY_COUNT_OF_1970 = 25_569

_DATE_AND_TIME_GROUPS = "${1}-${2}-${3} ${4}:${5}:${6}"
# Replacements that give other spellings a standard form. Each sees the result of those before it.
_RESPELLINGS = {
    # Days: 20240131, 20240131t093000, the same with an offset, 2024年1月31日, a range of days.
    r"^([129]\d{3})(\d\d)(\d\d)(?:\.0)?$": "${1}-${2}-${3}",
    r"^([12]\d{3})(\d\d)(\d\d)[t ]?(\d\d)(\d\d)(\d\d)(?:\.0|z)?$": _DATE_AND_TIME_GROUPS,
    r"^([12]\d{3})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d[-+])": _DATE_AND_TIME_GROUPS,
    r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日": "${1}-${2}-${3}",
    r"^(\d{4}-\d\d-\d\d)(?:/| - | to )\d{4}-\d\d-\d\d$": "${1}",
    # Months: 202401, 2024m1, 1/2024, jan-24, 24-jan, 2024 jan.
    rf"^{_FULL_YEAR}(\d\d)(?:\.0)?$": "${1}-${2}",
    rf"^{_FULL_YEAR}(?:[-/ ]?m|/|年)(\d\d?)月?$": "${1}-${2}",
    rf"^(\d\d?)[-/.]{_FULL_YEAR}$": "${2}-${1}",
    rf"^({_MONTH}){_GAP}(\d\d)$": "1-${1}-${2}",
    rf"^(\d\d|\d{{4}})-({_MONTH})$": "1-${2}-${1}",
    rf"^(\d{{4}}){_GAP}({_MONTH})\.?$": "1-${2}-${1}",
    # Weeks, as their Monday: 2024-w5, week 5 2024.
    rf"^{_FULL_YEAR}{_GAP}{_WEEK}$": "${1}-w${2}-1",
    rf"^{_WEEK}{_GAP}{_FULL_YEAR}$": "${2}-w${1}-1",
    # Quarters, halves and fiscal years: 2024q1, q1 2024, 1q24, 2024h1, h1 2024, fy24.
    rf"^{_YEAR}{_GAP}{_QUARTER}$": "${1}-q${2}",
    rf"^{_QUARTER}{_GAP}{_YEAR}$": "${2}-q${1}",
    rf"^([1-4])q{_GAP}{_YEAR}$": "${2}-q${1}",
    rf"^{_FULL_YEAR}{_GAP}[hs]([12])$": "${1}-h${2}",
    rf"^h([12]){_GAP}{_FULL_YEAR}$": "${2}-h${1}",
    rf"^fy{_GAP}((?:19|20)?\d\d)(?:[-/]\d\d)?$": "${1}-q1",
    # Those become their first day.
    r"^(\d+)-[qh]1$": "1-jan-${1}",
    r"^(\d+)-q2$": "1-apr-${1}",
    r"^(\d+)-(?:q3|h2)$": "1-jul-${1}",
    r"^(\d+)-q4$": "1-oct-${1}",
}
# A cell with its day, month and year in digits needs no respelling.
_ALL_DIGITS_DATE = r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:$|[T ]\d)"
_ISO_DATE = r"^\d{4}-\d\d-\d\d$"
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
# Unix puts the year last: `Tue Apr 13 10:30:00 UTC 2021`.
_YEAR_LAST = r"^(.*[a-z] \d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$"

_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_DATE = r"(?<date>.*?\d(?:st|nd|rd|th)?)"
_TIME = (
    r"(?:[t ,:]+| at )(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))? ?(?<meridiem>[ap]m)? ?(?:z|utc|gmt)?"
)
_OFFSET = r"(?<sign>[-+])(?<offset_hours>\d\d):?(?<offset_minutes>\d\d)?"
# After an offset, Go adds ` cet` or ` +01`, JavaScript ` (central ...)` and Java `[europe/paris]`.
_ZONE_NAME = r"(?: [a-z]{3,5}| [-+]\d{2,4}| \([a-z ]+\)|\[[\w/+-]+\])?"
_GO_MONOTONIC_CLOCK = r"(?: m=[-+][\d.]+)?"
_DATE_AND_TIME = (
    f"^(?:{_WEEKDAY})?{_DATE}(?:{_TIME}(?:{_OFFSET}{_ZONE_NAME}{_GO_MONOTONIC_CLOCK})?)?$"
)

# From the shape of a date with hyphens to its format.
_UNAMBIGUOUS_FORMATS = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d\d?-[a-z]+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-[a-z]+-\d\d$": "%d-%B-%y",
    r"^[a-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
    r"^\d{4}-[a-z]+-\d\d?$": "%Y-%B-%d",
}
# From the shape of a date whose day and month may be in either order to its year's format.
_AMBIGUOUS_SHAPES = {r"^\d\d?-\d\d?-\d{4}$": "%Y", r"^\d\d?-\d\d?-\d\d$": "%y"}
_VERSION_NUMBER = r"^(?:\d\.\d\d?|\d\d\.\d)\.\d\d$"  # 1.2.10

# A time marked as UTC, or a count of seconds (or smaller units) since 1970.
_IN_UTC = r"(?i)\d ?(?:z|utc|gmt)$|^1\d{9}(?:\d{3})*(?:\.\d+)?$"
_HAS_OFFSET = r"(?i)(?::\d\d|t\d{6})[\d.,]*[ a-z]*[-+]\d\d"
# Seconds, milliseconds, microseconds and nanoseconds, with shape (n_units, 1).
_TICKS_PER_SECOND = np.array([[1.0], [1e3], [1e6], [1e9]])
# Dates are regular if there are this many, and they fill this share of the steps that they span.
_MIN_REGULAR_DATES = 6
_MIN_REGULAR_SHARE = 0.7
_TEN_YEARS = 10 * 365 * 86_400


def is_temporal(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Date, pl.Datetime)


def read_dates(
    cells: pl.Series,
    order: DateOrder | None,
    part: YearPart | None = None,
    *,
    in_utc: bool = False,
) -> Parsed:
    """Parse a column. With no `order`, its other cells decide what `01/02/2024` means."""
    if is_temporal(cells):
        no_cells = np.zeros(len(cells), dtype=bool)
        return Parsed(_seconds(cells, in_utc), bad=no_cells, doubtful=no_cells)
    text = as_text(cells)
    return _readings(text, part, in_utc).choose_for_column(_choice(order), is_missing(text))


def read_each_date(
    text: pl.Series, order: DateOrder | None, part: YearPart | None, *, in_utc: bool
) -> Parsed:
    """Parse each cell independently of the others. `order` applies only to ambiguous cells."""
    return _readings(text, part, in_utc).choose_per_cell(_choice(order), is_missing(text))


def read_epochs(cells: pl.Series, first: float, last: float) -> Floats:
    """Parse counts of seconds, milliseconds, microseconds or nanoseconds since 1970.

    A cell is NaN unless exactly one unit puts it within ten years of the span `first` to `last`.
    """
    counts = as_text(cells).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    seconds = counts / _TICKS_PER_SECOND  # (n_units, n_cells)
    is_near = (seconds >= first - _TEN_YEARS) & (seconds <= last + _TEN_YEARS)
    return np.where(is_near.sum(axis=0) == 1, seconds.sum(axis=0, where=is_near), np.nan)


def settle_order(cells: pl.Series) -> DateOrder | None:
    """The order that cells such as `31/01/2024` show, or None if there are none."""
    if is_temporal(cells):
        return None
    choice = _readings(as_text(cells).unique()).majority()
    return None if choice is None else ORDERS[choice]


def regular_order(cells: pl.Series) -> DateOrder | None:
    """The one order in which dates such as `1/1/2019, 2/1/2019, ...` are evenly spaced."""
    readings = _readings(as_text(cells).unique())
    shares = []
    for seconds in (readings.first, readings.second):
        days = np.unique(seconds[~np.isnan(seconds)] // 86_400)
        if len(days) < _MIN_REGULAR_DATES:
            return None
        shares.append(np.diff(days).min() * (len(days) - 1) / np.ptp(days))
    is_clear = max(shares) >= max(_MIN_REGULAR_SHARE, 2 * min(shares))
    return ORDERS[int(np.argmax(shares))] if is_clear else None


def monthly_order(cells: pl.Series) -> DateOrder | None:
    """The one order in which several dates each start a month."""
    distinct = as_text(cells).drop_nulls().unique()
    day_first = distinct.str.contains(r"^\s*0?1[-/]").all()
    month_first = distinct.str.contains(r"^\s*\d\d?[-/]0?1[-/]").all()
    if len(distinct) < 2 or day_first == month_first:
        return None
    return "dmy" if day_first else "mdy"


def may_lack_year(text: pl.Series) -> Flags:
    """Which cells are like `May-12` or `12-May`."""
    distinct = text.unique()
    matching = distinct.filter(in_english(distinct).str.contains(_MONTH_AND_NUMBER))
    return text.is_in(matching.implode()).fill_null(False).to_numpy()


def from_year(seconds: Floats, text: pl.Series, first: float) -> Floats:
    """Move two-digit years, read as 1970 to 2069, into the century that begins near `first`."""
    first_year = 1969 + int(first // (365.25 * 86_400))  # A year early.
    times = pl.Series(seconds * 1e6, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
    is_late = (times.dt.year() >= max(first_year, 1900) + 100) & ~text.str.contains(r"\d{4}")
    return np.where(is_late.fill_null(False), _seconds(times.dt.offset_by("-100y")), seconds)


def offsets_of(cells: pl.Series) -> list[int]:
    """The distinct UTC offsets, in minutes, in a sample of the cells."""
    text = as_text(sample_of(cells, 1_000))
    with_offset = text.filter(text.str.contains(_HAS_OFFSET))
    local = read_each_date(with_offset, "dmy", None, in_utc=False).values
    utc = read_each_date(with_offset, "dmy", None, in_utc=True).values
    minutes = np.round((local - utc) / 60)
    offsets = set(minutes[~np.isnan(minutes)].astype(int).tolist())
    if text.str.contains(_IN_UTC).any():
        offsets.add(0)
    return sorted(offsets)


def spell_offset(minutes: int) -> str:
    """Such as `+05:30`."""
    sign = "-" if minutes < 0 else "+"
    return f"{sign}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def with_offsets(utc: pl.Series, offsets: Integers) -> pl.Series:
    """Times in UTC as local text, given offsets in minutes, for zones that polars may not know."""
    spellings = {minutes: spell_offset(minutes) for minutes in np.unique(offsets).tolist()}
    one_minute = np.timedelta64(60_000_000, "us")
    local = utc.dt.replace_time_zone(None) + pl.Series(offsets * one_minute)
    suffixes = pl.Series(offsets).replace_strict(spellings, return_dtype=pl.String)
    return local.dt.to_string("%Y-%m-%d %H:%M:%S%.f") + suffixes


def _choice(order: DateOrder | None) -> int | None:
    return ORDERS.index(order) if order else None


def _seconds(cells: pl.Series, in_utc: bool = False) -> Floats:
    if cells.dtype == pl.Datetime and not in_utc:
        cells = cells.dt.replace_time_zone(None)
    return (cells.dt.epoch("us") / 1e6).to_numpy()


def _readings(text: pl.Series, part: YearPart | None = None, in_utc: bool = False) -> Readings:
    """The cells parsed day first, and month first."""
    if part == "day":
        counts = text.str.extract(DAY_COUNT).cast(pl.Float64).to_numpy()
        seconds = np.round((counts - _DAY_COUNT_OF_1970) * 86_400)
        others = _readings(text, None, in_utc)
        return Readings(np.fmin(others.first, seconds), np.fmin(others.second, seconds))
    if text.str.contains(_ISO_DATE).all():
        seconds = _seconds(text.str.to_date("%Y-%m-%d", strict=False))
        return Readings(seconds, seconds)
    ignorable_zone = "Z?$" if in_utc else r"(?:Z|[-+]\d\d:\d\d)?$"
    if text.str.contains(_ISO_TIME + ignorable_zone).all():
        local = text.str.head(len("2024-01-31T09:30:00")).str.replace("T", " ", literal=True)
        seconds = _seconds(local.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False))
        return Readings(seconds, seconds)

    # Parse each distinct cell once, and join the results back to the rows.
    distinct = text.unique().to_frame("cell")
    groups = _respelt(distinct["cell"], part).str.extract_groups(_DATE_AND_TIME)
    distinct = distinct.with_columns(groups=groups).unnest("groups")
    time = _seconds_since_midnight(in_utc)
    week = _day_of_week(from_sunday=part == "epiweek")
    parsed = distinct.select(
        "cell", dmy=_midnight("%d-%m", week) + time, mdy=_midnight("%m-%d", week) + time
    )
    rows = text.to_frame("cell").join(parsed, on="cell", how="left", maintain_order="left")
    return Readings(rows["dmy"].to_numpy(), rows["mdy"].to_numpy())


def _respelt(cells: pl.Series, part: YearPart | None) -> pl.Series:
    """The cells in lower case, and in a form that `_DATE_AND_TIME` and `_midnight` accept."""
    text = in_english(cells.str.strip_chars().str.replace_all(r"\s+", " "))
    text = text.str.replace(_YEAR_LAST, "${1} ${3} ${2}")
    if cells.str.contains(_ALL_DIGITS_DATE).all():
        return text
    if part in ("month", "week", "epiweek"):  # Stored as a number, 2023.10 has become 2023.1.
        text = text.str.replace(r"^(\d{4}[.,]\d)$", "${1}0")
    if part:
        with_letter = "fy${1}" if part == "year" else "${1}-" + _PART_LETTERS[part] + "${3}"
        text = text.str.replace(YEAR_AND_PART, with_letter)
    for pattern, replacement in _RESPELLINGS.items():
        text = text.str.replace(pattern, replacement)
    return text


def _day_of_week(*, from_sunday: bool) -> pl.Expr:
    """The date of a `date` group such as `2024-w5-1`. Week 53 follows week 52 in any year."""
    groups = pl.col("date").str.extract_groups(r"^(\d{4})-w(0?[1-9]|[1-4]\d|5[0-3])-([1-7])$")
    year, week, day = (groups.struct[index].cast(pl.Int32, strict=False) for index in range(3))
    in_first_week = pl.date(year, 1, 4)
    weekday = in_first_week.dt.weekday()
    days_past_sunday = weekday % 7 if from_sunday else weekday
    return in_first_week + pl.duration(days=7 * (week - 1) + day - days_past_sunday)


def _midnight(day_and_month: str, day_of_week: pl.Expr) -> pl.Expr:
    """The `date` group as seconds since 1970. `day_and_month` is "%d-%m" or "%m-%d"."""
    written = pl.col("date")
    hyphenated = (
        written.str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}")
        .str.replace(r"^(\d\d?)([a-z]{3,})(\d+)$", "${1}-${2}-${3}")  # SAS and Stata: 31jan2024
        .str.replace(r"^([a-z]{3})(\d{4})$", "${1}-${2}")  # jan2024
        .str.replace_all(r"[-/., ]+", "-")
    )

    def parse(text: pl.Expr, shape: str, date_format: str) -> pl.Expr:
        return pl.when(text.str.contains(shape)).then(text).str.to_date(date_format, strict=False)

    attempts = [parse(hyphenated, *shape_format) for shape_format in _UNAMBIGUOUS_FORMATS.items()]
    # A month with no day, as `2024-01` or `jan-2024`, is given the first.
    attempts.append(parse(written + "-1", r"^\d{4}-\d\d?-1$", "%Y-%m-%d"))
    attempts.append(parse(hyphenated + "-1", r"^[a-z]+-\d{4}-1$", "%B-%Y-%d"))
    has_dots = written.str.contains(".", literal=True)
    for shape, year in _AMBIGUOUS_SHAPES.items():
        attempts.append(
            pl.when(~has_dots)
            .then(parse(hyphenated, shape, f"{day_and_month}-{year}"))
            .when(~written.str.contains(_VERSION_NUMBER))
            .then(parse(hyphenated, shape, f"%d-%m-{year}"))  # With dots, the day is always first.
        )
    return pl.coalesce(*attempts, day_of_week).dt.epoch("s").cast(pl.Float64)


def _seconds_since_midnight(in_utc: bool) -> pl.Expr:
    """The time in the groups of `_TIME`, minus that of `_OFFSET` if `in_utc`."""

    def group(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    meridiem = pl.col("meridiem")
    hour = pl.when(meridiem.is_null()).then(group("hour")).otherwise(group("hour") % 12)
    hour += (meridiem == "pm").fill_null(False) * 12
    start_of_minute = 3600 * hour + 60 * group("minute")
    if not in_utc:  # As a float, 23:59:59.999999999 would round to the next day.
        return start_of_minute + group("second").clip(upper_bound=59.999999)
    offset = 3600 * group("offset_hours") + 60 * group("offset_minutes")
    signed_offset = pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset)
    return start_of_minute + group("second") - signed_offset
