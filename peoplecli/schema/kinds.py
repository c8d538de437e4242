"""Infers what a column holds from the whole of it: numbers, dates, strings, or an identifier."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.config import DateOrder, Declared
from peoplecli.messages import option, quoted, with_hint
from peoplecli.schema.notation import (
    Notation,
    brackets_warning,
    find_unit,
    find_year_part,
    has_century_in_doubt,
    has_digits_of_dates,
    may_lack_years,
    serials_warning,
)
from peoplecli.tables.categories import read_ranks
from peoplecli.tables.cells import Parsed, as_text, sample_of
from peoplecli.tables.dates import (
    DATE_HINT,
    YearPart,
    is_temporal,
    offsets_of,
    read_dates,
    settle_order,
)
from peoplecli.tables.faults import BadCells
from peoplecli.tables.numbers import Unit, read_numbers
from peoplecli.tables.values import unread_cells, unread_ranks

DATES_IN_DOUBT = (
    f"dates with day and month in doubt; give {option('date_order', choice='dmy')} or mdy"
)
_FEW_VALUES = 20
_COUNTER_WORDS = {"index", "idx", "key", "no", "nr", "num", "number", "row", "rownames", "serial"}
_DATE_WORD = re.compile(
    r"\w*date(?<!candidate)(?<!update)\w*|\w*datum|data|fecha|day|month|period|time(stamp)?|d[st]"
    r"|dob|born|birth(day)?|created|updated|y+m+d*|.*日.*"
    r"|\w*(week|quarter)|year_?month|y*(wk?|ww|q|qtr)|semester"
)
_ENTITY = "cust(omer)?|client|user|acc(oun)?t|patient|member|person|emp(loyee)?|student"
_THING = "subject|participant|order|invoice|product|item|store|shop|device|policy|household"
_ENTITY_NAME = re.compile(rf"({_ENTITY}|{_THING})(id|no|nr|num|number|key|code)|{_ENTITY}|subject")


@dataclass(frozen=True)
class RawColumn:
    """A column of the training table, before any statistic is taken from it.

    `values` is float64 with NaN for a number or date, and strings for the other kinds. A
    "string" may still become a category or text, or be left out. A `forced` kind is the user's
    choice or the source's, so the column is no identifier. `blanks` are what `--missing` emptied.
    `roles` are the fields of `Config` that name it, and `bad` the cells that could not be read.
    Categories with an `order` are numbers. Spellings that are `apart` name series of their own.
    """

    name: str
    kind: Literal["number", "date", "string", "category", "text"]
    values: pl.Series
    forced: bool = False
    unusable: str | None = None
    date_order: DateOrder | None = None
    year_part: YearPart | None = None
    offsets: Sequence[int] = ()
    mark: str | None = None
    unit: Unit | None = None
    order: tuple[str, ...] = ()
    apart: frozenset[str] = frozenset()
    warning: str = ""
    roles: frozenset[str] = frozenset()
    declared: Declared | None = None
    blanks: tuple[str, ...] = ()
    bad: Sequence[BadCells] = ()

    @property
    def is_time(self) -> bool:
        """Whether rows are split by it."""
        return "split_time" in self.roles

    @property
    def spelling(self) -> dict[str, Any]:
        """The fields in which a number column or a numeric target remembers how it is written."""
        if self.kind == "date":
            parts = {"date_order": self.date_order, "year_part": self.year_part}
            return {**parts, "offsets": list(self.offsets), "as_written": True}
        marks = {"decimal_comma": self.mark == ",", "decimal_point": self.mark == "."}
        return {**marks, "unit": self.unit}

    def is_bad(self, lines: Integers) -> Flags:
        """Which of the rows on these lines could not be read."""
        return np.isin(lines, np.concatenate([lines[:0], *(each.lines for each in self.bad)]))

    def present(self) -> pl.Series:
        if self.values.dtype.is_float():
            return self.values.drop_nans()
        text = as_text(self.values)
        return text.filter(text.str.contains(r"\S"))

    def take(self, rows: Integers) -> "RawColumn":
        return replace(self, values=self.values.gather(rows), bad=())


def infer_kind(
    name: str, cells: pl.Series, lines: Integers, mark: str | None, order: DateOrder | None
) -> RawColumn:
    """The kind of a column that stands alone."""
    return infer_with(replace(infer_unit(name, cells), mark=mark), name, cells, lines, order)


def infer_unit(name: str, cells: pl.Series) -> Notation:
    """The unit of a column that no option calls a number."""
    found = Notation() if has_identifier_name(name) else find_unit(name, cells)
    return Notation() if found != Notation() and _looks_dated(cells) else found


def infer_with(
    notation: Notation,
    name: str,
    cells: pl.Series,
    lines: Integers,
    order: DateOrder | None,
    *,
    is_time: bool = False,
) -> RawColumn:
    """`notation` and `order` settle how to read the cells, should they be numbers or dates."""
    if is_time or _has_date_name(name):
        part, doubt = find_year_part(name, cells)
        if part or has_digits_of_dates(cells):
            others = as_text(cells).filter(read_dates(cells, order, part).bad)
            if others.is_empty():
                return _date_column(name, cells, lines, order, part)
            what = "ISO weeks" if part == "week" else "dates"
            cause = f"{quoted(name)} is not read as {what}, as it holds {quoted(others[0])}."
            doubt = with_hint(cause, f"Correct that, or name it with {option('missing')}.")
        notation = replace(notation, warning=doubt or notation.warning)
    plain = notation.plain(cells)
    if not looks_numeric(plain):
        if _looks_dated(cells):
            are_seasons = find_year_part(name, cells)[0] == "year"
            return _date_column(name, cells, lines, order, "year" if are_seasons else None)
        return replace(string_column(name, cells), warning=notation.warning)
    parsed = read_numbers(plain, notation.mark)
    # Customer 812 is not twice customer 406.
    are_codes = has_identifier_name(name) and not (np.nan_to_num(parsed.values) % 1).any()
    if are_codes or (parsed.bad.any() and not _are_slips(parsed, cells)):
        return replace(string_column(name, cells), warning=notation.warning)
    advice = f"If the column holds codes, use {option('categorical')} or {option('ignore')}."
    return _numbers(parsed, notation, name, cells, lines, advice)


def number_column(
    name: str, cells: pl.Series, lines: Integers, notation: Notation | None, advice: str = ""
) -> RawColumn:
    """A column that must hold numbers."""
    notation = notation or Notation()
    parsed = read_numbers(notation.plain(cells), notation.mark)
    return replace(_numbers(parsed, notation, name, cells, lines, advice), forced=True)


def ordered_column(name: str, cells: pl.Series, lines: Integers, order: list[str]) -> RawColumn:
    parsed = read_ranks(cells, order)
    bad = unread_ranks(parsed, cells, lines, name, order)
    return RawColumn(name, "number", pl.Series(parsed.values), True, order=tuple(order), bad=bad)


def _numbers(
    parsed: Parsed, notation: Notation, name: str, cells: pl.Series, lines: Integers, advice: str
) -> RawColumn:
    in_brackets = "" if (parsed.values > 0).any() else brackets_warning(name, cells)
    return RawColumn(
        name,
        "number",
        pl.Series(parsed.values),
        mark=notation.settled_mark,
        unit=notation.unit,
        warning=in_brackets or notation.warning or serials_warning(name, parsed.values),
        bad=unread_cells(parsed, cells, lines, name, "number", notation.unit, advice),
    )


def string_column(name: str, cells: pl.Series, unusable: str | None = None) -> RawColumn:
    text = as_text(cells)
    distinct = text.drop_nulls().unique()
    if 4 * len(distinct) <= len(text):  # As codes, such a column takes a sixteenth of the memory.
        text = text.cast(pl.Enum(distinct.sort()))
    return RawColumn(name, "string", text, unusable=unusable)


def _date_column(
    name: str,
    cells: pl.Series,
    lines: Integers,
    order: DateOrder | None,
    part: YearPart | None = None,
) -> RawColumn:
    if may_lack_years(cells):
        cause = f"{quoted(name)} is not read as dates, as its numbers may be days or years."
        warning = with_hint(cause, "Write each year with four digits.")
        return replace(string_column(name, cells), warning=warning)
    order = order or settle_order(cells)
    parsed = read_dates(cells, order, part)
    if parsed.doubtful.any():
        return string_column(name, cells, DATES_IN_DOUBT)
    if parsed.bad.any() and not _are_slips(parsed, cells):
        return string_column(name, cells, "dates mixed with other text")
    if has_century_in_doubt(parsed, cells):
        return string_column(name, cells, "two-digit years of unclear century")
    advice = f"If the column holds no dates, use {option('ignore')}."
    bad = unread_cells(parsed, cells, lines, name, "date", advice=advice)
    values, offsets = pl.Series(parsed.values), offsets_of(cells)
    return RawColumn(
        name, "date", values, date_order=order, year_part=part, offsets=offsets, bad=bad
    )


def looks_numeric(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric()
    sample = sample_of(cells)
    padded = sample.str.contains(r"^\s*0\d+\s*$").sum()
    if padded > 0.05 * len(sample):  # Postcodes and the like: `01234` is no quantity.
        return False
    parsed = read_numbers(sample, None)
    return _mostly_read(parsed) or _are_placeholders(parsed, sample)


def _looks_dated(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return is_temporal(cells)
    sample = sample_of(cells)
    shaped = sample.str.contains(DATE_HINT).sum()
    return shaped > 0.2 * len(sample) and _mostly_read(read_dates(sample, None))


def _has_date_name(name: str) -> bool:
    words = _name_words(name)
    return any(map(_DATE_WORD.fullmatch, words)) or (len(words) > 1 and words[-1] in ("at", "on"))


def is_identifier(column: RawColumn) -> bool:
    """Whether its values name rows, and so say nothing of new ones."""
    present = column.present()
    distinct = present.n_unique()
    if column.forced or column.kind == "date" or distinct < 8:
        return False
    if column.kind != "number":
        return distinct > (0.5 if has_identifier_name(column.name) else 0.9) * len(present)
    values = present.to_numpy()
    if distinct < len(values) or (values % 1).any():
        return False
    # Measurements packed this tightly would repeat.
    dense = distinct >= 50 and np.ptp(values) < 3 * distinct
    return bool(dense) or not _COUNTER_WORDS.isdisjoint(_name_words(column.name)[-1:])


def has_identifier_name(name: str) -> bool:
    if not (words := _name_words(name)):
        return not name
    named = words[0] in ("id", "unnamed") or words[-1] in ("id", "uuid", "guid")
    return named or bool(_ENTITY_NAME.fullmatch("".join(words)))


def _name_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def _is_read(parsed: Parsed) -> Flags:
    read: Flags = np.isfinite(parsed.values) | parsed.doubtful
    return read


def _mostly_read(parsed: Parsed) -> bool:
    return bool(_is_read(parsed).sum() > parsed.bad.sum())


def _are_slips(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether the unread cells are mistakes, like `4O`, or categories, like `3+` after 0, 1, 2."""
    n_bad, n_read = int(parsed.bad.sum()), int(_is_read(parsed).sum())
    words = cells.filter(parsed.bad).n_unique()
    if cells.filter(_is_read(parsed)).n_unique() > _FEW_VALUES:
        return n_bad <= 0.1 * n_read or _are_placeholders(parsed, cells)
    return n_bad <= 0.01 * n_read or (n_bad == words <= 2 and n_read >= 4 * n_bad)


def _are_placeholders(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether a few words, like `unknown` or `<5`, stand among many different values."""
    values, words = (cells.filter(flags).n_unique() for flags in (_is_read(parsed), parsed.bad))
    return values > max(_FEW_VALUES, 8 * words)
