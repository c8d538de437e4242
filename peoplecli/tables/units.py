"""Numbers spelt with a unit: `1.37kg`, `3lb 4oz`, the time `22:20`, the duration `2h 50m`."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import polars as pl

from peoplecli.tables.cells import MISSING_WORDS

NotationName = Literal["suffix", "time of day", "h:mm", "m:ss", "seconds", "two units"]

_WORD = r"""[\p{L}°℃℉"'](?:[\p{L}°·.]|/\d{0,3}){0,11}(?:\^?[23²³])?"""
_SUFFIXED = (
    rf"^(?<number>\W{{0,3}}\d(?:[\d.,' ]*\d)?\)?) ?(?<suffix>(?:/|% )?{_WORD}(?: {_WORD})?)$"
)
_CLOCK = (
    r"^(?<h>[01]?\d|2[0-4])(?::(?<m>[0-5]\d)(?::(?<s>[0-5]\d(?:[.,]\d+)?))?)? ?"
    r"(?:(?<half>[ap])\.?m\.?|z|utc)?$"
)
_AMOUNT = r"\d+(?:[.,]\d\d?|\.\d+)?"
_DURATION = (
    rf"^(?<minus>-)?p?(?:(?<d>{_AMOUNT}) ?d(?:ays?)?,? ?\+?)?t?(?:"
    r"(?:(?<first>\d+):)?(?<second>\d+):(?<third>[0-5]\d(?:[.,]\d+)?)|"
    rf"(?:(?<h>{_AMOUNT}) ?h(?:(?:ou)?rs?)?[.,:]? ?(?:(?<after>[0-5]\d)$)?)?"
    rf"(?:(?<m>{_AMOUNT}) ?m(?:in(?:ute)?s?)?[.,:]? ?)?(?:(?<s>{_AMOUNT}) ?s(?:ec(?:ond)?s?)?)?)$"
)
# For each larger unit: its spellings, those of the smaller one, and how many of that make one.
_PAIRS = {
    "years": ("y|yrs?|years?", "m|mos?|mons?|mths?|months?", 12),
    "weeks": ("w|wks?|weeks?", "d|days?", 7),
    "pounds": ("lbs?|pounds?", "oz|ounces?", 16),
    "stones": ("st|stones?", "lbs?|pounds?", 14),
    "kilograms": ("kgs?", "g|gr|gms?", 1000),
    "feet": ("ft|feet|foot|['\u2019\u2032]", "in|inch|inches|[\"\u201d\u2033]|''|", 12),
    "metres": ("m", "cm", 100),
}


class Unit(msgspec.Struct, frozen=True):
    """What a column's numbers count, and the notation that its cells may be written in."""

    name: str
    notation: NotationName = "suffix"

    @property
    def title(self) -> str:
        return _NOTATIONS[self.notation].title.format(self.name)

    def plain(self, cells: pl.Series) -> pl.Series:
        """The cells, with those in this notation rewritten as plain numbers."""
        if cells.dtype != pl.String:
            return cells
        distinct = cells.unique().drop_nulls()
        plain = _NOTATIONS[self.notation].rewrite(_tidied(distinct), self.name)
        return cells.replace(distinct, plain.zip_with(plain.is_not_null(), distinct))

    def of_seconds(self, seconds: pl.Series) -> pl.Series:
        """The durations that a frame holds, in this unit. A suffix is not converted to."""
        if self == SECONDS:
            return seconds
        if self.notation != "suffix":
            return seconds / (3600 if self == TIME_OF_DAY else 60)
        return self.plain(seconds.cast(pl.String).str.strip_suffix(".0") + " s")


TIME_OF_DAY = Unit("hours", "time of day")
HOURS_AND_MINUTES, MINUTES_AND_SECONDS = Unit("minutes", "h:mm"), Unit("minutes", "m:ss")
TWO_UNITS = [Unit(name, "two units") for name in _PAIRS]
# That of a frame's durations, which its CSV spells as `0 days 00:01:30`.
SECONDS = Unit("seconds", "seconds")


def suffixes(cells: pl.Series) -> pl.Series:
    """What follows the number in each cell, or null where a cell is not of that shape."""
    return _tidied(cells).str.extract_groups(_SUFFIXED).struct.field("suffix")


def suffix_key(suffix: str) -> str:
    """Spellings with one key are one unit: `Sq. Ft` and `sqft`, or `year` and `years`."""
    # Case alone tells a milliwatt from a megawatt.
    mega = "mega" * bool(re.match(r"M(?:Wh?|V|Hz|Pa|J)$", suffix))
    key = re.sub(r"[ .^]", "", suffix.casefold()).translate(str.maketrans("²³", "23"))
    return mega + (key.removesuffix("s") if len(key) > 2 and "/" not in key[-2:] else key)


def _tidied(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all(r"\s+", " ").str.strip_chars().str.replace("\u2212", "-")


def _without_suffix(cells: pl.Series, name: str) -> pl.Series:
    parts = cells.str.extract_groups(_SUFFIXED).struct.unnest()
    same = [s for s in parts["suffix"].unique().drop_nulls() if suffix_key(s) == suffix_key(name)]
    # A program that adds the unit to every cell writes a missing value as `null kg`.
    gaps = [f"{word}{space}{name}".lower().strip() for word in MISSING_WORDS for space in ("", " ")]
    return parts.select(
        pl.when(pl.col("suffix").is_in(same))
        .then("number")
        .when(cells.str.to_lowercase().is_in(gaps))
        .then(pl.lit(""))
    ).to_series()


def _part(name: str) -> pl.Expr:
    return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)


def _written(cells: pl.Series, pattern: str, value: pl.Expr) -> pl.Series:
    """The value of the parts of each cell that has a digit, spelt with no decimal mark."""
    parts = cells.str.to_lowercase().str.extract_groups(pattern).struct.unnest()
    digits = (value * 1e9).round().cast(pl.Int64, strict=False).cast(pl.String) + "e-9"
    matched = pl.any_horizontal(pl.all().str.contains(r"\d"))
    return parts.select(pl.when(matched).then(digits)).to_series()


def _hours_of_day(cells: pl.Series, name: str) -> pl.Series:
    half, hour = pl.col("half"), _part("h")
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "p"))
    hours = hour + _part("m") / 60 + _part("s") / 3600
    return _written(cells, _CLOCK, pl.when(hours <= 24).then(hours))


