"""Parses numbers as people write them.

`read_numbers` handles decimal marks, thousands separators, currencies and percentages. A `Unit`
first rewrites cells such as `1.37kg`, `3lb 4oz`, `22:20` or `2h 50m` as plain numbers.
"""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.tables.cells import MISSING_WORDS, Parsed, Readings, as_text, blanked, is_missing
from peoplecli.tables.options import ReadOptions

# The decimal marks, in the order of `Readings`.
MARKS = (".", ",")
# In place of a mark: neither can be assumed, so a cell such as `1.234` is in doubt.
UNSETTLED = "?"
CURRENCY = r"(?:(?:US|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|INR|Rs\.?)"
_CURRENCY_SIGNS = {"US$": "$", "USD": "$", "EUR": "€", "GBP": "£"}
_CURRENCY_SIGNS |= dict.fromkeys(["INR", "Rs", "Rs."], "₹")

# The decimal mark is first looked for in this many cells.
_EVIDENCE_CELLS = 2_000
_AMBIGUOUS_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"  # 1.234, where the point could group thousands.
_NUMBER_WITH_COMMA = r"^\D{0,4}[\d. ]+,\d[\d,.]*\D{0,4}$"  # 41,5 or $1,200.50
_MINUS_SIGN = "\u2212"
# Replacements that leave only a sign, digits and separators. They are applied in order.
_SYMBOL_REPLACEMENTS = {
    # `$ -` is zero in Excel's accounting format.
    rf"^{CURRENCY} ?[-\u2013]$|^[-\u2013] ?{CURRENCY}$": "0",
    # Drop a currency before the number, or a currency or `%` after it. Keep signs and brackets.
    rf"^([-+(]?) ?{CURRENCY} ?| ?(?:{CURRENCY}|%) ?([-)]?)$": "${1}${2}",
    # `(12)` and `12-` are -12.
    r"^\( ?(.*?) ?\)$|^([^-+].*?) ?-$": "-${1}${2}",
    r"^- ": "-",
}
_ENDS_IN_PERCENT = r"%[-)\s]*$"
_STARTS_WITH_DOLLAR_OR_POUND = r"^[\s(+-]*[$£]"


def read_numbers(cells: pl.Series, mark: str | None) -> Parsed:
    """Parse a column. With no decimal `mark`, its cells decide, and else `1.234` has a point."""
    if cells.dtype.is_numeric():
        values = cells.cast(pl.Float64).to_numpy()
        infinite = np.isinf(values)
        return Parsed(values, bad=infinite, doubtful=np.zeros_like(infinite))
    text = as_text(cells)
    if mark in (None, UNSETTLED):
        mark = _mark_shown_by(_mark_evidence(text)) or mark
    if mark in (",", UNSETTLED):
        return _readings(text).choose_for_column(_choice(mark), is_missing(text))

    # Cast the plain numbers, which is fast, and parse only the other cells in full.
    plain = text.cast(pl.Float64, strict=False)
    parsed = read_numbers(plain, mark)
    if not plain.has_nulls():
        return parsed
    other_rows = np.flatnonzero((plain.is_null() & text.is_not_null()).to_numpy())
    if len(other_rows):
        other_rows = other_rows[~is_missing(text.gather(other_rows))]
    if not len(other_rows):
        return parsed
    none_missing = np.zeros(len(other_rows), bool)
    others = _readings(text.gather(other_rows)).choose_for_column(_choice(mark), none_missing)
    values = parsed.values.copy()
    values[other_rows] = others.values
    parsed.bad[other_rows] = others.bad
    parsed.doubtful[other_rows] = others.doubtful
    return Parsed(values, parsed.bad, parsed.doubtful)


def currencies(text: pl.Series) -> pl.Series:
    """The currency that each cell names, in one spelling, or null where it names none."""
    return text.str.extract(CURRENCY, 0).replace(_CURRENCY_SIGNS)


def read_each_number(text: pl.Series, mark: str | None) -> Parsed:
    """Parse each cell independently of the others. `mark` applies only to ambiguous cells."""
    parsed = _readings(text).choose_per_cell(_choice(mark), is_missing(text))
    plain = text.str.strip_chars().cast(pl.Float64, strict=False)
    return parsed.mended(parsed.doubtful, plain.to_numpy())


