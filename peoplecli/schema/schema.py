"""The schema: the one description of a model's columns, stored with the model and its export."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from peoplecli import limits
from peoplecli.arrays import Array, Flags, Floats, Integers
from peoplecli.errors import DataError
from peoplecli.events import ColumnSummary
from peoplecli.forecasting.calendar import Frequency
from peoplecli.messages import option, quoted
from peoplecli.schema.columns import BooleanColumn, CategoryColumn, DateColumn, NumberColumn
from peoplecli.schema.dataset import Dataset
from peoplecli.schema.kinds import RawColumn, is_identifier
from peoplecli.schema.notation import holds_unread_dates
from peoplecli.schema.roles import DIRECTIONS, GROUP, IGNORED, WEIGHT
from peoplecli.schema.rows import Examples, Rows
from peoplecli.schema.series import series_frequency
from peoplecli.schema.text import TextColumn, are_lists_of_numbers, is_text
from peoplecli.tables.categories import FIRST_LEVEL, UNSEEN
from peoplecli.tables.cells import as_text
from peoplecli.tables.numbers import Unit
from peoplecli.tasks import Regression, Target

Feature = NumberColumn | DateColumn | CategoryColumn | BooleanColumn | TextColumn
IDENTIFIER = "identifier"
_JUDGED_ROWS = 2_000


class LeftOut(msgspec.Struct, frozen=True):
    """A column that is no feature. A weight is read again, so it keeps its `mark` and `unit`."""

    name: str
    reason: str
    missing: float | None
    mark: str | None = None
    unit: Unit | None = None

    @property
    def detail(self) -> str:
        return option("ignore") if self.reason == IGNORED else self.reason


class Schema(msgspec.Struct, frozen=True, dict=True):
    """A model's features and target, and the roles that some features have.

    `missing` holds the words that `--missing` named in training; they hold for every file. `time`
    is the `--split-time` column, if that is a number or date feature. `known_series` has the
    `series_keys` that training met, where several columns make them. A model of series has a
    `frequency`, except in format 3, and one series needs no key.
    """

    features: list[Feature]
    target: Target
    left_out: list[LeftOut] = []
    missing: list[str] = []
    exposure: str | None = None
    series: list[str] = []
    time: str | None = None
    increasing: list[str] = []
    decreasing: list[str] = []
    known_series: list[int] = []
    frequency: Frequency | None = None

    @classmethod
    def fit(cls, dataset: Dataset, rows: Integers) -> Self:
        """Chooses the columns, and takes their levels and spread, from these `rows` alone.

        The other rows only show how many unseen values are usual, which no score depends on.
        """
        frequency = series_frequency(dataset)
        columns = [
            dataclasses.replace(column, forced=True) if frequency and column.is_time else column
            for column in dataset.columns
        ]
        fitted = [fit_column(column, rows, dataset.missing) for column in columns]
        roles = _roles(dataset.columns, fitted)
        held_out = np.flatnonzero(np.bincount(rows, minlength=len(dataset)) == 0)
        samples = [own[:: len(own) // _JUDGED_ROWS + 1] for own in (rows, held_out)]
        features = [
            _with_usual_strangeness(column, raw.values, *samples)
            for column, raw in zip(fitted, dataset.columns, strict=True)
            if not isinstance(column, LeftOut)
        ]
        left_out = [column for column in fitted if isinstance(column, LeftOut)]
        if not features:
            reasons = "; ".join(f"{quoted(each.name)}: {each.detail}" for each in left_out[:5])
            raise DataError(
                f"No column is left to learn from ({reasons or 'the target is the only one'}).",
                hint="Add columns that describe the rows.",
            )
        weights = None if dataset.weights is None else dataset.weights[rows]
        if weights is not None and not weights.any():
            raise DataError(
                "Every training row has a weight of 0.", hint="Give more rows a weight."
            )
        target, exposures = dataset.target, dataset.exposures
        if isinstance(target, Regression) and exposures is not None:
            target = target.fit(dataset.targets[rows], weights, exposures[rows])
        else:
            target = target.fit(dataset.targets[rows], weights)
        schema = cls(features, target, left_out, list(dataset.missing), **roles)
        schema = replace(schema, frequency=frequency if schema.time else None)
        if len(schema.series) < 2:
            return schema
        keys = schema.series_keys(schema.examples(dataset, rows).rows)
        assert keys is not None
        return replace(schema, known_series=np.unique(keys).tolist())

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        """Number and date columns."""
        return [column for column in self.features if isinstance(column, NumberColumn)]

    @cached_property
    def categories(self) -> list[CategoryColumn]:
        return [column for column in self.features if isinstance(column, CategoryColumn)]

    @cached_property
    def texts(self) -> list[TextColumn]:
        return [column for column in self.features if isinstance(column, TextColumn)]

    @cached_property
    def in_row_order(self) -> list[Feature]:
        """The features as `Rows` holds them."""
        return [*self.numbers, *self.categories, *self.texts]

    @property
    def weight(self) -> str | None:
        return next((each.name for each in self.left_out if each.reason == WEIGHT), None)

    @property
    def group(self) -> str | None:
        return next((each.name for each in self.left_out if each.reason == GROUP), None)

    def place(self, name: str) -> int:
        """A feature's place in its own array of `Rows`."""
        arrays = (self.numbers, self.categories, self.texts)
        return next(at for own in arrays for at, column in enumerate(own) if column.name == name)

    def exposures(self, rows: Rows) -> Floats | None:
        return None if self.exposure is None else rows.numbers[self.place(self.exposure)]

    def times(self, rows: Rows) -> Floats | None:
        return None if self.time is None else rows.numbers[self.place(self.time)]

    @property
    def is_series(self) -> bool:
        return bool(self.series or self.frequency)

    @property
    def key_digits(self) -> list[tuple[int, int]]:
        """The digits of `series_keys`: each one's place in `Rows.codes`, and its base."""
        places = map(self.place, self.series)
        return [(at, len(self.categories[at].levels) + FIRST_LEVEL - UNSEEN) for at in places]

    def series_keys(self, rows: Rows) -> Integers | None:
        """One integer for each series: the codes of its columns, as the digits of a number."""
        if not self.is_series:
            return None
        keys = np.zeros(len(rows), dtype=np.int64)
        for at, base in self.key_digits:
            keys = keys * base + (rows.codes[at] - UNSEEN)
        return keys

    def are_new_pairings(self, rows: Rows) -> Flags:
        """Which rows are of a new series, though training met each part of its key."""
        if not self.known_series or (keys := self.series_keys(rows)) is None:
            return np.zeros(len(rows), dtype=bool)
        known = self._known_series
        is_new: Flags = known.take(np.searchsorted(known, keys), mode="clip") != keys
        for at in map(self.place, self.series):
            is_new &= rows.codes[at] != UNSEEN
        return is_new

    @cached_property
    def _known_series(self) -> Integers:
        return np.array(self.known_series, dtype=np.int64)

    @cached_property
    def ranges(self) -> Floats:
        """`[2, numbers, 1]`: the lowest and the highest training value of each."""
        return np.array([(c.low, c.high) for c in self.numbers]).reshape(-1, 2).T[:, :, None]

    def rows(self, columns: Sequence[Any], n_rows: int) -> Rows:
        """Stacks encoded columns that are `in_row_order`."""
        first, second = len(self.numbers), len(self.numbers) + len(self.categories)
        return Rows.of(columns[:first], columns[first:second], columns[second:], n_rows)

    def examples(self, dataset: Dataset, rows: Integers) -> Examples:
        values = {column.name: column.values for column in dataset.columns}
        encoded: list[Array] = [c.encode(values[c.name].gather(rows)) for c in self.in_row_order]
        weights = None if dataset.weights is None else dataset.weights[rows]
        groups = None if dataset.groups is None else dataset.groups[rows]
        return Examples(self.rows(encoded, len(rows)), dataset.targets[rows], weights, groups)

    def background(self, n_rows: int) -> Rows:
        """Made-up rows with each column's training distribution, and no link between columns."""
        random, points = np.random.default_rng(0), (np.arange(n_rows) + 0.5) / n_rows
        columns = [random.permutation(column.background(points)) for column in self.in_row_order]
        return self.rows(columns, n_rows)

    def describe(self) -> list[ColumnSummary]:
        units = {column.name: column.unit.name for column in self.numbers if column.unit}
        used = [
            ColumnSummary(c.name, c.kind, c.missing, c.describe(), unit=units.get(c.name))
            for c in self.features
        ]
        return used + [
            ColumnSummary(
                c.name, "left out", c.missing, c.detail, c.reason in (IGNORED, WEIGHT, GROUP)
            )
            for c in self.left_out
        ]


