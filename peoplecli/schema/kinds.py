"""Tells numbers, dates and text apart from the whole of a column."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Integers
from peoplecli.choices import DateOrder
from peoplecli.tables.cells import Parsed, as_text
from peoplecli.tables.dates import DATE_HINT, is_temporal, read_dates, settle_order
from peoplecli.tables.numbers import read_numbers
from peoplecli.tables.table import Table
from peoplecli.tables.values import parse_faults

_SAMPLE = 5_000
_FEW_VALUES = 20
_YEAR_2050 = datetime(2050, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Declared:
    """A column whose kind is known beforehand: a number, or one of a fixed set of `levels`."""

    name: str
    levels: tuple[str, ...] | None = None
    aliases: tuple[str, ...] = ()
    spellings: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class TypedColumn:
    """`values` is float64 with NaN for a number or date, and text otherwise."""

    name: str
    kind: Literal["number", "date", "text"]
    values: pl.Series
    date_order: DateOrder | None = None
    decimal_comma: bool = False
    declared: Declared | None = None
    forced: bool = False  # The user or a preset chose the kind, so it is no identifier.
    unusable: str | None = None


def sample_of(cells: pl.Series) -> pl.Series:
    present = cells.drop_nulls()
    return present if len(present) <= _SAMPLE else present.sample(_SAMPLE, seed=0)


def looks_numeric(cells: pl.Series) -> bool:
    if cells.dtype.is_numeric():
        return True
    if cells.dtype != pl.String:
        return False
    sample = sample_of(cells)
    padded = sample.str.contains(r"^\s*0\d+\s*$").sum()
    if padded > 0.05 * len(sample):  # Postcodes and the like: `01234` is no quantity.
        return False
    parsed = read_numbers(sample, None)
    return _mostly_read(parsed) or _are_placeholders(parsed, sample)


def number_column(
    table: Table, name: str, cells: pl.Series, lines: Integers, mark: str | None, *, forced: bool
) -> TypedColumn:
    parsed = read_numbers(cells, mark)
    if not forced and parsed.bad.any():
        if has_identifier_name(name) and cells.n_unique() > len(cells) / 2:
            return replace(text_column(name, cells), unusable="identifier")
        if not _are_slips(parsed, cells):
            return text_column(name, cells)
    column = _checked(table, name, "number", parsed, cells, lines, forced=forced)
    return replace(column, decimal_comma=mark == ",")


def date_column(table: Table, name: str, cells: pl.Series, lines: Integers) -> TypedColumn | None:
    if not looks_dated(cells):
        return None
    order = table.options.date_order or settle_order(cells)
    parsed = read_dates(cells, order)
    if parsed.doubtful.any():
        reason = "dates with day and month in doubt; give --date-order dmy or mdy"
        return replace(text_column(name, cells), unusable=reason)
    if parsed.bad.any() and not _are_slips(parsed, cells):
        return replace(text_column(name, cells), unusable="dates mixed with other text")
    if _has_century_in_doubt(parsed, cells):
        return replace(text_column(name, cells), unusable="two-digit years of unclear century")
    return replace(_checked(table, name, "date", parsed, cells, lines), date_order=order)


def text_column(name: str, cells: pl.Series, *, forced: bool = False) -> TypedColumn:
    return TypedColumn(name, "text", as_text(cells), forced=forced)


def has_identifier_name(name: str) -> bool:
    words = name_words(name)
    return not words or words[0] in ("id", "unnamed") or words[-1] in ("id", "uuid", "guid")


def name_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def looks_dated(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return is_temporal(cells)
    sample = sample_of(cells)
    dated = sample.str.contains(DATE_HINT).sum() > 0.2 * len(sample)
    return dated and _mostly_read(read_dates(sample, None))


def _has_century_in_doubt(parsed: Parsed, cells: pl.Series) -> bool:
    """Two-digit years are read as 1970 to 2069. Dates in its last decades are really births."""
    short = cells.dtype == pl.String and not cells.str.contains(r"\d{4}").any()
    return short and bool((parsed.values > _YEAR_2050).any())


def _read(parsed: Parsed) -> Flags:
    read: Flags = np.isfinite(parsed.values) | parsed.doubtful
    return read


def _mostly_read(parsed: Parsed) -> bool:
    return bool(_read(parsed).sum() > parsed.bad.sum())


def _are_slips(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether the unread cells are mistakes, like `4O`, or categories, like `3+` after 0, 1, 2."""
    n_bad, n_read = int(parsed.bad.sum()), int(_read(parsed).sum())
    words = cells.filter(parsed.bad).n_unique()
    if cells.filter(_read(parsed)).n_unique() > _FEW_VALUES:
        return n_bad <= 0.1 * n_read or _are_placeholders(parsed, cells)
    return n_bad <= 0.01 * n_read or (n_bad == words <= 2 and n_read >= 4 * n_bad)


def _are_placeholders(parsed: Parsed, cells: pl.Series) -> bool:
    """Whether a few words, like `unknown` or `<5`, stand among many different values."""
    values, words = (cells.filter(flags).n_unique() for flags in (_read(parsed), parsed.bad))
    return values > max(_FEW_VALUES, 8 * words)


def _checked(
    table: Table,
    name: str,
    kind: Literal["number", "date"],
    parsed: Parsed,
    cells: pl.Series,
    lines: Integers,
    *,
    forced: bool = False,
) -> TypedColumn:
    unread = np.flatnonzero(parsed.bad | parsed.doubtful)[:1]
    first = Parsed(parsed.values[unread], parsed.bad[unread], parsed.doubtful[unread])
    for fault in parse_faults(first, cells.gather(unread), lines[unread], name, kind):
        advice = "" if forced else " If the column holds codes, use --categorical or --ignore."
        raise table.error(replace(fault, cause=fault.cause + advice * bool(first.bad[0])))
    return TypedColumn(name, kind, pl.Series(parsed.values), forced=forced)
