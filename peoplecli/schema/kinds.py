"""Infers the kind of one column from all its cells: numbers, dates, strings or an identifier."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import DateOrder
from peoplecli.messages import option, quoted, with_hint
from peoplecli.schema.cells import ColumnCells, RawColumn
from peoplecli.schema.contract import ColumnSchema
from peoplecli.schema.notation import (
    NotationGuess,
    are_day_counts,
    brackets_warning,
    find_unit,
    find_year_part,
    has_ambiguous_century,
    has_digit_only_dates,
    may_lack_years,
    span_from_before_1970,
)
from peoplecli.tables.cells import Parsed, as_text, sample_of
from peoplecli.tables.dates import (
    DATE_HINT,
    YearPart,
    is_temporal,
    offsets_of,
    read_dates,
    regular_order,
    settle_order,
)
from peoplecli.tables.months import MONTHS, in_english
from peoplecli.tables.numbers import read_numbers
from peoplecli.tables.values import Notation

DATES_IN_DOUBT = (
    f"dates with day and month in doubt; give {option('date_order', choice='dmy')} or mdy"
)

# A column with more distinct numbers than this holds measurements, not levels.
_MAX_NUMBERED_LEVELS = 20
# Unreadable cells are typos up to these shares of the readable ones.
_MAX_TYPO_SHARE_OF_MEASUREMENTS = 0.1
_MAX_TYPO_SHARE_OF_LEVELS = 0.01
_MIN_VALUES_PER_PLACEHOLDER = 8
_MAX_ZERO_PADDED_SHARE = 0.05
_MIN_DATE_SHAPED_SHARE = 0.2
_MIN_FOREIGN_MONTHS = 5

_MIN_IDENTIFIER_VALUES = 8
_MIN_DISTINCT_SHARE = 0.9
_MIN_DISTINCT_SHARE_IF_NAMED_ID = 0.5
_MIN_COUNTER_VALUES = 50
_MAX_COUNTER_STEP = 3

_COUNTER_WORDS = {"index", "idx", "key", "no", "nr", "num", "number", "row", "rownames", "serial"}
_DATE_WORD = re.compile(
    r"\w*date(?<!candidate)(?<!update)\w*|\w*datum|data|fecha|day|month|period|time(stamp)?|d[st]"
    r"|dob|born|birth(day)?|created|updated|y+m+d*|.*日.*"
    r"|\w*(week|quarter)|year_?month|y*(wk?|ww|q|qtr)|semester"
)
_ENTITY = "cust(omer)?|client|user|acc(oun)?t|patient|member|person|emp(loyee)?|student"
_THING = "subject|participant|order|invoice|product|item|store|shop|device|policy|household"
_ENTITY_NAME = re.compile(rf"({_ENTITY}|{_THING})(id|no|nr|num|number|key|code)|{_ENTITY}|subject")


def infer_kind(
    name: str, cells: pl.Series, lines: Integers, mark: str | None, order: DateOrder | None
) -> RawColumn:
    """Infer and read a column that belongs to no schema."""
    column = ColumnCells(name, cells, lines)
    guess = infer_unit(name, cells).with_mark(mark)
    return column.read(infer_column(column, guess, order))


def string_column(name: str, cells: pl.Series) -> RawColumn:
    """Read a column that belongs to no schema as strings."""
    return ColumnCells(name, cells, np.arange(len(cells))).read(ColumnSchema(name, "string"))


def infer_unit(name: str, cells: pl.Series) -> NotationGuess:
    """The unit of a column that no option calls a number."""
    if has_identifier_name(name):
        return NotationGuess()
    guess = find_unit(name, cells)
    if guess != NotationGuess() and _looks_like_dates(cells):
        return NotationGuess()
    return guess


def infer_column(
    column: ColumnCells,
    guess: NotationGuess,
    date_order: DateOrder | None,
    *,
    is_time: bool = False,
) -> ColumnSchema:
    """A column's schema. `guess` applies if it holds numbers, and `date_order` if dates."""
    name = column.name
    cells = column.cells
    if are_day_counts(name, cells):
        return _date_schema(column, date_order, "day", is_time)
    is_dated = is_time or _has_date_name(name)
    if is_dated:
        year_part, warning = find_year_part(name, cells)
        if year_part or has_digit_only_dates(cells):
            non_dates = as_text(cells).filter(read_dates(cells, date_order, year_part).bad)
            if non_dates.is_empty():
                return _date_schema(column, date_order, year_part, is_time)
            warning = _not_dates_warning(name, year_part, non_dates[0])
        guess = replace(guess, warning=warning or guess.warning)

    strings = ColumnSchema(name, "string", warning=guess.warning)
    if not looks_numeric(guess.notation.without_unit(cells)):
        if not _looks_like_dates(cells, is_dated=is_dated):
            return strings
        year_part, _ = find_year_part(name, cells)
        return _date_schema(column, date_order, "year" if year_part == "year" else None, is_time)

    parsed = column.parse(guess.notation)
    # Whole numbers under a name like `customer_id` are codes, not quantities.
    if has_identifier_name(name) and not (np.nan_to_num(parsed.values) % 1).any():
        return strings
    if parsed.bad.any() and (_are_levels(parsed, cells) or not _are_typos(parsed, cells)):
        return strings
    advice = f"If the column holds codes, use {option('categorical')} or {option('ignore')}."
    return replace(number_schema(column, guess, advice), forced=False)


