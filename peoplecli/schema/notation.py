"""Finds how the number columns of a training table are written: their units and decimal marks."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.messages import listed, option, quoted, with_hint
from peoplecli.tables.cells import Parsed, as_text, is_missing, sample_of
from peoplecli.tables.dates import MONTH_AND_NUMBER, YEAR_AND_PART, YearPart, read_dates
from peoplecli.tables.numbers import (
    CURRENCY,
    HOURS_AND_MINUTES,
    MARKS,
    MINUTES_AND_SECONDS,
    TIME_OF_DAY,
    TWO_UNITS,
    Unit,
    read_numbers,
    settle_marks,
    suffix_key,
    suffixes,
)
from peoplecli.tables.table import Table

# These are dates only where something else says so.
_DIGITS_ALONE = r"^\s*(?:(?:19|20)\d{4}(?:\d\d|\d{8})?(?:\.0)?|\d\d\.(?:19|20)\d\d)\s*$"
_YEAR_2050 = datetime(2050, 1, 1, tzinfo=UTC).timestamp()


def has_digits_of_dates(cells: pl.Series) -> bool:
    """Whether it mostly holds such as `20230417` or `202304`."""
    sample = as_text(sample_of(cells))
    in_shape = sample.str.contains(_DIGITS_ALONE).sum() > len(sample) / 2
    return in_shape and bool(read_dates(sample, None).bad.mean() < 0.1)


def find_year_part(name: str, cells: pl.Series) -> tuple[YearPart | None, str]:
    """What follows the year in such as `202305` or `2023.1`, or else a warning if it is unclear."""
    distinct = as_text(sample_of(cells)).unique()
    shaped = distinct.filter(distinct.str.contains(YEAR_AND_PART))
    if len(shaped) <= 0.9 * (~is_missing(distinct)).sum() or len(shaped) < 2:
        return None, ""
    years, marks, digits = shaped.str.extract_groups(YEAR_AND_PART).struct.unnest()
    counts, dotted = digits.cast(pl.Int64).to_numpy(), marks.is_in([".", ","]).all()
    is_padded = digits.str.starts_with("0").any()
    if not dotted and (counts == (years.cast(pl.Int64).to_numpy() + 1) % 100).all():
        return "year", ""
    if counts.max() > 53 or (digits == "0").any():
        return None, ""
    says_week = re.search(r"(?i)week|wk|ww", name)
    in_halves_or_quarters = {*counts} in ({1, 2}, {1, 2, 3, 4}) and years.n_unique() > 1
    if in_halves_or_quarters and not (is_padded or says_week or "month" in name.lower()):
        return "half" if counts.max() == 2 else "quarter", ""
    if re.search(r"(?i)quarter|qtr", name) and counts.max() <= 4:
        return "quarter", ""
    if dotted and not is_padded:
        cause = f"{quoted(name)} is read as a number, though {quoted(min(shaped))} may be a year"
        hint = "If so, write such as 2023-01 or 2023-W01."
        return None, with_hint(f"{cause} with its month or week.", hint)
    # A slip or two, such as 202313, does not turn months into weeks.
    return "week" if says_week or (counts > 12).sum() > max(0.1 * len(counts), 1) else "month", ""


def may_lack_years(cells: pl.Series) -> bool:
    """Whether such as `Jan-23` or `23-Jan` may be a day of January, and not a month of 2023."""
    distinct = as_text(sample_of(cells)).unique()
    if (
        cells.dtype != pl.String
        or distinct.str.contains(MONTH_AND_NUMBER).sum() <= len(distinct) / 2
    ):
        return False
    numbers = distinct.str.extract(r"(\d{1,9})").drop_nulls().cast(pl.Int64).to_numpy()
    n_months = distinct.str.extract(r"(\p{L}+)").n_unique()
    is_brief = n_months < 4 and distinct.str.contains(r"^\s*\d").any()
    return bool(1 <= numbers.min() <= numbers.max() <= 31 and (np.ptp(numbers) >= 27 or is_brief))


def holds_unread_dates(present: pl.Series) -> bool:
    sample = sample_of(present)
    dated = sample.str.contains(r"\d:\d\d|\b(19|20)\d\d\b") & (sample.str.len_chars() <= 45)
    few_words = sample.str.extract_all(r"\p{L}+").explode().n_unique() <= 60
    return dated.sum() > 0.9 * len(sample) and few_words and present.n_unique() > 100


def has_century_in_doubt(parsed: Parsed, cells: pl.Series) -> bool:
    """Two-digit years are read as 1970 to 2069. Dates in its last decades are really births."""
    short = cells.dtype == pl.String and not cells.str.contains(r"\d{4}").any()
    return short and bool((parsed.values > _YEAR_2050).any())


_ORDINALS = {"st", "nd", "rd", "th"}
# Beside `1.2k`, a bare 500 is not in the same unit.
_MULTIPLIERS = re.compile(r"k|m|b|mn|bn|cr|crore|lakh|lac|thousand|[mb]illion")
_DURATION_NAME = re.compile(r"(?i)duration|elapsed|length|run.?time|taken|spent|delay|wait")
_SHORT_DURATION_NAME = re.compile(r"(?i)(?<![a-z])(?:laps?|pace|song|track|split|mm.?ss)(?![a-z])")
_HOUR_OR_SECOND = r"(?i)\d ?(?:[hs:]|min)"
_TWO_AMOUNTS = (
    r"""^\s*[\d.]+ ?([\p{L}'\u2019\u2032]+)\.?,? ?(?:and )?[\d.]+ ?([\p{L}"]*)(?:\W*$|,? \d)"""
)
_MOST_UNITS = 4
_SERIAL_1950, _SERIAL_2070 = 18_264, 62_094


@dataclass(frozen=True)
class Notation:
    """How one column's numbers are written, and what the user should know of that reading."""

    mark: str | None = None
    unit: Unit | None = None
    warning: str = ""

    @property
    def settled_mark(self) -> str | None:
        return self.mark if self.mark in MARKS else None

    def plain(self, cells: pl.Series) -> pl.Series:
        return self.unit.plain(cells) if self.unit else cells


def find_unit(name: str, cells: pl.Series, *, forced: bool = False) -> Notation:
    """The unit that most cells share, if any. Only a `forced` number column may mix units."""
    if cells.dtype != pl.String:
        return Notation()
    sample = sample_of(cells)
    shaped = sample.str.contains(r"^(?:\W{0,4}|PT?)\d.*(?:[\p{L}°℃℉²³\"']|:\d\d)")
    if not shaped.any() or shaped.sum() <= 0.1 * (~is_missing(sample)).sum():
        return Notation()
    distinct = sample_of(cells.unique().sort(), 50_000)
    unread = read_numbers(distinct, None).bad
    spelt, bare = distinct.filter(unread), distinct.filter(~unread & ~is_missing(distinct))
    written = _suffixes_by_use(spelt)
    candidates = [*_clock(name), *map(Unit, written[:1]), *_duration(name, spelt)]
    paired = spelt.filter(spelt.str.contains(_TWO_AMOUNTS))
    candidates += TWO_UNITS if len(paired) else []
    failures = [int(read_numbers(unit.plain(spelt), None).bad.sum()) for unit in candidates]
    if (not failures or 2 * min(failures) > len(spelt)) and 2 * len(paired) > len(spelt):
        return Notation(warning=_two_unknown_units(name, paired))
    if not failures or len(spelt) - min(failures) < (1 if forced else 2):
        return Notation()
    unit = candidates[int(np.argmin(failures))]
    if unit.notation == "suffix":
        if suffix_key(unit.name) in _ORDINALS:
            return Notation()
        if _differ_in_scale(unit, spelt, bare):
            return Notation(warning=_mixed(name, [unit.name], distinct, also_none=True))
        # `4O kg` is a slip in the same unit, and is refused as one.
        units = [each for each in written if not each.endswith(f" {unit.name}")]
        if len(units) > 1 and not forced:
            return Notation(warning=_mixed(name, units, distinct))
    return Notation(unit=unit)


def settle_notations(
    table: Table, columns: Mapping[int, pl.Series], found: Mapping[int, Notation]
) -> dict[int, Notation]:
    """Adds a decimal mark to what was `found` of each of these number columns."""
    given, plain = table.options.decimal, {at: found[at].plain(c) for at, c in columns.items()}
    marks = settle_marks(plain, given, points_may_group=table.points_may_group)
    settled = {at: replace(found[at], mark=marks[at]) for at in columns}
    for at, cells in plain.items():
        if not given and marks[at] != "," and cells.dtype == pl.String:
            settled[at] = _with_doubt_of_points(table.header.names[at], cells, settled[at])
    return settled


def brackets_warning(name: str, cells: pl.Series) -> str:
    """Accountants' brackets mark the negative amounts, which are seldom all of them."""
    present = cells.filter(~is_missing(cells)) if cells.dtype == pl.String else None
    if present is None or present.is_empty() or not present.str.contains(r"^\s*\(").all():
        return ""
    cause = f"Every cell of {quoted(name)} is in brackets, as {quoted(present[0])} is"
    hint = "If they are not, remove the brackets."
    return with_hint(f"{cause}, so all were read as negative.", hint)


def serials_warning(name: str, values: Floats) -> str:
    """A spreadsheet whose cells have lost their format shows 2023-04-17 as 45033."""
    if not re.search(r"(?:\b|_)(?i:date)|Date", name) or np.isnan(values).all():
        return ""
    if not _SERIAL_1950 <= np.nanmin(values) <= np.nanmax(values) <= _SERIAL_2070:
        return ""
    cause = f"{quoted(name)} is read as a number, but looks like a spreadsheet's count of days."
    return with_hint(cause, "Format it as dates, so that weekdays and seasons are learnt.")


def _clock(name: str) -> list[Unit]:
    is_duration = _DURATION_NAME.search(name) or _SHORT_DURATION_NAME.search(name)
    return [] if is_duration else [TIME_OF_DAY]


def _duration(name: str, cells: pl.Series) -> list[Unit]:
    """`2:50` has no hours beside `1:02:50`, or where such a pair has a fraction."""
    if (
        cells.str.contains(r"(?i)^\s*[\d.,]+ ?m\s*$").any()
        and not cells.str.contains(_HOUR_OR_SECOND).any()
    ):
        return []  # Beside nothing but days, `6m` may be months.
    pairs = cells.filter(cells.str.contains(r"^\s*\d+:[\d.,]+\s*$"))
    in_seconds = pairs.str.contains("[.,]").any() or cells.str.contains(r":\d\d:").any()
    is_short = len(pairs) and (in_seconds or _SHORT_DURATION_NAME.search(name))
    return [MINUTES_AND_SECONDS if is_short else HOURS_AND_MINUTES]


def _suffixes_by_use(cells: pl.Series) -> list[str]:
    """The commonest spelling of each unit that follows a number, from the commonest unit down."""
    units: dict[str, Counter[str]] = {}
    for suffix, count in Counter(suffixes(cells).drop_nulls()).items():
        units.setdefault(suffix_key(suffix), Counter())[suffix] = count
    return [own.most_common(1)[0][0] for own in sorted(units.values(), key=lambda c: -c.total())]


def _differ_in_scale(unit: Unit, spelt: pl.Series, bare: pl.Series) -> bool:
    """Whether the cells that have no unit seem to be in another."""
    own, others = (np.abs(read_numbers(c, None).values) for c in (unit.plain(spelt), bare))
    own, others = own[own > 0], others[others > 0]
    if not len(own) or not len(others):
        return False
    within = own.min() / 2 <= np.median(others) <= 2 * own.max()
    return bool(_MULTIPLIERS.fullmatch(suffix_key(unit.name))) or not within


def _mixed(name: str, units: list[str], distinct: pl.Series, *, also_none: bool = False) -> str:
    """Empty where the suffixes look like parts of codes or addresses, such as the seat 12A."""
    are_letters = all(len(unit) == 1 for unit in units) and len(distinct) <= 20
    in_most = also_none or suffixes(distinct).count() > len(distinct) / 2
    are_names = all(" " in unit and unit.istitle() for unit in units)
    if len(units) > _MOST_UNITS or are_letters or are_names or not in_most:
        return ""
    if also_none:
        return _mixed_units(name, units, " and none")
    numeric, skip = option("numeric", name), option("on_error", choice="skip")
    hint = f" For only the rows in {quoted(units[0])}, give {numeric} and {skip}."
    return _mixed_units(name, units, hint=hint)


def _mixed_units(name: str, units: list[str], more: str = "", hint: str = "") -> str:
    return with_hint(
        f"{quoted(name)} mixes units ({listed(units)}{more}). "
        "Units are not converted, so it is not read as a number.",
        f"Write it in one unit, or keep it as it is with {option('categorical', name)}.{hint}",
    )


def _two_unknown_units(name: str, paired: pl.Series) -> str:
    """Empty unless all the cells name the same two units, as codes such as `4A7K` do not."""
    large, small = (
        {suffix_key(word): word for word in words.unique().sort()}
        for words in paired.str.extract_groups(_TWO_AMOUNTS).struct.unnest()
    )
    if len(large) > 1 or len(small) > 1 or "" in small:
        return ""
    return _mixed_units(name, [*large.values(), *small.values()])


def _with_doubt_of_points(name: str, cells: pl.Series, notation: Notation) -> Notation:
    """Looks again at a column in which every point has three digits after it, as in `77.117 €`."""
    pointed = r"^\D*[1-9]\d{0,2}\.\d{3}\D*$"
    for part in (cells.head(100), cells):
        marked = part.filter(part.str.contains(r"[.,]\d"))
        if not marked.str.contains(pointed).all():
            return notation
    if len(marked) < 3:
        return notation
    is_money = marked.str.contains(CURRENCY).any()
    # Whoever writes 12.500 with a decimal point does not write 950 without one.
    uneven = cells.str.contains(r"^\D*[1-9]\d\d\D*$").any() and marked.str.contains(r"0\D*$").any()
    uneven |= marked.str.contains(".000", literal=True).sum() > len(marked) / 2
    # Only small prices, such as those of fuel, have three decimals.
    is_large = is_money and marked.str.contains(r"\d\d\.").any()
    reading = f"Each point in {quoted(name)} has three digits after it, as in {quoted(marked[0])},"
    if is_large or (uneven and (is_money or notation.unit)):
        hint = f"If it is a decimal point, give {option('decimal', '.')}."
        warning = with_hint(f"{reading} and was read as separating thousands.", hint)
        return replace(notation, mark=",", warning=warning)
    hint = f"If it separates thousands, give {option('decimal', ',')}."
    warning = with_hint(f"{reading} and was read as a decimal point.", hint)
    return replace(notation, warning=warning) if is_money or notation.unit or uneven else notation