def _roles(columns: Sequence[RawColumn], fitted: Sequence[Feature | LeftOut]) -> dict[str, Any]:
    """The fields of a schema that name features. A role that needs a feature must get one."""
    pairs = list(zip(columns, fitted, strict=True))
    has_series = any("series" in column.roles for column in columns)
    for column, found in pairs:
        needy = column.roles & {"exposure", "series", *DIRECTIONS}
        for role in ["series"] if has_series and column.is_time else sorted(needy):
            needs = f"{option(role)} needs {quoted(column.name)}"
            if isinstance(found, LeftOut):
                raise DataError(f"{needs} as a feature, and it is left out ({found.reason}).")
            if role in DIRECTIONS and found.kind != "number":
                hint = (
                    "To give its values an order, number them as in `1. low` and `2. high`, or "
                    "pass a frame in which it is an ordered Categorical or an Enum."
                )
                raise DataError(
                    f"{needs} to be a number or to have an order, and it is a {found.kind} column.",
                    hint=hint if found.kind == "category" else "",
                )

    def named(role: str, kind: type = NumberColumn) -> list[str]:
        return [c.name for c, found in pairs if role in c.roles and isinstance(found, kind)]

    return {
        "exposure": next(iter(named("exposure")), None),
        "time": next(iter(named("split_time")), None),
        "series": named("series", CategoryColumn),
        **{role: named(role) for role in DIRECTIONS},
    }