def number_schema(column: ColumnCells, guess: NotationGuess, advice: str = "") -> ColumnSchema:
    """The schema of a column that must hold numbers."""
    values = column.parse(guess.notation).values
    warning = "" if (values > 0).any() else brackets_warning(column.name, column.cells)
    warning = warning or guess.warning
    return ColumnSchema(
        column.name, "number", guess.notation, forced=True, warning=warning, advice=advice
    )


def _date_schema(
    column: ColumnCells, date_order: DateOrder | None, year_part: YearPart | None, is_time: bool
) -> ColumnSchema:
    """The schema of a column that looks like dates. If they cannot be read, it holds strings."""
    name = column.name
    cells = column.cells
    if may_lack_years(cells):
        cause = f"{quoted(name)} is not read as dates, as its numbers may be days or years."
        warning = with_hint(cause, "Write each year with four digits.")
        return ColumnSchema(name, "string", warning=warning)
    notation = Notation(
        is_date=True,
        date_order=date_order or settle_order(cells),
        year_part=year_part,
        offsets=tuple(offsets_of(cells)),
    )
    parsed = column.parse(notation)
    if parsed.doubtful.any():
        notation = replace(notation, date_order=regular_order(cells))
    elif _has_epiweeks(column, notation):
        notation = replace(notation, year_part="epiweek")
    parsed = column.parse(notation)
    if parsed.doubtful.any():
        return ColumnSchema(name, "string", unusable=DATES_IN_DOUBT)
    if parsed.bad.any() and not _are_typos(parsed, cells):
        return ColumnSchema(name, "string", unusable="dates mixed with other text")
    if has_ambiguous_century(parsed, cells):
        notation = replace(notation, extent=span_from_before_1970(parsed, is_time=is_time))
        if notation.extent is None:
            return ColumnSchema(name, "string", unusable="two-digit years of unclear century")
        column.parse(notation)
    advice = f"If the column holds no dates, use {option('ignore')}."
    return ColumnSchema(name, "date", notation, advice=advice)


def _has_epiweeks(column: ColumnCells, notation: Notation) -> bool:
    """Whether weeks from Sunday keep a week 53, such as 2014's, apart from the next week 1."""
    if is_temporal(column.cells):
        return False
    if not as_text(column.cells).str.contains(r"(?i)^\s*\d{4}\D*53\b|[wk] ?53").any():
        return False
    iso_weeks = column.parse(notation).values
    epiweeks = column.parse(replace(notation, year_part="epiweek")).values
    return len(np.unique(epiweeks)) > len(np.unique(iso_weeks))


def _not_dates_warning(name: str, year_part: YearPart | None, cell: str) -> str:
    dates = "ISO weeks" if year_part == "week" else "dates"
    cause = f"{quoted(name)} is not read as {dates}, as it holds {quoted(cell)}."
    return with_hint(cause, f"Correct that, or name it with {option('missing')}.")


def looks_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    sample = sample_of(cells)
    # Postcodes and the like: `01234` is no quantity.
    n_zero_padded = sample.str.contains(r"^\s*0\d+\s*$").sum()
    if n_zero_padded > _MAX_ZERO_PADDED_SHARE * len(sample):
        return False
    parsed = read_numbers(sample, None)
    return _is_mostly_readable(parsed) or _are_placeholders(parsed, sample)


