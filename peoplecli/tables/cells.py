"""Cells as text, missing values, and the result of parsing a column as numbers or dates."""

import datetime as dt
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from peoplecli.arrays import Flags, Floats


def tidy(text: str) -> str:
    """Drop padding, and compose the accents that macOS stores as separate characters."""
    return unicodedata.normalize("NFC", text).strip()


def normalize(text: str) -> str:
    """The form in which names are compared: tidied, case-folded, and with single spaces."""
    return " ".join(tidy(text).casefold().split())


# These mean "missing" in a column of numbers or dates. Among categories they are ordinary values.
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
# Lists and objects inside a cell are followed no deeper than this.
MAX_NESTING = 100


@dataclass(frozen=True)
class Parsed:
    """A column parsed as float64."""

    values: Floats  # NaN for missing and doubtful cells, and for text that does not parse.
    bad: Flags  # Neither missing nor valid.
    doubtful: Flags  # With two different readings, such as `1,234` or `01/02/2024`.

    def mended(self, rows: Flags, values: Floats) -> "Parsed":
        """A copy in which the flagged `rows` take `values`, unless those are NaN."""
        replaced = rows & ~np.isnan(values)
        return Parsed(
            values=np.where(replaced, values, self.values),
            bad=self.bad & ~replaced,
            doubtful=self.doubtful & ~replaced,
        )


@dataclass(frozen=True)
class Readings:
    """A column parsed under two conventions, with NaN where a cell is invalid under one.

    The conventions are decimal point and decimal comma, or day first and month first. A `choice`
    is 0 for the first, 1 for the second, or None if it is not known.
    """

    first: Floats
    second: Floats

    def majority(self) -> int | None:
        """The choice that most unambiguous cells need, or None if there are no such cells."""
        fits_first = ~np.isnan(self.first)
        fits_second = ~np.isnan(self.second)
        n_only_first = int((fits_first & ~fits_second).sum())
        n_only_second = int((fits_second & ~fits_first).sum())
        if n_only_first == n_only_second == 0:
            return None
        return 1 if n_only_second > n_only_first else 0

    def choose_for_column(self, choice: int | None, missing: Flags) -> Parsed:
        """Use one convention for every cell: `choice`, or else that of the majority."""
        if choice is None:
            choice = self.majority()
        values = self.second if choice == 1 else self.first
        return self._parsed(values, missing, is_settled=choice is not None)

    def choose_per_cell(self, choice: int | None, missing: Flags) -> Parsed:
        """Use whichever convention fits each cell, and `choice` where both do."""
        preferred = self.second if choice == 1 else self.first
        fallback = self.first if choice == 1 else self.second
        values = np.where(np.isnan(preferred), fallback, preferred)
        return self._parsed(values, missing, is_settled=choice is not None)

    def _parsed(self, values: Floats, missing: Flags, *, is_settled: bool) -> Parsed:
        readings_differ = np.abs(self.first - self.second) > 0  # False where either is NaN.
        doubtful = readings_differ & (not is_settled)
        bad = np.isnan(values) & ~missing
        return Parsed(np.where(doubtful, np.nan, values), bad, doubtful)


def as_text(cells: pl.Series) -> pl.Series:
    """A column of any type as strings, with NaN as null."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String)


def typed_cells(values: Sequence[object]) -> tuple[pl.Series, Floats | None]:
    """Python values as a column of text and, if any is a float, as `Block.floats`.

    A `bytes` value counts as a float: it is a JSON number, in the spelling that the file gave it.
    """
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        text = pl.Series(values, dtype=pl.String)
    elif types == {bytes}:
        text = pl.Series(values, dtype=pl.Binary).cast(pl.String)
    else:
        to_text = str if types <= {int, float, str} else cell_text
        strings = [None if value is None else to_text(value) for value in values]
        text = pl.Series(strings, dtype=pl.String)
    if not types & {float, bytes}:
        return text, None
    floats = text.cast(pl.Float64, strict=False).to_numpy()
    is_number = np.isfinite(floats)
    if not types <= {float, bytes, int}:
        is_number &= [type(value) in (float, bytes) for value in values]
    return text, np.where(is_number, floats, np.nan)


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
            sign = "-" if value.days < 0 else ""
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case list() | dict():
            return _nested_text(value)
    return str(value)


def _nested_text(value: object, depth: int = 0) -> str:
    if depth > MAX_NESTING:
        return "..."
    if isinstance(value, dict):
        pairs = [f"{key!r}: {_nested_text(item, depth + 1)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        items = [_nested_text(item, depth + 1) for item in value]
        return "[" + ", ".join(items) + "]"
    return cell_text(value) if isinstance(value, bytes) else repr(value)


def blanked(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    """Set to null the cells that `--missing` names, ignoring case and padding."""
    if not missing:
        return cells
    words = pl.Series([word.strip().lower() for word in missing])
    text = as_text(cells).str.strip_chars().str.to_lowercase()
    is_named = text.is_in(words.to_list())
    numbers = words.cast(pl.Float64, strict=False).drop_nulls().to_list()
    if numbers:  # -999 also names -999.0.
        is_named |= text.cast(pl.Float64, strict=False).is_in(numbers)
    return cells.set(is_named.fill_null(False), None)


def sample_of(cells: pl.Series, most: int = 5_000) -> pl.Series:
    """The cells that are not null, or a seeded sample of `most` of them."""
    present = cells.drop_nulls()
    return present if len(present) <= most else present.sample(most, seed=0)


def is_missing(text: pl.Series) -> Flags:
    words = text.str.strip_chars().str.to_lowercase()
    return words.is_in(MISSING_WORDS).fill_null(True).to_numpy()
