"""Dates and times, as seconds since 1970 UTC. A time with no zone is taken as UTC."""

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.config import DateOrder
from peoplecli.tables.cells import Parsed, Readings, as_text, is_missing

ORDERS: tuple[DateOrder, DateOrder] = ("dmy", "mdy")

# What every date that is read holds somewhere: a cheap test, before a column is tried.
DATE_HINT = (
    r"(?i)\d[-/. ]\w|[-/. ]\d\d|(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)\d\d"
    r"|\d{4}[mqtw]\d|q[1-4]\d{4}"
)
# Dates as digits alone, which are dates only where something else says so.
DIGITS_ALONE = r"^\s*(?:19|20)\d{4}(?:\d\d|\d{8})?(?:\.0)?\s*$"
# Other spellings, and their usual form. A month, quarter or week stands for its first day.
_RESPELLINGS = {
    r"^([129]\d{3})(\d\d)(\d\d)(?:\.0)?$": "${1}-${2}-${3}",
    r"^([12]\d{3})(\d\d)(\d\d)[t ]?(\d\d)(\d\d)(\d\d)(?:\.0|z)?$": "${1}-${2}-${3} ${4}:${5}:${6}",
    r"^((?:19|20)\d\d)m?(\d\d)(?:\.0)?$": "${1}-${2}",
    r"^(\d\d)/((?:19|20)\d\d)$": "${2}-${1}",
    r"^([12]\d{3})[-/ ]?([qw]\d\d?)$": "${1}-${2}",
    r"^(q[1-4])[-/ ]?([12]\d{3})$": "${2}-${1}",
    **{rf"^(\d{{4}})-q{quarter + 1}$": f"${{1}}-{3 * quarter + 1:02}" for quarter in range(4)},
}
_RESPELT = r"(?i)\d{6}|[mqw]\d|^\s*\d\d/\d{4}"
_TICKS_A_SECOND = np.array([[1.0], [1e3], [1e6], [1e9]])
_NEAR = 10 * 365 * 86_400
_PARTS = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?<date>.*?\d(?:st|nd|rd|th)?)"
    r"(?:(?:[t ,:]+| at )(?<hour>[01]?\d|2[0-3]):(?<minute>[0-5]\d)"
    r"(?::(?<second>[0-5]\d(?:[.,]\d+)?))? ?(?<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?<sign>[-+])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?"
    # After an offset, Go names the zone and may add a clock's reading; JavaScript names it too.
    r"(?: [a-z]{3,5}| [-+]\d{2,4}| \([a-z ]+\))?(?: m=[-+][\d.]+)?)?)?$"
)
# Unix puts the year last: `Tue Apr 13 10:30:00 UTC 2021`.
_YEAR_LAST = r"^(.*[a-z] \d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$"
_ONE_MEANING = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d\d?-[a-z]+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-[a-z]+-\d\d$": "%d-%B-%y",
    r"^[a-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
    r"^\d{4}-[a-z]+-\d\d?$": "%Y-%B-%d",
}
_YEARS = {r"^\d\d?-\d\d?-\d{4}$": "%Y", r"^\d\d?-\d\d?-\d\d$": "%y"}


def is_temporal(cells: pl.Series) -> bool:
    return cells.dtype in (pl.Date, pl.Datetime)


def read_dates(cells: pl.Series, order: DateOrder | None) -> Parsed:
    """Read a column. With no `order`, its own cells decide what `01/02/2024` means."""
    if is_temporal(cells):
        none = np.zeros(len(cells), dtype=bool)
        return Parsed(_seconds(cells), none, none)
    text = as_text(cells)
    return _readings(text).parsed(ORDERS.index(order) if order else None, is_missing(text))


def read_each_date(text: pl.Series, order: DateOrder | None) -> Parsed:
    """Read cells that have nothing to do with each other. `order` settles those in doubt."""
    return _readings(text).one_by_one(ORDERS.index(order) if order else None, is_missing(text))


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


def _seconds(cells: pl.Series) -> Floats:
    return (cells.dt.epoch("us") / 1e6).to_numpy()


def _readings(text: pl.Series) -> Readings:
    for shape, spelling in (
        (r"^\d{4}-\d\d-\d\d$", "%Y-%m-%d"),
        (r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$", "%Y-%m-%d %H:%M:%S"),
    ):
        if text.str.contains(shape).all():
            seconds = _seconds(text.str.to_datetime(spelling, time_unit="us", strict=False))
            return Readings(seconds, seconds)
    cell = pl.col("cell").str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", " ")
    cell = cell.str.replace(_YEAR_LAST, "${1} ${3} ${2}")
    distinct = text.unique().to_frame("cell")
    if distinct["cell"].str.contains(_RESPELT).any():
        for spelling, usual in _RESPELLINGS.items():
            cell = cell.str.replace(spelling, usual)
    parts = distinct.with_columns(parts=cell.str.extract_groups(_PARTS)).unnest("parts")
    both = parts.select("cell", dmy=_moment("%d-%m"), mdy=_moment("%m-%d"))
    rows = text.to_frame("cell").join(both, on="cell", how="left", maintain_order="left")
    return Readings(rows["dmy"].to_numpy(), rows["mdy"].to_numpy())


def _moment(order: str) -> pl.Expr:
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
        parse(r"^\d{4}-\d\d-1$", "%Y-%m-%d", written + "-1"),
        parse(r"^\d{4}-w\d\d?-1$", "%G-w%V-%u", written + "-1"),
        parse(r"^[a-z]+-\d{4}-1$", "%B-%Y-%d", date + "-1"),
        *(
            pl.when(~dotted)
            .then(parse(shape, f"{order}-{year}"))
            .when(~version)
            .then(parse(shape, f"%d-%m-{year}"))
            for shape, year in _YEARS.items()
        ),
    )
    return day.dt.epoch("s").cast(pl.Float64) + _time_of_day()


def _time_of_day() -> pl.Expr:
    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = pl.when(half.is_null()).then(part("hour")).otherwise(part("hour") % 12)
    afternoon = (half == "pm").fill_null(False) * 12
    zone = 3600 * part("zone_hour") + 60 * part("zone_minute")
    offset = pl.when(pl.col("sign") == "-").then(-zone).otherwise(zone)
    return 3600 * (hour + afternoon) + 60 * part("minute") + part("second") - offset