def _looks_like_dates(cells: pl.Series, *, is_dated: bool = False) -> bool:
    if cells.dtype != pl.String:
        return is_temporal(cells)
    sample = sample_of(cells)
    if sample.str.contains(DATE_HINT).sum() <= _MIN_DATE_SHAPED_SHARE * len(sample):
        return False
    # `Gen 10` and `Pro 12` name months somewhere, but a few such words make no calendar.
    words = sample.str.to_lowercase().str.extract(r"^\s*(\p{L}{3,})\W*\d+\s*$").drop_nulls()
    is_foreign = ~words.str.contains(f"^(?:{'|'.join(MONTHS)})")
    n_months = len(set(in_english(words)) & set(MONTHS))
    if not is_dated and n_months < _MIN_FOREIGN_MONTHS and is_foreign.sum() > len(sample) / 2:
        return False
    return _is_mostly_readable(read_dates(sample, None))


def _is_readable(parsed: Parsed) -> Flags:
    """Which cells have a value, or two possible ones."""
    readable: Flags = np.isfinite(parsed.values) | parsed.doubtful
    return readable


def _is_mostly_readable(parsed: Parsed) -> bool:
    return bool(_is_readable(parsed).sum() > parsed.bad.sum())


def _are_levels(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether a word such as `other`, but not `4O` or `#REF!`, recurs among a few numbers."""
    words = as_text(cells).filter(parsed.bad)
    words = words.filter(~words.str.contains(r"^\s*(?:#|[\dOolI.,]+\s*$)"))
    n_numbers = cells.filter(_is_readable(parsed)).n_unique()
    return n_numbers <= _MAX_NUMBERED_LEVELS and words.is_duplicated().any()


def _are_typos(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether the bad cells are mistakes like `4O`, and not levels like `3+` after 0, 1 and 2."""
    readable = _is_readable(parsed)
    n_readable = int(readable.sum())
    n_bad = int(parsed.bad.sum())
    if cells.filter(readable).n_unique() > _MAX_NUMBERED_LEVELS:
        are_rare = n_bad <= _MAX_TYPO_SHARE_OF_MEASUREMENTS * n_readable
        return are_rare or _are_placeholders(parsed, cells)
    if n_bad <= _MAX_TYPO_SHARE_OF_LEVELS * n_readable:
        return True
    # In a short column, allow one or two cells that do not repeat.
    never_repeat = n_bad == cells.filter(parsed.bad).n_unique()
    return never_repeat and n_bad <= 2 and n_readable >= 4 * n_bad


def _are_placeholders(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether a few words, like `unknown` or `<5`, stand among many different values."""
    n_values = cells.filter(_is_readable(parsed)).n_unique()
    n_words = cells.filter(parsed.bad).n_unique()
    return n_values > max(_MAX_NUMBERED_LEVELS, _MIN_VALUES_PER_PLACEHOLDER * n_words)


def is_identifier(column: RawColumn) -> bool:
    """Whether its values name rows, and so say nothing of new ones."""
    if column.forced or column.kind == "date":
        return False
    present = column.present()
    n_distinct = present.n_unique()
    if n_distinct < _MIN_IDENTIFIER_VALUES:
        return False
    if column.kind != "number":
        is_named_id = has_identifier_name(column.name)
        min_share = _MIN_DISTINCT_SHARE_IF_NAMED_ID if is_named_id else _MIN_DISTINCT_SHARE
        return n_distinct > min_share * len(present)
    values = present.to_numpy()
    if n_distinct < len(values) or (values % 1).any():
        return False
    # Measurements in so narrow a range would repeat, so these numbers count the rows.
    if n_distinct >= _MIN_COUNTER_VALUES and np.ptp(values) < _MAX_COUNTER_STEP * n_distinct:
        return True
    words = _words_of_name(column.name)
    return bool(words) and words[-1] in _COUNTER_WORDS


def has_identifier_name(name: str) -> bool:
    words = _words_of_name(name)
    if not words:
        return not name
    if words[0] in ("id", "unnamed") or words[-1] in ("id", "uuid", "guid"):
        return True
    return bool(_ENTITY_NAME.fullmatch("".join(words)))


def _has_date_name(name: str) -> bool:
    words = _words_of_name(name)
    ends_like_created_at = len(words) > 1 and words[-1] in ("at", "on")
    return ends_like_created_at or any(_DATE_WORD.fullmatch(word) for word in words)


def _words_of_name(name: str) -> list[str]:
    """The lower-case words of a name in snake case, camel case or plain words."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", name)
    return re.findall(r"[^\W\d_]+", spaced.lower())
