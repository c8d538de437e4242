"""Cells as text, missing values, and spellings with two meanings."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats

# Missing where a number or date belongs. Among categories these are values like any other.
MISSING_WORDS = (
    "",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
    "?",
    ".",
    "0000-00-00",
    "0000-00-00 00:00:00",
)
_DEEPEST_NESTING = 100


@dataclass(frozen=True)
class Parsed:
    """A column as float64. Missing, bad and doubtful cells are NaN."""

    values: Floats
    bad: Flags
    doubtful: Flags

    def mended(self, unread: Flags, values: Floats) -> "Parsed":
        """With these `values` for the `unread` cells, wherever they are not NaN."""
        read = unread & ~np.isnan(values)
        return Parsed(np.where(read, values, self.values), self.bad & ~read, self.doubtful & ~read)


@dataclass(frozen=True)
class Readings:
    """A column read under each of two conventions, with NaN where one does not apply."""

    first: Floats
    second: Floats

    def votes(self) -> tuple[int, int]:
        """How many cells make sense only under the first, and only under the second."""
        first, second = ~np.isnan(self.first), ~np.isnan(self.second)
        return int((first & ~second).sum()), int((second & ~first).sum())

    def verdict(self) -> int | None:
        first, second = self.votes()
        return None if first == second == 0 else int(second > first)

    def differ(self) -> Flags:
        differ: Flags = np.abs(self.first - self.second) > 0
        return differ

    def parsed(self, choice: int | None, missing: Flags) -> Parsed:
        choice = self.verdict() if choice is None else choice
        values = self.second if choice else self.first
        doubtful = self.differ() & (choice is None)
        return Parsed(np.where(doubtful, np.nan, values), np.isnan(values) & ~missing, doubtful)

    def one_by_one(self, choice: int | None, missing: Flags) -> Parsed:
        """No cell bears on another. `choice` settles only those that make sense both ways."""
        liked, other = (self.second, self.first) if choice else (self.first, self.second)
        values, doubtful = np.where(np.isnan(liked), other, liked), self.differ() & (choice is None)
        return Parsed(np.where(doubtful, np.nan, values), np.isnan(values) & ~missing, doubtful)


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String)


def typed_cells(values: Sequence[object]) -> tuple[pl.Series, Floats | None]:
    """Python values as text, and the floats of those that are fractions, if any is.

    A fraction is a `float`, or the `bytes` that JSON wrote for one.
    """
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        text = pl.Series(values, dtype=pl.String)
    elif kinds == {bytes}:
        text = pl.Series(values, dtype=pl.Binary).cast(pl.String)
    else:
        write = str if kinds <= {int, float, str} else cell_text
        text = pl.Series(
            [None if each is None else write(each) for each in values], dtype=pl.String
        )
    if not kinds & {float, bytes}:
        return text, None
    floats = text.cast(pl.Float64, strict=False).to_numpy()
    known = np.isfinite(floats)
    if not kinds <= {float, bytes, int}:
        known &= [type(value) in (float, bytes) for value in values]
    return text, np.where(known, floats, np.nan)


def cell_text(value: object) -> str:
    """A value as a CSV file would hold it."""
    match value:
        case str():
            return value
        case bool():
            return "true" if value else "false"
        case bytes():
            return value.decode(errors="backslashreplace")
        case dt.datetime():
            return str(value).removesuffix(" 00:00:00")
        case dt.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case list() | dict():
            return _nested_text(value)
    return str(value)


def _nested_text(value: object, depth: int = 0) -> str:
    if depth > _DEEPEST_NESTING:
        return "..."
    if isinstance(value, dict):
        pairs = [f"{key!r}: {_nested_text(each, depth + 1)}" for key, each in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join([_nested_text(each, depth + 1) for each in value]) + "]"
    return cell_text(value) if isinstance(value, bytes) else repr(value)


def blanked(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Empty the cells that `--missing` names, in any case."""
    if not missing:
        return cells
    words = pl.Series([word.strip().lower() for word in missing])
    text = as_text(cells).str.strip_chars().str.to_lowercase()
    named = text.is_in(words.to_list())
    if sentinels := words.cast(pl.Float64, strict=False).drop_nulls().to_list():
        named |= text.cast(pl.Float64, strict=False).is_in(sentinels)  # -999 is also -999.0.
    return cells.set(named.fill_null(False), None)


def sample_of(cells: pl.Series, most: int = 5_000) -> pl.Series:
    """The cells that are not empty, or a fixed sample of them."""
    present = cells.drop_nulls()
    return present if len(present) <= most else present.sample(most, seed=0)


def is_missing(text: pl.Series) -> Flags:
    words = text.str.strip_chars().str.to_lowercase()
    return words.is_in(MISSING_WORDS).fill_null(True).to_numpy()
