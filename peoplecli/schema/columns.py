"""Fitted features: how each kind is fitted, encoded and compared with its training values."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import asdict, replace

from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.config import DateOrder, Declared
from peoplecli.forecasting.calendar import DAY
from peoplecli.messages import amount, counted, shortened
from peoplecli.tables.categories import (
    FIRST_LEVEL,
    MISSING,
    RARE,
    UNSEEN,
    Lookup,
    are_truth_values,
    category_key,
    grouped_spellings,
    in_order,
)
from peoplecli.tables.cells import as_text, blanked
from peoplecli.tables.dates import YearPart
from peoplecli.tables.numbers import Unit
from peoplecli.tables.values import Notation

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR = 366 * DAY
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,2}|\.[0-9]{4,20})?")
_PLAIN_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?Z?)?", re.ASCII)

_DRIFT_BINS = 10
# The sorted values of a number column are summarised by the means of equal slices.
_MAX_SLICES = 50
_MIN_ROWS_PER_SLICE = 4
# A number that rows were split by is far off past so many training ranges, and late past so many.
_FAR_OFF_TIME_SPANS = 100
_HORIZON_SPANS = 0.6

_MAX_LEVELS = 10_000
# A level needs two rows in a column with up to this many, and else three.
_FEW_LEVELS = 32


class NotPlainError(Exception):
    """A record's value that `encode_value` cannot read, so that the table reader must."""


class Column(msgspec.Struct, frozen=True, kw_only=True, dict=True, tag_field="kind"):
    """A fitted feature.

    `shares` is the training rows' distribution over the bins of `histogram`. `usually_strange` is
    the `unseen_rate` of the training or the held-out rows, whichever is larger.
    """

    name: str
    shares: list[float]
    aliases: list[str] = []
    usually_strange: float = 0.0

    # The array of `Rows` that holds it. The export takes numbers as float64, the rest as strings.
    array: ClassVar[Literal["numbers", "codes", "texts"]]

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def missing(self) -> float:
        """The share of the training rows that had no value."""
        return self.shares[-1]

    def describe(self) -> str:
        raise NotImplementedError

    def succeeding(self, earlier: Any) -> Self:
        """This column, taking every value that the `earlier` one of its kind took."""
        return self

    def encode(self, cells: pl.Series) -> Array:
        """The column as `Rows` holds it. Numbers and dates must already be floats."""
        raise NotImplementedError

    def encode_value(self, value: object) -> Any:
        """Encode one value of a record, where None is missing. May raise `NotPlainError`."""
        raise NotImplementedError

    def histogram(self, values: Array) -> Integers:
        raise NotImplementedError

    def is_missing(self, values: Array) -> Flags:
        raise NotImplementedError

    def is_novel(self, values: Array) -> Flags:
        """Which values are unseen categories, or numbers outside the training range."""
        return np.zeros(len(values), dtype=bool)

    def unseen_rate(self, values: Array) -> float:
        """The share of these values that are unseen, or far outside the training range."""
        return float(self.is_novel(values).sum()) / max(len(values), 1)

    def expected_unseen_rate(self, training_rows: int) -> float:
        """The `unseen_rate` of new rows that are like the training rows."""
        return self.usually_strange

    def drift_bins(self, counts: Floats) -> tuple[Floats, Floats]:
        """A histogram of new rows and the training shares, in the bins that drift is judged on."""
        return counts, np.array(self.shares)

    def background(self, quantiles: Floats) -> Array:
        """Synthetic values at these quantiles of the training distribution."""
        raise NotImplementedError

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Array:
        """Raw inputs for parity. The first two are missing, and others are extreme or unseen."""
        raise NotImplementedError


def deciles(values: Floats) -> list[float]:
    cuts = np.quantile(values, np.arange(1, _DRIFT_BINS) / _DRIFT_BINS, method="lower")
    return list(map(float, np.unique(cuts)))


def bin_counts(values: Floats, edges: list[float]) -> Integers:
    """How many values fall between the edges, and last, how many are missing."""
    bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    return np.bincount(bins, minlength=len(edges) + 2)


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