def fit_column(whole: RawColumn, rows: Integers, missing: Sequence[str]) -> Feature | LeftOut:
    column = whole.take(rows)
    fitted = column.unusable or _fit_or_reason(column)
    if isinstance(fitted, str):
        empty = 1 - len(column.present()) / len(rows)
        known = None if column.values.dtype == pl.Null else empty
        return LeftOut(column.name, fitted, known, column.mark, column.unit)
    if isinstance(fitted, CategoryColumn):
        # A spelling is no statistic, so held-out rows give theirs too.
        cells = as_text(whole.values.drop_nulls().unique()).to_list()
        return fitted.with_spellings([*cells, *whole.blanks], missing)
    if isinstance(fitted, TextColumn):
        return fitted.with_blanks(whole.blanks)
    return fitted.with_horizon() if column.is_time else fitted


def _with_usual_strangeness(column: Feature, values: pl.Series, *samples: Integers) -> Feature:
    shares = [column.strange_share(column.encode(values.gather(rows))) for rows in samples]
    return replace(column, usually_strange=max(shares))


def _fit_or_reason(column: RawColumn) -> Feature | str:
    """The fitted column, or the reason to leave it out."""
    present, declared = column.present(), column.declared
    if present.is_empty():
        return "empty"
    if "series" in column.roles:
        if present.n_unique() > limits.SERIES_LEVELS:
            return f"more values than the limit of {limits.SERIES_LEVELS:,}"
        return CategoryColumn.fit(
            column.name, column.values, declared, is_series=True, apart=column.apart
        )
    always = declared or "exposure" in column.roles or (column.is_time and column.forced)
    if len(present) == len(column.values) and present.n_unique() == 1 and not always:
        return "constant"
    if column.kind == "string" and holds_unread_dates(present):
        return "dates or times in a spelling that is not read"
    if column.kind == "string" and are_lists_of_numbers(present):
        return "lists of numbers; give each number its own column"
    if column.kind == "text" or (column.kind == "string" and is_text(present)):
        return TextColumn.fit(column.name, column.values) or "text in which no word is common"
    if is_identifier(column):
        return IDENTIFIER
    if column.kind in ("number", "date"):
        return (DateColumn if column.kind == "date" else NumberColumn).fit(
            column.name,
            column.values.to_numpy(),
            aliases=list(declared.aliases) if declared else [],
            is_time=column.is_time or column.kind == "date",
            order=list(column.order),
            **column.spelling,
        )
    if present.n_unique() > limits.DISTINCT_CATEGORIES:
        return f"more than {limits.DISTINCT_CATEGORIES:,} different values"
    fitted = CategoryColumn.fit(column.name, column.values, declared)
    if not fitted.levels and not fitted.missing:
        return "no value is common enough to learn from"
    return "constant" if max(fitted.shares) == 1 and not declared else fitted