def settle_marks(
    columns: Mapping[int, pl.Series], given: str | None, *, points_may_group: bool
) -> dict[int, str | None]:
    """Each column's decimal mark: `given`, or the one its cells show, or the other columns'."""
    if given:
        return dict.fromkeys(columns, given)
    evidence = {position: _mark_evidence(cells) for position, cells in columns.items()}
    shown = {position: _mark_shown_by(readings) for position, readings in evidence.items()}
    marks_in_table = set(filter(None, shown.values()))
    default: str | None = None
    if len(marks_in_table) == 1:
        default = marks_in_table.pop()
    elif marks_in_table or points_may_group:
        default = UNSETTLED
    marks = {position: mark or default for position, mark in shown.items()}
    for position, cells in columns.items():
        # These cells' `1.234` is read with a decimal point, so later blocks must be too.
        if marks[position] is None and evidence[position] and _marked_cells_are_plain(cells):
            marks[position] = "."
    return marks


def with_exact_numbers(text: pl.Series, floats: Floats, options: ReadOptions) -> pl.Series:
    """Merge a column's text with `Block.floats`, so that no decimal mark can change the floats.

    The result is a column of floats if the other cells are all integers or missing. Otherwise it
    is text, in which the floats are respelt if they could be misread.
    """
    is_known = pl.Series(~np.isnan(floats))
    if not is_known.any():
        return text
    others = blanked(text.set(is_known, None), options.missing)
    integers = others.cast(pl.Int64, strict=False)
    if (is_missing(others) | integers.is_not_null().to_numpy()).all():
        return pl.Series(floats).zip_with(is_known, integers.cast(pl.Float64))
    may_use_comma = others.str.contains(f"{_NUMBER_WITH_COMMA}|{_AMBIGUOUS_POINT}").any()
    text_is_exact = (text.cast(pl.Float64, strict=False) == pl.Series(floats)).fill_null(False)
    if options.decimal != "," and not may_use_comma and (text_is_exact | ~is_known).all():
        return text
    rows = (is_known & text.str.contains(r"[.,]")).arg_true()
    respelt = [without_mark(value) for value in floats[rows.to_numpy()].tolist()]
    return text.scatter(rows, respelt) if respelt else text


def without_mark(value: float) -> str:
    """A number spelt with no decimal mark: 30.125 is `30125e-3`."""
    is_negative, digits, exponent = Decimal(repr(value)).as_tuple()
    sign = "-" if is_negative else ""
    return f"{sign}{''.join(map(str, digits))}e{exponent}"


def _choice(mark: str | None) -> int | None:
    return MARKS.index(mark) if mark in MARKS else None


def _cells_with_mark(text: pl.Series) -> pl.Series:
    return text.filter(text.str.contains(r"[.,]\d"))


def _marked_cells_are_plain(cells: pl.Series) -> bool:
    marked = _cells_with_mark(as_text(cells)).str.strip_chars()
    return not marked.cast(pl.Float64, strict=False).has_nulls()


def _mark_evidence(cells: pl.Series) -> Readings | None:
    """Readings of enough of the cells with a point or comma to show the mark, if there are any."""
    if cells.dtype != pl.String:
        return None
    # Usually a plain `41.5` and the absence of commas show the mark, with no full parse.
    subsets = [cells]
    if len(cells) > _EVIDENCE_CELLS and not cells.str.contains(",", literal=True).any():
        subsets.insert(0, cells.head(_EVIDENCE_CELLS))
    for subset in subsets:
        marked = _cells_with_mark(subset)
        plain = marked.cast(pl.Float64, strict=False)
        if not plain.has_nulls() and not marked.str.contains(_AMBIGUOUS_POINT).all():
            return Readings(plain.to_numpy(), np.full(len(plain), np.nan))
    if marked.is_empty():
        return None
    readings = _readings(marked.head(_EVIDENCE_CELLS))
    if readings.majority() is None and len(marked) > _EVIDENCE_CELLS:
        return _readings(marked.unique())
    return readings


def _mark_shown_by(evidence: Readings | None) -> str | None:
    choice = evidence.majority() if evidence else None
    return None if choice is None else MARKS[choice]


