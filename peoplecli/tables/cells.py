"""What reading numbers and reading dates share: missing values, and spellings with two meanings."""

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


@dataclass(frozen=True)
class Parsed:
    """A column as float64. Missing, bad and doubtful cells are NaN."""

    values: Floats
    bad: Flags
    doubtful: Flags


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


def as_text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    return cells.cast(pl.String)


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


def is_missing(text: pl.Series) -> Flags:
    words = text.str.strip_chars().str.to_lowercase()
    return words.is_in(MISSING_WORDS).fill_null(True).to_numpy()
