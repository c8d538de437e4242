"""The key of a series: which spellings name one series, and the integer that stands for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from peoplecli.arrays import Integers
from peoplecli.errors import DataError
from peoplecli.forecasting.calendar import Frequency
from peoplecli.messages import option
from peoplecli.schema.cells import RawColumn
from peoplecli.schema.columns import CategoryColumn
from peoplecli.schema.rows import Rows
from peoplecli.tables.categories import FIRST_LEVEL, UNSEEN, category_key
from peoplecli.tables.cells import as_text
from peoplecli.tables.equal_rows import first_rows, row_codes

# A spelling is a series of its own if it meets a commoner spelling in one of every so many of its
# periods, and in at least this many periods.
_PERIODS_PER_COLLISION = 10
_MIN_COLLISIONS = 2
# Where periods have this many rows on average, collisions are normal. A spelling with fewer than
# 1 / `_RARE_SPELLING_RATIO` of the commonest one's rows is then taken for a typing slip.
_MANY_ROWS_PER_PERIOD = 1.2
_RARE_SPELLING_RATIO = 4


@dataclass(frozen=True)
class KeyFormat:
    """Numbers each series by reading the codes of its key columns as the digits of one integer.

    Models store these integers, so the scheme is part of the file format. With many wide columns
    they wrap round, and then still tell series apart, but cannot be decoded.

    Attributes:
        places: Each key column's row in `Rows.codes`, most significant first.
        bases: The number of codes that each can take.
    """

    places: tuple[int, ...]
    bases: tuple[int, ...]

    @classmethod
    def of(cls, key_columns: Sequence[str], categories: Sequence[CategoryColumn]) -> Self:
        names = [column.name for column in categories]
        places = tuple(names.index(name) for name in key_columns)
        bases = tuple(len(categories[place].levels) + FIRST_LEVEL - UNSEEN for place in places)
        return cls(places, bases)

    def encode(self, rows: Rows) -> Integers:
        """Each row's key. With no key column, it is 0."""
        keys = np.zeros(len(rows), dtype=np.int64)
        for place, base in zip(self.places, self.bases, strict=True):
            keys = keys * base + (rows.codes[place] - UNSEEN)
        return keys

    def distinct(self, rows: Rows) -> tuple[list[int], list[list[int]]]:
        """The rows' sorted keys and, if keys wrap round, each column's codes for them."""
        keys, firsts = np.unique(self.encode(rows), return_index=True)
        if math.prod(self.bases) < 2**63:
            return keys.tolist(), []
        codes = rows.codes[list(self.places)]
        if len(first_rows(map(pl.Series, codes))) > len(keys):
            raise DataError(
                f"The {option('series')} columns have too many values to tell the series apart.",
                hint="Give only those that are needed to name a series.",
            )
        return keys.tolist(), codes[:, firsts].tolist()

    def decode(self, keys: Integers) -> list[Integers]:
        """The codes of each key column."""
        codes = []
        for base in reversed(self.bases):
            keys, digits = np.divmod(keys, base)
            codes.append(digits + UNSEEN)
        return codes[::-1]


def with_series_apart(columns: list[RawColumn]) -> list[RawColumn]:
    """The columns, with the spellings marked that name separate series.

    `North` and `north` are usually one series. Keys that differ only in case, such as `aB1` and
    `Ab1`, stay apart if they have rows in the same periods.
    """
    spellings = {
        column.name: as_text(column.values).fill_null("").str.strip_chars()
        for column in columns
        if "series" in column.roles
    }
    folded = {name: _fold_case(cells) for name, cells in spellings.items()}
    ambiguous = [name for name in folded if folded[name].n_unique() < spellings[name].n_unique()]
    time = time_column(columns)
    if not ambiguous or time is None or time.present().is_empty():
        return columns

    times = time.values.to_numpy()
    is_dated = np.isfinite(times)
    times = times[is_dated]
    spelt_series = row_codes(spellings.values())[is_dated]
    folded_series = row_codes(folded.values())[is_dated]
    frequency = Frequency.of(times, spelt_series, is_date=time.kind == "date")
    rows = pl.DataFrame({"series": folded_series, "period": frequency.index(times)})
    apart = {}
    for name in ambiguous:
        spelt_rows = rows.with_columns(
            spelling=spellings[name].filter(is_dated), key=folded[name].filter(is_dated)
        )
        apart[name] = _colliding_spellings(spelt_rows)
    return [
        replace(column, apart=apart[column.name]) if column.name in apart else column
        for column in columns
    ]


def series_codes(columns: Sequence[RawColumn]) -> Integers:
    """Each row's series, numbered from 0. Spellings of one key are one series unless `apart`."""
    keys = []
    for column in columns:
        if "series" in column.roles:
            spellings = as_text(column.values).fill_null("")
            distinct = spellings.unique()
            names = [
                f"\0{cell.strip()}" if cell.strip() in column.apart else category_key(cell)
                for cell in distinct
            ]
            keys.append(spellings.replace_strict(distinct, pl.Series(names).rank("dense")))
    return row_codes(keys) if keys else np.zeros(len(columns[0].values), dtype=np.int64)


def time_column(columns: Sequence[RawColumn]) -> RawColumn | None:
    """The `--split-time` column, if it holds dates or numbers."""
    for column in columns:
        if column.is_time and column.kind in ("date", "number"):
            return column
    return None


def _colliding_spellings(rows: pl.DataFrame) -> frozenset[str]:
    """The spellings that often have a row in the same series and period as a commoner one."""
    sizes = (
        rows.group_by("key", "spelling")
        .len("size")
        .sort("size", "spelling", descending=[True, False])
        .with_row_index("rank")
        .with_columns(largest=pl.max("size").over("key"))
    )
    cells = (
        rows.group_by("series", "period", "spelling")
        .len()
        .join(sizes, on="spelling")
        .with_columns(
            collisions=pl.col("rank") > pl.min("rank").over("series", "period"),
            rows_per_period=pl.mean("len").over("key"),
        )
    )
    by_spelling = cells.group_by("spelling").agg(
        pl.sum("collisions"), pl.first("size", "largest", "rows_per_period"), periods=pl.len()
    )
    min_collisions = (pl.col("periods") / _PERIODS_PER_COLLISION).clip(_MIN_COLLISIONS)
    collides_often = pl.col("collisions") >= min_collisions
    has_single_rows = pl.col("rows_per_period") < _MANY_ROWS_PER_PERIOD
    is_common = _RARE_SPELLING_RATIO * pl.col("size") >= pl.col("largest")
    return frozenset(by_spelling.filter(collides_often, has_single_rows | is_common)["spelling"])


def _fold_case(cells: pl.Series) -> pl.Series:
    distinct = cells.unique()
    return cells.replace_strict(distinct, [category_key(cell) for cell in distinct])
