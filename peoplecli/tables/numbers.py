"""Numbers spelt with a unit: `1.37kg`, `3lb 4oz`, the time `22:20`, the duration `2h 50m`."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.tables.cells import MISSING_WORDS, Parsed, Readings, as_text, blanked, is_missing
from peoplecli.tables.options import ReadOptions

MARKS = (".", ",")
# No decimal mark can be assumed: a cell that depends on it is in doubt.
UNSETTLED = "?"
# A plain number whose point could also group thousands.
_POINT_IN_DOUBT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|INR|Rs\.?)"
_EVIDENCE_CELLS = 2_000


def read_numbers(cells: pl.Series, mark: str | None) -> Parsed:
    """Read a column. With no `mark`, its own cells decide, and a bare `1.234` has a point."""
    if cells.dtype.is_numeric():
        values = cells.cast(pl.Float64).to_numpy()
        infinite = np.isinf(values)
        return Parsed(values, infinite, np.zeros_like(infinite))
    text = as_text(cells)
    if mark in (None, UNSETTLED) and (own := _verdict(_evidence(text))):
        mark = own
    if mark in (",", UNSETTLED):
        return _readings(text).parsed(1 if mark == "," else None, is_missing(text))
    plain = text.cast(pl.Float64, strict=False)
    parsed = read_numbers(plain, mark)
    if not plain.has_nulls():
        return parsed
    others = np.flatnonzero((plain.is_null() & text.is_not_null()).to_numpy())
    if len(others):
        others = others[~is_missing(text.gather(others))]
    if not len(others):
        return parsed
    closer = _readings(text.gather(others)).parsed(0 if mark else None, np.zeros(len(others), bool))
    values = parsed.values.copy()
    values[others], parsed.bad[others] = closer.values, closer.bad
    parsed.doubtful[others] = closer.doubtful
    return Parsed(values, parsed.bad, parsed.doubtful)


def read_each_number(text: pl.Series, mark: str | None) -> Parsed:
    """Read cells that have nothing to do with each other. `mark` settles those in doubt."""
    parsed = _readings(text).one_by_one(MARKS.index(mark) if mark else None, is_missing(text))
    plain = text.str.strip_chars().cast(pl.Float64, strict=False)
    return parsed.mended(parsed.doubtful, plain.to_numpy())


def settle_marks(
    columns: Mapping[int, pl.Series], given: str | None, *, points_may_group: bool
) -> dict[int, str | None]:
    """Each column's decimal mark: the flag's, else its own cells', else its neighbours'."""
    if given:
        return dict.fromkeys(columns, given)
    evidence = {at: _evidence(cells) for at, cells in columns.items()}
    own = {at: _verdict(readings) for at, readings in evidence.items()}
    seen = set(filter(None, own.values()))
    if len(seen) == 1:
        shared: str | None = seen.pop()
    else:
        shared = UNSETTLED if seen or points_may_group else None
    marks = {at: mark or shared for at, mark in own.items()}
    for at, cells in columns.items():
        # Having read `1.234` with a point, the rest of the file must agree.
        if marks[at] is None and evidence[at] and _all_plain(cells):
            marks[at] = "."
    return marks


def with_exact_numbers(text: pl.Series, floats: Floats, options: ReadOptions) -> pl.Series:
    """One column for cells of which some came as `floats`, which no decimal mark may change."""
    known = pl.Series(~np.isnan(floats))
    if not known.any():
        return text
    others = blanked(text.set(known, None), options.missing)
    whole = others.cast(pl.Int64, strict=False)
    if (is_missing(others) | whole.is_not_null().to_numpy()).all():
        return pl.Series(floats).zip_with(known, whole.cast(pl.Float64))
    marked = others.str.contains(rf"^\D{{0,4}}[\d. ]+,\d[\d,.]*\D{{0,4}}$|{_POINT_IN_DOUBT}")
    plain = (text.cast(pl.Float64, strict=False) == pl.Series(floats)).fill_null(False) | ~known
    if options.decimal != "," and plain.all() and not marked.any():
        return text
    rows = (known & text.str.contains(r"[.,]")).arg_true()
    exact = list(map(without_mark, floats[rows.to_numpy()].tolist()))
    return text.scatter(rows, exact) if exact else text


def without_mark(value: float) -> str:
    """A spelling that no choice of decimal mark can change: 30.125 is `30125e-3`."""
    sign, digits, power = Decimal(repr(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{power}"


def _all_plain(cells: pl.Series) -> bool:
    marked = _marked(as_text(cells)).str.strip_chars()
    return not marked.cast(pl.Float64, strict=False).has_nulls()


def _marked(text: pl.Series) -> pl.Series:
    return text.filter(text.str.contains(r"[.,]\d"))


def _evidence(cells: pl.Series) -> Readings | None:
    if cells.dtype != pl.String:
        return None
    # The usual column is spared the full reading: one plain `41.5` and no comma settle it.
    top_may_do = len(cells) > _EVIDENCE_CELLS and not cells.str.contains(",", literal=True).any()
    for part in (cells.head(_EVIDENCE_CELLS), cells) if top_may_do else (cells,):
        plain = (marked := _marked(part)).cast(pl.Float64, strict=False)
        if not plain.has_nulls() and not marked.str.contains(_POINT_IN_DOUBT).all():
            return Readings(plain.to_numpy(), np.full(len(plain), np.nan))
    if marked.is_empty():
        return None
    readings = _readings(marked.head(_EVIDENCE_CELLS))
    if readings.verdict() is None and len(marked) > _EVIDENCE_CELLS:
        return _readings(marked.unique())
    return readings


def _verdict(evidence: Readings | None) -> str | None:
    choice = evidence.verdict() if evidence else None
    return None if choice is None else MARKS[choice]


def _readings(text: pl.Series) -> Readings:
    cell = pl.col("cell")
    bare = (
        cell.str.replace_all(r"\s+", " ")
        .str.replace_all("\u2212", "-", literal=True)
        .str.strip_chars()
        # Excel's accounting format for zero.
        .str.replace(rf"^{CURRENCY} ?[-\u2013]$|^[-\u2013] ?{CURRENCY}$", "0")
        .str.replace(rf"^([-+(]?) ?{CURRENCY} ?| ?(?:{CURRENCY}|%) ?([-)]?)$", "${1}${2}")
        .str.replace(r"^\( ?(.*?) ?\)$|^([^-+].*?) ?-$", "-${1}${2}")
        .str.replace(r"^- ", "-")
    )
    frame = text.to_frame("cell").select(
        bare=bare,
        divisor=pl.when(cell.str.contains(r"%[-)\s]*$")).then(100.0).otherwise(1.0),
        # In dollars and pounds, the comma of `$40,000` groups thousands.
        pointed=cell.str.contains(r"^[\s(+-]*[$£]").fill_null(False),
    )
    point, comma = _value(frame, ".", ","), _value(frame, ",", ".")
    overruled = frame["pointed"].to_numpy() & (np.abs(point) > np.abs(comma))
    return Readings(point, np.where(overruled, np.nan, comma))


def _value(frame: pl.DataFrame, mark: str, group: str) -> Floats:
    grouping = f"[{group} '\u2019]"
    thousands = rf"[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+"
    lakhs = r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if group == "," else thousands
    pattern = rf"^[-+]?(?:{thousands}|{lakhs}|[0-9]*)(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"
    bare = pl.col("bare")
    digits = bare.str.replace_all(grouping, "").str.replace(mark, ".", literal=True)
    value = digits.cast(pl.Float64, strict=False) / pl.col("divisor")
    valid = bare.str.contains(pattern) & value.is_finite()
    return frame.select(pl.when(valid).then(value)).to_series().to_numpy()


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