class CategoryColumn(Column, frozen=True, kw_only=True, tag="category"):
    """A column of categories.

    Attributes:
        pooled: How many values were too rare to learn from, and share one code.
        rare: Those of the pooled values that would otherwise be read as a level or as missing.
        spellings: The level that each other spelling in the training table stands for.
        blanks: The spellings of a missing value in the training table.
        is_series: Whether its values name series, in which case none is pooled.
    """

    levels: list[str]
    pooled: int = 0
    rare: list[str] = msgspec.field(default_factory=list)
    spellings: dict[str, str] = msgspec.field(default_factory=dict)
    blanks: list[str] = msgspec.field(default_factory=list)
    is_series: bool = False

    array: ClassVar[Literal["codes"]] = "codes"

    @staticmethod
    def fit(
        name: str,
        values: pl.Series,
        declared: Declared | None,
        *,
        is_series: bool = False,
        apart: Collection[str] = (),
    ) -> "CategoryColumn":
        if declared and declared.levels:
            levels = list(declared.levels)
            spellings = dict(declared.spellings)
            rare = []
        else:
            groups = grouped_spellings(values, apart)
            min_rows = _min_rows_per_level(len(groups))
            common = [group for group in groups[:_MAX_LEVELS] if sum(group.values()) >= min_rows]
            if is_series:
                common = groups
            levels = in_order(next(iter(group)) for group in common)
            spellings = {other: first for first, *others in common for other in others}
            rare = sorted(spelling for group in groups[len(common) :] for spelling in group)
        column_type = BooleanColumn if are_truth_values([*levels, *rare]) else CategoryColumn
        column = column_type(
            name=name,
            levels=levels,
            shares=[],
            pooled=len(rare),
            rare=rare,
            spellings=spellings,
            is_series=is_series,
            aliases=list(declared.aliases) if declared else [],
        )
        counts = np.bincount(column.encode(values), minlength=FIRST_LEVEL + len(levels))
        return replace(column, shares=(counts / len(values)).tolist()).without_pooled_names()

    def without_pooled_names(self) -> Self:
        """Forget the names of the pooled values. They become unseen, which scores the same."""
        if not self.rare:
            return self
        lookup = replace(self, rare=[]).lookup
        needed = [text for text in self.rare if lookup.code(text) != UNSEEN]
        # Among numbered levels, `NA` is missing unless some known value is a word. Keep one.
        if lookup.code("NA") != self.lookup.code("NA") and "NA" not in needed:
            needed.append("NA")
        return replace(self, rare=needed)

    def with_spellings(self, cells: Iterable[str], missing: Sequence[str]) -> Self:
        """Record these exact spellings, with padding, as the exported graph matches exactly."""
        texts = pl.Series(sorted(set(cells) - self.codes().keys()), dtype=pl.String)
        codes = self.encode(blanked(texts, missing)).tolist()
        spellings = dict(self.spellings)
        blanks = set(self.blanks)
        for text, code in zip(texts, codes, strict=True):
            if code >= FIRST_LEVEL:
                spellings[text] = self.levels[code - FIRST_LEVEL]
            elif code == MISSING:
                blanks.add(text)
        return replace(self, spellings=spellings, blanks=sorted(blanks - {""}))

    def respelt(self, cells: pl.Series) -> pl.Series:
        """Another table's cells, with the level that each stands for, such as 02100 for 2100."""
        text = as_text(cells)
        levels: dict[str, str | None] = {}
        for cell in text.drop_nulls().unique():
            code = self.lookup.code(cell)
            if code == MISSING and cell.strip():
                levels[cell] = None
            elif code >= FIRST_LEVEL:
                level = self.levels[code - FIRST_LEVEL]
                if category_key(level) != category_key(cell):
                    levels[cell] = level
        return text.replace(levels) if levels else text

    def succeeding(self, earlier: Any) -> "CategoryColumn":
        spellings = dict(self.spellings)
        # Two levels may be truth values, which have many spellings that a third level would lose.
        known = earlier.graph_codes if len(earlier.levels) <= 2 else earlier.codes()
        for text, earlier_code in known.items():
            if earlier_code < FIRST_LEVEL or self.lookup.code(text) != UNSEEN:
                continue
            code = self.lookup.code(earlier.levels[earlier_code - FIRST_LEVEL])
            if code >= FIRST_LEVEL:
                spellings[text] = self.levels[code - FIRST_LEVEL]
        column: CategoryColumn = type(earlier)(**asdict(replace(self, spellings=spellings)))
        return column.with_spellings([*earlier.codes(), *earlier.blanks], earlier.blanks)

    @property
    def missing(self) -> float:
        return self.shares[MISSING]

    @property
    def pooled_share(self) -> float:
        return self.shares[RARE]

    def codes(self) -> dict[str, int]:
        """Every known spelling, with its code."""
        codes = {level: code for code, level in enumerate(self.levels, FIRST_LEVEL)}
        others = {text: codes[level] for text, level in self.spellings.items()}
        return dict.fromkeys(self.rare, RARE) | others | codes

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.codes())

    @cached_property
    def graph_codes(self) -> dict[str, int]:
        """The exported graph's lookup table. It lists each case, as ONNX folds case by locale."""
        known = {text: code for text, code in self.codes().items() if code >= FIRST_LEVEL}
        others = {"true", "false", "1", "0"} | {category_key(text) for text in known}
        others |= {f"{text}.0" for text in others} | {f" {level}" for level in self.levels}
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        folded = filter(self.lookup.is_folded, known)
        cased = {case(text): known[text] for text in folded for case in cases}
        variants = sorted({case(text) for text in others | known.keys() for case in cases})
        variant_codes = {text: self.lookup.code(text) for text in variants}
        matched = {text: code for text, code in variant_codes.items() if code >= FIRST_LEVEL}
        return cased | matched | dict.fromkeys(["", *self.blanks], MISSING) | known

    def describe(self) -> str:
        levels = zip(self.levels, self.shares[FIRST_LEVEL:], strict=True)
        commonest = sorted(levels, key=lambda level: -level[1])[:3]
        parts = [f"{shortened(level, 24)} {share:.0%}" for level, share in commonest]
        if len(self.levels) > len(commonest):
            parts.append(f"{len(self.levels) - len(commonest):,} more")
        if self.pooled:
            parts.append(f"{self.pooled:,} too rare to learn")
        others = {text.strip() for text in self.spellings} - set(self.levels)
        if others and not self.aliases:
            parts.append(f"{counted(len(others), 'other spelling')} read as these")
        return ", ".join(parts)

    def encode(self, cells: pl.Series) -> Integers:
        return self.lookup(cells)

    def decode(self, codes: Integers) -> pl.Series:
        """The level that each code stands for. A missing, rare or unseen value is null."""
        return pl.Series([None] * FIRST_LEVEL + self.levels, dtype=pl.String)[codes.clip(0)]

    @cached_property
    def _exact_codes(self) -> dict[object, int]:
        return {None: MISSING, **self.codes()}  # type: ignore[dict-item]

    def encode_value(self, value: object) -> int:
        if value is not None and not isinstance(value, str | int):
            raise NotPlainError
        if value in self._exact_codes:
            return self._exact_codes[value]
        return self.lookup.code(str(value))

    def histogram(self, values: Array) -> Integers:
        """The count of each code. Unseen values count as rare."""
        counts = np.bincount(values - UNSEEN, minlength=len(self.shares) + 1)
        counts[RARE - UNSEEN] += counts[0]
        return counts[1:]

    def is_missing(self, values: Array) -> Flags:
        missing: Flags = values == MISSING
        return missing

    def is_novel(self, values: Array) -> Flags:
        unseen: Flags = values == UNSEEN
        return unseen

    def expected_unseen_rate(self, training_rows: int) -> float:
        """A leave-one-out estimate: the share of rows in levels that one row fewer would pool."""
        min_rows = 1 if self.is_series else _min_rows_per_level(len(self.levels) + self.pooled)
        shares = np.array(self.shares[FIRST_LEVEL:])
        borderline_share = float(shares[shares * training_rows < min_rows + 0.5].sum())
        return max(self.usually_strange, self.pooled_share + borderline_share)

    def drift_bins(self, counts: Floats) -> tuple[Floats, Floats]:
        """The ten commonest codes, and the rest together with the rare and the unseen."""
        expected = np.array(self.shares)
        kept = [code for code in np.argsort(-expected)[:_DRIFT_BINS] if code != RARE]
        return (
            np.append(counts[kept], counts.sum() - counts[kept].sum()),
            np.append(expected[kept], max(1 - expected[kept].sum(), 0)),
        )

    def background(self, quantiles: Floats) -> Integers:
        return np.searchsorted(np.cumsum(self.shares), quantiles)

    def edge_cells(self, random: np.random.Generator, n_rows: int) -> Array:
        unseen = "a value that no training row held"
        # Skip spellings on which the graph and the reader differ, as with a Turkish dotless i.
        known = [
            text
            for text, code in self.graph_codes.items()
            if code in (MISSING, self.lookup.code(text))
        ]
        others = random.permutation(np.array(known, dtype=object))
        cells = np.resize(np.array([*self.levels, unseen, *others], dtype=object), n_rows - 4)
        return np.append(
            np.array(["", "", unseen, unseen], dtype=object), random.permutation(cells)
        )


class BooleanColumn(CategoryColumn, frozen=True, kw_only=True, tag="boolean"):
    """Yes and no, in any of their usual spellings."""


def _min_rows_per_level(n_levels: int) -> int:
    return 2 if n_levels <= _FEW_LEVELS else 3
