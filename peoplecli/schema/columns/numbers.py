"""Numbers and dates as fitted features."""

import dataclasses
import math
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import DateOrder
from peoplecli.forecasting.calendar import DAY
from peoplecli.messages import amount, shortened
from peoplecli.schema.columns.base import Column, NotPlainError, bin_counts, deciles
from peoplecli.tables.dates import YearPart
from peoplecli.tables.numbers import Unit
from peoplecli.tables.values import Notation

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR = 366 * DAY
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,2}|\.[0-9]{4,20})?")
_PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?Z?)?", re.ASCII)

# The sorted values of a number column are summarised by the means of equal slices.
_MAX_SLICES = 50
_MIN_ROWS_PER_SLICE = 4
# A number that rows were split by is far off past so many training ranges, and late past so many.
_FAR_OFF_TIME_SPANS = 100
_HORIZON_SPANS = 0.6


class NumberColumn(Column, frozen=True, kw_only=True, tag="number"):
    """A column of numbers.

    The fields from `date_order` to `order` are the stored form of `notation`.

    Attributes:
        edges: The edges of the histogram's bins. One more bin, the last, counts missing values.
        typical: The means of equal slices of the sorted training values, with None for missing.
        order: If it is a category with a monotone constraint, its levels. A value is an index.
        is_time: Whether it is a date or splits the rows, so that new rows may lie beyond `high`.
        horizon: A time past this is so far beyond `high` that its score gets a warning.
        truths: Whether an earlier model read `true` and `no` here, so that this one must too.
    """

    low: float
    high: float
    edges: list[float]
    typical: list[float | None] = msgspec.field(default_factory=list)
    date_order: DateOrder | None = None
    decimal_comma: bool = False
    decimal_point: bool = False
    unit: Unit | None = None
    currency: str | None = None
    order: list[str] = msgspec.field(default_factory=list)
    is_time: bool = False
    horizon: float | None = None
    truths: bool = False

    array: ClassVar[Literal["numbers"]] = "numbers"

    @classmethod
    def fit(cls, name: str, values: Floats, **fields: Any) -> Self:
        present = np.sort(values[~np.isnan(values)])
        edges = deciles(present)
        n_slices = int(np.clip(len(values) // _MIN_ROWS_PER_SLICE, 1, _MAX_SLICES))
        n_filled = max(round(n_slices * len(present) / len(values)), 1)
        means = [float((part / len(part)).sum()) for part in np.array_split(present, n_filled)]
        empty_slices = [None] * (n_slices - n_filled)
        return cls(
            name=name,
            low=float(present[0]),
            high=float(present[-1]),
            edges=edges,
            shares=(bin_counts(values, edges) / len(values)).tolist(),
            typical=[*means, *empty_slices],
            **fields,
        )

    @staticmethod
    def notation_fields(notation: Notation) -> dict[str, Any]:
        """The fields that store a notation."""
        return {**notation.stored_fields(), "order": list(notation.ranks)}

    @property
    def notation(self) -> Notation:
        """How to read this column in another table."""
        return dataclasses.replace(
            Notation.from_stored(self),
            truths=self.truths or self.is_indicator,
            ranks=tuple(self.order),
            extent=(self.low, self.high),
        )

    def succeeding(self, earlier: Any) -> Self:
        return replace(self, truths=earlier.notation.truths and not self.is_indicator)

    @property
    def is_indicator(self) -> bool:
        """Whether it looks like 0 and 1, which another file may spell as false and true."""
        return (self.low, self.high) == (0, 1) and set(self.edges) <= {0, 1}

    @staticmethod
    def format(value: float) -> str:
        return amount(value)

    def describe(self) -> str:
        if self.order:
            return shortened(" < ".join(self.order), 80)
        extent = f"{self.format(self.low)} to {self.format(self.high)}"
        return f"{extent}, {self.unit.title}" if self.unit else extent

    def encode(self, cells: pl.Series) -> Floats:
        return cells.to_numpy()

    def encode_value(self, value: object) -> float:
        if value is None or (isinstance(value, str) and not value):
            return math.nan
        if self.order:
            if not isinstance(value, str) or value not in self.order:
                raise NotPlainError
            return self.order.index(value)
        if isinstance(value, float) and not math.isinf(value):
            return value
        if type(value) is int and abs(value) < 1e300:
            return float(value)
        if isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value):
            return float(value)
        raise NotPlainError

    def histogram(self, values: Array) -> Integers:
        return bin_counts(values, self.edges)

    def is_missing(self, values: Array) -> Flags:
        return np.isnan(values)

    def is_novel(self, values: Array) -> Flags:
        outside: Flags = (values < self.low) | (values > self.high)
        return outside

    def unseen_rate(self, values: Array) -> float:
        return float(self._is_far_off(values).sum()) / max(len(values), 1)

    def _is_far_off(self, values: Array) -> Flags:
        span = self.high - self.low
        margin_above = _FAR_OFF_TIME_SPANS * span if self.is_time else span
        far: Flags = (values < self.low - span) | (values > self.high + margin_above)
        return far

    def with_horizon(self) -> Self:
        return replace(self, horizon=self.high + _HORIZON_SPANS * (self.high - self.low))

    def drift_bins(self, counts: Floats) -> tuple[Floats, Floats]:
        if not self.is_time:
            return counts, np.array(self.shares)
        # Time moves on by itself, so only the share that is missing can drift.
        present_and_missing = np.array([counts[:-1].sum(), counts[-1]])
        return present_and_missing, np.array([1 - self.missing, self.missing])

    def background(self, quantiles: Floats) -> Floats:
        if self.typical:
            return np.array(self.typical, float).take((quantiles * len(self.typical)).astype(int))
        # An export of format 1 has only the bins.
        cumulative = np.cumsum([0, *self.shares[:-1]])
        return np.interp(quantiles, cumulative, [self.low, *self.edges, self.high], right=np.nan)

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Floats:
        special = [np.nan, 0.0, 1e300, -1e300, np.inf, -np.inf, self.low, self.high, *self.edges]
        fractions = random.uniform(-0.2, 1.2, n_rows)
        with np.errstate(over="ignore", invalid="ignore"):
            ordinary = (1 - fractions) * self.low + fractions * self.high
        values = np.where(random.random(n_rows) < 0.4, random.choice(special, n_rows), ordinary)
        values[:4] = np.nan, np.nan, 1e300, -1e300
        return values


class DateColumn(NumberColumn, frozen=True, kw_only=True, tag="date"):
    """A column of dates or times, as seconds since 1970.

    The fields are the stored form of `notation`. Before format 4, times were not read `as_written`
    but in UTC. Dates `by_month` were all at least 28 days apart.
    """

    is_time: bool = True
    as_written: bool = False
    year_part: YearPart | None = None
    offsets: list[int] = msgspec.field(default_factory=list)
    by_month: bool = False

    @classmethod
    def fit(cls, name: str, values: Floats, **fields: Any) -> Self:
        days = np.unique(values[~np.isnan(values)] // DAY)
        return super().fit(name, values, by_month=bool((np.diff(days) >= 28).all()), **fields)

    @staticmethod
    def notation_fields(notation: Notation) -> dict[str, Any]:
        return {
            "date_order": notation.date_order,
            "year_part": notation.year_part,
            "offsets": list(notation.offsets),
            "as_written": not notation.in_utc,
        }

    @property
    def notation(self) -> Notation:
        return Notation(
            is_date=True,
            date_order=self.date_order,
            year_part=self.year_part,
            offsets=tuple(self.offsets),
            by_day=not self.by_month,
            in_utc=not self.as_written,
            extent=(self.low, self.high),
        )

    def succeeding(self, earlier: Any) -> Self:
        return replace(self, by_month=self.by_month or earlier.by_month)

    def describe(self) -> str:
        return super().describe() + (f", by {self.year_part}" if self.year_part else "")

    @staticmethod
    def format(value: float) -> str:
        try:
            return (_EPOCH + timedelta(seconds=value)).date().isoformat()
        except OverflowError:
            return amount(value)

    def _is_far_off(self, values: Array) -> Flags:
        # January 1970 is where a zero lands, or a count since 1970 that was read in the wrong unit.
        at_epoch = (values >= -DAY) & (values < 31 * DAY)
        earliest = self.low - max(self.high - self.low, 10 * _YEAR)
        far: Flags = at_epoch | (values < earliest) | (values > self.high + 50 * _YEAR)
        return far

    def with_horizon(self) -> Self:
        return replace(self, horizon=self.high + min(self.high - self.low, 2 * _YEAR))

    def encode_value(self, value: object) -> float:
        if value is None or (isinstance(value, str) and not value):
            return math.nan
        if isinstance(value, str) and _PLAIN_DATE.fullmatch(value):
            try:
                value = datetime.fromisoformat(value)
            except ValueError:
                raise NotPlainError from None
        elif type(value) is date:
            value = datetime(value.year, value.month, value.day)
        if type(value) is not datetime:
            raise NotPlainError
        if self.as_written or not value.tzinfo:
            value = value.replace(tzinfo=UTC)
        return value.timestamp()
