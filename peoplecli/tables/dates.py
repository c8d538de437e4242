"""Dates and times, as seconds since 1970 on the clock that they were written by.

So `09:00+02:00` is nine o'clock, and its offset matters only to the order of rows. A week, month,
quarter or any other span stands for its first day.
"""

from typing import Literal

import numpy as np
import polars as pl

from peoplecli.arrays import Floats, Integers
from peoplecli.config import DateOrder
from peoplecli.tables.cells import Parsed, Readings, as_text, is_missing, sample_of

ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")
# What the number after the year counts in such as `202305` or `2023.1`. `2022/23` is a year.
YearPart = Literal["year", "half", "quarter", "month", "week"]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What every date that is read holds somewhere: a cheap test, before a column is tried.
DATE_HINT = (
    rf"(?i)\d[-/. ]\w|[-/. '\u2019]\d\d|(?:{_MONTH}|fy)\d\d|\d{_MONTH}|\d[hmqstw]\d|q\d|\d年"
)
MONTH_AND_NUMBER = rf"(?i)^\s*(?:{_MONTH}[-/.,:_ ]*\d\d|\d\d-{_MONTH})\s*$"
YEAR_AND_PART = r"^\s*((?:19|20)\d\d)([-/.,_ ]?)(\d\d?)(?:\.0)?\s*$"

_GAP, _FULL_YEAR = r"[-/.,:_ '\u2019]*", r"((?:19|20)\d\d)"
_YEAR = rf"(?:[fc]y{_GAP})?((?:[12]\d)?\d\d)(?:[-/]\d\d)?"
_QUARTER, _WEEK = r"(?:q|qtr|quarter) ?0?([1-4])", r"(?:w|wk|cw|kw|week) ?(\d\d?)"
# Other spellings, and their usual form. Each is tried on what those before it have left.
_RESPELLINGS = {
    r"^([129]\d{3})(\d\d)(\d\d)(?:\.0)?$": "${1}-${2}-${3}",
    r"^([12]\d{3})(\d\d)(\d\d)[t ]?(\d\d)(\d\d)(\d\d)(?:\.0|z)?$": "${1}-${2}-${3} ${4}:${5}:${6}",
    r"^([12]\d{3})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d[-+])": "${1}-${2}-${3} ${4}:${5}:${6}",
    r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日": "${1}-${2}-${3}",
    r"^(\d{4}-\d\d-\d\d)(?:/| - | to )\d{4}-\d\d-\d\d$": "${1}",
    rf"^{_FULL_YEAR}(\d\d)(?:\.0)?$": "${1}-${2}",
    rf"^{_FULL_YEAR}(?:[-/ ]?m|/|年)(\d\d?)月?$": "${1}-${2}",
    rf"^(\d\d?)[-/.]{_FULL_YEAR}$": "${2}-${1}",
    rf"^({_MONTH}){_GAP}(\d\d)$": "1-${1}-${2}",
    rf"^(\d\d|\d{{4}})-({_MONTH})$": "1-${2}-${1}",
    rf"^(\d{{4}}){_GAP}({_MONTH})\.?$": "1-${2}-${1}",
    rf"^{_FULL_YEAR}{_GAP}{_WEEK}$": "${1}-w${2}-1",
    rf"^{_WEEK}{_GAP}{_FULL_YEAR}$": "${2}-w${1}-1",
    rf"^{_YEAR}{_GAP}{_QUARTER}$": "${1}-q${2}",
    rf"^{_QUARTER}{_GAP}{_YEAR}$": "${2}-q${1}",
    rf"^([1-4])q{_GAP}{_YEAR}$": "${2}-q${1}",
    rf"^{_FULL_YEAR}{_GAP}[hs]([12])$": "${1}-h${2}",
    rf"^h([12]){_GAP}{_FULL_YEAR}$": "${2}-h${1}",
    rf"^fy{_GAP}((?:19|20)?\d\d)(?:[-/]\d\d)?$": "${1}-q1",
    r"^(\d+)-[qh]1$": "1-jan-${1}",
    r"^(\d+)-q2$": "1-apr-${1}",
    r"^(\d+)-(?:q3|h2)$": "1-jul-${1}",
    r"^(\d+)-q4$": "1-oct-${1}",
}
# A cell with a day, a month and a year in digits needs none of them.
_USUAL = r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:$|[T ]\d)"
_MARKS: dict[YearPart, str] = {"half": "h", "quarter": "q", "month": "m", "week": "w"}
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d"
_TICKS_A_SECOND = np.array([[1.0], [1e3], [1e6], [1e9]])
_NEAR = 10 * 365 * 86_400
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?<date>.*?\d(?:st|nd|rd|th)?)"
    r"(?:(?:[t ,:]+| at )(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))? ?(?<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?"
    # After an offset, Go names the zone and may add a clock's reading; so do Java and JavaScript.
    r"(?: [a-z]{3,5}| [-+]\d{2,4}| \([a-z ]+\)|\[[\w/+-]+\])?(?: m=[-+][\d.]+)?)?)?$"
)
# Unix puts the year last: `Tue Apr 13 10:30:00 UTC 2021`.
_YEAR_LAST = r"^(.*[a-z] \d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$"
_ONE_MEANING = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d\d?-[a-z]+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-[a-z]+-\d\d$": "%d-%B-%y",
    r"^[a-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
    r"^\d{4}-[a-z]+-\d\d?$": "%Y-%B-%d",
    r"^\d{4}-w\d\d?-\d$": "%G-w%V-%u",
}
_YEARS = {r"^\d\d?-\d\d?-\d{4}$": "%Y", r"^\d\d?-\d\d?-\d\d$": "%y"}