def _readings(text: pl.Series) -> Readings:
    """The cells parsed with a decimal point, and with a decimal comma."""
    cell = pl.col("cell")
    number = cell.str.replace_all(r"\s+", " ")
    number = number.str.replace_all(_MINUS_SIGN, "-", literal=True).str.strip_chars()
    for pattern, replacement in _SYMBOL_REPLACEMENTS.items():
        number = number.str.replace(pattern, replacement)
    frame = text.to_frame("cell").select(
        number=number,
        divisor=pl.when(cell.str.contains(_ENDS_IN_PERCENT)).then(100.0).otherwise(1.0),
        is_dollars_or_pounds=cell.str.contains(_STARTS_WITH_DOLLAR_OR_POUND).fill_null(False),
    )
    with_point = _parse_with(frame, mark=".", thousands_separator=",")
    with_comma = _parse_with(frame, mark=",", thousands_separator=".")
    # `$40,000` is never forty dollars.
    comma_groups = frame["is_dollars_or_pounds"].to_numpy() & (abs(with_point) > abs(with_comma))
    return Readings(with_point, np.where(comma_groups, np.nan, with_comma))


def _parse_with(frame: pl.DataFrame, *, mark: str, thousands_separator: str) -> Floats:
    """The frame's `number` over its `divisor`, or NaN where it is invalid with these marks."""
    separator = f"[{thousands_separator} '\u2019]"
    integer_forms = [rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"]  # 1,234,567 or 1 234 567
    if thousands_separator == ",":
        integer_forms.append(r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # Indian: 12,34,567
    integer_forms.append("[0-9]*")
    integer = "|".join(integer_forms)
    pattern = rf"^[-+]?(?:{integer})(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$"

    number = pl.col("number")
    plain = number.str.replace_all(separator, "").str.replace(mark, ".", literal=True)
    value = plain.cast(pl.Float64, strict=False) / pl.col("divisor")
    is_valid = number.str.contains(pattern) & value.is_finite()
    return frame.select(pl.when(is_valid).then(value)).to_series().to_numpy()


NotationName = Literal["suffix", "time of day", "h:mm", "m:ss", "seconds", "two units"]

# A number and then a unit of one or two words: `1.37kg`, `$40 /hr`, `81 m²`, `900 sq. ft`.
_UNIT_WORD = r"""[\p{L}°℃℉"'](?:[\p{L}°·.]|/\d{0,3}){0,11}(?:\^?[23²³])?"""
_NUMBER_AND_SUFFIX = (
    r"^(?<number>\W{0,3}\d(?:[\d.,' ]*\d)?\)?) ?"
    rf"(?<suffix>(?:/|% )?{_UNIT_WORD}(?: {_UNIT_WORD})?)$"
)
# `22:20`, `9:05:30.5`, `7 p.m.`, `22:20z`.
_TIME_OF_DAY = (
    r"^(?<hours>[01]?\d|2[0-4])"
    r"(?::(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:[.,]\d+)?))?)? ?"
    r"(?:(?<meridiem>[ap])\.?m\.?|z|utc)?$"
)
# A comma before three digits is left out, as it might group thousands.
_AMOUNT = r"\d+(?:[.,]\d\d?|\.\d+)?"
_DAYS = rf"(?:(?<days>{_AMOUNT}) ?d(?:ays?)?,? ?\+?)?"
# `2h`, `2 hours`, or `2h50` with the minutes' unit left out.
_HOURS = rf"(?:(?<hours>{_AMOUNT}) ?h(?:(?:ou)?rs?)?[.,:]? ?(?:(?<bare_minutes>[0-5]\d)$)?)?"
_MINUTES = rf"(?:(?<minutes>{_AMOUNT}) ?m(?:in(?:ute)?s?)?[.,:]? ?)?"
_SECONDS = rf"(?:(?<seconds>{_AMOUNT}) ?s(?:ec(?:ond)?s?)?)?"
# `1:02:50`, or `2:50` with no `left`.
_WITH_COLONS = r"(?:(?<left>\d+):)?(?<middle>\d+):(?<right>[0-5]\d(?:[.,]\d+)?)"
# The `p` and `t` are those of ISO 8601's `P1DT2H50M`.
_DURATION = rf"^(?<minus>-)?p?{_DAYS}t?(?:{_WITH_COLONS}|{_HOURS}{_MINUTES}{_SECONDS})$"


class _UnitPair(NamedTuple):
    large: str  # A pattern for the spellings of the larger unit.
    small: str
    n_small_in_large: int


_UNIT_PAIRS = {
    "years": _UnitPair("y|yrs?|years?", "m|mos?|mons?|mths?|months?", 12),
    "weeks": _UnitPair("w|wks?|weeks?", "d|days?", 7),
    "pounds": _UnitPair("lbs?|pounds?", "oz|ounces?", 16),
    "stones": _UnitPair("st|stones?", "lbs?|pounds?", 14),
    "kilograms": _UnitPair("kgs?", "g|gr|gms?", 1000),
    "feet": _UnitPair("ft|feet|foot|['\u2019\u2032]", "in|inch|inches|[\"\u201d\u2033]|''|", 12),
    "metres": _UnitPair("m", "cm", 100),
}


class Unit(msgspec.Struct, frozen=True):
    """The unit of a column's numbers, and the notation that its cells may be written in."""

    name: str
    notation: NotationName = "suffix"

    @property
    def title(self) -> str:
        """A phrase for messages, such as "in kg"."""
        return _NOTATIONS[self.notation].title.format(self.name)

    def plain(self, cells: pl.Series) -> pl.Series:
        """The cells, with those in this notation rewritten as plain numbers."""
        if cells.dtype != pl.String:
            return cells
        distinct = cells.unique().drop_nulls()
        rewritten = _NOTATIONS[self.notation].rewrite(_tidied(distinct), self.name)
        return cells.replace(distinct, rewritten.zip_with(rewritten.is_not_null(), distinct))

    def of_seconds(self, seconds: pl.Series) -> pl.Series:
        """A frame's durations in this unit. A suffix is not converted, so it must be `s`."""
        if self == SECONDS:
            return seconds
        if self.notation != "suffix":
            return seconds / (3600 if self == TIME_OF_DAY else 60)
        return self.plain(seconds.cast(pl.String).str.strip_suffix(".0") + " s")


TIME_OF_DAY = Unit("hours", "time of day")
HOURS_AND_MINUTES = Unit("minutes", "h:mm")
MINUTES_AND_SECONDS = Unit("minutes", "m:ss")
TWO_UNITS = [Unit(name, "two units") for name in _UNIT_PAIRS]
# The unit of a frame's durations, which pandas writes to CSV as `0 days 00:01:30`.
SECONDS = Unit("seconds", "seconds")


def suffixes(cells: pl.Series) -> pl.Series:
    """The unit after the number in each cell, or null where a cell is not of that form."""
    return _tidied(cells).str.extract_groups(_NUMBER_AND_SUFFIX).struct.field("suffix")


def suffix_key(suffix: str) -> str:
    """A key that the spellings of a unit share: `Sq. Ft` and `sqft`, or `year` and `years`."""
    key = re.sub(r"[ .^]", "", suffix.casefold()).translate(str.maketrans("²³", "23"))
    if len(key) > 2 and "/" not in key[-2:]:  # The `s` of `ms` or `km/s` is not a plural.
        key = key.removesuffix("s")
    if re.match(r"M(?:Wh?|V|Hz|Pa|J)$", suffix):  # Only case tells a megawatt from a milliwatt.
        key = "mega" + key
    return key


def _tidied(cells: pl.Series) -> pl.Series:
    return cells.str.replace_all(r"\s+", " ").str.strip_chars().str.replace(_MINUS_SIGN, "-")


def _rewrite_suffixed(cells: pl.Series, unit: str) -> pl.Series:
    groups = cells.str.extract_groups(_NUMBER_AND_SUFFIX).struct.unnest()
    written = groups["suffix"].unique().drop_nulls()
    spellings = [suffix for suffix in written if suffix_key(suffix) == suffix_key(unit)]
    # A program that adds the unit to every cell writes a missing value as `null kg`.
    missing = [f"{word}{gap}{unit}".lower().strip() for word in MISSING_WORDS for gap in ("", " ")]
    return groups.select(
        pl.when(pl.col("suffix").is_in(spellings))
        .then("number")
        .when(cells.str.to_lowercase().is_in(missing))
        .then(pl.lit(""))
    ).to_series()


def _group(name: str) -> pl.Expr:
    """The number in a named group of `str.extract_groups`, or 0 where the group is unmatched."""
    return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)


def _rewrite_matches(cells: pl.Series, pattern: str, value: pl.Expr) -> pl.Series:
    """Evaluate `value` on the pattern's groups, as text with no decimal mark, to nine places."""
    groups = cells.str.to_lowercase().str.extract_groups(pattern).struct.unnest()
    text = (value * 1e9).round().cast(pl.Int64, strict=False).cast(pl.String) + "e-9"
    # Every part of a pattern may be optional, so a match counts only if it has a digit.
    has_digit = pl.any_horizontal(pl.all().str.contains(r"\d"))
    return groups.select(pl.when(has_digit).then(text)).to_series()


def _rewrite_time_of_day(cells: pl.Series, unit: str) -> pl.Series:
    meridiem = pl.col("meridiem")
    written_hour = _group("hours")
    hour = (
        pl.when(meridiem.is_null())
        .then(written_hour)
        .when(written_hour <= 12)
        .then(written_hour % 12 + 12 * (meridiem == "p"))
    )
    hours = hour + _group("minutes") / 60 + _group("seconds") / 3600
    return _rewrite_matches(cells, _TIME_OF_DAY, pl.when(hours <= 24).then(hours))


def _rewrite_duration(
    cells: pl.Series, unit: str, *, pair_has_hours: bool, units_per_minute: int = 1
) -> pl.Series:
    """If `pair_has_hours`, `2:50` is 2h 50m, and else 2m 50s. Other spellings have one meaning."""
    colon_minutes = 60 * _group("left") + _group("middle") + _group("right") / 60
    colon_minutes *= pl.when(pl.col("left").is_null() & pair_has_hours).then(60).otherwise(1)
    word_minutes = (
        1440 * _group("days")
        + 60 * _group("hours")
        + _group("bare_minutes")
        + _group("minutes")
        + _group("seconds") / 60
    )
    minutes = (
        pl.when(pl.col("minus").is_null())
        .then(colon_minutes + word_minutes)
        # In Python's and pandas' `-1 days +23:00:00`, only the days are negative.
        .when(pl.col("days").is_not_null())
        .then(colon_minutes - word_minutes)
        .otherwise(-colon_minutes - word_minutes)
    )
    return _rewrite_matches(cells, _DURATION, units_per_minute * minutes)


def _rewrite_two_units(cells: pl.Series, unit: str) -> pl.Series:
    """Such as `3lb 4oz`, `3lb` and `4oz`, in pounds."""
    pair = _UNIT_PAIRS[unit]
    large = rf"(?:(?<large>{_AMOUNT}) ?(?:{pair.large})\.?,? ?(?:and )?)?"
    small = rf"(?:(?<small>{_AMOUNT}) ?(?:{pair.small})\.?)?"
    # A number with no unit is left alone, as it is already in the larger unit.
    with_units = cells.set(cells.str.contains(r"^[\d.,]*$"), None)
    value = _group("large") + _group("small") / pair.n_small_in_large
    return _rewrite_matches(with_units, f"^{large}{small}$", value)


class _Notation(NamedTuple):
    title: str
    # Takes tidied cells and the unit's name. Gives plain numbers as text, or null for other cells.
    rewrite: Callable[[pl.Series, str], pl.Series]


_NOTATIONS: dict[NotationName, _Notation] = {
    "suffix": _Notation("in {}", _rewrite_suffixed),
    "time of day": _Notation("a time of day, in {} since midnight", _rewrite_time_of_day),
    "h:mm": _Notation(
        "a duration in {} (2:50 is 2h 50m)", partial(_rewrite_duration, pair_has_hours=True)
    ),
    "m:ss": _Notation(
        "a duration in {} (2:50 is 2m 50s)", partial(_rewrite_duration, pair_has_hours=False)
    ),
    "two units": _Notation("in {}", _rewrite_two_units),
    "seconds": _Notation(
        "a duration in {}", partial(_rewrite_duration, pair_has_hours=True, units_per_minute=60)
    ),
}
