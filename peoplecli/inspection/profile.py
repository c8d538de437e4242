"""A table as the checks see it, with each column's values counted once for all the checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.columns import CategoryColumn, DateColumn, NumberColumn
from peoplecli.schema.schema import Feature
from peoplecli.tables.categories import category_key, grouped_spellings
from peoplecli.tables.cells import as_text
from peoplecli.tasks import Target


@dataclass(frozen=True)
class Numbers:
    """A number or date column, with NaN for missing."""

    name: str
    values: Floats
    is_date: bool = False

    @cached_property
    def tally(self) -> tuple[Floats, Integers]:
        """The distinct values in rising order, and how many rows hold each."""
        return np.unique(self.values[self.present], return_counts=True)

    @property
    def present(self) -> Flags:
        return np.isfinite(self.values)

    def without(self, values: Floats | list[float]) -> "Numbers":
        """The column with these values missing."""
        if not len(values):
            return self
        is_removed = np.isin(self.values, values)
        return replace(self, values=np.where(is_removed, np.nan, self.values))

    def cell(self, row: int) -> str:
        return "empty" if np.isnan(self.values[row]) else self.spell(self.values[row])

    def spell(self, value: float) -> str:
        """A value as one would search a file for it: every digit, and no separators."""
        return DateColumn.format(value) if self.is_date else f"{value:z.15g}"


@dataclass(frozen=True)
class Categories:
    """A category column. Its `values` index the `levels`, and are -1 for missing."""

    name: str
    values: Integers
    levels: list[str]

    @classmethod
    def of(cls, name: str, cells: pl.Series) -> "Categories":
        """Spellings that training reads as one, such as `Male` and `male`, are one level."""
        levels = [next(iter(group)) for group in grouped_spellings(cells)]
        code_of_key = {category_key(level): code for code, level in enumerate(levels)}
        spellings = as_text(cells.drop_nulls().unique())
        spelling_codes = [code_of_key.get(category_key(spelling), -1) for spelling in spellings]
        codes = np.array([*spelling_codes, -1])  # The last is for a null cell.
        positions = as_text(cells).cast(pl.Enum(spellings)).to_physical().cast(pl.Int64)
        return cls(name, codes[positions.fill_null(-1).to_numpy()], levels)

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.values + 1, minlength=len(self.levels) + 1)[1:]

    @property
    def present(self) -> Flags:
        return self.values >= 0

    def cell(self, row: int) -> str:
        return "empty" if self.values[row] < 0 else self.levels[self.values[row]]


@dataclass(frozen=True)
class Profile:
    """The columns of a table that a model would learn from, and its target if it has one.

    `others` are the columns that only tell rows apart: text, identifiers and the like. `place`
    gives a row's place in the user's file, such as "line 12".
    """

    n_rows: int
    features: list[Numbers | Categories]
    others: list[RawColumn]
    target: Numbers | Categories | None
    place: Callable[[int], str]

    @classmethod
    def of(
        cls,
        columns: list[RawColumn],
        fitted: Iterable[Feature],
        target: Numbers | Categories | None,
        n_rows: int,
        place: Callable[[int], str],
    ) -> "Profile":
        fitted_by_name = {column.name: column for column in fitted}
        features: list[Numbers | Categories] = []
        others = []
        for column in columns:
            feature = fitted_by_name.get(column.name)
            if isinstance(feature, NumberColumn):
                values = column.values.to_numpy()
                features.append(Numbers(column.name, values, isinstance(feature, DateColumn)))
            elif isinstance(feature, CategoryColumn):
                features.append(Categories.of(column.name, column.values))
            else:
                others.append(column)
        return cls(n_rows, features, others, target, place)

    @property
    def columns(self) -> list[Numbers | Categories]:
        """The features and the target."""
        return self.features if self.target is None else [*self.features, self.target]

    @property
    def numbers(self) -> list[Numbers]:
        return [column for column in self.columns if isinstance(column, Numbers)]


def target_column(target: Target, values: Array) -> Numbers | Categories:
    if target.classes:
        return Categories(target.name, values, target.classes)
    return Numbers(target.name, values)


def sample_rows(n_rows: int, most: int) -> Integers:
    """Up to `most` rows in a fixed random order, so that a sorted file misleads no check."""
    return np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False)