def is_temporal(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Date, pl.Datetime)


def read_dates(
    cells: pl.Series,
    order: DateOrder | None,
    part: YearPart | None = None,
    *,
    in_utc: bool = False,
) -> Parsed:
    """Read a column. With no `order`, its own cells decide what `01/02/2024` means."""
    if is_temporal(cells):
        none = np.zeros(len(cells), dtype=bool)
        return Parsed(_seconds(cells, in_utc), none, none)
    text, choice = as_text(cells), ORDERS.index(order) if order else None
    return _readings(text, part, in_utc).parsed(choice, is_missing(text))


def read_each_date(
    text: pl.Series, order: DateOrder | None, part: YearPart | None, *, in_utc: bool
) -> Parsed:
    """Read cells that have nothing to do with each other. `order` settles those in doubt."""
    choice = ORDERS.index(order) if order else None
    return _readings(text, part, in_utc).one_by_one(choice, is_missing(text))


def read_epochs(cells: pl.Series, first: float, last: float) -> Floats:
    """Counts of seconds, or of their thousandths to billionths, since 1970.

    A cell is NaN unless exactly one of those units puts it near the time from `first` to `last`.
    """
    counts = as_text(cells).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    seconds = counts / _TICKS_A_SECOND
    near = (seconds >= first - _NEAR) & (seconds <= last + _NEAR)
    return np.where(near.sum(axis=0) == 1, seconds.sum(axis=0, where=near), np.nan)


def settle_order(cells: pl.Series) -> DateOrder | None:
    choice = None if is_temporal(cells) else _readings(as_text(cells).unique()).verdict()
    return None if choice is None else ORDERS[choice]


def offsets_of(cells: pl.Series) -> list[int]:
    """The offsets, in minutes, that times state. Counts since 1970 are in UTC."""
    text = as_text(sample_of(cells, 1_000))
    in_utc = text.str.contains(r"(?i)\d ?(?:z|utc|gmt)$|^1\d{9}(?:\d{3})*(?:\.\d+)?$").any()
    zoned = text.filter(text.str.contains(r"(?i)(?::\d\d|t\d{6})[\d.,]*[ a-z]*[-+]\d\d"))
    local, utc = (read_each_date(zoned, "dmy", None, in_utc=flag).values for flag in (False, True))
    minutes = np.round((local - utc) / 60)
    return sorted({*minutes[~np.isnan(minutes)].astype(int).tolist(), *[0] * in_utc})


def spell_offset(minutes: int) -> str:
    return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def with_offsets(utc: pl.Series, offsets: Integers) -> pl.Series:
    """Times in UTC as local text, given offsets in minutes, for zones that polars may not know."""
    zones = {minutes: spell_offset(minutes) for minutes in np.unique(offsets).tolist()}
    local = utc.dt.replace_time_zone(None) + pl.Series(offsets * np.timedelta64(60_000_000, "us"))
    suffixes = pl.Series(offsets).replace_strict(zones, return_dtype=pl.String)
    return local.dt.to_string("%Y-%m-%d %H:%M:%S%.f") + suffixes


