"""Infers how a column's numbers or dates are written: units, decimal marks and parts of a year."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import polars as pl

from peoplecli.arrays import Floats
from peoplecli.messages import listed, option, quoted, with_hint
from peoplecli.tables.cells import Parsed, as_text, is_missing, sample_of
from peoplecli.tables.dates import DAY_COUNT, YEAR_AND_PART, YearPart, may_lack_year, read_dates
from peoplecli.tables.numbers import (
    CURRENCY,
    HOURS_AND_MINUTES,
    MINUTES_AND_SECONDS,
    TIME_OF_DAY,
    TWO_UNITS,
    Unit,
    currencies,
    read_numbers,
    settle_marks,
    suffix_key,
    suffixes,
)
from peoplecli.tables.table import Table
from peoplecli.tables.values import Notation

# Such as `20230417`, `202304` and `04.2023`, which are dates only if a name or an option says so.
_DIGIT_ONLY_DATE = r"^\s*(?:(?:19|20)\d{4}(?:\d\d|\d{8})?(?:\.0)?|\d\d\.(?:19|20)\d\d)\s*$"
_YEAR_2050 = datetime(2050, 1, 1, tzinfo=UTC).timestamp()
# A spreadsheet's serial numbers for the starts of these years.
_SERIAL_1950 = 18_264
_SERIAL_2070 = 62_094
_DAY_NAME = re.compile(r"(?:(?:\b|_)(?i:date|datum|fecha)|Date)(?![a-z])|^(?i:day|week|month)$")
# A rule that "nearly all" cells must meet allows this share of exceptions.
_EXCEPTION_SHARE = 0.1
_NEARLY_ALL = 0.9
_MAX_DATE_CHARACTERS = 45
_MAX_DATE_WORDS = 60
_MIN_UNREAD_DATES = 100

_NUMBER_WITH_UNIT = r"^(?:\W{0,4}|PT?)\d.*(?:[\p{L}°℃℉²³\"']|:\d\d)"
_TWO_AMOUNTS = (
    r"""^\s*[\d.]+ ?([\p{L}'\u2019\u2032]+)\.?,? ?(?:and )?[\d.]+ ?([\p{L}"]*)(?:\W*$|,? \d)"""
)
_ORDINALS = {"st", "nd", "rd", "th"}
# Beside `1.2k`, a bare 500 is not in the same unit.
_MULTIPLIERS = re.compile(r"k|m|b|mn|bn|cr|crore|lakh|lac|thousand|[mb]illion")
_DURATION_NAME = re.compile(r"(?i)duration|elapsed|length|run.?time|taken|spent|delay|wait")
_SHORT_DURATION_NAME = re.compile(r"(?i)(?<![a-z])(?:laps?|pace|song|track|split|mm.?ss)(?![a-z])")
_HOUR_OR_SECOND = r"(?i)\d ?(?:[hs:]|min)"
_MAX_MIXED_UNITS = 4
_MAX_LETTERED_CODES = 20

_THREE_DIGITS_AFTER_POINT = r"^\D*[1-9]\d{0,2}\.\d{3}\D*$"


@dataclass(frozen=True)
class NotationGuess:
    """The notation that a column has if it holds numbers, with any warning about that reading."""

    notation: Notation = field(default_factory=Notation)
    warning: str = ""

    def with_mark(self, mark: str | None) -> "NotationGuess":
        return replace(self, notation=replace(self.notation, mark=mark))


# Units.


def find_unit(name: str, cells: pl.Series, *, forced: bool = False) -> NotationGuess:
    """The unit that most cells share, if any. Only a `forced` number column may mix units."""
    if cells.dtype != pl.String or not _may_have_unit(cells):
        return NotationGuess()
    distinct = sample_of(cells.unique().sort(), 50_000)
    is_not_plain = read_numbers(distinct, None).bad
    with_unit = distinct.filter(is_not_plain)
    two_amounts = with_unit.filter(with_unit.str.contains(_TWO_AMOUNTS))
    unit_names = _suffixes_by_frequency(with_unit)

    candidates = _candidate_units(name, with_unit, unit_names)
    if len(two_amounts):
        candidates += TWO_UNITS
    failures = [int(read_numbers(unit.plain(with_unit), None).bad.sum()) for unit in candidates]
    n_failures = min(failures, default=len(with_unit))
    if 2 * n_failures > len(with_unit) and 2 * len(two_amounts) > len(with_unit):
        return NotationGuess(warning=_unknown_unit_pair_warning(name, two_amounts))
    if len(with_unit) - n_failures < (1 if forced else 2):
        return NotationGuess()

    unit = candidates[failures.index(n_failures)]
    if unit.notation == "suffix":
        if suffix_key(unit.name) in _ORDINALS:
            return NotationGuess()
        bare = distinct.filter(~is_not_plain & ~is_missing(distinct))
        if _differ_in_scale(unit, with_unit, bare):
            return NotationGuess(warning=_missing_unit_warning(name, unit.name, distinct))
        # `4O kg` has the suffix `O kg`. It is a typo in the same unit, and is refused as one.
        unit_names = [other for other in unit_names if not other.endswith(f" {unit.name}")]
        if len(unit_names) > 1 and not forced:
            return NotationGuess(warning=_several_units_warning(name, unit_names, distinct))
    return NotationGuess(Notation(unit=unit))


def _may_have_unit(cells: pl.Series) -> bool:
    sample = sample_of(cells)
    n_with_unit = sample.str.contains(_NUMBER_WITH_UNIT).sum()
    return bool(n_with_unit and n_with_unit > _EXCEPTION_SHARE * (~is_missing(sample)).sum())


def _candidate_units(name: str, cells: pl.Series, unit_names: list[str]) -> list[Unit]:
    """The units to try. Of two that read as many cells, the earlier is chosen."""
    candidates = []
    if not (_DURATION_NAME.search(name) or _SHORT_DURATION_NAME.search(name)):
        candidates.append(TIME_OF_DAY)
    if unit_names:
        candidates.append(Unit(unit_names[0]))
    # With no hours or seconds in the column, `6m` may be months.
    has_bare_m = cells.str.contains(r"(?i)^\s*[\d.,]+ ?m\s*$").any()
    if not has_bare_m or cells.str.contains(_HOUR_OR_SECOND).any():
        candidates.append(_duration_unit(name, cells))
    return candidates


def _duration_unit(name: str, cells: pl.Series) -> Unit:
    """`2:50` is minutes and seconds beside `1:02:50`, or where such a pair has a fraction."""
    pairs = cells.filter(cells.str.contains(r"^\s*\d+:[\d.,]+\s*$"))
    has_seconds = pairs.str.contains("[.,]").any() or cells.str.contains(r":\d\d:").any()
    if len(pairs) and (has_seconds or _SHORT_DURATION_NAME.search(name)):
        return MINUTES_AND_SECONDS
    return HOURS_AND_MINUTES


def _suffixes_by_frequency(cells: pl.Series) -> list[str]:
    """The commonest spelling of each unit that follows a number, from the commonest unit down."""
    spellings_by_unit: dict[str, Counter[str]] = {}
    for suffix, count in Counter(suffixes(cells).drop_nulls()).items():
        spellings_by_unit.setdefault(suffix_key(suffix), Counter())[suffix] = count
    ordered = sorted(spellings_by_unit.values(), key=lambda spellings: -spellings.total())
    return [spellings.most_common(1)[0][0] for spellings in ordered]


def _differ_in_scale(unit: Unit, with_unit: pl.Series, bare: pl.Series) -> bool:
    """Whether the `bare` numbers seem to be in another unit."""
    sizes = _nonzero_sizes(unit.plain(with_unit))
    bare_sizes = _nonzero_sizes(bare)
    if not len(sizes) or not len(bare_sizes):
        return False
    if _MULTIPLIERS.fullmatch(suffix_key(unit.name)):
        return True
    return not sizes.min() / 2 <= np.median(bare_sizes) <= 2 * sizes.max()


def _nonzero_sizes(cells: pl.Series) -> Floats:
    sizes = np.abs(read_numbers(cells, None).values)
    nonzero: Floats = sizes[sizes > 0]
    return nonzero


def _look_like_codes(unit_names: list[str], distinct: pl.Series) -> bool:
    """Whether the suffixes are parts of codes or addresses, such as the seat 12A."""
    are_letters = all(len(unit) == 1 for unit in unit_names)
    are_names = all(" " in unit and unit.istitle() for unit in unit_names)
    are_many = len(unit_names) > _MAX_MIXED_UNITS
    return are_many or are_names or (are_letters and len(distinct) <= _MAX_LETTERED_CODES)


def _missing_unit_warning(name: str, unit_name: str, distinct: pl.Series) -> str:
    if _look_like_codes([unit_name], distinct):
        return ""
    return _mixed_units_warning(name, f"{listed([unit_name])} and none")


def _several_units_warning(name: str, unit_names: list[str], distinct: pl.Series) -> str:
    most_have_suffix = suffixes(distinct).count() > len(distinct) / 2
    if _look_like_codes(unit_names, distinct) or not most_have_suffix:
        return ""
    flags = f"{option('numeric', name)} and {option('on_error', choice='skip')}"
    hint = f" For only the rows in {quoted(unit_names[0])}, give {flags}."
    return _mixed_units_warning(name, listed(unit_names), hint)


def _unknown_unit_pair_warning(name: str, two_amounts: pl.Series) -> str:
    """Empty unless all the cells name the same two units, as codes such as `4A7K` do not."""
    large_units, small_units = (
        {suffix_key(word): word for word in words.unique().sort()}
        for words in two_amounts.str.extract_groups(_TWO_AMOUNTS).struct.unnest()
    )
    if len(large_units) > 1 or len(small_units) > 1 or "" in small_units:
        return ""
    return _mixed_units_warning(name, listed([*large_units.values(), *small_units.values()]))


def _mixed_units_warning(name: str, units: str, hint: str = "") -> str:
    return with_hint(
        f"{quoted(name)} mixes units ({units}). "
        "Units are not converted, so it is not read as a number.",
        f"Write it in one unit, or keep it as it is with {option('categorical', name)}.{hint}",
    )


# Decimal marks and signs.


def with_decimal_marks(
    table: Table, columns: Mapping[int, pl.Series], guesses: Mapping[int, NotationGuess]
) -> dict[int, NotationGuess]:
    """The guesses for these number columns, by position, with a decimal mark and any currency."""
    given_mark = table.options.decimal
    plain = {
        position: guesses[position].notation.without_unit(cells)
        for position, cells in columns.items()
    }
    marks = settle_marks(plain, given_mark, points_may_group=table.points_may_group)
    marked = {}
    for position, cells in plain.items():
        guess = guesses[position].with_mark(marks[position])
        if not given_mark and marks[position] != "," and cells.dtype == pl.String:
            guess = _check_for_thousands_points(table.header.names[position], cells, guess)
        marked[position] = _with_currency(table.header.names[position], cells, guess)
    return marked


def _with_currency(name: str, cells: pl.Series, guess: NotationGuess) -> NotationGuess:
    """The guess with the currency that the cells name, or with a warning if they name several."""
    if cells.dtype != pl.String:
        return guess
    if not guess.notation.unit and not sample_of(cells).str.contains(CURRENCY).any():
        return guess
    named = currencies(cells).drop_nulls().unique(maintain_order=True)
    if len(named) <= 1:
        return replace(guess, notation=replace(guess.notation, currency="".join(named)))
    cause = f"{quoted(name)} mixes currencies ({listed(named)}), which are not converted."
    return replace(guess, warning=guess.warning or with_hint(cause, "Write it in one currency."))


def _check_for_thousands_points(name: str, cells: pl.Series, guess: NotationGuess) -> NotationGuess:
    """If every point has three digits after it, as in `77.117 €`, it may separate thousands."""
    # The first rows rule out most columns cheaply.
    for part in (cells.head(100), cells):
        marked = part.filter(part.str.contains(r"[.,]\d"))
        if not marked.str.contains(_THREE_DIGITS_AFTER_POINT).all():
            return guess
    if len(marked) < 3:
        return guess

    is_money = marked.str.contains(CURRENCY).any()
    is_amount = is_money or guess.notation.unit is not None
    # Whoever pads 12.500 to three decimals does not write 950 with none.
    has_bare_hundreds = cells.str.contains(r"^\D*[1-9]\d\d\D*$").any()
    is_unevenly_padded = has_bare_hundreds and marked.str.contains(r"0\D*$").any()
    is_mostly_round = marked.str.contains(".000", literal=True).sum() > len(marked) / 2
    looks_grouped = is_unevenly_padded or is_mostly_round
    # Only small prices, such as those of fuel, have three decimals.
    is_large_price = is_money and marked.str.contains(r"\d\d\.").any()

    cause = f"Each point in {quoted(name)} has three digits after it, as in {quoted(marked[0])},"
    if is_large_price or (looks_grouped and is_amount):
        hint = f"If it is a decimal point, give {option('decimal', '.')}."
        warning = with_hint(f"{cause} and was read as separating thousands.", hint)
        return replace(guess.with_mark(","), warning=warning)
    if is_amount or looks_grouped:
        hint = f"If it separates thousands, give {option('decimal', ',')}."
        return replace(guess, warning=with_hint(f"{cause} and was read as a decimal point.", hint))
    return guess


def brackets_warning(name: str, cells: pl.Series) -> str:
    """A warning if every amount is in brackets, which accountants use for negative ones."""
    if cells.dtype != pl.String:
        return ""
    present = cells.filter(~is_missing(cells))
    if present.is_empty() or not present.str.contains(r"^\s*\(").all():
        return ""
    cause = f"Every cell of {quoted(name)} is in brackets, as {quoted(present[0])} is"
    hint = "If they are not, remove the brackets."
    return with_hint(f"{cause}, so all were read as negative.", hint)


# Dates.


def has_digit_only_dates(cells: pl.Series) -> bool:
    """Whether most cells are like `20230417` or `202304`."""
    sample = as_text(sample_of(cells))
    if sample.str.contains(_DIGIT_ONLY_DATE).sum() <= len(sample) / 2:
        return False
    return bool(read_dates(sample, None).bad.mean() < _EXCEPTION_SHARE)


def find_year_part(name: str, cells: pl.Series) -> tuple[YearPart | None, str]:
    """What follows the year in cells like `202305` or `2023.1`, and a warning if it is unclear."""
    distinct = as_text(sample_of(cells)).unique()
    matching = distinct.filter(distinct.str.contains(YEAR_AND_PART))
    if len(matching) <= _NEARLY_ALL * (~is_missing(distinct)).sum() or len(matching) < 2:
        return None, ""
    years, separators, digits = matching.str.extract_groups(YEAR_AND_PART).struct.unnest()
    parts = digits.cast(pl.Int64).to_numpy()
    is_dotted = separators.is_in([".", ","]).all()
    is_padded = digits.str.starts_with("0").any()
    next_years = (years.cast(pl.Int64).to_numpy() + 1) % 100
    if not is_dotted and (parts == next_years).all():
        return "year", ""
    if parts.max() > 53 or (digits == "0").any():
        return None, ""

    name_says_week = re.search(r"(?i)week|wk|ww", name)
    are_halves_or_quarters = set(parts) in ({1, 2}, {1, 2, 3, 4}) and years.n_unique() > 1
    if are_halves_or_quarters and not (is_padded or name_says_week or "month" in name.lower()):
        return "half" if parts.max() == 2 else "quarter", ""
    if re.search(r"(?i)quarter|qtr", name) and parts.max() <= 4:
        return "quarter", ""
    if is_dotted and not is_padded:
        cause = f"{quoted(name)} is read as a number, though {quoted(min(matching))} may be a year"
        hint = "If so, write such as 2023-01 or 2023-W01."
        return None, with_hint(f"{cause} with its month or week.", hint)
    # A typo or two, such as 202313, does not turn months into weeks.
    exceeds_months = (parts > 12).sum() > max(_EXCEPTION_SHARE * len(parts), 1)
    return "week" if name_says_week or exceeds_months else "month", ""


def may_lack_years(cells: pl.Series) -> bool:
    """Whether a cell like `Jan-23` or `23-Jan` may be a day of January, not a month of 2023."""
    if cells.dtype != pl.String:
        return False
    distinct = sample_of(cells).unique()
    if may_lack_year(distinct).sum() <= len(distinct) / 2:
        return False
    numbers = distinct.str.extract(r"(\d{1,9})").drop_nulls().cast(pl.Int64).to_numpy()
    if numbers.min() < 1 or numbers.max() > 31:
        return False
    spans_a_month = np.ptp(numbers) >= 27
    has_few_months = distinct.str.extract(r"(\p{L}+)").n_unique() < 4
    number_comes_first = distinct.str.contains(r"^\s*\d").any()
    return bool(spans_a_month or (has_few_months and number_comes_first))


def holds_unread_dates(present: pl.Series) -> bool:
    """Whether a column of strings holds dates or times in a spelling that no reader knows."""
    sample = sample_of(present)
    has_time_or_year = sample.str.contains(r"\d:\d\d|\b(19|20)\d\d\b")
    is_short = sample.str.len_chars() <= _MAX_DATE_CHARACTERS
    if (has_time_or_year & is_short).sum() <= _NEARLY_ALL * len(sample):
        return False
    n_words = sample.str.extract_all(r"\p{L}+").explode().n_unique()
    return n_words <= _MAX_DATE_WORDS and present.n_unique() > _MIN_UNREAD_DATES


def has_ambiguous_century(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether two-digit years, read as 1970 to 2069, pass 2050. Those are likely births."""
    has_short_years = cells.dtype == pl.String and not cells.str.contains(r"\d{4}").any()
    return has_short_years and bool((parsed.values > _YEAR_2050).any())


def span_from_before_1970(parsed: Parsed, *, is_time: bool) -> tuple[float, float] | None:
    """The first and last of dates whose two-digit years run on past 69, as in 68, 69, 70, ... 23.

    Years that stop short of 00 may all lie a century later, unless they are the table's own time.
    """
    seconds = parsed.values[~np.isnan(parsed.values)]
    years = np.unique(seconds.astype("datetime64[s]").astype("datetime64[Y]"))
    gaps = np.diff(years).astype(int)
    if not len(gaps):
        return None
    widest = gaps.argmax()
    gap_around_1970 = 100 - gaps.sum()
    if gaps[widest] <= 2 * max([gap_around_1970, *np.delete(gaps, widest)]):
        return None
    if years[widest] < np.datetime64("2000") and not is_time:
        return None
    first, end = np.array([years[widest + 1] - 100, years[widest] + 1], dtype="datetime64[s]")
    return float(first.astype(int)), float(end.astype(int))


def are_day_counts(name: str, cells: pl.Series) -> bool:
    """Whether these are dates that lost their format in a spreadsheet: 45033 for 2023-04-17."""
    if not _DAY_NAME.search(name) or re.search(r"(?i)to[-_ ]?date", name):
        return False
    text = as_text(cells)
    counts = text.filter(~is_missing(text)).str.extract(DAY_COUNT).cast(pl.Float64).to_numpy()
    return bool(len(counts) and ((counts >= _SERIAL_1950) & (counts <= _SERIAL_2070)).all())