def _minutes(pair_has_hours: bool, times: int = 1) -> Callable[[pl.Series, str], pl.Series]:
    """Durations, in words or with colons. Only a pair, such as `2:50`, has two meanings."""
    colons = 60 * _part("first") + _part("second") + _part("third") / 60
    colons *= pl.when(pl.col("first").is_null() & pair_has_hours).then(60).otherwise(1)
    words = 1440 * _part("d") + 60 * _part("h") + _part("after") + _part("m") + _part("s") / 60
    # Python and pandas write a negative duration as negative days, and a time that is added.
    added = pl.col("d").is_not_null()
    signed = pl.when(added).then(colons - words).otherwise(-colons - words)
    value = pl.when(pl.col("minus").is_null()).then(colons + words).otherwise(signed)
    return lambda cells, name: _written(cells, _DURATION, times * value)


def _larger_unit(cells: pl.Series, name: str) -> pl.Series:
    """Such as `3lb 4oz`, `3lb` and `4oz`, in pounds."""
    large, small, ratio = _PAIRS[name]
    first = rf"(?:(?<large>{_AMOUNT}) ?(?:{large})\.?,? ?(?:and )?)?"
    pattern = rf"^{first}(?:(?<small>{_AMOUNT}) ?(?:{small})\.?)?$"
    # A bare number is already in the larger unit.
    spelt = cells.set(cells.str.contains(r"^[\d.,]*$"), None)
    return _written(spelt, pattern, _part("large") + _part("small") / ratio)


class _Notation(NamedTuple):
    title: str
    # From tidy cells and the unit's name to plain numbers as text, with null for any other cell.
    rewrite: Callable[[pl.Series, str], pl.Series]


_NOTATIONS: dict[NotationName, _Notation] = {
    "suffix": _Notation("in {}", _without_suffix),
    "time of day": _Notation("a time of day, in {} since midnight", _hours_of_day),
    "h:mm": _Notation("a duration in {} (2:50 is 2h 50m)", _minutes(pair_has_hours=True)),
    "m:ss": _Notation("a duration in {} (2:50 is 2m 50s)", _minutes(pair_has_hours=False)),
    "two units": _Notation("in {}", _larger_unit),
    "seconds": _Notation("a duration in {}", _minutes(pair_has_hours=True, times=60)),
}