def _seconds(cells: pl.Series, in_utc: bool = False) -> Floats:
    if cells.dtype == pl.Datetime and not in_utc:
        cells = cells.dt.replace_time_zone(None)
    return (cells.dt.epoch("us") / 1e6).to_numpy()


def _readings(text: pl.Series, part: YearPart | None = None, in_utc: bool = False) -> Readings:
    if text.str.contains(r"^\d{4}-\d\d-\d\d$").all():
        seconds = _seconds(text.str.to_date("%Y-%m-%d", strict=False))
        return Readings(seconds, seconds)
    if text.str.contains(_ISO_TIME + ("Z?$" if in_utc else r"(?:Z|[-+]\d\d:\d\d)?$")).all():
        plain = text.str.head(19).str.replace("T", " ", literal=True)
        seconds = _seconds(plain.str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us", strict=False))
        return Readings(seconds, seconds)
    distinct = text.unique().to_frame("cell")
    parts = distinct.with_columns(parts=_respelt(distinct["cell"], part).str.extract_groups(_PARTS))
    time = _time_of_day(in_utc)
    both = parts.unnest("parts").select("cell", dmy=_day("%d-%m") + time, mdy=_day("%m-%d") + time)
    rows = text.to_frame("cell").join(both, on="cell", how="left", maintain_order="left")
    return Readings(rows["dmy"].to_numpy(), rows["mdy"].to_numpy())


def _respelt(cells: pl.Series, part: YearPart | None) -> pl.Series:
    text = cells.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", " ")
    text = text.str.replace(_YEAR_LAST, "${1} ${3} ${2}")
    if cells.str.contains(_USUAL).all():
        return text
    if part in ("month", "week"):  # As a number, 2023.10 loses its last digit.
        text = text.str.replace(r"^(\d{4}[.,]\d)$", "${1}0")
    if part:
        usual = "fy${1}" if part == "year" else "${1}-" + _MARKS[part] + "${3}"
        text = text.str.replace(YEAR_AND_PART, usual)
    for spelling, usual in _RESPELLINGS.items():
        text = text.str.replace(spelling, usual)
    return text


def _day(order: str) -> pl.Expr:
    written = pl.col("date")
    date = (
        written.str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}")
        .str.replace(r"^(\d\d?)([a-z]{3,})(\d+)$", "${1}-${2}-${3}")  # SAS and Stata.
        .str.replace(r"^([a-z]{3})(\d{4})$", "${1}-${2}")
        .str.replace(r"\bsept\b", "sep")
        .str.replace_all(r"[-/., ]+", "-")
    )

    def parse(shape: str, spelling: str, text: pl.Expr = date) -> pl.Expr:
        return pl.when(text.str.contains(shape)).then(text).str.to_date(spelling, strict=False)

    # Dates with dots put the day first, and `1.2.10` is a version number.
    dotted = written.str.contains(".", literal=True)
    version = written.str.contains(r"^(?:\d\.\d\d?|\d\d\.\d)\.\d\d$")
    day = pl.coalesce(
        *(parse(shape, spelling) for shape, spelling in _ONE_MEANING.items()),
        parse(r"^\d{4}-\d\d?-1$", "%Y-%m-%d", written + "-1"),
        parse(r"^[a-z]+-\d{4}-1$", "%B-%Y-%d", date + "-1"),
        *(
            pl.when(~dotted)
            .then(parse(shape, f"{order}-{year}"))
            .when(~version)
            .then(parse(shape, f"%d-%m-{year}"))
            for shape, year in _YEARS.items()
        ),
    )
    return day.dt.epoch("s").cast(pl.Float64)


def _time_of_day(in_utc: bool) -> pl.Expr:
    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12)
    afternoon = (half == "pm").fill_null(False) * 12
    minutes = 3600 * (hour + afternoon) + 60 * part("minute")
    if not in_utc:  # As a float, 23:59:59.999999999 would be the next day.
        return minutes + part("second").clip(upper_bound=59.999999)
    zone = 3600 * part("zone_hour") + 60 * part("zone_minute")
    return minutes + part("second") - pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
